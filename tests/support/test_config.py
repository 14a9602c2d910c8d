import gin
import pytest

from trax_ring import layers as tl
from trax_ring.support.gin_state import bindings_set_aside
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


def test_bindings_come_back_after_being_set_aside():
    gin.parse_config("Dense.n_units = 7")
    with bindings_set_aside():
        gin.parse_config("Dense.n_units = 2")
        assert tl.Dense().name == "Dense_2"
    assert tl.Dense().name == "Dense_7"
