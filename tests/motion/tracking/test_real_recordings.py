import numpy as np
import pytest
import vqf
from scipy.stats import spearmanr

from tests.motion.tracking import rigs
from trax_ring.motion.formats import read_recording
from trax_ring.motion.tracking import rotations as rot
from trax_ring.motion.tracking import track


def load(shared, name, bodies, seconds):
    with np.load(shared / "data/motion" / name) as data:
        rate = float(data["rate"])
        acc, gyr, truth = (data[k][: round(seconds * rate), bodies] for k in ("acc", "gyr", "quat"))
    return rigs.Rig(acc.astype(float), gyr.astype(float), rate, truth)


def test_a_ball_joint_however_the_sensors_are_mounted(shared):
    rig = load(shared, "diodem/trial2_rigid_40hz.npz", [0, 1], 30)
    motion, turned = track(*rig[:3]), rig.remounted(0)
    errors = rigs.errors(motion.quaternions, rig.truth)[:, 0]
    assert errors.mean() < 1.5
    assert not motion.is_hinge[1]
    turned_errors = rigs.errors(track(*turned[:3]).quaternions, turned.truth)
    assert turned_errors.mean() == pytest.approx(errors.mean(), abs=0.2)

    assert spearmanr(errors, motion.uncertainty[:, 1]).statistic > 0.3
    stated = np.degrees(motion.uncertainty[:, 1])
    assert np.mean(errors < 2 * stated) > 0.9
    assert stated.mean() < 4

    peer = vqf.offlineVQF(rig.gyr[:, 0].copy(), rig.acc[:, 0].copy(), None, 1 / rig.rate)["quat6D"]
    ours, theirs = (rigs.tilt_errors(q, rig.truth) for q in (motion.quaternions, peer[:, None]))
    assert ours.mean() < theirs.mean() + 0.2


def legs(shared, name):
    with np.load(shared / f"data/human/legs/{name}.npz") as data:
        return data["acc"], data["gyr"], float(data["rate"]), data["parents"]


def test_five_seconds_of_a_knee_are_not_turned_round(shared):
    acc, gyr, rate, _ = legs(shared, "camargo_cw_slow_05")
    whole = track(acc[:, :2], gyr[:, :2], rate).quaternions[1500:2500]
    part = acc[1500:2500, :2], gyr[1500:2500, :2], rate
    assert rigs.errors(track(*part).quaternions, whole).mean() < 3
    live = track(*part, online=True)
    off = rigs.errors(live.quaternions, whole)[:, 0]
    assert np.mean(off < 2 * np.degrees(live.uncertainty[:, 1])) > 0.9
    assert off[-200:].mean() < 5


def test_a_jump_in_the_first_second_of_a_walk(shared):
    acc, gyr, rate, _ = legs(shared, "camargo_cw_normal_01")
    motion, clean = track(acc, gyr, rate), track(acc[200:], gyr[200:], rate)
    assert (
        np.degrees(np.nanmax(motion.joint_angles[:, 1]) - np.nanmin(motion.joint_angles[:, 1])) < 85
    )
    assert rigs.errors(motion.quaternions[200:], clean.quaternions).mean(0).max() < 1


def test_five_lunges_with_one_mounting_have_the_same_signs(shared):
    axes = np.array([track(*legs(shared, f"phan_lunge_{i}")).hinge_axes for i in range(1, 6)])
    assert (np.vecdot(axes, axes[0])[:, 2:] > 0).all()


def test_a_real_knee(shared):
    folder = shared / "data/vendor/movella_dot/knee_tracking1"
    recording = read_recording([folder / "femur.csv", folder / "tibia.csv"])
    motion = track(recording.acc, recording.gyr, recording.rate)
    assert motion.is_hinge[1]
    flexion = np.degrees(motion.joint_angles[:, 1])
    assert 105 < np.ptp(flexion) < 130
    assert np.abs(flexion).max() > 90
    assert np.abs(np.diff(flexion)).max() < 15


@pytest.mark.parametrize(("low_pass", "key"), [(False, "raw"), (True, "wrapped")])
def test_the_bare_network_is_imt_rings(shared, low_pass, key):
    with np.load(shared / "golden/ring/chain2_100hz.npz") as golden:
        (acc, gyr, axes), expected = np.split(golden["X"], 3, -1), golden[key]
    motion = track(acc, gyr, 100, joint_axes=axes[0], method="ring", low_pass=low_pass)
    expected[:, 0, 1:] *= -1  # imt-ring's root is world to body.
    found, expected = (rigs.rotation(q.reshape(-1, 4)) for q in (motion.relative, expected))
    assert found.approx_equal(expected, atol=0.1, degrees=True).all()


@pytest.mark.parametrize("online", [False, True])
def test_a_foot_that_lost_packets_is_level_at_rest(shared, online):
    with np.load(shared / "data/gait/walks/ipol_7-2.npz") as data:
        acc, gyr = data["acc"][:, 1:2], data["gyr"][:, 1:2]
    motion, resting = track(acc, gyr, 100.0, online=online), slice(3000, 3500)
    up = np.nanmean(rot.rotate(motion.quaternions, acc)[resting, 0], 0)
    lean = np.arccos(rot.unit(up)[2])
    assert lean < min(np.radians(1.5), 2 * np.nanmin(motion.uncertainty[resting]))
