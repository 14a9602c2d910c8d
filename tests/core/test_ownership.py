"""No weights are lost at `init`, and none are missed in training."""

import jax
import numpy as np
import pytest

from tests.layers.table import KEY, ROWS, assert_trees_close
from trax_ring import data, optimizers, shapes
from trax_ring import layers as tl
from trax_ring.supervised import trainer_lib

SIGNATURE = shapes.signature(ROWS)


def new_trunk():
    return tl.Serial(tl.Dense(3), tl.BatchNorm(axis=0))


def kernel(layer):
    return np.asarray(jax.tree.leaves(layer.weights)[0])


def trainer(model):
    inputs = data.Inputs(lambda _: [(ROWS, ROWS)])
    loss = tl.Fn("Loss", lambda y, _: ((y - 1) ** 2).mean())
    return trainer_lib.Trainer(
        model, loss, optimizers.SGD(0.1), None, inputs, None, random_seed=0, n_devices=1, loggers=[]
    )


@pytest.mark.parametrize("how", ["drawn", "loaded", "assigned", "taken from a model"])
def test_a_trunk_keeps_its_weights_and_statistics_under_a_new_head(how, tmp_path):
    source, trunk, head = new_trunk(), new_trunk(), tl.Dense(2)
    (tl.Serial(source, tl.Dense(5)) if how == "taken from a model" else source).init(SIGNATURE)
    source(ROWS)
    expected = source.weights, source.state
    if how == "loaded":
        source.save_to_file(tmp_path / "trunk.pkl.gz", input_signature=SIGNATURE)
        trunk.init_from_file(tmp_path / "trunk.pkl.gz")
    elif how == "assigned":
        trunk.weights, trunk.state = expected
    else:
        trunk = source
    model, heads = tl.Serial(trunk, head), []
    for seed in (0, 1):
        weights, state = model.init(SIGNATURE, jax.random.PRNGKey(seed))
        assert_trees_close((weights[0], state[0]), expected, 0)
        heads.append(kernel(head))
    assert not np.allclose(*heads)


def test_weights_assigned_without_a_state_get_one():
    trunk = new_trunk()
    trunk.weights = weights = new_trunk().init(SIGNATURE)[0]
    tl.Serial(trunk).init(SIGNATURE)
    assert_trees_close((trunk.weights, trunk.state), (weights, new_trunk().init(SIGNATURE)[1]), 0)


def test_init_starts_anew_the_layer_that_it_is_called_on():
    model = tl.Serial(tl.Dense(3), tl.Serial(tl.Dense(2)))
    first, _ = model.init(SIGNATURE, KEY)
    model.weights = trained = jax.tree.map(lambda w: w + 1, first)
    assert_trees_close(model.init(SIGNATURE, KEY, use_cache=True)[0], trained, 0)
    model.weights = trained
    assert_trees_close(model.init(SIGNATURE, KEY)[0], first, 0)
    model.weights = trained
    model.sublayers[1].init(shapes.ShapeDtype((2, 3)))
    assert_trees_close(model.weights[0], trained[0], 0)
    assert not np.allclose(kernel(model.sublayers[1]), trained[1][0][0])


def test_weights_of_another_shape_are_refused_and_kept():
    trunk = tl.Dense(3)
    weights, _ = trunk.init(shapes.ShapeDtype((2, 7)))
    for start in (lambda: tl.Serial(trunk).init(SIGNATURE), lambda: trainer(trunk).train_step()):
        with pytest.raises(tl.LayerError, match=r"has weights of shapes \[\(7, 3\).*\(4, 3\)"):
            start()
    assert trunk.weights is weights


def test_a_trainer_that_is_reset_starts_from_the_same_weights():
    trunk = tl.Dense(3)
    given, _ = trunk.init(SIGNATURE)
    run = trainer(tl.Serial(trunk, tl.Dense(2)))
    first = run.model_weights
    assert_trees_close(first[0], given, 0)
    run.train(2, eval_steps=0)
    run.reset(None)
    assert_trees_close(run.model_weights, first, 0)


class Holder(tl.Layer):
    def __init__(self, layer, pack, is_listed=False):
        super().__init__()
        self._held = pack(layer)
        if is_listed:
            self._sublayers = [layer]

    def init_weights_and_state(self, input_signature):
        jax.tree.leaves(self._held)[0].init(input_signature)

    def forward(self, x):
        return jax.tree.leaves(self._held)[0](x)


PACKS = [lambda layer: layer, lambda layer: [layer], lambda layer: {"body": (layer,)}]


def slopes(model):
    weights, state = model.init(SIGNATURE)
    return jax.tree.leaves(jax.grad(lambda w: model.pure_fn(ROWS, w, state, KEY)[0].sum())(weights))


@pytest.mark.parametrize("pack", PACKS, ids=["attribute", "list", "dict"])
def test_a_held_layer_is_trained_or_frozen_or_refused(pack):
    with pytest.raises(tl.LayerError, match=r"uses Dense_3, which is not among its sublayers"):
        trainer(Holder(tl.Dense(3), pack)).train_step()
    np.testing.assert_array_equal(slopes(Holder(tl.Dense(3), pack, is_listed=True))[1], len(ROWS))
    assert slopes(Holder(tl.freeze(tl.Dense(3)), pack)) == []


def test_a_closure_may_use_a_layer_of_the_model_but_no_other():
    dense = tl.Dense(4, use_bias=False)
    tied = tl.Fn("Tied", lambda x: x @ dense.weights.T)
    (found,) = slopes(tl.Serial(dense, tl.Remat(tied)))
    np.testing.assert_allclose(
        found, jax.grad(lambda w: (ROWS @ w @ w.T).sum())(dense.weights), atol=1e-5
    )
    with pytest.raises(tl.LayerError, match="not among its sublayers"):
        slopes(tl.Serial(tl.Dense(4), tied))


def test_a_layer_may_keep_the_weights_of_one_that_it_holds():
    class Checkpointer(Holder):
        def init_weights_and_state(self, input_signature):
            self.weights, _ = self._held.init(input_signature)

        def forward(self, x):
            return self._held(x, weights=self.weights)

    np.testing.assert_array_equal(slopes(Checkpointer(tl.Dense(3), PACKS[0]))[1], len(ROWS))


@pytest.mark.parametrize("is_listed", [False, True])
def test_a_held_dropout_draws_from_the_key_of_the_call(is_listed):
    model, x = Holder(tl.Dropout(0.5), PACKS[1], is_listed), np.ones(64, np.float32)
    first, second, again = (model(x, rng=jax.random.PRNGKey(seed)) for seed in (0, 1, 0))
    assert (first != second).any() and (first == again).all()
