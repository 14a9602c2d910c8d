"""A sequence model, stepped through a sequence on a copy of its state."""

import math
import weakref
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import layers as tl
from trax_ring.core import products, scopes
from trax_ring.core.stack import as_items
from trax_ring.layers.positions import Counting, Shift, shifts_input
from trax_ring.support.recipes import recipe_of

_SHORTEST_CACHE = 32


class _Steps(NamedTuple):
    """The pure functions that decoding calls for each token."""

    read: Callable[..., Any]
    read_beams: Callable[..., Any]


# Compiled once for each model, and dropped with it.
_compiled_steps: weakref.WeakKeyDictionary[tl.Layer, _Steps] = weakref.WeakKeyDictionary()


class Decoder:
    """Feeds tokens to a model and returns its scores for the next one. The model is not changed.

    Args:
      model: A layer from `tokens`, or from `(source, tokens)`, to logits `[B, L, V]`.
      source: The source `[B, S]` if the model takes one.
      n_positions: How many tokens will be fed at most, if known. It sizes the attention caches.
      accelerate: Whether to compile the model.
      is_cached: Whether the model is in 'predict' mode, and so remembers what it was fed.
    """

    def __init__(
        self,
        model: tl.Layer,
        source: np.ndarray | None,
        n_positions: int | None,
        accelerate: bool,
        is_cached: bool = True,
    ) -> None:
        while isinstance(model, tl.Accelerate):
            model = model.sublayer
        _check_mode(model, is_cached)
        if accelerate and model not in _compiled_steps:
            unowned = cast(tl.Layer, weakref.proxy(model))
            _compiled_steps[model] = _Steps(*map(jax.jit, _steps(unowned)))
        self._model = model
        self._steps = _compiled_steps[model] if accelerate else _steps(model)
        self._fixed = jax.device_put((source, model.weights, model.rng))
        self._n_fed = 0
        self._has_beams = False
        with scopes.opened():
            self._room = _make_room(model, n_positions)
            self._state = model.state

    def feed(self, tokens: np.ndarray) -> np.ndarray:
        """`[B, L] -> [B, V]`: continues the sequence with `tokens`."""
        self._count(tokens.shape[1])
        logits, self._state = self._steps.read(*self._fixed, self._state, tokens, -1)
        return np.asarray(logits)

    def feed_beams(self, parents: np.ndarray, tokens: np.ndarray) -> np.ndarray:
        """`[B, K], [B, K] -> [B, K, V]`: continues the beams `parents` with a token each."""
        self._count(1)
        if not self._has_beams:
            n_beams = tokens.shape[1]
            self._state = jax.tree.map(lambda leaf: np.stack([leaf] * n_beams), self._state)
            self._has_beams = True
        logits, self._state = self._steps.read_beams(*self._fixed, self._state, parents, tokens)
        return np.asarray(logits)

    def read_whole(self, prefix: np.ndarray, min_length: int) -> np.ndarray:
        """`[B, L] -> [B, V]` for a model that shifts its input right and remembers nothing."""
        length = prefix.shape[1]
        self._check_room(length + 1)
        width = int(min(_power_of_two(max(min_length, length + 1)), self._room))
        padded = np.pad(prefix, [(0, 0), (0, width - length)])
        return np.asarray(self._steps.read(*self._fixed, self._state, padded, length)[0])

    def _count(self, n_tokens: int) -> None:
        self._n_fed += n_tokens
        self._check_room(self._n_fed)

    def _check_room(self, length: int) -> None:
        if length > self._room:
            raise ValueError(
                f"Decoding has reached length {length}, but the model has room for {self._room} "
                "positions. Lower max_length, or build the model with a larger max_len."
            )


def _steps(model: tl.Layer) -> _Steps:
    def read(
        source: Any,
        weights: Any,
        rng: Any,
        state: Any,
        tokens: Any,
        position: Any,
        is_alone: bool = True,
    ) -> Any:
        inputs = tokens if source is None else (source, tokens)
        with products.is_decoding(is_alone):
            outputs, state = model.pure_fn(inputs, weights, state, rng)
        return as_items(outputs)[0][:, position], state

    def read_beams(source: Any, weights: Any, rng: Any, state: Any, parents: Any, last: Any) -> Any:
        def one_beam(state: Any, tokens: Any) -> Any:
            return read(source, weights, rng, state, tokens[:, None], -1, is_alone=False)

        state = jax.tree.map(lambda leaf: _of_parents(leaf, parents), state)
        return jax.vmap(one_beam, in_axes=(0, 1), out_axes=(1, 0))(state, last)

    return _Steps(read, read_beams)


def _of_parents(leaf: Any, parents: Any) -> jax.Array:
    """Reorders the beams of one state array `[K, B * rows, ...]`, for each example by itself."""
    batch_size, n_beams = parents.shape
    # An array without a batch axis is the same in all beams, so any order will do for it.
    if leaf.ndim < 2 or leaf.shape[1] % batch_size:
        return leaf
    by_example = jnp.reshape(leaf, (n_beams, batch_size, leaf.size // (n_beams * batch_size)))
    return by_example[parents.T, jnp.arange(batch_size)].reshape(leaf.shape)


def _stepped_layers(layer: tl.Layer) -> Iterator[tl.Layer]:
    """The layers that run for each token, which leaves out a cached encoder."""
    if not isinstance(layer, tl.Cache):
        yield layer
        for sublayer in layer.sublayers:
            yield from _stepped_layers(sublayer)


def _check_mode(model: tl.Layer, is_cached: bool) -> None:
    layers = list(_stepped_layers(model))
    modes = {x._mode for x in layers if isinstance(x, Shift | tl.DotProductCausalAttention)}
    is_like_gpt = any(r and r.builder is tl.GroupedQueryAttention for r in map(recipe_of, layers))
    if is_like_gpt and not shifts_input(model) and not (is_cached and "predict" in modes):
        raise ValueError(
            "Sample from this model with text.generate, or build it in 'predict' mode."
        )
    if is_cached and modes and "predict" not in modes:
        raise ValueError(
            f"The model is in {modes.pop()!r} mode, so it would forget each token. Build it with "
            "mode='predict', or sample from an 'eval' model with eval_mode=True."
        )
    if not is_cached and "predict" in modes:
        raise ValueError("eval_mode needs a model built with mode='eval', not 'predict'.")


def _make_room(model: tl.Layer, n_positions: int | None) -> float:
    """Sizes the attention caches, and returns how many more positions the model can take."""
    # Rounding up lets calls of similar length share one compilation.
    size = n_positions and _power_of_two(max(n_positions, _SHORTEST_CACHE))
    room = math.inf
    for layer in _stepped_layers(model):
        if not isinstance(layer, Counting | tl.DotProductCausalAttention):
            continue
        is_cached = layer._mode == "predict"
        if is_cached and not jax.tree.leaves(layer.state):
            raise ValueError(
                "The model has no 'predict' state yet. Call init(signature) before assigning "
                "weights, or init_from_file(path, weights_only=True)."
            )
        if isinstance(layer, Counting):
            room = min(room, layer._max_len - (int(layer.state) if is_cached else 0))
        elif is_cached:
            room = min(room, layer._make_room(size))
    return room


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
