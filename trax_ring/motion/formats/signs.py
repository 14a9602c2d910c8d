"""The sign of acceleration, as far as a sensor's own orientations show it."""

import re

import numpy as np

from trax_ring.motion.formats.clocks import Clock
from trax_ring.motion.formats.sensors import Channel
from trax_ring.motion.formats.streams import Stream
from trax_ring.support import pieces

_N_COMPARED = 2000  # rows
_ALONG = 0.9  # the cosine within which the mean acceleration counts as along the vertical


def points_down(channel: Channel, acc: Stream, clock: Clock) -> bool:
    """Whether the quaternions beside a channel turn its acceleration against their z axis."""
    parts = _quaternion_columns(channel)
    if not parts or re.search(r"\bNED\b", channel.table.preamble):
        return False
    step = len(clock.rows) // _N_COMPARED + 1
    rows, times = pieces.thinned(clock.rows, step), pieces.thinned(clock.times, step)
    q = np.array([pieces.taken(channel.table.values(i)[0], rows) for i in parts])
    values = acc.at(times)
    is_usable = (np.abs(np.linalg.norm(q, axis=0) - 1) < 0.05) & np.isfinite(values).all(axis=0)
    q, values = q[:, is_usable], values[:, is_usable]
    if not (q.size and np.ptp(q, axis=1).any()):  # a sensor without an estimate repeats one
        return False
    # Files differ in whether a quaternion turns the sensor's frame into the world's, or back.
    cosines = [_upward(q * [[way], [1], [1], [1]], values) for way in (1, -1)]
    return min(cosines) < -_ALONG and max(cosines) < _ALONG


def _upward(q: np.ndarray, values: np.ndarray) -> float:
    """The cosine between the world's z axis and the mean of [3, n] values in the world."""
    twice = 2 * np.cross(q[1:], values, axis=0)
    mean = (values + q[0] * twice + np.cross(q[1:], twice, axis=0)).mean(axis=1)
    is_steady = np.linalg.norm(mean) > 0.5 * np.median(np.linalg.norm(values, axis=0))
    return float(mean[2] / np.linalg.norm(mean)) if is_steady else 0.0


def _quaternion_columns(channel: Channel) -> list[int]:
    """Those of w, x, y and z, if the table has one such set for the channel's sensor."""
    columns = channel.table.columns.items()
    found = [(i, column) for i, column in columns if column.role == "quaternion"]
    if sum(column.quantity == "gyr" for _, column in columns) > 3:
        found = [(i, column) for i, column in found if column.words == channel.words] or found
    places = {column.quantity: i for i, column in found}
    order = next((order for order in ("wxyz", "0123") if places.keys() == set(order)), "")
    return [places[part] for part in order if len(found) == 4]
