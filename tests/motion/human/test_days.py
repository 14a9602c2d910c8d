import numpy as np
import pandas as pd
import pytest

from trax_ring.motion import human
from trax_ring.motion.human import long_recording, mobility

RATE = 50


@pytest.fixture(scope="module")
def walk():
    return human.walk(20, rate=RATE).sensed(["foot_l", "pelvis"], noise=0)


def with_walks(walk, sensor, seconds, starts):
    """One sensor that lies still, but for the same walk at each of the starts."""
    recorded = []
    for moving, noise in zip(walk[:2], (0.02, 0.002), strict=True):
        values = np.tile(moving[0, [sensor]], (seconds * RATE, 1, 1))
        for start in starts:
            values[round(start * RATE) :][: len(moving)] = moving[:, [sensor]]
        recorded.append(values + np.random.default_rng(0).normal(0, noise, values.shape))
    return *recorded, RATE, [walk.segments[sensor]]


@pytest.mark.parametrize("sensor", [0, 1])
def test_pieces_give_what_the_whole_gives(walk, sensor, monkeypatch):
    recording = with_walks(walk, sensor, 150, [5, 47, 101])
    whole = human.track(*recording, height=1.75)
    monkeypatch.setattr(mobility, "_PIECE", 60)
    monkeypatch.setattr(long_recording, "LONGEST_WITH_ANGLES", 100)
    cut = human.track(*recording, height=1.75)
    assert whole.orientations and not cut.orientations and not cut.angles
    assert len(cut.bouts) == 3 and cut.strides.side.tolist() == whole.strides.side.tolist()
    columns = ["contact_s", "length_m"]
    np.testing.assert_allclose(cut.strides[columns], whole.strides[columns], atol=0.03)


@pytest.mark.slow
def test_steps_fall_on_their_day_and_hour_when_the_clocks_change(walk):
    acc, *rest = with_walks(walk, 0, 4 * 3600, [600, 2400, 3000, 13000])
    acc[4000 * RATE : 5500 * RATE] = np.nan
    start = pd.Timestamp("2026-03-28 23:30", tz="Europe/Berlin")
    result = human.track(acc, *rest, start_time=start)
    assert result.days.start.dt.day.tolist() == [28, 29]
    assert result.days[["steps", "bouts"]].to_numpy().tolist() == [[40, 1], [120, 3]]
    np.testing.assert_allclose(result.days.speed_m_s, 1.3 / 1.1, atol=0.03)
    hours = result.hours.set_index(result.hours.start.dt.hour)
    assert hours.steps.to_dict() == {23: 40, 0: 80, 1: 0, 3: 0, 4: 40}
    assert hours.recorded_s.tolist() == pytest.approx([1800, 2200, 3500, 3600, 1800])
    assert hours.worn_s[3] == 0 and hours.worn_s[23] == pytest.approx(1800)
    assert hours.walking_s[0] == pytest.approx(2 * 19.4 * 1.1, abs=1)


def test_without_a_clock_days_count_from_the_start(result):
    assert result.days.start.tolist() == [pd.Timedelta(0)]
    assert result.days.steps.tolist() == [len(result.strides)]


def test_a_long_recording_needs_a_sensor_that_shows_gait(walk, monkeypatch):
    monkeypatch.setattr(long_recording, "LONGEST_WITH_ANGLES", 10)
    with pytest.raises(ValueError, match="needs samples from the lower back"):
        human.track(*walk[:3], ["hand_l", "head"])


def test_a_height_in_centimetres_is_refused(walk):
    with pytest.raises(ValueError, match="in metres"):
        human.track(*walk[:4], height=175)
