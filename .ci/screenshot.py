"""Write the README's screenshot of `fred app`, after its synthetic example.

Run it with `python .ci/screenshot.py`. It needs the extras `app` and `dev`, and chromium on PATH.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from fred_nb.check import CheckInputs, write_example_images

OUTPUT_PATH = Path(__file__).parent.parent / ".github/app.png"
WIDTH = 1088  # pixels
TIMEOUT_MS = 600_000  # the first check downloads the encoder


def capture_app(url: str, inputs: CheckInputs) -> None:
    "Check `inputs` on the page at `url`, and save the page down to the end of the near copies."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
        page = browser.new_page(viewport={"width": WIDTH, "height": 1200})
        page.set_default_timeout(TIMEOUT_MS)
        page.goto(url)
        directories = {"works": inputs.corpus_path, "targets": inputs.target_path, "others": inputs.others_path}
        for zone, directory in directories.items():
            page.locator(f"#{zone} input").first.set_input_files(directory)
        page.get_by_label("Your name").fill(inputs.artist)
        page.get_by_role("button", name="Check", exact=True).click()
        copies = page.frame_locator("#report").locator("#copies")
        copies.wait_for()
        page.wait_for_function("document.getElementById('report').offsetHeight > 1000")
        page.evaluate("scrollTo(0, 0)")
        box = copies.locator(".pairs").bounding_box()
        clip = {"x": 0, "y": 0, "width": WIDTH, "height": box["y"] + box["height"] + 12}
        page.screenshot(path=OUTPUT_PATH, clip=clip, full_page=True)


def main() -> None:
    "Start the app, capture it, and stop it."
    command = [sys.executable, "-c", "from fred_nb.cli import main; main()", "app", "--port", "0", "--no-browser"]
    with TemporaryDirectory() as directory, subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            url = re.search(r"http://\S+", server.stdout.readline())[0]
            capture_app(url, write_example_images(Path(directory)))
        finally:
            server.terminate()


if __name__ == "__main__":
    main()
