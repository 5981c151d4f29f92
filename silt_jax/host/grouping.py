"""Bounds peak memory by processing large images one at a time."""

import itertools
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

from silt_jax.host.threads import iterate_batches

T = TypeVar("T")

_MAX_CONCURRENT_PIXELS = 16_000_000


def group_by_size(items: Iterable[T], get_shape: Callable[[T], Sequence[int]]) -> Iterator[list[T]]:
    """Yields groups of consecutive `items` to process one after another. A large image is a group of its own."""

    def is_large(item: T) -> bool:
        return math.prod(get_shape(item)[:2]) > _MAX_CONCURRENT_PIXELS

    for large, group in itertools.groupby(items, is_large):
        yield from iterate_batches(group, 1 if large else sys.maxsize)
