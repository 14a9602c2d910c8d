"""`Run`: the one training loop. `train`, `Trainer`, `Loop` and the applications all open one."""

import contextlib
import math
import secrets
import time
import weakref
from collections.abc import Callable, Container, Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np

from trax_ring import fastmath
from trax_ring.data.source import MOST_BATCHES_WITHOUT_LENGTH, on_devices
from trax_ring.data.texts import check_targets
from trax_ring.parallel.cluster import n_rows_of
from trax_ring.storage import run_folder
from trax_ring.storage.files import PathLike
from trax_ring.support import gin_state
from trax_ring.support.copies import copied
from trax_ring.support.progress import progress_bar
from trax_ring.support.seeding import OwnGenerators, restoring_random
from trax_ring.support.types import Tree
from trax_ring.train import memory, snapshots
from trax_ring.train.callbacks import Callback, StopOnNaN
from trax_ring.train.checkpointer import Checkpointer
from trax_ring.train.evaluation import Evaluator
from trax_ring.train.feeds import feeds_for
from trax_ring.train.history import History
from trax_ring.train.in_flight import InFlight, Started
from trax_ring.train.loggers import Logger, file_loggers, new_loggers
from trax_ring.train.plan import Calendar, Plan, never
from trax_ring.train.state import TrainState
from trax_ring.train.steps import Scalars
from trax_ring.train.stopping import Stoppable

_SPEED = "training/steps per second"
LastStep = int | Callable[[], int | None]
"""A step, or a function that gives it once it is known, as at the end of a stream's first pass."""


class Run(Stoppable):
    """Owns the step count, keys, data position, history, callbacks, logging and checkpoints.

    ```python
    with Run(Plan(model, [Task(source, loss, optimizer)])).open(output_dir) as run:
        for step in run.steps(1000, Calendar(report_at=every(100), save_at=every(100))):
            ...
    ```

    It can be opened again once it is closed, so that restarts compile nothing anew.

    Attributes:
      train_state: The weights, the state and the rule's state, on the devices.
      directions: For the metrics in the history that have a direction, whether higher is better.
      footprints: For each task that has taken a step, the bytes that it needs on each device.
    """

    _progress: snapshots.Progress
    _last_report: tuple[int, float]
    _may_overlap = False
    """Whether the checkpoint that is being saved may be finished while training goes on."""

    @restoring_random()
    def __init__(self, plan: Plan) -> None:
        self.plan, self.cluster = plan, plan.settings.cluster
        self.is_chief = self.cluster.is_chief
        self.lacks_held_out_data = {each.mode for each in plan.evaluations} == {"train"}
        self.train_state = TrainState(plan)
        self.footprints: dict[int, memory.Footprint] = {}
        self._callbacks = list(plan.callbacks)
        if not any(isinstance(callback, StopOnNaN) for callback in self._callbacks):
            self._callbacks.append(StopOnNaN())
        self._evaluator = Evaluator(plan, self.train_state)
        self.directions = self._evaluator.directions()
        for index, task in enumerate(plan.tasks):
            self.directions[plan.training_metric(index, "loss")] = False
            if task.loss_name:
                self.directions[f"metrics/{task.loss_name}"] = False

    @restoring_random()
    def open(
        self,
        output_dir: PathLike | None = None,
        seed: int | None = None,
        weights_file: PathLike | None = None,
    ) -> Self:
        """Resumes the run in `output_dir`, or starts one, from `weights_file` if there is one."""
        self.output_dir = None if output_dir is None else Path(output_dir).expanduser()
        writes_files = bool(self.output_dir and self.plan.writes_summaries)
        loggers = new_loggers(self.plan.settings.loggers, writes_files) if self.is_chief else []
        # A resume may turn the default loggers on, so their files count in any case.
        writers: list[Plan | Logger | Callback] = [
            self.plan,
            *loggers,
            *file_loggers(),
            *self._callbacks,
        ]
        files = [name for writer in writers for name in writer.output_files]
        self._checkpointer = Checkpointer(self.plan, self.train_state, self.output_dir, files)
        self.folder = self._checkpointer.folder
        self._forget_stop()
        self._in_flight = InFlight(is_alone=self.cluster.n_processes == 1)
        self.loggers: list[Logger] = []
        with contextlib.ExitStack() as resources:
            resources.enter_context(self.folder.claimed())
            resources.callback(_close_all, self.loggers)
            with self.folder.locked(), self.plan.types(), memory.advising():
                news = self._start_or_resume(seed, weights_file)
                self._open_loggers_and_callbacks(loggers, news)
            # Trax's users never close a Loop, so this also happens when it is collected.
            self.release = weakref.finalize(self, resources.pop_all().close)
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type | None, *_: object) -> None:
        try:
            if error_type is None:
                self.close()
        finally:
            self.release()

    @property
    def model_weights(self) -> Tree:
        """A copy of the model's weights, without a device axis."""
        return self.train_state.fetch_model()[0]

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

    def steps_per_epoch(self) -> int | None:
        """How many batches one pass over the first task's data has; None until that is known."""
        feed = self._feeds[0]
        length = feed.find_length()
        if self.plan.settings.data_per_process:  # The shortest share ends the epoch for all.
            length = min(filter(None, self.cluster.from_each_process(length or 0)), default=None)
        if feed.source.is_endless or (not length and feed.position >= MOST_BATCHES_WITHOUT_LENGTH):
            raise ValueError(
                "The training data has no end in sight, and so no epochs. Give steps instead, or "
                "data with a length: data.from_arrays, or a data.Source that sets `length`."
            )
        return length

    def mark_model(self) -> None:
        """Sets a copy of the model's weights and state aside, which checkpoints then hold too."""
        self._progress.marked_model = [
            snapshots.flat(tree) for tree in self.train_state.fetch_model()
        ]

    def return_to_mark(self) -> None:
        """Gives the model the weights and state that were last set aside, if any were."""
        if self._progress.marked_model:
            self.train_state.put_model(*self._progress.marked_model)

    def add_callback(self, callback: Callback) -> None:
        """Starts a job's own callback, and puts it before the user's, which may read its work."""
        self._callbacks.insert(0, callback)
        callback.on_start(self)

    def steps(self, last: LastStep, calendar: Calendar) -> Generator[int, None, None]:
        """Trains until step `last`, and yields each step once it is reported and saved as due.

        If a callback, a signal, an error or the caller ends it early, it saves first.
        """
        self.folder.refuse_if_taken()
        last_step = last if callable(last) else lambda: last

        def is_at_end() -> bool:
            bar.total = self._checkpointer.last_step = last_step()
            return bar.total is not None and self.step >= bar.total

        bar = progress_bar("Training", initial=self.step, unit="step", shown=self.is_chief)
        with memory.advising(), self.stoppable(), self._saving_if_cut_short(), bar:
            # A run that a callback has ended stays ended.
            is_over = is_at_end() or (self._progress.is_finished and self._stops_again())
            while not is_over:
                with self.plan.around_step(self.step + 1):
                    self.take_step()
                is_over = is_at_end()
                bar.update()
                if self._finish_step(calendar, is_over):
                    self.message(f"Stopped after step {self.step}: {self.stop_reason}.")
                    is_over = True
                yield self.step

    def advance(self, last: LastStep, calendar: Calendar) -> None:
        """Runs `steps` to their end, with the folder locked and the global generators seeded."""
        with self.folder.locked(), restoring_random(), self._generators:
            for _ in self.steps(last, calendar):
                pass

    def take_step(self, batch: Tree = None) -> Scalars:
        """Starts one step, on `batch` or on the next one of the data."""
        task = self.plan.which_task(self.step + 1)
        if task not in range(len(self.plan.tasks)):
            raise ValueError(f"which_task gives {task!r}, but there are {len(self.plan.tasks)}.")
        own_steps = self._progress.task_steps.get(task, 0)
        n_updates = self.step if self.plan.tasks[task].trains is None else own_steps
        first = self.plan.first_step_number
        numbers = np.array((first + self.step, first + n_updates), np.int32)
        feed, values = self._feeds[task], self.plan.tasks[task].scheduled(first + self.step)
        with self.plan.types():
            if batch is None:
                placed = feed.on_devices()
            else:
                per_process = self.plan.settings.data_per_process
                placed = on_devices(copied(batch), self.cluster, per_process)
            arguments = placed, self._train_key, numbers, values
            if task not in self.footprints:
                self.footprints[task] = self.train_state.footprint(task, *arguments)
                memory.refuse_if_too_large(self.footprints[task], self.cluster)
                self.message(str(self.footprints[task]))
            scalars = self.train_state.start_step(task, *arguments)
        self._progress.step += 1
        self._progress.task_steps[task] = own_steps + 1
        # A step that could not start leaves its batch for the next try.
        if batch is None and not (self.plan.repeats_batch or never)(self.step + 1):
            feed.move_on()
        # Only now wait for earlier steps, so that the devices always have work queued.
        self._read_metrics(self._in_flight.add(Started(task, self.step, placed, scalars)))
        return scalars

    def _read_metrics(self, steps: Sequence[Started]) -> None:
        """Waits for these steps, adds up their metrics and shows them to the callbacks.

        The first step with finite metrics is what lets the checkpointer write to the folder.
        """
        if steps:
            _ = steps[-1].scalars.data  # one wait for all of them
        for task, step, batch, scalars in steps:
            values, batch_count = scalars.data, scalars.count
            if all(map(math.isfinite, values.values())):
                self._checkpointer.note_finite_step()
            elif not self.failed:
                self._evaluator.explain(task, step, batch)
            for name, value in values.items() if batch_count else ():
                weight = batch_count if name == "loss" else 1
                self._progress.add(self.plan.training_metric(task, name), value, weight)
                if name == "loss" and (loss_name := self.plan.tasks[task].loss_name):
                    self._progress.add(f"metrics/{loss_name}", value, weight)
            for callback in self._callbacks:
                callback.on_step(self, step, values)

    def _read_all_metrics(self) -> None:
        self._read_metrics(self._in_flight.take_all())

    def _finish_step(self, calendar: Calendar, is_last: bool) -> bool:
        """Reports and saves as is due. Returns whether the run stops here."""
        # The first step is awaited, so that a run that fails at once writes nothing.
        if is_last or not self._checkpointer.has_begun:
            self._read_all_metrics()
        is_final = is_last and calendar.is_final
        if self._checkpointer.has_begun and (is_final or calendar.report_at(self.step)):
            self.report(calendar.eval_steps)
        self._progress.is_finished = is_final
        for callback in self._callbacks if is_final else ():
            callback.on_last_step(self)
        if self._ask_callbacks():
            self._progress.is_finished = not self.failed
        error = None if is_last or self.cluster.n_processes == 1 else self._error_of_next_batch()
        stops = self._agree_to_stop(self.cluster)
        kept = [f"{run_folder.LAST}_{self.step}"] if calendar.keep_at(self.step) else []
        if self._checkpointer.has_begun and (
            stops or is_final or kept or calendar.save_at(self.step)
        ):
            self._may_overlap = not (stops or is_last)
            try:
                self.save(*kept, run_folder.LAST)
            finally:
                self._may_overlap = False
        if stops or is_last or self.failed:
            self._checkpointer.wait()
        if error:
            raise error
        return stops or self.failed

    def _stops_again(self) -> bool:
        self._ask_callbacks()
        return self._agree_to_stop(self.cluster)

    def _ask_callbacks(self) -> bool:
        """Whether any callback wants to stop, which is then requested."""
        reasons = [reason for each in self._callbacks if (reason := each.should_stop(self))]
        for reason in reasons:
            self.request_stop(reason)
        return bool(reasons)

    def optimizer_parameters(self, task: int = 0) -> dict[str, Any]:
        """The optimizer's parameters, with the schedule's values for the present step."""
        return self.plan.tasks[task].parameters(self.step)

    def report(self, eval_steps: int | None = None) -> None:
        """Records the training metrics since the last report, evaluates, tells the callbacks."""
        self._read_all_metrics()
        scores = self._scores(eval_steps)
        values = self._progress.take_means()
        for task in range(len(self.plan.tasks)):
            if (rate := self.optimizer_parameters(task).get("learning_rate")) is not None:
                values[self.plan.training_metric(task, "learning_rate")] = float(rate)
        since_step, since_time = self._last_report
        speed = {_SPEED: (self.step - since_step) / (time.perf_counter() - since_time)}
        self.record("train", values | speed, only_logged=() if self.plan.records_speed else speed)
        for mode, metrics in scores:
            self.record(mode, metrics)
        for callback in self._callbacks:
            callback.on_report(self)
        self._last_report = self.step, time.perf_counter()

    def evaluate(self) -> None:
        """Only the evaluations of a `report`, of which no callback is told."""
        for mode, metrics in self._scores(None):
            self.record(mode, metrics)

    def _scores(self, eval_steps: int | None) -> list[tuple[str, dict[str, float]]]:
        for feed in self._feeds:
            feed.pause()
        return self._evaluator.scores(eval_steps)

    def save(self, *names: str) -> None:
        """`write`, but in a Loop by way of `save_checkpoint`, which a subclass may replace."""
        if self.plan.save_through is None:
            self.write(*names)
        else:
            for name in names:
                self.plan.save_through(name)

    def write(self, *names: str) -> None:
        """Writes the whole run as `<name>.pkl.gz` for each name. Every process must take part."""
        if not self._checkpointer.saves:
            return
        self._read_all_metrics()
        for task, feed in enumerate(self._feeds):
            self._progress.data_positions[f"train {task}"] = feed.position
            self._progress.data_positions[f"length {task}"] = feed.source.length or 0
        parameters = self.optimizer_parameters()
        if not self._checkpointer.write(names, self._progress, parameters, self.directions):
            self.message("The weights are not finite, so they are not saved.")
            self.request_stop("the weights are not finite", failed=True)
        if not self._may_overlap:
            self._checkpointer.wait()

    def load(self, path: Path) -> None:
        """Takes weights, step and history from a checkpoint; the data goes on where it is."""
        self._read_all_metrics()
        contents = self._checkpointer.read(path)
        progress = snapshots.progress_in(contents, self._progress.seed)
        self._checkpointer.restore(contents, path, progress)
        self._progress, self._last_report = progress, (progress.step, time.perf_counter())

    def record(
        self, mode: str, values: Mapping[str, float], only_logged: Container[str] = ()
    ) -> None:
        """Puts metrics of the present step into the history and the logs."""
        values = {name: float(value) for name, value in values.items()}
        for name, value in values.items():
            if name not in only_logged:
                self.history.append(mode, name, self.step, value)
        for logger in self.loggers:
            logger.log(self.step, mode, values)

    def message(self, text: str) -> None:
        """Tells the loggers something that is not a metric."""
        for logger in self.loggers:
            logger.message(text)

    def n_weights(self) -> int:
        """How many numbers the model's weights hold."""
        return sum(leaf.size for leaf in jax.tree.leaves(self.train_state.templates[0].weights[0]))

    def close(self) -> None:
        """Ends the callbacks and loggers, and frees the folder."""
        if self.release.alive:
            self._read_all_metrics()
            self._checkpointer.wait()
            for callback in self._callbacks:
                callback.on_end(self)
            self.release()

    def _start_or_resume(self, seed: int | None, weights_file: PathLike | None) -> list[str]:
        """Sets up progress, keys, data and variables. Returns what there is to say of a resume."""
        path, stored = self._checkpointer.found, self._checkpointer.stored()
        given = None if seed is None else seed % 2**31
        self._progress = snapshots.Progress(secrets.randbits(31) if given is None else given)
        if path:
            self._progress = snapshots.progress_in(stored, self.seed)
        self._progress.seed = seed = self.cluster.from_each_process(self.seed)[0]
        if len(set(self.cluster.from_each_process(self.step))) > 1:
            raise ValueError(
                f"The processes see different checkpoints in {self.output_dir}. "
                "Put it on a file system that all of them share."
            )
        keys = fastmath.random.split(fastmath.random.get_prng(seed), 3)
        init_key, self._train_key, eval_key = np.asarray(keys)
        self._evaluator.open(seed, eval_key, self.message)
        self._feeds = feeds_for(self.plan, seed)
        for feed in self._feeds:
            check_targets(self.plan.model, feed.peek() if feed.source.signature is None else ())
        examples = [feed.example() for feed in self._feeds]
        self._batch_size = n_rows_of(examples[0])
        if not self.plan.settings.pad_batches:
            self.cluster.refuse_uneven(self._batch_size)
        self._generators = OwnGenerators(seed)  # for users' layers and callbacks
        with self._generators:
            self.train_state.initialize(examples, init_key, None if path else weights_file)
        self._checkpointer.define_run()
        if not path:
            return []
        rate = self.optimizer_parameters().get("learning_rate")
        changes = self._checkpointer.check_resume(stored, given, rate)
        self._checkpointer.restore(stored, path, self._progress)
        self._progress.changes += [(self.step, change) for change in changes]
        stored_data = self._progress.data_positions
        for task, feed in enumerate(self._feeds):
            if self.plan.settings.restore_data_position:
                feed.seek(stored_data.get(f"train {task}", 0))
            elif feed.source.length is None:  # A stream that is not replayed cannot learn it again.
                feed.source.length = stored_data.get(f"length {task}") or None
        return [f"Resuming from {path} at step {self.step}.", *changes]

    def _open_loggers_and_callbacks(self, loggers: Sequence[Logger], news: Sequence[str]) -> None:
        for logger in loggers:
            logger.open(self.output_dir, self.step)
            self.loggers.append(logger)
        size = self._batch_size
        self.message(
            f"{self.n_weights():,} weights; batches of {size} on {self.cluster.describe()}, "
            f"{-(-size // self.cluster.n_shares)} per device."
        )
        if self.lacks_held_out_data:
            self.message("There is no held-out data, so only the training data is evaluated.")
        for line in news:
            self.message(line)
        for callback in self._callbacks:
            callback.on_start(self)
        for line in gin_state.notice_of_unused():
            self.message(line)
        self._checkpointer.describe_run(self._progress)
        self._last_report = self.step, time.perf_counter()

    @contextlib.contextmanager
    def _saving_if_cut_short(self) -> Iterator[None]:
        try:
            yield
        except (Exception, GeneratorExit):
            # Saving needs every process, and the others may know nothing of this.
            if self.cluster.n_processes == 1:
                # The first error is the one to tell, even if it cost the devices their arrays.
                with contextlib.suppress(RuntimeError):
                    with contextlib.suppress(Exception):
                        self._read_all_metrics()
                    self._checkpointer.wait()
                    if self._checkpointer.saves and self._checkpointer.has_unsaved_work:
                        self.save(run_folder.LAST)
                        self.message(f"Stopped after step {self.step}, which is saved.")
            raise

    def _error_of_next_batch(self) -> Exception | None:
        """Reads ahead, so that all processes can save together if one's stream fails."""
        try:
            self._feeds[self.plan.which_task(self.step + 1)].peek()
        except Exception as error:
            self.request_stop(f"the data raised {error!r}", failed=True)
            return error
        return None


def _close_all(loggers: Sequence[Logger]) -> None:
    for logger in loggers:
        logger.close()
