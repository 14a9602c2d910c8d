import os
import sys
import warnings

import pytest

from tests import processes
from trax_ring.cli import cache

COMPILE = """
import os, jax, numpy
from trax_ring.cli import cache
del os.environ["JAX_COMPILATION_CACHE_DIR"]
with cache.keeping_compilations():
    print(jax.jit(lambda x: x + 1)(numpy.float32(1)))
"""


@pytest.mark.slow
@pytest.mark.parametrize("n_bytes", [0, 50])
def test_the_cache_is_made_private_and_a_cut_off_entry_is_written_again(n_bytes, tmp_path):
    folder = tmp_path / "compiled"
    folder.mkdir()
    folder.chmod(0o777)
    (folder / "planted-cache").touch()
    processes.run("-c", COMPILE, TRAX_RING_CACHE=str(tmp_path))
    assert folder.stat().st_mode & 0o777 == 0o700
    (entry,) = folder.iterdir()
    entry.write_bytes(entry.read_bytes()[:n_bytes])
    assert processes.run("-c", COMPILE, TRAX_RING_CACHE=str(tmp_path)) == "2.0\n"
    assert entry.stat().st_size > 50


def test_an_entry_that_can_be_neither_read_nor_removed_stops_nothing(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"TRAX_RING_CACHE": str(tmp_path)})
    monkeypatch.delitem(sys.modules, "jax")  # whose settings stay as they are
    with (
        warnings.catch_warnings(record=True, action="always") as shown,
        cache.keeping_compilations(),
    ):
        (entry := tmp_path / "compiled" / "jit_f-1-cache").mkdir()
        warnings.warn("Error reading persistent compilation cache entry for 'jit_f'", stacklevel=1)
    cache._trim(entry.parent, room=-1)
    assert entry.exists() and not shown


def test_the_entries_used_longest_ago_make_room(tmp_path):
    for name, used in {"a": 3, "b": 1, "c": 2}.items():
        (tmp_path / f"{name}-cache").write_bytes(bytes(10))
        os.utime(tmp_path / f"{name}-cache", (used, 0))
    cache._trim(tmp_path, 25)
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["a-cache", "c-cache"]
