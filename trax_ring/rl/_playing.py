"""Playing in an environment, with Gymnasium's interface or the older one of Gym."""

import copy
import inspect
import itertools
from collections.abc import Callable
from typing import Any

from trax_ring.rl._spaces import within_bounds
from trax_ring.rl._trajectory import EnvInfo, Trajectory

PolicyFn = Callable[[Trajectory], tuple[Any, Any]]

_NO_ATARI = "dm_suite is not supported. Pass an environment with Gymnasium's Atari wrappers."


def refuse_dm_suite(dm_suite: bool) -> None:
    """Raises ValueError if Trax's interface to DeepMind's environments is asked for."""
    if dm_suite:
        raise ValueError(_NO_ATARI)


def play(
    env: Any,
    policy: PolicyFn,
    dm_suite: bool = False,
    max_steps: int | None = None,
    last_observation: Any = None,
) -> Trajectory:
    """Follows `policy(trajectory) -> (action, dist_inputs)` until the episode ends or is truncated.

    It stops sooner after `max_steps`. With `last_observation` it carries on from there instead of
    resetting `env`. An action outside a `Box` is clipped for `env`, and recorded as it was drawn.
    """
    refuse_dm_suite(dm_suite)
    # Copied, because some environments write each observation into the same array.
    start = _reset(env) if last_observation is None else last_observation
    trajectory = Trajectory(copy.deepcopy(start))
    space = getattr(env, "action_space", None)
    for _ in itertools.count() if max_steps is None else range(max_steps):
        action, dist_inputs = policy(trajectory)
        taken = within_bounds(action, space) if hasattr(space, "low") else action
        observation, reward, *endings, info = env.step(taken)
        trajectory.extend(
            copy.deepcopy(observation),
            action=action,
            dist_inputs=dist_inputs,
            reward=reward,
            done=any(endings),
            env_info=EnvInfo(*((info or {}).get(name, 1) for name in EnvInfo._fields)),
        )
        if any(endings):
            break
    return trajectory


class Player:
    """Plays in one environment, carrying an unfinished episode over from one call to the next."""

    def __init__(self, env: Any) -> None:
        self.env = env
        self.next_seed: int | None = None
        self._observation: Any = None
        self._n_steps = 0

    def abandon_episode(self) -> None:
        """Has the next call start a new episode."""
        self._observation, self._n_steps = None, 0

    def play(self, policy: PolicyFn, max_steps: int | None, time_limit: int | None) -> Trajectory:
        """Plays at most `max_steps` more steps of an episode that ends after `time_limit`."""
        if self._observation is None:
            self._observation, self.next_seed = _reset(self.env, self.next_seed), None
        left = None if time_limit is None else time_limit - self._n_steps
        start, n_steps = self._observation, self._n_steps
        self.abandon_episode()  # stays so if the policy or the environment raises
        trajectory = play(self.env, policy, False, least(max_steps, left), start)
        if len(trajectory) - 1 == left:
            trajectory.done = True
        if not trajectory.done:
            self._observation = trajectory.last_observation
            self._n_steps = n_steps + len(trajectory) - 1
        return trajectory


def least(*limits: int | None) -> int | None:
    """The smallest of some limits, where None means no limit."""
    return min((limit for limit in limits if limit is not None), default=None)


def _reset(env: Any, seed: int | None = None) -> Any:
    if seed is not None and "seed" in inspect.signature(env.reset).parameters:
        result = env.reset(seed=seed)
    else:
        if seed is not None and hasattr(env, "seed"):
            env.seed(seed)
        result = env.reset()
    has_info = isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)
    return result[0] if has_info else result
