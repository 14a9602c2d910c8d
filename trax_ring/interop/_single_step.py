"""A recurrent model as one step, with what it remembers as inputs and outputs."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import layers as tl
from trax_ring.core import modes, running
from trax_ring.core.info import info_of
from trax_ring.core.stack import as_items, as_values
from trax_ring.interop import _free_axes
from trax_ring.layers import caches
from trax_ring.layers.control import Carry
from trax_ring.shapes import ShapeDtype
from trax_ring.support.types import Array, Tree

_N_TRIAL_STEPS = 3


class SingleStep(tl.Layer):
    """`inputs, states -> outputs, next states`: one time step of `layer`, in 'predict' mode.

    The states are the arrays in its layers' caches, and start as zeros. `single_step` works out
    the arguments.

    Args:
      layer: A model whose time runs along axis 1.
      timed_inputs: For each of its inputs, whether it has that axis. The step's has not.
      timed_outputs: The same for each output.
      has_flag: Whether a last state `[B]` tells that the batch has started, as needed by a model
        whose own carries do not start as zeros.
    """

    def __init__(
        self,
        layer: tl.Layer,
        timed_inputs: Sequence[bool],
        timed_outputs: Sequence[bool],
        has_flag: bool = False,
    ) -> None:
        n_states = len(_arrays(_empty_caches(layer))) + has_flag
        super().__init__(len(timed_inputs) + n_states, len(timed_outputs) + n_states)
        self._sublayers = [layer]
        info_of(self).is_transparent = True
        self._timed_inputs = timed_inputs
        self._timed_outputs = timed_outputs
        self._has_flag = has_flag

    @running.passes_keys
    def forward(self, inputs: Any) -> Any:
        (layer,) = self.sublayers
        states = list(inputs[len(self._timed_inputs) :])
        flags = [states.pop()] if self._has_flag else []
        started = jnp.max(flags[0]) > 0 if flags else True
        state = caches.state_with(layer, _filled(_empty_caches(layer), states, started))
        pairs = zip(inputs, self._timed_inputs, strict=False)
        sequences = as_values([x[:, None] if is_timed else x for x, is_timed in pairs])
        with jax.disable_jit():  # unrolls the Scans, so that the graph has no loop
            outputs, state = modes.bound(layer.pure_fn, modes.STEP)(
                sequences, layer.weights, state, self.rng
            )
        pairs = zip(as_items(outputs), self._timed_outputs, strict=True)
        steps = [jnp.squeeze(y, 1) if is_timed else y for y, is_timed in pairs]
        return *steps, *_arrays(caches.caches_in(layer, state)), *map(jnp.ones_like, flags)

    def init_weights_and_state(self, input_signature: Any) -> None:
        pairs = zip(input_signature, self._timed_inputs, strict=False)
        sequences = [
            x.replace(shape=(x.shape[0], 1, *x.shape[1:])) if is_timed else x
            for x, is_timed in pairs
        ]
        self.sublayers[0].init(as_values(sequences), use_cache=True)


@jax.default_matmul_precision("highest")  # or a user's choice of TF32 would fail the comparison
def single_step(layer: tl.Layer, input_signature: Any) -> tuple[SingleStep, tuple[ShapeDtype, ...]]:
    """Returns one time step of the initialised, recurrent `layer`, and the step's signature.

    The step takes the inputs without their time axis, `[B, ...]` for `[B, T, ...]`, then the
    states, which start as zeros. It returns the outputs, likewise, then the next states. Raises
    ValueError unless the steps give what the whole sequence does.
    """
    if not _arrays(_empty_caches(layer)):
        raise ValueError(
            f"{layer.name} is not recurrent, so it has no single step: no layer of it has a cache."
        )
    refusal = (
        f"{layer.name} cannot run step by step. Time must be axis 1 of its inputs, and only layers "
        "with a cache of a fixed size, such as Scan and CausalConv, may look at other time steps."
    )
    specs = [_free_axes.spec_of(item) for item in as_items(input_signature)]
    timed = [len(x.shape) > 1 and x.shape[1:2] == specs[0].shape[1:2] for x in specs]
    if not timed[0] or caches.context_of(layer) < math.inf:
        raise ValueError(refusal)

    def of_length(length: int) -> list[ShapeDtype]:
        pairs = zip(specs, timed, strict=True)
        return [_free_axes.with_size(x, 1, length) if is_timed else x for x, is_timed in pairs]

    def run(inputs: list[Any], n_positions: int) -> tuple[Tree, Tree]:
        state = caches.state_with(layer, _empty_caches(layer, n_positions, len(inputs[0])))
        pure_fn = modes.bound(layer.pure_fn, modes.STEP)
        return pure_fn(as_values(inputs), layer.weights, state, layer.rng)

    def whole(inputs: list[Any]) -> tuple[Any, ...]:
        return as_items(run(inputs, _N_TRIAL_STEPS)[0])

    example = _free_axes.example_of(of_length(_N_TRIAL_STEPS))
    try:
        expected = jax.jit(whole)(example)
        short = _free_axes.symbolic_outputs(whole, of_length(1)) or expected
        timed_outputs = [a.shape != b.shape for a, b in zip(short, expected, strict=True)]
        # A cache that grows with the sequence gets room for one step, and so fails the trial.
        _, state = jax.eval_shape(lambda x: run(x, 1), _free_axes.example_of(of_length(1)))
        states = [np.zeros(x.shape, x.dtype) for x in _arrays(caches.caches_in(layer, state))]
        for flags in ([], [np.zeros(specs[0].shape[0], np.float32)]):
            step = SingleStep(layer, timed, timed_outputs, has_flag=bool(flags))
            found = _stepped(step, example, [*states, *flags], timed, timed_outputs)
            if _free_axes.are_close(found, expected):
                first = [*_at(0, example, timed), *states, *flags]
                return step, tuple(map(_free_axes.spec_of, first))
    except tl.LayerError as error:
        raise ValueError(refusal) from error
    raise ValueError(refusal)


def _stepped(
    step: SingleStep,
    sequences: list[Any],
    states: Sequence[Any],
    timed_inputs: list[bool],
    timed_outputs: list[bool],
) -> list[Any]:
    """The outputs for whole sequences, put together from single steps."""
    run = jax.jit(lambda x, weights: step.pure_fn(x, weights, step.state, step.rng)[0])
    history = []
    for t in range(_N_TRIAL_STEPS):
        results = run((*_at(t, sequences, timed_inputs), *states), step.weights)
        history.append(results[: len(timed_outputs)])
        states = results[len(timed_outputs) :]
    pairs = zip(zip(*history, strict=True), timed_outputs, strict=True)
    return [np.stack(ys, 1) if is_timed else ys[-1] for ys, is_timed in pairs]


def _at(t: int, inputs: list[Any], timed: Sequence[bool]) -> list[Any]:
    return [x[:, t] if is_timed else x for x, is_timed in zip(inputs, timed, strict=True)]


def _empty_caches(layer: tl.Layer, n_positions: int = 1, batch_size: int = 1) -> list[Tree]:
    return caches.empty_caches(layer, n_positions, np.zeros(batch_size, np.int32))


def _arrays(found: list[Tree]) -> list[Any]:
    """The arrays in these caches, with None for each that is not known yet."""
    values = [cache.value if isinstance(cache, Carry) else cache for cache in found]
    return jax.tree.leaves(values, is_leaf=lambda node: node is None)


def _filled(empty: list[Tree], arrays: Sequence[Array], started: Array | bool) -> list[Tree]:
    """Undoes `_arrays`."""
    remaining = iter(arrays)

    def fill(cache: Tree) -> Tree:
        if isinstance(cache, Carry):
            return Carry(started, fill(cache.value))
        return jax.tree.map(lambda _: next(remaining), cache, is_leaf=lambda node: node is None)

    return [fill(cache) for cache in empty]
