"""The files that paths stand for: themselves, or those in a folder or a zip file."""

import dataclasses
import itertools
import zipfile
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path

from trax_ring.motion.formats.recording import MAX_BYTES
from trax_ring.storage.tables import PARQUET, WORKBOOKS
from trax_ring.support.checks import check_bytes

MAX_FILES = 1000
_DEEPEST = 3  # levels of folders
TABLES = {".csv", ".tsv", ".txt", *WORKBOOKS, *PARQUET}
_CONTROLS = bytes([*range(1, 9), *range(14, 32)])
_BINARY = {
    ".mtb": "export it from MT Manager as ASCII",
    ".cwa": "export it from OMGUI as raw CSV",
    ".gt3x": "export it from ActiLife as raw CSV",
    ".npy": "save the arrays acc, gyr and rate in one .npz file",
    ".gz": "unpack it",
    **dict.fromkeys((".h5", ".hdf5", ".mat", ".json", ".bag", ".c3d"), "export it as CSV"),
}


@dataclasses.dataclass(frozen=True)
class File:
    """One file that may hold samples.

    Attributes:
      path: Where its bytes are.
      shown: Its path as the user knows it, which may lead through a zip file.
      source: The user's own file: this one, or the zip file that it came in.
      is_named: Whether the user gave it by name, and not as one of a folder or a zip file.
    """

    path: Path
    shown: Path
    source: Path
    is_named: bool


class Unpacker:
    """Lists files, and unpacks zip files into `scratch` until they pass the limit together."""

    def __init__(self, scratch: Path) -> None:
        self._scratch = scratch
        self._n_bytes = self._n_archives = 0

    def files_of(self, path: Path) -> list[File]:
        """The tables that a path stands for, in alphabetical order."""
        if not path.exists():
            raise FileNotFoundError(f"There is no file {path}.")
        if cure := path.is_file() and _BINARY.get(path.suffix.lower()):
            raise ValueError(f"{path} is of a kind that cannot be read; {cure}.")
        if not path.is_dir() and path.suffix.lower() != ".zip":
            return [File(path, path, path, is_named=True)]
        found = self._in_folder(path, _DEEPEST) if path.is_dir() else self._in_zip(path)
        files = list(itertools.islice(found, MAX_FILES + 1))
        _check_count(path, len(files))
        if not files:
            raise no_tables_in(path)
        return files

    def _in_folder(self, folder: Path, depth: int) -> Iterator[File]:
        """Its own tables; or, if it has none, those of its folders and zip files."""
        entries = sorted(filter(_is_visible, folder.iterdir()), key=_alphabetical)
        tables = [path for path in entries if path.suffix.lower() in TABLES and path.is_file()]
        yield from (File(path, path, path, is_named=False) for path in tables)
        for path in entries if depth and not tables else ():
            if path.is_dir():
                yield from self._in_folder(path, depth - 1)
            elif path.suffix.lower() == ".zip":
                yield from self._in_zip(path)

    def _in_zip(self, path: Path) -> Iterator[File]:
        self._n_archives += 1
        folder = self._scratch / str(self._n_archives)
        try:
            with zipfile.ZipFile(path) as archive:
                members = list(_tables_among(archive.infolist()))
                _check_count(path, len(members))
                # zipfile gives no more of a member than its entry states.
                self._n_bytes += sum(member.file_size for member in members)
                check_bytes(f"{path}, unpacked,", self._n_bytes, MAX_BYTES)
                unpacked = {Path(archive.extract(member, folder)) for member in members}
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise ValueError(f"{path} cannot be unpacked ({error}). Unpack it first.") from None
        for file in sorted(unpacked, key=_alphabetical):
            yield File(file, path / file.relative_to(folder), path, is_named=False)


def no_tables_in(path: Path) -> ValueError:
    """The refusal of a folder or a zip file, by what it holds instead."""
    if path.is_dir():
        inner = sorted(itertools.islice(filter(Path.is_file, path.rglob("*")), MAX_FILES))
    else:
        with zipfile.ZipFile(path) as archive:
            inner = [path / member.filename for member in archive.infolist() if not member.is_dir()]
    inner = list(filter(_is_visible, inner))
    if tables := [file for file in inner if file.suffix.lower() in TABLES]:
        return ValueError(
            f"{path} has no tables at hand; give a folder such as {tables[0].parent}."
        )
    if archives := [file for file in inner if file.suffix.lower() == ".npz"]:
        way = f"give one of them, such as {archives[0]}" if path.is_dir() else "unpack it"
        return ValueError(f"{path} holds .npz files, each of which is a whole recording; {way}.")
    for file in inner:
        if cure := _BINARY.get(file.suffix.lower()):
            return ValueError(f"{file} is of a kind that cannot be read; {cure}.")
    if not inner:
        return ValueError(f"{path} holds no files.")
    return ValueError(
        f"{path} holds no files that end in {', '.join(sorted(TABLES))}, but others such as "
        f"{inner[0].name}. If those are tables of text, give them by name; if not, export them "
        "as CSV."
    )


def is_binary(path: Path) -> bool:
    """Whether a file begins with many bytes that no text has. A zip file does not count."""
    with path.open("rb") as file:
        start = file.read(2**16)
    n_controls = len(start) - len(start.translate(None, _CONTROLS))
    return n_controls > 0.02 * len(start) and not zipfile.is_zipfile(path)


def _tables_among(members: Iterable[zipfile.ZipInfo]) -> Iterator[zipfile.ZipInfo]:
    for member in members:
        name = Path(member.filename)
        if name.suffix.lower() in TABLES and _is_visible(name) and not member.is_dir():
            yield member


def _is_visible(path: Path) -> bool:
    """False for hidden files, and for what macOS and Excel leave beside a file."""
    return not path.name.startswith((".", "~$", "__MACOSX"))


def _alphabetical(path: Path) -> str:
    return str(path).casefold()


def _check_count(path: Path, n_files: int) -> None:
    if n_files > MAX_FILES:
        raise ValueError(
            f"{path} holds more than {MAX_FILES:,} tables; give those of one recording."
        )
