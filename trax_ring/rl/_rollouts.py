"""Playing in Gymnasium's vector environments, and making PPO's batches of what was played."""

import dataclasses
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from trax_ring.data.source import Source
from trax_ring.rl._spaces import Spaces, in_range
from trax_ring.shapes import ShapeDtype
from trax_ring.support.seeding import OwnGenerators
from trax_ring.support.types import Fields

Network = Callable[[np.ndarray], np.ndarray]
"""From observations' features to the actor's outputs, with the value as a last column."""

_LONGEST_EPISODE = 100_000


class Rollout(NamedTuple):
    """T steps of N environments, each array `[T, N, ...]`."""

    features: np.ndarray
    outputs: np.ndarray
    points: np.ndarray
    values: np.ndarray
    """`[T + 1, N]`, with those of the observations that the last step led to."""
    rewards: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    counts: np.ndarray
    """False for the step after an episode's end, which only resets the environment."""


@dataclasses.dataclass
class Rollouts(Source):
    """Plays one rollout for each batch, with the weights that the run has at that time.

    A batch is `features, returns, outputs, points, advantages, loss weights, orders`, with a row
    for each step of each environment. `orders` has a permutation of the rows for each epoch.

    Attributes:
      present: Gives the run's step and its network.
      returns: Those of the episodes that have ended. The caller may clear it.
    """

    envs: Any
    spaces: Spaces
    present: Callable[[], tuple[int, Network]]
    n_steps: int
    n_epochs: int
    gamma: float
    gae_lambda: float
    is_endless = True

    def __post_init__(self) -> None:
        self.returns: list[float] = []
        self.n_rows = self.envs.num_envs * self.n_steps
        spaces = self.spaces
        outputs, points = (spaces.distribution.n_inputs,), spaces.actions.low.shape
        shapes = spaces.feature_shape, (), outputs, points, (), ()
        fields = [ShapeDtype((self.n_rows, *shape), np.float32) for shape in shapes]
        self.signature = *fields, ShapeDtype((self.n_rows, self.n_epochs), np.int32)

    def batches(self, seed: int, start: int) -> Iterator[Fields]:
        """Begins with new episodes, since an environment cannot be put back to a position."""
        collector = None
        while True:
            step, network = self.present()
            rng = np.random.default_rng([seed, step])
            first_seed = int(rng.integers(2**30))
            with OwnGenerators(seed, step):  # for environments that draw from `np.random`
                collector = collector or Collector(self.envs, self.spaces, first_seed, self.returns)
                rollout = collector.rollout(network, self.n_steps)
            yield self._batch(rollout, rng)

    def _batch(self, rollout: Rollout, rng: np.random.Generator) -> Fields:
        gains = advantages(rollout, self.gamma, self.gae_lambda)
        returns, counted = gains + rollout.values[:-1], gains[rollout.counts]
        gains = (gains - counted.mean()) / (counted.std() or 1)
        fields = rollout.features, returns, rollout.outputs, rollout.points, gains, rollout.counts
        rows = [field.reshape(self.n_rows, *field.shape[2:]).astype(np.float32) for field in fields]
        orders = [rng.permutation(self.n_rows) for _ in range(self.n_epochs)]
        return *rows, np.stack(orders, axis=1, dtype=np.int32)


class Collector:
    """Plays rollouts, carrying unfinished episodes over from one to the next.

    It appends the return of each episode that ends to `returns`.
    """

    def __init__(self, envs: Any, spaces: Spaces, seed: int, returns: list[float]) -> None:
        self._envs, self._spaces, self._returns = envs, spaces, returns
        self._rng = np.random.default_rng(seed)
        self._features = spaces.features(envs.reset(seed=seed)[0])
        self._has_ended = np.zeros(envs.num_envs, bool)
        self._totals = np.zeros(envs.num_envs)

    def rollout(self, network: Network, n_steps: int) -> Rollout:
        distribution, space = self._spaces.distribution, self._spaces.actions
        steps = []
        for _ in range(n_steps):
            both = network(self._features)
            outputs, values = both[:, :-1], both[:, -1]
            points = distribution.sample(outputs, rng=self._rng)
            actions = in_range(points, space.low, space.high).astype(space.low.dtype)
            seen, rewards, *endings = _step(self._envs, actions)
            counts = ~self._has_ended
            steps.append((self._features, outputs, points, values, rewards, *endings, counts))
            self._features, self._has_ended = self._spaces.features(seen), endings[0] | endings[1]
            self._totals += rewards
            self._returns.extend(self._totals[self._has_ended].tolist())
            self._totals[self._has_ended] = 0
        played = Rollout(*map(np.array, zip(*steps, strict=True)))
        return played._replace(values=np.vstack([played.values, network(self._features)[:, -1]]))


def advantages(rollout: Rollout, gamma: float, gae_lambda: float) -> np.ndarray:
    """Generalised advantage estimates `[T, N]` (Schulman et al., arXiv:1506.02438).

    After a termination nothing follows. After a truncation, the last observation's value does.
    """
    values = rollout.values
    errors = rollout.rewards + gamma * values[1:] * ~rollout.terminated - values[:-1]
    decays = gamma * gae_lambda * ~(rollout.terminated | rollout.truncated)
    for t in reversed(range(len(errors) - 1)):
        errors[t] += decays[t] * errors[t + 1]
    return errors * rollout.counts


def episode_returns(
    envs: Any, act: Callable[[Any], np.ndarray], n_episodes: int, seed: int | None
) -> np.ndarray:
    """The returns of new episodes. Each copy plays a fixed share, or short ones would crowd in."""
    left = np.bincount(np.arange(n_episodes) % envs.num_envs, minlength=envs.num_envs)
    totals, lengths, returns = np.zeros(envs.num_envs), np.zeros(envs.num_envs, int), []
    seen, _ = envs.reset(seed=seed)
    while left.any():
        seen, rewards, terminated, truncated = _step(envs, act(seen))
        totals, lengths, has_ended = totals + rewards, lengths + 1, terminated | truncated
        is_scored = has_ended & (left > 0)
        returns += totals[is_scored].tolist()
        left -= is_scored
        totals[has_ended] = lengths[has_ended] = 0
        if lengths.max() > _LONGEST_EPISODE:
            raise ValueError(
                f"An episode has not ended after {_LONGEST_EPISODE:,} steps. Wrap the environment "
                "in gymnasium.wrappers.TimeLimit."
            )
    return np.array(returns)


def _step(envs: Any, actions: np.ndarray) -> tuple[Any, np.ndarray, np.ndarray, np.ndarray]:
    seen, rewards, terminated, truncated, _ = envs.step(actions)
    if not np.isfinite(rewards).all():
        raise ValueError(f"The environment gave a reward that is not finite: {rewards}.")
    return seen, np.array(rewards, float), np.array(terminated, bool), np.array(truncated, bool)
