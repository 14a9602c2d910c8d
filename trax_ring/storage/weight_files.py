"""Reading weights from our files and from each of Trax's, and fitting them to a tree."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import fastmath, shapes
from trax_ring.storage import pickles, shards
from trax_ring.storage.files import PathLike
from trax_ring.support.checks import check_format_version

FORMAT_VERSION = 2
FIT = "settings of fit"
"""The subject by which a run's definition says that it is of `fit`."""


def read(file_name: PathLike, lazily: bool = False) -> dict[str, Any]:
    """Reads any known format as a dict with at least `flat_weights`, a list of arrays.

    `lazily` leaves the arrays of a sharded run on the disk, as `shards.StoredArray`.
    """
    path = Path(file_name).expanduser()
    contents = pickles.load(path)
    if isinstance(contents, tuple | list) and len(contents) == 4:
        contents = _from_oldest_tuple(contents)
    if not isinstance(contents, dict) or not {"flat_weights", "weights"} & contents.keys():
        raise ValueError(f"{path} is a pickle, but not a checkpoint: it holds no weights.")
    check_format_version(path, contents.get("format_version", 0), FORMAT_VERSION)
    if "flat_weights" not in contents:  # Trax 1.2 stored trees
        state = contents.get("state", contents.get("model_state", ()))
        contents["flat_weights"] = flatten(contents["weights"])
        contents["flat_state"] = flatten(state)
    elif isinstance(contents["flat_weights"], int):  # Trax's Loop keeps arrays in side files
        oldest_name = path.with_name(f"{path.name}.npy")
        side_file = oldest_name if oldest_name.exists() else side_file_of(path, "weights")
        contents["flat_weights"] = read_side_file(side_file)
    contents = shards.unread(contents, path)
    return contents if lazily else shards.read_all(contents)


def side_file_of(path: Path, part: str) -> Path:
    """Where Trax's Loop keeps the arrays of `part` for the checkpoint at `path`."""
    return path.with_name(f"{path.name.removesuffix('.pkl.gz')}.{part}.npy.gz")


def read_side_file(path: Path) -> list[np.ndarray]:
    """Reads `np.save` records that lie back to back."""
    arrays = []
    with path.open("rb") as file:
        records = pickles.unpacked(file, str(path))
        while records.peek(1):  # type: ignore[attr-defined]
            try:
                arrays.append(np.lib.format.read_array(records, allow_pickle=False))
            except (ValueError, MemoryError) as error:
                raise ValueError(f"{path} is cut off or damaged ({error}).") from error
    return arrays


def flatten(tree: Any) -> list[Any]:
    """The leaves as NumPy arrays, in the order of files: dicts by sorted key, as after `jit`."""
    leaves = jax.tree.leaves(tree, is_leaf=_is_none)
    return [None if leaf is None else np.asarray(leaf) for leaf in leaves]


def example_of(signature: Any) -> Any:
    """Zeros shaped like one example: a signature in arrays alone, which Trax can read too."""
    return fastmath.nested_map(
        lambda item: np.zeros((*(min(n, 1) for n in item.shape[:1]), *item.shape[1:]), item.dtype),
        signature,
    )


def stored_signature(contents: dict[str, Any]) -> Any:
    """The input signature in a file, or None."""
    example = contents.get("input_signature")
    if "input_shapes" not in contents or example is None:
        return shapes.signature(example)
    items = zip(contents["input_shapes"], fastmath.tree_leaves(example), strict=True)
    signatures = iter([shapes.ShapeDtype(shape, item.dtype) for shape, item in items])
    return fastmath.nested_map(lambda _: next(signatures), example)


def signature_fields(signature: Any) -> dict[str, Any]:
    """The entries from which `stored_signature` gets `signature` back."""
    return {
        "input_signature": example_of(signature),
        "input_shapes": [tuple(item.shape) for item in fastmath.tree_leaves(signature)],
    }


def pour(
    arrays: Sequence[Any],
    template: Any,
    what: str,
    source: object,
    owner_of: Callable[[Sequence[Any]], str] = jax.tree_util.keystr,  # type: ignore[assignment]
) -> Any:
    """Fills the structure of `template` with `arrays`, or says where they do not fit."""
    places, structure = jax.tree.flatten_with_path(template, is_leaf=_is_none)
    fitted = []
    for array, (keys, expected) in zip(arrays, places, strict=False):
        fit = None if expected is None else _fit(array, expected, what)
        if expected is not None and fit is None:
            raise ValueError(
                f"{source} is from another model: for the {what} of {owner_of(keys)} it has "
                f"shape {np.shape(array)} where {np.shape(expected)} is expected "
                f"({len(arrays)} arrays found, {len(places)} expected)."
            )
        fitted.append(fit)
    if len(arrays) != len(places):
        missing = f", none for {owner_of(places[len(arrays)][0])}" if places[len(arrays) :] else ""
        raise ValueError(
            f"{source} is from another model: it has {len(arrays)} arrays of {what} "
            f"where {len(places)} are expected{missing}."
        )
    return jax.tree.unflatten(structure, fitted)


def model_arrays(contents: dict[str, Any], field: str) -> list[Any]:
    """The model's weights or state, without those of the loss that follow them in our files."""
    return contents[f"flat_{field}"][: contents.get("n_model_arrays", {}).get(field)]


def _fit(array: Any, expected: Any, what: str) -> Any:
    """`array` in the shape and type of `expected`, or None if it is something else."""
    if not hasattr(expected, "dtype"):
        expected = jnp.asarray(expected)
    if isinstance(array, shards.StoredArray):
        fits = array.shape == tuple(expected.shape)
        return dataclasses.replace(array, dtype=expected.dtype) if fits else None
    array = np.asarray(array)
    if array.dtype == np.uint16 and jnp.issubdtype(expected.dtype, jnp.floating):
        array = array.view(jnp.bfloat16)  # how Trax stores bfloat16
    # Old position tables have a leading axis of one; Trax's state may have a device axis.
    has_extra_axis = array.ndim > 0 and array.shape[1:] == tuple(expected.shape)
    if has_extra_axis and (len(array) == 1 or (what == "state" and len(array) > 1)):
        array = array[0]
    if array.shape != tuple(expected.shape) or array.dtype.kind in "OSU":
        return None
    return np.asarray(array, expected.dtype)


def _from_oldest_tuple(contents: Sequence[Any]) -> Any:
    optimizer_state, step, history, state = contents
    if not isinstance(optimizer_state, tuple | list) or len(optimizer_state) != 3:
        return None
    weights, slots, _ = optimizer_state
    return {"weights": weights, "slots": slots, "step": step, "history": history, "state": state}


def _is_none(node: Any) -> bool:
    return node is None


def check_finished(contents: Mapping[str, Any], path: Path) -> None:
    """Refuses a run of `fit` that was cut short, since its weights would pass for the model."""
    if FIT in contents.get("definition", ()) and not contents["is_finished"]:
        raise ValueError(
            f"{path} is of an unfinished fit, which stopped after step {contents['step']}. Run the "
            "same fit again to finish it."
        )
