"Each baseline against its equation: one timestep or patch at a time, and with the inverse in parameter space."

from functools import cache
from typing import NamedTuple

import numpy as np
import pytest
import torch
from scipy.spatial.distance import cdist
from scipy.special import softmax

from fred_nb.evaluation.baselines import RawPixels, make_stripe_images, sharpen_scores
from fred_nb.evaluation.diffusion import (
    PixelDenoiser,
    compute_linear_schedule,
    compute_timestep_losses,
    make_seeded_noise,
    sample_trajectory,
)
from fred_nb.evaluation.diffusion_baselines import NDA, Das, GradientFeaturizer, GradientSimilarity, JourneyTrak, Trak

IMAGE_SIZE = 4
CORPUS = make_stripe_images(7, IMAGE_SIZE)
TARGETS = make_stripe_images(2, IMAGE_SIZE, seed=1)
TIMESTEPS = (166, 500, 833)
DAMPING = 0.05


class TinyDenoiser(PixelDenoiser):
    "A denoiser in double precision, with few trainable parameters, that takes two passes over three timesteps."

    inference_batch_size = 2

    def __init__(self, seed):
        torch.manual_seed(seed)
        super().__init__(width=2, depth=1)
        torch.nn.init.normal_(self.blocks[0].pointwise_conv.weight)
        self.context_encoder.requires_grad_(False)
        self.double()

    def embed_prompts(self, prompts):
        return super().embed_prompts(prompts).double()


MODELS = [TinyDenoiser(seed=0), TinyDenoiser(seed=1)]


class Features(NamedTuple):
    targets: np.ndarray
    samples: np.ndarray


def make_featurizers(models):
    return [GradientFeaturizer(model, len(TIMESTEPS)) for model in models]


def compute_reference_feature(model, output, latents, prompt, timesteps):
    "Return the mean gradient of `output`, from one backward pass a timestep."
    all_noise = make_seeded_noise(latents[0], len(timesteps), 0, 0, 2)
    gradients = []
    for latent, timestep, noise in zip(latents, timesteps, all_noise, strict=True):
        alpha_cumprod = model.alphas_cumprod[timestep]
        noisy_latent = alpha_cumprod.sqrt() * latent.double() + (1 - alpha_cumprod).sqrt() * noise.double()
        (predicted_noise,) = model(noisy_latent[None], torch.tensor([timestep]), model.embed_prompts([prompt]))
        outputs = {"loss": (predicted_noise - noise) ** 2, "square": predicted_noise**2, "mean": predicted_noise}
        model.zero_grad()
        outputs[output.removeprefix("unit ")].mean().backward()
        parameters = model.get_trainable_parameters().values()
        gradient = np.concatenate([parameter.grad.numpy().ravel() for parameter in parameters])
        gradients.append(gradient / np.linalg.norm(gradient) if output.startswith("unit ") else gradient)
    return np.mean(gradients, axis=0)


@cache
def compute_reference_features(model, output="loss"):
    matrices = []
    for batch in TARGETS, CORPUS:
        rows = [
            compute_reference_feature(model, output, [latent] * len(TIMESTEPS), prompt, TIMESTEPS)
            for latent, prompt in zip(model.encode_images(batch.images), batch.prompts, strict=True)
        ]
        matrices.append(np.array(rows))
    return Features(*matrices)


def compute_damped_hessian(sample_features):
    ridge = DAMPING * (sample_features**2).sum(axis=1).mean()
    return sample_features.T @ sample_features + ridge * np.eye(sample_features.shape[1])


def compute_newton_steps(sample_features):
    "Return each sample's change of the parameters, with shape (n_parameters, n_samples)."
    return np.linalg.solve(compute_damped_hessian(sample_features), sample_features.T)


def compute_row_norms(matrix):
    return np.linalg.norm(matrix, axis=1)


def assert_scores_close(method, expected, **settings):
    actual = method.fit(CORPUS).scores(TARGETS, **settings)
    np.testing.assert_allclose(actual, expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.parametrize("models", [MODELS[:1], MODELS], ids=["gradient", "TracInCP and GAS"])
@pytest.mark.parametrize("use_cosine", [False, True])
def test_gradient_similarity_equals_its_equation(models, use_cosine):
    expected_by_model = []
    for targets, samples in map(compute_reference_features, models):
        normalizers = np.outer(compute_row_norms(targets), compute_row_norms(samples)) if use_cosine else 1
        expected_by_model.append(targets @ samples.T / normalizers)
    method = GradientSimilarity(make_featurizers(models), use_cosine, IMAGE_SIZE)
    assert_scores_close(method, np.mean(expected_by_model, axis=0))


@pytest.mark.parametrize(
    "model_count, output, normalize_by",
    [(1, "loss", None), (2, "loss", None), (1, "loss", "step"), (1, "loss", "gradient"), (1, "square", None)],
    ids=["TRAK", "Ensemble TRAK", "Relative IF", "Renormalized IF", "D-TRAK"],
)
def test_trak_equals_its_equation(model_count, output, normalize_by):
    models, expected_by_model = MODELS[:model_count], []
    for model in models:
        targets, samples = compute_reference_features(model, output)
        steps = compute_newton_steps(samples)
        normalizers = {None: 1, "step": compute_row_norms(steps.T), "gradient": compute_row_norms(samples)}
        expected_by_model.append(targets @ steps / normalizers[normalize_by])
    method = Trak(make_featurizers(models), output, normalize_by, IMAGE_SIZE)
    assert_scores_close(method, np.mean(expected_by_model, axis=0), damping=DAMPING)


@pytest.mark.parametrize("squared", [False, True])
@pytest.mark.parametrize(
    "output, form",
    [
        ("unit square", "plain"),
        ("unit loss", "plain"),
        ("unit mean", "leverage"),
        ("unit mean", "residual"),
        ("unit mean", "twice"),
    ],
)
def test_das_equals_its_equation(output, form, squared):
    model = MODELS[0]
    targets, samples = compute_reference_features(model, output)
    steps = compute_newton_steps(samples)
    leverages = np.diag(samples @ steps)
    root_losses = np.sqrt(compute_timestep_losses(model, CORPUS, len(TIMESTEPS)))
    residuals = (root_losses / compute_row_norms(root_losses)[:, None]).mean(axis=1)
    expected_by_form = {
        "plain": targets @ steps,
        "leverage": targets @ steps * compute_row_norms(root_losses) / len(TIMESTEPS) ** 0.5 / (1 - leverages),
        "residual": targets @ steps * residuals,
        "twice": targets @ np.linalg.solve(compute_damped_hessian(samples), steps) * residuals / (1 - leverages) ** 2,
    }
    expected = expected_by_form[form] ** (2 if squared else 1)
    method = Das(GradientFeaturizer(model, len(TIMESTEPS)), IMAGE_SIZE, [output])
    assert_scores_close(method, expected, form=form, squared=squared, damping=DAMPING)


def test_journey_trak_equals_its_equation():
    model = MODELS[0]
    initial_noise = torch.randn(2, 3, IMAGE_SIZE, IMAGE_SIZE, dtype=torch.float64)
    timesteps, predicted_latents = sample_trajectory(model, TARGETS.prompts, initial_noise, step_count=4)
    target_features = [
        compute_reference_feature(model, "loss", latents, prompt, timesteps)
        for latents, prompt in zip(predicted_latents, TARGETS.prompts, strict=True)
    ]
    expected = np.array(target_features) @ compute_newton_steps(compute_reference_features(model).samples)
    latents_by_id = dict(zip(TARGETS.ids, predicted_latents, strict=True))
    method = JourneyTrak(GradientFeaturizer(model, len(TIMESTEPS)), timesteps, latents_by_id, IMAGE_SIZE)
    assert_scores_close(method, expected, damping=DAMPING)


def extract_reference_patches(image, side):
    "Return the padded patches, cut one at a time. An even `side` has its 2×2 blocks summed and halved."
    padding = (side - 1) // 2
    padded = np.pad(image, [(0, 0), (padding, padding), (padding, padding)], constant_values=10)
    offsets = range(padded.shape[1] - side + 1)
    patches = [padded[:, top : top + side, left : left + side] for top in offsets for left in offsets]
    if side % 2 == 0:
        patches = [patch.reshape(3, side // 2, 2, -1, 2).sum((2, 4)) / 2 for patch in patches]
    return np.array([patch.ravel() for patch in patches])


@pytest.mark.parametrize("side", [3, 6])
def test_nda_votes_equal_the_softmax_over_all_padded_patches(side):
    corpus, target = make_stripe_images(3, 14), make_stripe_images(1, 14, seed=1)
    alpha_cumprod = compute_linear_schedule()[400].item()
    samples, (image,) = (batch.images.transpose(0, 3, 1, 2) / 127.5 - 1 for batch in (corpus, target))
    (noise,) = make_seeded_noise(torch.tensor(image), 1, 400).numpy()
    target_patches = extract_reference_patches(alpha_cumprod**0.5 * image + (1 - alpha_cumprod) ** 0.5 * noise, side)
    sample_patches = np.vstack([extract_reference_patches(alpha_cumprod**0.5 * sample, side) for sample in samples])
    logits = -cdist(target_patches, sample_patches, "sqeuclidean") / (2 * (1 - alpha_cumprod))
    weights = softmax(logits, axis=1).reshape(len(target_patches), len(samples), -1)
    expected = np.sort(weights)[..., -100:].sum(axis=2).mean(axis=0)
    assert len(target_patches) == (14 if side % 2 else 13) ** 2
    np.testing.assert_allclose(NDA(size=14).fit(corpus).votes(target, 400, side)[0], expected, rtol=2e-3)


def test_nda_sweep_selects_a_side_for_each_timestep():
    nda = NDA(8, sides=(3, 5), coarse_sides=(2, 4), timesteps=(100, 500), device="cpu").fit(make_stripe_images(5))
    targets = make_stripe_images(2, seed=1)
    best_votes = [nda.votes(targets, timestep, side) for timestep, side in ((100, 5), (500, 3), (100, 2), (500, 4))]
    sweep = nda.sweep(targets, lambda scores: any(np.allclose(scores, votes) for votes in best_votes))
    settings, scores = next(
        (settings, scores)
        for settings, scores in sweep
        if len(settings["timesteps"]) == 2 and settings["coarse"] == 0.5
    )
    assert (settings["sides"], settings["coarse_sides"]) == ([5, 3], [2, 4])
    np.testing.assert_allclose(scores, np.mean(best_votes, axis=0), rtol=1e-5)


def test_sharpen_scores_keeps_sign_and_order():
    scores = np.array([[-2e30, 1e30, 4e30], [0, 0, 0]], np.float32)
    np.testing.assert_allclose(sharpen_scores(scores, 2), [[-1 / 4, 1 / 16, 1], [0, 0, 0]])


def test_baseline_fit_names_a_corrupt_image(tmp_path):
    (tmp_path / "corrupt.png").write_bytes(b"no image")
    with pytest.raises(ValueError, match="corrupt.png"):
        RawPixels().fit(tmp_path)
