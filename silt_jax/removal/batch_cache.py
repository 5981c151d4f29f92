"""Memoization of a removal method, for an editor that removes the shadows of one image again after each edit."""

import collections
import hashlib
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

Batch = dict[str, np.ndarray]

_MAX_BYTES = 48 * 2**20  # 64 windows of 256 px.


class BatchCache:
    """The most recently used results of one method, by the content of their batch. A CPU's batch is one window."""

    def __init__(self) -> None:
        self._results: collections.OrderedDict[bytes, np.ndarray] = collections.OrderedDict()

    def get_result(self, process_batch: Callable[[Batch], Any], batch: Batch) -> np.ndarray:
        key = hashlib.sha256(b"".join(array.tobytes() for array in batch.values())).digest()
        if (result := self._results.pop(key, None)) is None:  # One call, as two threads may have the same batch.
            result = jax.device_get(process_batch(batch))
        self._results[key] = result
        while len(self._results) * result.nbytes > _MAX_BYTES:
            self._results.popitem(last=False)
        return result
