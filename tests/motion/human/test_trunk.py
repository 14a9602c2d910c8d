"""Strides, turns and transitions from one sensor on the lower back."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.ndimage import gaussian_filter1d
from scipy.spatial.transform import Rotation

from trax_ring import motion
from trax_ring.motion import human
from trax_ring.motion.human import movements, trunk
from trax_ring.motion.tracking import rotations as rot

HEIGHT = 1.75


def pelvis(clip):
    i = clip.segments.index("pelvis")
    return human.Clip(("pelvis",), clip.quaternions[:, [i]], clip.positions[:, [i]], clip.rate)


def moved(places, tilt=0.0, heading=0.0, roll=0.0):
    """A pelvis at 100 Hz that goes through these places, with these angles in rad."""
    angles = np.transpose(np.broadcast_arrays(heading, tilt, roll, places[:, 0])[:3])
    turns = Rotation.from_euler("ZYX", angles).as_quat(scalar_first=True)
    return human.Clip(("pelvis",), turns[:, None], places[:, None], 100.0)


def samples(clip, seed=0):
    sensed = clip.sensed(["pelvis"], seed=seed)
    return sensed.acc[:, 0], sensed.gyr[:, 0], sensed.quaternions[:, 0]


def analysed(clip, seed=0):
    return trunk.analyse(*samples(clip, seed), clip.rate, HEIGHT)


def eased(time, start, seconds):
    return np.sin(np.pi / 2 * np.clip((time - start) / seconds, 0, 1)) ** 2


def seat(time, starts, seconds):
    """The height and the tilt of a seated person who stands up and sits down in turn."""
    up = sum((-1) ** i * eased(time, start, seconds) for i, start in enumerate(starts))
    bows = sum(np.sin(np.pi * np.clip((time - start) / seconds, 0, 1)) ** 2 for start in starts)
    return 0.4 * up, 0.6 * bows - 0.2 * (1 - up)


def assert_contacts(strides, durations):
    """The right foot lands first. The soft first and last steps may be missed."""
    true = 2 + np.cumsum(durations)
    found = strides[strides.contact_s.between(true[1] - 0.25, true[-1] + 0.2)]
    assert "".join(found.side) == ("rl" * len(true))[1 : len(true)]
    np.testing.assert_allclose(found.contact_s, true[1:], atol=0.2)


@pytest.fixture(scope="module")
def walk():
    return pelvis(human.walk(8))


@pytest.fixture(scope="module")
def strides(walk):
    return analysed(walk).strides


def test_a_walk_has_its_contacts_and_lengths(strides):
    assert_contacts(strides, [0.55] * 16)
    assert strides.previous_contact_s.isna().tolist() == [True] * 2 + [False] * (len(strides) - 2)
    assert strides[["start_s", "end_s"]].notna().all(axis=None)
    assert strides.length_m.median() == pytest.approx(1.3, rel=0.2)
    assert set(strides.activity) == {"walking"}
    assert set(strides.doubt) == {""}


def test_without_a_height_there_are_no_lengths(walk, strides):
    found = trunk.analyse(*samples(walk), 100.0, None).strides
    pd.testing.assert_frame_equal(found, strides.assign(length_m=np.nan))


@settings(max_examples=3)
@given(st.integers(0, 1000))
def test_the_mounting_and_the_heading_change_nothing(walk, strides, seed):
    rng, (acc, gyr, quaternions) = np.random.default_rng(seed), samples(walk)
    mounting, heading = rot.unit(rng.normal(size=4)), rot.exp(rng.uniform(-3, 3) * rot.UP)
    turned = rot.multiply(heading, rot.multiply(quaternions, rot.inverse(mounting)))
    found = trunk.analyse(rot.rotate(mounting, acc), rot.rotate(mounting, gyr), turned, 100, HEIGHT)
    pd.testing.assert_frame_equal(found.strides, strides, atol=1e-3)


@pytest.mark.slow
@pytest.mark.parametrize("rate", [25.0, 400.0])
def test_any_rate_will_do(rate):
    assert_contacts(analysed(pelvis(human.walk(4, rate=rate))).strides, [0.55] * 8)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("length", "duration", "asymmetry"), [(0.65, 0.55, -0.1), (0.3, 0.9, 0.25), (0.2, 0.5, 0.1)]
)
def test_uneven_steps_stay_uneven(length, duration, asymmetry):
    rng = np.random.default_rng(0)
    durations = duration * (1 + np.tile([-0.5, 0.5], 15) * asymmetry + rng.normal(0, 0.04, 30))
    found = analysed(pelvis(movements.steps([length] * 30, durations))).strides
    assert_contacts(found, durations)

    def figures(steps):
        right, left = np.reshape(steps, (-1, 2)).T
        return left.mean() / right.mean() - 1, left.std() + right.std()

    first = found.contact_s.searchsorted(2 + durations[:4].sum() - 0.25)
    steps = np.diff(found.contact_s[first : first + 23])
    assert figures(steps) == pytest.approx(figures(durations[4:26]), rel=0.2)


def test_running_is_told_from_walking():
    beat = 2 * np.pi * 1.4 * np.arange(0, 10, 0.01)  # The left foot is loaded most at 0.
    places = np.c_[0.3 * beat - 0.008 * np.sin(2 * beat), 0 * beat, -0.035 * np.cos(2 * beat)]
    found = analysed(moved(places, 0.1, 0.08 * np.cos(beat), 0.08 * np.sin(beat + 0.4))).strides
    assert len(found) >= 26
    assert set(found.activity) == {"running"}
    assert found.length_m.isna().all()
    assert ((np.cos(2 * np.pi * 1.4 * (found.contact_s + 0.1)) > 0) == (found.side == "l")).all()


def test_a_gap_flags_only_its_strides(walk, strides):
    lost = samples(walk)
    for values in lost:
        values[655:675] = np.nan
    found = trunk.analyse(*lost, 100.0, HEIGHT).strides
    assert_contacts(found, [0.55] * 16)
    is_hit = (found.start_s < 6.75) & (found.end_s > 6.55)
    assert found.doubt.tolist() == np.where(is_hit, "gap", "").tolist()
    assert found.length_m.isna().tolist() == is_hit.tolist()
    np.testing.assert_allclose(found.length_m[~is_hit], strides.length_m[~is_hit], atol=0.1)


def test_nothing_happens_in_a_long_gap():
    time = np.arange(0, 30, 0.01)
    lost = samples(moved(np.zeros((len(time), 3)), heading=0.2 * np.sin(2 * np.pi * time)))
    for values in lost:
        values[500:2500] = np.nan
    assert all(table.empty for table in trunk.analyse(*lost, 100.0, HEIGHT))


def test_a_jump_in_the_tracked_tilt_leaves_the_lengths_alone(walk, strides):
    acc, gyr, quaternions = samples(walk)
    slip = np.outer(eased(np.arange(len(acc)) / 100, 6, 0.3), [0, 0.05, 0])
    found = trunk.analyse(acc, gyr, rot.multiply(rot.exp(slip), quaternions), 100.0, HEIGHT)
    np.testing.assert_allclose(found.strides.length_m, strides.length_m, atol=0.03)


@pytest.mark.parametrize(("n_samples", "fill"), [(0, 1), (1, 1), (50, 1), (300, 1), (300, np.nan)])
def test_nothing_gives_empty_tables_of_the_same_types(strides, n_samples, fill):
    ones = np.full((n_samples, 1), fill)
    found = trunk.analyse(ones * [0, 0, 9.81], ones * [0, 0, 0], ones * rot.IDENTITY, 100.0, HEIGHT)
    for table, nothing in zip(found, trunk.NOTHING, strict=True):
        pd.testing.assert_frame_equal(table, nothing)
    assert found.strides.dtypes.equals(strides.dtypes)
    assert trunk.timed_tests(found.transitions, found.turns, found.strides).empty


@pytest.mark.parametrize("kind", ["car", "rocking chair", "bicycle", "squats", "bows"])
def test_other_movements_give_no_steps_and_no_transitions(kind):
    time, rng = np.arange(0, 40, 0.01), np.random.default_rng(0)
    beat, dips = 2 * np.pi * time, np.sin(np.pi * time / 2.5) ** 2
    road = gaussian_filter1d(rng.normal(size=(len(time), 3)), 12, axis=0)
    pedals = np.c_[5 * time, 0.008 * np.sin(1.3 * beat), 0.003 * np.sin(2.6 * beat)]
    clip = {
        "car": moved(0.1 * road, 0.04 * road[:, 0], np.sin(time / 4), 0.04 * road[:, 1]),
        "rocking chair": moved(np.outer(np.sin(0.6 * beat), [0.08, 0, 0]), np.sin(0.6 * beat) / 6),
        "bicycle": moved(pedals, 0.5, 0.04 * np.cos(1.3 * beat), 0.04 * np.sin(1.3 * beat)),
        "squats": moved(np.outer(dips, [-0.15, 0, -0.4]), 0.5 * dips),
        "bows": moved(np.outer(dips, [-0.1, 0, -0.05]), 1.2 * dips),
    }[kind]
    found = analysed(clip)
    assert found.strides.empty
    assert found.transitions.empty


@pytest.mark.parametrize(("seconds", "pause"), [(0.7, 0.0), (2.5, 1.0)])
def test_five_sit_to_stands_are_timed(seconds, pause):
    starts = 2 + (seconds + pause) * np.arange(10)
    time = np.arange(0, starts[-1] + seconds + 2, 0.01)
    heights, tilt = seat(time, starts, seconds)
    found = analysed(moved(np.outer(heights, [0.8, 0, 1]), tilt))
    assert found.strides.empty
    np.testing.assert_allclose(found.transitions.rise_m, [0.4, -0.4] * 5, atol=0.06)
    total, *phases = trunk.timed_tests(found.transitions, found.turns, found.strides).itertuples()
    assert (total.test, total.number, total.phase) == ("sit_to_stands", 1, "total")
    assert total.duration_s == pytest.approx(starts[-1] + seconds - 2, abs=0.25)
    names = [f"{name}_{i}" for i in range(1, 6) for name in ("stand_up", "sit_down")]
    assert [phase.phase for phase in phases] == names
    np.testing.assert_allclose([phase.start_s for phase in phases], starts, atol=0.15)


def up_and_go(length, duration, way=1):
    """The clip, and the times at which its phases start and the last one ends."""
    n_steps, slowness = round(6.5 / length), duration / 0.55
    clip = pelvis(movements.steps([length] * n_steps, [duration] * n_steps))
    margins = (200, 400), (0, 0)
    places, turns = (np.pad(x[:, 0], margins, "edge") for x in (clip.positions, clip.quaternions))
    time, stop = np.arange(len(places)) / 100, 4 + (n_steps + 1) * duration
    rising, turning = 1.4 * slowness, 1.8 * slowness
    first, second = (4 + stop - turning) / 2, stop - 0.7 * turning
    heading = np.pi * (eased(time, first, turning) + way * eased(time, second, turning))
    heights, tilt = seat(time, [4.2 - rising, stop], rising)
    facing = rot.exp(np.outer(heading, rot.UP))
    places = np.cumsum(rot.rotate(facing, np.gradient(places, axis=0)), axis=0)
    places[:, 2] += heights
    turns = rot.multiply(facing, rot.multiply(turns, rot.exp(np.outer(tilt, [0, 1, 0]))))
    times = [4.2 - rising, 4.2, first, first + turning, second, stop, stop + rising]
    return human.Clip(("pelvis",), turns[:, None], places[:, None], 100.0), times


@pytest.mark.parametrize(("length", "duration", "way"), [(0.6, 0.55, 1), (0.3, 0.8, -1)])
def test_an_up_and_go_has_its_phases(length, duration, way):
    clip, times = up_and_go(length, duration, way)
    found = analysed(clip)
    np.testing.assert_allclose(found.turns.angle_rad, [np.pi, way * np.pi], atol=0.3)
    tests = trunk.timed_tests(found.transitions, found.turns, found.strides)
    assert set(tests.test) == {"timed_up_and_go"}
    assert " ".join(tests.phase) == "total stand_up walk_out turn walk_back turn_to_sit sit_down"
    assert tests.duration_s[0] == pytest.approx(times[-1] - times[0], abs=0.3)
    np.testing.assert_allclose(tests.start_s[1:], times[:-1], atol=0.4)
    assert trunk.timed_tests(found.transitions, found.turns[1:], found.strides).empty


@pytest.mark.slow
def test_an_up_and_go_is_timed_from_the_raw_samples():
    clip, times = up_and_go(0.5, 0.6)
    tests = human.track(*clip.sensed(["pelvis"])[:4], height=HEIGHT).tests
    assert tests.duration_s[0] == pytest.approx(times[-1] - times[0], abs=0.3)


def tracked(recording):
    acc, gyr, rate = recording["acc"][:, :1], recording["gyr"][:, :1], float(recording["rate"])
    quaternions = motion.track(acc, gyr, rate).quaternions
    return trunk.analyse(acc[:, 0], gyr[:, 0], quaternions[:, 0], rate, float(recording["height"]))


@pytest.mark.slow
@pytest.mark.parametrize("person", range(1, 20, 2))
def test_real_walks_have_the_contacts_of_both_feet(shared, person):
    recording = dict(np.load(shared / f"data/gait/walks/ipol_{person}-2.npz"))
    found = tracked(recording)
    assert found.transitions.empty
    assert found.turns.angle_rad.abs().max() == pytest.approx(np.pi, abs=0.6)
    for side, own in found.strides.groupby("side"):
        true = recording[f"swings_{side}"][1:, 1]
        true = true[true < recording["turn_s"][0]]
        assert np.abs(true[:, None] - own.contact_s.to_numpy()).min(1).max() < 0.2


@pytest.mark.slow
@pytest.mark.parametrize("person", ["HA001", "HA002"])
def test_real_daily_tasks_have_their_bouts_and_transitions(shared, person):
    recording = dict(np.load(shared / f"data/gait/lumbar/mobilised_{person}_Test11_Trial1.npz"))
    found = tracked(recording)
    assert found.transitions.kind.tolist() == ["sit_to_stand", "stand_to_sit"] * 2
    assert trunk.timed_tests(found.transitions, found.turns, found.strides).empty
    for start, end, _, speed, *_ in recording["indip_bouts"]:
        own = found.strides[found.strides.contact_s.between(start + 0.2, end + 0.2)]
        speeds = own.length_m / (own.contact_s - own.previous_contact_s)
        assert speeds.mean() == pytest.approx(speed, abs=0.2)
