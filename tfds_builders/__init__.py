"""TFDS builders. Each subclass locates its files; `base.py` reads, validates and stores them."""

from silt_jax.tfds_builders.base import ShadowBuilder
from silt_jax.tfds_builders.demo import Demo
from silt_jax.tfds_builders.folder import Folder
from silt_jax.tfds_builders.istd import Istd, IstdPlus
from silt_jax.tfds_builders.mixture import Mixture
from silt_jax.tfds_builders.pair_mixture import PairMixture
from silt_jax.tfds_builders.sbu import Sbu
from silt_jax.tfds_builders.srd import Srd
from silt_jax.tfds_builders.ucf import Ucf

BUILDERS: dict[str, type[ShadowBuilder]] = {
    builder.name: builder for builder in (Demo, Folder, Istd, IstdPlus, Mixture, PairMixture, Sbu, Srd, Ucf)
}
