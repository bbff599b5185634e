"Copy detection and deduplication, for images and for embeddings."

from dataclasses import replace
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageDraw, ImageOps

from fred_nb.art import copy_detection
from fred_nb.art.copy_detection import KeypointCopyDetector
from fred_nb.art.encoding import compute_layout, encode_thumbnail
from fred_nb.art.synthetic import render_work
from fred_nb.attribution.duplicates import EMPTY_COPY_STATE, EmbeddingCopyDetector
from fred_nb.attribution.samples import Samples
from fred_nb.experiments.copy_detection import DOCUMENT_GENERATORS, EDITS, make_collage
from fred_nb.plumbing.arrays import normalize_rows, order_by_content_hash

COPY_TABLE_COLUMNS = ["target", "sample", "inliers", "area", "mirrored", "in_target", "in_sample"]
KEYPOINT_DETECTOR, EMBEDDING_DETECTOR = KeypointCopyDetector(), EmbeddingCopyDetector()


def make_image_samples(images):
    "Return samples with thumbnails, and with the layout in place of an encoder's features."
    thumbnails = [np.frombuffer(encode_thumbnail(image), np.uint8) for image in images]
    features = normalize_rows([compute_layout(image) for image in images])
    return Samples(pd.RangeIndex(len(images)), {"features": features}, thumbnails)


def make_vector_samples(*matrices):
    "Return samples whose features are the rows of `matrices`."
    return Samples.from_views({"features": np.vstack(matrices)})


def fit_detector(corpus, detector=KEYPOINT_DETECTOR, previous_state=EMPTY_COPY_STATE):
    "Return the detector's state, with read-only arrays as in a loaded index."
    state = detector.fit(corpus, order_by_content_hash(corpus.views["features"]), previous_state)
    for array in state.values():
        array.flags.writeable = False
    return state


def find_copies(corpus, targets, detector=KEYPOINT_DETECTOR, sources=()):
    "Return the copy table, with each target's three nearest samples as candidates."
    candidate_indices = np.argsort(-targets.views["features"] @ corpus.views["features"].T)[:, :3]
    return detector.find_copies(fit_detector(corpus, detector), corpus, targets, candidate_indices, sources)


def find_image_copies(works, targets):
    "Return the copy table for two lists of PIL images."
    return find_copies(make_image_samples(works), make_image_samples(targets), sources=targets)


def list_pairs(copies):
    "Return the (target, sample) pairs of a copy table."
    return list(zip(copies["target"], copies["sample"], strict=True))


def assert_same_partition(actual_labels, expected_labels):
    "Assert that two labelings group the same samples, however the groups are numbered."
    np.testing.assert_array_equal(pd.factorize(actual_labels)[0], pd.factorize(expected_labels)[0])


def spy_on(monkeypatch, function_name):
    "Return a mock that records the calls of a function in `copy_detection`, and forwards them."
    spy = Mock(wraps=getattr(copy_detection, function_name))
    monkeypatch.setattr(copy_detection, function_name, spy)
    return spy


@pytest.fixture(scope="module")
def paintings():
    return [render_work(artist, number, seed=0) for artist in ("facet", "block", "dapple") for number in range(2)]


def test_find_copies_finds_every_edit_in_a_corpus_of_one(paintings):
    rng = np.random.default_rng(0)
    edited = [edit(paintings[0], paintings[3], rng) for edit in EDITS.values()]
    copies = find_image_copies(paintings[:1], [*edited, paintings[1]])
    assert list_pairs(copies) == [(target_index, 0) for target_index in range(len(EDITS))]
    assert list(copies["mirrored"]) == [edit_name == "mirrored" for edit_name in EDITS]


def test_find_copies_lists_each_work_of_a_collage_by_inlier_count(paintings):
    copies = find_image_copies(paintings, [make_collage(paintings[:4])])
    assert sorted(copies["sample"]) == [0, 1, 2, 3]
    assert copies["inliers"].is_monotonic_decreasing


def test_find_copies_locates_a_mirrored_crop_in_a_wide_work(paintings):
    wide_work = Image.new("RGB", (1600, 800))
    for index, painting in enumerate(paintings[:2]):
        wide_work.paste(painting.resize((800, 800)), (800 * index, 0))
    target = ImageOps.mirror(wide_work.crop((400, 200, 1000, 800)))
    (copy,) = find_image_copies([wide_work], [target]).itertuples()
    assert copy.mirrored
    assert copy.area == pytest.approx(1, abs=0.01)
    bounds = [np.min(copy.in_sample, axis=0), np.max(copy.in_sample, axis=0)]
    np.testing.assert_allclose(bounds, [[0.25, 0.25], [0.625, 1]], atol=0.01)


@pytest.mark.parametrize("document_type", DOCUMENT_GENERATORS)
@pytest.mark.parametrize("design", range(3))
def test_documents_of_one_design_are_neither_copies_nor_duplicates(document_type, design):
    rng = np.random.default_rng(design)
    documents = [DOCUMENT_GENERATORS[document_type](rng, design) for _ in range(4)]
    copies = find_image_copies(documents[:2], documents[2:])
    assert copies.empty
    assert list(copies) == COPY_TABLE_COLUMNS
    assert list(fit_detector(make_image_samples(documents[:2]))["duplicates"]) == [0, 1]


@pytest.mark.parametrize("document_type", ["forms", "book pages", "logos"])
def test_find_copies_finds_a_resized_document(document_type):
    rng = np.random.default_rng(0)
    documents = [DOCUMENT_GENERATORS[document_type](rng, 0) for _ in range(3)]
    assert list_pairs(find_image_copies(documents, [documents[1].reduce(2)])) == [(0, 1)]


@pytest.mark.parametrize("offset, size", [(80, 96), (10, 110)], ids=["frame", "mock-up"])
def test_find_copies_ignores_a_shared_template(paintings, offset, size):
    def paste_into_template(painting):
        template = paintings[0].resize((256, 256))
        template.paste(painting.resize((size, size)), (offset, offset))
        return template

    *works, unrelated = [paste_into_template(painting) for painting in paintings[1:]]
    assert list_pairs(find_image_copies(works, [unrelated, works[2].reduce(2)])) == [(1, 2)]


def test_find_copies_matches_color_bands_without_keypoints():
    def draw_bands(*colors):
        image = Image.new("RGB", (300, 300))
        for top, color in zip((0, 90, 210), colors, strict=True):
            ImageDraw.Draw(image).rectangle((0, top, 300, 300), color)
        return image

    flag = draw_bands("navy", "gold", "red")
    copies = find_image_copies([flag], [flag.reduce(2), draw_bands("black", "white", "green")])
    assert list_pairs(copies) == [(0, 0)]
    assert list(copies["inliers"]) == [0]


@pytest.mark.parametrize("size", [(1, 1), (3, 900), (900, 2), (40, 40)])
def test_find_copies_matches_a_blank_image_only_by_checksum(size, paintings):
    blank = Image.new("RGB", size, "white")
    assert find_image_copies([blank], [blank, paintings[0]]).empty
    assert find_image_copies(paintings[:1], [blank]).empty
    samples = replace(make_image_samples([blank]), checksums=["a"])
    assert list_pairs(find_copies(samples, samples, sources=[blank])) == [(0, 0)]


def test_fit_groups_edited_duplicates_in_any_order_but_not_a_collage(paintings):
    rng, original = np.random.default_rng(0), paintings[0]
    edit_names = "tilted", "mirrored", "recoloured", "cropped to a quarter"
    duplicates = [EDITS[edit_name](original, original, rng) for edit_name in edit_names]
    matted = ImageOps.expand(original, original.width // 4, "white")
    duplicates += [original, original.rotate(90), original.rotate(180), matted]
    corpus = make_image_samples([*paintings[:4], make_collage(paintings[:4]), *duplicates])
    expected_labels = np.r_[range(5), [0] * len(duplicates)]
    for order in np.arange(len(corpus)), rng.permutation(len(corpus)):
        assert_same_partition(fit_detector(corpus.take(order))["duplicates"], expected_labels[order])

    one_group = corpus.take(np.flatnonzero(expected_labels == 0))
    assert len(find_copies(one_group, make_image_samples([original]), sources=[original])) == 1


def test_fit_needs_about_one_comparison_per_duplicate(paintings, monkeypatch):
    crop_search = spy_on(monkeypatch, "match_by_crop_search")
    original = paintings[0].resize((100, 100))
    brightened = [original.point(lambda level, offset=offset: level + offset) for offset in range(30)]
    assert not fit_detector(make_image_samples(brightened))["duplicates"].any()
    assert 0 < crop_search.call_count < 35


def test_refit_reuses_keypoints_and_keeps_nothing_of_removed_works(paintings, monkeypatch):
    corpus = make_image_samples(paintings)
    previous_state, subset = fit_detector(corpus), corpus.take(np.array([4, 1, 2]))
    expected_state = fit_detector(subset)
    detect_keypoints = spy_on(monkeypatch, "detect_keypoints")
    np.testing.assert_equal(fit_detector(subset, previous_state=previous_state), expected_state)
    detect_keypoints.assert_not_called()


@pytest.mark.parametrize("edit_name", ["tilted", "mirrored", "cropped to a quarter", "recoloured"])
def test_refit_queries_only_new_works_and_finds_the_groups_of_a_fresh_fit(paintings, monkeypatch, edit_name):
    previous_works = [*paintings, paintings[1].rotate(90), paintings[2]]
    previous_state = fit_detector(make_image_samples(previous_works))
    new_work = EDITS[edit_name](paintings[0], paintings[0], np.random.default_rng(0))
    corpus = make_image_samples([new_work, *previous_works])
    fresh_state = fit_detector(corpus)

    search = spy_on(monkeypatch, "_find_duplicate_candidates")
    state = fit_detector(corpus, previous_state=previous_state)
    queried_indices = {index for call in search.call_args_list for index in call.args[-1]}
    assert state["duplicates"].tolist() == fresh_state["duplicates"].tolist() == [0, 0, 1, 2, 3, 4, 5, 1, 2]
    assert queried_indices <= {0, 1}
    np.testing.assert_array_equal(state["centres"], previous_state["centres"])

    targets = [new_work, paintings[4].rotate(180)]
    wrong_candidates = np.full((2, 1), 4)  # so only the inverted file can find the copies
    copies = KEYPOINT_DETECTOR.find_copies(state, corpus, make_image_samples(targets), wrong_candidates, targets)
    assert state["duplicates"][copies["sample"]].tolist() == [0, 4]


def test_refit_rebuilds_the_inverted_file_when_the_corpus_doubles(paintings):
    corpus = make_image_samples(paintings)
    previous_state = fit_detector(corpus.take(np.arange(3)))
    np.testing.assert_equal(fit_detector(corpus, previous_state=previous_state), fit_detector(corpus))


@given(st.integers(0, 100), st.integers(1, 5), st.sampled_from([0, 0.01, 0.04]), st.sampled_from([20, 300]))
def test_embedding_detector_separates_duplicates_from_a_tight_cluster(seed, repeat_count, noise_std, cluster_size):
    rng = np.random.default_rng(seed)
    works, cluster_center = rng.normal(size=(60, 48)), rng.normal(size=48)
    repeated_works = np.tile(works, (repeat_count, 1)) + noise_std * rng.normal(size=(60 * repeat_count, 48))
    cluster = cluster_center + 0.04 * rng.normal(size=(cluster_size + 5, 48))
    corpus = make_vector_samples(repeated_works, cluster[5:])
    # Five copies of works, five new cluster members, the corpus's first cluster member, and five unrelated vectors.
    targets = make_vector_samples(works[:5] + 0.04 * rng.normal(size=(5, 48)), cluster[:6], rng.normal(size=(5, 48)))

    copies = find_copies(corpus, targets, EMBEDDING_DETECTOR)
    assert list(copies["target"]) == [0, 1, 2, 3, 4, 10]
    assert list(copies["sample"][:5] % 60) == [0, 1, 2, 3, 4]
    assert copies["sample"][5] == len(repeated_works)

    expected_labels = np.r_[np.tile(range(60), repeat_count), 60 + np.arange(cluster_size)]
    for order in np.arange(len(corpus)), rng.permutation(len(corpus)):
        labels = fit_detector(corpus.take(order), EMBEDDING_DETECTOR)["duplicates"]
        assert_same_partition(labels, expected_labels[order])


def test_embedding_detector_handles_a_corpus_of_one():
    corpus = make_vector_samples(np.ones(32))
    targets = make_vector_samples(np.ones(32) + np.eye(32)[0] / 10, np.arange(32))
    assert list_pairs(find_copies(corpus, targets, EMBEDDING_DETECTOR)) == [(0, 0)]
    assert list(find_copies(corpus, make_vector_samples(-np.ones(32)), EMBEDDING_DETECTOR)) == COPY_TABLE_COLUMNS


@pytest.mark.parametrize("dimension_count", [2, 3, 8])
def test_embedding_detector_has_few_false_positives_in_low_dimensions(dimension_count):
    rng = np.random.default_rng(0)
    corpus = make_vector_samples(rng.normal(size=(20 * dimension_count, dimension_count)))
    targets = make_vector_samples(rng.normal(size=(500, dimension_count)))
    assert len(find_copies(corpus, targets, EMBEDDING_DETECTOR)) <= 20
