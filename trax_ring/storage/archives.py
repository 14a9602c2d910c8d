"""The one reader of users' .npz files."""

import contextlib
import math
import zipfile
import zlib
from collections.abc import Collection, Iterator
from pathlib import Path

import numpy as np
from numpy.lib import format as npy

from trax_ring.support import pieces
from trax_ring.support.checks import check_bytes


def read_arrays(path: Path, names: Collection[str], max_bytes: int) -> dict[str, np.ndarray]:
    """Those arrays of an archive whose names, in lower case, are among `names`."""
    with _explaining_damage(path), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    check_bytes(f"{path}, unpacked,", size, max_bytes)
    with _explaining_damage(path), zipfile.ZipFile(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
        keys = [key for key in members if key.lower() in names]
        found = {key.lower(): _array(archive, members[key]) for key in keys}
    if len(found) < len(keys):
        raise ValueError(f"{path} has arrays whose names differ only in case: {keys}. Keep one.")
    return found


def _array(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    """A large one is copied to a temporary file, and not into memory."""
    with archive.open(member) as file:
        if member.file_size <= pieces.LARGEST_IN_MEMORY:
            return npy.read_array(file, allow_pickle=False)
        is_old = npy.read_magic(file) == (1, 0)
        read_header = npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0
        shape, is_by_columns, dtype = read_header(file)
        if dtype.hasobject or math.prod(shape) * dtype.itemsize > member.file_size:
            raise ValueError(f"{member.filename} holds objects, or is cut short")
        flat = pieces.empty((math.prod(shape),), dtype)
        for rows in pieces.slices(flat):
            flat[rows] = np.frombuffer(file.read(flat[rows].nbytes), dtype, len(flat[rows]))
        return flat.reshape(shape, order="F" if is_by_columns else "C")


@contextlib.contextmanager
def _explaining_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"{path} is not a whole .npz file of plain arrays ({error}). Write it with numpy.savez."
        ) from None
