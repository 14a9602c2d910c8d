"""The table of strides, from whichever sensor: their bouts, their kinds, and which are used."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

_NUMBERS = "start_s end_s length_m previous_contact_s toe_off_s contact_s turn_rad rise_m"
MEASURED = {"side": str, **dict.fromkeys(_NUMBERS.split(), float), "activity": str, "doubt": str}
"""The columns that a source of strides gives, with their types. What it cannot measure is NaN."""

_COLUMNS = (
    "side start_s end_s length_m previous_contact_s toe_off_s contact_s duration_s stance_share "
    "speed_m_s turn_rad rise_m bout kind activity quality doubt"
)
ACTIVITIES = ("walking", "running", "stairs")
LONGEST_STANCE = 3.0  # s, after which a person has stopped
_HALT = 2.0  # A stride that takes so many times as long as most has a halt in it.
_STRAIGHT = np.radians(20)  # The most that a stride of straight walking turns.
_SETTLING = 1.25  # Stride times, so three steps, that it takes to start or to stop.
_BESIDE = 0.75  # Likewise, so one step, for which a turn changes the strides before and after.


def liftings(strides: pd.DataFrame) -> pd.Series:
    """When each foot leaves the ground, or the nearest time that is known."""
    return strides.toe_off_s.fillna(strides.start_s)


def landings(strides: pd.DataFrame) -> pd.Series:
    """When each foot lands, or the nearest time that is known."""
    return strides.contact_s.fillna(strides.end_s)


def completed(measured: pd.DataFrame) -> pd.DataFrame:
    """The table of `Result.strides`, from one of the `MEASURED` columns."""
    table = measured.iloc[landings(measured).argsort(kind="stable")].reset_index(drop=True)
    numbers = (liftings(table) - landings(table).shift() > LONGEST_STANCE).cumsum()
    # In a walk, some foot takes a second stride.
    is_repeat = table.assign(bout=numbers).duplicated(["bout", "side"])
    is_walk = is_repeat.groupby(numbers).transform("any")
    table = table[is_walk].assign(bout=1 + numbers[is_walk].factorize()[0]).reset_index(drop=True)

    is_first = table.bout != table.groupby("side").bout.shift()
    table["previous_contact_s"] = table.previous_contact_s.mask(is_first)
    table["duration_s"] = table.contact_s - table.previous_contact_s
    table["stance_share"] = (table.toe_off_s - table.previous_contact_s) / table.duration_s
    table["speed_m_s"] = table.length_m / table.duration_s
    table["kind"] = _kinds(table)
    table["quality"] = np.where(table.doubt == "", "measured", "doubtful")
    table = table[_COLUMNS.split()].astype({"kind": str, "quality": str})
    return table.assign(used=usable(table, main_activity(table)))


def _kinds(table: pd.DataFrame) -> np.ndarray:
    """A stride's kind follows from its place in the walk, and never from its own length or time.

    Leaving out odd strides would make an uneven gait look even.
    """
    times, period = landings(table), _periods(table)
    is_new = (table.bout.diff() != 0) | (table.activity != table.activity.shift())
    is_new |= _sets_off(table)
    turns = times.where(table.turn_rad.abs() > _STRAIGHT)
    is_turning = np.fmin(times - turns.ffill(), turns.bfill() - times) < _BESIDE * period

    def ends(groups: pd.Series) -> list[pd.Series]:
        first, last = (table.contact_s.groupby(groups).transform(end) for end in ("min", "max"))
        return [times - first < _SETTLING * period, last - times < _SETTLING * period]

    # People often halt in a turn, which is still a turn.
    kinds = ["starting", "stopping", "turning", "starting", "stopping"]
    return np.select([*ends(table.bout), is_turning, *ends(is_new.cumsum())], kinds, "steady")


def _periods(table: pd.DataFrame) -> pd.Series:
    """The usual time of a stride in each one's bout."""
    return table.duration_s.groupby(table.bout).transform("median").fillna(1.0)


def _sets_off(table: pd.DataFrame) -> pd.Series:
    """Whether a stride is the first from standing: it holds a halt, or follows no other."""
    is_sure = table.doubt == ""
    was_sure = is_sure.groupby(table.side).shift(fill_value=True)
    is_fresh = table.duration_s.isna() & is_sure & was_sure
    is_fresh |= table.duration_s > _HALT * _periods(table)
    return is_fresh & ~is_fresh.groupby(table.bout).shift(fill_value=False)


def n_halts(strides: pd.DataFrame) -> int:
    """How often the person sets off anew in the middle of a straight walk."""
    turns = strides.turn_rad.abs().rolling(5, 1, center=True).max() > _STRAIGHT
    return int((_sets_off(strides) & (strides.bout.diff() == 0) & ~turns).sum())


def main_activity(strides: pd.DataFrame) -> str:
    """The one with the most steady strides, or else the most strides. Empty if there are none."""
    counts = strides.kind.eq("steady").groupby(strides.activity).agg(["sum", "size"])
    return str(counts.sort_values(["sum", "size"]).index[-1]) if len(counts) else ""


def usable(strides: pd.DataFrame, activity: str) -> pd.Series:
    """Which strides sum up an activity: its steady ones, or else its turns, or else all."""
    is_own, is_timed = strides.activity == activity, strides.duration_s.notna()
    if activity == "stairs":  # Going up and going down are not alike.
        is_own &= (strides.rise_m > 0) == (strides.rise_m[is_own].median() > 0)
    for kind in ("steady", "turning"):
        if ((is_kind := is_own & (strides.kind == kind)) & is_timed).any():
            return is_kind & (is_timed | strides.length_m.notna())
    return is_own & is_timed


def steps(strides: pd.DataFrame) -> pd.Series:
    """How many steps each stride stands for: two where only one foot is seen."""
    return 2 // strides.groupby("bout").side.transform("nunique")


def bouts(strides: pd.DataFrame) -> pd.DataFrame:
    """The table of `Result.bouts`."""
    n_steps = steps(strides)
    by_bout = strides.assign(steps=n_steps, way=strides.length_m * n_steps / 2).groupby("bout")
    columns = {
        "start_s": by_bout.start_s.min(),
        "end_s": by_bout.end_s.max(),
        "strides": by_bout.size(),
        "steps": by_bout.steps.sum(),
        "distance_m": by_bout.way.mean() * by_bout.size(),  # Strides without a length count too.
    }
    return pd.DataFrame(columns).join(pace(strides, strides.bout)).reset_index()


def pace(strides: pd.DataFrame, groups: ArrayLike) -> pd.DataFrame:
    """Each group's `speed_m_s` and `cadence_steps_min`."""
    timed = strides[["length_m", "duration_s"]].where(strides.speed_m_s.notna(), axis=0)
    sums = timed.groupby(groups).sum(min_count=1)
    cadence = 120 / strides.duration_s.groupby(groups).mean()
    speed = sums.length_m / sums.duration_s
    return pd.DataFrame({"speed_m_s": speed, "cadence_steps_min": cadence})
