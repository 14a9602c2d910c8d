"""A newcomer's first mistakes get the cure in the first line, and no word of gin."""

import re
import traceback

import gin
import jax
import pytest

from tests.layers.table import ROWS
from trax_ring import data, optimizers, shapes
from trax_ring import layers as tl
from trax_ring.supervised import trainer_lib, training


def ready(model, x=ROWS):
    model.init(shapes.signature(x))
    return model


def mse(outputs, targets):
    return ((outputs - targets) ** 2).mean()


def train(model=None, **options):
    inputs = data.Inputs(lambda _: [(ROWS, ROWS)])
    trainer_lib.train(None, model or tl.Dense(4), inputs=inputs, steps=1, loggers=[], **options)


MISTAKES = [
    (lambda: tl.Serial(tl.Dense(2), jax.nn.relu), 'tl.Fn("relu", relu)'),
    (lambda: tl.Branch(tl.Dense(2), lambda x: x), 'tl.Fn("f", f)'),
    (lambda: tl.Residual(jax.numpy.tanh), 'tl.Fn("tanh", tanh)'),
    (lambda: tl.Serial(tl.Dense(2), tl.Relu), "Relu()"),
    (lambda: train(loss_fn=mse), 'tl.Fn("mse", mse)'),
    (lambda: train(loss_fn=tl.L2Loss(), metrics={"mse": mse}), 'tl.Fn("mse", mse)'),
    (lambda: train(jax.nn.relu), 'tl.Fn("relu", relu)'),
    (lambda: training.TrainTask([], mse, optimizers.Adam()), 'tl.Fn("mse", mse)'),
    (lambda: trainer_lib.train(None), "train needs the argument 'model'"),
    (lambda: trainer_lib.train(None, tl.Dense(2), data.digits_inputs), "inputs=data.from_arrays"),
    (lambda: trainer_lib.train(None, tl.Dense(2), inputs=(ROWS, ROWS)), "inputs=data.from_arrays"),
    (lambda: optimizers.Adam(1e-3, (0.5, 0.9)), "one number for each setting"),
    (lambda: tl.MaxPool(2), "MaxPool((2, 2), strides=(2, 2))"),
    (lambda: tl.Dense(5, 3), "Dense(3)"),
    (lambda: tl.Dense(), "n_units"),
    (lambda: tl.Dense(3).init((2, 5)), "init(shapes.ShapeDtype((2, 5)))"),
    (lambda: tl.Serial(tl.Dense(3)).init([7, 5]), "init(shapes.ShapeDtype((7, 5)))"),
    (lambda: tl.Add().init(((2, 5), (2, 5))), "init(shapes.ShapeDtype((2, 5)))"),
    (lambda: tl.Serial(tl.Dense(3))(ROWS), "call init(shapes.signature(x))"),
    (lambda: tl.Add()(ROWS, ROWS), "layer((x, y))"),
    (lambda: ready(tl.Serial(tl.Add(), tl.Dense(2)), (ROWS, ROWS))(ROWS, ROWS), "layer((x, y))"),
    (lambda: ready(tl.Serial(tl.Dense(2), tl.Relu()))(ROWS, ROWS), "layer(x)"),
    (lambda: ready(tl.Dense(2))(ROWS, ROWS), "layer(x)"),
    (lambda: tl.Relu()(ROWS, ROWS), "layer(x)"),
]


@pytest.mark.parametrize(("mistake", "cure"), MISTAKES)
def test_the_first_line_has_the_cure(mistake, cure):
    with pytest.raises((ValueError, TypeError)) as raised:
        mistake()
    assert cure in str(raised.value).splitlines()[0]
    assert not re.search(r"\b[Gg]in\b|gin_", "".join(traceback.format_exception(raised.value)))


def test_whoever_uses_gin_is_told_which_call_failed():
    gin.parse_config("Dropout.rate = 2")
    with pytest.raises(ValueError, match="In call to configurable 'Dropout'"):
        tl.Dropout()


def test_one_array_may_still_be_the_weights():
    kernel = ROWS.T
    assert tl.Dense(2, use_bias=False)(ROWS, kernel).shape == (2, 2)
    assert ready(tl.Dense(2, use_bias=False))(ROWS, kernel).shape == (2, 2)
