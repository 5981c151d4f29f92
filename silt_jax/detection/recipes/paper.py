"""SILT's label tuning as published (Yang et al., ICCV 2023). The defaults are the paper's."""

import dataclasses
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool

from silt_jax.detection.recipes.base import Recipe, Score
from silt_jax.ops.arrays import Image, Labels, Probability, check_image, compute_luma, scale_to_unit
from silt_jax.ops.views import fuse


@dataclasses.dataclass
class Paper(Recipe):
    """Starts from the previous round's mask, and trains at a constant learning rate."""

    r_filt: float = 0.1
    r_min: float = 0.5
    r_max: float = 0.6
    r_corr: float = 0.95

    @property
    def local_view(self) -> bool:
        return self.r_filt < 1

    def score(self, image: Image, start: Labels, global_view: Probability, local_view: Probability) -> Score:
        check_image(image, start, global_view, local_view)
        fused = fuse(global_view, local_view, r_filt=self.r_filt)
        return fused - threshold_map(image, r_min=self.r_min, r_max=self.r_max)

    def decide(self, score: Any, start: Any) -> Any:
        return _apply_acceptance_rule(start, score > 0, self.r_corr)[0]


def _apply_acceptance_rule(previous: Any, proposal: Any, r_corr: float) -> tuple[Any, Any]:
    """Returns the selected mask and whether it is `proposal`. The masks are NumPy or JAX booleans."""
    previous_area, overlap = previous.sum(axis=(-2, -1)), (previous & proposal).sum(axis=(-2, -1))
    # The slack keeps an exact tie, such as 19 of 20 at 0.95, from being lost to rounding.
    is_accepted = (previous_area > 0) & (overlap >= r_corr * previous_area * (1 - 2e-7))
    return (is_accepted[..., None, None] & proposal) | (~is_accepted[..., None, None] & previous), is_accepted


@jax.jit
def threshold_map(image: Image, *, r_min: float = 0.5, r_max: float = 0.6) -> Probability:
    """Falls from `r_max` at an image's darkest pixel to `r_min` at its brightest (Eq. 2).

    Args:
        image: Floats in [0, 1].
        r_min: The threshold at the brightest pixel.
        r_max: The threshold at the darkest pixel, and everywhere in a flat image.

    Returns:
        The probability above which each pixel is proposed as shadow.

    Example:
        >>> black_and_white = np.array([[[0.0, 0, 0], [1, 1, 1]]])
        >>> silt_jax.threshold_map(black_and_white, r_max=0.75).tolist()
        [[0.75, 0.5]]
    """
    check_image(image)
    y = compute_luma(image.astype(jnp.float32))
    darkest = y.min(axis=(-2, -1), keepdims=True)
    span = y.max(axis=(-2, -1), keepdims=True) - darkest
    # The bound is above rounding error and below one level of a 16-bit image.
    return r_max - (r_max - r_min) * (y - darkest) / jnp.where(span > 1e-6, span, jnp.inf)


@jax.jit
def accept(previous: Labels, proposal: Labels, *, r_corr: float = 0.95) -> tuple[Labels, Bool[Array, "*batch"]]:
    """Takes the proposal if it contains at least `r_corr` of the previous mask's shadow.

    Args:
        previous: The masks so far. An empty one is kept, as in the authors' code.
        proposal: The new masks.
        r_corr: A fraction, from 0 to 1.

    Returns:
        The mask kept, in the type and on the scale of `previous`, and whether the proposal was accepted.

    Example:
        >>> mask, is_accepted = silt_jax.accept(np.array([[1, 0, 0]]), np.array([[1, 1, 0]]))
        >>> mask.tolist(), bool(is_accepted)
        ([[1, 1, 0]], True)
    """
    if previous.shape != proposal.shape:
        raise ValueError(f"The masks' shapes differ: {previous.shape} and {proposal.shape}.")
    _, is_accepted = _apply_acceptance_rule(scale_to_unit(previous) > 0.5, scale_to_unit(proposal) > 0.5, r_corr)
    white = jnp.where(previous.max(axis=(-2, -1), keepdims=True) > 2, 255, 1)
    return jnp.where(
        is_accepted[..., None, None], (white * scale_to_unit(proposal)).astype(previous.dtype), previous
    ), is_accepted


@jax.jit
def tune_labels(
    image: Image,
    previous: Labels,
    global_view: Probability,
    local_view: Probability,
    *,
    r_filt: float = 0.1,
    r_min: float = 0.5,
    r_max: float = 0.6,
    r_corr: float = 0.95,
) -> tuple[Labels, Bool[Array, "*batch"]]:
    """One round of the paper's label tuning: `fuse`, `threshold_map`, then `accept`.

    Args:
        image: The images.
        previous: Their masks so far.
        global_view: A model's probabilities for `image`.
        local_view: `merge_views` of its probabilities for `split_views(image)`.
        r_filt: As in `fuse`.
        r_min: As in `threshold_map`.
        r_max: As in `threshold_map`.
        r_corr: As in `accept`.

    Returns:
        The masks kept, and whether each proposal was accepted.

    Example:
        >>> image, previous = np.zeros((1, 3, 3)), np.array([[True, False, False]])
        >>> mask, _ = silt_jax.tune_labels(image, previous, np.array([[0.9, 0.3, 0]]), np.array([[0.9, 0.9, 0.9]]))
        >>> mask.tolist()
        [[True, True, False]]
    """
    score = Paper(r_filt, r_min, r_max, r_corr).score(
        image, previous, scale_to_unit(global_view), scale_to_unit(local_view)
    )
    return accept(previous, score > 0, r_corr=r_corr)
