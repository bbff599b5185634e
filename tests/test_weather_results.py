"What a forecaster gets from a search: pooled ensembles, warning levels, exports, the report and the commands."

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from typer.testing import CliRunner

from fred_nb import Analogs, find_analogs
from fred_nb.cli.app import app
from fred_nb.weather import flood_graph, synthetic_events, synthetic_weather
from fred_nb.weather.pooling import compute_effective_sizes
from fred_nb.weather.verification import build_forecasts, compute_outcome_range, compute_rank_histogram

DAY = pd.Timedelta("1D")
VARIABLES = ["mean_sea_level_pressure", "specific_humidity"]
LEVELS = {"<b>Vigo</b>": {"amber": 1, "red": 3}, "=Leon": 2, "Nice": [1.5, 500]}


def make_weather(times):
    return synthetic_weather(times, levels=[850])[VARIABLES]


def make_runs(issue_times, lead_days, member_offset_hours):
    "Return forecasts whose members are the true weather at an offset in time that grows with the lead."
    issue_times, leads = pd.DatetimeIndex(issue_times), pd.to_timedelta(lead_days, "D")
    members = []
    for hours in member_offset_hours:
        offsets = leads + pd.to_timedelta(hours * np.array(lead_days), "h")
        steps = [make_weather(issue_times + offset).assign_coords(time=issue_times) for offset in offsets]
        members.append(xr.concat(steps, pd.Index(leads, name="step")))
    return xr.concat(members, pd.Index(range(len(members)), name="number"))


@pytest.fixture(scope="module")
def gauges():
    "Three gauges, two with names that need escaping and one with missing-value codes."
    rain = synthetic_weather(pd.date_range("2001-01-01", "2002-03-31"), levels=[850]).total_precipitation
    table = 1000 * rain.isel(latitude=1, longitude=[0, 4, 7]).to_pandas().set_axis(list(LEVELS), axis=1)
    table.loc[table.index[100:140], "=Leon"] = -99.9
    return table


@pytest.fixture(scope="module")
def archive():
    return make_weather(pd.date_range("2001-01-01", "2001-12-31"))


@pytest.fixture(scope="module")
def network(archive, gauges):
    return Analogs(outcome=gauges).fit(archive)


@pytest.fixture(scope="module")
def one_gauge(archive, gauges):
    return Analogs(outcome=gauges.Nice.rename("rain (mm)")).fit(archive)


@pytest.fixture(scope="module")
def run(network):
    "One run of five members at three leads. On its second day, four have a low far deeper than any in the archive."
    forecast = make_runs(["2002-01-10"], [1, 2, 3], [-8, -4, 0, 4, 8])
    pressure = forecast.mean_sea_level_pressure.transpose("number", "step", ...)
    pressure[1:, 1] -= 9000 * np.outer(np.hanning(6), np.hanning(8))
    return network.find(forecast)


@pytest.fixture(scope="module")
def hindcast(one_gauge):
    return one_gauge.find(make_runs(pd.date_range("2002-01-01", periods=60), [1, 4], [4, 8]))


# Pooling


def test_five_identical_members_verify_as_one(one_gauge):
    issue_times = pd.date_range("2002-01-01", periods=25)
    single, ensemble = (one_gauge.find(make_runs(issue_times, [1, 2], [3] * count)) for count in (1, 5))
    for method_name in ("skill", "compute_skill_by_lead", "rank_histogram", "reliability", "contingency"):
        expected = getattr(single, method_name)()
        pd.testing.assert_frame_equal(getattr(ensemble, method_name)(), expected, rtol=1e-12, atol=1e-12)
    assert ensemble.verifiable == single.verifiable == 50
    assert ensemble.exceedance([1, 2]).chance.tolist() == single.exceedance([1, 2]).chance.tolist()
    columns = ["low", "median", "high", "chance"]
    pd.testing.assert_frame_equal(ensemble.pool_outcomes()[columns], single.outcomes()[columns], check_exact=True)


@given(st.lists(st.floats(0, 1e4), min_size=1, max_size=40), st.integers(1, 51))
def test_outcome_range_ignores_repeated_members(outcomes, member_count):
    (effective_size,) = compute_effective_sizes(np.tile(np.arange(len(outcomes)), (1, member_count)))
    pooled_range = compute_outcome_range(np.tile(outcomes, member_count), effective_size)
    np.testing.assert_allclose(pooled_range, np.quantile(outcomes, [0.05, 0.5, 0.95], method="weibull"), atol=1e-9)


def test_rank_histogram_of_a_large_calibrated_pool_is_flat():
    rng = np.random.default_rng(0)
    forecasts = build_forecasts(rng.normal(size=(3000, 200)), rng.normal(size=3000), rng.normal(size=10))
    np.testing.assert_allclose(compute_rank_histogram(forecasts, max_size=4).share, 0.2, atol=0.025)


def test_skill_by_lead_is_the_crps_of_the_pooled_analogs(hindcast, gauges):
    def compute_crps(members, observed):
        return abs(members - observed).mean() - abs(members[:, None] - members).mean() / 2

    skill = hindcast.compute_skill_by_lead().set_index("lead")
    rain = gauges.Nice.astype(float)
    for lead, analogs in hindcast.top().groupby("lead"):
        pools = analogs.groupby("issue_time").outcome
        crps = sum(compute_crps(pool.to_numpy(), rain[issue_time + lead]) for issue_time, pool in pools)
        reference = sum(compute_crps(rain["2001"].to_numpy(), rain[issue_time + lead]) for issue_time, _ in pools)
        assert skill["CRPS skill"][lead] == pytest.approx(1 - crps / reference, abs=1e-5)
        assert hindcast.skill(lead=lead).value["CRPS skill"] == pytest.approx(1 - crps / reference, abs=1e-5)
    assert skill.forecasts.tolist() == [60, 60]
    with pytest.raises(ValueError, match="No forecast has lead='2D'"):
        hindcast.contingency(lead="2D")


# Warning levels


def test_exceedance_pools_the_members_at_each_gauges_levels(run):
    exceedance, analogs = run.exceedance(thresholds=LEVELS), run.top()
    assert exceedance.threshold.unique().tolist() == ["amber", "red", 2, 1.5, 500]
    assert len(exceedance) == 3 * 5
    for row in exceedance.itertuples():
        outcomes = analogs.outcome[(analogs.station == row.station) & (analogs.lead == row.lead)]
        assert (len(outcomes), row.chance) == (100, (outcomes > row.level).mean())
    pooled = run["Nice"].pool_analogs()
    weights = pooled.weight.where(pooled.outcome > 1.5, 0).groupby(pooled.forecast).sum()
    np.testing.assert_allclose(weights, run["Nice"].exceedance(LEVELS).query("level == 1.5").chance)


def test_thresholds_file_is_read_as_people_save_it(run, tmp_path):
    path = tmp_path / "levels.csv"
    path.write_text("Warning levels 2002\n\nGauge;Yellow;Red\nNICE;1,5;4\n<b>Vigo</b>;2;\n=Leon;1;3\nOslo;5;9\n")
    expected = [["yellow", 2], ["yellow", 1], ["red", 3], ["yellow", 1.5], ["red", 4]]
    assert run.get_thresholds(path)[["threshold", "level"]].to_numpy().tolist() == expected


@pytest.mark.parametrize(
    ("thresholds", "message"),
    [({"Nize": 5}, "Nize"), ([], "finite numbers"), (["high"], "'high'"), ({"Nice": np.inf}, "inf"), ({}, "no level")],
)
def test_invalid_thresholds_raise_value_error(run, thresholds, message):
    with pytest.raises(ValueError, match=message):
        run.exceedance(thresholds)


@pytest.fixture(scope="module")
def winters():
    "Return a function that searches for one day, given a gauge of winters whose later readings it multiplies."
    days = pd.date_range("1990-12-01", "2010-02-28")
    days = days[days.month.isin([12, 1, 2])]
    rain = pd.Series(np.random.default_rng(0).gamma(0.5, 4, len(days)), days, name="rain (mm)")
    weather = make_weather(pd.date_range("2000-12-01", "2001-02-10"))

    def search(later_factor):
        outcome = rain.where(days < "2001-02-10", later_factor * rain)
        return find_analogs(weather, weather, outcome=outcome, time="2001-02-10")

    return search


def test_return_levels_ignore_readings_after_the_issue_time(winters):
    exceedance = winters(1).exceedance()
    assert exceedance.period.tolist() == [2, 5, 10, 20]
    pd.testing.assert_frame_equal(winters(3).exceedance(), exceedance)


# Exports


def test_netcdf_and_tables_hold_the_same_values(run, tmp_path):
    run.to_xarray(LEVELS).to_netcdf(tmp_path / "analogs.nc")
    dataset, tables = xr.load_dataset(tmp_path / "analogs.nc"), run.to_tables(LEVELS)
    assert dataset.station.values.tolist() == list(LEVELS)
    assert dataset.lead.standard_name == "forecast_period"
    assert (dataset.time == dataset.issue_time + dataset.lead).all()
    analogs = tables["analogs"].set_index(list(dataset.analog_outcome.dims))
    np.testing.assert_array_equal(dataset.analog_outcome.to_series()[analogs.index], analogs.outcome)
    np.testing.assert_array_equal(dataset.analog_time.to_series()[analogs.index], analogs["sample"])
    chances = dataset.chance.to_dataframe().dropna(subset="chance").reset_index()
    merged = tables["exceedance"].merge(chances, on=["station", "issue_time", "time", "lead", "level", "chance"])
    assert len(merged) == len(chances) == 15
    assert run.to_xarray([1, 2]).chance.sel(threshold=2).shape == (3, 1, 3)


@pytest.mark.filterwarnings("ignore:An event's patch")  # the grid is coarse, to keep the test quick
def test_flood_analogs_carry_names_and_impacts(tmp_path):
    events = synthetic_events(12)[["date", "latitude", "longitude"]]
    events = events.assign(name=[f"Flood {letter}" for letter in "ABCDEFGHIJKL"], deaths=range(1, 13))
    globe = synthetic_weather(events.date, np.arange(-60, 61, 15), np.arange(0, 360, 15), levels=[850])
    result = find_analogs(globe, globe, k=3, graph=flood_graph(events), at=(20, -84))
    analogs, expected = result.top(), "deaths: " + events.set_index("name").deaths.astype(str)
    assert analogs.impacts.tolist() == expected[analogs.name].tolist()
    result.to_xarray().to_netcdf(tmp_path / "analogs.nc")
    assert set(xr.load_dataset(tmp_path / "analogs.nc").analog_name.values.ravel()) == {"", *analogs.name}
    assert analogs.impacts.iloc[-1] in result.report(tmp_path / "report.html").read_text("utf-8")


# The report


def get_text(html):
    return " ".join(re.sub(r"<[^>]*>", " ", html).split())


def test_report_links_each_cell_to_its_pooled_analogs(run, tmp_path):
    page = run.report(tmp_path / "report.html", thresholds=LEVELS).read_text("utf-8")
    cells = re.findall(r'<a href="#(forecast-[\d-]+)">.*?<b>(.*?)(?: ●)?</b>', page, re.DOTALL)
    panels = dict(re.findall(r'<section id="(forecast-[\d-]+)"(.*?)</section>', page, re.DOTALL))
    assert {anchor for anchor, _ in cells} == set(panels)
    assert len(panels) == 9
    expected = [f"{row.chance:.0%}" if row.level < 500 else "n/a" for row in run.exceedance(LEVELS).itertuples()]
    assert sorted(text for _, text in cells) == sorted(expected)
    assert all(f"<b>{text}</b>" in panels[anchor] for anchor, text in cells if text != "n/a")
    assert "<b>Vigo" not in page
    assert "95th percentile" not in page.replace("5th to 95th percentile", "")
    assert "On 2002-01-12, 4 of 5 members have no close precedent" in get_text(page[: page.index("<table")])


def test_report_names_the_season_and_one_return_level(winters, tmp_path):
    text = get_text(winters(1).report(tmp_path / "report.html").read_text("utf-8"))
    assert "seasons of Dec-Feb only" in text
    assert re.search(r"over [\d.]+ mm \(2-year level\)", text)
    assert "complete years" not in text


def test_report_of_a_hindcast_shows_the_last_run_and_each_leads_skill(hindcast, tmp_path):
    text = get_text(hindcast.report(tmp_path / "report.html", thresholds=1).read_text("utf-8"))
    assert "Issued 2002-03-01, valid 2002-03-02 to 2002-03-05" in text
    for _, row in hindcast.compute_skill_by_lead(1).iterrows():
        assert f"+{24 * row.lead.days} h 60 {row['CRPS skill']:.2f}" in text


# The commands


def run_command(arguments):
    return CliRunner().invoke(app, f"analogs {arguments}", catch_exceptions=False)


def read_files(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file()}


@pytest.fixture
def files(archive, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    archive.to_netcdf("era5.nc")
    make_runs(["2002-01-10"], [2], [0]).to_netcdf("run.nc")


@pytest.mark.usefixtures("files")
def test_search_command_replaces_its_own_outputs_together(gauges, monkeypatch):
    earlier_days = pd.date_range("1991", "2000-12-31")
    earlier_readings = pd.DataFrame({"Nice": np.random.default_rng(0).gamma(0.3, 2, len(earlier_days))}, earlier_days)
    pd.concat([earlier_readings, gauges]).rename_axis("date").to_csv("gauges.csv")

    assert run_command("--outcome gauges.csv run.nc era5.nc").output.isascii()
    page = Path("analogs/report.html").read_text("utf-8")
    assert "'=Leon" in Path("analogs/records.csv").read_text()
    assert page.index("+48 h") < page.index("2-year level") < page.index("-99.9 (40 times)")
    exceedance = pd.read_csv("analogs/exceedance.csv")
    outcomes = pd.read_csv("analogs/analogs.csv").query("station == 'Nice'").outcome
    assert exceedance.period.tolist() == [2, 5, 10, 20]
    assert exceedance.chance.tolist() == [(outcomes > level).mean() for level in exceedance.level]

    def raise_os_error(*_):
        raise OSError("The report cannot be written.")

    first_outputs = read_files("analogs")
    with monkeypatch.context() as patch:
        patch.setattr("fred_nb.weather.result.write_report", raise_os_error)
        with pytest.raises(OSError, match="cannot be written"):
            run_command("run.nc era5.nc -k 1")
    assert read_files("analogs") == first_outputs

    run_command("run.nc era5.nc -k 1")
    assert not Path("analogs/exceedance.csv").exists()

    Path("analogs/targets.csv").write_text("the user's file")
    with pytest.raises(FileExistsError):
        run_command("run.nc era5.nc --outcome gauges.csv")
    assert Path("analogs/targets.csv").read_text() == "the user's file"


@pytest.mark.usefixtures("files")
def test_index_add_and_verify_commands_run_a_cycle(gauges):
    readings = pd.DataFrame({"entered": "2003-01-01", "day": gauges.index, "post": "Nice", "mm": gauges.Nice.values})
    readings[readings.day < "2002"].to_csv("2001.csv", index=False)
    readings.to_csv("all.csv", index=False)
    make_weather(["2002-01-01"]).to_netcdf("day.nc")

    run_command("index era5.nc --outcome 2001.csv --time-column day --station-column post --column mm -o saved")
    assert "366 cases, 2001-01-01 to 2002-01-01" in run_command("add saved day.nc").output
    with pytest.raises(ValueError, match="readings to 2001-12-31"):
        run_command("verify saved run.nc")
    index_files = read_files("saved")
    assert "+48 h" in run_command("verify saved run.nc --outcome all.csv --threshold 1").output
    assert read_files("saved") == index_files
    assert pd.read_csv("verification/forecasts.csv").observed.item() == pytest.approx(gauges.Nice["2002-01-12"])
    assert pd.read_csv("verification/skill.csv").level.tolist() == [1]
    with pytest.raises(ValueError, match="fred analogs add"):
        run_command("run.nc saved --outcome all.csv")
