"""Every layer takes `name=`."""

import ast
import copy
import pickle

import gin
import jax
import pytest

from tests.layers import table
from trax_ring import layers as tl
from trax_ring import shapes
from trax_ring.core import recipes

# Their name is an argument of their own, which mostly says what they do.
NAMED_OTHERWISE = ("Fn", "Metric", "Named", "PureLayer", "RandomFn", "Select", "SummaryScalar")


def named(case):
    call = ast.parse(case.code, mode="eval").body
    call.keywords = [each for each in call.keywords if each.arg != "name"]
    call.keywords.append(ast.keyword("name", ast.Constant("mine")))
    return case._replace(code=ast.unparse(call))


def test_every_layer_takes_a_name_and_is_found_by_it():
    first_of_kind = {case.code.partition("(")[0]: case for case in reversed(table.CASES)}
    for kind, case in first_of_kind.items():
        if kind not in NAMED_OTHERWISE:
            layer = named(case).build()
            assert layer.name == "mine", kind
            assert tl.find(tl.Serial(tl.Relu(), layer), "mine") is layer, kind


def test_a_name_changes_no_number_and_survives_storing_and_copying():
    def model(**name):
        return tl.Serial(tl.Dense(4), tl.Residual(tl.Dense(4), **name), tl.Dense(2, **name))

    plain, mine = model(), model(name="part")
    signature = shapes.signature(table.ROWS)
    table.assert_trees_close(mine.init(signature, table.KEY), plain.init(signature, table.KEY), 0)
    rebuilt = recipes.rebuild(recipes.describe(mine, {}), lambda _: None)
    rebuilt.init(signature)
    for each in (mine, rebuilt, copy.deepcopy(mine)):
        assert list(tl.named_weights(each, "*/kernel")) == [
            "0/kernel", "part:0/0/kernel", "part:1/kernel",
        ]  # fmt: skip


def test_a_users_class_and_gin_get_it_too():
    class Scale(tl.Layer):
        def __init__(self, factor):
            super().__init__()
            self._factor = factor

    gin.parse_config("Dense.name = 'bound'")
    assert (Scale(2, name="twice").name, tl.Dense(2).name) == ("twice", "bound")


def test_a_layer_that_is_handed_back_keeps_its_own_name():
    own = tl.Dense(2, name="own")
    for outer in (tl.Chunk(own, 0, name="outer"), tl.Branch(own, name="outer")):
        assert tl.find(tl.Serial(outer), "outer/own") is own


@pytest.mark.parametrize("name", [3, "12", ""])
def test_a_name_must_not_look_like_a_position(name):
    with pytest.raises(ValueError, match="name must be a word"):
        tl.Dense(2, name=name)


def test_factories_still_pickle_and_are_known_to_gin():
    gin.parse_config("LeakyRelu.a = 0.5")
    assert pickle.loads(pickle.dumps(tl.LeakyRelu)) is tl.LeakyRelu is copy.deepcopy(tl.LeakyRelu)
    assert gin.get_bindings(tl.LeakyRelu) == {"a": 0.5}
    assert tl.LeakyRelu()(jax.numpy.float32(-2)) == -1
