"""Diffusion samplers, as step functions under one loop. Images here are `[n, h, w, c]` in [-1, 1]."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from silt_jax.removal.diffusion.schedules import Schedule

Images = Float[Array, "n h w c"]
Model = Callable[[Images, Array], Images]  # A network with its weights. It takes images and their `[n]` timesteps.
Noise = Callable[[int], Images]  # Maps an index to standard normal noise, independent for each index and transition.
Step = Callable[[Noise, Images, Array, Array], Images]  # Maps (noise, x, t, t_next) to x at t_next.
Decay = Callable[[Array], Array]  # Maps a timestep to the weight of the input image inside the mask.


def draw_normal(keys: PRNGKeyArray, template: Images) -> Images:
    """Draws noise like `template`. Each image has its own key, so its noise does not depend on its batch."""
    return jax.vmap(lambda key: jax.random.normal(key, template.shape[1:], template.dtype))(keys)


def sample(keys: PRNGKeyArray, step: Step, x: Images, schedule: Schedule) -> Images:
    """Applies `step` to `x` for each transition of `schedule`, in one compiled loop.

    Args:
        keys: A random key for each image.
        step: A result of `ddpm`, `ddim`, `ilvr` or `repaint`, or any function of `(noise, x, t, t_next)`.
        x: The images at the schedule's first timestep.
        schedule: A result of `descending`, `inverted` or `with_jumps`.

    Returns:
        The images at the schedule's last timestep.

    Example:
        >>> keys, x = jax.random.split(jax.random.key(0), 2), np.zeros((2, 8, 8, 3), np.float32)
        >>> removal.sample(keys, lambda noise, x, t, t_next: x + 1, x, removal.descending(1000, 5)).max().item()
        5.0
    """

    def run_transition(x: Images, row: tuple[Array, Array]) -> tuple[Images, None]:
        row_index, (t, t_next) = row

        def draw_noise(draw_index: int) -> Images:
            # Folds in the row's index, not t: RePaint visits the same t again.
            fold_in = jax.vmap(jax.random.fold_in, (0, None))
            return draw_normal(fold_in(fold_in(keys, row_index), draw_index), x)

        return step(draw_noise, x, t, t_next), None

    return jax.lax.scan(run_transition, x, (jnp.arange(len(schedule)), jnp.asarray(schedule)))[0]


@dataclasses.dataclass(frozen=True)
class Prior:
    """A denoiser and its noise schedule.

    Attributes:
        model: Maps images and their `[n]` timesteps to the predicted noise. A model that learns the variance appends
            as many channels again (Nichol and Dhariwal 2021); any other samples with the variance's lower bound.
        betas: A result of `noise_schedule`.
        clip: Whether predictions of the clean image are clipped to [-1, 1].

    Example:
        >>> prior = removal.Prior(lambda x, t: 0 * x, removal.noise_schedule("linear", 1000))
        >>> signal, noise = prior.levels(np.array(0))
        >>> round(noise.item(), 6)
        0.0001
    """

    model: Model
    betas: np.ndarray
    clip: bool = True

    def levels(self, t: Array, start: Array | int = -1) -> tuple[Array, Array]:
        """Returns `alpha_bar` and `1 - alpha_bar` for diffusion from `start` to `t`, which is a scalar or `[n]`."""
        # In logarithms, since 1 - alpha_bar would lose most of its digits in float32 at low_res t.
        log_alpha_bars = jnp.asarray(np.append(0, np.cumsum(np.log1p(-self.betas))), jnp.float32)
        log_signal = (log_alpha_bars[t + 1] - log_alpha_bars[start + 1]).reshape(-1, 1, 1, 1)
        return jnp.exp(log_signal), -jnp.expm1(log_signal)

    def diffuse(self, x: Images, noise: Images, t: Array, start: Array | int = -1) -> Images:
        """Diffuses `x` from timestep `start` to `t` (Ho et al. 2020, Eq. 4)."""
        signal, variance = self.levels(t, start)
        return jnp.sqrt(signal) * x + jnp.sqrt(variance) * noise

    def predict(self, x: Images, t: Array) -> tuple[Images, Images, Images]:
        """Returns the unclipped clean image, the noise, and the weight of the upper bound in the log variance."""
        output = self.model(x, jnp.broadcast_to(jnp.maximum(t, 0), len(x)))
        noise, variance_weight = output[..., : x.shape[-1]], output[..., x.shape[-1] :]
        signal, variance = self.levels(t)
        clean = (x - jnp.sqrt(variance) * noise) / jnp.sqrt(signal)
        return clean, noise, (variance_weight + 1) / 2 if variance_weight.size else jnp.zeros_like(x)

    def posterior(
        self, clean: Images, x: Images, t: Array, t_next: Array, variance_weight: Images | float
    ) -> tuple[Images, Images]:
        """Returns the mean and log variance at `t_next`, given `x` at `t` and `clean` (Ho et al. 2020, Eq. 7)."""
        alpha, beta = self.levels(t, t_next)
        (_, variance), (next_signal, next_variance) = self.levels(t), self.levels(t_next)
        mean = (jnp.sqrt(next_signal) * beta * clean + jnp.sqrt(alpha) * next_variance * x) / variance
        # The lower bound is 0 at the last step. That of timestep 1 replaces it, as in Nichol and Dhariwal's training.
        first_lower_bound = self.betas[1] * self.betas[0] / (1 - (1 - self.betas[0]) * (1 - self.betas[1]))
        lower_bound = jnp.where(next_variance > 0, beta * next_variance / variance, first_lower_bound)
        return mean, variance_weight * jnp.log(beta) + (1 - variance_weight) * jnp.log(lower_bound)


def ddpm(prior: Prior) -> Step:
    """Ancestral sampling (Ho et al. 2020, Algorithm 2), on any subset of the timesteps.

    Args:
        prior: The denoiser and its noise schedule.

    Returns:
        A step function for `sample`.

    Example:
        >>> prior = removal.Prior(lambda x, t: 0 * x, removal.noise_schedule("linear", 1000))
        >>> keys, x = jax.random.split(jax.random.key(0), 2), np.zeros((2, 8, 8, 3), np.float32)
        >>> removal.sample(keys, removal.ddpm(prior), x, removal.descending(1000, 5)).shape
        (2, 8, 8, 3)
    """

    def run_step(noise: Noise, x: Images, t: Array, t_next: Array) -> Images:
        clean, _, variance_weight = prior.predict(x, t)
        mean, log_variance = prior.posterior(
            jnp.clip(clean, -1, 1) if prior.clip else clean, x, t, t_next, variance_weight
        )
        return mean + (t_next >= 0) * jnp.exp(log_variance / 2) * noise(0)

    return run_step


def ddim(prior: Prior, *, eta: float = 0.0) -> Step:
    """DDIM (Song et al. 2021, Eqs. 12 and 16). A transition with `t_next > t` inverts it, without noise or clipping.

    Args:
        prior: The denoiser and its noise schedule.
        eta: The scale of the noise that each step adds, from 0 (deterministic) to 1.

    Returns:
        A step function for `sample`.

    Example:
        >>> prior = removal.Prior(lambda x, t: 0 * x, removal.noise_schedule("linear", 1000))
        >>> keys, x = jax.random.split(jax.random.key(0), 2), np.zeros((2, 8, 8, 3), np.float32)
        >>> removal.sample(keys, removal.ddim(prior), x, removal.descending(1000, 5)).max().item()
        0.0
    """

    def run_step(noise: Noise, x: Images, t: Array, t_next: Array) -> Images:
        clean, predicted_noise, _ = prior.predict(x, t)
        (signal, variance), (next_signal, next_variance) = prior.levels(t), prior.levels(t_next)
        is_denoising = t_next < t
        if prior.clip:
            clean = jnp.where(is_denoising, jnp.clip(clean, -1, 1), clean)
            predicted_noise = jnp.where(
                is_denoising, (x - jnp.sqrt(signal) * clean) / jnp.sqrt(variance), predicted_noise
            )
        added_variance = jnp.where(is_denoising, eta**2 * next_variance / variance * prior.levels(t, t_next)[1], 0)
        x = jnp.sqrt(next_signal) * clean + jnp.sqrt(jnp.maximum(next_variance - added_variance, 0)) * predicted_noise
        return x + jnp.sqrt(added_variance) * noise(0) if eta else x

    return run_step


def _apply_low_pass(x: Images, factor: int) -> Images:
    n, height, width, channels = x.shape
    low_res = jax.image.resize(x, (n, max(1, height // factor), max(1, width // factor), channels), "cubic")
    return jax.image.resize(low_res, x.shape, "cubic")


def ilvr(prior: Prior, reference: Images, *, factor: int = 32, until: int = -1) -> Step:
    """ILVR (Choi et al. 2021, Algorithm 1): takes the low frequencies from `reference`, down to timestep `until`.

    Args:
        prior: The denoiser and its noise schedule.
        reference: The reference images, `[n, h, w, c]` in [-1, 1].
        factor: The downsampling factor of the low-pass filter.
        until: The last timestep that is guided.

    Returns:
        A step function for `sample`.

    Example:
        >>> prior = removal.Prior(lambda x, t: 0 * x, removal.noise_schedule("linear", 1000))
        >>> keys, x = jax.random.split(jax.random.key(0), 2), np.zeros((2, 8, 8, 3), np.float32)
        >>> step = removal.ilvr(prior, x + 0.5, factor=1)
        >>> round(removal.sample(keys, step, x, removal.descending(1000, 5)).mean().item(), 3)
        0.5
    """
    denoise = ddpm(prior)

    def run_step(noise: Noise, x: Images, t: Array, t_next: Array) -> Images:
        x = denoise(noise, x, t, t_next)
        return x + (t_next >= until) * _apply_low_pass(prior.diffuse(reference, noise(1), t_next) - x, factor)

    return run_step


def repaint(prior: Prior, photo: Images, shadow: Float[Array, "n h w"], *, decay: Decay | None = None) -> Step:
    """RePaint (Lugmayr et al. 2022, Algorithm 1): generates where `shadow` is 1, and keeps `photo` elsewhere.

    With `decay`, each step also mixes that fraction of `photo` into the shadow (Verma and Vasnani).

    Args:
        prior: The denoiser and its noise schedule.
        photo: The input images, `[n, h, w, c]` in [-1, 1].
        shadow: Their masks, `[n, h, w]`.
        decay: A result of `falling_decay` or `authors_decay`.

    Returns:
        A step function for `sample`.

    Example:
        >>> prior = removal.Prior(lambda x, t: 0 * x, removal.noise_schedule("linear", 1000))
        >>> keys, x = jax.random.split(jax.random.key(0), 2), np.zeros((2, 8, 8, 3), np.float32)
        >>> step = removal.repaint(prior, x + 0.5, np.zeros((2, 8, 8)))
        >>> removal.sample(keys, step, x, removal.with_jumps(removal.descending(1000, 20))).mean().item()
        0.5
    """
    denoise, mask = ddpm(prior), shadow[..., None]

    def run_step(noise: Noise, x: Images, t: Array, t_next: Array) -> Images:
        def denoise_masked() -> Images:
            generated_weight = mask * (1 - decay(t)) if decay else mask
            known = prior.diffuse(photo, noise(1), t)
            result = denoise(noise, generated_weight * x + (1 - generated_weight) * known, t, t_next)
            return jnp.where(t_next < 0, mask * result + (1 - mask) * photo, result)

        return jax.lax.cond(t_next < t, denoise_masked, lambda: prior.diffuse(x, noise(0), t_next, t))

    return run_step


def falling_decay(start: float, timesteps: int) -> Decay:
    """The decay in Verma and Vasnani's report: linear, from `start` at the noisiest timestep to 0.

    Args:
        start: The initial weight, from 0 to 1.
        timesteps: The prior's number of timesteps.

    Returns:
        A function from the timestep to the weight of the input image inside the mask.

    Example:
        >>> removal.falling_decay(0.4, 1001)(500)
        0.2
    """
    return lambda t: start * t / (timesteps - 1)


def authors_decay(steps: int, timesteps: int) -> Decay:
    """The negligible decay in Verma and Vasnani's code: the respaced index / 15,000, in the last fifth of the steps.

    Args:
        steps: The number of steps in the schedule, before jumps.
        timesteps: The prior's number of timesteps.

    Returns:
        A function from the timestep to the weight of the input image inside the mask.

    Example:
        >>> round(removal.authors_decay(101, 1001)(np.array(150)).item(), 4)
        0.001
    """

    def compute_decay(t: Array) -> Array:
        index = jnp.rint(t * (steps - 1) / (timesteps - 1))
        return jnp.where(index < steps / 5, index / 15_000, 0)

    return compute_decay
