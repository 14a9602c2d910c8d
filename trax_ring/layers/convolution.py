"""Convolutions."""

import functools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import fastmath
from trax_ring.core import modes
from trax_ring.core.factories import factory
from trax_ring.core.layer import Layer
from trax_ring.core.products import product
from trax_ring.layers._kernels import Affine, check_fit, stored_as
from trax_ring.layers.caches import SequenceLayer
from trax_ring.layers.initializers import (
    GLOROT_UNIFORM,
    NEARLY_ZERO,
    GlorotNormalInitializer,
    Initializer,
)
from trax_ring.shapes import ShapeDtype
from trax_ring.support.config import configurable
from trax_ring.support.types import Array, Tree

__all__ = ["CausalConv", "CausalDepthwiseConv", "Conv", "Conv1d"]

Padding = str | Sequence[tuple[int, int]]

_SEQUENCE_LAYOUT = ("NWC", "WIO", "NWC")


@configurable
class Conv(Affine):
    """`[B, H, W, C] -> [B, H', W', filters]`: a convolution, as `jax.lax` defines it.

    `dimension_numbers` gives the layouts of input, kernel and output, and so the number of spatial
    axes. Further leading axes count as batch. The weights are `(w [kh, kw, C, filters], b)`, or
    the bare `w` without `use_bias`. Strides default to one and the kernel to Glorot normal.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: Sequence[int],
        strides: Sequence[int] | None = None,
        padding: Padding = "VALID",
        dimension_numbers: tuple[str, str, str] = ("NHWC", "HWIO", "NHWC"),
        kernel_initializer: Initializer | None = None,
        bias_initializer: Initializer = NEARLY_ZERO,
        use_bias: bool = True,
    ) -> None:
        input_layout, kernel_layout, output_layout = dimension_numbers
        n_spatial = len(kernel_layout) - 2
        if isinstance(kernel_size, int) or len(kernel_size) != n_spatial:
            raise ValueError(
                f"The layout {kernel_layout} needs a kernel_size like {(3,) * n_spatial}; got "
                f"{kernel_size}. For sequences, use Conv1d."
            )
        if kernel_initializer is None:
            kernel_initializer = GlorotNormalInitializer(*map(kernel_layout.index, "OI"))
        super().__init__(kernel_initializer, bias_initializer, use_bias)
        self._filters = filters
        self._kernel_size = tuple(kernel_size)
        self._strides = tuple(strides or (1,) * n_spatial)
        self._padding = padding
        self._layouts = input_layout, kernel_layout, output_layout

    def _shapes(self, input_shape: tuple[int, ...]) -> tuple[Sequence[int], Sequence[int]]:
        input_layout, kernel_layout, output_layout = self._layouts
        n_channels = input_shape[self._n_extra_axes(input_shape) + input_layout.index("C")]
        spatial_axes = [axis for axis in kernel_layout if axis not in "IO"]
        sizes = dict(zip(spatial_axes, self._kernel_size, strict=True))
        sizes.update(I=n_channels, O=self._filters)
        bias_shape = (self._filters,) + (1,) * len(output_layout.partition("C")[2])
        return tuple(sizes[axis] for axis in kernel_layout), bias_shape

    def _apply_kernel(self, x: Any, kernel: Any) -> jax.Array:
        n_leading = self._n_extra_axes(x.shape) + 1
        dtype = jnp.result_type(x, kernel)
        convolve = functools.partial(
            jax.lax.conv_general_dilated,
            window_strides=self._strides,
            padding=self._padding,
            dimension_numbers=self._layouts,
        )
        batch = jax.lax.collapse(jnp.asarray(x, dtype), 0, n_leading)
        outputs = product(batch, jnp.asarray(kernel, dtype), convolve)
        return (
            outputs.reshape(*x.shape[:n_leading], *outputs.shape[1:]) if n_leading > 1 else outputs
        )

    def _n_extra_axes(self, shape: tuple[int, ...]) -> int:
        layout = self._layouts[0]
        if len(shape) < len(layout):
            raise ValueError(f"Expected the axes {layout}, but the input has shape {shape}.")
        return len(shape) - len(layout)


@factory
def Conv1d(
    filters: int,
    kernel_size: int,
    stride: int = 1,
    padding: Padding = "VALID",
    kernel_initializer: Initializer | None = None,
    bias_initializer: Initializer = NEARLY_ZERO,
    use_bias: bool = True,
) -> Layer:
    """`[B, L, C] -> [B, L', filters]`: `Conv` on sequences, with `w [kernel_size, C, filters]`."""
    return Conv(
        filters,
        (kernel_size,),
        (stride,),
        padding,
        _SEQUENCE_LAYOUT,
        kernel_initializer,
        bias_initializer,
        use_bias,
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

    In 'predict' mode the state holds the last inputs, so that each call goes on where the one
    before ended. In a model for that mode it must be given a `mode`.
    """

    def __init__(
        self,
        filters: int,
        kernel_width: int = 3,
        kernel_initializer: Initializer | None = None,
        bias_initializer: Initializer = NEARLY_ZERO,
        use_bias: bool = True,
        mode: str | None = None,
    ) -> None:
        super().__init__(
            filters,
            (kernel_width,),
            strides=None,
            padding="VALID",
            dimension_numbers=_SEQUENCE_LAYOUT,
            kernel_initializer=kernel_initializer,
            bias_initializer=bias_initializer,
            use_bias=use_bias,
        )
        self._mode = mode and modes.checked(mode)

    def forward(self, inputs: Array) -> Array:
        self._n_extra_axes(inputs.shape)
        return super().forward(self._with_earlier(inputs, self._kernel_size[0] - 1))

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
