"""A layer's weights, to and from a file."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp

from trax_ring import fastmath, shapes
from trax_ring.core import bases, modes, ownership, paths, scopes, trees
from trax_ring.core.info import Node, info_of
from trax_ring.core.paths import Leaf, Patterns
from trax_ring.shapes import Signature
from trax_ring.storage.files import PathLike
from trax_ring.storage.upgrades import Contents
from trax_ring.storage.weight_files import (
    flatten,
    model_arrays,
    pour,
    read,
    signature_fields,
    stored_signature,
    write,
)
from trax_ring.support.types import Array, Tree


def write_layer(
    layer: Node, file_name: PathLike, weights_only: bool, signature: Signature | None
) -> None:
    """Implements `Layer.save_to_file`."""
    contents: Contents = {"flat_weights": flatten(layer.weights), "paths": places(layer)}
    if not weights_only:
        contents["flat_state"] = flatten(layer.state)
    if signature is not None:
        contents |= signature_fields(shapes.signature(signature))
    items = jax.tree.leaves(last := scopes.read(layer, "signature"))
    if items and all(isinstance(n, int) for item in items for n in getattr(item, "shape", [None])):
        contents["initialized_for"] = signature_fields(shapes.signature(last))
    write(bases.referring_to_base(contents, layer), file_name)


def places(model: Node) -> dict[str, Any]:
    """What a file records of paths: the model's name, and each array's index in the flat lists."""
    record: dict[str, Any] = {"name": paths.given_name(model)}
    for field in ("weights", "state"):
        index = {leaf: i for i, leaf in enumerate(_keyed(model, field).values())}
        record[field] = {path: index[leaf] for path, leaf in paths.leaves(model, field).items()}
    return record


def load_layer(
    layer: Node,
    file_name: PathLike,
    weights_only: bool,
    signature: Signature | None,
    base: Node | None = None,
) -> tuple[Tree, Tree]:
    """Implements `Layer.init_from_file`. `base` has what a file of adapters leaves out."""
    contents = bases.completed(read(file_name), base or layer, file_name)
    if signature is None:
        signature = _signature_for(layer, contents, file_name, trees.has_weights(layer))
    fields = ["weights"] if weights_only or "flat_state" not in contents else ["weights", "state"]
    with scopes.opened() as scope:
        if signature is None:
            templates = layer.weights, layer.state
        elif "state" in fields:
            templates = built_shapes(layer, signature)
        else:
            templates = layer.init(signature)
        for field, template in zip(fields, templates, strict=False):
            tree = pour_into(layer, field, model_arrays(contents, field), template, file_name)
            setattr(layer, field, jax.tree.map(jnp.asarray, tree))
        if weights_only:
            _load_learnt_state(layer, paths.leaves(layer, "state"), contents)
        ownership.mark(layer)
    scope.commit("weights", "state", "origin")
    bases.note_training(layer, bases.Training.of(contents))
    modes.mark_trained(layer)
    return layer.weights, layer.state


def load_part(
    model: Node,
    file_name: PathLike,
    weights_only: bool,
    signature: Signature | None,
    only: Patterns,
) -> tuple[Tree, Tree]:
    """Implements `Layer.init_from_file` with `only`."""
    contents = bases.completed(read(file_name), model, file_name)
    fields = ["weights"] if weights_only or "flat_state" not in contents else ["weights", "state"]
    if signature is None and scopes.read(model, "signature") is None:
        is_whole = not any(trees.awaits_init(part) for part in trees.walk(model))
        signature = _signature_for(model, contents, file_name, is_whole)
    with scopes.opened() as scope:
        if signature is not None:
            given = ownership.to_keep(model, is_part=True)
            model.init(signature, use_cache=True)
            for part in trees.walk(model):
                if not part.sublayers and id(part) not in given:
                    scopes.write(part, "origin", trees.STAND_IN)
        leaves = {field: paths.leaves(model, field) for field in fields}
        known = [path for field in fields for path in leaves[field]]
        for pattern in [only] if isinstance(only, str) else only:
            chosen = paths.select(model, known, pattern)
            for field in fields:
                wanted = {
                    path: leaf
                    for path in chosen
                    if (leaf := leaves[field].get(path))
                    and (field == "weights" or not info_of(leaf.owner).state_is_setting)
                }
                if wanted:
                    _assign(_found(model, field, wanted, contents, file_name), field)
        if weights_only:
            owners = {leaves["weights"][path].owner for path in paths.select(model, known, only)}
            state = paths.leaves(model, "state")
            _load_learnt_state(
                model, {p: a for p, a in state.items() if a.owner in owners}, contents
            )
    scope.commit("weights", "state", "origin", "signature")
    layers = {each.path: each.layer for each in reversed(list(paths.outline(model).walk()))}
    for path in layers.keys() & paths.select(model, [*known, *layers], only):
        modes.mark_trained(layers[path])
    return model.weights, model.state


def built_shapes(layer: Node, signature: Signature) -> tuple[Tree, Tree]:
    """Implements `Layer.weights_and_state_signature`."""

    def build() -> tuple[Tree, Tree]:
        with scopes.opened():
            return layer.init(signature)

    return fastmath.abstract_eval(build)()


def pour_into(
    layer: Node, field: str, arrays: Sequence[Array], template: Tree, source: object
) -> Tree:
    """`pour` for the weights or state of `layer`, naming a mismatch by its path in the model."""

    def owner_of(keys: Sequence[object]) -> str:
        with scopes.opened():
            setattr(layer, field, template)
            leaf = _keyed(layer, field)[jax.tree_util.keystr(tuple(keys))]
            named = (
                f"{p} ({a.owner.name})" for p, a in paths.leaves(layer, field).items() if a == leaf
            )
            return next(named, layer.name)

    return pour(arrays, template, field, source, owner_of)


def _load_learnt_state(model: Node, state: dict[str, Leaf], contents: Contents) -> None:
    """Without its statistics, a BatchNorm's weights would give other outputs than in training."""
    learnt = {path: leaf for path, leaf in state.items() if info_of(leaf.owner).state_is_learnt}
    if learnt and "flat_state" in contents:
        with contextlib.suppress(ValueError):  # The file's state is of another kind.
            _assign(_found(model, "state", learnt, contents, ""), "state")


def _signature_for(
    layer: Node, contents: Contents, source: object, can_do_without: bool
) -> Signature | None:
    signature = stored_signature(contents)
    if signature is None and not can_do_without:
        signature = stored_signature(contents.get("initialized_for", {}))
        if signature is None and contents["flat_weights"]:
            raise ValueError(f"{source} stores no input signature. Pass input_signature.")
    if isinstance(signature, tuple | list):  # a whole batch, with the fields for the loss
        return signature[0] if layer.n_in == 1 else tuple(signature[: layer.n_in])
    return signature


def _found(
    model: Node, field: str, wanted: dict[str, Leaf], contents: Contents, source: object
) -> dict[Leaf, Array]:
    """The file's array for each `wanted` one: found by its path if possible, else by shape."""
    arrays = model_arrays(contents, field)
    if indices := _by_path(model, field, wanted, contents):
        if missing := [path for path in wanted if path not in indices]:
            advice = " Pass weights_only=True to build the state anew." if field == "state" else ""
            raise ValueError(f"{source} is from another model: it has no {missing[0]}.{advice}")
        like = {path: leaf.array for path, leaf in wanted.items()}
        fitted = pour([arrays[indices[path]] for path in sorted(like)], like, field, source)
        return {leaf: fitted[path] for path, leaf in wanted.items()}
    whole = paths.outline(model)
    around = [p for p in whole.walk() if all(path.startswith(f"{p.path}/") for path in wanted)]
    counts = []
    # A part that fits in several places may lie within a larger one that does not.
    for part in [p for p in reversed(around) if p.path != whole.path] or [whole]:
        fits = _by_shape(part.layer, field, contents)
        if len(fits) == 1:
            return {leaf: fits[0][leaf] for leaf in wanted.values()}
        counts.append(len(fits))
    raise ValueError(
        f"{source} has no name for {next(iter(wanted))}, and the shapes of that part's {field} fit "
        f"in {counts[0] or 'no'} places. Build the model that wrote the file, load all of it, and "
        "take the part from there with tl.find."
    )


def _by_path(
    model: Node, field: str, wanted: dict[str, Leaf], contents: Contents
) -> dict[str, int]:
    """Indices in the file, for the paths that start with a name which it has too."""
    if "paths" not in contents:
        return {}
    stored, ours = contents["paths"], paths.given_name(model)
    is_same_model = stored["weights"].keys() == paths.leaves(model).keys()

    def is_sure(path: str, key: str) -> bool:
        """A path of positions alone identifies nothing once layers were added or removed."""
        inner = path.removeprefix(f"{ours}/"), key.removeprefix(f"{stored['name']}/")
        return is_same_model or not all(each.split("/")[0].isdigit() for each in inner)

    for old, new in itertools.product(["", ours], ["", stored["name"]]):
        keys = {path: paths.joined(new, path.removeprefix(f"{old}/")) for path in wanted}
        known = {path: key for path, key in keys.items() if key in stored[field]}
        if known and all(map(is_sure, known, known.values())):
            return {path: stored[field][key] for path, key in known.items()}
    return {}


def _by_shape(layer: Node, field: str, contents: Contents) -> list[dict[Leaf, Array]]:
    """The arrays for `layer`, from each place in the file where all of them fit in a row."""
    arrays, keyed = model_arrays(contents, field), _keyed(layer, field)
    like = [leaf and leaf.array for leaf in keyed.values()]
    fits = {}
    for start in range(len(arrays) - len(like) + 1):
        with contextlib.suppress(ValueError):
            fitted = pour(arrays[start : start + len(like)], like, field, "")
            fits[start] = dict(zip(keyed.values(), fitted, strict=True))
    stored = contents.get("weight_names", []) if field == "weights" else []

    def is_branch(start: int) -> bool:
        """Whether the arrays from here on make up a whole branch of the tree, just like ours."""
        stem = stored[start].removesuffix(next(iter(keyed)))
        return [key for key in stored if key.startswith(stem)] == [stem + key for key in keyed]

    branches = [start for start in fits if stored and is_branch(start)]
    return [fits[start] for start in branches or fits]


def _assign(arrays: dict[Leaf, Array], field: str) -> None:
    def new(leaf: Leaf) -> Array:
        return jnp.asarray(arrays.get(leaf, leaf.array))

    for owner in {leaf.owner for leaf in arrays}:
        setattr(owner, field, jax.tree.map(new, paths.leaf_tree(owner, field)))
        ownership.mark(owner)


def _keyed(layer: Node, field: str) -> dict[str, Leaf]:
    """The leaves in the order of files, by their keys in the tree."""
    keyed = jax.tree.leaves_with_path(paths.leaf_tree(layer, field), is_leaf=lambda a: a is None)
    return {jax.tree_util.keystr(keys): leaf for keys, leaf in keyed}
