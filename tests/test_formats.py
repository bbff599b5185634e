"Indexes, recipes and backgrounds as earlier releases wrote them. Never regenerate these: they stand for users' files."

import json
import shutil
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fred_nb import Fred, Recipe
from fred_nb.attribution.background_serialization import load_background, save_background
from fred_nb.attribution.serialization import INDEX_FORMAT, INDEX_VERSION
from fred_nb.plumbing.storage import read_store

FORMATS_DIRECTORY = Path(__file__).parent / "formats"


@pytest.fixture
def copy_fixture(tmp_path):
    "Return a function that copies a fixture to a temporary directory, and returns the copy's path."
    return lambda name: shutil.copytree(FORMATS_DIRECTORY / name, tmp_path / name)


def encode_mean_colors(images):
    return [np.asarray(image.resize((2, 2))).ravel() for image in images]


def assert_arrays_equal(actual, expected):
    assert list(actual) == list(expected)
    for key, array in expected.items():
        np.testing.assert_array_equal(actual[key], array, err_msg=key)


def test_index_1_of_images_opens_with_the_current_default_recipe(copy_fixture):
    directory = copy_fixture("index-1")
    expected = json.loads((directory / "expected.json").read_text())
    result = Fred.load(directory / "index", encoder=encode_mean_colors).attribute(directory / "target.png")
    assert result.query.index.recipe_name == "default"
    assert result.top(1)["sample"][0] == result.samples[np.argmax(expected["scores"])]
    assert result.by("artist")["artist"][0] == expected["artists"][0]
    assert result.verdicts["verdict"].tolist() == ["near copy"]


@pytest.mark.parametrize("recipe", ["paper", "default"])
def test_index_1_of_embeddings_keeps_its_scores_through_a_new_save(copy_fixture, recipe):
    directory = copy_fixture("index-1-embeddings")
    expected = np.load(directory / "expected.npz")
    Fred.load(directory / recipe).save(directory / "resaved")
    for name in (recipe, "resaved"):
        result = Fred.load(directory / name).attribute(expected["targets"])
        np.testing.assert_allclose(result.scores, expected[recipe], rtol=1e-3, atol=1e-5)
        assert result.by("artist", top=1)["artist"].tolist() == ["artist 0", "artist 1", "artist 2"]


def test_index_1_of_the_default_encoder_finds_a_copy(copy_fixture):
    directory = copy_fixture("index-1-clip")
    result = Fred.load(directory / "index").attribute(directory / "target.png")
    assert len(result.samples) == 8
    assert result.verdicts[["verdict", "closest"]].to_numpy().tolist() == [["near copy", "block-01"]]
    assert result.by("artist")["artist"][0] == "block"


def test_index_2_with_float16_views_keeps_its_scores(copy_fixture):
    directory = copy_fixture("index-2")
    fred = Fred.load(directory / "index", encoder=encode_mean_colors)
    result = fred.attribute(FORMATS_DIRECTORY / "index-1-clip" / "target.png")
    np.testing.assert_allclose(result.scores[0], json.loads((directory / "scores.json").read_text()), atol=0.01)
    assert result.verdicts[["verdict", "closest"]].to_numpy().tolist() == [["near copy", "block-01"]]
    assert result.by("artist")["artist"][0] == "block"


def assert_matches_csv(table, path):
    actual = pd.read_csv(StringIO(table.to_csv(index=False)))
    pd.testing.assert_frame_equal(actual, pd.read_csv(path), rtol=1e-3, atol=1e-4)


def test_index_2_with_a_custom_background_keeps_its_matches_and_artists():
    directory = FORMATS_DIRECTORY / "index-2-background"
    result = Fred.load(directory / "index", encoder=encode_mean_colors).attribute(directory / "targets")
    assert_matches_csv(result.top(3), directory / "top.csv")
    largest_shares = result.by("artist").sort_values("share").groupby("target")["artist"].last()
    assert largest_shares.tolist() == ["Artist 60", "Artist 61", "unattributed"]


def test_index_3_keeps_its_verdicts_and_shares():
    directory = FORMATS_DIRECTORY / "index-3"
    fred = Fred.load(directory / "index", encoder=encode_mean_colors)
    result = fred.attribute(FORMATS_DIRECTORY / "index-2-background" / "targets")
    assert fred.index.reopen is not None  # it was read, and not fitted again
    assert_matches_csv(result.verdicts, directory / "verdicts.csv")
    assert_matches_csv(result.by("artist"), directory / "shares.csv")


def test_index_2_of_embeddings_keeps_its_boost_artists_and_tombstones(copy_fixture):
    directory = copy_fixture("index-2-embeddings")
    expected = np.load(directory / "expected.npz")
    result = Fred.load(directory / "graph").attribute(expected["targets"])
    assert result.boosted
    np.testing.assert_allclose(result.scores, expected["scores"], rtol=1e-3, atol=1e-5)
    assert result.by("artist", top=1)["artist"].tolist() == ["artist 0", "artist 1", "artist 2"]
    assert len(Fred().fit(expected["corpus"], reuse=directory / "graph").index.samples) == 149


def test_index_2_with_a_view_named_content_is_refitted_to_use_features():
    corpus = np.load(FORMATS_DIRECTORY / "index-2-embeddings" / "expected.npz")["corpus"]
    targets = {"features": corpus[60:63], "content": corpus[63:66]}
    expected = Fred().fit({"features": corpus[:30], "content": corpus[30:60]}).attribute(targets).scores
    fred = Fred.load(FORMATS_DIRECTORY / "index-2-content-view" / "index")
    assert fred.index.recipe_name == "default"
    np.testing.assert_allclose(fred.attribute(targets).scores, expected, rtol=1e-3, atol=1e-5)


def test_save_index_writes_the_keys_and_values_of_format_3(tmp_path):
    directory = FORMATS_DIRECTORY / "index-3" / "index"
    Fred.load(directory, encode_mean_colors).save(tmp_path)
    actual, expected = (read_store(path, INDEX_FORMAT, INDEX_VERSION) for path in (tmp_path, directory))
    assert actual.settings == expected.settings
    assert_arrays_equal(actual.arrays, expected.arrays)


@pytest.mark.parametrize("name", ["background-1", "background-2"])
def test_background_is_read_and_written_as_format_2(name, tmp_path):
    background = load_background(FORMATS_DIRECTORY / name / "background.npz")
    assert background.about["credit"] == "Synthetic images."
    save_background(background, tmp_path / "background.npz")
    with (
        np.load(tmp_path / "background.npz") as actual,
        np.load(FORMATS_DIRECTORY / "background-2" / "background.npz") as expected,
    ):
        assert_arrays_equal(actual, expected)


@pytest.mark.parametrize("name", ["recipe-1", "recipe-2"])
def test_recipe_file_keeps_its_scores(name):
    directory = FORMATS_DIRECTORY / name
    expected = np.load(directory / "expected.npz")
    scores = Fred(str(directory / "tuned.json")).fit(expected["corpus"]).attribute(expected["targets"]).scores
    np.testing.assert_allclose(scores, expected["scores"], rtol=1e-3, atol=1e-4)


def test_recipe_save_writes_the_keys_and_values_of_format_2(tmp_path):
    path = FORMATS_DIRECTORY / "recipe-2" / "tuned.json"
    Recipe.load(path).save(tmp_path / "tuned.json")
    assert json.loads((tmp_path / "tuned.json").read_text()) == json.loads(path.read_text())


def test_recipe_file_with_an_out_of_range_weight_opens_with_it_clipped(tmp_path):
    document = json.loads((FORMATS_DIRECTORY / "recipe-2" / "tuned.json").read_text())
    (tmp_path / "recipe.json").write_text(json.dumps(document | {"domain_share": 5, "boost_weight": -1}))
    recipe = Recipe.load(tmp_path / "recipe.json")
    assert (recipe.domain_share, recipe.boost_weight) == (1, 0)
