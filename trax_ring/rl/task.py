"""`RLTask`: an environment, and the trajectories played in it."""

import collections
import functools
import itertools
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import gin
import numpy as np

from trax_ring.rl import _environments, _files, _playing, _replay, _trajectory
from trax_ring.rl._playing import PolicyFn, play
from trax_ring.rl._trajectory import Converter, EnvInfo, TimeStepBatch, TimeStepNp, Trajectory
from trax_ring.storage.files import PathLike
from trax_ring.support.checks import check_counts, check_unset
from trax_ring.support.config import configurable

__all__ = ["EnvInfo", "RLTask", "TimeStepBatch", "TimeStepNp", "Trajectory", "play"]

Preprocessor = Callable[[Iterator[Trajectory]], Iterator[Trajectory]]


@configurable
class RLTask:
    """Plays policies in an environment, keeps the trajectories by epoch and serves them in batches.

    Args:
      env: A Gymnasium environment or its name, or an object with the older interface of Gym.
      initial_trajectories: How many random episodes to play as epoch 0. Or a list of
        trajectories, a dict of such lists by epoch, or the folder of an earlier run.
      gamma: The discount of returns.
      dm_suite: Must be false.
      random_starts: Must keep its default; in Trax it goes with `dm_suite`.
      max_steps: Cuts trajectories at this many steps. The next one carries on the episode.
      time_limit: Ends episodes after this many steps; by default `max_steps`.
      timestep_to_np: Converts each `TimeStepBatch` of one step before it is put into arrays.
      num_stacked_frames: Likewise. Wrap the environment in Gymnasium's `FrameStackObservation`.
      n_replay_epochs: How many epochs are kept besides the newest.
      random_seed: Seeds the environment and the drawing of slices.

    Attributes:
      trajectories: A list of trajectories for each epoch that is kept.
    """

    def __init__(
        self,
        env: Any = gin.REQUIRED,
        initial_trajectories: Any = 1,
        gamma: float = 0.99,
        dm_suite: bool = False,
        random_starts: bool = True,
        max_steps: int | None = None,
        time_limit: int | None = None,
        timestep_to_np: Converter | None = None,
        num_stacked_frames: int = 1,
        n_replay_epochs: int = 1,
        random_seed: int | None = None,
    ) -> None:
        _playing.refuse_dm_suite(dm_suite)
        check_unset(
            RLTask,
            "here: that is the work of Gymnasium's AtariPreprocessing and FrameStackObservation",
            random_starts=random_starts,
            num_stacked_frames=num_stacked_frames,
        )
        check_counts(max_steps=max_steps, time_limit=time_limit)
        check_counts(0, n_replay_epochs=n_replay_epochs)
        if not 0 <= gamma <= 1:
            raise ValueError(f"gamma must be from 0 to 1; got {gamma}.")
        if hasattr(env, "num_envs"):
            raise ValueError("RLTask plays a single environment. For a vector of them, use rl.PPO.")
        is_named = isinstance(env, str)
        self.env = _environments.named(env) if is_named else env
        self.env_name = env if is_named else type(env).__name__
        self.action_space = self.env.action_space
        self.observation_space = self.env.observation_space
        self.gamma = gamma
        self.max_steps = max_steps
        self.timestep_to_np = timestep_to_np
        self.trajectories: dict[int, list[Trajectory]] = collections.defaultdict(list)
        self._time_limit = max_steps if time_limit is None else time_limit
        self._n_replay_epochs = n_replay_epochs
        self._player = _playing.Player(self.env)
        self._evaluator = _playing.Player(_environments.named(env)) if is_named else self._player
        self._n_trajectories = self._n_observations = 0
        self._saved: dict[Path, _replay.Epochs] = {}  # what the last file written or read holds
        self._rng = np.random.default_rng(np.random.randint(2**31))
        if random_seed is not None:
            self.seed(random_seed)
        self._start_with(initial_trajectories)

    def seed(self, seed: int) -> None:
        """Seeds the next episode, random actions and the drawing of slices."""
        self._rng = np.random.default_rng(seed)
        for_evaluation, for_training, for_actions = self._rng.integers(2**31, size=3).tolist()
        self._evaluator.next_seed = for_evaluation
        self._player.next_seed = for_training
        if hasattr(self.action_space, "seed"):
            self.action_space.seed(for_actions)

    def set_n_replay_epochs(self, n_replay_epochs: int) -> None:
        """Sets how many epochs are kept besides the newest."""
        self._n_replay_epochs = n_replay_epochs

    def play(
        self, policy: PolicyFn, max_steps: int | None = None, only_eval: bool = False
    ) -> Trajectory:
        """Plays one trajectory with `policy(trajectory) -> (action, dist_inputs)`; keeps nothing.

        With `only_eval` it is an episode of its own, which `time_limit` does not bound.
        """
        max_steps = self.max_steps if max_steps is None else max_steps
        if only_eval:
            self._evaluator.abandon_episode()
            trajectory = self._evaluator.play(policy, max_steps, None)
            self._evaluator.abandon_episode()
        else:
            trajectory = self._player.play(policy, max_steps, self._time_limit)
        trajectory.calculate_returns(self.gamma)
        return trajectory

    def collect_trajectories(
        self,
        policy: PolicyFn,
        n_trajectories: int | None = None,
        n_interactions: int | None = None,
        only_eval: bool = False,
        max_steps: int | None = None,
        epoch_id: int = 1,
    ) -> float:
        """Plays `n_trajectories`, or `n_interactions` steps, and returns the mean total return.

        Unless `only_eval`, they are added to epoch `epoch_id` and the oldest epochs are forgotten.
        """
        max_steps = max_steps or self.max_steps
        if n_trajectories and n_interactions:
            raise ValueError("Give n_trajectories or n_interactions, not both.")
        if n_trajectories:
            played = [self.play(policy, max_steps, only_eval) for _ in range(n_trajectories)]
        elif n_interactions:
            played = []
            while n_interactions > 0:
                limit = _playing.least(n_interactions, max_steps)
                played.append(self.play(policy, limit, only_eval))
                n_interactions -= len(played[-1]) - 1
        else:
            raise ValueError("Say how much to collect: give n_trajectories or n_interactions.")
        if not only_eval:
            self.trajectories[epoch_id].extend(played)
            self._n_trajectories += len(played)
            self._n_observations += sum(map(len, played))
            for epoch in [e for e in self.trajectories if e < epoch_id - self._n_replay_epochs]:
                del self.trajectories[epoch]
        return float(np.mean([trajectory.total_return for trajectory in played]))

    def n_trajectories(self, epochs: Sequence[int] | None = None) -> int:
        """How many trajectories were ever collected, or how many `epochs` hold now."""
        if epochs is None:
            return self._n_trajectories
        return sum(map(len, _replay.select(self.trajectories, epochs)))

    def n_interactions(self, epochs: Sequence[int] | None = None) -> int:
        """How many steps those trajectories have."""
        if epochs is None:
            return self._n_observations - self._n_trajectories
        groups = _replay.select(self.trajectories, epochs)
        return sum(len(trajectory) - 1 for group in groups for trajectory in group)

    def trajectory_batch_stream(
        self,
        batch_size: int,
        epochs: Sequence[int] | None = None,
        max_slice_length: int | None = None,
        min_slice_length: int | None = None,
        margin: int = 0,
        sample_trajectories_uniformly: bool = False,
        trajectory_stream_preprocessing_fn: Preprocessor | None = None,
        *,
        include_final_state: bool = False,
    ) -> Iterator[TimeStepBatch]:
        """Endless batches `[batch_size, T, ...]` of random slices of what the task holds by then.

        Args:
          batch_size: The slices per batch.
          epochs: Where to draw from; by default all. Negative ones count from the newest.
          max_slice_length: The steps per slice; by default whole trajectories. If the slices of a
            batch differ in length, zeros pad them to a power of two.
          min_slice_length: Shorter slices are padded likewise.
          margin: How far past the last step a slice may reach; see `Trajectory.to_np`.
          sample_trajectories_uniformly: Whether an epoch's trajectories are equally likely,
            rather than its slices.
          trajectory_stream_preprocessing_fn: Filters or changes the trajectories before slicing.
          include_final_state: Trax 1.3's way to add one to `margin`.
        """
        check_counts(batch_size=batch_size)
        slices = self._draw_slices(
            epochs,
            max_slice_length,
            sample_trajectories_uniformly,
            margin + include_final_state,
            trajectory_stream_preprocessing_fn,
        )
        for chosen in zip(*[slices] * batch_size, strict=False):
            yield _replay.stack_slices(chosen, min_slice_length)

    def trajectory_slice_stream(
        self,
        epochs: Sequence[int] | None = None,
        max_slice_length: int | None = None,
        sample_trajectories_uniformly: bool = False,
        margin: int = 0,
        trajectory_stream_preprocessing_fn: Preprocessor | None = None,
    ) -> Iterator[TimeStepBatch]:
        """The single slices `[T, ...]` that `trajectory_batch_stream` stacks."""
        slices = self._draw_slices(
            epochs,
            max_slice_length,
            sample_trajectories_uniformly,
            margin,
            trajectory_stream_preprocessing_fn,
        )
        return itertools.starmap(_trajectory.cut, slices)

    def save_to_file(self, file_name: PathLike) -> None:
        """Writes an index to `file_name` and a file per epoch beside it, for the epochs kept."""
        saved = self._saved.get(Path(file_name), {})
        kept = {epoch: list(trajectories) for epoch, trajectories in self.trajectories.items()}
        for epoch, trajectories in kept.items():
            path = _files.epoch_path(file_name, epoch)
            if saved.get(epoch) != trajectories or not path.exists():
                _files.write(path, trajectories=list(map(_trajectory.to_stored, trajectories)))
        _files.write(
            file_name,
            all_epochs=list(kept),
            max_steps=self.max_steps,
            gamma=self.gamma,
            n_trajectories=self._n_trajectories,
            n_interactions=self._n_observations,  # Trax's name for this count
        )
        for epoch in saved.keys() - kept.keys():
            _files.epoch_path(file_name, epoch).unlink(missing_ok=True)
        self._saved = {Path(file_name): kept}

    def init_from_file(self, file_name: PathLike) -> None:
        """Takes the trajectories, counts, `max_steps` and `gamma` that `save_to_file` wrote."""
        index = _files.read(file_name)
        loaded = {epoch: _read_epoch(file_name, epoch) for epoch in index["all_epochs"]}
        self.trajectories.clear()
        self.trajectories.update(loaded)
        self.max_steps, self.gamma = index["max_steps"], index["gamma"]
        self._n_trajectories = index["n_trajectories"]
        self._n_observations = index["n_interactions"]
        self._saved = {Path(file_name): {epoch: list(group) for epoch, group in loaded.items()}}

    def load_initial_trajectories_from_path(
        self,
        initial_trajectories_path: PathLike,
        dictionary_file: str = "trajectories.pkl",
        start_epoch_to_load: int = 0,
    ) -> list[Trajectory]:
        """The trajectories in the folder of an earlier run, from `start_epoch_to_load` on."""
        index = Path(initial_trajectories_path) / dictionary_file
        epochs = [e for e in _files.read(index)["all_epochs"] if e >= start_epoch_to_load]
        return [trajectory for epoch in epochs for trajectory in _read_epoch(index, epoch)]

    def _start_with(self, initial: Any) -> None:
        if isinstance(initial, int):
            check_counts(0, initial_trajectories=initial)
            initial = [
                self.play(lambda _: (self.action_space.sample(), None)) for _ in range(initial)
            ]
            self._player.abandon_episode()
        elif isinstance(initial, str | os.PathLike):
            initial = self.load_initial_trajectories_from_path(initial)
            for trajectory in initial:  # that run may have had another gamma
                trajectory.calculate_returns(self.gamma)
        by_epoch = initial if isinstance(initial, Mapping) else {0: initial}
        self.trajectories.update({epoch: list(group) for epoch, group in by_epoch.items() if group})
        for trajectory in itertools.chain(*self.trajectories.values()):
            steps = trajectory.timesteps
            if all(step.return_ is None and step.reward is not None for step in steps):
                trajectory.calculate_returns(self.gamma)

    def _draw_slices(
        self,
        epochs: Sequence[int] | None,
        max_slice_length: int | None,
        uniformly: bool,
        margin: int,
        preprocess: Preprocessor | None,
    ) -> Iterator[tuple[TimeStepBatch, slice]]:
        check_counts(max_slice_length=max_slice_length)
        check_counts(0, margin=margin)
        count = functools.partial(
            _replay.n_slices, max_slice_length=max_slice_length, margin=margin
        )
        # `_rng` is looked up at each draw, because `seed` replaces it.
        drawn = _replay.draw_trajectories(
            self.trajectories, epochs, count, uniformly, lambda: self._rng.random()
        )
        for trajectory in drawn if preprocess is None else preprocess(drawn):
            start = int(self._rng.random() * count(trajectory))
            end = len(trajectory) - 1 + margin
            stop = end if max_slice_length is None else min(end, start + max_slice_length)
            yield trajectory.to_np(margin, self.timestep_to_np), slice(start, stop)


def _read_epoch(index_path: PathLike, epoch: int) -> list[Trajectory]:
    stored = _files.read(_files.epoch_path(index_path, epoch))["trajectories"]
    return list(map(_trajectory.from_stored, stored))
