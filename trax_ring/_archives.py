"""The one reader of users' .npz files."""

import zipfile
import zlib
from collections.abc import Collection
from pathlib import Path

import numpy as np


def read_arrays(path: Path, names: Collection[str], max_bytes: int) -> dict[str, np.ndarray]:
    """Those arrays of an archive whose names, in lower case, are among `names`."""
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        if size <= max_bytes:
            with np.load(path, allow_pickle=False) as arrays:
                return {key.lower(): arrays[key] for key in arrays if key.lower() in names}
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(
            f"{path} is not a whole .npz file of plain arrays ({error}). Write it with numpy.savez."
        ) from None
    raise ValueError(
        f"{path} unpacks to {size / 2**30:.1f} GiB, past the limit of {max_bytes / 2**30:g} GiB "
        "for one file; split it."
    )
