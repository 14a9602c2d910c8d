"""The gait figures, and an account of every stride."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from trax_ring.motion.human import anatomy
from trax_ring.motion.human.page import charts, words
from trax_ring.motion.human.page.measures import Estimate, Measure, Table, Visit

ACTIVITIES = {"walking": "Walking", "running": "Running", "stairs": "Stairs"}
# A key of `Result.figures` → its label, its unit and the number of decimals.
_HEADLINE = {
    "speed_m_s": ("Speed", "m/s", 2),
    "cadence_steps_min": ("Cadence", "steps/min", 0),
    "double_support_share": ("Double support", "% of cycle", 0),
    "step_asymmetry": ("Step time asymmetry", "%", 1),
}
_BY_SIDE = {
    "length_m": ("Stride length", "m", 2),
    "duration_s": ("Stride time", "s", 2),
    "step_s": ("Step time", "s", 2),
    "swing_s": ("Swing time", "s", 2),
    "stance_share": ("Stance", "% of cycle", 0),
    "length_variability": ("Stride length variability", "%", 1),
    "duration_variability": ("Stride time variability", "%", 1),
}
_PLOTTED = {"length_m": "Stride length (m)", "duration_s": "Stride time (s)"}
_LEAST_RANGE = 0.4  # m or s
_USED = "Used for the figures"
_KINDS = {"starting": "Starting", "stopping": "Stopping", "turning": "In or beside a turn"}
_DOUBTS = {
    "gap": "Part of the signal was lost",
    "clipped": "Beyond the sensor's range",
    "drift": "The foot's path is uncertain",
    "side": "Left or right is uncertain",
}
_MOST_WALKS = 10


class BySide(NamedTuple):
    """A figure's label → `Left`, `Right` and `Asymmetry`, as far as they are known."""

    rows: dict[str, dict[str, Measure]]

    @property
    def columns(self) -> list[str]:
        known = {column for row in self.rows.values() for column in row}
        return [column for column in ("Left", "Right", "Asymmetry") if column in known]

    @property
    def measures(self) -> list[Measure]:
        return [measure for row in self.rows.values() for measure in row.values()]


class Lane(NamedTuple):
    """The strides that share a fate: when they were, and how many on each side."""

    label: str
    paths: list[tuple[str, str]]
    counts: list[int]


class Account(NamedTuple):
    """All of one visit's strides."""

    visit: Visit
    sides: list[str]
    plots: list[charts.Chart]
    lanes: list[Lane]


def headline(visits: Sequence[Visit]) -> list[Measure]:
    """The few figures that come first."""
    measures = (_measure(visits, key, *shown) for key, shown in _HEADLINE.items())
    return [measure for measure in measures if measure.is_known]


def by_side(visits: Sequence[Visit]) -> BySide:
    """The figures that each leg has for itself."""
    rows = {}
    for key, (label, unit, decimals) in _BY_SIDE.items():
        row = {
            side.capitalize(): _measure(visits, f"{key}_{s}", f"{label}, {side}", unit, decimals)
            for s, side in anatomy.SIDES.items()
        }
        if "variability" not in key:
            asymmetry = f"{key.rpartition('_')[0]}_asymmetry"
            row["Asymmetry"] = _measure(visits, asymmetry, f"{label} asymmetry", "%", 1)
        if row := {column: measure for column, measure in row.items() if measure.is_known}:
            rows[f"{label} ({unit})"] = row
    return BySide(rows)


def _measure(visits: Sequence[Visit], key: str, label: str, unit: str, decimals: int) -> Measure:
    factor, estimates = 100 if unit.startswith("%") else 1, []
    for visit in visits:
        estimate = Estimate(doubts=visit.doubts(key))
        if key in visit.result.figures.index:
            value, margin, n = visit.result.figures.loc[key, ["value", "margin", "strides"]]
            estimate = estimate._replace(value=factor * value, margin=factor * margin, n=int(n))
        estimates.append(estimate)
    return Measure(label, unit, decimals, estimates, can_be_negative="asymmetry" in key)


def accounts(visits: Sequence[Visit]) -> Iterator[Account]:
    """The visits' plots share their scales, so that they can be compared by eye."""
    walked = [visit for visit in visits if len(visit.result.strides)]
    for visit in walked:
        strides, seconds = visit.result.strides, visit.result.seconds
        strides = strides.assign(
            x=100 * strides.contact_s.fillna(strides.end_s) / seconds,
            fate=fates(strides, visit.result.activity),
        )
        plots = []
        for column, title in _PLOTTED.items():
            if strides[column].notna().any():
                values = np.concatenate([other.result.strides[column] for other in walked])
                scale = charts.Scale.of(values, _LEAST_RANGE)
                paths = _dots(strides.assign(y=scale(strides[column])))
                plots.append(charts.Chart(title, paths, charts.time_ticks(seconds), scale.ticks()))
        sides = [side for side in anatomy.SIDES if (strides.side == side).any()]
        lanes = [
            Lane(
                fate,
                _dots(own.assign(y=np.where(own.side == "l", 30, 70))),
                [int((own.side == side).sum()) for side in sides],
            )
            for fate, own in strides.groupby("fate")
        ]
        lanes.sort(key=lambda lane: (not lane.label.startswith("Used"), -sum(lane.counts)))
        yield Account(visit, sides, plots, lanes)


def fates(strides: pd.DataFrame, activity: str) -> pd.Series:
    """For each stride that it was used, or the first reason why not."""
    is_unsteady = strides.kind.isin(_KINDS)
    fates = [
        (strides.used & is_unsteady, "Used, though not steady"),
        (strides.used, _USED),
        (strides.quality != "measured", strides.doubt.map(_DOUBTS).fillna("Not measured reliably")),
        ((strides.activity != activity) & bool(activity), strides.activity.map(ACTIVITIES)),
        (is_unsteady, strides.kind.map(_KINDS)),
        (strides.duration_s.isna(), "Not a whole gait cycle"),
    ]
    conditions, labels = zip(*fates, strict=True)
    return pd.Series(np.select(conditions, labels, "In too short a walk"), strides.index)


def _dots(strides: pd.DataFrame) -> list[tuple[str, str]]:
    """Those that were left out are hollow: a white dot lies on each."""
    paths = []
    for (is_used, side), own in strides.groupby(["used", "side"]):
        style, path = charts.dots(side if is_used else f"{side} unused", own.x, own.y)
        paths += [(style, path)] + [(f"{style} hole", path)] * (not is_used)
    return paths


def walks(visit: Visit) -> Table:
    """The bouts, or the longest of them. A single one is told by the figures already."""
    bouts = visit.result.bouts
    longest = bouts.loc[(bouts.end_s - bouts.start_s).nlargest(_MOST_WALKS).index].sort_index()
    rows = [
        [
            visit.moment(bout.start_s),
            words.duration(bout.end_s - bout.start_s),
            words.number(bout.steps),
            words.number(bout.distance_m or np.nan, 1),
            words.number(bout.speed_m_s, 2),
            words.number(bout.cadence_steps_min),
        ]
        for bout in longest.itertuples()
        if len(bouts) > 1
    ]
    head = ["Start", "Time", "Steps", "Distance (m)", "Speed (m/s)", "Cadence (steps/min)"]
    note = f"These are the {_MOST_WALKS} longest." if len(bouts) > _MOST_WALKS else ""
    return Table(words.counted(len(bouts), "walk"), head, rows, note).without_unknowns()
