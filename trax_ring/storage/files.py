"""Where files go, and the rule for writing them.

An input is never written. Another existing file is replaced only by force. A file appears whole
or not at all: it is made in a hidden scratch folder nearby, and then renamed.
"""

import contextlib
import itertools
import os
import secrets
import shutil
import signal
import sys
import threading
import zlib
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import filelock
import platformdirs

PathLike = str | os.PathLike[str]
CACHE_VARIABLE = "TRAX_RING_CACHE"
"""The environment variable that names another folder for downloads and compiled programs."""
_SCRATCH = ".partial.{place}.{writer}"


class NotReplacedError(OSError):
    """A file was written whole, but had to be left under another name."""


def cache_folder() -> Path:
    """The folder for what can be fetched or computed again."""
    folder = os.environ.get(CACHE_VARIABLE) or platformdirs.user_cache_dir("trax_ring")
    return Path(folder).expanduser()


def check_outputs(
    outputs: Sequence[Path],
    inputs: Iterable[PathLike] = (),
    force: bool = False,
    switch: str = "--force",
) -> None:
    """Refuses outputs that are inputs, or that exist without `force`, which users call `switch`.

    A folder stands for the files in it, so an empty one is free.
    """
    sources = [path for path in (Path(given).expanduser() for given in inputs) if path.exists()]
    places = list(map(_place, outputs))
    for output, place in zip(outputs, places, strict=True):
        if any(os.path.lexists(parent) and not parent.is_dir() for parent in place.parents):
            raise NotADirectoryError(f"Cannot write {output}: a part of its path is not a folder.")
        if places.count(place) > 1:
            raise ValueError(f"{output} is named for two outputs. Give each its own name.")
        if source := next((s for s in sources if place.exists() and place.samefile(s)), None):
            raise ValueError(
                f"Writing {output} would overwrite the input {source}. Choose another name."
            )
    for output, place in zip(outputs, places, strict=True):
        is_taken = any(place.iterdir()) if place.is_dir() else os.path.lexists(place)
        if is_taken and not force:
            raise FileExistsError(
                f"{output} exists already. Choose another name, or write over it with {switch}."
            )


@contextlib.contextmanager
def writing(
    outputs: Sequence[Path], inputs: Iterable[PathLike] = (), force: bool = False
) -> Iterator[list[Path]]:
    """The whole rule, around a command's work. Yields a temporary path for each output.

    Whatever speaks against the outputs is raised before the block. They appear once it has ended.
    """
    check_outputs(outputs, inputs, force)
    with _unwinding_on_signals(), contextlib.ExitStack() as stack:
        partials = [stack.enter_context(scratch_for(path)) for path in outputs]
        yield partials
        check_outputs(outputs, force=force)  # the work may have taken hours
        _publish(partials, outputs)


@contextlib.contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yields a temporary path that replaces `path` once the block has written all of it.

    It has the same name, for libraries that choose a format by that. If the block makes a folder
    of it, its files replace their namesakes in `path`, and the others there stay.
    """
    with _unwinding_on_signals(), scratch_for(Path(path), alone=False) as partial:
        yield partial
        _publish([partial], [Path(path)])


def _place(path: Path) -> Path:
    """The one spelling of `path`. A link to a file is replaced, and so is not followed."""
    return path.resolve() if path.is_dir() else path.parent.resolve() / path.name


@contextlib.contextmanager
def scratch_for(path: Path, alone: bool = True) -> Iterator[Path]:
    """A path in a scratch folder of its own, which is locked while in use and removed after.

    With `alone`, it is refused if another writer has one for `path`.
    """
    place = _place(path)
    folder = next(folder for folder in (place, *place.parents) if folder.is_dir())
    checksum = f"{zlib.crc32(os.fsencode(place)):08x}"
    clear_abandoned(folder, checksum)
    if alone and any(folder.glob(_SCRATCH.format(place=checksum, writer="*") + "/new")):
        raise FileExistsError(f"Another command or run is writing {path}. Choose another name.")
    scratch = folder / _SCRATCH.format(place=checksum, writer=secrets.token_hex(8))
    try:
        with _locked(scratch, path):
            (scratch / "new").mkdir()
            yield scratch / "new" / place.name
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _locked(scratch: Path, output: Path) -> filelock.AcquireReturnProxy:
    """Makes and locks a scratch folder, which until then another writer may clear as abandoned."""
    # On Windows a file inherits the rights of the folder that it is made in, and keeps them.
    mode = 0o777 if sys.platform == "win32" else 0o700
    while True:
        try:
            scratch.mkdir(mode, exist_ok=True)
        except OSError as error:
            raise OSError(error.errno, f"Cannot write {output}: {error.strerror}") from error
        with contextlib.suppress(FileNotFoundError):
            return filelock.FileLock(scratch / "lock", thread_local=False).acquire()


def clear_abandoned(folder: Path, checksum: str = "[0-9a-f]" * 8) -> None:
    """Removes what killed processes left in `folder`, of any file or of one path's `checksum`."""
    for scratch in folder.glob(_SCRATCH.format(place=checksum, writer="[0-9a-f]" * 16)):
        with contextlib.suppress(OSError):  # locked, or another user's
            with filelock.FileLock(scratch / "lock", timeout=0):
                shutil.rmtree(scratch, ignore_errors=True)
            scratch.rmdir()  # Windows keeps a folder while a file in it is open


def _publish(partials: Sequence[Path], outputs: Sequence[Path]) -> None:
    """Renames nothing until all is on the disk, so that a full one changes no output."""
    moves = []
    for partial, place in zip(partials, map(_place, outputs), strict=True):
        files = sorted(f for f in partial.rglob("*") if f.is_file()) if partial.is_dir() else []
        for file in files or [partial]:
            with file.open("rb+") as written:
                os.fsync(written.fileno())
        is_merged = files and place.is_dir()
        moves += [(f, place / f.relative_to(partial)) for f in (files if is_merged else [partial])]
    failures = []
    for partial, place in moves:
        place.parent.mkdir(parents=True, exist_ok=True)
        if place.is_file() and partial.is_file():
            shutil.copymode(place, partial)  # a private file stays private
        try:
            partial.replace(place)
        except OSError as error:  # Windows does not replace a file that a program has open.
            names = (place.with_name(f"new{n}_{place.name}") for n in itertools.count(1))
            kept = partial.rename(next(name for name in names if not os.path.lexists(name)))
            failures.append(
                f"Cannot replace {place} ({error.strerror}), so the result is in {kept}. Close any "
                "program that has the old file open, and rename the new one."
            )
    if failures:
        raise NotReplacedError(" ".join(failures))


@contextlib.contextmanager
def _unwinding_on_signals() -> Iterator[None]:
    """Has the signals that would end the process on the spot run its `finally` blocks first."""
    is_main = threading.current_thread() is threading.main_thread()
    numbers = [s for s in signal.Signals if is_main and s.name in ("SIGTERM", "SIGHUP")]
    taken = [number for number in numbers if signal.getsignal(number) is signal.SIG_DFL]
    for number in taken:
        signal.signal(number, lambda number, _frame: sys.exit(128 + number))
    try:
        yield
    finally:
        for number in taken:
            signal.signal(number, signal.SIG_DFL)
