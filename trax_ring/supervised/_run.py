"""The one training loop. `Trainer` and `Loop` are fronts to it."""

import contextlib
import random
import secrets
import signal
import time
import weakref
from collections.abc import Container, Mapping, Sequence
from pathlib import Path
from typing import Any

import gin
import jax
import numpy as np

from trax_ring import fastmath
from trax_ring._files import PathLike
from trax_ring._progress import progress_bar
from trax_ring.layers import _weight_files
from trax_ring.supervised import _folder, _signals, _snapshots
from trax_ring.supervised._cluster import Cluster
from trax_ring.supervised._feeds import Feeds
from trax_ring.supervised._in_flight import InFlight
from trax_ring.supervised._learner import Learner
from trax_ring.supervised._optimizing import scheduled
from trax_ring.supervised._plan import Calendar, Evaluation, Plan
from trax_ring.supervised._steps import Scalars
from trax_ring.supervised.callbacks import StopOnNaN
from trax_ring.supervised.history import History
from trax_ring.supervised.loggers import Logger, Terminal, file_loggers

_SPEED = "training/steps per second"


class Run:
    """Owns the step count, keys, data position, history, callbacks, logging and checkpoints.

    One object serves run after run, so that restarts compile nothing again.
    """

    _progress: _snapshots.Progress
    _last_report: tuple[int, float]

    def __init__(self, plan: Plan, cluster: Cluster) -> None:
        self.plan, self.cluster, self.is_chief = plan, cluster, cluster.is_chief
        self.learner = Learner(plan, cluster)
        self._feeds = Feeds(plan, cluster)
        self._callbacks = list(plan.callbacks)
        if not any(isinstance(callback, StopOnNaN) for callback in self._callbacks):
            self._callbacks.append(StopOnNaN())

    def open(
        self, output_dir: PathLike | None, seed: int | None, weights_file: PathLike | None = None
    ) -> None:
        """Resumes the run in `output_dir`, or starts one, from `weights_file` if there is one."""
        self.output_dir = None if output_dir is None else Path(output_dir).expanduser()
        self.folder = _folder.Folder(self.output_dir if self.is_chief else None)
        self.stop_reason: str | None = None
        self.failed = False
        self._signal: signal.Signals | None = None
        self._in_flight = InFlight()
        self._loggers: list[Logger] = []
        with contextlib.ExitStack() as resources:
            resources.enter_context(self.folder.claimed())
            resources.callback(_close_all, self._loggers)
            with self.folder.locked(), self.plan.types():
                self._announce(self._start(seed, weights_file))
            # Trax's users never close a Loop, so this also happens when it is collected.
            self.release = weakref.finalize(self, resources.pop_all().close)

    @property
    def model_weights(self) -> Any:
        """A copy of the model's weights, without a device axis."""
        return self.learner.fetch_model()[0]

    @property
    def step(self) -> int:
        """How many steps have been taken."""
        return self._progress.step

    @property
    def seed(self) -> int:
        """The number from which all of the run's keys descend."""
        return self._progress.seed

    @property
    def history(self) -> History:
        """The metrics reported so far."""
        return self._progress.history

    def advance(self, n_steps: int, calendar: Calendar) -> None:
        """Takes `n_steps` steps, or fewer if asked to stop, in which case it saves."""
        self.stop_reason, self._signal, self.failed = None, None, False
        last = self.step + n_steps
        bar = progress_bar(
            "Training", initial=self.step, total=last, unit="step", shown=self.is_chief
        )
        with self.folder.locked(), _signals.deferred(self._on_signal), bar:
            while self.step < last:
                with self.plan.around_step(self.step + 1):
                    self.take_step()
                bar.update()
                if calendar.report_at(self.step):
                    self.report()
                names = [f"{_folder.LAST}_{self.step}"] if calendar.keep_at(self.step) else []
                if self.step == last:
                    self._settle()
                stopping = self._agree_to_stop()
                if stopping or names or calendar.save_at(self.step):
                    self.save(*names, _folder.LAST)
                if stopping or self.failed:
                    self.message(f"Stopped after step {self.step}: {self.stop_reason}.")
                    break

    def take_step(self, batch: Any = None) -> Scalars:
        """Starts one step, on `batch` or on the next one of the data."""
        task = self.plan.which_task(self.step + 1)
        number = self.step + self.plan.first_step_number
        with self.plan.types():
            placed = (
                self._feeds[f"train {task}"].draw() if batch is None else self._feeds.place(batch)
            )
            scalars = self.learner.update(
                task, placed, self._key, number, self.schedule(task, number)
            )
        self._progress.step += 1
        # Only now wait for earlier steps, so that the devices always have work queued.
        self._count(self._in_flight.add((task, self.step, scalars)))
        return scalars

    def schedule(self, task: int, number: int) -> dict[str, float]:
        """The values of a task's schedule for the update with this number."""
        schedule = self.plan.tasks[task].schedule
        values = schedule(number) if schedule else {}
        values = values if isinstance(values, Mapping) else {"learning_rate": values}
        return {name: float(value) for name, value in values.items()}

    def optimizer_parameters(self, task: int = 0) -> dict[str, Any]:
        """The optimizer's parameters, with the schedule's values for the present step."""
        defaults = self.plan.tasks[task].optimizing.parameters
        return scheduled(defaults, self.schedule(task, self.step))

    def report(self) -> None:
        """Records the training metrics since the last report, evaluates, tells the callbacks."""
        self._settle()
        unreported, self._progress.unreported = self._progress.unreported, {}
        values = {name: total / count for name, (total, count) in unreported.items()}
        for task in range(len(self.plan.tasks)):
            if (rate := self.optimizer_parameters(task).get("learning_rate")) is not None:
                values[f"{_training_prefix(task)}learning_rate"] = float(rate)
        since_step, since_time = self._last_report
        speed = {_SPEED: (self.step - since_step) / (time.perf_counter() - since_time)}
        self.record("train", values | speed, only_logged=() if self.plan.records_speed else speed)
        self.evaluate()
        for callback in self._callbacks:
            callback.on_report(self)
        self._last_report = self.step, time.perf_counter()

    def evaluate(self) -> None:
        """Runs each evaluation and records its metrics under the present step."""
        for index, evaluation in enumerate(self.plan.evaluations):
            if evaluation.metrics and evaluation.n_batches:
                self.record(evaluation.mode, self._mean_metrics(index, evaluation))

    def save(self, *names: str) -> None:
        """Saves under each name, through the front's own method if it has one."""
        if self.plan.save_through is None:
            self.write(*names)
        else:
            for name in names:
                self.plan.save_through(name)

    def write(self, *names: str) -> None:
        """Writes the whole run as `<name>.pkl.gz` for each name. Every process must take part."""
        if self.output_dir is None or not self.plan.saves_checkpoints:
            return
        self._settle()
        self._progress.data_positions = {name: feed.position for name, feed in self._feeds.items()}
        contents = _snapshots.pack(self._progress, self.learner, self.optimizer_parameters())
        # A step's metrics come before its update, so they can miss an update that overflows.
        if all(array is None or np.isfinite(array).all() for array in contents["flat_weights"]):
            self.folder.write_checkpoint(contents, names)
        else:
            self.message("The weights are not finite, so the last checkpoint stays as it is.")
            self.request_stop("the weights are not finite", failed=True)

    def load(self, path: Path) -> None:
        """Takes weights, step and history from a checkpoint; the data goes on where it is."""
        self._settle()
        contents = _weight_files.read(path)
        progress = _snapshots.progress_in(contents, path, self._progress.seed)
        _snapshots.restore(self.learner, contents, path)
        self._progress = progress

    def request_stop(self, reason: str, failed: bool = False) -> None:
        """Ends the loop after the present step, with a checkpoint."""
        self.failed |= failed
        self.stop_reason = self.stop_reason or reason

    def raise_deferred_signal(self) -> None:
        """Lets a signal that stopped the loop take its usual course, for callers in a loop."""
        if self._signal is not None:
            signal.raise_signal(self._signal)

    def record(
        self, mode: str, values: Mapping[str, float], only_logged: Container[str] = ()
    ) -> None:
        """Puts metrics of the present step into the history and the logs."""
        values = {name: float(value) for name, value in values.items()}
        for name, value in values.items():
            if name not in only_logged:
                self.history.append(mode, name, self.step, value)
        for logger in self._loggers:
            logger.log(self.step, mode, values)

    def message(self, text: str) -> None:
        """Tells the loggers something that is not a metric."""
        for logger in self._loggers:
            logger.message(text)

    def n_weights(self) -> int:
        """How many numbers the model's weights hold."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.learner.templates[0].weights[0]))

    def close(self) -> None:
        """Ends the callbacks and loggers, and frees the folder."""
        if self.release.alive:
            self._settle()
            for callback in self._callbacks:
                callback.on_end(self)
            self.release()

    def _start(self, seed: int | None, weights_file: PathLike | None) -> Path | None:
        """Sets up progress, keys, data and variables. Returns the checkpoint it resumed from."""
        path = _folder.checkpoint_in(self.output_dir) if self.output_dir else None
        contents = _weight_files.read(path) if path else {}
        seed = secrets.randbits(31) if seed is None else seed % 2**31
        self._progress = (
            _snapshots.progress_in(contents, path, seed) if path else _snapshots.Progress(seed)
        )
        self._progress.seed = seed = self.cluster.from_each_process(self._progress.seed)[0]
        if len(set(self.cluster.from_each_process(self.step))) > 1:
            raise ValueError(
                f"The processes see different checkpoints in {self.output_dir}. "
                "Put it on a file system that all of them share."
            )
        random.seed(seed)
        np.random.seed(seed)
        keys = fastmath.random.split(fastmath.random.get_prng(seed), 3)
        init_key, self._key, self._eval_key = np.asarray(keys)
        self._feeds.open(seed)
        examples = [
            self._feeds[f"train {i}"].example() if task.sample_batch is None else task.sample_batch
            for i, task in enumerate(self.plan.tasks)
        ]
        self._feeds.place(examples[0])  # refuses an uneven batch before anything is written
        self.learner.initialize(examples, init_key, None if path else weights_file)
        if path:
            self._resume(contents, path)
        return path

    def _resume(self, contents: Mapping[str, Any], path: Path) -> None:
        try:
            _snapshots.restore(self.learner, contents, path)
        except ValueError as error:
            raise ValueError(
                f"{error} To start afresh, choose another output_dir or move that file away."
            ) from error
        if "format_version" not in contents:
            self.folder.keep_trax_files()
        if self.plan.restores_data_position:
            for name, feed in self._feeds.items():
                feed.seek(self._progress.data_positions.get(name, 0))

    def _announce(self, resumed_from: Path | None) -> None:
        loggers = self.plan.loggers
        if loggers is None:
            writes_files = self.output_dir and self.plan.writes_summaries
            loggers = [Terminal(), *(file_loggers() if writes_files else ())]
        for logger in loggers if self.is_chief else ():
            logger.open(self.output_dir, self.step)
            self._loggers.append(logger)
        n_own = fastmath.tree_leaves(self.learner.signature)[0].shape[0]
        size = n_own * (self.cluster.n_processes if self.plan.data_per_process else 1)
        self.message(
            f"{self.n_weights():,} weights; batches of {size} on {self.cluster.describe()}, "
            f"{-(-size // self.cluster.n_devices)} per device."
        )
        if resumed_from:
            self.message(f"Resuming from {resumed_from} at step {self.step}.")
        for callback in self._callbacks:
            callback.on_start(self)
        self.folder.write_text("config.gin", gin.operative_config_str())
        self._last_report = self.step, time.perf_counter()

    def _settle(self) -> None:
        self._count(self._in_flight.take_all())

    def _count(self, steps: Sequence[tuple[int, int, Scalars]]) -> None:
        """Waits for these steps, adds up their metrics and shows them to the callbacks."""
        if steps:
            _ = steps[-1][2].fetched  # one wait for all of them
        for task, step, scalars in steps:
            named = {_training_prefix(task) + name: x for name, x in scalars.fetched.items()}
            if loss_name := self.plan.tasks[task].loss_name:
                named[f"metrics/{loss_name}"] = scalars["loss"]
            for name, value in named.items():
                total, count = self._progress.unreported.get(name, (0.0, 0))
                self._progress.unreported[name] = total + value, count + 1
            for callback in self._callbacks:
                callback.on_step(self, step, scalars.fetched)

    def _mean_metrics(self, index: int, evaluation: Evaluation) -> dict[str, float]:
        feed = self._feeds[f"evaluation {index}"]
        if getattr(evaluation.source, "held_back", False):
            feed.seek(0)
        results: list[Scalars] = []
        with self.plan.types():
            for _ in progress_bar("Evaluating", range(evaluation.n_batches), shown=self.is_chief):
                key = np.asarray(fastmath.random.fold_in(self._eval_key, feed.position))
                results.append(self.learner.evaluate(evaluation.metrics, feed.draw(), key))
                if len(results) > 1:
                    _ = results[-2].fetched  # keeps at most two batches in memory
        return {
            f"metrics/{evaluation.prefix}{name}": float(
                np.mean([result[name] for result in results])
            )
            for name in evaluation.metrics
        }

    def _agree_to_stop(self) -> bool:
        for callback in self._callbacks:
            if reason := callback.should_stop(self):
                self.request_stop(reason)
        requests = self.cluster.from_each_process(self.stop_reason is not None)
        if any(requests):
            self.request_stop(f"process {requests.index(True)} asked to stop")
        return any(requests)

    def _on_signal(self, received: signal.Signals) -> None:
        self._signal = received
        self.request_stop(f"received {received.name}")


def _training_prefix(task: int) -> str:
    return f"training/{task}/" if task else "training/"


def _close_all(loggers: Sequence[Logger]) -> None:
    for logger in loggers:
        logger.close()
