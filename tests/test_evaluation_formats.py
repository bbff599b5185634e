"Benchmark files, runs and stored scores that released versions wrote. Never regenerate these synthetic fixtures."

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from fred_nb.evaluation.benchmark import load_benchmark, serialize_benchmark
from fred_nb.evaluation.counterfactuals import compute_effect_sizes, make_leave_out_table, make_retrieval_table
from fred_nb.evaluation.evaluate import lds_table, load_method_scores, save_method_scores
from fred_nb.evaluation.retraining import RetrainingRun, make_benchmark, prepare_run
from fred_nb.evaluation.runner import load_leave_out, load_retrieval_trials

FORMATS = Path(__file__).parent / "formats"
EXPORT_PATH = FORMATS / "benchmark-2" / "export.npz"


@pytest.fixture
def stored_run(tmp_path):
    return RetrainingRun(shutil.copytree(FORMATS / "run-1" / "run", tmp_path / "run"))


def assert_same_arrays(actual, expected):
    assert sorted(actual) == sorted(expected)
    for key in expected:
        np.testing.assert_array_equal(actual[key], expected[key], err_msg=key, strict=True)


def test_benchmark_version_1_gives_its_recorded_lds():
    expected = json.loads((FORMATS / "benchmark-1" / "expected.json").read_text())
    benchmark = load_benchmark(FORMATS / "benchmark-1" / "benchmark.npz")
    actual = {
        target_type: benchmark.score(expected["scores"], target_type, "all").mean for target_type in benchmark.targets
    }
    assert actual == pytest.approx(expected["lds"])


def test_benchmark_version_2_gives_its_recorded_tables():
    expected_tables = json.loads(EXPORT_PATH.with_name("expected.json").read_text())
    benchmark, leave_out = load_benchmark(EXPORT_PATH), load_leave_out(EXPORT_PATH)
    actual_tables = {
        "lds": lds_table(benchmark, benchmark.baselines, against="D-TRAK").drop(columns="seconds"),
        "leave_out": make_leave_out_table(leave_out),
        "effects": compute_effect_sizes(leave_out),
        "retrieval": make_retrieval_table(load_retrieval_trials(EXPORT_PATH)),
    }
    for name, actual in actual_tables.items():
        expected = pd.DataFrame(expected_tables[name])
        pd.testing.assert_frame_equal(actual, expected, check_dtype=False, obj=name)


def test_benchmark_version_2_is_serialized_to_the_same_arrays():
    actual = {"version": 2} | serialize_benchmark(load_benchmark(EXPORT_PATH))
    actual |= load_leave_out(EXPORT_PATH).to_arrays() | load_retrieval_trials(EXPORT_PATH).to_arrays()
    with np.load(EXPORT_PATH) as expected:
        assert_same_arrays(actual, expected)


def test_run_version_1_resumes_with_its_stored_losses(stored_run):
    expected = load_benchmark(stored_run.directory / "benchmark.npz").of("generated").losses
    np.testing.assert_array_equal(make_benchmark(stored_run).of("generated").losses, expected)


def test_run_version_1_weights_are_saved_under_the_same_keys(stored_run):
    model = stored_run.load_model("full")
    assert not model.training
    stored_run.save_model("copy", model)
    assert stored_run.get_weights_path("copy").read_bytes() == stored_run.get_weights_path("full").read_bytes()


def test_run_version_1_config_is_saved_under_the_same_keys(stored_run, tmp_path):
    images = stored_run.load_images("corpus").to_dict() | stored_run.load_images("validation").to_dict()
    new_run = prepare_run(tmp_path / "new", images, stored_run.config)
    actual, expected = (json.loads((run.directory / "design.json").read_text()) for run in (new_run, stored_run))
    assert actual == expected


def test_method_scores_version_1_round_trip(tmp_path):
    path = FORMATS / "run-1" / "scores.npz"
    (result,) = load_method_scores(path)
    assert (result.method, result.kind) == ("Random", "validation")
    assert (result.settings, result.timesteps) == ({"exponent": 2}, 10)
    save_method_scores(tmp_path / "scores.npz", [result])
    with np.load(tmp_path / "scores.npz") as actual, np.load(path) as expected:
        assert_same_arrays(actual, expected)
