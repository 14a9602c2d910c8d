"""Every kind of source gets epochs, exact resumes and devices from the loop."""

import itertools
import random

import numpy as np
import pytest
from scipy import special
from sklearn import metrics as sk

from tests.supervised import toys
from trax_ring import data, optimizers, shapes
from trax_ring import layers as tl
from trax_ring.supervised import callbacks, checkpoints, trainer_lib, training
from trax_ring.train import Calendar, Plan, Run, Settings, Task, evaluation, every
from trax_ring.train.feeds import Feed

X, Y = next(toys.batches(size=40))


class Shuffled(data.Source):
    """A source from outside the package, which gives one epoch at a time."""

    length = 5

    def batches(self, seed, start):
        epoch, first = divmod(start, self.length)
        order = np.random.default_rng([seed, epoch]).permutation(40).reshape(self.length, -1)
        for rows in order[first:]:
            yield X[rows], Y[rows]


def shuffled_by_python(n_devices):
    order = random.sample(range(40), 40)
    for start in range(0, 40, 8):
        yield X[order[start : start + 8]], Y[order[start : start + 8]]


def shuffled_by_numpy(n_devices):
    return ((X[rows], Y[rows]) for rows in np.random.permutation(40).reshape(5, 8))


INPUTS = {
    "own": Shuffled,
    "python's generator": lambda: data.Inputs(shuffled_by_python),
    "numpy's generator": lambda: data.Inputs(shuffled_by_numpy),
    "list": lambda: data.Inputs(lambda _: list(Shuffled().batches(0, 0))),
    "indexed": lambda: data.IndexedInputs(list(zip(X, Y, strict=True)), batch_size=8),
}


@pytest.fixture(autouse=True)
def _no_plots(monkeypatch):
    monkeypatch.setattr(callbacks.curves, "draw", lambda histories, names, path: path.touch())


def train(inputs, folder=None, model=None, **options):
    model = model or tl.Dense(3)
    defaults = {"optimizer": optimizers.SGD(0.3), "random_seed": 0, "n_devices": 1, "loggers": ()}
    options = defaults | {"metrics": {}} | options
    return model, trainer_lib.train(folder, model, inputs=inputs, **options)


@pytest.mark.parametrize("kind", INPUTS)
def test_a_source_gets_epochs_and_an_exact_resume(kind, tmp_path):
    whole, state = train(INPUTS[kind], epochs=3)
    assert [step for step, _ in state.history.get("train", "training/loss")] == [1, 5, 10, 15]
    train(INPUTS[kind], tmp_path, steps=7)
    for _ in range(2):  # The second time, there is nothing left to do.
        resumed, state = train(INPUTS[kind], tmp_path, epochs=3)
        assert state.step == 15
        toys.assert_close(resumed.weights, whole.weights)


@pytest.mark.four_devices
def test_a_source_of_ones_own_trains_alike_on_four_devices_and_in_a_loop():
    one, four = (train(Shuffled, steps=7, n_devices=n)[0] for n in (1, 4))
    toys.assert_close(one.weights, four.weights, 1e-6)
    task = training.TrainTask(Shuffled(), tl.CategoryCrossEntropy(), optimizers.SGD(0.3))
    rows = training.EvalTask(Shuffled(), [tl.SumOfWeights()], ["rows"])
    loop = training.Loop(model := tl.Dense(3), task, eval_tasks=rows, random_seed=0, loggers=())
    loop.run(7)
    toys.assert_close(model.weights, one.weights, 1e-6)
    assert loop.history.get("eval", "metrics/rows") == [(1, 40)]


class Refilling(Shuffled):
    """Fills the same arrays for each batch."""

    def __init__(self):
        self.x, self.y = np.empty_like(X[:8]), np.empty_like(Y[:8])

    def batches(self, seed, start):
        for self.x[:], self.y[:] in super().batches(seed, start):
            yield self.x, self.y


class WithCursor(Shuffled):
    """Keeps its place in the one cursor that it is given, as with a database or a file."""

    def __init__(self, cursor):
        self.cursor = cursor

    def batches(self, seed, start):
        self.cursor[:] = super().batches(seed, start)
        while self.cursor:
            yield self.cursor.pop(0)


def test_a_batch_stays_as_it_was_when_its_source_fills_the_arrays_again():
    source, cluster = Refilling(), Settings(n_devices=1).cluster
    feed, trained_on = Feed(source, 0, cluster), []
    for _ in range(5):
        trained_on.append(feed.on_devices())
        feed.move_on()
    for batches in (trained_on, list(source.one_pass(0, cluster))):
        toys.assert_close(batches, list(Shuffled().batches(0, 0)))


@pytest.mark.parametrize("shared_with", ["the training score", "the held-out data"])
def test_an_evaluation_that_moves_a_cursor_does_not_change_the_training(shared_with):
    source = WithCursor(cursor := [])
    others = () if shared_with == "the training score" else (WithCursor(cursor), Shuffled())
    options = {"eval_frequency": 3, "eval_steps": 2, "metrics": None}
    scored, _ = train(data.Inputs(source, *others), epochs=2, **options)
    toys.assert_close(scored.weights, train(Shuffled, epochs=2)[0].weights)


@pytest.mark.parametrize(
    "batches",
    [
        lambda self, seed, start: Shuffled().batches(seed, 0),
        lambda self, seed, start: shuffled_by_numpy(1),
    ],
    ids=["from the beginning", "without the seed"],
)
def test_a_source_that_cannot_go_on_from_a_position_is_refused(batches):
    with pytest.raises(ValueError, match=r"Careless\.batches gives a different batch number 1"):
        train(type("Careless", (Shuffled,), {"batches": batches}), steps=1)


def test_a_source_with_a_signature_is_read_only_when_its_step_starts():
    asked_at = []

    class Live(data.Source):
        signature = shapes.signature((X, Y))

        def batches(self, seed, start):
            while True:
                asked_at.append(run.step)
                yield X, Y

    task = Task(Live(), tl.CategoryCrossEntropy(), optimizers.SGD(0.3))
    with Run(Plan(tl.Dense(3), [task], settings=Settings(loggers=(), n_devices=1))).open() as run:
        assert not asked_at
        assert list(run.steps(4, Calendar(report_at=every(2)))) == [1, 2, 3, 4]
    assert asked_at == [0, 1, 2, 3]
    (_, earlier), (_, later) = run.history.get("train", "training/loss")
    assert later < earlier


def test_no_stream_is_read_to_learn_its_length():
    n_read = [0, 0]

    def counted(index):
        for batch in Shuffled().batches(0, 0):
            n_read[index] += 1
            yield batch

    inputs = data.Inputs(lambda _: counted(0), lambda _: counted(1), Shuffled())
    train(inputs, epochs=1, metrics={"rows": tl.SumOfWeights()})
    assert n_read == [5, 10]  # evaluated after the first and the last step


def test_an_error_in_a_stream_is_not_the_end_of_an_epoch():
    failures = [OSError("The disk is gone.")]

    def flaky(n_devices):
        for number, batch in enumerate(shuffled_by_numpy(n_devices)):
            if number == 3 and failures:
                raise failures.pop()
            yield batch

    trainers = [toys.trainer(inputs=data.Inputs(s), metrics={}) for s in (flaky, shuffled_by_numpy)]
    with pytest.raises(OSError, match="disk"):
        trainers[0].train(epochs=2)
    assert [trainer.train(epochs=2).step for trainer in trainers] == [10, 10]
    toys.assert_close(*(trainer.model_weights for trainer in trainers))


def test_evaluating_a_running_iterator_takes_no_batch_from_training():
    batches, rows = list(Shuffled().batches(0, 0)), {"rows": tl.SumOfWeights()}
    listed, _ = train(data.Inputs(lambda _: batches), epochs=1)
    running, state = train(data.make_inputs(batch for batch in batches), epochs=1, metrics=rows)
    toys.assert_close(running.weights, listed.weights)
    assert state.history.get("train", "metrics/rows") == [(1, 32), (5, 8)]


def test_a_finished_run_stays_finished_if_its_stream_is_not_replayed(tmp_path):
    inputs, options = INPUTS["numpy's generator"], {"epochs": 2, "restore_data_position": False}
    assert [train(inputs, tmp_path, **options)[1].step for _ in range(2)] == [10, 10]


def test_a_callback_that_keeps_failing_costs_no_checkpoint(tmp_path):
    class Failing(callbacks.Callback):
        def on_step(self, run, step, metrics):
            if step > 2:
                raise KeyError(step)

    with pytest.raises(KeyError):
        train(Shuffled, tmp_path, steps=50, callbacks=[Failing])
    assert checkpoints.read(tmp_path)["step"] > 2


def test_epochs_of_a_generator_without_end_are_refused_and_the_run_is_saved(monkeypatch, tmp_path):
    monkeypatch.setattr("trax_ring.train.run.MOST_BATCHES_WITHOUT_LENGTH", 30)
    with pytest.raises(ValueError, match="no end in sight"):
        train(data.Inputs(toys.batches), tmp_path, epochs=1)
    assert checkpoints.read(tmp_path)["step"] == 30


def test_a_resume_is_refused_if_an_epoch_has_another_length(tmp_path):
    train(source := Shuffled(), tmp_path, epochs=1)
    source.length = 10
    with pytest.raises(ValueError, match="another number of batches in an epoch"):
        train(source, tmp_path, epochs=2)


def test_a_run_that_stopped_early_takes_no_more_steps(tmp_path):
    options = {"epochs": 9, "metrics": None, "optimizer": optimizers.SGD(0.0)}
    early = [callbacks.EarlyStopping(patience=2)]
    states = [train(INPUTS["list"], tmp_path, callbacks=early, **options)[1] for _ in range(2)]
    assert [state.step for state in states] == [10, 10]
    assert "was best at step 1" in states[1].stop_reason


@pytest.mark.parametrize("stream", [[(X, Y)], toys.batches(), lambda: toys.batches()])
def test_inputs_say_how_to_give_a_stream(stream):
    with pytest.raises(ValueError, match=r"lambda n_devices: make_batches\(\)"):
        data.Inputs(stream)


def test_a_long_held_out_generator_is_scored_whole():
    def long(n_devices):
        return itertools.islice(itertools.cycle([(np.tile(X, (2, 1)), np.tile(Y, 2))]), 2100)

    _, state = train(data.Inputs(Shuffled(), long), steps=1, metrics={"rows": tl.SumOfWeights()})
    assert state.history.get("eval", "metrics/rows") == [(1, 2100 * 80)]


def test_a_generator_without_end_is_sampled_and_the_run_says_so(monkeypatch, capsys):
    monkeypatch.setattr(evaluation, "MOST_BATCHES_WITHOUT_LENGTH", 50)
    inputs, rows = data.Inputs(toys.batches, toys.batches), {"rows": tl.SumOfWeights()}
    _, state = train(inputs, steps=2, metrics=rows, loggers=None)
    assert state.history.get("eval", "metrics/rows") == [(1, 80), (2, 80)]
    assert capsys.readouterr().out.count("no end in sight") == 1


@pytest.mark.parametrize("kind", ["own", "list", "indexed"])
def test_training_data_is_never_logged_as_held_out(kind):
    _, state = train(INPUTS[kind], steps=1, metrics={"rows": tl.SumOfWeights()})
    assert state.history.get("train", "metrics/rows") == [(1, 40)]
    assert not state.history.metrics_for_mode("eval")


def test_without_held_out_data_the_best_checkpoint_is_that_of_the_training_data(tmp_path, capsys):
    train(Shuffled, tmp_path, steps=1, metrics=None, checkpoint_lowest="loss", loggers=None)
    assert (tmp_path / "lowest_loss.pkl.gz").exists()
    assert "no held-out data" in capsys.readouterr().out


@pytest.mark.parametrize("in_evaluation", [False, True])
def test_ids_past_32_bits_are_refused(in_evaluation):
    good, bad = ([(np.full(8, id_), Y[:8])] for id_ in (3, 2**32 + 3))
    inputs = data.Inputs(lambda _: good + ([] if in_evaluation else bad), lambda _: bad)
    metrics = {"rows": tl.SumOfWeights()} if in_evaluation else {}
    with pytest.raises(ValueError, match="past 32 bits"):
        train(inputs, model=tl.Embedding(4, 3), steps=2, metrics=metrics)


def test_a_run_leaves_the_global_generators_as_it_found_them():
    class Drawing(callbacks.Callback):
        def on_step(self, run, step, metrics):
            random.random(), np.random.normal()

    def draws_around(work):
        random.seed(1), np.random.seed(1), np.random.normal()
        work()
        return random.random(), np.random.normal(), np.random.normal()

    def work():
        inputs = data.Inputs(shuffled_by_python, shuffled_by_numpy)
        train(inputs, model=toys.linear, metrics=None, callbacks=[Drawing], steps=2)

    assert draws_around(work) == draws_around(lambda: None)


@pytest.mark.parametrize("dtype", [bool, np.int32, np.float32])
def test_a_mask_of_any_type_is_the_loss_weights(dtype):
    mask = np.arange(40) % 3 > 0
    inputs, loss = data.Inputs(lambda _: [(X, Y, mask.astype(dtype))]), tl.CategoryCrossEntropy()
    model, state = train(inputs, steps=1, loss_fn=loss, metrics={"loss": loss})
    expected = sk.log_loss(Y[mask], special.softmax(np.float64(model(X[mask])), -1))
    assert state.history.get("train", "metrics/loss") == [(1, pytest.approx(expected, 1e-5))]


def test_a_last_field_that_may_be_ids_must_be_named():
    inputs, loss = data.Inputs(lambda _: [(X, Y, np.arange(40))]), tl.CategoryCrossEntropy()
    options = {"steps": 1, "loss_fn": loss, "metrics": {"loss": loss}}
    with pytest.raises(ValueError, match="has_weights=True if"):
        train(inputs, **options)
    for has_weights in (False, True):
        model, state = train(inputs, has_weights=has_weights, **options)
        rows = slice(has_weights, None)
        expected = sk.log_loss(Y[rows], special.softmax(np.float64(model(X[rows])), -1))
        assert state.history.get("train", "metrics/loss") == [(1, pytest.approx(expected, 1e-5))]
