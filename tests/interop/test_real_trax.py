import gin
import jax
import numpy as np
import pytest

from trax_ring import data, optimizers, shapes
from trax_ring import layers as tl
from trax_ring.interop.real_trax import FromTrax
from trax_ring.supervised import lr_schedules, trainer_lib

X = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
KEY = np.uint32([0, 7])


def block(layers):
    """With state, randomness and a shared layer."""
    dense = layers.Dense(3)
    return layers.Serial(dense, layers.BatchNorm(axis=(0,)), layers.Dropout(0.5), dense)


def assert_close(found, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, expected)


def test_the_two_packages_do_not_clash_in_gin(trax):
    gin.parse_config("Adam.b1 = 0.5\ntrain.steps = 3")
    assert optimizers.Adam().opt_params["b1"] == 0.5
    assert trax.optimizers.Adam().opt_params["b1"] == np.float32(0.9)


@pytest.mark.filterwarnings("ignore:Explicitly requested dtype int64")  # by Trax's BatchNorm
def test_gives_the_numbers_of_trax_and_leaves_its_layer_alone(trax):
    inner = block(trax.layers)
    before = inner.weights, inner.state
    mixed = tl.Serial(tl.Dense(3), FromTrax(inner))
    real = trax.layers.Serial(trax.layers.Dense(3), block(trax.layers))
    assert repr(mixed) == repr(real)

    def results(model, signature):
        weights, state = model.init(signature, KEY)

        def loss(weights):
            y, new_state = model.pure_fn(X, weights, state, KEY)
            return (y**2).mean(), (y, new_state)

        return weights, jax.jit(jax.grad(loss, has_aux=True))(weights)

    with jax.checking_leaks():
        found = results(mixed, shapes.signature(X))
    assert_close(found, results(real, trax.shapes.signature(X)))
    assert (inner.weights, inner.state) == before


def test_follows_the_mode_of_the_call(trax):
    layer = FromTrax(trax.layers.Serial(trax.layers.Dropout(0.5)))
    layer.init(shapes.signature(X), KEY)
    assert (layer(X) == 0).any()
    assert_close(layer(X, mode="eval"), X)


def test_starts_with_the_weights_that_the_layer_has(trax):
    dense = trax.layers.Dense(2)
    dense.init(trax.shapes.signature(X))
    assert_close(FromTrax(dense)(X), dense(X))
    assert_close(FromTrax(trax.layers.Serial(trax.layers.Add()))((X, X)), 2 * X)


@pytest.mark.four_devices
def test_trains_on_two_devices_and_is_saved(trax, tmp_path):
    def model(mode):
        return tl.Serial(FromTrax(trax.layers.Serial(trax.layers.Dense(1), trax.layers.Tanh())))

    targets = np.tanh(X[:, :1] - X[:, 1:2])
    trainer_lib.train(
        tmp_path,
        model=model,
        loss_fn=FromTrax(trax.layers.L2Loss()),
        inputs=data.Inputs(lambda _: [(X, targets, np.ones_like(targets))]),
        optimizer=optimizers.Adam,
        lr_schedule_fn=lambda: lr_schedules.constant(0.1),
        metrics={"loss": tl.L2Loss()},
        steps=100,
        eval_steps=1,
        n_devices=2,
        random_seed=0,
    )
    loaded = model("eval")
    loaded.init_from_file(tmp_path / "model.pkl.gz")
    np.testing.assert_allclose(loaded(X), targets, atol=0.05)


def test_refuses_one_of_our_own_layers(trax):
    with pytest.raises(ValueError, match="need no wrapping"):
        FromTrax(tl.Dense(1))
