import numpy as np
import pytest

from trax_ring.motion.tracking import _blocks, _constraints, _smoother, _state
from trax_ring.motion.tracking import _rotations as rot
from trax_ring.motion.tracking._network import silent
from trax_ring.motion.tracking._samples import Samples
from trax_ring.motion.tracking._skeleton import Link

LINK = Link((0, 1), np.array([[0.0, 1.0, 0.0]]))


def blocks_of(rig, starts):
    index = np.add.outer(np.arange(11), starts)
    samples = Samples(rig.acc[index], rig.gyr[index], np.zeros((*index.shape, 2, 1)))
    truth = rig.truth[index]
    return _blocks.condense(samples, rot.between(truth[..., 0, :], truth[..., 1, :]), rig.rate)


@pytest.fixture
def state(knee):
    values = np.zeros((2, _state.WIDTH))
    values[:, _state.AXIS] = LINK.axes
    values[:, _state.ARM] = [0.15, 0.02, 0.01], [-0.1, 0.03, 0.02]
    values[:, _state.VELOCITY] = 0.3, -0.2, 0.1
    return _state.State(knee.truth[100], values)


def differences(function, state, step=1e-6):
    """The derivative [outputs, SIZE] by central differences."""
    nudges = step * np.eye(_state.SIZE)
    columns = [function(state.moved(nudge)) - function(state.moved(-nudge)) for nudge in nudges]
    return np.transpose(columns) / (2 * step)


def test_the_transitions_derivative(knee, state):
    block = blocks_of(knee, 100)
    after, jacobian = _state.advance(state, block)
    expected = differences(lambda s: _state.advance(s, block)[0].minus(after), state)
    expected[[19, 50], [19, 50]] = 1  # An axis cannot move along itself.
    np.testing.assert_allclose(jacobian, expected, atol=1e-6)


def test_the_constraints_derivatives(knee, state):
    block = blocks_of(knee, 100)
    jacobian = _constraints.residuals(state, block, LINK)[1]
    expected = differences(lambda s: _constraints.residuals(s, block, LINK)[0].ravel(), state)
    # What the gyroscope's errors do within one block is left out on purpose.
    kept = np.ones((2, _state.WIDTH), bool)
    kept[:, _state.GYR_BIAS] = kept[:, _state.GAIN] = False
    np.testing.assert_allclose(jacobian[:, kept.ravel()], expected[:, kept.ravel()], atol=3e-3)


def test_advancing_the_truth_gives_the_truth(knee, state):
    after, _ = _state.advance(state, blocks_of(knee, 100))
    assert np.degrees(rot.angle(rot.between(after.orientation, knee.truth[110]))).max() < 0.6


def test_smoothing_in_segments_changes_nothing(knee, monkeypatch):
    blocks = blocks_of(knee, np.arange(0, 250, 10))
    whole = _smoother.smooth(LINK, blocks, knee.acc[0], silent)
    monkeypatch.setattr(_smoother, "_SEGMENT", 7)
    pieces = _smoother.smooth(LINK, blocks, knee.acc[0], silent)
    np.testing.assert_allclose(pieces.states.minus(whole.states), 0, atol=1e-8)
    np.testing.assert_allclose(pieces.angle_variances, whole.angle_variances, atol=1e-8)
