"""A loss declares what it takes, and the trainer holds the model and the metrics to that."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from tests.supervised import toys
from trax_ring import data, optimizers
from trax_ring import layers as tl
from trax_ring.supervised import training

X, Y = next(toys.batches(size=32))
CLASSES = data.Inputs(lambda _: [(X, Y)])
BITS = data.Inputs(lambda _: [(X, np.float32(Y > 0))])


@pytest.mark.parametrize(
    ("layers", "loss", "inputs"),
    [
        (lambda: [tl.Dense(3), tl.Softmax()], "auto", CLASSES),
        (lambda: [tl.Dense(3), tl.Fn("Own", lambda x: jax.nn.softmax(x))], "auto", CLASSES),
        (lambda: [tl.Serial(tl.Dense(3), tl.LogSoftmax()), tl.Exp()], "auto", CLASSES),
        (lambda: [tl.Dense(3)], tl.Serial(tl.Softmax(), tl.CategoryCrossEntropy()), CLASSES),
        (lambda: [tl.Dense(1), tl.Sigmoid(), tl.Flatten()], tl.BinaryCrossEntropy, BITS),
        (lambda: [tl.Dense(3), tl.Softmax()], "auto", data.from_arrays(X, Y)),
        (lambda: [tl.Dense(1), tl.Sigmoid()], "auto", data.from_arrays(X, Y > 0)),
    ],
)
def test_probabilities_are_refused_by_a_loss_of_logits(layers, loss, inputs, tmp_path):
    with pytest.raises(ValueError, match="takes logits, but the model gives probabilities"):
        toys.trainer(tmp_path, model=tl.Serial(layers()), loss_fn=loss, inputs=inputs)
    assert not toys.files_in(tmp_path)


@pytest.mark.parametrize(
    "last", [[tl.LogSoftmax], [tl.Softmax, tl.Log], [tl.Relu], [tl.Tanh], [tl.Dropout]]
)
def test_other_last_layers_give_logits(last):
    model = tl.Serial(tl.Sigmoid(), tl.Dense(3), [layer() for layer in last])
    assert toys.trainer(model=model, inputs=CLASSES).step == 0


def own_loss():
    def totals(logits, targets):
        return -jax.nn.log_softmax(logits)[jnp.arange(len(targets)), targets].sum(), len(targets)

    return tl.Metric("Own", totals, takes="logits")


@pytest.mark.parametrize(
    ("loss", "sign"),
    [
        (lambda: tl.Serial(tl.WeightedCategoryCrossEntropy(), name="Mine"), 1),
        (lambda: tl.Serial(tl.LogSoftmax(), tl.CrossEntropyLoss(), tl.Dup(), tl.Add()), 1),
        (lambda: tl.Serial(tl.Negate(), tl.CategoryCrossEntropy()), -1),
        (own_loss, 1),
    ],
)
def test_a_wrapped_loss_has_the_metrics_of_the_bare_one(loss, sign):
    trainer = toys.trainer(model=(model := tl.Dense(3)), loss_fn=loss, inputs=CLASSES, metrics=None)
    history = trainer.train(1).history
    assert "metrics/neg_log_perplexity" in history.metrics_for_mode("train")
    expected = (np.argmax(sign * model(X), -1) == Y).mean()
    assert history.get("train", "metrics/accuracy") == [(1, pytest.approx(expected))]


def contrast(a, b):
    return -jnp.diag(jax.nn.log_softmax(a @ b.T)).mean()


@pytest.mark.parametrize("in_a_loop", [False, True])
def test_a_contrastive_loss_is_evaluated_as_training_sees_it(in_a_loop):
    batches = [(rows, rows[:, :3]) for rows in np.split(X, 8)]
    model, still = tl.Dense(3), optimizers.SGD(0.0)
    if in_a_loop:
        task = training.TrainTask(batches, tl.Fn("Contrast", contrast), still)
        scored = training.EvalTask(batches, [tl.Fn("Contrast", contrast)], ["loss"])
        loop = training.Loop(model, task, eval_tasks=scored, n_devices=1)
        loop.run(1)
        history = loop.history
    else:
        inputs, loss = data.Inputs(lambda _: batches, lambda _: batches), tl.Fn("C", contrast)
        history = toys.trainer(model=model, loss_fn=loss, inputs=inputs, metrics=None).train(1)[2]
    each = [-np.diag(special.log_softmax(model(a) @ b.T, -1)).mean() for a, b in batches]
    assert history.get("eval", "metrics/loss") == [(1, pytest.approx(np.mean(each), 1e-5))]
