"""The figures that sum up strides, each with its margin of error."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from trax_ring.motion.human.gait import strides

CYCLE = np.linspace(0, 1, 101)
_BY_SIDE = ("length_m", "duration_s", "stance_share", "swing_s", "step_s")
_FEWEST = 3  # Strides that a variability needs.


class _Estimate(NamedTuple):
    value: float
    error: float  # The standard error.
    n_strides: int


def figures(table: pd.DataFrame, activity: str) -> pd.DataFrame:
    """The table of `Result.figures`, for one activity."""
    used = _with_other_foot(table)[strides.usable(table, activity)]
    estimates = dict(_estimates(used)) if len(used) else {}
    found = pd.DataFrame([*estimates.values()], [*estimates], _Estimate._fields, dtype=float)
    found = found[np.isfinite(found.value)]
    margins = found.error * stdtrit(found.n_strides - 1, 0.975)
    counts = found.n_strides.astype(int)
    return pd.DataFrame({"value": found.value, "margin": margins, "strides": counts})


def _estimates(used: pd.DataFrame) -> Iterator[tuple[str, _Estimate]]:
    yield "strides", _Estimate(len(used), np.nan, len(used))
    timed = used.dropna(subset="speed_m_s")
    speed = timed.length_m.mean() / timed.duration_s.mean()
    yield "speed_m_s", _mean(timed.speed_m_s)._replace(value=speed)
    duration, error, count = _mean(used.duration_s)
    yield "cadence_steps_min", _Estimate(120 / duration, 120 * error / duration**2, count)
    yield "double_support_share", _mean(used.double_support_share)
    if (used.activity == "stairs").all():
        yield "rise_m", _mean(used.rise_m)

    # Starts, stops and turns are uneven in everybody, so they show nothing of a person's evenness.
    is_steady = (used.kind == "steady").all()
    for column in _BY_SIDE:
        name = column.rpartition("_")[0]
        means = {}
        for side, own in used.groupby("side"):
            means[side] = _mean(own[column])
            yield f"{column}_{side}", means[side]
            if is_steady:
                yield f"{name}_variability_{side}", _variability(own[column], own.bout)
        if is_steady and len(means) == 2:
            left, right = means["l"], means["r"]
            difference = left.value - right.value, np.hypot(left.error, right.error)
            share, error = np.divide(difference, (left.value + right.value) / 2)
            yield f"{name}_asymmetry", _Estimate(share, error, left.n_strides + right.n_strides)


def _mean(values: pd.Series) -> _Estimate:
    return _Estimate(values.mean(), values.sem(), values.count())


def _variability(values: pd.Series, bouts: pd.Series) -> _Estimate:
    """Within each bout, since a person chooses another pace for another walk."""
    by_bout = values.groupby(bouts)
    freedom = (by_bout.count() - 1).clip(0).sum()
    if freedom < _FEWEST - 1:
        return _Estimate(np.nan, np.nan, 0)
    share = np.sqrt(((values - by_bout.transform("mean")) ** 2).sum() / freedom) / values.mean()
    return _Estimate(share, share / np.sqrt(2 * freedom), values.count())


def _with_other_foot(table: pd.DataFrame) -> pd.DataFrame:
    """Adds what depends on the other foot's last swing, where that lies within the cycle."""
    last = table.shift()
    contact = last.contact_s.where(last.contact_s > table.previous_contact_s)
    both_down = (last.toe_off_s - table.previous_contact_s) + (table.toe_off_s - contact)
    return table.assign(
        swing_s=table.contact_s - table.toe_off_s,
        step_s=table.contact_s - contact,
        double_support_share=(both_down / table.duration_s).clip(0),
    )


def over_cycles(angle: np.ndarray, rate: float, starts: pd.Series, ends: pd.Series) -> np.ndarray:
    """[cycles, 101], an angle at each percent of those spans in which it is known."""
    times = np.outer(starts, 1 - CYCLE) + np.outer(ends, CYCLE)
    curves = np.interp(times * rate, np.arange(len(angle)), angle)
    return curves[np.isfinite(curves).all(1)]
