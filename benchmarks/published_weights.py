"""Compares ports with their sources, on published weights. Needs the `parity` extra, and downloads 2 GB.

python benchmarks/published_weights.py
"""

import functools
import tempfile
from collections.abc import Iterator
from pathlib import Path

import diffusers
import jax
import numpy as np
import timm
import torch

from silt_jax import removal, scenes
from silt_jax.diagnostics.comparison import compute_relative_error
from silt_jax.errors import SiltError
from silt_jax.host.process import run_command
from silt_jax.host.progress import format_table
from silt_jax.importers.published import import_model
from silt_jax.models import hub, initialization, weights
from silt_jax.models.encoders import ENCODERS
from silt_jax.models.encoders.base import IMAGENET_MEAN, IMAGENET_STD
from silt_jax.removal.diffusion.samplers import Step
from silt_jax.removal.spec import load_model

CONVNEXT, DDPM = "convnext_base.fb_in22k_ft_in1k", "google/ddpm-cifar10-32"
DINOV2_NAMES = ("dinov2_small", "dinov2_base", "dinov2_large")
TIMESTEPS, STEPS, JUMP_LENGTH, JUMP_REPEATS = 1000, 50, 5, 3
STRIDE = TIMESTEPS // STEPS
# diffusers spaces its timesteps from 0, where `removal.descending` also visits the last one.
LEVELS = np.append(np.arange(0, TIMESTEPS, STRIDE)[::-1], -1)
SCHEDULE = np.stack([LEVELS[:-1], LEVELS[1:]], axis=1)
TOLERANCE = 1e-4

Row = tuple[str, float]


def convert_to_torch(array: np.ndarray) -> torch.Tensor:
    return torch.tensor(np.array(array, np.float32)).permute(0, 3, 1, 2)


def convert_to_numpy(tensor: torch.Tensor) -> np.ndarray:
    return tensor.permute(0, 2, 3, 1).numpy()


def compare_convnext() -> Iterator[Row]:
    encoder = ENCODERS["convnext_base"].clone(timm_name=CONVNEXT)
    image = np.float32((scenes.generate(0, (224, 288)).photo[None] / 255 - IMAGENET_MEAN) / IMAGENET_STD)
    template = jax.eval_shape(encoder.init, jax.random.key(0), image)
    variables = weights.convert_from_tensors(initialization.load_pretrained_tensors(encoder), template, source=CONVNEXT)
    _, references = timm.create_model(CONVNEXT, pretrained=True).eval().forward_intermediates(convert_to_torch(image))
    errors = map(compute_relative_error, jax.jit(encoder.apply)(variables, image), map(convert_to_numpy, references))
    yield f"{CONVNEXT}, 4 feature maps", max(errors)


def compare_dinov2(name: str) -> Row:
    encoder = ENCODERS[name]
    image = np.float32((scenes.generate(0, (98, 126)).photo[None] / 255 - IMAGENET_MEAN) / IMAGENET_STD)
    initialize_fn, apply_fn = (
        functools.partial(fn, method="compute_block_outputs") for fn in (encoder.init, encoder.apply)
    )
    template = jax.eval_shape(initialize_fn, jax.random.key(0), image)
    variables = weights.convert_from_tensors(initialization.load_pretrained_tensors(encoder), template, source=name)
    model = timm.create_model(encoder.timm_name, pretrained=True, dynamic_img_size=True).eval()
    (reference,) = model.get_intermediate_layers(convert_to_torch(image), 1)
    actual = jax.jit(apply_fn)(variables, image)[-1][:, 1:]
    return f"{encoder.timm_name}, last patch tokens", compute_relative_error(actual, reference.numpy())


def compare_trajectory(step: Step, states: list, noises: list, schedule: np.ndarray) -> float:
    """Runs `step` freely from `states[0]`, and returns its largest error against the reference `states`."""
    run_step = jax.jit(lambda draws, *arguments: step(draws.__getitem__, *arguments))
    x, errors = convert_to_numpy(states[0]), []
    for (t, t_next), draws, reference in zip(schedule, noises, states[1:], strict=True):
        x = run_step(list(map(convert_to_numpy, draws)), x, t, t_next)
        errors.append(compute_relative_error(x, convert_to_numpy(reference)))
    return max(errors)


def draw_noise(seed: int, count: int = 1) -> list[torch.Tensor]:
    """Returns the first `count` draws of a diffusers scheduler that is given `create_generator(seed)`."""
    generator = create_generator(seed)
    return [torch.randn(1, 3, 32, 32, generator=generator) for _ in range(count)]


def create_generator(seed: int) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def compare_ddim(unet: diffusers.UNet2DModel, prior: removal.Prior, eta: float) -> Row:
    scheduler = diffusers.DDIMScheduler()
    scheduler.set_timesteps(STEPS)
    states = draw_noise(TIMESTEPS)
    for t, _ in SCHEDULE.tolist():
        options = {"eta": eta, "use_clipped_model_output": True, "generator": create_generator(t)}
        states.append(scheduler.step(unet(states[-1], t).sample, t, states[-1], **options).prev_sample)
    noises = [draw_noise(t) for t, _ in SCHEDULE.tolist()]
    return f"DDIM, eta {eta}, {STEPS} steps", compare_trajectory(removal.ddim(prior, eta=eta), states, noises, SCHEDULE)


def compare_repaint(unet: diffusers.UNet2DModel, prior: removal.Prior) -> Row:
    """Without clipping, as `RePaintScheduler` clips only one of the two terms of the posterior mean.

    diffusers inserts the known pixels after a step, and we before the next. So its noise in them becomes our next draw,
    and states are compared where the image is generated.
    """
    scheduler = diffusers.RePaintScheduler(eta=1.0, clip_sample=False)
    scheduler.set_timesteps(STEPS)
    scene = scenes.generate(0, (32, 32))
    image, is_shadow = convert_to_torch(scene.photo[None] / 127.5 - 1), scene.mask[None] > 0
    known_mask, alpha_bar = convert_to_torch(~is_shadow[..., None]), scheduler.alphas_cumprod.double()
    schedule = removal.with_jumps(SCHEDULE, length=JUMP_LENGTH, repeats=JUMP_REPEATS)
    (x,) = draw_noise(len(schedule))
    states, noises = [x * (1 - known_mask)], []
    for seed, (t, t_next) in enumerate(schedule.tolist()):
        known_noise = (x - alpha_bar[t].sqrt() * image) / (1 - alpha_bar[t]).sqrt()
        generator = create_generator(seed)
        if t_next < t:
            x = scheduler.step(unet(x, t).sample, t, x, image, known_mask, generator).prev_sample
            (noise,) = draw_noise(seed)
        else:  # Its many small additions of noise, as our single one.
            noise = torch.zeros_like(x)
            for start in range(t + 1, t_next, STRIDE):
                x = scheduler.undo_step(x, start, generator)
            for beta, draw in zip(scheduler.betas[t + 1 : t_next + 1], draw_noise(seed, t_next - t), strict=True):
                noise = (1 - beta).sqrt() * noise + beta.sqrt() * draw
            noise /= (1 - alpha_bar[t_next] / alpha_bar[t]).sqrt()
        states.append(x * (1 - known_mask))
        noises.append([noise, known_noise])
    step = removal.repaint(removal.Prior(prior.model, prior.betas, clip=False), convert_to_numpy(image), is_shadow)
    error = compare_trajectory(lambda *arguments: step(*arguments) * is_shadow[..., None], states, noises, schedule)
    return f"RePaint, {len(schedule)} moves", error


def compare_ddpm() -> Iterator[Row]:
    filenames = ("config.json", "scheduler_config.json", "diffusion_pytorch_model.safetensors")
    (source_directory,) = {hub.download_file(DDPM, filename).parent for filename in filenames}
    with tempfile.TemporaryDirectory() as model_directory:
        import_model(source_directory, Path(model_directory))
        spec, variables = load_model(model_directory)
    prior = removal.Prior(lambda x, t: spec.create_network().apply(variables, x, t), spec.compute_betas())
    unet = diffusers.UNet2DModel.from_pretrained(source_directory, low_cpu_mem_usage=False)
    yield from (compare_ddim(unet, prior, eta) for eta in (0.0, 1.0))
    yield compare_repaint(unet, prior)


def main() -> None:
    torch.set_grad_enabled(False)
    rows = [*compare_convnext(), *map(compare_dinov2, DINOV2_NAMES), *compare_ddpm()]
    print(format_table(["Comparison", "Largest relative error"], [(name, f"{error:.1e}") for name, error in rows]))
    if not all(error < TOLERANCE for _, error in rows):
        raise SiltError(f"A relative error exceeds {TOLERANCE}.")


if __name__ == "__main__":
    raise SystemExit(run_command(main))
