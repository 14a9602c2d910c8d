"""Competing hypotheses, motion that shows little, and bad stretches."""

import numpy as np
import pytest

from tests.motion.tracking import rigs
from tests.motion.tracking.rigs import Y, Z, errors, tilt_errors
from trax_ring.motion.tracking import offline, track

both_modes = pytest.mark.parametrize("online", [False, True])


def covered(motion, rig):
    return np.mean(
        errors(motion.quaternions, rig.truth) < 2 * np.degrees(motion.uncertainty[:, 1:])
    )


@pytest.mark.parametrize("seed", range(6))
def test_three_seconds_of_walking_however_the_sensors_sit(seed):
    rig = rigs.walk(seconds=3, seed=seed).remounted(seed)
    assert errors(track(*rig[:3]).quaternions, rig.truth).mean() < 3
    assert covered(track(*rig[:3], online=True), rig) > 0.9


@both_modes
@pytest.mark.parametrize("axes", [(Z, Z), (None, None), (Y, Y)], ids=["vertical", "ball", "plane"])
def test_slow_motion_is_right_or_says_that_it_may_not_be(axes, online):
    rig = rigs.robot(axes, seconds=25, rate=40.0, seed=1).remounted(1)
    assert covered(track(*rig[:3], online=online), rig) > 0.9


def test_uncertainty_grows_while_nothing_tells_the_heading():
    def clock(t):  # It moves for 10 s, and then slows to a halt.
        return np.where(t < 10, t, 11 - np.exp(np.minimum(0, 10 - t)))

    rig = rigs.arm((None,), seconds=70, rate=40.0, clock=clock)
    motion = track(*rig[:3], online=True)
    soon, late = motion.uncertainty[[20 * 40, -1], 1]
    assert soon < late < np.radians(5)
    assert covered(motion, rig) > 0.9


@both_modes
@pytest.mark.parametrize("body", [0, 1, 2])
def test_a_gap_has_no_result_and_spoils_nothing_else(online, body):
    rig = rigs.arm((Y, None), seconds=20, rate=50.0).remounted(0)
    rig.acc[400:650, body] = np.nan
    motion = track(*rig[:3], online=online)
    in_gap = np.zeros((1000, 3), bool)
    in_gap[400:650, body] = True
    np.testing.assert_array_equal(np.isnan(motion.quaternions[..., 0]), in_gap)
    in_gap[400:650, body + 1 : body + 2] = True
    np.testing.assert_array_equal(np.isnan(motion.uncertainty), in_gap)
    np.testing.assert_array_equal(np.isnan(motion.joint_angles[:, 1:]), in_gap[:, 1:])
    assert "lacks samples for up to 5.0 s" in motion.warnings[0]

    found = np.nan_to_num(motion.quaternions, nan=0.5)
    off = np.where(in_gap[:, 1:], np.nan, errors(found, rig.truth))
    assert np.nanmean(off[800:] if online else off, 0).max() < (2.5 if online else 1.5)
    assert np.mean(off > 2 * np.degrees(motion.uncertainty[:, 1:])) < 0.05
    other = 2 if body < 2 else 0
    assert tilt_errors(found[400:650, other:], rig.truth[400:650, other:]).mean() < 3


def test_what_follows_a_gap_settles_the_moment_before_it():
    rig = rigs.walk(seconds=8).remounted(2)
    rig.acc[100:200] = np.nan
    motion, alone = track(*rig[:3]), track(rig.acc[:200], rig.gyr[:200], rig.rate)
    assert errors(motion.quaternions[:100], rig.truth[:100]).mean() < 3
    assert motion.uncertainty[:100, 1].mean() < alone.uncertainty[:100, 1].mean() / 2


@both_modes
def test_a_gyroscope_that_jumps(online):
    rig = rigs.walk(seconds=12, rate=200.0)
    start = 1200 + np.linalg.norm(rig.gyr[1200:1400, 1], axis=1).argmax()
    rig.gyr[start : start + 50, 1] *= -1
    motion = track(*rig[:3], online=online)
    assert np.isnan(motion.joint_angles[start + 5 : start + 50, 1]).all()
    assert "jumps at 6." in motion.warnings[0]
    assert errors(motion.quaternions, rig.truth)[start + 400 :].mean() < 1.5


@both_modes
def test_a_gyroscope_that_clips(online):
    rig = rigs.arm(seconds=20, seed=3)
    limit = np.quantile(np.abs(rig.gyr), 0.99)
    motion = track(rig.acc, rig.gyr.clip(-limit, limit), rig.rate, online=online)
    assert errors(motion.quaternions, rig.truth)[500:].mean() < (3 if online else 1.5)
    assert covered(motion, rig) > 0.9


def test_a_long_recording_is_cut_without_harm(knee, tracked, monkeypatch):
    monkeypatch.setattr(offline, "_LONGEST_STRETCH", 30)
    assert errors(track(*knee[:3]).quaternions, tracked(False).quaternions).max() < 1.5
