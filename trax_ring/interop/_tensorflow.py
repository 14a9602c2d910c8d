"""JAX functions inside TensorFlow: for Keras's back end, and as a SavedModel."""

import functools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring.interop import _free_axes, _workarounds
from trax_ring.shapes import ShapeDtype
from trax_ring.support.extras import import_extra

tf = import_extra("tensorflow", "keras")
jax2tf = import_extra("jax.experimental.jax2tf", "keras")

Function = Callable[[list[Any], list[Any]], Any]
"""Takes flat lists of variables and of inputs, and returns a tree of arrays."""


def for_tensorflow(function: Function, batch_size: int) -> Function:
    """`function` on tensors, with gradients. Sizes may be unknown when the graph is built."""
    platform = "cuda" if tf.config.get_visible_devices("GPU") else "cpu"

    @tf.function(autograph=False)
    def graph(variables: list[Any], inputs: list[Any]) -> Any:
        specs = [_free_axes.spec_of(x) for x in inputs]
        named: list[ShapeDtype] | None = specs
        of_inputs = functools.partial(_on_zeros, function, variables)
        if any(None in spec.shape for spec in specs):
            named = _free_axes.name_unknown_axes(of_inputs, specs)
        if named is None:
            results = _free_axes.unknown_outputs(of_inputs, specs, batch_size)
            return _on_host(function, variables, inputs, results)
        return _converted(function, named, [platform], with_gradient=True)(variables, inputs)

    def run(variables: list[Any], inputs: list[Any]) -> Any:
        with _workarounds.older_stablehlo():
            return graph(*tf.nest.map_structure(tf.convert_to_tensor, (variables, inputs)))

    return run


def write_saved_model(
    function: Function,
    arrays: Sequence[Any],
    inputs: Mapping[str, ShapeDtype],
    output_names: Sequence[str],
    path: Path,
) -> None:
    """Writes `function`, whose outputs are a flat list, with `arrays` as its variables."""
    module = tf.Module()
    module.arrays = [tf.Variable(np.asarray(array), trainable=False) for array in arrays]
    converted = _converted(function, list(inputs.values()), ["cpu", "cuda"], with_gradient=False)
    signature = [
        tf.TensorSpec(_free_axes.unnamed(spec.shape), spec.dtype, name)
        for name, spec in inputs.items()
    ]

    @tf.function(input_signature=signature, autograph=False)
    def by_name(*tensors: Any) -> dict[str, Any]:
        return dict(zip(output_names, converted(list(module.arrays), list(tensors)), strict=True))

    @tf.function(input_signature=signature, autograph=False)
    def in_order(*tensors: Any) -> Any:
        outputs = by_name(*tensors)
        ordered = tuple(outputs[name] for name in output_names)
        return ordered[0] if len(ordered) == 1 else ordered

    module.__call__ = in_order
    with _workarounds.older_stablehlo():
        tf.saved_model.save(module, str(path), signatures={"serving_default": by_name})


def _converted(
    function: Function, inputs: Sequence[ShapeDtype], platforms: list[str], with_gradient: bool
) -> Function:
    return jax2tf.convert(
        function,
        polymorphic_shapes=[None, [_free_axes.shape_text(item) for item in inputs]],
        native_serialization_platforms=platforms,
        with_gradient=with_gradient,
    )


def _on_zeros(function: Function, variables: list[Any], inputs: list[Any]) -> Any:
    """`function` with stand-ins for TensorFlow's variables, for tracing shapes."""
    specs = map(_free_axes.spec_of, variables)
    return function([jnp.zeros(spec.shape, spec.dtype) for spec in specs], inputs)


def _on_host(function: Function, variables: list[Any], inputs: list[Any], results: Any) -> Any:
    """Calls back into JAX as the graph runs, for a function that must know its sizes."""
    specs, structure = jax.tree.flatten(results)
    tensors = [*variables, *inputs]
    sources = [i for i, x in enumerate(tensors) if x.dtype.is_floating]
    targets = [i for i, y in enumerate(specs) if jnp.issubdtype(y.dtype, jnp.floating)]

    @jax.jit
    def forward(*arrays: Any) -> list[Any]:
        return jax.tree.leaves(function([*arrays[: len(variables)]], [*arrays[len(variables) :]]))

    @jax.jit
    def backward(*arrays_then_grads: Any) -> list[Any]:
        arrays, grads = arrays_then_grads[: len(tensors)], arrays_then_grads[len(tensors) :]
        _, pull_back = jax.vjp(lambda *a: [forward(*a)[i] for i in targets], *arrays)
        found = pull_back(list(grads))
        return [found[i] for i in sources]

    def call_back(jitted: Callable[..., Any], arguments: Sequence[Any], like: list[Any]) -> Any:
        dtypes = [tf.as_dtype(item.dtype) for item in like]
        found = tf.numpy_function(lambda *a: jax.device_get(jitted(*a)), arguments, dtypes)
        return [tf.ensure_shape(y, item.shape) for y, item in zip(found, like, strict=True)]

    @tf.custom_gradient
    def run(*arguments: Any) -> Any:
        def gradient(*grads: Any) -> list[Any]:
            given = [*arguments, *(tf.convert_to_tensor(grads[i]) for i in targets)]
            found = call_back(backward, given, [arguments[i] for i in sources])
            by_source = dict(zip(sources, found, strict=True))
            return [by_source.get(i) for i in range(len(arguments))]

        return call_back(forward, arguments, specs), gradient

    return jax.tree.unflatten(structure, run(*tensors))
