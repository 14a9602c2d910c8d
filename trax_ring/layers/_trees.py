"""The weight and state trees of a layer: gathered from its sublayers, and pushed down to them.

Only layers without sublayers store arrays. A combinator's tree is put together on each read, so
it cannot go stale, and a layer that occurs twice is found by identity and marked the second time.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from trax_ring import fastmath
from trax_ring.layers import _scope

if TYPE_CHECKING:
    from trax_ring.layers.base import Layer

EMPTY_WEIGHTS: tuple[()] = ()
EMPTY_STATE: tuple[()] = ()
GET_WEIGHTS_FROM_CACHE: dict[str, tuple[()]] = {"__marker_for_cached_weights_": ()}
GET_STATE_FROM_CACHE: dict[str, tuple[()]] = {"__marker_for_cached_state_": ()}
_MARKERS = {"weights": GET_WEIGHTS_FROM_CACHE, "state": GET_STATE_FROM_CACHE}


def is_marker(tree: Any, field: str) -> bool:
    """Tells whether `tree` stands for the weights or state of a layer seen before."""
    return isinstance(tree, dict) and tree.keys() == _MARKERS[field].keys()


def gather(
    layer: "Layer", field: str, transform: Callable[["Layer", Any], Any] = lambda _, tree: tree
) -> Any:
    """The tree of `layer`, with `transform(owner, arrays)` applied to each owner's part."""
    seen = {id(layer)}

    def tree_of(node: "Layer") -> Any:
        if not node.sublayers:
            return transform(node, _scope.read(node, field))
        if node._is_transparent:
            return entry_of(node.sublayers[0])
        return tuple(
            transform(node, _scope.read(node, field)) if owner is None else entry_of(owner)
            for owner in _entry_owners(node, field)
        )

    def entry_of(owner: "Layer") -> Any:
        if id(owner) in seen:
            return _MARKERS[field]
        seen.add(id(owner))
        if _overrides(owner, field):
            return transform(owner, getattr(owner, field))
        return tree_of(owner)

    return tree_of(layer)


def push_down(layer: "Layer", field: str, tree: Any) -> None:
    """Assigns `tree` to `layer` and its sublayers."""
    if is_marker(tree, field):
        return
    if not layer.sublayers:
        _scope.write(layer, field, tree)
        return
    if layer._is_transparent:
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
            _scope.write(layer, field, entry)
        else:
            setattr(owner, field, entry)


def walk(layer: "Layer") -> Iterator["Layer"]:
    """Yields `layer` and every layer under it, parents first."""
    yield layer
    for sublayer in layer.sublayers:
        yield from walk(sublayer)


class TrainedParts:
    """The parts of some layers that have weights now, such as a trained encoder in a new model."""

    def __init__(self, *layers: "Layer") -> None:
        self._parts = [
            (part, part.weights, part.state)
            for layer in layers
            for part in walk(layer)
            if not part.sublayers and part._has_weights()
        ]

    def restore(self) -> None:
        """Gives them those weights back, with their state, after an `init` of the whole."""
        for part, weights, state in self._parts:
            part.weights, part.state = weights, state


def path_to(layer: "Layer", field: str, keys: Sequence[Any]) -> str:
    """Names the layer that owns the leaf at the JAX key path `keys`, as `Serial[2] > Dense_4`."""
    steps = []
    for key in keys:
        while layer._is_transparent:
            layer = layer.sublayers[0]
        if not layer.sublayers or _overrides(layer, field):
            break
        owner = _entry_owners(layer, field)[key.idx]
        if owner is None:
            break
        steps.append(f"{layer.name}[{key.idx}]")
        layer = owner
    return " > ".join([*steps, layer.name])


def flatten_weights_and_state(weights: Any, state: Any) -> tuple[list[Any], list[Any]]:
    """Lists the arrays of both trees, in the order that checkpoints keep them."""
    return fastmath.tree_flatten(weights), fastmath.tree_flatten(state)


def unflatten_weights_and_state(
    flat_weights: Sequence[Any],
    flat_state: Sequence[Any] | None,
    weights_and_state_signature: tuple[Any, Any],
    weights_only: bool = False,
) -> tuple[Any, Any]:
    """Undoes `flatten_weights_and_state`. With `weights_only` the state returned is None."""
    weights_like, state_like = weights_and_state_signature
    weights, _ = fastmath.tree_unflatten(flat_weights, weights_like)
    if weights_only or flat_state is None:
        return weights, None
    return weights, fastmath.tree_unflatten(flat_state, state_like)[0]


def _entry_owners(layer: "Layer", field: str) -> list["Layer | None"]:
    """The sublayer behind each entry of a combinator's tree; None for an entry of its own."""
    owners: list[Layer | None] = list(layer.sublayers)
    if field == "state" and layer._own_state_index is not None:
        owners.insert(layer._own_state_index, None)
    return owners


def _overrides(layer: "Layer", field: str) -> bool:
    """Tells whether a subclass lays out this tree in its own way."""
    return sum(field in vars(cls) for cls in type(layer).__mro__) > 1
