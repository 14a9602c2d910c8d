"""IMUs on moving bodies: where they sit, how loosely, and what they get wrong."""

import dataclasses
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from trax_ring.motion import quaternions
from trax_ring.motion.simulator.curves import Range, between, follow
from trax_ring.motion.simulator.mechanism import Poses, per_body
from trax_ring.motion.simulator.paths import Rotation, Vector, during, stacked, stored
from trax_ring.motion.simulator.random_pool import RandomPool
from trax_ring.support.config import configurable

# Samples lost at each end: one to find the forces on the mount, one to read the sensor.
MARGIN = 2

_GRAVITY = Vector(0.0, 0.0, 9.81)
_MASS = 0.1  # kg
_INERTIA = 2e-5  # kg m², of a matchbox about its centre


@configurable
@dataclasses.dataclass(frozen=True, kw_only=True)
class Sensors:
    """One IMU on each body. Chances may be given once or for each body; all draws are per sequence.

    Attributes:
      acc_noise: Standard deviation of white noise, in m/s²; `gyr_noise` likewise, in rad/s.
      acc_bias: The largest constant offset on an axis; `gyr_bias` likewise.
      offset_min: With `offset_max`, the box in the body's frame from which the IMU's place is
        drawn: `[3]` or `[N, 3]`, in metres.
      mounting_angle: The largest angle by which an IMU is turned on its body, about a random axis.
        The true orientations and the joint axes are then those of the turned frames.
      imu_dropout: The chance that a body has no IMU.
      axis_dropout: The chance that a hinge's axis is unknown.
      loose_prob: The chance that an IMU sits on a sprung, damped mount. One draw decides for all
        bodies. The truth leaves the mount's motion out.
      loose_rotation_stiffness: Range in N m/rad, drawn log-uniformly for each axis.
      loose_translation_stiffness: Range in N/m, likewise.
      loose_damping: Range of the damping divided by the stiffness, in seconds, likewise.
      loose_lever: The farthest that a loose IMU is from its pivot along each axis, in metres.
    """

    acc_noise: float = 0.03
    acc_bias: float = 0.1
    gyr_noise: float = math.radians(0.5)
    gyr_bias: float = math.radians(0.5)
    offset_min: Any = (0.05, -0.05, -0.05)
    offset_max: Any = (0.15, 0.05, 0.05)
    mounting_angle: Any = 0.0
    imu_dropout: Any = 0.0
    axis_dropout: Any = 0.0
    loose_prob: Any = 0.0
    loose_rotation_stiffness: Range = (0.2, 10.0)
    loose_translation_stiffness: Range = (25.0, 1000.0)
    loose_damping: Range = (0.05, 0.5)
    loose_lever: float = 0.05

    def __post_init__(self) -> None:
        for name in ("imu_dropout", "axis_dropout", "loose_prob"):
            chance = np.asarray(getattr(self, name))
            if not np.all((chance >= 0) & (chance <= 1)):
                raise ValueError(f"Sensors: {name}={chance} must be from 0 to 1.")
        for name in ("loose_rotation_stiffness", "loose_translation_stiffness", "loose_damping"):
            if np.shape(span := getattr(self, name)) != (2,) or not min(span) > 0:
                raise ValueError(f"Sensors: {name}={span} must be a pair of positive numbers.")


def mount(pool: RandomPool, sensors: Sensors, bodies: Poses, axes: Array) -> tuple[Poses, Array]:
    """The poses of rigidly mounted IMUs, and the hinge axes `[N, 3]` as told to a tracker."""
    n_bodies = len(axes)
    uniform = pool.uniform(6, n_bodies)
    low, high = (per_body(sensors, name, (n_bodies, 3)) for name in ("offset_min", "offset_max"))
    orientations, positions = bodies
    positions += orientations.apply(Vector.constant(low + (high - low) * uniform[:3].T))

    largest = per_body(sensors, "mounting_angle", (n_bodies,))
    if largest.any():
        direction = quaternions.normalize(pool.normal(n_bodies, 3))
        turn = Rotation.about(Vector.constant(direction), (largest * uniform[3])[:, None])
        orientations @= turn
        axes = stacked(turn.inverse.apply(Vector.constant(axes)))[0]
    known = uniform[4] >= per_body(sensors, "axis_dropout", (n_bodies,))
    sign = jnp.where(uniform[5] < 0.5, -1.0, 1.0)
    return stored(Poses(orientations, positions)), axes * (sign * known)[:, None]


def measure(pool: RandomPool, sensors: Sensors, poses: Poses, dt: Array) -> tuple[Array, Array]:
    """Accelerometer and gyroscope `[T - 2 MARGIN, N, 3]` of IMUs mounted at `poses`."""
    n_bodies = len(poses.positions.x)
    loose_prob = per_body(sensors, "loose_prob", (n_bodies,))
    if loose_prob.any():
        poses = _loosen(pool, sensors, loose_prob, poses, dt)
    else:
        poses = during(poses, 1, -1)

    before, after = _turn_rates(poses, dt)
    readings = stacked(stored((_specific_force(poses, dt), (before + after) * 0.5)))
    uniform = pool.uniform(n_bodies, 7)
    bias = np.repeat([sensors.acc_bias, sensors.gyr_bias], 3) * (2 * uniform[:, :6] - 1)
    missing = uniform[:, 6:] < per_body(sensors, "imu_dropout", (n_bodies,))[:, None]
    noise = pool.normal(*readings.shape)
    readings += jnp.where(missing, jnp.nan, bias)
    readings += np.repeat([sensors.acc_noise, sensors.gyr_noise], 3) * noise
    return readings[..., :3], readings[..., 3:]


def _specific_force(poses: Poses, dt: Array) -> Vector:
    """Acceleration against free fall, in the moving frame, at all but the two end samples."""
    acceleration = jax.tree.map(lambda path: jnp.diff(path, n=2) / dt**2, poses.positions)
    return during(poses.orientations, 1, -1).inverse.apply(acceleration + _GRAVITY)


def _turn_rates(poses: Poses, dt: Array) -> tuple[Vector, Vector]:
    """Angular velocity in the moving frame, just before and just after each inner sample."""
    steps = during(poses.orientations, None, -1).inverse @ during(poses.orientations, 1, None)
    rates = stored(stored(steps).rotvec() * (1 / dt))
    return during(rates, None, -1), during(rates, 1, None)


def _loosen(
    pool: RandomPool, sensors: Sensors, chance: np.ndarray, poses: Poses, dt: Array
) -> Poses:
    """The poses, less their end samples, of IMUs that sag and swing on linear springs."""
    uniform = pool.uniform(len(chance), 16)
    ranges = [sensors.loose_rotation_stiffness, sensors.loose_translation_stiffness]
    stiffness = jnp.exp(between(np.log(np.repeat(ranges, 3, axis=0)), uniform[:, :6]))
    lag = jnp.exp(between(np.log(sensors.loose_damping), uniform[:, 6:12]))
    levers = sensors.loose_lever * (2 * uniform[:, 12:15] - 1)
    is_loose = uniform[0, 15] < chance[:, None]
    inertia = _INERTIA + _MASS * (jnp.sum(levers**2, -1, keepdims=True) - levers**2)
    per_mass = stiffness / jnp.concatenate([inertia, jnp.full_like(inertia, _MASS)], -1)

    lever = Vector.constant(levers)
    before, after = _turn_rates(poses, dt)
    force = stored(_specific_force(poses, dt) * -_MASS)
    inertial = jax.tree.map(jnp.multiply, Vector.constant(inertia / dt), after - before)
    torque = lever.cross(force) - inertial
    at_rest = stacked((torque, force)) / stiffness * is_loose
    deflections = stored(follow(at_rest, per_mass, lag * per_mass, dt).T)

    turn = stored(Rotation.small(Vector(*deflections[:3])))
    shift = stored(Vector(*deflections[3:]) + turn.apply(lever) - lever)
    orientations, positions = during(poses, 1, -1)
    return stored(Poses(orientations @ turn, positions + orientations.apply(shift)))
