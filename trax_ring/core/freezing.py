"""Keeping part of a model as it is while the rest trains."""

import jax

from trax_ring.core import paths
from trax_ring.core.info import Node, info_of, weight_names
from trax_ring.core.layer import Layer
from trax_ring.core.paths import Patterns
from trax_ring.core.trees import walk
from trax_ring.support.types import Tree

__all__ = ["freeze", "trainable_mask", "unfreeze"]


def freeze(layer: Layer, pattern: Patterns = "*") -> Layer:
    """Keeps training from updating or decaying what `pattern` selects in `layer`, and returns it.

    The weights keep their place in the tree and in checkpoints, and `init` leaves them alone. A
    layer that is frozen whole runs in 'eval' mode: no dropout, and BatchNorm keeps its averages.
    """
    return _marked(layer, pattern, True)


def unfreeze(layer: Layer, pattern: Patterns = "*") -> Layer:
    """Undoes `freeze` for what `pattern` selects, and returns the layer."""
    return _marked(layer, pattern, False)


def trainable_mask(layer: Layer) -> Tree:
    """A tree like the weights of the initialised `layer`, with False for each frozen array."""
    return jax.tree.map(lambda leaf: not leaf.is_frozen, paths.leaf_tree(layer))


def _marked(model: Layer, pattern: Patterns, frozen: bool) -> Layer:
    parts = list(paths.outline(model).walk())
    held: dict[Node, list[str]] = {}
    for leaf in jax.tree.leaves(paths.leaf_tree(model)):
        held.setdefault(leaf.owner, []).append(leaf.name)
    names = {layer: set(held.get(layer, weight_names(layer))) for _, layer, _ in parts}
    known = [paths.joined(path, name) for path, layer, _ in parts for name in ("", *names[layer])]
    chosen = set(paths.select(model, known, pattern))
    for path, layer, _ in parts:
        if path in chosen:
            for inner in walk(layer):
                info = info_of(inner)
                info.is_frozen, info.frozen_arrays = frozen, frozenset()
        elif picked := {name for name in names[layer] if paths.joined(path, name) in chosen}:
            info = info_of(layer)
            before = names[layer] if info.is_frozen else info.frozen_arrays
            info.frozen_arrays = frozenset(before | picked if frozen else before - picked)
            info.is_frozen = info.frozen_arrays == names[layer]
    return model
