"""The estimate for one link from a whole recording: Gauss-Newton steps from the filter's result.

Each step solves the linearised problem exactly with a Kalman smoother in the form of Bryson and
Frazier, and each constraint's scatter is measured anew in between.
"""

from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from trax_ring.motion.tracking import _constraints as cs
from trax_ring.motion.tracking import _rotations as rot
from trax_ring.motion.tracking import _state as st
from trax_ring.motion.tracking._blocks import Block
from trax_ring.motion.tracking._filter import Filter, condition, propagate
from trax_ring.motion.tracking._network import Report
from trax_ring.motion.tracking._skeleton import Link

MAX_STEPS = 8
_TOLERANCE = 3e-4  # rad, the mean change of the relative rotation at which to stop
_SCATTER_SECONDS = 10.0
_SEGMENT = 500  # Blocks whose matrices are in memory at a time.


class Smoothed(NamedTuple):
    """A link at the start of each of n blocks, and for `states` also at the end of the last."""

    states: st.State  # [n + 1]
    scatter: np.ndarray  # [n, COUNT]
    angle_variances: np.ndarray  # [n, 2]
    rattle: np.ndarray  # [n, 2]


def smooth(link: Link, blocks: Block, acc: np.ndarray, report: Report) -> Smoothed:
    """Estimates a link from its n blocks and first accelerometer samples [2, 3]."""
    states = _filtered(link, blocks, acc)
    share = 1 / (MAX_STEPS + 1)
    report(share)
    for step in range(MAX_STEPS):
        if step < 2:
            _refit_axes(states, link)
        problem = _Problem(link, blocks, states)
        errors, angle_variances = problem.solve()
        states = states.moved(errors)
        report(share)
        turns = errors.reshape(-1, 2, st.WIDTH)[..., st.TURN]
        if step and rot.length(turns[:, 0] - turns[:, 1]).mean() < _TOLERANCE:
            break
    report(share * (MAX_STEPS - 1 - step))
    return Smoothed(states, problem.scatter, angle_variances, _local_mean(blocks.rattle, blocks))


def _filtered(link: Link, blocks: Block, acc: np.ndarray) -> st.State:
    """The path of the filter that ends best, with its final calibration throughout."""
    bank = Filter(link, acc)
    history = [bank.states]
    for index in range(len(blocks.turn)):
        bank.update(blocks.at(index))
        history.append(bank.states)
    states = st.State(
        *(np.stack(field) for field in zip(*(s.at(bank.best) for s in history), strict=True))
    )
    states.values[..., st.CALIBRATION] = bank.state.values[:, st.CALIBRATION]
    return states


def _local_mean(squares: np.ndarray, blocks: Block) -> np.ndarray:
    window = round(_SCATTER_SECONDS / blocks.seconds[0].item())
    return uniform_filter1d(squares, window, axis=0).clip(0)


def _refit_axes(states: st.State, link: Link) -> None:
    """Puts in the best of all axes, where small steps could stay with a worse one."""
    relative = rot.between(states.orientation[:, 0], states.orientation[:, 1])
    axes = rot.steadiest_axes(rot.matrix(relative).mean(0))
    opposed = link.is_joint and axes[1] @ link.axes[0] < 0
    states.values[..., st.AXIS] = -axes if opposed else axes


class _Stage(NamedTuple):
    """What the backward pass needs of a block's forward pass."""

    error: np.ndarray
    covariance: np.ndarray
    jacobian: np.ndarray
    precision: np.ndarray
    gain: np.ndarray
    innovation: np.ndarray
    transition: np.ndarray


class _Problem:
    """The model linearised about the states [n + 1]."""

    def __init__(self, link: Link, blocks: Block, states: st.State) -> None:
        self._link, self._blocks = link, blocks
        self._before, self._after = states.at(slice(-1)), states.at(slice(1, None))
        self._segments = [slice(i, i + _SEGMENT) for i in range(0, len(blocks.turn), _SEGMENT)]
        self._squares = np.concatenate([cs.squares(self._residuals(s)[0]) for s in self._segments])
        self.scatter = _local_mean(self._squares, blocks)

    def solve(self) -> tuple[np.ndarray, np.ndarray]:
        """The most likely errors [n + 1, SIZE] of the states, and angle variances [n, 2]."""
        # Only each segment's start is kept on the way forward; the way back runs it again.
        starts = [self._prior()]
        for segment in self._segments:
            stages, end = self._forward(segment, *starts[-1])
            starts.append(end)

        errors, variances = [starts.pop()[0]], []
        pull, stiffness = np.zeros(st.SIZE), np.zeros((st.SIZE, st.SIZE))
        for segment, start in zip(self._segments[::-1], starts[::-1], strict=True):
            stages = stages or self._forward(segment, *start)[0]
            while stages:
                error, covariance, jacobian, precision, gain, innovation, transition = stages.pop()
                kept = transition - (transition @ gain.T) @ jacobian
                weighted = jacobian.T @ precision
                pull = weighted @ innovation + pull @ kept
                stiffness = weighted @ jacobian + kept.T @ stiffness @ kept
                errors.append(error + covariance @ pull)
                variances.append(
                    st.angle_variances(covariance - covariance @ stiffness @ covariance)
                )
        return np.array(errors[::-1]), np.array(variances[::-1])

    def _prior(self) -> tuple[np.ndarray, np.ndarray]:
        """The first state's error and covariance: any heading and axis, the rest near zero."""
        error = -self._before.values[0]
        error[:, st.AXIS] = 0
        variance = st.INITIAL_VARIANCE.reshape(2, st.WIDTH).copy()
        variance[1, 2] = np.pi**2
        return error.ravel(), np.diag(variance.ravel())

    def _residuals(self, segment: slice) -> tuple[np.ndarray, np.ndarray]:
        return cs.residuals(self._before.at(segment), self._blocks.at(segment), self._link)

    def _forward(
        self, segment: slice, error: np.ndarray, covariance: np.ndarray
    ) -> tuple[list[_Stage], tuple[np.ndarray, np.ndarray]]:
        blocks, scatter = self._blocks.at(segment), self.scatter[segment]
        residuals, jacobians = self._residuals(segment)
        noises = cs.variances(self._squares[segment], scatter, blocks)
        predicted, transitions = st.advance(self._before.at(segment), blocks)
        mismatches = predicted.minus(self._after.at(segment))
        added = st.process_variance(blocks, scatter[:, cs.CENTRE], scatter[:, cs.HINGE])
        stages = []
        for k, (jacobian, transition) in enumerate(zip(jacobians, transitions, strict=True)):
            precision, gain, conditioned = condition(covariance, jacobian, noises[k])
            innovation = -residuals[k].ravel() - jacobian @ error
            stages.append(
                _Stage(error, covariance, jacobian, precision, gain, innovation, transition)
            )
            error = transition @ (error + innovation @ gain) + mismatches[k]
            covariance = propagate(conditioned, transition, added[k])
        return stages, (error, covariance)
