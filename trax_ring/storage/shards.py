"""The sharded arrays of a checkpoint, which Orbax keeps in a folder beside its file.

`model.pkl.gz` names one folder in `model.shards`, and has a note in the place of each such array.
The folder reads back before the file names it, and is removed only when the file no longer does.
"""

import contextlib
import dataclasses
import glob
import math
import os
import re
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from trax_ring.support.types import Tree

_ARRAY_FIELDS = ("flat_weights", "flat_state", "slots", "other_tasks", "marked_model", "ema")
_NOTE = "in_shards"
_READ_BACK_BYTES = 2**28


@dataclasses.dataclass(frozen=True)
class StoredArray:
    """An array on the disk that is not read yet."""

    folder: Path
    key: str
    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def n_bytes(self) -> int:
        """Its size in memory."""
        return math.prod(self.shape) * self.dtype.itemsize


def home_of(checkpoint: Path) -> Path:
    """Where the folder of a checkpoint's shards lies."""
    return checkpoint.with_name(f"{checkpoint.name.removesuffix('.pkl.gz')}.shards")


def check_folder(folder: Path) -> None:
    """Refuses a run's folder below which Orbax cannot work at all."""
    if odd := next((p for p in folder.absolute().parts[1:] if "**" in p or "\\" in p), None):
        raise ValueError(
            f"Sharded weights cannot be saved below a folder called {odd}. Choose an output_dir "
            "whose path has neither ** nor a backslash."
        )


def start_writing(
    contents: dict[str, Any], checkpoint: Path, name: str
) -> tuple[dict[str, Any], Callable[[], None]]:
    """Copies each process's own shards off the devices, and writes them in the background.

    Returns the contents with notes for those arrays, and a function that waits for all processes.
    """
    arrays: dict[str, jax.Array] = {}

    def noted(leaf: object) -> object:
        if not isinstance(leaf, jax.Array):
            return leaf
        arrays[key := str(len(arrays))] = leaf
        return {_NOTE: key, "shape": leaf.shape, "dtype": leaf.dtype.name}

    notes = jax.tree.map(noted, _array_fields(contents))
    if not arrays:
        return contents, lambda: None
    import orbax.checkpoint as orbax

    folder = (home_of(checkpoint) / name).absolute()
    # Orbax joins the databases of the processes by globbing their whole path, brackets and all.
    # Below a path that is such a pattern, the arrays go into plain files instead.
    is_pattern = glob.escape(str(folder)) != str(folder)
    handler = orbax.PyTreeCheckpointHandler(use_ocdbt=not is_pattern, use_compression=False)
    writer = orbax.AsyncCheckpointer(handler)
    writer.save(folder, args=orbax.args.PyTreeSave(arrays))
    return contents | notes | {"shards": name}, writer.close


def read_back(contents: dict[str, Any], checkpoint: Path) -> None:
    """Raises OSError unless the shards just written can be read. Those that cannot are removed.

    It reads the smallest array, and further ones up to a limit that keeps a large run fast.
    """
    leaves = jax.tree.leaves(_array_fields(unread(contents, checkpoint)))
    arrays = sorted((x for x in leaves if isinstance(x, StoredArray)), key=lambda x: x.n_bytes)
    totals = np.cumsum([array.n_bytes for array in arrays])
    try:
        read(arrays[: max(int(np.sum(totals <= _READ_BACK_BYTES)), 1)])
    except ValueError as error:
        shutil.rmtree(arrays[0].folder, ignore_errors=True)
        raise OSError(
            f"{checkpoint} was not written, as it could not be read back. {error} Any earlier "
            "checkpoint is whole. Move the run to another folder, and resume it there."
        ) from error


def share(name: str, checkpoint: Path, copy: Path) -> None:
    """Gives the copy of a checkpoint its own folder, which takes no room where links are known."""

    def link(source: str, target: str) -> None:
        try:
            os.link(source, target)
        except OSError:
            shutil.copyfile(source, target)

    shutil.copytree(home_of(checkpoint) / name, home_of(copy) / name, copy_function=link)


def remove(checkpoint: Path, but: str | None = None) -> None:
    """Removes the shards of earlier or unfinished checkpoints of this name."""
    for folder in home_of(checkpoint).glob("[0-9]*-*"):
        if folder.name != but:
            shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(OSError):
        home_of(checkpoint).rmdir()


def unread(contents: dict[str, Any], checkpoint: Path) -> dict[str, Any]:
    """The contents of a checkpoint with a `StoredArray` for each note."""
    if "shards" not in contents:
        return contents
    folder = home_of(checkpoint) / str(contents["shards"])
    if not (re.fullmatch(r"\d+-\w+", str(contents["shards"])) and folder.is_dir()):
        raise ValueError(
            f"{checkpoint} keeps its weights in {folder}, which is missing. Copy or rename the "
            "file and that folder together."
        )

    def is_note(node: object) -> bool:
        return isinstance(node, dict) and _NOTE in node

    def stored(leaf: Any) -> Any:
        if not is_note(leaf):
            return leaf
        dtype = jax.numpy.dtype(leaf["dtype"])
        return StoredArray(folder, leaf[_NOTE], tuple(leaf["shape"]), dtype)

    return contents | jax.tree.map(stored, _array_fields(contents), is_leaf=is_note)


def read_all(contents: dict[str, Any]) -> dict[str, Any]:
    """Contents from `unread`, with each array whole in this process's memory."""
    return contents | read(_array_fields(contents)) if "shards" in contents else contents


def read(tree: Tree, shardings: Tree = None) -> Tree:
    """Reads each `StoredArray` straight into its sharding, or without any into NumPy."""
    leaves = jax.tree.leaves(tree)
    places = [None] * len(leaves) if shardings is None else jax.tree.leaves(shardings)
    wanted = {x: to for x, to in zip(leaves, places, strict=True) if isinstance(x, StoredArray)}
    if not wanted:
        return tree
    import orbax.checkpoint as orbax

    how = {
        x.key: orbax.ArrayRestoreArgs(sharding=to, dtype=x.dtype)
        if to
        else orbax.RestoreArgs(np.ndarray, x.dtype)
        for x, to in wanted.items()
    }
    folder = next(iter(wanted)).folder.absolute()
    arguments = orbax.args.PyTreeRestore(dict.fromkeys(how, 0), how, partial_restore=True)
    # Reading into NumPy concerns this process alone, so it must not wait for the others.
    alone = orbax.options.MultiprocessingOptions(None, {jax.process_index()})
    options = orbax.options.MultiprocessingOptions() if shardings is not None else alone
    reader = orbax.Checkpointer(orbax.PyTreeCheckpointHandler(), multiprocessing_options=options)
    try:
        with reader:
            arrays = reader.restore(folder, args=arguments)
    except MemoryError:
        raise
    except Exception as error:  # Orbax raises plain exceptions for what it cannot read.
        reason = str(error).partition("\n")[0][:200]
        raise ValueError(f"The arrays in {folder} are cut off or damaged ({reason}).") from error
    return jax.tree.map(lambda x: arrays[x.key] if isinstance(x, StoredArray) else x, tree)


def _array_fields(contents: dict[str, Any]) -> dict[str, Any]:
    return {field: contents[field] for field in _ARRAY_FIELDS if field in contents}
