"""Agents play the user's environment or refuse it, and their actions stay within its bounds."""

import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from trax_ring import models, rl
from trax_ring.rl._environments import Maker
from trax_ring.rl._spaces import Space, Spaces

gym = pytest.importorskip("gymnasium")


class Walk(gym.Env):
    """Adds up its actions for three steps."""

    observation_space = gym.spaces.Box(-np.inf, np.inf)

    def __init__(self, action_space=None):
        self.action_space = action_space or gym.spaces.Box(-9, 9)
        self.prize, self.place = 0.0, 0.0

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.place, self.n_steps = 0.0, 0
        return np.float32([0]), {}

    def step(self, action):
        assert isinstance(action, np.ndarray) and action in self.action_space
        self.place, self.n_steps = self.place + float(action[0]), self.n_steps + 1
        return np.float32([self.place]), self.prize, self.n_steps == 3, False, {}


class Rebuilt(Walk, gym.utils.EzPickle):
    """Is copied by calling its constructor, as the environments of MuJoCo are."""

    def __init__(self, prize=0.0, native=False):
        Walk.__init__(self)
        gym.utils.EzPickle.__init__(self, prize, native)
        self.prize, self.simulator = prize, threading.Lock() if native else None


def first_rewards(env):
    envs = Maker(env).vector(2)
    envs.reset(seed=0)
    return envs.step(np.float32([[1], [2]]))[1].tolist()


def test_copies_keep_a_setting_that_was_changed():
    env = Walk()
    env.prize = 2.0
    assert first_rewards(env) == first_rewards(Rebuilt(2.0)) == [2, 2]


@pytest.mark.parametrize("wrapper", [lambda env: env, gym.wrappers.ClipAction])
def test_a_setting_that_copies_would_lose_is_refused(wrapper):
    env = Rebuilt()
    env.prize = 2.0
    with pytest.raises(ValueError, match=r"attribute prize .* Pass a function"):
        rl.PPO(wrapper(env))


def test_what_cannot_be_copied_or_compared_is_refused():
    with pytest.raises(ValueError, match=r"attribute simulator .* Pass a function"):
        rl.PPO(Rebuilt(native=True))
    env = Walk()
    env.simulator = threading.Lock()
    with pytest.raises(ValueError, match=r"Cannot copy .* Pass a function"):
        rl.PPO(env)


def test_a_wrappers_lambda_reads_its_own_copy():
    env = Walk()
    assert first_rewards(gym.wrappers.TransformReward(env, lambda _: env.place)) == [1, 2]

    script = {"env": env, "gym": gym}
    exec("env = gym.wrappers.TransformReward(env, lambda _: env.unwrapped.place)", script)
    assert first_rewards(script["env"]) == [1, 2]


def test_copying_leaves_a_local_class_as_it_is():
    resets = []

    class Local(Walk):
        def reset(self, seed=None, options=None):
            resets.append(seed)
            return super().reset(seed=seed)

    first_rewards(Local())
    assert resets == [0, 1]


def test_a_function_that_gives_one_environment_again_is_refused():
    env, envs = Walk(), gym.vector.SyncVectorEnv([Walk])
    for make in (
        lambda: env,
        lambda: gym.wrappers.TimeLimit(env, 2),
        lambda: envs,
        lambda: gym.vector.SyncVectorEnv([lambda: env] * 2),
    ):
        with pytest.raises(ValueError, match="same environment twice"):
            rl.PPO(make)


@pytest.mark.skipif(not hasattr(gym.vector, "AutoresetMode"), reason="Gymnasium 1.0 has one mode")
@pytest.mark.parametrize("mode", ["SameStep", "Disabled"])
def test_another_autoreset_mode_is_refused_also_by_name(mode, monkeypatch):
    def make(num_envs=2):
        return gym.vector.SyncVectorEnv([Walk] * num_envs, autoreset_mode=mode)

    spec = gym.envs.registration.EnvSpec("Walk-v0", vector_entry_point=make)
    monkeypatch.setitem(gym.registry, spec.id, spec)
    for env in (make, spec.id):
        with pytest.raises(ValueError, match="autoreset mode"):
            rl.PPO(env)


def ppo_returns(env):
    with rl.PPO(env, n_envs=2, rollout_length=8, random_seed=0, loggers=[]) as agent:
        history = agent.train(16).history
    return history.get("train", "return"), history.get("eval", "return")


def agent_returns(env):
    options = {"n_trajectories_per_epoch": 2, "n_devices": 1, "random_seed": 0, "loggers": []}
    agent = rl.PolicyGradient(rl.RLTask(env), models.Policy, **options)
    agent.run()
    return agent.avg_returns


@pytest.mark.slow
@pytest.mark.parametrize("returns", [ppo_returns, agent_returns])
def test_a_seed_covers_an_environment_that_draws_from_numpy(returns):
    env = gym.wrappers.TransformReward(Walk(), lambda _: np.random.rand())
    assert returns(env) == returns(env)


def test_a_task_refuses_a_vector_environment():
    with pytest.raises(ValueError, match="single environment"):
        rl.RLTask(gym.vector.SyncVectorEnv([Walk]))


@given(st.lists(st.floats(-1e6, 1e6), min_size=2, max_size=2, unique=True), st.sampled_from("fd"))
def test_a_policy_and_its_model_keep_to_the_bounds(bounds, dtype):
    low, high = np.sort(np.array(bounds, dtype))[:, None]
    model = rl.BestAction(low, high)
    outputs = np.float32([[-2], [-1], [0], [1], [2]])
    actions = np.asarray(model(outputs)).astype(dtype)
    assert high - low < 1 or ((low <= actions) & (actions <= high)).all()

    spaces = Spaces((Space(low, high, False),), Space(low, high, False))
    actions = rl.TrainedPolicy(model, spaces, ((), ())).act_on_batch(outputs)
    assert actions.dtype == dtype and ((low <= actions) & (actions <= high)).all()
    np.testing.assert_allclose(actions[[0, -1]], [low, high], rtol=1e-6, atol=1e-30)


@pytest.mark.parametrize(
    ("space", "taken"),
    [
        (gym.spaces.Box(0.1, 0.3, (1,), np.float64), 0.3),
        (gym.spaces.Box(-1, 1, (1,), np.float16), 1),
        (gym.spaces.Box(0, 5, (1,), np.int64), 2),
    ],
)
def test_a_task_clips_an_action_and_records_it_as_drawn(space, taken):
    task = rl.RLTask(Walk(space), initial_trajectories=0)
    trajectory = task.play(lambda _: (np.float32([1.75]), None), max_steps=1)
    assert task.env.place == taken
    assert trajectory.timesteps[0].action == 1.75
