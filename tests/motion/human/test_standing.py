"""Sitting is not taken for standing."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from tests.motion.human.conftest import rms
from trax_ring.motion import human
from trax_ring.motion.human import posture, standing, training
from trax_ring.motion.human.orienting import Poses, Samples
from trax_ring.motion.tracking import rotations as rot


def up_and_go(recline, rest=0.0, seconds=1.2):
    """A pelvis that sits so far tilted back, rises, stands for `rest` s, walks and sits again."""
    walk = human.walk(4)
    rows = np.r_[[0] * 400, np.arange(200 - round(100 * rest), 730), [730] * 400]
    time = np.arange(len(rows)) / 100
    up = np.clip((np.minimum(time, time[::-1]) - 4) / seconds + 1, 0, 1)
    seated = np.cos(np.pi / 2 * up) ** 2
    tilt = np.radians(35 * np.sin(np.pi * up) ** 2 - recline * seated)
    turns = rot.multiply(walk.quaternions[rows, 0], rot.exp(np.outer(tilt, [0, 1, 0])))
    places = walk.positions[rows, 0] - np.outer(seated, [0.3, 0, 0.35])
    return human.Clip(("pelvis",), turns[:, None], places[:, None], 100.0)


def tracked(clip, segments=None, **options):
    """With forward named, so that only the zero is in question."""
    sensed = clip.sensed(segments)
    ahead = Rotation.from_quat(sensed.rotations, scalar_first=True).inv().apply([1, 0, 0])
    forward = dict(zip(sensed.segments, ahead, strict=True))
    return human.track(*sensed[:4], forward=forward, **options)


def kinds(result, figure):
    return [finding.kind for finding in result.doubts.get(figure, ())]


def exercise(kind, seed=0):
    rng = np.random.default_rng(seed)
    return training.exercise(training.Body.random(rng), 12, rng, kind)


@pytest.mark.parametrize("recline", [0, 33])
def test_an_up_and_go_with_only_seated_pauses_has_no_angles(recline):
    result = tracked(up_and_go(recline))
    assert np.isnan(result.angles["pelvis_tilt"]).all()
    assert kinds(result, "pelvis_tilt") == ["no standing"]


def test_a_short_stand_is_preferred_to_a_long_sit():
    clip = up_and_go(20, rest=1.2)
    result = tracked(clip)
    assert "pelvis_tilt" not in result.doubts
    assert rms(result.angles["pelvis_tilt"], clip.angles["pelvis_tilt"]) < 2


def test_seated_seconds_that_are_named_as_standing_are_noticed():
    assert kinds(tracked(up_and_go(33), standing=(0, 2)), "pelvis_tilt") == ["seated"]


@pytest.mark.parametrize("seed", range(12))
def test_the_votes_tell_sitting_from_standing_for_any_mounting_chair_and_pace(seed):
    rng = np.random.default_rng(seed)
    clip = up_and_go(rng.uniform(-10, 40), rest=1.5, seconds=rng.uniform(0.8, 2.5))
    sensed = clip.sensed(seed=seed, noise=2)
    samples = Samples(sensed.segments, *sensed[:3])
    poses = Poses(sensed.quaternions, np.zeros(1), np.full((1, 2, 3), np.nan), ())
    pauses, heights = standing.pauses(samples), clip.positions[:, 0, 2]
    stands = [heights[pause].mean() > heights[0] + 0.2 for pause in pauses]
    assert sorted(stands) == [False, False, True]
    assert list(np.sign(posture.evidence(pauses, samples, poses))) == [2 * s - 1 for s in stands]


@pytest.mark.parametrize("n_samples", [1, 2, 60])
def test_a_recording_too_short_for_evidence_is_tracked(sensed, n_samples):
    acc, gyr = sensed.acc[:n_samples, :2], sensed.gyr[:n_samples, :2]
    result = human.track(acc, gyr, 100, sensed.segments[:2], standing=(0, n_samples / 100))
    assert kinds(result, "hip_flexion_l") == ["forward unknown"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "segments", [["pelvis", "shank_l", "shank_r"], ["shank_r", "foot_r"]], ids="+".join
)
def test_sitting_only_flags_every_angle(segments):
    result = tracked(exercise("seated knee extension"), segments)
    assert result.angles
    for name in result.angles:
        assert "standing unproven" in kinds(result, name), name


def test_a_thigh_that_never_hangs_gives_no_angle_in_silence():
    result = human.track(*exercise("seated knee extension").sensed(["thigh_r", "shank_r"])[:4])
    is_empty = np.isnan(result.angles["knee_flexion_r"]).all()
    assert is_empty or "standing unproven" in kinds(result, "knee_flexion_r")


@pytest.mark.slow
def test_a_thigh_shows_standing_between_squats():
    assert not tracked(exercise("squat"), ["thigh_r", "shank_r"]).warnings


@pytest.mark.parametrize("name", ["14_31", "14_32"])
def test_a_captured_person_who_rests_only_on_a_seat_has_no_angles(shared, name):
    result = tracked(human.Clip.load(shared / f"data/human/mocap/{name}.npz"), ["pelvis"])
    assert kinds(result, "pelvis_tilt") == ["no standing"]


@pytest.mark.slow
def test_in_daily_tasks_the_long_sits_are_passed_over(shared):
    data = dict(np.load(shared / "data/gait/lumbar/mobilised_HA002_Test11_Trial1.npz"))
    result = human.track(data["acc"], data["gyr"], 100, ["lumbar"])
    (pause,) = (finding.numbers for finding in result.findings if finding.kind == "standing")
    assert any(start < pause["start"] < end for start, end in data["indip_bouts"][:, :2])


@pytest.mark.slow
def test_a_walk_with_feet_and_a_lumbar_sensor_has_no_warning_on_gait(shared):
    data = dict(np.load(shared / "data/gait/walks/ipol_1-1.npz"))
    result = human.track(data["acc"], data["gyr"], 100, ["lumbar", "foot_l", "foot_r"])
    assert result.gait
    assert set(result.doubts) <= {"pelvis_tilt", "pelvis_obliquity"}
    assert all(finding.figures or finding.is_assumption for finding in result.findings)
