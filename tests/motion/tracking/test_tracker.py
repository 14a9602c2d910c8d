from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.motion.tracking import rigs
from trax_ring.motion.tracking import Calibration, Tracker, track

AXES = np.array([0 * rigs.Y, rigs.Y])


def in_chunks(tracker, acc, gyr, cuts):
    pieces = zip(np.split(acc, sorted(cuts)), np.split(gyr, sorted(cuts)), strict=True)
    return np.concatenate([tracker.steps(*piece) for piece in pieces])


@pytest.fixture(scope="module")
def holed(knee):
    """Two seconds in which the second sensor starts late and the first drops out."""
    acc, gyr = knee.acc[:100].copy(), knee.gyr[:100]
    acc[:3, 1] = acc[38:44, 0] = acc[60:80, 1] = np.nan
    return acc, gyr, track(acc, gyr, knee.rate, None, AXES, online=True)


@settings(max_examples=8)
@given(st.lists(st.integers(0, 100), max_size=12))
def test_chunks_of_any_size_give_the_online_result(holed, cuts):
    acc, gyr, motion = holed
    found = in_chunks(Tracker([-1, 0], 50.0, AXES), acc, gyr, cuts)
    is_real = ~np.isnan(acc[..., 0])
    np.testing.assert_allclose(found[is_real], motion.quaternions[is_real], atol=1e-6)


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
    whole = Tracker([-1, 0, 1], rig.rate).steps(*rig[:2])
    found = in_chunks(Tracker([-1, 0, 1], rig.rate), *rig[:2], [1, 9, 11, 12, 20, 29, 38, 45])
    np.testing.assert_allclose(found, whole, atol=1e-3)
    assert np.isfinite(found).all()


def test_later_samples_change_nothing(knee, tracked):
    early = track(knee.acc[:137], knee.gyr[:137], knee.rate, online=True)
    np.testing.assert_allclose(early.quaternions, tracked(True).quaternions[:137], atol=1e-9)
    np.testing.assert_allclose(early.uncertainty, tracked(True).uncertainty[:137], atol=1e-9)


def test_before_any_sample_nothing_is_known():
    tracker = Tracker([-1, 0], 50.0)
    nothing = np.full((2, 3), np.nan)
    np.testing.assert_array_equal(tracker.step(nothing, nothing), [[1, 0, 0, 0]] * 2)
    assert (tracker.uncertainty > 1).all()


def angles_of(tracker, acc, gyr):
    angles = []
    for sample in zip(acc, gyr, strict=True):
        tracker.step(*sample)
        angles.append(tracker.joint_angles)
    return np.array(angles)


def test_joint_angles_through_dropped_samples_and_a_gap(knee, tracked):
    acc = knee.acc.copy()
    acc[np.random.default_rng(0).random(acc.shape[:2]) < 0.05] = acc[300:350, 0] = np.nan
    angles = angles_of(Tracker([-1, 0], knee.rate), acc, knee.gyr)
    assert np.isnan(angles[:, 0]).all()
    assert np.isnan(angles[315:350, 1]).all()
    off = np.degrees(np.abs(angles - tracked(False).joint_angles))[:, 1]
    assert off[150:300].mean() < 1.5
    assert off[400:].mean() < 1.5


def test_a_saved_calibration_gives_the_same_angles_at_once(tmp_path):
    rig = rigs.walk(seconds=14).remounted(1)
    first = track(rig.acc[:1000], rig.gyr[:1000], rig.rate, zero_pose=1.0)
    first.calibration.save(tmp_path / "knee.npz")
    expected = track(*rig[:3], zero_pose=1.0).joint_angles[1000:, 1]
    later = rig.acc[1000:], rig.gyr[1000:]
    live = angles_of(Tracker([-1, 0], rig.rate, calibration=tmp_path / "knee.npz"), *later)
    assert np.degrees(np.abs(live[:, 1] - expected))[100:].mean() < 2
    again = track(*later, rig.rate, calibration=first.calibration)
    assert np.degrees(np.abs(again.joint_angles[:, 1] - expected)).mean() < 1


def test_the_zero_pose_goes_into_a_trackers_calibration(knee, tracked):
    tracker = Tracker([-1, 0], knee.rate)
    tracker.steps(knee.acc[:400], knee.gyr[:400])
    tracker.zero()
    expected = tracked(False).joint_angles[:, 1] - tracked(False).joint_angles[399, 1]
    again = track(*knee[:3], calibration=tracker.calibration)
    np.testing.assert_allclose(again.joint_angles[:, 1], expected, atol=0.04)
    tracker.steps(knee.acc[400:], knee.gyr[400:])
    assert tracker.joint_angles[1] == pytest.approx(expected[-1], abs=0.04)


def test_a_calibration_that_does_not_fit_is_refused(tracked, tmp_path):
    with pytest.raises(ValueError, match="same sensors"):
        Tracker([-1, 0, 1], 50, calibration=tracked(False).calibration)
    tracked(False).calibration.save(file := tmp_path / "knee.npz")
    for content in (b"", b"knee", file.read_bytes()[:500]):
        file.write_bytes(content)
        with pytest.raises(ValueError, match="no calibration"):
            Calibration.load(file)
    np.savez(file, format=3)
    with pytest.raises(ValueError, match="newer"):
        Calibration.load(file)


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_calibration_of_each_format_serves(knee, tracked, version):
    file = Path(__file__).with_name(f"calibration_{version}.npz")
    assert dict(np.load(file))["format"] == version
    found, fresh = track(*knee[:3], calibration=file), tracked(False)
    np.testing.assert_allclose(found.joint_angles[:, 1], fresh.joint_angles[:, 1], atol=0.02)
    np.testing.assert_allclose(found.lever_arms[1], fresh.lever_arms[1], atol=0.03)


def test_wrong_shapes_are_refused():
    tracker = Tracker([-1, 0], 50.0)
    with pytest.raises(ValueError, match="use steps"):
        tracker.step(np.ones((5, 2, 3)), np.ones((5, 2, 3)))
    with pytest.raises(ValueError, match=r"\[samples, 2, 3\]"):
        tracker.steps(np.ones((5, 3, 3)), np.ones((5, 3, 3)))
