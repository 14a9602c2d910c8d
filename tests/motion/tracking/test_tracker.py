import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.motion.tracking import rigs
from trax_ring.motion.tracking import Tracker, track

AXES = np.array([0 * rigs.Y, rigs.Y])


def in_chunks(tracker, acc, gyr, cuts):
    pieces = zip(np.split(acc, sorted(cuts)), np.split(gyr, sorted(cuts)), strict=True)
    return np.concatenate([tracker.steps(*piece) for piece in pieces])


@pytest.fixture(scope="module")
def holed(knee):
    """Two seconds in which the second sensor starts late and the first drops out."""
    acc, gyr = knee.acc[:100].copy(), knee.gyr[:100]
    acc[:3, 1] = acc[38:44, 0] = np.nan
    return acc, gyr, track(acc, gyr, knee.rate, None, AXES, online=True)


@settings(max_examples=8)
@given(st.lists(st.integers(0, 100), max_size=12))
def test_chunks_of_any_size_give_the_online_result(holed, cuts):
    acc, gyr, motion = holed
    found = in_chunks(Tracker([-1, 0], 50.0, AXES), acc, gyr, cuts)
    np.testing.assert_allclose(found, motion.quaternions, atol=1e-4)


@pytest.mark.parametrize("method", ["fused", "ring"])
def test_single_steps_give_the_online_result_even_from_one_reused_buffer(method):
    rig = rigs.arm(seconds=1, rate=100.0)
    motion = track(*rig[:3], online=True, method=method, weights="rate")
    tracker = Tracker([-1, 0], rig.rate, method=method, weights="rate")
    acc, gyr = np.empty((2, 2, 3))
    for _ in range(2):
        for time, expected in enumerate(motion.quaternions):
            acc[:], gyr[:] = rig.acc[time], rig.gyr[time]
            found = tracker.step(acc, gyr)
            np.testing.assert_allclose(found, expected, atol=1e-4)
            np.testing.assert_allclose(tracker.uncertainty, motion.uncertainty[time], atol=1e-4)
            found[:] = 0
        tracker.reset()


def test_chunks_with_a_hidden_body():
    rig = rigs.arm((rigs.Y, rigs.Z), seconds=1, rate=50.0)
    rig.acc[:, 1] = np.nan
    found = in_chunks(
        Tracker([-1, 0, 1], rig.rate), rig.acc, rig.gyr, [1, 9, 11, 12, 20, 29, 38, 45]
    )
    np.testing.assert_allclose(found, track(*rig[:3], online=True).quaternions, atol=1e-3)


def test_later_samples_change_nothing(knee, tracked):
    early = track(knee.acc[:137], knee.gyr[:137], knee.rate, online=True)
    np.testing.assert_allclose(early.quaternions, tracked(True).quaternions[:137], atol=1e-9)
    np.testing.assert_allclose(early.uncertainty, tracked(True).uncertainty[:137], atol=1e-9)


def test_before_any_sample_nothing_is_known():
    tracker = Tracker([-1, 0], 50.0)
    nothing = np.full((2, 3), np.nan)
    np.testing.assert_array_equal(tracker.step(nothing, nothing), [[1, 0, 0, 0]] * 2)
    assert (tracker.uncertainty > 1).all()


def test_wrong_shapes_are_refused():
    tracker = Tracker([-1, 0], 50.0)
    with pytest.raises(ValueError, match="use steps"):
        tracker.step(np.ones((5, 2, 3)), np.ones((5, 2, 3)))
    with pytest.raises(ValueError, match=r"\[samples, 2, 3\]"):
        tracker.steps(np.ones((5, 3, 3)), np.ones((5, 3, 3)))
