"""The gait figures, and an account of every stride."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from trax_ring.motion.human import anatomy, words
from trax_ring.motion.human.gait.strides import landings
from trax_ring.motion.human.page import charts
from trax_ring.motion.human.page.measures import Estimate, Measure, Table, Visit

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
_REASONS = {
    "gap": "signal lost",
    "clipped": "sensor overloaded",
    "drift": "foot's path uncertain",
    "side": "side uncertain",
    "impossible": "impossible values",
}
_MANY_STRIDES = 400  # from which their dots would run together
_MOST_BOUTS = 10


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
    """The strides that share a status: when they were, and how many on each side."""

    label: str
    paths: list[tuple[str, str]]
    counts: list[int]


class Account(NamedTuple):
    """All of one visit's strides."""

    visit: Visit
    sides: list[str]
    plots: list[charts.Chart]
    lanes: list[Lane]
    is_dense: bool


def headline(visits: Sequence[Visit]) -> list[Measure]:
    """The few figures that come first. One that is missing stays if a finding says why."""
    measures = [_measure(visits, key, *shown) for key, shown in _HEADLINE.items()]
    if not any(measure.is_known for measure in measures):
        return []
    return [m for m in measures if m.is_known or any(e.warnings for e in m.estimates)]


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
        estimate = Estimate(warnings=visit.warnings(key))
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
        strides = strides.assign(x=100 * landings(strides) / seconds)
        is_dense, plots = len(strides) > _MANY_STRIDES, []
        for column, title in _PLOTTED.items():
            if strides[column].notna().any():
                values = np.concatenate([other.result.strides[column] for other in walked])
                scale = charts.Scale.of(values, _LEAST_RANGE)
                paths = _dots(strides, scale(strides[column]), is_dense)
                plots.append(charts.Chart(title, paths, charts.time_ticks(seconds), scale.ticks()))
        sides = [side for side in anatomy.SIDES if (strides.side == side).any()]
        lanes = [
            Lane(
                status,
                _dots(own, np.where(own.side == "l", 32, 68), is_dense),
                [int((own.side == side).sum()) for side in sides],
            )
            for status, own in strides.groupby(_statuses(strides, visit.result.activity))
        ]
        lanes.sort(key=lambda lane: (not lane.label.startswith("Used"), -sum(lane.counts)))
        yield Account(visit, sides, plots, lanes, is_dense)


def _statuses(strides: pd.DataFrame, activity: str) -> np.ndarray:
    """For each stride how it was used, or the first reason why not."""
    is_unsteady, is_flagged = strides.kind != "steady", strides.quality != "measured"
    reasons = strides.doubt.map(lambda fault: _REASONS.get(fault, "not measured reliably"))
    statuses = [
        (strides.used & is_flagged, "Used in part: " + reasons),
        (strides.used & is_unsteady, "Used, though not steady"),
        (strides.used, "Used"),
        (is_flagged, "Left out: " + reasons),
        (strides.activity != activity, "Left out: " + strides.activity),
        (is_unsteady, "Left out: " + strides.kind.replace("turning", "in or beside a turn")),
        (strides.duration_s.notna(), "Left out: stairs the other way"),
    ]
    conditions, labels = zip(*statuses, strict=True)
    return np.select(conditions, labels, "Left out: no whole cycle")


def _dots(strides: pd.DataFrame, y: np.ndarray, is_dense: bool) -> list[tuple[str, str]]:
    """Those that were left out are hollow: a white dot lies on each. Dense ones are grey."""
    x, paths = strides.x.to_numpy(), []
    if is_dense:
        # On a grid, whose columns the sides take in turn, so that neither hides the other.
        x, y = 0.8 * (x // 0.8) + 0.4 * (strides.side == "r").to_numpy(), 2 * (y // 2)
    for (is_used, side), rows in sorted(strides.groupby(["used", "side"]).indices.items()):
        style, path = f"dot {side}" + " unused" * (not is_used), charts.dots(x[rows], y[rows])
        paths.append((style, path))
        if not is_used and not is_dense:
            paths.append((f"{style} hole", path))
    return paths


def bouts(visit: Visit) -> Table:
    """All of them, or the longest. A single one is told by the figures already."""
    table = visit.result.bouts
    longest = table.loc[(table.end_s - table.start_s).nlargest(_MOST_BOUTS).index].sort_index()
    rows = [
        [
            visit.moment(bout.start_s),
            words.duration(bout.end_s - bout.start_s),
            words.number(bout.steps),
            words.number(bout.distance_m, 1),
            words.number(bout.speed_m_s, 2),
            words.number(bout.cadence_steps_min),
        ]
        for bout in longest.itertuples()
        if len(table) > 1
    ]
    head = ["Start", "Time", "Steps", "Distance (m)", "Speed (m/s)", "Cadence (steps/min)"]
    note = f"These are the {_MOST_BOUTS} longest. " * (len(table) > _MOST_BOUTS)
    note += "A bout's figures take in its start, its stop and its turns."
    return Table(words.counted(len(table), "bout"), head, rows, note).without_unknowns()
