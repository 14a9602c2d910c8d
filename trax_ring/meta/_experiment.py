"""`Experiment`: meta-training and evaluation of a learner, on the one trainer."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import gin
import jax
import numpy as np

from trax_ring import data, optimizers
from trax_ring._checks import check_counts
from trax_ring._config import configurable
from trax_ring._files import PathLike, atomic_path
from trax_ring.meta import _evaluation
from trax_ring.meta._online import OnlineLearner
from trax_ring.meta._tasks import Tasks
from trax_ring.supervised import checkpoints, rules, trainer_lib
from trax_ring.supervised._arguments import built
from trax_ring.supervised.callbacks import Callback, RunView
from trax_ring.supervised.history import History

if TYPE_CHECKING:
    import pandas as pd


@configurable
class Experiment:
    """Meta-trains `learner` on `tasks` with Adam, resuming from `output_dir` if it has a run.

    Each evaluation logs `metrics/<name>/` `loss`, `accuracy`, `final_loss` and `final_accuracy`,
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
      **trainer_options: Further arguments of `Trainer`, such as `n_devices` and `loggers`.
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
        callbacks: Sequence[Any] = (),
        **trainer_options: Any,
    ) -> None:
        check_counts(eval_frequency=eval_frequency)
        self.learner: OnlineLearner = built(learner, OnlineLearner, "learner")
        streams = [tasks] if callable(tasks) else list(tasks)
        if not streams and not eval_tasks:
            raise ValueError("An Experiment needs tasks to train on, or eval_tasks.")
        self._can_train = bool(streams)
        self._steps = steps
        self._frequencies = eval_frequency, checkpoint_frequency
        self._eval_episodes = eval_episodes
        self._reporter = _Reporter(
            _evaluation.Evaluator(self.learner, eval_tasks or {}, eval_episodes)
        )
        if eval_tasks:
            callbacks = [self._reporter, *callbacks]
            streams = streams or [next(iter(eval_tasks.values()))]
        self._trainer = trainer_lib.Trainer(
            self.learner,
            _evaluation.MetaLoss(loss_type),
            optimizers.Adam(weight_decay_rate=0.0, eps=1e-8, clip_grad_norm=clip_grad_norm),
            learning_rate,
            data.KeyedInputs(_side_by_side(streams), batch_size),
            output_dir,
            random_seed,
            metrics={},
            update_rule=update_rule,
            callbacks=callbacks,
            **trainer_options,
        )
        self.learner.weights = self._trainer.model_weights
        if warm_start is not None and self.step == 0:
            self.restore(warm_start)

    @property
    def step(self) -> int:
        """How many steps of meta-training have been taken."""
        return self._trainer.step

    @property
    def history(self) -> History:
        """The metrics reported so far."""
        return self._trainer.history

    def train(self, steps: int | None = None) -> trainer_lib.TrainerState:
        """Trains until step `steps`, or until a callback or a signal stops it with a checkpoint."""
        if not jax.tree.leaves(self.learner.weights):
            raise ValueError(f"{self.learner.name} has no meta-parameters: only evaluate it.")
        if not self._can_train:
            raise ValueError("This Experiment has no tasks to train on. Pass tasks.")
        state = self._trainer.train(self._steps if steps is None else steps, 0, *self._frequencies)
        self.learner.weights = self._trainer.model_weights
        return state

    def evaluate(self, eval_tasks: Mapping[str, Tasks] | None = None) -> "pd.DataFrame":
        """Runs the learner with its meta-parameters fixed, and returns the table of its steps.

        The columns are `dataset`, `batch` (the episode's number), `inner_step`, `loss`,
        `accuracy` and `examples_seen`. Given `eval_tasks` of its own, it logs and writes nothing.
        """
        if not eval_tasks:
            return self._reporter.report()
        evaluator = _evaluation.Evaluator(self.learner, eval_tasks, self._eval_episodes)
        return evaluator.table(self._trainer.model_weights)

    def checkpoint(self, with_step: bool = False) -> Path:
        """Saves the whole run and returns the file, which `with_step` numbers and keeps."""
        folder = self._trainer.output_dir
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

        weights = jax.tree.map_with_path(overlaid, self._trainer.model_weights)
        if not taken:
            raise ValueError(f"{checkpoint} has no array named as one of this {self.learner.name}.")
        self._trainer.model_weights = weights
        self.learner.weights = self._trainer.model_weights
        return taken

    def close(self) -> None:
        """Draws the learning curve and closes the loggers."""
        self._trainer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


@configurable
def train_experiment(output_dir: PathLike, steps: int | None = None) -> trainer_lib.TrainerState:
    """A job for `trax-ring train`: trains the `Experiment` that gin describes."""
    with Experiment(gin.REQUIRED, output_dir=output_dir) as experiment:
        return experiment.train(steps)


@configurable
def evaluate_experiment(output_dir: PathLike) -> None:
    """A job for `trax-ring train`: only evaluates the `Experiment` that gin describes."""
    with Experiment(gin.REQUIRED, output_dir=output_dir) as experiment:
        experiment.evaluate()


class _Reporter(Callback):
    """Evaluates at each of the trainer's reports, logs the summary and writes table and plot."""

    def __init__(self, evaluator: _evaluation.Evaluator) -> None:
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
        summary = _evaluation.summarize(table).to_dict("index")
        run.record(
            "eval",
            {
                f"metrics/{name}/{metric}": value
                for name, metrics in summary.items()
                for metric, value in metrics.items()
            },
        )
        if run.is_chief and run.output_dir:
            with atomic_path(run.output_dir / "evaluation.ftr") as partial:
                table.to_feather(partial)
            _evaluation.plot_accuracy(table, run.output_dir / "evaluation.png")
        return table


def _side_by_side(streams: Sequence[Tasks]) -> Any:
    """One stream whose inputs and labels are tuples, with an entry from each of `streams`."""
    if len(streams) == 1:
        return streams[0]

    def episodes(key: jax.Array) -> Any:
        drawn = [tasks(jax.random.fold_in(key, i)) for i, tasks in enumerate(streams)]
        return tuple(zip(*drawn, strict=True))

    return episodes
