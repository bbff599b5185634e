"A gauge is read to its true values in any format, or else the error names the option that resolves the ambiguity."

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fred_nb.weather.cf_metadata import DAY, HOUR
from fred_nb.weather.gauge_parsing import GaugeOptions, detect_sentinels
from fred_nb.weather.outcomes import read_outcomes
from fred_nb.weather.return_levels import estimate_return_levels

DAYS = pd.date_range("2013-03-01", periods=90)
HOURS = pd.date_range("2013-03-01", periods=90 * 24, freq="h")


def make_hourly_rain():
    rng = np.random.default_rng(0)
    amounts = rng.integers(0, 9, len(HOURS)) / 10
    is_wet_day = rng.integers(0, 2, len(DAYS))
    return pd.Series(amounts * is_wet_day.repeat(24), HOURS, name="rain")


HOURLY_RAIN = make_hourly_rain()
DAILY_RAIN = HOURLY_RAIN.resample("D").sum().round(1)
DAILY_FLOW = pd.Series((900 + 600 * np.sin(np.arange(90) / 5)).round(), DAYS, name="flow")


def read_all_outcomes(source, column=None, at=None, lag=0 * DAY, window=None, how=None, **gauge_options):
    outcomes, _ = read_outcomes(
        source, None, at, column, GaugeOptions(**gauge_options), lag=lag, window=window, how=how
    )
    return outcomes


def read_daily_values(source, **options):
    (outcome,) = read_all_outcomes(source, **options)
    return outcome.get_values(pd.Series(DAYS))


def assert_close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.fixture
def write_gauge(tmp_path):
    "Return a function that writes `series` under `header`. `row_format` is a format string or a function."

    def write_file(header, row_format, series=DAILY_RAIN):
        format_row = row_format if callable(row_format) else row_format.format
        rows = [format_row(time, value) for time, value in series.items()]
        path = tmp_path / "gauge.txt"
        path.write_text("\n".join([header, *rows, ""]), "utf-8")
        return path

    return write_file


# Tables

TABLE_FORMATS = {
    "local midnight": ("date,rain", "{:%Y-%m-%d}T00:00:00+01:00,{}"),
    "summer time": ("date,rain", lambda time, value: f"{time.tz_localize('Europe/Berlin').isoformat()},{value}"),
    "midnights in UTC": ("date,rain", lambda time, value: f"{time.tz_localize('CET').tz_convert('UTC')},{value}"),
    "evening west of UTC": ("date,rain", "{:%Y-%m-%d}T19:00-08:00,{}"),
    "read at 09:00": ("time,rain", "{:%Y-%m-%d} 09:00,{}"),
    "traces": ("date,prcp", lambda time, value: f"{time:%Y-%m-%d},{value or ['T', 0, '<0.1'][time.day % 3]}"),
    "dashes for dry days": ("date,rain", lambda time, value: f"{time:%Y-%m-%d},{value or '-'}"),
    "DWD": ("STATIONS_ID;MESS_DATUM;QN_6;  RS;eor", "   44;{:%Y%m%d};  3;  {};eor"),
    "USGS": (
        "# USGS\nagency_cd\tsite_no\tdatetime\t1_00045\t1_00045_cd\n5s\t15s\t20d\t14n\t10s",
        "USGS\t01\t{:%Y-%m-%d}\t{}\tA",
    ),
    "row of units": ("date,rain\n,mm", "{:%Y-%m-%d},{}"),
    "space-separated": ("date rain", "{:%Y%m%d}   {}"),
    "year, month and day": ("station_id\tyear\tmonth\tday\train", "77\t{0.year}\t{0.month}\t{0.day}\t{1}"),
    "GRDC": ("# GRDC station\nYYYY-MM-DD;hh:mm; Value", "{:%Y-%m-%d};--:--; {:.3f}"),
    "title and decimal commas": (
        "\ufeffPassau\n\nDatum;Regen (mm)",
        lambda time, value: f"{time:%d.%m.%Y};{str(value).replace('.', ',')}",
    ),
    "unrecognized date header": ("no;when;rain", "7;{:%d %b %Y};{}"),
}


@pytest.mark.parametrize("name", TABLE_FORMATS)
def test_daily_table_keeps_its_dates_and_values(write_gauge, name):
    assert_close(read_daily_values(write_gauge(*TABLE_FORMATS[name])), DAILY_RAIN)


@pytest.mark.parametrize("separator", ".,")
def test_separator_beside_three_digit_integers_marks_thousands(write_gauge, separator):
    def format_row(day, flow):
        return f"{day:%d.%m.%Y};" + f"{flow:,.0f}".replace(",", separator)

    assert_close(read_daily_values(write_gauge("Datum;Abfluss", format_row, DAILY_FLOW)), DAILY_FLOW)


def test_ambiguous_separator_requires_decimal_option(write_gauge):
    path = write_gauge("Datum;Abfluss", "{:%d.%m.%Y};{:.3f}", 1 + DAILY_FLOW / 1000)
    with pytest.raises(ValueError, match="--decimal"):
        read_daily_values(path)
    assert_close(read_daily_values(path, decimal=","), 1000 + DAILY_FLOW)


def test_dwd_hourly_rain_is_stamped_at_end(write_gauge):
    end_stamped = HOURLY_RAIN.shift(1, "h")[:-1]  # without the last midnight, only the header shows the convention
    path = write_gauge("STATIONS_ID;MESS_DATUM;QN_8;R1;eor", "44;{:%Y%m%d%H};3;{};eor", end_stamped)
    assert_close(read_daily_values(path, window=DAY)[:-1], DAILY_RAIN[:-1])


def test_hours_1_to_24_are_stamped_at_end(write_gauge):
    path = write_gauge("date,hour,rain", lambda time, value: f"{time:%Y-%m-%d},{time.hour + 1},{value}", HOURLY_RAIN)
    assert_close(read_daily_values(path, window=DAY), DAILY_RAIN)


def test_usgs_time_zone_column_is_applied(write_gauge):
    path = write_gauge("datetime\ttz_cd\train", "{:%Y-%m-%d %H:%M}\tEST\t{}", HOURLY_RAIN.shift(-5, "h"))
    assert_close(read_daily_values(path, window=DAY), DAILY_RAIN)


def test_last_row_of_totals_is_skipped():
    table = pd.DataFrame({"date": [*DAYS.astype(str), "Total"], "rain": [*DAILY_RAIN, DAILY_RAIN.sum()]})
    assert_close(read_daily_values(table), DAILY_RAIN)


def test_multiple_gauges_read_equal_in_every_format(tmp_path):
    wide = pd.DataFrame({"São Tomé": DAILY_RAIN, "Site B": DAILY_FLOW}).rename_axis("date")
    long = wide.reset_index().melt("date", var_name="station")
    array = xr.DataArray(wide.to_numpy(), {"time": DAYS, "station": list(wide)}, name="value")
    cf_dataset = array.drop_vars("station").rename(station="n").to_dataset()
    cf_dataset.assign(name=("n", list(wide)), lat=("n", [1, 2])).to_netcdf(tmp_path / "cf.nc")
    wide.to_csv(tmp_path / "wide.csv")
    wide.to_excel(tmp_path / "wide.xlsx")
    long.sample(frac=1, random_state=0).to_csv(tmp_path / "long.csv", index=False)
    for source in (wide, wide.reset_index(), long, array, array.T, *tmp_path.iterdir()):
        actual = pd.DataFrame({outcome.station: outcome.series for outcome in read_all_outcomes(source)})
        assert_close(actual[list(wide)], wide)


# Sentinels


@pytest.mark.parametrize("sentinel", [-99.9, -99, -9.99, -1, -999, 99.9, 999, 999.9, 9999, 32767, 9.96921e36])
@pytest.mark.parametrize("count", [1, 9])
def test_sentinels_become_nan_and_are_reported(sentinel, count):
    is_missing = np.arange(len(DAYS)) < count
    (outcome,) = read_all_outcomes(DAILY_RAIN.mask(is_missing, sentinel)[::-1])
    assert_close(outcome.get_values(pd.Series(DAYS)), DAILY_RAIN.mask(is_missing))
    assert f"{sentinel:g}" in outcome.sentinel_summary


@given(st.integers(0, 1000), st.sampled_from([(1000, 8, 0), (0, 8, 1), (1000, 300, 0), (90, 6, 1)]))
def test_detect_sentinels_finds_none_in_normal_readings(seed, distribution):
    mean, std, decimals = distribution
    values = np.random.default_rng(seed).normal(mean, std, 3000).round(decimals)
    assert detect_sentinels(pd.Series(values)) == []


def test_missing_option_replaces_sentinel_detection():
    flow = DAILY_FLOW.mask(DAYS.day == 1, 0).mask(DAYS.day == 2, 9999)
    assert_close(read_daily_values(flow, missing=[0]), flow.mask(DAYS.day == 1))


# Timestamps and resampling


def test_zoned_series_keeps_local_dates_if_daily_and_is_utc_if_subdaily():
    assert_close(read_daily_values(DAILY_RAIN.tz_localize("Australia/Sydney")), DAILY_RAIN)
    assert_close(read_daily_values(HOURLY_RAIN.tz_localize("UTC").tz_convert("Asia/Tokyo"), window=DAY), DAILY_RAIN)


def test_late_utc_timestamps_require_stamped_option(write_gauge):
    path = write_gauge("date,rain", "{:%Y-%m-%dT%H:%M}Z,{}", DAILY_RAIN.shift(-10, "h"))
    with pytest.raises(ValueError, match="--stamped"):
        read_daily_values(path)
    assert_close(read_daily_values(path, stamped="start"), DAILY_RAIN)


def test_end_stamped_morning_reading_belongs_to_previous_date():
    assert_close(read_daily_values(DAILY_RAIN.shift(33, "h"), stamped="end"), DAILY_RAIN)


@pytest.mark.parametrize("how", [None, "sum"])
def test_two_rain_readings_in_one_day_are_summed(how):
    halves = DAILY_RAIN[10::7] / 2
    readings = pd.concat([DAILY_RAIN.drop(halves.index), halves, halves.shift(5, "h")])
    assert_close(read_daily_values(readings, window=DAY, how=how), DAILY_RAIN)


def test_two_flow_readings_in_one_day_are_averaged():
    readings = pd.concat([DAILY_FLOW, DAILY_FLOW[10::7].shift(5, "h")])
    assert_close(read_daily_values(readings), DAILY_FLOW)


def test_daily_and_hourly_regimes_are_resampled_to_days():
    readings = pd.concat([DAILY_RAIN[:"2013-03-31"], HOURLY_RAIN["2013-04":]]).drop(pd.Timestamp("2013-05-05 07:00"))
    assert_close(read_daily_values(readings, window=DAY), DAILY_RAIN.mask(DAYS == "2013-05-05"))


def test_record_of_wet_days_only_requires_absent_readings_option():
    wet_days = DAILY_RAIN[DAILY_RAIN > 0]
    with pytest.raises(ValueError, match="--gaps dry"):
        read_daily_values(wet_days)
    first_to_last_wet_day = DAILY_RAIN[wet_days.index[0] : wet_days.index[-1]]
    assert_close(read_daily_values(wet_days, absent_readings="dry"), first_to_last_wet_day.reindex(DAYS))
    assert_close(read_daily_values(wet_days, absent_readings="missing"), wet_days.reindex(DAYS))


# Grids


def make_grid_array(series, name="tp", **attrs):
    array = xr.DataArray(series.to_numpy(), {"time": series.index}, name=name, attrs={"units": "mm", **attrs})
    return array.expand_dims(latitude=[40.0, 41], longitude=[0.0, 1])


def compute_end_stamped_totals(hours):
    "Return, for every hour, the rain of the `hours` hours that end then."
    return HOURLY_RAIN.rolling(hours).sum().shift(1, "h").dropna()


@pytest.mark.parametrize("lag", [0 * HOUR, HOUR])
@pytest.mark.parametrize("reset_cycle", ["1h", "6h", "1D", "1000D"])
def test_hourly_accumulations_sum_to_days_for_any_reset_cycle(reset_cycle, lag):
    cycle_numbers = (HOURS - HOURS[0]) // pd.Timedelta(reset_cycle)
    totals = make_grid_array(HOURLY_RAIN.groupby(cycle_numbers).cumsum().shift(1, "h"), GRIB_stepType="accum")
    assert_close(read_daily_values(totals, window=DAY, lag=lag)[1:], DAILY_RAIN[1:])


def test_six_hourly_accumulations_require_period_option():
    every_sixth_hour = make_grid_array(compute_end_stamped_totals(1)[5::6], GRIB_stepType="accum")
    with pytest.raises(ValueError, match="--period"):
        read_daily_values(every_sixth_hour, window=DAY)
    with pytest.raises(ValueError, match="do not add up"):
        read_daily_values(every_sixth_hour, window=DAY, period="1h")
    six_hour_totals = make_grid_array(compute_end_stamped_totals(6)[::6], GRIB_stepType="accum")
    assert_close(read_daily_values(six_hour_totals, window=DAY, period="6h"), DAILY_RAIN)


def test_era5_land_midnight_totals_require_period_and_stamped_options(tmp_path):
    path = tmp_path / "land.nc"
    make_grid_array(compute_end_stamped_totals(24)[::24], GRIB_stepType="accum").to_netcdf(path)
    with pytest.raises(ValueError, match="--stamped end"):
        read_daily_values(path)
    assert_close(read_daily_values(path, period="1D", stamped="end"), DAILY_RAIN)


@pytest.mark.parametrize("hours", [6, 12, 24])
def test_weatherbench_total_takes_its_period_from_its_name(hours):
    arrays = []
    for period_hours in (6, 12, 24):
        totals = compute_end_stamped_totals(period_hours)[::6]
        arrays.append(make_grid_array(totals, f"total_precipitation_{period_hours}hr", long_name="Total precipitation"))
    store = xr.merge(arrays, join="outer")
    assert_close(read_daily_values(store, column=f"total_precipitation_{hours}hr", window=DAY), DAILY_RAIN)


def test_rate_with_time_bounds_is_summed_to_millimetres():
    mid_stamped_rates = (compute_end_stamped_totals(3)[::3] / 10_800).shift(-90, "min")
    dataset = make_grid_array(mid_stamped_rates, "pr", units="kg m-2 s-1").to_dataset()
    dataset["bounds"] = ("time", "end"), dataset.time.values[:, None] + np.array([-90, 90], "m8[m]")
    dataset.time.attrs["bounds"] = "bounds"
    assert_close(read_daily_values(dataset, window=DAY), DAILY_RAIN)


@pytest.mark.parametrize(
    ("at", "expected_factor", "expected_remark"),
    [((40.2, 0.9), 2, "the cell at"), ((40.9, 0.7), 3, "the cell at"), (((39.5, 40.5), (0, 1)), 1.5, "2 cells")],
)
def test_point_takes_nearest_valid_cell_and_box_its_mean(at, expected_factor, expected_remark):
    maps = make_grid_array(DAILY_RAIN) * xr.DataArray([[1, 2], [3, np.nan]], dims=("latitude", "longitude"))
    (outcome,) = read_all_outcomes(maps.rename("tp"), at=at)
    assert_close(outcome.series, expected_factor * DAILY_RAIN)
    assert expected_remark in outcome.remarks[0]


# Return levels


def test_return_levels_match_scipy_and_intervals_cover_true_levels():
    days = pd.date_range("1951-01-01", "2010-12-31")
    distribution = stats.genextreme(-0.1, 40, 12)
    is_covered = []
    for seed in range(30):
        annual_maxima = distribution.rvs(60, random_state=seed)
        table = estimate_return_levels(pd.Series(annual_maxima[days.year - 1951] * (days.day_of_year == 200), days))
        true_levels = distribution.isf(1 / table.period)
        is_covered.append((table.low < true_levels) & (true_levels < table.high))
        if seed < 3:
            parameters = stats.genextreme.fit(annual_maxima, 0, loc=40, scale=12)
            np.testing.assert_allclose(table.level, stats.genextreme.isf(1 / table.period, *parameters), rtol=1e-3)
    assert table.period.tolist() == [2, 5, 10, 20, 50, 100]
    assert 0.85 < np.mean(is_covered) < 1
