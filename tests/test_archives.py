"Images in zip, tar and Parquet files, and as bytes."

import gc
import io
import json
import tarfile
import tempfile
import zipfile

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from fred_nb import Fred, art_graph
from fred_nb.art import archives
from fred_nb.art.catalog import folder_graph
from fred_nb.art.image_collection import collect_images


def encode_png(seed):
    buffer = io.BytesIO()
    Image.fromarray(np.random.default_rng(seed).integers(256, size=(12, 12, 3), dtype=np.uint8)).save(buffer, "PNG")
    return buffer.getvalue()


def write_zip(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def write_tar(path, members, mode="w"):
    with tarfile.open(path, mode) as archive:
        for name, content in members.items():
            header = tarfile.TarInfo(name)
            header.size = len(content)
            archive.addfile(header, io.BytesIO(content))
    return path


WORKS = {f"{artist}/{seed}.png": encode_png(seed) for seed, artist in enumerate(["Ada Vale", "Bo Kim"] * 3)}


@pytest.fixture
def fred(network, tmp_path):
    archive_path = write_zip(tmp_path / "works.zip", WORKS)
    return Fred(encoder="fake").fit(archive_path, folder_graph(archive_path))


def test_attribute_reads_every_archive_of_a_directory_with_its_prompts(fred, tmp_path):
    directory = tmp_path / "outputs"
    write_zip(directory / "a.ZIP", {"x/1.png": encode_png(10), "x/1.txt": b"zip prompt", "__MACOSX/x/._1.png": b"?"})
    shard = {"./1.png": encode_png(11), "./1.json": json.dumps({"caption": "tar prompt"}).encode()}
    write_tar(directory / "b.tar.gz", shard, "w:gz")
    rows = {"id": [7], "jpg": [encode_png(12)], "prompt": ["table prompt"]}
    pd.DataFrame(rows).to_parquet(directory / "c.parquet")
    pd.DataFrame({"id": [1]}).to_parquet(directory / "b.parquet")
    (directory / "loose.png").write_bytes(encode_png(13))
    (directory / "d.7z").write_bytes(b"7z")

    with pytest.warns(UserWarning, match=r"Passed over 2 file.*1 × \.parquet, 1 × \.7z"):
        result = fred.attribute(directory)
    assert result.targets.tolist() == ["loose", "a.ZIP/x/1", "b.tar.gz/1", "c.parquet/7"]
    assert list(result.prompts.values()) == ["zip prompt", "tar prompt", "table prompt"]
    assert result.skipped == {}


@pytest.mark.parametrize(
    "convert",
    [list, iter, lambda images: map(io.BytesIO, images), lambda images: [{"bytes": image} for image in images]],
)
def test_attribute_gives_bytes_the_scores_of_their_files(fred, tmp_path, convert):
    images = [encode_png(20), encode_png(21)]
    expected = fred.attribute(write_tar(tmp_path / "outputs.tar", {"0.png": images[0], "1.png": images[1]}))
    assert fred.attribute(convert(images)).scores.identical(expected.scores)
    assert fred.attribute(images[0]).targets.tolist() == ["0"]


def test_fit_joins_bytes_to_the_catalog_by_key_and_numbers_added_ones(network):
    catalog = pd.DataFrame({"file": ["1.png", "0.png"], "title": ["one", "zero"], "artist": ["Ada", "Bo"]})
    fred = Fred(encoder="fake").fit({"1": encode_png(1), "0": encode_png(0)}, art_graph(catalog))
    result = fred.add([encode_png(2)]).attribute(encode_png(0))
    assert [result.credit(sample)["title"] for sample in ("0", "1", "2")] == ["zero", "one", ""]


def test_custom_encoder_still_takes_bytes_as_objects():
    fred = Fred(encoder=lambda sounds: [list(sound) for sound in sounds]).fit([b"\1\0", b"\0\1"])
    assert fred.attribute([b"\0\2"]).top(1)["sample"].tolist() == ["1"]


def test_folder_graph_takes_no_shard_for_an_artist(network, tmp_path):
    for artist, seed in ("Ada", 0), ("Bo", 2):
        write_zip(tmp_path / "works" / artist / "shard.zip", {"a.png": encode_png(seed), "b.png": encode_png(seed + 1)})
        write_zip(tmp_path / "shards" / f"{artist}-00.zip", {"a.png": encode_png(seed)})
    result = Fred(encoder="fake").fit(tmp_path / "works", folder_graph(tmp_path / "works")).attribute(encode_png(0))
    assert [result.credit(sample)["artist"] for sample in result.samples] == ["Ada", "Ada", "Bo", "Bo"]
    assert folder_graph(tmp_path / "shards") is None


def test_attribute_reports_damaged_archives_and_keeps_what_is_readable(fred, tmp_path):
    directory = tmp_path / "outputs"
    write_zip(directory / "nested.zip", {"inner.zip": b"PK", "../escape.png": encode_png(30)})
    truncated_path = write_tar(directory / "cut.tar", {"a.png": encode_png(31), "b.png": encode_png(32) * 20})
    truncated_path.write_bytes(truncated_path.read_bytes()[:4000])
    (directory / "broken.parquet").write_bytes(b"PAR1")

    with pytest.warns(UserWarning, match="cannot be read"), pytest.warns(UserWarning, match="nested.zip/inner.zip"):
        result = fred.attribute(directory)
    assert result.targets.tolist() == ["cut.tar/a"]
    assert set(result.skipped) == {"broken.parquet", "cut.tar/b.png", "cut.tar", "nested.zip/../escape.png"}
    with pytest.raises(ValueError, match="no images in .*broken.parquet cannot be read"):
        fred.attribute(directory / "broken.parquet")


def test_unpack_archive_does_not_follow_links(tmp_path):
    (tmp_path / "private.png").write_bytes(encode_png(0))
    with tarfile.open(tmp_path / "links.tar", "w") as archive:
        header = tarfile.TarInfo("link.png")
        header.type, header.linkname = tarfile.SYMTYPE, str(tmp_path / "private.png")
        archive.addfile(header)
    assert archives.unpack_archive(tmp_path / "links.tar", tmp_path / "out") == {"link.png": "it is a link or a device"}
    assert not any((tmp_path / "out").iterdir())


@given(st.lists(st.sampled_from(["..", "/", "\\", "a", "A", ".", "C:", ".png"]), min_size=1, max_size=6).map("".join))
def test_unpack_archive_writes_a_member_inside_its_directory_or_reports_it(tmp_path_factory, name):
    root = tmp_path_factory.mktemp("members")
    directory = root / "a/b/c/out"
    skip_reasons = archives.unpack_archive(write_tar(root / "x.tar", {name: b"content"}), directory)
    written_paths = [path for path in root.rglob("*") if path.is_file() and path.name != "x.tar"]
    assert all(path.is_relative_to(directory) for path in written_paths)
    assert len(written_paths) + len(skip_reasons) == 1


@pytest.mark.parametrize("file_name", ["zeros.zip", "zeros.parquet"])
def test_collect_images_refuses_an_archive_over_the_size_limit(monkeypatch, tmp_path, file_name):
    monkeypatch.setattr(archives, "MIN_UNPACKED_LIMIT", 2**20)
    write_zip(tmp_path / "zeros.zip", {"a.png": bytes(2**21)})
    pd.DataFrame({"image": [bytes(2**16)] * 64}).to_parquet(tmp_path / "zeros.parquet", compression="zstd")
    with pytest.raises(ValueError, match="more than its limit of 1 MiB"):
        collect_images(tmp_path / file_name)


def test_attribute_deletes_its_temporary_files(fred, monkeypatch, tmp_path):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    result = fred.attribute(write_zip(tmp_path / "outputs.zip", {"a.png": encode_png(40)}))
    gc.collect()
    assert not any((tmp_path / "temporary").iterdir())
    assert result.report(tmp_path / "report.html").exists()
