"""Turns of the trunk about the vertical."""

import numpy as np
import pandas as pd

from trax_ring.motion.formats.recording import runs
from trax_ring.motion.human.trunk.signals import RATE, Signals, integral, smoothed

COLUMNS = dict.fromkeys(["start_s", "end_s", "angle_rad", "peak_rad_s"], float)
# The first three are those of El-Gohary and others, Sensors 2014.
_LEAST_ANGLE = np.radians(45)
_LEAST_PEAK = np.radians(15)  # per s
_STRAIGHT = np.radians(5)  # per s
_EDGE = 0.2  # The share of its peak rate at which a turn starts and ends.
_HESITATION = 0.5  # s, after which turning on the same way is another turn.


def find(signals: Signals) -> pd.DataFrame:
    """The table of `Mobility.turns`."""
    heading, rates = integral(signals.yaw_rate), smoothed(signals.yaw_rate, 0.2)
    rows = []
    for sign in (1, -1):
        for first, last in _spans(sign * rates):
            angle, speeds = heading[last - 1] - heading[first], sign * rates[first:last]
            if sign * angle >= _LEAST_ANGLE:
                start, end = first + np.flatnonzero(speeds > _EDGE * speeds.max())[[0, -1]]
                rows.append([start / RATE, end / RATE, angle, speeds.max()])
    table = pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)
    return table.sort_values("start_s", ignore_index=True)


def _spans(rates: np.ndarray) -> list[list[int]]:
    """The rows between which the trunk turns one way, in one go or step by step."""
    spans: list[list[int]] = []
    for first, last in runs(rates > _STRAIGHT):
        if rates[first:last].max() < _LEAST_PEAK:
            continue
        # The pelvis also swings with each stride, but then it swings back.
        pause = rates[spans[-1][1] : first] if spans else None
        if pause is not None and len(pause) < _HESITATION * RATE and pause.min() > -_STRAIGHT:
            spans[-1][1] = last
        else:
            spans.append([first, last])
    return spans
