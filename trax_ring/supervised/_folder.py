"""A run's output folder, which one run at a time may use and only its chief writes to."""

import contextlib
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

from trax_ring import _pickles
from trax_ring._files import atomic_path

LAST = "model"
SUFFIX = ".pkl.gz"


def checkpoint_in(folder: Path) -> Path | None:
    """The last checkpoint in `folder`, under our name or early Trax's."""
    candidates = (folder / f"{LAST}{SUFFIX}", folder / f"{LAST}.pkl")
    return next((path for path in candidates if path.exists()), None)


class Folder:
    """Writes nothing if it has no path."""

    def __init__(self, path: Path | None) -> None:
        self._path = path
        self._lock = filelock.FileLock(path / ".lock", timeout=0) if path else None

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps other runs out. The system frees the lock if this process is killed."""
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(self._lock or contextlib.nullcontext())
            except filelock.Timeout:
                raise ValueError(
                    f"Another run is training in {self._path}. Wait for it or stop it, "
                    "or choose another output_dir."
                ) from None
            yield

    def write_checkpoint(self, contents: Any, names: Sequence[str]) -> None:
        """Writes `<name>.pkl.gz` for each name, in order."""
        if self._path is None:
            return
        first, *copies = (self._path / f"{name}{SUFFIX}" for name in names)
        try:
            with self.locked():
                _pickles.dump(contents, first)
                for copy in copies:
                    with atomic_path(copy) as partial:
                        shutil.copyfile(first, partial)
        except OSError as error:
            raise OSError(
                f"Could not write a checkpoint to {self._path}: {error.strerror or error}. The "
                "last one is whole; make room and run again to resume from it."
            ) from error

    def write_text(self, name: str, text: str) -> None:
        """Writes a text file."""
        if self._path is not None:
            with atomic_path(self._path / name) as partial:
                partial.write_text(text, encoding="utf-8")

    def keep_trax_files(self) -> None:
        """Copies a checkpoint of Trax's aside, since Trax cannot resume from what replaces it."""
        if self._path is None or (self._path / "trax_original").exists():
            return
        (self._path / "trax_original").mkdir()
        for file in (*self._path.glob(f"{LAST}.*"), *self._path.glob("config.gin")):
            shutil.copy(file, self._path / "trax_original")
