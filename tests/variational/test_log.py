import pathlib

import h5py
import numpy as np
import pytest

from trax_ring.variational import _log


def entry(row):
    series = {"F": np.float32(row), "theta/W": np.full((40, 40), float(row))}
    return _log.Entry(range(row, row + 1), series, {"lpj": np.full(3, row)})


def assert_holds(path, n_rows):
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["F"], np.arange(n_rows))
        np.testing.assert_array_equal(file["theta/W"][:, 0, 0], np.arange(n_rows))
        assert file["lpj"][0] == n_rows - 1
        assert list(file["config/names"]) == [b"W"]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "log.h5"


@pytest.fixture
def log(path):
    return _log.Log(path, {"config/names": ["W"]})


def test_later_rows_copy_nothing(log, path, monkeypatch):
    for row in range(8):
        log.write(entry(row))
        assert_holds(path, row + 1)
        if row == 1:
            monkeypatch.delattr(_log.shutil, "copyfile")
    log.close()
    assert list(path.parent.iterdir()) == [path]


def test_a_reader_keeps_what_it_opened(log, path):
    for row in range(3):
        log.write(entry(row))
    with h5py.File(path) as reader:
        for row in range(3, 7):
            log.write(entry(row))
        assert len(reader["F"]) == 3
        assert reader["lpj"][0] == 2
    assert_holds(path, 7)


def test_without_hard_links(log, path, monkeypatch):
    def refuse(*_):
        raise PermissionError

    monkeypatch.setattr(pathlib.Path, "hardlink_to", refuse)
    for row in range(4):
        log.write(entry(row))
    assert_holds(path, 4)


def test_a_failed_write_leaves_the_log_whole_and_resumable(log, path):
    for row in range(4):
        log.write(entry(row))
    with pytest.raises(TypeError):
        log.write(entry(4)._replace(latest={"lpj": np.zeros(99)}))
    assert_holds(path, 4)

    resumed = _log.Log(path, {}, n_rows_kept=2)
    for row in (1, 2):
        resumed.write(entry(row))
        assert_holds(path, row + 1)
    with pytest.raises(ValueError, match="missing or shorter"):
        _log.Log(path, {}, n_rows_kept=9)
