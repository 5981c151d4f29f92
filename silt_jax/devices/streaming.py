"""Inference over a stream of examples, with a fixed batch size so that the function is compiled once."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import jax

from silt_jax.devices import hardware, parallel
from silt_jax.host.threads import iterate_batches, map_in_threads

T = TypeVar("T")

# Each runs in its own thread. An accelerator then computes during the transfers, and a CPU runs both programs at once,
# which uses its cores better than dividing each small operation among them.
_CONCURRENT_BATCHES = 2


def get_per_device_batch_size(image_size: int) -> int:
    """Returns the inference batch size. It is small on a CPU, where batching gains nothing and padding costs time."""
    max_batch_size, max_pixels = (4, 2 * 128**2) if hardware.is_cpu() else (32, 8 * 512**2)
    return max(1, min(max_batch_size, max_pixels // image_size**2))


def map_examples(
    function: Callable[[Any], Any], examples: Iterable[tuple[T, Any]], per_device: int
) -> Iterator[tuple[T, Any]]:
    """Applies `function` to `examples` in batches.

    Args:
        function: Maps a batch shaped [local devices, `per_device`, ...] to results with the same first two axes.
            It is called from several threads.
        examples: Pairs of an arbitrary context and an example.
        per_device: The batch size per device.

    Yields:
        Each example's context and result, in input order.
    """

    def process_batch(batch: list[tuple[T, Any]]) -> Iterator[tuple[T, Any]]:
        results = function(parallel.shard_examples([example for _, example in batch], per_device))
        return zip([context for context, _ in batch], parallel.unshard_examples(results, len(batch)), strict=True)

    batches = iterate_batches(examples, per_device * jax.local_device_count())
    with parallel.translate_memory_error("Stop other jobs on the device, or use a smaller model."):
        yield from itertools.chain.from_iterable(map_in_threads(process_batch, batches, _CONCURRENT_BATCHES))


def map_groups(
    function: Callable[[Any], Any], groups: Iterable[tuple[T, Sequence[Any]]], per_device: int
) -> Iterator[tuple[T, list[Any]]]:
    """Like `map_examples`, for contexts that each have one or more examples, such as the tiles of an image."""
    examples = (((context, len(group)), example) for context, group in groups for example in group)
    results = []
    for (context, example_count), result in map_examples(function, examples, per_device):
        results.append(result)
        if len(results) == example_count:
            yield context, results
            results = []
