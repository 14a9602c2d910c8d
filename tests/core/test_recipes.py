"""Models stored as the calls that built them."""

import functools
import inspect
import json

import gin
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trax_ring import fastmath, interop, models, shapes
from trax_ring import layers as tl
from trax_ring.core import recipes

X = np.linspace(-1, 1, 6, dtype=np.float32).reshape(2, 3)
SMALL = {"d_model": 4, "d_ff": 4, "n_heads": 2, "max_len": 8}


def stored(value, registered=None):
    return json.loads(json.dumps(recipes.describe(value, registered or {})))


def again(value, registered=None):
    return recipes.rebuild(stored(value, registered), (registered or {}).get)


def outputs(layer):
    layer.init(shapes.signature(X), fastmath.random.get_prng(1))
    return layer(X, rng=fastmath.random.get_prng(2))


@interop.storable
class Scale(tl.Layer):
    def __init__(self, factor):
        super().__init__()
        self._factor = factor

    def forward(self, inputs):
        return inputs * self._factor


@interop.storable
def Power(exponent):
    return tl.Serial(tl.Dense(2), tl.Fn("Power", lambda x: x**exponent))


@interop.storable
def cube(x):
    return x**3


@pytest.mark.parametrize(
    "build",
    [
        lambda: tl.Residual(tl.Dense(3, tl.RandomNormalInitializer(0.5)), tl.Dropout(0.5)),
        lambda: models.MLP((3, 2), activation_fn=functools.partial(tl.LeakyRelu, a=0.3)),
        lambda: tl.Serial(tl.Fn("Silu", jax.nn.silu), tl.PureLayer(jnp.tanh)),
        lambda: tl.Serial(Scale(np.float32([1, 2, 3])), Power(2), tl.Fn("Cube", cube)),
        lambda: tl.Serial(tl.RandomUniform(shape=(3,), dtype=jnp.float16), tl.Add()),
    ],
)
def test_a_rebuilt_model_gives_the_same_numbers(build):
    model = build()
    np.testing.assert_array_equal(outputs(again(model)), outputs(model))


@pytest.mark.parametrize(
    "build",
    [
        lambda: models.Transformer(5, n_encoder_layers=1, n_decoder_layers=1, **SMALL),
        lambda: models.TransformerLM(5, n_layers=1, mode="predict", **SMALL),
        lambda: models.LSTMSeq2SeqAttn(5, 5, 4),
        lambda: models.RNNLM(5, 4, rnn_cell=tl.GRUCell, rnn_cell_d_state_multiplier=1),
        lambda: models.RING([-1, 0, 0], 4, 2, layernorm_trainable=False),
    ],
)
def test_a_ready_made_model_is_one_call(build):
    model = build()
    assert len(stored(model)["calls"]) == 1
    assert repr(again(model)) == repr(model)


def test_every_public_layer_has_a_name_in_the_public_package():
    builders = [getattr(tl, name) for name in tl.__all__ if name[0].isupper()]
    skipped = (tl.Layer, tl.LayerError, tl.Summary)
    for builder in (b for b in builders if inspect.isfunction(b) or inspect.isclass(b)):
        if builder not in skipped:
            assert stored(builder)["value"] == {"name": f"trax_ring.layers.{builder.__name__}"}


@given(
    st.recursive(
        st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False) | st.text(),
        lambda inner: (
            st.lists(inner)
            | st.tuples(inner, inner)
            | st.dictionaries(st.sampled_from(["call", "name", "tuple", 3]), inner)
        ),
    )
)
def test_arguments_come_back_as_they_were(value):
    assert repr(again(value)) == repr(value)


def test_shared_layers_stay_shared_and_frozen_ones_frozen():
    shared, body = tl.Dense(3), models.MLP((3, 3))
    tl.freeze(body.sublayers[1])
    model = tl.Serial(shared, body, tl.Residual(shared), tl.freeze(tl.Dense(1)))
    copy = again(model)
    np.testing.assert_array_equal(outputs(copy), outputs(model))
    assert jax.tree.leaves(tl.trainable_mask(copy)) == [1, 1, 0, 0, 1, 1, 0, 0]


def test_gin_bindings_of_inner_layers_outlive_the_configuration():
    gin.parse_config(
        "Dense.use_bias = False\nLeakyRelu.a = 0.4\nMLP.activation_fn = @wide/LeakyRelu\n"
        "wide/LeakyRelu.a = 0.7\nDense.kernel_initializer = @RandomNormalInitializer()\n"
        "RandomNormalInitializer.stddev = 2.0"
    )
    model = tl.Serial(models.MLP((3, 2)), tl.LeakyRelu())
    gin.clear_config()
    np.testing.assert_array_equal(outputs(again(model)), outputs(model))


def test_the_bindings_of_the_loading_process_are_neither_used_nor_lost():
    model = models.MLP((3, 2))
    gin.parse_config("Dense.use_bias = False")
    gin.finalize()
    np.testing.assert_array_equal(outputs(again(model)), outputs(model))
    assert gin.query_parameter("Dense.use_bias") is False


def test_a_function_in_the_callers_table_is_stored_by_its_name():
    def halve(x):
        return x / 2

    model = tl.Fn("Halve", halve)
    np.testing.assert_array_equal(again(model, {"mine>halve": halve})(X), X / 2)
    with pytest.raises(ValueError, match=r"needs 'mine>halve'.*Import the module"):
        recipes.rebuild(stored(model, {"mine>halve": halve}), {}.get)


def test_code_that_cannot_be_stored_is_named_with_its_line_and_the_cure():
    class Unregistered(Scale):
        pass

    with pytest.raises(ValueError, match=r"<lambda> in the layer Twice.*test_recipes.*storable"):
        stored(tl.Serial(tl.Fn("Twice", lambda x: 2 * x)))
    with pytest.raises(ValueError, match=r"Unregistered.*storable"):
        stored(Unregistered(2))
    with pytest.raises(ValueError, match="with def"):
        interop.storable(lambda x: x)


def test_a_model_that_its_calls_would_not_build_again_is_refused():
    body = models.MLP((3, 3))
    with pytest.raises(ValueError, match="used again"):
        stored(tl.Serial(body, body.sublayers[1]))
    body.sublayers[1] = tl.Dense(7)
    with pytest.raises(ValueError, match="do not build it again"):
        stored(body)


@pytest.mark.parametrize(
    "name", ["builtins.print", "trax_ring.cli.main", "jax.numpy.load", "trax_ring.gone.Dense"]
)
def test_only_layers_and_registered_names_are_built(name):
    description = stored(tl.Dense(2))
    description["calls"][0]["builder"] = name
    with pytest.raises(ValueError, match="neither a layer of this release nor registered"):
        recipes.rebuild(description, {}.get)


def test_a_later_format_asks_for_an_upgrade():
    with pytest.raises(ValueError, match="Upgrade"):
        recipes.rebuild(stored(tl.Dense(2)) | {"version": 2}, {}.get)


@gin.configurable
def rate_from_gin(rate=0.1):
    return rate


@interop.storable
def Thinned():
    return tl.Dropout(rate_from_gin())


def test_a_binding_that_no_recipe_records_is_refused():
    gin.parse_config("rate_from_gin.rate = 0.5")
    with pytest.raises(ValueError, match="do not build it again"):
        stored(Thinned())
