"""Samples that cannot be right, and instruments that clip."""

import dataclasses
import functools

import numpy as np

from trax_ring.motion.formats.labels import INSTRUMENTS
from trax_ring.motion.formats.physics import FASTEST_TURN
from trax_ring.motion.formats.recording import Notes, runs
from trax_ring.motion.formats.streams import Stream
from trax_ring.motion.formats.units import DEGREE, GRAVITY
from trax_ring.support import pieces

_LARGEST = {"acc": 500 * GRAVITY, "gyr": FASTEST_TURN}
# No instrument saturates below these: 2 g and 125 deg/s, less some calibration.
_SMALLEST_RANGE = {"acc": 1.9 * GRAVITY, "gyr": 120 * DEGREE}
_SMALLEST_JUMP = {"acc": 0.1 * GRAVITY, "gyr": 1.0}
_SUDDEN = 10  # times any step nearby; the hardest impacts ring, and so stay below it
_NEARBY = np.array([-5, -4, -3, -2, 2, 3, 4, 5])
_MARGIN = 8  # samples on either side of a step that decide whether it is sudden
_SPLICED = 2.0  # s: what lies between a jump and an end this near is of another trial


def without_impossible(name: str, streams: dict[str, Stream], notes: Notes) -> dict[str, Stream]:
    """Streams in SI units without wild samples, and with NaN where they jump or stand still."""
    acc, gyr = (_without_spikes(name, key, streams[key], notes) for key in ("acc", "gyr"))
    first, last = gyr.times[0], gyr.times[-1]
    spans = {"the samples stand still while the sensor turns": _frozen(acc, gyr)}
    jumps = np.sort(np.concatenate([_jumps("acc", acc), _jumps("gyr", gyr)]))
    near = min(_SPLICED, (last - first) / 5)
    spans["the samples jump, as if joined to others"] = [
        (first if t < first + near else t - 0.05, last if t > last - near else t + 0.05)
        for t in jumps
    ]
    for fault, found in spans.items():
        if found:
            where = f"{len(found)} times, first " * (len(found) > 1)
            at = jumps[0] if "jump" in fault else found[0][0]
            notes.warn(name, f"{fault}, {where}{at - first:.2f} s into its file; left that out.")
            acc, gyr = _blanked(acc, found), _blanked(gyr, found)
    return streams | {"acc": acc, "gyr": gyr}


def clipping_level(stream: Stream) -> float:
    """The least size at which a stream's samples pile up; infinite if they do not."""
    return _clipping(stream, 0)[0]


def clips(quantity: str, stream: Stream) -> bool:
    """Whether a stream in SI units reaches the end of its range."""
    return _clipping(stream, _SMALLEST_RANGE[quantity])[0] < np.inf


def clipped(name: str, quantity: str, stream: Stream, notes: Notes) -> np.ndarray:
    """The times at which a stream in SI units is at the end of its range."""
    level, rows = _clipping(stream, _SMALLEST_RANGE[quantity])
    if len(rows):
        size = f"{level / GRAVITY:.3g} g" if quantity == "acc" else f"{level / DEGREE:.0f} deg/s"
        notes.warn(
            name,
            f"the {INSTRUMENTS[quantity]} clips at {size} in {len(rows)} samples; record with a "
            "wider range.",
        )
    return stream.times[rows]


def _clipping(stream: Stream, least: float) -> tuple[float, np.ndarray]:
    level, found = np.inf, [np.empty(0, int)]
    for axis in stream.values.T:
        lowest, highest = pieces.extremes(axis)
        for sign, peak in ((1, highest), (-1, -lowest)):
            if peak > least and len(top := _piled_up(axis, sign * peak)):
                level = min(level, peak)
                found.append(top)
    return level, np.unique(np.concatenate(found))


def _piled_up(axis: np.ndarray, end: float) -> np.ndarray:
    """The rows at the `end` of an axis's values, if it is cut off there."""
    is_high = pieces.mapped(lambda values: values / end >= 0.93, axis)
    top = np.flatnonzero(is_high)[pieces.taken(axis, is_high) / end >= 0.985]
    # A smooth crest has more samples just under its top than at it; a cut one has fewer.
    is_piled = 2 * (np.count_nonzero(is_high) - len(top)) + 2 < len(top) < 0.9 * len(axis)
    return top if is_piled and (np.diff(top) == 1).any() else top[:0]


def _sudden(quantity: str, axis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The steps that are far larger than any nearby but the next and the last, and all steps."""
    steps = np.diff(axis)
    at = np.flatnonzero(np.abs(steps) > _SMALLEST_JUMP[quantity])
    at = at[(at >= _NEARBY[-1]) & (at < len(steps) - _NEARBY[-1])]
    for offset in _NEARBY:
        at = at[np.abs(steps[at]) > _SUDDEN * np.abs(steps[at + offset])]
    # An instrument that is slower than the rows repeats its values, and then steps.
    return at[(steps[at[:, None] + _NEARBY] != 0).mean(axis=1) > 0.5], steps


def _without_spikes(name: str, quantity: str, stream: Stream, notes: Notes) -> Stream:
    """Without samples past any instrument's range, and without lone spikes of a gyroscope."""
    is_wild = pieces.mapped(functools.partial(_are_wild, quantity), stream.values, margin=_MARGIN)
    if not 0 < is_wild.sum() < len(is_wild) - 1:
        return stream
    notes.warn(
        name,
        f"left out {is_wild.sum()} impossible sample(s) of the {INSTRUMENTS[quantity]}, the first "
        f"{stream.times[is_wild][0] - stream.times[0]:.2f} s into its file.",
    )
    return stream.without(is_wild)


def _are_wild(quantity: str, values: np.ndarray) -> np.ndarray:
    is_wild = np.zeros(len(values), bool)
    for axis in values.T:
        is_wild |= np.abs(axis) > _LARGEST[quantity]
        if quantity == "gyr":  # a tap on an accelerometer looks the same, and is real
            at, steps = _sudden(quantity, axis)
            is_wild[at[np.abs(steps[at] + steps[at + 1]) < np.abs(steps[at]) / 5] + 1] = True
    return is_wild


def _jumps(quantity: str, stream: Stream) -> np.ndarray:
    """The times at which an axis steps to another level at once, and goes on as before."""

    def are_jumps(times: np.ndarray, values: np.ndarray) -> np.ndarray:
        is_jump = np.zeros(len(times), bool)
        for axis in values.T:
            at, steps = _sudden(quantity, axis)
            beside = np.maximum(np.abs(steps[at - 1]), np.abs(steps[at + 1]))
            is_whole = times[at + 1] - times[at] < 1.5 * stream.period
            is_jump[at[(np.abs(steps[at]) > _SUDDEN * beside) & is_whole]] = True
        return is_jump

    return stream.times[pieces.mapped(are_jumps, stream.times, stream.values, margin=_MARGIN)]


def _frozen(acc: Stream, gyr: Stream) -> list[tuple[float, float]]:
    """The spans in which a logger repeats its last packet, though that tells of tilting."""
    is_repeated = pieces.mapped(lambda a, b: (a == b).all(axis=1), gyr.values[1:], gyr.values[:-1])
    starts, ends = runs(is_repeated, max(0.15 / gyr.period, 3)).T
    first, middle, last = (acc.at(gyr.times[i]).T for i in (starts, (starts + ends) // 2, ends))
    tilting = np.linalg.norm(np.cross(gyr.values[starts], middle), axis=1) / GRAVITY
    due = GRAVITY * tilting * (ends - starts) * gyr.period
    is_still = np.linalg.norm(last - first, axis=1) < 0.2 * due
    is_frozen = (tilting > 0.03) & is_still & (ends - starts < len(gyr.times) / 2)
    return list(zip(gyr.times[starts[is_frozen] + 1], gyr.times[ends[is_frozen]], strict=True))


def _blanked(stream: Stream, spans: list[tuple[float, float]]) -> Stream:
    values = pieces.mapped(np.copy, stream.values)
    for start, end in spans:
        first, last = stream.times.searchsorted(start), stream.times.searchsorted(end, "right")
        values[first:last] = np.nan
    return dataclasses.replace(stream, values=values)
