"""`Agent`: the alternation of playing and learning, which can stop and resume."""

import contextlib
import functools
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trax_ring.rl import _files
from trax_ring.rl._environments import name_of
from trax_ring.rl._trajectory import Converter, Trajectory
from trax_ring.rl.task import RLTask
from trax_ring.storage import run_folder
from trax_ring.storage.files import PathLike
from trax_ring.support.checks import check_counts, check_unset
from trax_ring.support.seeding import OwnGenerators
from trax_ring.train import loggers
from trax_ring.train.stopping import Stoppable

_STATE_FILES = "rl.pkl", "policy/model.pkl.gz"
_OUTPUT_FILES = "trajectories.pkl", *loggers.JsonLines().output_files


class _EpochLines(loggers.Terminal):
    """One line an epoch, apart from the network's lines for its steps."""

    def log(self, step: int, mode: str, metrics: Mapping[str, float]) -> None:
        figures = ", ".join(f"{name} {value:.1f}" for name, value in metrics.items())
        self.message(f"Epoch {step:4d}: {figures}")


class _Stopped(Exception):
    """Breaks off an epoch's play."""


class Agent(Stoppable):
    """Plays and learns in epochs. A subclass supplies `policy` and `train_epoch`.

    Args:
      task: The environment and its replay buffer.
      n_trajectories_per_epoch: How many trajectories to collect in each epoch,
      n_interactions_per_epoch: Or else how many steps.
      n_eval_episodes: Further episodes in each epoch that are only scored.
      eval_steps: Their limits on length, each tried in turn; by default `task.max_steps`.
      eval_temperatures: Their temperatures, each tried in turn. Collecting always uses 1.
      only_eval: Whether to score the collected trajectories without keeping them.
      output_dir: Where to save after each epoch. A run that is found there is resumed.
      timestep_to_np: Replaces that of `task`.
      random_seed: Makes the run repeatable. If episodes end within their epoch, a resumed run
        then equals an unbroken one.
      force: Write over files in `output_dir` that are named like a run's reports.

    Attributes:
      current_epoch: How many epochs are complete.
      avg_returns: The mean total return of each epoch's collected trajectories.
      eval_returns: The same for the scored episodes, as `eval_returns[temperature][max_steps]`.
      stop_reason: Why the last `run` ended early, if it did.
      failed: Whether it went wrong, as with a NaN.
    """

    def __init__(
        self,
        task: RLTask,
        n_trajectories_per_epoch: int | None = None,
        n_interactions_per_epoch: int | None = None,
        n_eval_episodes: int = 0,
        eval_steps: Sequence[int] | None = None,
        eval_temperatures: Sequence[float] = (0.0,),
        only_eval: bool = False,
        output_dir: PathLike | None = None,
        timestep_to_np: Converter | None = None,
        random_seed: int | None = None,
        force: bool = False,
    ) -> None:
        if n_trajectories_per_epoch and n_interactions_per_epoch:
            raise ValueError("Give n_trajectories_per_epoch or n_interactions_per_epoch, not both.")
        check_counts(0, n_eval_episodes=n_eval_episodes)
        if not n_eval_episodes:
            unused = {"eval_steps": eval_steps, "eval_temperatures": tuple(eval_temperatures)}
            check_unset(Agent, "without n_eval_episodes", **unused)
        self.task = task
        self._owes_training = False
        self._n_updates = 0  # of the epochs whose training is complete
        if timestep_to_np is not None:
            task.timestep_to_np = timestep_to_np
        self.current_epoch = 0
        self.avg_returns: list[float] = []
        self.eval_returns: dict[float, dict[int | None, list[float]]] = {}
        self._amount = n_trajectories_per_epoch, n_interactions_per_epoch
        self._n_eval_episodes = n_eval_episodes
        self._eval_temperatures = list(map(float, eval_temperatures)) if n_eval_episodes else []
        self._eval_steps: Sequence[int | None] = eval_steps or [task.max_steps]
        self._only_eval = only_eval
        self._output_dir = None if output_dir is None else Path(output_dir).expanduser()
        self._random_seed, self._force = random_seed, force
        self._rng = np.random.default_rng(
            np.random.randint(2**31) if random_seed is None else random_seed
        )
        if self._output_dir:
            run_folder.reserve(self._output_dir, _STATE_FILES, _OUTPUT_FILES, force)
        self.init_from_file()

    def policy(self, trajectory: Trajectory, temperature: float = 1.0) -> tuple[Any, Any]:
        """Returns the next action, and the distribution inputs that it was drawn with."""
        raise NotImplementedError(f"{type(self).__name__} must define policy().")

    def train_epoch(self) -> None:
        """Learns from the trajectories that `task` now holds."""
        raise NotImplementedError(f"{type(self).__name__} must define train_epoch().")

    def run(
        self,
        n_epochs: int = 1,
        n_epochs_is_total_epochs: bool = False,
        target_return: float | None = None,
    ) -> None:
        """Runs `n_epochs` more epochs, or up to that total: collect, evaluate, train and save.

        It stops early once the newest of `avg_returns` has reached `target_return`. That epoch does
        not train, so that the policy which reached it is the one that is kept.

        A signal stops it with everything saved. Unless `n_epochs_is_total_epochs`, the caller may
        be in a loop, so the signal then takes its usual course.
        """
        check_counts(0, n_epochs=n_epochs)
        last = n_epochs if n_epochs_is_total_epochs else self.current_epoch + n_epochs
        with self.stoppable(), contextlib.ExitStack() as stack:
            stack.enter_context(contextlib.suppress(_Stopped))
            logs = self._epoch_loggers()
            for log in logs:
                log.open(self._output_dir, self.current_epoch)
                stack.callback(log.close)
            while not (self.stop_reason or self._has_reached(target_return)):
                epoch = self.current_epoch if self._owes_training else self.current_epoch + 1
                if epoch > last and not self._owes_training:
                    break
                with self._seeded(epoch):
                    if not self._owes_training:
                        self._report(self._play_epoch(epoch), logs)
                    self._train_and_save(target_return)
        if not n_epochs_is_total_epochs:
            self.raise_deferred_signal()

    def save_to_file(
        self, file_name: str = "rl.pkl", task_file_name: str = "trajectories.pkl"
    ) -> None:
        """Writes the epoch, the returns and the task's trajectories to `output_dir`, if any."""
        if self._output_dir is not None:
            self.task.save_to_file(self._output_dir / task_file_name)
            _files.write(
                self._output_dir / file_name,
                epoch=self.current_epoch,
                avg_returns=self.avg_returns,
                eval_returns=self.eval_returns,
                owes_training=self._owes_training,
                n_updates=self._n_updates,
                definition=self._definition(),
            )

    def init_from_file(
        self, file_name: str = "rl.pkl", task_file_name: str = "trajectories.pkl"
    ) -> None:
        """Reads what `save_to_file` wrote, if it is there."""
        if self._output_dir is None or not (self._output_dir / file_name).exists():
            return
        saved = _files.read_agent(self._output_dir / file_name, self._output_dir / task_file_name)
        stored = saved["definition"]
        for subject, fact in self._definition().items():
            if stored.get(subject, fact) != fact:
                raise ValueError(
                    f"{self._output_dir} has a run with another {subject}: it has "
                    f"{stored[subject]} where this one has {fact}. {run_folder.START_AFRESH}"
                )
        self._owes_training = saved["owes_training"]
        self._n_updates = saved["n_updates"]
        self.task.init_from_file(self._output_dir / task_file_name)
        self.current_epoch = saved["epoch"]
        self.avg_returns = saved["avg_returns"]
        self.eval_returns = saved["eval_returns"]
        # A run killed between its two files has trajectories of an epoch that will be run again.
        self.task.trajectories.pop(self.current_epoch + 1, None)

    def close(self) -> None:
        """Releases what the agent holds open."""

    def _has_reached(self, target: float | None) -> bool:
        return target is not None and any(value >= target for value in self.avg_returns[-1:])

    def _is_within_training(self) -> bool:
        """Whether the last `train_epoch` was stopped before its end."""
        return False

    def _definition(self) -> dict[str, str]:
        """What a resume must match."""
        task = self.task
        return {
            "agent": type(self).__name__,
            "environment": name_of(task.env),
            "shape of observations": str(getattr(task.observation_space, "shape", None)),
            "gamma": f"{task.gamma:g}",
            "max_steps": str(task.max_steps),
        }

    def _epoch_loggers(self) -> list[loggers.Logger]:
        if self._output_dir:
            self._output_dir.mkdir(parents=True, exist_ok=True)
        return [_EpochLines(), *(loggers.file_loggers() if self._output_dir else ())]

    def _report(self, returns: Mapping[str, float], logs: Sequence[loggers.Logger]) -> None:
        for log in logs:
            log.log(self.current_epoch, "train", returns)

    def _seeded(self, epoch: int) -> contextlib.AbstractContextManager[None]:
        """Seeds an epoch. In the block, that holds for users' draws from `np.random` too."""
        if self._random_seed is None:
            return contextlib.nullcontext()
        self._rng = np.random.default_rng([self._random_seed, epoch])
        self.task.seed(int(self._rng.integers(2**31)))
        return OwnGenerators(self._random_seed, epoch)

    def _train_and_save(self, target_return: float | None) -> None:
        try:
            if not (self.stop_reason or self._has_reached(target_return)):
                self.train_epoch()
                self._owes_training = self._is_within_training()
        finally:
            if not self.failed:  # or a resume would learn from the same trajectories
                self.save_to_file()

    def _act(self, trajectory: Trajectory, **options: float) -> tuple[Any, Any]:
        if self.stop_reason:
            raise _Stopped
        return self.policy(trajectory, **options)

    def _play_epoch(self, epoch: int) -> dict[str, float]:
        """Collects and evaluates as the next epoch, or none of it. Returns mean returns by name."""
        collect = self.task.collect_trajectories
        collected = collect(self._act, *self._amount, only_eval=self._only_eval, epoch_id=epoch)
        trials = list(itertools.product(self._eval_temperatures, self._eval_steps))
        try:
            scores = [
                collect(
                    functools.partial(self._act, temperature=temperature),
                    self._n_eval_episodes,
                    only_eval=True,
                    max_steps=max_steps,
                )
                for temperature, max_steps in trials
            ]
        except BaseException:
            self.task.trajectories.pop(epoch, None)
            raise
        self.current_epoch, self._owes_training = epoch, True
        self.avg_returns.append(collected)
        returns = {"mean return": collected}
        for (temperature, max_steps), score in zip(trials, scores, strict=True):
            self.eval_returns.setdefault(temperature, {}).setdefault(max_steps, []).append(score)
            limit = f" in {max_steps} steps" if max_steps else ""
            returns[f"return at temperature {temperature:g}{limit}"] = score
        return returns
