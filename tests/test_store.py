"Stores that are corrupt, saved by another process while they are read, or written by an earlier release."

import networkx as nx
import numpy as np
import pytest

from fred_nb.plumbing import storage
from fred_nb.plumbing.storage import CorruptStoreError, StoreContent, read_store, write_store

CONTENT = StoreContent({"seed": 1234, 7: (1.5, "é")}, {"a": np.arange(1, 5000)}, nx.path_graph(3))


@pytest.mark.parametrize(
    "pattern, corrupt",
    [
        ("data-*/0.npy", lambda original: original[:4096] + bytes(4096) + original[8192:]),
        ("data-*/0.npy", lambda original: original[:-8]),
        ("data-*/graph.json", lambda original: original.replace(b'"@to": 2', b'"@to": 0')),
        ("fred.json", lambda original: original.replace(b"1234", b"1235")),
        ("fred.json", lambda original: bytes(len(original))),
    ],
)
def test_read_store_detects_corruption_and_write_store_repairs_it(tmp_path, pattern, corrupt):
    write_store(tmp_path, "test", 1, CONTENT)
    path = next(tmp_path.glob(pattern))
    path.write_bytes(corrupt(path.read_bytes()))
    with pytest.raises(CorruptStoreError, match="is damaged"):
        read_store(tmp_path, "test", 1)
    write_store(tmp_path, "test", 1, CONTENT)
    assert read_store(tmp_path, "test", 1).settings == {"seed": 1234, "7": [1.5, "é"]}


@pytest.mark.parametrize("function_name", ["_compute_crc32", "_read_data"])
def test_read_store_retries_after_concurrent_save(tmp_path, monkeypatch, function_name):
    write_store(tmp_path, "test", 1, CONTENT)
    original_function = getattr(storage, function_name)

    def save_then_call(*args):
        monkeypatch.undo()
        write_store(tmp_path, "test", 1, StoreContent({"seed": 2}))
        return original_function(*args)

    monkeypatch.setattr(storage, function_name, save_then_call)
    assert read_store(tmp_path, "test", 1).settings == {"seed": 2}


def test_write_store_removes_data_after_failure(tmp_path):
    with pytest.raises(ValueError, match="cannot be stored"):
        write_store(tmp_path, "test", 1, StoreContent({"code": print}, CONTENT.arrays))
    assert not list(tmp_path.glob("data-*"))


@pytest.mark.parametrize(
    "attributes",
    [{"telling": ["artist"]}, {"telling": ["artist"], "group_types": ["artist"]}, {"group_types": ["artist"]}],
)
def test_read_store_migrates_telling_to_group_types(tmp_path, attributes):
    write_store(tmp_path, "test", 1, StoreContent({}, graph=nx.MultiDiGraph(**attributes)))
    assert read_store(tmp_path, "test", 1).graph.graph == {"group_types": ["artist"]}
