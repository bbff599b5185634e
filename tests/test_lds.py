"The LDS against SciPy and dattri, its accepted input types, and the benchmark's split and file."

import io
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

from fred_nb import Fred
from fred_nb.cli.evaluation import run_lds
from fred_nb.evaluation.benchmark import Benchmark, Prediction, Targets, compute_blind_scores, load_benchmark
from fred_nb.evaluation.comparison import score_method
from fred_nb.evaluation.lds import average, lds

SHIPPED_BENCHMARK = Path(__file__).parent.parent / "results/lab/paintings.npz"
TARGET_IDS = list("abcdef")
SAMPLE_IDS = [f"work {index}" for index in range(20)]


class Problem(NamedTuple):
    scores: np.ndarray
    masks: np.ndarray
    losses: np.ndarray


def make_problem(seed=0, target_count=6, sample_count=20, subset_count=12):
    rng = np.random.default_rng(seed)
    masks = rng.permuted(np.tile(np.arange(sample_count) < sample_count // 2, (subset_count, 1)), axis=1)
    return Problem(rng.normal(size=(target_count, sample_count)), masks, rng.normal(size=(subset_count, target_count)))


def make_frames(problem):
    return Problem(
        pd.DataFrame(problem.scores, index=TARGET_IDS, columns=SAMPLE_IDS),
        pd.DataFrame(problem.masks, columns=SAMPLE_IDS),
        pd.DataFrame(problem.losses, columns=TARGET_IDS),
    )


def make_benchmark(problem):
    return Benchmark(np.array(SAMPLE_IDS), problem.masks, {"validation": Targets(np.array(TARGET_IDS), problem.losses)})


def shuffle_frame(frame, rng):
    return frame.iloc[rng.permutation(frame.shape[0]), rng.permutation(frame.shape[1])]


def compute_scipy_lds(scores, masks, losses):
    "Return each target's correlation, in percent."
    correlations = [
        spearmanr((masks * target_scores).sum(axis=1), -target_losses).statistic
        for target_scores, target_losses in zip(scores, losses.T, strict=True)
    ]
    return 100 * np.array(correlations)


@pytest.mark.filterwarnings("ignore:An input array is constant")
@given(st.integers(0, 1000), st.integers(2, 12), st.booleans())
def test_lds_equals_scipy_for_each_target_and_resample(seed, subset_count, has_ties):
    scores, masks, losses = make_problem(seed, target_count=3, subset_count=subset_count)
    if has_ties:
        scores, losses = scores.round(), losses.round()
    result = lds(scores, masks, losses, resamples=3, seed=seed)
    np.testing.assert_allclose(result.per_target, compute_scipy_lds(scores, masks, losses), atol=1e-9)
    bootstrap_counts = np.random.default_rng(seed).multinomial(subset_count, np.full(subset_count, 1 / subset_count), 3)
    expected = [
        np.nan_to_num(compute_scipy_lds(scores, masks.repeat(counts, axis=0), losses.repeat(counts, axis=0))).mean()
        for counts in bootstrap_counts
    ]
    np.testing.assert_allclose(result.resampled, expected, atol=1e-9)


def test_lds_equals_dattri():
    metric, torch = pytest.importorskip("dattri.metric"), pytest.importorskip("torch")
    scores, masks, losses = make_problem()
    subset_indices = torch.tensor(np.array([np.flatnonzero(mask) for mask in masks]))
    expected, _ = metric.lds(torch.tensor(scores.T), (torch.tensor(-losses), subset_indices))
    np.testing.assert_allclose(lds(scores, masks, losses).per_target, 100 * expected.numpy(), atol=1e-4)


@pytest.mark.parametrize("scale", [1e-300, 1e-30, 1e300])
def test_lds_is_invariant_to_the_scale_of_scores(scale):
    scores, masks, losses = make_problem()
    assert lds(scores * scale, masks, losses).mean == lds(scores, masks, losses).mean


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.int64, np.float16, np.float32])
def test_lds_accepts_any_numeric_dtype(dtype):
    scores, masks, losses = make_problem()
    integer_losses = np.argsort(losses, axis=0)
    result = lds((scores > 0).astype(dtype), masks.astype(dtype), integer_losses.astype(np.uint8))
    assert result.mean == pytest.approx(compute_scipy_lds(1.0 * (scores > 0), masks, integer_losses).mean())


@pytest.mark.parametrize("dtype_name", ["bfloat16", "float16", "float32", "float64"])
def test_lds_of_tensors_equals_lds_of_the_same_numbers(dtype_name):
    torch = pytest.importorskip("torch")
    scores, masks, losses = make_problem()
    score_tensor = torch.tensor(scores, dtype=getattr(torch, dtype_name), requires_grad=True)
    loss_tensor = torch.tensor(1 + 1e-12 * losses, requires_grad=True)  # constant if it were cut to float32
    rounded_scores = np.array(score_tensor.tolist())
    expected = lds(rounded_scores, masks, losses)
    np.testing.assert_array_equal(lds(score_tensor, torch.tensor(masks), loss_tensor).per_target, expected.per_target)
    benchmark = make_benchmark(make_problem())
    assert benchmark.score(score_tensor, split="all").mean == expected.mean


@given(st.integers(0, 1000))
def test_lds_aligns_every_axis_of_data_frames(seed):
    problem, rng = make_problem(seed), np.random.default_rng(seed)
    frames = Problem(*(shuffle_frame(frame, rng) for frame in make_frames(problem)))
    expected = pd.Series(lds(*problem).per_target, index=TARGET_IDS)
    np.testing.assert_array_equal(lds(*frames).per_target, expected[frames.scores.index])


def test_lds_aligns_numeric_labels_that_a_csv_file_turned_into_text():
    problem, rng = make_problem(), np.random.default_rng(0)
    csv_texts = [shuffle_frame(pd.DataFrame(matrix), rng).to_csv() for matrix in problem]
    frames = [pd.read_csv(io.StringIO(text), index_col=0) for text in csv_texts]
    assert lds(*frames).mean == pytest.approx(lds(*problem).mean)


def test_lds_aligns_shuffled_rows_with_a_default_index_and_keeps_results_paired():
    problem = make_problem()
    scores, masks, losses = make_frames(problem)
    assert (lds(scores.iloc[:, ::-1], masks, losses.iloc[::-1]) - lds(*problem)).interval == (0, 0)


def test_lds_matches_unlabeled_data_frames_by_position():
    problem = make_problem()
    _, masks, losses = make_frames(problem)
    assert lds(pd.DataFrame(problem.scores), masks, losses).mean == lds(*problem).mean


def test_lds_transposes_a_data_frame_with_named_axes():
    problem = make_problem()
    scores, masks, losses = make_frames(problem)
    transposed = scores.rename_axis(index="target", columns="sample").T
    assert lds(transposed, masks, losses).mean == lds(*problem).mean


@pytest.mark.parametrize("new_label", ["other work", "work 4"])
def test_lds_rejects_labels_that_differ(new_label):
    scores, masks, losses = make_frames(make_problem())
    with pytest.raises(ValueError, match="sample labels of scores do not match those of masks: 'work 3' is missing"):
        lds(scores.rename(columns={"work 3": new_label}), masks, losses)


def test_lds_rejects_duplicate_labels_in_another_order():
    scores, masks, losses = make_frames(make_problem())
    scores, masks = (frame.rename(columns={"work 3": "work 4"}) for frame in (scores, masks))
    with pytest.raises(ValueError, match="a label occurs twice"):
        lds(scores.iloc[:, ::-1], masks, losses)


def test_lds_interval_covers_zero_for_random_scores():
    intervals = [lds(*make_problem(seed, 10, 100, 32)).interval for seed in range(100)]
    assert 88 <= sum(lower < 0 < upper for lower, upper in intervals) <= 99


def test_lds_counts_constant_predictions_as_zero():
    scores, masks, _ = make_problem()
    losses = -masks.astype(float) @ scores.T
    scores[3:] = 0.3
    result = lds(scores, masks, losses)
    assert (result.mean, result.undefined) == (pytest.approx(50), 3)


@pytest.mark.parametrize("argument_name", Problem._fields)
def test_lds_rejects_nan_and_names_its_position(argument_name):
    arguments = {name: matrix.astype(float) for name, matrix in make_problem()._asdict().items()}
    arguments[argument_name][2, 4] = np.nan
    with pytest.raises(ValueError, match=rf"{argument_name} contains NaN or infinity, first at \w+ 2, \w+ 4"):
        lds(**arguments)


def test_estimates_pair_only_on_the_same_subsets():
    first, second = lds(*make_problem(seed=0)), lds(*make_problem(seed=1))
    assert (first - first).interval == (0, 0)
    assert average([first, first]).interval == pytest.approx(first.interval)
    with pytest.raises(ValueError, match="cannot be paired"):
        first - second


def test_development_split_is_independent_of_test_losses():
    problem = make_problem()
    benchmark = make_benchmark(problem)
    expected_lds = benchmark.score(problem.scores, split="development").mean
    expected_blind_scores = compute_blind_scores(benchmark)
    losses = benchmark.of("validation").losses
    losses[1::2], losses[:, 1::2] = 7, 9
    assert benchmark.score(problem.scores, split="development").mean == expected_lds
    np.testing.assert_array_equal(compute_blind_scores(benchmark), expected_blind_scores)


@pytest.mark.parametrize(
    "convert", [pd.DataFrame, lambda frame: xr.DataArray(frame, dims=("target", "sample")).T], ids=["pandas", "xarray"]
)
def test_benchmark_score_selects_and_orders_labeled_scores(convert):
    problem = make_problem()
    benchmark, scores = make_benchmark(problem), make_frames(problem).scores
    reordered = scores.assign(extra=9.0).iloc[::-1, ::-1]
    assert benchmark.score(convert(reordered)).mean == benchmark.score(problem.scores).mean
    with pytest.raises(ValueError, match="those of the benchmark: 'work 0' is missing"):
        benchmark.score(convert(scores.iloc[:, 1:]))


def test_benchmark_score_matches_integer_labels_to_text_ids():
    problem = make_problem()
    benchmark = replace(make_benchmark(problem), samples=np.arange(20).astype(str))
    scores = xr.DataArray(problem.scores, {"target": TARGET_IDS, "sample": range(20)})
    assert benchmark.score(scores[:, ::-1]).mean == benchmark.score(problem.scores).mean


@pytest.mark.parametrize(
    "arrays, message",
    [({"version": 3}, "Upgrade"), ({"masks": [[1]]}, "lacks the array 'train'"), ({"train": [{}]}, "Object arrays")],
)
def test_load_benchmark_rejects_other_files(tmp_path, arrays, message):
    np.savez(tmp_path / "other.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        load_benchmark(tmp_path / "other.npz")


@given(st.integers(0, 1000), st.sampled_from([12, 300]), st.sampled_from(["test", "development", "all"]))
def test_stored_ranks_give_the_lds_of_the_scores(tmp_path_factory, seed, subset_count, split):
    problem = make_problem(seed, subset_count=subset_count)
    scores, benchmark = problem.scores, make_benchmark(problem)
    scores[::2] = scores[::2].round()  # with ties
    prediction = Prediction("TRAK", "validation", benchmark.ranks(scores), {"damping": 2}, timesteps=10)
    path = tmp_path_factory.getbasetemp() / "ranks.npz"
    replace(benchmark, baselines=(prediction,)).save(path)
    (stored,) = load_benchmark(path).baselines
    assert (stored.method, stored.settings, stored.timesteps) == ("TRAK", {"damping": 2}, 10)
    assert (benchmark.judge(stored, split, 5) - benchmark.score(scores, "validation", split, 5)).interval == (0, 0)


def test_blind_scores_predict_losses_only_if_test_subsets_leak(require_data):
    benchmark = load_benchmark(require_data("lds/pixel.npz"))
    leaking = benchmark.score(compute_blind_scores(benchmark, "generated", "all"), "generated")
    held_out = benchmark.score(compute_blind_scores(benchmark, "generated", "development"), "generated")
    assert leaking.interval[0] > 0 > held_out.interval[0]


def test_fred_lds_with_a_black_box_baseline_does_not_import_torch(tmp_path):
    program = """
import sys
import numpy as np
from fred_nb.cli.app import app
from fred_nb.evaluation import Benchmark, Targets
from fred_nb.evaluation.baselines import make_stripe_images

directory, batch, rng = sys.argv[1], make_stripe_images(12), np.random.default_rng(0)
for image_id, image in batch.to_dict().items():
    image.save(f"{directory}/{image_id}.png")
targets = Targets(batch.ids[8:], rng.random((8, 4)))
Benchmark(batch.ids[:8], rng.random((8, 8)) < 0.5, {"validation": targets}).save(f"{directory}/benchmark.npz")
app(["lds", f"{directory}/benchmark.npz", "--images", directory, "--method", "raw pixel dot"], standalone_mode=False)
assert "torch" not in sys.modules
"""
    result = subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True)
    assert result.returncode == 0, result.stderr
    assert b"Raw pixel (dot)" in result.stdout


def test_fred_lds_scores_a_function_in_a_file_against_the_stored_default_recipe(data, tmp_path):
    (tmp_path / "mine.py").write_text(
        "import numpy as np\n\n"
        "def compare(corpus, targets):\n"
        "    return np.random.default_rng(0).random((len(targets), len(corpus)))\n"
    )
    name = f"{tmp_path / 'mine.py'}:compare"
    output_path = tmp_path / "lds.csv"
    run_lds(SHIPPED_BENCHMARK, method_names=[name], target_set="generated", against="default", output_path=output_path)
    table = pd.read_csv(output_path).set_index("method")
    assert table.gap[name] == pytest.approx(table.lds[name] - table.lds["FrED (default)"], abs=0.01)
    assert abs(table.lds[name]) < 5


def test_fred_lds_without_the_data_says_how_to_get_it(monkeypatch):
    monkeypatch.delenv("FRED_DATA", raising=False)
    with pytest.raises(ValueError, match="fred fetch reference"):
        run_lds(SHIPPED_BENCHMARK, method_names=["raw pixel dot"])


@pytest.mark.slow
def test_stored_predictions_of_the_default_recipe_match_the_code(data):
    table = score_method(Fred(), SHIPPED_BENCHMARK, against="default")
    assert abs(float(table.gap["Your method"].split()[0])) < 1, "run: python results/lab/add_baselines.py default"
