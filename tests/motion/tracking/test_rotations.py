import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.transform import Rotation

from tests.motion.tracking.rigs import rotation
from trax_ring.motion.tracking import _blocks
from trax_ring.motion.tracking import _rotations as rot

seeds = st.integers(0, 2**16)
vectors = st.tuples(*[st.sampled_from([-1.0, 0.0, 0.3, 1.0])] * 3).filter(any).map(np.array)


@given(seeds)
def test_the_algebra_is_scipys(seed):
    p, q = rot.unit(np.random.default_rng(seed).normal(size=(2, 5, 4)))
    np.testing.assert_allclose(rot.matrix(q), rotation(q).as_matrix(), atol=1e-12)
    np.testing.assert_allclose(rot.log(q), rotation(q).as_rotvec(), atol=1e-12)
    assert rotation(rot.exp(rot.log(q))).approx_equal(rotation(q)).all()
    assert rotation(rot.between(p, q)).approx_equal(rotation(p).inv() * rotation(q)).all()
    assert rotation(rot.mean(q)).approx_equal(rotation(q).mean())


@given(vectors, vectors)
def test_the_shortest_arc_arrives_even_from_the_opposite_direction(start, end):
    for target in (end, -start):
        arrived = rot.rotate(rot.shortest_arc(start, target), rot.unit(start))
        np.testing.assert_allclose(arrived, rot.unit(target), atol=1e-7)


@given(seeds, st.integers(2, 30))
def test_integration_is_the_product_of_the_steps(seed, n_samples):
    gyr = np.random.default_rng(seed).normal(0, 5, (n_samples, 3))
    expected = Rotation.identity()
    for step in (gyr[1:] + gyr[:-1]) / 2 / 50:
        expected = expected * Rotation.from_rotvec(step)
    assert rotation(_blocks.integrate(gyr, 50.0)[-1]).approx_equal(expected)
