"The life cycle of a stored index: rebuilding, adding, opting out and corruption. Also the guard on output files."

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, PngImagePlugin

from fred_nb import Fred, art_graph
from fred_nb.cli import main

ARTISTS = {"a": "Ada Vale", "b": "Bo Kim", "c": "Cy Moss"}
INDEX_COMMAND = "index images -o index --encoder toy"


@pytest.fixture
def working_directory(tmp_path, monkeypatch, network):
    "Change to a directory with eighteen synthetic works by three artists, their catalogue, and a copy of Bo's w1."
    monkeypatch.chdir(tmp_path)
    Path("images").mkdir()
    Path("targets").mkdir()
    rng, rows = np.random.default_rng(0), []
    for number in range(18):
        path, key = tmp_path / f"images/w{number}.png", "abc"[number % 3]
        Image.fromarray(rng.integers(256, size=(12, 12, 3), dtype=np.uint8)).resize((64, 64)).save(path)
        rows.append((path, ARTISTS[key], f"Title {key}{number}", f"Caption {key}{number}"))
    pd.DataFrame(rows, columns=["file", "artist", "title", "caption"]).to_csv("works.csv", index=False)
    shutil.copy("images/w1.png", "targets/copy.png")
    return tmp_path


def run_cli(command):
    "Run `fred` with these arguments, and return its exit code."
    with pytest.raises(SystemExit) as exit_info:
        main(command.split())
    return exit_info.value.code


def read_all_bytes(directory):
    return b"".join(path.read_bytes() for path in Path(directory).rglob("*") if path.is_file())


def test_reindexing_keeps_the_catalogue_and_the_settings(working_directory):
    assert run_cli(f"{INDEX_COMMAND} --catalogue works.csv --recipe latent --seed 3") == 0
    Image.new("RGB", (64, 64), "red").save("images/new.png")
    assert run_cli("index images -o index") == 0
    fred = Fred.load("index")
    assert len(fred.index.samples) == 19
    assert (fred.index.recipe_name, fred.seed, fred.encoder.name) == ("latent", 3, "toy")
    assert fred.attribute("targets").credit("w1")["title"] == "Title b1"
    assert working_directory.name.encode() not in read_all_bytes("index")


def test_remove_artist_leaves_no_trace_and_survives_reindexing(working_directory):
    Image.open("images/w1.png").resize((80, 80)).save("targets/copy.png")  # results keep a target's own thumbnail
    assert run_cli(f"{INDEX_COMMAND} --catalogue works.csv") == 0
    thumbnail = Fred.load("index").index.samples.thumbnails[1].tobytes()
    assert thumbnail[-200:] in read_all_bytes("cache")
    assert run_cli("remove index --artist bo-kim") == 0
    assert thumbnail[-200:] not in read_all_bytes("cache")
    for reindex_command in (None, "index images -o index", f"{INDEX_COMMAND} --catalogue works.csv"):
        if reindex_command:
            assert run_cli(reindex_command) == 0
        assert run_cli("attribute index targets -o out") == 0
        content = (read_all_bytes("index") + read_all_bytes("out")).lower()
        assert not [trace for trace in (b"bo kim", b"title b", b"caption b1", thumbnail.lower()) if trace in content]
        assert b"caption a3" in content
        assert len(Fred.load("index").index.samples) == 12


def test_remove_deletes_the_caption_and_add_takes_a_new_row(working_directory):
    fred = Fred(encoder="toy").fit("images", art_graph("works.csv")).remove("w1")
    assert "Caption b1'" not in str(fred.index.graph.nodes(data=True))
    row = pd.DataFrame({"file": ["w1.png"], "artist": ["Di Noor"], "title": ["Sold on"]})
    result = fred.add(["images/w1.png"], catalogue=row).attribute("targets")
    assert result.by("artist").iloc[0][["artist", "share", "basis"]].tolist() == ["Di Noor", 1, "copy"]
    with pytest.raises(ValueError, match="Did you mean Ada Vale"):
        fred.remove(artist="Vale")


def test_corrupt_index_is_refused_and_then_rebuilt_with_its_catalogue(working_directory, capsys):
    assert run_cli(f"{INDEX_COMMAND} --catalogue works.csv") == 0
    largest_path = max(Path("index").rglob("*.npy"), key=lambda path: path.stat().st_size)
    with largest_path.open("r+b") as file:
        file.seek(200)
        file.write(bytes(4096))
    assert run_cli("attribute index targets -o out") == 1
    assert "damaged" in capsys.readouterr().err
    assert run_cli("index images -o index") == 0
    assert run_cli("attribute index targets -o out") == 0
    assert pd.read_csv("out/totals.csv")["artist"][0] == "Bo Kim"


@pytest.mark.parametrize("file_name", ["report.html", "attribution.csv", "totals.csv"])
def test_attribute_overwrites_only_its_own_output(working_directory, network, file_name):
    command, path = "attribute images targets -o out --encoder toy", Path("out", file_name)
    path.parent.mkdir()
    path.write_text("user data")
    assert run_cli(command) == 1
    assert path.read_text() == "user data"
    assert network.image_count == 0
    path.unlink()
    assert run_cli(command) == 0
    assert run_cli(command) == 0


def test_output_files_flag_one_work_and_omit_the_prompt(working_directory):
    metadata = PngImagePlugin.PngInfo()
    metadata.add_text("parameters", "a secret harbour by Cy Moss\nSteps: 20, Sampler: Euler a, CFG scale: 7")
    Image.open("images/w1.png").save("targets/copy.png", pnginfo=metadata)
    assert run_cli("attribute images targets --catalogue works.csv -o out --encoder toy") == 0
    table, shares = pd.read_csv("out/attribution.csv"), pd.read_csv("out/shares.csv").set_index("artist")
    assert len(table) == 10
    assert table.query("verdict == 'near copy'")["sample"].tolist() == ["w1"]
    assert shares["share"].to_dict() == {"Bo Kim": 1, "Cy Moss": 0, "unattributed": 0}
    assert shares["named_in_prompt"].tolist() == [False, True, False]
    assert pd.read_csv("out/works.csv").iloc[0][["sample", "copied", "first"]].tolist() == ["w1", 1, 1]
    assert b"secret" not in read_all_bytes("out")


def test_loaded_index_refuses_targets_inside_the_corpus_directory(working_directory):
    shutil.move("targets", "images/targets")
    Fred(encoder="toy").fit("images").save("index")
    with pytest.raises(ValueError, match="lies inside"):
        Fred.load("index").attribute("images/targets")


def test_ambiguous_positional_join_requires_ids(working_directory, capsys):
    embeddings = np.random.default_rng(0).normal(size=(6, 16))
    np.save("rows.npy", embeddings)
    np.save("first.npy", embeddings[:1])
    pd.DataFrame({"id": range(1, 7), "artist": list("ABCDEF")}).to_csv("rows.csv", index=False)
    command = "attribute rows.npy first.npy --catalogue rows.csv -o out"
    assert run_cli(command) == 1
    assert "--ids" in capsys.readouterr().err
    assert run_cli(f"{command} --ids rows.csv") == 0
    assert pd.read_csv("out/attribution.csv").iloc[0][["sample", "artist"]].tolist() == [1, "A"]


def test_load_refits_when_the_background_checksum_differs(working_directory):
    Fred(encoder="toy").fit("images").save("index")
    expected = Fred.load("index").attribute("targets").scores
    manifest_path = Path("index/fred.json")
    manifest = json.loads(manifest_path.read_text())
    del manifest["checksum"]
    manifest["settings"]["background"] = 1
    manifest_path.write_text(json.dumps(manifest))
    fred = Fred.load("index")
    assert fred.index.reopen is None
    np.testing.assert_allclose(fred.attribute("targets").scores, expected, atol=1e-5)


def test_tombstone_identifies_an_embedding_by_value_and_not_by_position(tmp_path):
    embeddings = np.random.default_rng(0).normal(size=(6, 16))
    Fred().fit(embeddings).remove(2).save(tmp_path)
    assert len(Fred().fit(np.delete(embeddings, 2, axis=0), reuse=tmp_path).index.samples) == 5
    assert "3" not in Fred().fit(embeddings[::-1], reuse=tmp_path).index.samples.ids


def test_sole_artist_is_kept_for_later_works_until_a_catalogue_is_added(working_directory):
    def get_artist_counts(fred):
        return {node: degree for node, degree in fred.index.graph.in_degree if degree}

    Path("images/w0.png").rename("w0.png")
    Path("images/w1.png").rename("w1.png")
    assert run_cli(f"{INDEX_COMMAND} --artist Noor --catalogue works.csv") == 1
    assert run_cli(f"{INDEX_COMMAND} --artist Noor") == 0
    Image.new("RGB", (64, 64), "red").save("images/new.png")
    assert run_cli("index images -o index") == 0
    fred = Fred.load("index").add(["w0.png"])
    assert get_artist_counts(fred) == {"artist:noor": 18}
    fred.add(["w1.png"], catalogue=pd.DataFrame({"file": ["w1.png"], "artist": ["Bo"]}))
    assert get_artist_counts(fred.add([Image.new("RGB", (64, 64), "blue")])) == {"artist:noor": 18, "artist:bo": 1}


@pytest.mark.parametrize("others", [".", "images"])
def test_others_must_not_overlap_the_works(working_directory, others):
    with pytest.raises(ValueError, match="both one of the works and in others"):
        Fred(encoder="toy").fit("images", others=others)
