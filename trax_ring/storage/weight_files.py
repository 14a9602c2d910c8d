"""Reading and writing files of weights, and fitting their arrays to a tree."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import fastmath, shapes
from trax_ring.storage import pickles, shards, upgrades
from trax_ring.storage.files import PathLike
from trax_ring.storage.upgrades import Contents

FIT = "settings of fit"
"""The subject by which a run's definition says that it is of `fit`."""


def read(file_name: PathLike, lazily: bool = False, to_resume: bool = False) -> Contents:
    """Reads a file of any known format in the present one, which has at least `flat_weights`.

    `lazily` leaves the arrays of a sharded run on the disk, as `shards.StoredArray`. `to_resume`
    refuses a file of weights alone.
    """
    path = Path(file_name).expanduser()
    contents = shards.unread(upgrades.upgraded(pickles.load(path), path, to_resume), path)
    if to_resume and "step" not in contents:
        raise ValueError(f"{path} holds weights but no run. Pass it as init_checkpoint instead.")
    return contents if lazily else shards.read_all(contents)


def write(contents: Contents, file_name: PathLike) -> None:
    """Writes a file for `read`, whole or not at all."""
    contents = {"format_version": upgrades.FORMAT_VERSION, **contents}
    pickles.dump(contents, Path(file_name).expanduser())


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


def stored_signature(contents: Contents) -> Any:
    """The input signature in a file, or None."""
    if (example := contents.get("input_signature")) is None:
        return None
    items = zip(contents["input_shapes"], fastmath.tree_leaves(example), strict=True)
    signatures = iter([shapes.ShapeDtype(shape, item.dtype) for shape, item in items])
    return fastmath.nested_map(lambda _: next(signatures), example)


def signature_fields(signature: Any) -> Contents:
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


def model_arrays(contents: Contents, field: str) -> list[Any]:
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
    if array.shape == () and tuple(expected.shape) == (1,):  # Trax's bias of a single filter
        array = array[None]
    if array.shape != tuple(expected.shape) or array.dtype.kind in "OSU":
        return None
    return np.asarray(array, expected.dtype)


def _is_none(node: Any) -> bool:
    return node is None


def check_finished(contents: Mapping[str, Any], path: Path) -> None:
    """Refuses a run of `fit` that was cut short, since its weights would pass for the model."""
    if FIT in contents.get("definition", ()) and not contents["is_finished"]:
        raise ValueError(
            f"{path} is of an unfinished fit, which stopped after step {contents['step']}. Run the "
            "same fit again to finish it."
        )
