"""The exponential moving average of a model's weights."""

from collections.abc import Collection

import jax
import jax.numpy as jnp

from trax_ring.core.dtypes import widened
from trax_ring.parallel.cluster import WHOLE, Cluster
from trax_ring.support.types import Tree
from trax_ring.train.steps import Packed, was_applied

_WARM_UP = 10


class MovingAverage:
    """Follows the arrays with the `trained` indices among the leaves of the weights.

    After `n` updates the decay is at most `n / (n + 10)`, so that even a short run's average has
    forgotten its random start.

    Attributes:
      means: The averages by index, in at least float32, which a small change does not round away.
      n_updates: How many steps they have followed.
    """

    means: dict[int, jax.Array]
    n_updates: jax.Array

    def __init__(
        self, decay: float, trained: Collection[int], specs: Tree, cluster: Cluster
    ) -> None:
        self._decay, self._trained = decay, trained
        shardings = self._picked(cluster.shardings(specs)), cluster.shardings(WHOLE)
        # The results are copies, since each step uses up the weights and the means.
        self._started = jax.jit(
            lambda weights, n: (jax.tree.map(jnp.copy, widened(weights)), jnp.int32(n)),
            out_shardings=shardings,
        )
        self._updated = jax.jit(self._step, donate_argnums=0, out_shardings=shardings)
        self._cast = jax.jit(
            lambda means, weights: {i: jnp.array(means[i], weights[i].dtype) for i in means},
            out_shardings=shardings[0],
        )

    def start(self, weights: Tree, n_updates: int | jax.Array = 0) -> None:
        """Sets the average to these weights."""
        self.means, self.n_updates = self._started(self._picked(weights), n_updates)

    def update(self, weights: Tree, scalars: Packed) -> None:
        """Moves towards the weights that a step has left, unless that step was discarded."""
        self.means, self.n_updates = self._updated(
            self.means, self.n_updates, self._picked(weights), scalars
        )

    def in_place_of(self, weights: Tree) -> Tree:
        """`weights` with the average for each array that is trained."""
        return with_leaves(weights, self._cast(self.means, self._picked(weights)))

    def _step(
        self, means: Tree, n_updates: jax.Array, weights: Tree, scalars: Packed
    ) -> tuple[Tree, jax.Array]:
        counts = was_applied(scalars)
        rate = counts * jnp.maximum(1 - self._decay, _WARM_UP / (n_updates + _WARM_UP))
        moved = jax.tree.map(lambda m, w: m + rate.astype(m.dtype) * (w - m), means, weights)
        return moved, n_updates + counts

    def _picked(self, tree: Tree) -> dict[int, Tree]:
        leaves = jax.tree.leaves(tree)
        return {index: leaves[index] for index in self._trained}


def with_leaves(tree: Tree, new: dict[int, Tree]) -> Tree:
    """`tree` with other leaves at these indices."""
    leaves, structure = jax.tree.flatten(tree)
    return jax.tree.unflatten(structure, [new.get(i, leaf) for i, leaf in enumerate(leaves)])
