import functools
import itertools
import shutil
import signal

import jax
import numpy as np
import pytest

from trax_ring import cli, models, optimizers, rl
from trax_ring import layers as tl
from trax_ring.storage import pickles
from trax_ring.supervised import callbacks, checkpoints, lr_schedules

gymnasium = pytest.importorskip("gymnasium")


class Echo(gymnasium.Env):
    """Three steps, each rewarded for naming the bit that it shows."""

    observation_space = gymnasium.spaces.Box(-1, 1, (1,))
    action_space = gymnasium.spaces.Discrete(2)

    def reset(self, seed=None):
        super().reset(seed=seed)
        self.n_steps = 0
        return self.show(), {}

    def show(self):
        self.bit = self.np_random.integers(2)
        return np.float32([2 * self.bit - 1])

    def reward(self, action):
        return float(action == self.bit)

    def step(self, action):
        self.n_steps += 1
        reward = self.reward(action)
        return self.show(), reward, False, self.n_steps == 3, {}


class SmoothEcho(Echo):
    action_space = gymnasium.spaces.Box(-9, 9, (1,))

    def reward(self, action):
        return -abs(float(action[0]) - self.bit)


def policy_gradient(env=Echo, **options):
    defaults = {
        "model_fn": models.Policy,
        "lr_schedule": lambda: lr_schedules.constant(0.2),
        "n_trajectories_per_epoch": 16,
        "n_devices": 1,
        "random_seed": 0,
    }
    return rl.PolicyGradient(rl.RLTask(env(), gamma=0.0), **defaults | options)


@pytest.mark.four_devices
def test_learns_discrete_actions_on_several_devices():
    agent = policy_gradient(n_devices=2, n_eval_episodes=5, network_eval_at=lambda step: step == 2)
    agent.run(20)
    assert agent.avg_returns[-1] > 2.8
    assert agent.eval_returns[0.0][None][-1] == 3


def test_the_policy_that_reached_the_target_is_kept():
    agent = policy_gradient()
    agent.run(20, target_return=2.5)
    assert max(agent.avg_returns[:-1]) < 2.5 <= agent.avg_returns[-1]
    assert agent.loop.step == agent.current_epoch - 1


def test_learns_continuous_actions():
    agent = policy_gradient(SmoothEcho, n_eval_episodes=5, batch_size=256)
    agent.run(30)
    assert np.mean(agent.eval_returns[0.0][None][-10:]) > -1


def test_the_early_trainer_takes_many_steps_an_epoch_and_reports_them():
    agent = rl.PolicyGradientTrainer(
        rl.RLTask(Echo(), gamma=0.0),
        policy_model=models.Policy,
        policy_optimizer=optimizers.Adam,
        policy_lr_schedule=lambda: lr_schedules.constant(0.2),
        policy_train_steps_per_epoch=10,
        policy_evals_per_epoch=2,
        n_interactions_per_epoch=60,
        n_devices=1,
        random_seed=0,
    )
    agent.run(3)
    assert agent.avg_returns[-1] > 2.5
    reports = agent.loop.state.history.get("train", "metrics/policy_loss")
    assert [step for step, _ in reports] == [5, 10, 15, 20, 25, 30]


def test_the_policy_sees_the_last_observations_with_the_trained_weights():
    def running_sum(mode):
        return tl.Fn("Sum", lambda x: x.cumsum(1) if mode == "collect" else x)

    model_fn = functools.partial(models.Policy, body=running_sum)
    agent = policy_gradient(model_fn=model_fn, max_slice_length=2)
    trajectory = rl.Trajectory(np.float32([100]))
    for observation in (2, 3):
        trajectory.extend(np.float32([observation]), action=0, reward=0, done=False)
    for _ in range(2):
        w, b = jax.tree.leaves(agent.loop.model_weights)
        action, dist_inputs = agent.policy(trajectory, temperature=0.0)
        np.testing.assert_allclose(dist_inputs, 5 * w[0] + b, rtol=1e-5)
        assert action == dist_inputs.argmax()
        agent.run()
    assert agent.policy(trajectory)[1].any()
    agent.loop.model_weights = jax.tree.map(np.zeros_like, agent.loop.model_weights)
    assert not agent.policy(trajectory)[1].any()


def test_batches_weigh_steps_by_their_standardised_return():
    observations, actions, weights = next(policy_gradient(Echo).policy_batches_stream())
    assert (observations.shape, actions.shape) == ((64, 1, 1), (64, 1))
    assert weights.sum() == pytest.approx(0, abs=1e-5)

    agent = policy_gradient()
    agent.run()
    assert (64 * next(agent.policy_batches_stream())[2]).std() == pytest.approx(1, abs=1e-3)


def test_the_policy_with_the_best_return_is_kept(tmp_path):
    checkpointer = callbacks.KeepBest("mean return", mode="train")
    agent = policy_gradient(output_dir=tmp_path, callbacks=[checkpointer], loggers=[])
    agent.run(4)
    agent.close()
    kept = checkpoints.read(tmp_path / "policy/highest_mean return.pkl.gz")
    assert kept["step"] == np.argmax(agent.avg_returns) > 0


def test_a_signal_ends_a_loop_around_run():
    agent = policy_gradient()
    agent.task.env.reward = lambda action: signal.raise_signal(signal.SIGINT) or 0.0
    with pytest.raises(KeyboardInterrupt):
        agent.run()
    assert (agent.stop_reason, agent.current_epoch) == ("received SIGINT", 0)


@pytest.mark.parametrize(
    "idle", [{"eval_steps": [5]}, {"eval_temperatures": [0.5]}, {"n_eval_batches": 2}]
)
def test_a_keyword_without_effect_is_refused(idle):
    with pytest.raises(ValueError, match=f"{min(idle)}=.* has no effect"):
        policy_gradient(**idle)


def test_an_action_that_does_not_exist_is_named_unless_it_has_no_weight():
    def train(weight):
        agent = policy_gradient()
        batch = np.ones((2, 1, 1), "f"), np.array([[1], [2]]), np.float32([[1], [weight]])
        agent.policy_batches_stream = lambda: itertools.repeat(batch)
        agent.run()
        return agent.loop.step

    assert train(weight=0) == 1
    with pytest.raises(ValueError, match=r"action is 2 at \[1, 0\], but the actions are 0 to 1"):
        train(weight=1)


def test_a_run_killed_before_its_last_file_repeats_no_update(tmp_path):
    first = policy_gradient(output_dir=tmp_path)
    first.run()
    shutil.copy(tmp_path / "rl.pkl", tmp_path / "old")
    first.run()
    first.close()
    shutil.move(tmp_path / "old", tmp_path / "rl.pkl")
    resumed = policy_gradient(output_dir=tmp_path)
    resumed.run(2)
    resumed.close()
    assert (resumed.current_epoch, resumed.loop.step) == (3, 3)
    assert resumed.task.n_trajectories([2]) == 16


def test_the_cartpole_config_trains_and_resumes(tmp_path, capsys):
    command = ["train", "--config_file", "cartpole.gin", "--output_dir", str(tmp_path)]
    assert cli.main([*command, "--config", "train_rl.n_epochs = 8"]) == 0
    returns = pickles.load(tmp_path / "rl.pkl")["avg_returns"]
    assert len(returns) == 8
    assert returns[-1] > 1.5 * returns[0]
    assert cli.main([*command, "--config", "train_rl.target_return = 1"]) == 0
    assert capsys.readouterr().out.count("mean return") == 8


def test_rewards_that_are_not_numbers_end_the_run_with_the_reason(tmp_path):
    agent = policy_gradient(output_dir=tmp_path)
    agent.task.env.reward = lambda action: np.nan
    with pytest.raises(ValueError, match=r"Training failed: .* not finite"):
        agent.run(3)
    agent.close()
    assert agent.current_epoch == 1
