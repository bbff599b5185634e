"Stored results, and the statements that are made from them."

import json
import shutil
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fred_nb import Fred, art_graph, concat_results, load_result
from fred_nb.art.statement import allocate_units
from fred_nb.cli.app import main

ARTISTS = ["Ada Vale", "Bo Kim", "Cy Orr", "Di Roux", "Ed Wren", "Fay Lund"]
STYLES = np.random.default_rng(0).normal(size=(7, 64))  # the last is an outsider's
WORKS = STYLES[np.arange(60) % 6] + np.random.default_rng(1).normal(size=(60, 64))


def make_outputs(artist_indices, seed=2):
    return STYLES[artist_indices] + np.random.default_rng(seed).normal(size=(len(artist_indices), 64))


def get_credit(statement, column="outputs"):
    return {artist: value for artist, value in zip(statement["artist"], statement[column], strict=True) if value}


def run_cli(*arguments):
    with pytest.raises(SystemExit) as system_exit:
        main([str(argument) for argument in arguments])
    return system_exit.value.code


@pytest.fixture
def fred():
    return Fred().fit(WORKS, art_graph(pd.DataFrame({"id": range(60), "artist": ARTISTS * 10})))


@given(st.integers(0, 10**14), st.lists(st.floats(0, 1e6), min_size=1, max_size=30).filter(any))
def test_allocate_units_adds_up_and_stays_within_one_unit(total, weights):
    units = allocate_units(total, weights)
    assert sum(units) == total
    assert np.abs(units - total * (np.array(weights) / sum(weights))).max() < 1.1


def test_make_statement_with_prompts_equals_the_true_counts(fred):
    prompted = [0] * 7 + [1] * 3 + [2]
    # The outsider's outputs look exactly like Di Roux's.
    prompts = [f"a mill by {ARTISTS[artist]}" for artist in prompted] + ["a mill by Ola Berg"] * 9
    statement = fred.attribute(make_outputs(prompted + [3] * 9), prompts=prompts).make_statement(100.01, "eur")
    assert get_credit(statement) == {"Ada Vale": 7, "Bo Kim": 3, "Cy Orr": 1, "unattributed": 9}
    assert statement["amount"].sum() == Decimal("100.01")


def test_make_statement_takes_the_first_basis_that_applies(fred):
    outputs = np.vstack([WORKS[:1], make_outputs([2] * 20)])
    result = fred.attribute(outputs, prompts=["by Bo Kim", "by Bo Kim and Ed Wren"] + ["a mill"] * 19)
    statement = result.make_statement(1000)
    assert get_credit(statement[:-1], "basis") == {
        "Ada Vale": "copy",
        "Bo Kim": "prompt",
        "Ed Wren": "prompt",
        "Cy Orr": "picture",
    }
    assert 15 < get_credit(statement)["Cy Orr"] <= 19
    assert get_credit(result.make_statement(1000, bases="prompt")) == {
        "Bo Kim": 1.5,
        "Ed Wren": 0.5,
        "unattributed": 19,
    }


def test_make_statement_without_prompts_agrees_with_totals(fred):
    result = fred.attribute(np.vstack([WORKS[:2], WORKS[:1], make_outputs([2] * 20 + [3] * 10 + [6] * 10)]))
    statement, totals = result.make_statement(1000).set_index("artist"), result.totals("artist").set_index("artist")
    np.testing.assert_allclose(statement["share"], totals["share"][statement.index], atol=0.01)


def test_make_statement_counts_duplicates_once(fred):
    result = fred.attribute(make_outputs([0, 1]), prompts=["by Ada Vale", "by Bo Kim"])
    repeated = fred.attribute(make_outputs([0, 1])[[0] * 50], prompts=["by Cy Orr"] * 50)
    pd.testing.assert_frame_equal(
        concat_results([result, repeated, result]).make_statement(9), result.make_statement(9)
    )


def test_carry_over_loses_no_money_through_files_or_an_opt_out(fred, tmp_path):
    outputs, prompts = make_outputs([0, 0, 1]), ["by Ada Vale", "by Ada Vale", "by Bo Kim"]
    statements = []
    for month in range(4):
        if month == 3:
            fred.remove(artist="Bo Kim")
        carry_over = tmp_path / str(month - 1) if month else None
        result = fred.attribute(outputs, prompts=prompts)
        statements.append(result.write_statement(tmp_path / str(month), 10, "EUR", f"month {month}", 11, carry_over))
    year = pd.concat(statements).query("artist != 'unattributed'")
    assert year.query("artist == 'Bo Kim'")["payable"].tolist() == [0, 0, 0, Decimal("9.99")]
    assert year["payable"].sum() + statements[-1]["carried_out"].sum() == year["amount"].sum() == Decimal("36.67")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pool": -1}, "pool must be a number >= 0"),
        ({"pool": float("nan")}, "pool must be a number >= 0"),
        ({"pool": "10.000"}, "thousands separator"),
        ({"pool": 10.5, "currency": "JPY"}, "at most 0 decimals"),
        ({"pool": 1, "bases": []}, "bases must be one or more"),
        ({"pool": 1, "carry_over": pd.DataFrame({"artist": ["Ada"]})}, "must be an earlier statement"),
    ],
)
def test_make_statement_rejects_invalid_terms(fred, options, message):
    with pytest.raises(ValueError, match=message):
        fred.attribute(make_outputs([0])).make_statement(**options)


def test_make_statement_rejects_a_filtered_result_and_an_index_without_artists(fred):
    with pytest.raises(ValueError, match="unfiltered"):
        fred.attribute(make_outputs([0])).where("artist", name="Bo Kim").make_statement(1)
    with pytest.raises(ValueError, match="needs artists"):
        Fred().fit(WORKS).attribute(make_outputs([0])).make_statement(1)


def test_save_stores_prompts_only_on_request_and_no_copy_of_the_index(fred, tmp_path):
    result = fred.attribute(make_outputs([0, 1]), prompts=["my secret, by Ada Vale", "a mill"])
    fred.save(tmp_path / "a/index")
    result.save(tmp_path / "a/private")
    result.save(tmp_path / "a/full", prompts=True)
    directory = (tmp_path / "a").rename(tmp_path / "moved")

    assert sorted(path.name for path in directory.iterdir()) == ["full", "index", "private"]
    stored_bytes = b"".join(path.read_bytes() for path in (directory / "private").rglob("*.*") if path.is_file())
    assert b"secret" not in stored_bytes and b"vale" not in stored_bytes.lower()
    assert load_result(directory / "full").prompts == result.prompts
    pd.testing.assert_frame_equal(load_result(directory / "private").by("artist"), result.by("artist"))


def test_load_result_after_an_opt_out_pays_nobody_else_for_that_artist(fred, tmp_path):
    fred.save(tmp_path / "index")
    outputs = np.vstack([WORKS[:1], make_outputs([1] * 11)])
    prompts = ["a mill", "Ada Vale and Cy Orr"] + ["Ada Vale, a mill"] * 10
    fred.attribute(outputs, prompts=prompts).save(tmp_path / "march")
    fred.remove(artist="Ada Vale").save(tmp_path / "index")

    with pytest.warns(UserWarning, match="gained or lost works"):
        result = load_result(tmp_path / "march")
    assert result.orphaned_copies == ("0",)
    assert "Ada Vale" not in set(result.by("artist")["artist"])
    assert get_credit(concat_results([result]).make_statement(12)) == {"Cy Orr": 0.5, "unattributed": 11.5}


def test_result_1_opens_with_its_copies_and_mentions(tmp_path):
    directory = shutil.copytree(Path(__file__).parent / "formats/result-1", tmp_path / "result-1")
    expected = json.loads((directory / "expected.json").read_text())
    result = load_result(directory / "result")
    assert result.targets.tolist() == expected["targets"]
    assert json.loads(result.copies.to_json(orient="records")) == expected["copies"]
    assert result.prompts == expected["prompts"]
    assert get_credit(result.make_statement(30, bases=["copy", "prompt"])) == expected["outputs"]
    assert len(result.pictures(0, [0])) == 2


@pytest.fixture
def image_directory(network, monkeypatch, tmp_path):
    "Return the working directory, with an index of two artists and the batches `a` and `b`."
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    prompts = {"a/1": "a secret by Ada Vale", "a/2": "by Bo Kim", "b/1": "by Ada Vale"}
    for name in [*prompts, *(f"works/{artist}/{number}" for artist in ARTISTS[:2] for number in range(3))]:
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(256, size=(12, 12, 3), dtype=np.uint8)).save(f"{name}.png")
    for name, prompt in prompts.items():
        Path(f"{name}.txt").write_text(prompt)
    assert run_cli("index", "works", "-o", "index", "--encoder", "fake") == 0
    return tmp_path


def test_cli_keeps_the_first_batch_and_pays_for_both_without_their_files(image_directory, network, capsys):
    for batch in "a", "a", "b":
        assert run_cli("attribute", "index", batch, "-o", "out") == 0
    assert "held another batch" in capsys.readouterr().out
    assert [len(pd.read_csv(path)) for path in sorted(Path("out").rglob("verdicts.csv"))] == [2, 1]

    shutil.rmtree("a")
    network.image_count = 0
    assert run_cli("statement", "out", "-o", "partial", "--pool", 100) == 0
    assert "batch-1 holds an earlier batch" in capsys.readouterr().err
    arguments = "statement", "out/batch-1", "out", "-o", "march", "--pool", "100", "--currency", "EUR"
    assert [run_cli(*arguments), run_cli(*arguments), run_cli(*arguments, "--overwrite")] == [0, 1, 0]
    statement = pd.read_csv("march/statement.csv")
    assert (get_credit(statement, "payable"), network.image_count) == ({"Ada Vale": 66.67, "Bo Kim": 33.33}, 0)

    page = Path("march", statement["page"][0]).read_text("utf-8")
    assert page.count("<img") == 2 and "66.67" in page
    assert "Kim" not in page and "secret" not in page


def test_cli_attributes_several_targets_and_overwrites_on_request(image_directory):
    assert run_cli("attribute", "index", "a", "-o", "out") == 0
    archive_path = shutil.make_archive("b", "zip", "b")
    assert run_cli("attribute", "index", "a", archive_path, "-o", "out", "--overwrite") == 0
    assert load_result("out/result").named["target"].tolist() == ["a/1", "a/2", "b.zip/1"]
    assert not Path("out/batch-1").exists()
    assert run_cli("attribute", "index", "a", "works/Bo Kim", "-o", "out") == 1


@pytest.mark.parametrize("template", ["a {subject} by {name}", "{subject}, in the style of {name}"])
def test_make_statement_counts_prompts_for_real_artists_exactly(data, template):
    catalog = pd.read_csv(data / "paintings/paintings.csv", dtype=str).groupby("artist").head(1)
    graph = art_graph(catalog[["id", "artist"]], artists=data / "paintings/artists.csv")
    tables = [
        pd.read_csv(data / f"generators/{name}.csv").query("split == 'test'") for name in ("prompted", "outsiders")
    ]
    prompts = [
        template.format(subject=row.subject, name=row.artist.replace("-", " ").title())
        for row in pd.concat(tables).itertuples()
    ]
    rng = np.random.default_rng(0)
    fred = Fred().fit(rng.normal(size=(len(catalog), 64)), graph, catalog["id"])
    statement = fred.attribute(rng.normal(size=(len(prompts), 64)), prompts=prompts).make_statement(10_000)
    assert get_credit(statement) == tables[0]["artist"].value_counts().to_dict() | {"unattributed": len(tables[1])}


def test_cli_refuses_a_result_that_does_not_belong_to_the_tables_beside_it(image_directory, capsys):
    assert run_cli("attribute", "index", "a", "-o", "out") == 0
    Fred.load("index").attribute("b").save("out/result")
    assert run_cli("statement", "out", "-o", "march", "--pool", 100) == 1
    assert "is not for its tables" in capsys.readouterr().err
