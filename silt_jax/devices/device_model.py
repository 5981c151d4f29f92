"""The base class of objects that own a network's weights and compiled programs."""

import collections
import functools
import secrets
from collections.abc import Callable
from typing import Any

from silt_jax.devices import parallel

_MAX_RESTORED_MODELS = 2  # A remover and its detector.
_restored_models: collections.OrderedDict[str, "DeviceModel"] = collections.OrderedDict()


class DeviceModel:
    """Its pickle has `create_fn`, which must construct an equivalent object, and the weights, but no device state."""

    def __init__(self, create_fn: Callable[[], "DeviceModel"]) -> None:
        self._create_fn = create_fn
        self.set_weights({})

    def set_weights(self, variables: dict[str, Any]) -> None:
        """Sets the weights from NumPy arrays. They are copied to the devices on first use."""
        self.variables, self._pickle_key = variables, secrets.token_hex(16)
        vars(self).pop("replicated_variables", None)

    @functools.cached_property
    def replicated_variables(self) -> dict[str, Any]:
        return parallel.replicate_tree(self.variables)

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore_model, (self._pickle_key, self._create_fn, self.variables)


def _restore_model(key: str, create_fn: Callable[[], DeviceModel], variables: dict[str, Any]) -> DeviceModel:
    """A process pool unpickles a model for each task, so a recent copy is reused, with its compiled programs."""
    if (model := _restored_models.pop(key, None)) is None:
        model = create_fn()
        model.set_weights(variables)
        model._pickle_key = key
    _restored_models[key] = model
    if len(_restored_models) > _MAX_RESTORED_MODELS:
        _restored_models.popitem(last=False)
    return model
