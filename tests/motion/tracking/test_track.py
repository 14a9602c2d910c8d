import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests import processes
from tests.motion.tracking import rigs
from tests.motion.tracking.rigs import X, Y, Z, errors, tilt_errors
from trax_ring.motion.tracking import track

both_modes = pytest.mark.parametrize("online", [False, True])


def test_offline_the_first_second_is_as_good_as_the_rest(knee, tracked):
    found = tracked(False).quaternions
    assert errors(found, knee.truth).max() < 1.5
    assert tilt_errors(found, knee.truth).mean() < 1.5


def test_online_settles(knee, tracked):
    assert errors(tracked(True).quaternions, knee.truth)[300:].mean() < 2
    assert tracked(True).uncertainty[0, 1] > 5 * tracked(True).uncertainty[-1, 1]


def test_the_joint_is_described(knee, tracked):
    motion = tracked(False)
    true = rigs.rotation(knee.truth[:, 0]).inv() * rigs.rotation(knee.truth[:, 1])
    assert motion.is_hinge.tolist() == [False, True]
    np.testing.assert_allclose(motion.hinge_axes, [0 * Y, Y], atol=0.02)
    np.testing.assert_allclose(motion.joint_angles[:, 1], true.as_rotvec() @ Y, atol=0.03)
    assert rigs.rotation(motion.relative[:, 1]).approx_equal(true, atol=0.03).all()
    assert np.isnan(motion.joint_angles[:, 0]).all()
    assert np.isnan(motion.lever_arms[0]).all()
    assert motion.lever_arms[1, 0, 0] > 0.05 > -0.05 > motion.lever_arms[1, 1, 0]
    assert motion.warnings == ()


def test_the_zero_pose(knee):
    motion = track(knee.acc[:100], knee.gyr[:100], knee.rate, zero_pose=(0.5, 1.0))
    assert motion.joint_angles[25:51, 1].mean() == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("make", "limit"),
    [
        (lambda: rigs.arm((None,), seconds=12, rate=40.0).remounted(1), 1.5),
        (lambda: rigs.arm(seconds=10, rate=400.0).remounted(2), 1.0),
        (lambda: rigs.pendulum(seconds=15, rate=50.0).remounted(3), 1.0),
        (lambda: rigs.walk(seconds=15).remounted(4), 1.0),
        (lambda: rigs.robot((Z, Y), seconds=40, rate=40.0), 2.0),
        (lambda: rigs.resting_arm((None,), rest=15, seconds=14, rate=40.0).remounted(5), 2.0),
    ],
    ids=["ball joint", "400 Hz", "pendulum", "walking", "slow robot", "long rests"],
)
def test_other_mechanisms_motions_and_mountings(make, limit):
    rig = make()
    assert errors(track(*rig[:3]).quaternions, rig.truth).mean() < limit


def test_a_tree_in_any_order_beside_a_lone_sensor():
    rig = rigs.arm((Y, None), seconds=10, rate=50.0, parents=[-1, 0, 0])
    order, parents = [2, 0, 1, 1], [1, -1, 1, -1]
    motion = track(rig.acc[:, order], rig.gyr[:, order], rig.rate, parents)
    assert errors(motion.quaternions, rig.truth[:, order], parents).mean(0).max() < 1.5
    assert tilt_errors(motion.quaternions[:, 3:], rig.truth[:, 1:]).mean() < 2
    assert motion.is_hinge.tolist() == [False, False, True, False]


def test_a_body_without_a_sensor_is_tracked_better_than_by_the_network_alone():
    rig = rigs.arm((Y, Z), seconds=15, rate=50.0)
    rig.acc[:, 1] = rig.gyr[:, 1] = np.nan
    offline, online, bare = (
        errors(track(*rig[:3], joint_axes=[0 * X, Y, Z], **mode).quaternions, rig.truth).mean()
        for mode in ({}, {"online": True}, {"method": "ring"})
    )
    assert offline < 4
    assert offline < online < bare


def test_rigid_sensors_need_neither_the_network_nor_jax():
    program = """
import sys
import numpy as np
from trax_ring import motion
acc, gyr = np.ones((50, 2, 3)), np.ones((50, 2, 3))
acc[:5, 1] = np.nan
motion.track(acc, gyr, 100)
motion.Tracker([-1, 0, 1], 100).steps(acc[:, [0, 1, 0]], gyr[:, [0, 1, 0]])
print("loaded:", "jax" in sys.modules)
"""
    assert "loaded: False" in processes.run("-c", program)


def test_named_weights_give_a_prior_on_every_joint(knee):
    motion = track(knee.acc[:40], knee.gyr[:40], 20, weights="rate")
    assert "not at 20 Hz" in motion.warnings[0]


def test_a_body_beyond_the_last_sensor_is_said_to_be_unknown(knee):
    acc = knee.acc[:100].copy()
    acc[:, 1] = np.nan
    motion = track(acc, knee.gyr[:100], knee.rate)
    assert "Body 1 has no sensor" in motion.warnings[0]
    assert (motion.uncertainty[:, 1] > 1).all()


def test_a_sensor_that_leans_from_the_given_axis_is_set_right(knee):
    lean = Rotation.from_rotvec(0.15 * X).as_matrix()
    motion = track(knee.acc @ lean, knee.gyr @ lean, knee.rate, joint_axes=[0 * Y, 3 * Y])
    in_sensor_frames = rigs.rotation(knee.truth.reshape(-1, 4)) * Rotation.from_matrix(lean)
    uncorrected = in_sensor_frames.as_quat(scalar_first=True).reshape(knee.truth.shape)
    assert (
        errors(motion.quaternions, knee.truth).mean() < 0.7 * errors(uncorrected, knee.truth).mean()
    )
    np.testing.assert_allclose(motion.hinge_axes[1], Y, atol=0.01)


def test_a_wrong_axis_is_overruled(knee):
    motion = track(*knee[:3], joint_axes=[0 * Y, Z])
    assert errors(motion.quaternions, knee.truth).mean() < 1
    assert "from the given one" in motion.warnings[0]


def test_a_sensor_that_is_a_sample_late(knee):
    acc, gyr = (np.stack([x[1:, 0], x[:-1, 1]], 1) for x in knee[:2])
    assert errors(track(acc, gyr, knee.rate).quaternions, knee.truth[1:]).mean() < 1


@both_modes
def test_holes_spoil_only_themselves(knee, online):
    acc, gyr = knee.acc.copy(), knee.gyr.copy()
    acc[0, 0, 1] = gyr[::37, 1, 2] = gyr[300:350, 1] = np.nan
    acc[200, 1], acc[210, 0], gyr[210, 0] = np.inf, 0, 0
    motion = track(acc, gyr, knee.rate, online=online)
    is_real = np.isfinite(acc + gyr).all(-1) & acc.any(-1)
    np.testing.assert_array_equal(np.isfinite(motion.quaternions).all(-1), is_real)
    late = is_real.all(1) & (np.arange(len(acc)) > 450)
    assert errors(motion.quaternions[late], knee.truth[late]).mean() < 2


@both_modes
@pytest.mark.parametrize("n_samples", [1, 2, 11])
def test_very_short_recordings(knee, online, n_samples):
    motion = track(knee.acc[:n_samples], knee.gyr[:n_samples], knee.rate, online=online)
    np.testing.assert_allclose(np.linalg.norm(motion.quaternions, axis=-1), np.ones((n_samples, 2)))
    assert np.isfinite(motion.uncertainty).all()


@pytest.mark.parametrize(
    ("acc_unit", "gyr_unit", "rate", "message"),
    [(9.81, 1, 50, "in m/s²"), (1, np.pi / 180, 50, "in rad/s")],
)
def test_implausible_input_is_warned_of(knee, acc_unit, gyr_unit, rate, message):
    motion = track(knee.acc[:40] / acc_unit, knee.gyr[:40] / gyr_unit, rate)
    assert message in motion.warnings[0]
    assert np.isfinite(motion.quaternions).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"acc": np.ones((9, 6))}, "shape"),
        ({"gyr": np.ones((8, 2, 3))}, "shape"),
        ({"acc": np.full((9, 2, 3), np.nan)}, "nothing to track"),
        ({"acc": np.ones((0, 2, 3)), "gyr": np.ones((0, 2, 3))}, "nothing to track"),
        ({"rate": 0.01}, "samples per second"),
        ({"rate": np.nan}, "samples per second"),
        ({"parents": [0, 1]}, "cycle"),
        ({"parents": [-1]}, "2 bodies"),
        ({"joint_axes": Y}, "2 rows"),
        ({"method": "best"}, "'fused' or 'ring'"),
        ({"low_pass": True}, "method='ring'"),
        ({"low_pass": True, "method": "ring", "online": True}, "online=False"),
        ({"zero_pose": 5.0}, "lasts 0.09 s"),
        ({"zero_pose": (0.05, 0.01)}, "within the recording"),
        ({"mag": np.ones((9, 3))}, "shape of acc"),
        ({"mag": np.ones((9, 2, 3)), "method": "ring"}, "no magnetometer"),
        ({"weights": "no such folder"}, "no weights"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    with pytest.raises(ValueError, match=message):
        track(**{"acc": np.ones((9, 2, 3)), "gyr": np.ones((9, 2, 3)), "rate": 100} | change)
