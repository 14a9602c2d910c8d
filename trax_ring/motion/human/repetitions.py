"""The repetitions of an exercise, and how far each one moves the joints."""

from collections.abc import Mapping
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.signal import find_peaks

from trax_ring.motion.formats.recording import runs
from trax_ring.motion.human.angles import PELVIS

_SMALLEST = np.radians(15)
_SHARE = 0.5  # Of the leading angle's usual range, that a repetition must cover both ways.
_BEGUN = 0.05  # Of its own range, by which a repetition has begun.


def find(angles: Mapping[str, np.ndarray], rate: float, bouts: pd.DataFrame) -> pd.DataFrame:
    """The table of `Result.repetitions`."""
    columns = ["angle", "start_s", "peak_s", "end_s", "peak_rad", "range_rad"]
    ranges = [f"{name}_range_rad" for name in angles]
    table = pd.DataFrame(dict(angles))
    for bout in bouts.itertuples():
        table.iloc[round(bout.start_s * rate) : round(bout.end_s * rate) + 1] = np.nan
    # Turns about a limb's length are the least certain, so they lead only where they stand out.
    weights = [0.5 if "rotation" in name or "pronation" in name else 1 for name in table]
    spans = table.quantile(0.99) - table.quantile(0.01)
    spans = spans.mask(spans.index.isin(PELVIS), 0)  # It tilts in whatever a person does.
    rows = []
    if (spans > _SMALLEST).any():
        name = (spans[spans > _SMALLEST] * pd.Series(weights, table.columns)).idxmax()
        for start, peak, end in _excursions(table[name].to_numpy(), _SHARE * spans[name]):
            margin = (end - start) // 5  # Takes in the slow beginning and end.
            part = table.iloc[max(start - margin, 0) : end + margin + 1]
            reached, times = part.max() - part.min(), np.divide([start, peak, end], rate)
            rows.append([name, *times, table[name][peak], reached[name], *reached])
    if len(rows) == 1 and len(bouts):  # A step to one side, or the like, is no exercise.
        rows = []
    types = dict.fromkeys(columns + ranges, float) | {"angle": str}
    return pd.DataFrame(rows, columns=list(types)).astype(types)


def _excursions(angle: np.ndarray, least: float) -> list[tuple[int, int, int]]:
    """Where the angle leaves its resting end of the range, turns round, and is back."""
    low, high = np.nanquantile(angle, [0.01, 0.99])
    away = angle if abs(high) >= abs(low) else -angle  # From standing.
    found = []
    for first, last in runs(np.isfinite(away)):
        part = away[first:last]
        peaks = find_peaks(part, prominence=max(least, _SMALLEST))[0]
        edges = pairwise([0, *peaks, len(part)])
        valleys = [left + part[left:right].argmin() for left, right in edges]
        for peak, (left, right) in zip(peaks, pairwise(valleys), strict=True):
            before, after = (part[i] + _BEGUN * (part[peak] - part[i]) for i in (left, right))
            start = left + np.flatnonzero(part[left:peak] <= before)[-1]
            end = peak + np.argmax(part[peak:] <= after)
            found.append((first + start, first + peak, first + end))
    return found
