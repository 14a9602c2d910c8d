"""Finds slips: turns that the gyroscope missed or made up, whatever the cause.

After a slip the estimated vertical is wrong, so the specific force keeps leaning one way in the
estimated world. True motion leans it too, but back and forth, and not while the sensor is quiet.
"""

import math

import numpy as np

from trax_ring.motion.tracking.kernels import blocks as bl
from trax_ring.motion.tracking.kernels.algebra import ZERO, dot, plus, times
from trax_ring.motion.tracking.kernels.compiling import kernel, part
from trax_ring.motion.tracking.kernels.constraints import lean

_HORIZON = 0.7  # s over which leans are averaged
# The square of a mean lean is put down to motion up to this many times the lean's variance over
# that time, plus this share of what the quietness allows a single sample.
_PER_VARIANCE, _PER_SAMPLE = 2.0, 0.5


@kernel
def detect(states: np.ndarray, blocks: np.ndarray, slips: np.ndarray) -> None:
    """Raises the first n blocks' slips [n, S] in rad², where a lasting lean sets in.

    They are never lowered, since a path that has been corrected no longer shows its slip.
    """
    leans = np.empty(len(slips))
    for sensor in range(slips.shape[1]):
        _lasting_leans(states, blocks, sensor, leans)
        before = 0.0
        for k in range(len(slips)):
            slips[k, sensor] = max(slips[k, sensor], leans[k] - before)
            before = leans[k] + _kept(blocks[k, sensor]) * (before - leans[k])


@part
def _kept(block: np.ndarray) -> float:
    return math.exp(-block[bl.SECONDS] / _HORIZON)


@part
def _lasting_leans(states: np.ndarray, blocks: np.ndarray, sensor: int, leans: np.ndarray) -> None:
    """Fills in [n] the square of the mean lean from each block on, less what motion explains."""
    total, squares, weights, covered = ZERO, 0.0, 0.0, 0.0
    for k in range(len(leans) - 1, -1, -1):
        block = blocks[k, sensor]
        own, kept = lean(states[k, sensor], block), _kept(block)
        weight = (1 - kept) * block[bl.SEEN] * block[bl.QUIETNESS]
        total = plus(times(total, kept), own, weight)
        squares = kept * squares + weight * dot(own, own)
        weights = kept * weights + weight
        covered = kept * covered + (1 - kept) * block[bl.SEEN]
        # What has not been seen counts as level, so that a push is not taken for a slip.
        scale = covered / (weights + 1e-30)
        steady = dot(total, total) * scale**2
        motion = _PER_VARIANCE * (squares * scale - steady) + _PER_SAMPLE * scale
        leans[k] = max(0.0, steady - motion)
