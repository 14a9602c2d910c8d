"""A model at fixed weights on a chunk of points: what searches and M-steps compute with."""

from typing import Any

import jax
import jax.numpy as jnp

from trax_ring.train.rules import em_protocols
from trax_ring.variational import sparse
from trax_ring.variational.bits import only, unpack

IMPOSSIBLE = -1e30
"""The lpj of a state that cannot have caused the point."""


class Joint(em_protocols.Joint):
    """What the joints of all models share. States are packed, `[B, S, words]`.

    Attributes:
      theta: The parameters by name, in the type that the arithmetic uses.
      data: `[B, D]`, with zero where a value is missing.
      observed: `[B, D]` of ones and zeros, or None if nothing is missing.
    """

    def __init__(self, theta: dict[str, Any], data: Any, has_missing: bool, n_latents: int) -> None:
        self.theta = theta
        self.n_latents = n_latents
        self.dtype = jnp.result_type(*jax.tree.leaves(theta))
        data = jnp.asarray(data, self.dtype)
        self.observed = (~jnp.isnan(data)).astype(self.dtype) if has_missing else None
        self.data = jnp.where(jnp.isnan(data), 0, data) if has_missing else data

    def addition_gains(self, states: jax.Array) -> jax.Array:
        """`[B, S, H]`: ranks the inactive units by the lpj with that unit switched on."""
        additions = only(jnp.arange(self.n_latents), self.n_latents)
        return jax.lax.map(lambda unit: self.lpj(states | unit), additions).transpose(1, 2, 0)

    def codes(self, states: jax.Array, q: jax.Array) -> jax.Array:
        """`[B, H]`: each unit's mean under the probabilities `q` `[B, S]`."""
        return sparse.first_moment(states, q, self.n_latents)

    def mean(self, states: jax.Array, q: jax.Array) -> jax.Array:
        """By default that of a linear model."""
        return self.codes(states, q) @ self.theta["W"].T

    @property
    def pies(self) -> jax.Array:
        """`[H]`: the prior probability of each unit."""
        if "pies" not in self.theta:
            raise ValueError(
                "This search draws on the prior, so the model needs a parameter named 'pies'."
            )
        return jnp.broadcast_to(self.theta["pies"], (self.n_latents,))

    @property
    def log_odds(self) -> jax.Array:
        """`[H]`: what switching each unit on adds to the log-prior."""
        return jnp.log(self.pies) - jnp.log1p(-self.pies)

    @property
    def log_prior_of_silence(self) -> jax.Array:
        """The log-prior of the state without active units."""
        return jnp.log1p(-self.pies).sum()

    @property
    def sigma2(self) -> jax.Array:
        """The noise variance, as a scalar."""
        return self.theta["sigma2"][0]

    @property
    def gaussian_constant(self) -> jax.Array:
        """`[B]`: the log of the noise's normalising factor over the observed entries."""
        n_observed = self.sum_observed(jnp.ones_like(self.data)[:, None])[:, 0]
        return -n_observed / 2 * jnp.log(2 * jnp.pi * self.sigma2)

    def bits(self, states: jax.Array) -> jax.Array:
        """`[B, S, H]`: the states as numbers."""
        return unpack(states, self.n_latents, self.dtype)

    def masked(self, values: jax.Array) -> jax.Array:
        """`values` `[B, S, D]` with zeros at each point's missing entries."""
        return values if self.observed is None else values * self.observed[:, None]

    def sum_observed(self, values: jax.Array) -> jax.Array:
        """`[B, S]`: `values` `[B, S, D]` summed over each point's observed entries."""
        return self.masked(values).sum(axis=-1)

    def squared_errors(self, means: jax.Array) -> jax.Array:
        """`[B, S]`: |y - mean|² over the observed entries, for `means` `[B, S, D]`."""
        return self.sum_observed(jnp.square(self.data[:, None] - means))

    def observed_totals(self, table: jax.Array) -> jax.Array:
        """`table` `[D, H]` summed over each point's observed entries: `[B, H]` or `[1, H]`."""
        return table.sum(axis=0, keepdims=True) if self.observed is None else self.observed @ table

    def data_energy(self, q: jax.Array) -> jax.Array:
        """|y|² summed over the points that count under `q`."""
        return q.sum(axis=1) @ jnp.square(self.data).sum(axis=1)
