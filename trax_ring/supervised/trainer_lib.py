"""`train` and `Trainer`: training set up from gin, or in one call."""

import contextlib
import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from pathlib import Path
from typing import Any, Self

import gin
import jax

from trax_ring import data, optimizers
from trax_ring import layers as tl
from trax_ring.core import paths
from trax_ring.data.targets import ClassWeights
from trax_ring.storage import run_folder
from trax_ring.storage.files import PathLike
from trax_ring.supervised import _arguments
from trax_ring.supervised._arguments import AnyInputs, Auto
from trax_ring.supervised._helpers import init_random_number_generators
from trax_ring.supervised._trainer_state import OptState, TrainerState, state_of
from trax_ring.supervised._turns import ByPart, Order, Turns
from trax_ring.support import gin_state
from trax_ring.support.checks import check_counts
from trax_ring.support.config import Given, built, configurable, passing_keywords_to
from trax_ring.support.seeding import restoring_random
from trax_ring.support.types import Tree
from trax_ring.train import rules
from trax_ring.train.callbacks import Callback, LearningCurve
from trax_ring.train.history import History
from trax_ring.train.loggers import JsonLines
from trax_ring.train.optimizing import AnyOptimizer
from trax_ring.train.plan import (
    Calendar,
    Evaluation,
    Plan,
    Schedule,
    Settings,
    Task,
    When,
    every,
    never,
)
from trax_ring.train.run import LastStep, Run

__all__ = [
    "OptState",
    "Trainer",
    "TrainerState",
    "epochs",
    "init_random_number_generators",
    "plan_keywords",
    "train",
]

LAYERS_FILE = "layers.txt"
USUAL_FILES = LAYERS_FILE, *JsonLines().output_files, *LearningCurve.output_files
"""What `train` writes by default, besides its checkpoint, config.gin and TensorBoard's events."""


@configurable
class Trainer:
    """Trains `Serial(model, loss_fn)` on `inputs`, resuming from `output_dir` if it has a run.

    Args:
      model: A function of `mode` that builds the model, or a layer, which gets the trained
        weights after each `train` or `train_epoch`. Parts that come with weights keep them.
      loss_fn: A layer from the model's outputs and the rest of the batch to a scalar; None if
        the model's own output is the loss. 'auto' is the loss that suits the target of
        `data.from_table` and its kin, and for other data `WeightedCategoryCrossEntropy`.
        A dict by path gives each part of the model a loss that trains only that part. Then
        `optimizer`, `lr_schedule` and `update_rule` may be dicts with the same keys.
      optimizer: One of `trax_ring.optimizers` or an optax transformation, or a function that
        builds one.
      lr_schedule: A function from the step to the learning rate or to a dict of values, or a
        number. None: an optimizer that was given a rate keeps it; any other gets
        `multifactor()`.
      inputs: A `data.Inputs` or a `data.Source`, or a function that returns one.
      n_devices: How many devices to use; by default all, of all processes.
      checkpoints_at: Steps whose checkpoints are kept as `model_<step>.pkl.gz`.
      metrics: Layers by name. By default the loss, and accuracies or errors that go with it.
      checkpoint_highest, checkpoint_lowest: A metric whose best checkpoint is kept.
      init_checkpoint: A file with weights to start from, if there is no run to resume.
      update_rule: One of `rules`; by default `Backprop`.
      callbacks: See that module.
      eval_inputs: Further inputs by name, evaluated as `metrics/<name>/<metric>`.
      class_weights: How much each class counts in the loss: 'balanced', a list, or by name.
      ema: The decay, such as 0.999, of a moving average of the weights. The average is evaluated,
        and is the model that the run gives.
      turns: How many steps each part of `loss_fn` takes in a round, as a dict, or the parts of a
        round as a list. By default one each.
      **settings: The fields of `Settings`, such as `loggers` and `mixed_precision`.

    Attributes:
      run: The loop itself, whose `steps` is a generator.
      keep_at: Tells of a step whether its checkpoint is kept.
    """

    _turns = Turns()

    @passing_keywords_to(Settings)
    @restoring_random()
    def __init__(
        self,
        model: Given[tl.Layer],
        loss_fn: ByPart[Given[tl.Layer] | Auto | None],
        optimizer: ByPart[Given[AnyOptimizer]],
        lr_schedule: ByPart[Schedule | float | None],
        inputs: Given[AnyInputs],
        output_dir: PathLike | None = None,
        random_seed: int | None = None,
        n_devices: int | None = None,
        checkpoints_at: Sequence[int] | None = None,
        should_save_checkpoints: bool = True,
        should_write_summaries: bool = True,
        metrics: Mapping[str, Given[tl.Layer]] | None = None,
        checkpoint_highest: str | None = None,
        checkpoint_lowest: str | None = None,
        init_checkpoint: PathLike | None = None,
        *,
        update_rule: ByPart[Given[rules.UpdateRule]] = rules.Backprop,
        callbacks: Sequence[Given[Callback]] = (),
        eval_inputs: Mapping[str, Given[AnyInputs]] | None = None,
        class_weights: ClassWeights | None = None,
        ema: float | None = None,
        turns: Order | None = None,
        **settings: Any,
    ) -> None:
        options = Settings(n_devices=n_devices, **settings)
        n_devices = options.cluster.n_devices
        self.keep_at = every(None, *checkpoints_at or ())
        # Under a mesh, a pretrained model is read straight into shards.
        with jax.set_mesh(options.cluster.mesh) if options.cuts_weights else nullcontext():
            trained, evaluated = (_arguments.model_in_mode(model, m) for m in ("train", "eval"))
        inputs = _arguments.inputs_for(trained, inputs, "inputs")
        sources = inputs.sources(n_devices, options.data_per_process)
        target = inputs.coding.target if inputs.coding else None
        self._turns = by_turns = Turns.of(loss_fn, turns)
        tasks, usual = [], dict[str, tl.Layer]()
        for part in by_turns.parts:
            pick = functools.partial(by_turns.value_for, part)
            loss, of_loss = _arguments.loss_and_metrics(pick(loss_fn, "loss_fn"), target, n_devices)
            if class_weights is not None:
                loss = _arguments.with_class_weights(loss, class_weights, target)
            schedule = _arguments.schedule_of(
                pick(lr_schedule, "lr_schedule"), lambda: self.history
            )
            how = pick(optimizer, "optimizer"), schedule, pick(update_rule, "update_rule")
            tasks.append(task := Task(sources.training, loss, *how, trains=part))
            of_loss = {"loss": loss, **inputs.usual_metrics(of_loss)}
            usual |= {paths.joined(task.name, name): each for name, each in of_loss.items()}
        heads = _arguments.sorted_metrics(usual if metrics is None else metrics)
        evaluations = [Evaluation("train", sources.training_sample, heads)]
        if sources.held_out is not None:
            evaluations.append(Evaluation("eval", sources.held_out, heads))
        for name, named in sorted((eval_inputs or {}).items()):
            other = _arguments.inputs_for(trained, named, f"eval_inputs[{name!r}]")
            _, whole, held_out = other.sources(n_devices, options.data_per_process)
            source = whole if held_out is None else held_out
            evaluations.append(Evaluation("eval", source, heads, prefix=f"{name}/"))
        facts = inputs.facts() | by_turns.facts() | dict(options.defined_by or {})
        plan = Plan(
            trained,
            tasks,
            evaluations,
            _callbacks(callbacks, checkpoint_highest, checkpoint_lowest, should_write_summaries),
            dataclasses.replace(options, defined_by=facts),
            model_for_eval=evaluated,
            which_task=by_turns.which_task,
            writes_summaries=should_write_summaries,
            saves_checkpoints=should_save_checkpoints,
            coding=_arguments.coding_for(inputs.coding, tasks[0].loss),
            output_files=USUAL_FILES,
            ema=ema,
            repeats_batch=by_turns.repeats_batch,
        )
        self._seed, self._trains_in_place = random_seed, isinstance(model, tl.Layer)
        self.run = Run(plan).open(output_dir, random_seed, init_checkpoint)
        if summary := inputs.summary():
            self.run.message(summary)

    @classmethod
    def of(cls, run: Run, keep_at: When = never) -> Self:
        """Trax's API to a `Run` that is open already."""
        trainer = cls.__new__(cls)
        trainer.run, trainer.keep_at = run, keep_at
        trainer._seed, trainer._trains_in_place = run.seed, True
        return trainer

    def reset(
        self,
        output_dir: PathLike | None,
        init_checkpoint: PathLike | None = None,
        random_seed: int | None = None,
    ) -> None:
        """Ends the present run, and resumes the one in `output_dir` or starts one there.

        Nothing is compiled again. Without `random_seed` the seed stays as it was given.
        """
        self.close()
        self._seed = self._seed if random_seed is None else random_seed
        self.run.open(output_dir, self._seed, init_checkpoint)

    def train(
        self,
        steps: int | None = None,
        eval_steps: int | None = None,
        eval_frequency: int | None = None,
        checkpoint_frequency: int | None = None,
        *,
        epochs: int | None = None,
    ) -> TrainerState:
        """Trains for `steps` or `epochs` in all, or until a callback or a signal stops it.

        It evaluates after step 1, after the last step, and every `eval_frequency` steps: by default
        100, or one epoch. It saves then too, unless `checkpoint_frequency` gives saving a period of
        its own. An evaluation scores at most `eval_steps` batches; by default all of a finite set.
        """
        _check_length(steps, epochs)
        check_counts(0, eval_frequency=eval_frequency, checkpoint_frequency=checkpoint_frequency)

        # A stream tells its length only at the end of its first pass.
        def steps_of(n_epochs: int) -> int | None:
            length = self.run.steps_per_epoch()
            return None if length is None else self._turns.steps_for(n_epochs * length)

        def last() -> int | None:
            return steps_of(epochs) if epochs else steps or 0

        def report_at(step: int) -> bool:
            usual = 100 if epochs is None else steps_of(1)
            return every(usual if eval_frequency is None else eval_frequency, 1)(step)

        save_at = every(checkpoint_frequency) if checkpoint_frequency else report_at
        if last() is None:
            self.run.message("The data states no length, so an epoch lasts until the stream ends.")
        elif self.step >= (last() or math.inf):
            self.run.message(f"Step {last()} is reached already. To train on, ask for more steps.")
        self._advance(last, Calendar(report_at, save_at, eval_steps=eval_steps, is_final=True))
        state = self.state
        state.stop_reason = self.stop_reason or f"reached step {self.step}"
        return state

    def train_epoch(self, n_steps: int, n_eval_steps: int | None) -> None:
        """Takes `n_steps` steps, evaluates and saves. A signal takes effect after a checkpoint."""
        check_counts(0, n_steps=n_steps)
        at_end = every(None, self.step + n_steps)
        self._advance(self.step + n_steps, Calendar(at_end, at_end, eval_steps=n_eval_steps))
        self.run.raise_deferred_signal()

    def train_step(self, batch: Tree = None) -> Mapping[str, float]:
        """Takes a step on `batch` or the next one. Reading the metrics returned waits for it."""
        return self.run.take_step(batch)

    def evaluate(self, n_eval_steps: int | None = None) -> None:
        """Records the metrics of at most that many training and evaluation batches."""
        self.run.report(n_eval_steps)

    def save_state(self, keep: bool = False, prefix: str = run_folder.LAST) -> None:
        """Writes `<prefix>.pkl.gz`, and with `keep` also `<prefix>_<step>.pkl.gz`."""
        self.run.save(*([f"{prefix}_{self.step}"] if keep else []), prefix)

    def print_n_weights(self) -> None:
        """Prints how many numbers the model's weights hold."""
        print(f"Total number of trainable weights: {self.run.n_weights()}")

    def close(self) -> None:
        """Draws the learning curve and closes the loggers."""
        self.run.close()

    @property
    def step(self) -> int:
        """How many steps have been taken."""
        return self.run.step

    @property
    def history(self) -> History:
        """The metrics reported so far."""
        return self.run.history

    @property
    def stop_reason(self) -> str | None:
        """Why the last `train` or `train_epoch` ended early, if it did."""
        return self.run.stop_reason

    @property
    def n_devices(self) -> int:
        """How many devices train, over all processes."""
        return self.run.cluster.n_devices

    @property
    def output_dir(self) -> Path | None:
        """The folder of the present run."""
        return self.run.output_dir

    @property
    def learning_rate(self) -> float | None:
        """The rate of the next step; None if an optax transformation keeps it to itself."""
        rate = self.run.optimizer_parameters().get("learning_rate")
        return None if rate is None else float(rate)

    @property
    def model_weights(self) -> Tree:
        """A copy of the model's weights, without a device axis. Can be assigned."""
        return self.run.model_weights

    @model_weights.setter
    def model_weights(self, weights: Tree) -> None:
        self.run.train_state.put_model(weights=weights)

    @property
    def model_state(self) -> Tree:
        """A copy of the model's state, without a device axis. Can be assigned."""
        return self.run.train_state.fetch_model()[1]

    @model_state.setter
    def model_state(self, state: Tree) -> None:
        self.run.train_state.put_model(state=state)

    @property
    def rule_state(self) -> Tree:
        """The update rule's state as NumPy arrays, with its sharded parts whole."""
        return self.run.train_state.fetch().rule_state

    @property
    def state(self) -> TrainerState:
        """A copy of the whole state of training."""
        return state_of(self.run)

    def _advance(self, last: LastStep, calendar: Calendar) -> None:
        check_counts(0, eval_steps=calendar.eval_steps)
        train_state = self.run.train_state
        with train_state.updating_layers() if self._trains_in_place else contextlib.nullcontext():
            self.run.advance(last, dataclasses.replace(calendar, keep_at=self.keep_at))


@configurable
@passing_keywords_to(Trainer)
def train(
    output_dir: PathLike | None,
    model: Given[tl.Layer] = gin.REQUIRED,
    loss_fn: ByPart[Given[tl.Layer] | Auto | None] = "auto",
    inputs: Given[AnyInputs] = data.batcher,
    optimizer: ByPart[Given[AnyOptimizer]] = optimizers.Adafactor,
    lr_schedule_fn: Any = None,
    trainer_class: Callable[..., Trainer] = Trainer,
    steps: int | None = None,
    checkpoints_at: Sequence[int] | None = None,
    eval_steps: int | None = None,
    eval_frequency: int | None = None,
    random_seed: int | None = None,
    save_graphs: bool = True,
    metrics: Mapping[str, Given[tl.Layer]] | None = None,
    checkpoint_highest: str | None = None,
    checkpoint_lowest: str | None = None,
    *,
    epochs: int | None = None,
    lr_schedule: ByPart[Schedule | float | None] = None,
    checkpoint_frequency: int | None = None,
    permanent_checkpoints_at: Sequence[int] | None = None,
    permanent_checkpoint_frequency: int | None = None,
    init_checkpoint: PathLike | None = None,
    n_devices: int | None = None,
    use_loop: bool = False,
    **options: Any,
) -> TrainerState:
    """Trains a model until step `steps`, resuming the run in `output_dir` if there is one.

    `Trainer` and `Trainer.train` describe most arguments; None leaves one to the Trainer.

    Args:
      steps, epochs: How long to train in all: one or the other, by default 1000 steps.
      eval_frequency: By default 100 steps, or one epoch if `epochs` is given.
      lr_schedule_fn: A function that builds the schedule, as `@multifactor` does in gin.
      lr_schedule: The schedule itself. It replaces an `lr_schedule_fn` that gin binds.
      save_graphs: Write the model's structure to `layers.txt`.
      permanent_checkpoints_at, permanent_checkpoint_frequency: More steps for `checkpoints_at`.
      use_loop: Trax's switch. Only False is accepted; for a Loop, build a `training.Loop`.
    """
    if use_loop:
        raise ValueError("train always returns a TrainerState. For a Loop, build a training.Loop.")
    if inputs is data.batcher and not gin_state.is_in_use():
        raise ValueError("Give train its data by keyword, as in inputs=data.from_arrays(x, y).")
    overrides_a_file = "lr_schedule_fn" in gin.get_bindings(train, resolve_references=False)
    if lr_schedule is not None and lr_schedule_fn is not None and not overrides_a_file:
        raise ValueError("Give lr_schedule or lr_schedule_fn, not both.")
    steps = 1000 if steps is None and epochs is None else steps
    _check_length(steps, epochs)
    check_counts(0, permanent_checkpoint_frequency=permanent_checkpoint_frequency)
    kept = [*(checkpoints_at or ()), *(permanent_checkpoints_at or ())]
    options |= {
        "random_seed": random_seed,
        "checkpoints_at": kept or None,
        "metrics": metrics,
        "checkpoint_highest": checkpoint_highest,
        "checkpoint_lowest": checkpoint_lowest,
        "init_checkpoint": init_checkpoint,
        "n_devices": n_devices,
    }
    if lr_schedule is None:
        lr_schedule = _arguments.schedule_from_builder(lr_schedule_fn)
    given = {name: value for name, value in options.items() if value is not None}
    trainer = trainer_class(model, loss_fn, optimizer, lr_schedule, inputs, output_dir, **given)
    if save_graphs:
        trainer.run.folder.notes[LAYERS_FILE] = f"{trainer.run.plan.model}\n"
    if permanent_checkpoint_frequency:
        trainer.keep_at = every(permanent_checkpoint_frequency, *kept)
    length = {} if epochs is None else {"epochs": epochs}
    with trainer.run:
        state = trainer.train(steps, eval_steps, eval_frequency, checkpoint_frequency, **length)
        trainer.close()
    return state


def plan_keywords(defaults: Mapping[str, Any] | None = None, /, **given: Any) -> dict[str, Any]:
    """The keywords for a job's `Plan`, from those with which a `Trainer` is watched and set up.

    They are `callbacks`, `checkpoint_highest`, `checkpoint_lowest`, `should_save_checkpoints`,
    `should_write_summaries` (here off by default) and the fields of `Settings`. What is `given`,
    and not None, comes first, then what gin binds for `Trainer`, then `defaults`.
    """
    usual: dict[str, Any] = {
        "callbacks": (),
        "checkpoint_highest": None,
        "checkpoint_lowest": None,
        "should_write_summaries": False,
        "should_save_checkpoints": True,
    }
    names = {*usual, *(field.name for field in dataclasses.fields(Settings))}
    given = {name: value for name, value in given.items() if value is not None}
    bound = gin_state.use_bindings(Trainer, names - given.keys())
    keywords = {**usual, **(defaults or {}), **bound, **given}
    callbacks, highest, lowest, writes, saves = (keywords.pop(name) for name in usual)
    return {
        "callbacks": _callbacks(callbacks, highest, lowest, writes),
        "settings": Settings(**keywords),
        "writes_summaries": writes,
        "saves_checkpoints": saves,
    }


def _check_length(steps: int | None, epochs: int | None) -> None:
    if (steps is None) == (epochs is None):
        raise ValueError("Give steps or epochs, not both; set the other to None.")
    check_counts(0, steps=steps, epochs=epochs)


def _callbacks(
    own: Sequence[Given[Callback]], highest: str | None, lowest: str | None, draws_curve: bool
) -> list[Callback]:
    return [
        *(built(callback, Callback, "A callback") for callback in own),
        *_arguments.best_callbacks(highest, lowest),
        *([LearningCurve()] if draws_curve else []),
    ]


def epochs(total_steps: int, steps_to_skip: int, epoch_steps: Iterable[int]) -> Iterator[int]:
    """The steps for each `train_epoch` of a run with these epochs, after `steps_to_skip`."""
    done = steps_to_skip
    for end in itertools.accumulate(epoch_steps):
        if done >= total_steps:
            return
        if end > done:
            yield min(end, total_steps) - done
            done = end
