"""Training as people think of it: epochs, early stopping, class weights and suitable metrics."""

import jax
import numpy as np
import pytest
from sklearn import metrics

from tests import processes
from trax_ring import data, optimizers
from trax_ring import layers as tl
from trax_ring.storage import pickles
from trax_ring.supervised import callbacks, checkpoints, trainer_lib

RNG = np.random.default_rng(0)
X = RNG.normal(size=(50, 3)).astype(np.float32)
Y = (X[:, 0] + RNG.normal(size=50) > 0.7).astype(int)


def train(folder=None, model=None, inputs=None, **options):
    defaults = {"optimizer": optimizers.SGD(0.3), "random_seed": 0, "n_devices": 1, "loggers": ()}
    model, inputs = model or tl.Dense(2), inputs or data.from_arrays(X, Y, 16)
    state = trainer_lib.train(folder, model, inputs=inputs, **defaults | options)
    return model, state


def last(state, name):
    return state.history.get("train", f"metrics/{name}")[-1][1]


@pytest.fixture(autouse=True)
def _no_plots(monkeypatch):
    monkeypatch.setattr(callbacks.curves, "draw", lambda histories, names, path: path.touch())


def test_epochs_set_the_steps_and_the_evaluations():
    _, state = train(epochs=2)
    assert [step for step, _ in state.history.get("eval", "metrics/loss")] == [1, 3, 6]
    assert train(inputs=data.Inputs(lambda _: [(X, Y)] * 2), epochs=2)[1].step == 4
    with pytest.raises(ValueError, match="no end"):
        train(inputs=data.Inputs(lambda _: data.Endless(iter(lambda: (X, Y), None))), epochs=1)


@pytest.mark.four_devices
def test_a_resume_within_an_epoch_is_exact_on_any_devices(tmp_path):
    whole, _ = train(epochs=3)
    train(tmp_path, steps=4)
    np.testing.assert_array_equal(train(tmp_path, epochs=3)[0].weights[0], whole.weights[0])
    np.testing.assert_allclose(
        train(epochs=3, n_devices=4)[0].weights[0], whole.weights[0], atol=1e-6
    )
    with pytest.raises(ValueError, match="another split"):
        train(tmp_path, inputs=data.from_arrays(X, Y, 16, seed=1), epochs=4)


def test_a_late_resume_reads_no_earlier_example(tmp_path):
    read = []

    class Counted(list):
        def __getitem__(self, index):
            read.append(index)
            return super().__getitem__(index)

    inputs = data.IndexedInputs(Counted(zip(X, Y, strict=True)), batch_size=4)
    train(tmp_path, inputs=inputs, steps=1, eval_steps=0)
    late = {"step": 100_000, "data_positions": {"train 0": 100_000}}
    pickles.dump(checkpoints.read(tmp_path) | late, tmp_path / "model.pkl.gz")
    read.clear()
    train(tmp_path, inputs=inputs, steps=100_001, eval_steps=0)
    assert len(read) == 8  # one batch for the shapes, and one to train on
    np.testing.assert_equal(X[read[4:]], inputs.training_batch(0, 100_000)[0])


def test_two_processes_each_read_half_and_agree_with_one():
    code = """
import numpy as np
from trax_ring import data, layers as tl, optimizers
from trax_ring.supervised import trainer_lib
x, read = np.linspace(-1, 1, 22)[:, None], []
rows = data.indexed.Rows(22, lambda i: read.append(len(i)) or (np.float32(x[i]), np.int32(i % 2)))
state = trainer_lib.train(None, model := tl.Dense(2), inputs=data.IndexedInputs(rows, batch_size=8),
    optimizer=optimizers.SGD(0.5), epochs=2, eval_steps=0, random_seed=0, loggers=())
print(read[-1], *model.weights[0].ravel().tolist())
"""
    [alone], group = [processes.run("-c", code)], processes.run_group(code)
    one, *two = (np.array(text.splitlines()[-1].split(), float) for text in (alone, *group))
    np.testing.assert_allclose(two, [[4, *one[1:]]] * 2, atol=1e-6)


@pytest.mark.parametrize(("epochs", "patience"), [(30, 3), (6, 30)])
def test_early_stopping_ends_with_the_best_weights_also_after_a_resume(tmp_path, epochs, patience):
    inputs = data.from_arrays(X, Y, 50, held_out=(X[:20] + 1e-3, np.r_[Y[:12], 1 - Y[12:20]]))
    stopping = {"inputs": inputs, "optimizer": optimizers.SGD(1.5), "eval_frequency": 1}
    _, plain = train(**stopping, steps=epochs)
    best, lowest = min(plain.history.get("eval", "metrics/loss"), key=lambda point: point[1])
    assert best < epochs - 1
    early = callbacks.EarlyStopping(patience=patience)
    train(tmp_path, **stopping, steps=epochs, callbacks=[early, callbacks.StopAfter(best + 1)])
    model, state = train(tmp_path, **stopping, steps=epochs, callbacks=[early])
    assert state.step == min(best + patience, epochs)
    x, y = inputs.held_out.take(np.arange(20))
    assert metrics.log_loss(y, jax.nn.softmax(model(x))) == pytest.approx(lowest, rel=1e-5)
    np.testing.assert_equal(checkpoints.read(tmp_path)["flat_weights"], list(model.weights))


@pytest.mark.parametrize("n_outputs", [1, 2])
@pytest.mark.parametrize("weights", ["balanced", {1: 4.0}])
def test_class_weights_weigh_the_loss_and_not_the_accuracy(n_outputs, weights):
    from sklearn.utils.class_weight import compute_sample_weight

    inputs = data.from_arrays(X, Y, 16, held_out=0)
    model, state = train(None, tl.Dense(n_outputs), inputs, steps=3, class_weights=weights)
    logits = np.c_[np.zeros(50), model(X)][:, -2:]
    each = compute_sample_weight(weights, Y)
    expected = {
        "loss": metrics.log_loss(Y, jax.nn.softmax(logits), sample_weight=each),
        "accuracy": metrics.accuracy_score(Y, logits.argmax(1)),
        "balanced_accuracy": metrics.balanced_accuracy_score(Y, logits.argmax(1)),
    }
    assert {name: last(state, name) for name in expected} == pytest.approx(expected, rel=1e-5)


def test_the_errors_of_numbers_are_in_their_own_units():
    y = 1000 + 300.0 * X[:, 0]
    inputs = data.from_arrays(X, y, 16, held_out=0, scale=True)
    model, state = train(None, tl.Dense(1), inputs, steps=2)
    predicted = model((X - X.mean(0)) / X.std(0)) * y.std() + y.mean()
    expected = (
        metrics.root_mean_squared_error(y, predicted),
        metrics.mean_absolute_error(y, predicted),
    )
    assert (last(state, "rmse"), last(state, "mae")) == pytest.approx(expected, rel=1e-3)


def test_too_few_outputs_and_unknown_classes_are_refused():
    with pytest.raises(tl.LayerError, match=r"End it with Dense\(3\)"):
        train(inputs=data.from_arrays(X, np.arange(50) % 3), steps=1)
    with pytest.raises(ValueError, match=r"classes \['0', '1'\]"):
        train(steps=1, class_weights={"cat": 2})
