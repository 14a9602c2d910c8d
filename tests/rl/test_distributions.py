import numpy as np
import pytest
from scipy import special, stats

from trax_ring.interop.real_trax import import_trax
from trax_ring.rl import distributions

CASES = [
    ("Categorical", (3,)),
    ("Categorical", (3, (2, 2))),
    ("Gaussian", ()),
    ("Gaussian", ((2, 3), 0.5)),
    ("Gaussian", ((2,), 0.5, "shared")),
    ("Gaussian", ((2,), 0.5, "separate")),
]


@pytest.mark.parametrize(("name", "arguments"), CASES)
def test_agrees_with_trax(trax, name, arguments):
    real = import_trax("rl.distributions").rl.distributions
    ours, theirs = (getattr(package, name)(*arguments) for package in (distributions, real))
    assert ours.n_inputs == theirs.n_inputs
    rng = np.random.default_rng(0)
    inputs = rng.normal(size=(4, ours.n_inputs)).astype(np.float32)
    np.testing.assert_allclose(ours.sample(inputs, 0.0), theirs.sample(inputs, 0.0), strict=False)
    batch = inputs, ours.sample(inputs, rng=rng), np.float32([1, -2, 0, 3])
    np.testing.assert_allclose(ours.log_prob(*batch[:2]), theirs.log_prob(*batch[:2]), rtol=1e-5)
    np.testing.assert_allclose(
        distributions.LogLoss(ours)(batch), real.LogLoss(theirs)(batch), rtol=1e-5
    )


@pytest.mark.parametrize(("name", "arguments"), CASES)
def test_entropy_is_the_mean_surprise_of_samples(name, arguments):
    distribution, rng = getattr(distributions, name)(*arguments), np.random.default_rng(0)
    inputs = rng.normal(size=distribution.n_inputs).astype(np.float32)
    points = distribution.sample(np.tile(inputs, (20000, 1)), rng=rng)
    surprise = -float(distribution.log_prob(inputs, points).mean())
    assert float(distribution.entropy(inputs)) == pytest.approx(surprise, abs=0.04)


def test_temperature_sharpens_and_an_action_can_be_ruled_out():
    logits = np.float32([0, 1, -np.inf])
    categorical, rng = distributions.Categorical(3), np.random.default_rng(0)
    counts = np.bincount(categorical.sample(np.tile(logits, (9999, 1)), 0.5, rng), minlength=3)
    np.testing.assert_allclose(counts / 9999, special.softmax(2 * logits), atol=0.01)
    assert categorical.entropy(logits) == pytest.approx(stats.entropy(special.softmax(logits)))
    points = distributions.Gaussian(std=2.0).sample(np.zeros((9999, 1)), 0.25, rng)
    assert points.std() == pytest.approx(0.5, abs=0.02)


def test_each_space_gets_a_distribution_over_its_points():
    spaces = pytest.importorskip("gymnasium").spaces
    box = spaces.Box(-np.inf, np.inf, (2, 3))
    for space in (spaces.Discrete(3), spaces.MultiDiscrete([4, 4]), box):
        distribution = distributions.create_distribution(space)
        assert distribution.sample(np.zeros(distribution.n_inputs)) in space
    for space in (spaces.Discrete(3, start=1), spaces.MultiDiscrete([2, 3]), spaces.Text(3)):
        with pytest.raises(ValueError, match="no distribution for"):
            distributions.create_distribution(space)
