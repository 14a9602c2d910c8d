"""The simulator: joint curves, then kinematics, then sensors."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trax_ring.core.products import full_precision
from trax_ring.motion.simulator import curves
from trax_ring.motion.simulator.mechanism import JOINTS, Mechanism, coordinates, move
from trax_ring.motion.simulator.motion_config import MotionConfig, as_config
from trax_ring.motion.simulator.paths import during, stacked
from trax_ring.motion.simulator.random_pool import RandomPool
from trax_ring.motion.simulator.sensors import MARGIN, Sensors, measure, mount
from trax_ring.support.checks import check_counts
from trax_ring.support.config import configurable

_DRAWS_PER_BODY = 64  # Enough for its geometry, mount and biases; noise takes six a sample.


class Simulation(NamedTuple):
    """A simulated recording of N bodies over T samples, with its truth.

    Attributes:
      acc: `[T, N, 3]` specific force in m/s², 9.81 upward at rest; NaN for a body without an IMU.
      gyr: `[T, N, 3]` angular velocity in rad/s, likewise.
      rate: Samples per second.
      joint_axes: `[N, 3]` unit hinge axes, of either sign, in the child's frame; zeros if unknown.
      quaternions: `[T, N, 4]` true orientations: wxyz, body→world, z up.
      positions: `[T, N, 3]` true places of the IMUs' mounts, in metres.
    """

    acc: Array
    gyr: Array
    rate: Array
    joint_axes: Array
    quaternions: Array
    positions: Array


@configurable
class Simulator:
    """A pure function from a random key to a `Simulation`; use it under `jit` and `vmap` at will.

    Args:
      mechanism: The bodies and joints; by default two segments and a hinge.
      motion: A `MotionConfig`, a name from `PRESETS`, or a list of those to draw one from.
      sensors: The IMUs; by default rigid, on every body.
      rates: The sampling rate in Hz, or a list to draw one from.
      n_samples: The length of a sequence; by default the config's `T` at the lowest rate.

    Attributes:
      parents: The mechanism's parent array.
      rates: The sampling rates as an array.
    """

    def __init__(
        self,
        mechanism: Mechanism | None = None,
        motion: MotionConfig | str | Sequence[MotionConfig | str] = "standard",
        sensors: Sensors | None = None,
        rates: float | Sequence[float] = 100.0,
        n_samples: int | None = None,
    ) -> None:
        self._mechanism = mechanism or Mechanism()
        self._sensors = sensors or Sensors()
        self.parents = tuple(self._mechanism.parents)
        listed = [motion] if isinstance(motion, MotionConfig | str) else motion
        configs = [as_config(config) for config in listed]
        if not configs:
            raise ValueError("motion is empty: name at least one preset or MotionConfig.")
        if not coordinates(self._mechanism):
            raise ValueError("Every joint of the mechanism is frozen: let at least one move.")
        self.rates = np.atleast_1d(np.asarray(rates, np.float32))
        if not (self.rates.size and np.all((self.rates > 0) & np.isfinite(self.rates))):
            raise ValueError(f"rates={rates} must be one or more positive numbers, in Hz.")
        slowest = float(self.rates.min())
        if n_samples is None:
            n_samples = round(slowest * max(config.T for config in configs))
        check_counts(n_samples=n_samples)

        self._schedules = _schedules(self._mechanism, configs)
        limits = self._schedules.limits
        n_drawn = n_samples + 2 * MARGIN
        briefest = min(limits.interval.min(), limits.rest_interval.min())
        n_knots = min(n_drawn, math.ceil(n_drawn / slowest / briefest) + 1)
        max_bins = int(limits.bins.max())
        self._sizes = {"n_samples": n_drawn, "n_knots": n_knots, "max_bins": max_bins}
        self._n_draws = limits.bins.shape[2] * curves.n_draws(n_knots, max_bins)
        self._n_draws += len(self.parents) * (6 * n_samples + _DRAWS_PER_BODY)
        self._compiled = jax.jit(self._simulate)

    def __call__(self, key: Array) -> Simulation:
        """The sequence that belongs to `key`."""
        return self._compiled(key)

    @full_precision()
    def _simulate(self, key: Array) -> Simulation:
        pool = RandomPool(key, self._n_draws)
        counts = np.array([len(self.rates), len(self._schedules.starts)])
        rate_index, config_index = (pool.uniform(2) * counts).astype(int)
        rate = jnp.asarray(self.rates)[rate_index]
        schedule = jax.tree.map(lambda field: jnp.asarray(field)[config_index], self._schedules)

        drawn = curves.draw(pool, schedule, 1 / rate, **self._sizes)
        bodies, axes = move(pool, self._mechanism, drawn)
        imus, axes = mount(pool, self._sensors, bodies, axes)
        acc, gyr = measure(pool, self._sensors, imus, 1 / rate)
        return Simulation(acc, gyr, rate, axes, *map(stacked, during(imus, MARGIN, -MARGIN)))


def _schedules(mechanism: Mechanism, configs: list[MotionConfig]) -> curves.Schedule:
    """As arrays: limits `[configs, phases, curves, ...]`, starts `[configs, phases]`."""
    n_phases = 1 + max(len(config.changes) for config in configs)
    table, starts = [], []
    for config in configs:
        phases: list[tuple[float, Any]] = [(0.0, config), *config.changes]
        phases += [(math.inf, config)] * (n_phases - len(phases))
        starts.append([start for start, _ in phases])
        table.append(_stack([_limits(mechanism, as_config(phase)) for _, phase in phases]))
    return curves.Schedule(_stack(table), np.array(starts, np.float32))


def _limits(mechanism: Mechanism, config: MotionConfig) -> curves.Limits:
    """The limits of all curves under one config."""
    overwrites = config.joint_type_specific_overwrites or {}
    if unknown := set(overwrites) - set(JOINTS):
        raise ValueError(f"joint_type_specific_overwrites names no kind of joint: {unknown}.")
    by_joint = {joint: dataclasses.replace(config, **overwrites.get(joint, {})) for joint in JOINTS}
    return _stack(
        [
            curves.limits(by_joint[mechanism.joint_names[body]], kind, slot % 3)
            for body, (kind, slot, _) in coordinates(mechanism)
        ]
    )


def _stack(rows: list[curves.Limits]) -> curves.Limits:
    return curves.Limits(*(np.array(field, np.float32) for field in zip(*rows, strict=True)))
