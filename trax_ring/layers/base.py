"""`Layer`: a function on a stack of arrays, with weights, state and a random key."""

import inspect
import random
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from trax_ring import fastmath
from trax_ring._config import Recipe, factory, standing_in_for
from trax_ring._files import PathLike
from trax_ring.layers import _devices, _scope, _trees, _weight_files
from trax_ring.layers._errors import LayerError, Reporting, users_line
from trax_ring.layers._trees import (
    EMPTY_STATE,
    EMPTY_WEIGHTS,
    GET_STATE_FROM_CACHE,
    GET_WEIGHTS_FROM_CACHE,
    flatten_weights_and_state,
    unflatten_weights_and_state,
)

__all__ = [
    "EMPTY_STATE",
    "EMPTY_WEIGHTS",
    "GET_STATE_FROM_CACHE",
    "GET_WEIGHTS_FROM_CACHE",
    "Fn",
    "Layer",
    "LayerError",
    "PureLayer",
    "flatten_weights_and_state",
    "to_list",
    "unflatten_weights_and_state",
]


class Layer:
    """Takes `n_in` items from the top of the data stack and puts `n_out` back.

    One item is a bare array, several are a tuple. A subclass writes `forward`, and
    `init_weights_and_state` if it has any; a combinator also lists its layers in `_sublayers`.
    The same object used twice in a model shares its weights and state.
    """

    _recipe: Recipe | None = None
    _frozen = False
    _is_transparent = False
    """Whether the trees and key of the only sublayer are this layer's, with no tuple around."""
    _own_state_index: int | None = None
    """Where in its state tuple a combinator keeps an entry that belongs to no sublayer."""

    def __init__(
        self,
        n_in: int = 1,
        n_out: int = 1,
        name: str | None = None,
        sublayers_to_print: Sequence[Any] | None = None,
    ) -> None:
        self._n_in = n_in
        self._n_out = n_out
        self._name = type(self).__name__ if name is None else name
        self._sublayers: Sequence[Layer] = ()
        self._sublayers_to_print = sublayers_to_print
        self._stored: dict[str, Any] = {"weights": EMPTY_WEIGHTS, "state": EMPTY_STATE, "rng": None}
        self._rng_seed = random.randint(0, 2**31 - 1)
        self._caller = users_line(self)
        self._compiled: dict[int, _devices.Forward] = {}

    def __init_subclass__(cls) -> None:
        """Has each layer record the arguments that it was built with."""
        own = vars(cls).get("__init__")

        @standing_in_for(cls.__init__)
        def record(self: Layer, *args: Any, **kwargs: Any) -> None:
            if self._recipe is None:
                self._recipe = Recipe(type(self), args, kwargs)
            construct = own.__get__(self) if own else super(cls, self).__init__
            construct(*args, **kwargs)

        cls.__init__ = record  # type: ignore[method-assign]

    def forward(self, inputs: Any) -> Any:
        """Computes the outputs. May read `weights`, `state` and `rng`, and assign `state`."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(inputs).")

    def init_weights_and_state(self, input_signature: Any) -> None:
        """Assigns `weights` and `state` for inputs of this signature, drawing from `rng`."""

    @property
    def has_backward(self) -> bool:
        """Whether `backward` replaces the automatic gradient."""
        return False

    def backward(
        self,
        inputs: Any,
        output: Any,
        grad: Any,
        weights: Any,
        state: Any,
        new_state: Any,
        rng: Any,
    ) -> tuple[Any, Any]:
        """Returns the gradients for `inputs` and for `weights`, given `grad` for `output`."""
        raise NotImplementedError(f"{type(self).__name__} has has_backward but no backward.")

    def init(
        self, input_signature: Any, rng: Any = None, use_cache: bool = False
    ) -> tuple[Any, Any]:
        """Builds new weights and state for inputs of this signature, keeps and returns them.

        Combinators pass `use_cache=True`, so that a layer they meet again is left alone.
        """
        with Reporting(self, "init", input_signature), _scope.opened() as scope:
            if not use_cache:
                scope.initialized = set(scope.initialized)
            elif id(self) in scope.initialized:
                return GET_WEIGHTS_FROM_CACHE, GET_STATE_FROM_CACHE
            scope.initialized.add(id(self))
            if rng is not None:
                self.rng = rng
            if self.sublayers or not (self._frozen and self._has_weights()):
                self.init_weights_and_state(input_signature)
            built = self.weights, self.state
        scope.commit("weights", "state", "rng")
        return built

    def __call__(
        self,
        x: Any,
        weights: Any = None,
        state: Any = None,
        rng: Any = None,
        n_accelerators: int = 0,
    ) -> Any:
        """Returns the outputs for `x` and keeps the new state.

        `weights` hold for this call only, unless the layer has none yet. With `n_accelerators`
        the call is compiled, and the batch is split over that many devices.
        """
        adopts_weights = weights is not None and not (
            self._has_weights() or isinstance(self, PureLayer)
        )
        with Reporting(self, "pure_fn", x), _scope.opened() as scope:
            if weights is not None:
                self.weights = weights
            if state is not None:
                self.state = state
            if n_accelerators:
                outputs = self._run_on_devices(x, self.rng if rng is None else rng, n_accelerators)
            else:
                outputs = self._run(x, rng)
        scope.commit("state", *(["weights"] if adopts_weights else []))
        return outputs

    def pure_fn(
        self, x: Any, weights: Any, state: Any, rng: Any, use_cache: bool = False
    ) -> tuple[Any, Any]:
        """Returns `(outputs, new_state)` and leaves the layer as it was: fit for `jit` and `grad`.

        With `use_cache` the layer keeps the weights and the new state, for later uses of it.
        """
        with Reporting(self, "pure_fn", x), _scope.opened() as scope:
            self.weights, self.state = weights, state
            outputs = self._run(x, rng)
            new_state = GET_STATE_FROM_CACHE if _trees.is_marker(state, "state") else self.state
        if use_cache:
            scope.commit("weights", "state")
        return outputs, new_state

    def output_signature(self, input_signature: Any) -> Any:
        """The signature of the outputs. Computes nothing, and needs no `init` first."""

        def outputs(x: Any) -> Any:
            with _scope.opened():
                if not jax.tree.leaves((self.weights, self.state)):
                    self.init(input_signature)
                return self._run(x, None)

        return fastmath.abstract_eval(outputs)(input_signature)

    def weights_and_state_signature(self, input_signature: Any, unsafe: bool = False) -> Any:
        """The signatures of what `init` would build. Computes and changes nothing.

        `unsafe` is Trax's, and makes no difference here.
        """

        def build() -> tuple[Any, Any]:
            with _scope.opened():
                return self.init(input_signature)

        return fastmath.abstract_eval(build)()

    def save_to_file(
        self, file_name: PathLike, weights_only: bool = False, input_signature: Any = None
    ) -> None:
        """Writes the weights, and the state and signature if wanted, as a gzipped pickle."""
        _weight_files.write_layer(self, file_name, weights_only, input_signature)

    def init_from_file(
        self, file_name: PathLike, weights_only: bool = False, input_signature: Any = None
    ) -> tuple[Any, Any]:
        """Loads weights and state from a checkpoint or a `save_to_file` file, ours or Trax's.

        With `weights_only` the state is built anew, as a model in 'predict' mode needs. The
        signature defaults to the stored one. A mismatch raises ValueError and changes nothing.
        """
        return _weight_files.load_layer(self, file_name, weights_only, input_signature)

    @property
    def name(self) -> str:
        """The name in printouts and error messages."""
        return self._name

    @property
    def n_in(self) -> int:
        """How many items the layer takes from the stack."""
        return self._n_in

    @property
    def n_out(self) -> int:
        """How many items the layer puts on the stack."""
        return self._n_out

    @property
    def sublayers(self) -> Sequence["Layer"]:
        """The layers that this one is made of."""
        return self._sublayers

    @property
    def weights(self) -> Any:
        """The trainable arrays. A combinator has a tuple with one entry per sublayer."""
        return _trees.gather(self, "weights")

    @weights.setter
    def weights(self, weights: Any) -> None:
        _trees.push_down(self, "weights", weights)

    @property
    def state(self) -> Any:
        """The arrays that change as the layer runs, laid out like `weights`."""
        return _trees.gather(self, "state")

    @state.setter
    def state(self, state: Any) -> None:
        _trees.push_down(self, "state", state)

    @property
    def rng(self) -> Any:
        """The random key. It does not advance by itself; assigning splits it among sublayers."""
        key = _scope.read(self, "rng")
        return np.array([0, self._rng_seed], np.uint32) if key is None else key

    @rng.setter
    def rng(self, rng: Any) -> None:
        _scope.write(self, "rng", rng)
        if self._is_transparent:
            self.sublayers[0].rng = rng
        elif self.sublayers and rng is not None:
            keys = fastmath.random.split(rng, len(self.sublayers))
            for sublayer, key in zip(self.sublayers, keys, strict=True):
                sublayer.rng = key

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_") and name not in ("weights", "state", "rng"):
            raise ValueError(
                f"Cannot set {name!r} on a layer: only weights, state and rng can be assigned. "
                f"Keep your own settings in a private attribute, such as _{name}."
            )
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        """A copy compiles for itself, since compiled functions are bound to the original."""
        return {**vars(self), "_compiled": {}}

    def __repr__(self) -> str:
        heading = self.name
        heading += f"_in{self.n_in}" if self.n_in != 1 else ""
        heading += f"_out{self.n_out}" if self.n_out != 1 else ""
        shown = self.sublayers if self._sublayers_to_print is None else self._sublayers_to_print
        if not shown:
            return heading
        body = "\n".join(text for text in map(str, shown) if text)
        return f"{heading}[\n{textwrap.indent(body, '  ')}\n]"

    def _run(self, x: Any, rng: Any) -> Any:
        """Runs on the weights and state now in scope. This is how combinators call sublayers."""
        resting_key = _scope.read(self, "rng")
        if rng is not None:
            _scope.write(self, "rng", rng)
        try:
            with Reporting(self, "pure_fn", x):
                outputs = self._forward_with_backward(x) if self.has_backward else self.forward(x)
        finally:
            _scope.write(self, "rng", resting_key)
        _scope.notify(self, x, outputs)
        return outputs

    def _run_on_devices(self, x: Any, rng: Any, n_devices: int) -> Any:
        if n_devices not in self._compiled:
            self._compiled[n_devices] = _devices.forward_any_batch(self.pure_fn, n_devices)
        outputs, self.state = self._compiled[n_devices](x, self.weights, self.state, rng)
        return outputs

    def _forward_abstract(self, input_signature: Any) -> tuple[Any, Any]:
        """The signatures of the outputs and of the new state."""

        def outputs_and_state(x: Any) -> tuple[Any, Any]:
            with _scope.opened():
                return self._run(x, None), self.state

        return fastmath.abstract_eval(outputs_and_state)(input_signature)

    def _forward_with_backward(self, x: Any) -> Any:
        # JAX may call these after this scope has closed, so they take everything as arguments.
        def forward(x: Any, weights: Any, state: Any, rng: Any) -> tuple[Any, Any]:
            with _scope.opened():
                self.weights, self.state = weights, state
                _scope.write(self, "rng", rng)
                return self.forward(x), self.state

        def remember(*arguments: Any) -> tuple[Any, Any]:
            results = forward(*arguments)
            return results, (arguments, results)

        def backward(remembered: Any, grads: Any) -> tuple[Any, ...]:
            (x, weights, state, rng), (output, new_state) = remembered
            with _scope.opened():
                self.weights, self.state = weights, state
                for_x, for_weights = self.backward(
                    x, output, grads[0], weights, state, new_state, rng
                )
            return for_x, for_weights, None, None

        differentiable = fastmath.custom_vjp(forward, remember, backward)
        outputs, self.state = differentiable(x, self.weights, self.state, self.rng)
        return outputs

    def _has_weights(self) -> bool:
        return bool(jax.tree.leaves(self.weights))

    def _awaits_init(self) -> bool:
        builds = type(self).init_weights_and_state is not Layer.init_weights_and_state
        return builds and not self.sublayers and not jax.tree.leaves((self.weights, self.state))


class PureLayer(Layer):
    """A layer without weights or state. `forward_fn` gets all its inputs as one argument."""

    def __init__(
        self,
        forward_fn: Callable[[Any], Any],
        n_in: int = 1,
        n_out: int = 1,
        name: str = "PureLayer",
    ) -> None:
        super().__init__(n_in, n_out, name)
        self._forward_fn = forward_fn

    def forward(self, inputs: Any) -> Any:
        if self.n_in != 1:
            if not isinstance(inputs, tuple | list):
                raise TypeError(f"Expected input to be a tuple or list of {self.n_in} items.")
            if len(inputs) != self.n_in:
                raise ValueError(f"Got {len(inputs)} inputs, but the layer takes {self.n_in}.")
        outputs = self._forward_fn(inputs)
        return () if outputs is None else outputs


@factory
def Fn(name: str, f: Callable[..., Any], n_out: int = 1) -> Layer:
    """A layer without weights that applies `f`, taking one stack item for each parameter."""
    parameters = inspect.signature(f).parameters.values()
    for parameter in parameters:
        if parameter.kind is parameter.VAR_POSITIONAL:
            problem = "variable args"
        elif parameter.kind in (parameter.VAR_KEYWORD, parameter.KEYWORD_ONLY):
            problem = "keyword arguments"
        elif parameter.default is not parameter.empty:
            problem = "default arguments"
        else:
            continue
        raise ValueError(
            f"Function has {problem} (not allowed): {name} needs one plain parameter per input. "
            "Wrap it, as in lambda x: f(x)."
        )
    n_in = len(parameters)
    return PureLayer(f if n_in == 1 else lambda items: f(*items), n_in, n_out, name)


def to_list(outputs: Any) -> list[Any]:
    """Converts a layer's outputs to nested Python lists."""
    if isinstance(outputs, tuple | list):
        return [np.asarray(output).tolist() for output in outputs]
    return np.asarray(outputs).tolist()
