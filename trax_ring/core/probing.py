"""Looking into one call of a model: inner outputs, their gradients, and what others would do."""

import collections
import functools
from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring.core import modes, paths, running, scopes, trees
from trax_ring.core.dtypes import is_inexact
from trax_ring.core.errors import described
from trax_ring.core.info import Node, info_of
from trax_ring.core.layer import Layer
from trax_ring.core.parts import matching
from trax_ring.core.paths import Part, Patterns
from trax_ring.core.stack import as_inputs
from trax_ring.support.types import Array, Tree

__all__ = ["probe"]

Edit = Callable[[Tree], Tree]
"""From the outputs of a layer to those that the model goes on with."""


def probe(
    model: Layer,
    x: Tree,
    pattern: Patterns = "",
    mode: str | None = None,
    *,
    replace: Mapping[str, Tree | Edit] | None = None,
    gradient_of: Callable[[Tree], Array] | None = None,
) -> dict[str, Tree]:
    """Runs `model` on `x`, and gives the outputs of the layers that match `pattern`, by path.

    The model keeps its state.

    Args:
      pattern: Selects the layers; by default the model itself.
      mode: By default 'eval', unless the model was built for 'predict'.
      replace: By pattern, what layers give in this call: outputs, or a function of their own.
      gradient_of: A function from the model's outputs to a scalar. The result then holds that
        scalar's gradient for each layer's outputs, instead of the outputs.
    """
    whole, x = paths.outline(model), as_inputs(x, model.n_in)
    wanted = matching(whole, pattern)
    replaced = [
        (use, new)
        for key, new in (replace or {}).items()
        for part in matching(whole, key)
        for use in whole.walk()  # A named layer has one path for all its uses.
        if use.layer is part.layer and use.path == part.path
    ]
    edits = [(part, functools.partial(_replaced, part.path, new)) for part, new in replaced]

    def scalar(nudges: dict[str, Tree]) -> Array:
        assert gradient_of
        more = [(part, functools.partial(_nudged, nudges[part.path])) for part in wanted]
        return gradient_of(observed_calls(whole, x, *edits, *more)[id(whole)][1])

    with modes.of_call(model, mode or (None if modes.parts_in_predict_mode(model) else "eval")):
        calls = observed_calls(whole, x, *edits)
        for part in [*wanted, *(part for part, _ in replaced)]:
            _, own = calls.get(id(part), (None, None))
            if own is None or scopes.is_traced(own) > scopes.is_traced(calls[id(whole)]):
                raise ValueError(
                    f"{part.path} has no one output: it did not run, or ran inside a Scan, a Cond "
                    "or compiled code. Probe the layer around it."
                )
        outputs = {part.path: calls[id(part)][1] for part in wanted}
        if gradient_of is None:
            return outputs
        return jax.grad(scalar)(jax.tree.map(_zero_nudge, outputs))


def observed_calls(whole: Part, x: Tree, *edits: tuple[Part, Edit]) -> dict[int, tuple[Tree, Tree]]:
    """Runs a model, and gives the inputs and outputs of each part that ran, by the part's `id`."""
    uses: dict[Node, collections.deque[Part]] = collections.defaultdict(collections.deque)
    for part in whole.walk():
        uses[part.layer].append(part)
    calls: dict[int, tuple[Tree, Tree]] = {}

    def observe(layer: Layer, forward: Callable[[Tree], Tree], inputs: Tree) -> Tree:
        if not uses[layer]:  # It only serves a combinator, and has no path.
            return forward(inputs)
        part = uses[layer][0]
        uses[layer].rotate(-1)
        if info_of(layer).is_wrapper:  # It would trace its sublayer, whose outputs are wanted too.
            forward = functools.partial(running.run, layer.sublayers[0], rng=layer.rng)
        outputs = forward(inputs)
        for edit in (edit for place, edit in edits if place is part):
            outputs = edit(outputs)
        calls.setdefault(id(part), (inputs, outputs))
        return outputs

    with scopes.intercepting(set(trees.walk(whole.layer)), observe):
        running.run(whole.layer, x, None)
    return calls


def _replaced(path: str, new: Tree | Edit, outputs: Tree) -> Tree:
    new = as_inputs(new(outputs) if callable(new) else new, len(jax.tree.leaves(outputs)))
    if list(map(np.shape, jax.tree.leaves(new))) != list(map(np.shape, jax.tree.leaves(outputs))):
        raise ValueError(
            f"{path} gives {described(outputs)}, so {described(new)} cannot replace its outputs."
        )
    return new


def _zero_nudge(output: Array) -> Array | None:
    return jnp.zeros_like(output) if is_inexact(output) else None


def _nudged(nudges: Tree, outputs: Tree) -> Tree:
    return jax.tree.map(lambda y, nudge: y if nudge is None else y + nudge, outputs, nudges)
