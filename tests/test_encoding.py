"Encoding: the cache never changes a result, and the int8 back end agrees with open_clip."

import sqlite3
import subprocess
import sys
from contextlib import closing

import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from torchvision.transforms import CenterCrop, InterpolationMode, Resize

from fred_nb import Fred
from fred_nb.art import encoding, quantization
from fred_nb.art.encoding import Encoder, compute_checksum, encode_images, has_onnxruntime
from fred_nb.art.images import find_images
from fred_nb.art.quantization import load_or_convert_model, quantize_weights
from fred_nb.attribution.serialization import INDEX_FORMAT, INDEX_VERSION
from fred_nb.plumbing.storage import read_store

NAMED_ENCODER = Encoder("mean color", "float32")
COLORS = {"a": "red", "b": "lime", "c": "blue"}
EXPECTED_FEATURES = np.eye(3).tolist()

requires_onnxruntime = pytest.mark.skipif(not has_onnxruntime(), reason="needs onnxruntime")


class MeanColorNetwork:
    "A network whose features are an image's mean color, multiplied by `gain`."

    size = 8

    def __init__(self):
        self.image_count = 0
        self.gain = 1

    def compute_feature_maps(self, images):
        self.image_count += len(images)
        mean_colors = [np.asarray(image).mean(axis=(0, 1), keepdims=True) for image in images]
        return {"features": self.gain * np.array(mean_colors)}


@pytest.fixture
def network(monkeypatch, tmp_path):
    "Return the `MeanColorNetwork` that replaces every named encoder's network, with an empty cache."
    mean_color_network = MeanColorNetwork()
    monkeypatch.setattr(Encoder, "load_network", lambda _: mean_color_network)
    monkeypatch.setenv("FRED_CACHE", str(tmp_path / "cache"))
    return mean_color_network


@pytest.fixture
def images(tmp_path):
    "Return the paths of a red, a green and a blue image, by id."
    for name, color in COLORS.items():
        Image.new("RGB", (16, 16), color).save(tmp_path / f"{name}.png")
    return find_images(tmp_path)


def encode_features(images):
    "Return the rounded features of `images` as nested lists."
    return encode_images(images, NAMED_ENCODER).views["features"].round(5).tolist()


def test_encode_images_rehashes_a_file_that_is_replaced_after_hashing(network, images, monkeypatch):
    replaced_path = images["a"].with_name("replaced.png")
    replaced_path.write_bytes(images["a"].read_bytes())

    def compute_checksum_then_replace(source):
        checksum = compute_checksum(source)
        if source == replaced_path:
            replaced_path.write_bytes(images["c"].read_bytes())
        return checksum

    monkeypatch.setattr(encoding, "compute_checksum", compute_checksum_then_replace)
    features = encode_features({"a": images["a"], "replaced": replaced_path, "b": images["b"]})
    assert features == [[1, 0, 0], [0, 0, 1], [0, 1, 0]]
    assert encode_features(images) == EXPECTED_FEATURES
    assert network.image_count == 3


def test_encode_images_does_not_cache_non_finite_vectors(network, images):
    network.gain = np.nan
    with pytest.raises(ValueError, match="NaN or infinity for a"):
        encode_images(images, NAMED_ENCODER)
    network.gain = 1
    assert encode_features(images) == EXPECTED_FEATURES


def test_encode_images_skips_zero_vectors(network, images):
    samples = encode_images(images | {"black": Image.new("RGB", (8, 8))}, NAMED_ENCODER)
    assert list(samples.ids) == list(COLORS)
    assert samples.skipped == {"black": "the encoder gave only zeros"}


@pytest.mark.parametrize("fault", ["no directory", "not a database", "read-only", "full"])
def test_encode_images_continues_without_a_faulty_cache(network, images, tmp_path, monkeypatch, fault):
    encode_features({"a": images["a"]})
    (cache_path,) = (tmp_path / "cache").iterdir()
    connect = sqlite3.connect

    def connect_without_writes(*arguments, **options):
        connection = connect(*arguments, **options)
        connection.execute("PRAGMA query_only = 1" if fault == "read-only" else "PRAGMA max_page_count = 1")
        return connection

    if fault == "no directory":
        monkeypatch.setenv("FRED_CACHE", str(cache_path / "below a file"))
    elif fault == "not a database":
        cache_path.write_bytes(b"?" * 5000)
    else:
        monkeypatch.setattr(sqlite3, "connect", connect_without_writes)
    with pytest.warns(UserWarning, match="Continuing without the cache"):
        assert encode_features(images) == EXPECTED_FEATURES
    is_cache_readable = fault in ("read-only", "full")
    assert network.image_count == (3 if is_cache_readable else 4)


@pytest.mark.filterwarnings("ignore:Continuing without")
def test_encode_images_is_unaffected_by_damage_anywhere_in_the_cache(network, images, tmp_path):
    expected = encode_images(images, NAMED_ENCODER)
    (cache_path,) = (tmp_path / "cache").iterdir()
    contents = cache_path.read_bytes()
    for start in range(0, len(contents), 1024):
        cache_path.write_bytes(contents[:start] + bytes(1024) + contents[start + 1024 :])
        assert encode_images(images, NAMED_ENCODER).equals(expected)


def test_encode_images_uses_cached_records_without_crcs(network, images, tmp_path):
    encode_features(images)
    (cache_path,) = (tmp_path / "cache").iterdir()
    with closing(sqlite3.connect(cache_path)) as connection:
        connection.execute("DROP TABLE crcs")
    assert encode_features(images) == EXPECTED_FEATURES
    assert network.image_count == 3


def test_encode_images_accepts_an_extreme_aspect_ratio():
    samples = encode_images({"strip": Image.new("RGB", (1, 200_000), "teal")}, Encoder(device="cpu"))
    assert samples.views["features"].any()


def test_load_or_convert_model_converts_again_only_if_the_file_is_damaged(tmp_path, monkeypatch):
    model, conversions = np.random.default_rng(0).bytes(300), []

    def convert_weights():
        conversions.append(model)
        return model

    monkeypatch.setattr(quantization, "_convert_weights", convert_weights)
    assert load_or_convert_model(tmp_path) == load_or_convert_model(tmp_path) == model
    assert len(conversions) == 1

    (model_path,) = tmp_path.iterdir()
    contents = model_path.read_bytes()
    for offset in range(len(contents)):
        truncated = contents[:offset]
        corrupted = truncated + bytes([contents[offset] ^ 255]) + contents[offset + 1 :]
        for damaged in truncated, corrupted:
            model_path.write_bytes(damaged)
            assert load_or_convert_model(tmp_path) == model
    assert load_or_convert_model(model_path / "below a file") == model


@requires_onnxruntime
def test_default_encoder_does_not_import_torch_and_disables_telemetry(images, tmp_path):
    # The target is random, so it is not in the cache and the network must run.
    program = f"""
import os, sys
os.environ.pop("ORT_DISABLE_TELEMETRY", None)
environments = []
def record_environment(event, arguments):
    if event == "import" and arguments[0] == "onnxruntime":
        environments.append(dict(os.environ))
sys.addaudithook(record_environment)
from PIL import Image
from fred_nb import Fred
paths = {[str(path) for path in images.values()]}
target = Image.frombytes("L", (30, 30), os.urandom(900))
Fred(device="cpu").fit(paths).attribute([target]).report({str(tmp_path / "report.html")!r})
assert "torch" not in sys.modules
assert environments[0]["ORT_DISABLE_TELEMETRY"] == "1"
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@pytest.mark.parametrize("settings", [{"model": "resnet50"}, {"device": "cuda"}])
def test_encoder_rejects_int8_for_other_models_and_devices(settings):
    with pytest.raises(ValueError, match="default encoder on a CPU"):
        Encoder(precision="int8", **settings)


def test_encoder_falls_back_to_pytorch_without_onnxruntime(monkeypatch):
    monkeypatch.setattr(encoding, "has_onnxruntime", lambda: False)
    assert Encoder(device="cpu").resolve_precision().precision in ("float32", "bfloat16")
    with pytest.raises(ValueError, match="needs onnxruntime"):
        Encoder(precision="int8")


@requires_onnxruntime
def test_index_stores_int8_vectors_losslessly_in_float16(images, tmp_path):
    fred = Fred(device="cpu").fit(images)
    fred.save(tmp_path / "index")
    assert read_store(tmp_path / "index", INDEX_FORMAT, INDEX_VERSION).arrays["views/texture"].dtype == np.float16
    loaded = Fred.load(tmp_path / "index", device="cpu")
    assert loaded.index.samples.equals(fred.index.samples)
    np.testing.assert_array_equal(loaded.attribute(images).scores, fred.attribute(images).scores)


@given(st.integers(1, 700), st.integers(1, 700))
def test_extract_patches_matches_open_clip_preprocessing(width, height):
    assume(max(width, height) < 20 * min(width, height))
    rng = np.random.default_rng(0)
    image = Image.fromarray(rng.integers(60, 200, (height, width, 3), dtype=np.uint8))
    expected = np.asarray(CenterCrop(224)(Resize(224, InterpolationMode.BICUBIC)(image)))
    actual = quantization._extract_patches(image).reshape(7, 7, 32, 32, 3).swapaxes(1, 2).reshape(224, 224, 3)
    assert np.abs(actual - expected.astype(int)).max() <= 2  # each of the two resampling passes rounds


@given(arrays(np.float32, (8, 3), elements=st.floats(-1e4, 1e4, width=32)))
def test_quantize_weights_is_accurate_and_never_overflows_int16(weights):
    int8_weights, scales = quantize_weights(weights)
    assert (np.abs(int8_weights * scales - weights) <= 0.501 * scales).all()
    even_weights, odd_weights = int8_weights[::2].astype(int), int8_weights[1::2].astype(int)
    for even_input, odd_input in (0, 255), (255, 0), (255, 255):
        assert np.abs(even_input * even_weights + odd_input * odd_weights).max() < 2**15
