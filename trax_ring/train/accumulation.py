"""A loss over a batch that goes through the model in parts, with the gradient of the whole."""

import contextlib
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from trax_ring import fastmath
from trax_ring import layers as tl
from trax_ring.core import scopes
from trax_ring.core.dtypes import widened
from trax_ring.layers import totals
from trax_ring.parallel.cluster import n_rows_of
from trax_ring.support.types import Key, Tree
from trax_ring.train.batches import Batch

Loss = Callable[[Tree, Tree, Batch, Key], tuple[jax.Array, Tree]]
"""`weights, state, batch, key -> loss, new state`"""
Turn = Callable[[Tree, Tree, Any], tuple[Tree, Tree]]
"""`carry, part of a batch, its number -> carry, outputs`"""


class _DoesNotAddUp(Exception):
    """The gradient of the whole is more than the sum of those of the parts' totals."""


def in_parts(loss: Loss, layer: tl.Layer, n_parts: int) -> Loss:
    """`loss`, which runs `layer`, a model and its loss, with a part's activations at a time.

    Where the loss is a total and a count, the parts' gradients are added up. Any other loss gets
    the model's outputs for all rows, and each part is computed again for the gradient.
    """
    model, scorer = layer.sublayers
    stages = totals.stages_of(layer)
    if stages is None and scorer.n_in < 2:
        raise ValueError(
            "accumulate cannot tell how this model's own loss adds up over rows. End it with "
            "tl.WeightedMean() or another tl.Metric."
        )

    def of_parts(weights: Tree, state: Tree, batch: Batch, key: Key) -> tuple[jax.Array, Tree]:
        if stages:
            with contextlib.suppress(_DoesNotAddUp):
                added_up, new_state = _added_up(
                    loss, stages.metric, n_parts, weights, state, batch, key
                )
                return stages.value(*fastmath.sum_over_devices(added_up)), new_state
        with scopes.intercepting({model}, _joining(n_parts)):
            return loss(weights, state, batch, key)

    return of_parts


def _added_up(
    loss: Loss, metric: tl.Metric, n_parts: int, weights: Tree, state: Tree, batch: Batch, key: Key
) -> tuple[totals.Totals, Tree]:
    def totals_of(weights: Tree, state: Tree, part: Batch, number: Any) -> Tree:
        def noting(_: tl.Layer, forward: Callable[[Tree], Tree], inputs: Tree) -> Tree:
            noted.append(metric.totals(inputs))
            return forward(inputs)

        noted: list[totals.Totals] = []
        with scopes.intercepting({metric}, noting):
            _, state = loss(weights, state, part, fastmath.random.fold_in(key, number))
        total, count = noted[-1]
        if jnp.shape(total) != ():
            raise _DoesNotAddUp
        return jnp.asarray(total, float), (_constant(jnp.asarray(count, float)), state)

    def summed(weights: Tree, with_gradient: bool) -> tuple[Tree, Tree]:
        def turn(carry: Tree, part: Batch, number: Any) -> tuple[Tree, None]:
            sums, state = carry
            if with_gradient:
                differentiated = jax.value_and_grad(totals_of, has_aux=True)
                (total, (count, state)), gradient = differentiated(weights, state, part, number)
            else:
                (total, (count, state)), gradient = totals_of(weights, state, part, number), None
            return (jax.tree.map(jnp.add, sums, ((total, count), gradient)), state), None

        zeros = jax.tree.map(jnp.zeros_like, widened(weights)) if with_gradient else None
        first = ((jnp.zeros(()), jnp.zeros(())), zeros), state
        ((added_up, gradient), new_state), _ = _in_turns(turn, first, batch, n_parts)
        return (added_up, new_state), gradient

    def scaled(gradient: Tree, cotangents: Tree) -> tuple[Tree]:
        (of_total, _), _ = cotangents
        return (jax.tree.map(lambda g, w: (of_total * g).astype(w.dtype), gradient, weights),)

    # This raises now what the gradient would, which JAX may trace only much later.
    jax.eval_shape(jax.grad(totals_of, has_aux=True), weights, state, batch, 0)
    added = fastmath.custom_vjp(lambda w: summed(w, False)[0], lambda w: summed(w, True), scaled)
    return added(weights)


def _joining(n_parts: int) -> scopes.Interceptor:
    def run(model: tl.Layer, forward: Callable[[Tree], Tree], inputs: Tree) -> Tree:
        def turn(state: Tree, part: Tree, number: Any) -> tuple[Tree, Tree]:
            with scopes.opened():
                model.state = state
                scopes.write(model, "rng", fastmath.random.fold_in(key, number))
                outputs = forward(part)
                if any(jnp.shape(y)[:1] != (n_rows_of(part),) for y in jax.tree.leaves(outputs)):
                    raise ValueError("accumulate needs a model whose outputs all have its rows.")
                return model.state, outputs

        key = model.rng
        model.state, outputs = _in_turns(jax.checkpoint(turn), model.state, inputs, n_parts)
        return outputs

    return run


def _in_turns(turn: Turn, carry: Tree, batch: Tree, n_parts: int) -> tuple[Tree, Tree]:
    """Runs `turn` on each part, and on the rows that are left over. Joins the outputs in order."""
    n_parts = min(n_parts, n_rows := n_rows_of(batch))
    n_even = n_rows - n_rows % n_parts
    # A part is every so-manieth row, so that each device has rows of each part.
    parts = jax.tree.map(
        lambda x: x[:n_even].reshape(-1, n_parts, *x.shape[1:]).swapaxes(0, 1), batch
    )
    carry, stacked = jax.lax.scan(lambda c, x: turn(c, *x), carry, (parts, jnp.arange(n_parts)))
    outputs = jax.tree.map(lambda y: jax.lax.collapse(y.swapaxes(0, 1), 0, 2), stacked)
    if n_even < n_rows:
        carry, last = turn(carry, jax.tree.map(lambda x: x[n_even:], batch), n_parts)
        outputs = jax.tree.map(lambda *ys: jnp.concatenate(ys), outputs, last)
    return carry, outputs


@jax.custom_jvp
def _constant(count: jax.Array) -> jax.Array:
    return count


@_constant.defjvp
def _refuse_derivative(primals: Tree, tangents: Tree) -> Tree:
    raise _DoesNotAddUp
