"""Standing up and sitting down: the trunk changes its height, and bows on the way."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from trax_ring.motion.formats.recording import runs
from trax_ring.motion.human.orienting import GRAVITY
from trax_ring.motion.human.trunk.signals import (
    RATE,
    Signals,
    averaged,
    integral,
    smoothed,
    velocity,
)
from trax_ring.motion.tracking import rotations as rot

COLUMNS = {"kind": str} | dict.fromkeys(
    ["start_s", "end_s", "rise_m", "lean_rad", "peak_speed_m_s"], float
)
_CREEPING = 0.03  # m/s, below which the trunk keeps its height.
_BOBBING = 0.12  # m, the most that it moves in a level step.
_RISES = 0.18, 0.8  # m, from a high chair and from a low sofa.
_FLIGHT = -0.8 * GRAVITY  # Who falls faster has jumped.
_MOST_LOST = 0.2  # The share of a move that may lie in gaps.
_LEAST_LEAN = np.radians(8)
_LEAST_RETURN = 1 / 3  # The share of the deepest lean that is gone when seated.
_EDGE = 0.1  # The share of its peak speed at which a movement starts and ends.
# In samples: for how long a bow may outlast its move, and a moment.
_PREPARING, _MOMENT = round(2 * RATE), round(RATE / 2)


class _Bow(NamedTuple):
    start: int
    end: int
    leaning: float  # rad
    straightening: float


def find(signals: Signals) -> pd.DataFrame:
    """The table of `Mobility.transitions`."""
    climb = _climb(signals)
    tilt_rate, lift = smoothed(signals.tilt_rate, 0.08), smoothed(signals.lift, 0.05)
    moves, rises = _moves(climb)
    # A bow may start before its move and end after it, but leaves the other moves alone.
    earliest = np.maximum(np.append(0, moves[:-1, 1]), moves[:, 0] - _PREPARING)
    latest = np.minimum(np.append(moves[1:, 0], len(climb)), moves[:, 1] + _PREPARING)
    rows, is_seat = [], (abs(rises) > _RISES[0]) & (abs(rises) < _RISES[1])
    for i, (first, last) in enumerate(moves):
        near = slice(earliest[i], latest[i])
        bow = _bow(tilt_rate[near], first - near.start, last - near.start)
        seated, standing = (bow.leaning, bow.straightening)[:: 1 if rises[i] > 0 else -1]
        # Who squats or reaches for the floor leans most at the bottom. Who has been sitting may
        # stay stooped on getting up.
        has_sat = i > 0 and is_seat[i - 1] and rises[i - 1] < 0 < rises[i]
        is_seat[i] &= seated > max(_LEAST_LEAN, _LEAST_RETURN * standing)
        is_seat[i] &= has_sat or standing > _LEAST_LEAN
        is_seat[i] &= lift[first : last + _MOMENT].min() > _FLIGHT
        is_seat[i] &= signals.is_lost[first:last].mean() < _MOST_LOST
        start, end = (near.start + bow.start) / RATE, (near.start + bow.end) / RATE
        kind = "sit_to_stand" if rises[i] > 0 else "stand_to_sit"
        rows.append([kind, start, end, rises[i], seated, abs(climb[first:last]).max()])

    # Down and straight up again is a seat both ways, or neither way.
    is_dip = (rises[:-1] < 0) & (rises[1:] > 0) & (moves[1:, 0] - moves[:-1, 1] < _MOMENT)
    downs = np.flatnonzero(is_dip)
    is_seat[downs] = is_seat[downs + 1] = is_seat[downs] & is_seat[downs + 1]
    table = pd.DataFrame(rows, columns=list(COLUMNS)).astype(COLUMNS)[is_seat]
    return table.assign(start_s=np.fmax(table.start_s, table.end_s.shift())).reset_index(drop=True)


def _climb(signals: Signals) -> np.ndarray:
    """[T] in m/s, the upward velocity, which is zero at rest and on average in walking."""
    tilting = rot.length(smoothed(signals.tilt_rate, 0.2))[:, 0]
    # An accelerometer's errors differ by axis, so its bias changes as it tilts.
    wander = 0.003 + 0.05 * tilting + signals.is_lost
    spread = 0.01 + 0.3 * averaged(tilting, 0.7)
    climb = np.zeros(len(spread))
    for _ in range(3):  # Where the trunk turns out to move, it is held less firmly.
        climb = velocity(signals.lift, 0.0, spread + 2 * abs(smoothed(climb, 0.3)), wander)
    return smoothed(climb, 0.06)


def _moves(climb: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows [N, 2] between which the trunk goes briskly up or down, and by how many m."""
    heights = integral(climb)
    spans = np.sort(np.vstack([runs(climb > _CREEPING), runs(climb < -_CREEPING)]), axis=0)
    rises = heights[spans[:, 1] - 1] - heights[spans[:, 0]]
    spans, rises = spans[abs(rises) > _BOBBING], rises[abs(rises) > _BOBBING]
    for span in spans:
        speeds = abs(climb[slice(*span)])
        span[:] = span[0] + np.flatnonzero(speeds > _EDGE * speeds.max())[[0, -1]] + [0, 1]
    return spans, rises


def _bow(tilt_rate: np.ndarray, first: int, last: int) -> _Bow:
    """The bow that goes with a move between these rows. It lasts at least as long."""
    moving = tilt_rate[first:last]
    leaning = tilt_rate @ rot.principal(moving.T @ moving)
    lean = integral(leaning)
    # Forward is where the trunk is during the move, against where it is around it.
    around = lean.take([first - _MOMENT, last + _MOMENT], mode="clip")
    if lean[first:last].mean() < around.mean():
        leaning, lean = -leaning, -lean
    deepest = first + int(lean[first:last].argmax())
    start = deepest - _lasting(leaning[deepest::-1], deepest - first)
    end = deepest + _lasting(-leaning[deepest:], last - 1 - deepest)
    return _Bow(start, end, lean[deepest] - lean[start], lean[deepest] - lean[end])


def _lasting(rates: np.ndarray, at_least: int) -> int:
    """The first row from `at_least` on by which a turn that begins at row 0 has died down."""
    fastest = int(rates[: at_least + _MOMENT].argmax())
    row = max(at_least, fastest)
    calm = np.flatnonzero(rates[row:] < _EDGE * rates[fastest])
    return row + int(calm[0]) if len(calm) else len(rates) - 1
