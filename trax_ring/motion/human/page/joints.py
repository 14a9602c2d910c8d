"""Joint angles: their curves and peaks, and the repetitions of an exercise."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trax_ring.motion.human import anatomy, words
from trax_ring.motion.human.page import charts
from trax_ring.motion.human.page.measures import Estimate, Measure, Table, Visit

# In the order shown: each angle's name, and the words for its positive and negative direction.
_ANGLES = {
    "hip_flexion": ("flexion", "extension"),
    "knee_flexion": ("flexion", "extension"),
    "ankle_dorsiflexion": ("dorsiflexion", "plantar flexion"),
    "hip_adduction": ("adduction", "abduction"),
    "hip_rotation": ("internal rotation", "external rotation"),
    "ankle_inversion": ("inversion", "eversion"),
    "shoulder_flexion": ("flexion", "extension"),
    "shoulder_adduction": ("adduction", "abduction"),
    "shoulder_rotation": ("internal rotation", "external rotation"),
    "elbow_flexion": ("flexion", "extension"),
    "elbow_pronation": ("pronation", "supination"),
    "wrist_flexion": ("flexion", "extension"),
    "pelvis_tilt": ("anterior tilt", "posterior tilt"),
    "pelvis_obliquity": ("left side up", "right side up"),
    "trunk_flexion": ("flexion", "extension"),
    "trunk_bending": ("right bend", "left bend"),
    "trunk_rotation": ("left rotation", "right rotation"),
    "neck_flexion": ("flexion", "extension"),
    "neck_bending": ("right bend", "left bend"),
    "neck_rotation": ("left rotation", "right rotation"),
}
_LEAST_RANGE = 20.0  # degrees, so that a joint that hardly moves looks it
_MOST_REPETITIONS = 40


class Trace(NamedTuple):
    """One visit's angle on one side, in degrees: [cycles, 101], or [1, T] for all of it."""

    visit: Visit
    name: str
    curves: np.ndarray

    @property
    def side(self) -> str:
        """`l`, `r`, or `c` for the trunk."""
        return "c" if self.name in _ANGLES else self.name[-1]

    @property
    def style(self) -> str:
        return "before" if self.visit.is_baseline else self.side

    @property
    def label(self) -> str:
        return self.visit.name or anatomy.SIDES.get(self.side, "").capitalize()

    @property
    def bound(self) -> float:
        """The mean 95% bound in degrees if the angle is inferred, and else zero."""
        return np.degrees(np.nanmean(self.visit.result.inferred.get(self.name, 0)))


class Card(NamedTuple):
    """A chart of left against right, or of one side in two visits, with the traces' peaks."""

    chart: charts.Chart
    directions: tuple[str, str]  # Of a positive and of a negative angle.
    traces: list[Trace]
    peaks: list[Measure]


def over_cycle(visits: Sequence[Visit]) -> Iterator[Card]:
    """For the angles that are known over whole strides."""
    for kind in _ANGLES:
        traces = [
            Trace(visit, name, np.degrees(cycles))
            for visit, name in _known(visits, kind)
            if len(cycles := visit.result.cycles(name))
        ]
        scale = _scale([charts.spread(trace.curves) for trace in traces])
        for title, group in _groups(kind, traces):
            cycles_of = {trace.style: trace.curves for trace in group}
            toe_offs = {trace.style: _toe_off(trace) for trace in group}
            yield _card(kind, group, charts.over_cycle(title, cycles_of, toe_offs, scale))


def over_time(visits: Sequence[Visit]) -> Iterator[Card]:
    """For an exercise, and for the angles that strides do not sum up."""
    for kind in _ANGLES:
        known = list(_known(visits, kind))
        if all(v.result.repetitions.empty and len(v.result.cycles(name)) for v, name in known):
            continue
        traces = [Trace(v, name, np.degrees(v.result.angles[name])[None]) for v, name in known]
        scale = _scale([trace.curves for trace in traces])
        seconds = max(trace.visit.result.seconds for trace in traces)
        for title, group in _groups(kind, traces):
            curves = {trace.style: _extended(trace, seconds) for trace in group}
            yield _card(kind, group, charts.over_time(title, curves, seconds, scale))


def _known(visits: Sequence[Visit], kind: str) -> Iterator[tuple[Visit, str]]:
    for name in (f"{kind}_l", f"{kind}_r", kind):
        for visit in visits:
            if np.isfinite(visit.result.angles.get(name, np.nan)).any():
                yield visit, name


def _scale(curves: list[np.ndarray]) -> charts.Scale:
    return charts.Scale.of(np.concatenate([[0], *curves], axis=None), _LEAST_RANGE, "°")


def _groups(kind: str, traces: list[Trace]) -> Iterator[tuple[str, list[Trace]]]:
    """Four curves in one chart cannot be read, so with two visits each side has its own."""
    groups: dict[str, list[Trace]] = {}
    for trace in traces:
        groups.setdefault(trace.name if trace.visit.name else kind, []).append(trace)
    for name, group in groups.items():
        inferred = [trace.label.lower() for trace in group if trace.bound]
        mark = " (inferred)" if len(inferred) == len(group) else f" ({''.join(inferred)} inferred)"
        yield words.spoken(name).capitalize() + mark * bool(inferred), group


def _toe_off(trace: Trace) -> float:
    return 100 * trace.visit.result.gait.get(f"stance_share_{trace.side}", np.nan)


def _extended(trace: Trace, seconds: float) -> np.ndarray:
    """The shorter of two visits ends early on their common axis."""
    n_more = round((seconds - trace.visit.result.seconds) * trace.visit.result.rate)
    return np.append(trace.curves, np.full(n_more, np.nan))


def _card(kind: str, traces: list[Trace], chart: charts.Chart) -> Card:
    """A joint that stays on one side of zero has a least flexion rather than a peak extension."""
    positive, negative = _ANGLES[kind]
    highs = [np.nanmax(trace.curves, axis=1) for trace in traces]
    lows = [np.nanmin(trace.curves, axis=1) for trace in traces]
    upper, lower = {f"Peak {positive}": highs}, {f"Peak {negative}": [-low for low in lows]}
    if all(low.mean() > 0 for low in lows):
        lower = {f"Least {positive}": lows}
    elif all(high.mean() < 0 for high in highs):
        upper = {f"Least {negative}": [-high for high in highs]}
    columns = upper | lower | {"Range": [high - low for high, low in zip(highs, lows, strict=True)]}
    peaks = [
        Measure(label, "°", 0, [Estimate.mean_of(own) for own in values])
        for label, values in columns.items()
    ]
    return Card(chart, (positive, negative), traces, peaks)


def repetitions(visit: Visit) -> Table:
    """The first ones, with the angle that they were counted on."""
    table = visit.result.repetitions
    rows = [
        [
            str(i),
            words.number(row.start_s, 1),
            words.number(row.end_s - row.start_s, 1),
            *map(words.number, np.degrees([row.peak_rad, row.range_rad])),
        ]
        for i, row in enumerate(table.head(_MOST_REPETITIONS).itertuples(), 1)
    ]
    note = f"Counted on {words.spoken(table.angle.iloc[0])}, which moves most." if rows else ""
    note += f" The first {len(rows)} are listed." * (len(table) > len(rows))
    head = ["Number", "Start (s)", "Time (s)", "Peak (°)", "Range (°)"]
    return Table(words.counted(len(table), "repetition"), head, rows, note)
