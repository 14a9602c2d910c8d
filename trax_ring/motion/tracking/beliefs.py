"""What is believed about a link at one moment, and where its hypotheses start."""

from typing import NamedTuple

import numpy as np

from trax_ring.motion.tracking import rotations as rot
from trax_ring.motion.tracking.kernels import state as st
from trax_ring.motion.tracking.noise import SPREAD
from trax_ring.motion.tracking.skeleton import Link

ORIENTATION = np.s_[..., st.ORIENTATION : st.ORIENTATION + 4]
ARM = np.s_[..., st.ARM : st.ARM + 3]
AXIS = np.s_[..., st.AXIS : st.AXIS + 3]

_HEADINGS = np.arange(4) * np.pi / 2
_HEADING = st.TURN + 2
_HEADING_SPREAD = 0.8  # rad about each of those, so that together they cover the circle evenly
_ALIKE = 0.05  # rad between the coordinates of the axis in two sensors that are mounted alike
_FIXED_HEADING = 1e-3  # rad; one sensor's heading defines the world's


class Belief(NamedTuple):
    """A normal distribution of a link's state."""

    state: np.ndarray  # [S, LENGTH]
    covariance: np.ndarray  # [S WIDTH, S WIDTH]

    @classmethod
    def blank(cls, n_sensors: int) -> "Belief":
        """Before anything is known."""
        state = np.zeros((n_sensors, st.LENGTH))
        state[ORIENTATION] = rot.IDENTITY
        variances = np.tile(SPREAD**2, n_sensors)
        variances[st.DELAY] = 0  # The first sensor's clock is the link's.
        return cls(state, np.diag(variances))

    @property
    def knows_axis(self) -> bool:
        """Whether the axis is more than a place to start from."""
        return bool(np.any(self.covariance.diagonal()[st.AXIS : st.AXIS + 3] < 0.9))

    def about_axes(self, axes: np.ndarray) -> "Belief":
        """With its guess moved to other axes [S, 3], unless it is more than a guess."""
        state = self.state.copy()
        if len(state) > 1 and not self.knows_axis:
            is_alike = self.covariance[st.AXIS, st.WIDTH + st.AXIS] > 0
            state[AXIS] = axes[1] if is_alike else axes
        return Belief(state, self.covariance)

    def about_pose(self, state: np.ndarray) -> "Belief":
        """With a heading that is only a hypothesis's start moved to that of a state."""
        is_free = self.covariance.diagonal()[_HEADING :: st.WIDTH] == _HEADING_SPREAD**2
        moved = self.state.copy()
        moved[ORIENTATION][is_free] = state[ORIENTATION][is_free]
        return Belief(moved, self.covariance)

    def taking(self, other: "Belief", parts: np.ndarray) -> "Belief":
        """With the parts [S, WIDTH] that are true as in another belief."""
        state, taken = self.state.copy(), parts.ravel()
        state[:, : st.WIDTH][parts] = other.state[:, : st.WIDTH][parts]
        covariance = self.covariance * np.outer(~taken, ~taken)
        return Belief(state, covariance + other.covariance * np.outer(taken, taken))


def parts(n_sensors: int, start: int, stop: int = st.WIDTH) -> np.ndarray:
    """[S, WIDTH] for `Belief.taking`: these places of every sensor."""
    chosen = np.zeros((n_sensors, st.WIDTH), bool)
    chosen[:, start:stop] = True
    return chosen


def relative(states: np.ndarray) -> np.ndarray:
    """The last sensor seen from the first [..., 4], in states [..., S, LENGTH]."""
    return rot.between(states[..., 0, st.ORIENTATION :], states[..., -1, st.ORIENTATION :])


def drift_variance(states: np.ndarray, covariance: np.ndarray) -> np.ndarray:
    """For states [n, S, LENGTH], the variance [n] of the rate at which the heading drifts."""
    up = rot.matrix(states[:, 0][ORIENTATION])[:, 2]
    bias = slice(st.GYR_BIAS, st.GYR_BIAS + 3)
    return np.vecdot(up @ covariance[bias, bias], up)


def starts(link: Link, belief: Belief, is_new: np.ndarray, force: np.ndarray) -> list[Belief]:
    """Each hypothesis's belief when sensors first report or come back, the likeliest first.

    Args:
      link: The link.
      belief: What was believed just before.
      is_new: [S], the sensors whose motion is unknown.
      force: [S, 3], about where gravity points in each.
    """
    n_sensors = len(is_new)
    turning = 0 if is_new[0] and not is_new[-1] else n_sensors - 1
    forgotten = parts(n_sensors, st.POSITION, st.POSITION + 3)
    forgotten[is_new, : st.MOVING] = forgotten[:, _HEADING] = True
    state, covariance = belief.taking(Belief.blank(n_sensors), forgotten)
    state[is_new, st.VELOCITY : st.VELOCITY + 3] = state[-1 - turning, st.VELOCITY : st.POSITION]
    orientations = state[ORIENTATION]
    levelling = rot.shortest_arc(rot.rotate(orientations, force), rot.UP)
    orientations[is_new] = rot.multiply(levelling, orientations)[is_new]
    for sensor in range(n_sensors):
        at, is_free = sensor * st.WIDTH + _HEADING, n_sensors > 1 and sensor == turning
        covariance[at, at] = (_HEADING_SPREAD if is_free else _FIXED_HEADING) ** 2
    if n_sensors == 1:
        return [Belief(state, covariance)]

    # The sensors are as nearly parallel as gravity allows, but an axis that is not vertical tells
    # the heading better.
    given = link.axes[0] if link.is_joint else np.zeros(3)
    axes = state[AXIS] if belief.knows_axis else np.stack([given, given])
    parallel = rot.twist(rot.multiply(orientations[0], rot.inverse(orientations[1])), rot.UP)
    first, second = rot.rotate(orientations, axes)[:, :2] @ np.array([1, 1j])
    likeliest = np.angle(np.exp(1j * parallel) + 10 * first * np.conj(second))

    hypotheses = []
    for heading in likeliest + (_HEADINGS if link.is_joint else _HEADINGS[:1]):
        hypothesis = state.copy()
        turn = rot.about_up(heading if turning else -heading)
        hypothesis[turning][ORIENTATION] = rot.multiply(turn, orientations[turning])
        if not belief.knows_axis:
            axis = given if given.any() else rot.unit(np.ones(3))
            hypothesis[AXIS] = rot.rotate(relative(hypothesis), axis), axis
        hypotheses.append(Belief(hypothesis, covariance))
    if link.is_joint and not belief.knows_axis:
        # One more takes the sensors as mounted alike, which gives a heading where little else does.
        alike, places = covariance.copy(), np.arange(st.AXIS, st.AXIS + 3)
        alike[places, st.WIDTH + places] = alike[st.WIDTH + places, places] = SPREAD[places] ** 2
        alike[places, places] += _ALIKE**2
        hypotheses.append(Belief(hypotheses[0].state, alike))
    return hypotheses
