"""Every keyword of every API changes the run, or is refused."""

import contextlib
import functools
import inspect
import io
import re
import tempfile
from pathlib import Path

import jax
import numpy as np
import pytest

from tests.supervised import toys
from trax_ring import data, optimizers
from trax_ring import layers as tl
from trax_ring.supervised import callbacks, checkpoints, loggers, rules, trainer_lib, training

X, Y = next(toys.batches(size=24))
BATCHES = [(X[i : i + 8], Y[i : i + 8]) for i in (0, 8, 16)]
OTHERS = [(-x, y) for x, y in BATCHES]
UNEVEN = [(X[:7], Y[:7])]
FORMAT_1 = Path(__file__).parent / "format_1" / "model.pkl.gz"
LOSS = tl.WeightedCategoryCrossEntropy


def inputs(batches=BATCHES):
    return data.Inputs(lambda _: batches)


class Doubled(trainer_lib.Trainer):
    def train(self, steps, *arguments):
        return super().train(2 * steps, *arguments)


def train(folder, steps, **given):
    defaults = {"model": toys.linear, "inputs": inputs, "optimizer": optimizers.SGD(0.1)}
    defaults |= {"steps": steps, "metrics": {"loss": LOSS()}, "random_seed": 0, "n_devices": 1}
    return trainer_lib.train(**({"output_dir": folder} | defaults | given))


def trainer(folder, steps, **given):
    defaults = {"output_dir": folder, "inputs": inputs, "should_write_summaries": True}
    built = toys.trainer(**(defaults | given))
    with contextlib.closing(built):
        return built.train(steps)


def loop(folder, steps, task=(), evaluation=(), **given):
    task = {"labeled_data": BATCHES, "loss_layer": LOSS(), "optimizer": optimizers.SGD()} | dict(
        task
    )
    evaluation = {"labeled_data": BATCHES, "metrics": [LOSS()]} | dict(evaluation)
    defaults = {"model": toys.linear(), "output_dir": folder, "random_seed": 0, "n_devices": 1}
    defaults |= {"tasks": training.TrainTask(**task), "eval_tasks": training.EvalTask(**evaluation)}
    built = training.Loop(**(defaults | given))
    with contextlib.closing(built):
        built.run(steps - built.step)
    return built


APIS = {
    trainer_lib.train: train,
    trainer_lib.Trainer: trainer,
    training.Loop: loop,
    training.TrainTask: lambda folder, steps, **given: loop(folder, steps, task=given),
    training.EvalTask: lambda folder, steps, **given: loop(folder, steps, evaluation=given),
}
ANOTHER = {
    "adasum": True,
    "callbacks": [callbacks.StopAfter(steps=1)],
    "checkpoint_at": lambda step: False,
    "checkpoint_frequency": 2,
    "checkpoint_high_metric": "WeightedCategoryCrossEntropy",
    "checkpoint_highest": "loss",
    "checkpoint_low_metric": "WeightedCategoryCrossEntropy",
    "checkpoint_lowest": "loss",
    "checkpoints_at": [2],
    "class_weights": [1, 2, 3],
    "defined_by": {"data": "of March"},
    "devices": jax.devices()[:2],
    "epochs": 2,
    "eval_at": lambda step: step == 2,
    "eval_frequency": 2,
    "eval_inputs": {"others": inputs(OTHERS)},
    "eval_model": tl.Dense(3, use_bias=False),
    "eval_steps": 1,
    "eval_tasks": [],
    "export_prefix": "exported",
    "has_weights": True,
    "id_to_mask": 0,
    "init_checkpoint": FORMAT_1,
    "inputs": inputs(OTHERS),
    "labeled_data": OTHERS,
    "loggers": [loggers.JsonLines],
    "loss_chunk_size": 2,
    "loss_fn": tl.CategoryCrossEntropy(0.5),
    "loss_layer": tl.CategoryCrossEntropy(0.5),
    "loss_name": "mine",
    "lr_schedule": lambda step: 0.5,
    "lr_schedule_fn": lambda: lambda step: 0.5,
    "metric_names": ["mine"],
    "metrics": {"hits": tl.CategoryAccuracy()},
    "mixed_precision": True,
    "model": tl.Dense(4),
    "n_devices": 2,
    "n_eval_batches": 1,
    "n_steps_per_checkpoint": 2,
    "n_steps_per_permanent_checkpoint": 2,
    "nontrainable_param_map": {"absent": "learning_rate"},
    "optimizer": optimizers.Momentum(0.1),
    "output_dir": None,
    "permanent_checkpoint_at": lambda step: step == 2,
    "permanent_checkpoint_frequency": 2,
    "permanent_checkpoints_at": [2],
    "random_seed": 1,
    "sample_batch": OTHERS[0],
    "save_graphs": False,
    "should_save_checkpoints": False,
    "should_write_summaries": False,
    "split_weights": {"kernel": 0},
    "steps": 2,
    "tasks": training.TrainTask(OTHERS, LOSS(), optimizers.SGD()),
    "tensor_parallel": 2,
    "trainer_class": Doubled,
    "trains": "kernel",
    "turns": ["absent"],
    "update_rule": rules.EvolutionStrategies(population_size=2),
    "use_loop": True,
    "use_memory_efficient_trainer": True,
    "which_task": lambda step: 1,
}
ELSEWHERE = {
    "data_per_process": "test_distributed, as it needs several processes",
    **dict.fromkeys(["accumulate", "remat", "shard_weights"], "test_sharding: only memory changes"),
    "ema": "test_averaging, as the first step's average is the weights",
    "force": "test_jobs, as it needs a file in the way",
    "pad_batches": "below",
    "restore_data_position": "below",
}


class NotingSaves(callbacks.Callback):
    """Prints which step is on the disk, which the files at the end do not show."""

    def should_stop(self, run):
        if run.output_dir and (run.output_dir / "model.pkl.gz").exists():
            print("saved", checkpoints.read(run.output_dir)["step"])


def outcome(api, **given):
    """All that a user can see of a run of three steps."""
    printed = io.StringIO()
    with tempfile.TemporaryDirectory() as name, contextlib.redirect_stdout(printed):
        folder, steps = Path(name), given.pop("steps", 3)
        if api not in (training.TrainTask, training.EvalTask):
            given = {"callbacks": [NotingSaves]} | given
        APIS[api](folder, steps, **given)
        files = sorted(re.sub("events.*", "", name) for name in toys.files_in(folder))
        facts = checkpoints.read(folder)["definition"] if "model.pkl.gz" in files else {}
    return files, list(facts), re.sub(".*steps per second.*", "", printed.getvalue())


usual = functools.cache(outcome)


def keywords_of(api):
    names = inspect.signature(api).parameters.keys() - ELSEWHERE.keys() - {"self"}
    if api is trainer_lib.Trainer:  # The others are tried through train.
        names -= inspect.signature(trainer_lib.train).parameters.keys()
    return sorted(names)


@pytest.fixture(autouse=True)
def _no_plots(monkeypatch):
    monkeypatch.setattr(callbacks.curves, "draw", lambda histories, names, path: path.touch())


@pytest.mark.parametrize(
    ("api", "keyword"),
    [
        pytest.param(api, keyword, marks=[pytest.mark.four_devices] if keyword == "devices" else [])
        for api in APIS
        for keyword in keywords_of(api)
    ],
    ids=lambda value: getattr(value, "__name__", value),
)
def test_a_keyword_changes_the_run_or_is_refused(api, keyword):
    value = ANOTHER[keyword]
    if (api, keyword) == (training.EvalTask, "metrics"):
        value = list(value.values())
    if (api, keyword) == (training.EvalTask, "sample_batch"):
        assert training.EvalTask(BATCHES, [], sample_batch=value).sample_batch is value
        return
    before = usual(api)
    try:
        assert outcome(api, **{keyword: value}) != before
    except (ValueError, tl.LayerError) as error:
        assert re.search(f"{keyword}|another model|Loop|Dense", str(error))


@pytest.mark.parametrize("api", [train, loop])
@pytest.mark.four_devices
def test_pad_batches_accepts_what_is_refused_without(api):
    uneven = {"inputs": inputs(UNEVEN)} if api is train else {"task": {"labeled_data": UNEVEN}}
    with pytest.raises(ValueError, match="multiple of 2"):
        api(None, 1, n_devices=2, **uneven)
    assert api(None, 1, n_devices=2, pad_batches=True, **uneven).step == 1


@pytest.mark.parametrize("api", [train, loop])
def test_without_restore_data_position_a_resumed_stream_starts_again(tmp_path, api):
    every_step = {"checkpoint_at": bool} if api is loop else {}
    kernels = []
    for restores in (True, False):
        folder = tmp_path / str(restores)
        api(folder, 1)
        api(folder, 2, restore_data_position=restores, **every_step)
        kernels.append(checkpoints.read(folder)["flat_weights"][0])
    assert not np.allclose(*kernels)


def test_a_misspelt_keyword_is_refused():
    with pytest.raises(TypeError, match="mixed_precison"):
        train(None, 1, mixed_precison=True)
