import copy
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from trax_ring import fastmath, shapes
from trax_ring import layers as tl

X = np.array([[1.0, 2.0], [3.0, 4.0]], np.float32)
SIGNATURE = shapes.signature(X)
KEY = np.array([0, 7], np.uint32)


class Scale(tl.Layer):
    """Multiplies by its weight, and counts its calls."""

    def __init__(self, factor=2.0, during_forward=lambda: None):
        super().__init__()
        self._factor, self._during_forward = factor, during_forward

    def init_weights_and_state(self, input_signature):
        self.weights, self.state = np.float32(self._factor), np.int32(0)

    def forward(self, x):
        self._during_forward()
        self.state = self.state + 1
        return x * self.weights


def ready(layer):
    layer.init(SIGNATURE)
    return layer


def test_a_call_keeps_the_new_state_unless_it_is_given_other_weights():
    layer = ready(Scale())
    np.testing.assert_array_equal(layer(X, weights=np.float32(5)), 5 * X)
    assert (layer.weights, layer.state) == (2, 0)
    layer(X)
    assert layer.state == 1


def test_a_layer_without_weights_keeps_those_it_is_called_with():
    model = tl.Serial(Scale(), Scale())
    model(X, weights=(2.0, 3.0), state=(0, 0))
    np.testing.assert_array_equal(model(X), 6 * X)


def test_no_tracer_stays_on_a_layer():
    fresh, used = Scale(), ready(Scale())
    for layer in (fresh, used):
        call = jax.jit(lambda w, s, layer=layer: layer(X, weights=w, state=s).sum())
        assert jax.grad(call)(3.0, 0) == X.sum()
    assert (fresh.weights, fresh.state, used.weights, used.state) == ((), (), 2, 0)


def test_pure_fn_leaves_the_layer_alone_even_when_it_fails():
    model = ready(tl.Serial(Scale(), Scale()))
    outputs, state = model.pure_fn(X, (3.0, 4.0), (10, 20), KEY)
    np.testing.assert_array_equal(outputs, 12 * X)
    assert state == (11, 21)
    with pytest.raises(tl.LayerError):
        model.pure_fn(X, (3.0, np.ones(5)), (10, 20), KEY)
    assert (model.weights, model.state) == ((2, 2), (0, 0))


def test_threads_inside_one_layer_do_not_see_each_other():
    layer = Scale(during_forward=threading.Barrier(4, timeout=60).wait)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda i: layer.pure_fn(1, i, 10 * i, KEY), range(4)))
    assert results == [(i, 10 * i + 1) for i in range(4)]


def test_a_shared_layer_is_stored_once_and_its_gradients_add_up():
    shared = Scale(3.0)
    model = ready(tl.Serial(shared, tl.Serial(shared)))
    assert model.weights == (3, (tl.GET_WEIGHTS_FROM_CACHE,))
    assert model.state == (0, (tl.GET_STATE_FROM_CACHE,))
    gradient = jax.grad(lambda w: model.pure_fn(X, w, model.state, KEY)[0].sum())(model.weights)
    assert jax.tree.leaves(gradient) == [2 * 3 * X.sum()]
    model(X)
    assert shared.state == 2


def test_a_layer_shared_between_two_models_is_whole_in_each():
    shared = Scale()
    first, second = ready(tl.Serial(shared, shared)), ready(tl.Serial(tl.Serial(), shared))
    first.weights = (7.0, tl.GET_WEIGHTS_FROM_CACHE)
    assert second.weights == ((), 7)


def test_a_combinator_written_as_in_trax_works():
    class Twice(tl.Layer):
        def __init__(self, layer):
            super().__init__()
            self._sublayers = (layer, layer)

        def init_weights_and_state(self, signature):
            pairs = [layer.init(signature, use_cache=True) for layer in self.sublayers]
            self.weights, self.state = zip(*pairs, strict=True)

        def forward(self, x):
            for layer, weights, state in zip(self.sublayers, self.weights, self.state, strict=True):
                x, _ = layer.pure_fn(x, weights, state, self.rng, use_cache=True)
            return x

    model = ready(Twice(Scale()))
    outputs, state = jax.jit(model.pure_fn)(X, (5.0, tl.GET_WEIGHTS_FROM_CACHE), model.state, KEY)
    np.testing.assert_array_equal(outputs, 25 * X)
    assert state == (2, tl.GET_STATE_FROM_CACHE)


def test_a_key_is_split_among_sublayers_and_does_not_advance():
    model = tl.Serial(tl.Dropout(0.5), tl.Dropout(0.5))
    ones = np.ones(64, np.float32)
    model.init(shapes.signature(ones), KEY)
    np.testing.assert_array_equal(model.sublayers[1].rng, fastmath.random.split(KEY)[1])
    np.testing.assert_array_equal(model(ones), model(ones))
    assert (model(ones) != model(ones, rng=fastmath.random.get_prng(1))).any()


def test_backward_replaces_the_gradient_under_jit_too():
    class Reversed(Scale):
        has_backward = True

        def backward(self, inputs, output, grad, weights, state, new_state, rng):
            return -grad * weights, jnp.float32(42)

    model = ready(tl.Serial(Reversed()))
    total = jax.jit(lambda x, w: model.pure_fn(x, w, model.state, KEY)[0].sum())
    for_x, for_weights = jax.grad(total, (0, 1))(X, model.weights)
    np.testing.assert_array_equal(for_x, np.full_like(X, -2))
    assert for_weights == (42,)


def test_shape_inference_computes_and_changes_nothing():
    model = tl.Serial(tl.Dense(10**6), tl.Dense(10**6))
    weights, _ = model.weights_and_state_signature(SIGNATURE)
    assert weights[1][0] == shapes.ShapeDtype((10**6, 10**6))
    assert model.output_signature(SIGNATURE) == shapes.ShapeDtype((2, 10**6))
    assert model.weights == ((), ())


def test_a_failed_init_keeps_the_old_weights():
    layer = ready(Scale())
    layer.weights = np.float32(9)
    with pytest.raises(tl.LayerError):
        tl.Serial(layer, tl.Fn("Broken", lambda x: x.reshape(7))).init(SIGNATURE)
    assert layer.weights == 9


def test_misuse_is_named():
    with pytest.raises(ValueError, match="_units"):
        Scale().units = 3
    with pytest.raises(ValueError, match=r"elements \(1\).*sublayers \(2\)"):
        tl.Serial(Scale(), Scale()).weights = (1.0,)
    with pytest.raises(ValueError, match="default arguments"):
        tl.Fn("Shift", lambda x, by=1: x + by)
    with pytest.raises(tl.LayerError, match=r"no weights yet: call init"):
        tl.Dense(3)(X)


def test_an_error_is_short_and_says_where():
    culprit = tl.Fn("Culprit", lambda x: jnp.dot(x, jnp.ones(5)))
    model = tl.Serial(tl.Dup(), culprit)
    for _ in range(12):
        model = tl.Serial(tl.Serial(), model)
    with pytest.raises(tl.LayerError) as raised:
        model(X)
    message = str(raised.value)
    assert len(message.splitlines()) <= 15
    assert "Serial[1] > Serial[1] > Culprit" in message
    assert "tests/core/test_base.py, line" in message
    assert 'culprit = tl.Fn("Culprit"' in message
    assert "stack:  float32[2, 2], float32[2, 2]" in message
    assert isinstance(raised.value.__cause__, TypeError)
    assert str(tl.LayerError(message)) == message


def test_a_long_cause_is_cut():
    def fail(x):
        raise RuntimeError("line\n" * 100)

    with pytest.raises(tl.LayerError) as raised:
        tl.Serial(tl.Dup(), tl.Fn("Fail", fail))(X)
    assert len(str(raised.value).splitlines()) <= 15


def test_a_copy_has_weights_of_its_own():
    model = ready(tl.Serial(Scale()))
    model(X, n_accelerators=1)
    twin = copy.deepcopy(model)
    twin.weights = (5.0,)
    np.testing.assert_array_equal(twin(X, n_accelerators=1), 2.5 * model(X))


def test_a_mixin_does_not_hide_the_constructor():
    class Mixin(tl.Layer):
        pass

    class Mixed(Mixin, tl.Dense):
        pass

    assert (Mixed(4).n_in, Mixed(4).name) == (1, "Dense_4")
