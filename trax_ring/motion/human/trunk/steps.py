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
    band,
    integral,
    smoothed,
    swing,
)

LONGEST_STEP = 2.2  # s
_FAINTEST = 0.05  # m/s², the least impact that is looked at.
_FAINT = 0.15  # m/s², an impact that counts half.
# In s for running and for walking: from a contact to the peak of its load, and a brisk step.
_CATCHING, _BRISK = (0.11, 0.06), (0.22, 0.38)
# What a step earns for a clear side, and pays for being one, for taking no time at all, and for
# being of the same foot as the last. An impact like those around it earns 1.
_SIDE_GAIN, _STEP_COST, _HASTE_COST, _REPEAT_COST = 0.5, 0.25, 3.0, 0.7
_RISING, _ONSET_LEAD = 0.24, 0.03  # s for which a load rises, and from its onset to the contact.
_HUMPED = 1.0, 2.5  # m/s², the loads between which the onset comes to count,
_ONSET_SHARE = 0.7  # and how much it does then.
_BRISK_SHARE = 0.8  # Of a slow walker's own quicker steps.


def find(signals: Signals, sway: Sway) -> pd.DataFrame:
    """The likeliest steps, if the person walks at all.

    Returns:
      A row for each with `contact_s`; `impact` in m/s²; `sign`, 1 for the left foot and -1 for the
      right; `clarity`, about 1 if the sway bears that out; `heave_m`, the range of the trunk's
      height since the last step; and `vault_m`, that range against an even slope.
    """
    load = band(signals.lift, 0.07, 1.0)
    peaks, shapes = find_peaks(load, prominence=_FAINTEST, wlen=1.2 * RATE, plateau_size=(1, 2))
    impacts, is_running = shapes["prominences"], sway.is_running[peaks]
    usual = np.sqrt(8 * averaged(load**2, 1.0)[peaks].clip(0))  # From trough to crest of a sine.
    catches = _summits(load, peaks) - np.where(is_running, *_CATCHING)
    # A brisk step's load has two humps, and which is higher may differ by side. Its onset does not.
    share = _ONSET_SHARE * np.interp(usual, _HUMPED, [0, 1]) * ~is_running
    contacts = (catches + share * (_onsets(signals.lift, peaks) - catches)).clip(0)
    leftness = at(sway.leftness, contacts)
    gains = impacts / (usual + _FAINT) - _STEP_COST
    left_gains = _SIDE_GAIN * leftness * impacts / (impacts + _FAINT)
    brisk = np.where(is_running, *_BRISK)
    chosen, signs = _likeliest(contacts, gains, left_gains, brisk)
    # Slow steps leave room for echoes, so choose again by the pace that the first choice shows.
    strides = pd.Series(contacts[chosen], chosen).diff(2)
    paces = strides.where(strides < 2 * LONGEST_STEP).rolling(21, 4, center=True).quantile(0.3) / 2
    brisk = np.fmax(brisk, _BRISK_SHARE * paces.reindex(range(len(peaks))).ffill().to_numpy())
    chosen, signs = _likeliest(contacts, gains, left_gains, brisk)

    # The trunk is lowest when the load peaks.
    lows, heights = peaks[chosen], integral(swing(signals.lift, 2.0))
    chords = np.interp(np.arange(len(heights)), lows, heights[lows]) if len(lows) else heights
    return pd.DataFrame(
        {
            "contact_s": contacts[chosen],
            "impact": impacts[chosen],
            "sign": signs,
            "clarity": signs * leftness[chosen],
            "heave_m": _ranges(heights, lows),
            "vault_m": _ranges(heights - chords, lows),
        }
    )


def _summits(values: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """The times in s of these peaks, between samples, by a parabola."""
    before, top, after = values[peaks - 1], values[peaks], values[peaks + 1]
    return (peaks + (after - before) / (2 * (2 * top - before - after) + 1e-12)) / RATE


def _onsets(lift: np.ndarray, peaks: np.ndarray) -> np.ndarray:
    """The times in s at which the load rises fastest before these peaks."""
    jerk = smoothed(lift, 0.05, order=1).clip(0)
    rows = (peaks[:, None] + np.arange(-round(_RISING * RATE), 1)).clip(0)
    weights = jerk[rows] ** 4 + 1e-30  # A soft maximum, which lies between samples.
    return np.vecdot(weights, rows) / weights.sum(1) / RATE + _ONSET_LEAD


def _ranges(values: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Of the values up to each row from the one before, and zero for the first."""
    ranges = np.maximum.reduceat(values, rows) - np.minimum.reduceat(values, rows)
    return np.append(0, ranges)[:-1]


def _likeliest(
    contacts: np.ndarray, gains: np.ndarray, left_gains: np.ndarray, brisk: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The candidates and signs that earn most, by Viterbi's algorithm.

    Feet take turns, so a weak step is kept between two of the other foot, and an echo within a step
    is dropped. No rhythm is asked for, which would make uneven gait look even.
    """
    times, limits = contacts.tolist(), brisk.tolist()  # Lists are quicker in a loop.
    earnings = np.c_[gains + left_gains, gains - left_gains].tolist()
    scores: list[float] = []  # Of state 2 i for candidate i as a left step, and 2 i + 1 as a right.
    links: list[int] = []
    halted, oldest = (0.0, -1), 0  # The best of the states that lie more than a step back.
    for i, side in product(range(len(times)), (0, 1)):
        while times[i] - times[oldest // 2] > LONGEST_STEP:
            halted, oldest = max(halted, (scores[oldest], oldest)), oldest + 1
        best = halted
        for state in range(oldest, 2 * i):
            repeats = state % 2 == side
            haste = 1 - (times[i] - times[state // 2]) / (limits[i] * (1 + repeats))
            cost = _HASTE_COST * max(haste, 0) + _REPEAT_COST * repeats
            best = max(best, (scores[state] - cost, state))
        scores.append(best[0] + earnings[i][side])
        links.append(best[1])
    path = [int(np.argmax(scores)) if scores else -1]
    while path[-1] >= 0:
        path.append(links[path[-1]])
    chosen, sides = np.divmod(np.array(path[-2::-1], int), 2)
    return chosen, 1 - 2 * sides
