"""The network that guesses a thigh from the other sensors, with its loss and its metrics."""

import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from trax_ring import layers as tl
from trax_ring.core.factories import factory
from trax_ring.motion.human.thighs import frames
from trax_ring.motion.human.thighs.frames import BOUNDS, JUMBLED, KNEE, N_OUTPUTS
from trax_ring.support.config import configurable

LIVE, OFFLINE = range(2)

_LEAK = np.exp(-1 / (0.8 * frames.RATE))  # The integrals forget within 0.8 s.
_SCALES = np.array([1, 2, 2, 2, 0.7, 0.7, 0.7, 0.4, 0.4, 0.4], np.float32)
_IMPORTANCE = np.array([1, 0.3, 0.2], np.float32)
_COVERED = 0.95


@factory
def ThighNetwork(width: int = 96, mode: str = "train") -> tl.Layer:
    """`[B, 2 legs, K, 6, 10] -> [B, 2 legs, K, 2, 5]`: a live and an offline guess for each frame.

    The live head reads a memory of the past. The offline head also reads one of the future.
    """
    backwards = tl.Fn("Backwards", lambda x: x[:, ::-1])
    return tl.Serial(
        tl.Fn("LegsAsRows", lambda x: x.reshape(-1, *x.shape[2:])),
        tl.Branch(
            _Memory(width, mode, "past"), [backwards, _Memory(width, mode, "future"), backwards]
        ),
        tl.Branch(_Head(width, "live"), [tl.Concatenate(), _Head(width, "offline")]),
        tl.Fn(
            "RowsAsLegs", lambda a, b: jnp.stack([a, b], 2).reshape(-1, 2, a.shape[1], 2, N_OUTPUTS)
        ),
    )


def _Memory(width: int, mode: str, name: str) -> tl.Layer:
    """`[B, K, 6, 10] -> [B, K, 2 * width]`: each frame, and what is remembered up to it."""
    return tl.Serial(
        tl.Branch([], tl.Fn("AtRest", lambda x: jnp.zeros((len(x), frames.N_SENSORS, 6)))),
        tl.Scan(tl.Fn("Integrate", _integrated, n_out=2), axis=1, mode=mode),
        tl.Select([0], n_in=2),
        tl.Fn("Compress", lambda x: jnp.arcsinh(x).reshape(*x.shape[:2], -1)),
        tl.Dense(width),
        tl.Swish(),
        tl.Branch([], tl.GRU(width, mode=mode)),
        tl.Concatenate(),
        name=name,
    )


def _integrated(frame: Array, integrals: Array) -> tuple[Array, Array]:
    """Adds each sensor's recent velocity and way to its features."""
    velocity, way = jnp.split(_LEAK * frame[..., :1] * integrals, 2, -1)
    velocity += frame[..., frames.ACCELERATION] / frames.RATE
    way += velocity / frames.RATE
    widened = jnp.concatenate([frame * _SCALES, 2 * velocity, 6 * way], -1)
    return widened, jnp.concatenate([velocity, way], -1)


def _Head(width: int, name: str) -> tl.Layer:
    hidden = [[tl.Dense(width), tl.Swish()] for _ in range(2)]
    return tl.Serial(hidden, tl.Dense(N_OUTPUTS), name=name)


@factory
def ThighLoss() -> tl.Layer:
    """Absolute errors, which teach the medians, their bounds' quantile loss, and a log loss."""

    def total(outputs: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
        errors = _errors(outputs, targets)
        excess = lax.stop_gradient(errors) - jnp.exp(outputs[..., BOUNDS])
        errors += 2 * jnp.maximum(_COVERED * excess, (_COVERED - 1) * excess)
        surprise = optax.sigmoid_binary_cross_entropy(outputs[..., JUMBLED], targets[..., JUMBLED:])
        losses = jnp.concatenate([errors, surprise[..., None]], -1)
        return (losses.mean(-2) * weights * _IMPORTANCE).sum(), weights[..., JUMBLED].sum()

    return tl.Metric("ThighLoss", total, n_in=3, higher_is_better=False)


@configurable
def thigh_metrics() -> dict[str, tl.Layer]:
    """For each head, the knee's mean error in degrees and the share of errors within the bound."""

    def metric(head: int, is_share: bool) -> tl.Layer:
        def total(outputs: Array, targets: Array, weights: Array) -> tuple[Array, Array]:
            error, counts = _errors(outputs, targets)[..., head, KNEE], weights[..., KNEE]
            is_within = error < jnp.exp(outputs[..., head, BOUNDS.start])
            return (counts * (is_within if is_share else jnp.degrees(error))).sum(), counts.sum()

        return tl.Metric("Knee", total, n_in=3, higher_is_better=is_share)

    return {
        f"{what}/{name}": metric(head, what == "covered")
        for what in ("knee_deg", "covered")
        for name, head in (("live", LIVE), ("offline", OFFLINE))
    }


def _errors(outputs: Array, targets: Array) -> Array:
    return jnp.abs(outputs[..., :JUMBLED] - targets[..., None, :JUMBLED])
