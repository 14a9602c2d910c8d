"""For test modules whose time goes into compiling: import the fixture, and it applies."""

import jax
import pytest


@pytest.fixture(autouse=True)
def _unoptimized():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
