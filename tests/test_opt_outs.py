"Each way in which an opt-out could be lost, or could remove somebody else."

import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from threading import Barrier

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from kills import read_files, record_kill_states, restore_files
from PIL import Image

from fred_nb import Fred, art_graph
from fred_nb.cli.images import build_index, remove_from_index
from fred_nb.tombstones import REMOVALS_NAME

ARTISTS = ["Ada Vale", "Bo Kim", "Cy Moss"]
EMBEDDINGS = np.random.default_rng(0).normal(size=(6, 16))
ROWS = pd.DataFrame({"id": range(6), "artist": ARTISTS * 2})
INDEX, CATALOG = Path("index"), Path("works.csv")


def get_ids(path=INDEX):
    return sorted(Fred.load(path).index.samples.ids)


def write_image(path, seed):
    Path(path).parent.mkdir(exist_ok=True, parents=True)
    pixels = np.random.default_rng(seed).integers(256, size=(12, 12, 3), dtype=np.uint8)
    Image.fromarray(pixels).resize((48, 48)).save(path)


def reindex(catalog=None):
    build_index(Path("images"), INDEX, catalog, encoder="toy", precision="float32")


def is_stored(content, *directories):
    return content in b"".join(read_files(*directories).values())


@pytest.fixture
def thumbnail(tmp_path, monkeypatch, network):
    "Index the images w0, w1 and w2, one per artist, and return a piece of the thumbnail of Bo Kim's w1."
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)  # for speed
    for number in range(3):
        write_image(f"images/w{number}.png", number)
    pd.DataFrame({"file": [f"w{number}.png" for number in range(6)], "artist": ARTISTS * 2}).to_csv(
        CATALOG, index=False
    )
    reindex(CATALOG)
    piece = Fred.load(INDEX).index.samples.thumbnails[1].tobytes()[-50:]
    assert is_stored(piece, INDEX) and is_stored(piece, "cache")
    return piece


@pytest.fixture
def embedding_index(tmp_path):
    Fred().fit(EMBEDDINGS, art_graph(ROWS)).save(tmp_path / "index")
    return tmp_path / "index"


@pytest.mark.filterwarnings("ignore:Waiting for another")
def test_concurrent_remove_commands_both_take_effect(embedding_index):
    barrier = Barrier(2)

    def remove_artist(name):
        barrier.wait()
        remove_from_index(embedding_index, [name])

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(remove_artist, ARTISTS[1:]))
    assert get_ids(embedding_index) == ["0", "3"]


def test_save_applies_the_removals_of_another_writer(embedding_index):
    first, second = Fred.load(embedding_index), Fred.load(embedding_index)
    first.remove(artist="Bo Kim").save(embedding_index)
    for stale in second.remove(artist="Cy Moss"), Fred().fit(EMBEDDINGS, art_graph(ROWS)):
        with pytest.warns(UserWarning, match="were removed from"):
            stale.save(embedding_index)
        assert get_ids(embedding_index) == ["0", "3"]


def test_save_refuses_to_lose_the_additions_of_another_writer(embedding_index):
    stale = Fred.load(embedding_index)
    Fred.load(embedding_index).add(-EMBEDDINGS[:1]).save(embedding_index)
    with pytest.raises(ValueError, match="'6' were added"):
        stale.remove(artist="Bo Kim").save(embedding_index)
    assert "6" in get_ids(embedding_index)


def test_add_readmits_an_artist_only_on_request(embedding_index):
    remove_from_index(embedding_index, ["Bo Kim"])
    rows = pd.DataFrame({"id": [6, 7], "artist": ["Ada Vale", "KIM, Bo"]})
    with pytest.warns(UserWarning, match="Left out 1 sample"):
        fred = Fred.load(embedding_index).add(-EMBEDDINGS[:2], [6, 7], rows)
    assert "kim" not in str(fred.index.graph.nodes(data=True)).lower()
    with pytest.raises(ValueError, match="readmit=True"):
        fred.add(EMBEDDINGS[1:2], [1])
    fred.add(EMBEDDINGS[1:2], [1], ROWS, readmit=True).save(embedding_index)
    (embedding_index / "fred.json").unlink()
    assert "1" in Fred().fit(EMBEDDINGS, art_graph(ROWS), reuse=embedding_index).index.samples.ids


@pytest.mark.parametrize("pattern", ["fred.json", REMOVALS_NAME, "*/graph.json", "*/0.npy"])
@pytest.mark.parametrize("catalog", [CATALOG, None])
def test_removal_survives_one_damaged_file(thumbnail, pattern, catalog):
    remove_from_index(INDEX, ["Bo Kim"])
    next(INDEX.glob(pattern)).write_bytes(b"{")
    reindex(catalog)
    assert get_ids() == ["w0", "w2"]
    assert not is_stored(thumbnail, INDEX, "cache")


def test_rebuild_is_refused_if_no_copy_of_the_removals_is_readable(embedding_index):
    (embedding_index / REMOVALS_NAME).unlink()  # as in an index of format 2
    (embedding_index / "fred.json").write_bytes(b"{")
    for rebuild in (
        lambda: Fred().fit(EMBEDDINGS, reuse=embedding_index),
        lambda: Fred().fit(EMBEDDINGS).save(embedding_index),
    ):
        with pytest.raises(ValueError, match="could bring them back"):
            rebuild()


def test_removals_of_format_2_survive_a_save_and_then_a_damaged_manifest(tmp_path):
    shutil.copytree(Path(__file__).parent / "formats" / "index-2-embeddings", tmp_path, dirs_exist_ok=True)
    Fred.load(tmp_path / "graph").save(tmp_path / "graph")
    (tmp_path / "graph" / "fred.json").write_bytes(b"")
    corpus = np.load(tmp_path / "expected.npz")["corpus"]
    assert len(Fred().fit(corpus, reuse=tmp_path / "graph").index.samples) == len(corpus) - 1


@pytest.mark.parametrize("graph_class", [nx.Graph, nx.DiGraph, nx.MultiDiGraph])
@pytest.mark.parametrize("attributes", [{}, {"group_types": ["artist"]}])
@pytest.mark.parametrize("work_attributes", [{}, {"type": "photo"}])
def test_remove_artist_from_a_hand_built_graph(graph_class, attributes, work_attributes):
    graph = graph_class(**attributes)
    graph.add_nodes_from(range(6), **work_attributes)
    graph.add_nodes_from(ARTISTS, type="artist")
    graph.add_nodes_from(["Cubism", "Night series"], type="theme")
    graph.add_edges_from([(0, "Ada Vale"), (3, "Ada Vale"), (2, "Cy Moss"), (5, "Cy Moss"), (1, "Bo Kim")])
    graph.add_edges_from([(4, "Night series"), ("Night series", "Bo Kim")])
    graph.add_edges_from([("Bo Kim", "Cubism"), ("Ada Vale", "Cubism"), ("Bo Kim", "Cy Moss")])
    index = Fred().fit(EMBEDDINGS, graph).remove(artist="Bo Kim").index
    assert list(index.samples.ids) == ["0", "2", "3", "5"]
    assert set(index.graph) == {0, 2, 3, 5, "Ada Vale", "Cy Moss", "Cubism"}


def test_remove_artist_whose_edges_lead_to_the_works():
    graph = nx.DiGraph([*zip(ARTISTS * 2, range(6), strict=True), ("Bo Kim", "Cy Moss")])
    graph.add_nodes_from(ARTISTS, type="artist")
    assert set(Fred().fit(EMBEDDINGS, graph).remove(artist="Bo Kim").index.graph) == {0, 2, 3, 5, "Ada Vale", "Cy Moss"}


@pytest.mark.parametrize("make_iterable", [pd.Series, pd.Index, np.array, iter, set, dict.fromkeys])
def test_remove_takes_any_iterable_of_names_and_is_idempotent(make_iterable):
    fred = Fred().fit(EMBEDDINGS, art_graph(ROWS)).remove(artist="Bo Kim")
    assert list(fred.remove(artist=make_iterable(ARTISTS[1:])).index.samples.ids) == ["0", "3"]


def test_removed_work_stays_out_beside_its_duplicate(tmp_path):
    embeddings = EMBEDDINGS[[0, 1, 1]]
    Fred().fit(embeddings).remove(1).save(tmp_path)
    assert list(Fred().fit(embeddings, reuse=tmp_path).index.samples.ids) == ["0", "2"]


def test_remove_evicts_files_that_were_deleted_first(thumbnail):
    Path("images/w1.png").unlink()
    reindex()
    remove_from_index(INDEX, ["Bo Kim"])
    assert not is_stored(thumbnail, INDEX, "cache")


def test_remove_deletes_a_cache_that_is_too_damaged_to_clear(thumbnail):
    for path in Path("cache").glob("*.sqlite"):
        path.write_bytes(bytes(100) + path.read_bytes()[100:])
    remove_from_index(INDEX, ["Bo Kim"])
    assert not is_stored(thumbnail, "cache")


@pytest.mark.filterwarnings("error:Left out")
@pytest.mark.parametrize("catalog", [CATALOG, None])
def test_reindexing_neither_encodes_nor_names_the_files_of_a_removed_artist(thumbnail, network, catalog):
    Path("images/w4.png").write_text("not an image")
    with pytest.warns(UserWarning, match="w4"):
        reindex()
    remove_from_index(INDEX, ["Bo Kim"])
    shutil.copy("images/w1.png", "images/renamed.png")
    write_image("images/w1.png", seed=10)
    write_image("images/bo_kim/new.png", seed=11)
    image_count = network.image_count
    reindex(catalog)
    assert (get_ids(), Fred.load(INDEX).skipped, network.image_count) == (["w0", "w2"], {}, image_count)


def test_opening_deletes_the_data_that_a_killed_removal_left(thumbnail):
    states = record_kill_states(lambda: remove_from_index(INDEX, ["Bo Kim"]), INDEX)
    restore_files(
        next(state for state in states if state[INDEX / "fred.json"] == states[-1][INDEX / "fred.json"]), INDEX
    )
    assert is_stored(thumbnail, INDEX)
    assert get_ids() == ["w0", "w2"]
    assert not is_stored(thumbnail, INDEX)


@pytest.fixture
def windows_deletion(monkeypatch):
    "Make `shutil.rmtree` spare a directory in which a file is memory-mapped, as Windows does."
    mapped_arrays, load, rmtree = weakref.WeakValueDictionary(), np.load, shutil.rmtree

    def load_and_track(path, **kwargs):
        array = load(path, **kwargs)
        if isinstance(array, np.memmap):
            mapped_arrays[Path(path).resolve().parent, id(array)] = array
        return array

    def remove_unless_mapped(path, **kwargs):
        if all(directory != Path(path).resolve() for directory, _ in mapped_arrays):
            rmtree(path, **kwargs)

    monkeypatch.setattr(np, "load", load_and_track)
    monkeypatch.setattr(shutil, "rmtree", remove_unless_mapped)


@pytest.mark.filterwarnings("error:Cannot delete")
def test_commands_unmap_the_earlier_data_before_deleting_it(thumbnail, windows_deletion):
    remove_from_index(INDEX, ["Bo Kim"])
    assert not is_stored(thumbnail, INDEX)
    write_image("images/w3.png", seed=3)
    reindex()
    assert len(list(INDEX.glob("data-*"))) == 1


def test_remove_fails_while_another_reader_keeps_the_earlier_data(thumbnail, windows_deletion):
    reader = Fred.load(INDEX)
    with pytest.warns(UserWarning, match="Cannot delete"), pytest.raises(OSError, match="still holds the removed data"):
        remove_from_index(INDEX, ["Bo Kim"])
    del reader
    remove_from_index(INDEX, ["Bo Kim"])
    assert not is_stored(thumbnail, INDEX)
