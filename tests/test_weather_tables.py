"A gauge's table gives its true readings in any layout, or an error that names the cause and the option."

import json
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fred_nb.weather.cf_metadata import DAY, HOUR
from fred_nb.weather.gauge_parsing import GaugeOptions
from fred_nb.weather.gauge_readers import read_gauges
from fred_nb.weather.outcomes import read_outcomes

RNG = np.random.default_rng(0)
DAYS = pd.date_range("2013-03-01", periods=60)
HOURS = pd.date_range("2013-03-01", periods=60 * 24, freq="h")
HOURLY_RAIN = pd.Series(RNG.integers(0, 9, len(HOURS)) / 10 * RNG.integers(0, 2, len(DAYS)).repeat(24), HOURS)
RAIN = HOURLY_RAIN.resample("D").sum().round(1)
FLOW = pd.Series(RNG.uniform(20, 90, len(DAYS)).round(2), DAYS)
IS_MARKED = pd.Series(DAYS.day == 10, DAYS)  # the days that a test gives a code or a flag


def read_outcome_list(source, column=None, case_step=DAY, **options):
    outcomes, _ = read_outcomes(source, None, None, column, GaugeOptions(**options), case_step=case_step)
    return outcomes


def read_gauge_values(source, column=None, **options):
    outcomes = read_outcome_list(source, column, **options)
    return {outcome.station: outcome.get_values(pd.Series(DAYS)) for outcome in outcomes}


def assert_gauges_equal(actual, expected):
    expected = expected if isinstance(expected, dict) else {None: expected}
    assert actual.keys() == expected.keys()
    for station, values in expected.items():
        np.testing.assert_allclose(actual[station], values, atol=1e-6)


def make_table(**columns):
    return pd.DataFrame(columns, DAYS).rename_axis("date").reset_index()


@pytest.fixture
def write_table(tmp_path):
    "Return a function that writes `top`, then a line for each reading. `row_format` is a format string or a function."

    def write_file(top, row_format, series):
        format_row = row_format if callable(row_format) else row_format.format
        path = tmp_path / "gauge.txt"
        path.write_text("\n".join([top, *(format_row(*item) for item in series.items()), ""]), "utf-8")
        return path

    return write_file


# Layouts and times

DAILY_LAYOUTS = {
    "no header": ("", "{:%Y-%m-%d},{}"),
    "no header, date parts and a flag": ("", "00417 {:%Y %m %d} {:8.2f} A"),
    "no header, id and element": ("", "XX001,{:%Y%m%d},FLOW,{}"),
    "facts above spaces": ("Date début\nQ10 70.82\nQ en m3/s", "{:%Y%m%d}  {}"),
    "key-value lines": ("file,timestamp,2021-01-05T10:00:00\ndata,last,2013-04-29\ntype,units,m3/s", "{:%Y-%m-%d},{}"),
    "long preamble": ("Remark on the gauge\n" * 60 + "date;flow", "{:%d.%m.%Y};{}"),
    "spaces and tabs": ("48.57\n312.00\nYear Mnth Day Hr flow(m3/s)", "{:%Y %m %d} 12\t{}"),
    "Spanish parts": ("codigo,nombre,año,mes,día,valor", "88001,Río Frío,{0.year},{0.month},{0.day},{1}"),
    "parts by content": ("dzien;miesiac;rok;przeplyw", "{0.day};{0.month};{0.year};{1}"),
    "day of the year": ("year,yday,flow", "{0.year},{0.day_of_year},{1}"),
    "second column of dates": ("date,dateTime,value", "{0:%Y-%m-%d},{0:%Y-%m-%d}T09:00:00,{1}"),
    "constant code": ("typ,date,value", "3,{:%Y/%m/%d},{}"),
    "station id like a date": ("poste;jour_obs;valeur", "19031008;{:%Y%m%d};{}"),
    "time of the peak": ("date,flow,peak at", "{0:%Y-%m-%d},{1},{0.day:02}:{0.month:02}"),
}


@pytest.mark.parametrize("name", DAILY_LAYOUTS)
def test_daily_layout_gives_one_gauge(write_table, name):
    assert_gauges_equal(read_gauge_values(write_table(*DAILY_LAYOUTS[name], FLOW)), FLOW)


def test_table_without_header_and_with_two_readings_requires_column(write_table):
    path = write_table("", "{0:%Y-%m-%d} {0.day}.5 {1}", FLOW)
    with pytest.raises(ValueError, match="no header .*--column"):
        read_gauge_values(path)
    assert_gauges_equal(read_gauge_values(path, "column_3"), FLOW)


HOURLY_LAYOUTS = {
    "unknown name": ("wann,menge", "{:%Y%m%d%H},{}"),
    "clock beside parts": ("Year,Month,Day,Time (LST),rain", "{:%Y,%m,%d,%H:%M},{}"),
    "date and timestamp": ("date,recorded,rain", "{0:%Y-%m-%d},{0:%Y-%m-%d %H:%M},{1}"),
    "hours 1 to 24": ("# STN,YYYYMMDD,HH,RH", lambda time, value: f"7,{time:%Y%m%d},{time.hour + 1},{value}"),
    "hours by content": ("date,godzina,rain", "{0:%Y-%m-%d},{0.hour},{1}"),
    "hours as HHMM": ("date,hora,rain", "{:%Y-%m-%d,%H%M},{}"),
    "hour 24 in the date": ("date,rain", lambda time, value: f"{time:%Y%m%d}{time.hour + 1:02},{value}"),
}


@pytest.mark.parametrize("name", HOURLY_LAYOUTS)
def test_hourly_rain_is_summed_for_daily_cases(write_table, name):
    assert_gauges_equal(read_gauge_values(write_table(*HOURLY_LAYOUTS[name], HOURLY_RAIN)), RAIN)


def test_hours_3_to_24_are_stamped_at_end(write_table):
    totals = HOURLY_RAIN.resample("3h").sum()
    path = write_table("date,hh,rain", lambda time, value: f"{time:%Y%m%d},{time.hour + 3},{value:.1f}", totals)
    assert_gauges_equal(read_gauge_values(path), RAIN)


def test_daily_reading_at_24_belongs_to_its_own_date(write_table):
    assert_gauges_equal(read_gauge_values(write_table("date,rain", "{:%Y-%m-%d} 24:00,{}", RAIN)), RAIN)


def test_finer_readings_are_aggregated_to_the_case_step():
    assert_gauges_equal(read_gauge_values(HOURLY_RAIN.rename("discharge")), HOURLY_RAIN.resample("D").mean())
    (outcome,) = read_outcome_list(HOURLY_RAIN.rename("rain"), case_step=6 * HOUR)
    np.testing.assert_allclose(outcome.get_values(pd.Series(HOURS[::6])), HOURLY_RAIN.resample("6h").sum(), atol=1e-6)


def test_time_column_option_overrides_detection():
    table = make_table(flow=FLOW).assign(observed=DAYS, date=DAYS + 5 * DAY)
    assert_gauges_equal(read_gauge_values(table, time_column="Observed"), FLOW)
    with pytest.raises(ValueError, match="--time-column.* date, flow, observed"):
        read_gauge_values(table, time_column="when")


# Keys


@given(st.sampled_from(["estación", "NUM_POSTE", "Messstelle"]), st.booleans(), st.integers(0, 2))
def test_column_that_tells_rows_apart_names_the_gauges(header, names_column, row_order):
    parts = [make_table(**{header: label}, alt=400 + label, wert=values) for label, values in [(71, RAIN), (72, FLOW)]]
    table = pd.concat(parts)
    table = [table, table.sort_values("date"), table.sample(frac=1, random_state=0)][row_order]
    assert_gauges_equal(read_gauge_values(table, "wert" if names_column else None), {"71": RAIN, "72": FLOW})


def test_station_and_element_together_name_the_gauges():
    expected = {"A PRCP": RAIN, "A TMAX": FLOW, "B PRCP": 2 * RAIN, "B TMAX": FLOW + 1}
    table = pd.concat(make_table(ort=key[0], art=key[2:], wert=values) for key, values in expected.items())
    assert_gauges_equal(read_gauge_values(table), expected)


@pytest.mark.parametrize(("header", "stations"), [("PARAM", ["PARAM 1", "PARAM 2"]), ("grandeur", ["1", "2"])])
def test_flow_then_level_are_separate_gauges(header, stations):
    is_level = DAYS >= "2013-04-05"
    table = make_table(**{header: 1 + is_level}, value=FLOW.mask(is_level, FLOW / 50))
    expected = dict(zip(stations, [FLOW.mask(is_level), FLOW.where(is_level) / 50], strict=True))
    assert_gauges_equal(read_gauge_values(table), expected)


def test_totals_row_labelled_in_the_station_column_is_skipped():
    table = pd.concat([make_table(site="A", flow=FLOW), pd.DataFrame({"site": ["Total"], "flow": FLOW.sum()})])
    assert_gauges_equal(read_gauge_values(table), FLOW)


def test_change_of_observer_does_not_split_a_gauge():
    assert_gauges_equal(read_gauge_values(make_table(observer=["Ana"] * 30 + ["Ben"] * 30, flow=FLOW)), FLOW)


def test_conflicting_readings_are_rejected_and_station_column_resolves_them():
    table = make_table(flow=FLOW, source=["radio", "visit"] * 30)
    table.loc[len(table)] = [DAYS[0], 5, "visit"]
    with pytest.raises(ValueError, match="two different values at 2013-03-01.*--station-column"):
        read_gauge_values(table)
    assert [gauge.station for gauge in read_gauges(table, None, options=GaugeOptions(station_column="source"))] == [
        "radio",
        "visit",
    ]


@pytest.mark.parametrize("row_count", [1, 7])
def test_short_table_keeps_its_constant_gauges(row_count):
    gauges = read_gauges(make_table(Passau=0, Linz=RAIN)[:row_count], None)
    assert [(gauge.station, len(gauge.values)) for gauge in gauges] == [("Passau", row_count), ("Linz", row_count)]


# Annotations


@pytest.mark.parametrize(
    ("note", "code"),
    [("Fehlwerte: -7, -8", -8), ("-5.5 = missing value", -5.5), ("no data: 555", 555), ("", -777), ("", 12_345_678)],
)
def test_declared_or_extreme_code_is_missing(write_table, note, code):
    path = write_table(f"# {note}\ndate,flow", "{:%Y-%m-%d},{}", FLOW.mask(IS_MARKED, code))
    assert_gauges_equal(read_gauge_values(path), FLOW.mask(IS_MARKED))


def test_numbers_in_notes_that_declare_no_code_stay_readings(write_table):
    flow = FLOW.mask(IS_MARKED, 95)
    path = write_table("# Days missing: 95\n# Maximum: 95\ndate,flow", "{:%Y-%m-%d},{}", flow)
    assert_gauges_equal(read_gauge_values(path), flow)


@pytest.mark.parametrize("note", ["trace = -1, missing = -5", "-5 missing; -1 trace"])
def test_trace_and_missing_codes_in_one_line_are_told_apart(write_table, note):
    path = write_table(f"# {note}\ndate,rain", "{:%Y-%m-%d},{}", RAIN.replace(0, -1).mask(IS_MARKED, -5))
    assert_gauges_equal(read_gauge_values(path), RAIN.mask(IS_MARKED))


def test_declared_trace_code_is_zero_in_rain_only(write_table):
    top = "# RH = rain in 0.1 mm (-1 for <0.05 mm)\n# YYYYMMDD,RH"
    assert_gauges_equal(read_gauge_values(write_table(top, "{:%Y%m%d},{}", RAIN.replace(0, -1))), RAIN)
    temperature = (FLOW - 50).mask(IS_MARKED, -1)
    assert_gauges_equal(read_gauge_values(write_table(top, "{:%Y%m%d},{}", temperature)), temperature)


@pytest.mark.parametrize(
    "columns",
    [
        {"prcp": RAIN.astype(str).mask(IS_MARKED, "Acum")},
        {"prcp": RAIN.mask(IS_MARKED, 762), "prcp_attributes": np.where(IS_MARKED, ",X,7", ",,7")},
        {"prcp": RAIN.mask(IS_MARKED, 762), "q_flag": np.where(IS_MARKED, "G", "")},
        {"prcp": RAIN.mask(IS_MARKED, 762), "quality": np.where(IS_MARKED, "Rejected", "Good")},
    ],
)
def test_invalid_reading_is_missing_and_never_dry(columns):
    assert_gauges_equal(read_gauge_values(make_table(**columns), absent_readings="dry"), RAIN.mask(IS_MARKED))


def test_rare_flag_on_the_largest_reading_is_remarked():
    table = make_table(rr=RAIN, qrr=np.where(RAIN.index == RAIN.idxmax(), 2, 1))
    (outcome,) = read_outcome_list(table)
    assert "flag '2' in qrr" in outcome.remarks[0]
    assert outcome.series.max() == RAIN.max()


@pytest.mark.parametrize(("header", "weekend_value"), [("Period (days)", 0), ("okres", np.nan)])
def test_totals_of_several_days_are_set_aside(header, weekend_value):
    is_monday, is_weekend = DAYS.day_of_week == 0, DAYS.day_of_week >= 5
    rain = RAIN.mask(is_monday, RAIN.rolling(3).sum().round(1)).mask(is_weekend, weekend_value)
    table = make_table(rain=rain, **{header: np.where(is_monday, "3", np.where(is_weekend, "", "1"))})
    assert_gauges_equal(read_gauge_values(table), RAIN.mask(is_monday | is_weekend))


def test_duration_of_rain_is_no_period():
    assert_gauges_equal(read_gauge_values(make_table(rain=RAIN, duration=3 * IS_MARKED), "rain"), RAIN)


# The reference cases


def matches_reference(values, expected_values):
    "Return whether `values` equal a reference list, where None is missing and {'not': x} is anything but x."
    return all(
        not np.isclose(value, expected["not"])
        if isinstance(expected, dict)
        else np.isclose(value, np.nan if expected is None else expected, equal_nan=True)
        for value, expected in zip(values, expected_values, strict=True)
    )


def test_reference_tables_give_their_readings(data):
    directory = data.parent / "cases/tables"
    if not directory.exists():
        pytest.skip("needs the reference cases beside FRED_DATA")
    cases = [case for case in json.loads((directory / "cases.json").read_text()).values() if case["kind"] == "gauges"]
    times = pd.Series(pd.date_range("2016-01-01", periods=100))
    for case in cases:
        outcomes = read_outcome_list(directory / case["file"], **case["options"])
        assert case.get("more_allowed") or len(outcomes) == len(case["right"]), case["file"]
        for expected in case["right"]:
            assert any(matches_reference(outcome.get_values(times), expected) for outcome in outcomes), case["file"]
        assert re.search(case.get("note", ""), " ".join(outcomes[0].remarks)), case["file"]
    assert cases
