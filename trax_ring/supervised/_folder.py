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
        self._claim: Any = None
        self._work: Any = None
        if path:
            # One claim serves a whole process, where a new Loop often replaces an idle one.
            self._claim = filelock.FileLock(
                path.resolve() / ".lock", timeout=0, is_singleton=True, thread_local=False
            )
            self._work = filelock.FileLock(path.resolve() / ".lock.work", timeout=0)

    def claimed(self) -> contextlib.AbstractContextManager[None]:
        """Keeps other processes out. The system frees the claim if this one is killed."""
        return self._holding(self._claim)

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Keeps this process's other runs out as well."""
        return self._holding(self._work)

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

    @contextlib.contextmanager
    def _holding(self, lock: Any) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            try:
                stack.enter_context(lock or contextlib.nullcontext())
            except filelock.Timeout:
                raise ValueError(
                    f"Another run is training in {self._path}. Wait for it or stop it, "
                    "or choose another output_dir."
                ) from None
            yield
