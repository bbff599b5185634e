"The report's content, its omissions and its size."

import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from report_helpers import (
    ARTISTS,
    INJECTION_TEXT,
    LONG_NAME,
    ParsedReport,
    attribute_bells,
    build_scenario,
    encode_colors,
    repeat_targets,
)

from fred_nb import Fred, art_graph
from fred_nb.art.encoding import encode_thumbnail
from fred_nb.art.result import ImageAttribution
from fred_nb.art.synthetic import render_work
from fred_nb.attribution.pipeline import Query
from fred_nb.plumbing.html import encode_data_uri


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    return build_scenario(tmp_path_factory.mktemp("scenario"))


@pytest.fixture(scope="module")
def report(scenario, tmp_path_factory):
    return scenario.result.report(tmp_path_factory.mktemp("report") / "report.html", note=INJECTION_TEXT, prompts=True)


def test_report_and_csv_escape_text_and_contain_no_external_or_local_reference(scenario, report, tmp_path):
    page = ParsedReport(report)
    assert page.tags.count("script") == 2 and INJECTION_TEXT in page.text and INJECTION_TEXT in page.targets
    assert page.links and all(link.startswith(("data:image/jpeg", "#")) for link in page.links)
    assert not re.search("https?:|unsafe-eval|script-src[^;]*unsafe", page.source)
    table = scenario.result.to_csv(tmp_path / "attribution.csv").read_text()
    assert "'@sum" in table and not re.search(r"(^|,)[=@]", table, re.MULTILINE)
    assert scenario.directory.name not in page.source + table


def test_report_does_not_name_an_untitled_work_by_its_path(scenario, tmp_path):
    files = sorted(scenario.directory.glob("*-[01].jpg"))
    graph = art_graph(pd.DataFrame({"file": map(str, files), "artist": ["=1+1", "Bo"] * 3}))
    result = Fred(encoder=encode_colors).fit(files, graph).attribute(files[:1])
    table = result.to_csv(tmp_path / "attribution.csv").read_text()
    assert scenario.directory.name not in ParsedReport(result.report(tmp_path / "r.html")).source + table
    assert "'=1+1" in table


def test_report_shows_findings_then_caveats_then_provenance_without_a_script(scenario, report):
    page = ParsedReport(report)
    text, copied = page.text, "contains all or part of “Study block-3” by Bo Kimura"
    expected_order = ["24 images were compared with 30 works", "There is evidence that", copied, "Shares of"]
    expected_order += ["Origins by movement", "does not show that a work was trained on", "How this report was made"]
    assert sorted(expected_order, key=text.index) == expected_order and text.count("was trained on") == 1
    assert f"{scenario.result.totals('artist')['share'].iloc[-1]:.1%} is unattributed" in text
    assert scenario.fred.index.samples.compute_checksum() in text and "block-torn: empty" in text
    assert "influence" not in page.source and "CSV" not in text
    assert f"Bo Kimura was taught by {ARTISTS['facet']}." in page.data["path_sentences"]


def test_report_gives_geometry_and_no_p_value_for_a_copy(scenario, report):
    page, copy = ParsedReport(report), scenario.result.copies.set_index("target").loc[LONG_NAME]
    assert (
        f"{copy['inliers']} keypoints line up, and the pixels match in a region that covers 24% of the picture."
        in page.text
    )
    assert page.targets[LONG_NAME]["p_value"] is None


def test_report_applies_its_options(scenario, tmp_path):
    page = ParsedReport(scenario.result.report(tmp_path / "r.html", pictures=False, training_set=True, matches=2))
    assert "<img" not in page.source and "base64" not in page.source and "estimated influence" in page.text
    assert {max(match[1] for match in target["matches"]) for target in page.targets.values()} == {2}


def test_report_figures_equal_those_of_the_result(scenario, report):
    page, shares, top = ParsedReport(report), scenario.result.by("artist", top=5), scenario.result.top(5)
    names = {index: name for index, name, *_ in page.data["groups"][1]}
    for name, target in page.targets.items():
        expected_shares = shares[shares["target"] == name].set_index("artist_name")["share"]
        actual_shares = {names[index]: share for index, share, *_ in target["shares"]}
        assert actual_shares == pytest.approx(expected_shares[expected_shares >= 0.01].to_dict(), abs=1e-3)
        ranked = [scenario.result.samples[m[0]] for m in sorted(target["matches"], key=lambda m: m[1]) if m[1]]
        assert ranked == top["sample"][top["target"] == name].tolist()
    totals = scenario.result.totals("artist").set_index("artist_name")["share"]
    for audit in scenario.result.audit_outputs().itertuples():
        assert page.groups[audit.artist_name]["audit"] == ("copied" if pd.isna(audit.p_value) else audit.verdict)
        assert page.groups[audit.artist_name]["share"] == pytest.approx(totals[audit.artist_name])


def test_report_lists_the_verdict_sample_first_regardless_of_rank(scenario, tmp_path):
    query = scenario.result.query
    latent_index = scenario.fred.with_recipe("latent").index  # which does not promote copies
    result = ImageAttribution(
        Query(latent_index, query.targets, copies_by_target=query.copies_by_target), scenario.result.encoder
    )
    page = ParsedReport(result.report(tmp_path / "r.html", matches=1, prompts=True))
    assert result.top(1).set_index("target")["sample"][LONG_NAME] != "facet-1"
    assert result.samples[page.targets[LONG_NAME]["matches"][0][0]] == "facet-1"
    assert "a share is a sum of scores" in page.text and "unattributed" not in page.text.lower()


def test_report_includes_prompt_text_only_on_request(scenario, report, tmp_path):
    page = ParsedReport(scenario.result.report(tmp_path / "r.html"))
    assert "secret" not in page.source and "in 1 it names one of the artists" in page.text
    assert "a secret harbour" in ParsedReport(report).source


def test_report_includes_file_names_that_may_hold_prompts_only_on_request(scenario, tmp_path):
    render_work("block", 3, seed=0).save(tmp_path / "00012-3491852291-zebra.png")
    render_work("mist", 3, seed=0).save(tmp_path / "quokka.png")
    (tmp_path / "unreadable walrus.png").touch()
    with pytest.warns(UserWarning, match="walrus"):
        result = scenario.fred.attribute(tmp_path)
    page = ParsedReport(result.report(tmp_path / "r.html"))
    assert not re.search("zebra|quokka|walrus", page.source) and "Image 3: empty" in page.text
    assert {name: row["verdict"] for name, row in page.targets.items()}["Image 1"] == "near copy"
    source = ParsedReport(result.report(tmp_path / "r.html", prompts=True)).source
    assert all(word in source for word in ("zebra", "quokka", "walrus"))


@pytest.mark.parametrize("recipe", ["default", "latent"])
def test_filtered_report_has_true_figures_and_nothing_of_other_artists(scenario, report, tmp_path, recipe):
    query, index = scenario.result.query, scenario.fred.with_recipe(recipe).index
    result = ImageAttribution(replace(query, index=index), scenario.result.encoder, prompts=scenario.result.prompts)
    full_page = ParsedReport(result.report(tmp_path / "full.html"))
    page = ParsedReport(result.where("artist", name=ARTISTS["facet"]).report(tmp_path / "r.html", prompts=True))

    assert not re.search("Kimura|block-|dapple|hacked|Woodblock|secret", page.source)
    assert LONG_NAME in page.targets and "copy" not in page.targets
    other_rows = [0, 2, *(row for row in range(4, 24) if (row - 4) % 3)]  # copies and imitations of the other two
    thumbnails = [query.targets.thumbnails[row] for row in other_rows] + [index.samples.thumbnails[0]]
    uris = [encode_data_uri(jpeg.tobytes()) for jpeg in thumbnails]
    assert uris[0] in full_page.source and not any(uri in page.source for uri in uris)

    [figures], full_figures = page.groups.values(), full_page.groups[ARTISTS["facet"]]
    assert figures["corpus"] == pytest.approx(1 / 3)
    assert all(figures[key] == full_figures[key] for key in ("share", "range"))
    assert re.findall(r"\S+ is unattributed", page.text) == re.findall(r"\S+ is unattributed", full_page.text)


def test_report_omits_score_sum_shares_for_a_single_artist(tmp_path):
    def render_report_text(artists):
        rows, graph = np.eye(4) + 0.1, art_graph(pd.DataFrame({"id": range(4), "artist": artists}))
        return ParsedReport(Fred("latent").fit(rows, graph).attribute(rows[:1]).report(tmp_path / "r.html")).text

    assert "Shares of" in render_report_text(["Ada", "Bo"] * 2) and "Shares of" not in render_report_text("Ada")


def test_report_of_another_domain_has_shares_and_no_art_terms(tmp_path):
    page = ParsedReport(attribute_bells().report(tmp_path / "r.html"))
    assert "Shares of" in page.text and "Foundry 2" in page.groups and "Unknown foundry" in page.text
    assert not re.search("image|artist|painting", page.source.lower()) and not re.search(r"\bworks?\b", page.text)


def test_report_does_not_rescore_or_import_torch(tmp_path):
    code = """
import sys, numpy as np
from dataclasses import replace
from fred_nb import Fred
rows = np.random.default_rng(0).normal(size=(60, 8))
result = Fred().fit(rows[:40]).attribute(rows[40:], top=10)
result.verdicts
result.evidence = replace(result.evidence, block=None)
result.report(sys.argv[1])
assert "torch" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", code, tmp_path / "r.html"], check=True)


def test_report_shrinks_thumbnails_to_the_size_limit_and_drops_none(scenario, tmp_path, monkeypatch):
    monkeypatch.setattr("fred_nb.attribution.report.MAX_REPORT_BYTES", 1_600_000)
    thumbnails = scenario.fred.index.samples.thumbnails
    assert 300 * np.mean([len(jpeg) for jpeg in thumbnails]) > 1_600_000
    path = repeat_targets(scenario.result, 300, thumbnails).report(tmp_path / "r.html")
    assert path.stat().st_size < 1_600_000 and len(ParsedReport(path).data["thumbnails"]["targets"]) == 300


@pytest.mark.slow
def test_report_of_5000_real_outputs_is_under_25_mb(data, tmp_path):
    tables = (data / "paintings" / name for name in ("paintings.csv", "artists.csv", "artist_relations.csv"))
    outputs = pd.read_csv(data / "generators/prompted.csv").query("generator != 'sd14'")["file"]
    files = [data / "generators" / name for name in outputs]
    result = Fred().fit(data / "paintings/images", art_graph(*tables)).attribute(files)
    thumbnails = [np.frombuffer(encode_thumbnail(Image.open(file).resize((512, 512))), np.uint8) for file in files]
    path = repeat_targets(result, 5000, thumbnails).report(tmp_path / "r.html")
    assert path.stat().st_size < 25e6 and len(ParsedReport(path).data["thumbnails"]["targets"]) == 5000
