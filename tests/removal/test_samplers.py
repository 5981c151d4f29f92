import jax
import jax.numpy as jnp
import numpy as np
import pytest
from helpers import convert_from_torch, convert_to_torch

from silt_jax import removal
from silt_jax.removal import Prior, descending, noise_schedule, sample
from silt_jax.removal.losses import compute_variational_bound

BETAS = noise_schedule("linear", 1000)
MEAN, STD = 0.2, 0.3
X, NOISE, IMAGE = np.random.default_rng(0).standard_normal((3, 2, 8, 8, 3), np.float32)


def create_gaussian_prior(*, shared=False):
    """Returns the exact denoiser for pixels from N(MEAN, STD²). With `shared`, an image's pixels are all equal."""

    def predict_noise(x, t):
        signal, variance = prior.levels(t)
        observed, count = (x.mean((1, 2, 3), keepdims=True), x[0].size) if shared else (x, 1)
        clean = MEAN + jnp.sqrt(signal) * STD**2 / (signal * STD**2 + variance / count) * (
            observed - jnp.sqrt(signal) * MEAN
        )
        return (x - jnp.sqrt(signal) * clean) / jnp.sqrt(variance)

    prior = Prior(predict_noise, BETAS, clip=False)
    return prior


def create_keys(count):
    return jax.random.split(jax.random.key(0), count)


@pytest.mark.parametrize(
    "step",
    [
        removal.ddpm(create_gaussian_prior()),
        removal.ddim(create_gaussian_prior()),
        removal.ddim(create_gaussian_prior(), eta=0.5),
    ],
)
def test_samplers_draw_from_a_gaussian(step):
    x = sample(create_keys(16), step, jax.random.normal(jax.random.key(1), (16, 16, 16, 3)), descending(1000, 1000))
    assert (x.mean(), x.std()) == pytest.approx((MEAN, STD), abs=0.012)


def test_ddim_inversion_round_trips():
    schedule, step, x = descending(1000, 500, depth=0.5), removal.ddim(create_gaussian_prior()), MEAN + STD * IMAGE
    latent = sample(create_keys(2), step, x, removal.inverted(schedule))
    assert latent.std() > 0.8
    np.testing.assert_allclose(sample(create_keys(2), step, latent, schedule), x, atol=0.02)


def test_repaint_inpaints_to_match_known_pixels_and_decay_mixes_in_the_shadow():
    mask = np.broadcast_to(np.arange(8) < 4, (2, 8, 8)).astype(np.float32)
    image = np.where(mask[..., None], -0.5, np.full(X.shape, 0.7, np.float32))
    schedule = removal.with_jumps(descending(1000, 100), length=5, repeats=5)
    without_decay, with_decay = (
        sample(
            create_keys(2), removal.repaint(create_gaussian_prior(shared=True), image, mask, decay=decay), X, schedule
        )
        for decay in (None, removal.falling_decay(0.9, 1000))
    )
    np.testing.assert_array_equal(without_decay[:, :, 4:], image[:, :, 4:])
    np.testing.assert_allclose(without_decay[:, :, :4], 0.7, atol=0.05)
    assert with_decay[:, :, :4].mean() < without_decay[:, :, :4].mean() - 0.01


def test_decay_schedules_have_known_values():
    assert [removal.falling_decay(0.4, 1001)(t) for t in (1000, 500, 0)] == [0.4, 0.2, 0]
    np.testing.assert_allclose(removal.authors_decay(101, 1001)(jnp.array([1000, 210, 150])), [0, 0, 0.001])


def test_ilvr_takes_only_low_frequencies_from_the_reference():
    x = sample(
        create_keys(2),
        removal.ilvr(create_gaussian_prior(), np.full(X.shape, -0.6), factor=8),
        X,
        descending(1000, 200),
    )
    np.testing.assert_allclose(x.mean(axis=(1, 2)), -0.6, atol=0.03)
    assert x.std() == pytest.approx(STD, abs=0.05)


def test_sample_is_independent_of_its_batch():
    step, schedule = removal.ddpm(create_gaussian_prior()), descending(1000, 20)
    np.testing.assert_allclose(
        sample(create_keys(2)[1:], step, X[1:], schedule), sample(create_keys(2), step, X, schedule)[1:], atol=1e-6
    )


@pytest.mark.parametrize("steps", [1, 2, 7, 300, 999, 1000])
def test_descending_has_exactly_the_requested_step_count(steps):
    schedule = descending(1000, steps)
    assert len(schedule) == steps and (schedule[:, 0] > schedule[:, 1]).all()
    assert (schedule[0, 0], schedule[-1, 1]) == (999, -1)


def test_repaint_schedule_of_250_steps_has_2410_network_calls():
    t, t_next = removal.with_jumps(descending(1000, 250)).T
    assert (t_next < t).sum() == 2410


def apply_stub_denoiser(x, t, channels=3):
    return jnp.tanh(jnp.tile(x, channels // 3) * jnp.linspace(0.5, 1.5, channels) + t[:, None, None, None] / 1000)


@pytest.mark.parametrize("name", ["ddpm", "learned_variance", "ddim", "ddim_eta"])
@pytest.mark.parametrize(("schedule_name", "diffusers_name"), [("linear", "linear"), ("cosine", "squaredcos_cap_v2")])
def test_steps_match_diffusers(name, schedule_name, diffusers_name, monkeypatch):
    diffusers = pytest.importorskip("diffusers")
    prior = Prior(
        lambda x, t: apply_stub_denoiser(x, t, 6 if name == "learned_variance" else 3),
        noise_schedule(schedule_name, 1000),
    )
    if name.startswith("ddim"):
        eta = 0.7 * (name == "ddim_eta")
        step, scheduler = removal.ddim(prior, eta=eta), diffusers.DDIMScheduler(beta_schedule=diffusers_name)
        options = {"eta": eta, "use_clipped_model_output": True, "variance_noise": convert_to_torch(NOISE)}
    else:
        variance = "fixed_small" if name == "ddpm" else "learned_range"
        step, scheduler = (
            removal.ddpm(prior),
            diffusers.DDPMScheduler(beta_schedule=diffusers_name, variance_type=variance),
        )
        monkeypatch.setattr(
            "diffusers.schedulers.scheduling_ddpm.randn_tensor", lambda *_, **__: convert_to_torch(NOISE)
        )
        options = {}
    scheduler.set_timesteps(10)
    for t in scheduler.timesteps.tolist():
        expected = scheduler.step(
            convert_to_torch(prior.model(X, jnp.full(2, t))), t, convert_to_torch(X), **options
        ).prev_sample
        actual = step(lambda _: NOISE, X, jnp.array(t), jnp.array(max(t - 100, -1)))
        np.testing.assert_allclose(actual, convert_from_torch(expected), atol=2e-4)


def test_repaint_matches_diffusers(monkeypatch):
    """diffusers pastes the known pixels after each step and `repaint` before it, so the test pastes on both sides."""
    diffusers = pytest.importorskip("diffusers")
    monkeypatch.setattr(
        "diffusers.schedulers.scheduling_repaint.randn_tensor", lambda *_, **__: convert_to_torch(NOISE)
    )
    scheduler = diffusers.RePaintScheduler(clip_sample=False)
    scheduler.set_timesteps(20, jump_length=3, jump_n_sample=2)
    scheduler.eta = 1
    timesteps = np.append(np.arange(950, -1, -50), -1)
    schedule = removal.with_jumps(np.stack([timesteps[:-1], timesteps[1:]], axis=1), length=3, repeats=2)
    reference_timesteps = scheduler.timesteps.tolist()
    reference_calls = [
        t for previous_t, t in zip([1000, *reference_timesteps], reference_timesteps, strict=False) if t < previous_t
    ]
    assert len(reference_calls) == (schedule[:, 1] < schedule[:, 0]).sum()

    prior, mask = Prior(apply_stub_denoiser, BETAS, clip=False), (X[..., :1] > 0).astype(np.float32)
    x = mask * X + (1 - mask) * prior.diffuse(IMAGE, NOISE, jnp.array(500))
    expected = scheduler.step(
        convert_to_torch(apply_stub_denoiser(x, jnp.full(2, 500))),
        500,
        convert_to_torch(x),
        convert_to_torch(IMAGE),
        convert_to_torch(1 - mask),
    )
    actual = removal.repaint(prior, IMAGE, mask[..., 0])(lambda _: NOISE, X, jnp.array(500), jnp.array(450))
    actual = mask * actual + (1 - mask) * prior.diffuse(IMAGE, NOISE, jnp.array(450))
    np.testing.assert_allclose(actual, convert_from_torch(expected.prev_sample), atol=2e-4)


def test_variational_bound_is_the_kl_divergence_between_gaussians():
    prior, t, clean = create_gaussian_prior(), jnp.array([1, 400]), np.zeros_like(X)
    np.testing.assert_allclose(compute_variational_bound(prior, clean, X, t, clean, 0.0), 0, atol=1e-6)
    alpha_bars = np.cumprod(1 - BETAS)
    ratio = (1 - alpha_bars[t - 1]) / (1 - alpha_bars[t])  # The true variance over its upper bound.
    expected = (ratio - 1 - np.log(ratio)) / 2 / np.log(2)
    np.testing.assert_allclose(compute_variational_bound(prior, clean, X, t, clean, 1.0), expected, atol=1e-5)
    # At t = 0 the upper bound's deviation is 0.01, and a bin 1/255 either side of the mean holds 30.5% of it.
    np.testing.assert_allclose(
        compute_variational_bound(prior, clean, X, t * 0, clean, 1.0), -np.log2(0.305), atol=0.002
    )
