import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.motion.human import files
from tests.motion.human.conftest import rms
from trax_ring import cli
from trax_ring.motion import human
from trax_ring.motion.human import training
from trax_ring.motion.human.orienting import Samples
from trax_ring.motion.human.thighs import frames
from trax_ring.motion.human.thighs.estimator import Estimator
from trax_ring.motion.human.training import sequences

SPARSE = ("pelvis", "shank_l", "foot_l", "shank_r", "foot_r")


def person(move, seed, *args, **kwargs):
    rng = np.random.default_rng(seed)
    return move(training.Body.random(rng), 8, rng, *args, **kwargs)


def tracked(clip, segments=SPARSE):
    sensed = clip.sensed(segments)
    return human.track(*sensed[:4], static=sensed.static)


def covered(result, clip, name):
    return np.mean(np.abs(result.angles[name] - clip.angles[name]) < result.inferred[name])


@pytest.fixture(scope="module")
def sparse(clip):
    return clip.sensed(SPARSE, seed=2)


@pytest.fixture(scope="module")
def inferred(sparse):
    return human.track(*sparse[:4])


@given(st.floats(20, 400), st.lists(st.integers(1, 199), unique=True, max_size=5))
def test_frames_are_means_however_the_samples_are_cut(rate, cuts):
    ramp, framer = np.arange(200)[:, None] / rate, frames.Framer(rate)
    found = np.concatenate([framer.push(piece) for piece in np.split(ramp, sorted(cuts))])
    assert len(found) == int(199 / rate * 25 + 1e-9)
    np.testing.assert_allclose(found[:, 0], (np.arange(len(found)) + 0.5) / 25, atol=4 / rate**2)


def test_the_geometry_alone_mends_a_wrong_guess():
    clip = person(training.gait, 0)
    sensed = clip.sensed(noise=0)
    samples = Samples(sensed.segments, *sensed[:3]).turned(sensed.rotations)
    sequence = sequences.measured(samples, clip.quaternions, clip.quaternions)
    true = sequence.targets[..., frames.KNEE].T
    guess = 0.5 * (true + true.mean())  # It bends half as much.
    mended = Estimator(2).correct(frames.by_leg(sequence.frames), guess, 0 * guess + 0.3, True)
    assert rms(mended, true) < 0.7 * rms(guess, true)


def test_a_walk_gives_hips_and_knees_and_marks_them(clip, inferred):
    assert not inferred.doubts.keys() & inferred.angles.keys()
    kinds = "hip_flexion", "hip_adduction", "hip_rotation", "knee_flexion"
    assert set(inferred.inferred) == {f"{kind}_{side}" for kind in kinds for side in "lr"}
    for name in inferred.inferred:
        assert rms(inferred.angles[name], clip.angles[name]) < 8, name
        assert covered(inferred, clip, name) > 0.9, name


def test_a_thigh_with_a_sensor_is_measured(clip):
    result = tracked(clip, (*SPARSE, "thigh_l"))
    assert {name[-1] for name in result.inferred} == {"r"}
    assert rms(result.angles["knee_flexion_l"], clip.angles["knee_flexion_l"]) < 2.5


@pytest.mark.parametrize("kind", ["lunge", "squat"])
def test_an_exercise_is_followed(kind):
    clip = person(training.exercise, 1, kind)
    result = tracked(clip)
    for name in ("knee_flexion_l", "knee_flexion_r", "hip_flexion_l", "hip_flexion_r"):
        assert rms(result.angles[name], clip.angles[name]) < 12, name


@pytest.mark.parametrize("impairment", [{"stiffness": (0.6, 0.6)}, {"crouch": 30}], ids=str)
def test_the_bound_holds_an_impaired_knee(impairment):
    clip = person(training.gait, 2, **impairment)
    assert covered(tracked(clip), clip, "knee_flexion_r") > 0.9


def test_sitting_is_not_taken_for_standing_unnoticed():
    clip = person(training.exercise, 3, "sit to stand")
    seated = np.argmax(clip.angles["knee_flexion_l"][50:-50]) / clip.rate + 0.5
    result = human.track(*clip.sensed(SPARSE)[:4], standing=(seated - 0.2, seated + 0.2))
    assert any("seems to sit" in warning for warning in result.warnings)


def test_a_mirrored_recording_swaps_left_and_right(sparse, inferred):
    names = [SPARSE[i] for i in (0, 3, 4, 1, 2)]
    mirrored = human.track(sparse.acc * [1, -1, 1], sparse.gyr * [-1, 1, -1], 100, names)
    for kind in ("knee_flexion", "hip_flexion", "hip_rotation"):
        assert rms(mirrored.angles[f"{kind}_l"], inferred.angles[f"{kind}_r"]) < 0.01


def test_live_angles_use_no_later_sample(clip, sparse, inferred):
    acc, gyr, calibration = sparse.acc.copy(), sparse.gyr, inferred.calibration
    acc[300:304, 1] = np.nan
    online = human.track(acc, gyr, 100, SPARSE, calibration=calibration, online=True)
    tracker, name = human.Tracker(SPARSE, 100, calibration), "knee_flexion_l"
    live = [(tracker.step(acc[t], gyr[t])[name], tracker.inferred[name]) for t in range(280)]
    expected = np.stack([online.angles[name], online.inferred[name]], 1)
    np.testing.assert_allclose(live, expected[:280], atol=1e-4)
    packets = [tracker.steps(acc[t : t + 5], gyr[t : t + 5])[name] for t in range(280, 300, 5)]
    np.testing.assert_allclose(np.concatenate(packets), expected[280:300, 0], atol=1e-4)
    assert rms(online.angles[name][400:], clip.angles[name][400:]) < 9


def test_every_file_of_the_command_marks_what_is_inferred(sparse, tmp_path):
    files.write(tmp_path / "walk", sparse.acc, sparse.gyr, SPARSE)
    out = tmp_path / "out"
    assert cli.main(["gait", str(tmp_path / "walk"), "--align=rows", "-o", str(out)]) == 0
    assert "knee_flexion_l" in pd.read_csv(out / "summary.csv").inferred[0]
    columns = list(pd.read_csv(next(out.rglob("angles.csv"))))
    assert "knee_flexion_l_inferred_bound_deg" in columns
    assert "ankle_dorsiflexion_l_inferred_bound_deg" not in columns
    assert "\ninferred=hip_flexion_l," in next(out.rglob("angles.mot")).read_text()
    assert "Knee flexion (inferred)" in next(out.rglob("report.html")).read_text(encoding="utf-8")


def test_fine_tuning_starts_from_the_shipped_weights(sensed, sparse, inferred, tmp_path):
    files.write(tmp_path / "walk", sensed.acc, sensed.gyr, sensed.segments)
    lines = f"thigh_inputs.recordings = '{tmp_path / 'walk'}'", "steps = 3", "train.eval_steps = 0"
    options = ["--config_file", "thighs_finetune.gin", "--output_dir", str(tmp_path / "run")]
    options += [f"--config={line}" for line in (*lines, "train.n_devices = 1")]
    assert cli.main(["train", *options]) == 0
    tuned = human.track(*sparse[:4], calibration=inferred.calibration, weights=tmp_path / "run")
    assert 0.01 < rms(tuned.angles["knee_flexion_l"], inferred.angles["knee_flexion_l"]) < 3


def test_what_cannot_serve_is_refused_with_the_cause(sparse, tmp_path):
    with pytest.raises(ValueError, match="no weights at"):
        human.track(*sparse[:4], weights=tmp_path)
    with pytest.raises(ValueError, match="no folder with motion clips"):
        training.thigh_inputs(clips=tmp_path)
    files.write(tmp_path / "walk", sparse.acc, sparse.gyr, SPARSE)
    with pytest.raises(ValueError, match="needs sensors on a thigh and its shank"):
        training.thigh_inputs(recordings=tmp_path / "walk", reading={"align": "rows"})
