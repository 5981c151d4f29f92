import threading

import pytest

from silt_jax.host.threads import map_in_threads


def test_interrupt_cancels_the_calls_that_have_not_started():
    started_items, has_started = [], threading.Event()

    def process_item(item):
        started_items.append(item)
        has_started.set()
        threading.Event().wait(1)

    def generate_items():
        yield from (0, 1)
        has_started.wait(30)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(map_in_threads(process_item, generate_items(), worker_count=1))
    assert started_items == [0]
