import jax
import numpy as np
import pytest

from trax_ring import fastmath, shapes
from trax_ring import layers as tl

X = np.arange(24, dtype=np.float32).reshape(8, 3)


@pytest.fixture(scope="module")
def dense():
    layer = tl.Dense(2)
    layer.init(shapes.signature(X), fastmath.random.get_prng(0))
    return layer


@pytest.mark.four_devices
def test_each_device_gets_one_slice():
    for placed in (tl.reshape_by_device(X, 4), tl.for_n_devices(X, 4)):
        assert [shard.data.shape[0] for shard in placed.addressable_shards] == [1] * 4
    np.testing.assert_array_equal(tl.reshape_by_device(X, 4)[1], X[2:4])
    np.testing.assert_array_equal(tl.unreplicate(tl.for_n_devices({"x": X}, 4))["x"], X)
    assert tl.for_n_devices(X, 1) is X
    with pytest.raises(ValueError, match="multiple of 3"):
        tl.reshape_by_device(X, 3)


@pytest.mark.parametrize(
    ("n_devices", "batch_size"),
    [
        (1, 8),
        pytest.param(4, 8, marks=pytest.mark.four_devices),
        pytest.param(4, 5, marks=pytest.mark.four_devices),
    ],
)
def test_acceleration_changes_no_number(dense, n_devices, batch_size):
    x = X[:batch_size]
    fast = tl.Accelerate(dense, n_devices)
    np.testing.assert_allclose(fast(x), dense(x), 1e-5)
    np.testing.assert_allclose(dense(x, n_accelerators=n_devices), dense(x), 1e-5)
    assert fast.weights[0].shape == ((3, 2) if n_devices == 1 else (4, 3, 2))


@pytest.mark.four_devices
def test_the_gradient_through_devices_is_not_multiplied(dense):
    def gradient(n_devices):
        total = lambda w: dense(X, weights=w, n_accelerators=n_devices).sum()  # noqa: E731
        return jax.grad(total)(dense.weights)[0]

    np.testing.assert_allclose(gradient(4), gradient(0), 1e-5)


@pytest.mark.four_devices
def test_jit_forward_averages_a_scalar_over_devices():
    mean = tl.Fn("Mean", lambda x: x.mean())
    output, _ = tl.jit_forward(mean.pure_fn, 4)(X, (), (), fastmath.random.get_prng(0))
    assert output == X.mean()


@pytest.mark.four_devices
def test_too_many_devices_are_refused(dense):
    with pytest.raises(tl.LayerError, match="JAX sees 4"):
        dense(X, n_accelerators=8)
