"""Mending a column of time stamps or counts, in whatever unit: disorder, repeats and jitter."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from trax_ring.motion.formats import counters
from trax_ring.motion.formats.counters import DISORDER
from trax_ring.motion.formats.recording import Notes
from trax_ring.motion.formats.table import Table
from trax_ring.support import pieces

_EXAMINED = 20_000  # rows, where a property of the whole column is judged
_STRETCH = 100  # rows, among which some stamp is likely to have come without delay


def unsteadiness(raw: np.ndarray) -> float:
    """By what share of the mean step the steps typically miss the usual one."""
    steps = np.diff(raw[np.isfinite(raw)][:_EXAMINED])
    typical = np.mean(steps.clip(0, np.quantile(steps, 0.999)))
    misses = np.abs(steps - np.median(steps)) / (typical or 1)
    return float(np.mean(misses.clip(max=1)) + (np.median(steps) <= 0))


def usual_step(ticks: np.ndarray) -> float:
    """The mean step between increasing times, not counting the steps over lost samples."""
    steps = pieces.steps(ticks)
    shortest, longest = pieces.extremes(steps)
    overall = float(ticks[-1] - ticks[0]) / len(steps)
    if longest < 1.5 * overall and shortest > 0.5 * overall:
        return overall
    step = float(np.quantile(_some(steps), 0.4, method="lower"))
    for _ in range(3):
        parts = (steps[rows] for rows in pieces.slices(steps))
        usual = (part[np.abs(part - step) <= 0.55 * step] for part in parts)
        total, count = np.sum([(part.sum(), len(part)) for part in usual], axis=0)
        step = float(total / count)
    # Where nothing is lost, the ends give the step without any of the jitter.
    return overall if longest < 1.9 * step and _off_the_line(ticks) < overall else step


def put_in_order(
    table: Table,
    kind: str,
    raw: np.ndarray,
    counts: np.ndarray | None,
    samples: np.ndarray,
    rows: np.ndarray,
    wrap: float | None,
    notes: Notes,
) -> tuple[np.ndarray, np.ndarray]:
    """The usable ones of `rows`, and their ticks in order. Those start again at `wrap`."""
    name = table.place.name
    if not (is_timed := pieces.taken(pieces.mapped(np.isfinite, raw), rows)).all():
        untimed, rows = pieces.taken(rows, ~is_timed), pieces.taken(rows, is_timed)
        lines = table.lines[untimed[np.isfinite(samples[untimed]).all(axis=1)]]
        if len(lines):
            notes.warn(
                name, f"left out {len(lines)} row(s) with no time, first on line {lines[0]}."
            )
    ticks = counters.unwrapped(pieces.taken(raw, rows), wrap)
    shortest, longest = pieces.extremes(steps := pieces.steps(ticks))
    if 0 < longest < DISORDER * shortest:
        return rows, ticks
    steps = _some(pieces.taken(steps, pieces.mapped(lambda part: part != 0, steps)))
    leeway = DISORDER * max(np.quantile(np.abs(steps), 0.9, method="lower"), _burst_interval(ticks))

    def are_stray(part: np.ndarray) -> np.ndarray:
        around = np.median(sliding_window_view(np.pad(part, 2, "reflect"), 5), axis=1)
        return np.abs(part - around) > leeway

    if len(rows) > 5 and (is_stray := pieces.mapped(are_stray, ticks, margin=4)).any():
        line = table.lines[rows[is_stray.argmax()]]
        notes.warn(
            name, f"left out {is_stray.sum()} row(s) with a stray time, first on line {line}."
        )
        rows, ticks = pieces.taken(rows, ~is_stray), pieces.taken(ticks, ~is_stray)

    if counts is not None and _burst_interval(ticks) == 0:
        steps, skips = pieces.steps(ticks), pieces.steps(pieces.taken(counts, rows))
        if (jumps := pieces.mapped(lambda a, b: (abs(a) > leeway) & (b == 1), steps, skips)).any():
            line = table.lines[rows[jumps.argmax() + 1]]
            notes.warn(name, f"the clock jumps on line {line}; followed the packet counter there.")
            steps[jumps] = np.median(_some(steps))
            ticks = pieces.summed(ticks[0], steps)

    if pieces.extremes(pieces.steps(ticks))[0] < 0:
        if (backwards := np.maximum.accumulate(ticks) - ticks > leeway).any():
            row = rows[backwards.argmax()]
            raise ValueError(
                f"{table.place}, line {table.lines[row]}: time runs backwards in the {kind}, to "
                f"{raw[row]:.12g}; give each recording a file of its own, with its rows in order."
            )
        order = np.argsort(ticks, kind="stable")
        rows, ticks = pieces.taken(rows, order), pieces.taken(ticks, order)
    return _without_repeats(table, kind, samples, rows, ticks, notes)


def _without_repeats(
    table: Table, kind: str, samples: np.ndarray, rows: np.ndarray, ticks: np.ndarray, notes: Notes
) -> tuple[np.ndarray, np.ndarray]:
    """A packet that was written twice has the same time and the same samples."""

    def are_alike(part: slice) -> np.ndarray:
        return (samples[rows[1:][part]] == samples[rows[:-1][part]]).all(axis=1)

    is_late = np.r_[False, pieces.mapped(np.equal, ticks[1:], ticks[:-1])]
    is_repeated = is_late & np.r_[False, pieces.joined(are_alike, rows[1:], samples)]
    # Among many rows with one stamp, a sensor at rest reads the same now and then.
    if is_repeated.sum() > 0.5 * is_late.sum():
        notes.warn(
            table.place.name, f"left out {is_repeated.sum()} row(s) that repeat the one before."
        )
        rows, ticks, is_late = (pieces.taken(a, ~is_repeated) for a in (rows, ticks, is_late))
    if len(rows) < 2 or ticks[0] == ticks[-1]:
        raise ValueError(f"{table.place} has fewer than two rows with usable {kind}.")
    if _burst_interval(ticks) and (kind == "packet counter" or np.count_nonzero(~is_late) < 3):
        raise ValueError(
            f"{table.place} has several rows for each time; name the column that tells their "
            "sensors apart `sensor`, and keep all digits of the time stamps."
        )
    if kind == "packet counter":
        return pieces.taken(rows, ~is_late), pieces.taken(ticks, ~is_late)
    return rows, ticks


def evened(
    table: Table, ticks: np.ndarray, places: np.ndarray | None, samples: np.ndarray, notes: Notes
) -> np.ndarray:
    """Ticks that increase strictly, without unevenness that is the stamps' and not the samples'.

    `places` number the rows with the lost ones counted, if a counter tells them.
    """
    step = (ticks[-1] - ticks[0]) / (len(ticks) - 1)
    if _off_the_line(ticks) < 0.1 * step:  # no more than rounding
        return pieces.joined(lambda rows: ticks[0] + np.r_[rows] * step, ticks)
    steps, in_bursts = pieces.steps(ticks), bool(_burst_interval(ticks))
    usual = np.median(some := _some(steps))
    jitters = np.quantile(np.abs(some - usual), 0.85) > 0.05 * usual
    is_strict = pieces.extremes(steps)[0] > 0
    if is_strict and not in_bursts and not (jitters and not _shows_in_the_motion(steps, samples)):
        return ticks
    if in_bursts:
        notes.warn(table.place.name, "the time stamps come in bursts; spread the rows evenly.")
    else:
        notes.assume(
            table.place.name, "the samples are evenly spaced, and only their stamps jitter."
        )
    if places is None:
        places = pieces.joined(lambda rows: np.r_[rows].astype(float), ticks)
    spread = pieces.mapped(_without_delays, ticks, places, margin=_EXAMINED)
    for seam in range(pieces.LENGTH, len(spread), pieces.LENGTH):
        spread[seam - 1 : seam + _EXAMINED] = _rising(spread[seam - 1 : seam + _EXAMINED])
    return spread


def _some(values: np.ndarray) -> np.ndarray:
    """Enough of them for a median."""
    return pieces.thinned(values, len(values) // pieces.LENGTH + 1)


def _off_the_line(ticks: np.ndarray) -> float:
    """How far the ticks stray at most from evenly spaced ones with the same ends."""
    step = (ticks[-1] - ticks[0]) / (len(ticks) - 1)
    return max(np.abs(ticks[p] - ticks[0] - step * np.r_[p]).max() for p in pieces.slices(ticks))


def _without_delays(ticks: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Stamps made on arrival are late, never early, so the true times follow the earliest ones."""
    steps = np.diff(ticks)
    interval = max(_burst_interval(ticks), np.median(steps))
    is_usual = steps < 6 * interval
    step = steps[is_usual].sum() / np.diff(places)[is_usual].sum()
    stretch = max(_STRETCH, round(3 * interval / step))
    delays = ticks - step * places
    # After a pause in the link the rows catch up. After lost samples they do not.
    gaps = [
        i
        for i in np.flatnonzero(~is_usual) + 1
        if delays[i : i + stretch].min() - delays[max(i - stretch, 0) : i].min() > 3 * interval
    ]
    spread = []
    for run in np.split(np.arange(len(ticks)), gaps):
        parts = np.array_split(run, max(len(run) // stretch, min(len(run), 2)))
        slope = step
        if len(run) > stretch:
            slope = np.polyfit(places[run], ticks[run] - ticks[run[0]], 1)[0]
        late = ticks - slope * places if len(gaps) < 50 else delays
        knots = np.array([part[late[part].argmin()] for part in parts])
        if places[knots[-1]] - places[knots[0]] > 0.3 * len(run):
            slope = (ticks[knots[-1]] - ticks[knots[0]]) / (places[knots[-1]] - places[knots[0]])
        offsets = ticks[knots] - slope * places[knots]
        if np.ptp(offsets) < step:
            offsets[:] = np.median(offsets)
        spread.append(slope * places[run] + np.interp(places[run], places[knots], offsets))
    return _rising(np.concatenate(spread))


def _rising(ticks: np.ndarray) -> np.ndarray:
    """With no step shorter than half the usual one."""
    least = 0.5 * np.median(np.abs(np.diff(ticks))) * np.arange(len(ticks))
    return np.maximum.accumulate(ticks - least) + least


def _shows_in_the_motion(steps: np.ndarray, samples: np.ndarray) -> bool:
    """Whether the samples change more over the longer steps, as they do if those are real."""
    steps = steps[:_EXAMINED]
    changes = np.linalg.norm(np.diff(samples[: len(steps) + 1], axis=0), axis=1)
    if len(steps) < 20:
        return True
    changes, steps = (sliding_window_view(values, 9) for values in (changes, steps))
    usable = np.isfinite(changes + steps).all(axis=1)
    usable &= steps.max(axis=1) < 6 * np.nanmedian(steps)
    changes, steps = changes[usable], steps[usable]
    size = changes.mean(axis=1)
    longer = steps[:, 4] / steps.mean(axis=1) - 1
    return bool(np.sum(longer * (changes[:, 4] - size)) >= 0.35 * np.sum(longer**2 * size))


def _burst_interval(ticks: np.ndarray) -> float:
    """The time between batches, if rows were stamped a batch at a time or by a coarse clock."""
    ticks = ticks[:_EXAMINED]
    steps = np.diff(ticks)
    span = min(300, len(steps) // 4 + 1)
    mean = np.median(ticks[span:] - ticks[:-span]) / span
    is_short = np.abs(steps) <= 0.25 * mean
    return float(np.median(np.abs(steps[~is_short]))) if 0.2 < is_short.mean() < 1 else 0.0
