"""Run folders of every format carry on.

Each folder in `format_<n>` was left by one of the functions below with a length of 2, under the
release that wrote that format. `after_4.npz` has the weights that it reached with a length of 4.
"""

import contextlib
import shutil
from pathlib import Path

import jax
import numpy as np
import optax
import pytest

from trax_ring import data, meta, models, optimizers, rl, variational
from trax_ring import layers as tl
from trax_ring.storage import upgrades, weight_files
from trax_ring.supervised import lr_schedules, trainer_lib, training

X = np.float32(np.sin(np.arange(24) ** 2).reshape(8, 3))
BATCH = X, X[:, :1] - X[:, 1:2], np.ones((8, 1), np.float32)


def em(folder, length, restarts=1):
    conf = variational.ExpConfig(checkpoint_dir=folder, seed=0, n_devices=1, restarts=restarts)
    model, search = variational.GMM(2, 3), variational.FullEMSingleCauseConfig(2)
    list(variational.Training(conf, search, model, X).run(length))
    return model.weights


def em_with_restarts(folder, length):
    return em(folder, length, restarts=2)


def meta_learning(folder, length):
    def tasks(key):
        x = jax.random.normal(key, (3, 1, 2))
        return x, jax.nn.one_hot(x.argmax(-1), 2)

    options = {"batch_size": 2, "n_devices": 1, "loggers": [], "should_write_summaries": False}
    with meta.Experiment(meta.HebbianFW(), tasks, None, folder, **options) as experiment:
        experiment.train(length)
    return experiment.learner.weights


def policy_gradient(folder, length):
    agent = rl.PolicyGradient(
        rl.RLTask("CartPole-v1", max_steps=12, random_seed=0), models.Policy,
        lr_schedule=lambda: lr_schedules.constant(0.1), batch_size=8, n_trajectories_per_epoch=2,
        output_dir=folder, random_seed=0, n_devices=1,
    )  # fmt: skip
    with contextlib.closing(agent):
        agent.run(length, n_epochs_is_total_epochs=True)
    return agent.loop.model_weights


def ppo(folder, length):
    options = {"n_envs": 2, "rollout_length": 8, "eval_episodes": 2, "loggers": []}
    with rl.PPO("Pendulum-v1", folder, body=lambda: tl.Dense(2), random_seed=0, **options) as agent:
        return agent.train(16 * length).latest_policy.model.weights


def two_tasks(folder, length):
    tasks = [
        training.TrainTask([BATCH], tl.L2Loss(), optimizer, n_steps_per_checkpoint=2)
        for optimizer in (optimizers.Adam(0.1), optimizers.Momentum(0.1))
    ]
    model = tl.Serial(tl.Dense(1))
    loop = training.Loop(model, tasks, output_dir=folder, random_seed=0, n_devices=1, loggers=[])
    with contextlib.closing(loop):
        loop.run(length - loop.step)
    return model.weights


def frozen_trunk(folder, length):
    model = tl.Serial(tl.freeze(tl.Dense(2)), tl.Tanh(), tl.Dense(1))
    state = trainer_lib.train(
        folder, model, tl.L2Loss(), data.Inputs(lambda _: [BATCH]), optax.adam(0.1), steps=length,
        eval_steps=1, random_seed=0, n_devices=1, loggers=[],
    )  # fmt: skip
    return state.opt_state.weights[0]


def turns_and_average(folder, length):
    model = tl.Serial(tl.Dense(2, name="first"), tl.Tanh(), tl.Dense(1, name="second"))
    trainer_lib.train(
        folder, model, {"first": tl.L2Loss(), "second": tl.SmoothL1Loss()},
        data.Inputs(lambda _: [BATCH]), optimizers.Adam(0.1), steps=length, ema=0.9, random_seed=0,
        turns=["first", "second", "second"], n_devices=1, loggers=[],
    )  # fmt: skip
    return model.weights


JOBS = {
    1: [em, em_with_restarts, meta_learning, policy_gradient, two_tasks, frozen_trunk],
    2: [em, meta_learning, policy_gradient, ppo, two_tasks, frozen_trunk],
    3: [em, meta_learning, policy_gradient, ppo, two_tasks, frozen_trunk],
    4: [em, ppo, two_tasks, frozen_trunk, turns_and_average],
}


def flat(weights):
    return np.concatenate([np.ravel(array) for array in jax.tree.leaves(weights)])


def test_the_present_format_has_stored_runs():
    assert upgrades.FORMAT_VERSION in JOBS


@pytest.mark.parametrize(("version", "job"), [(n, job) for n in JOBS for job in JOBS[n]])
def test_a_stored_run_goes_on_as_it_would_have(version, job, tmp_path, monkeypatch):
    if job in (policy_gradient, ppo):
        pytest.importorskip("gymnasium")
    stored = Path(__file__).with_name(f"format_{version}")
    folder = shutil.copytree(stored / job.__name__, tmp_path / "run")
    versions = {weight_files.read(path)["upgraded_from"] for path in folder.rglob("model.pkl.gz")}
    assert versions == {version}
    steps, take_step = [], trainer_lib.Run.take_step
    monkeypatch.setattr(
        trainer_lib.Run, "take_step", lambda *args: steps.append(1) or take_step(*args)
    )
    with np.load(stored / "after_4.npz") as expected:
        np.testing.assert_allclose(flat(job(folder, 4)), expected[job.__name__], 1e-4, 1e-5)
    assert len(steps) == (4 if job is em_with_restarts else 2)
