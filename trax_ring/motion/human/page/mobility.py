"""What a sensor on the trunk adds: timed tests, turns, standing up and sitting down, whole days."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from trax_ring.motion.human import words
from trax_ring.motion.human.page import charts
from trax_ring.motion.human.page.measures import Estimate, Measure, Table, Visit

_TESTS = {"timed_up_and_go": "Timed up-and-go", "sit_to_stands": "{rises} sit-to-stands"}
_MOVES = {"sit_to_stand": "Standing up", "stand_to_sit": "Sitting down"}
_MOST_ATTEMPTS = 6
_DEGREES = 180 / np.pi
# A column → its label, its unit, the number of decimals, and the factor to that unit.
_COLUMNS = {
    "duration_s": ("Time", "s", 1, 1),
    "angle_rad": ("Angle", "°", 0, _DEGREES),
    "peak_rad_s": ("Peak turning speed", "°/s", 0, _DEGREES),
    "rise_m": ("Change of height", "cm", 0, 100),
    "lean_rad": ("Lean of the trunk", "°", 0, _DEGREES),
    "peak_speed_m_s": ("Peak vertical speed", "m/s", 2, 1),
}
# A column of `Result.days` → its label, the number of decimals, and the factor to its unit.
_DAILY = {
    "steps": ("Steps", 0, 1),
    "bouts": ("Bouts", 0, 1),
    "speed_m_s": ("Speed (m/s)", 2, 1),
    "worn_s": ("Worn (h)", 1, 1 / 3600),
    "recorded_s": ("Recorded (h)", 1, 1 / 3600),
    "walking_s": ("Walking (min)", 0, 1 / 60),
    "cadence_steps_min": ("Cadence (steps/min)", 0, 1),
    "sit_to_stands": ("Times stood up", 0, 1),
}


class Phase(NamedTuple):
    """A part of a timed test. Its bar is placed in percent of the longest test of that kind."""

    label: str
    seconds: float
    left: float
    width: float


class Attempt(NamedTuple):
    """One go at a timed test."""

    title: str
    seconds: float
    phases: list[Phase]


def total_times(visits: Sequence[Visit]) -> list[Measure]:
    """Each test's whole time, as the mean of a visit's attempts."""
    return [
        Measure(name, "s", 1, [Estimate.mean_of(list(map(_total, own))) for own in of_visits])
        for name, of_visits in _tests(visits).items()
    ]


def attempts(visits: Sequence[Visit]) -> Iterator[Attempt]:
    """The first few at each test in each visit."""
    for name, of_visits in _tests(visits).items():
        longest = max(_total(rows) for own in of_visits for rows in own)
        for visit, own in zip(visits, of_visits, strict=True):
            for i, rows in enumerate(own[:_MOST_ATTEMPTS], 1):
                total, *parts = rows.itertuples()
                phases = [
                    Phase(
                        words.spoken(part.phase).capitalize(),
                        part.duration_s,
                        100 * (part.start_s - total.start_s) / longest,
                        100 * part.duration_s / longest,
                    )
                    for part in parts
                ]
                title = f"{name}, attempt {i} of {len(own)}" if len(own) > 1 else name
                yield Attempt(visit.own(title), total.duration_s, phases)


def _tests(visits: Sequence[Visit]) -> dict[str, list[list[pd.DataFrame]]]:
    """A test's name → each visit's attempts. Four sit-to-stands are another test than five."""
    found: dict[str, list[list[pd.DataFrame]]] = {}
    for i, visit in enumerate(visits):
        for (test, _), rows in visit.result.tests.groupby(["test", "number"], sort=False):
            name = _TESTS[test].format(rises=rows.phase.str.startswith("stand_up").sum())
            found.setdefault(name, [[] for _ in visits])[i].append(rows)
    return found


def _total(attempt: pd.DataFrame) -> float:
    return attempt.duration_s.iloc[0]


def moves(visits: Sequence[Visit]) -> dict[str, list[Measure]]:
    """The title of each kind of move that was seen → its mean figures."""
    found = {"Turns": _means([visit.result.turns for visit in visits])}
    transitions = [visit.result.transitions for visit in visits]
    for kind, title in _MOVES.items():
        found[title] = _means([t[t.kind == kind] for t in transitions])
    return {title: measures for title, measures in found.items() if measures}


def _means(tables: list[pd.DataFrame]) -> list[Measure]:
    tables = [table.assign(duration_s=table.end_s - table.start_s) for table in tables]
    measures = []
    for column, (label, unit, decimals, factor) in _COLUMNS.items():
        if column in tables[0]:
            estimates = [Estimate.mean_of(factor * table[column].abs()) for table in tables]
            measures.append(Measure(label, unit, decimals, estimates))
    return [measure for measure in measures if measure.is_known]


def days(visit: Visit) -> Table:
    """One row for each day of a long recording."""
    rows = [
        [words.day(day["start"])]
        + [words.number(factor * day[key], places) for key, (_, places, factor) in _DAILY.items()]
        for day in visit.result.days.to_dict("records")
    ]
    head = ["Day", *(label for label, *_ in _DAILY.values())]
    note = "Speed and cadence are of all level walking, with its starts, stops and turns."
    return Table("Day by day", head, rows, note).without_unknowns()


def hours(visits: Sequence[Visit]) -> list[charts.Chart]:
    """The mean day of each long recording."""
    means = {
        "before" if visit.is_baseline else "c": _mean_day(visit.result.hours) for visit in visits
    }
    shown = {"steps": ("Steps", 100), "bouts": ("Bouts", 5), "speed": ("Speed (m/s)", 1)}
    return [
        charts.over_day(title, {s: mean[key].to_numpy() for s, mean in means.items()}, least_range)
        for key, (title, least_range) in shown.items()
        if any(mean[key].notna().any() for mean in means.values())
    ]


def _mean_day(hours: pd.DataFrame) -> pd.DataFrame:
    """One row for each of 24 hours, NaN where the sensor was never worn."""
    of_day = [s.components.hours if isinstance(s, pd.Timedelta) else s.hour for s in hours.start]
    timed = hours.walking_s.where(hours.speed_m_s.notna())
    sums = hours[["worn_s", "steps", "bouts"]].assign(timed=timed, way=timed * hours.speed_m_s)
    sums = sums.groupby(np.array(of_day)).sum()
    sums = sums[sums.worn_s > 0]
    n_hours = (sums.worn_s / 3600).clip(lower=1)  # A few minutes do not speak for an hour.
    means = sums[["steps", "bouts"]].div(n_hours, axis=0).assign(speed=sums.way / sums.timed)
    return means.reindex(range(24))
