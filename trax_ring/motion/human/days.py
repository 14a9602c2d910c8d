"""Totals by day and by hour."""

import numpy as np
import pandas as pd

from trax_ring.motion.formats.recording import runs
from trax_ring.motion.human.gait import strides as stride_table
from trax_ring.support.pieces import release

SHORTEST = 3600  # s of a recording, from which on its days and hours are reported
_MOTIONLESS = 0.13  # m/s², the spread of each axis within a second on a sensor that lies about
_TAKEN_OFF = 3600  # s without any motion (van Hees et al., 2013)
_BLOCK = 3600  # s that are looked at together


def coverage(acc: np.ndarray, rate: float) -> pd.DataFrame:
    """For each second of `acc` [T, N, 3], the share that was `recorded_s` and that was `worn_s`."""
    edges = np.ceil(np.arange(0, len(acc) / rate, _BLOCK) * rate).astype(int)
    shares, spreads = [], []
    for start, block in zip(edges, np.split(acc, edges[1:]), strict=True):
        seconds = ((start + np.arange(len(block))) / rate).astype(int)
        by_second = pd.DataFrame(block.reshape(len(block), -1)).groupby(seconds)
        shares.append(by_second.count().max(axis=1) / rate)
        spreads.append(by_second.std().max(axis=1))
        release(acc)
    recorded = pd.concat(shares).to_numpy()
    worn = recorded.copy()
    for first, last in runs(~(pd.concat(spreads).to_numpy() > _MOTIONLESS), _TAKEN_OFF):
        worn[first:last] = 0
    return pd.DataFrame({"recorded_s": recorded, "worn_s": worn})


def totals(
    covered: pd.DataFrame,
    strides: pd.DataFrame,
    transitions: pd.DataFrame,
    start_time: pd.Timestamp | None,
    period: str,
) -> pd.DataFrame:
    """The table of `Result.days` or `Result.hours`, for the `period` "D" or "h"."""
    times = stride_table.landings(strides)
    n_steps, is_first = stride_table.steps(strides), strides.bout.diff() != 0
    walks = strides[strides.activity == "walking"]
    rises = transitions[transitions.kind == "sit_to_stand"]
    counted = {
        "steps": (times, n_steps),
        "bouts": (times, is_first),
        "walking_s": (times, times.diff().mask(is_first, times - stride_table.liftings(strides))),
        "sit_to_stands": (rises.end_s, None),
    }

    def second_of(times: pd.Series) -> np.ndarray:
        return times.to_numpy(int).clip(0, len(covered) - 1)

    table = covered.assign(
        **{k: np.bincount(second_of(t), w, len(covered)) for k, (t, w) in counted.items()}
    )
    clock = pd.to_timedelta(table.index, unit="s")
    periods = table.set_axis(clock if start_time is None else start_time + clock).resample(period)
    sums = periods.sum().astype(dict.fromkeys(["steps", "bouts", "sit_to_stands"], int))
    numbers = periods.size().cumsum().searchsorted(second_of(times[walks.index]), "right")
    return sums.rename_axis("start").reset_index().join(stride_table.pace(walks, numbers))
