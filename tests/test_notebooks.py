"Every notebook runs from top to bottom, and fred_nb/ is what the notebooks export."

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from nbdev.test import test_nb as run_notebook

ROOT = Path(__file__).parent.parent
NOTEBOOKS = sorted(path for path in ROOT.glob("nbs/**/*.ipynb") if ".ipynb_checkpoints" not in path.parts)


@pytest.mark.parametrize("notebook", NOTEBOOKS, ids=lambda path: path.relative_to(ROOT / "nbs").as_posix())
def test_notebook_runs(notebook, request):
    passed, _ = run_notebook(notebook, skip_flags=[] if request.config.getoption("--slow") else ["slow"], profile=False)
    assert passed


def read_modules(root):
    return {path.relative_to(root).as_posix(): path.read_text("utf-8") for path in root.glob("fred_nb/**/*.py")}


def test_export_is_fresh(tmp_path):
    shutil.copytree(ROOT / "nbs", tmp_path / "nbs")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    subprocess.run([Path(sys.executable).with_name("nbdev-export")], cwd=tmp_path, check=True)
    exported, committed = read_modules(tmp_path), read_modules(ROOT)
    stale = sorted(name for name in exported | committed if exported.get(name) != committed.get(name))
    assert not stale, "run `make export`, and delete modules whose notebook is gone"


def test_module_paths_match_notebook_paths():
    expected = {"_modidx"}
    for path in NOTEBOOKS:
        if path.is_relative_to(ROOT / "nbs/src"):
            expected.add(re.sub(r"\d\d_", "", path.relative_to(ROOT / "nbs/src").with_suffix("").as_posix()))
    exported = {name.removeprefix("fred_nb/").removesuffix(".py") for name in read_modules(ROOT)}
    assert {name for name in exported if not name.endswith("__init__")} == {
        name for name in expected if not name.endswith("init")
    }
