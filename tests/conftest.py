import gc
import os
import shutil
from importlib import metadata
from pathlib import Path

import pytest

# Compilation, not computation, dominates the test time.
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")
# This version's older emitters compile twice as fast. An unknown flag is fatal.
if metadata.version("jaxlib").startswith("0.10."):
    os.environ.setdefault("XLA_FLAGS", "--xla_cpu_use_fusion_emitters=false")
os.environ.setdefault("JAX_PLATFORMS", "cpu")

import jax
import safetensors.numpy
from helpers import create_tiny_config

import silt_jax
from silt_jax import cli
from silt_jax.host import storage
from silt_jax.models import initialization, weights
from silt_jax.models.encoders import ENCODERS
from silt_jax.models.encoders.dinov2 import Dinov2
from silt_jax.models.unet import UNet


@pytest.fixture(scope="session", autouse=True)
def cache(tmp_path_factory):
    """Replaces the user's cache with a temporary one. Parallel workers share it, including compiled programs."""
    base = tmp_path_factory.getbasetemp()
    directory = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "cache"
    os.environ["SILT_CACHE_DIR"] = str(directory)
    jax.config.update("jax_compilation_cache_dir", str(directory / "xla"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory, cache):
    """Twelve training scenes and three test scenes. Copy them before changing them."""
    from silt_jax.tfds_builders.demo import write_scenes

    directory = tmp_path_factory.mktemp("scenes")
    write_scenes(directory, 12)
    return directory


@pytest.fixture(scope="session")
def run(scenes, tmp_path_factory):
    """A finished detection run, shared by all tests. Use `run_copy` to modify it."""
    directory = tmp_path_factory.mktemp("run")
    silt_jax.train(create_tiny_config(scenes), directory)
    return directory


@pytest.fixture
def run_copy(run, tmp_path):
    """A writable copy of `run`."""
    return shutil.copytree(run, tmp_path / "run")


@pytest.fixture
def silt(capsys):
    """Runs the `silt` command, asserts its exit status, and returns stdout, or stderr if `status` is nonzero."""

    def run_command(*arguments, status=0):
        capsys.readouterr()
        exit_status = cli.main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        assert exit_status == status, captured.err
        return captured.err if status else captured.out

    return run_command


@pytest.fixture(scope="session")
def builtin():
    try:
        return silt_jax.load_detector()
    except silt_jax.SiltError as error:
        if "Could not download" not in str(error):
            raise
        pytest.skip(str(error))


@pytest.fixture
def tiny_dinov2(monkeypatch, tmp_path):
    """With published weights where a user without a connection would put them."""
    monkeypatch.setenv("SILT_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setitem(ENCODERS, "tiny", encoder := Dinov2("tiny", depth=1, width=64, neck_width=32))
    published = weights.convert_to_tensors(
        initialization.get_pretrained_subset(initialization.create_random_variables(UNet(encoder), 5), encoder)
    )
    published |= {name: value + 0.1 for name, value in published.items() if name.endswith("gamma")}  # They start at 0.
    storage.write_bytes(tmp_path / "cache/weights/timm/tiny/model.safetensors", safetensors.numpy.save(published))
    return published


@pytest.fixture(scope="module", autouse=True)
def release_executables():
    """Each compiled kernel takes memory mappings, of which Linux allows a process 65,530 by default."""
    yield
    if not (maps := Path("/proc/self/maps")).exists() or maps.read_bytes().count(b"\n") > 20_000:
        jax.clear_caches()
        gc.collect()


@pytest.fixture(scope="module")
def chromium():
    from browser import CHROMIUM
    from playwright.sync_api import sync_playwright

    if not CHROMIUM:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM)


@pytest.fixture
def open_page(chromium):
    """Opens a URL in a new browser profile. The test fails if a script throws, or a request leaves the URL's host."""
    pages, faults = [], []

    def open_url(url, device, color_scheme="light"):
        pages.append(page := chromium.new_page(**device, color_scheme=color_scheme))
        allowed_prefixes = ("/".join(url.split("/")[:3]) + "/", "data:", "blob:")
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith(allowed_prefixes) or faults.append(request.url))
        page.goto(url)
        return page

    yield open_url
    for page in pages:
        page.context.close()
    assert not faults
