"""RING's arithmetic as a plain `lax.scan`, without biases: what JAX gives with no tuning."""

import jax
import jax.numpy as jnp
from jax import Array

N_UNITS, MESSAGE = 400, 200


def random_weights(n_features: int) -> list[Array]:
    first = n_features + 2 * MESSAGE + N_UNITS
    shapes = [(N_UNITS, N_UNITS), (N_UNITS, MESSAGE)]
    shapes += [(n_in, gates * N_UNITS) for n_in in (first, 2 * N_UNITS) for gates in (2, 1)]
    shapes += [(N_UNITS, N_UNITS), (N_UNITS, 4)]
    keys = jax.random.split(jax.random.PRNGKey(0), len(shapes))
    return [jax.random.normal(k, s) / s[0] ** 0.5 for k, s in zip(keys, shapes, strict=True)]


def plain_ring(weights: list[Array], x: Array) -> Array:
    """`[B, T, N, F] -> [T, B * N, 4]` for a chain."""
    batch_size, _, n_bodies, _ = x.shape

    def mlp(h: Array, first: Array, second: Array) -> Array:
        return jax.nn.relu(h @ first) @ second

    def gru(x: Array, h: Array, gates: Array, candidate: Array) -> Array:
        keep, reset = jnp.split(jax.nn.sigmoid(jnp.hstack([x, h]) @ gates), 2, axis=1)
        return keep * h + (1 - keep) * jnp.tanh(jnp.hstack([x, reset * h]) @ candidate)

    def step(states: tuple[Array, Array], x: Array) -> tuple[tuple[Array, Array], Array]:
        sent = mlp(states[1], *weights[:2]).reshape(batch_size, n_bodies, MESSAGE)
        sent = jnp.pad(sent, [(0, 0), (1, 1), (0, 0)])
        x = jnp.concatenate([x, sent[:, :-2], sent[:, 2:]], -1).reshape(batch_size * n_bodies, -1)
        lower = gru(x, states[0], *weights[2:4])
        upper = gru(jax.nn.standardize(lower), states[1], *weights[4:6])
        return (lower, upper), mlp(jax.nn.standardize(upper), *weights[6:])

    zeros = jnp.zeros((batch_size * n_bodies, N_UNITS))
    return jax.lax.scan(step, (zeros, zeros), x.swapaxes(0, 1))[1]
