"""The two sets of RING weights that its authors publish inside the `imt-ring` package.

The wheel is downloaded with pip, through whatever index the user has set up. It is only read as a
zip file: nothing in it is installed or run.
"""

import contextlib
import hashlib
import subprocess
import sys
import tempfile
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import filelock

from trax_ring.motion._trained import TrainedRing, from_haiku
from trax_ring.storage import pickles
from trax_ring.storage.files import PathLike, atomic_path, cache_folder
from trax_ring.support.checks import check_choice
from trax_ring.support.config import configurable

__all__ = ["WEIGHT_SETS", "published_ring"]


class _WeightSet(NamedTuple):
    member: str
    n_bytes: int
    sha256: str


_WEIGHT_SETS = {
    "100hz": _WeightSet(
        "ring/ml/params/0x1d76628065a71e0f.pickle",
        9351038,
        "613355baf7f0fa70910fd047d4f658711f6e085a4d583870f0b739d1e0e7fc41",
    ),
    "rate": _WeightSet(
        "ring/ml/params/0x13e3518065c21cd8.pickle",
        9355838,
        "661da4d732be4cdc4997917b9f24de43dd34d6aa9113f75fbdaab51d6576f3b0",
    ),
}
WEIGHT_SETS = tuple(_WEIGHT_SETS)

_REQUIREMENT = "imt-ring==1.7.1"
_DOWNLOAD = ("download", "--no-deps", "--only-binary=:all:", _REQUIREMENT)


@configurable
def published_ring(
    parents: Sequence[int],
    weights: str = "100hz",
    path: PathLike | None = None,
    remat: bool = False,
    mode: str = "eval",
) -> TrainedRing:
    """`models.RING` with its authors' weights: `features.network_input` in, raw output out.

    Args:
      parents: Each body's parent, or -1 for a root.
      weights: "100hz" takes 9 features at that rate; "rate" takes 10, at 40 to 200 Hz.
      path: An `imt-ring` wheel, or that set's pickle from it, to read instead of downloading.
      remat: As for `models.RING`.
      mode: As for `models.RING`.

    Raises:
      OSError: The weights are not in the cache and cannot be downloaded.
      ValueError: The file does not hold exactly the published weights.
    """
    check_choice("weights", weights, _WEIGHT_SETS)
    pickled = _cached(weights) if path is None else _extract(Path(path).expanduser(), weights)
    arrays = from_haiku(pickles.loads(pickled, f"The {weights} weights"))
    return TrainedRing(parents, arrays, remat, mode)


def weight_set_in(path: Path) -> str | None:
    """The name of the published set whose pickle has the size of this file, if any."""
    sizes = {weight_set.n_bytes: name for name, weight_set in _WEIGHT_SETS.items()}
    return sizes.get(path.stat().st_size)


def _cached(name: str) -> bytes:
    """The pickle of a weight set, downloaded first if it is missing or damaged."""
    folder = cache_folder()
    file = folder / f"{name}.pickle"

    def intact() -> bytes | None:
        return data if file.is_file() and _matches(data := file.read_bytes(), name) else None

    if data := intact():
        return data
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / "download.lock"):
        if not intact():  # Another process may have held the lock to fetch it.
            _download_to(folder)
    return file.read_bytes()


def _download_to(folder: Path) -> None:
    print(f"Downloading the published RING weights (17 MB) to {folder}, once.", file=sys.stderr)
    with tempfile.TemporaryDirectory() as scratch:
        # -P, so that a pip.py in the user's folder is not what runs.
        command = [sys.executable, "-P", "-m", "pip", *_DOWNLOAD, "--dest", scratch]
        options = ["--quiet", "--no-input", "--disable-pip-version-check", "--retries=1"]
        pip = subprocess.run([*command, *options], capture_output=True, text=True, check=False)
        wheel = next(Path(scratch).glob("*.whl"), None)
        if pip.returncode or wheel is None:
            reason = pip.stderr.strip().rpartition("\n")[2]
            raise OSError(
                f"Could not download the published RING weights ({reason}). Where there is a "
                f"network, run 'pip {' '.join(_DOWNLOAD)}', and give that wheel as the weights."
            )
        for name in _WEIGHT_SETS:
            with atomic_path(folder / f"{name}.pickle") as partial:
                partial.write_bytes(_extract(wheel, name))


def _extract(path: Path, name: str) -> bytes:
    """The pickle of a weight set from a wheel or from the pickle itself, checked by its hash."""
    wanted = _WEIGHT_SETS[name]
    with path.open("rb") as file:
        data = file.read(wanted.n_bytes + 1)
        # Whatever is wrong with a wheel, the hash below reports it.
        with (
            contextlib.suppress(zipfile.BadZipFile, zlib.error, EOFError, KeyError),
            zipfile.ZipFile(file) as wheel,
            wheel.open(wanted.member) as member,
        ):
            data = member.read(wanted.n_bytes + 1)
    if not _matches(data, name):
        raise ValueError(
            f"{path} does not hold the published {name!r} weights, or is damaged. "
            f"Get the wheel with 'pip {' '.join(_DOWNLOAD)}'."
        )
    return data


def _matches(data: bytes, name: str) -> bool:
    return hashlib.sha256(data).hexdigest() == _WEIGHT_SETS[name].sha256
