"""Reading weights from our files and from each of Trax's, and fitting them to a layer."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import _pickles, fastmath, shapes
from trax_ring._checks import check_format_version
from trax_ring._files import PathLike
from trax_ring.layers import _scope, _trees

if TYPE_CHECKING:
    from trax_ring.layers.base import Layer

FORMAT_VERSION = 1


def read(file_name: PathLike) -> dict[str, Any]:
    """Reads any known format as a dict with at least `flat_weights`, a list of arrays."""
    path = Path(file_name).expanduser()
    contents = _pickles.load(path)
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
    return contents


def side_file_of(path: Path, part: str) -> Path:
    """Where Trax's Loop keeps the arrays of `part` for the checkpoint at `path`."""
    return path.with_name(f"{path.name.removesuffix('.pkl.gz')}.{part}.npy.gz")


def read_side_file(path: Path) -> list[np.ndarray]:
    """Reads `np.save` records that lie back to back."""
    arrays = []
    with path.open("rb") as file:
        records = _pickles.unpacked(file, str(path))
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


def pour_into(
    layer: "Layer", field: str, arrays: Sequence[Any], template: Any, source: object
) -> Any:
    """`pour` for the weights or state of `layer`, naming a mismatch by its path in the model."""
    return pour(arrays, template, field, source, lambda keys: _trees.path_to(layer, field, keys))


def model_arrays(contents: dict[str, Any], field: str) -> list[Any]:
    """The model's weights or state, without those of the loss that follow them in our files."""
    return contents[f"flat_{field}"][: contents.get("n_model_arrays", {}).get(field)]


def write_layer(layer: "Layer", file_name: PathLike, weights_only: bool, signature: Any) -> None:
    """Implements `Layer.save_to_file`."""
    contents = {"format_version": FORMAT_VERSION, "flat_weights": flatten(layer.weights)}
    if not weights_only:
        contents["flat_state"] = flatten(layer.state)
    if signature is not None:
        contents |= signature_fields(shapes.signature(signature))
    _pickles.dump(contents, Path(file_name).expanduser())


def load_layer(
    layer: "Layer", file_name: PathLike, weights_only: bool, signature: Any
) -> tuple[Any, Any]:
    """Implements `Layer.init_from_file`."""
    contents = read(file_name)
    if signature is None:
        signature = stored_signature(contents)
        if isinstance(signature, tuple | list):  # a whole batch, with the fields for the loss
            signature = signature[0] if layer.n_in == 1 else tuple(signature[: layer.n_in])
    fields = ["weights"] if weights_only or "flat_state" not in contents else ["weights", "state"]
    with _scope.opened() as scope:
        if signature is None:
            if not layer._has_weights() and contents["flat_weights"]:
                raise ValueError(f"{file_name} stores no input signature. Pass input_signature.")
            templates = layer.weights, layer.state
        elif "state" in fields:
            templates = layer.weights_and_state_signature(signature)
        else:
            templates = layer.init(signature)
        for field, template in zip(fields, templates, strict=False):
            tree = pour_into(layer, field, model_arrays(contents, field), template, file_name)
            setattr(layer, field, jax.tree.map(jnp.asarray, tree))
    scope.commit("weights", "state")
    return layer.weights, layer.state


def _fit(array: Any, expected: Any, what: str) -> np.ndarray | None:
    """`array` in the shape and type of `expected`, or None if it is something else."""
    array = np.asarray(array)
    if not hasattr(expected, "dtype"):
        expected = jnp.asarray(expected)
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
