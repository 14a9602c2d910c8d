"""Convolutions."""

import dataclasses
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import fastmath
from trax_ring.core import modes
from trax_ring.core.factories import factory
from trax_ring.core.layer import Layer
from trax_ring.core.products import product
from trax_ring.layers import _windows
from trax_ring.layers._arguments import check_initializers, check_no_input_size, is_size
from trax_ring.layers._convolve import Convolution
from trax_ring.layers._convolve import keeps_convolutions as keeps_convolutions
from trax_ring.layers._kernels import Affine, check_fit, stored_as
from trax_ring.layers._windows import Layouts, Padding, Sizes, per_axis
from trax_ring.layers.caches import SequenceLayer
from trax_ring.layers.initializers import (
    GLOROT_UNIFORM,
    NEARLY_ZERO,
    GlorotNormalInitializer,
    Initializer,
)
from trax_ring.shapes import ShapeDtype
from trax_ring.support.checks import check_choice, check_counts, check_unset
from trax_ring.support.config import configurable
from trax_ring.support.recipes import incidental
from trax_ring.support.types import Array, Tree

__all__ = ["CausalConv", "CausalDepthwiseConv", "Conv", "Conv1d", "ConvTranspose"]

_IMAGE_LAYOUTS = _windows.channels_last(2)


@configurable
class Conv(Affine):
    """`[B, ..., C] -> [B, ..., filters]`: a convolution over one, two or three spatial axes.

    The weights are `(w [*kernel_size, C / groups, filters], b)`, or the bare `w` without
    `use_bias`. PyTorch's `weight` becomes `w` by `np.moveaxis(weight, (0, 1), (-1, -2))`.

    Args:
      filters: The number of output channels.
      kernel_size: The window's size along each spatial axis, such as `(3,)` or `(3, 3)`. Further
        leading axes of the input count as batch.
      strides: The step between windows: one number, or one for each axis. By default one.
      padding: 'VALID' for none, or 'SAME' to keep the size when the strides are one. Or the number
        of zeros at both ends, as in PyTorch, or a pair `(before, after)` for each axis.
      dimension_numbers: The layouts of input, kernel and output, as `jax.lax` writes them. The
        default stands for channels last, with any number of spatial axes.
      kernel_initializer: By default Glorot normal.
      bias_initializer: Draws `b`.
      use_bias: Whether to add `b`.
      dilation: The step between the cells of a window: one number, or one for each axis.
      groups: Splits the channels and the filters into this many separate convolutions. With one
        group for each input channel, the convolution is depthwise.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: Sequence[int],
        strides: Sizes | None = None,
        padding: Padding = "VALID",
        dimension_numbers: Layouts = _IMAGE_LAYOUTS,
        kernel_initializer: Initializer | None = None,
        bias_initializer: Initializer = NEARLY_ZERO,
        use_bias: bool = True,
        dilation: Sizes = 1,
        groups: int = 1,
    ) -> None:
        if not isinstance(kernel_size, Iterable):
            raise ValueError(_advice_on_sizes(type(self).__name__, filters, kernel_size, strides))
        n_axes, layouts = len(kernel_size), tuple(dimension_numbers)
        if layouts == _IMAGE_LAYOUTS and n_axes in (1, 3):
            layouts = _windows.channels_last(n_axes)
        input_layout, kernel_layout, output_layout = layouts
        if len(kernel_layout) != n_axes + 2:
            raise ValueError(
                f"The layout {kernel_layout} needs a kernel_size like "
                f"{(3,) * (len(kernel_layout) - 2)}; got {kernel_size}."
            )
        check_counts(filters=filters, groups=groups)
        if filters % groups:
            raise ValueError(f"filters={filters} must be a multiple of groups={groups}.")
        if kernel_initializer is None:
            kernel_initializer = GlorotNormalInitializer(*map(kernel_layout.index, "OI"))
        super().__init__(kernel_initializer, bias_initializer, use_bias)
        self._filters = filters
        self._kernel_size = per_axis("kernel_size", kernel_size, n_axes)
        self._convolve = Convolution(
            strides=per_axis("strides", strides or 1, n_axes),
            padding=_windows.checked_padding(padding, n_axes),
            spread=(1,) * n_axes,
            dilation=per_axis("dilation", dilation, n_axes),
            layouts=(input_layout, kernel_layout, output_layout),
            groups=groups,
        )
        self._spans = _windows.spans(self._kernel_size, self._convolve.dilation)

    def _shapes(self, input_shape: tuple[int, ...]) -> tuple[Sequence[int], Sequence[int]]:
        input_layout, kernel_layout, output_layout = self._convolve.layouts
        groups = self._convolve.groups
        n_channels = input_shape[self._n_extra_axes(input_shape) + input_layout.index("C")]
        if n_channels % groups:
            raise ValueError(
                f"groups={groups} must divide the input's {n_channels} channels. The axes of "
                f"its shape {input_shape} are read as {input_layout}."
            )
        spatial_axes = [axis for axis in kernel_layout if axis not in "IO"]
        sizes = dict(zip(spatial_axes, self._kernel_size, strict=True))
        sizes.update(I=n_channels // groups, O=self._filters)
        bias_shape = (self._filters,) + (1,) * len(output_layout.partition("C")[2])
        return tuple(sizes[axis] for axis in kernel_layout), bias_shape

    def _apply_kernel(self, x: Array, kernel: Array) -> jax.Array:
        n_leading = self._n_extra_axes(x.shape) + 1
        dtype = jnp.result_type(x, kernel)
        batch = jax.lax.collapse(jnp.asarray(x, dtype), 0, n_leading)
        outputs = product(batch, jnp.asarray(kernel, dtype), self._convolve)
        return (
            outputs.reshape(*x.shape[:n_leading], *outputs.shape[1:]) if n_leading > 1 else outputs
        )

    def _n_extra_axes(self, shape: tuple[int, ...]) -> int:
        layout = self._convolve.layouts[0]
        if len(shape) < len(layout):
            raise ValueError(f"Expected the axes {layout}, but the input has shape {shape}.")
        return len(shape) - len(layout)


@configurable
@incidental("kernel_initialzer")
class ConvTranspose(Conv):
    """`[B, ..., C] -> [B, ..., filters]`: a transposed convolution, which enlarges by `strides`.

    It puts `strides - 1` zeros between the input's cells, and convolves the result. The arguments
    and weights are those of `Conv`; `rhs_dilation` and `kernel_initialzer` are Trax's names for
    `dilation` and `kernel_initializer`. With `span = dilation * (kernel_size - 1) + 1`, an axis of
    size `n` gets the size below, plus `output_padding` at its end:

    - `padding='SAME'`: `n * strides`.
    - `padding='VALID'`: `(n - 1) * strides + max(span, strides)`.
    - A number `p`, or one for each axis, as in PyTorch: `(n - 1) * strides + span - 2 * p`.
    - A pair for each axis, as in Trax, gives the zeros around the spread-out input. PyTorch's `p`
      is the pair `(span - 1 - p, span - 1 - p)`.

    PyTorch's `weight [C, filters / groups, *kernel_size]` runs the other way along each spatial
    axis. It becomes `w` by

        w = np.concatenate(np.split(weight, groups), axis=1)
        w = np.moveaxis(np.flip(w, range(2, w.ndim)), (0, 1), (-2, -1))
    """

    def __init__(
        self,
        filters: int,
        kernel_size: Sequence[int],
        strides: Sizes | None = None,
        padding: Padding = "VALID",
        rhs_dilation: Sizes | None = None,
        dimension_numbers: Layouts = _IMAGE_LAYOUTS,
        kernel_initialzer: Initializer | None = None,
        bias_initializer: Initializer = NEARLY_ZERO,
        use_bias: bool = True,
        dilation: Sizes = 1,
        groups: int = 1,
        output_padding: Sizes = 0,
        kernel_initializer: Initializer | None = None,
    ) -> None:
        if rhs_dilation is not None:
            check_unset(ConvTranspose, "beside rhs_dilation", dilation=dilation)
        if kernel_initialzer is not None:
            check_unset(
                ConvTranspose, "beside kernel_initialzer", kernel_initializer=kernel_initializer
            )
        super().__init__(
            filters,
            kernel_size,
            strides,
            padding,
            dimension_numbers,
            kernel_initializer if kernel_initialzer is None else kernel_initialzer,
            bias_initializer,
            use_bias,
            dilation if rhs_dilation is None else rhs_dilation,
            groups,
        )
        plain, n_axes = self._convolve, len(self._kernel_size)
        if isinstance(plain.padding, str):
            check_choice("padding", plain.padding, ("VALID", "SAME"))
            axes = zip(self._spans, plain.strides, strict=True)
            pairs = np.array([_windows.transposed_padding(plain.padding, *each) for each in axes])
        elif _windows.is_symmetric(padding):
            pairs = self._spans[:, None] - 1 - np.array(plain.padding)
        else:
            pairs = np.array(plain.padding)
        pairs[:, 1] += per_axis("output_padding", output_padding, n_axes, 0)
        self._convolve = dataclasses.replace(
            plain,
            strides=plain.spread,
            spread=plain.strides,
            padding=tuple(map(tuple, pairs.tolist())),
        )

    def _shapes(self, input_shape: tuple[int, ...]) -> tuple[Sequence[int], Sequence[int]]:
        kernel_shape, bias_shape = super()._shapes(input_shape)
        return kernel_shape, bias_shape if self._filters > 1 else ()  # as in Trax's files


@factory
def Conv1d(
    filters: int,
    kernel_size: int,
    stride: int = 1,
    padding: Padding = "VALID",
    kernel_initializer: Initializer | None = None,
    bias_initializer: Initializer = NEARLY_ZERO,
    use_bias: bool = True,
    dilation: int = 1,
    groups: int = 1,
) -> Layer:
    """`[B, L, C] -> [B, L', filters]`: `Conv` on sequences, with `w [kernel_size, C, filters]`."""
    return Conv(
        filters,
        (kernel_size,),
        (stride,),
        padding,
        _windows.channels_last(1),
        kernel_initializer,
        bias_initializer,
        use_bias,
        dilation,
        groups,
    )


def _advice_on_sizes(kind: str, filters: int, size: int, third: Sizes | None) -> str:
    """What to write for a bare `kernel_size`, which after PyTorch's habit may count the outputs."""
    if third is None:
        return (
            f"{kind} needs a size for each spatial axis: write {kind}({filters}, {(size, size)}) "
            f"for images. For sequences, write {(size,)} or use Conv1d."
        )
    window = tuple(third) if isinstance(third, Iterable) else (third, third)
    return (
        f"{kind} takes only the number of output channels, and then a size for each spatial axis: "
        f"write {kind}({size}, {window}) for PyTorch's ({filters}, {size}, {third}); init finds "
        "the number of input channels."
    )


class _Windowed(SequenceLayer):
    """A layer that reads a few earlier inputs. In 'predict' mode they are its cache."""

    def empty_cache(self, n_positions: int, n_padding: np.ndarray) -> Tree:
        return None

    def _with_earlier(self, inputs: Array, n_earlier: int) -> jax.Array:
        """`inputs` after the positions before them: zeros, or in 'predict' mode the last call's."""
        *batch, length, depth = inputs.shape
        earlier = jnp.zeros((*batch, n_earlier, depth), jnp.result_type(inputs))
        if self.mode == "predict" and jax.tree.leaves(self.state):
            earlier = self.state
        history = jnp.concatenate([earlier, inputs], axis=-2)
        if self.mode == "predict":
            self.state = history[..., length:, :]
        return history


@configurable
class CausalConv(Conv, _Windowed):
    """`[B, L, C] -> [B, L, filters]`: a convolution in which no position sees a later one.

    `dilation` and `groups` are as in `Conv`. In 'predict' mode the state holds the last inputs, so
    that each call goes on where the one before ended. In a model for that mode it must be given a
    `mode`.
    """

    def __init__(
        self,
        filters: int,
        kernel_width: int = 3,
        kernel_initializer: Initializer | None = None,
        bias_initializer: Initializer = NEARLY_ZERO,
        use_bias: bool = True,
        mode: str | None = None,
        dilation: int = 1,
        groups: int = 1,
    ) -> None:
        check_no_input_size("CausalConv", kernel_initializer, kernel_width, kernel_initializer)
        super().__init__(
            filters,
            (kernel_width,),
            strides=None,
            padding="VALID",
            kernel_initializer=kernel_initializer,
            bias_initializer=bias_initializer,
            use_bias=use_bias,
            dilation=dilation,
            groups=groups,
        )
        self._mode = mode and modes.checked(mode)

    def forward(self, inputs: Array) -> Array:
        self._n_extra_axes(inputs.shape)
        return super().forward(self._with_earlier(inputs, int(self._spans[0]) - 1))

    def init_weights_and_state(self, input_signature: ShapeDtype) -> None:
        super().init_weights_and_state(input_signature)
        self.state = ()


@configurable
class CausalDepthwiseConv(_Windowed):
    """`[B, L, D] -> [B, L, D]`: `y[t] = sum(w[i] * x[t - i])`, each channel by itself.

    The weights are the bare `w [kernel_size, D]`. In 'predict' mode the state holds the last
    inputs, as `CausalConv`'s does, and it likewise needs a `mode`.
    """

    _weight_names = ("kernel",)

    def __init__(
        self,
        kernel_size: int = 3,
        kernel_initializer: Initializer = GLOROT_UNIFORM,
        use_bfloat16: bool = False,
        mode: str | None = None,
    ) -> None:
        if is_size(kernel_initializer):
            raise ValueError(
                "CausalDepthwiseConv takes only the kernel's size: write "
                f"CausalDepthwiseConv({kernel_initializer}); init finds the number of channels."
            )
        check_initializers(kernel_initializer=kernel_initializer)
        super().__init__(mode=mode)
        self._kernel_size = kernel_size
        self._kernel_initializer = kernel_initializer
        self._use_bfloat16 = use_bfloat16

    def forward(self, inputs: Any) -> Any:
        check_fit(inputs, self.weights.shape[1:])
        _, length, _ = inputs.shape
        n_earlier = self._kernel_size - 1
        history = self._with_earlier(inputs, n_earlier)
        return sum(
            self.weights[lag] * history[:, n_earlier - lag : n_earlier - lag + length]
            for lag in range(self._kernel_size)
        )

    def init_weights_and_state(self, input_signature: Any) -> None:
        key, _ = fastmath.random.split(self.rng, 2)  # as if there were a bias too, like Trax
        kernel = self._kernel_initializer((self._kernel_size, input_signature.shape[-1]), key)
        self.weights = stored_as(kernel, self._use_bfloat16)
        self.state = ()
