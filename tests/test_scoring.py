"The core's fast paths equal the plain computation."

import json
import subprocess
import sys

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import rankdata

from fred_nb import embed_graph
from fred_nb.attribution import similarity
from fred_nb.attribution.similarity import WhitenedCosine
from fred_nb.core import Attribution, Block, Evidence, Schedule, ranks, train_heads
from fred_nb.core.evidence import RESERVED_COLUMNS
from fred_nb.core.recipe import Recipe
from fred_nb.core.scoring import RankBoost
from fred_nb.experiments.speed_core import compute_link_auc, hold_out_edges
from fred_nb.plumbing.arrays import normalize_rows, top_k_indices

seeds = st.integers(0, 10**6)


class DifferenceFusion:
    "A fusion rule that is not monotonic, and gives a score to excluded pairs."

    def combine(self, latent_scores, domain_scores):
        return np.nan_to_num(latent_scores) - np.nan_to_num(domain_scores)


@given(seeds, st.integers(1, 3000), st.integers(1, 50), st.sampled_from([3, 10**6]))
def test_top_k_indices_equal_full_sort(seed, column_count, k, level_count):
    rows = np.random.default_rng(seed).integers(level_count, size=(3, column_count)).astype(float)
    k = min(k, column_count)
    indices = top_k_indices(rows, k)
    assert all(len(set(row)) == k for row in indices)
    np.testing.assert_array_equal(np.sort(np.take_along_axis(rows, indices, 1)), np.sort(rows)[:, -k:])


@given(seeds)
def test_ranks_equal_scipy_rankdata(seed):
    rows = np.random.default_rng(seed).choice([np.nan, -np.inf, -1, 0, 0.5, 2, np.inf], size=(4, 9))
    np.testing.assert_array_equal(ranks(rows), rankdata(-rows, "min", axis=1, nan_policy="omit"))


@given(
    seed=seeds,
    sample_count=st.integers(1, 1500),
    k=st.integers(1, 40),
    options=st.sampled_from(
        [
            {"recipe": Recipe()},
            {"recipe": Recipe(boost_weight=50, boost_offset=100)},
            {"recipe": Recipe(fusion="rrf")},
            {"recipe": Recipe(fusion="latent")},
            {"fusion": DifferenceFusion()},
        ]
    ),
    level_count=st.sampled_from([5, 10**6]),
    missing_fraction=st.floats(0, 1),
    shift=st.floats(-1, 0),
    is_filtered=st.booleans(),
)
def test_best_equals_full_sort(seed, sample_count, k, options, level_count, missing_fraction, shift, is_filtered):
    "With ties, negative scores, samples outside the graph, excluded pairs, and a filter."
    rng, shape = np.random.default_rng(seed), (3, sample_count)
    latent, domain = (rng.integers(level_count, size=shape) / level_count + shift for _ in range(2))
    domain[:, rng.random(sample_count) < missing_fraction] = -np.inf
    allowed = rng.random(shape) < 0.9
    keep = rng.random(sample_count) < 0.5 if is_filtered else None
    evidence = Evidence(
        shape, lambda rows: Block(latent[rows].copy(), domain[rows].copy()).only(allowed[rows]), keep=keep, **options
    )

    dense = np.vstack(list(evidence.fused(slice(0, 3))))
    matches = evidence.best(slice(0, 3), k)
    assert np.isnan(dense[~allowed]).all()
    assert not matches.duplicated(["target", "sample"]).any()
    np.testing.assert_allclose(matches["score"], dense[matches["target"], matches["sample"]], rtol=1e-6)
    np.testing.assert_array_equal(matches["latent"], latent[matches["target"], matches["sample"]])
    for target, row in enumerate(dense):
        expected = np.sort(row[~np.isnan(row)])[::-1][:k]
        np.testing.assert_allclose(matches["score"][matches["target"] == target], expected, rtol=1e-6)


def test_fusion_object_takes_precedence_over_recipe():
    latent, domain = np.random.default_rng(0).random((2, 4, 50))

    def compute_top(**options):
        evidence = Evidence(latent.shape, lambda rows: Block(latent[rows].copy(), domain[rows].copy()), **options)
        return evidence.best(slice(0, 4), 5)[["sample", "score"]]

    pd.testing.assert_frame_equal(
        compute_top(recipe=Recipe(fusion="rrf"), fusion=RankBoost(weight=9)), compute_top(recipe=Recipe(boost_weight=9))
    )


@pytest.mark.parametrize("part_name", RESERVED_COLUMNS)
def test_part_with_reserved_name_gets_its_own_column(part_name):
    latent, domain = np.random.default_rng(0).random((2, 2, 4))

    def build_result(name):
        def compute_block(rows):
            return Block(latent[rows].copy(), domain[rows].copy(), parts=lambda columns: {name: columns + 0.5})

        return Attribution(Evidence(latent.shape, compute_block), ["x", "y"], list("abcd"))

    result, expected = build_result(part_name), build_result("texture")
    renamed = {"texture": f"{part_name}_part"}
    pd.testing.assert_frame_equal(result.top(3), expected.top(3).rename(columns=renamed))
    pd.testing.assert_frame_equal(result.explain("x").matches, expected.explain("x").matches.rename(columns=renamed))


def test_map_keeps_block_order():
    latent = np.random.default_rng(0).random((700, 30))
    evidence = Evidence(latent.shape, lambda rows: Block(latent[rows].copy()))
    best_samples = evidence.map(lambda evidence, rows: evidence.best(rows, 1)["sample"])
    assert len(best_samples) > 1
    np.testing.assert_array_equal(np.concatenate(best_samples), latent.argmax(axis=1))


def test_group_warns_that_telling_is_ignored():
    evidence = Evidence((1, 1), lambda rows: Block(np.ones((1, 1))))
    result = Attribution(evidence, ["x"], ["a"], nx.MultiDiGraph(telling=["foundry"]))
    with pytest.warns(UserWarning, match="Rename it to group_types"):
        assert result.group is None


@pytest.mark.parametrize("shrinkage", [None, 3])
def test_compute_cosines_is_independent_of_tile_size(monkeypatch, shrinkage):
    corpus, targets = (normalize_rows(np.random.default_rng(count).normal(1, size=(count, 8))) for count in (100, 300))
    model = WhitenedCosine(shrinkage=shrinkage).fit([corpus], order=np.arange(100))
    expected = model.compute_cosines([targets], [corpus])
    monkeypatch.setattr(similarity, "TILE_SAMPLES", 7)
    np.testing.assert_allclose(model.compute_cosines([targets], [corpus]), expected, atol=1e-6)


def test_train_heads_avoids_batches_of_one_row():
    features, nodes = np.random.default_rng(0).normal(size=(2, 5, 4))
    feature_head, _ = train_heads(features, nodes, Schedule(epochs=1, batch=2))
    assert all(np.isfinite(weights).all() for weights in feature_head.export_weights().values())


@given(
    seeds, st.integers(0, 12), st.sampled_from([nx.Graph, nx.DiGraph, nx.MultiDiGraph]), st.sampled_from([0.25, 1, 4])
)
def test_embed_graph_accepts_any_graph(seed, node_count, graph_class, p):
    graph = nx.relabel_nodes(graph_class(nx.gnp_random_graph(node_count, 0.2, seed)), {0: "zero", 1: (1, "one")})
    vectors = embed_graph(graph, dim=16, p=p, q=1 / p, seed=seed)
    assert list(vectors.index) == list(graph) and vectors.shape == (node_count, 16)
    np.testing.assert_allclose(np.linalg.norm(vectors, axis=1), [graph.degree(node) > 0 for node in graph], atol=1e-4)


def test_node2vec_backend_error_names_gensim(monkeypatch):
    monkeypatch.setitem(sys.modules, "node2vec", None)
    with pytest.raises(ImportError, match="gensim does not build"):
        embed_graph(nx.path_graph(3), backend="node2vec")


NODE2VEC_PROGRAM = """
import json, sys, networkx, node2vec
graph = networkx.from_dict_of_lists({int(node): neighbors for node, neighbors in json.load(sys.stdin).items()})
model = node2vec.Node2Vec(graph, 16, 40, 10, quiet=True, seed=0).fit(window=5, min_count=1, seed=0, workers=1)
print(json.dumps([model.wv[str(node)].tolist() for node in graph]))
"""


@pytest.mark.slow
def test_embed_graph_matches_node2vec_package_on_python_3_12():
    graph, held_out_edges = hold_out_edges(nx.planted_partition_graph(8, 25, 0.3, 0.005, seed=0))
    uv_arguments = ["run", "--no-project", "--isolated", "--python", "3.12", "--with", "node2vec>=0.5"]
    command = [sys.executable, "-m", "uv", *uv_arguments, "python", "-c", NODE2VEC_PROGRAM]
    output = subprocess.check_output(command, input=json.dumps(nx.to_dict_of_lists(graph)), text=True)
    reference_vectors = pd.DataFrame(normalize_rows(np.array(json.loads(output))), index=list(graph))
    reference_auc = compute_link_auc(reference_vectors, held_out_edges)
    assert reference_auc > 0.75
    assert compute_link_auc(embed_graph(graph, 16), held_out_edges) > reference_auc - 0.03
