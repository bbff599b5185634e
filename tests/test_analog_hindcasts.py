"A hindcast keeps every run and lead, and each target uses only what was known at its issue time."

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st

from fred_nb import Analogs, find_analogs
from fred_nb.weather import Autoencoder, synthetic_weather

DAY = pd.Timedelta("1D")
VARIABLES = ["mean_sea_level_pressure", "specific_humidity"]


@pytest.fixture(scope="module")
def weather():
    return synthetic_weather(pd.date_range("2001-01-01", periods=340), levels=[850])


@pytest.fixture(scope="module")
def rain(weather):
    return 1000 * weather.total_precipitation.mean(["latitude", "longitude"]).to_series().rename("rain")


def make_hindcast(weather, issue_times, leads):
    "Return perfect forecasts of `weather`, with the dimensions (time, step) of a GRIB file."
    issue_times = xr.DataArray(pd.DatetimeIndex(issue_times), dims="run")
    leads = xr.DataArray(pd.to_timedelta(leads), dims="step")
    hindcast = weather.sel(time=issue_times + leads).rename(time="valid_time", run="time")
    return hindcast.assign_coords(time=issue_times.values, step=leads.values)


def get_run_results(result, issue_time):
    "Return the analogs, and the novelty and outcome columns, of the targets that were issued at `issue_time`."
    is_in_run = (result.query.targets.cases.issue_time == issue_time).to_numpy()
    matches = result.top()
    matches = matches.loc[matches.target.isin(result.targets[is_in_run]), ["sample", "score", "distance", "outcome"]]
    tables = [result.precedent()[is_in_run], result.outcomes()[is_in_run].drop(columns="observed")]
    return [table.drop(columns="target", errors="ignore").reset_index(drop=True) for table in (matches, *tables)]


@settings(max_examples=12)
@given(
    issue_day=st.integers(50, 320),
    gap_days=st.integers(0, 4),
    lag_days=st.integers(0, 3),
    window_days=st.integers(1, 5),
    context=st.integers(0, 2),
    episode=st.sampled_from([None, "2D"]),
    seed=st.integers(0, 2**16),
)
@pytest.mark.filterwarnings("ignore:.*context=")
def test_find_ignores_everything_after_the_issue_time(
    weather, rain, issue_day, gap_days, lag_days, window_days, context, episode, seed
):
    rng = np.random.default_rng(seed)
    issue_time = rain.index[issue_day]
    archive = weather[VARIABLES]
    hindcast = make_hindcast(archive, issue_time + DAY * np.array([-2, 0, 1, 2]), DAY * np.array([0, 2, 3, 9]))
    other_weather = archive.roll(time=int(rng.integers(20, 300))) * 1.01
    other_hindcast = make_hindcast(other_weather, hindcast.time.values, hindcast.step.values)
    other_rain = np.where(rng.random(len(rain)) < 0.1, np.nan, rng.gamma(0.5, 30, len(rain)))

    analogs = Analogs(outcome=rain, gap=gap_days, lag=lag_days, window=window_days, context=context, episode=episode)
    expected = analogs.fit(archive).find(hindcast, k=5)
    analogs.outcome = rain.where(rain.index < issue_time, other_rain)  # the reading of that day ends after it
    analogs.fit(archive.where(archive.time <= issue_time, other_weather))
    actual = analogs.find(hindcast.where(hindcast.time <= issue_time, other_hindcast), k=5)

    expected_tables = get_run_results(expected, issue_time)
    for table, expected_table in zip(get_run_results(actual, issue_time), expected_tables, strict=True):
        pd.testing.assert_frame_equal(table, expected_table, rtol=1e-4, atol=2e-3)
    assert expected_tables[0]["sample"].max() <= issue_time - max(gap_days, lag_days + window_days) * DAY
    assert not get_run_results(actual, issue_time + 2 * DAY)[0].equals(
        get_run_results(expected, issue_time + 2 * DAY)[0]
    )


@pytest.mark.parametrize(("options", "last_date"), [({}, "2001-03-05"), ({"lag": 2, "window": 4}, "2001-03-02")])
def test_find_takes_candidates_from_before_the_issue_time(weather, rain, options, last_date):
    forecast = make_hindcast(weather[VARIABLES], ["2001-03-08"], ["10D"])
    result = find_analogs(forecast, weather[VARIABLES], outcome=rain, representative=False, **options)
    assert result.targets.tolist() == [pd.Timestamp("2001-03-18")]
    assert result.scores.dropna("sample").indexes["sample"].equals(pd.date_range("2001-01-01", last_date))


def test_find_keeps_every_run_lead_and_member(weather, tmp_path):
    archive = weather[VARIABLES]
    issue_times, leads = pd.date_range("2001-11-01", periods=4), DAY * np.arange(1, 4)
    # Each run and member forecasts a different day of the archive, which must be its best analog.
    runs = [
        xr.concat(
            [make_hindcast(archive.roll(time=100 + 20 * run + 7 * member), [time], leads) for member in (0, 1)],
            pd.Index([0, 1], name="number"),
        )
        for run, time in enumerate(issue_times)
    ]
    for run, dataset in enumerate(runs):
        dataset.to_netcdf(tmp_path / f"run{run}.nc")
    analogs = Analogs().fit(archive)

    for hindcast in (xr.concat(runs, "time", coords="different", compat="equals"), tmp_path):
        result = analogs.find(hindcast, k=1)
        cases = result.query.targets.cases
        assert len(cases) == len(set(result.targets)) == 4 * 3 * 2
        assert (cases.issue_time + cases.lead == cases.time).all()
        shift_days = 100 + 20 * (cases.issue_time - issue_times[0]).dt.days + 7 * cases.member
        assert result.top()["sample"].tolist() == (cases.time - shift_days * DAY).tolist()
    assert "2001-11-04 +48 h member 1" in result.targets


def test_find_selects_one_lead_or_the_shortest(weather):
    hindcast = make_hindcast(weather, pd.date_range("2001-11-01", periods=3), ["1D", "2D"])
    analogs = Analogs().fit(weather)
    assert analogs.find(hindcast, lead="48h").targets.tolist() == pd.date_range("2001-11-03", periods=3).tolist()
    assert analogs.find(hindcast, lead="shortest").query.targets.cases.lead.dt.days.tolist() == [1, 1, 1, 2]
    with pytest.raises(ValueError, match="no lead of 72 h.*24 h to 48 h"):
        analogs.find(hindcast, lead="3D")


def test_find_averages_each_run_over_its_own_whole_days():
    weather = synthetic_weather(pd.date_range("2001-01-01", "2001-03-31", freq="6h"), levels=[850])[VARIABLES]
    leads = pd.timedelta_range("0h", "54h", freq="6h")
    runs = [
        make_hindcast(weather.roll(time=4 * shift_days), [issue_time], leads)
        for issue_time, shift_days in (("2001-03-20", 30), ("2001-03-21", 50))
    ]
    result = find_analogs(runs, weather, k=1, daily="means")
    assert result.targets.tolist() == ["2001-03-20 +0 h", "2001-03-21 +24 h", "2001-03-21 +0 h", "2001-03-22 +24 h"]
    assert (result.query.targets.cases.time - result.top()["sample"]).dt.days.tolist() == [30, 30, 50, 50]
    assert result.top().distance.max() < 0.01


def test_find_notes_that_the_autoencoder_saw_later_cases(weather):
    analogs = Analogs(encoder=Autoencoder(epochs=1)).fit(weather.isel(time=slice(40)))
    assert "autoencoder was fitted on the whole archive" in repr(analogs.find(weather, time="2001-02-01"))
    assert "whole archive" not in repr(analogs.find(weather, time="2001-03-01"))
