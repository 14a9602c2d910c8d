"""Short gaps in a stream, and which of them the motion is too lively to bridge."""

import numpy as np

from trax_ring.motion.formats.streams import Stream
from trax_ring.motion.formats.units import DEGREE
from trax_ring.support import pieces

# What a bridge may be expected to get wrong, summed over its gap: in m/s and in rad.
_HARMLESS = {"acc": 0.1, "gyr": 0.5 * DEGREE}
_NEIGHBOURS = np.arange(-4, 6)  # rows from the last one before a gap


def short_ones(stream: Stream, whole: np.ndarray) -> np.ndarray:
    """[gaps, 2] the times on either side of each gap that is short enough to bridge.

    The stream may lack samples at either end of the `whole` clock too.
    """
    before = _before_gaps(stream)
    first, last = whole[0] - stream.period, whole[-1] + stream.period
    inner = stream.times[before[:, None] + [0, 1]]
    spans = np.array([(first, stream.times[0]), *inner, (stream.times[-1], last)])
    steps = np.ptp(spans, axis=1)
    return spans[(steps > 1.5 * stream.period) & (steps <= stream.longest_step)]


def too_lively(quantity: str, stream: Stream) -> np.ndarray:
    """[gaps, 2] the times on either side of each short gap that no bridge can be trusted over.

    A gap hides about as much as the samples around it stray from a cubic.
    """

    def piece(part: slice) -> np.ndarray:
        rows = (before[part, None] + _NEIGHBOURS).clip(0, len(stream.times) - 1)
        times, values = stream.times[rows], np.nan_to_num(stream.values[rows])
        spans = stream.times[before[part, None] + [0, 1]]
        x = (times - spans.mean(axis=1, keepdims=True)) / np.ptp(times, axis=1, keepdims=True)
        basis = np.linalg.qr(x[..., None] ** np.arange(4)).Q
        misfit = values - basis @ (basis.mT @ values)
        stray = np.sqrt((misfit**2).sum(axis=2).mean(axis=1))
        n_lost = np.ptp(spans, axis=1) / stream.period - 1
        # The middle of a longer gap is further from what is known.
        return spans[stray * n_lost**1.5 * stream.period > _HARMLESS[quantity]]

    before = _before_gaps(stream)
    return pieces.joined(piece, before, stream.times, stream.values)


def _before_gaps(stream: Stream) -> np.ndarray:
    """The rows after which some samples are lost, but not many."""

    def are_followed_by_one(times: np.ndarray) -> np.ndarray:
        steps = np.diff(times, append=times[-1] + stream.period)
        misses = steps / stream.period - 1
        # A late stamp lengthens one step and shortens the next, and loses nothing.
        short = np.pad(np.minimum(misses, 0), 1)
        return (misses + short[2:] + short[:-2] > 0.5) & (steps <= stream.longest_step)

    return np.flatnonzero(pieces.mapped(are_followed_by_one, stream.times, margin=2))
