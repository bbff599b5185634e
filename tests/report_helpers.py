"Inputs, a parser and a browser for the tests of the report, the evidence and the app."

import json
import os
import re
import shutil
from contextlib import contextmanager
from dataclasses import replace
from html.parser import HTMLParser
from types import SimpleNamespace

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from fred_nb import Fred, art_graph
from fred_nb.art.result import ImageAttribution
from fred_nb.art.synthetic import render_work
from fred_nb.attribution.pipeline import Query
from fred_nb.core import add_entity, link

INJECTION_TEXT = '"></script><script>window.hacked=1</script><img src=x onerror=alert(1)><!--{{ 6 * 7 }}{about}'
ARTISTS = {"facet": "Zoë T. C. Ashby", "block": "Bo Kimura", "dapple": INJECTION_TEXT}
LONG_NAME = "a_long_name_" * 20


def encode_colors(images):
    "Return the centered pixels of each image at 3 x 3, as a fast substitute for an encoder."
    return np.array([np.asarray(image.resize((3, 3))).ravel() for image in images], np.float32) - 128


class ParsedReport(HTMLParser):
    "A report's text as a reader without scripts sees it, its links, and its data."

    def __init__(self, path):
        super().__init__()
        self.source, self.tags, self.links, self.text = path.read_text("utf-8"), [], [], ""
        self.feed(self.source)
        self.data = json.loads(re.search(r'id="data">(.*?)</script>', self.source)[1])
        rows = (dict(zip(self.data["fields"]["TargetRow"], row, strict=True)) for row in self.data["targets"])
        self.targets = {row["name"]: row for row in rows}
        columns, group_rows = self.data["groups"]
        keys = [key for key, *_ in columns]
        self.groups = {name: dict(zip(keys, values, strict=True)) for _, name, _, values in group_rows}

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href") or name.startswith("on")]

    def handle_data(self, data):
        self.text += re.sub(r"\s+", " ", data) if self.cdata_elem is None else ""


def build_scenario(directory):
    "Return the attribution of 24 targets, with two copies and a pasted work, to 30 synthetic works by three artists."
    works = {f"{artist}-{n}": render_work(artist, n, seed=0) for artist in ARTISTS for n in range(10)}
    for name, image in works.items():
        image.save(directory / f"{name}.jpg", quality=92)
    (directory / "block-torn.jpg").write_bytes(b"")
    catalog = pd.DataFrame({"file": [str(directory / f"{name}.jpg") for name in works]})
    catalog["artist"] = [ARTISTS[name.split("-")[0]] for name in works]
    catalog["title"] = [INJECTION_TEXT if name == "dapple-0" else f"Study {name}" for name in works]
    artists = pd.DataFrame({"name": ARTISTS.values(), "movement": ["Plein air", "Woodblock", "Plein air"]})
    catalog.loc[1, "title"] = "Water Lily Pond"
    relations = pd.DataFrame({"source": ["Bo Kimura"], "relation": ["taught by"], "target": [ARTISTS["facet"]]})
    with pytest.warns(UserWarning, match="block-torn"):
        fred = Fred(encoder=encode_colors).fit(directory, art_graph(catalog, artists, relations))
    pasted = render_work("mist", 0, seed=0).resize((600, 400))
    pasted.paste(works["facet-1"].resize((240, 240)), (300, 100))
    targets = {
        "copy": works["block-3"],
        LONG_NAME: pasted,
        INJECTION_TEXT: works["dapple-0"],
        "@sum": render_work("mist", 1, seed=0),
    }
    targets |= {f"new {n}": render_work(list(ARTISTS)[n % 3], 50 + n, seed=0).resize((96, 96)) for n in range(20)}
    prompts = {"new 1": "a secret harbour by Bo Kimura", "new 0": "a private garden"}
    return SimpleNamespace(directory=directory, fred=fred, result=fred.attribute(targets, prompts=prompts))


def attribute_bells(with_graph=True):
    "Return the attribution of five synthetic embeddings to 40 bells from four foundries."
    rng, foundries = np.random.default_rng(0), nx.MultiDiGraph(group_types=["foundry"])
    sounds = np.tile(rng.normal(size=(4, 32)), (11, 1)) + rng.normal(size=(44, 32))
    for bell in range(39):
        link(foundries, str(bell), "CAST_BY", add_entity(foundries, "foundry", f"Foundry {bell % 4}"))
    return Fred().fit(sounds[:40], foundries if with_graph else None).attribute(sounds[39:])


def repeat_targets(result, count, thumbnails):
    "Return a result with `count` targets that cycle through those of `result`, without copy detection."
    targets = result.query.targets.take(np.arange(count) % len(result.targets))
    thumbnails = [thumbnails[row % len(thumbnails)] for row in range(count)]
    targets = replace(targets, ids=pd.Index([f"output {row}" for row in range(count)]), thumbnails=thumbnails)
    query = Query(result.query.index, targets, copies_by_target={row: [] for row in range(count)})
    return ImageAttribution(query, result.encoder)


@contextmanager
def launch_browser():
    "Yield a headless Chromium, or skip the test."
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium") or shutil.which("chromium-browser")
    if not chromium:
        pytest.skip("needs chromium on PATH, or its path in CHROMIUM")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        yield playwright.chromium.launch(executable_path=chromium, args=flags)


@contextmanager
def open_checked_page(browser, allowed_url="file:"):
    "Yield a page. Fail on any script error, CSP violation, or request for a URL outside `allowed_url`."
    context, errors = browser.new_context(), []
    context.on("weberror", lambda error: errors.append(error.error))
    context.on("console", lambda message: "status of 4" in message.text or errors.append(message.text))
    context.on("request", lambda request: request.url.startswith(allowed_url) or errors.append(request.url))
    yield context.new_page()
    context.close()
    assert errors == []
