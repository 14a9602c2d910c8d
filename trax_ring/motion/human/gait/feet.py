"""Strides from a sensor on a foot or a shank."""

import numpy as np
import pandas as pd
from scipy.ndimage import binary_opening

from trax_ring.motion.formats.recording import runs
from trax_ring.motion.human import anatomy
from trax_ring.motion.human.gait import strides, trajectories
from trax_ring.motion.human.gait.trajectories import Swing
from trax_ring.motion.human.orienting import Samples

# The shares of a swing's top speed at toe-off and at contact, and how many m ahead of the sole's or
# the ankle's point the first is taken.
_EVENTS = {"foot": (0.1, 0.15, 0.1), "shank": (0.4, 0.2, 0.0)}
_REVERSED = -0.7  # The cosine between a swing and the next, below which the foot merely goes back.
_UNEVEN = 1.5  # Every walk has two strides in a row whose lengths differ by less than this factor.
_BLIND = 0.3  # s of a gap that can hide a swing
_LONGEST_GAP = 10.0  # s, through which a walk is taken to go on
_LONGEST_SWING = 4.0  # s
_FASTEST = 13.0  # m/s from rest to rest, which no sprinter reaches
_STEP_HEIGHT, _STEEP = 0.12, 0.2  # m, and the slope, that a stride on stairs has at the least
_RUNNING_STANCE, _RUNNING_TIME = 0.54, 0.95  # A runner's share of stance and seconds stay below.


def find(samples: Samples, quaternions: np.ndarray, sensor: int) -> pd.DataFrame:
    """The `strides.MEASURED` columns for one sensor, given the orientations of all."""
    segment, rate = samples.segments[sensor], samples.rate
    swings = trajectories.swings(samples, quaternions, sensor)
    rows = [_measured(swing, anatomy.kind_of(segment), rate) for swing in swings]
    table = pd.DataFrame(rows, columns=[*strides.MEASURED, "heading"]).astype(strides.MEASURED)
    if table.empty:
        return table[[*strides.MEASURED]]
    # The seconds since the last swing in which further ones may have gone unseen.
    is_hidden = binary_opening(np.isnan(samples.acc[:, sensor, 0]), np.ones(1 + int(_BLIND * rate)))
    for swing in swings:
        is_hidden[swing.start : swing.end] |= swing.fault == "gap"
    hidden = np.diff(np.cumsum(is_hidden)[[swing.end for swing in swings]], prepend=0) / rate

    follows = _follows(table, hidden)
    table["previous_contact_s"] = table.contact_s.shift().where(follows)
    turns = np.diff([swing.heading for swing in swings], prepend=0)
    table["turn_rad"] = table.turn_rad.mask(follows, turns).mask(table.doubt == "gap")
    table = _with_unseen(table, hidden * follows, follows | np.roll(follows, -1))
    table = table.assign(side=anatomy.side_of(segment), activity=_activities(table))
    return table[[*strides.MEASURED]].astype(strides.MEASURED)


def _measured(swing: Swing, kind: str, rate: float) -> dict[str, float | str]:
    start, end, length = swing.start / rate, swing.end / rate, np.hypot(*swing.displacement[:2])
    is_possible = length / _FASTEST < end - start < _LONGEST_SWING
    fault = swing.fault or ("" if is_possible else "impossible")
    row: dict[str, float | str] = {"start_s": start, "end_s": end, "doubt": fault}
    row["turn_rad"] = swing.turn
    if fault in ("", "clipped"):
        row["toe_off_s"], row["contact_s"] = _events(swing, kind) / rate
    if not fault:
        row["length_m"], row["rise_m"] = length, swing.displacement[2]
        row["heading"] = np.arctan2(swing.displacement[1], swing.displacement[0])
    return row


def _events(swing: Swing, kind: str) -> np.ndarray:
    """The samples, with fractions, of toe-off and contact.

    A foot's speed shows them however it lands, while its pitch does so only for a heel strike.
    """
    *shares, ahead = _EVENTS[kind]
    speed, toes = np.pad(swing.speed, 1), np.pad(swing.speed + ahead * swing.sweep, 1)
    peak, (leaving, landing) = speed.argmax(), np.multiply(shares, speed.max())
    i = np.flatnonzero(toes[:peak] < leaving)[-1]
    j = peak + np.argmax(speed[peak:] < landing)
    toe_off = np.interp(leaving, toes[[i, i + 1]], [i, i + 1])
    contact = np.interp(landing, speed[[j, j - 1]], [j, j - 1])
    return swing.start - 1 + np.array([toe_off, contact])


def _follows(swings: pd.DataFrame, hidden: np.ndarray) -> np.ndarray:
    """Whether each swing goes on from the last in a walk, as a lunge or a jump does not."""
    mean_turn = swings.turn_rad.rolling(2).mean()
    agreement = np.cos(swings.heading.astype(float).diff() - mean_turn)
    stance = strides.liftings(swings) - strides.landings(swings).shift()
    # A slow walker's foot also stands while the other one swings.
    is_soon = stance < 2 * strides.LONGEST_STANCE + hidden.clip(max=_LONGEST_GAP)
    follows = np.array(is_soon & ~(agreement < _REVERSED))
    is_alike = (agreement > -_REVERSED) & (np.log(swings.length_m).diff().abs() < np.log(_UNEVEN))
    for first, last in runs(follows):
        # With a small range, a sensor clips in every stride.
        is_unmeasured = swings.length_m[first:last].isna().sum() > 2
        follows[first:last] = is_alike[first:last].any() or is_unmeasured
    return follows


def _with_unseen(swings: pd.DataFrame, hidden: np.ndarray, is_kept: np.ndarray) -> pd.DataFrame:
    """Those that are kept, and the strides that the rhythm says were made in gaps."""
    landings = strides.landings(swings)
    intervals = landings.diff()
    period = (swings.contact_s - swings.previous_contact_s).rolling(21, 1, center=True).median()
    n_strides = (intervals / period).round().clip(1, 1 + np.ceil(hidden / period)).fillna(1)
    table = swings.loc[swings.index.repeat(n_strides.astype(int) * is_kept)]
    n_later = table.groupby(level=0).cumcount(ascending=False)
    step = (intervals / n_strides)[table.index]
    ends = landings[table.index] - n_later * step

    table = table.assign(previous_contact_s=table.previous_contact_s.where(n_strides == 1))
    is_unseen = (n_later > 0).to_numpy()
    is_guessed = is_unseen | (table.doubt.eq("gap") & step.notna() & (table.start_s < ends - step))
    table.loc[is_unseen] = np.nan
    table.loc[is_unseen, "doubt"] = "gap"
    table = table.assign(
        start_s=np.where(is_guessed, ends - step, table.start_s),
        end_s=np.where(is_unseen, ends, table.end_s),
    )
    return table.reset_index(drop=True)


def _activities(table: pd.DataFrame) -> pd.Series:
    """A stride that does not tell its activity has that of the next, or else of the last."""
    duration = table.contact_s - table.previous_contact_s
    duration = duration.where(duration < strides.LONGEST_STANCE)
    stance = (table.toe_off_s - table.previous_contact_s) / duration
    is_quick = (stance < _RUNNING_STANCE) & (duration < _RUNNING_TIME)
    # One stride on its own is no run.
    votes = is_quick.where(duration.notna()).astype(float).groupby(duration.isna().cumsum())
    is_running = votes.rolling(5, 1, center=True).mean().droplevel(0)
    rise = table.rise_m.abs()
    is_steep = ((rise > _STEP_HEIGHT) & (rise > _STEEP * table.length_m)).where(rise.notna())
    is_steep, is_running = (x.astype(float).bfill().ffill() > 0.5 for x in (is_steep, is_running))
    return pd.Series(np.select([is_steep, is_running], ["stairs", "running"], "walking"), dtype=str)
