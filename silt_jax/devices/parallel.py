"""Data-parallel execution on all devices. This is the only module that calls `pmap`."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from silt_jax.devices import hardware
from silt_jax.errors import SiltError
from silt_jax.host import cache

AXIS = "devices"

_CPU_OPTIONS: dict[str, Any] = {
    # By default, XLA also runs CPU convolutions with YNNPACK, which takes up to twice as long.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE,LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
    "xla_cpu_prefer_vector_width": 512,  # The default, 256, leaves half of an AVX-512 register unused.
}
_CPU_LOW_MEMORY_OPTIONS = {"xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED"}


@dataclasses.dataclass
class ParallelFunction:
    """A function mapped over this process's devices, along the first axis of every argument.

    Attributes:
        function: The per-device function. It may use collectives over `AXIS`.
        name: The label in benchmarks and in the trace cache.
        precision: The run's `precision`, if the function applies a network.
        across_hosts: Whether collectives span all processes, which must then all call the function.
        donate: Whether the first argument's buffers are donated to the result.
        low_memory: Whether the CPU scheduler minimizes memory instead of maximizing concurrency.
        identity: A cache key for everything that the function depends on, except this package's source. If it is set
            and the compilation cache is enabled, a CPU also caches the trace, which dominates a command's startup.
    """

    function: Callable[..., Any]
    name: str
    precision: str = "float32"
    across_hosts: bool = False
    donate: bool = False
    low_memory: bool = False
    identity: str = ""
    _compiled: dict[Any, Callable[..., Any]] = dataclasses.field(default_factory=dict, init=False, repr=False)
    _lock: Any = dataclasses.field(default_factory=threading.Lock, init=False, repr=False)

    def __call__(self, *arguments: Any) -> Any:
        leaves, structure = jax.tree.flatten(arguments)
        signature = structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves)
        with self._lock:
            if signature not in self._compiled:
                self._compiled[signature] = self.compile_function(*arguments)
        return self._compiled[signature](*arguments)

    def apply_pmap(self, devices: Sequence[Any] | None, function: Callable[..., Any] | None = None) -> Any:
        return jax.pmap(
            function or self._call_with_precision, AXIS, devices=devices, donate_argnums=(0,) if self.donate else ()
        )

    def compile_function(self, *arguments: Any) -> Callable[..., Any]:
        devices = None if self.across_hosts else jax.local_devices()
        # `pmap` takes compiler options only ahead of time, which with several processes requires global arrays.
        if not hardware.is_cpu() or jax.process_count() > 1:
            return self.apply_pmap(devices)
        use_trace_cache = self.identity and jax.config.values["jax_compilation_cache_dir"]
        mapped = self.apply_pmap(devices, self._load_cached_trace(arguments) if use_trace_cache else None)
        return mapped.lower(*arguments).compile(_CPU_OPTIONS | (_CPU_LOW_MEMORY_OPTIONS if self.low_memory else {}))

    def _call_with_precision(self, *arguments: Any) -> Any:
        with jax.default_matmul_precision(hardware.get_matmul_precision(self.precision)):
            return self.function(*arguments)

    def _load_cached_trace(self, arguments: tuple[Any, ...]) -> Callable[..., Any]:
        """Returns the function as exported StableHLO from the disk cache, tracing it on a miss."""
        shapes = jax.tree.map(lambda leaf: jax.ShapeDtypeStruct(leaf.shape[1:], leaf.dtype), arguments)
        jax_settings = (
            jax.__version__,
            jax.enable_x64.value,
            self.precision,
            hardware.get_matmul_precision(self.precision),
        )
        serialized = cache.get_cached_bytes(
            (self.name, self.identity, shapes, jax_settings),
            lambda: bytes(jax.export.export(jax.jit(self._call_with_precision))(*shapes).serialize()),
        )
        return jax.export.deserialize(bytearray(serialized)).call


def sum_over_devices(tree: Any, axis_name: str = AXIS) -> Any:
    """`jax.lax.psum`, which on a single CPU device would copy every array."""
    return tree if jax.lax.axis_size(axis_name) == 1 else jax.lax.psum(tree, axis_name)


def compile_single_device(function: Callable[..., Any]) -> Callable[..., Any]:
    """Returns `function` jitted for one device, with the compiler options of `ParallelFunction`."""
    return jax.jit(function, compiler_options=_CPU_OPTIONS if hardware.is_cpu() else None)


def allow_explicit_sharding(function: Callable[..., Any]) -> Callable[..., Any]:
    """Lets `function(variables, images, ...)` take arrays whose sharding is part of their type, as in `jax.make_mesh`.

    Each reshape would otherwise need its result's sharding. The output is sharded along the batch, as `images` are.
    """
    return functools.partial(_call_with_automatic_sharding, function)


def _call_with_automatic_sharding(function: Callable[..., Any], variables: Any, images: Any, *others: Any) -> Any:
    sharding = jax.typeof(images).sharding
    if not sharding.mesh.explicit_axes:
        return function(variables, images, *others)
    with jax.sharding.use_abstract_mesh(sharding.mesh):
        return jax.sharding.auto_axes(function, out_sharding=jax.P(sharding.spec[0]))(variables, images, *others)


def replicate_tree(tree: Any) -> Any:
    """Copies `tree` to each local device, adding a leading device axis."""
    device_count = jax.local_device_count()
    mesh = jax.sharding.Mesh(np.array(jax.local_devices()), AXIS)
    copies = jax.tree.map(lambda leaf: np.broadcast_to(leaf, (device_count, *np.shape(leaf))), tree)
    return jax.device_put(copies, jax.NamedSharding(mesh, jax.P(AXIS)))


def get_first_replica(tree: Any) -> Any:
    """Returns a host copy of the first replica. A view would be unsafe, as the device buffer may be donated."""
    return jax.tree.map(lambda leaf: np.array(leaf.addressable_data(0))[0], tree)


def shard_examples(examples: list[Any], per_device: int) -> Any:
    """Stacks examples as [local devices, per_device, ...], padded with copies of the last."""
    padded = examples + examples[-1:] * (jax.local_device_count() * per_device - len(examples))
    return jax.tree.map(lambda *leaves: np.stack(leaves).reshape(-1, per_device, *np.shape(leaves[0])), *padded)


def unshard_examples(tree: Any, count: int) -> list[Any]:
    """Returns the first `count` examples of a result with the leading axes of `shard_examples`."""
    flat = jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:]), jax.device_get(tree))
    return [jax.tree.map(lambda leaf, index=index: leaf[index], flat) for index in range(count)]


@contextlib.contextmanager
def translate_memory_error(hint: str) -> Iterator[None]:
    """Converts a device out-of-memory error to a `SiltError` that ends with `hint`."""
    try:
        yield
    except (jax.errors.JaxRuntimeError, ValueError) as error:
        if "RESOURCE_EXHAUSTED" not in str(error) and "Out of memory" not in str(error):
            raise
        raise SiltError(f"The device ran out of memory. {hint}") from error
