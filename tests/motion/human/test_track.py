import re

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.motion.human.conftest import LEGS, bumps, rms
from trax_ring.motion import human

KNEE = ["thigh_r", "shank_r"]


def other_side(name):
    return name[:-1] + {"l": "r", "r": "l"}[name[-1]] if name[-2] == "_" else name


def test_a_walk_gives_the_true_angles_and_mountings(clip, sensed, result):
    assert not result.doubts.keys() & result.angles.keys()
    start, end = (round(100 * float(s)) for s in re.findall(r"([\d.]+) s", result.assumptions[0]))
    assert end < 210 or start > 900
    assert len(result.angles) == 14
    for name, angle in result.angles.items():
        assert rms(angle, clip.angles[name]) < 2.5, name
        assert abs(np.degrees(angle[start:end].mean())) < 0.3, name
    for segment, rotation in zip(sensed.segments, sensed.rotations, strict=True):
        mounting = result.calibration.mountings[segment]
        assert abs(mounting.rotation @ rotation) > np.cos(np.radians(6) / 2), segment
        assert mounting.is_sure


def test_neither_the_mounting_nor_the_order_of_sensors_matters(sensed, result):
    turns, order = Rotation.random(7, rng=0).as_matrix(), [4, 0, 6, 2, 1, 5, 3]
    acc, gyr = (np.einsum("nij,tnj->tni", turns, x)[:, order] for x in sensed[:2])
    again = human.track(acc, gyr, sensed.rate, [LEGS[i] for i in order])
    assert max(rms(again.angles[name], angle) for name, angle in result.angles.items()) < 0.01


def test_a_mirrored_recording_swaps_left_and_right(sensed, result):
    names = [other_side(name) for name in LEGS]
    mirrored = human.track(sensed.acc * [1, -1, 1], sensed.gyr * [-1, 1, -1], sensed.rate, names)
    for name, angle in result.angles.items():
        sign = -1 if name == "pelvis_obliquity" else 1
        assert rms(sign * mirrored.angles[other_side(name)], angle) < 0.01, name
    assert list(mirrored.strides.side) == [other_side(f"_{s}")[1] for s in result.strides.side]
    np.testing.assert_allclose(mirrored.strides.length_m, result.strides.length_m, atol=1e-3)


def test_an_arm_is_tracked_with_a_separate_standing_pose():
    curves = {"shoulder_flexion_l": bumps(70), "elbow_flexion_l": bumps(80, 6, 1.0)}
    curves["wrist_flexion_l"] = bumps(40, 4, 1.5)
    clip = human.posed(curves | {"trunk_flexion": bumps(20)})
    sensed = clip.sensed(["torso", "upperarm_l", "forearm_l", "hand_l"])
    result = human.track(*sensed[:4], static=sensed.static)
    for name in ("elbow_flexion_l", "wrist_flexion_l", "shoulder_flexion_l"):
        assert rms(result.angles[name], curves[name]) < 5, name


def test_a_saved_calibration_serves_other_trials_and_live_use(clip, sensed, result, tmp_path):
    result.calibration.save(path := tmp_path / "person.json")
    acc, gyr, names = sensed.acc[150:500, [5, 4]], sensed.gyr[150:500, [5, 4]], KNEE[::-1]
    online = human.track(acc, gyr, 100, names, calibration=path, online=True)
    assert rms(online.angles["knee_flexion_r"], clip.angles["knee_flexion_r"][150:500]) < 3
    tracker = human.Tracker(names, 100, path)
    live = [tracker.step(*sample)["knee_flexion_r"] for sample in zip(acc, gyr, strict=True)]
    np.testing.assert_allclose(live, online.angles["knee_flexion_r"], atol=1e-5)


def test_an_unknown_sign_is_left_empty_until_forward_is_given():
    curve = bumps(4)
    sensed = human.posed({"hip_flexion_r": curve}).sensed(["pelvis", "thigh_r"], noise=0.1)
    result = human.track(*sensed[:4], standing=(0, 2))
    assert np.isnan(result.angles["hip_flexion_r"]).all()
    assert "--forward pelvis=" in result.warnings[0]
    ahead = Rotation.from_quat(sensed.rotations[:2], scalar_first=True).inv().apply([1, 0.3, 0])
    forward = dict(zip(sensed.segments, ahead, strict=True))
    told = human.track(*sensed[:4], standing=(0, 2), forward=forward)
    assert rms(told.angles["hip_flexion_r"], curve) < 1


def test_a_longer_rest_in_a_chair_is_not_taken_for_standing():
    squats = bumps(80, 3, 1.5)
    knee = np.concatenate([np.full(400, squats[275]), squats[275:], np.zeros(100)])
    curves = {"knee_flexion_r": knee, "ankle_dorsiflexion_r": 0.3 * knee}
    sensed = human.posed(curves, fixed="foot_r").sensed(KNEE)
    result = human.track(*sensed[:4])
    assert rms(result.angles["knee_flexion_r"], knee) < 3


def test_without_standing_there_are_strides_but_no_angles(sensed):
    result = human.track(sensed.acc[300:800, 5:], sensed.gyr[300:800, 5:], 100, LEGS[5:])
    assert np.isnan(result.angles["ankle_dorsiflexion_r"]).all()
    assert "static=" in result.warnings[0]
    np.testing.assert_allclose(result.strides.length_m, 1.3, atol=0.04)


def test_a_silent_sensor_is_absent_and_a_gap_is_empty(clip, sensed):
    acc = sensed.acc[:, 3:].copy()
    acc[:, 0] = acc[500:560, 2] = np.nan
    result = human.track(acc, sensed.gyr[:, 3:], 100, LEGS[3:])
    knee = result.angles["knee_flexion_r"]
    assert "foot_l" not in result.orientations
    assert np.isnan(knee[510:550]).all()
    assert rms(knee[650:], clip.angles["knee_flexion_r"][650:]) < 3


@pytest.mark.parametrize(
    ("names", "told"),
    [
        ({4: "shank_r", 5: "thigh_r"}, "right thigh and the right shank seem swapped"),
        (
            {1: "thigh_l", 2: "shank_r", 4: "thigh_r", 5: "shank_l"},
            "left shank moves with the right thigh",
        ),
        (dict(enumerate(map(other_side, LEGS))), "left and right limbs seem swapped"),
    ],
)
def test_swapped_sensors_are_noticed(sensed, names, told):
    acc, gyr = (x[:, list(names)] for x in sensed[:2])
    assert told in " ".join(human.track(acc, gyr, 100, list(names.values())).warnings)


def test_a_sensor_that_slips_round_the_thigh_is_noticed():
    clip = human.walk(14)
    slip = np.radians(40) * np.clip((np.arange(len(clip.positions)) - 1100) / 50, 0, 1)
    thigh = Rotation.from_quat(clip.orientations["thigh_r"], scalar_first=True)
    slipped = thigh * Rotation.from_rotvec(np.outer(slip, [0, 0, 1]))
    clip.quaternions[:, clip.segments.index("thigh_r")] = slipped.as_quat(scalar_first=True)
    (warning,) = human.track(*clip.sensed(KNEE)[:4]).warnings
    assert "the right thigh or the right shank seems to have slipped" in warning
    assert "about 11 s" in warning


@pytest.mark.parametrize(
    ("change", "told"),
    [
        ({"segments": ["thigh", "shank_r"]}, "'thigh' is no segment"),
        ({"segments": ["thigh_r", "Right thigh"]}, "Two sensors are on thigh_r"),
        ({"segments": ["thigh_r"]}, r"must have shape \[T, 1, 3\]"),
        ({"rate": 0}, "rate must be"),
        ({"standing": (3, 1)}, "a start and a later end"),
        ({"standing": (0, 1), "static": (1, 2)}, "only one of standing and static"),
        ({"static": (np.ones((5, 3, 3)),) * 2}, "In static"),
        ({"online": True}, "needs a calibration"),
        ({"forward": {"thigh_r": "up"}}, "must be like '-z'"),
        ({"forward": {"head": "x"}}, "forward names head"),
        ({"calibration": human.Calibration({})}, "does not know thigh_r"),
        ({"calibration": __file__}, "is no calibration"),
    ],
)
def test_bad_input_is_refused(sensed, change, told):
    arguments = {
        "acc": sensed.acc[:, 4:6],
        "gyr": sensed.gyr[:, 4:6],
        "rate": 100,
        "segments": KNEE,
    }
    with pytest.raises(ValueError, match=told):
        human.track(**arguments | change)


def test_a_clip_in_mid_walk_can_be_led_into_from_standing(clip, tmp_path):
    arrays = {"quat": clip.quaternions[300:700], "pos": clip.positions[300:700]}
    np.savez(tmp_path / "walk.npz", names=clip.segments, rate=100, **arrays)
    loaded = human.Clip.load(tmp_path / "walk.npz")
    led = loaded.from_standing()
    knee = led.angles["knee_flexion_r"]
    np.testing.assert_allclose(knee[:200], 0, atol=1e-9)
    np.testing.assert_allclose(knee[300:], loaded.angles["knee_flexion_r"][100:], atol=1e-9)
    assert rms(human.track(*led.sensed(KNEE)[:4]).angles["knee_flexion_r"], knee) < 2


def test_a_sideways_exercise_is_not_taken_for_flexion_in_silence():
    curve = bumps(-35)
    sensed = human.posed({"hip_adduction_r": curve}).sensed(["pelvis", *KNEE])
    assert "--forward pelvis=" in " ".join(human.track(*sensed[:4]).warnings)
    ahead = Rotation.from_quat(sensed.rotations, scalar_first=True).inv().apply([1, 0, 0])
    told = human.track(*sensed[:4], forward=dict(zip(sensed.segments, ahead, strict=True)))
    assert not told.warnings
    assert rms(told.angles["hip_adduction_r"], curve) < 2
