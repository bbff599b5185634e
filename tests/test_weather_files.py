"Weather files of every provider are read to their own values, and a file's layout does not change any score."

import shutil
import zipfile
from typing import NamedTuple

import netCDF4
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

from fred_nb.analogs import Analogs, find_analogs
from fred_nb.weather.datasets import synthetic_weather
from fred_nb.weather.fields import Fields
from fred_nb.weather.graph import flood_graph
from fred_nb.weather.grids import PATCH, Grid, find_brackets, interpolate_axis, make_axis, select_subgrid
from fred_nb.weather.variables import GEOPOTENTIAL, GRAVITY, HUMIDITY, PRESSURE, TEMPERATURE, Channel


class Variable(NamedTuple):
    "The canonical name of a file's variable, and the expected conversion of its values."

    canonical_name: str
    factor: float = 1
    offset: float = 0


class RealFile(NamedTuple):
    "What a file of the reference data is expected to hold. `variables` is keyed by the names in the file."

    case_count: int
    channel_count: int
    variables: dict[str, Variable]


REAL_FILES = {
    "cds_new/era5_europe_202409_sfc.nc": RealFile(20, 3, {"t2m": Variable("2m_temperature")}),
    "cds_new/era5_global_5.625deg_202104_pl.nc": RealFile(
        6, 20, {"z": Variable(GEOPOTENTIAL), "q": Variable(HUMIDITY)}
    ),
    "cds_new/era5_usa_20200223_pl.nc": RealFile(1, 148, {"v": Variable("v_component_of_wind")}),
    "cds_old/era5_davos_202001_pl.nc": RealFile(
        744, 36, {"t": Variable(TEMPERATURE), "r": Variable("relative_humidity")}
    ),
    "cds_old/era5_davos_202001_sfc.nc": RealFile(
        744, 11, {"tp": Variable("total_precipitation"), "sp": Variable("sp")}
    ),
    "cds_old/era5_ensemble_brazil_20190810_pl.nc": RealFile(40, 42, {"z": Variable(GEOPOTENTIAL)}),
    "long/era5_danube_2013_daily.nc": RealFile(
        365, 7, {"lsp": Variable("lsp"), "rtp_500-850": Variable("rtp_500-850")}
    ),
    "long/ncep_iberia_djf_1982-2002.nc": RealFile(1805, 3, {"psl": Variable(PRESSURE), "hus": Variable(HUMIDITY)}),
    "long/ncep_iberia_djf_1982-2002_surface.nc": RealFile(1805, 2, {"tas": Variable("2m_temperature", offset=273.15)}),
    "long/ncep_natlantic_slp_2001-2010.nc": RealFile(3652, 1, {"slp": Variable(PRESSURE)}),
    "ncep/hgt.1960.nc": RealFile(41, 1, {"hgt": Variable(GEOPOTENTIAL, factor=GRAVITY)}),
    "wb2_style/era5_tl31_19590102T00.nc": RealFile(1, 261, {"temperature": Variable(TEMPERATURE)}),
}
REAL_GRIB = "weather/grib/ecmwf_forecast_202406_pl.grib"


def read_point(fields, cases, channel, latitude, longitude):
    grid = Grid(np.array([latitude], float), np.array([longitude], float))
    return fields.read_values(cases, [channel], grid).ravel()


def compute_scores(forecast, archive, **options):
    return find_analogs(forecast, archive, **options).scores.values


@pytest.fixture(scope="module")
def weather():
    times = pd.date_range("2001-01-01", periods=30)
    dataset = synthetic_weather(times, np.arange(20, 61, 5), np.arange(-180, 180, 10))
    return dataset[[PRESSURE, GEOPOTENTIAL, TEMPERATURE, HUMIDITY]].sel(level=[500, 850])


# Real files


def test_real_files_lists_every_netcdf_file(require_data):
    paths = {path.relative_to(require_data("weather")).as_posix() for path in require_data("weather").glob("*/*.nc")}
    assert paths == set(REAL_FILES)


def locate_raw_value(raw, variable_name, index):
    "Return the coordinates of `raw[variable_name][index]` under FrED's names, using netCDF4 alone."
    aliases = {"valid_time": "time", "pressure_level": "level", "lat": "latitude", "lon": "longitude"}
    dimensions = raw[variable_name].dimensions
    coordinates = {aliases.get(name, name): raw[name][i] for name, i in zip(dimensions, index, strict=True)}
    time_variable = raw["valid_time" if "valid_time" in raw.variables else "time"]
    coordinates["time"] = str(netCDF4.num2date(coordinates.get("time", time_variable[...]), time_variable.units))
    return coordinates


@pytest.mark.parametrize("name", REAL_FILES)
def test_fields_reads_the_same_values_as_netcdf4(require_data, name):
    expected, path = REAL_FILES[name], require_data("weather") / name
    fields, rng = Fields(path), np.random.default_rng(0)
    assert (len(fields.cases), len(fields.channels)) == (expected.case_count, expected.channel_count)
    with netCDF4.Dataset(path) as raw:
        for raw_name, variable in expected.variables.items():
            for _ in range(3):
                index = tuple(rng.integers(size) for size in raw[raw_name].shape)
                coordinates = locate_raw_value(raw, raw_name, index)
                case = fields.cases[fields.cases.time == coordinates["time"]]
                if "number" in coordinates:
                    case = case[case.member == coordinates["number"]]
                channel = Channel(variable.canonical_name, float(coordinates.get("level", 0)))
                actual = read_point(fields, case, channel, coordinates["latitude"], coordinates["longitude"])
                expected_value = raw[raw_name][index] * variable.factor + variable.offset
                np.testing.assert_allclose(actual, [expected_value], rtol=1e-6)


def test_fields_matches_grib_messages_by_valid_time(data):
    import eccodes

    path = data / REAL_GRIB
    fields, checked_count = Fields(path), 0
    with path.open("rb") as file:
        while message := eccodes.codes_grib_new_from_file(file):
            keys = ("shortName", "level", "validityDate", "validityTime")
            name, level, date, time = (eccodes.codes_get(message, key) for key in keys)
            if (name, level) == ("t", 500):
                (expected,) = eccodes.codes_grib_find_nearest(message, 40, 350)
                cases = fields.select_cases(pd.Timestamp(f"{date}T{time:04}"))
                actual = read_point(fields, cases, Channel(TEMPERATURE, 500), 40, -10)
                np.testing.assert_allclose(actual, [expected.value], rtol=1e-6)
                checked_count += 1
            eccodes.codes_release(message)
    assert checked_count == len(fields.cases) == 8
    assert not list(path.parent.glob("*.idx"))


@pytest.mark.parametrize("name", [*(name for name, file in REAL_FILES.items() if 1 < file.case_count < 1000), "grib"])
def test_find_analogs_ranks_a_real_case_first_for_itself(require_data, name):
    path = require_data("weather") / name
    maps = Fields(path).sources[0].maps
    last_time = maps.time[maps.lead == maps.lead.min()].max()  # a later lead is not known at its issue time
    top_match = find_analogs(path, path, k=1, gap=0, time=last_time).top().iloc[0]
    assert top_match.distance < 0.01
    assert top_match["sample"] == last_time


# Layouts


def convert_to_ncep(ds):
    names = {PRESSURE: "slp", GEOPOTENTIAL: "hgt", TEMPERATURE: "air", HUMIDITY: "shum"}
    ds = ds.rename(names | {"latitude": "lat", "longitude": "lon"})
    return ds.assign(
        slp=(ds.slp / 100).assign_attrs(units="millibars"),
        hgt=(ds.hgt / GRAVITY).assign_attrs(units="m"),
        air=(ds.air - 273.15).assign_attrs(units="degC"),
        shum=(ds.shum * 1000).assign_attrs(units="g/kg"),
    )


def add_expver(ds):
    "Return final values for 20 days, and preliminary values that are wrong on exactly those days."
    has_final_values = ds.time < ds.time[20]
    final = ds.where(has_final_values).expand_dims(expver=[1])
    preliminary = xr.where(has_final_values, ds * 1.01, ds, keep_attrs=False).expand_dims(expver=[5])
    return xr.concat([preliminary, final], "expver")


def convert_to_forecast(ds):
    return ds.assign_coords(time=ds.time - pd.Timedelta("24h")).expand_dims(prediction_timedelta=[24])


def convert_to_graphcast(ds):
    "Return each time as a batch element with one step of 6 hours."
    ds = ds.rename(latitude="lat", longitude="lon", time="batch").expand_dims(time=pd.to_timedelta(["6h"]))
    return ds.assign_coords(datetime=(("batch", "time"), ds.batch.values[:, None])).drop_vars("batch")


LAYOUTS = {
    "NCEP's names and units": convert_to_ncep,
    "the new Copernicus store's names": lambda ds: ds.rename(
        {PRESSURE: "msl", GEOPOTENTIAL: "z", "time": "valid_time", "level": "pressure_level"}
    ),
    "reversed": lambda ds: ds.isel({name: slice(None, None, -1) for name in ds.dims}).transpose()[list(ds)[::-1]],
    "0 to 360": lambda ds: ds.assign_coords(longitude=ds.longitude % 360).sortby("longitude"),
    "both -180 and 180": lambda ds: xr.concat([ds, ds.isel(longitude=[0]).assign_coords(longitude=[180])], "longitude"),
    "levels in Pa": lambda ds: ds.assign_coords(level=ds.level * 100).rename(level="plev"),
    "levels in mbar, by any name": lambda ds: ds.assign_coords(level=ds.level.assign_attrs(units="mbar")).rename(
        level="p0"
    ),
    "Fahrenheit": lambda ds: ds.assign(temperature=(ds.temperature * 1.8 - 459.67).assign_attrs(units="degrees F")),
    "time advances with the lead": lambda ds: ds.assign_coords(step=("time", pd.to_timedelta(range(30), "D"))),
    "CF's valid time beside a lead": lambda ds: ds.assign_coords(
        time=ds.time.assign_attrs(standard_name="time"), forecast_period=pd.Timedelta("2D")
    ),
    "no units": lambda ds: ds.drop_attrs(),
    "expver": add_expver,
    "lead in whole hours": convert_to_forecast,
    "GraphCast": convert_to_graphcast,
    "repeated times": lambda ds: ds.isel(time=[*range(30), 3, 3, 29]),
    "a file for each variable": lambda ds: [ds[[name]] for name in ds],
    "a file for each level": lambda ds: [ds.sel(level=level) for level in (850, 500)],
    "overlapping files": lambda ds: [ds.isel(time=slice(10, None)), convert_to_ncep(ds.isel(time=slice(15)))],
    "dask": lambda ds: ds.chunk(time=7),
    "no leap days": lambda ds: ds.convert_calendar("noleap"),
}
LOCATIONS = [None, (40, 0), ((30, 50), (160, -160))]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_scores_are_invariant_to_file_layout(weather, layout):
    at = LOCATIONS[list(LAYOUTS).index(layout) % len(LOCATIONS)]
    # With a gap, the candidates would depend on the issue times that some layouts add.
    converted = LAYOUTS[layout](weather)
    expected = compute_scores(weather, weather, at=at, gap=None)
    np.testing.assert_allclose(compute_scores(converted, weather, at=at, gap=None), expected, rtol=2e-3)
    np.testing.assert_allclose(compute_scores(weather, converted, at=at, gap=None), expected, rtol=2e-3)


@given(st.floats(-360, 360), st.sampled_from([0, -180, -179.875]))
def test_patch_is_contiguous_at_every_longitude(center, first_longitude):
    file_longitudes = first_longitude + np.arange(1440) / 4
    axis = make_axis("longitude", file_longitudes.astype(np.float32))
    selected = select_subgrid(make_axis("latitude", [0, 1]), axis, (0, center)).longitude
    np.testing.assert_allclose(np.diff(selected), [0.25] * 7, atol=1e-3)
    assert abs((selected.mean() - center + 180) % 360 - 180) < 0.13

    file_values = np.sin(np.radians(file_longitudes)).reshape(1, 1, 1, -1)
    actual = interpolate_axis(file_values, find_brackets(axis, center + PATCH.longitude[None]), axis=3)
    np.testing.assert_allclose(actual.ravel(), np.sin(np.radians(center + PATCH.longitude)), atol=1e-4)


def test_archive_can_be_a_directory_or_a_glob_pattern(weather, tmp_path):
    weather.isel(time=slice(15)).to_netcdf(tmp_path / "a.nc")
    weather.isel(time=slice(15, None)).to_zarr(tmp_path / "b.zarr", zarr_format=2)
    (tmp_path / "._a.nc").write_text("a macOS metadata file")
    expected = compute_scores(weather, weather)
    for files in (tmp_path, f"{tmp_path}/*"):
        np.testing.assert_allclose(compute_scores(weather, files), expected, rtol=1e-5)


def test_graphcast_ensemble_file_is_dated_by_datetime(weather, tmp_path):
    prediction = weather.isel(time=[0, 1]).expand_dims(sample=3, batch=1)
    valid_times, leads = prediction.time.values[None], pd.to_timedelta([1, 2], "D")
    prediction = prediction.assign_coords(time=leads, datetime=(("batch", "time"), valid_times))
    prediction.to_netcdf(tmp_path / "gencast.nc")
    cases = Fields(tmp_path / "gencast.nc").cases
    assert cases.time.tolist() == weather.indexes["time"][:2].repeat(3).tolist()
    with pytest.raises(ValueError, match="lead times.*datetime="):
        Fields(prediction.drop_vars("datetime"))


def test_arco_address_opens_as_zarr_with_its_filled_days_only(weather):
    address = "memory://ar/full_37-1h-0p25deg-chunk-1.zarr-v3"
    filled_days = {"valid_time_start": "2001-01-01", "valid_time_stop": "2001-01-20"}
    store = weather[[PRESSURE]].reindex(time=pd.date_range("2000-12-01", "2001-03-01"))
    store.assign_attrs(filled_days, valid_time_stop_era5t="2001-01-30").to_zarr(address, mode="w", zarr_format=2)
    fields = Fields(address + "/")
    actual = read_point(fields, fields.cases, Channel(PRESSURE), 40, 0)
    np.testing.assert_allclose(actual, weather[PRESSURE].sel(latitude=40, longitude=0))


def test_finer_forecast_is_interpolated_to_the_archive_grid(weather):
    finer = synthetic_weather(weather.time.values[-1:], np.arange(15, 66, 2.5), np.arange(-60, 61, 2.5))
    expected = compute_scores(weather, weather, at=(40, 0))[-1:]
    np.testing.assert_allclose(compute_scores(finer, weather, at=(40, 0)), expected, rtol=1e-3)


def test_patch_smaller_than_a_grid_cell_is_reported(weather):
    events = pd.DataFrame({"date": weather.time.values[[2, 9, 16]], "lat": [38, 40, 45], "lon": 5})
    with pytest.warns(UserWarning, match="smaller than one 10° grid cell"):
        result = find_analogs(weather.isel(time=[-1]), weather, k=2, at=(40, 5), graph=flood_graph(events))
    assert "smaller than one 10° grid cell" in repr(result)


def test_each_ensemble_member_is_a_target(weather):
    members = [weather.isel(time=[day]).assign_coords(time=[pd.Timestamp("2002")]) for day in (4, 9)]
    top_matches = find_analogs(xr.concat(members, "number"), weather, k=1).top()
    assert top_matches.target.tolist() == ["2002-01-01 member 0", "2002-01-01 member 1"]
    assert top_matches["sample"].tolist() == weather.indexes["time"][[4, 9]].tolist()


@pytest.mark.parametrize("attrs", [{}, {"long_name": "model_level_number"}])
def test_model_levels_are_not_read_as_pressures(weather, attrs):
    dataset = weather[[HUMIDITY]].assign_coords(level=("level", [96, 137], attrs))
    channels = Analogs(variables=["q"], levels=[137]).fit(dataset).index.input_spec.channels
    assert list(map(str, channels)) == ["specific_humidity_at_model_level_137"]


def test_variables_with_one_standard_name_get_separate_channels(weather):
    temperature = weather.temperature.isel(level=1, drop=True).assign_attrs(standard_name="air_temperature")
    assert len(Fields(xr.Dataset({"lowest": temperature - 5, "highest": temperature + 5})).channels) == 2


@pytest.mark.parametrize(
    ("units", "factor"), [("mm s-1", 1), ("mm/h", 3600), ("Kg/m^2/s", 1), ("in d-1", 86_400 / 25.4)]
)
def test_precipitation_rates_are_converted_to_si_units(weather, units, factor):
    rate = xr.ones_like(weather[PRESSURE]) * 1e-4 * factor
    fields = Fields(rate.rename("pr").assign_attrs(units=units))
    np.testing.assert_allclose(read_point(fields, fields.cases, fields.channels[0], 40, 0), 1e-4, rtol=1e-5)


def test_file_format_is_detected_from_content(data, tmp_path):
    grib_path = shutil.copy(data / REAL_GRIB, tmp_path / "gfs.t00z.pgrb2.0p25.f024")
    assert len(Fields(grib_path).cases) == len(Fields(tmp_path).cases) == 8
    with zipfile.ZipFile(tmp_path / "download.nc", "w") as zip_file:
        zip_file.writestr("data.nc", "")
    with pytest.raises(ValueError, match="Unzip it first"):
        Fields(tmp_path / "download.nc")


# Missing values


def test_missing_cells_are_filled_and_empty_cases_dropped(weather):
    incomplete = weather.copy(deep=True)
    incomplete[TEMPERATURE][3, 0, 2, 2] = np.nan
    incomplete[PRESSURE][7] = np.nan
    forecast = weather.isel(time=[3]).assign_coords(time=[pd.Timestamp("2002")])
    with pytest.warns(UserWarning, match=f"1 of the archive's 30 cases .* {PRESSURE} is missing at 2001-01-08"):
        result = find_analogs(forecast, incomplete)
    assert result.top(1)["sample"][0] == pd.Timestamp("2001-01-04")
    assert result.scores.notnull().all()
    assert pd.Timestamp("2001-01-08") not in result.samples


def test_nan_padded_archive_is_searched_and_dropped_cases_reported(weather):
    padded = weather[[PRESSURE]].sel(latitude=[40, 45]).reindex(time=pd.date_range("1995", "2005"))
    with pytest.warns(UserWarning):
        result = find_analogs(padded.sel(time="2001-01-30"), padded)
    assert len(result.samples) == 30
    assert "3,624 of the archive's 3,654 cases are left out" in repr(result)


# Invalid input


@pytest.mark.parametrize(
    ("corrupt", "options", "message"),
    [
        (lambda ds: ds.drop_vars(HUMIDITY), {}, "has no specific_humidity at 500 hPa"),
        (lambda ds: ds.sel(level=[850]), {}, "has no geopotential at 500 hPa"),
        (lambda ds: ds.sel(longitude=slice(60, 120)), {}, "longitude -30 is outside"),
        (lambda ds: ds, {"time": "2003-05-01"}, "run from 2001-01-01 to 2001-01-30"),
        (lambda ds: ds, {"time": "02/01/2001"}, "year first"),
        (lambda ds: ds.assign({PRESSURE: ds[PRESSURE] / 100}), {}, "'units' attribute"),
        (lambda ds: ds.assign(geopotential=ds.geopotential.drop_attrs() / GRAVITY), {}, "'units' attribute"),
        (lambda ds: ds.assign(temperature=ds.temperature.assign_attrs(units="furlongs")), {}, "furlongs"),
        (lambda ds: ds.assign(temperature=ds.temperature * np.nan), {}, "temperature at 500 hPa is missing"),
        (lambda ds: [ds, ds.assign(temperature=ds.temperature + 5)], {}, "temperature at 2001-01-01 is given twice"),
        (lambda ds: ds.assign_coords(time=range(30)), {}, "holds no dates"),
        (lambda ds: ds.rename(latitude="j", longitude="i"), {}, "no latitude-longitude grid"),
        (lambda ds: ds.isel(time=[]), {}, "no dated maps"),
    ],
)
def test_find_names_the_cause_of_an_invalid_forecast(weather, corrupt, options, message):
    with pytest.raises(ValueError, match=message):
        Analogs(at=(40, 0)).fit(weather).find(corrupt(weather), **options)


@pytest.mark.parametrize(
    ("at", "message"), [((0, 0), "latitude 0 is outside"), ((120, 40), "not on the Earth"), ((1, 2, 3, 4), "neither")]
)
def test_fit_rejects_an_invalid_location(weather, at, message):
    with pytest.raises(ValueError, match=message):
        Analogs(at=at).fit(weather)


@pytest.mark.parametrize(("name", "content"), [("cut.nc", b"CDF\x01 and no more"), ("cut.grib", b"not a message")])
def test_fields_rejects_a_corrupt_file(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(ValueError, match=f"{name} cannot be read"):
        Fields(tmp_path / name)


def test_fields_rejects_a_missing_file(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent.nc"):
        Fields(tmp_path / "absent.nc")


def test_inconsistent_grib_raises_without_logging_to_stderr(tmp_path, capfd):
    import eccodes

    message = eccodes.codes_grib_new_from_samples("regular_ll_sfc_grib1")
    eccodes.codes_set(message, "jScansPositively", 1)  # contradicts the sample's descending latitudes
    (tmp_path / "inconsistent.grb").write_bytes(eccodes.codes_get_message(message))
    with pytest.raises(ValueError, match="inconsistent.grb cannot be read"):
        Fields(tmp_path / "inconsistent.grb")
    assert not capfd.readouterr().err


# Harmonization


def test_missing_level_is_inferred_from_other_files_or_levels_option(weather):
    with_level = weather[[GEOPOTENTIAL]].sel(level=[500])
    without_level = with_level.squeeze("level", drop=True)
    orography = xr.full_like(without_level, 55_000)
    mixed_archive = [without_level.isel(time=slice(20)), with_level.isel(time=slice(20, None))]
    expected = compute_scores(with_level, with_level)

    np.testing.assert_allclose(compute_scores(with_level, mixed_archive), expected)
    np.testing.assert_allclose(compute_scores(with_level, without_level, levels=[500]), expected)
    np.testing.assert_allclose(compute_scores(without_level, [with_level, orography]), expected)
    with pytest.raises(ValueError, match="archive's geopotential states no level"):
        compute_scores(with_level, without_level)


def test_subdaily_forecast_is_averaged_for_an_archive_of_daily_means():
    instants = synthetic_weather(pd.date_range("2001-01-01", periods=160, freq="6h"))[[PRESSURE]].drop_attrs()
    forecast = instants.isel(time=slice(-9, -1))
    unlabelled_means = instants.resample(time="D").mean()
    means = unlabelled_means.assign({PRESSURE: unlabelled_means[PRESSURE].assign_attrs(cell_methods="time: mean")})
    expected = compute_scores(means.isel(time=[-2]), means)

    for archive, daily in [(means, None), (unlabelled_means, "means"), (instants, "means")]:
        np.testing.assert_allclose(compute_scores(forecast, archive, daily=daily), expected, rtol=1e-3)
    for mismatched_pair in [(forecast, unlabelled_means), (means, instants)]:
        with pytest.raises(ValueError, match="--daily means"):
            compute_scores(*mismatched_pair)
    assert len(compute_scores(forecast, unlabelled_means, daily="instants")) == 8


def test_find_analogs_rejects_different_accumulation_periods():
    hourly = synthetic_weather(pd.date_range("2001-01-01", periods=200, freq="h")).total_precipitation.rename("tp")
    with pytest.raises(ValueError, match="totals of 6 hours here, and of 1 in the archive"):
        compute_scores(hourly.resample(time="6h").sum(), hourly)
