"`fred fetch reference`, against miniature repositories on disk."

import io
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from typer.testing import CliRunner

from fred_nb.art.graph import art_graph
from fred_nb.cli.fetch import fetch_app
from fred_nb.evaluation import reference_data
from fred_nb.evaluation.reference_data import compute_short_checksum, convert_file, fetch_reference_data, read_manifest
from fred_nb.plumbing.git import run_git

PAINTER_COLUMNS = [*reference_data._BIOGRAPHY_COLUMNS, *reference_data._RELATION_COLUMNS]


class WritesWhenUnpickled:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


def encode_image(seed):
    file = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(0, 256, (16, 16, 3), np.uint8)).save(file, "PNG")
    return file.getvalue()


def encode_npy(content):
    file = io.BytesIO()
    np.save(file, content)
    return file.getvalue()


def commit_files(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content)
    for command in "init", "config uploadpack.allowFilter true", "add .":
        run_git(directory, *command.split())
    run_git(directory, "-c", "user.name=Test", "-c", "user.email=test@example.org", "commit", "--message", "Add files")
    return run_git(directory, "rev-parse", "HEAD").decode().strip()


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    "Return a directory of miniature repositories, which replace the real sources and manifest."
    painters = pd.DataFrame("", [0], PAINTER_COLUMNS).assign(artist="Mist", Nationality="French,Swiss")
    graph_rows = np.array([["name=FL-1", np.ones(2)]], object)
    pickles = encode_npy({"FL_1": np.arange(2.0)}), encode_npy({"FL_1": np.ones(2)}), encode_npy(graph_rows)
    files_by_source = {
        "paintings": {"Haze/mist_café-1901.jpg": encode_image(0)},
        "painters": {"PainterPalette.csv": painters.to_csv(index=False).encode()},
        "sd14": {"grid.jpg": encode_image(1)},
        "fred": {
            reference_data._WIKIART_PATH: "url,genre,tags\n/en/mist/café-1901,interior,\n".encode(),
            "patch.nc": b"patch",
            **dict(zip(reference_data._EMBEDDING_PATHS, pickles, strict=True)),
        },
    }
    sources = {}
    for name, files in files_by_source.items():
        source = reference_data.SOURCES[name]
        sources[name] = source._replace(commit=commit_files(tmp_path / "mirror" / source.repository, files))
    rows = [
        ("paintings/images/0123456789.jpg", "paintings", "Haze/mist_café-1901.jpg", ""),
        ("generators/prompted/a.jpg", "sd14", "grid.jpg", "0"),
        ("generators/outsiders/b.jpg", "sd14", "grid.jpg", "3"),
        ("floods/pangu/FL_1.nc", "fred", "patch.nc", ""),
    ]
    manifest = pd.DataFrame(rows, columns=["file", "source", "source_path", "quadrant"])
    manifest["checksum"] = [
        compute_short_checksum(convert_file(files_by_source[name][path], sources[name].jpeg_formats, quadrant))
        for _, name, path, quadrant in rows
    ]
    manifest = manifest.assign(
        artist="mist", name="Mist", style="Haze", subject="", category="", in_corpus="", split="dev"
    )
    monkeypatch.setattr(reference_data, "SOURCES", sources)
    monkeypatch.setattr(reference_data, "read_manifest", lambda: manifest)
    return tmp_path / "mirror"


def test_fetch_reference_shows_the_terms_and_builds_every_part(mirror, tmp_path):
    directory = tmp_path / "data"
    arguments = ["reference", str(directory), "--source", str(mirror)]
    declined = CliRunner().invoke(fetch_app, arguments, input="n\n")
    assert "non-commercial research only" in declined.output and not directory.exists()

    accepted = CliRunner().invoke(fetch_app, arguments, input="y\n", catch_exceptions=False)
    assert "4 of 4 files" in accepted.output
    graph = art_graph(*(directory / f"paintings/{name}.csv" for name in ("paintings", "artists", "artist_relations")))
    assert {"Mist", "Haze", "interior", "Swiss"} <= {name for _, name in graph.nodes(data="name")}
    prompted = pd.read_csv(directory / "generators/prompted.csv")
    assert prompted[["file", "generator"]].to_numpy().tolist() == [["prompted/a.jpg", "sd14"]]
    with np.load(directory / "floods/authors_embeddings.npz") as arrays:
        assert (arrays["graph_ids"].tolist(), arrays["event_vectors"].tolist()) == (["FL-1"], [[0, 1]])
    assert not (directory / ".fred-clones").exists()


def test_fetch_reference_data_resumes_and_never_replaces_a_file(mirror, tmp_path):
    directory = tmp_path / "data"
    (mirror / "camenduru").rename(tmp_path / "offline")
    with pytest.raises(OSError, match="camenduru.*Run again to resume"):
        fetch_reference_data(directory, mirror=mirror)

    (tmp_path / "offline").rename(mirror / "camenduru")
    shutil.rmtree(mirror / "jalpv1")  # its files are built, so it is not read again
    assert fetch_reference_data(directory, mirror=mirror).all()

    shutil.rmtree(mirror)
    (directory / "floods/pangu/FL_1.nc").write_bytes(b"edited")
    is_identical = fetch_reference_data(directory, mirror=mirror)
    assert is_identical.index[~is_identical].tolist() == ["floods/pangu/FL_1.nc"]
    assert (directory / "floods/pangu/FL_1.nc").read_bytes() == b"edited"


def test_convert_flood_embeddings_runs_no_code(tmp_path):
    content = encode_npy({"FL_1": WritesWhenUnpickled(tmp_path / "marker")})
    with pytest.raises(ValueError, match="asks to run"):
        reference_data.convert_flood_embeddings(content, content, content)
    assert not (tmp_path / "marker").exists()


def test_manifest_matches_the_reference_data(data):
    manifest = read_manifest()
    checksums = [compute_short_checksum((data / name).read_bytes()) for name in manifest["file"]]
    assert checksums == manifest["checksum"].tolist()
