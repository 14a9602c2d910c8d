"""The kernels' mathematics, against finite differences and a dense solution."""

import numpy as np
import pytest

from trax_ring.motion.tracking import beliefs, blocks, noise
from trax_ring.motion.tracking import rotations as rot
from trax_ring.motion.tracking.beliefs import ARM, AXIS, ORIENTATION, Belief
from trax_ring.motion.tracking.kernels import blocks as bl
from trax_ring.motion.tracking.kernels import constraints as cs
from trax_ring.motion.tracking.kernels import kalman
from trax_ring.motion.tracking.kernels import state as st
from trax_ring.motion.tracking.samples import Preprocessor, checked

SIZE = 2 * st.WIDTH


@pytest.fixture(scope="module")
def integrated(knee):
    samples, edges = Preprocessor(2, knee.rate)(checked(*knee[:2])), np.arange(100, 141, 10)
    result = blocks.preintegrate(samples, edges, knee.rate)
    blocks.add_network_prior(
        result, samples, edges, knee.rate, rot.between(*knee.truth.swapaxes(0, 1))
    )
    return result


@pytest.fixture
def state(knee):
    state = Belief.blank(2).state
    state[ORIENTATION], state[AXIS] = knee.truth[100], [0, 1, 0]
    state[ARM] = [0.15, 0.02, 0.01], [-0.1, 0.03, 0.02]
    state[:, st.VELOCITY : st.POSITION] = 0.3, -0.2, 0.1
    return state


def moved(state, error):
    result = state.copy()
    st.move(state, error, result)
    return result


def minus(state, other):
    error = np.zeros(SIZE)
    st.add_difference(state, other, error)
    return error


def advanced(state, block):
    after, transition = np.empty_like(state), np.eye(SIZE)
    for sensor, at in enumerate((0, st.WIDTH)):
        change = np.empty((st.MOVING, st.WIDTH))
        st.advance(state[sensor], block[sensor], after[sensor], change)
        transition[at : at + st.MOVING, at : at + st.WIDTH] += change
    return after, transition


def linearised(state, block):
    rows = np.zeros((3 * cs.COUNT, SIZE + 1))
    cs.linearise(state, block, rows)
    return rows[:, -1], rows[:, :-1]


def differences(function, state, step=1e-6):
    """The derivative [outputs, SIZE] by central differences."""
    nudges = step * np.eye(SIZE)
    columns = [function(moved(state, nudge)) - function(moved(state, -nudge)) for nudge in nudges]
    return np.transpose(columns) / (2 * step)


def test_the_transitions_derivative(integrated, state):
    after, transition = advanced(state, integrated[0])
    expected = differences(lambda s: minus(advanced(s, integrated[0])[0], after), state)
    along = [st.AXIS + 1, st.WIDTH + st.AXIS + 1]
    expected[along, along] = 1  # An axis cannot move along itself.
    np.testing.assert_allclose(transition, expected, atol=1e-6)


def test_the_constraints_derivatives(integrated, state):
    integrated = integrated.copy()
    # Exact only where they agree.
    integrated[0, 0, bl.NETWORK : bl.TRUST] = beliefs.relative(state)
    up = rot.rotate(rot.inverse(state[ORIENTATION]), st.GRAVITY * rot.UP)
    integrated[0, :, bl.QUIET_FORCE : bl.QUIET_FORCE + 3] = up  # Likewise.
    found = linearised(state, integrated[0])[1]
    expected = differences(lambda s: linearised(s, integrated[0])[0], state)
    # What the gyroscope's errors do within one block is left out on purpose.
    kept = np.ones((2, st.WIDTH), bool)
    kept[:, st.GYR_BIAS : st.GYR_BIAS + 3] = kept[:, st.GAIN : st.GAIN + 9] = False
    np.testing.assert_allclose(found[:, kept.ravel()], expected[:, kept.ravel()], atol=3e-3)


def test_advancing_the_truth_gives_the_truth(knee, integrated, state):
    after = advanced(state, integrated[0])[0][ORIENTATION]
    assert np.degrees(rot.angle(rot.between(after, knee.truth[110]))).max() < 0.6


def test_a_step_is_the_dense_solution_of_the_linear_model(integrated, state):
    n, rng = len(integrated), np.random.default_rng(0)
    workspace, states = kalman.Workspace.of(n, 2), np.tile(state, (n + 1, 1, 1))
    st.predict(states, integrated, workspace.change[0])
    states = np.array([moved(state, rng.normal(0, 0.01, SIZE)) for state in states])
    states[0] = state
    variances = rng.uniform(0.01, 0.1, (n, cs.COUNT))
    variances[1, cs.HINGE] = variances[:, cs.STILL] = np.inf
    walk, start = rng.uniform(1e-4, 1e-3, (n, SIZE)), np.tile(noise.SPREAD**2, 2)

    # Each row of this least-squares problem is divided by its noise.
    picks = np.eye((n + 1) * SIZE).reshape(n + 1, SIZE, -1)
    terms = [(picks[0], minus(state, states[0]), start)]
    for k, block in enumerate(integrated):
        after, transition = advanced(states[k], block)
        values, derivatives = linearised(states[k], block)
        terms.append((picks[k + 1] - transition @ picks[k], minus(after, states[k + 1]), walk[k]))
        terms.append((derivatives @ picks[k], -values, variances[k].repeat(3)))
    matrix, target, spread = map(np.concatenate, zip(*terms, strict=True))
    matrix, target = matrix / np.sqrt(spread)[:, None], target / np.sqrt(spread)
    covariance = np.linalg.inv(matrix.T @ matrix)
    errors = covariance @ matrix.T @ target
    expected = np.array(
        [moved(*pair) for pair in zip(states, errors.reshape(n + 1, -1), strict=True)]
    )
    misfit = np.sum((matrix @ errors - target) ** 2)
    occam = np.log(start).sum() + np.log(walk).sum() - np.linalg.slogdet(covariance)[1]

    prior, model = (
        kalman.Prior(state, np.zeros(SIZE), np.diag(start)),
        (variances, walk, np.zeros((n, 3))),
    )
    costs, angles = np.empty(n), np.empty((n + 1, 2))
    n_gains = kalman.forward(
        states, integrated, *model, prior, np.empty((SIZE, SIZE)), 0, prior, costs, workspace
    )
    pulls, squares = np.zeros((SIZE + 1, SIZE)), np.zeros((n, cs.COUNT))
    kalman.backward(states, integrated, *model, n_gains, pulls, squares, angles, workspace)

    np.testing.assert_allclose(states, expected, atol=1e-8)
    assert costs.sum() == pytest.approx((misfit + occam) / 2)
    for column, pick in enumerate((picks[:, :2], picks[:, :3] - picks[:, st.WIDTH : st.WIDTH + 3])):
        np.testing.assert_allclose(
            angles[:, column], ((pick @ covariance) * pick).sum((1, 2)), 1e-6
        )
