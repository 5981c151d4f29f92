"""Host work in threads. Pillow, OpenCV and NumPy release the GIL, so threads use every core."""

import collections
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")

WORKER_COUNT = min(16, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)


def map_in_threads(function: Callable[[T], U], items: Iterable[T], worker_count: int = WORKER_COUNT) -> Iterator[U]:
    """Yields `function` of each item, in order. Prefetching is bounded, so memory does not grow with `items`."""
    pool = ThreadPoolExecutor(worker_count)
    pending: collections.deque[Future[U]] = collections.deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > worker_count + 1:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)  # An interrupt waits only for the calls that have started.


def iterate_batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    """`itertools.batched`, which Python 3.11 lacks."""
    iterator = iter(items)
    while batch := list(itertools.islice(iterator, size)):
        yield batch
