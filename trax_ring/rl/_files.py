"""The files of a reinforcement-learning run: plain containers and arrays, with a version."""

from pathlib import Path
from typing import Any

from trax_ring.storage import pickles
from trax_ring.storage.files import PathLike
from trax_ring.support.checks import check_format_version

FORMAT_VERSION = 1


def write(path: PathLike, **contents: Any) -> None:
    """Writes `contents` as a dict, whole or not at all."""
    pickles.dump({"format_version": FORMAT_VERSION, **contents}, path)


def read(path: PathLike) -> dict[str, Any]:
    """Reads what `write` wrote."""
    contents = pickles.load(path)
    if not isinstance(contents, dict) or "format_version" not in contents:
        raise ValueError(f"{path} is not from a run of trax_ring. Choose another output_dir.")
    check_format_version(path, contents["format_version"], FORMAT_VERSION)
    return contents


def read_agent(path: PathLike, index_path: PathLike) -> dict[str, Any]:
    """Reads an agent's file, and fills in what the first release did not store there."""
    index = read(index_path)
    definition = {"gamma": f"{index['gamma']:g}", "max_steps": str(index["max_steps"])}
    return {"definition": definition, "owes_training": False, "n_updates": 0} | read(path)


def epoch_path(index_path: PathLike, epoch: int) -> Path:
    """Where one epoch's trajectories lie: `trajectories_epoch3.pkl` for `trajectories.pkl`."""
    path = Path(index_path)
    return path.with_stem(f"{path.stem}_epoch{epoch}")
