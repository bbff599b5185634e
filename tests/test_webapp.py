"`fred app`: its JSON interface, its guards, what it leaves behind, and its page in a browser."

import io
import os
import re
import sqlite3
import subprocess
import sys
import time
from contextlib import closing, contextmanager
from pathlib import Path
from zipfile import ZipFile

import pandas as pd
import pytest
from report_helpers import ParsedReport, encode_colors, launch_browser, open_checked_page

from fred_nb import Fred, art_graph
from fred_nb.art.cache import get_cache_directory
from fred_nb.art.encoding import compute_checksum
from fred_nb.art.synthetic import render_work
from fred_nb.check import write_example_images

server = pytest.importorskip("fred_nb.webapp.server")
ENCODER = "ViT-B-16/openai"  # a name without a background; the `network` fixture replaces its network


def encode_work(artist, number):
    "Return a synthetic work as a PNG file in memory."
    buffer = io.BytesIO()
    render_work(artist, number, seed=0).save(buffer, "PNG")
    buffer.seek(0)
    return buffer


def list_uploads():
    "Return the files that any server holds under the cache directory."
    return [path for path in get_cache_directory().glob("uploads/*/**/*") if path.is_file()]


@pytest.fixture
def client(network):
    "Yield a test client of the app without an index."
    with server.open_app(Fred(encoder=ENCODER), has_index=False) as app:
        yield app.test_client()


@pytest.fixture
def index_client(network):
    "Yield a test client of the app on an index of eight works by two artists."
    works = {f"{artist}-{n}": render_work(artist, n, seed=0) for artist in ("swirl", "block") for n in range(4)}
    graph = art_graph(pd.DataFrame({"id": list(works), "artist": ["Swirl"] * 4 + ["Block"] * 4}))
    with server.open_app(Fred(encoder=encode_colors).fit(works, graph), has_index=True) as app:
        yield app.test_client()


def run_check(client, **form):
    "Start a check, wait until it ends, and return its URL and its status."
    url = f"/api/checks/{client.post('/api/checks', data=form).json['id']}"
    while not (status := client.get(url).json)["is_finished"]:
        time.sleep(0.02)
    return url, status


def test_attribute_returns_tables_for_a_batch_and_keeps_no_file(index_client):
    targets = [(encode_work("swirl", 2), "a.png"), (encode_work("mist", 2), "b.png"), (io.BytesIO(b"x"), "c.png")]
    tables = index_client.post("/api/attribute", data={"targets": targets}).json
    assert [(row["target"], row["verdict"] == "near copy") for row in tables["verdicts"]] == [("a", True), ("b", False)]
    assert tables["copies"][0]["sample"] == "swirl-2" and len(tables["matches"]) == 10
    assert tables["totals"][0]["artist_name"] == "Swirl" and len(tables["audit"]) == 2 and "c" in tables["skipped"]
    assert list_uploads() == []


@pytest.mark.parametrize(
    ("field_name", "file_name", "message"),
    [
        ("targets", "notes.pdf", "There are no images in targets."),
        ("targets", "../a.png", "valid relative path"),
        ("targets", "a" * 300 + ".png", "valid relative path"),
        ("image", "a.png", "must be one of works, targets, others"),
        ("works", "a.png", "only in the field 'targets'"),
    ],
)
def test_attribute_rejects_invalid_uploads_and_keeps_no_file(index_client, field_name, file_name, message):
    response = index_client.post("/api/attribute", data={field_name: (encode_work("swirl", 1), file_name)})
    assert response.status_code == 400 and message in response.json["error"] and list_uploads() == []


@pytest.mark.parametrize(("limit_name", "limit"), [("MAX_UPLOAD_BYTES", 1000), ("MAX_FILE_COUNT", 5)])
def test_upload_over_a_limit_is_refused(client, monkeypatch, limit_name, limit):
    monkeypatch.setattr(f"fred_nb.webapp.uploads.{limit_name}", limit)
    response = client.post("/api/checks", data={"works": [(io.BytesIO(b"x" * 99), f"{n}.png") for n in range(20)]})
    assert response.status_code == 413 and list_uploads() == []


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({}, 200),
        ({"Origin": "http://localhost", "Sec-Fetch-Site": "same-origin"}, 200),
        ({"Host": "example.com"}, 400),
        ({"Origin": "http://example.com"}, 403),
        ({"Origin": "http://localhost:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Sec-Fetch-Site": "cross-site"}, 403),
        ({"Sec-Fetch-Site": "same-site"}, 403),
    ],
)
def test_guards_refuse_other_hosts_and_origins(client, headers, expected_status):
    assert client.delete("/api/checks/unknown", headers=headers).status_code == expected_status


def test_app_has_no_route_to_a_file(client):
    assert all("path:" not in rule.rule for rule in client.application.url_map.iter_rules())
    assert client.get("/static/app.js").status_code == client.get("/api/checks/unknown/report").status_code == 404


def test_check_takes_a_zip_and_keeps_its_result_only_in_memory(client):
    with ZipFile(archive := io.BytesIO(), "w") as writer:
        writer.writestr("copy.png", encode_work("swirl", 1).read())
    archive.seek(0)
    url, status = run_check(client, works=(encode_work("swirl", 1), "mine/dawn.png"), targets=(archive, "a.zip"))
    assert status["error"] == "" and len(status["findings"]) == 1 and "“dawn”" in client.get(f"{url}/report").text
    assert [path for path in get_cache_directory().rglob("*") if path.is_file() and path.suffix != ".lock"] == []
    client.delete(url)
    assert client.get(f"{url}/report").status_code == 404


def test_failed_check_gives_its_reason_and_keeps_no_file(client):
    _, status = run_check(client, works=(io.BytesIO(b"x"), "a.png"), targets=(encode_work("swirl", 1), "b.png"))
    assert "None of the 1 images can be read" in status["error"] and list_uploads() == []


SERVER_PROGRAM = """
import sys

def record_network_use(event, arguments):
    if event in ("socket.bind", "socket.connect", "socket.sendto", "socket.getaddrinfo", "socket.gethostbyname"):
        address = arguments[0] if "get" in event else arguments[1][0]
        print("NETWORK", event, address, flush=True)

sys.addaudithook(record_network_use)
from fred_nb.cli import main
main(["app", "--port", "0", "--no-browser"])
"""


@contextmanager
def start_server():
    "Yield the URL of a new `fred app`. On exit, stop it and check that it used no address but the loopback."
    with subprocess.Popen([sys.executable, "-c", SERVER_PROGRAM], stdout=subprocess.PIPE, text=True) as process:
        try:
            output = ""
            while not (match := re.search(r"http://\S+", output)):
                assert process.poll() is None
                output += process.stdout.readline()
            yield match[0]
        finally:
            process.terminate()
        network_events = re.findall(r"NETWORK (\S+) (\S+)", output + process.stdout.read())
    assert ("socket.bind", "127.0.0.1") in network_events and {host for _, host in network_events} == {"127.0.0.1"}
    assert process.returncode == 0 or os.name == "nt"


def drop_directory(page, selector, directory):
    "Drag `directory` from the file system onto the element, as a user would, and wait until its files are listed."
    box, session = page.locator(selector).bounding_box(), page.context.new_cdp_session(page)
    event = {
        "x": box["x"] + 20,
        "y": box["y"] + 40,
        "data": {"items": [], "files": [str(directory)], "dragOperationsMask": 1},
    }
    for event_type in "dragEnter", "dragOver", "drop":
        session.send("Input.dispatchDragEvent", event | {"type": event_type})
    page.locator(f"{selector} output", has_text="files").wait_for()


def count_cached_records(checksum):
    "Return the number of embedding caches that hold a record under `checksum`."
    count = 0
    for path in get_cache_directory().glob("vectors-*.sqlite"):
        with closing(sqlite3.connect(path)) as connection:
            count += len(connection.execute("SELECT 1 FROM records WHERE checksum = ?", [checksum]).fetchall())
    return count


def test_browser_goes_from_dropped_directories_to_report_and_evidence(tmp_path):
    inputs = write_example_images(tmp_path)
    Fred().fit(inputs.corpus_path, artist=inputs.artist)  # downloads the encoder, if this is its first use
    new_path = inputs.target_path / "new.png"
    render_work("swirl", 1, seed=int.from_bytes(os.urandom(4))).save(new_path)  # in no earlier run's cache

    with start_server() as url, launch_browser() as browser, open_checked_page(browser, url) as page:
        page.set_default_timeout(120_000)
        page.goto(url)
        page.get_by_role("button", name="Check", exact=True).click()
        assert page.get_by_role("alert").inner_text() == "Add your works first."

        drop_directory(page, "#works", inputs.corpus_path)
        drop_directory(page, "#targets", inputs.target_path)
        page.locator("#others input").first.set_input_files(inputs.others_path)
        page.get_by_label("Your name").fill("Swirl")
        page.get_by_role("button", name="Check", exact=True).click()
        page.locator("#progress").wait_for()
        headline = page.frame_locator("#report").locator("#audit h2")
        assert re.fullmatch(r"There is evidence .* (imitate|copy) the works of Swirl\.", headline.inner_text())
        page.reload()
        headline.wait_for()

        with page.expect_download() as download:
            page.get_by_role("link", name="Download the report").click()
        assert ParsedReport(Path(download.value.path())).targets["the poster"]["verdict"] == "near copy"

        page.get_by_text("Prepare evidence to send").click()
        page.get_by_label("Finding").select_option(label="Near copy: the poster")
        page.get_by_label("Claimant").fill("Zoë")
        with page.expect_popup() as popup:
            page.get_by_role("button", name="Open the printable page").click()
        popup.value.get_by_text("Zoë").wait_for()
        with page.expect_download() as download:
            page.get_by_role("button", name="as a zip").click()
        with ZipFile(download.value.path()) as archive:
            [work_name] = (name for name in archive.namelist() if name.startswith("works/"))
            assert archive.read(work_name) == (inputs.corpus_path / "Swirl no. 3.jpg").read_bytes()
    assert count_cached_records(compute_checksum(new_path)) == 0
    assert count_cached_records(compute_checksum(inputs.corpus_path / "Swirl no. 3.jpg")) > 0
