"""RING's loss and metrics, as layers on `(output, target, weights)`.

Outputs and targets are `[B, T, N, 4]` in the network's conventions (`features.from_world`), and
weights are `[B, T, N]`. A joint's error is the angle between the two child→parent rotations. A
root's is the angle between the two verticals, since its heading cannot be observed. A
target of weight zero may hold anything; any other must be a rotation.
"""

from collections.abc import Callable, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array

from trax_ring import layers as tl
from trax_ring.core.factories import factory
from trax_ring.layers import totals
from trax_ring.models.ring import check_parents
from trax_ring.motion import quaternions
from trax_ring.support.checks import check_counts
from trax_ring.support.config import configurable

__all__ = ["AngleErrors", "AngleLoss", "MeanAngleError", "angle_metrics"]


@factory
def AngleErrors(parents: Sequence[int]) -> tl.Layer:
    """`output, target -> errors [B, T, N]`, in radians."""
    parents = check_parents(parents)
    return tl.Fn("AngleErrors", lambda output, target: _errors(parents, output, target))


@factory
def AngleLoss(parents: Sequence[int], power: float = 2.0) -> tl.Layer:
    """The weighted mean of the errors in radians, each raised to `power`; the paper's is 2."""
    if power < 1:
        raise ValueError(f"AngleLoss: power={power} must be at least 1.")
    return _mean("AngleLoss", parents, lambda errors, weights: (errors**power, weights))


@factory
def MeanAngleError(
    parents: Sequence[int], bodies: Sequence[int] | None = None, warm_up: int = 0
) -> tl.Layer:
    """The weighted mean error of `bodies` (default: all) in degrees, from sample `warm_up` on."""
    check_counts(0, warm_up=warm_up)
    if bodies is not None and not (len(bodies) and set(bodies) <= set(range(len(parents)))):
        raise ValueError(f"bodies={bodies} must be some of 0 to {len(parents) - 1}.")
    chosen = np.isin(range(len(parents)), range(len(parents)) if bodies is None else bodies)

    def in_degrees(errors: Array, weights: Array) -> tuple[Array, Array]:
        n_samples = errors.shape[1]
        if warm_up >= n_samples:
            raise ValueError(f"warm_up={warm_up} leaves none of the {n_samples} samples to score.")
        counted = chosen & (np.arange(n_samples) >= warm_up)[:, None]
        return jnp.degrees(errors), weights * counted

    return _mean("MeanAngleError", parents, in_degrees)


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


def _errors(parents: Sequence[int], output: Array, target: Array) -> Array:
    if output.shape != target.shape:
        raise ValueError(f"Outputs {output.shape} and targets {target.shape} must have one shape.")
    check_parents(parents, target.shape[-2])
    length = jnp.linalg.norm(target, axis=-1)
    complaint = "A target has length {}, so it is no rotation. Give it a weight of zero."
    flags = totals.nan_unless(jnp.isfinite(length) & (length > 0), length, complaint)
    tilts = quaternions.tilt_between(*map(quaternions.conjugate, (output, target)))
    return flags + jnp.where(np.less(parents, 0), tilts, quaternions.angle_between(output, target))


def _mean(
    name: str, parents: Sequence[int], score: Callable[[Array, Array], tuple[Array, Array]]
) -> tl.Layer:
    """The weighted mean of `score(errors, weights) -> values, weights`."""
    parents = check_parents(parents)

    def each(output: Array, target: Array, weights: Array) -> tuple[Array, Array]:
        if jnp.shape(weights) == target.shape:  # as the trainer's default weights are
            weights = weights[..., 0]
        weights = totals.fitted_weights(weights, target.shape[:-1])
        target = jnp.where(weights[..., None] == 0, quaternions.identity(), target)
        return score(_errors(parents, output, target), weights)

    mean = tl.WeightedMean(higher_is_better=False)
    return tl.Serial(tl.Fn("AngleErrors", each, n_out=2), mean, name=name)
