"""Parts of one model with a loss and an optimizer each."""

import contextlib
import os
import signal

import gin
import hypothesis
import jax
import numpy as np
import optax
import pytest
from hypothesis import strategies as st

from tests import processes
from tests.layers.table import assert_trees_close
from trax_ring import data, optimizers, shapes
from trax_ring import layers as tl
from trax_ring.supervised import callbacks, checkpoints, trainer_lib, training
from trax_ring.supervised._turns import Turns

X = np.random.default_rng(0).normal(size=(6, 8, 3)).astype(np.float32)
QUIET = {"loggers": [], "random_seed": 0, "n_devices": 1}


def critic_loss(fake, real):
    return (jax.nn.softplus(fake) + jax.nn.softplus(-real)).mean()


def generator_loss(fake):
    return jax.nn.softplus(-fake).mean()


def losses():
    return {"critic": tl.Fn("C", critic_loss), "generator": tl.Fn("G", generator_loss)}


def gan(*noise):
    generator = tl.Serial(*noise, tl.Dense(3), tl.Tanh(), name="generator")
    critic = tl.Serial(tl.Dense(4), tl.Tanh(), tl.Dense(1), name="critic")
    return tl.Branch([generator, critic], critic)


def listed(_=None):
    return [(x,) for x in X]


def train(folder, model, steps=None, stream=listed, **options):
    options = {"loss_fn": losses(), "optimizer": optimizers.Adam(0.05), **QUIET, **options}
    return trainer_lib.train(folder, model, inputs=data.Inputs(stream), steps=steps, **options)


@pytest.mark.parametrize(
    "options",
    [
        {},
        pytest.param({"n_devices": 4}, marks=pytest.mark.four_devices),
        pytest.param({"n_devices": 4, "shard_weights": True}, marks=pytest.mark.four_devices),
    ],
)
def test_the_parts_follow_a_loop_written_by_hand(options):
    model = gan()
    model.init(shapes.signature(X[0]))
    parts = {name: tl.named_weights(model, name) for name in ("critic", "generator")}
    adams = {"critic": optax.adam(0.05, eps=1e-5), "generator": optax.adam(0.01, eps=1e-5)}
    slots = {name: adams[name].init(parts[name]) for name in parts}
    for name, x in zip(["critic", "critic", "generator"] * 2, X[[0, 1, 1, 2, 3, 3]], strict=True):

        def loss(own, name=name, x=x):
            fake, real = model(x, weights=parts["critic"] | parts["generator"] | own)
            return critic_loss(fake, real) if name == "critic" else generator_loss(fake)

        changes, slots[name] = adams[name].update(jax.grad(loss)(parts[name]), slots[name])
        parts[name] = optax.apply_updates(parts[name], changes)

    adam = {"critic": optimizers.Adam(0.05, 0.0), "generator": optimizers.Adam(0.01, 0.0)}
    turns = {"critic": 2, "generator": 1}
    history = train(None, model, 6, optimizer=adam, turns=turns, **options).history
    assert_trees_close(tl.named_weights(model), parts["critic"] | parts["generator"], 2e-5)
    assert history.get("train", "training/generator/learning_rate")[-1][1] == pytest.approx(0.01)
    expected = np.mean([generator_loss(model(x)[0]) for x in X])
    assert history.get("train", "metrics/generator/loss")[-1] == (6, pytest.approx(expected, 1e-5))


@pytest.mark.parametrize("first_stop", [1, 4])
def test_a_resume_within_a_round_is_exact_even_on_a_running_iterator(first_stop, tmp_path):
    def run(folder, steps):
        running = iter(listed() * 9)
        model = gan(tl.Dropout(0.5))
        train(folder, model, steps, lambda _: running, ema=0.9, eval_steps=1, turns=turns)
        return model.weights

    turns = ["critic", "critic", "generator"]
    run(tmp_path, first_stop)
    assert_trees_close(run(tmp_path, 8), run(None, 8), 0)
    turns = ["critic", "generator"]
    with pytest.raises(ValueError, match="another order of turns"):
        run(tmp_path, 9)


def noisy_gan(folder, kill_at=None):
    class Kill(callbacks.Callback):
        def should_stop(self, run):
            if run.step == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)

    noise = tl.RandomFn("Noise", lambda key, x: jax.random.normal(key, x.shape))
    model = gan(noise, tl.Dense(5), tl.BatchNorm((0,)), tl.Dropout(0.2))
    trainer_lib.train(
        folder, model, losses(), data.IndexedInputs(X.reshape(-1, 3), None, 10), optax.adam(0.01),
        steps=30, eval_frequency=7, ema=0.9, callbacks=[Kill()], **QUIET,
    )  # fmt: skip


@pytest.mark.slow
def test_a_killed_gan_resumes_bit_for_bit(tmp_path):
    code = f"import sys; from {__name__} import noisy_gan; noisy_gan(sys.argv[1], 11)"
    with processes.started("-c", code, tmp_path / "killed") as process:
        assert process.wait(processes.TIMEOUT) == -signal.SIGKILL
    assert checkpoints.read(tmp_path / "killed")["step"] == 7
    ends = []
    for folder in (tmp_path / "killed", tmp_path / "whole"):
        noisy_gan(folder)
        keys = "flat_weights", "flat_state", "slots", "other_tasks", "ema", "history"
        ends.append([checkpoints.read(folder)[key] for key in keys])
    assert_trees_close(*ends, 0)


def test_an_epoch_shows_each_part_all_rows_of_an_array():
    seen = []

    def note(x):
        jax.debug.callback(lambda x: seen.append(int(x[0, 0])), x)
        return x

    rows = np.arange(3, dtype=np.float32)[:, None] * np.ones(3, np.float32)
    result = trainer_lib.train(
        None, tl.Serial(tl.Fn("Note", note), gan()), losses(), data.IndexedInputs(rows, None, 1),
        epochs=1, eval_steps=0, **QUIET,
    )  # fmt: skip
    assert result.step == 6
    assert sorted(seen[-6::2]) == sorted(seen[-5::2]) == [0, 1, 2]


@hypothesis.given(st.lists(st.sampled_from("abc"), min_size=1, max_size=8))
def test_no_part_gets_a_batch_twice_and_epochs_count_the_batches(order):
    turns = Turns.of(dict.fromkeys(order), order)
    steps = range(1, 3 * len(order) + 1)
    batches = np.cumsum([not turns.repeats_batch(step) for step in steps])
    assert [turns.parts[turns.which_task(step)] for step in steps] == 3 * order
    assert len(set(zip(batches, 3 * order, strict=True))) == len(steps)
    assert turns.steps_for(batches[-1]) == len(steps)


def test_gin_sets_the_parts():
    gin.parse_config("""
        train.loss_fn = {'a': @L2Loss, 'b': @SmoothL1Loss}
        train.optimizer = {'a': @Adam, 'b': @SGD}
        train.lr_schedule = {'a': 0.1, 'b': 0.0}
    """)
    model = tl.Serial(tl.Dense(2, name="a"), tl.Dense(3, name="b"))
    before, _ = model.init(shapes.signature(X[0]))
    trainer_lib.train(None, model, inputs=data.Inputs(lambda _: [(X[0], X[1])]), steps=2, **QUIET)
    assert not np.allclose(model.weights[0][0], before[0][0])
    assert_trees_close(model.weights[1], before[1], 0)


def test_a_loops_task_trains_only_its_part():
    model = gan()
    tasks = [
        training.TrainTask(listed(), loss, optimizers.Adam(0.1), trains=name)
        for name, loss in losses().items()
    ]
    loop = training.Loop(model, tasks, n_devices=1, loggers=[])
    with contextlib.closing(loop):
        before = tl.named_weights(model)
        loop.run(1)
    moved = {
        path for path, array in tl.named_weights(model).items() if (array != before[path]).any()
    }
    assert moved == set(tl.named_weights(model, "generator"))


def test_each_loss_is_evaluated_with_its_own_learnt_weights(tmp_path):
    def learning_loss():
        return tl.Serial(tl.Dense(1, use_bias=False), tl.Fn("Far", lambda y: ((y - 5) ** 2).mean()))

    model = tl.Serial(tl.Dense(2, name="a"), tl.Dense(2, name="b"))
    history = train(
        tmp_path, model, 4, loss_fn={"a": learning_loss(), "b": learning_loss()}
    ).history
    (kernel,) = jax.tree.leaves(checkpoints.read(tmp_path)["other_tasks"][0][0])
    expected = float(np.mean((model(X) @ kernel - 5) ** 2))
    assert history.get("train", "metrics/b/loss")[-1][1] == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("n_fields", [2, 3])
def test_labels_do_not_become_the_loss_weights_of_an_autoencoder(n_fields):
    batch = (X[0], np.arange(8), np.ones(8, np.float32))[:n_fields]
    with pytest.raises(ValueError, match="labels would become the loss weights"):
        train(None, tl.Branch(tl.Dense(3), []), 1, lambda _: [batch], loss_fn=tl.L2Loss())


SHARED = tl.Serial(tl.Dense(1), tl.Mean(None))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"loss_fn": {"critic": tl.Fn("C", critic_loss)}}, "No loss trains generator/0/kernel"),
        ({"loss_fn": {"crtic": tl.Fn("C", critic_loss)}}, "nearest paths are: critic"),
        ({"loss_fn": {"critic": SHARED, "generator": SHARED}}, "Two losses use the weights"),
        ({"loss_fn": {"critic": critic_loss}}, r'^Wrap .* tl.Fn\("critic_loss", critic_loss\)'),
        ({"optimizer": {"critic": optimizers.Adam}}, "optimizer needs the keys of loss_fn"),
        ({"turns": {"critic": 1, "generator": 0}}, "The turns of 'generator'"),
        ({"turns": ["critic"]}, "turns must list each"),
        ({"loss_fn": tl.Fn("C", critic_loss), "turns": ["critic"]}, "turns needs a loss for each"),
        ({"loss_fn": tl.Fn("C", critic_loss), "optimizer": {"a": 0}}, "optax.multi_transform"),
    ],
)
def test_what_would_not_train_as_meant_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        train(None, gan(), 2, **options)
