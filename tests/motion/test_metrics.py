import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation

from trax_ring import layers as tl
from trax_ring.motion import metrics

PARENTS = [-1, 0]


def batch():
    """Over four samples the root is 10° off in tilt and 70° in heading, the joint 0° to 60°."""
    true = Rotation.random(4, 0)
    root = true * Rotation.from_euler("zx", [70, 10], degrees=True)
    joint = true * Rotation.from_euler("y", [[0], [20], [40], [60]], degrees=True)
    output = np.stack([root.as_quat(scalar_first=True), -joint.as_quat(scalar_first=True)], 1)
    target = np.stack([true.as_quat(scalar_first=True)] * 2, 1)
    return tuple(np.float32(x[None]) for x in (output, target, np.ones((4, 2))))


def test_heads_under_a_branch():
    heads = metrics.angle_metrics(PARENTS, ["thigh", "shank"], warm_up=1)
    assert list(heads) == ["mae_deg", "mae_deg/thigh", "mae_deg/shank"]
    assert_allclose(jax.jit(tl.Branch(*heads.values()))(batch()), [25, 10, 40], atol=1e-3)


def test_the_loss_is_the_weighted_mean_square():
    output, target, weights = batch()
    weights[0, 3] = 0
    expected = np.mean(np.radians([10, 10, 10, 0, 20, 40]) ** 2)
    loss = jax.jit(metrics.AngleLoss(PARENTS))
    assert loss((output, target, weights)) == pytest.approx(expected, rel=1e-4)
    assert loss((output, target, 0 * weights)) == 0


def test_a_perfect_output_has_a_finite_gradient():
    _, target, weights = batch()
    loss = metrics.AngleLoss(PARENTS, power=1)
    assert np.isfinite(jax.jit(jax.grad(lambda y: loss((y, target, weights))))(target)).all()


def test_a_warm_up_as_long_as_the_sequence_is_refused():
    with pytest.raises(tl.LayerError, match="leaves none of the 4 samples"):
        metrics.MeanAngleError(PARENTS, warm_up=4)(batch())


@pytest.mark.parametrize("broken", [0, np.nan])
def test_a_target_that_is_no_rotation_counts_as_nan_unless_it_has_no_weight(broken):
    output, target, weights = batch()
    target[0, 3] = broken
    loss = jax.jit(jax.value_and_grad(lambda y, w: metrics.AngleLoss(PARENTS)((y, target, w))))
    assert np.isnan(loss(output, weights)[0])
    weights[0, 3] = 0
    value, gradient = loss(output, weights)
    assert value == pytest.approx(np.mean(np.radians([10, 10, 10, 0, 20, 40]) ** 2), rel=1e-4)
    assert np.isfinite(gradient).all()


def test_the_error_is_a_total_and_a_count_and_lower_is_better():
    stages = tl.totals.stages_of(metrics.MeanAngleError(PARENTS, [1], warm_up=1))
    assert_allclose(stages.totals(batch(), jax.random.PRNGKey(0)), [120, 3], atol=1e-3)
    assert stages.higher_is_better is False


def test_a_body_that_does_not_exist_is_refused():
    with pytest.raises(ValueError, match="some of 0 to 1"):
        metrics.MeanAngleError(PARENTS, [2])
