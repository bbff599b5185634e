"Analog indexes as earlier releases wrote them. Never regenerate these fixtures: they stand for users' files."

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fred_nb import Analogs, Recipe
from fred_nb.plumbing.storage import read_store
from fred_nb.weather.serialization import FORMAT_NAME, FORMAT_VERSION

pytestmark = pytest.mark.filterwarnings("ignore:An event.s patch")  # the fixtures' globes are coarse
FORMAT_1 = Path(__file__).parent / "formats" / "analogs-1"
FORMAT_2 = Path(__file__).parent / "formats" / "analogs-2"
FORMAT_3 = Path(__file__).parent / "formats" / "analogs-3"


def assert_matches_csv(table, path, columns):
    "Assert that `columns` of `table` have the values in the CSV file at `path`, and `sample` too if it is there."
    expected = pd.read_csv(path, keep_default_na=False)
    pd.testing.assert_frame_equal(table[columns], expected[columns], check_dtype=False, rtol=1e-3)
    if "sample" in expected:
        assert table["sample"].astype(str).tolist() == expected["sample"].tolist()


def read_manifest(index_directory):
    return json.loads((index_directory / "fred.json").read_text())


@pytest.mark.parametrize("resave", [False, True])
def test_load_opens_a_format_1_series(resave, tmp_path):
    analogs = Analogs.load(FORMAT_1 / "series")
    if resave:
        analogs.save(tmp_path / "index")
        analogs = Analogs.load(tmp_path / "index")
    result = analogs.find(FORMAT_1 / "forecast.nc", k=5)
    assert_matches_csv(result.top(), FORMAT_1 / "series_top.csv", ["score", "outcome"])
    assert_matches_csv(result.outcomes(), FORMAT_1 / "series_outcomes.csv", ["median"])


def test_load_opens_format_1_events():
    result = Analogs.load(FORMAT_1 / "events").find(FORMAT_1 / "globe.nc", k=5, at=(20, -84))
    assert_matches_csv(result.top(), FORMAT_1 / "events_top.csv", ["score", "domain_rank"])


@pytest.mark.filterwarnings("ignore:.*context=1 needs")  # the forecast has no day before its first
@pytest.mark.parametrize("name", ["gauge", "gauges"])
def test_load_opens_format_2_gauges(name):
    result = Analogs.load(FORMAT_2 / name).find(FORMAT_2 / "forecast.nc", k=5)
    assert_matches_csv(result.top(), FORMAT_2 / f"{name}_top.csv", ["score", "distance", "outcome"])
    assert_matches_csv(result.outcomes(), FORMAT_2 / f"{name}_outcomes.csv", ["median", "base_median", "chance"])
    record_columns = ["outcome", "readings", "codes", "cases_with_outcome", "similarity", "remarks"]
    assert_matches_csv(result.records(), FORMAT_2 / f"{name}_records.csv", record_columns)


def test_load_maps_the_stored_gaps_key_to_absent_readings():
    assert Analogs.load(FORMAT_2 / "gauge").absent_readings == "dry"


def test_load_opens_format_2_events_with_an_autoencoder():
    analogs = Analogs.load(FORMAT_2 / "events")
    assert analogs.recipe == Recipe(clusters=3, graph_dim=16)
    assert analogs.encoder.epochs == 1
    result = analogs.find(FORMAT_2 / "globe.nc", k=5, at=(20, -84))
    assert_matches_csv(result.top(), FORMAT_2 / "events_top.csv", ["score", "domain_rank", "region"])


@pytest.mark.parametrize("name", ["gauge", "gauges", "events"])
def test_save_keeps_every_setting_and_array_of_format_2(name, tmp_path):
    Analogs.load(FORMAT_2 / name).save(tmp_path / "index")
    saved, original = (read_store(path, FORMAT_NAME, FORMAT_VERSION) for path in (tmp_path / "index", FORMAT_2 / name))
    expected_options = original.settings["options"] | {"time_column": None, "station_column": None}
    assert saved.settings.items() >= (original.settings | {"options": expected_options}).items()
    np.testing.assert_equal(dict(saved.arrays), dict(original.arrays))


@pytest.mark.filterwarnings("ignore:.*context=1 needs")
@pytest.mark.parametrize(
    ("path", "reading_count"),
    [(FORMAT_1 / "series", 1), (FORMAT_2 / "gauges", 1), (FORMAT_2 / "gauge", 2), (FORMAT_3 / "gauge", 1)],
)
def test_add_extends_an_index_of_any_format(path, reading_count):
    analogs = Analogs.load(path)
    case_count, outcome = len(analogs.index.times), analogs.index.outcomes[0]
    new_times = pd.date_range(outcome.series.index[-1], periods=reading_count + 1)[1:]
    readings = pd.Series(0.5, new_times, name=outcome.series.name)
    analogs.add(path.parent / "forecast.nc", outcome=readings)
    assert len(analogs.index.times) > case_count
    np.testing.assert_array_equal(analogs.index.outcomes[0].series, np.r_[outcome.series, readings])


@pytest.mark.parametrize("name", ["gauge", "variable"])
def test_load_opens_format_3(name):
    result = Analogs.load(FORMAT_3 / name).find(FORMAT_3 / "forecast.nc", k=5)
    assert_matches_csv(result.top(), FORMAT_3 / f"{name}_top.csv", ["score", "distance", "outcome"])


@pytest.mark.parametrize("name", ["gauge", "variable"])
def test_save_writes_the_keys_and_values_of_format_3(name, tmp_path):
    Analogs.load(FORMAT_3 / name).save(tmp_path / "index")
    manifest, expected = read_manifest(tmp_path / "index"), read_manifest(FORMAT_3 / name)
    for key in ("version", "settings", "arrays"):
        assert manifest[key] == expected[key]
