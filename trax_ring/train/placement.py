"""Which part of a task's variables lies on which device."""

import collections
import fnmatch
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager

import jax
from jax.sharding import PartitionSpec

from trax_ring import layers as tl
from trax_ring.core import paths, scopes, trees
from trax_ring.parallel.cluster import WHOLE, Cluster, specs_of
from trax_ring.parallel.layouts import spec_for
from trax_ring.support.types import Tree
from trax_ring.train.plan import Settings
from trax_ring.train.rules.base import Objective, Variables

Axes = Mapping[paths.Leaf, int | None]
# The first product of a pair is cut by its outputs and the second by its inputs, so that the
# devices exchange one sum for each pair.
_TRANSFORMER_SPLITS = {
    **{
        f"*{layer}/{array}": -1
        for layer in ("/query", "/key", "/value", "/gate", "/up")
        for array in ("kernel", "bias")
    },
    "*/output/kernel": 0,
    "*/down/kernel": 0,
    "*embedding/embedding": 0,
    "*head/kernel": -1,
}


def weight_specs(layer: tl.Layer, settings: Settings, cluster: Cluster) -> Tree:
    """A spec for each of the weights that `layer`, a model and its loss, has now."""
    axes = dict(_split_axes(layer.sublayers[0], settings)) if settings.tensor_parallel > 1 else {}
    if settings.tensor_parallel > 1 and not axes:
        raise ValueError(
            "tensor_parallel would cut no weight of this model. Name the arrays and the axes to "
            "cut, as in split_weights={'0/kernel': -1, '2/kernel': 0}; tl.summary lists the paths."
        )
    return _specs(layer, axes, settings, cluster)


def variable_specs(
    like: Variables, objective: Objective, settings: Settings, cluster: Cluster
) -> Variables:
    """The specs of all variables. A slot lies as its weight does, and the state is whole."""
    if not settings.cuts_weights:
        return specs_of(like)
    weights = weight_specs(objective.layer, settings, cluster)
    by_shape = collections.defaultdict(list)
    trees = like.weights, weights, objective.trainable
    for (keys, array), (_, spec), (_, is_free) in zip(
        *map(jax.tree.leaves_with_path, trees), strict=True
    ):
        if is_free:
            by_shape[array.shape].append((keys[1:], spec))
    n_slots = collections.Counter(slot.shape for slot in jax.tree.leaves(like.rule_state))
    n_seen: collections.Counter[tuple[int, ...]] = collections.Counter()

    def of_slot(keys: tuple[object, ...], slot: jax.ShapeDtypeStruct) -> PartitionSpec:
        if not (owners := by_shape.get(slot.shape)):
            return spec_for(slot.shape, cluster.mesh, settings.shard_weights)
        # optax's slots are trees like the weights, and ours follow each other weight by weight.
        in_turn = owners[n_seen[slot.shape] * len(owners) // n_slots[slot.shape]][1]
        n_seen[slot.shape] += 1
        return next((spec for own, spec in owners if keys[-len(own) :] == own), in_turn)

    state = jax.tree.map(lambda _: WHOLE, like.state)
    return Variables(weights, state, jax.tree.map_with_path(of_slot, like.rule_state))


def gathering_by_layer(
    model: tl.Layer, settings: Settings, cluster: Cluster
) -> AbstractContextManager[None]:
    """For a block that traces `model`: a layer's weights and gradients are whole only as it runs.

    Left to itself, XLA may gather the batch instead, or gather all the weights ahead of time.
    """
    owners = {
        part for part in trees.walk(model) if settings.cuts_weights and trees.builds_arrays(part)
    }
    axes = dict(_split_axes(model, settings)) if owners and settings.tensor_parallel > 1 else {}

    def run(layer: tl.Layer, forward: Callable[[Tree], Tree], inputs: Tree) -> Tree:
        def in_shards(weights: Tree) -> Tree:
            return jax.lax.with_sharding_constraint(weights, shardings)

        shardings = cluster.shardings(_specs(layer, axes, settings, cluster))
        inputs, weights = jax.lax.optimization_barrier((inputs, in_shards(layer.weights)))
        with scopes.opened() as scope:
            layer.weights = in_shards(weights)
            outputs = cluster.by_rows(forward(cluster.by_rows(inputs)))
        scope.commit("state")
        return outputs

    return scopes.intercepting(owners, run)


def _specs(layer: tl.Layer, axes: Axes, settings: Settings, cluster: Cluster) -> Tree:
    def spec(leaf: paths.Leaf) -> PartitionSpec:
        return spec_for(leaf.array.shape, cluster.mesh, settings.shard_weights, axes.get(leaf))

    return jax.tree.map(spec, paths.leaf_tree(layer))


def _split_axes(model: tl.Layer, settings: Settings) -> Iterator[tuple[paths.Leaf, int | None]]:
    """The defaults first, so that the user's rules overrule them."""
    leaves = paths.leaves(model)
    for pattern, axis in _TRANSFORMER_SPLITS.items():
        yield from ((leaves[path], axis) for path in fnmatch.filter(leaves, pattern))
    for pattern, own in reversed(list((settings.split_weights or {}).items())):
        for path in paths.select(model, leaves, pattern):
            n_axes = len(leaves[path].array.shape)
            if own is not None and own not in range(-n_axes, n_axes):
                raise ValueError(f"split_weights cuts axis {own} of {path}, which has {n_axes}.")
            yield leaves[path], own
