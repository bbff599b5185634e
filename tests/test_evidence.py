"The evidence page and its zip file."

import hashlib
import json
from importlib.resources import files
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from report_helpers import INJECTION_TEXT, encode_colors

from fred_nb import Fred, write_evidence
from fred_nb.check import run_check, write_example_images

RESULTS_DIRECTORY = Path(__file__).parent.parent / "results/verdicts"


@pytest.fixture(scope="module")
def inputs(tmp_path_factory):
    return write_example_images(tmp_path_factory.mktemp("example"))


@pytest.fixture(scope="module")
def result(inputs):
    return run_check(Fred(), inputs)[0]


def read_zip(path):
    "Return the contents of each member of the zip file at `path`, by name."
    with ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def compute_sha256(contents):
    return hashlib.sha256(contents).hexdigest()


@pytest.mark.parametrize("file_name", ["copies.csv", "audit.csv"])
def test_packaged_error_rates_equal_the_measured_ones(file_name):
    packaged_text = (files("fred_nb") / "error_rates" / file_name).read_text("utf-8")
    assert packaged_text == (RESULTS_DIRECTORY / file_name).read_text("utf-8"), "Copy it to fred_nb/error_rates/."


def test_copy_evidence_has_originals_checksums_outlines_rates_and_claim(result, inputs, tmp_path):
    claim = {"claimant": INJECTION_TEXT, "source_url": "example.com/poster", "model": "Zoë 2", "date": "2027-01-02"}
    members = read_zip(
        write_evidence(result, tmp_path / "e.zip", target="the poster", works=inputs.corpus_path, **claim)
    )
    record, page = json.loads(members["evidence.json"]), members["evidence.html"].decode()

    originals = [inputs.target_path / "the poster.jpg", inputs.corpus_path / "Swirl no. 3.jpg"]
    for file, path in zip(record["files"], originals, strict=True):
        assert members[file["path"]] == path.read_bytes() and file["sha256"] == compute_sha256(path.read_bytes())
        assert file["sha256"] in page
    expected_sums = {
        f"{compute_sha256(contents)}  {name}" for name, contents in members.items() if name != "SHA256SUMS"
    }
    assert set(members["SHA256SUMS"].decode().splitlines()) == expected_sums

    [copy] = record["measurements"]["copies"]
    bounds = [np.min(copy["in_target"], axis=0), np.max(copy["in_target"], axis=0)]
    np.testing.assert_allclose(bounds, np.array([[220, 40], [476, 296]]) / 512, atol=0.02)
    assert page.count("<svg") == 2 and "mirrored." in page and record["fred_version"] in page
    assert record["claim"] == claim and "Zoë 2" in page and "<script" not in page and str(tmp_path.parent) not in page
    for row in pd.read_csv(RESULTS_DIRECTORY / "copies.csv").itertuples():
        assert row.kind in page and f"{row.near_copy:.1f}%" in page
    assert "may not hold" not in page


def test_audit_evidence_lists_every_file_and_the_p_value(inputs, tmp_path):
    scene_paths = sorted(inputs.target_path.glob("scene*"))
    result = run_check(Fred(), inputs._replace(target_path=scene_paths))[0]
    page = write_evidence(result, tmp_path / "e.html", artist="Swirl").read_text("utf-8")
    paths = [*scene_paths, *inputs.corpus_path.iterdir()]
    assert all(compute_sha256(path.read_bytes()) in page for path in paths)
    [audit] = result.audit_outputs().itertuples()
    assert f"“{audit.verdict}”, with a p-value of {audit.p_value:.2g}" in page
    assert all(f"{rate:.1f}%" in page for rate in pd.read_csv(RESULTS_DIRECTORY / "audit.csv")["flagged"])


def test_evidence_omits_a_changed_original_and_flags_another_encoder(inputs, tmp_path):
    target_path = tmp_path / "copy.jpg"
    target_path.write_bytes((inputs.corpus_path / "Swirl no. 1.jpg").read_bytes())
    result = Fred(encoder=encode_colors).fit(inputs.corpus_path).attribute(target_path)
    target_path.write_bytes(b"changed")
    members = read_zip(write_evidence(result, tmp_path / "e.zip", target="copy"))
    assert set(members) == {"evidence.html", "evidence.json", "SHA256SUMS"}
    assert b"The two files are identical." in members["evidence.html"] and b"may not hold" in members["evidence.html"]


@pytest.mark.parametrize(
    ("file_name", "options", "message"),
    [
        ("e.pdf", {}, "must end in .zip or .html"),
        ("e.zip", {"target": "scene 1"}, "got 'scene 1'"),
        ("e.zip", {"artist": "Mist"}, "got 'Mist'"),
        ("e.zip", {"target": "the poster", "artist": "Swirl"}, "not both"),
    ],
)
def test_write_evidence_rejects_invalid_arguments(result, tmp_path, file_name, options, message):
    with pytest.raises(ValueError, match=message):
        write_evidence(result, tmp_path / file_name, **options)
    assert not list(tmp_path.iterdir())
