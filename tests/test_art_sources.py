"The fetchers, against local mock servers that follow the services' documentation."

import json
import re
import tarfile
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qsl, urlsplit

import pandas as pd
import pytest
from typer.testing import CliRunner

from fred_nb.art.datasets import ARTBENCH_ARCHIVE, TABLE, enrich_artists, fetch_artbench, miniature_artbench
from fred_nb.art.graph import art_graph
from fred_nb.art.images import find_images
from fred_nb.cli.fetch import fetch_app
from fred_nb.plumbing.http import JsonClient, download_file
from fred_nb.plumbing.tables import read_table

CONTENT = bytes(range(256)) * 1024


@pytest.fixture(autouse=True)
def sleep_durations(monkeypatch):
    "Replace `time.sleep`, and return the list of requested durations in seconds."
    durations = []
    monkeypatch.setattr("fred_nb.plumbing.http.time.sleep", durations.append)
    return durations


@pytest.fixture
def start_server():
    "Yield a function that starts a server for `respond(request) -> (status, headers, body)`: (URL, request log)."
    servers = []

    def start(respond):
        requests = []

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                self.query = dict(parse_qsl(urlsplit(self.path).query))
                self.index = len(requests)
                requests.append(self)
                status, headers, body = respond(self)
                body = body if isinstance(body, bytes) else json.dumps(body).encode()
                self.send_response(status)
                for name, value in ({"Content-Length": len(body)} | headers).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_):
                pass

        server = HTTPServer(("127.0.0.1", 0), Handler)
        servers.append(server)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return f"http://127.0.0.1:{server.server_port}", requests

    yield start
    for server in servers:
        server.shutdown()
        server.server_close()


def build_range_response(request, content, etag='"1"', max_bytes=None):
    "Return an RFC 9110 range response for `content`, truncated after `max_bytes` bytes."
    start = int(request.headers["Range"][6:-1]) if request.headers["If-Range"] == etag else 0
    return 206 if start else 200, {"ETag": etag, "Content-Length": len(content) - start}, content[start:][:max_bytes]


def test_download_file_resumes_after_a_truncated_response(start_server, tmp_path):
    url, requests = start_server(lambda request: build_range_response(request, CONTENT, max_bytes=2**17))
    assert download_file(url, tmp_path / "file").read_bytes() == CONTENT
    assert [request.headers["Range"] for request in requests] == [None, f"bytes={2**17}-"]
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_download_file_resumes_in_a_later_call(start_server, tmp_path):
    url, requests = start_server(
        lambda request: (
            (404, {}, b"") if request.index == 1 else build_range_response(request, CONTENT, max_bytes=2**17)
        )
    )
    with pytest.raises(OSError, match="404 Not Found"):
        download_file(url, tmp_path / "file")
    assert not (tmp_path / "file").exists()
    assert download_file(url, tmp_path / "file").read_bytes() == CONTENT
    assert len(requests) == 3


def test_download_file_restarts_if_the_etag_changes(start_server, tmp_path):
    url, _ = start_server(
        lambda r: (
            build_range_response(r, CONTENT[::-1], '"2"')
            if r.index
            else build_range_response(r, CONTENT, max_bytes=2**17)
        )
    )
    assert download_file(url, tmp_path / "file").read_bytes() == CONTENT[::-1]


def test_json_client_honors_retry_after_and_min_interval(start_server, tmp_path, sleep_durations):
    url, requests = start_server(lambda request: (200, {}, [1]) if request.index else (429, {"Retry-After": 7}, b""))
    client = JsonClient(url, tmp_path, min_interval=60)
    assert client.get(a=1) == client.get(a=2) == client.get(a=1) == [1]
    assert len(requests) == 3 and 7 in sleep_durations and sleep_durations[-1] > 50
    assert requests[0].headers["User-Agent"].startswith("fred_nb/")


@pytest.mark.parametrize("response", [(503, {}, b""), (200, {}, b"<html>Please sign in</html>")])
def test_json_client_does_not_cache_failures(start_server, tmp_path, response):
    url, _ = start_server(lambda request: response)
    with pytest.raises(OSError, match="Could not fetch"):
        JsonClient(url, tmp_path).get()
    assert not list(tmp_path.rglob("*.json"))


def test_json_client_caches_regardless_of_cache_headers(start_server, tmp_path):
    headers = {"Vary": "Cookie, User-Agent", "Cache-Control": "private, no-store, max-age=0", "Set-Cookie": "a=1"}
    url, requests = start_server(
        lambda request: (200, headers | {"Content-Type": "application/json"}, [request.query["q"]])
    )
    for contact in None, "me@example.org":
        client = JsonClient(url, tmp_path, contact=contact)
        assert [client.get(q=q) for q in "abéa"] == [["a"], ["b"], ["é"], ["a"]]
    assert len(requests) == 3

    next(tmp_path.rglob("*.json")).write_text('{"cut": ')
    assert [client.get(q=q) for q in "abé"] == [["a"], ["b"], ["é"]] and len(requests) == 4


def test_json_client_enforces_daily_limit_across_instances(start_server, tmp_path):
    url, requests = start_server(lambda request: (200, {}, [1]))
    JsonClient(url, tmp_path, daily_limit=2).get(q=1)
    second_client = JsonClient(url, tmp_path, daily_limit=2)
    second_client.get(q=2)
    with pytest.raises(OSError, match="2 requests a day"):
        second_client.get(q=3)
    assert second_client.get(q=1) == [1] and len(requests) == 2


def test_fetch_artbench_downloads_once_for_all_style_counts(start_server, tmp_path):
    checksums = miniature_artbench(tmp_path / "mirror", train=2, test=1)
    url, requests = start_server(
        lambda request: build_range_response(request, (tmp_path / "mirror" / request.path[1:]).read_bytes())
    )
    for styles in 2, 5, 5:
        catalog = read_table(fetch_artbench(tmp_path / "out", styles, url, checksums))
        assert catalog["style"].nunique() == styles
        assert len(catalog) == len(find_images(tmp_path / "out/images")) == 3 * styles
    assert [request.path for request in requests] == [f"/{TABLE}", f"/{ARTBENCH_ARCHIVE}"]


def test_fetch_artbench_does_not_overwrite_an_edited_catalog(tmp_path):
    miniature_artbench(tmp_path / "mirror", train=1, test=0)
    fetch_artbench(tmp_path, 2, tmp_path / "mirror", {}).write_text("my notes")
    with pytest.raises(FileExistsError, match="not as FrED left it"):
        fetch_artbench(tmp_path, 2, tmp_path / "mirror", {})
    assert (tmp_path / "artbench-2.csv").read_text() == "my notes"


def test_fetch_artbench_writes_nothing_outside_the_output_directory(tmp_path):
    miniature_artbench(tmp_path / "mirror", train=1, test=0)
    with tarfile.open(tmp_path / "mirror" / ARTBENCH_ARCHIVE, "a") as archive:
        archive.add(tmp_path / "mirror" / TABLE, "../stray.jpg")
    fetch_artbench(tmp_path / "out", 2, tmp_path / "mirror", {})
    assert not list(tmp_path.rglob("stray.jpg"))
    table = tmp_path / "mirror" / TABLE
    table.write_text(table.read_text().replace("umber_", "../../../"))
    with pytest.raises(ValueError, match="outside ArtBench's directories"):
        fetch_artbench(tmp_path / "out", 2, tmp_path / "mirror", {})


def mock_wikipedia(request):
    "Return a maxlag error once. Then `swirl` is redirected, `Nobody` is missing, and categories are paginated."
    if request.index == 0:
        return 200, {"Retry-After": 5}, {"error": {"code": "maxlag", "info": "Waiting for a database server"}}
    titles, first = request.query["titles"].split("|"), "clcontinue" not in request.query
    assert len(titles) <= 20 and request.query["formatversion"] == "2"
    redirects = {"normalized": [{"from": "swirl", "to": "Swirl"}], "redirects": [{"from": "Swirl", "to": "Swirl (é)"}]}
    pages = [
        {"title": title, "missing": True}
        if title == "Nobody"
        else {"title": "Swirl (é)" if title == "swirl" else title, "categories": [{"title": f"Category:Part {first}"}]}
        | ({"extract": "=A painter."} if first else {})
        for title in titles
    ]
    continuation = (
        {"continue": {"clcontinue": "1|Part", "continue": "||extracts"}} if first else {"batchcomplete": True}
    )
    return 200, {}, {"query": redirects | {"pages": pages}} | continuation


def mock_dbpedia(request):
    "Return a partial result once. Then every subject is influenced by Painter 0."
    subjects = re.findall(r"<(http://dbpedia.org/resource/[^>]*)>", request.query["query"]) if request.index else []
    terms = "http://dbpedia.org/ontology/influencedBy", "http://dbpedia.org/resource/Painter_0"
    rows = [{k: {"type": "uri", "value": v} for k, v in zip("spo", (s, *terms), strict=True)} for s in subjects]
    return 200, {} if request.index else {"X-SQL-State": "S1TAT"}, {"results": {"bindings": rows}}


def test_enrich_artists_adds_values_and_caches_responses(start_server, tmp_path, sleep_durations):
    titles = ["swirl", "Nobody", "A%22_%3F", "B%3E_%7D", *(f"Painter_{i}" for i in range(20))]
    links = [f"https://en.wikipedia.org/wiki/{title}" for title in titles] + [""]
    artists = pd.DataFrame({"artist": [f"p{i}" for i in range(len(links))], "wikipedia": links})
    wikipedia_url, wikipedia_requests = start_server(mock_wikipedia)
    dbpedia_url, dbpedia_requests = start_server(mock_dbpedia)

    enriched = enrich_artists(artists, tmp_path / "fred-answers", wikipedia=wikipedia_url, dbpedia=dbpedia_url)
    assert enriched.loc[0, ["wikipedia_summary", "category"]].tolist() == ["=A painter.", "Part True|Part False"]
    assert enriched.influenced_by.tolist() == ["p4", "", "p4", "", *["p4"] * 20, ""]
    assert (len(wikipedia_requests), len(dbpedia_requests)) == (5, 3) and 5 < max(sleep_durations) <= 6
    assert art_graph(pd.DataFrame({"id": ["x"], "artist": ["p0"]}), enriched).has_edge(
        "artist:p0", "artist:p4", "INFLUENCED_BY"
    )

    artists.to_csv(tmp_path / "artists.csv", index=False)
    arguments = [
        "artists",
        tmp_path / "artists.csv",
        "-o",
        tmp_path / "new.csv",
        "--wikipedia",
        wikipedia_url,
        "--dbpedia",
        dbpedia_url,
    ]
    assert CliRunner().invoke(fetch_app, list(map(str, arguments))).exit_code == 0
    assert read_table(tmp_path / "new.csv").to_dict("list") == enriched.to_dict("list")
    assert (len(wikipedia_requests), len(dbpedia_requests)) == (5, 3)


def test_enrich_artists_sends_contact_only_to_wikipedia_and_shortens_the_interval(
    start_server, tmp_path, sleep_durations
):
    artists = pd.DataFrame({"artist": ["p"], "wikipedia": ["en.wikipedia.org/wiki/Painter_1"]})
    wikipedia_url, wikipedia_requests = start_server(mock_wikipedia)
    dbpedia_url, dbpedia_requests = start_server(mock_dbpedia)
    enrich_artists(artists, tmp_path, wikipedia=wikipedia_url, dbpedia=dbpedia_url, contact="me@example.org")
    assert (
        "me@example.org" in wikipedia_requests[0].headers["User-Agent"]
        and "@" not in dbpedia_requests[0].headers["User-Agent"]
    )
    assert sum(duration > 1 for duration in sleep_durations) == 1  # the Retry-After of the maxlag error
    with pytest.raises(ValueError, match="e-mail or web address"):
        enrich_artists(artists, tmp_path, wikipedia=wikipedia_url, dbpedia=dbpedia_url, contact="me\r\nHost: x")
