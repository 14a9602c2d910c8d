"""From a link's samples to blocks, and from the states at their edges back to samples."""

from typing import NamedTuple

import numpy as np

from trax_ring.motion.tracking import rotations as rot
from trax_ring.motion.tracking.kernels import blocks as bl
from trax_ring.motion.tracking.kernels import state as st
from trax_ring.motion.tracking.samples import Samples

BLOCK_SECONDS = 0.2
_LATENCY = 0.0015  # s by which even a quick gyroscope's own low-pass filter delays it


def block_length(rate: float) -> int:
    """The number of sampling intervals in a block."""
    return max(1, round(BLOCK_SECONDS * rate))


def returns(is_lost: np.ndarray, was_lost: np.ndarray) -> np.ndarray:
    """[T, S], where sensors come back, given whether they were lost [S] before these samples."""
    return np.concatenate([was_lost[None], is_lost[:-1]]) & ~is_lost


def preintegrate(samples: Samples, edges: np.ndarray, rate: float) -> np.ndarray:
    """The blocks [n, S, LENGTH] between n + 1 sample numbers."""
    blocks = np.zeros((len(edges) - 1, samples.age.shape[1], bl.LENGTH))
    bl.preintegrate(samples.readings, samples.error_scale, samples.is_lost, edges, rate, blocks)
    blocks[:, 0, bl.NETWORK] = 1
    return blocks


def mean_force(blocks: np.ndarray) -> np.ndarray:
    """[S, 3], where the specific force points over some blocks, in the frames at their start."""
    total = np.zeros((blocks.shape[1], 3))
    for block in blocks[::-1]:
        total = rot.rotate(block[:, bl.TURN : bl.TURN + 4], total)
        total += block[:, bl.VELOCITY : bl.VELOCITY + 3]
    return total


def add_network_prior(
    blocks: np.ndarray, samples: Samples, edges: np.ndarray, rate: float, network: np.ndarray
) -> None:
    """Enters the network's second-to-first rotations [T, 4] in the blocks."""
    unturned = np.zeros((len(blocks), 2, st.LENGTH))
    unturned[..., st.ORIENTATION] = 1
    turns = follow(unturned, edges, samples, rate).orientations[:-1]
    carried = rot.multiply(turns[:, 0], network[edges[0] : edges[-1]])
    carried = rot.continuous(rot.multiply(carried, rot.inverse(turns[:, 1])))
    sums = np.add.reduceat(carried, edges[:-1] - edges[0])
    blocks[:, 0, bl.NETWORK : bl.NETWORK + 4] = rot.unit(sums)
    blocks[:, 0, bl.TRUST] = 1


class Path(NamedTuple):
    """A link's sensors over T samples."""

    orientations: np.ndarray  # [T, S, 4], each as late as its samples
    first: np.ndarray  # [T, 4], the first sensor's at the true time
    relative: np.ndarray  # [T, 4], the last sensor seen from the first, likewise
    speeds: np.ndarray  # [T, 2] in (rad/s)², of the first sensor and between the two


def follow(states: np.ndarray, edges: np.ndarray, samples: Samples, rate: float) -> Path:
    """The path from the first edge to the last, through the states at them.

    The last state may be left out.
    """
    span = slice(edges[0], edges[-1] + 1)
    readings, is_lost = samples.readings[span], samples.is_lost[span]
    quaternions = np.empty((len(readings), states.shape[1] + 2, 4))
    speeds = np.empty((len(readings), 2))
    st.follow(states, edges - edges[0], readings, is_lost, rate, _LATENCY, quaternions, speeds)
    return Path(quaternions[:, :-2], quaternions[:, -2], quaternions[:, -1], speeds)
