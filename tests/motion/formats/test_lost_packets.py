"""A packet counter is believed, and a gap is bridged only where that does no harm."""

import numpy as np
import pytest

from tests.motion.formats.exports import LABELLED, assert_holds, mentions, rows, samples, write
from trax_ring.motion.formats import read_recording

FRAMES = np.arange(600)


def _kept(n_rows, longest, share=0.2, seed=0):
    """The rows that are left after bursts of up to `longest` lost ones."""
    rng, is_kept = np.random.default_rng(seed), np.ones(n_rows, bool)
    while is_kept.mean() > 1 - share:
        start = rng.integers(2, n_rows - longest - 2)
        is_kept[start : start + rng.integers(1, longest + 1)] = False
    return np.flatnonzero(is_kept)


def _read(folder, values, counts, times=None):
    clocks = {"PacketCounter": counts} | ({} if times is None else {"time (s)": times})
    text = f"{','.join(clocks)},{LABELLED}\n" + rows(*clocks.values(), values)
    return read_recording(write(folder / "a.csv", text), rate=100)


@pytest.mark.parametrize(("longest", "share"), [(1, 0.4), (3, 0.2), (60, 0.3)])
@pytest.mark.parametrize(
    ("lowest", "size"), [(0, 256), (0, 1000), (0, 4096), (0, 2**16), (-(2**15), 2**16)]
)
def test_a_counter_is_believed_however_it_wraps(tmp_path, lowest, size, longest, share):
    kept = _kept(len(FRAMES), longest, share)
    noise = np.random.default_rng(0).normal(0, 0.01, (len(kept), 6))
    values = samples(kept / 100) + noise
    recording = _read(tmp_path, values, lowest + (kept - 300) % size)
    assert len(recording.acc) == len(FRAMES)
    np.testing.assert_allclose(recording.gyr[kept, 0], values[:, 3:], atol=1e-6)


@pytest.mark.parametrize("longest", [2, 40])
def test_a_counter_outranks_stamps_that_only_number_the_rows(tmp_path, longest):
    kept = _kept(len(FRAMES), longest)
    recording = _read(tmp_path, samples(kept / 100), kept % 256, np.arange(len(kept)) / 100)
    np.testing.assert_allclose(recording.gyr[kept, 0], samples(kept / 100)[:, 3:], atol=1e-6)
    assert mentions(recording.warnings, "followed the counter")


def test_stamps_outrank_a_counter_that_skips_where_the_motion_does_not(tmp_path):
    t = FRAMES / 100
    assert_holds(_read(tmp_path, samples(t), FRAMES + FRAMES // 100, t), t)


def test_a_gap_in_an_impact_stays_open_and_one_in_calm_motion_does_not(tmp_path):
    t = FRAMES / 100
    values = samples(t)
    values[:, 4] += 4 * np.sin(90 * t) * np.exp(-(((t - 3) / 0.08) ** 2))
    kept = np.delete(FRAMES, np.r_[100:105, 298:303])
    recording = _read(tmp_path, values[kept], kept)
    np.testing.assert_allclose(recording.gaps(0), [[2.98, 3.03]])
    assert np.isnan(recording.acc[298:303]).all()
    assert mentions(recording.warnings, "5 sample(s) dropped or NaN in 1 short gap")


@pytest.mark.parametrize("longest", [2, 4, 9])
def test_what_is_bridged_in_a_real_foot_is_right_to_a_few_degrees(shared, tmp_path, longest):
    with np.load(shared / "data/gait/feet/pyshoe_2017-11-22-11-22-46.npz") as file:
        values = np.hstack([file["acc"][:5600:2, 0], file["gyr"][:5600:2, 0]])
    kept = _kept(len(values), longest)
    recording = _read(tmp_path, values[kept], kept)
    assert len(recording.gyr) == len(values)
    errors = np.nan_to_num(recording.gyr[:, 0] - values[:, 3:]) / 100
    of_gaps = np.add.reduceat(errors, kept)
    assert np.degrees(np.linalg.norm(of_gaps, axis=1)).max() < 3
