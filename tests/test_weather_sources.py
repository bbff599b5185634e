"The real clients, against a Zarr store on disk and a local HTTP server that responds as the services document."

import json
import re
import threading
from collections import Counter
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pandas as pd
import pytest
import xarray as xr
import zarr
from typer.testing import CliRunner

from fred_nb.cli.fetch import fetch_app
from fred_nb.weather.datasets import Extraction, synthetic_store, synthetic_tile, synthetic_weather
from fred_nb.weather.environment import (
    INaturalistClient,
    fetch_land_cover,
    fetch_species,
    get_tile_name,
    measure_land_cover,
)
from fred_nb.weather.graph import flood_graph

pytestmark = pytest.mark.filterwarnings("ignore:An event's patch is")  # the synthetic stores are coarse

EVENTS = pd.DataFrame(
    {
        "id": ["london", "fiji", "lima", "late"],
        "date": ["2019-03-01", "2019-03-01", "2020-07-04", "2024-01-01"],
        "lat": [51.5, -17, -12, 0],
        "lon": [-0.1, 179.9, -77, 0],
    }
)


@pytest.fixture
def start_server():
    "Return a function that serves `handle_request(path, query, headers) -> (status, body, headers)` and gives its URL."
    servers = []

    def serve_requests(handle_request):
        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                url = urlsplit(self.path)
                status, body, headers = handle_request(url.path, dict(parse_qsl(url.query)), self.headers)
                self.send_response(status)
                for name, value in {"Content-Length": len(body), **headers}.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body if self.command == "GET" else b"")

            do_HEAD = do_GET

            def log_message(self, *_):
                pass

        server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        servers.append(server)
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.01}, daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}"

    yield serve_requests
    for server in servers:
        server.shutdown()
        server.server_close()


# WeatherBench 2


@pytest.fixture(scope="module")
def stores(tmp_path_factory):
    directory = tmp_path_factory.mktemp("stores")
    return {
        "era5": synthetic_store(directory / "era5.zarr", EVENTS.date),
        "pangu": synthetic_store(directory / "pangu.zarr", EVENTS.date, forecast=True),
    }


@dataclass
class ChunkSpy:
    "Counts the reads of each chunk of a weather variable. Reading a key that starts with `failing_prefix` raises."

    read_counts: Counter = field(default_factory=Counter)
    failing_prefix: str | None = None


@pytest.fixture
def chunk_spy(monkeypatch):
    spy, original_get = ChunkSpy(), zarr.storage.LocalStore.get

    async def get_and_count(self, key, *args, **kwargs):
        if spy.failing_prefix and key.startswith(spy.failing_prefix):
            raise OSError("connection reset")
        if re.search(r"/\d+\.\d+\.\d+", key):  # coordinates have one dimension, and variables three or more
            spy.read_counts[key] += 1
        return await original_get(self, key, *args, **kwargs)

    monkeypatch.setattr(zarr.storage.LocalStore, "get", get_and_count)
    return spy


@pytest.mark.parametrize(("name", "lead", "error_hours"), [("era5", None, 0), ("pangu", "24h", 2)])
def test_extraction_interpolates_patches_and_reads_each_chunk_once(
    stores, chunk_spy, tmp_path, name, lead, error_hours
):
    time_count, variable_count, maps_per_time, bytes_per_map = 2, 7, 5 * 13 + 2, 19 * 36 * 4
    extraction = Extraction(EVENTS, stores[name], tmp_path, lead)
    assert extraction.outside.event.tolist() == ["late"]
    assert not chunk_spy.read_counts
    assert extraction.bytes_to_read() == time_count * maps_per_time * bytes_per_map

    patches = extraction.run()
    assert list(chunk_spy.read_counts.values()) == [1] * time_count * variable_count
    weather_time = pd.Timestamp("2019-03-01") - pd.Timedelta(hours=error_hours)
    stored = synthetic_weather([weather_time], [-20, -10, 50, 60], [-10, 0, 10, 170, 180, 190]).temperature[0]
    for event, latitude, longitude in [("london", 51.625, -0.125), ("fiji", -16.875, 179.875)]:
        expected = stored.interp(latitude=latitude + patches.dy, longitude=longitude + patches.dx)
        np.testing.assert_allclose(patches.temperature.sel(event=event), expected, rtol=1e-6)


def test_extraction_reads_a_multi_time_chunk_once(chunk_spy, tmp_path):
    weather = synthetic_weather(pd.date_range("2019-03-01", periods=20), range(-80, 81, 20), range(0, 360, 20))
    weather[["geopotential"]].chunk(time=10).transpose(..., "latitude").to_zarr(tmp_path / "a.zarr", zarr_format=2)
    chunk_spy.read_counts.clear()
    events = EVENTS.assign(date=["2019-03-01", "2019-03-05", "2019-03-09", "2019-03-15"])
    assert Extraction(events, tmp_path / "a.zarr", tmp_path).run().sizes["event"] == 4
    assert list(chunk_spy.read_counts.values()) == [1, 1]


def test_extraction_resumes_after_a_read_error(stores, chunk_spy, tmp_path):
    last_time_index = xr.open_zarr(stores["era5"], chunks=None).indexes["time"].get_loc("2020-07-04T00")
    chunk_spy.failing_prefix = f"temperature/{last_time_index}"
    with pytest.raises(OSError, match="connection reset"):
        Extraction(EVENTS, stores["era5"], tmp_path).run()

    chunk_spy.failing_prefix = None
    chunk_spy.read_counts.clear()
    assert Extraction(EVENTS, stores["era5"], tmp_path).run().sizes["event"] == 3
    assert chunk_spy.read_counts
    assert all(f"/{last_time_index}." in key for key in chunk_spy.read_counts)


def test_extraction_finds_130_registry_events_outside_era5(data, stores, tmp_path):
    extraction = Extraction(data / "floods/filtered_floods_full_date.json", stores["era5"], tmp_path)
    assert (len(extraction.cases), len(extraction.outside)) == (1242, 130)


def run_fetch_weatherbench(store, directory, *flags, stdin=None):
    EVENTS.to_csv(directory / "events.csv", index=False)
    arguments = ["weatherbench", directory / "events.csv", "-o", directory, "--era5", store, "--pangu", "none", *flags]
    return CliRunner().invoke(fetch_app, list(map(str, arguments)), input=stdin)


def test_fetch_weatherbench_reads_nothing_without_confirmation(stores, chunk_spy, tmp_path):
    result = run_fetch_weatherbench(stores["era5"], tmp_path, stdin="n\n")
    assert result.exit_code != 0
    assert "up to 367kB" in result.output and "1 events lie outside" in result.output
    assert not chunk_spy.read_counts


def test_fetch_weatherbench_overwrites_only_its_own_files(stores, tmp_path):
    first, second = (run_fetch_weatherbench(stores["era5"], tmp_path, "-y") for _ in range(2))
    assert (first.exit_code, second.exit_code) == (0, 0)
    assert second.output.isascii()

    (tmp_path / "era5.nc").write_text("the user's file")
    assert isinstance(run_fetch_weatherbench(stores["era5"], tmp_path, "-y").exception, FileExistsError)
    assert (tmp_path / "era5.nc").read_text() == "the user's file"


# WorldCover


def make_tile_handler(directory, range_sizes):
    "Return a handler that serves the files of `directory`, and appends the size of each range to `range_sizes`."

    def handle_request(path, query, headers):
        tile_path = directory / path.rpartition("/")[2]
        if not tile_path.is_file():
            return 404, b"", {}
        content = tile_path.read_bytes()
        byte_range = re.fullmatch(r"bytes=(\d+)-(\d+)", headers.get("Range", ""))
        if not byte_range:
            return 200, content, {"Accept-Ranges": "bytes"}
        first_byte, last_byte = map(int, byte_range.groups())
        body = content[first_byte : last_byte + 1]
        range_sizes.append(len(body))
        return 206, body, {"Content-Range": f"bytes {first_byte}-{first_byte + len(body) - 1}/{len(content)}"}

    return handle_request


def test_measure_land_cover_treats_404_as_sea_and_403_as_error(start_server, tmp_path):
    synthetic_tile(tmp_path / get_tile_name(1, 4), 0, 3, [10], pixels=1500)
    url = start_server(make_tile_handler(tmp_path, []))
    assert measure_land_cover(1.5, 6, url) == {"Tree cover": pytest.approx(157, abs=1)}
    with pytest.raises(OSError, match="403"):
        measure_land_cover(1.5, 6, start_server(lambda *_: (403, b"", {})))


def test_fetch_land_cover_measures_again_once_a_missing_tile_is_added(tmp_path):
    events = pd.DataFrame({"date": ["2013-06-02"], "lat": 1.5, "lon": 6})
    synthetic_tile(tmp_path / get_tile_name(1, 4), 0, 3, [10], pixels=1500)
    for _ in range(2):
        with pytest.warns(UserWarning, match="has no tile"):
            assert fetch_land_cover(events, tmp_path / "cache", tmp_path).area_km2.sum() == pytest.approx(157, abs=1)
    for code, expected in [(40, "Cropland"), (50, "Built-up")]:  # added, then replaced
        synthetic_tile(tmp_path / get_tile_name(1, 7), 0, 6, [code], pixels=1500)
        assert fetch_land_cover(events, tmp_path / "cache", tmp_path).land_cover.tolist() == [expected, "Tree cover"]


def test_measure_land_cover_matches_equal_area_reprojection_of_real_tile(require_data, start_server):
    import rasterio
    from rasterio.warp import Resampling, reproject

    directory, range_sizes = require_data("weather/worldcover"), []
    tile_path = directory / get_tile_name(0.336, 6.73)
    actual = measure_land_cover(0.336, 6.73, start_server(make_tile_handler(directory, range_sizes)))
    assert 0 < sum(range_sizes) < tile_path.stat().st_size / 2

    # The reference reprojects the tile to an equal-area grid of 20 m around the town, and counts pixels.
    codes, offsets_m = np.zeros((1000, 1000), np.uint8), np.arange(-9990, 10_000, 20)
    with rasterio.open(tile_path) as raster:
        reproject(
            rasterio.band(raster, 1),
            codes,
            dst_crs="+proj=laea +lat_0=0.336 +lon_0=6.73 +R=6371008.8",
            dst_transform=rasterio.Affine(20, 0, -1e4, 0, -20, 1e4),
            resampling=Resampling.nearest,
        )
    areas_by_code = np.bincount(codes[np.hypot(offsets_m, offsets_m[:, None]) <= 1e4]) * 0.02**2
    for name, code in {"Tree cover": 10, "Grassland": 30, "Built-up": 50}.items():
        assert actual[name] == pytest.approx(areas_by_code[code], rel=0.01)


# iNaturalist


def test_fetch_species_paginates_retries_and_caches(start_server, tmp_path):
    taxa = [
        {"count": 600 - i, "taxon": {"id": i, "name": f"Avis {i}", "iconic_taxon_name": "Aves"}} for i in range(600)
    ]
    queries = []

    def handle_request(path, query, headers):
        queries.append(query)
        if len(queries) == 2:
            return 429, b"", {"Retry-After": 0}
        assert path == "/v1/observations/species_counts"
        page, page_size = int(query["page"]), min(int(query["per_page"]), 500)
        results = taxa[(page - 1) * page_size : page * page_size]
        return 200, json.dumps({"total_results": 600, "page": page, "results": results}).encode(), {}

    url, events = start_server(handle_request) + "/v1", EVENTS[:1].assign(country="England")
    table = fetch_species(events, tmp_path, url, per_second=100)
    assert [query["page"] for query in queries] == ["1", "2", "2"]
    assert (queries[0]["lat"], queries[0]["lng"], queries[0]["radius"]) == ("51.5", "-0.1", "10")
    assert fetch_species(events, tmp_path, url).equals(table)
    assert len(queries) == 3

    graph = flood_graph(events, species=table)
    assert graph.out_degree("region:england") == 600
    assert graph["region:england"]["species:avis 1"]["Has_Biodiversity"]["observations"] == 599


def test_list_species_parses_recorded_responses(require_data, start_server, tmp_path):
    def handle_request(path, query, headers):
        name = f"get_all_observation_species_counts_page{query['page']}.json"
        return 200, (require_data("weather/inaturalist") / name).read_bytes(), {}

    rows = INaturalistClient(tmp_path, start_server(handle_request), requests_per_second=100).list_species(0, 0)
    assert len(rows) == 22
    assert rows[0]["observations"] == 19


def test_fetch_species_raises_and_caches_nothing_on_invalid_json(start_server, tmp_path):
    with pytest.raises(OSError, match="gave no species"):
        fetch_species(EVENTS, tmp_path, start_server(lambda *_: (200, b"<html>", {})), per_second=100)
    assert not list(tmp_path.rglob("*.json"))
