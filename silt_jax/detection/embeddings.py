"""A disk cache of a frozen encoder's output for each image, which is most of a run's computation on a CPU."""

import contextlib
import hashlib
import io
import shutil
import threading
import time

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from silt_jax.devices import hardware, parallel
from silt_jax.host import cache, storage
from silt_jax.models import encoders, initialization
from silt_jax.models.unet import UNet
from silt_jax.models.weights import Variables
from silt_jax.ops.arrays import scale_from_bytes

MAX_BYTES = 10 * 2**30  # 6,000 images for the built-in detector. Further ones are recomputed at each use.
_MIN_FREE_DISK_BYTES = 5 * 2**30


class Embeddings:
    """Maps an image at the network's size to its embedding. It is safe to call from several threads."""

    def __init__(self, network: UNet, variables: Variables, precision: str) -> None:
        def embed_image(variables: Variables, image: Array) -> Array:
            with jax.default_matmul_precision(hardware.get_matmul_precision(precision)):
                return jnp.asarray(
                    network.apply(variables, scale_from_bytes(image[None]), method="embed"), jnp.float16
                )[0]

        self._embed, self._variables = parallel.compile_single_device(embed_image), jax.device_put(variables)
        self._key = hashlib.sha256(repr((network.normalize, hardware.get_matmul_precision(precision))).encode())
        for leaf in jax.tree.leaves(
            initialization.get_backbone_subset(variables, encoders.get_encoder_config(network.encoder))
        ):
            self._key.update(np.ascontiguousarray(leaf).data)

        self._directory, self._lock, self._start_time = (
            cache.get_cache_directory() / "embeddings",
            threading.Lock(),
            time.time(),
        )
        self._directory.mkdir(parents=True, exist_ok=True)
        self._eviction_queue = sorted(self._directory.glob("*.npy"), key=lambda path: -path.stat().st_mtime)
        used_bytes = sum(path.stat().st_size for path in self._eviction_queue)
        self._free_bytes = min(MAX_BYTES - used_bytes, shutil.disk_usage(self._directory).free - _MIN_FREE_DISK_BYTES)

    def __call__(self, image: np.ndarray) -> np.ndarray:
        key = self._key.copy()
        key.update(np.ascontiguousarray(image).data)
        path = self._directory / f"{key.hexdigest()[:32]}.npy"
        with contextlib.suppress(OSError, ValueError, EOFError):  # Missing, or truncated by a power failure.
            embedding = np.load(path)
            path.touch()
            return embedding
        embedding, buffer = np.asarray(self._embed(self._variables, image)), io.BytesIO()
        np.save(buffer, embedding)
        with self._lock, contextlib.suppress(FileNotFoundError):  # Another run may be writing or removing it too.
            if self._allocate_bytes(embedding.nbytes):
                storage.write_bytes(path, buffer.getvalue())
        return embedding

    def _allocate_bytes(self, byte_count: int) -> bool:
        """Evicts entries that this run has not used. Evicting its own would make every epoch recompute them."""
        while self._free_bytes < byte_count and self._eviction_queue:
            if (status := (path := self._eviction_queue.pop()).stat()).st_mtime < self._start_time:
                path.unlink()
                self._free_bytes += status.st_size
        if self._free_bytes < byte_count:
            return False
        self._free_bytes -= byte_count
        return True
