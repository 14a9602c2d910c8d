"""What `VariationalEM` needs of a model and of a search. `trax_ring.variational` implements it.

States are bit-packed: `[points, states, words]` of uint32.
"""

from typing import Any, Protocol, runtime_checkable

import jax

from trax_ring.support.types import Key, Tree


class Joint(Protocol):
    """log p(y, s) at fixed weights for B points y, as a function of their states s."""

    constant: jax.Array
    """`[B]`: the terms that do not depend on the state."""

    def lpj(self, states: jax.Array) -> Any:
        """`[B, S]`: the other terms, called the log-pseudo-joint."""

    def mean(self, states: jax.Array, q: jax.Array) -> Any:
        """`[B, D]`: the noise-free data expected under the probabilities `q` `[B, S]`."""

    def statistics(self, states: jax.Array, q: jax.Array) -> Tree:
        """What the M-step needs, summed over points. A point whose `q` is zero adds nothing."""


@runtime_checkable
class LatentModel(Protocol):
    """A layer that models data by binary latent units."""

    @property
    def learns_by_gradient(self) -> bool:
        """Whether `descend` follows each batch."""

    def check_data(self, data: jax.Array) -> None:
        """Raises ValueError unless the model can explain `data`."""

    def parameter_names(self) -> Tree:
        """A tree like the weights, with a name for each array."""

    def joint(self, weights: Tree, state: Tree, data: jax.Array, has_missing: bool) -> Joint:
        """The joint for `data` `[B, D]`; with `has_missing`, NaN entries count as unobserved."""

    def m_step(self, weights: Tree, sums: Tree, n_points: jax.Array, rng: Key) -> Tree:
        """The weights after an epoch whose `Joint.statistics` add up to `sums`."""

    def init_optimizer(self, weights: Tree) -> Tree:
        """The slots that `descend` starts from."""

    def descend(self, weights: Tree, gradients: Tree, slots: Tree) -> tuple[Tree, Tree]:
        """Weights and slots after one step against `gradients`."""


class Search(Protocol):
    """A way to find better states for each point."""

    @property
    def n_candidates(self) -> int:
        """How many new states `improve` holds per point."""

    def initial_states(self, model: Any, n_points: int, rng: Key) -> Any:
        """Distinct states for each point."""

    def improve(
        self, joint: Any, states: jax.Array, lpj: jax.Array, keys: Key
    ) -> tuple[Any, Any, Any]:
        """Distinct states that are no worse, their lpj, and how many are new `[B]`.

        `keys` has one random key per point.
        """
