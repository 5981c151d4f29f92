import os

import jax
import numpy as np

from silt_jax.devices.parallel import ParallelFunction
from silt_jax.host import cache


def test_trace_cache_is_keyed_by_identity_shapes_and_source(tmp_path, monkeypatch):
    monkeypatch.setenv("SILT_CACHE_DIR", str(tmp_path))
    traced_factors = []

    def call_and_check(factor, length=3, identity=None):
        def scale_input(x):
            traced_factors.append(factor)
            return {"y": factor * x["x"]}

        program = ParallelFunction(scale_input, "scale", identity=str(factor) if identity is None else identity)
        result = program({"x": np.ones((jax.local_device_count(), length), np.float32)})
        np.testing.assert_array_equal(result["y"][0], [factor] * length)

    (
        call_and_check(2),
        call_and_check(2),
        call_and_check(3),
        call_and_check(3, 4),
        call_and_check(3, 4),
        call_and_check(5, identity=""),
        call_and_check(5, identity=""),
    )
    assert traced_factors == [2, 3, 3, 5, 5]
    for path in tmp_path.glob("remembered/*"):
        path.write_bytes(path.read_bytes()[:-9])
    call_and_check(2), call_and_check(2)
    monkeypatch.setattr(cache, "_get_source_timestamps", lambda: "edited")
    call_and_check(2)
    assert traced_factors[5:] == [2, 2]


def test_stale_cache_entries_are_evicted(tmp_path, monkeypatch):
    monkeypatch.setenv("SILT_CACHE_DIR", str(tmp_path))
    cache.get_cached_bytes("old", lambda: b"first")
    os.utime(*tmp_path.glob("remembered/*"), (0, 0))
    cache.get_cached_bytes("new", lambda: b"first")
    assert [cache.get_cached_bytes(name, lambda: b"again") for name in ("new", "old")] == [b"first", b"again"]
