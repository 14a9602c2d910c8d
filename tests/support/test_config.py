import gin
import pytest

from trax_ring import layers as tl
from trax_ring import models
from trax_ring.support import gin_state
from trax_ring.support.recipes import recipe_of


def test_a_positional_argument_wins_over_a_binding():
    gin.parse_config("Dense.n_units = 7\nFlatten.n_axes_to_keep = 2")
    assert (tl.Dense().name, tl.Dense(3).name) == ("Dense_7", "Dense_3")
    assert recipe_of(tl.Flatten(1)).args == (1,)


def test_a_recipe_includes_what_gin_supplied():
    gin.parse_config("Dense.use_bias = False")
    assert recipe_of(tl.Dense(3))[:3] == (tl.Dense, (3,), {"use_bias": False})


def test_a_misspelt_parameter_of_a_layer_is_refused():
    for binding in ("Dense.n_unit = 7", "Flatten.n_axes = 2"):
        with pytest.raises(ValueError, match="doesn't have a parameter"):
            gin.parse_config(binding)


def test_a_recipe_includes_the_bindings_that_reached_inner_calls():
    gin.parse_config("Dense.use_bias = %bias\nbias = False\nConv.padding = 'SAME'")
    assert recipe_of(models.MLP((2,))).bindings == {"trax_ring.layers.Dense.use_bias": False}
    assert recipe_of(tl.Serial(tl.Dense(2))).bindings == {}


def test_the_whole_configuration_comes_back_after_being_set_aside():
    gin.parse_config(
        "import trax_ring.models\nwidth = 7\nDense.n_units = %width\nwide/Dense.n_units = 9\n"
        "Dense.bias_initializer = @one/singleton()\n"
        "one/singleton.constructor = @RandomNormalInitializer"
    )
    gin.bind_parameter("Dense.kernel_initializer", own := lambda shape, rng: 0)
    gin.finalize()
    before, text = recipe_of(tl.Dense()).kwargs, gin.config_str()
    used = gin_state.statements(gin.operative_config_str())
    with pytest.raises(KeyError), gin_state.bindings_set_aside():
        assert not gin.config_str()
        gin.parse_config("Dense.n_units = 2\nConv.filters = 1")
        raise KeyError(tl.Dense())
    assert gin.config_str() == text and gin.config_is_locked()
    assert gin_state.statements(gin_state.operative_config()) == used
    assert recipe_of(tl.Dense()).kwargs == before and before["kernel_initializer"] is own


def test_bindings_made_by_dynamic_registration_come_back():
    gin.parse_config(
        "from __gin__ import dynamic_registration\n"
        "import trax_ring.layers as mine\nmine.Dense.n_units = 7"
    )
    with gin_state.bindings_set_aside():
        assert not gin.config_str()
    assert tl.Dense().name == "Dense_7"
