"`Analogs.add` gives the index that fitting the joined archive and readings would."

import numpy as np
import pandas as pd
import pytest

from fred_nb import Analogs
from fred_nb.weather import Autoencoder, flood_graph, synthetic_events, synthetic_weather

DAY = pd.Timedelta("1D")


@pytest.fixture(scope="module")
def weather():
    return synthetic_weather(pd.date_range("2001-01-01", periods=130), levels=[850])


@pytest.fixture(scope="module")
def gauges(weather):
    table = 1000 * weather.total_precipitation.isel(latitude=1, longitude=[0, 7]).to_pandas().astype(float)
    return table.round(2).set_axis(["Vigo", "Nice"], axis=1).rename_axis("date")


def select_days(weather, start, stop):
    return weather.isel(time=slice(start, stop))


def assert_same_results(analogs, expected_analogs, forecast, **options):
    result, expected = analogs.find(forecast, k=5, **options), expected_analogs.find(forecast, k=5, **options)
    pd.testing.assert_frame_equal(result.top(), expected.top(), rtol=1e-3, atol=1e-3)
    notes, expected_notes = ({note for note in item.notes if "left out" not in note} for item in (result, expected))
    assert notes == expected_notes  # a count of skipped cases describes the files of one call


@pytest.mark.filterwarnings("ignore:2 of the (archive|forecast)")
@pytest.mark.parametrize("options", [{}, {"context": 2, "lag": 1, "window": 2}])
def test_add_of_one_day_at_a_time_to_a_saved_index_equals_fit(weather, gauges, tmp_path, options):
    gauges = gauges.copy()
    gauges.iloc[[10, 20, 30, 40, 101], 0] = -99.9  # one row alone would not show that this is a code
    Analogs(outcome=gauges[:100], **options).fit(select_days(weather, 0, 100)).save(tmp_path / "index")
    for day in range(100, 103):
        gauges.iloc[[day]].to_csv(tmp_path / "today.csv")
        analogs = Analogs.load(tmp_path / "index")
        analogs.add(select_days(weather, day - analogs.context, day + 1), outcome=tmp_path / "today.csv")
        analogs.save(tmp_path / "index")

    expected = Analogs(outcome=gauges[:103], **options).fit(select_days(weather, 0, 103))
    analogs = Analogs.load(tmp_path / "index")
    assert_same_results(analogs, expected, select_days(weather, 110, 118))
    for outcome, expected_outcome in zip(analogs.index.outcomes, expected.index.outcomes, strict=True):
        np.testing.assert_array_equal(outcome.series, expected_outcome.series)
    assert analogs.index.outcomes[0].sentinel_summary == "-99.9 (5 times)"


def test_add_replaces_known_times_and_accepts_earlier_ones(weather):
    preliminary = select_days(weather, 40, 100).copy(deep=True)
    preliminary.mean_sea_level_pressure[-5:] += 500
    analogs = Analogs().fit(preliminary).add(select_days(weather, 95, 110)).add(select_days(weather, 0, 40))
    assert_same_results(analogs, Analogs().fit(select_days(weather, 0, 110)), select_days(weather, 115, 120))


def test_add_reads_an_outcome_variable_from_the_new_weather(weather, tmp_path):
    Analogs(outcome="tp", at=(40, -4)).fit(select_days(weather, 0, 100)).save(tmp_path / "index")
    analogs = Analogs.load(tmp_path / "index").add(select_days(weather, 100, 101))
    expected = Analogs(outcome="tp", at=(40, -4)).fit(select_days(weather, 0, 101))
    assert_same_results(analogs, expected, select_days(weather, 110, 115))
    assert analogs.index.gauges[0].is_eligible.sum() == 101


def test_add_of_later_readings_allows_verification_without_a_fit(weather, gauges):
    analogs = Analogs(outcome=gauges[:100]).fit(select_days(weather, 0, 100))
    model = analogs.index.gauges[0].get_model()
    result = analogs.add(outcome=gauges[100:]).find(select_days(weather, 105, 130))
    np.testing.assert_allclose(result["Nice"].outcomes().observed, gauges.Nice[105:])
    assert analogs.index.gauges[0].get_model() is model


def test_add_of_late_readings_makes_their_cases_candidates(weather, gauges):
    analogs = Analogs(outcome=gauges.Nice[:90]).fit(select_days(weather, 0, 100))
    assert "10 of the archive's 100 cases have no reading." in analogs.index.notes
    expected = Analogs(outcome=gauges.Nice[:100]).fit(select_days(weather, 0, 100))
    assert_same_results(analogs.add(outcome=gauges.Nice[85:100]), expected, select_days(weather, 110, 115))


def test_add_replaces_a_daily_reading_that_has_another_time_of_day(weather, gauges):
    analogs = Analogs(outcome=gauges.Nice.rename("rain")).fit(select_days(weather, 0, 30))
    analogs.add(outcome=pd.Series([7.5], pd.to_datetime(["2001-01-20 07:00"]), name="rain"))
    expected = gauges.Nice.mask(gauges.index == "2001-01-20", 7.5)
    np.testing.assert_array_equal(analogs.index.outcomes[0].series, expected)


def test_add_keeps_absent_gauges_and_warns_of_unknown_ones(weather, gauges):
    analogs = Analogs(outcome=gauges[:30]).fit(select_days(weather, 0, 30))
    with pytest.warns(UserWarning, match="no gauge Oslo"):
        analogs.add(outcome=gauges[30:35].rename(columns={"Vigo": "Oslo"}))
    assert [len(outcome.series) for outcome in analogs.index.outcomes] == [30, 35]


def test_add_raises_for_unusable_input_and_keeps_the_index(weather, gauges):
    rain = gauges.Nice.to_xarray().rename(date="time")
    analogs = Analogs(outcome=rain[:30].assign_attrs(units="mm")).fit(select_days(weather, 0, 30))
    index, new_weather = analogs.index, select_days(weather, 30, 35)
    for arguments, message in [
        ({}, "got neither"),
        ({"archive": new_weather.drop_vars("geopotential"), "outcome": rain[30:]}, "no geopotential"),
        ({"archive": new_weather, "outcome": rain[30:].assign_attrs(units="in")}, "in in, and .* in mm"),
        ({"outcome": gauges[30:].set_axis(["Oslo", "Bern"], axis=1)}, "Oslo, Bern, and .* Nice"),
        ({"outcome": "tp"}, "pass the weather as archive="),
    ]:
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            analogs.add(**arguments)
    assert analogs.index is index
    assert len(index.outcomes[0].series) == 30
    with pytest.raises(ValueError, match="fitted without an outcome"):
        Analogs().fit(new_weather).add(outcome=rain)


@pytest.mark.filterwarnings("ignore:An event's patch")
def test_add_indexes_the_events_that_new_weather_covers():
    events = synthetic_events(20)
    globe = synthetic_weather(events.date, np.arange(-60, 61, 15), np.arange(0, 360, 15), levels=[850])
    graph = flood_graph(events)
    analogs = Analogs(graph=graph).fit(select_days(globe, 0, 15)).add(select_days(globe, 13, 20))
    assert_same_results(analogs, Analogs(graph=graph).fit(globe), globe.isel(time=[-1]), at=(20, -84))


def test_add_keeps_the_trained_autoencoder(weather):
    analogs = Analogs(encoder=Autoencoder(epochs=1)).fit(select_days(weather, 0, 40))
    encoder = analogs.index.method.encoder
    forecast = weather.isel(time=[45]).assign_coords(time=[pd.Timestamp("2002-01-01")])
    matches = analogs.add(select_days(weather, 40, 50)).find(forecast, k=50).top()
    assert analogs.index.method.encoder is encoder
    assert matches["sample"][matches.distance.idxmin()] == weather.indexes["time"][45]
