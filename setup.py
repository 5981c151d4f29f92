"""Lists the packages. setup.cfg cannot combine a search with packages that are mapped from other directories."""

from setuptools import find_packages, setup

# They install inside silt_jax, so that no generic name lands in site-packages. The symbolic links in silt_jax/ serve
# only mypy and imports from the checkout: Git on Windows checks them out as text files.
MAPPED_PACKAGES = {"silt_jax.configs": "configs", "silt_jax.tfds_builders": "tfds_builders"}

setup(packages=sorted({*find_packages(include=["silt_jax*"]), *MAPPED_PACKAGES}), package_dir=MAPPED_PACKAGES)
