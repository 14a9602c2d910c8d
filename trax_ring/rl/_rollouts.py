"""Playing in Gymnasium's vector environments, and estimating advantages."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from trax_ring.rl._spaces import Spaces, in_range, within_bounds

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


class Collector:
    """Plays rollouts, carrying unfinished episodes over from one to the next.

    Attributes:
      returns: Those of the episodes that have ended. The caller may clear it.
    """

    def __init__(self, envs: Any, spaces: Spaces, seed: int) -> None:
        self.returns: list[float] = []
        self._envs, self._spaces = envs, spaces
        self._rng = np.random.default_rng(seed)
        self._features = spaces.features(envs.reset(seed=seed)[0])
        self._has_ended = np.zeros(envs.num_envs, bool)
        self._totals = np.zeros(envs.num_envs)

    def rollout(self, network: Callable[[np.ndarray], np.ndarray], n_steps: int) -> Rollout:
        """`network` gives the actor's outputs, with the value as a last column."""
        distribution, space = self._spaces.distribution, self._spaces.actions
        steps = []
        for _ in range(n_steps):
            both = network(self._features)
            outputs, values = both[:, :-1], both[:, -1]
            points = distribution.sample(outputs, rng=self._rng)
            actions = within_bounds(in_range(points, space.low, space.high), space)
            seen, rewards, *endings = _step(self._envs, actions)
            counts = ~self._has_ended
            steps.append((self._features, outputs, points, values, rewards, *endings, counts))
            self._features, self._has_ended = self._spaces.features(seen), endings[0] | endings[1]
            self._totals += rewards
            self.returns += self._totals[self._has_ended].tolist()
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
