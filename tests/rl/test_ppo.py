import shutil

import jax
import numpy as np
import pytest
from PIL import Image

from trax_ring import layers as tl
from trax_ring import rl, shapes
from trax_ring.rl import _rollouts
from trax_ring.rl._environments import Maker
from trax_ring.rl._spaces import Spaces, in_range
from trax_ring.supervised import checkpoints

gym = pytest.importorskip("gymnasium")
spaces = gym.spaces


class Echo(gym.Env):
    """Pays for an action that repeats what is shown, in awkward units."""

    observation_space = spaces.Dict(level=spaces.Box(900, 1100), sign=spaces.Discrete(2, start=5))
    render_mode = "rgb_array"

    def __init__(self, action_space):
        self.action_space = action_space

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.level, self.sign = self.np_random.uniform(900, 1100), self.np_random.integers(5, 7)
        return {"level": np.float32([self.level]), "sign": self.sign}, {}

    def step(self, action):
        assert action in self.action_space
        if isinstance(self.action_space, spaces.Box):
            reward = -abs(action[0] - (self.level - 800) / 10)
        else:
            reward = 1e4 * np.mean(action == [self.level > 1000, self.sign - 3])
        return self.reset()[0], reward, False, False, {}

    def render(self):
        return np.full((8, 8, 3), self.level - 900, np.uint8)


def echo(action_space):
    return gym.wrappers.TimeLimit(Echo(action_space), 5)


BOUNDED = spaces.Box(10, 30)
QUICK = {"gamma": 0.5, "eval_frequency": 2048, "random_seed": 0, "loggers": []}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ppo")
    with rl.PPO(echo(BOUNDED), folder, **QUICK) as agent:
        return agent.train(10_000), folder


def test_bounded_actions_are_learnt_and_the_best_policy_is_stored(trained):
    agent, folder = trained
    policy = rl.load_policy(folder)
    assert policy.mean_return == max(value for _, value in agent.history.get("eval", "return"))
    returns = policy.evaluate(echo(BOUNDED), 50, seed=1)
    assert len(returns) == 50 and returns.mean() > -8  # the middle action scores -25
    np.testing.assert_allclose(returns, agent.policy.evaluate(echo(BOUNDED), 50, seed=1))
    assert policy({"level": [1e6], "sign": 5}) in BOUNDED


def test_the_model_to_export_takes_flattened_observations(trained):
    model, signature = checkpoints.load_model(trained[1] / "policy.pkl.gz")
    seen = {"level": np.float32([950]), "sign": 6}
    flat = np.float32([spaces.flatten(Echo.observation_space, seen)])
    assert signature.shape == flat.shape
    for layer in (model, trained[0].policy.model):
        np.testing.assert_allclose(layer(flat)[0], trained[0].policy(seen), rtol=1e-5)


def test_a_run_resumes_stops_at_its_target_and_refuses_another_environment(trained, tmp_path):
    folder = shutil.copytree(trained[1], tmp_path / "run")
    with pytest.raises(ValueError, match="another action space"):
        rl.PPO(echo(spaces.Box(10, 40)), folder, **QUICK)
    with rl.PPO(echo(BOUNDED), folder, **QUICK) as agent:
        assert agent.steps == 10_240
        assert agent.policy.mean_return == trained[0].policy.mean_return
        steps = agent.train(100_000, target_return=-8).steps
        assert steps < 20_000 and "target" in agent.stop_reason
        assert agent.train(100_000, target_return=-8).steps == steps


def test_an_episode_is_recorded(trained, tmp_path):
    total = trained[0].policy.record(echo(BOUNDED), tmp_path / "a.gif", seed=3)
    with Image.open(tmp_path / "a.gif") as gif:
        assert gif.n_frames == 6
    np.testing.assert_allclose(total, trained[0].policy.evaluate(echo(BOUNDED), 1, 3), rtol=1e-5)


@pytest.mark.parametrize(
    ("seen", "message"),
    [
        ({"level": [950.0]}, "must hold sign"),
        ({"level": [950.0], "sign": 7}, "from 5 to 6"),
        ({"level": [1.0, 2.0], "sign": 5}, "shape"),
        ({"level": [np.nan], "sign": 5}, "not finite"),
    ],
)
def test_a_wrong_observation_is_refused(trained, seen, message):
    with pytest.raises(ValueError, match=message):
        trained[0].policy(seen)


def test_unequal_choices_are_learnt_by_a_body_of_your_own(tmp_path):
    def body():
        return [tl.Dense(32), tl.Fn("Own", lambda x: jax.nn.tanh(x))]

    env = echo(spaces.MultiDiscrete([2, 3], start=[0, 1]))
    with rl.PPO(env, tmp_path, body=body, learning_rate=0.01, **QUICK) as agent:
        agent.train(6000)
    with pytest.raises(ValueError, match="body="):
        rl.load_policy(tmp_path)
    policy = rl.load_policy(tmp_path, body)
    assert policy.evaluate(env, seed=0).mean() > 4.7e4
    with pytest.raises(ValueError, match="action space"):
        policy.evaluate(echo(BOUNDED))


def test_a_file_named_like_the_policy_is_not_written_over(tmp_path):
    (tmp_path / "policy.pkl.gz").write_text("mine")
    with pytest.raises(FileExistsError, match=r"policy\.pkl\.gz"):
        rl.PPO(echo(BOUNDED), tmp_path)


@pytest.mark.slow
def test_training_goes_on_after_the_environment_has_raised():
    faults = []

    def reward(value):
        if faults:
            raise faults.pop()
        return value

    with rl.PPO(lambda: gym.wrappers.TransformReward(echo(BOUNDED), reward), **QUICK) as agent:
        agent.train(1024)
        faults.append(RuntimeError("broken"))
        with pytest.raises(RuntimeError, match="broken"):
            agent.train(2048)
        assert agent.steps == 1024
        assert agent.train(2048).steps == 2048


def test_spaces_that_no_network_serves_are_refused_by_name():
    with pytest.raises(ValueError, match=r"action space Tuple\(Discrete"):
        rl.PPO(echo(spaces.Tuple([spaces.Discrete(2)])))
    env = Echo(BOUNDED)
    env.observation_space = spaces.Dict(note=spaces.Text(4))
    with pytest.raises(ValueError, match="observation space Text"):
        rl.PPO(env)


def test_features_are_those_of_gymnasium():
    env = Echo(BOUNDED)
    inner = spaces.Tuple([spaces.MultiDiscrete([2, 4], start=[1, -1]), spaces.MultiBinary(3)])
    env.observation_space = spaces.Dict(b=inner, a=spaces.Box(-1, 1, (2, 2)))
    envs = Maker(env).vector(20)
    envs.observation_space.seed(0)
    batch = envs.observation_space.sample()
    singles = gym.vector.utils.iterate(envs.observation_space, batch)
    expected = [spaces.flatten(env.observation_space, seen) for seen in singles]
    np.testing.assert_array_equal(Spaces.of(envs).features(batch), expected)


def test_only_finite_bounds_scale_an_action():
    low, high = np.float32([2, -np.inf, 0]), np.float32([6, np.inf, np.inf])
    actions = in_range(np.array([[0.5, 7, 7], [-3, -7, -7]]), low, high)
    np.testing.assert_array_equal(actions, [[5, 7, 7], [2, -7, 0]])


@pytest.mark.parametrize("seed", range(5))
def test_advantages_are_discounted_sums_of_errors(seed):
    rng = np.random.default_rng(seed)
    values, rewards = rng.normal(size=(31, 1)), rng.normal(size=(30, 1))
    terminated, truncated = rng.random((2, 30, 1)) < 0.15
    counts = np.ones((30, 1), bool)
    rollout = _rollouts.Rollout(None, None, None, values, rewards, terminated, truncated, counts)
    expected = np.zeros((30, 1))
    for start in range(30):
        for t in range(start, 30):
            future = 0 if terminated[t] else 0.9 * values[t + 1]
            expected[start] += (0.9 * 0.8) ** (t - start) * (rewards[t] + future - values[t])
            if terminated[t] or truncated[t]:
                break
    np.testing.assert_allclose(_rollouts.advantages(rollout, 0.9, 0.8), expected)


def test_a_truncated_episode_is_valued_at_its_last_observation():
    class Count(gym.Env):
        observation_space, action_space = spaces.Box(0, 9), spaces.Discrete(1)

        def reset(self, seed=None, options=None):
            self.n = 0
            return np.float32([0]), {}

        def step(self, action):
            self.n += 1
            return np.float32([self.n]), 1.0, False, self.n == 2, {}

    envs = Maker(Count).vector(1)
    collector = _rollouts.Collector(envs, Spaces.of(envs), 0, returns := [])
    rollout = collector.rollout(lambda seen: np.hstack([seen, 10 * seen]), 4)
    np.testing.assert_array_equal(_rollouts.advantages(rollout, 1, 1)[:, 0], [22, 11, 0, 11])
    assert returns == [2]


def test_standardize_has_the_moments_of_all_that_it_saw():
    batches = np.random.default_rng(0).normal([[[5, 0]], [[50, 1]], [[-7, 2]]], 3, (3, 16, 2))
    layer = rl.Standardize(np.array([True, False]))
    layer.init(shapes.signature(np.float32(batches[0])))
    for batch in np.float32(batches):
        layer(batch, mode="train")
    seen = np.float32(batches).reshape(-1, 2)
    expected = np.column_stack([(seen[:, 0] - seen[:, 0].mean()) / seen[:, 0].std(), seen[:, 1]])
    np.testing.assert_allclose(layer(seen, mode="eval"), expected, atol=1e-5)
