"`Fred` on synthetic embeddings: recipes, fusion rules, a changing corpus, the stored index, and a cluster."

import multiprocessing
import os
import pickle
from dataclasses import replace
from datetime import date
from functools import partial
from itertools import count
from pathlib import Path

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fred_nb import Fred, Recipe
from fred_nb.core.evidence import Evidence
from fred_nb.core.graph import add_entity, link
from fred_nb.core.graph_merge import remove_subgraph
from fred_nb.core.recipe import RECIPES, Schedule
from fred_nb.core.scoring import likelihood, ranks
from fred_nb.plumbing.arrays import normalize_rows
from fred_nb.plumbing.storage import MANIFEST_NAME

FAST_RECIPES = {name: replace(recipe, schedule=Schedule(10, 1e-3), graph_dim=16) for name, recipe in RECIPES.items()}
rng = np.random.default_rng(0)
STYLES, ARTISTS = rng.normal(size=(8, 24)), np.arange(160) % 8
CORPUS, TARGETS = STYLES[ARTISTS] + rng.normal(size=(160, 24)), STYLES[:5] + rng.normal(size=(5, 24))
LINKED_COUNT = 150  # the last ten samples have no metadata
GRAPH = nx.MultiDiGraph()
for work in range(LINKED_COUNT):
    link(GRAPH, str(work), "CREATED_BY", add_entity(GRAPH, "artist", f"artist {ARTISTS[work]}"))


def compute_scores(fred):
    return fred.attribute(TARGETS).scores


def compute_domain_likelihoods(index):
    return likelihood(index.graph_projector.transform(TARGETS) @ index.graph_corpus.vectors.T, index.recipe.exponent)


@pytest.mark.parametrize("name", FAST_RECIPES)
def test_recipe_is_deterministic_and_survives_saving(name, tmp_path):
    recipe = FAST_RECIPES[name]
    fred = Fred(recipe).fit(CORPUS, GRAPH)
    fred.save(tmp_path)
    result = fred.attribute(TARGETS, top=7)
    np.testing.assert_array_equal(compute_scores(Fred.load(tmp_path)), result.scores)
    np.testing.assert_array_equal(compute_scores(Fred(recipe).fit(CORPUS, GRAPH)), result.scores)
    top_scores = result.top()["score"].to_numpy().reshape(5, 7)
    np.testing.assert_allclose(top_scores, -np.sort(-result.scores)[:, :7], rtol=1e-5)
    assert result.by("artist", top=1)["artist"].tolist() == [f"artist {artist}" for artist in range(5)]
    latent_ranks = ranks(compute_scores(Fred(replace(recipe, fusion="latent")).fit(CORPUS)).values)[0]
    matches = result.explain(0).matches
    assert matches["rank_without_graph"].tolist() == latent_ranks[matches["sample"].astype(int)].tolist()


def test_hybrid_and_rrf_follow_their_definitions():
    fred = Fred(FAST_RECIPES["hybrid"]).fit(CORPUS, GRAPH)
    index = fred.index
    latent = likelihood(normalize_rows(TARGETS) @ normalize_rows(CORPUS).T)
    domain = compute_domain_likelihoods(index)
    expected = (latent + domain) / 2 * (index.prior + index.graph_corpus.prior) / 2
    np.testing.assert_allclose(compute_scores(fred)[:, :LINKED_COUNT], expected[:, :LINKED_COUNT], atol=1e-5)

    best_samples = (latent * index.prior).argmax(axis=1)
    domain_ranks = ranks((domain * index.graph_corpus.prior)[:, :LINKED_COUNT])
    rrf_scores = compute_scores(fred.with_recipe(FAST_RECIPES["rrf"])).values
    for target in np.flatnonzero(best_samples < LINKED_COUNT):
        pair = target, best_samples[target]
        assert rrf_scores[pair] == pytest.approx(1 / 61 + 1 / (60 + domain_ranks[pair]))


class SumFusion:
    def combine(self, latent_scores, domain_scores):
        return latent_scores + np.nan_to_num(domain_scores).clip(0)


@pytest.mark.parametrize("name", ["default", "latent", "hybrid"])
def test_custom_fusion_replaces_the_rule_of_any_recipe(name):
    fred = Fred(FAST_RECIPES[name], fusion=SumFusion()).fit(CORPUS, GRAPH)
    result = fred.attribute(TARGETS)
    expected = compute_scores(Fred(FAST_RECIPES[name]).fit(CORPUS)).values
    domain_scores = compute_domain_likelihoods(fred.index) * fred.index.graph_corpus.prior
    expected[:, :LINKED_COUNT] += domain_scores[:, :LINKED_COUNT]
    np.testing.assert_allclose(result.scores, expected, rtol=1e-4, atol=1e-5)
    assert result.top(1)["sample"].astype(int).tolist() == expected.argmax(axis=1).tolist()
    assert fred.index.recipe_name == "custom"


def test_load_requires_the_custom_fusion(tmp_path):
    fred = Fred(FAST_RECIPES["latent"], fusion=SumFusion()).fit(CORPUS, GRAPH)
    fred.save(tmp_path / "custom")
    with pytest.raises(ValueError, match="your own fusion, SumFusion"):
        Fred.load(tmp_path / "custom")
    Fred(FAST_RECIPES["latent"]).fit(CORPUS, GRAPH).save(tmp_path / "latent")
    for name in ("custom", "latent"):
        loaded = Fred.load(tmp_path / name, fusion=SumFusion())
        np.testing.assert_array_equal(compute_scores(loaded), compute_scores(fred))
        assert isinstance(pickle.loads(pickle.dumps(loaded.index)).fusion, SumFusion)


@pytest.mark.parametrize("name", ["default", "paper"])
def test_boost_leaves_a_sample_without_metadata_unchanged(name):
    boosted = compute_scores(Fred(FAST_RECIPES[name]).fit(CORPUS, GRAPH)).values
    latent = compute_scores(Fred(FAST_RECIPES[name]).fit(CORPUS)).values
    np.testing.assert_array_equal(boosted[:, LINKED_COUNT:], latent[:, LINKED_COUNT:])
    assert (boosted >= latent).all() and (boosted > latent).any()
    assert (boosted <= latent * 7 / 6 * 1.0001).all()


def test_small_catalogue_disables_the_boost_with_a_note():
    result = Fred().fit(CORPUS[:20], GRAPH).attribute(TARGETS)
    assert not result.boosted
    assert "boost is off" in repr(result)
    np.testing.assert_array_equal(result.scores, compute_scores(Fred().fit(CORPUS[:20])))
    assert set(result.verdicts["verdict"]) == {"too few works to judge"}


@pytest.mark.parametrize("name", ["default", "paper"])
def test_add_and_remove_equal_a_fresh_fit_in_any_order(name):
    updated = Fred(FAST_RECIPES[name]).fit(CORPUS[:100], GRAPH).add(CORPUS[100:]).remove([3, "4"])
    rows = np.random.default_rng(1).permutation(np.setdiff1d(np.arange(160), [3, 4]))
    expected = compute_scores(Fred(FAST_RECIPES[name]).fit(CORPUS[rows], remove_subgraph(GRAPH, ["3", "4"]), ids=rows))
    np.testing.assert_allclose(compute_scores(updated).sel(sample=expected["sample"]), expected, rtol=1e-4, atol=1e-6)


@given(st.integers(0, 10**6), st.integers(1, 40), st.sampled_from([8, 64]), st.sampled_from(["default", "paper"]))
def test_small_corpus_gives_finite_scores_and_finds_its_copy(seed, sample_count, width, name):
    corpus = np.random.default_rng(seed).normal(size=(sample_count, width))
    result = Fred(name).fit(corpus).attribute(np.vstack([3 * corpus[-1], -corpus[-1]]))
    assert np.isfinite(result.scores).all()
    assert (result.verdicts["verdict"] == "near copy").tolist() == [True, False]
    if name == "default":
        assert result.top(1)["sample"][0] == str(sample_count - 1)


def test_lazy_result_is_unaffected_by_later_changes():
    corpus, graph = CORPUS[:40].copy(), GRAPH.copy()
    fred = Fred().fit(corpus, graph)
    expected, lazy_result = compute_scores(fred).values, fred.attribute(TARGETS)
    corpus[:] = 0
    graph.clear()
    fred.remove("0")
    np.testing.assert_array_equal(lazy_result.scores, expected)
    assert len(lazy_result.by("artist")) == 5 * (8 + 1)


def test_fit_reuses_a_stored_index_only_if_nothing_changed(tmp_path):
    def is_reused(corpus=CORPUS[:20], graph=GRAPH, ids=None, **settings):
        return Fred(**settings).fit(corpus, graph, ids, reuse=tmp_path).index.reopen is not None

    assert not is_reused()
    Fred().fit(CORPUS[:20], GRAPH).save(tmp_path)
    assert is_reused()
    renamed_graph = GRAPH.copy()
    renamed_graph.nodes["artist:artist 0"]["name"] = "Ada"
    data_changes = [{"corpus": CORPUS[1:21]}, {"graph": renamed_graph}, {"graph": None}, {"ids": range(1, 21)}]
    for change in [*data_changes, {"seed": 1}, {"recipe": "paper"}, {"fusion": SumFusion()}]:
        assert not is_reused(**change), list(change)


def test_where_changes_no_verdict():
    targets = np.vstack([CORPUS[:1], np.random.default_rng(1).normal(size=(50, 24))])
    result = Fred(FAST_RECIPES["default"]).fit(CORPUS, GRAPH).attribute(targets)
    pd.testing.assert_frame_equal(result.where("artist", name="artist 3").verdicts, result.verdicts)


@pytest.mark.parametrize("scale", [1e-200, 1e-25, 1e20, 1e200])
def test_scores_are_invariant_to_the_scale_of_the_embeddings(scale):
    expected = compute_scores(Fred().fit(CORPUS))
    np.testing.assert_allclose(compute_scores(Fred().fit(CORPUS * scale)), expected, rtol=1e-3, atol=1e-4)


def test_save_preserves_tuple_keys_and_dates(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("USERPROFILE", str(tmp_path))
    graph = nx.Graph([(0, ("a", ("b", 1))), (1, "c")])
    graph.add_node(("a", ("b", 1)), type="label", born=date(1901, 1, 1), seen=pd.Timestamp("2001-02-03 04:05"))
    Fred().fit(CORPUS[:3], graph).remove(2).save("~/index")
    result = Fred.load(tmp_path / "index").attribute(TARGETS[:1], ids=xr.DataArray(["one"]))
    assert nx.utils.graphs_equal(result.graph, graph)
    assert result.where("label", born=date(1901, 1, 1)).top()[["target", "sample"]].values.tolist() == [["one", "0"]]
    assert result.by("label").columns.is_unique


def test_dataframe_index_supplies_the_ids():
    table = pd.DataFrame(CORPUS[:3], index=["007", "12e4", "x"])
    assert Fred().fit(table).attribute(table).top(1)["sample"].tolist() == ["007", "12e4", "x"]


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda fred: fred.attribute(TARGETS[:, :5]), "widths"),
        (lambda fred: fred.attribute(TARGETS[0]), "one row a sample"),
        (lambda fred: fred.attribute([Image.new("RGB", (8, 8))]), "takes embeddings"),
        (lambda fred: fred.attribute(TARGETS, top=0), "at least 1"),
        (lambda fred: fred.attribute(TARGETS).explain(0, k=0), "at least 1"),
        (lambda fred: fred.attribute(TARGETS).by("artist"), "no graph"),
        (lambda fred: fred.add(CORPUS[:1], ids=["7"]), "'7' occurs twice"),
        (lambda fred: fred.remove(["7", "nobody"]), "'nobody'"),
        (lambda fred: fred.fit(CORPUS, ids=["a"]), "1 ids for 160"),
        (lambda fred: fred.fit(CORPUS, nx.Graph([("a", "b")])), "No catalogue row"),
        (lambda fred: fred.fit(CORPUS, "paintings.csv"), "art_graph"),
        (lambda fred: fred.fit([]), "empty"),
        (lambda fred: Fred().attribute(TARGETS), "Fit first"),
        (lambda fred: Fred(Recipe(fusion="domain")).fit(CORPUS), "no graph"),
        (lambda fred: Fred(fusion="rrf"), "got 'rrf'"),
        (lambda fred: Fred(fusion=SumFusion), "must be an object"),
    ],
)
def test_invalid_input_raises_and_keeps_the_index(invalid_call, message):
    fred = Fred().fit(CORPUS)
    with pytest.raises(ValueError, match=message):
        invalid_call(fred)
    assert len(fred.index.samples) == 160


def make_failing_replace(success_count):
    "Return a `Path.replace` that raises after `success_count` calls."
    call_numbers, original_replace = count(), Path.replace

    def replace_path(path, target):
        if next(call_numbers) >= success_count:
            raise RuntimeError("interrupted")
        return original_replace(path, target)

    return replace_path


def test_save_interrupted_at_any_file_keeps_the_previous_index(tmp_path, monkeypatch):
    previous, updated = Fred().fit(CORPUS[:30]), Fred().fit(CORPUS)
    previous.save(tmp_path)
    file_count = len(list(tmp_path.glob("data-*/*")))
    for success_count in range(file_count + 1):
        with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="interrupted"):
            patch.setattr(Path, "replace", make_failing_replace(success_count))
            updated.save(tmp_path)
        np.testing.assert_array_equal(compute_scores(Fred.load(tmp_path)), compute_scores(previous))
    updated.save(tmp_path)
    assert len(list(tmp_path.glob("data-*"))) == 1


def test_load_refuses_a_pickled_array(tmp_path):
    Fred().fit(CORPUS).save(tmp_path)
    np.save(next(tmp_path.glob("data-*/0.npy")), np.array([print], object))
    with pytest.raises(ValueError, match="damaged"):
        Fred.load(tmp_path)


@pytest.mark.parametrize("file_name", ["notes.txt", MANIFEST_NAME])
def test_save_never_replaces_what_is_not_an_index(tmp_path, file_name):
    (tmp_path / file_name).write_text("{}")
    for path in (tmp_path, tmp_path / file_name):
        with pytest.raises((ValueError, FileExistsError), match="not a FrED index"):
            Fred().fit(CORPUS).save(path)
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [(file_name, "{}")]


def encode_mean_colors(images):
    return [np.asarray(image.resize((2, 2))).ravel() for image in images]


def call_or_exit_once(marker_path, function, *arguments):
    "Return `function(*arguments)`, except in the first worker to find `marker_path`, which deletes it and exits."
    if multiprocessing.parent_process() is None:  # an encoder is fingerprinted in the caller's own process
        return function(*arguments)
    try:
        os.remove(marker_path)
    except FileNotFoundError:
        return function(*arguments)
    os._exit(1)


def test_cluster_with_a_failing_worker_equals_one_process(tmp_path):
    distributed = pytest.importorskip("distributed")
    images = [Image.fromarray(pixels) for pixels in rng.integers(256, size=(100, 8, 8, 3), dtype=np.uint8)]
    targets, marker_path = rng.normal(size=(600, 24)), tmp_path / "marker"
    Fred(FAST_RECIPES["default"]).fit(CORPUS, GRAPH).save(tmp_path / "index")
    with distributed.Client(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as client:
        marker_path.touch()
        remote_fred = Fred(encoder=partial(call_or_exit_once, marker_path, encode_mean_colors), client=client).fit(
            images
        )
        assert not marker_path.exists()
        local_fred = Fred(encoder=encode_mean_colors).fit(images)
        pd.testing.assert_frame_equal(remote_fred.attribute(images[:3]).top(), local_fred.attribute(images[:3]).top())

        marker_path.touch()
        remote_result = Fred.load(tmp_path / "index", client=client).attribute(targets)
        local_result = Fred.load(tmp_path / "index").attribute(targets)
        blocks = remote_result.evidence.map(partial(call_or_exit_once, marker_path, partial(Evidence.best, k=10)))
        assert not marker_path.exists()
        np.testing.assert_array_equal(pd.concat(blocks)["score"], local_result.top()["score"])
        pd.testing.assert_frame_equal(remote_result.by("artist"), local_result.by("artist"))
