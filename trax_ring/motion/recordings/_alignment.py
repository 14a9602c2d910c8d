"""Putting sensors on one time axis, by their clocks unless those prove wrong."""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
from scipy import signal

from trax_ring.motion.recordings._recording import Notes
from trax_ring.motion.recordings._sensors import Sensor

_TOGETHER = 0.25  # s: starts or ends this close count as the same moment
_COMPARISON_RATE = 50.0  # Hz
_COMPARED = 300.0  # s from the start of each sensor
_MARGINS = (1.5, 1.15, 0.9)  # by which the motion must favour the starts, for 0, 1 and 2 witnesses


def align(sensors: Sequence[Sensor], by: str, notes: Notes) -> list[Sensor]:
    """The sensors with their times counted from the first sample of the first one."""
    starts = [0.0]
    for before, sensor in itertools.pairwise(sensors):
        starts.append(starts[-1] + _delay(before, sensor, by, notes))
    return [_starting_at(sensor, start) for sensor, start in zip(sensors, starts, strict=True)]


def _starting_at(sensor: Sensor, start: float) -> Sensor:
    origin = sensor.streams["gyr"].clock.times[0]
    streams = {
        quantity: dataclasses.replace(
            stream,
            clock=dataclasses.replace(stream.clock, times=stream.clock.times - origin + start),
        )
        for quantity, stream in sensor.streams.items()
    }
    return Sensor(sensor.name, streams)


def _delay(first: Sensor, second: Sensor, by: str, notes: Notes) -> float:
    """By how many seconds the second sensor started after the first."""
    a, b = first.streams["gyr"].clock, second.streams["gyr"].clock
    comparable = a.kind == b.kind != "rows"
    if by == "clock" and not comparable:
        raise ValueError(f"{first.name} and {second.name} have no clocks of a kind to align by.")
    by_clock = float(b.times[0] - a.times[0]) if comparable else 0.0
    if wrap := max(a.wrap or 0, b.wrap or 0):  # one of them may have wrapped just before it started
        turns = round(by_clock / wrap)
        by_clock -= turns * wrap if abs(by_clock - turns * wrap) < 0.1 * wrap else 0
    if by != "auto":
        return by_clock if by == "clock" else 0.0
    if first.streams["gyr"].path == second.streams["gyr"].path and a.times[0] == b.times[0]:
        return 0.0

    likeness = _Likeness(first, second)
    lengths = [float(clock.times[-1] - clock.times[0]) for clock in (a, b)]
    witnessed = a.started is not None and b.started is not None
    by_start = (b.started or 0.0) - (a.started or 0.0) if witnessed else 0.0
    by_start *= abs(by_start) > _TOGETHER  # start times are stamped on arrival, so only roughly

    if not comparable:
        delay, basis = by_start, "start times" if by_start else "rows"
        notes.assume(
            second.name, f"aligned with {first.name} by {basis}, for want of a shared clock."
        )
    elif _clock_is_wrong(by_clock, by_start, witnessed, lengths, likeness):
        delay, basis = by_start, "start times" if by_start else "rows"
        notes.warn(
            second.name,
            f"by the {b.kind} it starts {by_clock:+.2f} s from {first.name}, which the files and "
            f"the motion do not bear out; aligned by {basis} instead (--align clock overrules).",
        )
    else:
        delay = by_clock
        notes.assume(second.name, f"aligned with {first.name} by the {b.kind} ({delay:+.3f} s).")
    best = likeness.best_delay()
    if abs(best - delay) > _TOGETHER and likeness(best) > 2 * likeness(delay) > 0:
        notes.warn(
            second.name,
            f"its motion matches that of {first.name} much better when shifted by "
            f"{best - delay:+.2f} s; check that the sensors were synchronised.",
        )
    return delay


def _clock_is_wrong(
    by_clock: float, by_start: float, witnessed: bool, lengths: list[float], likeness: "_Likeness"
) -> bool:
    """Whether the delay that the clocks give should yield to that of the starts of the files."""
    ends_apart = abs(by_clock + lengths[1] - lengths[0])
    if abs(by_clock - by_start) <= _TOGETHER or ends_apart <= _TOGETHER:
        return False
    if not -lengths[1] < by_clock < lengths[0]:
        return True
    # Stated start times, and files of one length, each speak for the starts of the files.
    witnesses = witnessed + (abs(lengths[0] - lengths[1]) <= _TOGETHER)
    if abs(by_clock) > _COMPARED / 2:
        return witnesses > 0
    return likeness(by_start) > _MARGINS[witnesses] * likeness(by_clock)


class _Likeness:
    """How strongly two sensors' signals are related, for each delay between their starts.

    Linked bodies share their jolts. The measure is the norm of the cross-correlation matrix of the
    whitened changes in all six channels, which no mounting angle or unit affects.
    """

    def __init__(self, first: Sensor, second: Sensor) -> None:
        a, b = _jolts(first), _jolts(second)
        products = signal.fftconvolve(a[:, :, None], b[::-1, None, :], axes=0)
        overlap = signal.fftconvolve(np.ones(len(a)), np.ones(len(b)))
        # Chance alone grows as the root of the overlap; a very short one proves nothing.
        chance = np.sqrt(overlap.clip(overlap.max() / 4))
        self._scores = np.linalg.norm(products, axis=(1, 2)) / chance
        self._delays = signal.correlation_lags(len(a), len(b)) / _COMPARISON_RATE

    def __call__(self, delay: float) -> float:
        return float(self._scores[np.abs(self._delays - delay) < 0.05].max(initial=0))

    def best_delay(self) -> float:
        return float(self._delays[self._scores.argmax()])


def _jolts(sensor: Sensor) -> np.ndarray:
    """[n, 6] changes from sample to sample, uncorrelated with each other and of one size."""
    times = sensor.streams["gyr"].clock.times
    span = np.clip(times[-1] - times[0], 7 / _COMPARISON_RATE, _COMPARED)
    grid = times[0] + np.arange(0, span, 1 / _COMPARISON_RATE)
    channels = []
    for stream in sensor.streams.values():
        known = np.isfinite(stream.values).all(axis=1)
        channels += [np.interp(grid, stream.clock.times[known], x) for x in stream.values[known].T]
    directions, sizes, _ = np.linalg.svd(np.diff(channels).T, full_matrices=False)
    return directions * (sizes > 1e-6 * sizes[0])
