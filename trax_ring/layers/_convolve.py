"""Convolutions in the forms that XLA computes quickly on a CPU.

There it takes up to hundreds of times too long for transposed, grouped and three-dimensional
convolutions or their gradients. So these are written in terms of plain ones.
"""

import dataclasses
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring.core.dtypes import summable
from trax_ring.layers import _windows
from trax_ring.layers._windows import Layouts, Pairs

_FEWEST_CHANNELS = 16
"""A convolution over fewer input channels is no faster."""
_MOST_TAPS = 49
"""For a larger window, a product for each of its cells would take long to compile."""

keeps_convolutions = jax.make_user_context(False)
"""Whether the traced program is for another runtime, which has fast forms of its own."""


@dataclasses.dataclass(frozen=True)
class Convolution:
    """`x, kernel -> y`, as `jax.lax.conv_general_dilated` computes it with these settings."""

    strides: tuple[int, ...]
    padding: str | Pairs
    spread: tuple[int, ...]
    """The steps at which the input is laid out among zeros: a transposed convolution's strides."""
    dilation: tuple[int, ...]
    layouts: Layouts
    groups: int

    def __call__(self, x: jax.Array, kernel: jax.Array) -> jax.Array:
        (n, c, *axes), (o, i, *taps), (m, f, *places) = jax.lax.conv_dimension_numbers(
            x.shape, kernel.shape, self.layouts
        )
        form = self._fast_form([kernel.shape[axis] for axis in taps], kernel.shape[i])
        is_for_cpu = jax.default_backend() == "cpu" and not keeps_convolutions.value
        if not (form and is_for_cpu and all(isinstance(size, int) for size in x.shape)):
            geometry = self.strides, self.padding, self.spread, self.dilation
            return jax.lax.conv_general_dilated(x, kernel, *geometry, self.layouts, self.groups)
        x, kernel = x.transpose(n, *axes, c), kernel.transpose(*taps, i, o)
        usual = dataclasses.replace(self, layouts=_windows.channels_last(len(axes)))
        return form(usual, x, kernel).transpose(np.argsort((m, *places, f)))

    def _fast_form(self, window: list[int], depth: int) -> Callable[..., jax.Array] | None:
        """What to compute in place of this convolution, unless it is fast as it is."""
        if max(self.spread) > 1:
            return _by_phases
        if self.groups > 1:
            return _by_taps if depth == 1 and math.prod(window) <= _MOST_TAPS else _by_bundles
        if len(window) == 3:
            return _by_planes
        if isinstance(self.padding, str):
            return None
        enlarges = np.sum(self.padding, 1) >= _windows.spans(window, self.dilation)
        return _padded_first if enlarges.any() else None


def _padded_first(conv: Convolution, x: jax.Array, kernel: jax.Array) -> jax.Array:
    """With an output larger than the input, XLA takes a slow loop for the kernel's gradient."""
    return dataclasses.replace(conv, padding="VALID")(_with_padding(conv, x, kernel), kernel)


def _by_planes(conv: Convolution, x: jax.Array, kernel: jax.Array) -> jax.Array:
    """A convolution of volumes as one of images, whose channels hold the planes in a window."""
    x, n_planes = _with_padding(conv, x, kernel), len(kernel)
    length = max(0, x.shape[1] - (n_planes - 1) * conv.dilation[0])
    starts = np.arange(n_planes) * conv.dilation[0]
    images = jnp.concatenate([x[:, i : i + length : conv.strides[0]] for i in starts], -1)
    flat = Convolution(
        conv.strides[1:], "VALID", (1, 1), conv.dilation[1:], _windows.channels_last(2), 1
    )
    y = flat(jax.lax.collapse(images, 0, 2), jnp.concatenate(list(kernel), -2))
    return y.reshape(*images.shape[:2], *y.shape[1:])


def _by_phases(conv: Convolution, x: jax.Array, kernel: jax.Array) -> jax.Array:
    """A transposed convolution, without its products with zeros.

    Outputs that lie a stride apart use the same cells of the kernel. So each such phase is a
    channel of a plain convolution, and the phases are interleaved afterwards.
    """
    n_axes, ones = len(conv.spread), (1,) * len(conv.spread)
    spans, spread = _windows.spans(kernel.shape[:-2], conv.dilation), np.array(conv.spread)
    extra = -spans % spread
    n_taps = (spans + extra) // spread
    kernel = _padded(kernel, 0, extra, 0 * extra, np.array(conv.dilation) - 1)
    kernel = kernel.reshape(*np.ravel([n_taps, spread], "F"), *kernel.shape[-2:])
    phase_axes = range(1, 2 * n_axes, 2)
    kernel = jnp.moveaxis(jnp.flip(kernel, phase_axes), phase_axes, range(-n_axes, 0))
    overlaps = tuple((n - 1, n - 1) for n in n_taps.tolist())
    plain = dataclasses.replace(conv, padding=overlaps, spread=ones, dilation=ones)
    y = plain(x, jax.lax.collapse(kernel, n_axes + 1))

    batch, *sizes, _ = y.shape
    filters = kernel.shape[n_axes + 1]
    y = y.reshape(batch, *sizes, filters, *spread)
    y = jnp.moveaxis(y, range(-n_axes, 0), range(2, 2 * n_axes + 1, 2))
    y = y.reshape(batch, *(sizes * spread), filters)
    before, after = np.transpose(conv.padding) - (spans - 1)
    return _padded(y, 1, before, after - extra, 0 * extra)


def _by_taps(conv: Convolution, x: jax.Array, kernel: jax.Array) -> jax.Array:
    """A depthwise convolution, as a sum of shifted copies of the input."""
    dtype, spans = x.dtype, _windows.spans(kernel.shape[:-2], conv.dilation)
    x = _with_padding(conv, jnp.asarray(summable(x)), kernel)
    x = jnp.repeat(x, kernel.shape[-1] // conv.groups, -1)
    lengths = np.maximum(0, x.shape[1:-1] - spans + 1)

    def term(tap: tuple[int, ...]) -> jax.Array:
        starts = np.multiply(tap, conv.dilation)
        window = map(slice, starts, starts + lengths, conv.strides)
        return x[:, *window] * kernel[*tap, 0].astype(x.dtype)

    first, *others = map(term, np.ndindex(kernel.shape[:-2]))
    return sum(others, first).astype(dtype)


def _by_bundles(conv: Convolution, x: jax.Array, kernel: jax.Array) -> jax.Array:
    """A grouped convolution, as a plain one for each few groups, with a block-diagonal kernel."""
    *window, depth, filters = kernel.shape
    most = max(1, _FEWEST_CHANNELS // depth)
    size = max(n for n in range(1, most + 1) if conv.groups % n == 0)
    place_in_bundle = np.arange(filters) // (filters // conv.groups) % size
    is_own = np.arange(size).repeat(depth)[:, None] == place_in_bundle
    blocks = jnp.where(is_own, jnp.tile(kernel, (*(1 for _ in window), size, 1)), 0)
    inputs, kernels = (jnp.split(each, conv.groups // size, -1) for each in (x, blocks))
    return jnp.concatenate(list(map(dataclasses.replace(conv, groups=1), inputs, kernels)), -1)


def _with_padding(conv: Convolution, x: jax.Array, kernel: jax.Array) -> jax.Array:
    spans, padding = _windows.spans(kernel.shape[:-2], conv.dilation), conv.padding
    if isinstance(padding, str):
        padding = tuple(jax.lax.padtype_to_pads(x.shape[1:-1], list(spans), conv.strides, padding))
    before, after = np.transpose(padding)
    return _padded(x, 1, before, after, 0 * spans)


def _padded(
    x: jax.Array, axis: int, before: np.ndarray, after: np.ndarray, within: np.ndarray
) -> jax.Array:
    """`x` with zeros along `axis` and the next axes. A negative number crops."""
    widths = np.zeros((x.ndim, 3), int)
    widths[axis : axis + len(before)] = np.transpose([before, after, within])
    return jax.lax.pad(x, np.zeros((), x.dtype), list(map(tuple, widths.tolist())))
