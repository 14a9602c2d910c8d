"""Strides, each from a foot's contact to its next, and their quality checks."""

import numpy as np
import pandas as pd

from trax_ring.motion.human.gait.strides import MEASURED
from trax_ring.motion.human.trunk import lengths, steps, walks
from trax_ring.motion.human.trunk.sides import Sway
from trax_ring.motion.human.trunk.signals import RATE, Signals, at, integral

_FIRST_STEP = 0.6  # s from setting off to the first contact.
_LONGEST_GAP = 0.05  # s that a stride may lack.
_UNCLEAR = 0.2  # The mean clarity of five steps, below which left and right may be swapped.


def find(signals: Signals, transitions: pd.DataFrame, height: float | None) -> pd.DataFrame:
    """The table of `Mobility.strides`."""
    sway = Sway.of(signals)
    found = walks.among(steps.find(signals, sway), signals, transitions)
    if found.empty:
        return pd.DataFrame(columns=list(MEASURED)).astype(MEASURED)

    contacts = found.contact_s
    is_first = ~(contacts.diff() < steps.LONGEST_STEP)
    walk = found.groupby(is_first.cumsum())
    earlier = walk.contact_s.shift(2)
    starts = earlier.fillna(walk.contact_s.transform("first") - _FIRST_STEP).clip(0)
    is_whole = (walk.sign.shift(1) == -found.sign) & (walk.sign.shift(2) == found.sign)

    def gain(values: np.ndarray) -> np.ndarray:
        return at(values, contacts) - at(values, starts)

    has_gap = gain(np.cumsum(signals.is_lost) / RATE) > _LONGEST_GAP
    lacks_step = earlier.notna() & ~is_whole
    is_unclear = found.clarity.rolling(5, 1, center=True).mean() < _UNCLEAR
    is_running = at(sway.is_running, (starts + contacts) / 2) > 0.5
    length = abs(gain(lengths.path(signals, sway, found, height))) if height else np.nan
    table = {
        "side": np.where(found.sign > 0, "l", "r"),
        "previous_contact_s": earlier.where(is_whole),
        "contact_s": contacts,
        "start_s": starts,
        "end_s": contacts,
        "length_m": np.where(has_gap | lacks_step | is_running, np.nan, length),
        "turn_rad": gain(integral(signals.yaw_rate)),
        "activity": np.where(is_running, "running", "walking"),
        "doubt": np.select([has_gap, is_unclear | lacks_step], ["gap", "side"], ""),
    }
    return pd.DataFrame(table).reindex(columns=list(MEASURED)).astype(MEASURED)
