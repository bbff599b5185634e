"What can be checked of the documentation without Quarto. `make docs` checks the built site."

import json
import re
import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
DOCS = runpy.run_path(ROOT / ".ci/docs.py")


def cells(path):
    return json.loads(path.read_bytes())["cells"]


def page(name):
    "A notebook, whatever its number."
    (path,) = ROOT.glob(f"nbs/{name.replace('/', '/??_')}.ipynb")
    return path


def markdown(path):
    "What a notebook says, and what its code says in Markdown."
    said = [cell["source"] for cell in cells(path) if cell["cell_type"] == "markdown"]
    said += [out.get("data", {}).get("text/markdown", []) for cell in cells(path) for out in cell.get("outputs", [])]
    return "\n".join(map("".join, said))


def anchors(path):
    "The ids that Pandoc gives the headings."
    headings = DOCS["HEADING"].findall(markdown(path) if path.suffix == ".ipynb" else path.read_text("utf-8"))
    return {re.sub(r"^[^a-z]+|[^\w.-]", "", heading.lower().replace(" ", "-")) for heading in headings}


def test_links_between_notebooks_lead_somewhere():
    broken = [
        (path.name, target, anchor)
        for path in DOCS["NOTEBOOKS"]
        for target, anchor in re.findall(f"({DOCS['LINK'].pattern})#?([^)]*)", markdown(path))
        if not (path.parent / target).exists() or anchor and anchor not in anchors(path.parent / target)
    ]
    assert broken == []


def test_the_findings_link_every_figure_and_table_to_its_own_heading():
    items = re.findall(r"^\| \[(Figure|Table) (\d+)\]\((.*?)\)", markdown(page("paper/findings")), re.MULTILINE)
    expected = [("Figure", n) for n in range(1, 10)] + [("Table", n) for n in range(1, 11)]
    assert sorted((kind, int(number)) for kind, number, _ in items) == expected
    for kind, number, target in items:
        assert re.search(rf"#{kind.lower()}-{number}-|_{kind.lower()}{number}\.ipynb", target)


@pytest.mark.parametrize("name", ["art_graph", "flood_graph", "flood_protocol"])
def test_the_stored_figures_show_stand_ins(name):
    outputs = [output for cell in cells(page(f"paper/{name}")) for output in cell.get("outputs", [])]
    printed = "".join("".join(output.get("text", "")) for output in outputs)
    assert "each a synthetic stand-in" in printed, "run the notebook without FRED_DATA before you commit it"


def test_the_third_domain_takes_under_50_lines():
    code = [cell["source"] for cell in cells(page("guides/third_domain")) if cell["cell_type"] == "code"]
    assert sum(bool(line.strip()) for lines in code for line in lines) < 50


def test_the_sidebar_has_a_section_for_each_folder():
    globs = re.findall(r'contents: "(.*?)"', (ROOT / "_quarto.yml").read_text("utf-8"))
    listed = {path for glob in globs for path in DOCS["NBS"].glob(glob.replace("**", "**/*"))}
    assert set(DOCS["NOTEBOOKS"]) - listed == {DOCS["NBS"] / "index.ipynb"}


def test_the_site_check_finds_each_kind_of_fault(tmp_path):
    (tmp_path / "paper").mkdir()
    (tmp_path / "index.html").write_text('<h2 id="top"></h2><a href="https://example.org">a link may leave</a>')
    (tmp_path / "paper/1.png").touch()
    (tmp_path / "paper/page.html").write_text(
        '<a href="../index.html#top"></a><a href="../index.html#end"></a><a href="index.html"></a>'
        '<img src="1.png" alt="A chart"><img src="1.png"><script src="//example.org/a.js"></script>'
    )
    assert [fault.removeprefix("paper/page.html: ") for fault in DOCS["faults"](tmp_path)] == [
        "broken link to ../index.html#end",
        "broken link to index.html",
        "no alt text for 1.png",
        "loads //example.org/a.js",
    ]


def test_links_follow_pages_that_move_into_the_site():
    assert DOCS["relink"]("[a](../../CHANGELOG.md#top)", "nbs/paper/a.ipynb") == "[a](../reference/changelog.md#top)"
    assert DOCS["relink"]("[a](nbs/src/a.ipynb)", "CONTRIBUTING.md") == "[a](../src/a.ipynb)"


def test_the_api_page_describes_every_parameter_and_return_type():
    text = markdown(page("reference/api"))
    assert re.findall(r"^\| (\w+) \| *\|$", text, re.MULTILINE) == []
    assert text.count("**Returns**") > 50
