"""Rest recovers the vertical, whatever went before."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.motion.tracking import rigs
from tests.motion.tracking.rigs import X, Y, tilt_errors
from trax_ring.motion import human
from trax_ring.motion.tracking import track

both_modes = pytest.mark.parametrize("online", [False, True])

RATE, FAULT, HALT = 50, 350, 450  # The last two are sample numbers.
LONE = rigs.resting_arm((), rest=3, seconds=6, rate=RATE)
HOLES = (np.arange(len(LONE.acc)) % 20 < 11) & (abs(np.arange(len(LONE.acc)) - FAULT + 50) < 90)


def slipped(acc, gyr, rate, start, degrees, towards=X):
    """The gyroscope with a smooth turn about a level axis that never took place."""
    axis, pulse = np.cross(acc[start, 0], towards), np.hanning(round(0.4 * rate))
    turning = np.outer(pulse / pulse.sum(), np.radians(degrees) * axis / np.linalg.norm(axis))
    gyr = gyr.copy()
    gyr[start : start + len(pulse), 0] += rate * turning
    return gyr


def lost(signal):
    return np.where(HOLES[:, None, None], np.nan, signal)


def bridged(signal):
    signal = signal.copy()
    signal[FAULT - 50 : FAULT + 50] = np.linspace(signal[FAULT - 50], signal[FAULT + 50], 100)
    return signal


def dropped(signal):
    return np.concatenate([signal[:1].repeat(HOLES.sum(), 0), signal[~HOLES]])


def spiked(signal, size):
    return signal + size * (np.arange(len(signal)) == FAULT)[:, None, None]


FAULTS = {
    "lost": (lost(LONE.acc), lost(LONE.gyr)),
    "bridged": (bridged(LONE.acc), bridged(LONE.gyr)),
    "dropped": (dropped(LONE.acc), dropped(LONE.gyr)),
    "clipped": (LONE.acc, LONE.gyr.clip(-0.5, 0.5)),
    "spike": (LONE.acc, spiked(LONE.gyr, 30)),
    "impact": (spiked(LONE.acc, 150), LONE.gyr),
    "reads high": (1.04 * LONE.acc, LONE.gyr),
}


def assert_healed(motion, truth):
    resting = slice(HALT + 2 * RATE, None)
    errors = tilt_errors(motion.quaternions[resting], truth[resting])
    assert errors.max() < 1.5
    assert (errors < 2 * np.degrees(motion.uncertainty[resting, 0])).all()


@both_modes
@pytest.mark.parametrize("fault", FAULTS)
def test_two_seconds_of_rest_heal_a_fault(fault, online):
    assert_healed(track(*FAULTS[fault], RATE, online=online), LONE.truth)


@both_modes
def test_a_line_that_a_logger_drew_counts_as_a_gap(online):
    motion = track(*FAULTS["bridged"], RATE, online=online)
    assert np.degrees(motion.uncertainty[FAULT + 40, 0]) > 10


@settings(max_examples=10)
@given(st.floats(-180, 180), st.integers(RATE, HALT - 20), st.sampled_from("xy"), st.booleans())
def test_rest_heals_a_slip_of_any_size_at_any_time(degrees, start, towards, online):
    gyr = slipped(*LONE[:3], start, degrees, {"x": X, "y": Y}[towards])
    assert_healed(track(LONE.acc, gyr, RATE, online=online), LONE.truth)


@both_modes
def test_rest_heals_a_sensor_that_has_a_neighbour(online):
    rig = rigs.resting_arm(rest=3, seconds=6, rate=RATE)
    assert_healed(track(rig.acc, slipped(*rig[:3], FAULT, 60), RATE, online=online), rig.truth)


@both_modes
def test_a_foot_heals_within_two_strides(online):
    foot = human.walk(8).sensed(["foot_r"])
    start = len(foot.acc) // 2
    start += np.linalg.norm(foot.gyr[start : start + round(foot.rate), 0], axis=1).argmax()
    motion = track(foot.acc, slipped(*foot[:3], start, 20), foot.rate, online=online)
    assert (
        tilt_errors(motion.quaternions, foot.quaternions)[start + round(2.5 * foot.rate) :].max()
        < 3
    )


@both_modes
def test_pushing_a_sensor_about_is_no_slip(online):
    rng = np.random.default_rng(0)
    level = rigs.ball(rigs.fixed)
    rig = rigs.record([level], rigs.wander(rng, 12, 0.7, 0.1, (3,)), 12, RATE, rng)
    motion = track(*rig[:3], online=online)
    assert tilt_errors(motion.quaternions, rig.truth)[6 * RATE :].max() < 1.5
