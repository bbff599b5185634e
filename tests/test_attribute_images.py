"Attribution of images from end to end: the cache, the command line, and real paintings."

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fred_nb import Fred, art_graph
from fred_nb.art import encoding
from fred_nb.art.encoding import Encoder, encode_images
from fred_nb.art.images import find_images, open_image
from fred_nb.cli import main
from fred_nb.evaluation.benchmark import load_benchmark
from fred_nb.experiments.copy_detection import EDITS


def encode_pixels(images):
    "Return each image's pixels at 3 × 3 as its features."
    return np.array([np.asarray(image.resize((3, 3))).ravel() for image in images], np.float32)


def run_cli(*arguments):
    "Return the exit code of `fred` with these arguments."
    with pytest.raises(SystemExit) as exit_info:
        main([str(argument) for argument in arguments])
    return exit_info.value.code


@pytest.fixture
def directory(tmp_path):
    'Return a directory of forty synthetic images: even numbers by the artist "a", and odd numbers by "b".'
    rng = np.random.default_rng(0)
    for number in range(40):
        path = tmp_path / "images" / "ab"[number % 2] / f"{number:02}.png"
        path.parent.mkdir(exist_ok=True, parents=True)
        Image.fromarray(rng.integers(256, size=(12, 12, 3), dtype=np.uint8)).resize((64, 64)).save(path)
    return tmp_path / "images"


def test_cache_is_keyed_by_content_model_precision_and_preprocessing(directory, network, monkeypatch):
    def count_cache_misses(encoder):
        previous_count = network.image_count
        encode_images(find_images(directory), encoder)
        return network.image_count - previous_count

    assert count_cache_misses(Encoder("first", "float32")) == 40
    (directory / "a/00.png").rename(directory / "renamed.png")
    assert count_cache_misses(Encoder("first", "float32")) == 0
    Image.new("RGB", (9, 9), "red").save(directory / "renamed.png")
    assert count_cache_misses(Encoder("first", "float32")) == 1
    assert count_cache_misses(Encoder("first", "bfloat16")) == 40
    assert count_cache_misses(Encoder("second", "float32")) == 40
    monkeypatch.setattr(encoding, "PREPROCESSING_VERSION", -1)
    assert count_cache_misses(Encoder("first", "float32")) == 40


def test_fit_resumes_after_an_interrupt(directory, network, monkeypatch):
    monkeypatch.setattr(encoding, "MAX_TORCH_WORKERS", 1)
    network.interrupt_at = 32
    with pytest.raises(KeyboardInterrupt):
        Fred(encoder="fake").fit(directory)
    network.interrupt_at = None
    assert len(Fred(encoder="fake").fit(directory).index.samples) == network.image_count == 40


def test_fit_reports_a_damaged_file_and_keeps_the_other_scores(directory):
    expected_scores = Fred(encoder=encode_pixels).fit(directory).attribute(directory / "b/39.png").scores
    (directory / "a/01.png").write_bytes((directory / "a/00.png").read_bytes()[:200])
    with pytest.warns(UserWarning, match="a/01: damaged"):
        fred = Fred(encoder=encode_pixels).fit(directory)
    assert fred.attribute(directory / "b/39.png").scores.equals(expected_scores)


def test_load_rejects_another_encoder_function_of_the_same_width(directory, tmp_path):
    Fred(encoder=encode_pixels).fit(directory).save(tmp_path / "index")
    for other_encoder in None, "resnet18", lambda images: encode_pixels(images)[:, ::-1]:
        with pytest.raises(ValueError, match="same function"):
            Fred.load(tmp_path / "index", encoder=other_encoder)


def test_attribute_scores_do_not_depend_on_the_target_id(directory):
    fred, targets = Fred(encoder=encode_pixels).fit(directory), [directory / "b/39.png"]
    scores_with_corpus_id = fred.attribute(targets, ids=["a/00"]).scores
    np.testing.assert_array_equal(scores_with_corpus_id, fred.attribute(targets, ids=["x"]).scores)


def test_attribute_groups_recompressed_duplicates_and_ranks_them_first(directory):
    original = open_image(directory / "a/00.png")
    original.save(directory / "b/recompressed.jpg", quality=90)
    result = Fred(encoder=encode_pixels).fit(directory).attribute([original.reduce(2)])
    assert set(result.top(2)["sample"]) == {"a/00", "b/recompressed"}
    assert np.bincount(result.query.index.duplicates).tolist().count(2) == 1


def test_add_does_not_give_an_image_the_catalog_row_of_another_with_its_name(directory, tmp_path):
    graph = art_graph(pd.DataFrame({"file": ["a/00.png"], "artist": ["Ada"]}))
    fred = Fred(encoder=encode_pixels).fit(directory, graph)
    Image.new("RGB", (9, 9), "red").save(tmp_path / "00.png")
    assert fred.add([tmp_path / "00.png"]).attribute(tmp_path / "00.png").credit("00")["artist"] == ""


def test_cli_takes_artists_from_directories_and_reindexes_added_files(directory, network, tmp_path):
    target = shutil.move(directory / "b/39.png", tmp_path)
    for expected_verdict in "no notable match", "near copy":
        assert run_cli("index", directory, "-o", tmp_path / "index", "--encoder", "fake") == 0
        assert run_cli("attribute", tmp_path / "index", target, "-o", tmp_path / "out", "--top", 3) == 0
        table = pd.read_csv(tmp_path / "out/attribution.csv")
        assert (len(table), table["verdict"][0]) == (3, expected_verdict)
        shutil.copy(target, directory / "b")
    assert (table["sample"][0], table["artist"][0], network.image_count) == ("b/39", "b", 40)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("index images -o images", "images is not a FrED index"),
        ("index images --catalogue absent.csv -o index", "absent.csv"),
        ("index images --recipe best -o index", "no recipe 'best'"),
        ("index images --catalogue other.csv -o index", "No catalogue row matches"),
        ("attribute images images/a -o out", "lies inside"),
        ("attribute images absent -o out", "no directory or file absent"),
        ("attribute images images -o other.csv", "other.csv is a file"),
    ],
)
def test_cli_reports_invalid_arguments_before_encoding(directory, network, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(directory.parent)
    pd.DataFrame({"file": ["x.jpg"], "artist": ["Ada"]}).to_csv("other.csv", index=False)
    assert run_cli(*arguments.split()) == 1
    error_output = capsys.readouterr().err
    assert message in error_output
    assert len(error_output.splitlines()) <= 2
    assert network.image_count == 0


def load_paintings(data):
    "Return the paths of the real paintings by id, and their graph."
    tables = (data / "paintings" / name for name in ("paintings.csv", "artists.csv", "artist_relations.csv"))
    return find_images(data / "paintings/images"), art_graph(*tables)


def test_attribute_assigns_real_copies_and_imitations_to_their_artists(data):
    images, graph = load_paintings(data)
    works = pd.read_csv(data / "paintings/paintings.csv", dtype=str).set_index("id")
    outputs = pd.read_csv(data / "generators/prompted.csv").query("split == 'test' and generator == 'sd14'")
    work_counts = works["artist"].value_counts()
    artists = sorted(set(outputs["artist"]) & set(work_counts.index[work_counts >= 10]))[:6]
    works = works[works["artist"].isin(artists)].groupby("artist").head(10)
    outputs = outputs[outputs["artist"].isin(artists)].groupby("artist").head(4)
    fred = Fred().fit([images[work_id] for work_id in works.index], graph)

    rng, background = np.random.default_rng(0), Image.new("RGB", (64, 64), "grey")
    copies = {
        work_id: edit(open_image(images[work_id]), background, rng)
        for work_id, edit in zip(works.index, EDITS.values(), strict=False)
    }
    result = fred.attribute(copies)
    assert result.top(1)["sample"].tolist() == result.copies["sample"].tolist() == list(copies)
    assert result.by("artist", top=1)["artist"].tolist() == works["artist"][list(copies)].tolist()

    result = fred.attribute([data / "generators" / file for file in outputs["file"]])
    assert result.copies.empty
    accuracy = np.mean(result.by("artist", top=1)["artist"].to_numpy() == outputs["artist"].to_numpy())
    assert accuracy > 2 / 6  # twice chance


@pytest.mark.slow
@pytest.mark.parametrize(
    ("recipe", "min_lds", "max_lds"),
    [("paper", 16.2, 20.2), ("latent", 15.4, 19.4), ("domain", 17.9, 21.9), ("default", 22, 100)],
)
def test_recipes_reach_their_lds_on_the_reference_benchmark(data, require_data, recipe, min_lds, max_lds):
    images, graph = load_paintings(data)
    benchmark = load_benchmark(require_data("lds/semantic.npz"))
    fred = Fred(recipe).fit([images[work_id] for work_id in benchmark.samples], graph)
    result = fred.attribute([images[target_id] for target_id in benchmark.of("validation").ids])
    assert min_lds < benchmark.score(result.scores, split="all").mean < max_lds
