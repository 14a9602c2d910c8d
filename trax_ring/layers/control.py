"""Combinators that decide when, how often and on which slices a layer runs."""

import math
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import fastmath, shapes
from trax_ring.core import running, scopes
from trax_ring.core.functions import PureLayer
from trax_ring.core.info import info_of
from trax_ring.core.layer import Layer
from trax_ring.core.stack import as_items, as_values
from trax_ring.layers.caches import SequenceLayer, sequence_layers
from trax_ring.support.config import configurable


class Carry(NamedTuple):
    """A Scan's carry between calls. Until `started`, the carry on the stack is used instead."""

    started: Any
    value: Any


class Wrapper(Layer):
    """A combinator around one layer, with that layer's inputs and outputs."""

    def __init__(self, layer: Layer, mode: str | None = None) -> None:
        super().__init__(layer.n_in, layer.n_out, mode=mode)
        self._sublayers = [layer]

    @property
    def sublayer(self) -> Layer:
        """The wrapped layer."""
        return self._sublayers[0]

    def init_weights_and_state(self, input_signature: Any) -> None:
        self.sublayer.init(input_signature, use_cache=True)


@configurable
class Scan(Wrapper, SequenceLayer):
    """Runs `layer` on each slice along `axis`, handing a carry from one step to the next.

    The last `n_carry` inputs and outputs are the carry; the other inputs are sliced and the other
    outputs stacked. In 'predict' mode, or with the state from `carry_state`, each call goes on
    from the carry that the one before left. `remat` recomputes each step for the gradient.
    """

    def __init__(
        self,
        layer: Layer,
        axis: int = 0,
        n_carry: int = 1,
        remat: bool = False,
        mode: str = "train",
    ) -> None:
        self._is_map = not (n_carry or sequence_layers(layer))
        super().__init__(layer, mode=mode)
        if not 0 <= n_carry <= min(layer.n_in - 1, layer.n_out):
            raise ValueError(
                f"Scan with n_carry={n_carry} needs a layer with at least {n_carry + 1} inputs "
                f"and {n_carry} outputs; {layer.name} has {layer.n_in} and {layer.n_out}."
            )
        info_of(self).own_state_index = 1
        self._axis = axis
        self._n_carry = n_carry
        self._remat = remat

    @property
    def reads(self) -> Literal["own", "earlier"]:  # type: ignore[override]
        return "own" if self._is_map else "earlier"

    @property
    def skips_padding(self) -> bool:  # type: ignore[override]
        return self._is_map

    @running.passes_keys
    def forward(self, inputs: Any) -> Any:
        sequences, carry = self._split(inputs)
        layer, rng = self.sublayer, self.rng
        weights = layer.weights

        def step(slices: Any, looped: Any) -> tuple[Any, Any]:
            carry, state, i = looped
            key = fastmath.random.fold_in(rng, i)
            outputs, state = layer.pure_fn(as_values(slices + carry), weights, state, key)
            results, carry = self._split(outputs)
            return results, (carry, state, i + 1)

        start = self._resumed(carry), layer.state, jnp.int32(0)
        results, (carry, layer.state, _) = fastmath.scan(
            step, sequences, start, self._axis, self._remat
        )
        self._remember(carry)
        return as_values(results + carry)

    def init_weights_and_state(self, input_signature: Any) -> None:
        def one_slice(item: shapes.ShapeDtype) -> shapes.ShapeDtype:
            shape = list(item.shape)
            del shape[self._axis]
            return shapes.ShapeDtype(shape, item.dtype)

        sequences, carry = self._split(input_signature)
        self.sublayer.init(
            as_values(fastmath.nested_map(one_slice, sequences) + carry), use_cache=True
        )
        scopes.write(self, "state", ())

    def empty_cache(self, n_positions: int, n_padding: np.ndarray) -> Carry:
        return Carry(False, (None,) * self._n_carry)

    def _split(self, values: Any) -> tuple[tuple[Any, ...], tuple[Any, ...]]:
        items = as_items(values)
        n_sliced = len(items) - self._n_carry
        return items[:n_sliced], items[n_sliced:]

    def _resumed(self, given: tuple[Any, ...]) -> tuple[Any, ...]:
        """The carry to start from: the one that the last call left, or else `given`."""
        kept = scopes.read(self, "state")
        if not isinstance(kept, Carry):
            return tuple(kept) if self.mode == "predict" and len(kept) else given
        if not jax.tree.leaves(kept.value):
            return given
        return jax.tree.map(lambda old, new: jnp.where(kept.started, old, new), kept.value, given)

    def _remember(self, carry: tuple[Any, ...]) -> None:
        if isinstance(scopes.read(self, "state"), Carry):
            scopes.write(self, "state", Carry(jnp.bool_(True), carry))
        elif self.mode == "predict":
            scopes.write(self, "state", carry)


@configurable
class Remat(Wrapper):
    """The same function as `layer`, computed again for the gradient instead of being stored.

    Weights, state and key are the layer's own, so wrapping changes no tree and no number.
    """

    def __init__(self, layer: Layer, mode: str | None = None) -> None:
        super().__init__(layer, mode)
        info = info_of(self)
        info.is_transparent = info.is_wrapper = True

    @running.passes_keys
    def forward(self, inputs: Any) -> Any:
        layer = self.sublayer
        # A new function each time, or JAX would reuse what it traced for other settings.
        recomputed = jax.checkpoint(lambda *arguments: layer.pure_fn(*arguments))
        outputs, layer.state = recomputed(inputs, layer.weights, layer.state, self.rng)
        return outputs


@configurable
class Cond(Layer):
    """Runs `true` or `false`, by the one scalar that `cond` gives for the top of the stack.

    The branch takes the items beneath those of `cond`. Both branches must have the same numbers
    of inputs and outputs and give the same shapes; `false` defaults to the identity.
    """

    def __init__(
        self, cond: Layer, true: Layer, false: Layer | None = None, name: str | None = None
    ) -> None:
        if false is None:
            # Named after the empty Serial that Trax prints here.
            false = PureLayer(lambda items: items, true.n_in, true.n_in, "Serial")
        if cond.n_out != 1:
            raise ValueError(f"cond must give one output; {cond.name} gives {cond.n_out}.")
        if (true.n_in, true.n_out) != (false.n_in, false.n_out):
            raise ValueError(
                f"Both branches need the same n_in and n_out; true has {true.n_in} and "
                f"{true.n_out}, false has {false.n_in} and {false.n_out}."
            )
        super().__init__(cond.n_in + true.n_in, true.n_out, name)
        self._sublayers = [cond, true, false]

    @running.passes_keys
    def forward(self, inputs: Any) -> Any:
        keys = fastmath.random.split(self.rng, 3)
        for_cond, for_branch = self._split(inputs)

        def run(i: int) -> tuple[Any, Any]:
            with scopes.opened():
                outputs = running.run(self.sublayers[i], for_branch, keys[i])
                return as_values(as_items(outputs)), self.state

        holds = running.run(self.sublayers[0], for_cond, keys[0])
        outputs, self.state = jax.lax.cond(holds, lambda: run(1), lambda: run(2))
        return outputs

    def init_weights_and_state(self, input_signature: Any) -> None:
        for_cond, for_branch = self._split(input_signature)
        cond, *branches = self.sublayers
        cond.init(for_cond, use_cache=True)
        for branch in branches:
            branch.init(for_branch, use_cache=True)

    def _split(self, inputs: Any) -> tuple[Any, Any]:
        items, n_tested = as_items(inputs), self.sublayers[0].n_in
        if len(items) != self.n_in:
            raise ValueError(f"Got {len(items)} inputs, but the layer takes {self.n_in}.")
        return as_values(items[:n_tested]), as_values(items[n_tested:])


@configurable
class Cache(Wrapper, SequenceLayer):
    """Runs `layer` on the first call, and replays those outputs on all later calls.

    The state is `(outputs, state of layer)`, with `()` for the outputs until the first call.
    """

    reads = "own"

    def __init__(self, layer: Layer, mode: str | None = None) -> None:
        super().__init__(layer, mode)
        info_of(self).own_state_index = 0

    @running.passes_keys
    def forward(self, inputs: Any) -> Any:
        outputs = scopes.read(self, "state")
        if not jax.tree.leaves(outputs):
            outputs = running.run(self.sublayer, inputs, self.rng)
            scopes.write(self, "state", outputs)
        return outputs

    def init_weights_and_state(self, input_signature: Any) -> None:
        super().init_weights_and_state(input_signature)
        scopes.write(self, "state", ())


@configurable
class BatchLeadingAxes(Wrapper):
    """Merges all but the last `n_last_axes_to_keep` axes into one batch axis while `layer` runs.

    The layer must have one output, which gets the first input's leading axes back.
    """

    def __init__(self, layer: Layer, n_last_axes_to_keep: int = 1) -> None:
        if layer.n_out != 1:
            raise ValueError(f"BatchLeadingAxes needs one output; {layer.name} has {layer.n_out}.")
        super().__init__(layer)
        self._n_kept = n_last_axes_to_keep

    @running.passes_keys
    def forward(self, inputs: Any) -> Any:
        items = as_items(inputs)
        merged = [jnp.reshape(item, self._merged(item.shape)) for item in items]
        output = running.run(self.sublayer, as_values(merged), self.rng)
        leading = items[0].shape[: items[0].ndim - self._n_kept]
        return jnp.reshape(output, leading + output.shape[1:])

    def init_weights_and_state(self, input_signature: Any) -> None:
        items = as_items(input_signature)
        merged = [shapes.ShapeDtype(self._merged(item.shape), item.dtype) for item in items]
        super().init_weights_and_state(as_values(merged))

    def _merged(self, shape: tuple[int, ...]) -> tuple[int, ...]:
        n_leading = len(shape) - self._n_kept
        return math.prod(shape[:n_leading]), *shape[n_leading:]


def carry_state(layer: Layer, input_signature: Any, weights: Any = None, state: Any = None) -> Any:
    """A state for `layer` with which each call to `pure_fn` goes on where the last one ended.

    Every outermost Scan keeps its carry in this state, in any mode. The structure stays the same
    from call to call, so one compilation serves them all. The batch size is that of the
    signature; the length is free. Weights and state default to the layer's.
    """
    with scopes.opened():
        if weights is not None:
            layer.weights = weights
        if state is not None:
            layer.state = state
        scans = _outermost_scans(layer)
        for scan in scans:
            scopes.write(scan, "state", Carry(False, None))

        def final_carries(x: Any) -> list[Any]:
            with scopes.opened():
                running.run(layer, x, None)
                return [scopes.read(scan, "state").value for scan in scans]

        carries = fastmath.abstract_eval(final_carries)(input_signature)
        for scan, carry in zip(scans, carries, strict=True):
            zeros = jax.tree.map(lambda item: jnp.zeros(item.shape, item.dtype), carry)
            scopes.write(scan, "state", Carry(jnp.bool_(False), zeros))
        return layer.state


def without_carries(state: Any) -> Any:
    """Undoes `carry_state`."""

    def is_carry(node: Any) -> bool:
        return isinstance(node, Carry)

    return jax.tree.map(lambda node: () if is_carry(node) else node, state, is_leaf=is_carry)


def _outermost_scans(layer: Layer) -> list[Scan]:
    """The Scans in `layer` that lie in no other Scan."""
    if isinstance(layer, Scan):
        return [layer] if layer._n_carry else []
    return [scan for sublayer in layer.sublayers for scan in _outermost_scans(sublayer)]
