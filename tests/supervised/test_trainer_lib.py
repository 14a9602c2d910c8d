import functools
import itertools

import gin
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from tests.supervised import toys
from trax_ring import data, fastmath, models, optimizers, shapes
from trax_ring import layers as tl
from trax_ring.supervised import lr_schedules, rules, trainer_lib

X, Y = next(toys.batches())


@pytest.mark.parametrize("n_devices", [1, pytest.param(4, marks=pytest.mark.four_devices)])
def test_two_steps_give_two_evaluations_and_weights_to_predict_with(tmp_path, n_devices):
    state = trainer_lib.train(
        tmp_path, toys.classifier, inputs=toys.streamed, steps=2, eval_steps=2, n_devices=n_devices
    )
    assert (state.step, state.stop_reason) == (2, "reached step 2")
    for mode in ("train", "eval"):
        assert [step for step, _ in state.history.get(mode, "metrics/accuracy")] == [1, 2]
    weights, model_state = tl.unreplicate(
        (state.opt_state.weights[0], state.model_state[0]), n_devices
    )
    saved = toys.classifier("eval")
    saved.init_from_file(tmp_path / "model.pkl.gz")
    predicted = toys.classifier("eval")(X, weights=weights, state=model_state)
    np.testing.assert_array_equal(predicted, saved(X))
    assert model_state[1][2] == 2  # the batches that BatchNorm has seen
    written = {path.name for path in tmp_path.iterdir()}
    assert {"config.gin", "learning_curve.png", "metrics.jsonl", "train", "eval"} <= written


def test_a_step_of_sgd_is_the_textbook_one():
    trainer = toys.trainer()
    kernel, bias = map(np.asarray, trainer.model_weights)
    metrics = trainer.train_step((X, Y))
    probabilities = np.exp(X @ kernel + bias)
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    error = (probabilities - np.eye(3)[Y]) / len(X)
    toys.assert_close(
        trainer.model_weights, (kernel - 0.1 * X.T @ error, bias - 0.1 * error.sum(0)), 1e-6
    )
    assert metrics["loss"] == pytest.approx(-np.log(probabilities[range(8), Y]).mean(), 1e-5)


def unevenly_weighted(n_devices):
    return ((x, y, np.arange(8, dtype=np.float32) // 2) for x, y in toys.batches())


@pytest.mark.parametrize("inputs", [lambda: data.Inputs(*[unevenly_weighted] * 2), toys.keyed])
@pytest.mark.four_devices
def test_one_and_four_devices_reach_the_same_weights(inputs):
    one, four = (toys.trainer(inputs=inputs, n_devices=n) for n in (1, 4))
    for trainer in (one, four):
        trainer.train(10, eval_steps=1)
    toys.assert_close(one.model_weights, four.model_weights, 1e-5)
    losses = [trainer.history.get("eval", "metrics/loss") for trainer in (one, four)]
    np.testing.assert_allclose(*losses, rtol=1e-5)
    assert losses[0][-1][1] < losses[0][0][1]


def test_an_optimizer_that_keeps_a_typed_key_is_saved(tmp_path):
    noisy = optax.chain(optax.add_noise(0.1, 0.5, jax.random.key(0)), optax.sgd(0.1))
    trainer = functools.partial(toys.trainer, optimizer=noisy, lr_schedule=None)
    trainer(tmp_path).train(2, eval_steps=0)
    resumed, whole = trainer(tmp_path), trainer()
    toys.assert_close(resumed.train(4, 0).opt_state.weights, whole.train(4, 0).opt_state.weights)


def test_frozen_weights_neither_learn_nor_decay_and_are_saved(tmp_path):
    encoder = tl.Dense(5)
    pretrained, _ = encoder.init(shapes.signature(X))
    trainer = toys.trainer(
        tmp_path,
        model=tl.Serial(tl.freeze(encoder), tl.Dense(3)),
        optimizer=optimizers.Adam(0.1, weight_decay_rate=0.5),
    )
    head = trainer.model_weights[1]
    trainer.train(3, eval_steps=0)
    saved, _ = tl.Serial(tl.Dense(5), tl.Dense(3)).init_from_file(tmp_path / "model.pkl.gz")
    toys.assert_close(saved[0], pretrained)
    assert np.abs(saved[1][0] - head[0]).min() > 0


@pytest.mark.four_devices
def test_weights_can_be_read_and_assigned_between_steps():
    trainer = toys.trainer(n_devices=4)
    zeros = jax.tree.map(jnp.zeros_like, trainer.model_weights)
    trainer.model_weights = zeros
    before = trainer.state
    assert trainer.train_step((X, Y))["loss"] == pytest.approx(np.log(3))
    assert not np.any(zeros[0]) and not np.any(before.opt_state.weights[0][0])
    with pytest.raises(ValueError, match="do not fit the model"):
        trainer.model_weights = before.opt_state.weights[0]


def test_nothing_is_traced_twice(tmp_path):
    traces = []

    def model(mode):
        return tl.Serial(tl.Fn("Count", lambda x: traces.append(mode) or x), tl.Dense(3))

    trainer = toys.trainer(tmp_path, model=model, lr_schedule=lambda step: 1 / (step + 1))
    traces.clear()
    trainer.train(12, eval_steps=2, eval_frequency=4)
    assert traces == ["train", "eval"]


def test_reset_starts_afresh_or_resumes(tmp_path, capsys):
    trainer = toys.trainer(tmp_path / "a")
    first = trainer.model_weights
    trainer.train_epoch(3, 1)
    trainer.save_state(keep=True)
    trainer.reset(tmp_path / "b")
    assert trainer.step == 0
    toys.assert_close(trainer.model_weights, first)
    trainer.reset(tmp_path / "a")
    trainer.print_n_weights()
    printed = capsys.readouterr().out
    assert "model.pkl.gz at step 3" in printed
    assert "weights: 15" in printed
    kind = jax.devices()[0].device_kind
    assert f"15 weights; batches of 8 on 1 {kind} device, 8 per device" in printed
    assert (tmp_path / "a" / "model_3.pkl.gz").exists()


def test_init_checkpoint_gives_the_first_weights_only(tmp_path):
    source = toys.trainer(tmp_path)
    source.train(3, eval_steps=0)
    warm = toys.trainer(init_checkpoint=tmp_path / "model.pkl.gz", random_seed=1)
    assert warm.step == 0
    toys.assert_close(warm.model_weights, source.model_weights)


def test_a_masked_target_teaches_nothing():
    masked, weighted = toys.trainer(id_to_mask=0), toys.trainer()
    masked.train_step((X, Y))
    weighted.train_step((X, Y, (Y != 0).astype(np.float32)))
    toys.assert_close(masked.model_weights, weighted.model_weights, 1e-7)


def test_an_early_schedule_sets_the_rate_and_the_state():
    def schedule(history):
        return lambda step: {"learning_rate": 0.5, "drop": 0.25 * step}

    trainer = toys.trainer(
        model=tl.Serial(tl.Dropout(0.9, name="inputs"), tl.Dense(3)),
        lr_schedule=schedule,
        nontrainable_param_map={"inputs": "drop"},
    )
    trainer.train(2, eval_steps=0)
    assert (trainer.learning_rate, trainer.model_state[0]) == (0.5, {"inputs": 0.25})


def test_everything_can_come_from_gin(tmp_path):
    gin.parse_config("""
        train.model = @MLP
        MLP.layer_widths = (3,)
        train.optimizer = @Adam
        Adam.b1 = 0.5
        train.lr_schedule_fn = @lr_schedules.constant
        lr_schedules.constant.value = 0.25
        train.steps = 2
        train.eval_steps = 0
        Trainer.n_devices = 1
        Trainer.should_write_summaries = False
    """)
    state = trainer_lib.train(tmp_path, inputs=toys.streamed)
    assert state.opt_state.opt_params["learning_rate"] == 0.25
    assert state.opt_state.opt_params["b1"] == 0.5
    assert "MLP.layer_widths = (3,)" in (tmp_path / "config.gin").read_text()


def test_a_schedule_may_be_given_built_or_unbuilt():
    schedule = lr_schedules.warmup(3, 2.0)
    for given in (schedule, functools.partial(lr_schedules.warmup, 3, 2.0), lambda s: schedule(s)):
        state = trainer_lib.train(
            None, toys.linear, inputs=toys.streamed, lr_schedule_fn=given, steps=0, n_devices=1
        )
        assert state.opt_state.opt_params["learning_rate"] == schedule(0)


def test_finite_streams_start_again_and_named_sets_are_evaluated():
    two = data.Inputs(lambda n: itertools.islice(toys.batches(), 2))
    trainer = toys.trainer(inputs=two, eval_inputs={"again": two})
    history = trainer.train(5, eval_steps=2).history
    assert history.get("eval", "metrics/again/loss") == history.get("train", "metrics/loss")
    assert trainer.step == 5


def test_keyed_batches_can_cycle_and_evaluation_is_held_out():
    trainer = toys.trainer(inputs=toys.keyed(n_keys=2), lr_schedule=0.0)
    losses = [trainer.train_step()["loss"] for _ in range(4)]
    assert losses[0] == losses[2] != losses[1] == losses[3]
    trainer.evaluate(1)
    trainer.evaluate(1)
    first, second = trainer.history.get("eval", "metrics/loss")
    assert first == second and first[1] not in losses


def test_mixed_precision_asks_for_bfloat16_products_and_keeps_float32_weights():
    programs = []

    class Spy(rules.Backprop):
        def update(self, objective, variables, batch, step):
            gradient = jax.grad(lambda w: objective.loss(w, variables.state, batch, step.rng)[0])
            programs.append(str(jax.make_jaxpr(gradient)(variables.weights)))
            return super().update(objective, variables, batch, step)

    mixed = toys.trainer(mixed_precision=True, update_rule=Spy)
    assert np.isfinite(mixed.train_step()["loss"])
    assert programs[0].count("BF16_BF16_F32") == programs[0].count("dot_general") == 2
    assert mixed.model_weights[0].dtype == np.float32


@pytest.mark.parametrize(
    "build",
    [
        lambda: tl.Dense(3),
        lambda: tl.Conv1d(3, 2),
        lambda: tl.LocallyConnected1d(3, 3),
        lambda: tl.GRU(4),
        lambda: tl.LSTM(4),
        lambda: tl.Serial(tl.Select([0, 0, 0]), tl.DotProductCausalAttention(), tl.LayerNorm()),
        lambda: tl.Serial(tl.Fn("Body", lambda x: x[:, :, None]), models.RING([-1], 4, 2)),
    ],
)
def test_mixed_precision_rounds_the_products_and_keeps_float32_weights(build):
    x = np.random.default_rng(0).normal(size=(2, 8, 4)).astype(np.float32)
    inputs = data.Inputs(lambda _: [(x, x)])
    loss = tl.Fn("Loss", lambda y, _: ((y[..., 0] - 0.3) ** 2).mean())
    norms = []
    for mixed in (False, True):
        trainer = trainer_lib.Trainer(
            build(), loss, optimizers.SGD(), None, inputs, None,
            random_seed=0, n_devices=1, loggers=[], mixed_precision=mixed,
        )  # fmt: skip
        norms.append(trainer.train_step()["gradients_l2"])
        assert {w.dtype.name for w in jax.tree.leaves(trainer.model_weights)} == {"float32"}
    assert 1e-6 < abs(norms[1] / norms[0] - 1) < 0.05


@pytest.mark.four_devices
def test_sharded_rule_state_survives_an_uneven_split_and_another_device_count(tmp_path):
    class CountRows(rules.UpdateRule):
        def init(self, objective, weights, state, batch, rng):
            return rules.Variables(weights, state, rules.Sharded(np.arange(1.0, 7.0)))

        def update(self, objective, variables, batch, step):
            rows = variables.rule_state.rows
            total = fastmath.sum_over_devices(rows.sum())
            return variables._replace(rule_state=rules.Sharded(2 * rows)), {"loss": total}

    toys.trainer(tmp_path, update_rule=CountRows, n_devices=4).train(1, eval_steps=0)
    resumed = toys.trainer(tmp_path, update_rule=CountRows, n_devices=2)
    assert resumed.train_step()["loss"] == 42
    np.testing.assert_array_equal(resumed.rule_state.rows, 4 * np.arange(1, 7))


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        pytest.param({"n_devices": 3}, "multiple of 3", marks=pytest.mark.four_devices),
        pytest.param({"n_devices": 9}, "JAX sees 4", marks=pytest.mark.four_devices),
        ({"has_weights": True}, "take 3 fields, but a batch has 2.*loss weights"),
        ({"optimizer": "adam"}, "optimizer must be"),
        ({"inputs": [X]}, "inputs must be.* Inputs or Source"),
    ],
)
def test_a_bad_argument_is_explained_before_a_checkpoint_is_written(tmp_path, options, reason):
    with pytest.raises(ValueError, match=reason):
        toys.trainer(tmp_path, **options)
    assert not (tmp_path / "model.pkl.gz").exists()


def test_a_layer_given_as_the_model_ends_up_trained():
    model = tl.Dense(3)
    trainer = toys.trainer(model=model)
    trainer.train(2, eval_steps=0)
    toys.assert_close(model.weights, trainer.model_weights)


@pytest.mark.four_devices
def test_the_rows_that_fill_a_batch_teach_nothing():
    padded, plain = toys.trainer(n_devices=3, pad_batches=True), toys.trainer()
    assert padded.train_step()["loss"] == pytest.approx(plain.train_step()["loss"], 1e-6)
    toys.assert_close(padded.model_weights, plain.model_weights, 1e-6)


def test_epochs_cover_what_is_left():
    assert list(trainer_lib.epochs(10, 3, [1, 4, 4, 4, 4])) == [2, 4, 1]
