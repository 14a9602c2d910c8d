"""`train` and `Trainer`: training set up from gin, or in one call."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import gin
import jax

from trax_ring import data, optimizers
from trax_ring import layers as tl
from trax_ring._checks import check_counts
from trax_ring._config import configurable
from trax_ring._files import PathLike
from trax_ring.supervised import _arguments, _folder, _optimizing, _plan, rules
from trax_ring.supervised._arguments import built
from trax_ring.supervised._cluster import Cluster
from trax_ring.supervised._run import Run
from trax_ring.supervised.callbacks import Callback, LearningCurve
from trax_ring.supervised.history import History
from trax_ring.supervised.loggers import Logger

__all__ = ["OptState", "Trainer", "TrainerState", "epochs", "train"]


class OptState(NamedTuple):
    """The `(model, loss)` weights, the update rule's state, and the optimizer's parameters."""

    weights: Any
    slots: Any
    opt_params: Any


class _TrainerFields(NamedTuple):
    step: int
    opt_state: OptState
    history: History
    model_state: Any


class TrainerState(_TrainerFields):
    """`(step, opt_state, history, model_state)`, with a leading device axis if there are several.

    `opt_state.weights[0]` and `model_state[0]` are the model's. `stop_reason` says why the run
    ended, and `failed` whether it went wrong, as with a NaN; they are not part of the tuple.
    """

    stop_reason: str | None = None
    failed: bool = False


@configurable
class Trainer:
    """Trains `Serial(model, loss_fn)` on `inputs`, resuming from `output_dir` if it has a run.

    Args:
      model: A function of `mode` that builds the model, or a layer, which gets the trained
        weights after each `train` or `train_epoch`. Parts that come with weights keep them.
      loss_fn: A layer from the model's outputs and the rest of the batch to a scalar; None if
        the model's own output is the loss.
      optimizer: One of `trax_ring.optimizers` or an optax transformation, or a function that
        builds one.
      lr_schedule: A function from the step to the learning rate or to a dict of values, or a
        number. None: an optimizer object keeps its own rate, a class gets `multifactor()`.
      inputs: A `data.Inputs` or `data.KeyedInputs`, or a function that returns one.
      n_devices: How many devices to use; by default all, of all processes.
      checkpoints_at: Steps whose checkpoints are kept as `model_<step>.pkl.gz`.
      metrics: Layers by name. By default the loss, and accuracies if it is a cross-entropy.
      checkpoint_highest, checkpoint_lowest: A metric whose best checkpoint is kept.
      init_checkpoint: A file with weights to start from, if there is no run to resume.
      update_rule: One of `rules`; by default `Backprop`.
      callbacks, loggers: See those modules. By default the terminal, TensorBoard and JSON Lines.
      eval_inputs: Further inputs by name, evaluated as `metrics/<name>/<metric>`.
      devices: The JAX devices to use, instead of a count.
      mixed_precision: Compute matrix products in bfloat16; weights and sums stay float32.
      data_per_process: Each process's stream yields that process's share, not the whole batch.
      pad_batches: Fill a batch that does not divide among the devices with rows of zeros.
      restore_data_position: On resuming, replay each stream up to where it was.
      has_weights: True makes a batch without loss weights an error; otherwise they are ones.
      id_to_mask: A target whose loss weight is zero.
      nontrainable_param_map: Which of the schedule's values sets which named entry of the state.
    """

    def __init__(
        self,
        model: Any,
        loss_fn: Any,
        optimizer: Any,
        lr_schedule: Any,
        inputs: Any,
        output_dir: PathLike | None = None,
        random_seed: int | None = None,
        n_devices: int | None = None,
        checkpoints_at: Sequence[int] | None = None,
        should_save_checkpoints: bool = True,
        should_write_summaries: bool = True,
        metrics: Mapping[str, Any] | None = None,
        checkpoint_highest: str | None = None,
        checkpoint_lowest: str | None = None,
        init_checkpoint: PathLike | None = None,
        *,
        update_rule: Any = rules.Backprop,
        callbacks: Sequence[Any] = (),
        loggers: Sequence[Any] | None = None,
        eval_inputs: Mapping[str, Any] | None = None,
        devices: Sequence[Any] | None = None,
        mixed_precision: bool = False,
        data_per_process: bool = False,
        pad_batches: bool = False,
        restore_data_position: bool = True,
        has_weights: bool | None = None,
        id_to_mask: int | None = None,
        nontrainable_param_map: Mapping[str, str] | None = None,
    ) -> None:
        self._cluster = cluster = Cluster(n_devices, devices)
        self._kept_steps = tuple(checkpoints_at or ())
        inputs_kinds = (data.Inputs, data.KeyedInputs)
        inputs = built(inputs, inputs_kinds, "inputs")
        loss = tl.Serial() if loss_fn is None else built(loss_fn, tl.Layer, "loss_fn")
        optimizing = _optimizing.adapt(optimizer)
        schedule = _arguments.schedule_of(lr_schedule, optimizer, optimizing, lambda: self.history)
        rule = built(update_rule, rules.UpdateRule, "update_rule")
        train_source = _plan.source_of(inputs, "train", cluster.n_devices)
        heads = _arguments.metrics_of(metrics, loss)
        evaluated = [("train", inputs, "train_eval", ""), ("eval", inputs, "eval", "")] + [
            ("eval", built(named, inputs_kinds, f"eval_inputs[{name!r}]"), "eval", f"{name}/")
            for name, named in sorted((eval_inputs or {}).items())
        ]
        watchers = [built(callback, Callback, "A callback") for callback in callbacks]
        watchers += _arguments.best_keepers(checkpoint_highest, checkpoint_lowest)
        if should_write_summaries:
            watchers.append(LearningCurve())
        plan = _plan.Plan(
            model=_arguments.model_in_mode(model, "train"),
            eval_model=_arguments.model_in_mode(model, "eval"),
            tasks=[_plan.Task(train_source, loss, optimizing, schedule, rule)],
            evaluations=[
                _plan.Evaluation(
                    mode, _plan.source_of(of, stream, cluster.n_devices), heads, 0, prefix
                )
                for mode, of, stream, prefix in evaluated
            ],
            callbacks=watchers,
            loggers=loggers and [built(logger, Logger, "A logger") for logger in loggers],
            writes_summaries=should_write_summaries,
            saves_checkpoints=should_save_checkpoints,
            restores_data_position=restore_data_position,
            data_per_process=data_per_process,
            pad_batches=pad_batches,
            mixed_precision=mixed_precision,
            has_weights=has_weights,
            id_to_mask=id_to_mask,
            nontrainable_param_map=nontrainable_param_map or {},
        )
        self._run = Run(plan, cluster)
        self._seed = random_seed
        self._trains_in_place = isinstance(model, tl.Layer)
        self._open(output_dir, init_checkpoint)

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
        self._open(output_dir, init_checkpoint)

    def train(
        self,
        steps: int,
        eval_steps: int = 10,
        eval_frequency: int = 100,
        checkpoint_frequency: int | None = None,
    ) -> TrainerState:
        """Trains until step `steps`, or until a callback or a signal stops it.

        It evaluates after step 1, each multiple of `eval_frequency` and the last step, and saves
        then too, unless `checkpoint_frequency` gives saving a period of its own.
        """
        if self.step >= steps > 0:
            self._run.message(f"Step {steps} is reached already. To train on, ask for more steps.")
        report_at = _plan.every(eval_frequency, 1, steps)
        save_at = _plan.every(checkpoint_frequency, steps) if checkpoint_frequency else report_at
        self._advance(steps - self.step, eval_steps, report_at, save_at)
        state = self.state
        state.stop_reason = self.stop_reason or f"reached step {self.step}"
        return state

    def train_epoch(self, n_steps: int, n_eval_steps: int) -> None:
        """Takes `n_steps` steps, evaluates and saves. A signal takes effect after a checkpoint."""
        at_end = _plan.every(None, self.step + n_steps)
        self._advance(n_steps, n_eval_steps, at_end, at_end)
        self._run.raise_deferred_signal()

    def train_step(self, batch: Any = None) -> Mapping[str, float]:
        """Takes a step on `batch` or the next one. Reading the metrics returned waits for it."""
        return self._run.take_step(batch)

    def evaluate(self, n_eval_steps: int) -> None:
        """Records the metrics, averaged over that many training and evaluation batches."""
        self._set_eval_steps(n_eval_steps)
        self._run.report()

    def save_state(self, keep: bool = False, prefix: str = _folder.LAST) -> None:
        """Writes `<prefix>.pkl.gz`, and with `keep` also `<prefix>_<step>.pkl.gz`."""
        self._run.save(*([f"{prefix}_{self.step}"] if keep else []), prefix)

    def print_n_weights(self) -> None:
        """Prints how many numbers the model's weights hold."""
        print(f"Total number of trainable weights: {self._run.n_weights()}")

    def close(self) -> None:
        """Draws the learning curve and closes the loggers."""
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
        """Why the last `train` or `train_epoch` ended early, if it did."""
        return self._run.stop_reason

    @property
    def n_devices(self) -> int:
        """How many devices train, over all processes."""
        return self._cluster.n_devices

    @property
    def output_dir(self) -> Path | None:
        """The folder of the present run."""
        return self._run.output_dir

    @property
    def learning_rate(self) -> float | None:
        """The rate of the next step; None if an optax transformation keeps it to itself."""
        rate = self._run.optimizer_parameters().get("learning_rate")
        return None if rate is None else float(rate)

    @property
    def model_weights(self) -> Any:
        """A copy of the model's weights, without a device axis. Can be assigned."""
        return self._run.model_weights

    @model_weights.setter
    def model_weights(self, weights: Any) -> None:
        self._run.learner.put_model(weights=weights)

    @property
    def model_state(self) -> Any:
        """A copy of the model's state, without a device axis. Can be assigned."""
        return self._run.learner.fetch_model()[1]

    @model_state.setter
    def model_state(self, state: Any) -> None:
        self._run.learner.put_model(state=state)

    @property
    def rule_state(self) -> Any:
        """The update rule's state as NumPy arrays, with its sharded parts whole."""
        return self._run.learner.fetch().rule_state

    @property
    def state(self) -> TrainerState:
        """A copy of the whole state of training."""
        weights, state, slots = self._run.learner.copy()
        opt_params = jax.tree.map(jax.numpy.asarray, self._run.optimizer_parameters())
        opt_state = OptState(weights, slots, tl.for_n_devices(opt_params, self.n_devices))
        result = TrainerState(self.step, opt_state, self.history, state)
        result.stop_reason, result.failed = self.stop_reason, self._run.failed
        return result

    def _open(self, output_dir: PathLike | None, init_checkpoint: PathLike | None) -> None:
        self._run.open(output_dir, self._seed, init_checkpoint)
        if self.step == 0:
            self.save_state()

    def _advance(
        self, n_steps: int, eval_steps: int, report_at: _plan.When, save_at: _plan.When
    ) -> None:
        self._set_eval_steps(eval_steps)
        keep_at = _plan.every(None, *self._kept_steps)
        self._run.advance(n_steps, _plan.Calendar(report_at, save_at, keep_at))
        if self._trains_in_place:
            self._run.learner.update_layers()

    def _set_eval_steps(self, n_batches: int) -> None:
        for evaluation in self._run.plan.evaluations:
            evaluation.n_batches = n_batches or 0


@configurable
def train(
    output_dir: PathLike | None,
    model: Any = gin.REQUIRED,
    loss_fn: Any = tl.WeightedCategoryCrossEntropy,
    inputs: Any = data.batcher,
    optimizer: Any = optimizers.Adafactor,
    lr_schedule_fn: Any = None,
    trainer_class: Callable[..., Trainer] = Trainer,
    steps: int = 1000,
    checkpoints_at: Sequence[int] | None = None,
    eval_steps: int = 10,
    eval_frequency: int = 100,
    random_seed: int | None = None,
    save_graphs: bool = True,
    metrics: Mapping[str, Any] | None = None,
    checkpoint_highest: str | None = None,
    checkpoint_lowest: str | None = None,
    *,
    update_rule: Any = None,
    lr_schedule: Any = None,
    checkpoint_frequency: int | None = None,
    permanent_checkpoints_at: Sequence[int] | None = None,
    permanent_checkpoint_frequency: int | None = None,
    init_checkpoint: PathLike | None = None,
    n_devices: int | None = None,
    devices: Sequence[Any] | None = None,
    callbacks: Sequence[Any] | None = None,
    loggers: Sequence[Any] | None = None,
    eval_inputs: Mapping[str, Any] | None = None,
    mixed_precision: bool | None = None,
    data_per_process: bool | None = None,
    pad_batches: bool | None = None,
    restore_data_position: bool | None = None,
    has_weights: bool | None = None,
    id_to_mask: int | None = None,
    nontrainable_param_map: Mapping[str, str] | None = None,
    use_loop: bool = False,
) -> TrainerState:
    """Trains a model until step `steps`, resuming the run in `output_dir` if there is one.

    `Trainer` and `Trainer.train` describe most arguments; None leaves one to the Trainer.

    Args:
      lr_schedule_fn: A function that builds the schedule, as `@multifactor` does in gin.
      lr_schedule: The schedule itself, instead.
      save_graphs: Write the model's structure to `layers.txt`.
      permanent_checkpoints_at, permanent_checkpoint_frequency: More steps for `checkpoints_at`.
      use_loop: Trax's switch. Only False is accepted; for a Loop, build a `training.Loop`.
    """
    if use_loop:
        raise ValueError("train always returns a TrainerState. For a Loop, build a training.Loop.")
    check_counts(
        0,
        steps=steps,
        eval_steps=eval_steps,
        eval_frequency=eval_frequency,
        checkpoint_frequency=checkpoint_frequency,
    )
    period = permanent_checkpoint_frequency or steps + 1
    options = {
        "random_seed": random_seed,
        "checkpoints_at": [
            *(checkpoints_at or ()),
            *(permanent_checkpoints_at or ()),
            *range(period, steps + 1, period),
        ]
        or None,
        "metrics": metrics,
        "checkpoint_highest": checkpoint_highest,
        "checkpoint_lowest": checkpoint_lowest,
        "init_checkpoint": init_checkpoint,
        "update_rule": update_rule,
        "n_devices": n_devices,
        "devices": devices,
        "callbacks": callbacks,
        "loggers": loggers,
        "eval_inputs": eval_inputs,
        "mixed_precision": mixed_precision,
        "data_per_process": data_per_process,
        "pad_batches": pad_batches,
        "restore_data_position": restore_data_position,
        "has_weights": has_weights,
        "id_to_mask": id_to_mask,
        "nontrainable_param_map": nontrainable_param_map,
    }
    if lr_schedule is None:
        lr_schedule = _arguments.schedule_from_builder(lr_schedule_fn)
    given = {name: value for name, value in options.items() if value is not None}
    trainer = trainer_class(model, loss_fn, optimizer, lr_schedule, inputs, output_dir, **given)
    if save_graphs:
        trainer._run.folder.write_text("layers.txt", f"{trainer._run.plan.model}\n")
    try:
        state = trainer.train(steps, eval_steps, eval_frequency, checkpoint_frequency)
        trainer.close()
    finally:
        trainer._run.release()
    return state


def epochs(total_steps: int, steps_to_skip: int, epoch_steps: Iterable[int]) -> Iterator[int]:
    """The steps for each `train_epoch` of a run with these epochs, after `steps_to_skip`."""
    done = steps_to_skip
    for end in itertools.accumulate(epoch_steps):
        if done >= total_steps:
            return
        if end > done:
            yield min(end, total_steps) - done
            done = end
