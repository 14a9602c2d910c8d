"""`Experiment`: meta-training and evaluation of a learner."""

import json
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gin
import jax
import numpy as np

from trax_ring import data, optimizers
from trax_ring.core import recipes
from trax_ring.meta import evaluation
from trax_ring.meta.estimator import LEARNER_FILE
from trax_ring.meta.online import OnlineLearner
from trax_ring.meta.tasks import Tasks
from trax_ring.storage.files import PathLike, atomic_path
from trax_ring.supervised import checkpoints
from trax_ring.supervised.trainer_lib import Trainer, TrainerState, plan_keywords
from trax_ring.support.checks import check_counts
from trax_ring.support.config import built, configurable, forcing
from trax_ring.train import Plan, Run, Task, every, rules
from trax_ring.train.callbacks import Callback, RunView
from trax_ring.train.history import History

if TYPE_CHECKING:
    import pandas as pd

# These concern streams of batches and their loss weights, and episodes have neither.
_FOREIGN_OPTIONS = frozenset(
    {
        "class_weights",
        "data_per_process",
        "eval_inputs",
        "has_weights",
        "id_to_mask",
        "metrics",
        "pad_batches",
        "restore_data_position",
    }
)


@configurable
class Experiment(AbstractContextManager["Experiment"]):
    """Meta-trains `learner` on `tasks` with Adam, resuming from `output_dir` if it has a run.

    Each evaluation logs `metrics/<name>/` and each score of `summarize`, tuned SGD's among them,
    and rewrites `evaluation.ftr` and `evaluation.png`. As a context manager it closes itself.

    Args:
      learner: It holds the present meta-parameters after `train` and `restore`.
      tasks: A task stream, or a list of streams that may differ in every size. Each step then
        draws `batch_size` episodes from each. Leave it out to evaluate only.
      eval_tasks: Task streams by name. Every evaluation sees the same episodes.
      steps: The step up to which `train` goes.
      batch_size: Episodes per step, over all devices together.
      update_rule: `rules.Backprop` or `rules.EvolutionStrategies`.
      loss_type: See `MetaLoss`.
      learning_rate: A number, or a function of the step.
      clip_grad_norm: The largest norm of a gradient that Adam is given.
      eval_frequency: Steps between evaluations.
      eval_episodes: Episodes of each of `eval_tasks`.
      checkpoint_frequency: Steps between checkpoints; by default one at each evaluation.
      warm_start: A checkpoint to `restore`, unless there is a run to resume.
      checkpoints_at, init_checkpoint: As for a `Trainer`.
      **trainer_options: Further arguments of `Trainer`, such as `callbacks` and `loggers`.
    """

    def __init__(
        self,
        learner: OnlineLearner,
        tasks: Tasks | Sequence[Tasks] = (),
        eval_tasks: Mapping[str, Tasks] | None = None,
        output_dir: PathLike | None = None,
        *,
        steps: int = 1000,
        batch_size: int = 8,
        update_rule: Any = rules.Backprop,
        loss_type: str = "mean",
        learning_rate: Any = 0.01,
        clip_grad_norm: float | None = None,
        eval_frequency: int = 100,
        eval_episodes: int = 128,
        checkpoint_frequency: int | None = None,
        warm_start: PathLike | None = None,
        random_seed: int | None = 42,
        checkpoints_at: Sequence[int] | None = None,
        init_checkpoint: PathLike | None = None,
        **trainer_options: Any,
    ) -> None:
        check_counts(eval_frequency=eval_frequency)
        if foreign := sorted(_FOREIGN_OPTIONS.intersection(trainer_options)):
            raise ValueError(
                f"{', '.join(foreign)} would have no effect on episodes. Leave it out."
            )
        if warm_start is not None and init_checkpoint is not None:
            raise ValueError("Give warm_start or init_checkpoint, not both.")
        self.learner: OnlineLearner = built(learner, OnlineLearner, "learner")
        streams = [tasks] if callable(tasks) else list(tasks)
        if not streams and not eval_tasks:
            raise ValueError("An Experiment needs tasks to train on, or eval_tasks.")
        for stream in streams:
            evaluation.check_labels(stream)
        self._can_train = bool(streams)
        self._steps = steps
        self._frequencies = eval_frequency, checkpoint_frequency
        self._scoring = eval_episodes, loss_type
        self._reporter = _Reporter(
            evaluation.Evaluator(self.learner, eval_tasks or {}, eval_episodes, loss_type)
        )
        if eval_tasks:
            streams = streams or [next(iter(eval_tasks.values()))]
        task = Task(
            data.KeyedInputs(_side_by_side(streams), batch_size).sources(n_devices=1).training,
            evaluation.MetaLoss(loss_type),
            optimizers.Adam(weight_decay_rate=0.0, eps=1e-8, clip_grad_norm=clip_grad_norm),
            learning_rate,
            update_rule,
        )
        keywords = plan_keywords({"should_write_summaries": True}, **trainer_options)
        files = [LEARNER_FILE, *_Reporter.output_files]
        self._run = Run(Plan(self.learner, [task], output_files=files, **keywords))
        self._run.open(output_dir, random_seed, init_checkpoint)
        self._trainer = Trainer.of(self._run, keep_at=every(None, *checkpoints_at or ()))
        with suppress(ValueError):  # A learner with code of its own must be given again.
            self._run.folder.notes[LEARNER_FILE] = json.dumps(recipes.describe(self.learner, {}))
        if eval_tasks:
            self._run.add_callback(self._reporter)
        self.learner.weights = self._run.model_weights
        if warm_start is not None and self.step == 0:
            self.restore(warm_start)

    @property
    def step(self) -> int:
        """How many steps of meta-training have been taken."""
        return self._run.step

    @property
    def history(self) -> History:
        """The metrics reported so far."""
        return self._run.history

    @property
    def stop_reason(self) -> str | None:
        """Why the last `train` ended early, if it did."""
        return self._run.stop_reason

    def train(self, steps: int | None = None) -> TrainerState:
        """Trains until step `steps`, or until a callback or a signal stops it with a checkpoint."""
        if not jax.tree.leaves(self.learner.weights):
            raise ValueError(f"{self.learner.name} has no meta-parameters: only evaluate it.")
        if not self._can_train:
            raise ValueError("This Experiment has no tasks to train on. Pass tasks.")
        return self._trainer.train(self._steps if steps is None else steps, 0, *self._frequencies)

    def evaluate(self, eval_tasks: Mapping[str, Tasks] | None = None) -> "pd.DataFrame":
        """Runs the learner with its meta-parameters fixed, and returns the table of its steps.

        The columns are `dataset`, `batch` (the episode's number), `inner_step`, `loss`,
        `accuracy`, `examples_seen`, `sgd_loss` and `sgd_accuracy`. Given `eval_tasks` of its own,
        it logs and writes nothing.
        """
        if not eval_tasks:
            return self._reporter.report()
        evaluator = evaluation.Evaluator(self.learner, eval_tasks, *self._scoring)
        return evaluator.table(self._run.model_weights)

    def checkpoint(self, with_step: bool = False) -> Path:
        """Saves the whole run and returns the file, which `with_step` numbers and keeps."""
        folder = self._run.output_dir
        if folder is None:
            raise ValueError("This Experiment has nowhere to save. Give it an output_dir.")
        self._trainer.save_state(keep=with_step)
        return folder / (f"model_{self.step}.pkl.gz" if with_step else "model.pkl.gz")

    def restore(self, checkpoint: PathLike) -> list[str]:
        """Lays the meta-parameters in a checkpoint or run's folder over ours, by name.

        This is a warm start: step, optimizer and arrays that the file lacks stay as they are.
        Returns the names taken, such as `cell/gates/kernel`.
        """
        contents = checkpoints.read(checkpoint)
        stored = dict(zip(contents.get("weight_names", ()), contents["flat_weights"], strict=False))
        taken = []

        def overlaid(path: Any, present: Any) -> Any:
            array = stored.get(f"[0]{jax.tree_util.keystr(path)}")  # 0 is the model, 1 the loss
            if array is None:
                return present
            taken.append(jax.tree_util.keystr(path, simple=True, separator="/"))
            if np.shape(array) != present.shape:
                raise ValueError(
                    f"{checkpoint} has {taken[-1]} of shape {np.shape(array)}, and this learner "
                    f"{present.shape}. Build the learner with the sizes that it was trained with."
                )
            return array

        weights = jax.tree.map_with_path(overlaid, self._run.model_weights)
        if not taken:
            raise ValueError(f"{checkpoint} has no array named as one of this {self.learner.name}.")
        self._run.train_state.put_model(weights)
        self.learner.weights = self._run.model_weights
        return taken

    def close(self) -> None:
        """Draws the learning curve and closes the loggers."""
        self._run.close()

    def __exit__(self, *exception: object) -> None:
        self.close()


@configurable
def train_experiment(
    output_dir: PathLike, steps: int | None = None, force: bool = False
) -> TrainerState:
    """A job for `trax-ring train`: trains the `Experiment` that gin describes."""
    with Experiment(gin.REQUIRED, output_dir=output_dir, **forcing(force)) as experiment:
        return experiment.train(steps)


@configurable
def evaluate_experiment(output_dir: PathLike, force: bool = False) -> None:
    """A job for `trax-ring train`: only evaluates the `Experiment` that gin describes."""
    with Experiment(gin.REQUIRED, output_dir=output_dir, **forcing(force)) as experiment:
        experiment.evaluate()


class _Reporter(Callback):
    """Evaluates at each of the run's reports, logs the summary and writes table and plot."""

    output_files = "evaluation.ftr", "evaluation.png"

    def __init__(self, evaluator: evaluation.Evaluator) -> None:
        self._evaluator = evaluator
        self._run: RunView | None = None

    def on_start(self, run: RunView) -> None:
        self._run = run

    def on_report(self, run: RunView) -> None:
        self.report()

    def report(self) -> "pd.DataFrame":
        run = self._run
        if run is None:
            raise ValueError("There is nothing to evaluate on. Pass eval_tasks.")
        table = self._evaluator.table(run.model_weights)
        summary = evaluation.summarize(table).to_dict("index")
        values = {
            f"metrics/{name}/{metric}": value
            for name, metrics in summary.items()
            for metric, value in metrics.items()
            # Only a regression leaves SGD without an accuracy.
            if metric.endswith("loss") or not np.isnan(metrics["sgd_accuracy"])
        }
        run.directions.update({name: name.endswith("accuracy") for name in values})
        run.record("eval", values)
        if run.is_chief and run.output_dir:
            table_file, plot_file = (run.output_dir / name for name in self.output_files)
            with atomic_path(table_file) as partial:
                table.to_feather(partial)
            evaluation.plot_accuracy(table, plot_file)
        return table


def _side_by_side(streams: Sequence[Tasks]) -> Any:
    """One stream whose inputs and labels are tuples, with an entry from each of `streams`."""
    if len(streams) == 1:
        return streams[0]

    def episodes(key: jax.Array) -> Any:
        drawn = [tasks(jax.random.fold_in(key, i)) for i, tasks in enumerate(streams)]
        return tuple(zip(*drawn, strict=True))

    return episodes
