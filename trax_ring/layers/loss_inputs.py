"""What a loss declares that it takes, and checking that a model gives it that."""

import enum
import itertools
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp

from trax_ring import shapes
from trax_ring.core.info import note_of
from trax_ring.core.layer import Layer
from trax_ring.core.stack import as_items, as_values
from trax_ring.core.trees import has_weights
from trax_ring.layers.combinators import Serial
from trax_ring.support.types import Fields

_LARGE_LOGIT = 20.0


class Takes(enum.StrEnum):
    """What the first input of a loss means."""

    LOGITS = "logits"
    LOG_PROBABILITIES = "log-probabilities"
    BINARY_LOGITS = "binary logits"
    PROBABILITIES = "probabilities"
    NUMBERS = "numbers"


class LossInput(NamedTuple):
    """What a loss takes, once the model's outputs have gone through the layers `before`."""

    takes: Takes | None
    before: list[Layer]


def loss_input(loss: Layer) -> LossInput:
    """What the first part of `loss` that declares anything takes."""
    parts = in_series(loss)
    found = (LossInput(note_of(part, Takes), parts[:i]) for i, part in enumerate(parts))
    return next((each for each in found if each.takes), LossInput(None, []))


def in_series(layer: Layer) -> list[Layer]:
    """The layers that `layer` runs one after the other, through any depth of `Serial`."""
    if type(layer).forward is not Serial.forward:
        return [layer]
    return [part for sublayer in layer.sublayers for part in in_series(sublayer)]


def refuse_probabilities(model: Layer, loss: Layer, batch: Fields) -> None:
    """Refuses a model that gives probabilities to a loss of logits, since it trains badly.

    Small logits look like probabilities. So large values are sent through the layers that follow
    the last weights, and only probabilities stay between 0 and 1.
    """
    (takes, before), parts = loss_input(loss), in_series(model)
    if takes not in (Takes.LOGITS, Takes.BINARY_LOGITS) or model.n_out != 1:
        return
    tail = list(itertools.takewhile(_is_plain_function, reversed(parts)))[::-1]
    has_function = tail or any(map(_is_plain_function, before))
    if not has_function or len(tail) == len(parts) or any(map(has_weights, before)):
        return
    inputs = shapes.signature(as_values(batch[: model.n_in]))
    hidden = Serial(parts[: len(parts) - len(tail)]).output_signature(inputs)
    if not isinstance(hidden, shapes.ShapeDtype):
        return

    def are_probabilities(rest: Fields) -> jax.Array:
        wave = _LARGE_LOGIT * jnp.cos(2.5 * jnp.arange(math.prod(hidden.shape), dtype=float))
        probe = Serial(tail, before)
        stack = wave.reshape(hidden.shape).astype(hidden.dtype), *rest
        outputs, _ = probe.pure_fn(stack, probe.weights, probe.state, None, mode="eval")
        values = as_items(outputs)[0]
        return (values.min() >= 0) & (values.max() <= 1) & (values.min() < values.max())

    if jax.jit(are_probabilities)(batch[model.n_in :]):
        raise ValueError(
            f"{loss.name} takes logits, but the model gives probabilities. Leave out its last "
            "Softmax or Sigmoid. For a single probability, there is also BinaryCrossEntropyLoss."
        )


def _is_plain_function(layer: Layer) -> bool:
    return (layer.n_in, layer.n_out) == (1, 1) and not has_weights(layer)
