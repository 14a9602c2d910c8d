"""Settings and fixtures for the whole suite: four CPU devices, seeded properties, no network."""

import os
from pathlib import Path

import gin
import hypothesis
import jax
import pytest

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_default_matmul_precision", "highest")
os.environ.update(WANDB_MODE="offline", WANDB_ERROR_REPORTING="false", MPLBACKEND="Agg")

hypothesis.settings.register_profile(
    "quick",
    max_examples=20,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("quick")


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


@pytest.fixture(autouse=True)
def _no_gin_bindings_left():
    yield
    gin.clear_config()
