"Posterior shares, and the inputs of a third domain, on synthetic embeddings."

from dataclasses import replace

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fred_nb import Fred
from fred_nb.core.graph import add_entity, link
from fred_nb.core.recipe import DEFAULT

LATENT_ONLY = replace(DEFAULT, fusion="latent")  # skips the slow alignment
OUTSIDER_COUNT, WIDTH = 20, 96


def make_dataset(work_counts, seed=0):
    "Return works by artists in two schools, their graph, and a function that draws new works by artist index."
    rng = np.random.default_rng(seed)
    styles = rng.normal(size=(len(work_counts) + OUTSIDER_COUNT, WIDTH))
    artists = np.repeat(range(len(work_counts)), work_counts)
    graph = nx.MultiDiGraph()
    for work, artist in enumerate(artists):
        artist_node = add_entity(graph, "artist", f"artist {artist}")
        link(graph, str(work), "CREATED_BY", artist_node)
        link(graph, artist_node, "PART_OF", add_entity(graph, "school", "NS"[artist % 2]))

    def draw_works(artist_indices):
        return styles[artist_indices] + rng.normal(size=(len(artist_indices), WIDTH))

    return draw_works(artists), graph, draw_works


def get_total_shares(fred, targets):
    return fred.attribute(targets).totals("artist").set_index("artist")["share"]


@given(st.lists(st.integers(1, 9), min_size=1, max_size=6), st.sampled_from(["artist", "school"]), st.integers(0, 99))
def test_shares_sum_to_one_and_lie_within_their_intervals(work_counts, node_type, seed):
    corpus, graph, draw_works = make_dataset(work_counts, seed)
    unfiltered = Fred(LATENT_ONLY).fit(corpus, graph).attribute(np.vstack([corpus[:1], draw_works([0, -1])]))
    for result in (unfiltered, unfiltered.where("school", name="N")):
        shares, totals = result.by(node_type), result.totals(node_type)
        np.testing.assert_allclose([*shares.groupby("target")["share"].sum(), totals["share"].sum()], 1, atol=1e-5)
        assert (shares.groupby("target")[node_type].last() == "unattributed").all()
        for table in (shares, totals):
            assert table["share"].between(table["low"] - 1e-6, table["high"] + 1e-6).all()
        assert shares["share"][0] == pytest.approx(1)
        assert shares["basis"][0] == "copy"


def test_totals_ignore_group_size_and_leave_outsiders_unattributed():
    corpus, graph, draw_works = make_dataset([200, 10, 10, 10, 10, 10])
    shares = get_total_shares(Fred(LATENT_ONLY).fit(corpus, graph), draw_works(np.r_[[1] * 20, 6:26]))
    assert shares["artist 0"] < 0.05
    assert shares[["artist 1", "unattributed"]].tolist() == pytest.approx([0.5, 0.5], abs=0.12)


def test_totals_do_not_grow_with_duplicates():
    corpus, graph, draw_works = make_dataset([10] * 6)
    fred, targets = Fred(LATENT_ONLY).fit(corpus, graph), draw_works(np.arange(26))
    expected = get_total_shares(fred, targets)["artist 0"]
    fred.add(np.tile(corpus[:10], (3, 1)), catalogue=pd.DataFrame({"id": range(60, 90), "artist": "artist 0"}))
    assert get_total_shares(fred, targets)["artist 0"] == pytest.approx(expected, rel=0.05)


def test_where_raises_no_share_and_names_no_excluded_work():
    corpus, graph, draw_works = make_dataset([10] * 4)
    result = Fred(LATENT_ONLY).fit(corpus, graph).attribute(np.vstack([corpus[10:11], draw_works([0, 1])]))
    filtered = result.where("school", name="N")
    shares = filtered.by("artist").merge(result.by("artist"), on=["target", "artist"], suffixes=("", "_unfiltered"))
    shares = shares.query("artist != 'unattributed'")
    assert set(shares["artist"]) == {"artist 0", "artist 2"}
    assert np.allclose(shares["share"], shares["share_unfiltered"])
    assert len(result.copies) == 1
    assert filtered.copies.empty
    assert "10" not in {*filtered.table()["sample"], *filtered.table()["closest"]}


def test_by_sums_scores_under_the_paper_recipes():
    corpus, graph, draw_works = make_dataset([10] * 4)
    result = Fred("latent").fit(corpus, graph).attribute(draw_works([2]))
    sums = result.scores.values.reshape(4, 10).sum(axis=1)
    np.testing.assert_allclose(result.by("artist").sort_values("artist")["share"], sums / sums.sum(), rtol=1e-4)


def test_table_puts_each_verdict_on_the_row_of_its_sample():
    corpus, graph, draw_works = make_dataset([10] * 8)
    result = Fred("latent").fit(corpus, graph).attribute(np.vstack([corpus[:3], draw_works(np.arange(28))]))
    verdict_rows = result.table(1).dropna(subset="verdict").set_index("target").loc[result.targets]
    assert verdict_rows["verdict"].tolist() == result.verdicts["verdict"].tolist()
    flagged = verdict_rows[verdict_rows["verdict"] != "no notable match"]
    assert (flagged["sample"] == flagged["closest"]).all()
    assert flagged["rank"].isna().any()


def count_vowels(texts):
    return [[text.count(vowel) + 0.1 for vowel in "aeiou"] for text in texts]


def test_load_requires_the_custom_text_encoder(tmp_path):
    texts = {"rose": "a rose is a rose", "bird": "tutu cuckoo", "ink": "think pink"}
    Fred(encoder=count_vowels).fit(texts).save(tmp_path)
    assert Fred.load(tmp_path, count_vowels).attribute(["lulu"]).top(1)["sample"][0] == "bird"
    with pytest.raises(ValueError, match="same function"):
        Fred.load(tmp_path)


def test_default_recipe_scores_every_view(tmp_path):
    rng = np.random.default_rng(0)
    views = {"features": rng.normal(size=(30, 64)), "left/right": rng.normal(size=(30, 64))}
    Fred().fit(views).save(tmp_path)
    target = {"features": rng.normal(size=(1, 64)), "left/right": views["left/right"][7:8]}
    assert Fred.load(tmp_path).attribute(target).top(1)["sample"][0] == "7"


@pytest.mark.parametrize(
    "view_name", ["content", "score", "target", "sample", "rank", "latent", "near_copy", "verdict", "closest"]
)
def test_view_name_changes_only_the_name_of_its_column(view_name):
    corpus, graph, draw_works = make_dataset([10] * 4)
    second_view, targets = draw_works(np.arange(40) % 4), draw_works([0, 1, 2, 3])

    def compute_table(name):
        fred = Fred().fit({"features": corpus[:20], name: second_view[:20]}, graph)
        return fred.attribute({"features": targets[:2], name: targets[2:]}).table(5)

    expected = compute_table("rhythm").rename(columns={"rhythm": f"{view_name}_part"})
    pd.testing.assert_frame_equal(compute_table(view_name), expected, atol=1e-4)


def test_loaded_index_matches_columns_by_name(tmp_path):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(9, 5)), columns=list("abcde"))
    Fred().fit(table).save(tmp_path)
    assert Fred.load(tmp_path).attribute(table[list("edcba")]).verdicts["closest"].tolist() == list("012345678")
