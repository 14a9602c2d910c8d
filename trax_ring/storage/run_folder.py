"""A run's output folder, which belongs to one run, and which only its chief writes to."""

import contextlib
import itertools
import shutil
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import filelock

from trax_ring.storage import pickles, shards
from trax_ring.storage.files import atomic_path, check_outputs

LAST = "model"
SUFFIX = ".pkl.gz"
START_AFRESH = "To start afresh, choose another output_dir or move that one away."

_SIGNATURE = "\n# Written by trax_ring, which replaces it only while it has the checksum "
_SIGNS_OF_JOBS = {
    "training": ("model.pkl*", f"model_[0-9]*{SUFFIX}", f"highest_*{SUFFIX}", f"lowest_*{SUFFIX}"),
    "reinforcement learning": ("rl.pkl", f"policy/{LAST}{SUFFIX}"),
    "variational EM with restarts": (f"restart_0/{LAST}{SUFFIX}",),
}
_SIGNS_OF_A_RUN = (
    "rl.pkl",
    *(
        f"{part}{name}"
        for part in ("", "policy/", "restart_0/")
        for name in (".lock", "model.pkl", "model.pkl.gz")
    ),
)
_REPORTS = (
    "config.gin",
    "layers.txt",
    "learner.json",
    "metrics.jsonl",
    "learning_curve.png",
    "log.h5",
    "free_energy.png",
    "dictionary.png",
    "evaluation.ftr",
    "evaluation.png",
    "trajectories.pkl",
    "wandb_id.txt",
)


def checkpoint_in(folder: Path) -> Path | None:
    """The last checkpoint in `folder`, under our name or early Trax's."""
    candidates = (folder / f"{LAST}{SUFFIX}", folder / f"{LAST}.pkl")
    return next((path for path in candidates if path.exists()), None)


def failure_in(folder: Path | str, reason: str | None) -> ValueError:
    """The error for a run that failed, which says what is left of it."""
    path = checkpoint_in(Path(folder).expanduser())
    left = f"The last good checkpoint is {path}" if path else "No checkpoint was written"
    return ValueError(f"Training failed: {reason}. {left}.")


def refuse_other_jobs(folder: Path, job: str | None) -> None:
    """Refuses a folder that holds a run of another kind than `job`, or with None, of any kind."""
    for other, patterns in _SIGNS_OF_JOBS.items():
        found = [path for pattern in patterns for path in folder.glob(pattern)]
        if found and other != job:
            raise ValueError(
                f"{found[0]} belongs to a run of {other} that this job cannot resume. "
                f"{START_AFRESH}"
            )


def check_reports(
    folder: Path, inputs: Sequence[Path], force: bool, switch: str = "--force"
) -> None:
    """A run may write over its own reports. Without a run, files so named are the user's."""
    has_run = any((folder / sign).exists() for sign in _SIGNS_OF_A_RUN)
    is_resumed = checkpoint_in(folder) is not None  # which leaves config.gin as it is
    names = [name for name in _REPORTS if not (is_resumed and name == "config.gin")]
    check_outputs([folder / name for name in names], inputs, force or has_run, switch)


def hand_over(folder: Path) -> None:
    """Lets the next run in `folder` take the reports there for its own."""
    if any((folder / name).exists() for name in _REPORTS):
        (folder / ".lock").touch()


class Folder:
    """Writes nothing if it has no path. Only with `force` does it replace a user's config.gin.

    Attributes:
      notes: Text files by name, which are written once the run has done something.
    """

    def __init__(self, path: Path | None, force: bool = False) -> None:
        self.notes: dict[str, str] = {}
        self._path, self._force = path, force
        self._claim: Any = None
        self._work: Any = None
        self._known = self._stamp()
        if path:
            # One claim serves a whole process, where a new Loop often replaces an idle one.
            self._claim = filelock.FileLock(
                path.resolve() / ".lock", timeout=0, is_singleton=True, thread_local=False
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
        try:
            with self.locked():
                pickles.dump(contents, first)
                for copy in copies:
                    if "shards" in contents:
                        shards.share(contents["shards"], first, copy)
                    with atomic_path(copy) as partial:
                        shutil.copyfile(first, partial)
                for written in (first, *copies):
                    shards.remove(written, but=contents.get("shards"))
                self._known = self._stamp()
        except OSError as error:
            raise OSError(
                f"Could not write a checkpoint to {self._path}: {error.strerror or error}. The "
                "last one is whole; make room and run again to resume from it."
            ) from error

    def note_configuration(self, text: str, step: int) -> None:
        """Notes `config.gin`, or a file beside it if that is a resumed run's or the user's."""
        if self._path is None:
            return
        others = (f"config_{step}_{number}.gin" for number in itertools.count(2))
        for name in itertools.chain(["config.gin", f"config_{step}.gin"], others):
            if not (file := self._path / name).exists():
                break
            there = file.read_text(encoding="utf-8", errors="replace")
            if there in (text, _signed(text)):
                return
            is_ours = there == _signed(there.rpartition(_SIGNATURE)[0])
            if self._known is None and (is_ours or self._force):
                break
        self.notes[name] = _signed(text)

    def write_notes(self) -> None:
        """Writes those of `notes` that are not written yet."""
        while self._path is not None and self.notes:
            name, text = self.notes.popitem()
            with atomic_path(self._path / name) as partial:
                partial.write_text(text, encoding="utf-8")

    def keep_trax_files(self) -> None:
        """Copies a checkpoint of Trax's aside, since Trax cannot resume from what replaces it."""
        if self._path is None or (self._path / "trax_original").exists():
            return
        with atomic_path(self._path / "trax_original") as partial:
            partial.mkdir()
            for file in (*self._path.glob(f"{LAST}.*"), *self._path.glob("config.gin")):
                shutil.copy(file, partial)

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
    """With a last line by which a file that nobody has edited is known."""
    return f"{text}{_SIGNATURE}{zlib.crc32(text.encode()):08x}.\n"
