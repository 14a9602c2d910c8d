"""Deciding which weights `init` keeps, and noticing weights that are in no sublayer of a model.

Drawing, loading or assigning a model's weights marks all its layers with one *origin*. A part with
another origin than the model's got its weights elsewhere, so the model's `init` keeps them.
"""

from collections.abc import Container

import jax
import numpy as np

from trax_ring.core import modes, scopes
from trax_ring.core.info import Node, info_of
from trax_ring.core.trees import STAND_IN, walk
from trax_ring.support.types import Tree

Kept = dict[int, tuple[Tree, Tree]]


def mark(model: Node, but: Container[int] = ()) -> None:
    """Notes that the model's parts have just got their weights together."""
    origin = object()
    for part in walk(model):
        if id(part) not in but:
            scopes.write(part, "origin", origin)


def lend(layer: Node, weights: Tree) -> tuple[str, ...]:
    """Assigns the weights that a call was given. Returns the fields to keep after that call."""
    had = [scopes.read(part, "weights") for part in walk(layer)]
    layer.weights = weights
    if not (jax.tree.leaves(had) or info_of(layer).is_function):
        mark(layer)
        return "state", "weights", "origin"
    has = [scopes.read(part, "weights") for part in walk(layer)]
    are_own = list(map(id, jax.tree.leaves(has))) == list(map(id, jax.tree.leaves(had)))
    # Inside another layer's forward, the state is a part of that call.
    is_inner = (scope := scopes.current()) and scope.is_running
    return ("state",) if are_own or is_inner or modes.parts_in_predict_mode(layer) else ()


def to_keep(model: Node, is_part: bool) -> Kept:
    """The weights and state that outlast the model's `init`: all of them if it `is_part`."""
    replaceable = [None, STAND_IN, None if is_part else scopes.read(model, "origin")]
    kept = {}
    for part in walk(model):
        is_frozen = info_of(part).is_frozen or info_of(part).frozen_arrays
        if not part.sublayers and (is_frozen or scopes.read(part, "origin") not in replaceable):
            arrays = scopes.read(part, "weights"), scopes.read(part, "state")
            if jax.tree.leaves(arrays):
                kept[id(part)] = arrays
    return kept


def put_back(part: Node, kept: Kept) -> None:
    """Replaces what `init` has just built for `part` with what it had, if that is to stay."""
    if id(part) not in kept:
        return
    weights, state = kept[id(part)]
    if jax.tree.leaves(weights):
        if _sizes(weights) != _sizes(part.weights):
            had, needed = (
                [np.shape(w) for w in jax.tree.leaves(t)] for t in (weights, part.weights)
            )
            raise ValueError(
                f"{part.name} already has weights of shapes {had}, but here it needs {needed}. "
                "Give it inputs like those that it was made for, or put a new layer in its place."
            )
        part.weights = weights
    # In 'predict' mode the state is a place in some sequence, and nothing learnt.
    if part.mode != "predict" and _sizes(state) == _sizes(part.state):
        part.state = state


def check_in_model(owner: Node, weights: Tree) -> Tree:
    """Returns the weights that `owner` is about to use, unless `pure_fn` would miss them."""
    scope = scopes.current()
    if not (scope and scope.pure_model):
        return weights
    if info_of(owner).is_frozen or scopes.assigning(owner, "weights"):
        return weights
    if jax.tree.leaves(weights) and owner not in walk(scope.pure_model):
        raise ValueError(
            f"The model uses {owner.name}, which is not among its sublayers, so those weights "
            "would be neither trained nor saved. List it in the layer that holds it, as in "
            "self._sublayers = [a, b], or pass it to tl.freeze if it is to stay as it is."
        )
    return weights


def _sizes(tree: Tree) -> list[list[int]]:
    """The shapes without axes of one, which older position tables have."""
    return [[size for size in np.shape(leaf) if size != 1] for leaf in jax.tree.leaves(tree)]
