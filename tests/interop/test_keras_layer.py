"""AsKeras under the back end of this process. test_keras_files.py repeats it under the other."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import trax_ring
from trax_ring import fastmath, interop, models, shapes
from trax_ring import layers as tl

keras = pytest.importorskip("keras")
AsKeras = trax_ring.AsKeras

X = np.random.default_rng(0).normal(size=(8, 3)).astype(np.float32)
FIXTURE = Path(__file__).with_name("format_1.keras")


@pytest.fixture(autouse=True)
def _seeded():
    keras.utils.set_random_seed(0)


def fitted(layer, x, y, shape, **options):
    """One step of plain gradient descent, at a rate of 0.1, on the mean squared error."""
    model = keras.Sequential([keras.Input(shape), layer])
    model.compile(keras.optimizers.SGD(0.1), "mse")
    model.fit(x, y, verbose=0, shuffle=False, **options)
    return model


def stepped_by_jax(layer, x, y):
    def loss(weights):
        return jnp.mean((layer.pure_fn(x, weights, layer.state, layer.rng)[0] - y) ** 2)

    return jax.tree.map(
        lambda w, g: w - 0.1 * g, layer.weights, jax.jit(jax.grad(loss))(layer.weights)
    )


def assert_trees_close(found, expected):
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), found, expected)


def test_traxs_names_lead_to_one_class():
    from trax_ring import trax2keras

    assert trax2keras.AsKeras is trax_ring.TraxKerasLayer is interop.AsKeras


def test_a_step_of_fit_is_jaxs_gradient_step_and_can_be_copied_back():
    shared = tl.Dense(3)
    layer = tl.Serial(shared, tl.Gelu(), tl.BatchNorm(axis=0, momentum=0.5), shared)
    layer.init(shapes.signature(X))
    before, expected = layer.weights, stepped_by_jax(layer, X, X)
    _, state = layer.pure_fn(X, before, layer.state, layer.rng)
    wrapper = AsKeras(layer)
    fitted(wrapper, X, X, (3,))
    assert len(wrapper.trainable_weights) == 4
    assert_trees_close(layer.weights, before)
    assert wrapper.to_trax() is layer
    assert_trees_close((layer.weights, layer.state), (expected, state))


def test_what_has_weights_keeps_them_and_what_is_frozen_does_not_train():
    body, frozen = tl.Dense(3), tl.Dense(3)
    for part in (body, frozen):
        part.init(shapes.signature(X))
    kept = body.weights, frozen.weights
    wrapper = AsKeras(tl.Serial(body, tl.freeze(frozen), tl.Dense(3)))
    wrapper.build((None, 3))
    assert_trees_close(wrapper.to_trax().weights[:2], kept)
    fitted(wrapper, X, X, (3,))
    wrapper.to_trax()
    assert_trees_close(frozen.weights, kept[1])
    assert np.abs(body.weights[0] - kept[0][0]).max() > 1e-3


def test_the_initializer_key_gives_the_weights_of_init():
    key = jax.random.key(7)
    wrapper = AsKeras(tl.Dense(3), initializer_rng=key)
    assert wrapper.compute_output_shape((None, 3)) == (None, 3)
    expected, _ = tl.Dense(3).init(shapes.signature(X), jax.random.key_data(key))
    assert_trees_close(wrapper.to_trax().weights, expected)


def noisy(**keys):
    return AsKeras(tl.Serial(tl.Dense(16), tl.Dropout(0.5)), **keys)


def kernel_and_mask(wrapper):
    mask = np.asarray(wrapper(X, training=True)) == 0
    return wrapper.get_weights()[0], mask


def test_each_wrapper_and_each_clone_draws_its_own_seeds_from_keras():
    first, second = noisy(), noisy()
    clone = AsKeras.from_config(first.get_config())
    keras.utils.set_random_seed(0)
    expected = kernel_and_mask(first)
    assert_trees_close(kernel_and_mask(noisy()), expected)
    for other in (second, clone):
        assert not any(map(np.array_equal, kernel_and_mask(other), expected))


def test_a_clone_keeps_the_keys_that_were_given():
    wrapper = noisy(initializer_rng=jax.random.key(1), rng=jax.random.key(2))
    clone = AsKeras.from_config(wrapper.get_config())
    assert_trees_close(kernel_and_mask(clone), kernel_and_mask(wrapper))


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_the_training_flag_chooses_the_mode_and_the_key_advances(mode):
    key = fastmath.random.get_prng(0)
    wrapper = AsKeras(tl.Dropout(0.5, mode=mode), rng=key)
    for _ in range(2):
        np.testing.assert_allclose(wrapper(X, training=True), tl.Dropout(0.5)(X, rng=key))
        key = fastmath.random.split(key, 1)[0]
    np.testing.assert_array_equal(wrapper(X), X)
    wrapper.trainable = False
    np.testing.assert_array_equal(wrapper(X, training=True), X)


def test_a_mode_of_another_kind_is_left_alone():
    class Pad(tl.Layer):
        _mode = "edge"

        def forward(self, inputs):
            return jnp.pad(inputs, 1, self._mode)

    np.testing.assert_array_equal(AsKeras(Pad())(X), np.pad(X, 1, "edge"))


def test_a_key_and_an_updater_of_the_users():
    wrapper = AsKeras(tl.Relu(), rng=np.uint32([1, 2]), rng_updater=lambda key: key + 1)
    wrapper(X)
    np.testing.assert_array_equal(wrapper.non_trainable_weights[-1].numpy(), [2, 3])


def test_integer_inputs_of_unknown_and_unequal_lengths():
    layer = tl.Serial(
        tl.Parallel([tl.Embedding(5, 3), tl.Mean(axis=1)], tl.Embedding(5, 3)), tl.Swap()
    )
    widest = "int64" if keras.backend.backend() == "tensorflow" else "int32"
    inputs = [keras.Input((None,), dtype="int32"), keras.Input((None,), dtype=widest)]
    outputs = AsKeras(layer)(inputs)
    assert [y.shape for y in outputs] == [(None, None, 3), (None, 3)]
    tokens = np.ones((2, 4), np.int32), np.full((2, 7), 3)
    found = keras.Model(inputs, outputs).predict(tokens, verbose=0)
    assert_trees_close(tuple(found), layer(tokens))


def test_dtype_is_the_inputs_type_where_keras_knows_only_shapes():
    layer = tl.Embedding(5, 3)
    tokens = np.array([[1, 4]], np.int32)
    model = keras.Sequential([AsKeras(layer, dtype="int32")])
    np.testing.assert_array_equal(model(tokens), layer(tokens))


@pytest.mark.parametrize("needs_numbers", [False, True])
def test_fit_on_batches_whose_sizes_the_graph_does_not_know(needs_numbers):
    arange = np.arange if needs_numbers else jnp.arange
    layer = tl.Serial(tl.Dense(3), tl.Fn("Ramp", lambda x: x * arange(x.shape[1])[:, None]))
    batches = X.reshape(2, 4, 3), X.reshape(4, 2, 3)
    layer.init(shapes.signature(batches[0]))
    data = ((x, x) for x in batches)
    model = fitted(AsKeras(layer), data, None, (None, 3), steps_per_epoch=2)
    for x in batches:
        layer.weights = expected = stepped_by_jax(layer, x, x)
    assert_trees_close(model.layers[0].to_trax().weights, expected)


def test_a_subclassed_model_builds_the_layer_during_fit():
    class Regressor(keras.Model):
        def __init__(self):
            super().__init__()
            self.body, self.head = AsKeras(tl.Dense(3)), keras.layers.Dense(3)

        def call(self, x):
            return self.head(self.body(x))

    model = Regressor()
    model.compile(keras.optimizers.SGD(0.1), "mse")
    losses = model.fit(X, X, epochs=5, verbose=0).history["loss"]
    assert len(model.trainable_weights) == 4
    assert losses[-1] < losses[0]


def test_mixed_precision_computes_in_half_and_keeps_full_weights():
    wrapper = AsKeras(tl.Dense(3), dtype="mixed_float16")
    assert wrapper(keras.Input((3,))).dtype == "float16"
    np.testing.assert_allclose(wrapper(X), wrapper.to_trax()(X), atol=1e-2)
    assert {variable.dtype for variable in wrapper.trainable_weights} == {"float32"}


def test_in_predict_mode_each_call_goes_on_from_the_last():
    x = X.reshape(2, 4, 3)
    wrapper = AsKeras(tl.GRU(3, mode="predict"), batch_size=2)
    assert wrapper(keras.Input((None, 3))).shape[1:] == (None, 3)
    halves = [wrapper(x[:, :2]), wrapper(x[:, 2:])]
    whole = tl.GRU(3)(x, weights=wrapper.to_trax().weights)
    np.testing.assert_allclose(np.concatenate(halves, 1), whole, atol=1e-6)


def test_weights_tied_through_a_closure_are_the_variables():
    first = tl.Dense(3, use_bias=False)
    wrapper = AsKeras(tl.Serial(first, tl.Fn("Tied", lambda x: x @ first.weights.T)))
    wrapper.build((None, 3))
    wrapper.trainable_weights[0].assign(2 * np.eye(3))
    np.testing.assert_allclose(wrapper(X), 4 * X, atol=1e-6)


def test_a_file_keeps_frozen_parts_registered_functions_and_the_key(tmp_path):
    @keras.saving.register_keras_serializable("tests")
    def square(x):
        return x * x

    layer = tl.Serial(tl.freeze(tl.Dense(3)), tl.Fn("Square", square), tl.Dense(3), tl.Dropout(0.5))
    model = fitted(AsKeras(layer), X, X, (3,))
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    assert len(loaded.trainable_weights) == 2
    np.testing.assert_array_equal(loaded(X, training=True), model(X, training=True))


def test_unregistered_code_does_not_fail_a_save_and_is_supplied_on_loading(tmp_path, caplog):
    def layer():
        return tl.Serial(tl.Dense(3), tl.Fn("Twice", lambda x: 2 * x))

    def nested():
        return keras.Sequential([AsKeras(layer(), name="body")])

    path, model = tmp_path / "model.keras", fitted(nested(), X, X, (3,))
    assert "storable" not in caplog.text
    model.save(path)
    assert caplog.text.count("@trax_ring.interop.storable") == 1
    with pytest.raises((TypeError, ValueError), match=r"custom_objects=\{'body\.trax_layer'"):
        keras.saving.load_model(path)
    loaded = keras.saving.load_model(path, custom_objects={"body.trax_layer": layer()})
    rebuilt = keras.Sequential([keras.Input((3,)), nested()])
    rebuilt.load_weights(path)
    assert_trees_close([loaded(X), rebuilt(X)], [model(X)] * 2)


def test_a_builder_that_fails_when_called_again_does_not_fail_a_save(tmp_path):
    sizes = [3]

    @interop.storable
    def OnlyOnce():
        return tl.Dense(sizes.pop())

    model = keras.Sequential([keras.Input((3,)), AsKeras(OnlyOnce())])
    model.save(tmp_path / "model.keras")
    rebuilt = keras.Sequential([keras.Input((3,)), AsKeras(tl.Dense(3))])
    rebuilt.load_weights(tmp_path / "model.keras")
    assert_trees_close(rebuilt(X), model(X))


def test_a_file_of_format_1_still_opens():
    model = keras.saving.load_model(FIXTURE)
    assert len(model.trainable_weights) == 2
    x = np.float32([[1, -2]])
    first, second, bias = np.float32([[1, 2], [3, -4]]), np.float32([[1, 0], [2, 1]]), [0.5, -1]
    hidden = np.maximum(x @ first, 0) @ second
    np.testing.assert_allclose(model(x), (hidden @ second + bias) @ second + bias)


def test_mistakes_are_named():
    with pytest.raises(ValueError, match="wraps a trax_ring layer"):
        AsKeras(models.MLP)
    with pytest.raises(ValueError, match="not a random key"):
        AsKeras(tl.Relu(), rng=0)
    with pytest.raises(tl.LayerError, match="Token ids must be integers"):
        AsKeras(tl.Embedding(5, 3))(keras.Input((None,)))
