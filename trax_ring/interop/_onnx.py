"""JAX functions as ONNX files."""

import contextlib
import logging
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
from jax.interpreters import partial_eval

from trax_ring.interop import _free_axes, _workarounds
from trax_ring.layers.convolution import keeps_convolutions
from trax_ring.shapes import ShapeDtype
from trax_ring.support.extras import import_extra

jax2onnx = import_extra("jax2onnx", "onnx")
onnx = import_extra("onnx", "onnx")
onnxruntime = import_extra("onnxruntime", "onnx")

_TRIAL_SIZES = (3, 5)  # for a free batch size and length
_MAX_REASON = 200
_MATRIX_PRODUCT = re.compile(rb"(\w*)(\w),\2(\w)->\1\3")
_ADVICE = "Fix its batch size and length, or export a SavedModel."


def write_onnx(
    function: _free_axes.Function,
    inputs: Mapping[str, ShapeDtype],
    output_names: Sequence[str],
    path: Path,
) -> None:
    """Writes `function`, whose outputs are a flat list, as one file with the weights inside.

    Raises ValueError unless onnxruntime then computes what JAX does.
    """
    example = _free_axes.example_of([_with_trial_sizes(item) for item in inputs.values()])
    # Even if the user has chosen TF32, whose ten bits alone would use up the tolerance.
    with jax.default_matmul_precision("highest"):
        expected = jax.jit(function)(example)
    try:
        contents = _converted(function, inputs, output_names).SerializeToString()
        session = onnxruntime.InferenceSession(contents, providers=["CPUExecutionProvider"])
        found = session.run(None, dict(zip(inputs, example, strict=True)))
    except Exception as error:  # Neither library has a type of its own for what it cannot do.
        reason = str(error.__cause__ or error).strip().partition("\n")[0][:_MAX_REASON]
        raise ValueError(f"This model has no ONNX form ({reason}). {_ADVICE}") from error
    finally:
        jax.clear_caches()  # of what was traced with jax2onnx's functions in place of JAX's
    if not _free_axes.are_close(found, expected):
        raise ValueError(f"As ONNX this model gives other outputs, so it is not kept. {_ADVICE}")
    path.write_bytes(contents)


def _with_trial_sizes(item: ShapeDtype) -> ShapeDtype:
    sizes = enumerate(_free_axes.unnamed(item.shape))
    return item.replace(shape=[size or _TRIAL_SIZES[axis] for axis, size in sizes])


def _converted(
    function: _free_axes.Function, inputs: Mapping[str, ShapeDtype], output_names: Sequence[str]
) -> Any:
    genuine_functions = _workarounds.current_functions()

    def without_dead_code(*arrays: Any) -> list[Any]:
        """Leaves out what no output needs: above all the keys that each combinator splits."""
        with genuine_functions, keeps_convolutions(True):
            traced = jax.make_jaxpr(function)(list(arrays))
        used = [True] * len(traced.out_avals)
        jaxpr, _ = partial_eval.dce_jaxpr(traced.jaxpr, used, instantiate=True)
        return jax.core.eval_jaxpr(jaxpr, traced.consts, *arrays)

    specs = [jax.ShapeDtypeStruct(item.shape, item.dtype) for item in inputs.values()]
    with (
        _without_notes_on_types(),
        _workarounds.current_functions(),
        _workarounds.onnx_convolutions_of_volumes(),
    ):
        model = jax2onnx.to_onnx(without_dead_code, specs, input_names=list(inputs))
    # An output may be an input handed through, which cannot have a second name.
    for output, name in zip(model.graph.output, output_names, strict=True):
        model.graph.node.append(onnx.helper.make_node("Identity", [output.name], [name]))
        output.name = name
    _mend(model.graph)
    return model


@contextlib.contextmanager
def _without_notes_on_types() -> Iterator[None]:
    """Drops the warning about each intermediate value without a type, which runtimes infer."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    logger = logging.getLogger("onnx_ir.serde")
    logger.addFilter(is_error)
    try:
        yield
    finally:
        logger.removeFilter(is_error)


def _mend(graph: Any) -> set[str]:
    """Puts a graph and its loops into the form that runtimes want. Returns the names it reads."""
    nodes = [new for node in graph.node for new in _replacement(node)]
    read = {output.name for output in graph.output}
    for node in nodes:
        read.update(node.input)
        for attribute in node.attribute:
            if attribute.HasField("g"):
                read |= _mend(attribute.g)
    constants = [constant for constant in graph.initializer if constant.name in read]
    graph.ClearField("node")
    graph.ClearField("initializer")
    graph.node.extend(nodes)
    graph.initializer.extend(constants)
    return read


def _replacement(node: Any) -> list[Any]:
    """Nodes that compute what `node` does."""
    make = onnx.helper.make_node
    settings = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    # Only for MatMul does onnxruntime lay out the weights beforehand; small runtimes lack Einsum.
    if node.op_type == "Einsum" and _MATRIX_PRODUCT.fullmatch(settings["equation"]):
        return [make("MatMul", node.input, node.output)]
    window = settings.get("kernel_shape", ())
    if node.op_type != "MaxPool" or len(window) < 4 or (window[0], window[-1]) != (1, 1):
        return [node]
    # jax2onnx pools [1, 1, B, ..., C] along all its last axes, and runtimes stop at three.
    rank = len(window)
    spatial = {
        name: [size for i, size in enumerate(sizes) if 0 < i % rank < rank - 1]
        for name, sizes in settings.items()
    }
    axes, bare, first, pooled, last = (f"{node.output[0]}_part_{i}" for i in range(5))
    return [
        make("Constant", [], [axes], value_ints=[0, 1]),
        make("Squeeze", [node.input[0], axes], [bare]),
        make("Transpose", [bare], [first], perm=[0, rank - 1, *range(1, rank - 1)]),
        make("MaxPool", [first], [pooled], **spatial),
        make("Transpose", [pooled], [last], perm=[0, *range(2, rank), 1]),
        make("Unsqueeze", [last, axes], node.output),
    ]
