"""The decoder: it feeds tokens to a model and gives the logits of the next token.

It knows a model's layers only through the cache protocol, `tl.SequenceLayer`, and it never changes
the model. Lengths are rounded up to powers of two, so that calls share what is compiled.
"""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import layers as tl
from trax_ring.core import modes, products, scopes, trees
from trax_ring.core.info import info_of
from trax_ring.core.stack import as_items
from trax_ring.layers import caches
from trax_ring.support.types import Array, Key, Tree

_SHORTEST_CACHE = 32

Fixed = tuple[Array | None, Tree, Key]
"""What stays the same for every token: the source if there is one, the weights and the key."""
Read = Callable[..., tuple[jax.Array, Tree]]


class Decoder(Protocol):
    """Continues a batch of sequences. Those of a model that shifts its input begin with a 0."""

    def feed(self, tokens: np.ndarray) -> np.ndarray:
        """`[B, L] -> [B, V]`: appends `tokens`, and returns the logits of the token after them."""


class CachedDecoder:
    """A decoder that reads each token once, since the model's layers cache what they need.

    Args:
      model: A layer from `tokens`, or from `(source, tokens)`, to logits `[B, L, V]`.
      n_positions: How many tokens will be fed at most, if that is known.
      source: The source `[B, S]`, if the model takes one.
      n_padding: `[B]`: how many of the first tokens of each row are padding. With it, the caches
        start empty and the model may be in any mode. Without it, the model is in 'predict' mode
        and goes on from its state.
      accelerate: Whether to compile the model.
    """

    def __init__(
        self,
        model: tl.Layer,
        n_positions: int | None,
        *,
        source: np.ndarray | None = None,
        n_padding: np.ndarray | None = None,
        accelerate: bool = True,
    ) -> None:
        model = _unwrapped(model)
        size = n_positions and power_of_two(max(n_positions, _SHORTEST_CACHE))
        if size and n_padding is not None:
            state = caches.state_with(model, caches.empty_caches(model, size, n_padding))
            # Each step overwrites the state, so it must hold none of the model's own arrays.
            self._state, self._room = jax.tree.map(np.array, state), math.inf
            self._read = _bound(_read_in_step_mode, model, accelerate, donate_argnums=1)
        else:
            self._state, self._room = _with_room(model, size)
            self._read = _bound(_read_next, model, accelerate)
        self._read_beams = _bound(_read_beams, model, accelerate)
        self._fixed = jax.device_put((source, model.weights, model.rng))
        self._n_fed = 0
        self._has_beams = False

    def feed(self, tokens: np.ndarray) -> np.ndarray:
        self._count(tokens.shape[1])
        logits, self._state = self._read(self._fixed, self._state, tokens)
        return np.asarray(logits)

    def feed_beams(self, parents: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """`[B, K], [B, K] -> [B, K, V]`: continues the beams `parents` with a token each."""
        self._count(1)
        if not self._has_beams:
            n_beams = tokens.shape[1]
            self._state = jax.tree.map(lambda leaf: np.stack([leaf] * n_beams), self._state)
            self._has_beams = True
        logits, self._state = self._read_beams(self._fixed, self._state, parents, tokens)
        return np.asarray(logits)

    def _count(self, n_tokens: int) -> None:
        self._n_fed += n_tokens
        _check_room(self._n_fed, self._room)


class UncachedDecoder:
    """A decoder that reads the whole sequence again for each token, padded on the right.

    Args:
      model: As for `CachedDecoder`, but not in 'predict' mode.
      is_shifted: Whether the model shifts its input, and so adds the first token itself.
      min_length: The least length to pad to.
      mode: The mode of the calls; by default the model's own.
    """

    def __init__(
        self,
        model: tl.Layer,
        is_shifted: bool,
        min_length: int,
        *,
        source: np.ndarray | None = None,
        n_padding: np.ndarray | int = 0,
        mode: str | None = None,
        accelerate: bool = True,
    ) -> None:
        model = _unwrapped(model)
        self._read = modes.bound(_bound(_read_whole, model, accelerate), mode)
        self._fixed, self._state = jax.device_put(((source, model.weights, model.rng), model.state))
        self._is_shifted, self._min_length, self._n_padding = is_shifted, min_length, n_padding
        self._room = caches.context_of(model)
        self._fed: list[np.ndarray] = []

    def feed(self, tokens: np.ndarray) -> np.ndarray:
        self._fed.append(tokens)
        fed = np.hstack(self._fed)
        lengths = np.full(len(fed), fed.shape[1]) - self._n_padding
        longest = int(lengths.max())
        _check_room(longest, self._room)
        width = padded_length(max(longest, self._min_length), self._room)
        padded = np.zeros((len(fed), width), np.int32)
        for target, row, n_tokens in zip(padded, fed, lengths - self._is_shifted, strict=True):
            target[:n_tokens] = row[len(row) - n_tokens :]
        return np.asarray(self._read(self._fixed, self._state, padded, lengths - 1)[0])


def power_of_two(at_least: int) -> int:
    """The smallest power of two that is not below `at_least`."""
    return 1 << (at_least - 1).bit_length()


def padded_length(length: int, limit: float) -> int:
    """`length` rounded up to a power of two, but not beyond `limit`."""
    return int(min(power_of_two(length), limit))


def _unwrapped(model: tl.Layer) -> tl.Layer:
    """Decoding compiles the model itself, for one device."""
    return _unwrapped(model.sublayer) if isinstance(model, tl.Accelerate) else model


def _with_room(model: tl.Layer, n_positions: int | None) -> tuple[Tree, float]:
    """The model's state with room for this many more positions, and how many fit."""
    found, room = caches.caches_in(model, model.state), caches.context_of(model)
    for index, layer in enumerate(caches.sequence_layers(model)):
        if layer.mode == "predict":
            found[index], n_free = layer.reserve(found[index], n_positions)
            room = min(room, n_free)
    return caches.state_with(model, found), room


def _check_room(length: int, room: float) -> None:
    if length > room:
        raise ValueError(
            f"Decoding has reached length {length}, but the model has room for {room} "
            "positions. Lower max_length, or build the model with a larger max_len."
        )


def _bound(read: Read, model: tl.Layer, accelerate: bool, **options: Any) -> Read:
    """`read` with `model` as its first argument, and compiled with `options` if asked."""
    bound = functools.partial(read, model)
    if not accelerate:
        return bound
    key = read, modes.fingerprint(model)
    return info_of(model).cache.setdefault(key, jax.jit(bound, **options))


def _logits(model: tl.Layer, fixed: Fixed, state: Tree, tokens: Array) -> tuple[jax.Array, Tree]:
    source, weights, rng = fixed
    inputs = tokens if source is None else (source, tokens)
    outputs, state = model.pure_fn(inputs, weights, state, rng)
    return as_items(outputs)[0], state


def _read_whole(
    model: tl.Layer, fixed: Fixed, state: Tree, tokens: Array, places: Array
) -> tuple[jax.Array, Tree]:
    logits, _ = _logits(model, fixed, state, tokens)
    return logits[jnp.arange(len(places)), places], ()


def _read_next(model: tl.Layer, fixed: Fixed, state: Tree, tokens: Array) -> tuple[jax.Array, Tree]:
    with products.is_decoding(True):
        logits, state = _logits(model, fixed, state, tokens)
    return logits[:, -1], state


def _read_in_step_mode(
    model: tl.Layer, fixed: Fixed, state: Tree, tokens: Array
) -> tuple[jax.Array, Tree]:
    with modes.called(modes.STEP), _head_on_last_position(model):
        return _read_next(model, fixed, state, tokens)


def _head_on_last_position(model: tl.Layer) -> contextlib.AbstractContextManager[None]:
    """Over a whole prompt, a model's last layer would cost as much as several blocks."""
    *body, head = model.sublayers if type(model).forward is tl.Serial.forward else [model]
    is_shared = any(head is layer for stage in body for layer in trees.walk(stage))
    if head.n_in != 1 or is_shared or caches.sequence_layers(head):
        return contextlib.nullcontext()
    return scopes.intercepting([head], lambda _, forward, x: forward(x[:, -1:]))


def _read_beams(
    model: tl.Layer, fixed: Fixed, state: Tree, parents: Array, tokens: Array
) -> tuple[jax.Array, Tree]:
    def one_beam(state: Tree, column: Array) -> tuple[jax.Array, Tree]:
        logits, state = _logits(model, fixed, state, column[:, None])
        return logits[:, -1], state

    state = jax.tree.map(lambda leaf: _of_parents(leaf, parents), state)
    return jax.vmap(one_beam, in_axes=(0, 1), out_axes=(1, 0))(state, tokens)


def _of_parents(leaf: Array, parents: Array) -> Array:
    """Reorders the beams of one state array `[K, B * rows, ...]`, for each example by itself."""
    batch_size, n_beams = parents.shape
    # An array without a batch axis is the same in all beams, so any order will do for it.
    if leaf.ndim < 2 or leaf.shape[1] % batch_size:
        return leaf
    by_example = jnp.reshape(leaf, (n_beams, batch_size, leaf.size // (n_beams * batch_size)))
    return by_example[parents.T, jnp.arange(batch_size)].reshape(leaf.shape)
