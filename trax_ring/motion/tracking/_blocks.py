"""Condenses the samples of a pair of sensors into blocks, the estimator's unit of time.

A block's samples are integrated once, in the frame that the sensor had at the block's start, so
the result holds whatever the orientation turns out to be (pre-integration).
"""

from typing import NamedTuple

import numpy as np

from trax_ring.motion.tracking import _rotations as rot
from trax_ring.motion.tracking._samples import Samples

BLOCK_SECONDS = 0.2


def block_length(rate: float) -> int:
    """The number of sampling intervals in a block."""
    return max(1, round(BLOCK_SECONDS * rate))


class Block(NamedTuple):
    """One block of two sensors. All fields may have further leading axes in common."""

    seconds: np.ndarray  # [1, 1]
    turn: np.ndarray  # [2, 4], from the frame at the end to the frame at the start
    mean_turn: np.ndarray  # [2, 3, 3], the mean of that rotation's matrix during the block
    turn_by_gain: np.ndarray  # [2, 3, 9], its derivative by the gyroscope's gain matrix
    velocity: np.ndarray  # [2, 3], the specific force integrated once
    position: np.ndarray  # [2, 3], and twice
    mean_position: np.ndarray  # [2, 3], the mean of the double integral during the block
    mean_gyr: np.ndarray  # [2, 3]
    shock: np.ndarray  # [2, 1], in m/s²: the part of the force that is too quick for the rate
    rattle: np.ndarray  # [2], in (rad/s)²: how far the angular velocity is from changing steadily
    blind: np.ndarray  # [2, 1], the mean of `Samples.blind`
    network: np.ndarray  # [4], the network's second-to-first rotation, carried to the start

    def at(self, index: int | slice) -> "Block":
        """The blocks at an index of the first axis."""
        return Block(*(field[index] for field in self))


def integrate(gyr: np.ndarray, rate: float) -> np.ndarray:
    """Turns [K, ..., 4] from the first of the angular velocities [K + 1, ..., 3] to the others."""
    turns = rot.exp((gyr[1:] + gyr[:-1]) / (2 * rate))
    stride = 1
    while stride < len(turns):  # A running product in log K rounds.
        turns[stride:] = rot.multiply(turns[:-stride], turns[stride:])
        stride *= 2
    return turns


def integrate_from_start(gyr: np.ndarray, rate: float) -> np.ndarray:
    """As `integrate`, but [K + 1, ..., 4] with the identity first."""
    turns = integrate(gyr, rate)
    return np.concatenate([np.broadcast_to(rot.IDENTITY, turns[:1].shape), turns])


def condense(samples: Samples, network: np.ndarray, rate: float) -> Block:
    """Makes a block of K + 1 samples, of which the last is also the next block's first.

    Args:
      samples: [K + 1, ..., 2] readings.
      network: [K + 1, ..., 4], the second sensor's orientation seen from the first.
      rate: Samples per second.
    """
    n_intervals = len(network) - 1
    weights = np.full(n_intervals + 1, 1 / n_intervals)
    weights[[0, -1]] /= 2

    def mean(values: np.ndarray) -> np.ndarray:
        return (weights @ values.reshape(len(values), -1)).reshape(values.shape[1:])

    def integral(values: np.ndarray) -> np.ndarray:
        return (np.cumsum(values, 0) - (values + values[0]) / 2) / rate

    seconds = n_intervals / rate
    turns = integrate_from_start(samples.gyr, rate)
    matrices = rot.matrix(turns)
    force = rot.apply(matrices, samples.acc)
    velocity = integral(force)
    position = integral(velocity)
    by_gain = mean(matrices[..., None] * samples.gyr[..., None, None, :]) * seconds
    curvature = np.gradient(np.gradient(force, axis=0), axis=0)
    ramp = np.linspace(-1, 1, len(network)).reshape(-1, *[1] * (force.ndim - 1))
    trend = mean(samples.gyr) + ramp * mean(ramp * samples.gyr) / mean(ramp**2)
    carried = rot.multiply(rot.multiply(turns[..., 0, :], network), rot.inverse(turns[..., 1, :]))
    return Block(
        seconds=np.full((*network.shape[1:-1], 1, 1), seconds),
        turn=turns[-1],
        mean_turn=mean(matrices),
        turn_by_gain=by_gain.reshape(*by_gain.shape[:-2], 9),
        velocity=velocity[-1],
        position=position[-1],
        mean_position=mean(position),
        mean_gyr=mean(samples.gyr),
        shock=np.sqrt(mean(rot.length(curvature) ** 2)),
        rattle=mean((samples.gyr - trend) ** 2).sum(-1),
        blind=mean(samples.blind),
        network=rot.unit(mean(rot.continuous(carried))),
    )
