"""Generates new images with a diffusion prior."""

import dataclasses
import functools
from collections.abc import Iterable, Iterator
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from silt_jax import images
from silt_jax.devices import hardware, parallel, streaming
from silt_jax.devices.device_model import DeviceModel
from silt_jax.errors import SiltError
from silt_jax.models.weights import Variables
from silt_jax.removal import methods
from silt_jax.removal.diffusion import samplers
from silt_jax.removal.spec import Spec

MAX_SEED = int(methods.OPTIONS["seed"].maximum)


@dataclasses.dataclass
class _DdpmGeneration(methods.PriorMethod):
    name = "ddpm"

    def create_step(self, prior: samplers.Prior, batch: methods.WindowBatch) -> samplers.Step:
        return samplers.ddpm(prior)


@dataclasses.dataclass
class _DdimGeneration(methods.PriorMethod):
    steps: int = 50
    eta: float = 0.0

    name = "ddim"

    def create_step(self, prior: samplers.Prior, batch: methods.WindowBatch) -> samplers.Step:
        return samplers.ddim(prior, eta=self.eta)


SAMPLERS = {method.name: method for method in (_DdpmGeneration, _DdimGeneration)}


class Generator(DeviceModel):
    """Samples the prior of `spec` from pure noise. `options` are `steps` and, for `ddim`, `eta`."""

    def __init__(self, spec: Spec, sampler: str, precision: str = "auto", **options: Any) -> None:
        super().__init__(functools.partial(Generator, spec, sampler, precision, **options))
        if spec.conditional:
            raise SiltError(
                "This model is a remover, which generates nothing. Pass a prior from ddpm.py or silt import."
            )
        self._batch_size = streaming.get_per_device_batch_size(spec.image_size)
        method = SAMPLERS[sampler](spec, **methods.validate_options(SAMPLERS[sampler], options))
        network: Any = spec.create_network(hardware.get_compute_dtype(precision))

        def generate_batch(variables: Variables, seeds: Array) -> Array:
            blank = jnp.zeros((len(seeds), spec.image_size, spec.image_size, 3))
            batch = methods.WindowBatch(blank, blank[..., 0], None, seeds)
            return method.process_batch(functools.partial(network.apply, variables), batch)

        self._generate_batch = parallel.ParallelFunction(
            generate_batch, "generate", precision, identity=method.identity
        )

    def generate_images(self, seeds: Iterable[int]) -> Iterator[images.RgbImage]:
        """Yields an image for each seed. It does not depend on the other seeds."""
        results = streaming.map_examples(
            functools.partial(self._generate_batch, self.replicated_variables),
            ((seed, np.uint32(seed)) for seed in seeds),
            self._batch_size,
        )
        return (images.to_bytes(values) for _, values in results)
