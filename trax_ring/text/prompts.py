"""From a batch of prompts of any lengths to the decoder that continues them."""

from collections.abc import Sequence

import numpy as np

from trax_ring import layers as tl
from trax_ring.core import modes, trees
from trax_ring.core.info import weight_names
from trax_ring.layers.caches import context_of, sequence_layers, shifts_input
from trax_ring.text.decoder import CachedDecoder, Decoder, UncachedDecoder, padded_length

Prompts = Sequence[Sequence[int]]

_NARROWEST, _SMALLEST_CACHE = 16, 128


def decoder_for(model: tl.Layer, prompts: Prompts, n_new: int) -> tuple[Decoder, np.ndarray]:
    """The fastest decoder that is right for this model, and the prompts padded on the left."""
    _check(model, prompts, n_new)
    is_shifted = shifts_input(model)
    rows = [[0, *prompt] if is_shifted else list(prompt) for prompt in prompts]
    longest = max(map(len, rows))
    width = max(padded_length(max(longest, _NARROWEST), context_of(model)), longest)
    n_padding = np.array([width - len(row) for row in rows], np.int32)
    padded = np.array([[0] * (width - len(row)) + row for row in rows], np.int32)
    layers = sequence_layers(model)
    # If no layer declares that it reads earlier tokens, one does so without a cache.
    has_caches = any(layer.reads == "earlier" for layer in layers)
    if has_caches and all(layer.skips_padding for layer in layers):
        n_positions = max(2 * width, width + n_new, _SMALLEST_CACHE)
        return CachedDecoder(model, n_positions, n_padding=n_padding), padded
    if modes.parts_in_predict_mode(model):
        raise ValueError("Build this model with mode='eval': it will be given whole sequences.")
    return UncachedDecoder(model, is_shifted, _NARROWEST, n_padding=n_padding, mode="eval"), padded


def _check(model: tl.Layer, prompts: Prompts, n_new: int) -> None:
    if model.n_in != 1 or any(layer.reads == "all" for layer in sequence_layers(model)):
        raise ValueError(
            "Only a causal language model can continue a text, and this one takes a source or sees "
            "later tokens, as BERT does. For a translator, use decoding.autoregressive_sample."
        )
    if any(trees.awaits_init(layer) and weight_names(layer) for layer in trees.walk(model)):
        raise ValueError("The model has layers without weights. Load it, or train it first.")
    if not (all(map(len, prompts)) or shifts_input(model)):
        raise ValueError("This model needs a prompt of at least one token.")
    longest, room = max(map(len, prompts)), context_of(model)
    if longest + n_new > room:
        advice = f"Lower max_tokens to {room - longest}" if longest < room else "Shorten the prompt"
        raise ValueError(
            f"A prompt of {longest} tokens and {n_new} new ones do not fit the model's context of "
            f"{room}. {advice}."
        )
