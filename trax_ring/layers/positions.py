"""Layers that deal with where tokens stand in a sequence: encodings, shifts and masks."""

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import fastmath
from trax_ring.core import scopes
from trax_ring.core.dtypes import float_type
from trax_ring.core.factories import factory
from trax_ring.core.functions import Fn
from trax_ring.core.layer import Layer
from trax_ring.layers._kernels import check_fit, stored_as
from trax_ring.layers.assert_shape import AssertFunction
from trax_ring.layers.caches import SequenceLayer
from trax_ring.layers.core import checked_rate, dropped
from trax_ring.layers.initializers import GLOROT_UNIFORM, Initializer, RandomNormalInitializer
from trax_ring.shapes import Signature
from trax_ring.support.config import configurable
from trax_ring.support.types import Array, Tree

_LONGEST_WAVELENGTH = 10000.0
_STANDARD_NORMAL = RandomNormalInitializer(1.0)


class Counting(SequenceLayer):
    """A layer that knows where in a sequence its inputs stand.

    In 'predict' mode the state is the next position: one for all rows, or one for each. A row
    that is padded on the left starts below zero, so that its first token has position zero.
    """

    reads = "own"
    skips_padding = True
    _length_argument = "max_len"

    def __init__(self, max_len: int, mode: str, n_items: int = 1) -> None:
        super().__init__(n_items, n_items, mode=mode)
        self._max_len = max_len

    def init_weights_and_state(self, input_signature: Signature) -> None:
        self.state = jnp.zeros((), jnp.int32) if self.mode == "predict" else ()

    @property
    def max_length(self) -> float:
        return self._max_len

    def empty_cache(self, n_positions: int, n_padding: np.ndarray) -> Tree:
        return -n_padding

    def reserve(self, cache: Tree, n_positions: int | None) -> tuple[Tree, float]:
        check_initialized(cache)
        return cache, self._max_len - int(cache)

    def _advance(self, length: int) -> jax.Array:
        """The positions `[1 or B, length]` of this call's inputs."""
        start = self.state if self.mode == "predict" else 0
        check_room(start, length, self._max_len, self._length_argument)
        if self.mode == "predict":
            self.state = start + length
        return jnp.maximum(jnp.reshape(start, (-1, 1)) + jnp.arange(length), 0)


@configurable
class PositionalEncoding(Counting):
    """`[B, L, D]` to the same: adds a learnt vector for each position, sinusoids at first.

    The weights are the bare table `[max_len, D]`. In 'predict' mode the state counts the positions
    so far. Going past `max_len` is an error, or gives NaN where only compiled code could know.

    Args:
      max_len: The number of positions in the table.
      dropout: The dropout on the added vectors, in 'train' mode.
      dropout_broadcast_dims: The axes along which that dropout shares its mask.
      use_bfloat16: Whether to keep the table in bfloat16.
      start_from_zero_prob: How often a training batch starts at position zero.
      max_offset_to_add: Other training batches start at a random position below this.
      d_feature: If given, the weights are a table of this depth and a projection from it to `D`.
      mode: 'train', 'eval' or 'predict'.
    """

    _weight_names = ("embedding", "projection")

    def __init__(
        self,
        max_len: int = 2048,
        dropout: float = 0.0,
        dropout_broadcast_dims: Sequence[int] = (-2,),
        use_bfloat16: bool = False,
        start_from_zero_prob: float = 1.0,
        max_offset_to_add: int = 0,
        d_feature: int | None = None,
        mode: str = "train",
    ) -> None:
        super().__init__(max_len, mode)
        self._dropout = checked_rate(dropout)
        self._dropout_shared_axes = dropout_broadcast_dims
        self._use_bfloat16 = use_bfloat16
        self._start_from_zero_prob = start_from_zero_prob
        self._max_offset = max_offset_to_add
        self._d_feature = d_feature

    def forward(self, inputs: Any) -> Any:
        table, projection = self.weights if self._d_feature else (self.weights, None)
        table = jnp.reshape(table, table.shape[-2:])  # older files have a leading axis of one
        vectors = self._rows(table, inputs.shape[1])
        if projection is not None:
            vectors = vectors @ projection
        check_fit(inputs, (None, *vectors.shape[1:]))
        if self.mode == "train" and self._dropout:
            vectors = dropped(vectors, self._dropout, self.rng, self._dropout_shared_axes)
        return inputs + vectors

    def init_weights_and_state(self, input_signature: Any) -> None:
        depth = input_signature.shape[-1]
        table = stored_as(_sinusoids(self._max_len, self._d_feature or depth), self._use_bfloat16)
        if self._d_feature:
            self.weights = table, GLOROT_UNIFORM((self._d_feature, depth), self.rng)
        else:
            self.weights = table
        super().init_weights_and_state(input_signature)

    def _rows(self, table: jax.Array, length: int) -> jax.Array:
        positions = self._advance(length)
        if self.mode == "train" and self._start_from_zero_prob < 1:
            positions += jnp.minimum(self._random_start(), len(table) - length)
        elif self.mode != "predict" and not jax.export.is_symbolic_dim(length):
            return table[None, :length]
        return jnp.take(table, positions, axis=0, mode="fill")

    def _random_start(self) -> jax.Array:
        offset_key, choice_key = fastmath.random.split(self.rng)
        offset = fastmath.random.randint(offset_key, (), 0, self._max_offset)
        return jnp.where(
            fastmath.random.uniform(choice_key) < self._start_from_zero_prob, 0, offset
        )


@configurable
class AxialPositionalEncoding(Counting):
    """`[B, L, D]` to the same: adds learnt vectors for each position's place in a grid.

    The positions fill a grid of `shape` row by row. Each axis has a table, and a position's vector
    joins one row of each, so a long sequence needs few weights (Ho et al., arXiv:1912.12180).

    Args:
      shape: The sizes of the axes. Their product is the longest sequence.
      d_embs: The depth of each axis's table. They add up to `D`.
      kernel_initializer: Draws the tables; by default from the standard normal distribution.
      dropout: The dropout on the added vectors, in 'train' mode.
      dropout_broadcast_dims: The axes of `[B, *shape, D]` along which it shares its mask.
      mode: 'train', 'eval' or 'predict'.
    """

    _length_argument = "shape"

    def __init__(
        self,
        shape: Sequence[int] = (64, 64, 3),
        d_embs: Sequence[int] = (384, 384, 256),
        kernel_initializer: Initializer = _STANDARD_NORMAL,
        dropout: float = 0.0,
        dropout_broadcast_dims: Sequence[int] = (),
        mode: str = "train",
    ) -> None:
        if not shape or len(shape) != len(d_embs):
            raise ValueError(f"Give one depth for each axis; got {d_embs} for the shape {shape}.")
        super().__init__(math.prod(shape), mode)
        self._shape, self._depths = tuple(shape), tuple(d_embs)
        self._weight_names = [f"axis_{i}" for i in range(len(shape))]
        self._initializer = kernel_initializer
        self._dropout = checked_rate(dropout)
        self._dropout_shared_axes = dropout_broadcast_dims

    def forward(self, inputs: Array) -> Array:
        check_fit(inputs, (None, None, sum(self._depths)))
        positions = rest = self._advance(inputs.shape[1])
        rows = []
        for axis, table in enumerate(self.weights):
            stride = jnp.asarray(math.prod(self._shape[axis + 1 :]), rest.dtype)
            places = jax.lax.div(rest, stride)  # `divmod` has no ONNX form for a free length
            rest = rest - places * stride
            table = jnp.reshape(table, (self._shape[axis], -1))
            rows.append(jnp.take(table, places, axis=0, mode="fill"))
        vectors = jnp.concatenate(rows, -1)
        if self.mode == "train" and self._dropout:
            grid = jnp.ones((inputs.shape[0], *self._shape, inputs.shape[-1]), vectors.dtype)
            scales = dropped(grid, self._dropout, self.rng, self._dropout_shared_axes)
            vectors *= jnp.take(jax.lax.collapse(scales, 1, -1), positions[0], axis=1)
        return inputs + vectors

    def init_weights_and_state(self, input_signature: Signature) -> None:
        if sum(self._depths) != (d_model := input_signature.shape[-1]):
            raise ValueError(f"The depths {self._depths} must add up to the input's, {d_model}.")
        keys = fastmath.random.split(self.rng, len(self._shape))
        sizes = np.maximum(np.diag(self._shape), 1).tolist()
        self.weights = tuple(
            self._initializer((1, *size, depth), key)
            for size, depth, key in zip(sizes, self._depths, keys, strict=True)
        )
        super().init_weights_and_state(input_signature)


@configurable
class RotaryEncoding(Counting):
    """`queries [B * H, L, d], keys [B * H', L, d]` to the same, turned by their positions.

    Channels `i` and `i + d / 2` form a plane, which turns by `base ** (-2 * i / d)` radians for
    each position, so a score depends only on how far apart its two tokens are (Su et al.,
    arXiv:2104.09864). In 'predict' mode the state counts the positions so far.

    Args:
      max_len: The longest sequence.
      base: Sets the slowest turn.
      stretch: Slows the turns by this factor, for a model that was extended to longer texts.
      stretch_between: As in Llama 3, wavelengths below the first of these two are not stretched,
        and only those above the second are stretched in full.
      mode: 'train', 'eval' or 'predict'.
    """

    def __init__(
        self,
        max_len: int = 2048,
        base: float = _LONGEST_WAVELENGTH,
        stretch: float = 1.0,
        stretch_between: Sequence[float] | None = None,
        mode: str = "train",
    ) -> None:
        super().__init__(max_len, mode, n_items=2)
        self._base = base
        self._stretch = stretch
        self._stretch_between = stretch_between

    def forward(self, inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        queries, keys = inputs
        length, depth = queries.shape[-2:]
        if depth % 2:
            raise ValueError(f"Rotary positions turn pairs of channels, but a head has {depth}.")
        positions = self._advance(length)[:, None, :, None]
        angles = jnp.where(positions < self._max_len, positions * self._rates(depth), jnp.nan)
        cos, sin = jnp.cos(angles), jnp.sin(angles)

        def turned(x: Array) -> jax.Array:
            a, b = jnp.split(jnp.reshape(x, (len(angles), -1, length, depth)), 2, -1)
            planes = jnp.concatenate([a * cos - b * sin, b * cos + a * sin], -1)
            return planes.reshape(x.shape).astype(float_type(x))

        return turned(queries), turned(keys)

    def _rates(self, depth: int) -> np.ndarray:
        rates = self._base ** -(np.arange(0, depth, 2) / depth)
        kept = np.zeros_like(rates)
        if self._stretch_between:
            fast, slow = (2 * np.pi / wavelength for wavelength in self._stretch_between)
            kept = np.clip((rates - slow) / (fast - slow), 0, 1)
        return (rates * (kept + (1 - kept) / self._stretch)).astype(np.float32)


class Shift(SequenceLayer):
    """The layer inside `ShiftRight`."""

    reads = "own"
    skips_padding = shifts_input = True

    def __init__(self, n_positions: int, mode: str) -> None:
        super().__init__(name=f"ShiftRight({n_positions})", mode=mode)
        self._n_positions = n_positions

    def forward(self, inputs: Any) -> Any:
        if self.mode == "predict":
            return inputs
        widths = [(0, 0)] * inputs.ndim
        widths[1] = (self._n_positions, 0)
        return jnp.pad(inputs, widths)[:, : inputs.shape[1]]


@factory
def ShiftRight(n_positions: int = 1, mode: str = "train") -> Layer:
    """Moves `[B, L, ...]` later in time and fills in zeros. The identity in 'predict' mode."""
    return AssertFunction("bl...->bl...", Shift(n_positions, mode))


@factory
def PaddingMask(pad: int = 0) -> Layer:
    """`[B, L] -> [B, 1, 1, L]`: the attention mask that is False where a token is `pad`."""
    mask = Fn(f"PaddingMask({pad})", lambda tokens: (tokens != pad)[:, None, None])
    return AssertFunction("bl->b11l", mask)


@factory
def EncoderDecoderMask() -> Layer:
    """`decoder [B, M, D], mask [B, 1, 1, L] -> [B, 1, M, L]`: one row per decoder position."""

    def repeat(decoder: Any, mask: Any) -> jax.Array:
        if decoder.ndim != 3:
            raise ValueError(f"Expected a sequence [batch, length, depth]; got {decoder.shape}.")
        rows = jnp.reshape(mask, (mask.shape[0], 1, 1, mask.shape[-1]))
        return rows + jnp.zeros((decoder.shape[1], 1), jnp.float32)

    return Fn("EncoderDecoderMask", repeat)


def check_initialized(cache: Tree) -> None:
    """Raises if `init` has not built this cache."""
    if not jax.tree.leaves(cache):
        raise ValueError(
            "The model has no 'predict' state yet. Call init(signature) before assigning "
            "weights, or init_from_file(path, weights_only=True)."
        )


def check_room(start: Any, length: Any, capacity: int, setting: str) -> None:
    """Raises if `length` positions from `start` on are known to exceed `capacity`."""
    if jax.export.is_symbolic_dim(length):
        return
    end = length + (0 if scopes.is_traced(start) else int(np.asarray(start).max()))
    if end > capacity:
        raise ValueError(
            f"The sequence has reached length {end}, but there is room for {capacity} positions. "
            f"Build the model with a larger {setting}."
        )


def _sinusoids(n_positions: int, depth: int) -> np.ndarray:
    columns = np.arange(depth)
    angles = np.arange(n_positions)[:, None] / _LONGEST_WAVELENGTH ** (columns // 2 * 2 / depth)
    return np.where(columns % 2, np.cos(angles), np.sin(angles)).astype(np.float32)
