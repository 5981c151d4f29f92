"""Coordination of the processes of one run, on one or several hosts."""

import contextlib
import ipaddress
import itertools
import math
import os
import socket
from collections.abc import Iterator, Mapping
from typing import Any

import jax
from jax._src import distributed

from silt_jax.errors import SiltError
from silt_jax.host import process

# Preparing a large dataset takes hours. A dead process is detected by its missing heartbeat, not by this timeout.
_BARRIER_TIMEOUT_MS = 7 * 24 * 3600 * 1000

_barrier_ids = itertools.count()


def join_cluster() -> None:
    """Initializes `jax.distributed` if this process belongs to a multi-process job."""
    if process.is_in_cluster() and not jax.distributed.is_initialized():
        jax.distributed.initialize(**get_distributed_settings(os.environ))


def get_distributed_settings(environment: Mapping[str, str]) -> dict[str, Any]:
    """Returns the arguments of `jax.distributed.initialize`. JAX detects the rest on a TPU pod or under Slurm."""
    if address := environment.get("JAX_COORDINATOR_ADDRESS"):
        try:
            process_count, process_id = int(environment["JAX_NUM_PROCESSES"]), int(environment["JAX_PROCESS_ID"])
        except (KeyError, ValueError):
            raise SiltError("JAX_COORDINATOR_ADDRESS is set. Set JAX_NUM_PROCESSES and JAX_PROCESS_ID too.") from None
        return {
            "coordinator_address": address,
            "num_processes": process_count,
            "process_id": process_id,
            "cluster_detection_method": "deactivate",
            "coordinator_bind_address": environment.get("JAX_COORDINATOR_BIND_ADDRESS") or _get_bind_address(address),
        }
    if "SLURM_STEP_NUM_TASKS" in environment and not environment.get("JAX_LOCAL_DEVICE_IDS"):
        return {"local_device_ids": _get_slurm_gpu_ids(environment)}
    return {}


def _get_bind_address(address: str) -> str:
    """Returns `address` if other hosts can reach it, else the wildcard address, which listens on every interface."""
    host, _, port = address.rpartition(":")
    with contextlib.suppress(ValueError):
        ipaddress.ip_address("::1" if host == "localhost" else host.strip("[]"))
        return address
    # A host may resolve its own name to loopback (127.0.1.1 on Debian), which no other host can reach.
    with contextlib.suppress(OSError):
        if not ipaddress.ip_address(socket.gethostbyname(host)).is_loopback:
            return address
    return f"[::]:{port}"


def _get_slurm_gpu_ids(environment: Mapping[str, str]) -> list[int] | None:
    """Returns the indices of this task's GPUs on its node. By default, JAX would use only one per task."""
    gpu_ids = list(range(len([name for name in environment.get("CUDA_VISIBLE_DEVICES", "").split(",") if name])))
    tasks_per_node = math.ceil(int(environment["SLURM_STEP_NUM_TASKS"]) / int(environment["SLURM_STEP_NUM_NODES"]))
    if "SLURM_GPUS_PER_TASK" in environment or len(gpu_ids) < tasks_per_node:  # Slurm has already assigned them.
        return gpu_ids or None
    return gpu_ids[int(environment["SLURM_LOCALID"]) :: tasks_per_node][: len(gpu_ids) // tasks_per_node]


def is_leader() -> bool:
    """Returns whether this is process 0, which writes the results."""
    return jax.process_index() == 0


def wait_at_barrier() -> None:
    """Waits for all processes in the coordination service. A device collective would time out, on CPUs after 30 s."""
    if client := distributed.global_state.client:
        client.wait_at_barrier(f"silt_jax/{next(_barrier_ids)}", _BARRIER_TIMEOUT_MS)


@contextlib.contextmanager
def run_leader_first() -> Iterator[None]:
    """Runs the block on the leader, then on the other processes. If the leader fails, they reproduce its error."""
    if not is_leader():
        wait_at_barrier()
    try:
        yield
    finally:
        if is_leader():
            wait_at_barrier()
