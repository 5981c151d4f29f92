"""Converts a pure function of a batch of images to ONNX, with jax2onnx."""

import logging
from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array

from silt_jax import __version__
from silt_jax.devices import hardware
from silt_jax.errors import SiltError

PRODUCER_NAME = "silt_jax"

_BATCH_DIMENSION = "n"
_OPSET = 20


def convert_to_onnx(
    function: Callable[..., Array],
    input_channels: Mapping[str, int],
    output_name: str,
    image_size: int,
    metadata: Mapping[str, object],
) -> bytes:
    """Returns a model whose inputs and output are float32 `[n, channels, image_size, image_size]`.

    Args:
        function: Maps arrays `[n, h, w, channels]` to another. Each lacks the last axis if it has one channel.
        input_channels: The number of channels of each argument, by its name in the model.
        output_name: The name of the result.
        image_size: The height and the width.
        metadata: Properties to store in the model.
    """
    try:
        import jax2onnx
        import onnx_ir
        from onnx_ir.passes.common import RemoveUnusedNodesPass
    except ImportError:
        raise SiltError('ONNX export needs jax2onnx. Install it with pip install "silt_jax[onnx]".') from None

    def process_example(*inputs: Array) -> Array:
        output = function(*(x if len(x) == 1 else jnp.moveaxis(x, 0, -1)[None] for x in inputs))
        return output if output.ndim == 3 else jnp.moveaxis(output[0], -1, 0)

    shapes = [(channels, image_size, image_size) for channels in input_channels.values()]
    # jax2onnx replaces library functions while it traces. Given a finished trace, it converts only JAX's primitives.
    with hardware.use_portable_kernels():
        trace = jax.make_jaxpr(process_example)(*(jax.ShapeDtypeStruct(shape, jnp.float32) for shape in shapes))

    def process_batch(*inputs: Array) -> Any:
        return jax.vmap(lambda *example: jax.core.eval_jaxpr(trace.jaxpr, trace.consts, *example)[0])(*inputs)

    logging.getLogger("jax2onnx").setLevel(logging.ERROR)
    batch_shapes, input_names = [(_BATCH_DIMENSION, *shape) for shape in shapes], list(input_channels)
    try:
        model = jax2onnx.to_onnx(
            process_batch,
            batch_shapes,
            opset=_OPSET,
            input_names=input_names,
            output_names=[output_name],
            return_mode="ir",
        )
    except Exception as error:  # The converter's errors share no base class.
        raise SiltError(
            f"jax2onnx cannot convert this network ({error!r:.300}). If it is your own, replace that operation."
        ) from error
    model.producer_name, model.producer_version = PRODUCER_NAME, __version__
    model.metadata_props.update({name: str(value) for name, value in metadata.items()})
    RemoveUnusedNodesPass()(model)  # ONNX Runtime would warn about each unused constant.
    return onnx_ir.to_proto(model).SerializeToString()
