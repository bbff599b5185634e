"The report's behavior in a browser."

import io

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from report_helpers import (
    ARTISTS,
    INJECTION_TEXT,
    LONG_NAME,
    attribute_bells,
    build_scenario,
    launch_browser,
    open_checked_page,
    repeat_targets,
)

from fred_nb import Fred, art_graph
from fred_nb.art.result import ImageAttribution


@pytest.fixture(scope="module")
def scenario(tmp_path_factory):
    return build_scenario(tmp_path_factory.mktemp("scenario"))


@pytest.fixture(scope="module")
def report(scenario, tmp_path_factory):
    return scenario.result.report(tmp_path_factory.mktemp("report") / "report.html", prompts=True)


@pytest.fixture(scope="module")
def browser():
    with launch_browser() as browser:
        yield browser


@pytest.fixture
def open_report(browser):
    "Yield a function that opens a report, and returns its page."
    with open_checked_page(browser) as page:
        yield lambda path: page.goto(path.as_uri()) and page


def list_target_names(page):
    "Return the names of the targets that `page` displays."
    return page.locator("article h3 a").all_text_contents()


def list_row_names(page):
    "Return the names in the table that `page` displays."
    return page.locator("#list .entry > div").evaluate_all("cells => cells.map(cell => cell.firstChild.textContent)")


def choose_view(page, name):
    page.locator("#views").get_by_role("link", name=name).click()


def test_controls_search_filter_and_sort_targets(open_report, report):
    page = open_report(report)
    assert len(list_target_names(page)) == 20 and page.inner_text("#count") == "The first 20 of 24 images."
    page.click("#more")
    assert len(list_target_names(page)) == 24 and page.evaluate("window.hacked") is None
    page.select_option("#verdict", "near copy")
    assert set(list_target_names(page)) == {"copy", LONG_NAME, INJECTION_TEXT}
    page.fill("#search", "ZOE long")
    assert list_target_names(page) == [LONG_NAME]
    page.select_option("#verdict", "")
    page.fill("#search", "new")
    page.select_option("#sort", "Name")
    assert list_target_names(page)[:3] == ["new 0", "new 1", "new 2"]
    text = page.locator("article").nth(1).inner_text()
    assert "The prompt names Bo Kimura." in text and "Prompt: “a secret harbour by Bo Kimura”" in text


def test_search_ignores_punctuation_and_survives_a_change_of_view(open_report, report):
    page = open_report(report)
    for query in "T.C. Ashby", "TC Ashby", "Ashby,":
        choose_view(page, "By image")
        page.fill("#search", query)
        choose_view(page, "By artist")
        assert page.input_value("#search") == query and list_row_names(page) == [ARTISTS["facet"]]
    choose_view(page, "By work")
    for query in "water-lily", "waterlily":
        page.fill("#search", query)
        assert list_row_names(page) == ["Water Lily Pond"]


def test_url_restores_the_view_after_reload_and_back(open_report, report):
    page = open_report(report)
    page.select_option("#verdict", "near copy")
    page.select_option("#sort", "Name")
    expected_names = list_target_names(page)
    page.reload()
    assert list_target_names(page) == expected_names and page.input_value("#sort") == "name"
    page.locator("article").get_by_role("link", name="copy", exact=True).click()
    target_url = page.url
    page.go_back()
    page.locator("article").nth(2).wait_for()
    assert list_target_names(page) == expected_names
    page.goto("about:blank")
    page.goto(target_url)
    assert list_target_names(page) == ["copy"]


def test_artist_link_lists_every_target_with_their_work_or_share(open_report, report, scenario):
    page, result = open_report(report), scenario.result
    top, shares = result.top(5), result.by("artist")
    expected_names = set(top["target"][top["sample"].str.startswith("block")])
    expected_names |= set(shares.query("artist_name == 'Bo Kimura' and share >= 0.01")["target"])
    page.locator("#shares").get_by_role("link", name="Bo Kimura").press("Enter")
    assert set(list_target_names(page)) == expected_names and list_target_names(page)[0] in ("copy", "new 1")
    assert page.evaluate("document.activeElement === document.querySelector('article')")
    assert 0 <= page.locator("article").first.bounding_box()["y"] < page.viewport_size["height"]

    choose_view(page, "By work")
    page.select_option("#verdict", "near copy")
    assert set(list_row_names(page)) == {"Study block-3", "Water Lily Pond", INJECTION_TEXT}
    page.locator("#list").get_by_role("link", name="Water Lily Pond").click()
    assert LONG_NAME in list_target_names(page) and "in which Water Lily Pond appears" in page.inner_text("#count")


def test_keyboard_focus_moves_to_the_new_rows(open_report, report):
    page = open_report(report)
    page.press("#more", "Enter")
    assert page.evaluate("document.activeElement === document.querySelectorAll('article')[20]")
    choose_view(page, "By artist")
    page.press("#sort-name", "Enter")
    assert page.evaluate("document.activeElement.id") == "sort-name"
    assert list_row_names(page) == [INJECTION_TEXT, "Bo Kimura", ARTISTS["facet"]]


def test_partial_copy_is_outlined_on_both_thumbnails(open_report, report):
    page = open_report(report)
    page.fill("#search", LONG_NAME)
    bounding_boxes = []
    for frame in page.locator("article .frame").all()[:2]:
        screenshot = np.asarray(Image.open(io.BytesIO(frame.screenshot())).convert("RGB"))
        rows, columns = np.nonzero((screenshot == (255, 212, 0)).all(2))
        bounding_boxes.append(np.array([columns.min(), rows.min(), columns.max(), rows.max()]) / len(screenshot))
    np.testing.assert_allclose(bounding_boxes, [np.array([300, 200, 540, 440]) / 600, [0, 0, 1, 1]], atol=0.04)


def test_phone_shows_whole_numbers_and_their_definitions(open_report, scenario, tmp_path):
    result = repeat_targets(scenario.result, 240, scenario.result.query.targets.thumbnails)
    page = open_report(result.report(tmp_path / "r.html"))
    page.set_viewport_size({"width": 360, "height": 700})
    is_clipped = "cell => cell.scrollWidth > cell.clientWidth || cell.getBoundingClientRect().right > innerWidth"
    for view in "By image", "By artist", "By work":
        choose_view(page, view)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert not page.locator(".figures td").evaluate_all(f"cells => cells.some({is_clipped})")
    assert "Best match: the number of images for which this work scores highest" in page.inner_text("#list")


def test_print_has_every_artist_under_repeatable_headings(open_report, tmp_path):
    features = np.random.default_rng(0).normal(size=(121, 16))
    graph = art_graph(pd.DataFrame({"id": range(120), "artist": [f"Painter {row // 2}" for row in range(120)]}))
    page = open_report(Fred().fit(features[:120], graph).attribute(features[120:]).report(tmp_path / "r.html"))
    choose_view(page, "By artist")
    assert len(list_row_names(page)) == 50
    page.evaluate(
        "addEventListener('beforeprint', () => window.printedRowCount = list.querySelectorAll('tbody tr').length)"
    )
    assert page.pdf().startswith(b"%PDF") and page.evaluate("printedRowCount") == 60
    # Chromium leaves buttons and sticky cells blank in a repeated heading.
    assert page.locator("#list thead button").count() == 0 and "Artist" in page.inner_text("#list thead")

    page.click("#all")
    linked_count = page.locator("#list .entry a").count()  # an artist who appears nowhere is no link
    assert (
        0 < linked_count <= 10
        and page.locator('#list td[data-heading="Appears in"]:text-is("1")').count() == linked_count
    )
    page.emulate_media(media="print")
    assert page.is_hidden("#search") and page.is_visible("#provenance")


def test_filtered_report_lists_only_its_artist(open_report, scenario, tmp_path):
    page = open_report(scenario.result.where("artist", name="Bo Kimura").report(tmp_path / "r.html"))
    assert list_target_names(page)[0] == "Image 1" and "Ashby" not in page.inner_text("body")
    choose_view(page, "By artist")
    assert list_row_names(page) == ["Bo Kimura"] and "33.3%" in page.inner_text("#list")


@pytest.mark.parametrize("with_graph", [True, False])
def test_another_domain_has_its_own_views(open_report, tmp_path, with_graph):
    page = open_report(attribute_bells(with_graph).report(tmp_path / "r.html"))
    assert len(list_target_names(page)) == 5 and ("Shares: " in page.inner_text("#list")) == with_graph
    assert page.locator("#views a").all_text_contents() == ["By target", *["By foundry"] * with_graph, "By sample"]


def test_notable_match_without_a_share_is_explained(open_report, scenario, tmp_path):
    result = ImageAttribution(scenario.result.query, scenario.result.encoder)
    result.verdicts = scenario.result.verdicts.copy()
    result.verdicts.loc[6, ["verdict", "p_value", "closest"]] = "notable match", 0.01, "block-7"
    page = open_report(result.report(tmp_path / "r.html"))
    page.goto(f"{page.url}#target=6")
    page.get_by_text("1 image named").wait_for()
    text = page.inner_text("article")
    assert "Notable match: Study block-7" in text and "The verdict is about one work" in text
