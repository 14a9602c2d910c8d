"""`Loop` and its tasks: Trax 1.4's way to train, translated for the one loop."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from trax_ring import data, fastmath
from trax_ring import layers as tl
from trax_ring.core.paths import Patterns
from trax_ring.data.streamed import StreamSource
from trax_ring.storage import run_folder
from trax_ring.storage.files import PathLike
from trax_ring.supervised import _arguments
from trax_ring.supervised._helpers import unpickle_from_file
from trax_ring.support.checks import check_counts
from trax_ring.support.config import Given, built, configurable, passing_keywords_to
from trax_ring.support.seeding import restoring_random
from trax_ring.support.types import Key, Tree
from trax_ring.train import rules
from trax_ring.train.callbacks import Callback
from trax_ring.train.history import History
from trax_ring.train.optimizing import AnyOptimizer, adapt
from trax_ring.train.plan import Calendar, Evaluation, Plan, Settings, Task, When, every
from trax_ring.train.run import Run

__all__ = ["EvalTask", "Loop", "TrainTask", "unpickle_from_file"]

LabeledData = data.Source | Iterable[Tree] | Callable[[], Iterable[Tree]]


class _Batches:
    """A task's data: a source, an iterator, or a list or function that gives one for each pass."""

    def __init__(
        self, labeled_data: LabeledData, sample_batch: Tree, export_prefix: str | None
    ) -> None:
        if export_prefix is not None:
            raise ValueError("export_prefix is not supported. Set loss_name or metric_names.")
        self.labeled_data = labeled_data
        self._given_sample = sample_batch

    @functools.cached_property
    def sample_batch(self) -> Tree:
        """A batch that shows the shapes."""
        return self.next_batch() if self._given_sample is None else self._given_sample

    def next_batch(self) -> Tree:
        """Takes one batch from the data."""
        return next(self._own_pass)

    @functools.cached_property
    def _own_pass(self) -> Iterator[Tree]:
        return self._new_pass()

    def _source(
        self, opener: Callable[[], Iterator[Tree]], number: int, per_process: bool
    ) -> data.Source:
        if isinstance(self.labeled_data, data.Source):
            return self.labeled_data
        source = StreamSource(opener, number, per_process)
        source.signature = self._given_sample
        return source

    def _new_pass(self) -> Iterator[Tree]:
        if isinstance(self.labeled_data, data.Source):
            return iter(self.labeled_data.batches(0, 0))
        return iter(self.labeled_data() if callable(self.labeled_data) else self.labeled_data)


@configurable
class TrainTask(_Batches):
    """Data, a loss and an optimizer to train with.

    Args:
      labeled_data: Batches `(inputs, targets[, weights])`, as an iterator, a list, a function
        that makes an iterator, or a `data.Source`.
      optimizer: An optimizer object, or an optax transformation.
      lr_schedule: A function from the step to the rate; by default the optimizer's own rate.
      n_steps_per_checkpoint: The default period of evaluations and of saving.
      n_steps_per_permanent_checkpoint: The default period of checkpoints that are kept.
      sample_batch: Tells the shapes; without it the first batch is used up for that.
      update_rule: One of `rules`.
      trains: Path patterns of the weights that it updates; by default all.
    """

    def __init__(
        self,
        labeled_data: LabeledData,
        loss_layer: tl.Layer,
        optimizer: Given[AnyOptimizer],
        lr_schedule: Callable[[int], Any] | None = None,
        n_steps_per_checkpoint: int = 100,
        n_steps_per_permanent_checkpoint: int | None = None,
        loss_name: str | None = None,
        sample_batch: Tree = None,
        export_prefix: str | None = None,
        *,
        update_rule: Given[rules.UpdateRule] = rules.Backprop,
        trains: Patterns | None = None,
    ) -> None:
        super().__init__(labeled_data, sample_batch, export_prefix)
        self.loss_layer = _arguments.layer_from(loss_layer, "loss_layer")
        self.loss_name = loss_name or self.loss_layer.name
        self.optimizer = optimizer
        self.n_steps_per_checkpoint = n_steps_per_checkpoint
        self.n_steps_per_permanent_checkpoint = n_steps_per_permanent_checkpoint
        self._lr_schedule, self._trains = lr_schedule, trains
        self._rule = built(update_rule, rules.UpdateRule, "update_rule")

    def learning_rate(self, step: int) -> Any:
        """The rate at `step`."""
        if self._lr_schedule is not None:
            return self._lr_schedule(step)
        return adapt(self.optimizer).parameters.get("learning_rate")

    def _planned(self, number: int, per_process: bool, history: Callable[[], History]) -> Task:
        passes = itertools.count()

        def open_pass() -> Iterator[Tree]:
            batches = self._new_pass()
            if next(passes) or self._given_sample is not None:
                return batches
            # As in Trax, the first batch is the sample, and is not trained on.
            vars(self).setdefault("sample_batch", next(batches, None))
            second = next(batches, None)
            return self._new_pass() if second is None else itertools.chain([second], batches)

        source = self._source(open_pass, number, per_process)
        schedule = _arguments.schedule_of(self._lr_schedule, history)
        how = self.optimizer, schedule, self._rule
        return Task(source, self.loss_layer, *how, self.loss_name, self._trains)


@configurable
class EvalTask(_Batches):
    """Data, and the metrics of its first `n_eval_batches` batches; by default of all of them."""

    def __init__(
        self,
        labeled_data: LabeledData,
        metrics: Sequence[tl.Layer],
        metric_names: Sequence[str] | None = None,
        n_eval_batches: int | None = None,
        sample_batch: Tree = None,
        export_prefix: str | None = None,
    ) -> None:
        self.metrics = [_arguments.layer_from(metric, "A metric") for metric in metrics]
        self.metric_names = list(metric_names or [metric.name for metric in self.metrics])
        if len(self.metric_names) != len(self.metrics):
            raise ValueError(
                f"Number of metrics ({len(self.metrics)}) does not equal "
                f"number of metric names ({len(self.metric_names)})."
            )
        check_counts(0, n_eval_batches=n_eval_batches)
        self.n_eval_batches = n_eval_batches
        super().__init__(labeled_data, sample_batch, export_prefix)


@configurable
class Loop:
    """Trains `model` in place on one task or several, resuming from `output_dir` if it has a run.

    Args:
      model: A layer. What has no weights yet is initialised.
      eval_model: Runs the evaluations, with the model's weights; by default the model itself.
      checkpoint_at, permanent_checkpoint_at, eval_at: Functions that tell, for a step, whether
        to save, to keep `model_<step>.pkl.gz`, to evaluate. The first task sets the defaults.
      checkpoint_low_metric, checkpoint_high_metric: A metric whose best checkpoint is kept.
      which_task: From the step to the index of a task; by default they take turns.
      loss_chunk_size, use_memory_efficient_trainer: Refused; `Remat` and `Chunk` save memory.
      adasum: Refused; gradients are averaged.
      callbacks: Classes of Trax's kind, built as `cls(loop)`, or `callbacks.Callback`s.
      ema: The decay of a moving average of the weights, which is evaluated and goes to `model`.
      **settings: The fields of `Settings`, such as `loggers` and `mixed_precision`.
    """

    @passing_keywords_to(Settings)
    @restoring_random()
    def __init__(
        self,
        model: tl.Layer,
        tasks: TrainTask | Sequence[TrainTask],
        eval_model: tl.Layer | None = None,
        eval_tasks: EvalTask | Sequence[EvalTask] | None = None,
        output_dir: PathLike | None = None,
        checkpoint_at: When | None = None,
        checkpoint_low_metric: str | None = None,
        checkpoint_high_metric: str | None = None,
        permanent_checkpoint_at: When | None = None,
        eval_at: When | None = None,
        which_task: Callable[[int], int] | None = None,
        n_devices: int | None = None,
        random_seed: int | None = None,
        loss_chunk_size: int = 0,
        use_memory_efficient_trainer: bool = False,
        adasum: bool = False,
        callbacks: Sequence[Any] | None = None,
        *,
        ema: float | None = None,
        **settings: Any,
    ) -> None:
        if adasum:
            raise ValueError("adasum is not supported: gradients are averaged over the devices.")
        if loss_chunk_size or use_memory_efficient_trainer:
            raise ValueError(
                "loss_chunk_size and use_memory_efficient_trainer are not supported. "
                "To save memory, use Residual(remat=True), Remat or Chunk."
            )
        self.model = _arguments.layer_from(model, "model")
        self.eval_model = self.model if eval_model is None else eval_model
        self.tasks = [tasks] if isinstance(tasks, TrainTask) else list(tasks)
        self.eval_tasks = (
            [eval_tasks] if isinstance(eval_tasks, EvalTask) else list(eval_tasks or ())
        )
        if not self.tasks:
            raise ValueError("A Loop needs at least one TrainTask.")
        by_default = every(self.tasks[0].n_steps_per_checkpoint, 1)
        self._calendar = Calendar(
            report_at=eval_at or by_default,
            save_at=checkpoint_at or by_default,
            keep_at=permanent_checkpoint_at
            or every(self.tasks[0].n_steps_per_permanent_checkpoint),
        )
        ours = [given for given in callbacks or () if _is_ours(given)]
        n_tasks, options = len(self.tasks), Settings(n_devices=n_devices, **settings)
        per_process = options.data_per_process
        plan = Plan(
            model=self.model,
            model_for_eval=self.eval_model,
            tasks=[
                task._planned(number, per_process, lambda: self.history)
                for number, task in enumerate(self.tasks)
            ],
            evaluations=_evaluations(self.eval_tasks, self.tasks, per_process),
            callbacks=[
                *(built(callback, Callback, "A callback") for callback in ours),
                *_arguments.best_callbacks(checkpoint_high_metric, checkpoint_low_metric),
            ],
            settings=options,
            which_task=which_task or (lambda step: step % n_tasks),
            around_step=self._calling_callbacks,
            save_through=self.save_checkpoint,
            first_step_number=1,
            records_speed=True,
            ema=ema,
        )
        self._run = Run(plan).open(output_dir, random_seed)
        self._n_keys_drawn = 0
        self._run.train_state.update_layers()
        self._step_callbacks = [given(self) for given in callbacks or () if not _is_ours(given)]

    def run(self, n_steps: int = 1) -> None:
        """Takes `n_steps` more steps. A signal takes effect after a checkpoint."""
        with self._run.train_state.updating_layers():
            self._run.advance(self.step + n_steps, self._calendar)
        self._run.raise_deferred_signal()

    def run_evals(self, summary_writers: Any = None) -> None:
        """Evaluates now. Results go to the history and the loggers."""
        if summary_writers is not None:
            raise ValueError("summary_writers is not supported. Give the Loop loggers instead.")
        self._run.evaluate()

    def save_checkpoint(self, basename: str = run_folder.LAST) -> None:
        """Writes `<basename>.pkl.gz` into `output_dir`."""
        self._run.write(basename)

    def load_checkpoint(
        self, directory: PathLike | None = None, filename: str | None = None
    ) -> None:
        """Takes weights, optimizer state, step and history from a checkpoint, ours or Trax's."""
        folder = self.output_dir if directory is None else Path(directory).expanduser()
        if folder is None:
            raise ValueError("This Loop has no output_dir: name the directory to load from.")
        self._run.load(folder / (filename or f"{run_folder.LAST}{run_folder.SUFFIX}"))
        self._run.train_state.update_layers()

    def update_weights_and_state(self, weights: Tree = None, state: Tree = None) -> None:
        """Replaces the weights, the state or both of the model in training."""
        self._run.train_state.put_model(weights, state)
        self._run.train_state.update_layers()

    def new_rng(self) -> Key:
        """Returns a new random key, from a sequence that the run's seed decides."""
        self._n_keys_drawn += 1
        base = fastmath.random.get_prng(self._run.seed)
        return functools.reduce(fastmath.random.fold_in, (self.step, self._n_keys_drawn), base)

    def close(self) -> None:
        """Ends the callbacks and closes the loggers."""
        self._run.close()

    @property
    def step(self) -> int:
        """How many steps have been taken."""
        return self._run.step

    @property
    def history(self) -> History:
        """The metrics reported so far."""
        return self._run.history

    @property
    def stop_reason(self) -> str | None:
        """Why the last `run` ended early, if it did."""
        return self._run.stop_reason

    @property
    def output_dir(self) -> Path | None:
        """The folder for checkpoints and logs."""
        return self._run.output_dir

    @property
    def n_devices(self) -> int:
        """How many devices train, over all processes."""
        return self._run.cluster.n_devices

    @property
    def is_chief(self) -> bool:
        """Whether this is the one process that writes files."""
        return self._run.is_chief

    @contextlib.contextmanager
    def _calling_callbacks(self, step: int) -> Iterator[None]:
        due = [callback for callback in self._step_callbacks if callback.call_at(step)]
        for callback in due:
            self._run.train_state.update_layers()
            callback.on_step_begin(step)
        yield
        for callback in due:
            self._run.train_state.update_layers()
            callback.on_step_end(step)


def _is_ours(callback: Any) -> bool:
    return issubclass(callback if isinstance(callback, type) else type(callback), Callback)


def _evaluations(
    tasks: Sequence[EvalTask], trained: Sequence[TrainTask], per_process: bool
) -> list[Evaluation]:
    """A name that is taken gets a number, as in `metrics/Accuracy_2`, so that no value is lost."""
    evaluations = []
    taken: set[str] = set()
    for number, task in enumerate(tasks, len(trained)):
        metrics = {}
        for name, metric in zip(task.metric_names, task.metrics, strict=True):
            candidates = (name if n == 1 else f"{name}_{n}" for n in range(1, len(taken) + 2))
            unique = next(candidate for candidate in candidates if candidate not in taken)
            taken.add(unique)
            metrics[unique] = metric
        opener, batches = task._new_pass, task.labeled_data
        if isinstance(batches, Iterator) and any(batches is t.labeled_data for t in trained):
            opener = functools.partial(data.Endless, batches)  # or one pass would use it up
        source = task._source(opener, number, per_process)
        evaluations.append(Evaluation("eval", source, metrics, "", task.n_eval_batches))
    return evaluations
