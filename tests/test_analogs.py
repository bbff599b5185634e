"The constraints of the analog search, and that it learns nothing from the future or from the outcome itself."

import inspect
from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import pytest
import xarray as xr

from fred_nb import Analogs, Recipe, find_analogs
from fred_nb.analog_benchmarks import (
    atlantic_skill,
    compare_with_classic,
    iberia,
    iberia_skill,
    iberian_gauges,
    load_skill_tasks,
)
from fred_nb.core.scoring import compute_scarcity_prior
from fred_nb.weather import ANALOGS, Autoencoder, flood_graph, synthetic_events, synthetic_weather

pytestmark = pytest.mark.filterwarnings("ignore:An event.s patch")  # the test globes are coarse
DAY = pd.Timedelta("1D")


@pytest.fixture(scope="module")
def weather():
    return synthetic_weather(pd.date_range("2001-01-01", periods=500), levels=[850])


@pytest.fixture(scope="module")
def rain(weather):
    return weather.total_precipitation.mean(["latitude", "longitude"])


@pytest.fixture(scope="module")
def gauges(weather):
    "Three gauges, two with names that need escaping and one with missing-value codes, and a fourth with no readings."
    table = 1000 * weather.total_precipitation.isel(latitude=1, longitude=[0, 4, 7]).to_pandas()
    table = table.set_axis(["<b>Vigo</b>", "=Leon", "Nice"], axis=1).assign(Old=np.nan)
    table.loc[table.index[100:140], "=Leon"] = -99.9
    return table


@pytest.fixture(scope="module")
def globe():
    return synthetic_weather(synthetic_events(30).date, np.arange(-60, 61, 15), np.arange(0, 360, 15), levels=[850])


@pytest.fixture
def one_epoch_autoencoder(monkeypatch):
    monkeypatch.setattr("fred_nb.weather.autoencoder.Autoencoder", partial(Autoencoder, epochs=1))


# Candidates


def test_find_prefers_the_same_season_unless_a_match_is_identical(weather):
    # The archive has one map twice, in February and in August. The forecasts differ slightly from it, or not at all.
    order = np.arange(365)
    order[220] = 40
    archive = weather[["mean_sea_level_pressure"]].isel(time=order).assign_coords(time=weather.time[:365])
    forecast = archive.isel(time=[40, 40, 100]).assign_coords(time=pd.to_datetime(["2003-02", "2003-08", "2003-10"]))
    forecast.mean_sea_level_pressure[:2] += 50
    assert find_analogs(forecast, archive, k=1).top()["sample"].tolist() == list(
        archive.indexes["time"][[40, 220, 100]]
    )


def test_find_without_a_gap_excludes_only_the_target_itself(weather):
    (scores,) = find_analogs(weather, weather, gap=None, time="2001-03-10").scores
    assert scores.indexes["sample"][scores.isnull().values].tolist() == [pd.Timestamp("2001-03-10")]


def test_top_respects_season_and_episode_for_any_k(weather):
    result = find_analogs(weather, weather, k=5, time="2002-01-05", season="40D", episode="4D")
    for k in (5, 9):
        dates = result.top(k)["sample"].sort_values()
        assert len(dates) == k
        assert dates.diff().min() > 4 * DAY
        assert ((dates.dt.day_of_year <= 45) | (dates.dt.day_of_year >= 330)).all()
    assert result.top()["sample"].tolist() == result.scores[0].to_series().nlargest(5).index.tolist()


def test_context_distinguishes_two_identical_days(weather):
    archive = weather.isel(time=[*range(100), 50]).assign_coords(time=weather.time[:101])
    forecast = archive.isel(time=[99, 100]).assign_coords(time=pd.date_range("2003", periods=2))
    with pytest.warns(UserWarning, match="context=1"):
        analogs = find_analogs(forecast, archive, k=2, context=1).top()
    assert analogs["sample"].tolist() == weather.indexes["time"][[100, 50]].tolist()
    assert analogs.distance[0] < 0.01 < analogs.distance[1]


def test_find_declusters_an_hourly_archive_by_default():
    hourly = synthetic_weather(pd.date_range("2001-01-01", periods=1500, freq="h"), levels=[850])
    forecast = hourly.isel(time=[-1])
    declustered_times = find_analogs(forecast, hourly).top()["sample"].sort_values()
    plain_times = find_analogs(forecast, hourly, episode=None).top()["sample"].sort_values()
    assert len(declustered_times) == 20
    assert declustered_times.diff().min() > DAY > plain_times.diff().median()


def test_precedent_gives_no_novelty_verdict_for_a_short_archive(weather, tmp_path):
    forecast = weather.isel(time=[2, 300]).assign_coords(time=pd.date_range("2003", periods=2))
    result = find_analogs(forecast, weather.isel(time=slice(8)), k=1)
    page = result.report(tmp_path / "report.html").read_text("utf-8")
    assert result.precedent().close.tolist() == [True, False]
    assert "no close precedent" not in page
    assert "floods alone" not in page


# Leakage


@pytest.mark.parametrize("day", [30, 200, 450])
@pytest.mark.parametrize(("options", "min_gap"), [({}, 3 * DAY), ({"lag": "2D", "window": "5D"}, 7 * DAY)])
def test_find_ignores_data_at_or_after_the_target(weather, rain, day, options, min_gap):
    is_future = weather.time >= weather.time[day]
    noise = np.random.default_rng(0).normal(size=500)
    search = partial(find_analogs, weather.isel(time=[day]), **options)
    original = search(weather, outcome=rain)
    altered_archive = weather.where(~is_future, weather.roll(time=77) * 1.02)
    altered_future = search(altered_archive, outcome=rain.where(~is_future, noise))
    altered_past = search(weather, outcome=rain.where(is_future, rain.roll(time=77)))

    np.testing.assert_allclose(original.scores, altered_future.scores, rtol=1e-6)
    pd.testing.assert_frame_equal(
        original.outcomes().drop(columns="observed"), altered_future.outcomes().drop(columns="observed")
    )
    pd.testing.assert_frame_equal(original.precedent(), altered_future.precedent())
    assert original.outcomes()["median"].item() != altered_past.outcomes()["median"].item()
    assert original.top()["sample"].max() <= original.targets[0] - min_gap


def test_find_gives_a_target_the_same_analogs_among_other_targets(weather, rain):
    analogs = Analogs(outcome=rain).fit(weather)
    expected = analogs.find(weather, time="2002-02-01").top()
    _, matches = analogs.find(weather, time=slice("2002-01", None)).analogs_of("2002-02-01")
    assert matches["sample"].tolist() == expected["sample"].tolist()


@pytest.mark.parametrize(
    "derive_outcome",
    [
        lambda field: field.mean(["latitude", "longitude"]),
        lambda field: field.isel(latitude=slice(2)).rename("rainfall") ** 2,
        lambda field: field.mean(["latitude", "longitude"]).rename("y") * 1000,
        lambda field: field.isel(latitude=2, longitude=3).to_series().rename(None),
    ],
    ids=["mean", "synonym", "renamed mean", "unnamed cell"],
)
def test_fit_drops_a_variable_that_leaks_the_outcome(weather, derive_outcome):
    fields, temperature = weather[["temperature", "total_precipitation"]], weather[["temperature"]]
    options = {"outcome": derive_outcome(fields.total_precipitation), "time": "2002-05"}
    result = find_analogs(fields, fields, **options)
    assert "total_precipitation would give the outcome away" in repr(result)
    np.testing.assert_array_equal(result.scores, find_analogs(temperature, temperature, **options).scores)


def test_fit_keeps_a_variable_that_predicts_its_own_future(weather):
    pressure = weather[["mean_sea_level_pressure"]]
    analogs = find_analogs(pressure, pressure, outcome="msl", at=(40, -4), lag="1D", time="2002-05").top()
    next_days = analogs["sample"].values + DAY
    expected = pressure.mean_sea_level_pressure.sel(latitude=40, longitude=-4, time=next_days)
    np.testing.assert_allclose(analogs.outcome, expected)


# Outcomes


def test_skill_is_high_for_rain_and_zero_for_noise(weather, rain):
    archive, forecast = weather.isel(time=slice(350)), weather.isel(time=slice(360, None))
    noise = rain.copy(data=np.random.default_rng(0).permutation(rain.values))
    assert find_analogs(forecast, archive, outcome=rain).skill().value["CRPS skill"] > 0.7
    assert find_analogs(forecast, archive, outcome=noise).skill().value["CRPS skill"] < 0.02


def test_outcomes_are_summed_over_the_lagged_window(weather, rain):
    result = find_analogs(weather, weather, outcome=rain, lag=1, window="3D", time="2002-04-01")
    series = rain.to_series()
    expected_sums = [series[date + DAY : date + 3 * DAY].sum() for date in result.top()["sample"]]
    np.testing.assert_allclose(result.top().outcome, expected_sums, rtol=1e-5)
    np.testing.assert_allclose(result.outcomes()["median"], np.median(expected_sums), rtol=1e-5)
    np.testing.assert_allclose(result.outcomes().observed, series["2002-04-02":"2002-04-04"].sum(), rtol=1e-5)


def test_daily_means_get_daily_rain_for_each_member():
    hourly = synthetic_weather(pd.date_range("2001-01-01", periods=24 * 60, freq="h"), levels=[850])
    ensemble = xr.concat([hourly.isel(time=slice(-48, None))] * 2, "number")
    result = find_analogs(ensemble, hourly, outcome="tp", at=(40, -4), daily="means")
    daily_rain = hourly.total_precipitation.sel(latitude=40, longitude=-4).resample(time="D").sum().to_series()
    np.testing.assert_allclose(result.top().outcome, daily_rain[result.top()["sample"]], atol=1e-7)
    assert len(result.targets) == 4


def test_each_gauge_gets_its_own_analogs_before_and_after_saving(weather, gauges, tmp_path):
    archive, forecast = weather.isel(time=slice(400)), weather.isel(time=slice(410, 420))
    analogs = Analogs(outcome=gauges).fit(archive)
    result = analogs.find(forecast)
    assert list(result) == ["<b>Vigo</b>", "=Leon", "Nice"]
    assert "Old has no readings" in repr(result)
    assert result.records().cases_with_outcome.tolist() == [400, 360, 400]
    for station, matches in result.top().groupby("station"):
        expected = find_analogs(forecast, archive, outcome=gauges[station]).top()
        assert matches["sample"].tolist() == expected["sample"].tolist()
        np.testing.assert_allclose(matches.outcome, gauges[station][matches["sample"]])
    assert result["Nice"].top()["sample"].tolist() != result["=Leon"].top()["sample"].tolist()

    analogs.save(tmp_path / "index")
    loaded_result = Analogs.load(tmp_path / "index").find(forecast)
    for method_name in ("top", "outcomes", "records", "contingency", "reliability", "rank_histogram"):
        pd.testing.assert_frame_equal(getattr(loaded_result, method_name)(), getattr(result, method_name)())


def test_fit_selects_plain_distance_for_temperature_and_save_keeps_it(tmp_path):
    archive = synthetic_weather(pd.date_range("2001-01-01", periods=1200), levels=[850])
    noise = np.random.default_rng(0).normal(size=1200)
    temperature = archive["2m_temperature"].mean(["latitude", "longitude"]).rename("y") + noise
    analogs = Analogs(outcome=temperature, variables=["msl", "t"]).fit(archive)
    analogs.save(tmp_path / "index")
    forecast = archive.isel(time=[-1])
    loaded_result = Analogs.load(tmp_path / "index").find(forecast)
    assert loaded_result.records().similarity.item() == "plain distance"
    pd.testing.assert_frame_equal(loaded_result.top(), analogs.find(forecast).top())


# Settings and recipes


def test_paper_recipe_by_name_equals_the_object_with_20_clusters(weather, one_epoch_autoencoder):
    archive = weather.isel(time=slice(40))
    by_name = find_analogs(archive, archive, recipe="paper").scores
    np.testing.assert_array_equal(by_name, find_analogs(archive, archive, recipe=Recipe(clusters=20)).scores)
    assert abs(by_name - find_analogs(archive, archive).scores).max() > 0.1


@pytest.mark.parametrize("clusters", [9, 10])
def test_fit_uses_the_clusters_of_a_recipe_object(weather, one_epoch_autoencoder, monkeypatch, clusters):
    cluster_counts = []

    def record_cluster_count(vectors, cluster_count, seed):
        cluster_counts.append(cluster_count)
        return compute_scarcity_prior(vectors, cluster_count, seed)

    monkeypatch.setattr("fred_nb.weather.methods.compute_scarcity_prior", record_cluster_count)
    Analogs(recipe=Recipe(clusters=clusters)).fit(weather.isel(time=slice(40)))
    assert cluster_counts == [clusters]


def test_signature_of_analogs_can_be_inspected():
    assert inspect.signature(Analogs).parameters["encoder"].default is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"gap": "soon"}, "gap.*'soon'"),
        ({"gap": "-1D"}, "gap.*'-1D'"),
        ({"context": -1}, "context .* got -1"),
        ({"context": 1, "recipe": "paper"}, "context must be 0"),
        ({"window": "3D"}, "outcome is None"),
        ({"absent_readings": "dry"}, "outcome is None"),
        ({"time_column": "day"}, "outcome is None"),
        ({"outcome": "tp", "window": "5h"}, "window"),
        ({"outcome": "tp", "how": "median"}, "how .* got 'median'"),
        ({"outcome": "tp", "gap": None}, "needs a gap"),
        ({"outcome": "snow"}, "snow"),
        ({"outcome": pd.Series([1, 2], pd.date_range("1950", periods=2))}, "No case has an outcome"),
        ({"outcome": pd.Series([1, 2], pd.to_datetime(["2001", "2001"]))}, "two different values"),
        ({"outcome": "tp", "stamped": "noon"}, "'start' or 'end'"),
        ({"outcome": "tp", "absent_readings": "wet"}, "absent_readings .*'wet'"),
        ({"daily": "yes"}, "daily .* got 'yes'"),
        ({"recipe": "best"}, "recipe .* got 'best'"),
        ({"recipe": Recipe(fusion="hybrid")}, "fusion .* got 'hybrid'"),
    ],
)
def test_invalid_settings_raise_value_error(weather, options, message):
    with pytest.raises(ValueError, match=message):
        Analogs(**options).fit(weather)


# Events


def test_events_get_the_papers_boost_and_never_match_themselves(globe):
    events = synthetic_events(30)
    target = events.iloc[-1]
    options = {"graph": flood_graph(events), "at": (target.latitude, target.longitude), "time": target.date, "k": 30}
    analogs = find_analogs(globe, globe, **options).top()
    assert sorted(analogs["sample"]) == events.id[:-1].tolist()
    np.testing.assert_allclose(analogs.score, analogs.latent * (1 + 1 / (5 + analogs.domain_rank)), rtol=1e-5)
    assert set(analogs.nsmallest(4, "domain_rank").region) == {target.country}
    unboosted = find_analogs(globe, globe, recipe=replace(ANALOGS, fusion="latent"), **options).top()
    np.testing.assert_allclose(unboosted.score, analogs.latent.sort_values(ascending=False))


def test_save_stores_the_autoencoder_and_the_graph(globe, tmp_path):
    graph = flood_graph(synthetic_events(30))
    analogs = Analogs(graph=graph, encoder=Autoencoder(epochs=1), gap=pd.Timedelta("10D")).fit(globe)
    analogs.save(tmp_path / "index")
    matches = analogs.find(globe, at=(20, -84)).top()
    pd.testing.assert_frame_equal(Analogs.load(tmp_path / "index").find(globe, at=(20, -84)).top(), matches)
    assert {path.suffix for path in tmp_path.rglob("*.*")} <= {".npy", ".json", ".lock"}
    # The latent score is cos¹⁰ times a prior from 0.5 to 1.5, and cos = 1 - distance².
    prior = matches.latent / (1 - matches.distance**2) ** 10
    np.testing.assert_allclose([prior.min(), prior.max()], [0.5, 1.5], atol=0.01)


# Real weather


def test_iberia_skill_meets_its_targets(data):
    table = iberia_skill(data, autoencoder=False)
    skill = table["CRPS skill"]
    assert skill["S1 of pressure"] == pytest.approx(0.489, abs=0.001)
    assert skill["S1 of pressure"] < skill["two-stage classic"] < skill["default"]
    assert skill["default"] >= 0.53
    assert skill["default with outcome"] >= 0.61
    assert (table["pressure correlation"][["default", "default with outcome"]] >= 0.7).all()
    assert [dataset.sizes["time"] for dataset in iberia(data)] == [1354, 451, 1805]


def test_mean_skill_of_twelve_gauges_meets_its_target(data):
    archive, targets, _ = iberia(data)
    skill = find_analogs(targets, archive, outcome=iberian_gauges(data)).skill().value["CRPS skill"]
    assert len(skill) == 12
    assert skill.mean() >= 0.52


@pytest.mark.slow
def test_atlantic_skill_beats_euclidean_distance(data):
    skill = atlantic_skill(data)["CRPS skill"]
    assert skill["default with outcome"] >= skill["anomalies, Euclidean"] + 0.05


@pytest.mark.slow
def test_default_beats_the_classic_over_the_atlantic(data):
    gains = compare_with_classic(load_skill_tasks(data)["North Atlantic, next day's pressure"])["gain low"]
    assert gains["default"] >= 0
    assert gains["default with outcome"] >= 0


def test_precedent_flags_the_danube_flood_as_novel(require_data):
    danube = require_data("weather/long/era5_danube_2013_daily.nc")
    is_close = find_analogs(danube, danube, time=slice("2013-05-31", "2013-12")).precedent().set_index("target").close
    assert not is_close["2013-06-02"]
    assert is_close.mean() > 0.7
