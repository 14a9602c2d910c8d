"""The everyday layers: dense, embedding, dropout, and simple functions of one array."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp

from trax_ring import fastmath
from trax_ring.core import scopes
from trax_ring.core.dtypes import float_type, summable, widened
from trax_ring.core.factories import factory
from trax_ring.core.functions import Fn, PureLayer
from trax_ring.core.info import info_of
from trax_ring.core.layer import Layer
from trax_ring.core.products import as_rows, product
from trax_ring.core.stack import as_items
from trax_ring.layers._arguments import check_initializers, check_no_input_size
from trax_ring.layers._kernels import Affine, check_fit, stored_as
from trax_ring.layers._probability import (
    log_gaussian_diag_pdf,
    log_gaussian_pdf,
    log_softmax,
    logsoftmax_sample,
    one_hot,
)
from trax_ring.layers.activation_fns import elementwise
from trax_ring.layers.assert_shape import AssertFunction
from trax_ring.layers.initializers import (
    GLOROT_UNIFORM,
    NEARLY_ZERO,
    Initializer,
    ScaledInitializer,
)
from trax_ring.layers.totals import monotonic
from trax_ring.support.checks import check_choice
from trax_ring.support.config import configurable
from trax_ring.support.types import Array

__all__ = [
    "ArgMax",
    "Dense",
    "Dropout",
    "Embedding",
    "Flatten",
    "LocallyConnected1d",
    "LogSoftmax",
    "LogSumExp",
    "Max",
    "Mean",
    "Min",
    "Negate",
    "PrintShape",
    "RandomUniform",
    "Softmax",
    "StochasticDepth",
    "StopGradient",
    "Sum",
    "SummaryScalar",
    "ThresholdToBinary",
    "ToFloat",
    "Weights",
    "log_gaussian_diag_pdf",
    "log_gaussian_pdf",
    "log_softmax",
    "logsoftmax_sample",
    "one_hot",
]

Axes = int | tuple[int, ...] | None

_UNIT_ROWS = ScaledInitializer(-1, -2, 1.0, "fan_out", "uniform")


@configurable
class Dense(Affine):
    """`[..., D] -> [..., n_units]`: `x @ w + b`.

    The weights are `(w [D, n_units], b [n_units])`, or the bare `w` without `use_bias`.
    """

    def __init__(
        self,
        n_units: int,
        kernel_initializer: Initializer = GLOROT_UNIFORM,
        bias_initializer: Initializer = NEARLY_ZERO,
        use_bias: bool = True,
        use_bfloat16: bool = False,
    ) -> None:
        check_no_input_size("Dense", kernel_initializer)
        super().__init__(
            kernel_initializer, bias_initializer, use_bias, use_bfloat16, f"Dense_{n_units}"
        )
        self._n_units = n_units

    def forward(self, inputs: Any) -> Any:
        return as_rows(super().forward, inputs)

    def _shapes(self, input_shape: tuple[int, ...]) -> tuple[Sequence[int], Sequence[int]]:
        return (input_shape[-1], self._n_units), (self._n_units,)

    def _apply_kernel(self, x: Any, kernel: Any) -> jax.Array:
        return product(jnp.asarray(x), kernel)


@configurable
class LocallyConnected1d(Affine):
    """`[..., L, D] -> [..., L', filters]`: like a convolution, with other weights at each position.

    `kernel_size` is odd. With 'VALID' padding `L' = L - kernel_size + 1`; 'SAME' pads with zeros
    and 'WRAP' joins the ends, both keeping the length. The weights are
    `(w [L, kernel_size, D, filters], b [L', filters])`, so the length is fixed at `init`.
    """

    def __init__(
        self,
        filters: int,
        kernel_size: int,
        kernel_initializer: Initializer = GLOROT_UNIFORM,
        bias_initializer: Initializer = NEARLY_ZERO,
        use_bias: bool = True,
        padding: str = "VALID",
    ) -> None:
        check_no_input_size(
            "LocallyConnected1d", kernel_initializer, kernel_size, kernel_initializer
        )
        if kernel_size % 2 != 1:
            raise ValueError(f"kernel_size must be odd; got {kernel_size}.")
        check_choice("padding", padding, ("VALID", "SAME", "WRAP"))
        super().__init__(
            kernel_initializer,
            bias_initializer,
            use_bias,
            name=f"LocallyConnected1d_{filters}_{kernel_size}",
        )
        self._filters = filters
        self._kernel_size = kernel_size
        self._padding = padding

    def _shapes(self, input_shape: tuple[int, ...]) -> tuple[Sequence[int], Sequence[int]]:
        length, depth = input_shape[-2:]
        n_outputs = length - self._kernel_size + 1 if self._padding == "VALID" else length
        return (length, self._kernel_size, depth, self._filters), (n_outputs, self._filters)

    def _apply_kernel(self, x: Any, kernel: Any) -> jax.Array:
        check_fit(x, kernel.shape[::2])
        taps = product(x, kernel, functools.partial(jnp.einsum, "...ld,lkdf->k...lf"))
        if self._padding == "VALID":
            taps = taps[::-1]  # Trax's weights run the other way with this padding
        else:
            widths = [(0, 0)] * taps.ndim
            widths[-2] = (self._kernel_size // 2,) * 2
            taps = jnp.pad(taps, widths, "wrap" if self._padding == "WRAP" else "constant")
        length = taps.shape[-2] - self._kernel_size + 1
        return jnp.stack([tap[..., i : i + length, :] for i, tap in enumerate(taps)]).sum(0)


@configurable
class Embedding(Layer):
    """`[...] -> [..., d_feature]`: the row of a learnt table for each integer id.

    The weights are the bare table `[vocab_size, d_feature]`. An id that has no row is an error, or
    gives NaN where only compiled code could know.
    """

    _weight_names = ("embedding",)

    def __init__(
        self,
        vocab_size: int,
        d_feature: int,
        use_bfloat16: bool = False,
        kernel_initializer: Initializer = _UNIT_ROWS,
    ) -> None:
        check_initializers(kernel_initializer=kernel_initializer)
        super().__init__(name=f"Embedding_{vocab_size}_{d_feature}")
        self._shape = vocab_size, d_feature
        self._use_bfloat16 = use_bfloat16
        self._kernel_initializer = kernel_initializer

    def forward(self, inputs: Any) -> Any:
        if not jnp.issubdtype(jnp.result_type(inputs), jnp.integer):
            raise ValueError(
                f"Token ids must be integers, not {jnp.result_type(inputs)}. In a signature, "
                "write ShapeDtype(shape, np.int32)."
            )
        table, ids = self.weights, jnp.asarray(inputs, int)
        rows = jnp.take(table, ids, axis=0, mode="clip")
        has_row = (ids >= 0) & (ids < len(table))
        if not scopes.is_traced(has_row) and not has_row.all():
            raise ValueError(
                f"Token id {ids[~has_row][0]} is not among 0 to {len(table) - 1}. Pad with 0, and "
                "make vocab_size larger than the largest id."
            )
        return jnp.where(has_row[..., None], rows, jnp.asarray(jnp.nan, float_type(rows)))

    def init_weights_and_state(self, input_signature: Any) -> None:
        table = self._kernel_initializer(self._shape, self.rng)
        self.weights = stored_as(table, self._use_bfloat16)


@configurable
class Dropout(Layer):
    """In 'train' mode, zeroes a share `rate` of the values and scales up the rest.

    One mask serves all positions along `shared_axes`. The state records the rate. With a `name`
    the state is `{name: rate}` and the rate is read from there, so that a schedule can change it.
    """

    def __init__(
        self,
        rate: float = 0.0,
        shared_axes: Sequence[int] | None = None,
        mode: str = "train",
        name: str | None = None,
    ) -> None:
        super().__init__(name=name, mode=mode)
        self._rate = checked_rate(rate)
        self._shared_axes = shared_axes or ()
        self._is_named = name is not None
        info_of(self).state_is_setting = True

    def forward(self, inputs: Any) -> Any:
        if self.mode != "train":
            return inputs
        if isinstance(self.state, dict) and self.name in self.state:
            return dropped(inputs, self.state[self.name], self.rng, self._shared_axes)
        return dropped(inputs, self._rate, self.rng, self._shared_axes) if self._rate else inputs

    def init_weights_and_state(self, input_signature: Any) -> None:
        rate = jnp.asarray(self._rate, jnp.float32)
        self.state = {self.name: rate} if self._is_named else rate


@configurable
class StochasticDepth(Layer):
    """In 'train' mode, zeroes a share `rate` of the examples whole and scales up the rest.

    As the last layer in a `Residual`, it makes those examples skip the block. This is torchvision's
    'row' mode, also known as drop path. See Huang et al., arXiv:1603.09382.
    """

    def __init__(self, rate: float, mode: str = "train") -> None:
        super().__init__(mode=mode)
        self._rate = checked_rate(rate)

    def forward(self, inputs: Array) -> Array:
        if self.mode != "train" or not self._rate:
            return inputs
        return dropped(inputs, self._rate, self.rng, range(1, inputs.ndim))


@configurable
class Weights(Layer):
    """Takes nothing and pushes its weights, one learnt array of this `shape`."""

    _weight_names = ("weights",)

    def __init__(
        self, initializer: Initializer, shape: Sequence[int] = (), use_bfloat16: bool = False
    ) -> None:
        check_initializers(initializer=initializer)
        super().__init__(n_in=0, name=f"Weights_{shape}")
        self._initializer = initializer
        self._shape = shape
        self._use_bfloat16 = use_bfloat16

    def forward(self, inputs: Any) -> Any:
        return self.weights

    def init_weights_and_state(self, input_signature: Any) -> None:
        self.weights = stored_as(self._initializer(self._shape, self.rng), self._use_bfloat16)


@configurable
class RandomUniform(Layer):
    """Takes nothing and pushes uniform random numbers; with `sync`, the same on every device."""

    def __init__(
        self,
        min_val: float = 0.0,
        max_val: float = 1.0,
        shape: Sequence[int] = (),
        dtype: Any = jnp.float32,
        sync: bool = False,
    ) -> None:
        super().__init__(n_in=0)
        self._range = min_val, max_val
        self._shape = tuple(shape)
        self._dtype = dtype
        self._sync = sync

    def forward(self, inputs: Any) -> Any:
        key = fastmath.sum_over_devices(self.rng) if self._sync else self.rng
        return fastmath.random.uniform(key, self._shape, self._dtype, *self._range)


@configurable
class SummaryScalar(Layer):
    """Passes its input through, and keeps `{"summary_<name>": aggregation_fun(input)}` as state."""

    def __init__(self, name: str, aggregation_fun: Callable[[Any], Any] = jnp.mean) -> None:
        super().__init__(name=f"summary_{name}")
        self._aggregate = aggregation_fun

    def forward(self, inputs: Any) -> Any:
        self.state = {self.name: self._aggregate(inputs)}
        return inputs

    def init_weights_and_state(self, input_signature: Any) -> None:
        self.state = {self.name: jnp.zeros(())}


@factory
def Flatten(n_axes_to_keep: int = 1) -> Layer:
    """Merges all axes after the first `n_axes_to_keep` into one."""

    def flatten(x: Any) -> jax.Array:
        if x.ndim <= n_axes_to_keep:
            raise ValueError(
                f"Input rank ({x.ndim}) must exceed the number of axes to keep ({n_axes_to_keep})."
            )
        return jnp.reshape(x, (*x.shape[:n_axes_to_keep], math.prod(x.shape[n_axes_to_keep:])))

    return Fn(f"Flatten_keep{n_axes_to_keep}", flatten)


@factory
def LogSoftmax(axis: int = -1) -> Layer:
    """Turns logits into log-probabilities along `axis`."""
    return _in_wide_type("LogSoftmax", lambda x: jax.nn.log_softmax(x, axis))


@factory
def Softmax(axis: int = -1) -> Layer:
    """Turns logits into probabilities along `axis`."""
    return _in_wide_type("Softmax", lambda x: jax.nn.softmax(x, axis))


@factory
def LogSumExp(axis: int = -1) -> Layer:
    """`log(sum(exp(x)))` along `axis`, which is kept with size one."""
    return _in_wide_type("LogSumExp", lambda x: jax.nn.logsumexp(x, axis, keepdims=True))


@factory
def ArgMax(axis: int = -1) -> Layer:
    """The position of the largest value along `axis`."""
    return Fn("ArgMax", lambda x: jnp.argmax(x, axis))


@factory
def Mean(axis: Axes = -1, keepdims: bool = False) -> Layer:
    """The mean along `axis`."""
    return Fn("Mean", lambda x: jnp.mean(x, axis, keepdims=keepdims))


@factory
def Min(axis: Axes = -1, keepdims: bool = False) -> Layer:
    """The smallest value along `axis`."""
    return Fn("Min", lambda x: jnp.min(x, axis, keepdims=keepdims))


@factory
def Max(axis: Axes = -1, keepdims: bool = False) -> Layer:
    """The largest value along `axis`."""
    return Fn("Max", lambda x: jnp.max(x, axis, keepdims=keepdims))


@factory
def Sum(axis: Axes = None, keepdims: bool = False) -> Layer:
    """The sum along `axis`, in at least 32 bits; by default, and unlike `Mean`, over all axes."""
    return Fn("Sum", lambda x: jnp.sum(summable(x), axis, keepdims=keepdims))


@factory
def ToFloat() -> Layer:
    """Converts to float32."""
    return Fn("ToFloat", lambda x: jnp.asarray(x).astype(jnp.float32))


@factory
def ThresholdToBinary(threshold: float = 0.5) -> Layer:
    """One where the input is above `threshold`, else zero, as int32."""
    return Fn("ThresholdToBinary", lambda x: jnp.greater(x, threshold).astype(jnp.int32))


@factory
def Negate() -> Layer:
    """`-x`"""
    return monotonic(elementwise("Negate", jnp.negative), rises=False)


@factory
def StopGradient() -> Layer:
    """The identity, with a gradient of zero."""
    return AssertFunction("...->...", PureLayer(jax.lax.stop_gradient, name="StopGradient"))


@factory
def PrintShape(n_in: int = 1, msg: str = "") -> Layer:
    """Prints the shapes and types of the top `n_in` items whenever it is run or traced."""

    def show(inputs: Any) -> Any:
        described = ", ".join(f"{item.shape}[{item.dtype}]" for item in as_items(inputs))
        print(f"PrintShape: {msg}: [{described}]")
        return inputs

    return PureLayer(show, n_in, n_in, f"PrintShape_{n_in}")


def _in_wide_type(name: str, function: Callable[[jax.Array], jax.Array]) -> Layer:
    """A layer that computes `function` in at least float32, and keeps its input's float type."""
    return Fn(name, lambda x: function(widened(x)).astype(float_type(x)))


def checked_rate(rate: float) -> float:
    """Returns a dropout rate, unless it would leave nothing."""
    if not 0 <= rate < 1:
        raise ValueError(f"A dropout rate must be at least 0 and below 1; got {rate}.")
    return rate


def dropped(x: Any, rate: Any, rng: Any, shared_axes: Sequence[int] = ()) -> jax.Array:
    """`x` after dropout, with one mask for all positions along `shared_axes`."""
    mask_shape = list(x.shape)
    for axis in shared_axes:
        mask_shape[axis] = 1
    kept = fastmath.random.bernoulli(rng, 1.0 - rate, tuple(mask_shape))
    return x * (kept / (1.0 - rate)).astype(jnp.result_type(x, float))
