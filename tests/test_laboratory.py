"`fred lab` and `fred lds` on toy runs: a few steps a model, through the same code as a real run."

import io
import json
import os
import re
import shutil
import string
from contextlib import redirect_stdout, suppress
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils._python_dispatch import TorchDispatchMode
from typer.testing import CliRunner

from fred_nb import Recipe
from fred_nb.art.datasets import TABLE, fetch_artbench, miniature_artbench
from fred_nb.cli.common import load_benchmark_inputs
from fred_nb.cli.evaluation import run_lds
from fred_nb.cli.lab import lab_app, open_executor
from fred_nb.evaluation.baselines import get_image_labels, make_stripe_images
from fred_nb.evaluation.benchmark import load_benchmark, miniature_dtrak, read_dtrak
from fred_nb.evaluation.diffusion import (
    PixelDenoiser,
    StableDiffusion,
    compute_timestep_losses,
    iterate_training_steps,
    sample_trajectory,
)
from fred_nb.evaluation.evaluate import evaluate, load_run_scores, material
from fred_nb.evaluation.registry import resolve_methods
from fred_nb.evaluation.retraining import (
    ENSEMBLE_MODEL_NAMES,
    RetrainingConfig,
    RetrainingRun,
    iterate_trajectories,
    make_benchmark,
    prepare_run,
)
from fred_nb.evaluation.runner import get_gradient_baselines
from fred_nb.plumbing.devices import get_default_device

IMAGES = make_stripe_images(20)
TOY_CONFIG = RetrainingConfig(
    image_size=8,
    sample_count=12,
    validation_count=4,
    generated_count=4,
    subset_count=6,
    repeat_count=3,
    timestep_count=2,
    pretraining_steps=3,
    epoch_count=2,
    batch_size=6,
)
TOY_OPTIONS = [
    *("--size=8", "--samples=12", "--validation=4", "--generated=4", "--subsets=6", "--repeats=3"),
    *("--timesteps=2", "--pretraining=3", "--epochs=2", "--batch=6"),
]
TRIAL_OPTIONS = ["--trials=2", "--steps=2"]


def invoke_lab(*arguments):
    result = CliRunner().invoke(lab_app, [str(argument) for argument in arguments], catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


@pytest.fixture(scope="module")
def image_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("lab") / "images"
    directory.mkdir()
    for image_id, image in IMAGES.to_dict().items():
        image.save(directory / f"{image_id}.png")
    return directory


@pytest.fixture(scope="module")
def run_directory(image_directory):
    catalog_path, directory = image_directory.with_name("works.csv"), image_directory.with_name("run")
    pd.DataFrame({"id": IMAGES.ids, "artist": IMAGES.artists, "style": IMAGES.styles}).to_csv(catalog_path)
    invoke_lab("make", image_directory, "--catalogue", catalog_path, "-o", directory, *TOY_OPTIONS)
    return directory


@pytest.fixture(scope="module")
def scored_directory(run_directory):
    "The run, with scores of 11 gradient methods and 3 simple ones. The full grid of DAS would take seconds."
    names = [name for name in get_gradient_baselines(RetrainingRun(run_directory), 2) if name != "DAS"]
    names += ["same artist", "text-similarity", "raw pixel dot"]
    invoke_lab("score", run_directory, "--timesteps", 2, *(f"--method={name}" for name in names))
    return run_directory


def test_lab_make_maps_its_options_to_the_config(run_directory):
    assert RetrainingRun(run_directory).config == TOY_CONFIG


def test_lab_table_has_every_method_and_control(scored_directory, tmp_path):
    method_count, control_count = 11 + 3, 3
    output = invoke_lab("table", scored_directory, "--against", "d-trak", "-o", tmp_path / "table.csv")
    table = pd.read_csv(tmp_path / "table.csv")
    target_types = table.groupby("method").targets.agg(set)
    assert len(target_types) == method_count + control_count and table.lds.notna().all()
    assert target_types["Journey TRAK"] == {"generated"} and target_types["Same artist"] == {"validation"}
    assert (table.query("timesteps > 0 and targets != 'both'").seconds > 0).all()

    is_best_sharpened = table.query("method == 'D-TRAK'").groupby("sharpened").development.sum().idxmax()
    assert (table.query(f"method == 'D-TRAK' and sharpened == {is_best_sharpened}").gap == 0).all()

    ranking_lines = output.split("\n\n")[1].splitlines()[1:]
    # The third figure is the column "both", which the last two methods lack.
    mean_lds = [float(re.findall(r"(-?[\d.]+) ±", line)[2]) for line in ranking_lines[:-2]]
    assert len(ranking_lines) == method_count and mean_lds == sorted(mean_lds, reverse=True)
    assert "why subsets are held out" in " ".join(output.split())


def test_lab_score_overwrites_only_with_again(scored_directory):
    path = scored_directory / "scores" / "same_artist.npz"
    original_inode = path.stat().st_ino
    invoke_lab("score", scored_directory, "--method", "same artist")
    assert path.stat().st_ino == original_inode
    invoke_lab("score", scored_directory, "--method", "same artist", "--again")
    assert path.stat().st_ino != original_inode


def test_lab_leave_out_writes_correlations_and_effects(scored_directory, tmp_path):
    table_path, effects_path = tmp_path / "table.csv", tmp_path / "effects.csv"
    invoke_lab("leave-out", scored_directory, "--count", 3, "-o", table_path, "--effects", effects_path)
    table, effects = pd.read_csv(table_path), pd.read_csv(effects_path)
    assert set(table.removed) == {"artists", "random"} and table.correlation.notna().all()
    assert len(effects) == 3 and (effects.on_other_works != 0).all()


def test_lab_known_images_ranks_same_style_above_chance(run_directory, tmp_path):
    method_options = ["--method=same style", "--method=nda thinned"]
    invoke_lab("known-images", run_directory, *TRIAL_OPTIONS, *method_options, "-o", tmp_path / "table.csv")
    table = pd.read_csv(tmp_path / "table.csv", index_col="method")
    assert table.top_match["Chance"] == pytest.approx(100 * 4 / 12, abs=0.01)
    assert table.top_match["Same style"] > table.top_match["Chance"]


def test_lab_export_reproduces_every_table_without_the_models(scored_directory, image_directory, tmp_path):
    options_by_command = {
        "table": [],
        "leave-out": ["--count=3"],
        "known-images": [*TRIAL_OPTIONS, "--method=raw pixel dot"],
    }
    for command, options in options_by_command.items():
        invoke_lab(command, scored_directory, *options, "-o", tmp_path / f"{command}.csv")
    export_path = tmp_path / "export.npz"
    invoke_lab("export", scored_directory, "-o", export_path)
    for command in options_by_command:
        invoke_lab(command, export_path, "-o", tmp_path / "actual.csv")
        actual = pd.read_csv(tmp_path / "actual.csv").drop(columns="seconds", errors="ignore")
        expected = pd.read_csv(tmp_path / f"{command}.csv").drop(columns="seconds", errors="ignore")
        pd.testing.assert_frame_equal(actual, expected)
    for command in "leave-out", "known-images":
        output = invoke_lab(command, export_path, "--images", image_directory, "--method=raw pixel cosine")
        assert "Raw pixel (cosine)" in output


def test_fred_lds_pairs_user_scores_with_exported_baselines(scored_directory, tmp_path):
    invoke_lab("export", scored_directory, "-o", tmp_path / "export.npz")
    results = [result for result in load_run_scores(scored_directory) if result.method == "D-TRAK"]
    np.savez(tmp_path / "scores.npz", **{result.kind: result.scores for result in results if not result.sharpened})
    run_lds(tmp_path / "export.npz", [tmp_path / "scores.npz"], output_path=tmp_path / "table.csv")
    rows = pd.read_csv(tmp_path / "table.csv").query("not sharpened").set_index("method")
    assert (rows.loc["D-TRAK", ["gap", "gap_margin"]] == 0).all(axis=None)
    assert rows.gap["Raw pixel (dot)"].any()


@pytest.mark.parametrize("command, file_name", [("table", "a.csv"), ("leave-out", "a.csv"), ("export", "a.npz")])
def test_lab_commands_overwrite_only_their_own_output(scored_directory, tmp_path, command, file_name):
    path = tmp_path / file_name
    arguments = [command, scored_directory, "-o", path, *(["--count=3"] if command == "leave-out" else [])]
    invoke_lab(*arguments)
    invoke_lab(*arguments)
    path.write_text("my notes")
    with pytest.raises(FileExistsError, match="not as FrED left it"):
        invoke_lab(*arguments)
    assert path.read_text() == "my notes"


def test_fred_lds_escapes_characters_that_the_console_cannot_encode(run_directory, tmp_path):
    scores_path = tmp_path / "Čiurlionis → 北斎.npy"
    np.save(scores_path, np.eye(4, 12))
    console = io.TextIOWrapper(io.BytesIO(), "cp1252")
    with redirect_stdout(console):
        run_lds(run_directory, [scores_path], target_set="generated")
    assert rb"\u010ciurlionis \u2192" in console.buffer.getvalue()
    assert "±".encode("cp1252") in console.buffer.getvalue()


@pytest.mark.parametrize("separator, decimal", [(",", "."), (";", ",")])
def test_fred_lds_reads_scores_from_a_sparse_table(run_directory, tmp_path, separator, decimal):
    benchmark = load_benchmark(run_directory / "benchmark.npz")
    scores = np.random.default_rng(0).normal(size=(4, 12)).clip(0)
    pairs = pd.MultiIndex.from_product([benchmark.of("validation").ids, benchmark.samples], names=["Target", "Sample"])
    rows = pd.Series(scores.ravel(), pairs, name="Score").iloc[::-1]
    scores_path, table_path = tmp_path / "scores.csv", tmp_path / "table.csv"
    rows[rows > 0].to_csv(scores_path, sep=separator, decimal=decimal)
    run_lds(run_directory, [scores_path], target_set="validation", split="all", output_path=table_path)
    assert pd.read_csv(table_path).lds[0] == pytest.approx(benchmark.score(scores, split="all").mean, abs=1e-3)
    with pytest.raises(ValueError, match="is not in the benchmark's generated set"):
        run_lds(run_directory, [scores_path], target_set="generated")
    with pytest.raises(ValueError, match="not one of the inputs"):
        run_lds(run_directory, [scores_path], target_set="validation", output_path=scores_path)


def test_resolve_methods_accepts_a_recipe_file(tmp_path):
    Recipe(exponent=3).save(tmp_path / "Tuned.json")
    factories = resolve_methods([str(tmp_path / "Tuned.json"), "Paper"])
    assert [make_method().recipe.exponent for make_method in factories.values()] == [3, 10]
    assert list(factories) == [f"FrED ({tmp_path / 'Tuned.json'})", "FrED (paper)"]


def test_evaluate_accepts_an_object_with_fit_and_attribute(run_directory, image_directory):
    class BrightnessMethod:
        def fit(self, images, ids):
            self.brightness = [np.mean(Image.open(path)) for path in images]

        def attribute(self, images, ids):
            self.target_ids = ids
            self.scores = np.tile(self.brightness, (len(images), 1))
            return self

    benchmark, method = load_benchmark(run_directory / "benchmark.npz"), BrightnessMethod()
    validation_result, _ = evaluate("brightness", method, benchmark, material(benchmark, image_directory))
    expected = RetrainingRun(run_directory).load_images("corpus").images.mean((1, 2, 3))
    np.testing.assert_allclose(validation_result.scores[0], expected)
    assert not set(method.target_ids) & set(benchmark.of("generated").ids)


def test_evaluate_accepts_a_function_that_returns_a_tensor(run_directory, image_directory):
    def compute_scores(corpus, targets):
        return torch.eye(len(targets), len(corpus), dtype=torch.bfloat16, requires_grad=True)

    benchmark = load_benchmark(run_directory / "benchmark.npz")
    validation_result, _ = evaluate("identity", compute_scores, benchmark, material(benchmark, image_directory))
    np.testing.assert_array_equal(validation_result.scores, np.eye(4, 12))


def test_ensemble_trak_uses_eight_distinct_models(run_directory):
    run = RetrainingRun(run_directory)
    weight_sums = {run.load_model(name).output_conv.weight.sum().item() for name in ENSEMBLE_MODEL_NAMES}
    assert len(weight_sums) == len(get_gradient_baselines(run, 2)["Ensemble TRAK"]().featurizers) == 8


def test_run_uses_the_requested_device(run_directory):
    assert RetrainingRun(run_directory, "cpu").load_model().device.type == "cpu"
    with pytest.raises(ValueError, match="cuda:99"):
        invoke_lab("score", run_directory, "--method=trak", "--device=cuda:99")


def test_trajectories_end_at_the_generated_targets(run_directory):
    run = RetrainingRun(run_directory)
    model, targets = run.load_model(), run.load_images("generated")
    (trajectory,) = iterate_trajectories(run, model, targets.prompts)
    np.testing.assert_array_equal(model.decode_latents(trajectory.final_latents), targets.images)


def test_training_calls_no_logspace_kernel():
    operator_names = set()

    class RecordOperators(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            operator_names.add(function.overloadpacket.__name__)
            return function(*args, **kwargs or {})

    model = PixelDenoiser(width=4, depth=1)
    with RecordOperators():
        list(iterate_training_steps(model, IMAGES, step_count=1, batch_size=2))
    assert "convolution" in operator_names and "logspace" not in operator_names  # Apple's MPS has no such kernel


def test_training_raises_on_divergence():
    with pytest.raises(ValueError, match="diverged"):
        list(iterate_training_steps(PixelDenoiser(4, 1), IMAGES, step_count=20, batch_size=4, learning_rate=1e30))


def test_training_ignores_images_outside_the_loss_mask():
    loss_mask = np.arange(20) >= 5
    blanked = IMAGES._replace(images=IMAGES.images * loss_mask[:, None, None, None])
    weights = []
    for dataset in IMAGES, blanked:
        torch.manual_seed(0)
        model = PixelDenoiser(width=4, depth=1)
        list(iterate_training_steps(model, dataset, step_count=3, batch_size=10, loss_mask=loss_mask))
        weights.append(model.output_conv.weight)
    assert torch.equal(*weights)


def test_read_dtrak_takes_cifar_targets_from_the_test_split(tmp_path):
    archive, images = tmp_path / "archive", tmp_path / "images"
    miniature_dtrak(archive, train=[0, 1, 2, 3], validation=[1, 5], subsets=4, model="ddpm")
    for split, row in product(("train", "test"), range(6)):
        (images / split).mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (4, 4)).save(images / split / f"{row}.png")
    benchmark, inputs = load_benchmark_inputs(archive, images)
    assert list(inputs.targets["validation"].values()) == [images / "test/1.png", images / "test/5.png"]
    assert inputs.corpus["train/1"] == images / "train/1.png" and benchmark.of("generated").styles is None
    with pytest.raises(ValueError, match="such as 'test/1'"):
        load_benchmark_inputs(archive, images / "train")
    with pytest.raises(ValueError, match="serve as both"):
        material(replace(benchmark, samples=np.array(["a", "b", "c", "test/1"])), images)


@pytest.mark.parametrize("style_count", [2, 5])
def test_read_dtrak_gives_generated_artbench_targets_the_styles_of_their_prompts(tmp_path, style_count):
    archive, images, mirror = tmp_path / "archive", tmp_path / "images", tmp_path / "mirror"
    catalog_path = fetch_artbench(tmp_path, style_count, mirror, miniature_artbench(mirror, 1, 2))
    rows_by_split = pd.read_csv(catalog_path).groupby("split").row.agg(list)
    miniature_dtrak(archive, rows_by_split["train"], rows_by_split["test"], subsets=4)
    with pytest.raises(ValueError, match="--artbench"):
        load_benchmark_inputs(archive, images)
    shutil.copy(mirror / TABLE, tmp_path)
    _, inputs = load_benchmark_inputs(archive, images, catalog_path)
    expected_styles = ["ukiyo-e", "post-impressionism", "romanticism", "renaissance", "baroque"][:style_count]
    assert list(inputs.targets["generated"].styles) == list(np.repeat(expected_styles, 2))
    assert set(get_image_labels(inputs.corpus, inputs.graph)["style"]) == set(expected_styles)
    assert read_dtrak(archive).of("generated").styles[0] == "ukiyo-e"


def test_prepare_run_rejects_a_directory_with_other_files_or_inside_the_images(image_directory):
    with pytest.raises(FileExistsError, match="left alone"):
        prepare_run(image_directory.parent, image_directory, TOY_CONFIG)
    with pytest.raises(ValueError, match="cannot lie in"):
        prepare_run(image_directory / "run", image_directory, TOY_CONFIG)


def test_prepare_run_skips_a_corrupt_image_and_reconfigures_an_untrained_run(image_directory, tmp_path):
    prepare_run(tmp_path / "run", image_directory, replace(TOY_CONFIG, network="misspelled"))
    shutil.copytree(image_directory, tmp_path / "images")
    (tmp_path / "images" / "corrupt.png").write_bytes(b"no image")
    with pytest.warns(UserWarning, match="corrupt.png"):
        run = prepare_run(tmp_path / "run", tmp_path / "images", TOY_CONFIG)
    assert run.config.network == "pixel"
    stored_ids = np.hstack([run.load_images(role).ids for role in ("corpus", "validation", "pretraining")])
    assert set(stored_ids) == set(IMAGES.ids)


def test_make_benchmark_averages_losses_over_seeds(tmp_path):
    config = replace(TOY_CONFIG, subset_count=4, repeat_count=0, seed_count=2, noise_count=2)
    run = prepare_run(tmp_path, IMAGES.to_dict(), config)
    losses = make_benchmark(run).of("generated").losses
    first_losses, second_losses = run.load_losses(["subset-3-seed-0", "subset-3-seed-1"], "generated")
    assert (first_losses != second_losses).all()
    np.testing.assert_allclose(losses[3], (first_losses + second_losses) / 2, rtol=1e-6)


@pytest.fixture
def unfinished_run(run_directory, tmp_path):
    "A copy of the run without its retrainings."
    ignore = shutil.ignore_patterns("subset-*", "benchmark.npz", "gradients")
    return RetrainingRun(shutil.copytree(run_directory, tmp_path / "run", ignore=ignore))


def assert_same_losses(benchmark, run_directory):
    expected = load_benchmark(run_directory / "benchmark.npz").of("validation").losses
    np.testing.assert_allclose(benchmark.of("validation").losses, expected, rtol=1e-5)


@pytest.mark.slow
def test_make_benchmark_gives_the_same_losses_in_a_process_pool(unfinished_run, run_directory):
    with open_executor(2, None) as executor:
        assert_same_losses(make_benchmark(unfinished_run, executor), run_directory)


@pytest.mark.slow
def test_make_benchmark_gives_the_same_losses_on_dask_after_a_worker_exits(unfinished_run, run_directory):
    distributed = pytest.importorskip("distributed")
    directory = unfinished_run.directory

    class ExitOnce(distributed.WorkerPlugin):
        def transition(self, key, start, finish, **_):
            if finish == "executing" and len(list(directory.glob("losses/subset-*"))) > 2:
                with suppress(FileExistsError):
                    (directory / "exited").mkdir()
                    os._exit(1)

    with distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    ) as cluster:
        with cluster.get_client() as client:
            client.register_plugin(ExitOnce())
        with open_executor(1, cluster.scheduler_address) as executor:
            assert_same_losses(make_benchmark(unfinished_run, executor), run_directory)
    assert (directory / "exited").exists()


def save_tiny_stable_diffusion(directory, dtype=torch.float32, variant=None):
    "Write a pipeline with random weights to `directory`, and return its path as text."
    diffusers, transformers, _ = (pytest.importorskip(name) for name in ("diffusers", "transformers", "peft"))
    torch.manual_seed(0)
    letters = string.ascii_lowercase
    tokens = ["<|startoftext|>", "<|endoftext|>", *letters, *(f"{letter}</w>" for letter in letters)]
    directory.mkdir()
    (directory / "vocab.json").write_text(json.dumps({token: token_id for token_id, token in enumerate(tokens)}))
    (directory / "merges.txt").write_text("#version: 0.2\n")
    text_config = transformers.CLIPTextConfig(
        vocab_size=len(tokens),
        hidden_size=8,
        intermediate_size=8,
        num_hidden_layers=1,
        num_attention_heads=1,
        bos_token_id=0,
        eos_token_id=1,
    )
    block_sizes = dict(block_out_channels=[8], layers_per_block=1, norm_num_groups=2)
    block_types = dict(down_block_types=["CrossAttnDownBlock2D"], up_block_types=["UpBlock2D"], mid_block_type=None)
    pipeline = diffusers.StableDiffusionPipeline(
        diffusers.AutoencoderKL(**block_sizes),
        transformers.CLIPTextModel(text_config),
        transformers.CLIPTokenizer.from_pretrained(directory, model_max_length=24),
        diffusers.UNet2DConditionModel(
            sample_size=8, cross_attention_dim=8, attention_head_dim=2, **block_types, **block_sizes
        ),
        diffusers.DDIMScheduler(beta_schedule="scaled_linear", steps_offset=1, clip_sample=False),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    )
    pipeline.to(dtype=dtype).save_pretrained(directory, variant=variant)
    return str(directory)


def test_stable_diffusion_run_trains_only_adapters_and_supports_gradient_baselines(tmp_path):
    network = save_tiny_stable_diffusion(tmp_path / "pipeline")
    config = replace(
        TOY_CONFIG,
        network=network,
        lora_rank=2,
        guidance_scale=7.5,
        pretraining_steps=0,
        subset_count=4,
        repeat_count=0,
    )
    run = prepare_run(tmp_path / "run", IMAGES.to_dict(), config)
    generated = make_benchmark(run).of("generated")
    assert generated.images.shape == (4, 8, 8, 3) and np.ptp(generated.losses, axis=0).all()
    base, full = (run.load_model(name).get_trainable_parameters() for name in ("base", "full"))
    assert all("lora" in name and not torch.equal(base[name], full[name]) for name in full)
    samples = run.load_images("corpus").select_rows(slice(4))
    for name in "D-TRAK", "DAS":
        method = get_gradient_baselines(run, 2)[name]()
        scores = method.fit(samples).scores(samples, damping=1e-4)
        assert list(scores.argmax(axis=1)) == [0, 1, 2, 3]


@pytest.mark.parametrize("variant", [None, "fp16"])
def test_stable_diffusion_saved_in_float16_trains_and_samples(tmp_path, variant):
    model = StableDiffusion(save_tiny_stable_diffusion(tmp_path / "pipeline", torch.float16, variant), lora_rank=2)
    model.to(get_default_device())
    assert {parameter.dtype for parameter in model.parameters()} == {torch.float32}
    assert np.isfinite(list(iterate_training_steps(model, IMAGES, step_count=2, batch_size=2))).all()
    assert np.isfinite(compute_timestep_losses(model, IMAGES.select_rows(slice(2)), timestep_count=2)).all()
    trajectory = sample_trajectory(model, ["a painting"], torch.randn(1, 4, 8, 8), step_count=2, guidance_scale=7.5)
    assert trajectory.final_latents.isfinite().all()
