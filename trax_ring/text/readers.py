"""Running a language model along a batch of prompts of any lengths, whatever its mode.

Lengths are rounded up to powers of two, so that few programs are compiled. A model keeps them.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import layers as tl
from trax_ring.core import modes, products, running, scopes, trees
from trax_ring.core.info import info_of, weight_names
from trax_ring.layers.positions import Counting, shifts_input
from trax_ring.support.types import Array, Tree

Prompts = Sequence[Sequence[int]]

_NARROWEST, _SMALLEST_CACHE = 16, 128
_KEY = np.zeros(2, np.uint32)
_BY_POSITION = tl.Named, tl.Dense, tl.LoRA, tl.Unembedding, tl.Embedding


class Reader:
    """Gives the logits `[B, V]` of the next token. This kind reads all tokens again each time.

    Args:
      model: A causal layer from tokens `[B, L]` to logits `[B, L, V]`. It is not changed.
      prompts: The tokens so far.
      n_new: How many tokens will be chosen at most.
    """

    def __init__(self, model: tl.Layer, prompts: Prompts, n_new: int) -> None:
        self._model, self._rows = model, [list(prompt) for prompt in prompts]

    def first(self) -> np.ndarray:
        """The logits after the prompts."""
        # A model that shifts its input predicts a token at that token's own position.
        places = np.array([len(row) for row in self._rows]) - (not shifts_input(self._model))
        tokens = np.zeros((len(places), _width(places.max() + 1, self._model)), np.int32)
        for padded, row in zip(tokens, self._rows, strict=True):
            padded[: len(row)] = row
        read = _compiled(self._model, _read_whole)
        return np.asarray(read(self._model.weights, self._model.state, tokens, places))

    def next(self, tokens: np.ndarray) -> np.ndarray:
        """The logits after one more token in each row."""
        for row, token in zip(self._rows, tokens, strict=True):
            row.append(token)
        return self.first()


class CachingReader(Reader):
    """Reads the prompts in one pass, padded on the left, and then each token once."""

    def __init__(self, model: tl.Layer, prompts: Prompts, n_new: int) -> None:
        rows = [[0] * shifts_input(model) + list(prompt) for prompt in prompts]
        width = _width(max(map(len, rows)), model)
        n_padding = np.array([width - len(row) for row in rows], np.int32)
        self._prompts = np.array([[0] * (width - len(row)) + row for row in rows], np.int32)
        self._step = _compiled(model, _read_on, donate_argnums=1)
        self._weights = jax.device_put(model.weights)
        size = _power_of_two(max(2 * width, width + n_new, _SMALLEST_CACHE))
        with scopes.opened():
            for layer in trees.walk(model):
                if isinstance(layer, Counting | tl.DotProductCausalAttention):
                    layer._begin(n_padding, size)
            self._state = jax.tree.map(np.array, model.state)  # a copy, as each step uses it up

    def first(self) -> np.ndarray:
        return self._feed(self._prompts)

    def next(self, tokens: np.ndarray) -> np.ndarray:
        return self._feed(tokens[:, None])

    def _feed(self, tokens: np.ndarray) -> np.ndarray:
        logits, self._state = self._step(self._weights, self._state, tokens)
        return np.asarray(logits)


def reader_for(model: tl.Layer, prompts: Prompts, n_new: int) -> Reader:
    """The fastest reader that is right for this model. Refuses what it cannot continue."""
    layers = list(trees.walk(model))
    if model.n_in != 1 or any(isinstance(layer, tl.PureAttention) for layer in layers):
        raise ValueError(
            "Only a causal language model can continue a text, and this one takes a source or sees "
            "later tokens, as BERT does. For a translator, use decoding.autoregressive_sample."
        )
    if any(trees.awaits_init(layer) and weight_names(layer) for layer in layers):
        raise ValueError("The model has layers without weights. Load it, or train it first.")
    longest, room = max(map(len, prompts)), context_of(model)
    if longest + n_new > room:
        advice = f"Lower max_tokens to {room - longest}" if longest < room else "Shorten the prompt"
        raise ValueError(
            f"A prompt of {longest} tokens and {n_new} new ones do not fit the model's context of "
            f"{room}. {advice}."
        )
    attends = any(isinstance(layer, tl.DotProductCausalAttention) for layer in layers)
    # These would take padding on the left for a part of the text.
    recurs = any(info_of(layer).looks_back or isinstance(layer, tl.Scan) for layer in layers)
    if recurs and modes.parts_in_predict_mode(model):
        raise ValueError("Build this model with mode='eval': it will be given whole sequences.")
    return (CachingReader if attends and not recurs else Reader)(model, prompts, n_new)


def context_of(model: tl.Layer) -> float:
    """The longest sequence that the model takes."""
    limits = (layer._max_len for layer in trees.walk(model) if isinstance(layer, Counting))
    return min(limits, default=math.inf)


def _compiled(model: tl.Layer, function: Callable[..., Any], **options: Any) -> Callable[..., Any]:
    if function not in info_of(model).cache:
        info_of(model).cache[function] = jax.jit(functools.partial(function, model), **options)
    return info_of(model).cache[function]


def _read_whole(model: tl.Layer, weights: Tree, state: Tree, tokens: Array, places: Array) -> Array:
    logits, _ = model.pure_fn(tokens, weights, state, _KEY, mode="eval")
    return logits[jnp.arange(len(places)), places]


def _read_on(model: tl.Layer, weights: Tree, state: Tree, tokens: Array) -> tuple[Array, Tree]:
    last = tl.Fn("LastPosition", lambda x: x[:, -1:])
    stages = [model, last]
    # Over a whole prompt, the head would cost as much as several blocks.
    if type(model).forward is tl.Serial.forward:
        *body, head = model.sublayers
        if all(isinstance(layer, _BY_POSITION) for layer in trees.walk(head)):
            stages = [*body, last, head]
    with scopes.opened(), modes.called(modes.STEP), products.is_decoding(True):
        model.weights, model.state = weights, state
        return running.run(tl.Serial(stages), tokens, _KEY)[:, 0], model.state


def _width(length: int, model: tl.Layer) -> int:
    return int(min(_power_of_two(max(int(length), _NARROWEST)), context_of(model)))


def _power_of_two(at_least: int) -> int:
    return 1 << (at_least - 1).bit_length()
