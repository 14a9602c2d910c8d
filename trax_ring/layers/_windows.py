"""The geometry of convolutions: layouts, strides and padding."""

from collections.abc import Iterable, Sequence

import numpy as np

from trax_ring.support.checks import check_choice, check_counts

Sizes = int | Sequence[int]
"""One number for all spatial axes, or one for each."""
Padding = str | Sizes | Sequence[tuple[int, int]]
Pairs = tuple[tuple[int, int], ...]
Layouts = tuple[str, str, str]
"""The order of the axes in the input, the kernel and the output."""


def channels_last(n_axes: int) -> Layouts:
    """The usual layouts for one, two or three spatial axes."""
    axes = "DHW"[-n_axes:]
    return f"N{axes}C", f"{axes}IO", f"N{axes}C"


def per_axis(name: str, sizes: Sizes, n_axes: int, least: int = 1) -> tuple[int, ...]:
    """One whole number for each spatial axis."""
    each = tuple(sizes) if isinstance(sizes, Iterable) else (sizes,) * n_axes
    if len(each) != n_axes:
        raise ValueError(
            f"{name} must be one number, or one for each of {n_axes} spatial axes; got {sizes}."
        )
    for size in each:
        check_counts(least, **{name: size})
    return tuple(map(int, each))


def spans(kernel_size: Sequence[int], dilation: Sequence[int]) -> np.ndarray:
    """The sizes of a window with its gaps."""
    return (np.array(kernel_size) - 1) * dilation + 1


def is_symmetric(padding: Padding) -> bool:
    """Whether `padding` is given as in PyTorch, by numbers that hold for both ends of an axis."""
    if isinstance(padding, Iterable):
        return not any(isinstance(each, Iterable) for each in padding)
    return True


def checked_padding(padding: Padding, n_axes: int) -> str | Pairs:
    """`padding` as `jax.lax` takes it: a name, or the widths before and after each axis."""
    if isinstance(padding, str):
        check_choice("padding", padding.upper(), ("VALID", "SAME", "SAME_LOWER"))
        return padding.upper()
    if is_symmetric(padding):
        return tuple((n, n) for n in per_axis("padding", padding, n_axes, 0))  # type: ignore[arg-type]
    return tuple(map(tuple, padding))  # type: ignore[arg-type]


def transposed_padding(name: str, span: int, stride: int) -> tuple[int, int]:
    """The zeros around the spread-out input with which a transposed convolution undoes `name`."""
    if name == "VALID":
        return span - 1, max(span, stride) - 1
    total = span + stride - 2
    before = min(span - 1, (total + 1) // 2)
    return before, total - before
