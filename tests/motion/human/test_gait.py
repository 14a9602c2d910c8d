import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.motion.human.conftest import bumps
from trax_ring.motion import human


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
