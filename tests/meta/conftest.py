import jax
import pytest


@pytest.fixture(autouse=True, scope="module")
def _unoptimized_compilation():
    """These tests compile many programs, and run each only for a moment."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
