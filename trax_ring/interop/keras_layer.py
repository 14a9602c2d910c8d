"""Any layer as a Keras 3 layer, under the tensorflow and jax back ends."""

import dataclasses
import functools
import json
import logging
import re
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import fastmath
from trax_ring import layers as tl
from trax_ring.core import modes, recipes, trees
from trax_ring.core.info import Node
from trax_ring.interop import _free_axes
from trax_ring.shapes import ShapeDtype
from trax_ring.support.extras import import_extra

keras = import_extra("keras", "keras")
_logger = logging.getLogger(__name__)


@keras.saving.register_keras_serializable(package="trax_ring")
class AsKeras(keras.layers.Layer):  # type: ignore[name-defined]
    """Wraps a layer so that Keras can train, save and load it.

    The layer's weights become variables, trainable unless frozen. Its state and the random key
    become variables that are not, and advance with each call. Keras's `training` flag chooses
    between 'train' and 'eval' mode, whichever the layer was built in. Several inputs are a list,
    and several outputs a tuple.

    Args:
      trax_layer: The layer. What has no weights yet is initialised when Keras builds the wrapper.
      batch_size: Stands in for an unknown batch size then. Only state that has a batch axis, as
        in 'predict' mode, needs it.
      initializer_rng: The key for that initialisation. By default Keras draws a seed, as for its
        own layers, so `keras.utils.set_random_seed` makes it repeatable.
      rng: The key for the first call, with the same default.
      rng_updater: Gives the next key from the last; by default `split(key, 1)[0]`.
      dtype: Keras's dtype or policy. It is the inputs' type where Keras knows only their shapes,
        as in a `Sequential` without an `Input`: pass "int32" there for tokens.
      **kwargs: For `keras.layers.Layer`, such as `name` or `trainable`.
    """

    def __init__(
        self,
        trax_layer: tl.Layer,
        batch_size: int | None = None,
        initializer_rng: Any = None,
        rng: Any = None,
        rng_updater: Callable[[Any], Any] | None = None,
        dtype: Any = None,
        **kwargs: Any,
    ) -> None:
        if keras.backend.backend() not in ("jax", "tensorflow"):
            raise ValueError(
                f"AsKeras cannot run under Keras's {keras.backend.backend()} back end. Set "
                "KERAS_BACKEND to jax or tensorflow before importing Keras."
            )
        if not isinstance(trax_layer, tl.Layer):
            raise ValueError(
                f"AsKeras wraps a trax_ring layer, such as tl.Dense(4), and got {trax_layer!r}. "
                "Put a layer of real Trax into interop.FromTrax first."
            )
        super().__init__(dtype=dtype, **kwargs)
        self._wrapped = _Wrapped(
            trax_layer, batch_size, _Key.of(initializer_rng), _Key.of(rng), rng_updater
        )

    def __call__(self, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        if not self.built:  # Keras would tell `build` the shapes, but not the types.
            self._wrapped.signature = keras.tree.map_structure(self._spec_of, inputs)
        return super().__call__(inputs, *args, **kwargs)

    def build(self, input_shape: Any) -> None:
        """Makes a variable of each weight, of each array of state, and of the key."""
        wrapped = self._wrapped
        if wrapped.variables:
            return
        if wrapped.signature is None:
            wrapped.signature = keras.tree.map_shape_structure(
                lambda shape: _free_axes.spec_of(ShapeDtype(shape, self.compute_dtype)), input_shape
            )
        with jax.core.eval_context():  # Keras may build while JAX traces the model around.
            arrays = wrapped.initial_arrays()
        wrapped.variables = [
            self.add_weight(
                shape=array.shape,
                dtype=array.dtype.name,
                initializer=lambda *_, array=array, **__: array,
                trainable=is_trainable,
                autocast=i < wrapped.weights_structure.num_leaves,
                name=name,
            )
            for i, (name, array, is_trainable) in enumerate(arrays)
        ]

    def call(self, inputs: Any, training: bool | None = None) -> Any:
        """Runs the layer, and advances its state and the key."""
        wrapped = self._wrapped
        run = wrapped.compiled("train" if training and self.trainable else "eval")
        values = [variable.value for variable in wrapped.variables]
        outputs, advanced = run(values, keras.tree.flatten(inputs))
        for variable, value in zip(wrapped.variables[-len(advanced) :], advanced, strict=True):
            variable.assign(value)
        return outputs

    def compute_output_spec(self, inputs: Any, training: bool | None = None) -> Any:
        """The outputs as symbolic tensors, with None for each size that follows an unknown one."""
        wrapped = self._wrapped
        run = wrapped.pure_function("eval")

        def outputs(items: list[Any]) -> Any:
            n_weights, variables = wrapped.weights_structure.num_leaves, wrapped.variables
            specs = [*map(self._spec_of, variables[:n_weights]), *variables[n_weights:]]
            return run([jnp.zeros(spec.shape, spec.dtype) for spec in specs], items)[0]

        specs = [_free_axes.spec_of(x) for x in keras.tree.flatten(inputs)]
        found = _free_axes.unknown_outputs(outputs, specs, wrapped.batch_size or 1)
        return jax.tree.map(lambda spec: keras.KerasTensor(spec.shape, spec.dtype.name), found)

    def compute_output_shape(self, input_shape: Any) -> Any:
        """The shapes of `compute_output_spec`, for models that know only those."""
        if not self.built:
            self.build(input_shape)
        inputs = keras.tree.map_structure_up_to(
            self._wrapped.signature,
            lambda spec, shape: spec.replace(shape=tuple(shape)),
            self._wrapped.signature,
            input_shape,
        )
        return jax.tree.map(lambda spec: spec.shape, self.compute_output_spec(inputs))

    def to_trax(self) -> tl.Layer:
        """Copies the weights and state of the variables into the wrapped layer, and returns it."""
        wrapped = self._wrapped
        if wrapped.variables:
            arrays = [jnp.asarray(variable.numpy()) for variable in wrapped.variables]
            wrapped.layer.weights, wrapped.layer.state, _ = wrapped.unflatten(arrays)
        return wrapped.layer

    def get_config(self) -> dict[str, Any]:
        wrapped = self._wrapped
        return {
            **super().get_config(),
            "trax_layer": self._stored("trax_layer", wrapped.layer),
            "batch_size": wrapped.batch_size,
            "initializer_rng": wrapped.initializer_rng.config,
            "rng": wrapped.rng.config,
            "rng_updater": self._stored("rng_updater", wrapped.rng_updater),
        }

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> "AsKeras":
        rebuilt = {key: _rebuild(config[key]) for key in ("trax_layer", "rng_updater")}
        return cls(**(config | rebuilt))

    def get_build_config(self) -> dict[str, Any] | None:
        if not self.built:
            return None
        return {"signature": self._stored("signature", self._wrapped.signature)}

    def build_from_config(self, config: dict[str, Any]) -> None:
        self._wrapped.signature = signature = _rebuild(config["signature"])
        self.build(jax.tree.map(lambda spec: spec.shape, signature))

    # Keras would store trainable variables first, so freezing a part would shift the rest.
    def save_own_variables(self, store: Any) -> None:
        for i, variable in enumerate(self._wrapped.variables):
            store[str(i)] = variable

    def load_own_variables(self, store: Any) -> None:
        variables = self._wrapped.variables
        if len(store.keys()) != len(variables):
            raise ValueError(
                f"The file has {len(store.keys())} arrays for {self.name}, which has "
                f"{len(variables)}. Build the same model before loading its weights."
            )
        for i, variable in enumerate(variables):
            variable.assign(store[str(i)])

    def _stored(self, argument: str, value: Any) -> dict[str, Any]:
        """The description of `value`, or else the name under which the loader must supply it.

        This must not raise: Keras has already emptied the file when it asks for a configuration.
        """
        try:
            return describe(value)
        except Exception as error:  # Describing runs the user's code.
            name = f"{self.name}.{argument}"
            _logger.warning("%s %s", error, _how_to_supply(name))
            return {"custom_object": name}

    def _spec_of(self, x: Any) -> ShapeDtype:
        """The signature of `x` once Keras has cast it."""
        spec = _free_axes.spec_of(x if hasattr(x, "dtype") else np.asarray(x))
        is_cast = self.autocast and jnp.issubdtype(spec.dtype, jnp.floating)
        return _free_axes.spec_of(spec.replace(dtype=self.compute_dtype)) if is_cast else spec


TraxKerasLayer = AsKeras


@dataclasses.dataclass(frozen=True, eq=False)
class _Key:
    """A random key as `uint32[2]`, and its entry in the wrapper's configuration.

    The entry is None for a key that Keras drew, so that a clone of the wrapper draws its own.
    """

    value: np.ndarray
    config: list[int] | None

    @classmethod
    def of(cls, key: Any) -> "_Key":
        if key is None:  # Unlike a SeedGenerator, an initializer can draw while JAX is tracing.
            return cls(np.array([0, keras.initializers.RandomNormal().seed], np.uint32), None)
        raw = np.asarray(jax.random.key_data(key) if isinstance(key, jax.Array) else key, np.uint32)
        if raw.shape != (2,):
            raise ValueError(
                f"{key!r} is not a random key. Make one with fastmath.random.get_prng."
            )
        return cls(raw, raw.tolist())


@dataclasses.dataclass(eq=False)
class _Wrapped:
    """The JAX side of `AsKeras`, kept apart since Keras rewrites each container on a layer.

    The variables are one flat list: the weights, the state, then the key.
    """

    layer: tl.Layer
    batch_size: int | None
    initializer_rng: _Key
    rng: _Key
    rng_updater: Callable[[Any], Any] | None
    signature: Any = None
    weights_structure: Any = None
    state_structure: Any = None
    variables: list[Any] = dataclasses.field(default_factory=list)
    functions: dict[str, Callable[..., Any]] = dataclasses.field(default_factory=dict)

    def initial_arrays(self) -> list[tuple[str, np.ndarray, bool]]:
        """The name, value and trainability of each variable."""
        layer = self.layer
        specs = keras.tree.flatten(self.signature)
        state, _ = _free_axes.with_trial_sizes(self._initialized_state, specs, self.batch_size or 1)
        weights, self.weights_structure = jax.tree.flatten(layer.weights)
        state, self.state_structure = jax.tree.flatten(state)
        owners = jax.tree.leaves(trees.gather(layer, "weights", _owner_names))
        names = [f"{owner}_{i}" for i, owner in enumerate(owners)]
        names += [*(f"state_{i}" for i in range(len(state))), "rng"]
        arrays = [np.asarray(jnp.asarray(array)) for array in (*weights, *state, self.rng.value)]
        trainable = jax.tree.leaves(tl.trainable_mask(layer)) + [False] * (len(state) + 1)
        return list(zip(names, arrays, trainable, strict=True))

    def unflatten(self, arrays: list[Any]) -> tuple[Any, Any, Any]:
        """The weights, state and key in the variables' values."""
        n_weights = self.weights_structure.num_leaves
        weights = self.weights_structure.unflatten(arrays[:n_weights])
        return weights, self.state_structure.unflatten(arrays[n_weights:-1]), arrays[-1]

    def pure_function(self, mode: str) -> Callable[..., Any]:
        """`(values of the variables, inputs) -> (outputs, new state and key)`, on flat lists."""
        return functools.partial(self._run, modes.bound(self.layer.pure_fn, mode))

    def compiled(self, mode: str) -> Callable[..., Any]:
        """`pure_function` for the tensors of Keras's back end."""
        if mode not in self.functions:
            function = self.pure_function(mode)
            if keras.backend.backend() == "jax":
                self.functions[mode] = jax.jit(function)
            else:
                from trax_ring.interop._tensorflow import for_tensorflow

                self.functions[mode] = for_tensorflow(function, self.batch_size or 1)
        return self.functions[mode]

    def _run(self, pure_fn: Callable[..., Any], arrays: list[Any], inputs: list[Any]) -> Any:
        weights, state, key = self.unflatten(arrays)
        outputs, new_state = pure_fn(self._packed(inputs), weights, state, key)
        old, new = jax.tree.leaves(state), jax.tree.leaves(new_state)
        if [jnp.shape(x) for x in old] != [jnp.shape(x) for x in new]:
            raise tl.LayerError(
                f"The state of {self.layer.name} changes its shape as it runs, which Keras's "
                "variables cannot. If it has a batch axis, pass batch_size to AsKeras."
            )
        next_key = self.rng_updater(key) if self.rng_updater else fastmath.random.split(key, 1)[0]
        advanced = [jnp.asarray(y, x.dtype) for x, y in zip(old, new, strict=True)]
        return outputs, [*advanced, next_key]

    def _packed(self, items: list[Any]) -> Any:
        """Flat inputs as the layer takes them."""
        inputs = keras.tree.pack_sequence_as(self.signature, items)
        if isinstance(inputs, list | tuple):
            return inputs[0] if len(inputs) == self.layer.n_in == 1 else tuple(inputs)
        return inputs

    def _initialized_state(self, specs: list[ShapeDtype]) -> Any:
        """Initialises what has no arrays yet, and returns a state that keeps its structure."""
        layer, signature = self.layer, self._packed(specs)
        if _lacks_arrays(layer, signature):
            layer.init(signature, self.initializer_rng.value, use_cache=True)
        if any(isinstance(part, tl.Scan) for part in modes.parts_in_predict_mode(layer)):
            return tl.carry_state(layer, signature)
        return layer.state


def _lacks_arrays(layer: tl.Layer, signature: Any) -> bool:
    if not _n_arrays(layer):
        return True
    if not any(trees.awaits_init(part) for part in trees.walk(layer)):
        return False
    return _n_arrays(layer) < len(jax.tree.leaves(layer.weights_and_state_signature(signature)))


def _n_arrays(layer: tl.Layer) -> int:
    return len(jax.tree.leaves((layer.weights, layer.state)))


def _owner_names(owner: Node, arrays: Any) -> Any:
    name = re.sub("[^A-Za-z0-9]+", "_", owner.name).strip("_") or "weights"  # as TensorFlow allows
    return jax.tree.map(lambda _: name, arrays)


def describe(value: Any) -> dict[str, Any]:
    """`value` as a `.keras` file holds it. Raises ValueError if it has unregistered code."""
    description = recipes.describe(value, keras.saving.get_custom_objects())
    json.dumps(description)  # which Keras would try only later
    return description


def _rebuild(description: dict[str, Any]) -> Any:
    if "custom_object" not in description:
        return recipes.rebuild(description, keras.saving.get_registered_object)
    name = description["custom_object"]
    supplied = keras.saving.get_registered_object(name)
    if supplied is None:
        raise ValueError(f"The stored model has code that was unregistered. {_how_to_supply(name)}")
    return supplied


def _how_to_supply(name: str) -> str:
    return (
        f"The file keeps all weights, but you must build {name} again to open it: pass it to "
        f"load_model as custom_objects={{{name!r}: ...}}, or build the whole model and call "
        "load_weights."
    )
