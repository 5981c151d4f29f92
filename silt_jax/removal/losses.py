"""The training losses and optimizers of the diffusion prior and the conditional model."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from silt_jax.models.denoiser import Denoiser
from silt_jax.models.layers import Training
from silt_jax.models.weights import Variables
from silt_jax.ops.arrays import scale_from_bytes, scale_to_signed
from silt_jax.removal import augmentation
from silt_jax.removal.cascade.loss import ImageLoss, compute_cascade_loss, compute_visible_error
from silt_jax.removal.cascade.network import Cascade
from silt_jax.removal.diffusion.samplers import Images, Prior, draw_normal
from silt_jax.removal.spec import Spec
from silt_jax.runtime import optimizers
from silt_jax.runtime.step import Batch, Loss

Losses = Float[Array, " n"]

_PIXEL_AXES = (1, 2, 3)
_WARMUP_STEPS = 100


def compute_variational_bound(
    prior: Prior, clean: Images, x: Images, t: Array, predicted_clean: Images, variance_weight: Images
) -> Losses:
    """Returns the bound's term at each image's timestep, in bits per dimension (Ho et al. 2020, Eq. 5)."""
    true_mean, true_log_variance = prior.posterior(clean, x, t, t - 1, 0.0)
    mean, log_variance = prior.posterior(predicted_clean, x, t, t - 1, variance_weight)
    log_ratio = log_variance - true_log_variance
    divergence = (log_ratio - 1 + jnp.exp(-log_ratio) + jnp.square(true_mean - mean) * jnp.exp(-log_variance)) / 2
    # At t = 0, the probability of the pixel's 8-bit bin, with the outer bins open-ended (Eq. 13).
    upper_cdf, lower_cdf = (
        jax.scipy.special.ndtr((clean - mean + edge) * jnp.exp(-log_variance / 2)) for edge in (1 / 255, -1 / 255)
    )
    probability = jnp.where(clean > 0.999, 1, upper_cdf) - jnp.where(clean < -0.999, 0, lower_cdf)
    decoder_loss = -jnp.log(jnp.maximum(probability, 1e-12)).mean(_PIXEL_AXES)
    return jnp.where(t == 0, decoder_loss, divergence.mean(_PIXEL_AXES)) / np.log(2)


def compute_hybrid_loss(prior: Prior, clean: Images, noise: Images, t: Array) -> Losses:
    """Nichol and Dhariwal (2021), Eq. 16. The variational bound trains only the variance."""
    x = prior.diffuse(clean, noise, t)
    predicted_clean, predicted_noise, variance_weight = prior.predict(x, t)
    bound = compute_variational_bound(prior, clean, x, t, jax.lax.stop_gradient(predicted_clean), variance_weight)
    return jnp.square(predicted_noise - noise).mean(_PIXEL_AXES) + len(prior.betas) / 1000 * bound


def create_loss(spec: Spec, network: Denoiser | Cascade, image_loss: ImageLoss | None = None) -> Loss:
    """Returns the trainer's loss function for `spec`, including the augmentation. A cascade takes `image_loss`."""
    if isinstance(network, Cascade):
        return functools.partial(compute_cascade_loss, network, image_loss or compute_visible_error)

    def compute_loss(variables: Variables, batch: Batch, training: Training) -> tuple[Losses, Variables]:
        split_keys = jax.vmap(lambda key: jax.random.split(key, 4), out_axes=1)
        uniform_keys, augmentation_keys, noise_keys, dropout_keys = split_keys(training.keys)
        model: Any = functools.partial(network.apply, variables, training=training.replace(keys=dropout_keys))
        uniform_draws = jax.vmap(jax.random.uniform)(uniform_keys)
        if spec.conditional:
            arrays = batch["image"], batch["target"], batch["mask"]
            image, target, mask = jax.vmap(augmentation.augment_pair)(augmentation_keys, *arrays)
            return spec.process_type(model, image, mask).compute_loss(noise_keys, uniform_draws, target), {}
        target = jax.vmap(augmentation.augment_target)(augmentation_keys, scale_from_bytes(batch["target"]))
        clean, t = scale_to_signed(target), (uniform_draws * spec.timesteps).astype(int)
        return compute_hybrid_loss(Prior(model, spec.compute_betas()), clean, draw_normal(noise_keys, clean), t), {}

    return compute_loss


def create_optimizer(spec: Spec, learning_rate: float) -> optax.GradientTransformation:
    schedule = optax.linear_schedule(learning_rate / _WARMUP_STEPS, learning_rate, _WARMUP_STEPS)
    if spec.cascade:
        optimizer = optimizers.create_muon(schedule)
    elif spec.refiner:
        optimizer = optimizers.create_muon(schedule, kernel_ranks=(4,))
    else:
        optimizer = optax.adam(schedule)
    return optax.chain(optax.clip_by_global_norm(1.0), optimizer)
