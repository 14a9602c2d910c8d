"""Agents whose policy is a network, and `train_rl`, the job that runs one."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import gin
import jax
import numpy as np

from trax_ring import fastmath, optimizers
from trax_ring import layers as tl
from trax_ring.data.source import Source
from trax_ring.rl import distributions
from trax_ring.rl._agent import Agent
from trax_ring.rl._trajectory import TimeStepBatch, Trajectory, last_observations
from trax_ring.rl.task import Preprocessor, RLTask
from trax_ring.storage.files import PathLike
from trax_ring.supervised.trainer_lib import Trainer, plan_keywords
from trax_ring.support.checks import check_counts, check_unset
from trax_ring.support.config import configurable, forcing
from trax_ring.support.copies import copied
from trax_ring.support.types import Fields, Tree
from trax_ring.train import Calendar, Evaluation, Plan, Run, Task, every, lr_schedules
from trax_ring.train.loggers import Logger, Terminal, file_loggers

__all__ = ["Agent", "PolicyAgent", "PolicyGradient", "PolicyGradientTrainer", "train_rl"]


class _EvaluationLines(Terminal):
    """Only the network's evaluations, since the agent prints a line for each epoch."""

    def log(self, step: int, mode: str, metrics: Mapping[str, float]) -> None:
        if any(name.startswith("metrics/") for name in metrics):
            super().log(step, mode, metrics)


@dataclasses.dataclass
class _Replay(Source):
    """Batches drawn from what a task holds at the time. They have no position to go back to."""

    draw: Callable[[], Iterator[Fields]]
    signature: Fields | None = None
    is_endless = True

    def batches(self, seed: int, start: int) -> Iterator[Fields]:
        return self.draw()


class PolicyAgent(Agent):
    """An agent that trains a policy network. A subclass supplies `policy_batches_stream`.

    It may override `policy_loss` and `policy_metrics` too. The network's checkpoint and logs lie
    in the folder `policy` under `output_dir`.

    Args:
      task: The environment and its replay buffer.
      policy_model: Builds the network, called with `policy_distribution=` and `mode=`.
      policy_optimizer: An optimizer class; by default `Adam`.
      policy_lr_schedule: Returns the schedule, called without arguments.
      policy_batch_size: Slices per batch.
      policy_train_steps_per_epoch: Updates per epoch.
      policy_evals_per_epoch: How often in an epoch the metrics are reported; 0 for never.
      policy_eval_steps: Batches per report.
      n_eval_episodes: See `Agent`.
      only_eval: See `Agent`.
      max_slice_length: How many of the latest observations the network sees.
      output_dir: See `Agent`.
      n_devices: How many devices share a batch; by default all.
      callbacks, loggers: As for a `Trainer`. They count an update as a step. Each epoch's returns
        are reported at the step of the network that played it.
      **kwargs: For `Agent`.
    """

    _network_eval_at: Callable[[int], bool] | None = None

    def __init__(
        self,
        task: RLTask,
        policy_model: Callable[..., tl.Layer] | None = None,
        policy_optimizer: Any = None,
        policy_lr_schedule: Callable[[], Any] = lr_schedules.multifactor,
        policy_batch_size: int = 64,
        policy_train_steps_per_epoch: int = 500,
        policy_evals_per_epoch: int = 1,
        policy_eval_steps: int = 1,
        n_eval_episodes: int = 0,
        only_eval: bool = False,
        max_slice_length: int = 1,
        output_dir: PathLike | None = None,
        n_devices: int | None = None,
        callbacks: Sequence[Any] | None = None,
        loggers: Sequence[Any] | None = None,
        **kwargs: Any,
    ) -> None:
        if policy_model is None:
            raise ValueError("policy_model is missing. Pass models.Policy or a partial of it.")
        check_counts(0, policy_train_steps_per_epoch=policy_train_steps_per_epoch)
        check_counts(0, policy_evals_per_epoch=policy_evals_per_epoch)
        check_counts(0, policy_eval_steps=policy_eval_steps)
        if not (policy_evals_per_epoch or self._network_eval_at):
            check_unset(PolicyAgent, "without evaluations", policy_eval_steps=policy_eval_steps)
        super().__init__(
            task,
            n_eval_episodes=n_eval_episodes,
            only_eval=only_eval,
            output_dir=output_dir,
            **kwargs,
        )
        self._policy_batch_size = policy_batch_size
        self._policy_train_steps_per_epoch = policy_train_steps_per_epoch
        self._policy_evals_per_epoch = policy_evals_per_epoch
        self._policy_eval_steps = policy_eval_steps
        self._max_slice_length = max_slice_length
        self._policy_dist = distributions.create_distribution(task.action_space)
        trained, evaluated, self._policy_collect_model = (
            policy_model(policy_distribution=self._policy_dist, mode=mode)
            for mode in ("train", "eval", "collect")
        )
        usual = [_EvaluationLines(), *(file_loggers() if self._output_dir else ())]
        keywords = plan_keywords(
            {"loggers": usual, "should_write_summaries": True},
            callbacks=callbacks,
            loggers=loggers,
            n_devices=n_devices,
            defined_by=self._definition(),
            **forcing(self._force),
        )
        self._logs_epochs = keywords["settings"].loggers is usual
        self._stream = self._batches()
        source = _Replay(self._training_batches, signature=next(self._batches()))
        optimizer = policy_optimizer or optimizers.Adam
        plan = Plan(
            trained,
            [Task(source, self.policy_loss, optimizer, policy_lr_schedule())],
            [Evaluation("train", _Replay(self._batches), self.policy_metrics)],
            model_for_eval=evaluated,
            **keywords,
        )
        folder = self._output_dir and self._output_dir / "policy"
        self._run = Run(plan).open(folder, self._random_seed)
        if not self._n_updates and not self._owes_training:  # format 1 does not store the count
            expected = self.current_epoch * policy_train_steps_per_epoch
            self._n_updates = min(expected, self._run.step)
        self._collect = jax.jit(self._last_outputs)
        self._fetched_from: tuple[Tree, Tree] = None, None

    @functools.cached_property
    def loop(self) -> Trainer:
        """The network's run as a `Trainer`, with its `step`, `history` and `model_weights`."""
        return Trainer.of(self._run)

    @property
    def policy_loss(self) -> tl.Layer:
        """The layer that is minimised: by default `LogLoss`, on `(outputs, actions, weights)`."""
        return distributions.LogLoss(self._policy_dist)

    @property
    def policy_metrics(self) -> dict[str, tl.Layer]:
        """The layers that are reported, by name."""
        return {"policy_loss": self.policy_loss}

    def policy_batches_stream(self) -> Iterator[Fields]:
        """Endless training batches: the observations, then the rest of the loss's inputs."""
        raise NotImplementedError(f"{type(self).__name__} must define policy_batches_stream().")

    def policy(self, trajectory: Trajectory, temperature: float = 1.0) -> tuple[Any, Any]:
        """Runs the trained network on the latest observations, and samples at the last of them."""
        seen = last_observations(trajectory, self._max_slice_length, self.task.timestep_to_np)
        dist_inputs = np.asarray(self._collect(seen, *self._present_model()))
        return self._policy_dist.sample(dist_inputs, temperature, self._rng), dist_inputs

    def train_epoch(self) -> None:
        """Takes one epoch's updates, or those that a stop has left, and saves the network."""
        run, n_steps = self._run, self._policy_train_steps_per_epoch
        if run.step > self._n_updates + n_steps:  # updates from elsewhere, as by `loop.train_step`
            self._n_updates = run.step
        first, n_reports = self._n_updates, self._policy_evals_per_epoch
        last = first + n_steps
        reports = [first + n_steps * (1 + index) // n_reports for index in range(n_reports)]
        calendar = Calendar(
            report_at=self._network_eval_at or every(None, *reports),
            save_at=every(None, last),
            eval_steps=self._policy_eval_steps,
        )
        self._stream = self._batches()  # It may depend on the epoch's trajectories.
        with self._following_the_run():
            run.advance(last, calendar)
            if run.step >= last or run.failed:
                self._n_updates = run.step

    def close(self) -> None:
        self._run.close()

    def _batches(self) -> Iterator[Fields]:
        yield from map(copied, self.policy_batches_stream())
        raise ValueError("policy_batches_stream has ended. It must be endless.")

    def _training_batches(self) -> Iterator[Fields]:
        while True:
            if self._random_seed is not None and self._run.step > self._n_updates:
                self.task.seed(self._random_seed + 2**32 * self._run.step)  # for an exact resume
            yield next(self._stream)

    @contextlib.contextmanager
    def _following_the_run(self) -> Iterator[None]:
        """Whatever stops the network's run in the block stops the agent."""
        run = self._run
        with run.stoppable():
            yield
        self.stop_reason = self.stop_reason or run.stop_reason
        run.raise_deferred_signal()
        if run.failed:
            self.failed, self._owes_training = True, False
            raise ValueError(
                f"Training failed: {run.stop_reason}. Check the rewards and observations, or "
                "lower the learning rate."
            )

    def _is_within_training(self) -> bool:
        return self._run.step > self._n_updates

    def _epoch_loggers(self) -> list[Logger]:
        return super()._epoch_loggers() if self._logs_epochs else []

    def _report(self, returns: Mapping[str, float], logs: Sequence[Logger]) -> None:
        super()._report(returns, logs)
        run = self._run
        run.directions |= dict.fromkeys(returns, True)
        with self._following_the_run():
            run.record("train", returns)
            if run.step:
                run.report(eval_steps=0)

    def _present_model(self) -> tuple[Tree, Tree]:
        """The weights and state on one device, fetched only after a step or an assignment."""
        (weights, _), (state, _), _ = self._run.train_state.current()
        if weights is not self._fetched_from[0] or state is not self._fetched_from[1]:
            self._fetched_from = weights, state
            self._fetched = jax.device_put(self._run.train_state.fetch_model())
        return self._fetched

    def _last_outputs(self, observations: Any, weights: Any, state: Any) -> Any:
        batch = jax.tree.map(lambda array: array[None], observations)
        key = fastmath.random.get_prng(0)
        return self._policy_collect_model.pure_fn(batch, weights, state, key)[0][0, -1]

    def _newest_batches(self, preprocess: Preprocessor | None = None) -> Iterator[TimeStepBatch]:
        return self.task.trajectory_batch_stream(
            self._policy_batch_size,
            epochs=[-1],
            max_slice_length=self._max_slice_length,
            sample_trajectories_uniformly=True,
            trajectory_stream_preprocessing_fn=preprocess,
        )


@configurable
class PolicyGradientTrainer(PolicyAgent):
    """REINFORCE as in Trax 1.3, with the arguments of `PolicyAgent`.

    It raises the log-probability of each of the newest epoch's actions by its return, standardised
    over the batch.
    """

    def policy_batches_stream(self) -> Iterator[Fields]:
        for batch in self._newest_batches():
            yield batch.observation, batch.action, _advantages(batch)


@configurable
class PolicyGradient(PolicyAgent):
    """REINFORCE as in Trax 1.4: one update per epoch, on the mean over the batch's steps.

    Args:
      task: The environment and its replay buffer.
      model_fn: Builds the network, called with `policy_distribution=` and `mode=`.
      optimizer: An optimizer class.
      lr_schedule: Returns the schedule, called without arguments. The first update is step 1.
      batch_size: Slices per update, drawn from the newest epoch.
      network_eval_at: Says of a step whether to report the loss there; by default never.
      n_eval_batches: Batches per report.
      trajectory_stream_preprocessing_fn: See `RLTask.trajectory_batch_stream`.
      **kwargs: For `PolicyAgent` and `Agent`, such as `n_trajectories_per_epoch`.
    """

    def __init__(
        self,
        task: RLTask,
        model_fn: Callable[..., tl.Layer] = gin.REQUIRED,
        optimizer: Any = optimizers.Adam,
        lr_schedule: Callable[[], Any] = lr_schedules.multifactor,
        batch_size: int = 64,
        network_eval_at: Callable[[int], bool] | None = None,
        n_eval_batches: int = 1,
        trajectory_stream_preprocessing_fn: Preprocessor | None = None,
        **kwargs: Any,
    ) -> None:
        if network_eval_at is None:
            check_unset(PolicyGradient, "without network_eval_at", n_eval_batches=n_eval_batches)
        schedule = lr_schedule()
        self._network_eval_at = network_eval_at
        self._preprocess = trajectory_stream_preprocessing_fn
        super().__init__(
            task,
            model_fn,
            optimizer,
            policy_lr_schedule=lambda: lambda step: schedule(step + 1),
            policy_batch_size=batch_size,
            policy_train_steps_per_epoch=1,
            policy_evals_per_epoch=0,
            policy_eval_steps=n_eval_batches,
            **kwargs,
        )

    def policy_batches_stream(self) -> Iterator[Fields]:
        for batch in self._newest_batches(self._preprocess):
            yield batch.observation, batch.action, _advantages(batch) / int(batch.mask.sum())


@configurable
def train_rl(
    output_dir: PathLike | None,
    n_epochs: int = 100,
    agent_class: Callable[..., Agent] = PolicyGradient,
    target_return: float | None = None,
    force: bool = False,
) -> Agent:
    """Trains an agent on `RLTask()`, both set up by gin, and returns it.

    It stops after `n_epochs` in all, resumed ones included, or once an epoch's collected
    trajectories have a mean return of `target_return`.
    """
    agent = agent_class(task=RLTask(), output_dir=output_dir, **forcing(force))
    with contextlib.closing(agent):
        agent.run(n_epochs, n_epochs_is_total_epochs=True, target_return=target_return)
    return agent


def _advantages(batch: TimeStepBatch) -> np.ndarray:
    returns = batch.return_
    return ((returns - returns.mean()) / (returns.std() + 1e-5) * batch.mask).astype(np.float32)
