"The guide for artists, called directly and run in JupyterLab."

import json
import os
import re
import secrets
import shutil
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

from fred_nb import Fred
from fred_nb.art.synthetic import render_work
from fred_nb.check import check_my_images

ROOT = Path(__file__).parent.parent
(GUIDE,) = ROOT.glob("nbs/guides/*_check_my_images.ipynb")


@pytest.fixture
def input_directories(tmp_path):
    "Return a corpus directory with two works, and an empty target directory."
    corpus_path, target_path = tmp_path / "my works", tmp_path / "to check"
    corpus_path.mkdir()
    target_path.mkdir()
    Image.new("RGB", (32, 32), "red").save(corpus_path / "red.png")
    render_work("block", 1, seed=0).save(corpus_path / "blocks.png")
    return corpus_path, target_path


def encode_colors(images):
    "Return the pixels of each image at 2 x 2, as a fast substitute for an encoder."
    return [np.asarray(image.resize((2, 2))).ravel() + 1.0 for image in images]


def run_check(corpus_path, target_path, report_directory):
    "Return the result of `check_my_images`, with `corpus_path` quoted as a user would paste it."
    return check_my_images(f'\n"{corpus_path}"\n', target_path, report_directory, Fred(encoder=encode_colors))


def test_check_my_images_lists_every_target_in_order_of_evidence(input_directories, tmp_path):
    corpus_path, target_path = input_directories
    for number in range(70):
        Image.new("RGB", (32, 32), (0, number, 255)).save(target_path / f"blue {number}.png")
    long_name = "red & " + "very " * 30 + "long"
    Image.new("RGB", (32, 32), (250, 3, 3)).save(target_path / f"{long_name}.png")
    ImageOps.mirror(render_work("block", 1, seed=0)).save(target_path / "z.png")
    (target_path / "broken.png").write_text("not an image")

    checked = run_check(corpus_path, target_path, tmp_path / "reports")
    assert checked.verdicts["target"][:2].tolist() == ["z", long_name]
    assert (
        checked.html.count("<tr><td>") == 72 and f"<td>{long_name.replace('&', '&amp;')} <i>(Image 71" in checked.html
    )
    assert "<p>Left out 1 file(s)" in checked.html
    assert len(list((tmp_path / "reports").glob("*.html"))) == 1


def test_check_my_images_opens_with_the_audit_of_the_named_artist(input_directories, tmp_path):
    corpus_path, target_path = input_directories
    for theme, number in ("harbours", 2), ("mountains", 3):
        (corpus_path / theme).mkdir()
        render_work("block", number, seed=0).save(corpus_path / theme / "study.png")
    shutil.copy(corpus_path / "harbours/study.png", target_path)
    checked = check_my_images(corpus_path, target_path, tmp_path, Fred(encoder=encode_colors), my_name="\nZoë\n")
    headline = re.match(r"There is evidence that this image \w+ the works of Zoë\.", checked.summary)[0]
    assert checked.html.index(headline) < checked.html.index("matched") and "sub-folder" not in checked.html


@pytest.mark.parametrize(
    ("corpus_path", "target_path", "expected_message"),
    [
        ("my wroks", "to check", "There is no folder"),
        ("my works", "to check", "There are no images"),
        ("my works", "my works", "would match themselves"),
        ("my works", ".", "would match themselves"),
        (".", "my works", "would match itself"),
    ],
)
def test_check_my_images_returns_a_message_and_no_report_for_invalid_paths(
    input_directories, tmp_path, corpus_path, target_path, expected_message
):
    checked = run_check(tmp_path / corpus_path, tmp_path / target_path, tmp_path / "reports")
    assert checked.verdicts is None and expected_message in checked.html and not (tmp_path / "reports").exists()


@pytest.fixture
def guide_url(tmp_path):
    "Start an isolated JupyterLab on localhost, and yield the URL of the guide."
    if not shutil.which("chromium"):
        pytest.skip("needs chromium")
    pytest.importorskip("jupyterlab")
    shutil.copy(GUIDE, tmp_path)
    token, runtime = secrets.token_hex(16), tmp_path / "runtime"
    directory_variables = {
        f"{name}_DIR": str(tmp_path / name) for name in ("JUPYTER_CONFIG", "JUPYTER_DATA", "JUPYTERLAB_WORKSPACES")
    }
    options = ["--no-browser", "--allow-root", "--ip=127.0.0.1", "--port=0", "--LabApp.news_url=None"]
    options += [
        "--LabApp.check_for_updates_class=jupyterlab.NeverCheckForUpdate",
        "--LabApp.extension_manager=readonly",
    ]
    env = os.environ | directory_variables | {"JUPYTER_TOKEN": token, "JUPYTER_RUNTIME_DIR": str(runtime)}
    with subprocess.Popen([sys.executable, "-m", "jupyterlab", *options], cwd=tmp_path, env=env) as server:
        try:
            while not list(runtime.glob("jpserver-*-open.html")):  # written after the JSON file with the URL
                assert server.poll() is None
                time.sleep(0.2)
            server_url = json.loads(next(runtime.glob("jpserver-*.json")).read_text())["url"]
            yield f"{server_url}lab/tree/{GUIDE.name}?token={token}"
        finally:
            server.terminate()


def run_all_cells(page):
    "Choose Run All Cells in the menu of the JupyterLab `page`."
    page.get_by_role("menubar").get_by_text("Run", exact=True).click()
    page.get_by_role("menu").get_by_text("Run All Cells", exact=True).click()


@pytest.mark.slow
def test_guide_runs_in_jupyterlab_and_opens_its_report(guide_url, tmp_path):
    api = pytest.importorskip("playwright.sync_api")
    with api.sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=shutil.which("chromium")).new_page()
        timeout_ms = 120_000
        page.context.set_default_timeout(timeout_ms)
        page.goto(guide_url)
        page.get_by_text("| Idle").wait_for()
        paths = page.locator(".jp-CodeCell .cm-content").first
        paths.fill('MY_WORKS, PICTURES_TO_CHECK, MY_NAME, OTHER_ARTISTS = "my wroks", "to check", "", ""')
        run_all_cells(page)
        alert = page.locator(".jp-OutputArea").get_by_role("alert")
        api.expect(alert).to_contain_text("There is no folder “my wroks”", timeout=timeout_ms)
        api.expect(alert).to_be_in_viewport(timeout=30_000)
        page.screenshot(path=tmp_path / "mistake.png")

        paths.fill('MY_WORKS = PICTURES_TO_CHECK = MY_NAME = OTHER_ARTISTS = ""')
        run_all_cells(page)
        link = page.get_by_role("link", name="Open the report")
        api.expect(link).to_be_in_viewport(timeout=timeout_ms)
        page.screenshot(path=tmp_path / "findings.png")
        with page.expect_popup() as opened:
            link.click()
        for report in opened.value, page.frame_locator("iframe#report"):
            report.locator("#copies").get_by_role("link", name="the poster").click()
            report.get_by_text("1 image named the poster").wait_for()
        opened.value.screenshot(path=tmp_path / "report.png")
