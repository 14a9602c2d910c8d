"""Keeping compiled programs from one command to the next."""

import contextlib
import glob
import os
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trax_ring.storage.files import cache_folder

_MOST_BYTES = 2**30
_CACHE_TROUBLE = re.compile(r"Error (?:reading|writing) persistent compilation cache .*? '(.*?)'")


@contextlib.contextmanager
def keeping_compilations() -> Iterator[None]:
    """Gives JAX a private cache of bounded size, unless the user has chosen one."""
    folder = cache_folder() / "compiled"
    if "JAX_COMPILATION_CACHE_DIR" in os.environ or not _made_private(folder):
        yield
        return
    settings = {
        "jax_compilation_cache_dir": str(folder),
        "jax_persistent_cache_min_compile_time_secs": 0,
    }
    for name, value in settings.items():
        if jax := sys.modules.get("jax"):
            jax.config.update(name, value)
        else:  # Not every command needs JAX, which is slow to import.
            os.environ[name.upper()] = str(value)
    show = warnings.showwarning

    def mend_or_show(message: Warning | str, *where: Any, **more: Any) -> None:
        # JAX compiles anew when an entry is cut off, but stores the result only if that is gone.
        if not (trouble := _CACHE_TROUBLE.match(str(message))):
            return show(message, *where, **more)
        for entry in folder.glob(f"{glob.escape(trouble[1])}-*"):
            with contextlib.suppress(OSError):  # An entry that stays only costs time.
                entry.unlink()
        return None

    warnings.showwarning = mend_or_show
    try:
        yield
    finally:
        warnings.showwarning = show
        _trim(folder)


def _made_private(folder: Path) -> bool:
    """Whoever can write to the cache can run code as its user, so it must be theirs alone."""
    try:
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.mkdir(mode=0o700, exist_ok=True)
        if os.name != "posix":
            return True
        status, around = folder.stat(), folder.parent.stat()
        can_be_swapped = around.st_mode & 0o002 and not around.st_mode & 0o1000
        if status.st_uid != os.getuid() or can_be_swapped:
            return False
        folder.chmod(0o700)
        if status.st_mode & 0o022:  # others may have put entries there
            for entry in folder.glob("*-cache"):
                entry.unlink()
    except OSError:
        return False  # a read-only home only costs time
    return True


def _trim(folder: Path, room: int = _MOST_BYTES) -> None:
    """Removes the entries that were used longest ago, down to `room` bytes.

    JAX's own limit would list the whole folder for each of a command's hundreds of programs.
    """
    with contextlib.suppress(OSError):  # another command is trimming too, or holds an entry open
        entries = [(entry.stat(), entry) for entry in folder.glob("*-cache")]
        for status, entry in sorted(entries, key=lambda pair: -pair[0].st_atime):
            room -= status.st_size
            if room < 0:
                entry.unlink()
