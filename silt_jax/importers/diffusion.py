"""Conversion of published diffusion models: guided-diffusion checkpoints and diffusers DDPM pipelines."""

import itertools
import re
from pathlib import Path
from typing import Any

import numpy as np

from silt_jax.errors import SiltError
from silt_jax.host import storage
from silt_jax.host.progress import log_message
from silt_jax.importers.renaming import Rules, apply_rules, build_rules
from silt_jax.models import initialization
from silt_jax.models.torch_file import read_state_dict
from silt_jax.models.weights import Tensors, Variables, convert_from_tensors
from silt_jax.removal.spec import Spec

# The diffusers settings of Ho et al.'s network. A config may omit them, but must not contradict them.
_HO_SETTINGS = {
    "act_fn": "silu",
    "center_input_sample": False,
    "downsample_padding": 0,
    "flip_sin_to_cos": False,
    "freq_shift": 1,
    "mid_block_scale_factor": 1,
    "norm_eps": 1e-6,
    "time_embedding_type": "positional",
    "prediction_type": "epsilon",
    "trained_betas": None,
    "rescale_betas_zero_snr": False,
}


# The channels, multipliers, blocks and attention of ILVR's checkpoints, and of RePaint's and OpenAI's.
_PUBLISHED_ARCHITECTURES = ((128, [1, 1, 2, 2, 4, 4], 1, [16]), (256, [1, 1, 2, 2, 4, 4], 2, [8, 16, 32]))
_PUBLISHED_SETTINGS = {
    "image_size": 256,
    "schedule": "linear",
    "timesteps": 1000,
    "head_channels": 64,
    "attention_order": "legacy",
}


def is_guided(state: Tensors) -> bool:
    return "time_embed.0.weight" in state and "out.2.weight" in state


def convert_guided(state: Tensors, *, source: str, **settings: Any) -> tuple[Spec, Variables]:
    """Converts a guided-diffusion checkpoint, inferring the architecture from the tensor shapes.

    `settings` are the training settings that the checkpoint does not record; None means unknown.
    """
    channels = state["time_embed.0.weight"].shape[1]
    widths = [
        value.shape[0] for _, value in _find_indexed_tensors(state, r"input_blocks\.(\d+)\.0\.in_layers\.2\.weight")
    ]
    upsample_count = len(_find_indexed_tensors(state, r"output_blocks\.(\d+)\.[12]\.in_layers\.2\.weight"))
    # Each level has `blocks` residual blocks and, except for the last, one that downsamples.
    blocks_per_level = max(1, (len(widths) + 1) // (upsample_count + 1))
    attention_factors = {
        2 ** ((number - 1) // blocks_per_level)
        for number, _ in _find_indexed_tensors(state, r"input_blocks\.(\d+)\.1\.qkv\.weight")
    }
    denoiser = {
        "channels": channels,
        "multipliers": [width // channels for width in widths[::blocks_per_level]],
        "blocks": blocks_per_level - 1,
        "attention": sorted(attention_factors),
        "out_channels": state["out.2.weight"].shape[0],
    }
    if "label_emb.weight" in state:
        raise SiltError(f"{source}: is class-conditional. Only unconditional models can be imported.")
    if len(state["input_blocks.1.0.emb_layers.1.weight"]) == widths[0]:
        raise SiltError(f"{source}: was not trained with use_scale_shift_norm, as the ILVR and RePaint models were.")
    if not upsample_count:
        raise SiltError(f"{source}: was not trained with resblock_updown, as the ILVR and RePaint models were.")
    settings = _complete_settings(
        settings, is_published=tuple(denoiser.values())[:4] in _PUBLISHED_ARCHITECTURES, source=source
    )
    denoiser |= {"head_channels": settings.pop("head_channels"), "heads": settings.pop("heads", 1)}
    is_interleaved = settings.pop("attention_order") == "legacy"
    spec = Spec(denoiser, **settings)
    tensors = {name: value[..., 0] if value.ndim == 3 else value for name, value in state.items()}  # 1-D convolutions.
    for name in [] if is_interleaved else [name for name in tensors if ".qkv." in name]:
        projections = np.split(tensors[name], 3)
        tensors[name] = _interleave_heads(
            projections, denoiser["head_channels"] or len(projections[0]) // denoiser["heads"]
        )
    return spec, convert_from_tensors(tensors, initialization.get_variable_shapes(spec.create_network()), source=source)


def _complete_settings(settings: dict[str, Any], *, is_published: bool, source: str) -> dict[str, Any]:
    """Fills in missing `settings` for a published architecture, and raises `SiltError` for any other.

    With a wrong default, the weights would load without error and give wrong results.
    """
    provided = {name: value for name, value in settings.items() if value is not None}
    provided |= {"head_channels": 0} if "heads" in provided else {}
    default_flags = {
        "--" + name.replace("_", "-"): value for name, value in _PUBLISHED_SETTINGS.items() if name not in provided
    }
    if default_flags and not is_published:
        raise SiltError(
            f"{source}: is not one of the published networks, and does not record how it was trained. Pass "
            f"{', '.join(default_flags).replace('--head-channels', '--head-channels or --heads')}, as in its training."
        )
    if default_flags:
        flags = " ".join(f"{flag} {value}" for flag, value in default_flags.items())
        log_message(f"{source} has a published network's shape. Taking {flags}.")
    return _PUBLISHED_SETTINGS | provided


def _find_indexed_tensors(state: Tensors, pattern: str) -> list[tuple[int, np.ndarray]]:
    """Returns the tensors that match `pattern`, as sorted pairs of the captured block index and the tensor."""
    matches = ((re.fullmatch(pattern, name), value) for name, value in state.items())
    return sorted(((int(match[1]), value) for match, value in matches if match), key=lambda pair: pair[0])


def convert_diffusers(directory: Path) -> tuple[Spec, Variables]:
    """Converts a pipeline directory, whose `unet` and `scheduler` files may be in subdirectories or at its root."""

    def find_file(subdirectory: str, *names: str) -> Path:
        paths = (
            parent / name
            for parent in (directory / subdirectory, directory, directory.parent / subdirectory)
            for name in names
        )
        if path := next(filter(Path.is_file, paths), None):
            return path
        raise SiltError(f"{directory}: contains no {names[0]}. Pass the directory of a diffusers DDPM pipeline.")

    config = storage.read_json(find_file("unet", "config.json")) | storage.read_json(
        find_file("scheduler", "scheduler_config.json")
    )
    try:
        spec = _build_diffusers_spec(config, directory)
    except (KeyError, TypeError) as error:
        raise SiltError(
            f"{directory}: its config does not describe a UNet2DModel ({error}). Check config.json."
        ) from None
    state = read_state_dict(find_file("unet", "diffusion_pytorch_model.safetensors", "diffusion_pytorch_model.bin"))
    rules = _build_diffusers_rules(spec.denoiser)
    tensors = _merge_qkv_projections(
        {apply_rules(name, rules): value for name, value in state.items()}, spec.denoiser["head_channels"]
    )
    return spec, convert_from_tensors(
        tensors, initialization.get_variable_shapes(spec.create_network()), source=str(directory)
    )


def _build_diffusers_spec(config: dict[str, Any], directory: Path) -> Spec:
    timesteps = config["num_train_timesteps"]
    schedule = "cosine" if config["beta_schedule"] == "squaredcos_cap_v2" else "linear"
    linear_settings = {"beta_schedule": "linear", "beta_start": 0.1 / timesteps, "beta_end": 20 / timesteps}
    for name, value in (_HO_SETTINGS | (linear_settings if schedule == "linear" else {})).items():
        if config.get(name, value) != value:
            raise SiltError(f"{directory}: has {name}={config[name]!r}, and only DDPMs with {value!r} can be imported.")
    widths = config["block_out_channels"]
    denoiser = {
        "channels": widths[0],
        "multipliers": [width // widths[0] for width in widths],
        "blocks": config["layers_per_block"],
        "attention": [2**level for level, kind in enumerate(config["down_block_types"]) if kind.startswith("Attn")],
        "head_channels": config["attention_head_dim"] or 0,
        "groups": config.get("norm_num_groups", 32),
        "out_channels": config["out_channels"],
        "ho": True,
    }
    return Spec(denoiser, config["sample_size"], schedule=schedule, timesteps=timesteps)


def _build_diffusers_rules(denoiser: dict[str, Any]) -> Rules:
    levels, blocks_per_level = len(denoiser["multipliers"]), denoiser["blocks"] + 1
    block_names = {"conv_in": "input_blocks.0.0", "conv_norm_out": "out.0", "conv_out": "out.2"}
    block_names |= {"time_embedding.linear_1": "time_embed.0", "time_embedding.linear_2": "time_embed.2"}
    block_names |= {
        f"mid_block.{source_name}": f"middle_block.{index}"
        for index, source_name in enumerate(["resnets.0", "attentions.0", "resnets.1"])
    }
    for level, block, (slot, block_type) in itertools.product(
        range(levels), range(blocks_per_level), enumerate(["resnets", "attentions"])
    ):
        index = level * blocks_per_level + block
        block_names[f"down_blocks.{level}.{block_type}.{block}"] = f"input_blocks.{1 + index}.{slot}"
        block_names[f"up_blocks.{level}.{block_type}.{block}"] = f"output_blocks.{index}.{slot}"
    for level in range(levels):
        slot = 1 + (2 ** (levels - 1 - level) in denoiser["attention"])
        block_names[f"down_blocks.{level}.downsamplers.0.conv"] = f"input_blocks.{(level + 1) * blocks_per_level}.0.op"
        block_names[f"up_blocks.{level}.upsamplers.0"] = f"output_blocks.{(level + 1) * blocks_per_level - 1}.{slot}"
    layer_names = {"norm1": "in_layers.0", "conv1": "in_layers.2", "norm2": "out_layers.0", "conv2": "out_layers.3"}
    layer_names |= {"time_emb_proj": "emb_layers.1", "conv_shortcut": "skip_connection", "group_norm": "norm"}
    layer_names |= {"to_out.0": "proj_out", "proj_attn": "proj_out", "query": "to_q", "key": "to_k", "value": "to_v"}
    return [*build_rules(r"{}\.", "{}.", block_names), *build_rules(r"(.*)\.{}\.", r"\1.{}.", layer_names)]


def _merge_qkv_projections(tensors: Tensors, head_channels: int) -> Tensors:
    """Interleaves the separate q, k and v projections head by head."""
    for name in [name for name in tensors if ".to_q." in name]:
        projections = [tensors.pop(name.replace(".to_q.", f".to_{letter}.")) for letter in "qkv"]
        tensors[name.replace(".to_q.", ".qkv.")] = _interleave_heads(projections, head_channels or len(projections[0]))
    return tensors


def _interleave_heads(projections: list[np.ndarray], head_channels: int) -> np.ndarray:
    """Interleaves the q, k and v `projections` into the (head, qkv, channel) layout."""
    trailing_shape = projections[0].shape[1:]
    by_head = [projection.reshape(-1, head_channels, *trailing_shape) for projection in projections]
    return np.stack(by_head, axis=1).reshape(-1, *trailing_shape)
