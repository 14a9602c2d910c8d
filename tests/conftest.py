"""Settings and fixtures for the whole suite: four CPU devices, seeded properties, no network."""

import atexit
import errno
import gc
import os
import shutil
import signal
import tempfile
from pathlib import Path

import gin
import hypothesis
import jax
import pytest

from tests import processes

jax.config.update("jax_num_cpu_devices", 4)
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", MPLBACKEND="Agg")
os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # the workers share a GPU
# A shell starts background jobs with SIGINT ignored, and child processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)

# Compiling takes most of the time, so compile plainly and only once. Workers and child processes
# do the same. The benchmarks run with XLA's defaults.
os.environ["XLA_FLAGS"] = processes.JAX_XLA_FLAGS
jax.jit(lambda: 0)()  # JAX reads its flags now, TensorFlow later
os.environ["XLA_FLAGS"] = processes.PORTABLE_XLA_FLAGS
if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
    os.environ["JAX_COMPILATION_CACHE_DIR"] = tempfile.mkdtemp(prefix="trax_ring_tests")
    atexit.register(shutil.rmtree, os.environ["JAX_COMPILATION_CACHE_DIR"], ignore_errors=True)
os.environ.update(JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS="0")
jax.config.update("jax_compilation_cache_dir", os.environ["JAX_COMPILATION_CACHE_DIR"])
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
# Tracing makes many objects, and each worker has one core, on which BLAS's threads only wait.
gc.set_threshold(100_000, 20, 20)
os.environ["OPENBLAS_NUM_THREADS"] = "1"

hypothesis.settings.register_profile(
    "quick",
    max_examples=20,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("quick")


# These run whole programs, other processes or other frameworks.
SLOW = (
    *("test_examples.py", "test_shell_examples.py", "test_jobs.py", "parallel/", "interop/"),
    *("cli/test_export.py", "cli/test_gait.py", "cli/test_train.py", "fitting/test_text.py"),
    *("motion/test_demo.py", "motion/test_recipe.py", "meta/test_configs.py"),
    *("supervised/test_checkpoints.py", "variational/test_experiments.py"),
    *("layers/test_against_trax.py", "motion/human/test_real_recordings.py"),
    *("motion/human/test_thighs.py", "motion/human/test_standing.py"),
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.nodeid.removeprefix("tests/").startswith(SLOW):
            item.add_marker(pytest.mark.slow)


def pytest_runtest_setup(item):
    if item.get_closest_marker("four_devices") and jax.device_count() < 4:
        pytest.skip("needs four devices")


@pytest.fixture(scope="session")
def shared():
    """The folder of real recordings and reference outputs."""
    folder = os.environ.get("TRAX_RING_SHARED")
    if not folder or not Path(folder).is_dir():
        pytest.skip("set TRAX_RING_SHARED to the folder of recordings and reference outputs")
    return Path(folder).resolve()


@pytest.fixture(scope="session")
def trax():
    """Real Trax, as an oracle."""
    from trax_ring.interop import real_trax

    try:
        return real_trax.import_trax()
    except ModuleNotFoundError as error:
        pytest.skip(str(error))


@pytest.fixture
def fill_disk(monkeypatch):
    """A function, after which no file can be brought onto the disk."""

    def refuse(_descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    return lambda: monkeypatch.setattr(os, "fsync", refuse)


@pytest.fixture(autouse=True)
def _no_gin_bindings_left():
    yield
    gin.clear_config()
