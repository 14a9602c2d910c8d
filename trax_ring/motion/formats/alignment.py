"""One time axis for all sensors: by their clocks where those are shared, else by their motion."""

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from trax_ring.motion.formats import delays
from trax_ring.motion.formats.recording import Notes
from trax_ring.motion.formats.streams import Sensor
from trax_ring.storage.times import DAY

_Times = TypeVar("_Times", float, np.ndarray)
_TOGETHER = 0.25  # s: start times are stamped on arrival, so those this close count as one
# Misfits below which the motion overrules an exact clock, shows a delay, and bears one out.
_PROVES, _SHOWS, _BEARS_OUT = 0.25, 0.6, 0.8
# Times the best misfit, for every other delay. Legs match each other half a stride apart, to 1.4.
_LEAD_TO_SHOW, _LEAD_TO_PROVE = 1.5, 2.5


@dataclasses.dataclass(frozen=True)
class Timing:
    """A sensor's time t is `offset + pace * t` on another clock. `basis` says how that is known."""

    offset: float = 0.0
    pace: float = 1.0
    basis: str = ""

    def __call__(self, times: _Times) -> _Times:
        return self.offset + self.pace * times


@dataclasses.dataclass(frozen=True)
class _Candidate:
    """What the files suggest to add to the second sensor's times.

    Attributes:
      is_shared: Whether it rests on a clock that both sensors read.
      is_exact: Whether that clock also made them sample at the same moments.
    """

    delay: float
    basis: str
    is_shared: bool
    is_exact: bool = False


@dataclasses.dataclass(frozen=True)
class _Link:
    """The second sensor's timing on the first one's clock. Links of low `cost` are used first."""

    first: int
    second: int
    timing: Timing
    cost: float
    warning: str = ""


def align(sensors: Sequence[Sensor], by: str | Sequence[float], notes: Notes) -> list[Timing]:
    """Each sensor's timing on the first one's clock, by "auto", "clock", "rows" or given delays."""
    links = list(_found(sensors) if by == "auto" else _as_told(sensors, by))
    timings = {0: Timing()}
    while onward := [link for link in links if (link.first in timings) != (link.second in timings)]:
        link = min(onward, key=lambda link: link.cost)
        known, new, step = link.first, link.second, link.timing
        if new in timings:
            known, new = new, known
            step = Timing(-step.offset / step.pace, 1 / step.pace, step.basis)
        base = timings[known]
        timings[new] = Timing(base(step.offset), base.pace * step.pace, step.basis)
        if link.warning:
            notes.warn(sensors[link.second].name, link.warning)
        if by == "auto" and sensors[known].clock is not sensors[new].clock:
            _tell(sensors[known], sensors[new], step, notes)
    if apart := [sensor.name for i, sensor in enumerate(sensors) if i not in timings]:
        raise ValueError(
            f"{', '.join(apart)} and {sensors[0].name} share no clock, and their motion does not "
            "show how they line up; that takes some seconds in which neighbouring bodies move. If "
            "the files start at the same moment, give --align rows, and if their clocks agree, "
            "--align clock. Or give by how many seconds each later one started after the first, "
            "with --delays (align= or delays= in Python)."
        )
    return [timings[i] for i in range(len(sensors))]


def _tell(known: Sensor, new: Sensor, step: Timing, notes: Notes) -> None:
    later = step(new.clock.times[0]) - known.clock.times[0]
    if step.pace == 1 and abs(later) < new.clock.period / 2:
        for sensor in (known, new):
            notes.assume(sensor.name, f"they start together, by their {step.basis}.")
        return
    drift = f", and its clock gains {1e6 / step.pace - 1e6:+.0f} ppm" * bool(step.pace != 1)
    notes.assume(new.name, f"by {step.basis} it starts {later:+z.3f} s from {known.name}{drift}.")


def _as_told(sensors: Sequence[Sensor], by: str | Sequence[float]) -> Iterator[_Link]:
    first = sensors[0]
    for i, sensor in enumerate(sensors[1:], 1):
        delay: float | None = first.clock.times[0] - sensor.clock.times[0]
        if by == "clock":
            delay = _by_clock(first, sensor)
        if delay is None:
            raise ValueError(
                f"{first.name} and {sensor.name} have no clocks of a kind to align by."
            )
        later, basis = (0, by) if isinstance(by, str) else (by[i - 1], "the delay given")
        yield _Link(0, i, Timing(delay + later, 1, basis), 0)


def _found(sensors: Sequence[Sensor]) -> Iterator[_Link]:
    """Links between pairs, neighbours in the list first, until sure ones join all the sensors."""
    groups = list(range(len(sensors)))
    for i, j in sorted(itertools.combinations(groups, 2), key=lambda pair: pair[1] - pair[0]):
        if groups[i] != groups[j] and (link := _link(sensors, i, j)):
            yield link
            if link.cost < _PROVES:
                groups = [groups[i] if group == groups[j] else group for group in groups]


def _link(sensors: Sequence[Sensor], i: int, j: int) -> _Link | None:
    first, second = sensors[i], sensors[j]
    candidates = _candidates(first, second)
    shared = [candidate for candidate in candidates if candidate.is_shared]
    is_plain = shared and _holds(first, second, shared)
    verdict = None if is_plain else _by_motion(first, second, candidates)
    if not (verdict or shared):
        return None
    chosen, cost = verdict or (shared[0], 0.0)
    timing = chosen if isinstance(chosen, Timing) else Timing(chosen.delay, 1, chosen.basis)
    start = second.clock.times[0]
    off = float(timing(start) - start - candidates[0].delay)
    has_expectation = candidates[0].is_shared or isinstance(chosen, _Candidate)
    is_wrong = has_expectation and abs(off) > _TOGETHER / 5
    warning = (
        f"by the {candidates[0].basis} it is {off:+.2f} s out of step with {first.name}; aligned "
        f"by {timing.basis} instead (--align clock overrules)."
    )
    return _Link(i, j, timing, 0 if shared else cost, warning if is_wrong else "")


def _holds(first: Sensor, second: Sensor, shared: Sequence[_Candidate]) -> bool:
    """Whether the first of the shared clocks is so plainly right that no search is needed."""
    if first.origin == second.origin and first.clock.times[0] == second.clock.times[0]:
        return True
    if np.ptp([candidate.delay for candidate in shared]) > _TOGETHER:
        return False
    fit = delays.near(first, second, shared[0].delay)
    return bool(fit and fit.misfit < _SHOWS and fit.allows(shared[0].delay))


def _by_motion(
    first: Sensor, second: Sensor, candidates: Sequence[_Candidate]
) -> tuple[_Candidate | Timing, float] | None:
    """The candidate that the motion bears out or the timing that it shows, and the misfit."""
    fits = delays.search(first, second, [candidate.delay for candidate in candidates])
    if not fits or fits[0].misfit > _BEARS_OUT:
        return None
    fit = delays.refined(first, second, fits[0])
    lead = fits[1].misfit / fits[0].misfit if fits[1:] else np.inf
    is_shown = fit.is_sharp and fit.misfit < _SHOWS and lead > _LEAD_TO_SHOW + fit.misfit
    if any(candidate.is_exact for candidate in candidates):
        is_shown &= fit.misfit < _PROVES and lead > _LEAD_TO_PROVE
    has_clock = any(candidate.is_shared for candidate in candidates)
    for candidate in candidates:
        # That the best of all delays is one that the files suggest is no chance.
        is_backed = candidate.is_shared or is_shown or (fit.is_sharp and not has_clock)
        if is_backed and fit.allows(candidate.delay):
            return candidate, fit.misfit
    pace = 1 / (1 - fit.drift)
    timing = Timing((fit.delay - fit.drift * fit.centre) * pace, pace, "motion")
    return (timing, fit.misfit) if is_shown else None


def _candidates(first: Sensor, second: Sensor) -> list[_Candidate]:
    """By the clocks, by the stated start times and by the first rows, the most exact first."""
    a, b = first.clock, second.clock
    by_rows = float(a.times[0] - b.times[0])
    candidates = []
    if (delay := _by_clock(first, second)) is not None:
        # Clocks that were started apart hardly ever tick together, unless each file starts at zero.
        ticks = (by_rows - delay) / a.period
        in_step = abs(ticks - round(ticks)) < 0.02 and abs(a.period / b.period - 1) < 1e-3
        is_running = delay != 0 or min(a.times[0], b.times[0]) >= 10 * a.period
        overlaps = b.times[0] + delay < a.times[-1] and a.times[0] < b.times[-1] + delay
        is_exact = bool(overlaps and (first.origin == second.origin or (in_step and is_running)))
        is_shared = is_exact or bool(overlaps and a.is_dated and b.is_dated)
        candidates.append(_Candidate(delay, a.kind, is_shared, is_exact))
    elif first.origin == second.origin:
        candidates.append(_Candidate(by_rows, "rows", True))
    if a.started is not None and b.started is not None and not (a.is_dated and b.is_dated):
        later = (b.started - a.started + DAY / 2) % DAY - DAY / 2
        if abs(later) < _TOGETHER:
            candidates.append(_Candidate(by_rows, "rows", True))
        elif -np.ptp(b.times) < later < np.ptp(a.times):
            candidates.append(_Candidate(by_rows + later, "start times", True))
    return [*candidates, _Candidate(by_rows, "rows", False)]


def _by_clock(first: Sensor, second: Sensor) -> float | None:
    """Zero, unless one clock overflowed just before it started; None if they are not comparable."""
    a, b = first.clock, second.clock
    if a.kind != b.kind or a.kind == "rows":
        return None
    wrap = max(a.wrap or 0, b.wrap or 0)
    turns = (a.times[0] - b.times[0]) / wrap if wrap else 0
    return round(turns) * wrap if abs(turns - round(turns)) < 0.1 else 0.0
