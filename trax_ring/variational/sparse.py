"""Sums over the active units of packed states, at a cost that follows how many there are.

Tables get an extra row and column of zeros for the unit H, which fills the lists of active units.
Each loop step handles one unit or pair of all states at once, which XLA vectorises well.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from trax_ring.train.rules.variational_em import fold_chunks
from trax_ring.variational.bits import active_units, count, pop_first, unpack, words_of

_UNCHECKED: dict[str, Any] = {"mode": "promise_in_bounds", "wrap_negative_indices": False}
_ALWAYS_DENSE = 16
_WIDTHS = (4, 8, 16, 64)
_ENTRIES_PER_BLOCK = 2**12


def padded(table: jax.Array, n_axes: int = 1) -> jax.Array:
    """`table` with a zero for the filling unit on each of its last `n_axes` axes."""
    return jnp.pad(table, [(0, 0)] * (table.ndim - n_axes) + [(0, 1)] * n_axes)


def look_up(table: jax.Array, rows: Any, columns: Any) -> jax.Array:
    """`table[rows, columns]` for indices known to be in range."""
    return table.ravel().at[rows * table.shape[1] + columns].get(**_UNCHECKED)


def add_at(table: jax.Array, rows: Any, columns: Any, values: Any) -> jax.Array:
    """`table.at[rows, columns].add(values)` for indices known to be in range."""
    flat = table.ravel().at[rows * table.shape[1] + columns].add(values, **_UNCHECKED)
    return flat.reshape(table.shape)


def point_of(states: jax.Array) -> jax.Array:
    """`[B, S]`: the point that each state belongs to."""
    return jax.lax.broadcasted_iota(jnp.int32, states.shape[:2], 0)


def quadratic_form(states: jax.Array, linear: jax.Array, matrix: jax.Array) -> jax.Array:
    """`[B, S]`: s·linear + sᵀ matrix s, for `linear` `[B, H]` and a symmetric `matrix`."""
    n_latents = len(matrix)

    def dense() -> jax.Array:
        bits = unpack(states, n_latents, matrix.dtype)
        return jnp.sum(bits * (bits @ matrix + linear[:, None]), axis=-1)

    def sparse(units: jax.Array, n_active: Any) -> jax.Array:
        singles, pairs = padded(linear + jnp.diag(matrix)), padded(2 * matrix, 2)

        def add_unit(i: Any, total: jax.Array) -> jax.Array:
            unit = units[i]
            total += look_up(singles, point_of(states), unit)
            return jax.lax.fori_loop(0, i, lambda j, t: t + look_up(pairs, unit, units[j]), total)

        return jax.lax.fori_loop(0, n_active, add_unit, jnp.zeros(units.shape[1:], matrix.dtype))

    return _by_density(states, n_latents, sparse, dense)


def first_moment(states: jax.Array, q: jax.Array, n_latents: int) -> jax.Array:
    """`[B, H]`: ⟨s⟩ of each point under `q` `[B, S]`."""
    totals = jnp.zeros((len(q), n_latents + 1), q.dtype)
    return fold_units(
        lambda totals, unit: add_at(totals, point_of(states), unit, q), totals, states, n_latents
    )[:, :-1]


def second_moment(states: jax.Array, q: jax.Array, n_latents: int) -> jax.Array:
    """`[H, H]`: ⟨s sᵀ⟩ summed over the points."""

    def dense() -> jax.Array:
        bits = unpack(states, n_latents, q.dtype).reshape(-1, n_latents)
        return (bits.T * q.ravel()) @ bits

    def sparse(units: jax.Array, n_active: Any) -> jax.Array:
        def add_unit(i: Any, lower: jax.Array) -> jax.Array:
            return jax.lax.fori_loop(0, i + 1, lambda j, t: add_at(t, units[i], units[j], q), lower)

        lower = jnp.zeros((n_latents + 1, n_latents + 1), q.dtype)
        lower = jax.lax.fori_loop(0, n_active, add_unit, lower)[:-1, :-1]
        return lower + jnp.tril(lower, -1).T

    return _by_density(states, n_latents, sparse, dense)


def fold_units(
    visit: Callable[[Any, jax.Array], Any], carry: Any, states: jax.Array, n_latents: int
) -> Any:
    """Folds `visit(carry, unit)` over the first, second, ... active unit of all states."""

    def step(_: Any, looped: Any) -> Any:
        unit, words = pop_first(looped[1], n_latents)
        return visit(looped[0], unit), words

    return jax.lax.fori_loop(0, count(states).max(), step, (carry, words_of(states)))[0]


def fold_by_width(
    visit: Callable[[Any, jax.Array, jax.Array, jax.Array], Any],
    carry: Any,
    states: jax.Array,
    n_latents: int,
    most_active: int,
) -> Any:
    """Folds `visit(carry, rows, is_live, units)` over blocks of `states` `[M, words]`.

    For work on a matrix per state. `units` is `[width, block]`, and states go to the narrowest
    width that holds them, so a few dense states do not slow down the sparse ones. Each width is
    compiled separately; states with more than `most_active` units are skipped.
    """
    n_states = len(states)
    counts = count(states)
    # Sorting one array of integers is several times faster than argsort.
    order = jnp.sort(counts * n_states + jnp.arange(n_states, dtype=jnp.int32), stable=False)
    order %= n_states

    def visit_block(width: int, carry: Any, rows: jax.Array, is_live: jax.Array) -> Any:
        return visit(carry, rows, is_live, active_units(states[rows], n_latents, width))

    start: Any = 0
    for width in (*(width for width in _WIDTHS if 3 * width < 2 * most_active), most_active):
        stop = jnp.sum(counts <= width)
        size = min(max(_ENTRIES_PER_BLOCK // width**2, 1), n_states)
        carry = fold_chunks(functools.partial(visit_block, width), carry, order, start, stop, size)
        start = stop
    return carry


def _by_density(states: jax.Array, n_latents: int, sparse: Any, dense: Any) -> jax.Array:
    """`sparse(units, n_active)`, or `dense()` where a matrix product is the faster way."""
    if n_latents <= _ALWAYS_DENSE:
        return dense()
    width = min(n_latents // 3, 48)
    n_active = count(states).max()
    return jax.lax.cond(
        n_active <= width,
        lambda: sparse(active_units(states, n_latents, width), n_active),
        dense,
    )
