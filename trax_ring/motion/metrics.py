"""RING's loss and metrics, as layers on `(output, target, weights)`.

Outputs and targets are `[B, T, N, 4]` in the network's conventions (`features.from_world`), and
weights are `[B, T, N]`. A joint's error is the angle between the two child→parent rotations. A
root's is the angle between the two verticals, since its heading cannot be observed.
"""

from collections.abc import Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from trax_ring import fastmath
from trax_ring import layers as tl
from trax_ring._config import configurable, factory
from trax_ring.models.ring import check_parents
from trax_ring.motion import quaternions

__all__ = ["AngleErrors", "AngleLoss", "MeanAngleError", "angle_metrics"]


@factory
def AngleErrors(parents: Sequence[int]) -> tl.Layer:
    """`output, target -> errors [B, T, N]`, in radians."""
    is_root = np.less(check_parents(parents), 0)

    def errors(output: Array, target: Array) -> Array:
        check_parents(parents, target.shape[-2])
        tilts = quaternions.tilt_between(*map(quaternions.conjugate, (output, target)))
        return jnp.where(is_root, tilts, quaternions.angle_between(output, target))

    return tl.Fn("AngleErrors", errors)


@factory
def AngleLoss(parents: Sequence[int], power: float = 2.0) -> tl.Layer:
    """The weighted mean of the errors in radians, each raised to `power`; the paper's is 2."""
    if power < 1:
        raise ValueError(f"AngleLoss: power={power} must be at least 1.")
    mean = tl.Fn("WeightedMean", lambda errors, weights: _weighted_mean(errors**power, weights))
    return tl.Serial(AngleErrors(parents), mean, name="AngleLoss")


@factory
def MeanAngleError(
    parents: Sequence[int], bodies: Sequence[int] | None = None, warm_up: int = 0
) -> tl.Layer:
    """The weighted mean error of `bodies` (default: all) in degrees, from sample `warm_up` on."""
    chosen = np.isin(range(len(parents)), range(len(parents)) if bodies is None else bodies)

    def mean(errors: Array, weights: Array) -> Array:
        n_samples = errors.shape[1]
        if warm_up >= n_samples:
            raise ValueError(f"warm_up={warm_up} leaves none of the {n_samples} samples to score.")
        counted = chosen & (np.arange(n_samples) >= warm_up)[:, None]
        return _weighted_mean(jnp.degrees(errors), weights, counted)

    return tl.Serial(AngleErrors(parents), tl.Fn("MeanDegrees", mean), name="MeanAngleError")


@configurable
def angle_metrics(
    parents: Sequence[int], names: Sequence[str] | None = None, warm_up: int = 0
) -> dict[str, tl.Layer]:
    """Heads for the trainer's `metrics`: "mae_deg" over all bodies, and "mae_deg/NAME" for each."""
    names = [f"body{i}" for i in range(len(parents))] if names is None else names
    if len(set(names)) != len(names) or len(names) != len(parents):
        raise ValueError(
            f"names={names} must be {len(parents)} different names, one for each body."
        )
    heads = {"mae_deg": None} | {f"mae_deg/{name}": [i] for i, name in enumerate(names)}
    return {head: MeanAngleError(parents, bodies, warm_up) for head, bodies in heads.items()}


def _weighted_mean(values: Array, weights: Array, counted: np.ndarray | bool = True) -> Array:
    if weights.ndim > values.ndim:  # The trainer's default weights are shaped like the targets.
        weights = weights[..., 0]
    weights = jnp.broadcast_to(weights * counted, values.shape)
    total = fastmath.mean_over_devices(jnp.sum(weights))
    return jnp.sum(values * weights) / jnp.where(total > 0, total, 1)
