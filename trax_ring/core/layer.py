"""`Layer`: a function on a stack of arrays, with weights, state and a random key."""

import dataclasses
import functools
import inspect
import random
import textwrap
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from trax_ring import fastmath
from trax_ring.core import (
    fixed_modes,
    loading,
    mistakes,
    modes,
    naming,
    ownership,
    paths,
    products,
    running,
    scopes,
    trees,
)
from trax_ring.core.errors import Reporting, users_line
from trax_ring.core.info import LayerInfo, info_of
from trax_ring.core.paths import Patterns
from trax_ring.core.stack import as_inputs
from trax_ring.core.trees import GET_STATE_FROM_CACHE, GET_WEIGHTS_FROM_CACHE
from trax_ring.shapes import Signature
from trax_ring.storage.files import PathLike
from trax_ring.support.recipes import Recorded, incidental
from trax_ring.support.types import Key, Tree


@incidental("mode", "remat", "initializer", "kernel_initializer", "bias_initializer")
class Layer(Recorded):
    """Takes `n_in` items from the top of the data stack and puts `n_out` back.

    One item is a bare array, several are a tuple. A subclass writes `forward`, and
    `init_weights_and_state` if it has any; a combinator also lists its layers in `_sublayers`.
    The same object used twice in a model shares its weights and state. `mode` is the mode of
    calls that name none, until the layer is trained or loaded: then it is 'eval'. Every subclass
    takes `name=`, which names the layer in paths.
    """

    _weight_names: Sequence[str] = ()
    """What paths call the arrays, in the order of the tree. By default, their keys or indices."""

    def __init__(
        self,
        n_in: int = 1,
        n_out: int = 1,
        name: str | None = None,
        sublayers_to_print: Sequence[object] | None = None,
        mode: str | None = None,
    ) -> None:
        if mode is not None:
            self._mode = modes.checked(mode)
        self._n_in = n_in
        self._n_out = n_out
        self._name = type(self).__name__ if name is None else name
        self._sublayers: Sequence[Layer] = ()
        info = info_of(self)
        info.sublayers_to_print = sublayers_to_print
        info.seed = random.randint(0, 2**31 - 1)
        info.built_at = users_line(self)

    def __init_subclass__(cls, **options: Any) -> None:
        if own := vars(cls).get("__init__"):
            cls.__init__ = naming.taking_name(  # type: ignore[method-assign]
                fixed_modes.watching(own), lambda name, _, given: naming.rename(given[0], name)
            )
        if "forward" in vars(cls) and "mode" in inspect.signature(cls.forward).parameters:
            raise TypeError(
                f"{cls.__name__}.forward is only given its inputs, so its `mode` would never "
                "change. Take that parameter out, and read self.mode."
            )
        super().__init_subclass__(**options)

    @functools.cached_property
    def __layer__(self) -> LayerInfo:
        """Made on first use, since a subclass may assign `_mode` before it calls `__init__`."""
        has_init = type(self).init_weights_and_state is not Layer.init_weights_and_state
        return LayerInfo(has_init=has_init)

    def forward(self, inputs: Tree) -> Tree:
        """Gives the outputs. May read `weights`, `state`, `rng` and `mode`, and assign `state`."""
        raise NotImplementedError(f"{type(self).__name__} must define forward(inputs).")

    def init_weights_and_state(self, input_signature: Signature) -> None:
        """Assigns `weights` and `state` for inputs of this signature, drawing from `rng`.

        By default it initialises the sublayers, each for the inputs that `forward` gives it.
        """
        if self.sublayers and any(map(trees.builds_arrays, trees.walk(self))):
            running.init_as_called(self, input_signature)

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
        if not use_cache:
            mistakes.check_signature(input_signature)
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
        if scope.parent is None and not scope.kept:  # All its weights are new.
            modes.mark_trained(self, False)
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

        A call with other `weights` leaves the layer as it was, except that a layer without weights
        keeps them, and one in 'predict' mode goes on in its sequence. They are a whole tree, or a
        dict of some arrays by path. With `n_accelerators` the call is compiled, and the batch is
        split over that many devices. With `mode`, such as 'train' or 'eval', this layer and all
        below it run in that mode.
        """
        mistakes.check_second_argument(self, x, weights)
        weights = paths.as_tree(self, weights)
        rng = running.next_key(self) if rng is None else rng
        with modes.of_call(self, mode), Reporting(self, "pure_fn", x), scopes.opened() as scope:
            if not scope.is_running:
                x = as_inputs(x, self.n_in)
            to_keep = ("state",) if weights is None else ownership.lend(self, weights)
            if state is not None:
                self.state = state
            if n_accelerators:
                key = self.rng if rng is None else rng
                outputs = running.run_on_devices(self, x, key, n_accelerators)
            else:
                outputs = running.run(self, x, rng)
        scope.commit(*to_keep)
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
                scope.pure_model, x = self, as_inputs(x, self.n_in)
            self.weights, self.state = weights, state
            outputs = running.run(self, x, rng)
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
                return running.run(self, x, None)

        return fastmath.abstract_eval(outputs)(input_signature)

    def weights_and_state_signature(self, input_signature: Signature, unsafe: bool = False) -> Tree:
        """The signatures of what `init` would build. Computes and changes nothing.

        `unsafe` is Trax's, and makes no difference here.
        """
        return loading.built_shapes(self, input_signature)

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

        With `weights_only` the state is built anew, as a model in 'predict' mode needs, apart from
        what was learnt, such as BatchNorm's statistics.
        The signature defaults to the stored one. A mismatch raises ValueError and changes nothing.
        `only` selects the part to load by path; the rest may differ from the file's model. What was
        loaded answers in 'eval' mode from then on, unless a call names another.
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
        return fixed_modes.argument_of(self) or modes.in_force(self)

    @property
    def _mode(self) -> Any:
        """Where layers in Trax's style keep their mode, so it follows the call too."""
        kept = info_of(self).built_mode
        return self.mode if modes.is_mode(kept) else kept

    @_mode.setter
    def _mode(self, mode: Any) -> None:
        info = info_of(self)
        info.built_mode, info.is_trained = str(mode) if modes.is_mode(mode) else mode, False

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
        return np.array([0, info_of(self).seed], np.uint32) if key is None else key

    @rng.setter
    def rng(self, rng: Key | None) -> None:
        scopes.write(self, "rng", rng)
        if info_of(self).is_transparent:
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
        info = info_of(self)
        copied = dataclasses.replace(info, notes=dict(info.notes), cache={})
        return vars(self) | {"__layer__": copied}

    def __repr__(self) -> str:
        heading = self.name
        heading += f"_in{self.n_in}" if self.n_in != 1 else ""
        heading += f"_out{self.n_out}" if self.n_out != 1 else ""
        to_print = info_of(self).sublayers_to_print
        shown = self.sublayers if to_print is None else to_print
        if not shown:
            return heading
        body = "\n".join(text for text in map(str, shown) if text)
        return f"{heading}[\n{textwrap.indent(body, '  ')}\n]"

    def _forward_abstract(self, input_signature: Signature) -> tuple[Tree, Tree]:
        """The signatures of the outputs and of the new state. Trax's subclasses call this."""

        def outputs_and_state(x: Tree) -> tuple[Tree, Tree]:
            with scopes.opened():
                return running.run(self, x, None), self.state

        return fastmath.abstract_eval(outputs_and_state)(input_signature)
