import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from tests.motion.human.conftest import bumps
from trax_ring.motion import human

FEET = ["foot_l", "foot_r"]


def test_the_strides_of_a_walk(result):
    left, right = (result.strides[result.strides.side == side] for side in "lr")
    np.testing.assert_allclose(left.length_m, [1.3] * 6, atol=0.03)
    np.testing.assert_allclose(right.length_m, [0.65, *[1.3] * 5, 0.65], atol=0.03)
    np.testing.assert_allclose(left.contact_s, 2 + 1.1 * np.arange(1, 7), atol=0.04)
    np.testing.assert_allclose(left.toe_off_s, 2 + 1.1 * (np.arange(6) + 0.61), atol=0.04)
    np.testing.assert_allclose(result.strides[["turn_rad", "rise_m"]], 0, atol=0.04)
    assert result.bouts.distance_m.tolist() == pytest.approx([7.8], abs=0.1)
    assert result.gait["cadence_steps_min"] == pytest.approx(120 / 1.1, abs=1)
    assert result.cycles("knee_flexion_l").shape == (4, 101)
    assert result.repetitions.empty


@settings(max_examples=8)
@given(
    st.floats(0.4, 1.4), st.floats(1.0, 2.2), st.floats(0, 1), st.sampled_from(["foot", "shank"])
)
def test_slow_and_uneven_walks(length, duration, roll, kind):
    clip = human.walk(5, length, duration, stance=(0.6, 0.72), roll=(roll, 1.0))
    result = human.track(*clip.sensed([f"{kind}_l", f"{kind}_r"])[:4])
    assert len(result.strides) == 11
    gait = result.gait
    assert gait["length_m_l"] == pytest.approx(length, abs=0.03 if kind == "foot" else 0.08)
    assert gait["duration_s_l"] == pytest.approx(duration, abs=0.02)
    assert gait["stance_share_r"] - gait["stance_share_l"] == pytest.approx(0.12, abs=0.05)
    assert gait["swing_asymmetry"] > 0.15


def uneven(length, duration, variability, asymmetry, stance, roll, seed=0, n_steps=40):
    """A walk, and the true figures of its steps but for the first and the last three."""
    lengths, times = np.random.default_rng(seed).lognormal(0, variability, (2, n_steps)) / 2
    lengths, times = length * lengths, duration * times
    times *= np.resize([1 - asymmetry / 2, 1 + asymmetry / 2], n_steps)
    steady = np.arange(3, n_steps - 2)
    left, right = steady[steady % 2 == 1], steady[steady % 2 == 0]

    def spread(steps, at):
        return np.std(steps[at] + steps[at - 1], ddof=1) / np.mean(steps[at] + steps[at - 1])

    def apart(a, b):
        return 2 * (np.mean(a) - np.mean(b)) / (np.mean(a) + np.mean(b))

    truth = {
        "length_variability_l": spread(lengths, left),
        "length_variability_r": spread(lengths, right),
        "duration_variability_l": spread(times, left),
        "duration_variability_r": spread(times, right),
        "step_asymmetry": apart(times[left], times[right]),
        "stance_asymmetry": apart(*stance),
        "swing_asymmetry": apart(1 - stance[0], 1 - stance[1]),
    }
    return human.steps(lengths, times, stance, roll), truth


@pytest.mark.parametrize(
    "gait",
    [
        (1.3, 1.1, 0.03, 0.06, (0.61, 0.63), (1, 1)),
        (0.6, 1.8, 0.15, 0.3, (0.62, 0.76), (0.3, 1)),
        (0.3, 1.0, 0.15, 0.2, (0.7, 0.74), (0, 0)),
        (0.4, 2.4, 0.25, 0.3, (0.7, 0.82), (0, 1)),
    ],
    ids=["healthy", "limping", "shuffling", "very slow"],
)
def test_the_summary_recovers_variability_and_asymmetry(gait):
    clip, truth = uneven(*gait)
    found = human.track(*clip.sensed(FEET)[:4]).gait
    assert {name: found[name] for name in truth} == pytest.approx(truth, rel=0.2)


@pytest.fixture(scope="module")
def feet():
    return human.walk(12).sensed(FEET, seed=2)


def test_starts_and_a_closing_half_step_add_no_variability(feet):
    result = human.track(*feet[:4])
    assert result.strides.kind.tolist() == ["starting"] * 3 + ["steady"] * 19 + ["stopping"] * 3
    assert result.gait["length_variability_r"] < 0.01
    assert result.figures.strides["speed_m_s"] == result.strides.used.sum() == 19
    assert not result.doubts


def test_the_margins_are_those_of_students_t():
    result = human.track(
        *uneven(1.2, 1.2, 0.1, 0, (0.6, 0.6), (1, 1), n_steps=16)[0].sensed(FEET)[:4]
    )
    lengths = result.strides.query("used and side == 'l'").length_m
    low, high = stats.ttest_1samp(lengths, 0).confidence_interval()
    expected = [(high + low) / 2, (high - low) / 2, len(lengths)]
    assert result.figures.loc["length_m_l"].tolist() == pytest.approx(expected)


@settings(max_examples=6)
@given(st.floats(5, 9), st.floats(0.3, 3.5))
def test_strides_in_a_gap_are_counted_and_harm_no_other(feet, start, seconds):
    acc, gap = feet.acc.copy(), slice(round(100 * start), round(100 * (start + seconds)))
    acc[gap, 0] = np.nan
    result = human.track(acc, *feet[1:4])
    left = result.strides[result.strides.side == "l"]
    assert len(left) == 12 and result.bouts.steps.tolist() == [25]
    assert set(left.doubt[left.length_m.isna()]) <= {"gap"}
    assert left.length_m.isna().sum() <= seconds / 1.1 + 2
    np.testing.assert_allclose(left.length_m.dropna(), 1.3, atol=0.04)
    assert result.gait["duration_variability_l"] < 0.01


def test_packets_lost_in_standing_add_no_strides(feet):
    acc, gyr = (np.concatenate([x, x[-100:], x]) for x in feet[:2])
    acc[len(feet.acc) - 100 : len(feet.acc) + 200].reshape(-1, 10, 2, 3)[:, :5] = np.nan
    assert human.track(acc, gyr, *feet[2:4]).bouts.steps.tolist() == [25, 25]


def test_a_gyroscope_s_glitch_costs_one_stride(feet):
    gyr = feet.gyr.copy()
    gyr[730:736, 0] += 15
    left = human.track(feet.acc, gyr, *feet[2:4]).strides.query("side == 'l'")
    assert len(left) == 12 and np.isclose(left.length_m, 1.3, atol=0.04).sum() >= 11


def test_a_sensor_s_scale_is_learned_from_its_rests(feet):
    result = human.track(feet.acc * [[1.06], [1]], *feet[1:4])
    assert abs(result.gait["length_asymmetry"]) < 0.01
    assert abs(result.strides.rise_m.mean()) < 0.01


def test_a_clipping_sensor_gives_the_rhythm_and_no_length(feet):
    result = human.track(feet.acc, feet.gyr.clip(-4.3, 4.3), *feet[2:4])
    assert len(result.strides) == 25 and set(result.strides.doubt[3:-3]) == {"clipped"}
    assert result.gait["cadence_steps_min"] == pytest.approx(120 / 1.1, abs=1)
    assert "speed_m_s" not in result.gait and "cadence_steps_min" in result.doubts


def test_feet_that_cover_different_ground_get_a_warning():
    left, right = (human.walk(8, length).sensed(FEET) for length in (1.3, 1.15))
    acc, gyr = (np.stack([a[:, 0], b[:, 1]], 1) for a, b in zip(left[:2], right[:2], strict=True))
    doubts = human.track(acc, gyr, 100, FEET).doubts
    assert doubts["speed_m_s"][0].kind == "feet disagree" and "cadence_steps_min" not in doubts


def test_a_halt_is_not_hidden():
    clip = human.steps(0.5, [0.5] * 12 + [2.2] + [0.5] * 13, stance=(0.8, 0.8))
    result = human.track(*clip.sensed(FEET)[:4])
    assert [finding.kind for finding in result.doubts["duration_variability_l"]] == ["halts"]


@pytest.mark.parametrize("rise", [0.17, -0.17])
def test_stairs(rise):
    result = human.track(*human.steps([0.29] * 12, 0.65, rise=rise).sensed(FEET)[:4])
    assert result.strides.activity.tolist() == ["stairs"] * 13
    np.testing.assert_allclose(result.strides.rise_m[1:-1], 2 * rise, atol=0.03)


def test_going_up_and_going_down_are_not_mixed():
    up, down = (
        human.steps([0.29] * n, 0.65, rise=r).sensed(FEET) for n, r in ((12, 0.17), (16, -0.17))
    )
    result = human.track(*map(np.concatenate, zip(up[:2], down[:2], strict=True)), 100, FEET)
    assert result.gait["rise_m"] == pytest.approx(-0.34, abs=0.03)


def test_a_foot_s_sensor_is_not_taken_for_the_back_s(feet):
    doubts = human.track(feet.acc[:, :1], feet.gyr[:, :1], 100, ["lumbar"], height=1.7).doubts
    assert "no trunk" in [finding.kind for finding in doubts["strides"]]


def test_a_summary_is_of_one_activity(feet):
    run = human.walk(6, 2.0, 0.72, stance=(0.38, 0.38), roll=(0.5, 0.5)).sensed(FEET, seed=2)
    result = human.track(*map(np.concatenate, zip(feet[:2], run[:2], strict=True)), 100, FEET)
    assert result.strides.activity.tolist() == ["walking"] * 25 + ["running"] * 13
    assert result.activity == "walking" and result.figures_of("stairs").empty
    assert result.gait["speed_m_s"] == pytest.approx(1.3 / 1.1, abs=0.03)
    assert result.figures_of("running").value["speed_m_s"] == pytest.approx(2 / 0.72, rel=0.03)


def test_walks_at_different_speeds_are_no_variability(feet):
    slow = human.walk(8, 0.9, 1.4).sensed(FEET, seed=2)
    gait = human.track(*map(np.concatenate, zip(feet[:2], slow[:2], strict=True)), 100, FEET).gait
    assert max(gait["length_variability_l"], gait["duration_variability_r"]) < 0.01


def test_squats_are_repetitions_and_no_walk():
    knee = bumps(90, 4) * np.linspace(0.8, 1, 1050)
    curves = {"knee_flexion_l": knee, "ankle_dorsiflexion_l": knee / 3}
    clip = human.posed(curves, fixed="foot_l")
    result = human.track(*clip.sensed(["thigh_l", "shank_l", "foot_l"])[:4])
    table, peaks = result.repetitions, knee[200:1000].reshape(4, -1).max(1)
    assert result.strides.empty and result.gait == {}
    assert set(table.angle) == {"knee_flexion_l"}
    np.testing.assert_allclose(table.peak_s, [3, 5, 7, 9], atol=0.1)
    np.testing.assert_allclose(table.range_rad, peaks, atol=np.radians(1.5))
    np.testing.assert_allclose(
        table.ankle_dorsiflexion_l_range_rad, peaks / 3, atol=np.radians(1.5)
    )
