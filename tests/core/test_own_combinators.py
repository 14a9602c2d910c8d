"""A user's layer that calls the layers which it lists."""

import itertools

import jax
import numpy as np
import pytest

from tests.layers.table import KEY, ROWS, assert_trees_close
from trax_ring import layers as tl
from trax_ring import shapes

ONES = np.ones(2000, np.float32)


class Calling(tl.Layer):
    def __init__(self, function, *layers):
        super().__init__()
        self._function, self._sublayers = function, layers

    def forward(self, x):
        return self._function(x, *self.sublayers)


def thrice(layer):
    return Calling(lambda x, f: jax.numpy.stack([f(x), f(x), f(x)]), layer)


def once(layer):
    return Calling(lambda x, f: f(x), layer)


@pytest.mark.parametrize("wrap", [lambda x: x, once, tl.Serial, lambda x: once(once(x))])
def test_every_call_of_a_sublayer_has_its_own_key_and_repeats_with_the_models(wrap):
    model = thrice(wrap(tl.Dropout(0.5)))
    trees = model.init(shapes.signature(ONES), KEY)
    first, again, other = (model.pure_fn(ONES, *trees, key)[0] for key in (KEY, KEY, KEY + 1))
    assert_trees_close(first, again, 0)
    for a, b in itertools.combinations([*first, *other], 2):
        assert 0.45 < np.mean(a == b) < 0.55


def test_a_reversible_layer_repeats_those_keys_for_its_gradient():
    body = Calling(lambda x, dense, drop: drop(dense(drop(x))), tl.Dense(4), tl.Dropout(0.5))
    halves = [tl.ReversibleHalfResidual(body), tl.ReversibleSwap()] * 2
    trees = tl.Serial(halves).init(shapes.signature((ROWS, ROWS)), KEY)

    def gradient(model):
        return jax.grad(lambda w: sum(model.pure_fn((ROWS, ROWS), w, trees[1], KEY)[0]).sum())(
            trees[0]
        )

    assert_trees_close(gradient(tl.ReversibleSerial(halves)), gradient(tl.Serial(halves)))


def test_init_reaches_the_sublayers_as_it_does_in_a_serial():
    def layers():
        return tl.Dense(3), tl.Serial(tl.BatchNorm((0,)), tl.Dense(2))

    own, serial = Calling(lambda x, f, g: g(f(x)), *layers()), tl.Serial(layers())
    for key in (KEY, KEY + 1):
        assert_trees_close(*(m.init(shapes.signature(ROWS), key) for m in (own, serial)), 0)
    assert_trees_close(own(ROWS), serial(ROWS))


def test_a_layer_that_is_not_listed_is_named_as_the_cause():
    class Hiding(tl.Layer):
        def __init__(self):
            super().__init__()
            self._dense = tl.Dense(2)

        def forward(self, x):
            return self._dense(x)

    with pytest.raises(tl.LayerError, match=r"^Hiding must list .* self._sublayers"):
        tl.Serial(Hiding()).init(shapes.signature(ROWS))
