"""Modules of Flax and Equinox inside our models. Neither library is needed until one is wrapped."""

import inspect
import sys
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import jax
import jax.numpy as jnp

from trax_ring.core.info import info_of
from trax_ring.core.layer import Layer
from trax_ring.core.stack import as_items, check_n_outputs
from trax_ring.interop import _workarounds
from trax_ring.shapes import Signature
from trax_ring.support.config import configurable
from trax_ring.support.types import Array, Key, Tree

__all__ = ["FromModule"]

Arrays = dict[str, Array]
"""Arrays by their path in a module."""


@configurable
class FromModule(Layer):
    """A module of Flax (NNX or linen) or Equinox as a layer. The module itself never changes.

    The weights are a dict of its parameters by path, and `init` gives the module's own. The state
    is a dict of its other arrays, such as BatchNorm's statistics. Dropout and BatchNorm follow the
    mode, as does a parameter of `__call__` named `train`, `training`, `is_training`,
    `deterministic` or `inference`. Random keys come from the call's. An Equinox module is written
    for one example, and is mapped over the batch.

    Args:
      module: The module.
      state: For Equinox, the state from `eqx.nn.make_with_state`. For linen, the variables to
        start from; without them, `init` draws new ones.
      n_in: How many arrays the module takes.
      n_out: How many it returns, besides Equinox's state.
      mode: The mode of calls that name none.
    """

    def __init__(
        self, module: Any, state: Tree = None, n_in: int = 1, n_out: int = 1, mode: str = "train"
    ) -> None:
        super().__init__(n_in, n_out, type(module).__name__, mode=mode)
        self._library = _library_of(module)(module, state)
        info_of(self).state_is_learnt = True
        if self._library.has_arrays:
            self.weights, self.state = self._library.initial((), self.rng)

    def init_weights_and_state(self, input_signature: Signature) -> None:
        self.weights, self.state = self._library.initial(input_signature, self.rng)

    def forward(self, inputs: Tree) -> Tree:
        items = jax.tree.map(jnp.asarray, [inputs] if self.n_in == 1 else list(inputs))
        is_typed = jnp.issubdtype(self.rng.dtype, jax.dtypes.prng_key)
        key = self.rng if is_typed else jax.random.wrap_key_data(jnp.asarray(self.rng))
        outputs, self.state = self._library.apply(*self._arrays(), items, key, self.mode == "train")
        check_n_outputs(outputs, self.n_out)
        return outputs

    def to_module(self) -> Any:
        """A copy of the module with the layer's present weights, state and mode.

        For linen, and for an Equinox module that has a state, it is the pair `(module, state)`.
        """
        return self._library.filled(*self._arrays(), self.mode == "train")

    def _arrays(self) -> tuple[Arrays, Arrays]:
        return jax.tree.map(jnp.asarray, (dict(self.weights), dict(self.state)))


class _Library(Protocol):
    """One library's module, as pure functions of its weights and state."""

    has_arrays: bool
    """Whether `initial` needs no signature."""

    def initial(self, signature: Signature, key: Key) -> tuple[Arrays, Arrays]: ...
    def filled(self, weights: Arrays, state: Arrays, trains: bool) -> Any: ...
    def apply(
        self, weights: Arrays, state: Arrays, inputs: Sequence[Tree], key: Key, trains: bool
    ) -> tuple[Tree, Arrays]: ...


class _Nnx:
    has_arrays = True

    def __init__(self, module: Any, state: None) -> None:
        if state is not None:
            raise ValueError("An NNX module holds its own state: write FromModule(module).")
        self._graph, *variables = self._split(module)
        self._params, self._keys, self._counts, self._others = jax.tree.map(lambda x: x, variables)

    def initial(self, signature: Signature, key: Key) -> tuple[Arrays, Arrays]:
        return _by_path(self._params, "/value"), _by_path(self._others, "/value")

    def filled(self, weights: Arrays, state: Arrays, trains: bool, keys: Tree = None) -> Any:
        from flax import nnx

        params = _filled(self._params, weights, "/value")
        others = _filled(self._others, state, "/value")
        module = nnx.merge(self._graph, params, keys or self._keys, self._counts, others, copy=True)
        (module.train if trains else module.eval)()
        return module

    def apply(
        self, weights: Arrays, state: Arrays, inputs: Sequence[Tree], key: Key, trains: bool
    ) -> tuple[Tree, Arrays]:
        from flax import nnx

        # Not `nnx.reseed`, which would give all dropout layers one key.
        old, structure = jax.tree.flatten(self._keys)
        last, *new = jax.random.split(key, 1 + len(old))
        new = [jax.random.split(k, like.shape) for k, like in zip(new, old, strict=True)]
        module = self.filled(weights, state, trains, jax.tree.unflatten(structure, new))
        outputs = module(*inputs, **_keywords(module, trains, key=last, rngs=nnx.Rngs(last)))
        after = _by_path(self._split(module)[-1], "/value")
        return outputs, {path: after[path] for path in state}

    @staticmethod
    def _split(module: Any) -> Sequence[Tree]:
        from flax import nnx

        return nnx.split(module, nnx.Param, nnx.RngKey, nnx.RngCount, ...)


class _Linen:
    def __init__(self, module: Any, variables: Tree) -> None:
        self._module, self._variables = module, variables
        self.has_arrays = variables is not None

    def initial(self, signature: Signature, key: Key) -> tuple[Arrays, Arrays]:
        if self.has_arrays:
            return self._split(self._variables)
        zeros = jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), as_items(signature))
        return self._split(self._module.init(key, *zeros, **_keywords(self._module, True)))

    def filled(self, weights: Arrays, state: Arrays, trains: bool) -> Any:
        from flax.traverse_util import unflatten_dict

        variables = {"params": unflatten_dict(weights, "/"), **unflatten_dict(state, "/")}
        return self._module, variables

    def apply(
        self, weights: Arrays, state: Arrays, inputs: Sequence[Tree], key: Key, trains: bool
    ) -> tuple[Tree, Arrays]:
        module, variables = self.filled(weights, state, trains)
        mutable = [collection for collection in variables if collection != "params"]
        keywords = _keywords(module, trains, key=key)
        outputs, changed = module.apply(variables, *inputs, rngs=key, mutable=mutable, **keywords)
        return outputs, _by_path(changed)

    @staticmethod
    def _split(variables: Tree) -> tuple[Arrays, Arrays]:
        others = dict(variables)
        return _by_path(others.pop("params", {})), _by_path(others)


class _Equinox:
    has_arrays = True

    def __init__(self, module: Any, state: Any) -> None:
        import equinox as eqx

        indices = _parts(module, eqx.nn.StateIndex)
        if state is None and not all(map(jax.tree.leaves, indices.values())):
            raise ValueError(
                "Pass the state that make_with_state gave too: write FromModule(module, state)."
            )
        self._module = eqx.nn.delete_init_state(module)
        self._state = eqx.nn.State(module) if state is None else jax.tree.map(lambda x: x, state)
        # A state has no paths, so each array gets that of the index which leads to it.
        arrays, self._structure = jax.tree.flatten(self._state)
        numbered = jax.tree.unflatten(self._structure, range(len(arrays)))
        numbers = _by_path({path: numbered.get(index) for path, index in indices.items()})
        self._state_paths = sorted(numbers, key=lambda path: int(numbers[path]))
        norms = _parts(module, eqx.nn.BatchNorm).values()
        self._axis_name = next((norm.axis_name for norm in norms), "batch")

    def initial(self, signature: Signature, key: Key) -> tuple[Arrays, Arrays]:
        import equinox as eqx

        return _by_path(eqx.filter(self._module, eqx.is_inexact_array)), self._named(self._state)

    def filled(self, weights: Arrays, state: Arrays, trains: bool) -> Any:
        import equinox as eqx

        module = eqx.nn.inference_mode(_filled(self._module, weights), not trains)
        arrays = [state[path] for path in self._state_paths]
        return (module, jax.tree.unflatten(self._structure, arrays)) if arrays else module

    def apply(
        self, weights: Arrays, state: Arrays, inputs: Sequence[Tree], key: Key, trains: bool
    ) -> tuple[Tree, Arrays]:
        def one_example(inputs: Sequence[Tree], key: Key) -> tuple[Tree, Arrays]:
            filled = self.filled(weights, state, trains)
            module, *states = filled if state else [filled]
            with _workarounds.constants_in_equinox_states():
                result = module(*inputs, *states, **_keywords(module, trains, key=key))
            return (result[0], self._named(result[1])) if state else (result, {})

        keys = jax.random.split(key, jax.tree.leaves(inputs)[0].shape[0])
        return jax.vmap(one_example, out_axes=(0, None), axis_name=self._axis_name)(inputs, keys)

    def _named(self, state: Any) -> Arrays:
        return dict(zip(self._state_paths, jax.tree.leaves(state), strict=True))


def _library_of(module: object) -> Callable[[Any, Any], _Library]:
    for name, library in ("flax.nnx", _Nnx), ("flax.linen", _Linen), ("equinox", _Equinox):
        if name in sys.modules and isinstance(module, sys.modules[name].Module):
            return library
    raise ValueError(
        "FromModule wraps an instance of nnx.Module, linen.Module or eqx.Module, not "
        f"{module!r:.60}. For a plain function use tl.Fn; our own layers need no wrapping."
    )


def _keywords(module: Any, trains: bool, **others: object) -> dict[str, object]:
    """The mode under its usual names, and `others`, as far as the module's call takes them."""
    parameters = inspect.signature(type(module).__call__).parameters
    offered = dict.fromkeys(("train", "training", "is_training"), trains) | others
    offered["inference" if "inference" in parameters else "deterministic"] = not trains
    return {name: value for name, value in offered.items() if name in parameters}


def _path(keys: jax.tree_util.KeyPath, suffix: str = "") -> str:
    return jax.tree_util.keystr(keys, simple=True, separator="/").removesuffix(suffix)


def _by_path(tree: Tree, suffix: str = "") -> Arrays:
    """The arrays of a tree. `suffix` is a last step that their paths leave out."""
    return {_path(keys, suffix): leaf for keys, leaf in jax.tree.leaves_with_path(tree)}


def _filled(tree: Tree, arrays: Arrays, suffix: str = "") -> Tree:
    """`tree` with `arrays` in place of its own."""
    return jax.tree.map_with_path(lambda keys, old: arrays.get(_path(keys, suffix), old), tree)


def _parts(tree: Tree, kind: type) -> dict[str, Any]:
    """The nodes of this class, by path."""
    nodes = jax.tree.leaves_with_path(tree, is_leaf=lambda node: isinstance(node, kind))
    return {_path(keys): node for keys, node in nodes if isinstance(node, kind)}
