"""The interface of a label-tuning recipe."""

from typing import Any

import numpy as np
import optax
from jaxtyping import Array, Float

from silt_jax.ops.arrays import Image, Labels, Probability

Score = Float[Array, "*batch h w"]


class Recipe:
    """How each round's masks come from the network's predictions, and how the network is trained for that.

    The base class is plain self-training.

    Attributes:
        rate_factor: The default learning rate, as a multiple of the encoder's.
        may_keep_originals: Whether the user's masks are published where the tuned ones fit the edges no better.
        uses_teacher: Whether a starting model judges the masks before training, and may be the run's result.

    Example:
        >>> class OnlyAdd(silt_jax.Recipe):
        ...     def decide(self, score, start):
        ...         return start | (score > 0.9)
        >>> OnlyAdd().decide(np.array([0.2, 0.6, 0.95]), np.array([True, False, False])).tolist()
        [True, False, True]
    """

    rate_factor = 1.0
    may_keep_originals = False
    uses_teacher = False

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    @property
    def local_view(self) -> bool:
        """Whether `score` needs the local view, which takes four more passes. If not, it gets the global one twice."""
        return False

    def trust_network(self) -> "Recipe":
        """Returns the recipe to use if the starting model is more reliable than the masks."""
        return self

    def schedule(self, rate: float, steps: int) -> optax.ScalarOrSchedule:
        """Returns the learning rate schedule for a round of `steps`."""
        return rate

    def start(self, grey: np.ndarray, original: np.ndarray, previous: np.ndarray) -> np.ndarray:
        """Returns the round's initial boolean mask `[h, w]`, from the user's mask and the previous round's."""
        return previous

    def score(self, image: Image, start: Labels, global_view: Probability, local_view: Probability) -> Score:
        """Returns a smooth score for each pixel. JAX traces it, on a batch at the network's size."""
        return global_view

    def decide(self, score: Any, start: Any) -> Any:
        """Returns the proposed boolean mask, from the score upsampled to the image's size."""
        return score > 0.5

    def confirm(self, grey: np.ndarray, start: np.ndarray, proposal: np.ndarray) -> np.ndarray:
        """Returns the mask to save, given the grayscale image and the `proposal` of `decide`."""
        return proposal


class Untuned(Recipe):
    """Trains as another recipe does, and leaves the masks as they are."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe, self.rate_factor = recipe, recipe.rate_factor

    def schedule(self, rate: float, steps: int) -> optax.ScalarOrSchedule:
        return self._recipe.schedule(rate, steps)

    def decide(self, score: Any, start: Any) -> Any:
        return start
