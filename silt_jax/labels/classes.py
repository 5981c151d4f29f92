"""Which of a set's named classes are shadow, and which are ignored."""

from collections.abc import Collection
from typing import NamedTuple

from silt_jax.errors import SiltError
from silt_jax.labels.label import MaskOptions

_IGNORED_NAMES = ("ignore", "ignored", "void")
_MAX_LISTED_CLASSES = 100


class ClassRoles(NamedTuple):
    shadow: tuple[str, ...] = ()
    ignored: tuple[str, ...] = ()


def is_background(name: str) -> bool:
    return name.strip("_ ").lower() == "background"


def assign_roles(classes: Collection[tuple[str, str]], options: MaskOptions, source: object) -> ClassRoles:
    """Shadow is `options.shadow_class`, or else the class named "shadow", or else the only foreground class.

    Args:
        classes: The name and the id of every class that the set declares or uses. An id may be empty.
        options: The user's options.
        source: What errors call the set.
    """
    requested = {part.strip().lower() for part in (options.shadow_class or "shadow+shadows").split("+")} - {""}
    requested_ids = requested - {name.strip().lower() for name, _ in classes}
    shadow = {name: None for name, id_ in classes if name.strip().lower() in requested or id_ in requested_ids}
    others = dict.fromkeys(name for name, _ in classes if name not in shadow)
    ignored = tuple(name for name in others if name.strip("_ ").lower() in _IGNORED_NAMES)
    foreground = tuple(name for name in others if name not in ignored and not is_background(name))
    if shadow or not foreground:
        return ClassRoles(tuple(shadow), ignored)
    if len(foreground) == 1 and not options.shadow_class:
        return ClassRoles(foreground, ignored)
    raise SiltError(
        f"{source}: no class is called {options.shadow_class or 'shadow'}. The set has "
        f"{', '.join(map(repr, foreground[:_MAX_LISTED_CLASSES]))}. "
        f"Name the shadow with {options.format_option('shadow_class')}; join several with +."
    )
