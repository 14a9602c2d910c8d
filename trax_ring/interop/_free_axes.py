"""What a function makes of inputs whose sizes are open: None if unknown, or a name if symbolic."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

import jax
import numpy as np

from trax_ring.layers import LayerError
from trax_ring.shapes import ShapeDtype

Function = Callable[[list[Any]], Any]
"""Takes a flat list of arrays, and returns a tree of them."""
Result = TypeVar("Result")

# Long enough for a convolution, short enough for a table of positions, or divisible into chunks.
_TRIAL_LENGTHS = (16, 256, 2, 1)


def spec_of(array: Any) -> ShapeDtype:
    """The shape of an array or tensor of any library, and its type as JAX would hold it."""
    dtype = getattr(array.dtype, "name", array.dtype)
    shape: list[Any] = [size if isinstance(size, int | str) else None for size in array.shape]
    return ShapeDtype(shape, jax.dtypes.canonicalize_dtype(np.dtype(dtype)))


def symbolic_outputs(function: Function, inputs: Sequence[ShapeDtype]) -> Any:
    """The outputs' signature, with names for open sizes; None if the function needs numbers."""
    scope = jax.export.SymbolicScope()
    shapes = [jax.export.symbolic_shape(shape_text(item), scope=scope) for item in inputs]
    try:
        outputs = _abstract_outputs(function, shapes, inputs)
    except LayerError:
        return None

    def with_names(output: Any) -> ShapeDtype:
        shape: list[Any] = [size if isinstance(size, int) else str(size) for size in output.shape]
        return ShapeDtype(shape, output.dtype)

    return jax.tree.map(with_names, outputs)


def unnamed(shape: Sequence[Any]) -> list[int | None]:
    """`shape` with None for each name."""
    return [size if isinstance(size, int) else None for size in shape]


def shape_text(item: ShapeDtype) -> str:
    """A shape as JAX parses it."""
    return f"({', '.join(map(str, item.shape))})"


def name_unknown_axes(function: Function, inputs: Sequence[ShapeDtype]) -> list[ShapeDtype] | None:
    """`inputs` with a name for each None, such that `function` can be traced, if it can.

    The inputs' lengths are independent, as for a source and a target, or else all one.
    """

    def with_names(item: ShapeDtype, owner: int) -> ShapeDtype:
        return _filled(item, lambda axis: f"axis_{axis}_of_{owner}" if axis else "batch")

    apart = [with_names(item, i) for i, item in enumerate(inputs)]
    together = [with_names(item, 0) for item in inputs]
    for named in [apart] if apart == together else [apart, together]:
        if symbolic_outputs(function, named) is not None:
            return named
    return None


def free_axis(
    function: Function, inputs: Sequence[ShapeDtype], axis: int, name: str
) -> list[ShapeDtype]:
    """`inputs` with `axis` open in as many of them as `function` allows."""
    inputs = list(inputs)
    sizes = {i: item.shape[axis] for i, item in enumerate(inputs) if len(item.shape) > axis}
    for size in dict.fromkeys(sizes.values()):
        group = [i for i in sizes if sizes[i] == size]
        for names in _namings(group, name, may_differ=axis > 0):
            trial = [
                with_size(item, axis, names[i]) if i in names else item
                for i, item in enumerate(inputs)
            ]
            if symbolic_outputs(function, trial) is not None:
                inputs = trial
                break
    return inputs


def with_size(item: ShapeDtype, axis: int, size: Any) -> ShapeDtype:
    """`item` with another size along `axis`."""
    return item.replace(shape=(*item.shape[:axis], size, *item.shape[axis + 1 :]))


def with_trial_sizes(
    attempt: Callable[[list[ShapeDtype]], Result], inputs: Sequence[ShapeDtype], batch_size: int
) -> tuple[Result, int]:
    """Returns `attempt(inputs)` with numbers for the Nones, and the first length that worked."""
    lengths = _TRIAL_LENGTHS if any(None in x.shape[1:] for x in inputs) else _TRIAL_LENGTHS[:1]
    failures = []
    for length in lengths:
        try:
            return attempt(_sized(inputs, batch_size, length)), length
        except LayerError as error:
            failures.append(error)
    raise failures[0]


def unknown_outputs(function: Function, inputs: Sequence[ShapeDtype], batch_size: int) -> Any:
    """The outputs' signature, with None for each size that follows a None among the inputs'."""

    def outputs_for(sized: Sequence[ShapeDtype]) -> Any:
        outputs = _abstract_outputs(function, [item.shape for item in sized], sized)
        return jax.tree.map(spec_of, outputs)

    def common(one: ShapeDtype, other: ShapeDtype) -> ShapeDtype:
        pairs = zip(one.shape, other.shape, strict=True)
        return one.replace(shape=[a if a == b else None for a, b in pairs])

    first, length = with_trial_sizes(outputs_for, inputs, batch_size)
    if any(None in item.shape for item in inputs):
        for more_rows, longer in ((2, 2), (2, 1), (1, 2)):
            with contextlib.suppress(LayerError):
                second = outputs_for(_sized(inputs, batch_size * more_rows, length * longer))
                return jax.tree.map(common, first, second)
    return first


def example_of(inputs: Sequence[ShapeDtype]) -> list[np.ndarray]:
    """Seeded arrays to try a model on. Integers are ones and twos: tokens, but not padding."""
    rng = np.random.default_rng(0)
    return [
        np.asarray(
            rng.integers(1, 3, x.shape) if x.dtype.kind in "biu" else rng.normal(size=x.shape),
            x.dtype,
        )
        for x in inputs
    ]


def are_close(found: Any, expected: Any) -> bool:
    """Whether two lists of arrays differ by no more than rounding, at each array's scale."""

    def is_close(a: np.ndarray, b: np.ndarray) -> bool:
        scale = np.max(np.abs(b), where=np.isfinite(b), initial=0)
        return a.shape == b.shape and np.allclose(a, b, 0, 1e-3 * scale + 1e-7, equal_nan=True)

    pairs = zip(found, expected, strict=True)
    return all(is_close(np.asarray(a, float), np.asarray(b, float)) for a, b in pairs)


def _namings(group: list[int], name: str, may_differ: bool) -> Iterator[dict[int, str]]:
    """Ways to name one axis of the inputs in `group`, the freest first."""
    may_differ = may_differ and len(group) > 1
    if may_differ:
        yield {i: f"{name}_{i}" for i in group}
    yield dict.fromkeys(group, f"{name}_{group[0]}" if group[0] else name)
    if may_differ:
        yield from ({i: f"{name}_{i}"} for i in group)


def _abstract_outputs(
    function: Function, shapes: Sequence[Any], inputs: Sequence[ShapeDtype]
) -> Any:
    pairs = zip(shapes, inputs, strict=True)
    return jax.eval_shape(function, [jax.ShapeDtypeStruct(shape, x.dtype) for shape, x in pairs])


def _sized(inputs: Sequence[ShapeDtype], batch_size: int, length: int) -> list[ShapeDtype]:
    return [_filled(item, lambda axis: length if axis else batch_size) for item in inputs]


def _filled(item: ShapeDtype, size_of: Callable[[int], Any]) -> ShapeDtype:
    return item.replace(shape=[size_of(i) if n is None else n for i, n in enumerate(item.shape)])
