"""No state of Numba's cache keeps a kernel from running, or runs it twice."""

import errno
import os

import numba
import numpy as np
import pytest

from trax_ring.motion.tracking.kernels import compiling


def new_kernel():
    """As a new process would have it."""

    def count(calls):
        calls[0] += 1
        if calls[0] < 0:
            raise ValueError("negative")

    return compiling.kernel(count)


def assert_runs_once():
    new_kernel()(calls := np.zeros(1))
    assert calls[0] == 1


def disk_is_full(*paths):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.fixture(autouse=True)
def _own_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


@pytest.mark.parametrize("pattern", ["*.nbi", "*.nbc"])
def test_an_emptied_file_is_written_again_once_that_is_possible(pattern, tmp_path, monkeypatch):
    assert_runs_once()
    (file,) = tmp_path.rglob(pattern)
    file.write_bytes(b"")
    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", disk_is_full)
        assert_runs_once()
    assert not file.read_bytes()
    assert_runs_once()
    assert file.read_bytes()


def test_a_cache_that_cannot_be_written_is_done_without(monkeypatch):
    monkeypatch.setattr(os, "replace", disk_is_full)
    assert_runs_once()


def test_a_kernels_own_error_does_not_run_it_again():
    with pytest.raises(ValueError, match="negative"):
        new_kernel()(calls := np.full(1, -5.0))
    assert calls[0] == -4
