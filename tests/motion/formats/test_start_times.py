"""The date and time of a recording's first sample."""

import numpy as np
import pandas as pd
import pytest

from tests.motion.formats import exports
from tests.motion.formats.exports import LABELLED, samples, write
from trax_ring.motion.formats import read_recording

T = np.arange(200) / 100
DATES = pd.date_range("2025-03-21 23:59:59.25", periods=len(T), freq="10ms")


def _table(stamps):
    return pd.DataFrame(samples(T), pd.Index(stamps, name="time"), LABELLED.split(","))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("stamps", "expected"),
    [
        (DATES, "2025-03-21T23:59:59.250000"),
        (DATES.tz_localize("-05:00"), "2025-03-21T23:59:59.250000-05:00"),
        (DATES.tz_localize("Europe/Rome"), "2025-03-21T23:59:59.250000+01:00"),
        (DATES.strftime("%Y-%m-%dT%H:%M:%S.%fZ"), "2025-03-21T23:59:59.250000+00:00"),
        (DATES.strftime("%d.%m.%Y %H:%M:%S.%f"), "2025-03-21T23:59:59.250000"),
        (DATES.strftime("%m/%d/%Y %I:%M:%S.%f %p"), "2025-03-21T23:59:59.250000"),
        (DATES.as_unit("ms").astype(int), "2025-03-21T23:59:59.250000+00:00"),
        (DATES.strftime("01/02/%Y %H:%M:%S.%f"), None),
        (DATES.strftime("%H:%M:%S.%f"), None),
        (T, None),
    ],
)
def test_the_start_time_is_as_the_stamps_tell_it(tmp_path, stamps, expected):
    _table(stamps).to_csv(tmp_path / "a.csv")
    _table(stamps).reset_index().to_parquet(tmp_path / "a.parquet")
    for name in ("a.csv", "a.parquet"):
        start = read_recording(tmp_path / name).start_time
        assert (start and start.isoformat()) == expected


def test_the_start_time_moves_with_the_first_sample(tmp_path):
    _table(DATES).to_csv(tmp_path / "a.csv")
    _table(DATES)[30:].to_csv(tmp_path / "b.csv")
    recording = read_recording(tmp_path, align="clock")
    assert recording.start_time == DATES[30]
    assert recording.between(1).between(1.2).select(["b"]).start_time == DATES[150]


def test_a_header_or_an_archive_may_state_the_start(tmp_path):
    dot = write(tmp_path / "a.csv", exports.dot(np.arange(200)))
    assert read_recording(dot).start_time.isoformat() == "2025-03-01T10:00:00+01:00"
    arrays = {"acc": samples(T)[:, :3], "gyr": samples(T)[:, 3:], "rate": 100}
    np.savez(tmp_path / "a.npz", **arrays, start_time=DATES[0].to_datetime64())
    assert read_recording(tmp_path / "a.npz").start_time == DATES[0]
    np.savez(tmp_path / "a.npz", **arrays, start_time="soon")
    with pytest.raises(ValueError, match="start_time is soon"):
        read_recording(tmp_path / "a.npz")


def test_that_sensors_start_together_is_said_once(tmp_path):
    for name in "abc":
        _table(DATES).to_csv(tmp_path / f"{name}.csv")
    assumptions = read_recording(tmp_path).assumptions
    assert assumptions == ("a, b, c: they start together, by their time stamps.",)
