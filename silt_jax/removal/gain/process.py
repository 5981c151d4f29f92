"""The interfaces of a gain's post-processing stages, and of the iteration in which a conditional model predicts it."""

import abc
from collections.abc import Callable, Iterable
from typing import ClassVar

import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from silt_jax.ops.arrays import Image, Probability
from silt_jax.removal.diffusion.samplers import Images, Model
from silt_jax.removal.gain.log_gain import Gain

DeviceStage = Callable[[Image, Gain, Probability], Gain]  # Maps a batch's (image, gain, mask) to a gain. It is traced.
HostStage = Callable[[np.ndarray], np.ndarray]  # Maps one gain `[s, s, 3]` to another.


def apply_stages(stages: Iterable[DeviceStage], image: Image, gain: Gain, mask: Probability) -> Gain:
    for stage in stages:
        gain = stage(image, gain, mask)
    return gain


class GainProcess(abc.ABC):
    """The iteration for one batch. The class attributes describe the network that it calls."""

    in_channels: ClassVar[int]
    is_half_size: ClassVar[bool]  # Whether the network's input is downsampled by 2.
    takes_soft_mask: ClassVar[bool]  # Whether the network is trained on a detector's probabilities.
    stages: ClassVar[tuple[DeviceStage, ...]]  # The post-processing that the result of `solve_gain` needs.

    @abc.abstractmethod
    def __init__(self, model: Model, image: Images, mask: Float[Array, "n h w"]) -> None:
        """Takes the network, and images and masks in [0, 1]."""

    @classmethod
    @abc.abstractmethod
    def count_output_channels(cls, patch_size: int) -> int: ...

    @abc.abstractmethod
    def solve_gain(self, step_count: int) -> Gain:
        """Returns the gain after `step_count` network calls."""

    @abc.abstractmethod
    def compute_loss(self, keys: PRNGKeyArray, uniform_draws: Float[Array, " n"], target: Images) -> Float[Array, " n"]:
        """Returns each image's training loss, given a key and a draw from [0, 1) for each."""
