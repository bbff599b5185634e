"Gridded rain is read as each step's own amount, over the right period, in every provider's convention."

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from fred_nb.analogs import find_analogs
from fred_nb.weather.cf_metadata import DAY, HOUR
from fred_nb.weather.fields import Fields
from fred_nb.weather.gauge_parsing import GaugeOptions
from fred_nb.weather.outcomes import read_outcomes

START = pd.Timestamp("2020-01-01")
DAYS = pd.date_range(START, periods=8)
GRID = {"latitude": [48.0, 49], "longitude": [13.0, 14]}
RAIN = np.random.default_rng(0).gamma(0.4, 1e-3, 12 * 24)  # metres in each hour from START
TOTAL_BEFORE_HOUR = np.append(0, RAIN.cumsum())
DAILY_RAIN = RAIN.reshape(-1, 24).sum(axis=1)[: len(DAYS)]
ACCUMULATED = {"units": "m", "GRIB_stepType": "accum"}


def make_maps(values, coordinates, name="tp", attrs=ACCUMULATED):
    return xr.DataArray(values, coordinates, name=name, attrs=attrs).expand_dims(GRID)


def make_runs(start_hours, lead_hours, reset_hours=10_000):
    "Return forecasts of `RAIN` whose totals start anew every `reset_hours` of lead."
    starts, leads = np.array(start_hours)[:, None], np.array(lead_hours)
    cycle_starts = (leads - 1).clip(0) // reset_hours * reset_hours
    totals = TOTAL_BEFORE_HOUR[starts + leads] - TOTAL_BEFORE_HOUR[starts + cycle_starts]
    return make_maps(totals, {"time": START + pd.to_timedelta(start_hours, "h"), "step": pd.to_timedelta(leads, "h")})


def read_amounts(files, lead=None):
    fields = Fields(files, lead)
    values = fields.read_values(fields.cases, fields.channels, fields.select_grid(fields.channels[0]))
    return pd.Series(values[:, 0, 0, 0], (fields.cases.time - START) // HOUR)


def read_daily_values(source, days=DAYS, at=None, **options):
    (outcome,), _ = read_outcomes(source, None, at, None, GaugeOptions(**options), window=DAY)
    return outcome.get_values(pd.Series(days))


@given(st.sampled_from([(1, 1), (1, 6), (3, 6), (1, 24), (1, 10_000), (6, 10_000)]), st.booleans(), st.booleans())
def test_each_map_holds_the_rain_of_its_own_step(step_and_reset, has_lead_zero, is_file_per_lead):
    step, reset_hours = step_and_reset
    runs = make_runs([0, 24], range(0 if has_lead_zero else step, 31, step), reset_hours)
    amounts = read_amounts([runs.sel(step=lead) for lead in runs.step] if is_file_per_lead else runs)
    assert amounts.index.tolist() == list(range(step, 55, step))
    expected = TOTAL_BEFORE_HOUR[amounts.index] - TOTAL_BEFORE_HOUR[amounts.index - step]
    np.testing.assert_allclose(amounts, expected, atol=1e-7)


def test_selected_lead_is_differenced_against_the_lead_before():
    runs = make_runs([0, 24], range(13))
    amounts = read_amounts([runs.sel(step=lead) for lead in runs.step], lead="9h")
    np.testing.assert_allclose(amounts, RAIN[[8, 32]], atol=1e-7)


def test_ensemble_members_are_differenced_separately():
    run = make_runs([0], range(7))
    amounts = read_amounts(xr.concat([run, 3 * run], "number"))
    np.testing.assert_allclose(amounts, np.outer(RAIN[:6], [1, 3]).ravel(), atol=1e-7)


@pytest.mark.parametrize("options", [{}, {"period": "running"}])
@pytest.mark.parametrize(("step", "last_lead"), [(6, 24), (6, 72), (24, 24), (24, 72)])
def test_daily_runs_sum_to_the_daily_rain(step, last_lead, options):
    runs = make_runs(range(0, 8 * 24, 24), range(0, last_lead + 1, step))
    np.testing.assert_allclose(read_daily_values(runs, **options), DAILY_RAIN, atol=1e-7)


@pytest.mark.parametrize("has_leads", [True, False])
def test_steady_rain_since_the_start_finds_analogs_of_its_hourly_amount(has_leads):
    hourly_millimetres = np.arange(100) % 10 + 1
    archive = make_maps(hourly_millimetres / 1000, {"time": pd.date_range("2019-01-01", periods=100, freq="h")})
    leads = pd.to_timedelta(range(1, 11), "h")
    forecast = make_maps(np.arange(11) / 1000, {"time": pd.date_range(START, periods=11, freq="h")})
    if has_leads:
        forecast = make_maps(np.arange(1, 11) / 1000, {"step": leads}).assign_coords(time=START)
    top_matches = find_analogs(forecast, archive, k=1, time=list(START + leads)).top()
    np.testing.assert_allclose(archive.sel(time=top_matches["sample"].to_numpy()), 0.001)
    assert len(top_matches) == 10


@pytest.mark.parametrize("forecast", [make_runs([0], range(0, 25, 3)), make_runs([0], [3])])
def test_three_hourly_forecast_is_rejected_for_an_hourly_archive(forecast):
    archive = make_maps(RAIN, {"time": pd.date_range("2019-01-01", periods=len(RAIN), freq="h")})
    with pytest.raises(ValueError, match="totals of 3 hours here, and of 1"):
        find_analogs(forecast, archive)


def make_mean_rates(hours, name, **attrs):
    rates = RAIN.reshape(-1, hours).mean(axis=1) * 1000 / 3600
    times = pd.date_range(START + hours * HOUR, periods=len(rates), freq=hours * HOUR)
    return make_maps(rates, {"valid_time": times}, name, {"units": "kg m**-2 s**-1", **attrs})[..., :-1]


@pytest.mark.parametrize(
    "rates",
    [
        make_mean_rates(6, "prate", GRIB_stepType="avg"),
        make_mean_rates(1, "avg_tprate", GRIB_stepType="avg", long_name="Time-mean total precipitation rate"),
        make_mean_rates(1, "mtpr", long_name="Mean total precipitation rate"),
    ],
)
def test_mean_rate_covers_the_step_before_its_stamp(rates):
    np.testing.assert_allclose(read_daily_values(rates), 1000 * DAILY_RAIN, rtol=1e-5)


def test_era5_mean_rate_every_sixth_hour_requires_period_option():
    with pytest.raises(ValueError, match="--period"):
        read_daily_values(make_mean_rates(6, "mtpr", long_name="Mean total precipitation rate"))


def test_box_mean_is_weighted_by_cell_area():
    maps = xr.DataArray([1.0, 4], {"latitude": [0, 60]}, name="rain").expand_dims(time=DAYS, longitude=[0, 10])
    np.testing.assert_allclose(read_daily_values(maps, at=((0, 60), (0, 10))), 2, rtol=1e-6)


@pytest.mark.parametrize(
    ("name", "millimetres_per_unit"),
    [("ifs_daily_runs", 1000), ("ok_era5_tp", 1000), ("gfs_prate_6h", 1), ("era5_avg_tprate", 1)],
)
def test_reference_provider_file_gives_the_daily_rain(data, name, millimetres_per_unit):
    directory = data.parent / "cases/providers"
    if not directory.exists():
        pytest.skip("needs the reference cases beside FRED_DATA")
    expected = pd.read_csv(directory / "true_daily_rain.csv", parse_dates=["date"])
    actual = millimetres_per_unit * read_daily_values(directory / f"{name}.nc", expected.date)
    np.testing.assert_allclose(actual, expected.rain_mm, atol=2e-3)
