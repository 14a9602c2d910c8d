"""The contacts of the feet: moments at which the trunk's fall is caught, left and right in turn."""

from itertools import product

import numpy as np
import pandas as pd
from scipy.signal import find_peaks

from trax_ring.motion.human.trunk.sides import Sway
from trax_ring.motion.human.trunk.signals import (
    RATE,
    Signals,
    at,
    averaged,
    integral,
    smoothed,
    swing,
)

LONGEST_STEP = 2.2  # s
_BRISK_STEP = 0.45  # s. A quicker step needs the more evidence, the quicker it is.
_FAINTEST = 0.05  # m/s², the least impact that is looked at.
_FAINT = 0.15  # m/s², an impact that counts half.
_CATCHING = 0.16  # s, the most by which a contact precedes the peak of its load.
# What a sequence of steps pays, where a clear step earns about 2.
_STEP_COST, _HASTE_COST, _REPEAT_COST = 0.4, 3.0, 0.7


def find(signals: Signals, sway: Sway) -> pd.DataFrame:
    """The likeliest steps, if the person walks at all.

    Returns:
      A row for each with `contact_s`; `low_s`, when the trunk is lowest; `impact` in m/s²; `sign`,
      1 for the left foot and -1 for the right; `clarity`, about 1 if the sway bears that out;
      `heave_m`, the range of the trunk's height since the last step; and `vault_m`, that range
      against an even slope.
    """
    load = smoothed(signals.lift, 0.07) - averaged(signals.lift, 1.0)
    peaks, shapes = find_peaks(load, prominence=_FAINTEST, wlen=round(1.2 * RATE))
    impacts, contacts = shapes["prominences"], _steepest_before(peaks, signals.lift)
    usual = np.sqrt(8 * averaged(load**2, 1.0)[peaks].clip(0))  # From trough to crest of a sine.
    leftness = at(sway.leftness, contacts)
    gains = impacts / (usual + _FAINT) - _STEP_COST
    leanings = 0.8 * leftness * impacts / (impacts + _FAINT)
    brisk = np.where(sway.is_running[peaks], _BRISK_STEP / 2, _BRISK_STEP)
    chosen, signs = _likeliest(*(x.tolist() for x in (contacts, gains, leanings, brisk)))
    lows, heights = peaks[chosen], integral(swing(signals.lift, 2.0))
    chords = np.interp(np.arange(len(heights)), lows, heights[lows]) if len(lows) else heights
    return pd.DataFrame(
        {
            "contact_s": contacts[chosen],
            "low_s": lows / RATE,
            "impact": impacts[chosen],
            "sign": signs,
            "clarity": signs * leftness[chosen],
            "heave_m": _ranges(heights, lows),
            "vault_m": _ranges(heights - chords, lows),
        }
    )


def _ranges(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Of the values up to each row from the one before, and zero for the first."""
    ranges = np.maximum.reduceat(values, rows) - np.minimum.reduceat(values, rows)
    return np.append(0, ranges)[:-1]


def _steepest_before(peaks: np.ndarray, lift: np.ndarray) -> np.ndarray:
    """When the load rises fastest before each peak, in s and between samples."""
    jerk = smoothed(lift, 0.04, order=1)
    rows = (peaks[:, None] + np.arange(-round(_CATCHING * RATE), 1)).clip(1, len(jerk) - 2)
    best = rows[np.arange(len(rows)), jerk[rows].argmax(1)]
    before, top, after = jerk[best - 1], jerk[best], jerk[best + 1]
    shift = (after - before) / np.maximum(2 * (2 * top - before - after), 1e-9)
    return (best + shift.clip(-0.5, 0.5)) / RATE


def _likeliest(
    times: list[float], gains: list[float], leanings: list[float], brisk: list[float]
) -> tuple[np.ndarray, np.ndarray]:
    """The candidates and signs that earn most, by Viterbi's algorithm.

    Feet take turns, so a weak step is kept between two of the other foot, and an echo within a step
    is dropped. No rhythm is asked for, which would make uneven gait look even.
    """
    scores: list[float] = []  # Of state 2 i for candidate i as a left step, and 2 i + 1 as a right.
    links: list[int] = []
    halted, oldest = (0.0, -1), 0  # The best of the states that lie more than a step back.
    for i, side in product(range(len(times)), (0, 1)):
        while times[i] - times[oldest // 2] > LONGEST_STEP:
            halted, oldest = max(halted, (scores[oldest], oldest)), oldest + 1
        best = halted
        for state in range(oldest, 2 * i):
            repeats = state % 2 == side
            haste = 1 - (times[i] - times[state // 2]) / (brisk[i] * (1 + repeats))
            cost = _HASTE_COST * max(haste, 0) + _REPEAT_COST * repeats
            best = max(best, (scores[state] - cost, state))
        scores.append(best[0] + gains[i] + leanings[i] * (1 - 2 * side))
        links.append(best[1])
    path = [int(np.argmax(scores)) if scores else -1]
    while path[-1] >= 0:
        path.append(links[path[-1]])
    chosen, sides = np.divmod(np.array(path[-2::-1], int), 2)
    return chosen, 1 - 2 * sides
