"""Recordings that are read in pieces and kept in temporary files, and are mostly stillness."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest

from tests.motion.formats.exports import PLAIN, in_degrees, samples
from trax_ring.motion.formats import read_recording
from trax_ring.motion.human import read_trial
from trax_ring.support import pieces


def _in_small_pieces(monkeypatch, length):
    monkeypatch.setattr(pieces, "LENGTH", length)
    monkeypatch.setattr(pieces, "LARGEST_IN_MEMORY", 8 * length)


def _table(t, values):
    return pd.DataFrame(values, pd.Index(t, name="time"), PLAIN.split(",")).reset_index()


@pytest.mark.parametrize("kind", ["even", "uneven", "resampled", "counted", "npz"])
def test_pieces_give_what_the_whole_gives(tmp_path, monkeypatch, kind):
    rng = np.random.default_rng(0)
    t = np.arange(2000) / 100 + rng.uniform(-0.002, 0.002, 2000) * (kind == "uneven")
    values = samples(t) + rng.normal(0, 0.001, (len(t), 6))
    values[499, 3] = 30  # a spike, a short gap and a long one, where pieces meet
    values[998:1002] = values[1480:1530] = np.nan
    table, path = _table(t, values).dropna(), tmp_path / "a.parquet"
    if kind == "counted":
        table = table.drop(columns="time").assign(counter=table.index % 256)
    table.to_parquet(path, index=False)
    if kind == "npz":
        np.savez_compressed(path := tmp_path / "a.npz", acc=values[:, :3], gyr=values[:, 3:])
    rate = 40 if kind == "resampled" else 100
    whole = read_recording(path, rate)
    _in_small_pieces(monkeypatch, 500)
    pieced = read_recording(path, rate)
    assert (pieced.warnings, pieced.assumptions) == (whole.warnings, whole.assumptions)
    np.testing.assert_allclose([pieced.acc, pieced.gyr], [whole.acc, whole.gyr], atol=1e-9)


def test_stamps_in_bursts_are_spread_across_pieces(tmp_path, monkeypatch):
    t = np.arange(3000) / 100
    _table(np.arange(3000) // 5 * 0.05, samples(t)).to_parquet(tmp_path / "a.parquet")
    _in_small_pieces(monkeypatch, 500)
    recording = read_recording(tmp_path / "a.parquet")
    np.testing.assert_allclose(recording.gyr[:, 0], samples(t)[:, 3:], atol=1e-6)


@pytest.fixture(scope="module")
def hours():
    """Three hours at 50 Hz, with 15 s of motion."""
    values = np.random.default_rng(0).normal(0, 0.003, (540_000, 6))
    moving = samples(np.arange(750) / 50)
    values[:, :3] += moving[0, :3] * 9.81 / np.linalg.norm(moving[0, :3])
    values[301_234 : 301_234 + len(moving)] = moving
    return np.arange(len(values)) / 50, values


@pytest.mark.slow
def test_units_and_axes_are_judged_where_there_is_motion(tmp_path, hours):
    t, values = hours
    _table(t, in_degrees(values)).to_parquet(tmp_path / "a.parquet")
    recording = read_recording(tmp_path / "a.parquet")
    np.testing.assert_allclose(recording.gyr[301_300:301_900, 0], values[301_300:301_900, 3:])
    np.savez(tmp_path / "a.npz", acc=values[:, :3], gyr=values[:, [4, 3, 5]], rate=50)
    with pytest.raises(ValueError, match="--gyr-axes=y,x,z"):
        read_recording(tmp_path / "a.npz")


@pytest.mark.slow
def test_memory_does_not_hold_the_samples(tmp_path, monkeypatch, hours):
    _table(*hours).to_parquet(tmp_path / "pelvis.parquet")
    _in_small_pieces(monkeypatch, 10_000)
    tracemalloc.start()
    try:
        recording = read_trial([tmp_path / "pelvis.parquet"])
        held, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    size = recording.acc.nbytes + recording.gyr.nbytes
    assert held < size / 5
    assert peak < size


def test_a_full_disk_leaves_the_arrays_in_memory(monkeypatch, tmp_path):
    _in_small_pieces(monkeypatch, 10)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "gone"))
    np.testing.assert_array_equal(pieces.summed(5, np.ones(99)), np.arange(5, 105))
