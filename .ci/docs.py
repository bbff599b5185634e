"""Make the documentation from the notebooks' stored outputs.

python .ci/docs.py stage     prepare _proc/ for Quarto
python .ci/docs.py links     check the links, images and scripts of _docs/
python .ci/docs.py readme    write README.md from nbs/index.ipynb
"""

import base64
import json
import posixpath
import re
import shutil
import sys
from pathlib import Path
from urllib.parse import unquote, urlsplit

from bs4 import BeautifulSoup
from execnb.shell import CaptureShell
from fastcore.nbio import read_nb, write_nb
from nbdev import processors
from nbdev.frontmatter import FrontmatterProc
from nbdev.process import NBProcessor

ROOT = Path(__file__).parent.parent
NBS, STAGE, SITE, PICTURES = ROOT / "nbs", ROOT / "_proc", ROOT / "_docs", ".github/readme"
NOTEBOOKS = sorted(path for path in NBS.rglob("*.ipynb") if ".ipynb_checkpoints" not in path.parts)
MOVED = {  # files from the root, and their places in the site
    "CONTRIBUTING.md": "reference/contributing.md",
    "CHANGELOG.md": "reference/changelog.md",
    "LICENSE": "LICENSE.txt",
    "README.md": "index.ipynb",
}
LINK = re.compile(r"(?<=\]\()(?![a-z]+:|#)[^)\s#]+")  # a relative target in Markdown
HEADING = re.compile(r"^#{1,6} (.+)", re.MULTILINE)
PAPER_ITEM = re.compile(r"(Figure|Table) \d")


def from_root(source, target):
    "Where a link in the file `source` leads. Both `source` and the result are paths from the root."
    return posixpath.normpath(posixpath.join(posixpath.dirname(source), target))


def in_site(name):
    return MOVED.get(name, name.removeprefix("nbs/"))


def relink(markdown, source):
    "Point links at the site's pages. A link to another file, such as a table of results, leads to a copy of it."

    def follow(link):
        name = from_root(source, link[0])
        if (copy := STAGE / in_site(name)).suffix not in (".md", ".ipynb"):
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(ROOT / name, copy)
        return posixpath.relpath(in_site(name), posixpath.dirname(in_site(source)) or ".")

    return LINK.sub(follow, markdown)


def show_source(cell):
    "nbdev would hide exported code. Here it is what the pages teach."
    if "default_exp" in cell.directives_:
        module = f"fred_nb.{cell.directives_['default_exp']}".removesuffix(".__init__")
        cell.source = f"[Exported as `{module}`.]{{.text-muted}}"
        cell.cell_type = "markdown"
        del cell["outputs"], cell["execution_count"]


def plain_outputs(cell, source):
    "For a widget or an HTML output, Quarto loads scripts from another host. Ours are progress bars and static HTML."
    cell.outputs = [output for output in cell.outputs if not any("widget" in kind for kind in output.get("data", ()))]
    for data in (output["data"] for output in cell.outputs if "data" in output):
        if "text/html" in data:
            data["text/markdown"] = ["````{=html}\n", "".join(data.pop("text/html")), "\n````"]
        elif "text/markdown" in data:
            data["text/markdown"] = [relink("".join(data["text/markdown"]), source)]


def default_option(cell, name, value):
    if not re.search(rf"^#\| *{name}:", cell.source, re.MULTILINE):
        cell.source = f"#| {name}: {json.dumps(value, ensure_ascii=False)}\n{cell.source}"


def present(notebook, source):
    "Fix links and outputs, give each picture an alt text, and fold the code above the paper's figures and tables."
    title = heading = notebook.frontmatter_["title"]
    for cell in (cell for cell in notebook.cells if cell.get("source")):
        if cell.cell_type == "markdown":
            cell.source = relink(cell.source, source)
            heading = [heading, *HEADING.findall(re.sub(r"(?s)```.*?```", "", cell.source))][-1]
        elif cell.cell_type == "code":
            plain_outputs(cell, source)
            if any(kind.startswith("image/") for output in cell.outputs for kind in output.get("data", ())):
                default_option(cell, "fig-alt", f"The picture that the code draws, under the heading: {heading}")
            if source.startswith("nbs/paper/") and (PAPER_ITEM.match(title) or PAPER_ITEM.match(heading)):
                default_option(cell, "code-fold", True)


def stage():
    shutil.rmtree(STAGE, ignore_errors=True)
    STAGE.mkdir()
    shutil.copy(ROOT / ".ci/site.html", STAGE)
    config = (ROOT / "_quarto.yml").read_text("utf-8")
    config = re.sub(r"(?<=href: )\S+", lambda glob: next(NBS.glob(glob[0])).relative_to(NBS).as_posix(), config)
    (STAGE / "_quarto.yml").write_text(config, "utf-8")

    steps = [FrontmatterProc, processors.populate_language, processors.strip_ansi, show_source, processors.hide_]
    for order, path in enumerate(NOTEBOOKS):
        notebook, staged = read_nb(path), STAGE / path.relative_to(NBS)
        if path.stem.endswith("_api"):  # the one page that is made afresh, so that it matches the code
            CaptureShell().run_all(notebook, exc_stop=True)
        notebook.metadata.pop("widgets", None)
        notebook.frontmatter_ = {"order": order}
        NBProcessor(nb=notebook, procs=steps, rm_directives="quarto").process()
        present(notebook, path.relative_to(ROOT).as_posix())
        staged.parent.mkdir(parents=True, exist_ok=True)
        write_nb(notebook, staged)

    for order, name in enumerate(["CHANGELOG.md", "CONTRIBUTING.md"], len(NOTEBOOKS)):
        title, text = (ROOT / name).read_text("utf-8").removeprefix("# ").split("\n", 1)
        (STAGE / MOVED[name]).write_text(f"---\ntitle: {title}\norder: {order}\n---\n{relink(text, name)}", "utf-8")


def faults(site):
    "Each broken link, image with no alt text, and thing that a page would load from another host."
    pages = {path.resolve(): BeautifulSoup(path.read_bytes(), "html.parser") for path in site.rglob("*.html")}
    anchors = {path: {tag["id"] for tag in page.find_all(id=True)} for path, page in pages.items()}
    for path, page in pages.items():
        name = path.relative_to(site.resolve()).as_posix()
        for tag in page.select("[href], [src]"):
            url = urlsplit(address := tag.get("href") or tag.get("src", ""))
            if tag.name == "img" and not tag.get("alt"):
                yield f"{name}: no alt text for {address[:60]}"
            if url.netloc and tag.name != "a":
                yield f"{name}: loads {address}"
            elif not (url.scheme or url.netloc):
                target = (path.parent / unquote(url.path)).resolve() if url.path else path
                if not target.exists() or url.fragment and unquote(url.fragment) not in anchors.get(target, ()):
                    yield f"{name}: broken link to {address}"


def links():
    found, pages = list(faults(SITE)), len(list(SITE.rglob("*.html")))
    print(*found, f"{pages} pages, {len(found)} faults", sep="\n")
    sys.exit(bool(found) or not pages)


def readme_files():
    "The README and its pictures, by their paths under the root."
    parts, files = ["<!-- Made from nbs/index.ipynb by `make readme`. -->"], {}

    def rooted(markdown):
        return LINK.sub(lambda link: from_root("nbs/index.ipynb", link[0]), markdown)

    for cell in read_nb(NBS / "index.ipynb").cells:
        options = dict(re.findall(r"^#\| *([\w-]+):? *(.*)$", cell.source, re.MULTILINE))
        if cell.cell_type == "markdown":
            parts.append(rooted(cell.source))
        elif cell.cell_type == "code" and "hide" not in options:
            if options.get("echo") != "false":
                parts.append("```python\n" + re.sub(r"^#\|.*\n", "", cell.source, flags=re.MULTILINE) + "\n```")
            for output in cell.outputs if options.get("output") != "false" else []:
                data = {kind: "".join(lines) for kind, lines in output.get("data", {}).items()}
                if kind := next((kind for kind in data if kind in ("image/png", "image/jpeg")), None):
                    name = f"{PICTURES}/{len(files) + 1}.{kind.removeprefix('image/')}"
                    files[name] = base64.b64decode(data[kind])
                    parts.append(f"![{options.get('fig-alt', '').strip(chr(34))}]({name})")
                elif "text/markdown" in data:
                    parts.append(rooted(data["text/markdown"]))
                elif not any("widget" in kind for kind in data):  # a widget is a progress bar
                    parts.append(f"```\n{data.get('text/plain') or ''.join(output['text']).rstrip()}\n```")
    return files | {"README.md": ("\n\n".join(parts) + "\n").encode()}


def readme():
    files = readme_files()
    shutil.rmtree(ROOT / PICTURES, ignore_errors=True)
    for name, content in files.items():
        (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / name).write_bytes(content)


if __name__ == "__main__":
    {"stage": stage, "links": links, "readme": readme}[sys.argv[1]]()
