"""The interface between the U-Net and its encoder."""

from typing import ClassVar

import flax.linen as nn

from silt_jax.models.layers import Features, Training

IMAGENET_MEAN, IMAGENET_STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Encoder(nn.Module):
    """Maps an image to a feature pyramid, in which each map has half the resolution of the previous one.

    Parameters have timm's names. A subclass that adds layers to timm's network may define `embed(x)`, which runs only
    the pretrained backbone, and accept the result as the argument `embedding`. While the backbone is frozen, training
    on a CPU then runs it once per image.
    """

    timm_name: str | None = None  # The repository of the pretrained weights, under `timm/` on Hugging Face.
    decoder_scale: float = 1  # The decoder's channel counts, as a fraction of the feature maps'.
    revision: str | None = None  # Pins the pretrained weights to a commit.
    guided_head: bool = False  # Whether the U-Net ends with a `GuidedHead`, which resolves thin shadows.

    classifier: ClassVar[tuple[str, ...]] = ()  # Name prefixes of timm's tensors that are dropped on loading.
    added: ClassVar[tuple[str, ...]] = ()  # Names of the submodules that timm's network lacks.
    learning_rate: ClassVar[float] = 5e-4  # The SILT paper's value.
    rates: ClassVar[str] = ""  # Learning rate multipliers, prepended to `config.rates`.

    def __call__(self, x: Features, training: Training | None = None) -> list[Features]:
        raise NotImplementedError
