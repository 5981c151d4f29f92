"""Batch sampling. A step's examples depend only on the seed and the step index, not on the devices."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from silt_jax.devices import parallel
from silt_jax.host.threads import map_in_threads

Example = dict[str, Any]
ExampleLoader = Callable[[int, int], Example]  # Takes the index of an example, and the step as a seed.


@functools.lru_cache(maxsize=2)
def _get_epoch_permutation(size: int, seed: int, epoch: int) -> np.ndarray:
    return np.random.default_rng([seed, epoch]).permutation(size)


@dataclasses.dataclass(frozen=True)
class Sampler:
    size: int  # The number of examples.
    batch_size: int  # Over all devices.
    seed: int

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(self.size / self.batch_size)

    @property
    def per_device(self) -> int:
        return math.ceil(self.batch_size / jax.device_count())

    def describe_batch(self) -> str:
        padding = self.per_device * jax.device_count() - self.batch_size
        if not padding:
            return f"batch {self.batch_size}"
        return (
            f"batch {self.batch_size}, padded to {self.batch_size + padding} to fill {jax.device_count()} devices "
            "(padding has zero weight, so training is the same as on one device)"
        )

    def get_indices(self, step: int) -> np.ndarray:
        """Returns the example indices of `step`. The last batch of an epoch wraps around to the epoch's start."""
        epoch, batch_index = divmod(step, self.steps_per_epoch)
        return _get_epoch_permutation(self.size, self.seed, epoch).take(
            np.arange(self.batch_size) + batch_index * self.batch_size, mode="wrap"
        )

    def iterate_batches(self, load_example: ExampleLoader, steps: range) -> Iterator[Example]:
        """Yields this process's shard of each step's batch, prefetched in threads. Padding has `weight` 0."""
        shard_size = self.per_device * jax.local_device_count()
        positions = range(jax.process_index() * shard_size, (jax.process_index() + 1) * shard_size)

        def load_batch(step: int) -> Example:
            indices = self.get_indices(step)
            examples = []
            for position in positions:
                index = indices[position % self.batch_size]
                weight = np.float32(position < self.batch_size)
                examples.append({**load_example(int(index), step), "index": np.int32(index), "weight": weight})
            return parallel.shard_examples(examples, self.per_device)

        return map_in_threads(load_batch, steps)
