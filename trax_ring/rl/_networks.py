"""The layers of an actor and a critic."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring import layers as tl
from trax_ring.core.factories import factory
from trax_ring.core.info import info_of
from trax_ring.layers.initializers import Initializer
from trax_ring.rl._spaces import Spaces, in_range
from trax_ring.shapes import Signature

Body = Callable[[], tl.Layer | list[tl.Layer]]

_WIDTH = 64
_RULED_OUT = -1e9
_LEAST_VARIANCE = 1e-12


class Standardize(tl.Layer):
    """`[B, ...]` less its mean and over its deviation, by all that it has seen in 'train' mode.

    The state is `(mean, variance, number of batches)`.

    Args:
      where: Which entries of an example to change; by default all.
      limit: The largest size of a changed entry.
    """

    def __init__(self, where: Any = True, limit: float = 10.0) -> None:
        super().__init__(mode="eval")  # so that calling a trained policy changes nothing
        info_of(self).state_is_learnt = True
        self._where, self._limit = where, limit

    def init_weights_and_state(self, input_signature: Signature) -> None:
        shape = input_signature.shape[1:]
        self.state = np.zeros(shape, np.float32), np.ones(shape, np.float32), np.float32(0)

    def forward(self, x: jax.Array) -> jax.Array:
        mean, variance, count = self.state
        if self.mode == "train":
            share, shift = 1 / (count + 1), x.mean(axis=0) - mean
            variance = (1 - share) * (variance + share * shift**2) + share * x.var(axis=0)
            mean = mean + share * shift
            self.state = mean, variance, count + 1
        scaled = (x - mean) * jax.lax.rsqrt(variance + _LEAST_VARIANCE)
        return jnp.where(self._where, scaled.clip(-self._limit, self._limit), x)


class Spread(tl.Layer):
    """`[B, N] -> [B, 2N]`: appends to a Gaussian's means its learnt inputs for the deviations."""

    def init_weights_and_state(self, input_signature: Signature) -> None:
        self.weights = np.zeros(input_signature.shape[-1], np.float32)

    def forward(self, means: jax.Array) -> jax.Array:
        return jnp.concatenate([means, jnp.broadcast_to(self.weights, means.shape)], axis=-1)


@factory
def Choices(counts: np.ndarray) -> tl.Layer:
    """Rules out the logits that only fill up the choices with fewer values than the largest."""
    is_value = (np.arange(counts.max()) < counts[:, None]).ravel()
    return tl.Fn("Choices", lambda logits: jnp.where(is_value, logits, _RULED_OUT))


@factory
def BestAction(low: np.ndarray, high: np.ndarray) -> tl.Layer:
    """From an actor's outputs to its likeliest action, in the environment's units."""
    if low.dtype == np.float64:
        low, high = -_float32_at_most(-low), _float32_at_most(high)

    def best(outputs: jax.Array) -> jax.Array:
        if low.dtype.kind == "f":
            return in_range(outputs[:, : low.size].reshape(-1, *low.shape), low, high)
        logits = outputs.reshape(-1, *low.shape, outputs.shape[1] // low.size)
        return in_range(logits.argmax(axis=-1), low, high)

    return tl.Fn("BestAction", best)


@factory
def ScaledNormal(gain: float) -> Initializer:
    """Normal weights of variance `gain² / inputs`. NumPy draws them if it can, for speed."""

    def initialize(shape: Sequence[int], rng: Any) -> Any:
        deviation = gain / math.sqrt(math.prod(shape[:-1]))
        if isinstance(rng, jax.core.Tracer):
            return deviation * jax.random.normal(rng, shape, jnp.float32)
        return deviation * np.random.default_rng(np.asarray(rng)).standard_normal(shape, np.float32)

    return initialize


def actor(spaces: Spaces, body: Body | None) -> tl.Layer:
    """From observations' features to the inputs of `spaces.distribution`."""
    actions = spaces.actions
    if actions.is_discrete:
        n_outputs, head = spaces.distribution.n_inputs, Choices(actions.counts)
    else:
        n_outputs, head = actions.low.size, Spread()
    return tl.Serial(_trunk(spaces, body), _dense(n_outputs, 0.01), head, name="actor")


def critic(spaces: Spaces, body: Body | None) -> tl.Layer:
    """From observations' features to their standardised values `[B, 1]`."""
    return tl.Serial(_trunk(spaces, body), _dense(1, 0.0), name="critic")


def deciding(network: tl.Layer, spaces: Spaces) -> tl.Layer:
    """An actor, followed by its likeliest action."""
    return tl.Serial(network, BestAction(spaces.actions.low, spaces.actions.high))


def _float32_at_most(bound: np.ndarray) -> np.ndarray:
    """Rounds down, since the nearest float32 may lie beyond the bound, as it does for 0.3."""
    with np.errstate(over="ignore"):
        nearest = bound.astype(np.float32)
    return np.where(nearest > bound, np.nextafter(nearest, np.float32(-np.inf)), nearest)


def _trunk(spaces: Spaces, body: Body | None) -> list[Any]:
    is_real = spaces.is_real
    scaling: Any = Standardize(True if is_real.all() else is_real) if is_real.any() else []
    if body is not None:
        return [scaling, body(), tl.Flatten()]
    # A one-hot code has few entries that are not zero, so each needs larger weights.
    n_active = sum(part.low.size for part in spaces.observations)
    first = _dense(_WIDTH, math.sqrt(len(is_real) / n_active))
    return [scaling, tl.Flatten(), first, tl.Tanh(), _dense(_WIDTH, 1.0), tl.Tanh()]


def _dense(n_units: int, gain: float) -> tl.Layer:
    return tl.Dense(n_units, ScaledNormal(gain), ScaledNormal(0.0))
