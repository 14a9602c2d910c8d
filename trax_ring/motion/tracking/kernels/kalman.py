"""One Gauss-Newton step over a run of blocks, solved exactly by a Kalman smoother.

The constraints are taken in one number at a time, so no matrix is inverted, and the zeros in their
derivatives are skipped. The way back is that of Bryson and Frazier.
"""

import math
from typing import NamedTuple

import numpy as np

from trax_ring.motion.tracking.kernels import blocks as bl
from trax_ring.motion.tracking.kernels import constraints as cs
from trax_ring.motion.tracking.kernels import state as st
from trax_ring.motion.tracking.kernels.algebra import UP, cross, plus, put, vector
from trax_ring.motion.tracking.kernels.compiling import kernel, part


class Prior(NamedTuple):
    """A normal distribution of the error of a state, at which earlier blocks were linearised."""

    state: np.ndarray  # [S, LENGTH]
    error: np.ndarray  # [D], the mean
    covariance: np.ndarray  # [D, D]


class Workspace(NamedTuple):
    """The memory for steps over up to n blocks of S sensors, whose errors have D numbers."""

    rows: np.ndarray  # For `linearise`.
    change: np.ndarray  # [S, MOVING, WIDTH], for `advance`
    state: np.ndarray  # [S, LENGTH], for `advance`
    scratch: np.ndarray  # [D, D]
    errors: np.ndarray  # [n + 1, D], first as predicted and then as smoothed
    moving: np.ndarray  # [n + 1, S, MOVING, D], those rows of the predicted covariances
    gains: np.ndarray  # [3 COUNT n, D + 2], each with its innovation's pull and precision

    @classmethod
    def of(cls, n_blocks: int, n_sensors: int) -> "Workspace":
        """Fresh memory."""
        size = n_sensors * st.WIDTH
        return cls(
            np.zeros((3 * cs.COUNT, size + 1)),
            np.zeros((n_sensors, st.MOVING, st.WIDTH)),
            np.zeros((n_sensors, st.LENGTH)),
            np.zeros((size, size)),
            np.empty((n_blocks + 1, size)),
            np.empty((n_blocks + 1, n_sensors, st.MOVING, size)),
            np.empty((3 * cs.COUNT * n_blocks, size + 2)),
        )


@part
def _add(target: np.ndarray, source: np.ndarray, factor: float, size: int) -> None:
    for i in range(size):
        target[i] += factor * source[i]


@part
def _add_row(target: np.ndarray, i: int, source: np.ndarray, j: int, factor: float) -> None:
    for column in range(target.shape[1]):
        target[i, column] += factor * source[j, column]


@part
def _copy(source: np.ndarray, target: np.ndarray) -> None:
    for i in range(len(target)):
        for j in range(target.shape[1]):
            target[i, j] = source[i, j]


@part
def _dot(u: np.ndarray, v: np.ndarray, size: int) -> float:
    total = 0.0
    for i in range(size):
        total += u[i] * v[i]
    return total


@part
def _observe(
    row: np.ndarray, noise: float, error: np.ndarray, covariance: np.ndarray, gain: np.ndarray
) -> float:
    """Kalman's update for one row of `linearise`. Fills a row of `gains`, and gives the cost."""
    size = len(error)
    gain.fill(0.0)
    for i in range(size):
        factor = row[i]
        if factor != 0:
            for j in range(size):
                gain[j] += factor * covariance[i, j]
    precision = 1 / (noise + max(0.0, _dot(row, gain, size)))
    innovation = -row[size] - _dot(row, error, size)
    root = math.sqrt(precision)
    for i in range(size):
        gain[i] *= root  # Equal factors keep the covariance symmetric to the last digit.
    for i in range(size):
        factor = gain[i]
        if factor != 0:
            for j in range(size):
                covariance[i, j] -= factor * gain[j]
    for i in range(size):
        gain[i] *= root
        error[i] += gain[i] * innovation
    gain[size], gain[size + 1] = innovation * precision, precision
    return (innovation**2 * precision - math.log(noise * precision)) / 2


@part
def _transition(
    states: np.ndarray, blocks: np.ndarray, idle: np.ndarray, k: int, workspace: Workspace
) -> None:
    """Advances both sensors through a block, and hides an idle centre's motion from the heading."""
    for sensor in range(states.shape[1]):
        state, change = workspace.state[sensor], workspace.change[sensor]
        st.advance(states[k, sensor], blocks[k, sensor], state, change)
        for i in range(2):
            noise = state[st.VELOCITY + i] - states[k + 1, sensor, st.VELOCITY + i]
            turned = (1 - 2 * i) * idle[k, 2] * (noise + idle[k, i] * blocks[k, 0, bl.SECONDS])
            change[st.VELOCITY + 1 - i, st.TURN + 2] -= turned
            change[st.POSITION + 1 - i, st.TURN + 2] -= turned * blocks[k, 0, bl.SECONDS] / 2


@part
def _propagate(change: np.ndarray, covariance: np.ndarray, scratch: np.ndarray) -> None:
    """`F P Fᵀ` in place, where F is the identity plus `change`. Only the moving rows need work."""
    size = len(covariance)
    for _ in range(2):
        # P becomes P Fᵀ, and then its transpose is multiplied likewise.
        for at in range(0, size, st.WIDTH):
            for i in range(st.MOVING):
                for j in range(size):
                    scratch[at + i, j] = covariance[at + i, j]
                for j in range(st.WIDTH):
                    factor = change[at // st.WIDTH, i, j]
                    if factor != 0:
                        _add_row(scratch, at + i, covariance, at + j, factor)
        for at in range(0, size, st.WIDTH):
            for i in range(at, at + st.MOVING):
                for j in range(size):
                    covariance[j, i] = scratch[i, j]
    for at in range(0, size, st.WIDTH):
        for i in range(at, at + st.MOVING):
            for j in range(size):
                covariance[i, j] = covariance[j, i]


@part
def _remember(covariance: np.ndarray, moving: np.ndarray) -> None:
    for sensor in range(len(moving)):
        _copy(covariance[sensor * st.WIDTH :], moving[sensor])


@kernel
def forward(
    states: np.ndarray,
    blocks: np.ndarray,
    noise: np.ndarray,
    walk: np.ndarray,
    idle: np.ndarray,
    prior: Prior,
    covariance: np.ndarray,
    n_settled: int,
    settled: Prior,
    costs: np.ndarray,
    workspace: Workspace,
) -> int:
    """Filters the model as linearised about some states, and returns the number of gains used.

    Args:
      states: [n + 1, S, LENGTH].
      blocks: [n, S, LENGTH].
      noise: [n, COUNT], the constraints' variances, infinite for those that do not apply.
      walk: [n, D], the variances that each block adds to the error.
      idle: [n, 3], the horizontal acceleration of the joint's centre, and how far it is only noise.
      prior: About the first state.
      covariance: [D, D]. Gets that of the last state.
      n_settled: A number of blocks, or 0.
      settled: Gets the prior for the state after that many.
      costs: [n]. Gets each block's negative log-likelihood, less that of its noise alone.
      workspace: For `backward`.
    """
    size, n_gains = len(covariance), 0
    for i in range(size):
        workspace.errors[0, i] = prior.error[i]
    for sensor in range(states.shape[1]):
        own = workspace.errors[0, sensor * st.WIDTH :]
        st.carry(prior.state[sensor], states[0, sensor], own, workspace.change[sensor])
    st.add_difference(prior.state, states[0], workspace.errors[0])
    _copy(prior.covariance, covariance)
    _propagate(workspace.change, covariance, workspace.scratch)
    _remember(covariance, workspace.moving[0])
    updated = workspace.scratch[-1]  # A row that `_propagate` leaves alone.
    for k in range(len(blocks)):
        error = workspace.errors[k + 1]
        for i in range(size):
            updated[i] = workspace.errors[k, i]
        cs.linearise(states[k], blocks[k], workspace.rows)
        costs[k] = 0.0
        for i in range(3 * cs.COUNT):
            variance = noise[k, i // 3]
            if variance < math.inf:
                gain = workspace.gains[n_gains]
                costs[k] += _observe(workspace.rows[i], variance, updated, covariance, gain)
                n_gains += 1

        for i in range(size):
            error[i] = updated[i]
        _transition(states, blocks, idle, k, workspace)
        for sensor in range(states.shape[1]):
            change, at = workspace.change[sensor], sensor * st.WIDTH
            for i in range(st.MOVING):
                error[at + i] += _dot(change[i], updated[at:], st.WIDTH)
        st.add_difference(workspace.state, states[k + 1], error)
        _propagate(workspace.change, covariance, workspace.scratch)
        for i in range(size):
            covariance[i, i] += walk[k, i]
        _remember(covariance, workspace.moving[k + 1])
        if k + 1 == n_settled:
            _settle(states[k + 1], error, covariance, settled, updated)
    return n_gains


@part
def _settle(
    state: np.ndarray, error: np.ndarray, covariance: np.ndarray, settled: Prior, turn: np.ndarray
) -> None:
    """Makes a prior in which the state's own heading defines the world's.

    Left free, that heading would move on, and the covariance would not turn with it.
    """
    size, heading = len(error), st.TURN + 2
    turn.fill(0.0)
    for sensor in range(len(state)):
        at = sensor * st.WIDTH
        place = plus(vector(state[sensor], st.POSITION), vector(state[0], st.POSITION), -1.0)
        turn[at + heading] = 1.0
        put(turn, at + st.VELOCITY, cross(UP, vector(state[sensor], st.VELOCITY)))
        put(turn, at + st.POSITION, cross(UP, place))
    _copy(state, settled.state)
    for i in range(size):
        settled.error[i] = error[i] - turn[i] * error[heading]
        rest = covariance[i, heading] - turn[i] * covariance[heading, heading]
        for j in range(size):
            settled.covariance[i, j] = (
                covariance[i, j] - turn[i] * covariance[heading, j] - rest * turn[j]
            )


@kernel
def backward(
    states: np.ndarray,
    blocks: np.ndarray,
    noise: np.ndarray,
    walk: np.ndarray,
    idle: np.ndarray,
    n_gains: int,
    pulls: np.ndarray,
    squares: np.ndarray,
    variances: np.ndarray,
    workspace: Workspace,
) -> None:
    """After `forward`, moves the states to the most likely ones.

    Args:
      states, blocks, noise, walk, idle: As for `forward`.
      n_gains: What it returned.
      pulls: [D + 1, D] zeros. The first row gathers how later blocks pull at the error, and the
        others how stiffly. With only one row the variances are left out, which halves the work.
      squares: [n, COUNT] zeros. Gets the constraints' mean squares, as the linear model has them.
      variances: [n + 1, 2]. Gets the mean squared angles of the first sensor's tilt, and between
        the two sensors. Without the stiffness they are those given the blocks before.
      workspace: As `forward` left it.
    """
    n_sensors, size, pull = states.shape[1], pulls.shape[1], pulls[0]
    _angle_variances(
        workspace.moving[len(blocks)], pulls, workspace.scratch[0], variances[len(blocks)]
    )
    for k in range(len(blocks) - 1, -1, -1):
        error = workspace.errors[k]
        _transition(states, blocks, idle, k, workspace)
        for sensor in range(n_sensors):
            for i in range(st.MOVING, st.WIDTH):  # The calibration only wanders.
                at = sensor * st.WIDTH + i
                later = states[k + 1, sensor, i] + workspace.errors[k + 1, at]
                error[at] = later - walk[k, at] * pull[at] - states[k, sensor, i]
        st.move(states[k + 1], workspace.errors[k + 1], states[k + 1])
        _pull_back(workspace.change, pulls)

        cs.linearise(states[k], blocks[k], workspace.rows)
        for i in range(3 * cs.COUNT - 1, -1, -1):
            if noise[k, i // 3] < math.inf:
                n_gains -= 1
                _unobserve(workspace.rows[i], workspace.gains[n_gains], pulls, workspace.scratch[0])
        for sensor in range(n_sensors):
            for i in range(st.MOVING):
                error[sensor * st.WIDTH + i] += _dot(workspace.moving[k, sensor, i], pull, size)
        for i in range(3 * cs.COUNT):
            residual = workspace.rows[i, size] + _dot(workspace.rows[i], error, size)
            squares[k, i // 3] += residual**2 / 3
        _angle_variances(workspace.moving[k], pulls, workspace.scratch[0], variances[k])
    st.move(states[0], workspace.errors[0], states[0])


@part
def _pull_back(change: np.ndarray, pulls: np.ndarray) -> None:
    """Multiplies each row by F, and the stiffness by Fᵀ from the left too."""
    size = pulls.shape[1]
    for at in range(0, size, st.WIDTH):
        own = change[at // st.WIDTH]
        for row in range(len(pulls)):
            # `change` has only zeros from its diagonal to its last moving column.
            for i in range(st.MOVING):
                factor, part_of_row = pulls[row, at + i], pulls[row, at:]
                _add(part_of_row, own[i], factor, st.WIDTH)
        if len(pulls) > 1:
            for i in range(st.MOVING):
                for j in range(st.WIDTH):
                    factor = own[i, j]
                    if factor != 0:
                        _add_row(pulls, 1 + at + j, pulls, 1 + at + i, factor)


@part
def _unobserve(row: np.ndarray, gain: np.ndarray, pulls: np.ndarray, scratch: np.ndarray) -> None:
    """Takes the pull and its stiffness back to before one `_observe`."""
    size = pulls.shape[1]
    _add(pulls[0], row, gain[size] - _dot(gain, pulls[0], size), size)
    if len(pulls) > 1:
        for i in range(size):
            scratch[i] = _dot(pulls[1 + i], gain, size)
        _add(scratch, row, -(gain[size + 1] + _dot(gain, scratch, size)) / 2, size)
        for i in range(size):
            factor = row[i]
            if factor != 0:
                _add(pulls[1 + i], scratch, -factor, size)
                for j in range(size):
                    pulls[1 + j, i] -= factor * scratch[j]


@part
def _angle_variances(
    moving: np.ndarray, pulls: np.ndarray, scratch: np.ndarray, result: np.ndarray
) -> None:
    size = pulls.shape[1]
    result.fill(0.0)
    for direction in range(2 + 3 * (len(moving) - 1)):
        is_between, i = direction >= 2, (direction - 2 if direction >= 2 else direction)
        for j in range(size):
            scratch[j] = moving[0, i, j] - (moving[-1, i, j] if is_between else 0.0)
        variance = scratch[i] - (scratch[st.WIDTH + i] if is_between else 0.0)
        for j in range(len(pulls) - 1):
            variance -= scratch[j] * _dot(pulls[1 + j], scratch, size)
        result[1 if is_between else 0] += max(0.0, variance)
