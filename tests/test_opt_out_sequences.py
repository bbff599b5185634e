"A state machine: no sequence of index, add, remove, damage and kill keeps a removed artist or loses anybody else."

import random
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from kills import read_files, record_kill_states, restore_files
from PIL import Image

from fred_nb import Fred
from fred_nb.art.encoding import Encoder, encode_images
from fred_nb.cli.images import build_index, remove_from_index
from fred_nb.plumbing.storage import CorruptStoreError
from fred_nb.tombstones import REMOVALS_NAME, is_removed_name, read_tombstones

pytestmark = pytest.mark.filterwarnings("ignore:Left out")

PERMANENT_ARTIST = "Adavale"  # never removed, so that the index is never empty
ARTISTS = ["Bokimura", "Cymossop", "Dinoorani"]
INDEX, CACHE, CATALOG = Path("index"), Path("cache"), Path("works.csv")


class OptOutMachine:
    "Runs commands in the current directory, beside a model of what the index must hold."

    def __init__(self, has_catalog):
        self.has_catalog, self.numbers, self.rng = has_catalog, count(), np.random.default_rng(0)
        self.artist_by_id, self.readable_ids, self.indexed_ids = {}, set(), set()
        self.thumbnails = []  # (artist, JPEG bytes) of every image that was ever written
        self.removed_artists, self.requested_artists, self.damaged_path = set(), set(), None
        for artist in PERMANENT_ARTIST, *ARTISTS, *ARTISTS:
            self.create_work(artist)
        self.run_index(pass_catalog=True, kill_step=None)

    def write_image(self, work_id):
        path = Path("images", f"{work_id}.png")
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(self.rng.integers(256, size=(12, 12, 3), dtype=np.uint8)).resize((48, 48)).save(path)
        (thumbnail,) = encode_images({work_id: path}, Encoder("toy", "float32", use_cache=False)).thumbnails
        self.thumbnails.append((self.artist_by_id[work_id], thumbnail.tobytes()))
        self.readable_ids.add(work_id)

    def create_work(self, artist):
        work_id = f"{artist}{'-' if self.has_catalog else '/'}w{next(self.numbers)}"
        self.artist_by_id[work_id] = artist
        self.write_image(work_id)
        rows = [(f"{key}.png", name) for key, name in self.artist_by_id.items()]
        pd.DataFrame(rows, columns=["file", "artist"]).to_csv(CATALOG, index=False)
        self.needs_catalog = True
        return work_id

    def exclude_removed(self, work_ids):
        return {work_id for work_id in work_ids if self.artist_by_id[work_id] not in self.removed_artists}

    def run(self, command, kill_step):
        "Run `command`, killed at `kill_step` unless that is None. Return whether the manifest was replaced."
        if kill_step is None:
            command()
            return True
        states = record_kill_states(command, INDEX, CACHE)
        state = states[kill_step % len(states)]
        restore_files(state, INDEX, CACHE)
        return state.get(INDEX / "fred.json") == states[-1][INDEX / "fred.json"]

    def change_file(self, work_id, change):
        self.readable_ids.discard(work_id)
        if change == "edit":
            self.write_image(work_id)
        elif change == "delete":
            Path("images", f"{work_id}.png").unlink(missing_ok=True)
        else:
            Path("images", f"{work_id}.png").write_bytes(b"\x89PNG")

    def run_index(self, pass_catalog, kill_step):
        # A removal that was killed before it finished may still take effect when the manifest is lost.
        tombstones = read_tombstones(INDEX)
        self.removed_artists |= {name for name in self.requested_artists if is_removed_name(name, tombstones)}
        catalog = CATALOG if self.has_catalog and (pass_catalog or self.needs_catalog) else None
        if self.run(lambda: build_index(Path("images"), INDEX, catalog, encoder="toy", precision="float32"), kill_step):
            self.indexed_ids, self.needs_catalog = self.exclude_removed(self.readable_ids), False
            if kill_step is None or not self.is_damage_minor():
                self.damaged_path = None

    def is_damage_minor(self):
        return self.damaged_path in (None, INDEX / REMOVALS_NAME)

    def run_add(self, artist, kill_step):
        work_ids = [self.create_work(PERMANENT_ARTIST), self.create_work(artist)]
        paths = [Path("images", f"{work_id}.png") for work_id in work_ids]
        rows = pd.read_csv(CATALOG)
        if not self.has_catalog:
            rows = rows.tail(2).assign(id=work_ids, title=[path.stem for path in paths])
        if self.run(lambda: Fred.load(INDEX).add(paths, work_ids, rows).save(INDEX), kill_step):
            self.indexed_ids |= self.exclude_removed(work_ids)

    def run_remove(self, artist, kill_step):
        is_in_graph = f"artist:{artist.lower()}" in (Fred.load(INDEX).index.graph or ())
        if not (is_in_graph or artist in self.removed_artists):  # all their files were deleted
            with pytest.raises(ValueError, match="no artist|no nodes|no graph"):
                remove_from_index(INDEX, [artist])
            self.assert_no_trace(artist)
            return
        self.requested_artists.add(artist)
        if self.run(lambda: remove_from_index(INDEX, [artist]), kill_step):
            self.removed_artists.add(artist)
            self.indexed_ids = self.exclude_removed(self.indexed_ids)

    def damage_file(self, pattern, is_deleted):
        (path,) = INDEX.glob(pattern)
        path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
        if is_deleted:
            path.unlink()
        self.damaged_path, self.needs_catalog = path, True

    def check_index_and_cache(self):
        if not self.is_damage_minor():
            with pytest.raises(CorruptStoreError):
                Fred.load(INDEX)
            return
        assert set(Fred.load(INDEX).index.samples.ids) == self.indexed_ids
        for artist in self.removed_artists:
            self.assert_no_trace(artist)

    def assert_no_trace(self, artist):
        content = b"".join(read_files(INDEX, CACHE).values())
        assert artist.lower().encode() not in content.lower()
        for owner, thumbnail in self.thumbnails:
            if owner == artist:  # two pieces, since SQLite may split one across pages
                assert thumbnail[-100:-50] not in content and thumbnail[-50:] not in content

    def check_report(self):
        result = Fred.load(INDEX).attribute([Image.new("RGB", (48, 48), "red")])
        report = result.report("report.html").read_text("utf-8").lower()
        assert PERMANENT_ARTIST.lower() in report
        assert not [artist for artist in self.removed_artists if artist.lower() in report]

    def run_random_step(self, rng):
        "Change the files of one artist, and then run one command or damage the index."
        artist = rng.choice(ARTISTS)
        work_ids = [work_id for work_id, owner in self.artist_by_id.items() if owner == artist]
        if rng.random() < 0.3:
            self.create_work(artist)
        for work_id in rng.sample(work_ids, rng.randint(0, 2)):
            self.change_file(work_id, rng.choice(["edit", "delete", "truncate"]))
        kill_step = rng.choice([None, rng.randrange(100)])
        action = rng.choice(["index", "index", "add", "remove", "remove", "damage"])
        if action == "damage" and self.damaged_path is None:
            self.damage_file(rng.choice(["fred.json", REMOVALS_NAME, "*/graph.json", "*/0.npy"]), rng.random() < 0.3)
        elif action == "add" and self.is_damage_minor():
            self.run_add(artist, kill_step)
        elif action == "remove" and self.is_damage_minor():
            self.run_remove(artist, kill_step)
        else:
            self.run_index(rng.random() < 0.5, kill_step)


SEEDS = [*range(4), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(4, 40))]


@pytest.mark.parametrize("seed", SEEDS)
def test_no_sequence_keeps_a_removed_artist_or_loses_another(tmp_path, monkeypatch, network, seed):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("os.fsync", lambda descriptor: None)  # a kill loses no page cache, and this halves the time
    machine, rng = OptOutMachine(has_catalog=seed % 2 == 0), random.Random(seed)
    for _ in range(14):
        machine.run_random_step(rng)
        machine.check_index_and_cache()
    machine.run_index(pass_catalog=False, kill_step=None)
    machine.check_index_and_cache()
    machine.check_report()
