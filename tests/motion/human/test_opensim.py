"""The motion file, against the Rajagopal model's joints as SciPy builds them."""

from types import SimpleNamespace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.motion.human.files import read_mot
from trax_ring.motion import human

N = 300
TO_OURS = Rotation.from_euler("x", 90, degrees=True)  # The model's y is up, and its z is right.
HIP = {"hip_flexion": (-30, 120), "hip_adduction": (-50, 30), "hip_rotation": (-40, 40)}
ARM = {"arm_flex": (-90, 90), "arm_add": (-120, 90), "arm_rot": (-90, 90)}
BACK = dict.fromkeys(["lumbar_extension", "lumbar_bending", "lumbar_rotation"], (-89, 89))
JOINTS = [("pelvis", "torso", "", BACK)] + [
    (parent, child + side, side, ranges)
    for parent, child, ranges in (("pelvis", "thigh", HIP), ("torso", "upperarm", ARM))
    for side in ("_l", "_r")
]


def turn(degrees, side=""):
    mirror = [1, -1, -1] if side == "_l" else 1
    own = Rotation.from_euler("ZXY", np.multiply(degrees, mirror), degrees=True)
    return TO_OURS * own * TO_OURS.inv()


def written(folder, angles):
    time = np.arange(len(next(iter(angles.values())))) / 100
    human.write_mot(folder / "a.mot", SimpleNamespace(angles=angles, time=time, inferred={}))
    return read_mot(folder / "a.mot"), (folder / "a.mot").read_text()


@pytest.mark.parametrize("seed", range(3))
def test_any_pose_that_the_model_can_take_is_rebuilt_from_the_file(seed, tmp_path):
    rng = np.random.default_rng(seed)
    heading = Rotation.from_euler("z", rng.uniform(-3, 3, (N, 1)))
    frames = {"pelvis": heading * turn(rng.uniform(-89, 89, (N, 3)) * [1, 1, 0])}
    for parent, child, side, ranges in JOINTS:
        degrees = rng.uniform(*np.transpose(list(ranges.values())), (N, 3))
        frames[child] = frames[parent] * turn(degrees, side)
    quaternions = {name: frame.as_quat(scalar_first=True) for name, frame in frames.items()}
    mot, text = written(tmp_path, human.joint_angles(quaternions))

    assert "clamped" not in text
    pelvis = turn(np.column_stack([mot.pelvis_tilt, mot.pelvis_list, np.zeros(N)]))
    found, true = (frame.inv().apply([0, 0, 1]) for frame in (pelvis, frames["pelvis"]))
    np.testing.assert_allclose(found, true, atol=1e-4)
    for parent, child, side, ranges in JOINTS:
        rebuilt = frames[parent] * turn(mot[[name + side for name in ranges]].to_numpy(), side)
        assert (rebuilt.inv() * frames[child]).magnitude().max() < 1e-4


def test_what_the_model_cannot_reach_is_clamped_and_named(tmp_path):
    degrees = {
        "pelvis_tilt": [0, 80, 110],
        "pelvis_obliquity": [0, 0, 0],
        "knee_flexion_l": [-0.5, 60, 100],
        "elbow_pronation_r": [-100, -30, 40],
    }
    mot, text = written(tmp_path, {name: np.radians(x) for name, x in degrees.items()})
    expected = [[0, -80, -90], [0, 0, 0], [0, 60, 100], [0, 60, 90]]
    np.testing.assert_array_equal(mot.to_numpy().T[1:], expected)
    assert "\nclamped=pelvis_tilt,pro_sup_r\n" in text


def test_gaps_and_unknown_angles_are_left_out(tmp_path):
    angles = {"knee_flexion_l": np.array([0.1, np.nan, 0.2]), "knee_flexion_r": np.full(3, np.nan)}
    mot, text = written(tmp_path, angles)
    assert mot.to_dict("list") == {"time": [0, 0.02], "knee_angle_l": [5.73, 11.459]}
    assert "\nnRows=2\nnColumns=2\n" in text
