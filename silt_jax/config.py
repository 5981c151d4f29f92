"""Loading a config file, overriding its fields and checking their values."""

import copy
import difflib
import inspect
import math
import os
import runpy
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from silt_jax.configs import base, folder
from silt_jax.errors import ErrorCollector, SiltError

_PACKAGED_CONFIG_DIRECTORY = Path(base.__file__).parent
# For each task: a field that identifies its config, and the file of that config.
_TASKS = {
    "detection": ("tuning", "folder.py"),
    "pretraining": ("adapter_rank", "builtin_detector.py"),
    "prior": ("timesteps", "ddpm.py"),
    "removal": ("model", "removal.py"),
}
_OPTIONAL_FIELDS = ("learning_rate",)  # None selects the default for the encoder and recipe.
_TYPE_DESCRIPTIONS = {
    bool: "True or False",
    int: "an integer",
    float: "a number",
    tuple: "integers such as 1,2,4",
    str: "a string",
}

_Rule = tuple[Callable[[Any], bool], str]


def _create_range_rule(low: float, high: float) -> _Rule:
    return (lambda value: low <= value <= high), f"from {low} to {high}"


def _create_choice_rule(*choices: str) -> _Rule:
    return (lambda value: value in choices), "one of " + ", ".join(map(repr, choices))


_RULES: dict[str, _Rule] = {
    "dataset": _create_choice_rule(
        "sbu", "ucf", "istd", "istd_plus", "srd", "folder", "demo", "mixture", "pair_mixture"
    ),
    "task": _create_choice_rule(*_TASKS),
    **dict.fromkeys(
        ("image_size", "crop_size"),
        (lambda value: 32 <= value <= 4096 and value % 32 == 0, "a multiple of 32, up to 4096"),
    ),
    "rounds": _create_range_rule(1, 1000),
    "epochs": _create_range_rule(1, 100_000),
    "batch_size": _create_range_rule(1, 65_536),
    "seed": _create_range_rule(0, 2**31 - 1),
    "learning_rate": (lambda value: value is None or 0 < value < math.inf, "above 0"),
    **dict.fromkeys(("shadow_weight", "threshold"), (lambda value: 0 < value < 1, "between 0 and 1")),
    "adapter_rank": _create_range_rule(1, 1024),
    "precision": _create_choice_rule("auto", "float32", "bfloat16", "float16"),
    "checkpoint_minutes": _create_range_rule(0, 1440),
    **dict.fromkeys(("tuning.r_filt", "tuning.r_min", "tuning.r_max", "tuning.r_corr"), _create_range_rule(0, 1)),
    "tuning.trust": _create_choice_rule("", "labels", "model"),
    "augment.magnitude": (lambda value: 0 < value <= 0.6, "above 0 and at most 0.6"),
    "augment.darkening": _create_range_rule(0, 1),
    **dict.fromkeys(("data.polarity", "data.truth_polarity"), _create_choice_rule("auto", "white", "black")),
    "data.mask_orientation": _create_choice_rule("", "upright", "stored"),
    "data.tile_size": (lambda value: value == 0 or value >= 32, "0, or at least 32"),
    "data.holdout": _create_range_rule(0, 1_000_000),
    "data.test_labels": _create_choice_rule("", "relabelled", "original"),
    "steps": _create_range_rule(1, 10**8),
    **dict.fromkeys(("ema", "high_contrast"), _create_range_rule(0, 1)),
    "schedule": _create_choice_rule("linear", "cosine"),
    "timesteps": _create_range_rule(25, 100_000),
    **dict.fromkeys(("model.channels", "model.groups"), _create_range_rule(2, 2048)),
    **dict.fromkeys(("model.blocks", "model.patch"), _create_range_rule(1, 16)),
    "model.head_channels": _create_range_rule(0, 2048),
    "model.multipliers": (
        lambda value: value and all(1 <= multiplier <= 64 for multiplier in value),
        "integers from 1 to 64",
    ),
    "model.dropout": _create_range_rule(0, 0.9),
    "data.scenes": _create_range_rule(4, 1_000_000),
}


def load_config(name: str, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Loads a config file.

    Args:
        name: `FILE.py` or `FILE.py:variant`. A `configs/` path that does not exist refers to the packaged file.
        overrides: Values for fields, by their dotted names.

    Returns:
        The config, locked against new fields.

    Example:
        >>> silt_jax.load_config("configs/sbu.py:st", {"data.dir": "SBU.zip"}).data.dir
        'SBU.zip'
    """
    file, _, variant = str(name).partition(".py:")
    path = Path(file + ".py" if variant else file)
    if not path.exists() and path.parent == Path("configs"):
        path = _PACKAGED_CONFIG_DIRECTORY / path.name
    get_config = runpy.run_path(str(path)).get("get_config") if path.suffix == ".py" and path.is_file() else None
    if get_config is None:
        raise SiltError(f"{name}: is not a Python file with a get_config(). Try configs/demo.py or configs/folder.py.")
    if variant and not inspect.signature(get_config).parameters:
        raise SiltError(f"{name}: this config has no variants. Omit ':{variant}'.")
    try:
        config = get_config(variant) if variant else get_config()
    except (AttributeError, KeyError, TypeError) as error:  # A locked config raises these for a bad field or type.
        raise SiltError(f"{name}: {error}") from None
    for field, value in (overrides or {}).items():
        _override_field(config, field, value)
    return config


def flatten_config(config: ConfigDict) -> dict[str, Any]:
    """Returns the leaf fields, keyed by their dotted names."""
    fields = {}
    for name, value in config.items():
        if isinstance(value, ConfigDict):
            fields.update({f"{name}.{child_name}": leaf for child_name, leaf in flatten_config(value).items()})
        else:
            fields[name] = value
    return fields


def _override_field(config: ConfigDict, field: str, value: Any) -> None:
    fields = flatten_config(config)
    if field not in fields:
        close_matches = difflib.get_close_matches(field, fields, n=1)
        hint = f"Did you mean {close_matches[0]}?" if close_matches else f"Its fields are {', '.join(fields)}."
        raise SiltError(f"The config has no field {field}. {hint}")
    group, _, leaf = field.rpartition(".")
    parent = config[group] if group else config
    field_type = parent.get_type(leaf)
    if field == "data.shadow_class" and value is not None:  # Also accepts an integer or a color tuple.
        value = str(value)
    try:
        parent[leaf] = _convert_value(value, field_type, optional=field in _OPTIONAL_FIELDS)
    except (KeyError, TypeError, ValueError):
        raise SiltError(f"config.{field} must be {_TYPE_DESCRIPTIONS[field_type]}, not {value!r}.") from None


def _convert_value(value: Any, field_type: type, *, optional: bool) -> Any:
    """Converts a Python value or a command-line string to `field_type`. None clears a string or optional field."""
    if value is None and (optional or field_type is str):
        return None if optional else ""
    if field_type is str:
        return os.fspath(value)
    if field_type is bool:
        return {"true": True, "1": True, "false": False, "0": False}[str(value).lower()]
    if field_type is tuple:
        parts = value if isinstance(value, list | tuple) else str(value).strip("()[] ").split(",")
        return tuple(int(str(part)) for part in parts if str(part).strip())
    return field_type(str(value))  # Converting through `str` rejects 2.5 and True as integers.


def resolve_defaults(config: ConfigDict) -> ConfigDict:
    """Returns a copy of `config` with defaults for the fields that configs/folder.py leaves as None."""
    fields, config = flatten_config(config), copy.deepcopy(config)
    has_custom_encoder = fields.get("encoder") or not fields.get("pretrained") or fields.get("pretrained_file")
    from_scratch = has_custom_encoder if config.start_from is None else not config.start_from
    defaults = flatten_config(base.get_config()) if from_scratch else folder.FINE_TUNING_DEFAULTS
    config.update_from_flattened_dict(
        {name: defaults[name] for name in folder.FINE_TUNING_DEFAULTS if name in fields and fields[name] is None}
    )
    return config


def validate_config(config: ConfigDict) -> None:
    """Raises one `SiltError` that lists all invalid field values."""
    config, errors = resolve_defaults(config), ErrorCollector()
    fields = flatten_config(config)
    for field, (is_valid, expected) in _RULES.items():
        if field in fields and not is_valid(fields[field]):
            errors.add_error(f"config.{field} must be {expected}, not {fields[field]!r}.")
    if config.task in _TASKS and _TASKS[config.task][0] not in config:
        errors.add_error(f"This config lacks the fields of task={config.task}. Use configs/{_TASKS[config.task][1]}.")
    if config.task != "detection" and config.learning_rate is None:
        errors.add_error("config.learning_rate must be above 0, not None.")
    errors.raise_errors()
