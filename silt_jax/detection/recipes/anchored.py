"""Label tuning that does not drift. docs/label-tuning.md has the equations.

The paper's rule updates the previous round's mask with a network that is biased toward shadow, so masks only grow.
This recipe always starts from the original mask, and changes it where three estimates agree: the network's probability
without the loss's bias, a bilateral average of the labels, and the image's edges.
"""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Bool, Float

from silt_jax.detection.recipes.base import Recipe, Score
from silt_jax.images.contours import erode_margin, filter_changes_by_edges
from silt_jax.ops.arrays import (
    Image,
    Labels,
    Probability,
    apply_gaussian_blur,
    check_image,
    remove_loss_bias,
    resample_bilinear,
    scale_to_unit,
)

# All were tuned on SRD's training masks: noisy, true, and drawn too wide.
_GRID_RADIUS = 6  # The bilateral average samples a grid, up to this many steps from the pixel.
_STEPS_PER_SIDE = 32
_RANGE_SIGMA = 0.1  # In log intensity.
_PADDING_VALUE = 1e3  # Far from any log intensity, so that samples outside the image have weight 0.
_BLUR_PER_SIDE = 1 / 200
_MAX_GRID_SIDE = 1024  # Of the array that is averaged. After the blur, a finer one holds no more detail.
# The support that a pixel needs to become shadow, and to stay shadow. In between, the original label stands.
_ADD_THRESHOLD, _KEEP_THRESHOLD = 0.55, 0.4
_MIN_ADD_PROBABILITY = 0.2  # Nothing is added where the network's probability is under this.
# A trusted network refutes a label under this probability, unless it confirms less than this fraction of the mask: it
# may then not know the image's kind of shadow. Tuned on sbu-dev's masks with the noise of benchmarks/label_noise.py.
_REFUTING_PROBABILITY, MIN_CONFIRMED_FRACTION = 0.07, 0.1
_WARMUP_FRACTION = 0.05  # Of a round.


@dataclasses.dataclass
class Anchored(Recipe):
    shadow_weight: float = 0.5  # The loss's.
    trusts_network: bool = False  # Whether the network alone may refute a label.

    rate_factor, may_keep_originals, uses_teacher = 4.0, True, True

    def trust_network(self) -> "Anchored":
        return dataclasses.replace(self, trusts_network=True)

    def schedule(self, rate: float, steps: int) -> optax.ScalarOrSchedule:
        """Warms up, then anneals, so that a converged network tunes the labels."""
        return optax.warmup_cosine_decay_schedule(rate / 10, rate, int(_WARMUP_FRACTION * steps), steps)

    def start(self, grey: np.ndarray, original: np.ndarray, previous: np.ndarray) -> np.ndarray:
        return erode_margin(grey, original)

    def score(self, image: Image, start: Labels, global_view: Probability, local_view: Probability) -> Score:
        # A weighted loss multiplies the network's odds by the ratio of the weights. That would compound by round.
        network = remove_loss_bias(global_view, self.shadow_weight)
        label = start.astype(jnp.float32)
        is_refuted = self.trusts_network and _find_refuted_pixels(label, network)
        average = _compute_bilateral_average(image, jnp.where(is_refuted, network, jnp.maximum(label, network)))
        # The network may veto either change. It has learned the masks' omissions, so vetoing an addition is harder.
        upper_bound = 0.5 + (_ADD_THRESHOLD - 0.5) * network / _MIN_ADD_PROBABILITY
        return jnp.where(is_refuted, network, jnp.clip(average, jnp.minimum(network, 0.5), upper_bound))

    def decide(self, score: Any, start: Any) -> Any:
        return (score > _ADD_THRESHOLD) | (start & (score > _KEEP_THRESHOLD))

    def confirm(self, grey: np.ndarray, start: np.ndarray, proposal: np.ndarray) -> np.ndarray:
        return filter_changes_by_edges(grey, start, proposal, is_trusted=self.trusts_network)


def _find_refuted_pixels(label: Probability, network: Probability) -> Bool[Array, "*batch h w"]:
    is_lit = network < _REFUTING_PROBABILITY
    confirmed_area, labeled_area = (x.sum(axis=(-2, -1), keepdims=True) for x in (label * ~is_lit, label))
    return is_lit & (confirmed_area >= MIN_CONFIRMED_FRACTION * labeled_area)


def _compute_bilateral_average(image: Image, values: Probability) -> Probability:
    """Returns the mean of `values` around each pixel, weighted by distance and by similarity in `image`."""
    shape = values.shape[-2:]
    height, width = grid_shape = tuple(min(side, _MAX_GRID_SIDE) for side in shape)
    values = resample_bilinear(values, grid_shape)
    channels = resample_bilinear(jnp.moveaxis(image.astype(jnp.float32), -1, 0), grid_shape)
    luminance, chroma = (array / _RANGE_SIGMA for array in _compute_range_features(channels))
    row_step, column_step = steps = np.maximum(1, np.array(grid_shape) // _STEPS_PER_SIDE)
    margins = [(0, 0)] * (values.ndim - 2) + [(_GRID_RADIUS * step,) * 2 for step in steps]
    padded = [jnp.pad(array, margins, constant_values=_PADDING_VALUE) for array in (values, luminance, chroma)]

    def add_row(sums: tuple[Array, Array], row: Array) -> tuple[tuple[Array, Array], None]:
        weighted_sum, weight_sum = sums
        band = [jax.lax.dynamic_slice_in_dim(array, row * row_step, height, axis=-2) for array in padded]
        for column in range(2 * _GRID_RADIUS + 1):  # Static slices compile to vector instructions.
            left = column * column_step
            other_values, other_luminance, other_chroma = (array[..., left : left + width] for array in band)
            range_term = jnp.square(other_luminance - luminance) + jnp.square(other_chroma - chroma)
            spatial_term = ((row - _GRID_RADIUS) ** 2 + (column - _GRID_RADIUS) ** 2) / (_GRID_RADIUS / 2) ** 2
            weight = jnp.exp(-(range_term + spatial_term) / 2)
            weighted_sum, weight_sum = weighted_sum + weight * other_values, weight_sum + weight
        return (weighted_sum, weight_sum), None

    rows = jnp.arange(2 * _GRID_RADIUS + 1)
    (weighted_sum, weight_sum), _ = jax.lax.scan(add_row, (jnp.zeros_like(values),) * 2, rows)
    return resample_bilinear(weighted_sum / weight_sum, shape)


@functools.partial(jax.jit, static_argnames="trust_network")
def repair_labels(
    image: Image, original: Labels, probability: Probability, *, shadow_weight: float = 0.5, trust_network: bool = False
) -> Bool[Array, "*batch h w"]:
    """One round of anchored tuning. It can add shadow, remove it, and fill an empty mask.

    Args:
        image: The images.
        original: Their masks as first labeled, in every round.
        probability: A model's probabilities for `image`.
        shadow_weight: The weight that its loss gave to shadow, against the rest for non-shadow.
        trust_network: Whether the model alone may remove shadow, such as a dark region that is marked as a whole. Set
            it for a good model that was not trained on `original`.

    Returns:
        The boolean masks.

    Example:
        >>> shadow = np.tile(np.arange(64) < 32, (64, 1))
        >>> image = np.where(shadow[..., None], 0.3, np.full((64, 64, 3), 0.6))
        >>> bool((silt_jax.repair_labels(image, np.zeros((64, 64)), 0.9 * shadow) == shadow).all())
        True
    """
    check_image(image, original, probability)
    recipe, original, probability = (
        Anchored(shadow_weight, trust_network),
        scale_to_unit(original),
        scale_to_unit(probability),
    )
    return recipe.decide(recipe.score(image, original, probability, probability), original > 0.5)


def _compute_range_features(channels: Float[Array, "3 *batch h w"]) -> tuple[Array, Array]:
    """Returns log luminance and the log red-to-blue ratio. A shadow shifts each by the same amount on any surface."""
    # The offset keeps the noise of near-black pixels in bounds.
    logs = jnp.log(apply_gaussian_blur(channels, _BLUR_PER_SIDE) + 0.03)
    return logs.mean(axis=0), 2 * (logs[0] - logs[2])
