"""A run's output folder, which belongs to one run, and which only its chief writes to."""

import contextlib
import itertools
import shutil
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

from trax_ring.storage import shards, upgrades, weight_files
from trax_ring.storage.files import NotReplacedError, atomic_path, check_outputs, clear_abandoned

LAST = "model"
SUFFIX = ".pkl.gz"
CONFIG_FILE = "config.gin"
START_AFRESH = "To start afresh, choose another output_dir or move that one away."

_SIGNATURE = "\n# Written by trax_ring, which replaces it only while it has the checksum "
_CHECKPOINTS = ("model.pkl*", f"model_[0-9]*{SUFFIX}", f"highest_*{SUFFIX}", f"lowest_*{SUFFIX}")
_CLAIM = ".lock"
_JOB = ".job"
"""Lists the state files of a job that has no checkpoint directly in its folder."""


def checkpoint_in(folder: Path) -> Path | None:
    """The last checkpoint in `folder`, under our name or early Trax's."""
    candidates = (folder / f"{LAST}{SUFFIX}", folder / f"{LAST}.pkl")
    return next((path for path in candidates if path.exists()), None)


def failure_in(folder: Path | str, reason: str | None) -> ValueError:
    """The error for a run that failed, which says what is left of it."""
    path = checkpoint_in(Path(folder).expanduser())
    left = f"The last good checkpoint is {path}" if path else "No checkpoint was written"
    return ValueError(f"Training failed: {reason}. {left}.")


def check_files(
    folder: Path,
    names: Iterable[str],
    force: bool,
    inputs: Iterable[Path] = (),
    switch: str = "force=True (--force)",
) -> None:
    """Refuses to write a run's files over `inputs`, or without `force` over the user's own.

    In a folder that a run has used before, files of these names are taken for that run's.
    """
    is_resumed = checkpoint_in(folder) is not None
    was_used = is_resumed or (folder / _CLAIM).exists() or bool(_state_files_in(folder))
    written = dict.fromkeys(names if is_resumed else [CONFIG_FILE, *names])
    check_outputs([folder / name for name in written], inputs, force or was_used, switch)


def refuse_other_runs(folder: Path, own_state_files: Sequence[str] = ()) -> None:
    """Refuses a folder that holds a checkpoint, or the state of another job."""
    found = [path for pattern in _CHECKPOINTS for path in folder.glob(pattern)]
    found += [folder / name for name in _state_files_in(folder) if name not in own_state_files]
    if found:
        raise ValueError(f"{found[0]} belongs to a run that this job cannot resume. {START_AFRESH}")


def reserve(
    folder: Path, state_files: Sequence[str], output_files: Iterable[str], force: bool
) -> None:
    """Checks and marks the folder of a job whose runs lie in subfolders.

    Once one of `state_files` exists, such as a run's checkpoint, other jobs refuse the folder.
    """
    refuse_other_runs(folder, state_files)
    check_files(folder, output_files, force)
    if not _state_files_in(folder):
        with atomic_path(folder / _JOB) as partial:
            partial.write_text("\n".join(state_files), encoding="utf-8")
        hand_over(folder)


def hand_over(folder: Path) -> None:
    """Lets the next run in `folder` write over files that are named like its own."""
    if folder.is_dir():
        (folder / _CLAIM).touch()


def _state_files_in(folder: Path) -> list[str]:
    listed = folder / _JOB
    names = listed.read_text(encoding="utf-8").splitlines() if listed.exists() else ()
    return [name for name in names or upgrades.UNLISTED_STATE_FILES if (folder / name).exists()]


class Folder:
    """Locks a run's folder and writes to it. Without a path it does nothing.

    Attributes:
      notes: Text files by name, which are written once the run has done something.
    """

    def __init__(self, path: Path | None, force: bool = False) -> None:
        self.notes: dict[str, str] = {}
        self._path, self._force = path, force
        self._claim: Any = None
        self._work: Any = None
        self._known = self._stamp()
        self._own_configuration: str | None = None
        if path:
            # One claim serves a whole process, where a new Loop often replaces an idle one.
            self._claim = filelock.FileLock(
                path.resolve() / _CLAIM, timeout=0, is_singleton=True, thread_local=False
            )
            self._work = filelock.FileLock(
                path.resolve() / ".lock.work", timeout=0, thread_local=False
            )

    def claimed(self) -> contextlib.AbstractContextManager[None]:
        """Keeps other processes out. The system frees the claim if this one is killed."""
        return self._holding(self._claim)

    def locked(self) -> contextlib.AbstractContextManager[None]:
        """Keeps this process's other runs out as well."""
        return self._holding(self._work)

    def refuse_if_taken(self) -> None:
        """Refuses to go on where another run of this process has saved in the meantime."""
        if self._stamp() not in (self._known, None):
            raise ValueError(
                f"Another run has saved in {self._path} since this one was opened. Go on with "
                "that one, or open this one again to resume from there."
            )

    def write_checkpoint(self, contents: Any, names: Sequence[str]) -> None:
        """Writes `<name>.pkl.gz` for each name, in order."""
        if self._path is None:
            return
        first, *copies = (self._path / f"{name}{SUFFIX}" for name in names)
        with self.locked(), self._explaining_failure():
            # A file with a step in its name may never be written again, which would clear it.
            clear_abandoned(self._path)
            weight_files.write(contents, first)
            for copy in copies:
                if "shards" in contents:
                    shards.share(contents["shards"], first, copy)
                with atomic_path(copy) as partial:
                    shutil.copyfile(first, partial)
            for written in (first, *copies):
                shards.remove(written, but=contents.get("shards"))
            self._known = self._stamp()

    def note_configuration(self, text: str, step: int) -> None:
        """Adds `config.gin` to `notes`, under another name if that file must stay.

        It must if it is from before a resume, and without `force` if the user has edited it.
        """
        if self._path is None:
            return
        others = (f"config_{step}_{number}.gin" for number in itertools.count(2))
        for name in itertools.chain([CONFIG_FILE, f"config_{step}.gin"], others):
            if not (file := self._path / name).exists():
                break
            there = file.read_text(encoding="utf-8", errors="replace")
            if there in (text, _signed(text)):
                return
            is_ours = there == _signed(there.rpartition(_SIGNATURE)[0])
            if self._known is None and (is_ours or self._force):
                break
            if name == self._own_configuration and is_ours:
                break
        self.notes[name], self._own_configuration = _signed(text), name

    def write_notes(self) -> None:
        """Writes those of `notes` that are not written yet."""
        while self._path is not None and self.notes:
            name, text = self.notes.popitem()
            with self._explaining_failure(), atomic_path(self._path / name) as partial:
                partial.write_text(text, encoding="utf-8")

    def keep_trax_files(self) -> None:
        """Copies a checkpoint of Trax's aside, since Trax cannot resume from what replaces it."""
        if self._path is None or (self._path / "trax_original").exists():
            return
        with atomic_path(self._path / "trax_original") as partial:
            partial.mkdir()
            for file in (*self._path.glob(f"{LAST}.*"), *self._path.glob(CONFIG_FILE)):
                shutil.copy(file, partial)

    @contextlib.contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        try:
            yield
        except NotReplacedError:
            raise
        except OSError as error:
            raise OSError(
                f"Could not write a checkpoint to {self._path}: {error.strerror or error}. The "
                "last one is whole; make room and run again to resume from it."
            ) from error

    def _stamp(self) -> tuple[int, ...] | None:
        if self._path is None or (path := checkpoint_in(self._path)) is None:
            return None
        status = path.stat()
        return status.st_ino, status.st_mtime_ns, status.st_size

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


def _signed(text: str) -> str:
    """Appends a line with a checksum, which shows whether anyone has edited the file."""
    return f"{text}{_SIGNATURE}{zlib.crc32(text.encode()):08x}.\n"
