import functools

import pytest

from tests.motion.tracking import rigs
from trax_ring.motion import tracking


@pytest.fixture(scope="session")
def knee():
    return rigs.arm(seconds=12, rate=50.0)


@pytest.fixture(scope="session")
def tracked(knee):
    """`tracked(online)` is the knee's motion."""
    return functools.cache(lambda online: tracking.track(*knee[:3], online=online))
