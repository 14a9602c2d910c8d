"""How a person gets about: strides, turns, standing up and sitting down, found piece by piece."""

from collections.abc import Iterable, Iterator

import numpy as np
import pandas as pd

from trax_ring.motion.human import trunk
from trax_ring.motion.human.angles import base_of
from trax_ring.motion.human.gait import feet, strides, trajectories
from trax_ring.motion.human.orienting import Samples
from trax_ring.motion.human.trunk import NOTHING, Mobility

_PIECE = 600  # s
_OVERLAP = 30  # s by which a piece reaches into the next, and that into it
_SEAM = 10  # s around the border of two pieces, within which the events of one give way


def sensors_among(segments: tuple[str, ...]) -> tuple[str, ...]:
    """Those that tell of it."""
    wanted = [base_of(segments), *(segments[i] for i in trajectories.walkers(segments).values())]
    return tuple(segment for segment in segments if segment in wanted)


def pieces(n_samples: int, rate: float) -> list[slice]:
    """Overlapping stretches of a recording."""
    size, overlap = round(_PIECE * rate), round(_OVERLAP * rate)
    starts = range(0, max(n_samples - overlap, 1), size)
    return [slice(max(start - overlap, 0), start + size + overlap) for start in starts]


def find(samples: Samples, quaternions: np.ndarray, height: float | None) -> Mobility:
    """Given the orientations [T, N, 4] of all the sensors."""
    return joined(
        in_piece(samples.of(samples.segments, p), quaternions[p], p.start / samples.rate, height)
        for p in pieces(len(quaternions), samples.rate)
    )


def in_piece(
    samples: Samples, quaternions: np.ndarray, start: float, height: float | None
) -> Mobility:
    """What a piece shows that begins at the second `start`. Feet give the strides if they can."""
    segments, acc, gyr, rate, _ = samples
    tables = NOTHING
    if base := base_of(segments):
        i = segments.index(base)
        tables = trunk.analyse(acc[:, i], gyr[:, i], quaternions[:, i], rate, height)
    if walkers := trajectories.walkers(segments).values():
        found = [feet.find(samples, quaternions, i) for i in walkers]
        tables = tables._replace(strides=pd.concat(found, ignore_index=True))
    return Mobility(*(_delayed(table, start) for table in tables))


def _delayed(table: pd.DataFrame, seconds: float) -> pd.DataFrame:
    times = table.filter(regex="^(start|end|.*contact|toe_off)_s$")
    return table.assign(**(times + seconds))


def joined(found: Iterable[Mobility]) -> Mobility:
    """One for the whole recording from those of all its `pieces`, with the strides completed."""
    measured, turns, transitions = (
        pd.concat(_once(tables), ignore_index=True) for tables in zip(*found, strict=True)
    )
    return Mobility(strides.completed(measured), turns, transitions)


def _once(tables: Iterable[pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """The pieces' events, without those that the overlaps repeat.

    Two pieces time an event a little differently, so they meet in a lull between events.
    """
    seam = -np.inf
    for i, table in enumerate(tables := list(tables), 1):
        times = strides.landings(table) if "contact_s" in table else table.end_s
        window = i * _PIECE + np.array([-_SEAM, _SEAM])
        near = np.sort([*window, *times[times.between(*window)]])
        lull = np.diff(near).argmax()
        start, seam = seam, near[lull : lull + 2].mean() if i < len(tables) else np.inf
        yield table[times.between(start, seam)]
