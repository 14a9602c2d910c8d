"""Where files go, and writing them so that a reader never finds half of one."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

import platformdirs

PathLike = str | os.PathLike[str]
CACHE_VARIABLE = "TRAX_RING_CACHE"
"""The environment variable that names another folder for downloads and compiled programs."""


def cache_folder() -> Path:
    """The folder for what can be fetched or computed again."""
    return Path(os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("trax_ring"))


@contextlib.contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yields a temporary path that replaces `path` once the block has written all of it.

    The temporary file keeps the suffix, for libraries that choose a format by it. Its name is
    fixed, so that the next write takes over what a killed process left behind.
    """
    final = Path(path)
    final.parent.mkdir(parents=True, exist_ok=True)
    partial = final.with_name(f".partial.{final.name}")
    try:
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(final)
    finally:
        partial.unlink(missing_ok=True)
