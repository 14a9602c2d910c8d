"""The weight and state trees of a layer: gathered from its sublayers, and pushed down to them.

Only layers without sublayers store arrays. A combinator's tree is put together on each read, so
it cannot go stale, and a layer that occurs twice is found by identity and marked the second time.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Protocol, TypeGuard, TypeVar, cast

import jax

from trax_ring.core import scopes
from trax_ring.core.info import Node, info_of
from trax_ring.support.types import Tree

GET_WEIGHTS_FROM_CACHE: dict[str, tuple[()]] = {"__marker_for_cached_weights_": ()}
GET_STATE_FROM_CACHE: dict[str, tuple[()]] = {"__marker_for_cached_state_": ()}
STAND_IN = "stand-in"
"""The origin of weights that were drawn only so that a partly loaded model can run."""
_MARKERS = {"weights": GET_WEIGHTS_FROM_CACHE, "state": GET_STATE_FROM_CACHE}

N = TypeVar("N", bound=Node, covariant=True)


class Layered(Protocol[N]):
    """A layer made of `N`s. Through this, `walk` gives `Layer`s to those who pass one."""

    @property
    def sublayers(self) -> Sequence[N]: ...


def is_marker(tree: Tree, field: str) -> bool:
    """Tells whether `tree` stands for the weights or state of a layer seen before."""
    return isinstance(tree, dict) and tree.keys() == _MARKERS[field].keys()


def gather(
    layer: Node, field: str, transform: Callable[[Node, Tree], Tree] = lambda _, tree: tree
) -> Tree:
    """The tree of `layer`, with `transform(owner, arrays)` applied to each owner's part."""
    seen = {id(layer)}

    def tree_of(node: Node) -> Tree:
        if not node.sublayers:
            return transform(node, scopes.read(node, field))
        if info_of(node).is_transparent:
            return entry_of(node.sublayers[0])
        return tuple(
            transform(node, scopes.read(node, field)) if owner is None else entry_of(owner)
            for owner in _entry_owners(node, field)
        )

    def entry_of(owner: Node) -> Tree:
        if id(owner) in seen:
            return _MARKERS[field]
        seen.add(id(owner))
        if overrides(owner, field):
            return transform(owner, getattr(owner, field))
        return tree_of(owner)

    return tree_of(layer)


def push_down(layer: Node, field: str, tree: Tree) -> None:
    """Assigns `tree` to `layer` and its sublayers."""
    if is_marker(tree, field):
        return
    if not layer.sublayers:
        scopes.write(layer, field, tree)
        return
    if info_of(layer).is_transparent:
        setattr(layer.sublayers[0], field, tree)
        return
    owners = _entry_owners(layer, field)
    found = len(tree) if isinstance(tree, tuple | list) else "a bare array"
    if found != len(owners):
        noun = "weight" if field == "weights" else field
        raise ValueError(
            f"Number of {noun} elements ({found}) does not equal the number of sublayers "
            f"({len(owners)}) in {layer.name}. Pass the {field} of a model with this structure."
        )
    for owner, entry in zip(owners, tree, strict=True):
        if owner is None:
            scopes.write(layer, field, entry)
        else:
            setattr(owner, field, entry)


def walk(layer: Layered[N]) -> Iterator[N]:
    """Yields `layer` and every layer under it, parents first."""
    yield cast(N, layer)
    for sublayer in layer.sublayers:
        yield from walk(sublayer)  # type: ignore[misc]


def is_layer(value: object) -> TypeGuard[Node]:
    """`isinstance(value, Layer)`, for the modules that `Layer` is built from."""
    return hasattr(type(value), "__layer__")


def held(value: Tree) -> list[Node]:
    """The layers in plain lists, tuples and dicts."""
    if type(value) in (list, tuple, dict):
        items = value.values() if isinstance(value, dict) else value
        return [layer for item in items for layer in held(item)]
    return [value] if is_layer(value) else []


def has_weights(layer: Node) -> bool:
    """Whether `layer`, or any layer under it, has weights now."""
    return bool(jax.tree.leaves([scopes.read(part, "weights") for part in walk(layer)]))


def builds_arrays(layer: Node) -> bool:
    """Whether `init` may give `layer` arrays of its own."""
    return info_of(layer).has_init and not layer.sublayers


def awaits_init(layer: Node) -> bool:
    """Whether `layer` builds arrays and has none yet."""
    return builds_arrays(layer) and not (has_weights(layer) or jax.tree.leaves(layer.state))


class TrainedParts:
    """The parts of some layers that have weights now, such as a trained encoder in a new model."""

    def __init__(self, *layers: Node) -> None:
        self._parts = [
            (part, part.weights, part.state)
            for layer in layers
            for part in walk(layer)
            if not part.sublayers and has_weights(part)
            if scopes.read(part, "origin") != STAND_IN
        ]

    def __len__(self) -> int:
        return len(self._parts)

    def restore(self) -> None:
        """Gives them those weights back, with their state. An `init` of the whole keeps them."""
        for part, weights, state in self._parts:
            part.weights, part.state = weights, state


def _entry_owners(layer: Node, field: str) -> list[Node | None]:
    """The sublayer behind each entry of a combinator's tree; None for an entry of its own."""
    owners: list[Node | None] = list(layer.sublayers)
    if field == "state" and (index := info_of(layer).own_state_index) is not None:
        owners.insert(index, None)
    return owners


def overrides(layer: Node, field: str) -> bool:
    """Tells whether a subclass lays out this tree in its own way."""
    return sum(field in vars(cls) for cls in type(layer).__mro__) > 1
