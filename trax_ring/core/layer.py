"""`Layer`: a function on a stack of arrays, with weights, state and a random key."""

import functools
import inspect
import random
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from trax_ring import fastmath
from trax_ring.core import loading, modes, ownership, products, scopes, trees, variants
from trax_ring.core.bases import Base, Training
from trax_ring.core.errors import Reporting, users_line
from trax_ring.core.paths import Patterns
from trax_ring.core.stack import as_items
from trax_ring.core.trees import (
    EMPTY_STATE,
    EMPTY_WEIGHTS,
    GET_STATE_FROM_CACHE,
    GET_WEIGHTS_FROM_CACHE,
)
from trax_ring.parallel import devices
from trax_ring.shapes import Signature
from trax_ring.storage.files import PathLike
from trax_ring.support.config import Recipe, factory, standing_in_for
from trax_ring.support.types import Key, Tree


class Layer:
    """Takes `n_in` items from the top of the data stack and puts `n_out` back.

    One item is a bare array, several are a tuple. A subclass writes `forward`, and
    `init_weights_and_state` if it has any; a combinator also lists its layers in `_sublayers`.
    The same object used twice in a model shares its weights and state. `mode` is the mode of
    calls that name none.
    """

    _recipe: Recipe | None = None
    _frozen = False
    _frozen_arrays: frozenset[str] = frozenset()
    _given_name: str | None = None
    _weight_names: Sequence[str] = ()
    """What paths call the arrays, in the order of the tree. By default, their keys or indices."""
    _pretrained_base: Base | None = None
    """Where the weights came from, if they are pretrained."""
    _trained_for: Training | None = None
    """What the outputs were trained to mean, if this is the last layer with weights."""
    _lora_settings: tuple[int, float] | None = None
    """The rank and alpha, if this is a low-rank adapter."""
    _parts: dict[str, "Layer"] | None = None
    """The layers below this one as its user wrote them, by step of the path, if there is glue."""
    _is_wrapper = False
    """Whether this computes just what its only sublayer does. Paths take no step for it."""
    _state_is_setting = False
    _looks_back = False
    _default_mode: Any = None
    _is_function = False
    _is_transparent = False
    """Whether the trees and key of the only sublayer are this layer's, with no tuple around."""
    _own_state_index: int | None = None
    """Where in its state tuple a combinator keeps an entry that belongs to no sublayer."""

    def __init__(
        self,
        n_in: int = 1,
        n_out: int = 1,
        name: str | None = None,
        sublayers_to_print: Sequence[object] | None = None,
        mode: str | None = None,
    ) -> None:
        if mode is not None:
            self._default_mode = modes.checked(mode)
        self._n_in = n_in
        self._n_out = n_out
        self._name = type(self).__name__ if name is None else name
        self._sublayers: Sequence[Layer] = ()
        self._sublayers_to_print = sublayers_to_print
        self._stored: dict[str, Any] = {
            "weights": EMPTY_WEIGHTS,
            "state": EMPTY_STATE,
            "rng": None,
            "origin": object(),
            "signature": None,
        }
        self._rng_seed = random.randint(0, 2**31 - 1)
        self._caller = users_line(self)
        self._cached: dict[Any, Any] = {}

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

    def forward(self, inputs: Tree) -> Tree:
        """Gives the outputs. May read `weights`, `state`, `rng` and `mode`, and assign `state`."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(inputs).")

    def init_weights_and_state(self, input_signature: Signature) -> None:
        """Assigns `weights` and `state` for inputs of this signature, drawing from `rng`."""

    @property
    def has_backward(self) -> bool:
        """Whether `backward` replaces the automatic gradient."""
        return False

    def backward(
        self,
        inputs: Tree,
        output: Tree,
        grad: Tree,
        weights: Tree,
        state: Tree,
        new_state: Tree,
        rng: Key | None,
    ) -> tuple[Tree, Tree]:
        """Returns the gradients for `inputs` and for `weights`, given `grad` for `output`."""
        raise NotImplementedError(f"{type(self).__name__} has has_backward but no backward.")

    def init(
        self, input_signature: Signature, rng: Key | None = None, use_cache: bool = False
    ) -> tuple[Tree, Tree]:
        """Builds new weights and state for inputs of this signature, keeps and returns them.

        Parts that got their weights apart from this layer, such as a loaded trunk, keep them, as do
        frozen ones. Combinators pass `use_cache=True`: then all that has weights keeps them.
        """
        with Reporting(self, "init", input_signature), scopes.opened() as scope:
            if not use_cache:
                scope.initialized = set(scope.initialized)
            elif id(self) in scope.initialized:
                return GET_WEIGHTS_FROM_CACHE, GET_STATE_FROM_CACHE
            scope.initialized.add(id(self))
            if rng is not None:
                self.rng = rng
            is_outermost = scope.kept is None
            if scope.kept is None:
                modes.check_continuity(self)
                scope.kept, scope.pure_model = ownership.to_keep(self, use_cache), None
            with products.full_precision():
                self.init_weights_and_state(input_signature)
            for part in trees.walk(self) if is_outermost else [self]:
                ownership.put_back(part, scope.kept)
            if is_outermost:
                ownership.mark(self, but=scope.kept)
            scopes.write(self, "signature", input_signature)
            built = self.weights, self.state
        scope.commit("weights", "state", "rng", "origin", "signature")
        return built

    def __call__(
        self,
        x: Tree,
        weights: Tree = None,
        state: Tree = None,
        rng: Key | None = None,
        n_accelerators: int = 0,
        mode: str | None = None,
    ) -> Tree:
        """Returns the outputs for `x` and keeps the new state.

        `weights` hold for this call only, unless the layer has none yet. With `n_accelerators`
        the call is compiled, and the batch is split over that many devices. With `mode`, such as
        'train' or 'eval', this layer and all below it run in that mode.
        """
        adopts_weights = weights is not None and not (
            self._has_weights() or isinstance(self, PureLayer)
        )
        with modes.of_call(self, mode), Reporting(self, "pure_fn", x), scopes.opened() as scope:
            if weights is not None:
                self.weights = weights
            if adopts_weights:
                ownership.mark(self)
            if state is not None:
                self.state = state
            if n_accelerators:
                outputs = self._run_on_devices(x, self.rng if rng is None else rng, n_accelerators)
            else:
                outputs = self._run(x, rng)
        scope.commit("state", *(["weights", "origin"] if adopts_weights else []))
        return outputs

    def pure_fn(
        self,
        x: Tree,
        weights: Tree,
        state: Tree,
        rng: Key | None,
        use_cache: bool = False,
        mode: str | None = None,
    ) -> tuple[Tree, Tree]:
        """Returns `(outputs, new_state)` and leaves the layer as it was: fit for `jit` and `grad`.

        With `use_cache` the layer keeps the weights and the new state, for later uses of it.
        `mode` is as in a plain call.
        """
        with modes.of_call(self, mode), Reporting(self, "pure_fn", x), scopes.opened() as scope:
            if not scope.is_running:
                scope.pure_model = self
            self.weights, self.state = weights, state
            outputs = self._run(x, rng)
            new_state = GET_STATE_FROM_CACHE if trees.is_marker(state, "state") else self.state
        if use_cache:
            scope.commit("weights", "state")
        return outputs, new_state

    def output_signature(self, input_signature: Signature) -> Tree:
        """The signature of the outputs. Computes nothing, and needs no `init` first."""

        def outputs(x: Tree) -> Tree:
            with scopes.opened():
                if not jax.tree.leaves((self.weights, self.state)):
                    self.init(input_signature)
                return self._run(x, None)

        return fastmath.abstract_eval(outputs)(input_signature)

    def weights_and_state_signature(self, input_signature: Signature, unsafe: bool = False) -> Tree:
        """The signatures of what `init` would build. Computes and changes nothing.

        `unsafe` is Trax's, and makes no difference here.
        """

        def build() -> tuple[Tree, Tree]:
            with scopes.opened():
                return self.init(input_signature)

        return fastmath.abstract_eval(build)()

    def save_to_file(
        self,
        file_name: PathLike,
        weights_only: bool = False,
        input_signature: Signature | None = None,
    ) -> None:
        """Writes the weights, and the state and signature if wanted, as a gzipped pickle."""
        loading.write_layer(self, file_name, weights_only, input_signature)

    def init_from_file(
        self,
        file_name: PathLike,
        weights_only: bool = False,
        input_signature: Signature | None = None,
        only: Patterns | None = None,
    ) -> tuple[Tree, Tree]:
        """Loads weights and state from a checkpoint or a `save_to_file` file, ours or Trax's.

        With `weights_only` the state is built anew, as a model in 'predict' mode needs. The
        signature defaults to the stored one. A mismatch raises ValueError and changes nothing.
        `only` selects the part to load by path; the rest may differ from the file's model.
        """
        if only is not None:
            return loading.load_part(self, file_name, weights_only, input_signature, only)
        return loading.load_layer(self, file_name, weights_only, input_signature)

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
    def mode(self) -> str:
        """The mode of the running call, or else the default. A frozen layer is never in 'train'."""
        default = self._default_mode if modes.is_mode(self._default_mode) else None
        return modes.in_force(default, self._frozen)

    @property
    def _mode(self) -> Any:
        """Where layers in Trax's style keep their mode, so it follows the call too."""
        return self.mode if modes.is_mode(self._default_mode) else self._default_mode

    @_mode.setter
    def _mode(self, mode: Any) -> None:
        self._default_mode = mode

    @property
    def weights(self) -> Tree:
        """The trainable arrays. A combinator has a tuple with one entry per sublayer."""
        return trees.gather(self, "weights", ownership.check_in_model)

    @weights.setter
    def weights(self, weights: Tree) -> None:
        trees.push_down(self, "weights", weights)
        if scopes.current() is None:
            ownership.mark(self)

    @property
    def state(self) -> Tree:
        """The arrays that change as the layer runs, laid out like `weights`."""
        return trees.gather(self, "state")

    @state.setter
    def state(self, state: Tree) -> None:
        trees.push_down(self, "state", state)

    @property
    def rng(self) -> Key:
        """The random key. It does not advance by itself; assigning splits it among sublayers."""
        key = scopes.read(self, "rng")
        return np.array([0, self._rng_seed], np.uint32) if key is None else key

    @rng.setter
    def rng(self, rng: Key | None) -> None:
        scopes.write(self, "rng", rng)
        if self._is_transparent:
            self.sublayers[0].rng = rng
        elif rng is not None:
            # These are the keys of `split`, which would compile anew for each count.
            for index, sublayer in enumerate(self.sublayers):
                sublayer.rng = fastmath.random.fold_in(rng, index)

    def __setattr__(self, name: str, value: object) -> None:
        if not name.startswith("_") and name not in ("weights", "state", "rng"):
            raise ValueError(
                f"Cannot set {name!r} on a layer: only weights, state and rng can be assigned. "
                f"Keep your own settings in a private attribute, such as _{name}."
            )
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        """A copy compiles for itself, since compiled functions are bound to the original."""
        return {**vars(self), "_cached": {}}

    def __repr__(self) -> str:
        heading = self.name
        heading += f"_in{self.n_in}" if self.n_in != 1 else ""
        heading += f"_out{self.n_out}" if self.n_out != 1 else ""
        shown = self.sublayers if self._sublayers_to_print is None else self._sublayers_to_print
        if not shown:
            return heading
        body = "\n".join(text for text in map(str, shown) if text)
        return f"{heading}[\n{textwrap.indent(body, '  ')}\n]"

    def _run(self, x: Tree, rng: Key | None) -> Tree:
        """Runs on the weights and state now in scope. This is how combinators call sublayers."""
        resting_key = scopes.read(self, "rng")
        if scope := scopes.current():
            scope.is_running = True
        if rng is not None:
            scopes.write(self, "rng", rng)
            self._hand_on(rng)
        try:
            with Reporting(self, "pure_fn", x), products.full_precision():
                layer = variants.runner_of(self)
                if self._is_wrapper and scope and scope.observer:  # who cannot see into a trace
                    outputs = self.sublayers[0]._run(x, self.rng)
                else:
                    forward = layer._forward_with_backward if layer.has_backward else layer.forward
                    for layers, interceptor in scope.interceptors if scope else ():
                        if self in layers:
                            forward = functools.partial(interceptor, self, forward)
                    outputs = forward(x)
        finally:
            scopes.write(self, "rng", resting_key)
        scopes.notify(self, x, outputs)
        return outputs

    def _hand_on(self, rng: Key) -> None:
        """Gives new keys to the layers that a user's `forward` may call without any."""
        if type(self).forward.__module__.startswith("trax_ring."):
            return
        held = self.sublayers or list(trees.held(list(vars(self).values())))
        for layer, key in zip(
            held, fastmath.random.split(rng, len(held)) if held else (), strict=True
        ):
            scopes.write(layer, "rng", key)

    def _run_on_devices(self, x: Tree, rng: Key | None, n_devices: int) -> Tree:
        key = n_devices, tuple(part._frozen for part in trees.walk(self))
        if key not in self._cached:
            # A new function each time, or JAX would reuse what it traced for other frozen parts.
            forward = functools.partial(self.pure_fn)
            self._cached[key] = devices.forward_any_batch(forward, n_devices)
        outputs, self.state = self._cached[key](x, self.weights, self.state, rng)
        return outputs

    def _forward_abstract(self, input_signature: Signature) -> tuple[Tree, Tree]:
        """The signatures of the outputs and of the new state."""

        def outputs_and_state(x: Tree) -> tuple[Tree, Tree]:
            with scopes.opened():
                return self._run(x, None), self.state

        return fastmath.abstract_eval(outputs_and_state)(input_signature)

    def _forward_with_backward(self, x: Tree) -> Tree:
        # JAX may call these after this scope has closed, so they take everything as arguments.
        def forward(x: Tree, weights: Tree, state: Tree, rng: Key | None) -> tuple[Tree, Tree]:
            with scopes.opened(), products.full_precision():
                self.weights, self.state = weights, state
                scopes.write(self, "rng", rng)
                return self.forward(x), self.state

        def remember(*arguments: Tree) -> tuple[Tree, Tree]:
            results = forward(*arguments)
            return results, (arguments, results)

        def backward(remembered: Tree, grads: Tree) -> tuple[Tree, ...]:
            (x, weights, state, rng), (output, new_state) = remembered
            with scopes.opened(), products.full_precision():
                self.weights, self.state = weights, state
                for_x, for_weights = self.backward(
                    x, output, grads[0], weights, state, new_state, rng
                )
            return for_x, for_weights, None, None

        in_mode = functools.partial(modes.bound, mode=modes.called.value)
        differentiable = fastmath.custom_vjp(in_mode(forward), in_mode(remember), in_mode(backward))
        outputs, self.state = differentiable(x, self.weights, self.state, self.rng)
        return outputs

    def _has_weights(self) -> bool:
        return bool(jax.tree.leaves([scopes.read(part, "weights") for part in trees.walk(self)]))

    def _builds_arrays(self) -> bool:
        builds = type(self).init_weights_and_state is not Layer.init_weights_and_state
        return builds and not self.sublayers

    def _awaits_init(self) -> bool:
        return self._builds_arrays() and not (self._has_weights() or jax.tree.leaves(self.state))


class PureLayer(Layer):
    """A layer without weights or state. `forward_fn` gets all its inputs as one argument."""

    _is_function = True

    def __init__(
        self,
        forward_fn: Callable[[Tree], Tree],
        n_in: int = 1,
        n_out: int = 1,
        name: str = "PureLayer",
    ) -> None:
        super().__init__(n_in, n_out, name)
        self._forward_fn = forward_fn

    def forward(self, inputs: Tree) -> Tree:
        if self.n_in != 1:
            if not isinstance(inputs, tuple | list):
                raise TypeError(f"Expected input to be a tuple or list of {self.n_in} items.")
            if len(inputs) != self.n_in:
                raise ValueError(f"Got {len(inputs)} inputs, but the layer takes {self.n_in}.")
        outputs = self._forward_fn(inputs)
        if self.n_out > 1 and len(as_items(outputs)) != self.n_out:
            raise ValueError(f"Got {len(as_items(outputs))} outputs, but n_out is {self.n_out}.")
        return () if outputs is None else outputs


@factory
def Fn(name: str, f: Callable[..., Tree], n_out: int = 1) -> Layer:
    """A layer without weights that applies `f`, taking one stack item for each parameter.

    Keyword-only parameters keep their defaults, as do those that `functools.partial` has bound.
    """
    parameters = [
        parameter
        for parameter in inspect.signature(f).parameters.values()
        if parameter.kind is not parameter.KEYWORD_ONLY or parameter.default is parameter.empty
    ]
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


def to_list(outputs: Tree) -> list[Tree]:
    """Converts a layer's outputs to nested Python lists."""
    if isinstance(outputs, tuple | list):
        return [np.asarray(output).tolist() for output in outputs]
    return np.asarray(outputs).tolist()
