"A run's outputs after a failure, a kill or a full disk."

import errno
import os
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kills import read_files, record_kill_states, restore_files
from PIL import Image

from fred_nb import art_graph
from fred_nb.cli import main
from fred_nb.core.graph_export import write_neo4j
from fred_nb.plumbing import storage
from fred_nb.plumbing.storage import StoreContent, own_files, read_store, replacing, replacing_outputs, write_store

JANUARY = {"verdicts.csv": "January", "totals.csv": "January", "pages/ada.html": "January"}
FEBRUARY = {"verdicts.csv": "February", "pages/bo.html": "February"}


def write_run(directory, texts):
    with replacing_outputs(directory, "verdicts.csv", "totals.csv", "pages/*.html") as staging_directory:
        for name, text in texts.items():
            (staging_directory / name).parent.mkdir(exist_ok=True)
            (staging_directory / name).write_text(text)


def read_run(directory):
    "Return the text of each visible file by relative path."
    names = {path.relative_to(directory).as_posix(): content for path, content in read_files(directory).items()}
    return {name: content.decode() for name, content in names.items() if ".fred" not in name}


def raise_disk_full(*args, **kwargs):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def test_replacing_outputs_never_mixes_runs_and_recovers_from_a_kill_at_any_step(tmp_path):
    write_run(tmp_path, JANUARY)
    recovered_runs = []
    for state in record_kill_states(lambda: write_run(tmp_path, FEBRUARY), tmp_path):
        restore_files(state, tmp_path)
        assert len(set(read_run(tmp_path).values())) <= 1
        with pytest.raises(TypeError):
            write_run(tmp_path, {"verdicts.csv": None})
        recovered_runs.append(read_run(tmp_path))
        write_run(tmp_path, FEBRUARY)
        assert read_run(tmp_path) == FEBRUARY
        assert not (tmp_path / ".fred-staging").exists()
    assert all(run in (JANUARY, FEBRUARY) for run in recovered_runs)
    assert (recovered_runs[0], recovered_runs[-1]) == (JANUARY, FEBRUARY)


def test_replacing_outputs_rolls_back_if_an_earlier_file_cannot_be_moved(tmp_path, monkeypatch):
    def rename_unless_open(path, target, rename=Path.rename):
        if path == tmp_path / "verdicts.csv":
            raise PermissionError(errno.EACCES, "The file is open in a spreadsheet")
        return rename(path, target)

    write_run(tmp_path, JANUARY)
    monkeypatch.setattr(Path, "rename", rename_unless_open)
    with pytest.raises(PermissionError):
        write_run(tmp_path, FEBRUARY)
    assert read_run(tmp_path) == JANUARY


def test_replacing_outputs_keeps_other_files_and_one_edited_during_the_run(tmp_path):
    write_run(tmp_path, JANUARY)
    (tmp_path / "notes.txt").write_text("notes")
    with pytest.raises(FileExistsError, match="totals.csv"), replacing_outputs(tmp_path, "totals.csv"):
        (tmp_path / "totals.csv").write_text("edited")
    assert read_run(tmp_path) == JANUARY | {"notes.txt": "notes", "totals.csv": "edited"}


def test_replacing_outputs_leaves_no_new_directory_after_a_failure(tmp_path):
    with pytest.raises(TypeError):
        write_run(tmp_path / "reports" / "march", {"verdicts.csv": None})
    assert not list(tmp_path.iterdir())


def test_own_files_accepts_its_files_after_a_kill_at_any_step(tmp_path):
    def write_tables(content):
        paths = tmp_path / "a.csv", tmp_path / "b.csv"
        with own_files(*paths):
            for path in paths:
                with replacing(path) as file:
                    file.write(content)

    for state in record_kill_states(lambda: write_tables(b"first"), tmp_path):
        restore_files(state, tmp_path)
        write_tables(b"second")
        assert (tmp_path / "a.csv").read_bytes() == b"second"


def test_write_store_reports_a_full_disk_and_keeps_the_earlier_store(tmp_path, monkeypatch):
    write_store(tmp_path, "test", 1, StoreContent({"seed": 1}))
    with monkeypatch.context() as patch, pytest.raises(OSError, match="disk is full") as error_info:
        patch.setattr(os, "fsync", raise_disk_full)
        write_store(tmp_path, "test", 1, StoreContent({"seed": 2}, {"a": np.ones(3)}))
    assert error_info.value.filename == str(tmp_path)
    assert read_store(tmp_path, "test", 1).settings == {"seed": 1}


@pytest.fixture
def run_command(tmp_path, monkeypatch, network, capsys):
    "Return a function that runs `fred` beside a directory `images`, and returns its exit code and its error output."
    monkeypatch.chdir(tmp_path)
    for name, color in {"images/Ada/a": "red", "images/Bo/b": "blue", "targets/c": "purple"}.items():
        Path(name).parent.mkdir(parents=True)
        Image.new("RGB", (64, 64), color).save(f"{name}.png")

    def run(command):
        with pytest.raises(SystemExit) as exit_info:
            main(command.split())
        return exit_info.value.code, capsys.readouterr().err

    return run


@pytest.mark.parametrize("command", ["index images", "attribute images targets"])
def test_unwritable_output_is_refused_before_encoding(run_command, network, monkeypatch, command):
    def raise_read_only(**kwargs):
        raise OSError(errno.EROFS, "Read-only file system")

    assert run_command(f"{command} --encoder toy -o targets/c.png/out")[1].startswith("Error: targets/c.png is a file")
    monkeypatch.setattr(storage, "TemporaryFile", raise_read_only)
    expected_message = "Error: out: Cannot write here (Read-only file system). Choose another output.\n"
    assert run_command(f"{command} --encoder toy -o out") == (1, expected_message)
    assert network.image_count == 0


def test_attribute_keeps_the_earlier_run_if_the_disk_fills(run_command, monkeypatch):
    def write_until_shares(path, target, replace=Path.replace):
        return raise_disk_full() if Path(target).name == "shares.csv" else replace(path, target)

    command = "attribute images targets --encoder toy -o out"
    assert run_command(command)[0] == 0
    expected = read_files("out")
    Path("targets/c.png").rename("targets/d.png")
    monkeypatch.setattr(Path, "replace", write_until_shares)
    exit_code, message = run_command(command)
    assert exit_code == 1
    assert message.endswith("Error: out: The disk is full. Free some space, or choose another output.\n")
    assert read_files("out") == expected


@pytest.mark.parametrize("title", ["-Untitled", "+1 (study)", "=", "@home", "'Tis", 'Été, "1"'])
def test_write_neo4j_keeps_titles_and_keys_verbatim(tmp_path, title):
    graph = art_graph(pd.DataFrame({"id": ["-a"], "title": [title], "artist": ["Ada"]}))
    nodes_path, relationships_path = write_neo4j(graph, tmp_path)
    assert nodes_path.read_bytes().startswith(b"node_key:ID,")
    assert pd.read_csv(nodes_path).set_index("node_key:ID").loc["-a", "name:string"] == title
    assert pd.read_csv(relationships_path)[":START_ID"].tolist() == ["-a"]
