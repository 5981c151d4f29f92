import socket

import jax
import numpy as np
import pytest
from helpers import (
    assert_same_weights,
    create_tiny_config,
    get_tiny_fields,
    load_image,
    read_summary,
    start_main,
    wait_for_exit,
)

import silt_jax
from silt_jax import SiltError
from silt_jax.devices import cluster, parallel

# Few steps, because training amplifies rounding errors.
SHORT_RUN_FIELDS = {"epochs": 2, "learning_rate": 1e-3}


def assert_runs_close(run, other_run):
    assert_same_weights(run, other_run)
    for path in run.glob("labels/round_2/*"):
        assert (load_image(path) != load_image(other_run / path.relative_to(run))).mean() < 0.01
    assert read_summary(other_run)["test"] == pytest.approx(read_summary(run)["test"], abs=0.5)


def start_two_processes(workdir, fields, config="configs/folder.py", **environment):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        environment |= {"JAX_COORDINATOR_ADDRESS": f"127.0.0.1:{probe.getsockname()[1]}", "JAX_NUM_PROCESSES": "2"}
    return [start_main(config, workdir, fields, JAX_PROCESS_ID=n, **environment) for n in "01"]


def test_training_is_independent_of_device_and_process_count(scenes, tmp_path):
    fields = get_tiny_fields(scenes, **SHORT_RUN_FIELDS)
    eight_device_process = start_main(
        "configs/folder.py", tmp_path / "eight", fields | {"rounds": 1}, JAX_NUM_CPU_DEVICES="8"
    )
    silt_jax.train(create_tiny_config(scenes, **SHORT_RUN_FIELDS), tmp_path / "one")
    assert "batch 6, padded to 8" in wait_for_exit(eight_device_process)
    silt_jax.train(
        create_tiny_config(scenes, **SHORT_RUN_FIELDS), tmp_path / "eight"
    )  # The second round, on one device.
    assert_runs_close(tmp_path / "one", tmp_path / "eight")

    processes = start_two_processes(tmp_path / "two", fields, SILT_CACHE_DIR=str(tmp_path / "cache"))
    try:
        assert all("in 2 processes" in wait_for_exit(process) for process in processes)
    finally:
        processes[1].kill()
    assert_runs_close(tmp_path / "one", tmp_path / "two")
    assert not (tmp_path / "cache/xla").exists()  # Only process 0 would write to it.


SLOW_LEADER_CONFIG = """
import os, time
from silt_jax import SiltError
from silt_jax.configs import demo
from silt_jax.tfds_builders import Demo

def prepare(self):
    if os.environ["JAX_PROCESS_ID"] == "0":
        time.sleep(33)  # A collective on CPUs times out after 30 seconds.
        open({marker!r}, "w").close()
    raise SiltError(f"Leader done: {{os.path.exists({marker!r})}}")

Demo.prepare, get_config = prepare, demo.get_config
"""


def test_followers_wait_for_a_slow_leader_and_exit_with_its_error(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_LEADER_CONFIG.format(marker=str(tmp_path / "marker")))
    processes = start_two_processes(tmp_path / "run", {"data.scenes": 12}, tmp_path / "slow.py")
    try:
        assert all("Leader done: True" in wait_for_exit(process, 1) for process in processes)
    finally:
        processes[1].kill()


@pytest.mark.parametrize(
    ("address", "resolved_ip", "bind_override", "expected"),
    [
        ("127.0.0.1:9", None, "", "127.0.0.1:9"),
        ("localhost:9", None, "", "localhost:9"),
        ("host0:9", "192.0.2.1", "", "host0:9"),
        ("host0:9", "127.0.1.1", "", "[::]:9"),
        ("host0:9", "127.0.1.1", "192.0.2.7:9", "192.0.2.7:9"),
    ],
)
def test_coordinator_bind_address_is_reachable_from_other_hosts(
    address, resolved_ip, bind_override, expected, monkeypatch
):
    monkeypatch.setattr(socket, "gethostbyname", lambda _: resolved_ip)
    environment = {"JAX_COORDINATOR_ADDRESS": address, "JAX_NUM_PROCESSES": "2", "JAX_PROCESS_ID": "0"}
    settings = cluster.get_distributed_settings(environment | {"JAX_COORDINATOR_BIND_ADDRESS": bind_override})
    assert settings["coordinator_bind_address"] == expected


@pytest.mark.parametrize(
    ("task_count", "local_id", "gpus", "expected"),
    [(2, 0, "0,1,2,3", [0, 1, 2, 3]), (4, 1, "0,1,2,3", [1, 3]), (8, 3, "0,1,2,3", [3]), (8, 3, "3", [0])],
)
def test_slurm_tasks_partition_the_gpus_of_their_node(task_count, local_id, gpus, expected):
    environment = {"SLURM_STEP_NUM_NODES": "2", "SLURM_STEP_NUM_TASKS": str(task_count), "SLURM_LOCALID": str(local_id)}
    assert cluster.get_distributed_settings(environment | {"CUDA_VISIBLE_DEVICES": gpus}) == {
        "local_device_ids": expected
    }


def test_out_of_memory_error_includes_the_hint():
    with pytest.raises(SiltError, match=r"out of memory\. Try remat"), parallel.translate_memory_error("Try remat."):
        jax.numpy.ones(2**48, np.uint8).block_until_ready()
