"""Every metric gives the value of all rows together, and refuses what it cannot score."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special
from sklearn import metrics as sk

from tests.supervised import toys
from trax_ring import data, optimizers
from trax_ring import layers as tl
from trax_ring.supervised import callbacks, checkpoints, rules, trainer_lib, training

RNG = np.random.default_rng(0)
N, T, K = 9, 2, 4
LOGITS = RNG.normal(size=(N, T, K)).astype(np.float32)
LOGITS[..., -1] = -9  # a category that is neither predicted nor a target
LABELS = np.where(RNG.random((N, T)) < 0.6, LOGITS.argmax(-1), RNG.integers(3, size=(N, T)))
SCORES = 2 * RNG.normal(size=(N, T)).astype(np.float32)
BITS = RNG.integers(2, size=(N, T)).astype(np.float32)
WEIGHTS = RNG.integers(3, size=(N, T)).astype(np.float32)
WEIGHTS[4] = 0
KINDS = {
    "logits": (LOGITS, LABELS),
    "log-probabilities": (special.log_softmax(LOGITS, -1), LABELS),
    "binary logits": (SCORES, BITS),
    "probabilities": (special.expit(SCORES), BITS),
    "numbers": (SCORES, BITS - SCORES[::-1]),
}


def log_loss(logits, labels, weights, **options):
    probabilities = special.softmax(logits.reshape(-1, K).astype(float), -1)
    return sk.log_loss(
        labels.ravel(), probabilities, sample_weight=weights.ravel(), labels=range(K), **options
    )


def binary_log_loss(probabilities, bits, weights, **options):
    return sk.log_loss(
        bits.ravel(), probabilities.ravel(), sample_weight=weights.ravel(), **options
    )


def of_predictions(score, **options):
    def value(logits, labels, weights):
        counted = weights != 0
        pair = labels[counted], logits.argmax(-1)[counted]
        return score(*pair, sample_weight=weights[counted], **options)

    return value


def whole_sequences(logits, labels, weights):
    rows = weights.any(-1)
    return ((logits.argmax(-1) == labels) | (weights == 0)).all(-1)[rows].mean()


def squared_error(outputs, targets, weights):
    return sk.mean_squared_error(targets.ravel(), outputs.ravel(), sample_weight=weights.ravel())


accuracy = of_predictions(sk.accuracy_score)
TRUTHS = {
    "Accuracy": ("logits", accuracy),
    "AccuracyScalar": ("logits", accuracy),
    "BinaryCrossEntropy": ("binary logits", lambda o, *x: binary_log_loss(special.expit(o), *x)),
    "BinaryCrossEntropyLoss": ("probabilities", binary_log_loss),
    "BinaryCrossEntropySum": ("probabilities", functools.partial(binary_log_loss, normalize=False)),
    "CategoryAccuracy": ("logits", accuracy),
    "CategoryCrossEntropy": ("logits", log_loss),
    "CrossEntropyLoss": ("log-probabilities", log_loss),
    "CrossEntropyLossWithLogSoftmax": ("logits", log_loss),
    "CrossEntropySum": ("log-probabilities", functools.partial(log_loss, normalize=False)),
    "L2Loss": ("numbers", squared_error),
    "MacroAveragedFScore": ("logits", of_predictions(sk.f1_score, average="macro")),
    "MaskedSequenceAccuracy": ("logits", whole_sequences),
    "SequenceAccuracy": ("logits", whole_sequences),
    "SequenceAccuracyScalar": ("logits", whole_sequences),
    "SmoothL1Loss": ("numbers", lambda o, t, w: np.average(special.huber(1, o - t), weights=w)),
    "SumOfWeights": ("numbers", lambda o, t, w: w.sum()),
    "WeightedCategoryAccuracy": ("logits", accuracy),
    "WeightedCategoryCrossEntropy": ("logits", log_loss),
    "WeightedFScore": ("logits", of_predictions(sk.f1_score, average="weighted")),
}
BAD_TARGETS = {
    "logits": [K, -1, 0.5, np.nan],
    "log-probabilities": [K, -1, 0.5, np.nan],
    "binary logits": [2, -1, np.nan],
    "probabilities": [2, -1, np.nan],
    "numbers": [np.nan, np.inf],
}
SCORERS = [name for name in TRUTHS if name != "SumOfWeights"]


def test_the_table_has_every_loss_and_metric():
    assert TRUTHS.keys() == set(tl.metrics.__all__) - {"WeightedSum", "ClassWeights"}


def metrics_and_truths(kind):
    """Each metric with weights, and without: it then still leaves out the weights of zero."""
    outputs, targets = KINDS[kind]
    cases = {}
    for name, (own_kind, truth) in TRUTHS.items():
        for has_weights in (True, False) if own_kind == kind else ():
            weights = WEIGHTS if has_weights else np.sign(WEIGHTS)
            layer = getattr(tl, name)(has_weights=has_weights)
            cases[f"{name} {has_weights}"] = layer, truth(outputs, targets, weights)
    if kind == "numbers":
        mean = squared_error(outputs, targets, WEIGHTS)
        own_root = tl.Fn("Root", lambda o, t, w: jnp.sqrt((w * (o - t) ** 2).sum() / w.sum()))
        cases["a function of a metric"] = tl.Serial(tl.L2Loss(), tl.Exp()), np.exp(mean)
        cases["a plain function"] = own_root, np.sqrt(mean)
    return cases


@functools.cache
def evaluator(kind, n_devices):
    """`batches -> values by name`, compiled once for each size of batch."""
    held_out = []
    trainer = toys.trainer(
        model=tl.Serial(),
        loss_fn=tl.Fn("Nothing", lambda outputs, targets: 0.0),
        inputs=data.Inputs(lambda _: [(*KINDS[kind], WEIGHTS)], lambda _: held_out),
        metrics={name: layer for name, (layer, _) in metrics_and_truths(kind).items()},
        n_devices=n_devices,
        pad_batches=True,
        loggers=[],
    )

    def evaluate(batches):
        held_out[:] = batches
        trainer.evaluate(100)
        names = trainer.history.metrics_for_mode("eval")
        return {name[len("metrics/") :]: trainer.history.get("eval", name)[-1][1] for name in names}

    return evaluate


@pytest.mark.parametrize("n_devices", [1, pytest.param(4, marks=pytest.mark.four_devices)])
@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=6)
@given(order=st.permutations(range(N)), sizes=st.permutations([4, 4, 1]), padded=st.booleans())
def test_any_split_gives_the_value_of_all_rows(kind, n_devices, order, sizes, padded):
    fields = (*KINDS[kind], WEIGHTS)
    batches = [
        tuple(field[rows] for field in fields) for rows in np.split(order, np.cumsum(sizes)[:-1])
    ]
    if padded:
        batches = jax.tree.map(
            lambda x: np.pad(x, [(0, 4 - len(x))] + [(0, 0)] * (x.ndim - 1)), batches
        )
    expected = {name: truth for name, (_, truth) in metrics_and_truths(kind).items()}
    assert evaluator(kind, n_devices)(batches) == pytest.approx(expected, rel=1e-4)


@pytest.mark.parametrize("name", TRUTHS)
def test_a_metric_called_by_hand_gives_its_value(name):
    kind, truth = TRUTHS[name]
    batch = (*KINDS[kind], WEIGHTS)
    assert getattr(tl, name)(has_weights=True)(batch) == pytest.approx(truth(*batch), rel=1e-5)


@pytest.mark.parametrize("name", SCORERS)
def test_a_bad_target_gives_nan_and_stops_an_evaluation_unless_its_weight_is_zero(name):
    kind, truth = TRUTHS[name]
    outputs, targets = KINDS[kind]
    layer = getattr(tl, name)(has_weights=True)
    score = jax.jit(jax.value_and_grad(lambda *batch: layer(batch)))
    held_out = []
    trainer = toys.trainer(
        model=tl.Serial(),
        loss_fn=layer,
        inputs=data.Inputs(lambda _: [(outputs, targets, WEIGHTS)], lambda _: held_out),
        metrics={name: layer},
    )
    counted = tuple(map(int, np.argwhere(WEIGHTS)[-1]))
    for bad in BAD_TARGETS[kind]:
        spoilt = np.where(WEIGHTS == 0, bad, targets).astype(np.float32)
        value, gradient = score(outputs, spoilt, WEIGHTS)
        assert value == pytest.approx(truth(outputs, targets, WEIGHTS), rel=1e-5)
        assert np.isfinite(gradient).all()
        spoilt[counted] = bad
        assert np.isnan(score(outputs, spoilt, WEIGHTS)[0])
        held_out[:] = [(outputs, spoilt, WEIGHTS)]
        with pytest.raises(ValueError, match=rf"eval data: The target {bad} at \[{counted[0]}, "):
            trainer.evaluate()
    assert score(outputs, spoilt, 0 * WEIGHTS)[0] == 0


@pytest.mark.parametrize("name", SCORERS)
def test_shapes_that_would_broadcast_are_refused(name):
    outputs, targets = KINDS[TRUTHS[name][0]]
    layer = getattr(tl, name)(has_weights=True)
    batches = [(outputs, targets[0], WEIGHTS[0]), (outputs, targets, WEIGHTS[0])]
    if outputs.ndim == 3:
        batches.append((outputs[..., :1], 0 * targets, WEIGHTS))
    for batch in batches:
        with pytest.raises(tl.LayerError, match="shape"):
            layer(batch)


def test_weights_with_unit_axes_count_once_for_each_target():
    hits = np.eye(3), np.arange(3)
    for weights in (np.ones((3, 1)), np.ones(1), 2.0):
        assert tl.WeightedCategoryAccuracy()((*hits, weights)) == 1


def test_narrow_types_are_scored_in_float32():
    assert tl.L2Loss()((np.uint8([0]), np.uint8([200]), np.ones(1))) == 200**2
    many = jnp.ones(70_000, jnp.float16)
    assert tl.L2Loss()((300 * many, 0 * many, many)) == pytest.approx(300**2, 1e-3)


def spoilt_at(step, label):
    def stream(n_devices):
        for number, (x, y) in enumerate(toys.batches(), 1):
            yield x, np.where((np.arange(8) == 5) & (number == step), label, y).astype(np.int32)

    return data.Inputs(stream, toys.batches, toys.batches)


@pytest.mark.parametrize(
    "options",
    [
        pytest.param({"n_devices": 4}, marks=pytest.mark.four_devices),
        {"callbacks": [callbacks.StopOnNaN(patience=5)]},
        {"update_rule": rules.EvolutionStrategies(population_size=2, rank_shaping=True)},
        {"loss_fn": tl.Serial(tl.CategoryCrossEntropy(), tl.Dup(), tl.Add())},
    ],
)
def test_a_bad_target_in_any_batch_stops_the_run_which_is_saved(tmp_path, options):
    trainer = toys.trainer(tmp_path, inputs=spoilt_at(7, 3), **options)
    with pytest.raises(ValueError, match=r"step 7: The target 3 at \[5\] is none of .* 3 categ"):
        trainer.train(50, eval_steps=0)
    assert checkpoints.read(tmp_path)["step"] >= 7


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"inputs": spoilt_at(1, -1)}, "The target -1"),
        ({"loss_fn": tl.CrossEntropyLoss}, "takes log-probabilities"),
        ({"loss_fn": tl.BinaryCrossEntropyLoss, "model": tl.Dense(1)}, "The target 2"),
        ({"loss_fn": tl.Fn("Two", lambda y, t: (y.mean(), y.std()), n_out=2)}, "2 outputs"),
    ],
)
def test_a_loss_that_does_not_suit_is_refused_before_anything_is_written(tmp_path, options, reason):
    with pytest.raises(ValueError, match=reason):
        toys.trainer(tmp_path, should_write_summaries=True, metrics={}, **options).train(3)
    assert not toys.files_in(tmp_path)


@pytest.mark.parametrize(
    "loss",
    [
        tl.WeightedCategoryCrossEntropy(),
        tl.Fn("Own", lambda y, t, w: (y[:, 0] * w).sum() / w.sum()),
    ],
)
def test_a_batch_whose_weights_are_all_zero_adds_nothing(loss):
    x, y = next(toys.batches())
    trainer = toys.trainer(loss_fn=loss, optimizer=optimizers.Adam)
    first = trainer.train_step((x, y, np.ones(8)))["loss"]
    before = trainer.model_weights
    trainer.train_step((x, y, np.zeros(8)))
    toys.assert_close(trainer.model_weights, before)
    third = trainer.train_step((x, y, np.eye(8)[0]))["loss"]
    trainer.evaluate(0)
    assert trainer.stop_reason is None
    mean = pytest.approx((8 * first + third) / 9)
    assert trainer.history.get("train", "training/loss") == [(3, mean)]


@pytest.mark.parametrize(
    "loss",
    [
        tl.WeightedCategoryCrossEntropy(),
        tl.Serial(tl.LogSoftmax(), tl.CrossEntropySum()),
        tl.Fn("Own", lambda y, t, w: jnp.sqrt((y[:, 0] ** 2 * w).sum() / w.sum())),
    ],
    ids=["mean", "sum", "own"],
)
@pytest.mark.four_devices
def test_devices_change_no_training_step_even_of_a_short_last_batch(loss):
    x, y = next(toys.batches(size=11))
    rows = x, y, np.float32(np.arange(11) // 3)
    inputs = data.Inputs(lambda _: data.Batch(8)(zip(*rows, strict=True)))
    one, four = (toys.trainer(inputs=inputs, loss_fn=loss, n_devices=n) for n in (1, 4))
    for _ in range(3):
        assert one.train_step()["loss"] == pytest.approx(four.train_step()["loss"], 1e-5)
    toys.assert_close(one.model_weights, four.model_weights, 1e-5)


X, Y = next(toys.batches(size=108))


def rows_in_batches():
    return data.Serial(lambda _: zip(X, Y, strict=True), data.Shuffle(50), data.Batch(32))()


def true_loss(model):
    return sk.log_loss(Y, special.softmax(np.float64(model(X, mode="eval")), -1))


def test_each_evaluation_scores_all_rows_once_in_eval_mode():
    model = tl.Serial(tl.Dropout(0.9), tl.Dense(3))
    inputs = data.Inputs(lambda _: rows_in_batches(), lambda _: rows_in_batches())
    state = trainer_lib.train(
        None, model, inputs=inputs, optimizer=optimizers.SGD(0.0), steps=3, eval_frequency=1
    )
    for mode in ("train", "eval"):
        losses = [loss for _, loss in state.history.get(mode, "metrics/loss")]
        assert losses == pytest.approx([true_loss(model)] * 3, 1e-5)


@pytest.mark.parametrize(
    "held_out",
    [
        lambda: rows_in_batches,
        rows_in_batches,
        lambda: list(rows_in_batches()),
        lambda: itertools.cycle(rows_in_batches()),
    ],
    ids=["function", "iterator", "list", "cycle"],
)
def test_a_loop_scores_all_rows_once_however_they_are_given(held_out):
    model = tl.Serial(tl.Dropout(0.9), tl.Dense(3))
    loop = training.Loop(
        model,
        training.TrainTask(toys.batches(), tl.CategoryCrossEntropy(), optimizers.SGD(0.0)),
        eval_tasks=training.EvalTask(held_out(), [tl.CategoryCrossEntropy()], ["loss"]),
        n_devices=1,
    )
    loop.run_evals()
    loop.run_evals()
    losses = [loss for _, loss in loop.history.get("eval", "metrics/loss")]
    assert losses == pytest.approx([true_loss(model)] * 2, 1e-5)


def test_of_an_endless_stream_the_same_ten_batches_are_scored():
    trainer = toys.trainer(metrics={"rows": tl.SumOfWeights(), "loss": tl.CategoryCrossEntropy()})
    for n_batches in (None, 10, 3):
        trainer.evaluate(n_batches)
    assert trainer.history.get("eval", "metrics/rows") == [(0, 80), (0, 80), (0, 24)]
    assert len(set(trainer.history.get("eval", "metrics/loss")[:2])) == 1


def test_a_set_with_nothing_to_count_has_no_score():
    x, y = next(toys.batches())
    trainer = toys.trainer(inputs=data.Inputs(toys.endless(0), lambda _: [(x, y, np.zeros(8))]))
    trainer.evaluate()
    assert np.isnan(trainer.history.get("eval", "metrics/loss")[0][1])


def test_keep_best_follows_each_metrics_direction(tmp_path):
    best = [callbacks.KeepBest(name) for name in ("accuracy", "loss", "neg_log_perplexity")]
    toys.trainer(tmp_path, metrics=None, callbacks=best).train(1, 1)
    kept = {path.name.removesuffix(".pkl.gz") for path in tmp_path.glob("*est_*")}
    assert kept == {"highest_accuracy", "lowest_loss", "highest_neg_log_perplexity"}
    with pytest.raises(ValueError, match="Pass highest="):
        own = {"own": tl.Fn("Own", lambda y: y.mean())}
        toys.trainer(metrics=own, callbacks=[callbacks.KeepBest("own")])
