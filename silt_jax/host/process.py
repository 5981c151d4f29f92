"""Process-wide settings and exit statuses. Only commands use them: a library call must not change its process."""

import ctypes
import gc
import os
import platform
import sys
from collections.abc import Callable

from silt_jax.errors import SiltError
from silt_jax.host import cache


def is_in_cluster() -> bool:
    """Returns whether the environment variables declare a multi-process job."""
    is_requested = os.environ.get("JAX_COORDINATOR_ADDRESS") or os.environ.get("SILT_DISTRIBUTED")
    return bool(is_requested) or int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1


def _configure_allocator() -> None:
    """Makes glibc retain freed memory. XLA allocates scratch space for each call, which would fault in every page."""
    if platform.libc_ver()[0] == "glibc":
        m_trim_threshold, m_mmap_max, m_arena_max = -1, -4, -8
        for option, value in {m_trim_threshold: 2**31 - 1, m_mmap_max: 0, m_arena_max: 1}.items():
            ctypes.CDLL(None).mallopt(option, value)


def _configure_libraries() -> None:
    """Sets defaults for the environment variables that JAX and fsspec read on import."""
    # Only the first process writes JAX's cache. On a hit it would skip the shared autotuning, blocking the others.
    if not is_in_cluster():
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(cache.get_compilation_directory()))
        os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
    os.environ.setdefault("FSSPEC_GCS", '{"use_listings_cache": false}')  # Other hosts write to the same bucket.


def run_command(command: Callable[[], None]) -> int:
    """Runs `command` and returns the exit status. User errors go to stderr without a traceback."""
    _configure_allocator()
    _configure_libraries()
    gc.set_threshold(100_000)  # Importing and tracing allocate millions of objects, and few of them are garbage.
    try:
        with cache.repair_compilation_cache():
            command()
    except (SiltError, OSError) as error:
        sys.stderr.write(f"error: {error}\n")
        return 1
    except Exception as error:
        if not (isinstance(error, MemoryError) or "Insufficient memory" in str(error)):  # The second is OpenCV's.
            raise
        sys.stderr.write("error: there is not enough memory. Close other programs, or use smaller images.\n")
        return 1
    except KeyboardInterrupt as interrupt:
        sys.stderr.write(f"{str(interrupt) or 'Interrupted.'}\n")
        return 130
    return 0
