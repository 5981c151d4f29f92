"""The removal methods that `--sampler` selects. Each is a dataclass whose fields are its options."""

import dataclasses
import functools
from typing import Any, ClassVar, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from silt_jax import images
from silt_jax.devices import streaming
from silt_jax.errors import SiltError
from silt_jax.images.tiles import Region
from silt_jax.ops.arrays import Image, Probability, scale_from_signed, scale_to_signed
from silt_jax.removal.cascade import pyramid
from silt_jax.removal.compositing import Compositor
from silt_jax.removal.diffusion import samplers, schedules
from silt_jax.removal.gain.log_gain import Gain, apply_gain
from silt_jax.removal.gain.penumbra import PenumbraSmoothing
from silt_jax.removal.gain.process import DeviceStage, HostStage, apply_stages
from silt_jax.removal.gain.relighting import RELIGHTING, RELIGHTING_STAGES, estimate_gain, relight
from silt_jax.removal.spec import Spec
from silt_jax.removal.windows import Window, create_full_window, plan_windows

# A single image is padded to a whole batch, so a method with more network calls than this gets smaller batches.
_MAX_FULL_BATCH_CALLS = 8
_BATCH_SIZE_DIVISOR = 8
_MAX_UNROLLED_STEPS = 4


class Option(NamedTuple):
    value_type: type
    minimum: float
    maximum: float
    description: str


OPTIONS = {
    "steps": Option(int, 1, 10_000, "the number of steps"),
    "seed": Option(int, 0, 2**31 - 1, "the random seed of the noise"),
    "depth": Option(float, 0.001, 1, "the fraction of the timesteps through which the image is noised"),
    "eta": Option(float, 0, 1, "the scale of the noise in each step; 0 is deterministic"),
    "factor": Option(int, 1, 4096, "the downsampling factor of the reference's low-pass filter"),
    "until": Option(float, 0, 1, "the fraction of the timesteps below which guidance stops"),
    "jump_length": Option(int, 1, 1000, "the number of steps in each resampled segment"),
    "jump_repeats": Option(int, 1, 100, "the number of passes over each segment"),
    "decay": Option(float, 0, 1, "the initial weight of the input image inside the mask"),
}


class WindowBatch(NamedTuple):
    """A batch of windows at the method's `image_size`."""

    image: Image
    mask: Probability
    reference: Image | None
    seeds: Array  # An integer for each window.


class WindowResults(NamedTuple):
    """The results for one image, and what compositing them needs."""

    windows: list[tuple[Window, np.ndarray]]  # Each with its result from `Method.process_batch`.
    mask: images.Mask | None  # At full size.
    map_tiles: pyramid.TileMapper  # Runs a cascade's local network.
    region: Region | None  # The part of the image whose result is needed, or None for all of it.
    is_draft: bool


@dataclasses.dataclass
class Method:
    spec: Spec  # None if the method has no `trained_by` and no model was given.

    name: ClassVar[str]
    trained_by: ClassVar[str] = ""  # The config that trains its model, or "" if it needs none.
    needs_mask: ClassVar[bool] = True
    erodes_margin: ClassVar[bool] = True  # Whether a mask that was painted with a margin is eroded to the shadow.
    takes_reference: ClassVar[bool] = False
    inpaints: ClassVar[bool] = False  # Whether its mask may mark any region, even a bright one.

    @classmethod
    def get_option_names(cls) -> list[str]:
        return [field.name for field in dataclasses.fields(cls) if field.name in OPTIONS]

    @classmethod
    def select_type(cls, spec: Spec) -> type["Method"]:
        """Returns the class that implements this method for the model of `spec`."""
        return cls

    @property
    def image_size(self) -> int:
        return self.spec.image_size

    @property
    def identity(self) -> str:
        """A cache key for the trace of `process_batch`, or "" if it must not be cached."""
        return repr(self) if self.spec is None or self.spec.identity else ""

    @property
    def takes_soft_mask(self) -> bool:
        """Whether it receives a detector's probabilities instead of a binary mask."""
        return False

    @property
    def network_calls(self) -> int:
        """The number of network calls for each window."""
        raise NotImplementedError

    def get_batch_size(self) -> int:
        """Returns the number of windows for each device."""
        batch_size = streaming.get_per_device_batch_size(self.image_size)
        return max(1, batch_size // _BATCH_SIZE_DIVISOR) if self.network_calls > _MAX_FULL_BATCH_CALLS else batch_size

    def plan_windows(self, shape: images.Shape, mask: images.Mask | None, min_window_size: int) -> list[Window]:
        return [create_full_window(shape)]

    def process_batch(self, model: samplers.Model, batch: WindowBatch) -> Array:
        """Returns the results, `[n, image_size, image_size, channels]`. JAX traces it."""
        raise NotImplementedError

    def render_batch(self, model: samplers.Model, batch: WindowBatch) -> Image:
        """Returns `process_batch` as applied to the windows themselves, at their own size. JAX traces it."""
        raise NotImplementedError

    def composite_results(self, compositor: Compositor, results: WindowResults) -> None:
        """Applies `results` to the full-size image."""
        raise NotImplementedError


@dataclasses.dataclass
class WindowedMethod(Method):
    """Processes each shadow in windows of its own scale."""

    def plan_windows(self, shape: images.Shape, mask: images.Mask | None, min_window_size: int) -> list[Window]:
        return [create_full_window(shape)] if mask is None else plan_windows(mask, min_window_size)


@dataclasses.dataclass
class GainMethod(WindowedMethod):
    """Estimates a log gain, passes it through `device_stages` and `host_stages`, and multiplies the image by it."""

    host_stages: ClassVar[tuple[HostStage, ...]] = ()

    @property
    def device_stages(self) -> tuple[DeviceStage, ...]:
        raise NotImplementedError

    def estimate_gain(self, model: samplers.Model, batch: WindowBatch) -> Gain:
        raise NotImplementedError

    def process_batch(self, model: samplers.Model, batch: WindowBatch) -> Gain:
        return apply_stages(self.device_stages, batch.image, self.estimate_gain(model, batch), batch.mask)

    def render_batch(self, model: samplers.Model, batch: WindowBatch) -> Image:
        return apply_gain(batch.image, self.process_batch(model, batch))

    def composite_results(self, compositor: Compositor, results: WindowResults) -> None:
        for window, values in results.windows:
            compositor.apply_gain(window, functools.reduce(lambda gain, stage: stage(gain), self.host_stages, values))


@dataclasses.dataclass
class Relight(GainMethod):
    name, image_size, network_calls = "relight", RELIGHTING.image_size, 0
    device_stages = RELIGHTING_STAGES

    def estimate_gain(self, model: samplers.Model, batch: WindowBatch) -> Gain:
        return estimate_gain(batch.image, batch.mask)


@dataclasses.dataclass
class Conditional(WindowedMethod):
    """Runs a `Cascade`: its global network, `steps - 1` passes of its local one, and one more at each scale."""

    steps: int = 2

    name, trained_by = "conditional", "removal.py"
    takes_soft_mask, erodes_margin = True, False  # It is trained on inexact masks.

    @classmethod
    def select_type(cls, spec: Spec) -> type[Method]:
        return cls if spec.cascade else IterativeConditional

    @property
    def network_calls(self) -> int:
        return self.steps

    def process_batch(self, model: Any, batch: WindowBatch) -> Array:
        def refine_estimate(estimate: Array, _: object = None) -> Array:
            return model(batch.image, batch.mask, estimate, method="refine_locally")

        estimate = model(batch.image, batch.mask, method="estimate_window")
        if self.steps <= _MAX_UNROLLED_STEPS:  # On a CPU, a convolution's gradient is many times slower inside a loop.
            return functools.reduce(refine_estimate, range(1, self.steps), estimate)
        return jax.lax.fori_loop(1, self.steps, lambda _, each: refine_estimate(each), estimate)

    def render_batch(self, model: Any, batch: WindowBatch) -> Image:
        estimate = model(batch.image, batch.mask, self.process_batch(model, batch), method="refine_detail")
        return apply_gain(batch.image, estimate[..., :3])

    def composite_results(self, compositor: Compositor, results: WindowResults) -> None:
        image, mask = compositor.source.filled_rgb, cast(images.Mask, results.mask)
        estimates = pyramid.refine_to_full_size(
            image, mask, results.windows, results.map_tiles, results.region, is_draft=results.is_draft
        )
        compositor.apply_tiles((region, pyramid.extract_gain(estimate)) for region, estimate in estimates)


@dataclasses.dataclass
class IterativeConditional(GainMethod):
    """Runs a conditional model of formats 1 to 3, with the corrections that it needs."""

    steps: int = 2

    name, trained_by = "conditional", "removal.py"
    host_stages = (PenumbraSmoothing(),)

    @property
    def device_stages(self) -> tuple[DeviceStage, ...]:
        return self.spec.process_type.stages

    @property
    def takes_soft_mask(self) -> bool:
        return self.spec.process_type.takes_soft_mask

    @property
    def network_calls(self) -> int:
        return self.steps

    def estimate_gain(self, model: samplers.Model, batch: WindowBatch) -> Gain:
        return self.spec.process_type(model, batch.image, batch.mask).solve_gain(self.steps)


@dataclasses.dataclass
class PriorMethod(Method):
    """Generates an image with a diffusion prior, and pastes it into the mask. It has no post-processing stages."""

    steps: int = 100
    seed: int = 0

    trained_by, erodes_margin = "ddpm.py", False
    replaces_whole_image: ClassVar[bool] = False

    @property
    def network_calls(self) -> int:
        t, t_next = self.create_schedule().T
        return int((t_next < t).sum())

    def create_schedule(self) -> schedules.Schedule:
        return schedules.descending(self.spec.timesteps, self.steps)

    def create_initial_state(self, prior: samplers.Prior, batch: WindowBatch, noise: Array) -> Array:
        return noise

    def create_step(self, prior: samplers.Prior, batch: WindowBatch) -> samplers.Step:
        raise NotImplementedError

    def process_batch(self, model: samplers.Model, batch: WindowBatch) -> Image:
        prior = samplers.Prior(model, self.spec.compute_betas())
        keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(self.seed), batch.seeds)
        initial_keys, loop_keys = jax.vmap(jax.random.split, out_axes=1)(keys)
        x = self.create_initial_state(prior, batch, samplers.draw_normal(initial_keys, batch.image))
        return scale_from_signed(samplers.sample(loop_keys, self.create_step(prior, batch), x, self.create_schedule()))

    def render_batch(self, model: samplers.Model, batch: WindowBatch) -> Image:
        is_generated = (batch.mask[..., None] > 0) | self.replaces_whole_image
        return jnp.where(is_generated, self.process_batch(model, batch), batch.image)

    def composite_results(self, compositor: Compositor, results: WindowResults) -> None:
        compositor.paste_image(*results.windows[0], None if self.replaces_whole_image else results.mask)


@dataclasses.dataclass
class Ddpm(PriorMethod):
    depth: float = 0.5

    name, needs_mask = "ddpm", False

    def create_schedule(self) -> schedules.Schedule:
        return schedules.descending(self.spec.timesteps, self.steps, depth=self.depth)

    def create_initial_state(self, prior: samplers.Prior, batch: WindowBatch, noise: Array) -> Array:
        return prior.diffuse(scale_to_signed(batch.image), noise, self.create_schedule()[0, 0])

    def create_step(self, prior: samplers.Prior, batch: WindowBatch) -> samplers.Step:
        return samplers.ddpm(prior)


@dataclasses.dataclass
class Ddim(Ddpm):
    steps: int = 50
    eta: float = 0.0

    name, needs_mask = "ddim", True

    @property
    def network_calls(self) -> int:
        return len(self.create_schedule())

    def create_schedule(self) -> schedules.Schedule:
        denoising_schedule = super().create_schedule()
        return np.concatenate([schedules.inverted(denoising_schedule), denoising_schedule])

    def create_step(self, prior: samplers.Prior, batch: WindowBatch) -> samplers.Step:
        return samplers.ddim(prior, eta=self.eta)


@dataclasses.dataclass
class Ilvr(PriorMethod):
    factor: int = 32  # As in Verma and Vasnani's report.
    until: float = 0.2

    name, needs_mask, takes_reference, replaces_whole_image = "ilvr", False, True, True

    def create_step(self, prior: samplers.Prior, batch: WindowBatch) -> samplers.Step:
        reference = relight(batch.image, batch.mask) if batch.reference is None else batch.reference
        until = round(self.until * self.spec.timesteps) - 1
        return samplers.ilvr(prior, scale_to_signed(reference), factor=self.factor, until=until)


@dataclasses.dataclass
class Repaint(PriorMethod):
    jump_length: int = 10  # Both defaults are those of Lugmayr et al. (2022).
    jump_repeats: int = 10

    name, inpaints = "repaint", True

    def create_schedule(self) -> schedules.Schedule:
        return schedules.with_jumps(super().create_schedule(), length=self.jump_length, repeats=self.jump_repeats)

    def create_decay(self) -> samplers.Decay | None:
        return None

    def create_step(self, prior: samplers.Prior, batch: WindowBatch) -> samplers.Step:
        # A partly shadowed pixel is generated too. As a known pixel, it would make the model extend the shadow.
        return samplers.repaint(prior, scale_to_signed(batch.image), jnp.ceil(batch.mask), decay=self.create_decay())


@dataclasses.dataclass
class RepaintDecay(Repaint):
    decay: float = 0.1

    name = "repaint_decay"

    def create_decay(self) -> samplers.Decay:
        return samplers.falling_decay(self.decay, self.spec.timesteps)


@dataclasses.dataclass
class RepaintDecayAuthors(Repaint):
    name = "repaint_decay_authors"

    def create_decay(self) -> samplers.Decay:
        return samplers.authors_decay(self.steps, self.spec.timesteps)


# A model's default method is the first one that takes it.
METHODS: dict[str, type[Method]] = {
    method.name: method
    for method in (Relight, Conditional, Repaint, RepaintDecay, RepaintDecayAuthors, Ddpm, Ddim, Ilvr)
}


def get_method_type(name: str) -> type[Method]:
    if name not in METHODS:
        raise SiltError(f"sampler={name!r} is unknown. Choose from {', '.join(METHODS)}.")
    return METHODS[name]


def validate_options(method_type: type[Method], options: dict[str, Any]) -> dict[str, Any]:
    """Returns the options that are not None. Raises `SiltError` if one is unknown or out of range."""
    options = {option: value for option, value in options.items() if value is not None}
    for option, value in options.items():
        if option not in (option_names := method_type.get_option_names()):
            raise SiltError(
                f"The {method_type.name} sampler has no option {option}. It takes: {', '.join(option_names) or 'none'}."
            )
        if not (minimum := OPTIONS[option].minimum) <= value <= OPTIONS[option].maximum:
            raise SiltError(f"{option} must be from {minimum} to {OPTIONS[option].maximum}, not {value}.")
    return options


def create_method(name: str | None, spec: Any, options: dict[str, Any]) -> Method:
    """Returns the method `name`, by default that of the model's `spec`. An option that is None keeps its default."""
    config_name = "" if spec is None else spec.config_name
    name = name or next(name for name, method_type in METHODS.items() if method_type.trained_by == config_name)
    method_type = get_method_type(name)
    options = validate_options(method_type, options)
    if method_type.trained_by not in ("", config_name):
        raise SiltError(
            f"The {name} sampler needs a model trained with configs/{method_type.trained_by}. "
            "Pass such a model, or choose another sampler."
        )
    return method_type.select_type(spec)(spec, **options)
