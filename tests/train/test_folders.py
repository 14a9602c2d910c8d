"""A run's folder belongs to that run."""

import functools
import itertools
import shutil
from pathlib import Path

import gin
import optax
import pytest

from tests.supervised import toys
from trax_ring import data, optimizers
from trax_ring import layers as tl
from trax_ring.supervised import checkpoints, configuration, rules, trainer_lib
from trax_ring.train import plan


def network(activation=tl.Relu, dropout=0.1):
    return tl.Serial(tl.Dense(4), activation(), tl.Dropout(dropout), tl.Dense(3))


def indexed():
    return data.from_arrays(*next(toys.batches(size=100)), batch_size=8)


def train(folder, steps=2, **given):
    options = {"model": network(), "optimizer": optax.adam(0.1), "lr_schedule": None} | given
    trainer = toys.trainer(folder, **({"should_write_summaries": True} | options))
    trainer.train(steps, 1)
    trainer.close()
    return trainer


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    return train(tmp_path_factory.mktemp("finished"), defined_by={"data": "May's"}).output_dir


@pytest.fixture
def folder(finished, tmp_path):
    return Path(shutil.copytree(finished, tmp_path / "run"))


@pytest.mark.parametrize(
    ("given", "difference"),
    [
        ({"model": network(tl.Tanh)}, "model: it has Relu where this one has Tanh"),
        ({"model": network(dropout=0.2)}, "Dropout with rate=0.1 where this one has 0.2"),
        ({"loss_fn": tl.WeightedCategoryCrossEntropy(0.1)}, "loss: .* label_smoothing=None"),
        ({"optimizer": optax.adam(0.1, b1=0.5)}, "updates differ .* by more than the rate"),
        ({"optimizer": optimizers.Adam}, "optax transformation where this one has Adam"),
        ({"update_rule": rules.EvolutionStrategies}, "Backprop where this one has Evolution"),
        ({"random_seed": 1}, "random_seed: it has 0 where this one has 1"),
        ({"defined_by": {"data": "June's"}}, "data: it has May's where this one has June's"),
    ],
)
def test_a_resume_that_differs_is_refused_with_the_difference(folder, given, difference):
    before = toys.files_in(folder)
    with pytest.raises(ValueError, match=f"{difference}.*To start afresh"):
        train(folder, 4, **given)
    assert toys.files_in(folder) == before


def test_of_a_layers_arguments_only_mode_and_first_weights_may_change(tmp_path):
    class Own(tl.Layer):
        def __init__(self, n_modes=1, init_epsilon=1, kernel_initializer="a", mode="train"):
            super().__init__()

        def forward(self, x):
            return x

    train(tmp_path, model=network(Own))
    for name in ("n_modes", "init_epsilon"):
        with pytest.raises(ValueError, match=f"{name}=1 where this one has 2"):
            train(tmp_path, 3, model=network(functools.partial(Own, **{name: 2})))
    assert train(tmp_path, 3, model=network(lambda: Own(1, 1, "b", "eval"))).step == 3


@pytest.mark.parametrize("is_sharded", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_a_function_of_the_users_own_is_known_by_its_outputs(tmp_path, is_sharded):
    def scaling(factor):
        own = tl.Fn("Own", lambda x: x.reshape(len(x), 4) * factor)
        return network(lambda: own)

    train(tmp_path, model=scaling(2), shard_weights=is_sharded)
    with pytest.raises(ValueError, match="another model: it has Own with other outputs"):
        train(tmp_path, 3, model=scaling(300))
    assert train(tmp_path, 3, model=scaling(2)).step == 3


@pytest.mark.four_devices
def test_length_reporting_devices_and_rate_may_change(folder, capsys):
    options = {"metrics": {"hits": tl.CategoryAccuracy()}, "n_devices": 2, "random_seed": None}
    assert train(folder, 4, optimizer=optax.adam(0.01), **options).step == 4
    ((step, change),) = checkpoints.read(folder)["changes"]
    assert step == 2
    assert "learning rate changes" in change and "10 times this run's rate" in change
    assert change in capsys.readouterr().out


def test_a_new_schedule_is_announced_and_recorded(tmp_path):
    for steps, rate in ((1, 0.1), (2, 0.1), (3, 0.5)):
        toys.trainer(tmp_path, lr_schedule=rate).train(steps, 0)
    assert checkpoints.read(tmp_path)["changes"] == [
        (2, "The learning rate changes from 0.1 to 0.5.")
    ]


def test_a_run_that_does_nothing_writes_nothing(folder, tmp_path):
    before = toys.files_in(folder)
    options = {"inputs": toys.streamed, "optimizer": optax.adam(0.5), "steps": 2}
    trainer_lib.train(folder, network(), **options)
    assert toys.files_in(folder) == before
    trainer_lib.train(tmp_path / "new", network(), **(options | {"steps": 0}))
    assert not toys.files_in(tmp_path / "new")


def test_a_configuration_that_was_edited_outlasts_a_fresh_start_and_a_resume(folder):
    def afresh(**options):
        (folder / "model.pkl.gz").unlink()
        train(folder, **options)
        return {file.name: file.read_text() for file in folder.glob("*.gin")}

    gin.bind_parameter("Trainer.checkpoints_at", ())
    written = afresh()
    assert "checkpoints_at = ()" in written["config.gin"] and len(written) == 1
    for name in ("config.gin", "config_2.gin"):
        (folder / name).write_text(mine := f"# my note\n{written['config.gin']}")
    assert afresh() == {
        "config.gin": mine,
        "config_2.gin": mine,
        "config_0.gin": written["config.gin"],
    }
    train(folder, 3)
    assert (folder / "config_2.gin").read_text() == mine and (folder / "config_2_2.gin").exists()
    assert afresh(force=True)["config.gin"] == written["config.gin"]


def test_force_reaches_a_job_that_does_not_take_it(tmp_path):
    (tmp_path / "learning_curve.png").write_text("mine")
    with pytest.raises(FileExistsError, match="force=True"):
        configuration.run(tmp_path, train)
    assert configuration.run(tmp_path, train, force=True).step == 2


def test_kept_checkpoints_are_not_written_over_by_a_new_run(folder):
    (folder / "model.pkl.gz").rename(folder / "model_2.pkl.gz")
    with pytest.raises(ValueError, match=r"model_2\.pkl\.gz belongs to a run"):
        train(folder)


def test_an_idle_trainer_cannot_write_over_one_that_saved_since(tmp_path):
    idle = toys.trainer(tmp_path)
    train(tmp_path)
    before = toys.files_in(tmp_path)
    for write in (lambda: idle.train(1), idle.save_state):
        with pytest.raises(ValueError, match="Another run has saved"):
            write()
    assert toys.files_in(tmp_path) == before


def test_a_stream_that_raises_leaves_the_run_saved_at_that_step(tmp_path):
    def failing(n_devices):
        yield from itertools.islice(toys.batches(), 39)
        raise ConnectionError("the share is gone")

    with pytest.raises(ConnectionError):
        toys.trainer(tmp_path, inputs=data.Inputs(failing)).train(100, 0)
    assert checkpoints.read(tmp_path)["step"] == 39
    resumed, whole = toys.trainer(tmp_path), toys.trainer()
    toys.assert_close(resumed.train(45, 0).opt_state.weights, whole.train(45, 0).opt_state.weights)


@pytest.mark.parametrize("inputs", [toys.streamed, toys.keyed, indexed])
def test_a_step_that_cannot_start_leaves_its_batch_for_the_next_try(inputs, tmp_path):
    faults = [OSError("the rates are gone")]

    def rate(step):
        if step == 5 and faults:
            raise faults.pop()
        return 0.1

    interrupted = toys.trainer(tmp_path / "run", inputs=inputs, lr_schedule=rate)
    with pytest.raises(OSError, match="rates"):
        interrupted.train(9, 0)
    resumed = toys.trainer(shutil.copytree(tmp_path / "run", tmp_path / "copy"), inputs=inputs)
    whole = toys.trainer(inputs=inputs).train(9, 0).opt_state.weights
    for trainer in (interrupted, resumed):
        toys.assert_close(trainer.train(9, 0).opt_state.weights, whole)


def test_a_caller_who_leaves_the_generator_of_steps_leaves_the_run_saved(tmp_path):
    for step in toys.trainer(tmp_path).run.steps(100, plan.Calendar()):
        if step == 7:
            break
    assert checkpoints.read(tmp_path)["step"] == 7
