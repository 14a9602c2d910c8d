"""Random smooth curves: one for each coordinate of each joint, all drawn at once.

Every kind of coordinate is the same process under other `Limits`. So a mechanism of any size, with
any mixture of motion configs, compiles to one loop over knots.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

from trax_ring.motion.simulator.motion_config import MotionConfig, PerAxis, sigmoid_slope
from trax_ring.motion.simulator.random_pool import RandomPool

_N_TRIES = 6  # Draws of a knot; the last is kept even if it breaks a limit.
_DAMPING_RATIO = 0.7

Range = tuple[float, float]


class Limits(NamedTuple):
    """What a curve may do. Each field is a number or a range, or an array of those."""

    interval: Any
    speed: Any
    first: Any
    bins: Any
    cosine: Any
    bandwidth: Any
    rest_chance: Any
    rest_interval: Any
    change: Any = (0.0, math.inf)
    bounds: Any = (-math.inf, math.inf)
    reach: Any = math.inf
    # The chance of moving up is σ(-sigmoid_pull · value) - linear_pull · value.
    sigmoid_pull: Any = 0.0
    linear_pull: Any = 0.0


def limits(config: MotionConfig, kind: str, axis: int) -> Limits:
    """The limits of a coordinate of `kind`, which if it is a translation is along `axis`."""
    angular = kind not in ("slide", "cor")
    warped = getattr(config, f"randomized_interpolation_{'angle' if angular else 'position'}")
    bins = config.cdf_bins_min, config.cdf_bins_max or config.cdf_bins_min
    common = Limits(
        interval=(config.t_min, config.t_max),
        speed=(config.dang_min, config.dang_max),
        first=(config.ang0_min, config.ang0_max),
        bins=bins if warped else (1, 1),
        cosine=config.interpolation_method == "cosine",
        bandwidth=config.angle_bandwidth if angular else config.position_bandwidth,
        rest_chance=config.include_standstills_prob,
        rest_interval=(config.include_standstills_t_min, config.include_standstills_t_max),
    )

    def along(low: PerAxis, high: PerAxis) -> Range:
        return np.broadcast_to(low, 3)[axis], np.broadcast_to(high, 3)[axis]

    if kind == "slide":
        return common._replace(
            speed=(config.dpos_min, config.dpos_max),
            first=along(config.pos0_min, config.pos0_max),
            bounds=along(config.pos_min, config.pos_max),
        )
    if kind == "cor":
        return common._replace(
            interval=(config.cor_t_min, config.cor_t_max),
            speed=(config.cor_dpos_min, config.cor_dpos_max),
            first=along(config.cor_pos0_min, config.cor_pos0_max),
            bounds=along(config.cor_pos_min, config.cor_pos_max),
        )
    if kind == "ball":
        return common._replace(
            speed=(config.dang_min_free_spherical, config.dang_max_free_spherical),
            change=(config.delta_ang_min_free_spherical, config.delta_ang_max_free_spherical),
            reach=config.rom_halfsize,
        )
    hinge = common._replace(
        change=(config.delta_ang_min, config.delta_ang_max), reach=config.rom_halfsize
    )
    if kind == "wobble":
        hinge = hinge._replace(interval=sorted((config.t_min, 0.4)), speed=(config.dang_min, 5.0))
    if kind == "saddle" or not config.range_of_motion_hinge:
        return hinge
    method = config.range_of_motion_hinge_method
    return hinge._replace(
        bounds=(-math.pi, math.pi),
        sigmoid_pull=sigmoid_slope(method),
        linear_pull=(method == "uniform") / (2 * math.pi),
    )


class Schedule(NamedTuple):
    """`limits` with leading axes `[phases, curves]`, and the time at which each phase starts."""

    limits: Limits
    starts: Any


def n_draws(n_knots: int, max_bins: int) -> int:
    """The most random numbers that `draw` takes for each curve."""
    return (n_knots + 1) * (3 * _N_TRIES + 1 + max_bins + 1)


def draw(
    pool: RandomPool, schedule: Schedule, dt: Array, *, n_samples: int, n_knots: int, max_bins: int
) -> Array:
    """Curves `[curves, n_samples]`, `dt` seconds apart. `n_knots` must be enough to span them."""
    times, values, phases = _knots(pool, schedule, dt, n_knots)
    curves = jnp.arange(times.shape[1])

    # Each sample's interval is the count of knots up to it.
    marks = jnp.zeros((n_samples, len(curves)), jnp.int32)
    interval = jnp.cumsum(marks.at[times[1:], curves].set(1, mode="drop"), axis=0)
    start, end = times[interval, curves], times[interval + 1, curves]
    fraction = (jnp.arange(n_samples)[:, None] - start) / (end - start)
    if max_bins > 1:
        fraction = _warp(pool, fraction, interval, schedule.limits.bins[phases, curves], max_bins)
    cosine = schedule.limits.cosine[phases, curves][interval, curves]
    fraction = jnp.where(cosine, (1 - jnp.cos(jnp.pi * fraction)) / 2, fraction)
    before, after = values[interval, curves], values[interval + 1, curves]

    frequency = 2 * jnp.pi * schedule.limits.bandwidth[0]
    target = before + (after - before) * fraction
    return follow(target, frequency**2, 2 * _DAMPING_RATIO * frequency, dt).T


def follow(target: Array, stiffness: ArrayLike, damping: ArrayLike, dt: Array) -> Array:
    """The path of a unit mass on a damped spring whose other end moves along `target [T, ...]`.

    Implicit Euler steps keep it stable at any stiffness and sampling rate.
    """
    loss = 1 + dt * damping + dt**2 * stiffness

    def step(state: tuple[Array, Array], goal: Array) -> tuple[tuple[Array, Array], Array]:
        position, velocity = state
        velocity = (velocity + dt * stiffness * (goal - position)) / loss
        position = position + dt * velocity
        return (position, velocity), position

    return jax.lax.scan(step, (target[0], jnp.zeros_like(target[0])), target)[1]


def between(bounds: ArrayLike, fraction: ArrayLike) -> Array:
    """The value `fraction` of the way through the ranges `bounds [..., 2]`."""
    bounds = jnp.asarray(bounds)
    return bounds[..., 0] + (bounds[..., 1] - bounds[..., 0]) * fraction


def _knots(
    pool: RandomPool, schedule: Schedule, dt: Array, n_knots: int
) -> tuple[Array, Array, Array]:
    """Sample numbers and values `[n_knots + 1, curves]`, and the phase of each interval."""
    curves = jnp.arange(schedule.limits.first.shape[1])
    randoms = pool.uniform(n_knots + 1, 3 * _N_TRIES + 1, len(curves))
    first = between(schedule.limits.first[0], randoms[0, 0])

    def step(knot: tuple[Array, Array], uniform: Array) -> tuple[Any, Any]:
        time, value = knot
        phase = jnp.sum(time[:, None] * dt >= schedule.starts[1:], axis=1)
        now = jax.tree.map(lambda field: field[phase, curves], schedule.limits)
        duration, value = _next_knot(uniform, now, value, first)
        time = time + jnp.maximum(1, jnp.ceil(duration / dt)).astype(time.dtype)
        return (time, value), (time, value, phase)

    zero = jnp.zeros(len(curves), jnp.int32)
    times, values, phases = jax.lax.scan(step, (zero, first), randoms[1:])[1]
    return jnp.vstack([zero, times]), jnp.vstack([first, values]), phases


def _next_knot(uniform: Array, now: Limits, value: Array, first: Array) -> tuple[Array, Array]:
    """The time until the next knot and its value: the first of several tries within the limits."""
    for_duration, for_direction, for_size = jnp.split(uniform[1:], 3)
    duration = between(now.interval, for_duration)
    chance_up = jax.nn.sigmoid(-now.sigmoid_pull * value) - now.linear_pull * value
    signed = jnp.where(for_direction < chance_up, duration, -duration)
    ends = jnp.clip(
        value[:, None] + signed[..., None] * now.speed,
        jnp.maximum(now.bounds[:, 0], first - now.reach)[:, None],
        jnp.minimum(now.bounds[:, 1], first + now.reach)[:, None],
    )
    tries = between(ends, for_size)
    change = jnp.abs(tries - value)
    least = jnp.maximum(now.change[:, 0], now.speed[:, 0] * duration)
    allowed = ((least <= change) & (change <= now.change[:, 1])).at[-1].set(True)
    chosen = jnp.argmax(allowed, axis=0), jnp.arange(len(value))

    rests = uniform[0] < now.rest_chance
    rest = between(now.rest_interval, for_duration[0])
    return jnp.where(rests, rest, duration[chosen]), jnp.where(rests, value, tries[chosen])


def _warp(pool: RandomPool, fraction: Array, interval: Array, bins: Array, max_bins: int) -> Array:
    """Bends each interval's `fraction` by its own random, rising, piecewise-linear map."""
    curves = jnp.arange(fraction.shape[1])
    uniform = pool.uniform(*bins.shape[:2], max_bins + 1)
    n_bins = jnp.floor(between(bins + np.array([0, 1]), uniform[..., 0]))
    rises = jnp.where(jnp.arange(max_bins) < n_bins[..., None], uniform[..., 1:], 0)
    edges = rises @ np.triu(np.ones((max_bins, max_bins + 1), np.float32), 1)
    edges = edges / edges[..., -1:]

    position = fraction * n_bins[interval, curves]
    piece = position.astype(jnp.int32)
    low, high = edges[interval, curves, piece], edges[interval, curves, piece + 1]
    return low + (high - low) * (position - piece)
