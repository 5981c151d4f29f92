import threading

import jax
import numpy as np
import pytest

from silt_jax.devices import streaming
from silt_jax.errors import SiltError


def test_two_batches_run_at_once_and_groups_keep_their_order():
    barrier = threading.Barrier(2, timeout=30)

    def double_batch(batch):
        barrier.wait()
        return 2 * batch

    per_device, count = 2, 4 * jax.local_device_count()
    groups = [(start, np.arange(start, start + 3)) for start in range(0, 3 * count, 3)]
    results = list(streaming.map_groups(double_batch, groups, per_device))
    assert results == [(start, list(2 * values)) for start, values in groups]


def test_out_of_memory_error_in_a_batch_names_the_remedy():
    def exhaust_memory(batch):
        raise ValueError("RESOURCE_EXHAUSTED")

    with pytest.raises(SiltError, match="smaller model"):
        list(streaming.map_groups(exhaust_memory, [(None, [0])], 1))
