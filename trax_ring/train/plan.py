"""`Plan`: all that a `Run` is told, from its tasks to its settings."""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import gin
import jax
import optax

from trax_ring import layers as tl
from trax_ring.core import paths
from trax_ring.core.paths import Patterns
from trax_ring.data.coding import Coding
from trax_ring.data.source import Source
from trax_ring.parallel.cluster import Cluster
from trax_ring.support.checks import check_fields
from trax_ring.support.config import Given, built
from trax_ring.support.types import Tree
from trax_ring.train.batches import Batch, make_batch
from trax_ring.train.callbacks import Callback
from trax_ring.train.loggers import Logger
from trax_ring.train.lr_schedules import multifactor
from trax_ring.train.optimizing import AnyOptimizer, adapt, scheduled
from trax_ring.train.rules.backprop import Backprop
from trax_ring.train.rules.base import UpdateRule

When = Callable[[int], bool]
Schedule = Callable[[int], Any]
"""From the number of an update to its learning rate, or to a dict of values."""


def never(step: int) -> bool:
    """True at no step."""
    return False


def every(period: int | None, *also: int | None) -> When:
    """True at each multiple of `period`, if there is one, and at the steps in `also`."""
    return lambda step: step in also or bool(period and step % period == 0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The keywords that `train`, `Trainer`, `Loop` and every job take.

    Attributes:
      loggers: See that module. By default the terminal, TensorBoard and JSON Lines.
      n_devices: How many devices to use; by default all, of all processes.
      devices: The JAX devices to use, instead of a count.
      mixed_precision: Compute matrix products in bfloat16; weights and sums stay float32.
      data_per_process: Each process's stream yields that process's share, not the whole batch.
      pad_batches: Accept a batch size that does not divide among the devices, at some cost in
        speed. A stream's short last batch is always accepted.
      restore_data_position: On resuming, replay each stream up to where it was.
      has_weights: Whether a batch ends with loss weights. By default a field that follows the
        targets is taken for them, and missing ones are ones.
      id_to_mask: A target whose loss weight is zero.
      nontrainable_param_map: Which of the schedule's values sets which named entry of the state.
      defined_by: Facts of your own, such as a version of the data, that a resume must match.
      shard_weights: Give each device a share of the weights, gradients and optimizer slots.
      tensor_parallel: How many devices compute each product together, on one share of the batch.
      split_weights: For that, the axis to cut in the weights that each path pattern selects.
        Our Transformers need none.
      accumulate: Run each batch through the model in this many parts, for one update.
      remat: Path patterns of layers that are computed again for the gradient, to save memory.
      force: Start a run in a folder that has files named like its reports, and write over them.
    """

    loggers: Sequence[Logger | Callable[[], Logger]] | None = None
    n_devices: int | None = None
    devices: Sequence[jax.Device] | None = None
    mixed_precision: bool = False
    data_per_process: bool = False
    pad_batches: bool = False
    restore_data_position: bool = True
    has_weights: bool | None = None
    id_to_mask: int | None = None
    nontrainable_param_map: Mapping[str, str] | None = None
    defined_by: Mapping[str, str] | None = None
    shard_weights: bool = False
    tensor_parallel: int = 1
    split_weights: Mapping[str, int | None] | None = None
    accumulate: int = 1
    remat: Patterns | None = None
    force: bool = False

    def __post_init__(self) -> None:
        check_fields(self, "tensor_parallel", "accumulate")
        if self.split_weights and self.tensor_parallel == 1:
            raise ValueError("split_weights has no effect unless tensor_parallel is 2 or more.")

    @property
    def cuts_weights(self) -> bool:
        """Whether a device may hold only a part of the weights."""
        return self.shard_weights or self.tensor_parallel > 1

    @functools.cached_property
    def cluster(self) -> Cluster:
        """The devices to run on."""
        return Cluster(self.n_devices, self.devices, self.tensor_parallel)


class Task:
    """One thing that the model is trained on.

    Args:
      source: Gives the batches.
      loss: From the model's outputs and the rest of the batch to a scalar; None if the model's
        own output is the loss, or if the rule needs none.
      optimizer: One of `trax_ring.optimizers` or an optax transformation, or a function that
        builds one; None if the rule needs none.
      schedule: A function of the step, or a number. By default an optimizer that was given a rate
        keeps it, and any other gets `multifactor()`.
      rule: What a step does.
      loss_name: If set, the mean training loss is also recorded as `metrics/<loss_name>`.
      trains: Path patterns of the weights that it updates; by default all. They also name the
        task in the logs. Its optimizer then counts only this task's steps.
    """

    def __init__(
        self,
        source: Source,
        loss: tl.Layer | None = None,
        optimizer: Given[AnyOptimizer] | None = None,
        schedule: Schedule | float | None = None,
        rule: Given[UpdateRule] = Backprop,
        loss_name: str | None = None,
        trains: Patterns | None = None,
    ) -> None:
        self.source, self.optimizer = source, optimizer
        self.loss_name, self.trains = loss_name, trains
        self.name = trains if isinstance(trains, str) else "+".join(trains or ())
        self.loss = tl.Serial() if loss is None else loss
        self.rule: UpdateRule = built(rule, UpdateRule, "update_rule")
        self.optimizing = adapt(optax.identity() if optimizer is None else optimizer)
        gin_sets_one = isinstance(optimizer, type) and gin.get_bindings(multifactor)
        if schedule is None and (self.optimizing.needs_schedule or gin_sets_one):
            schedule = multifactor()
        if schedule is not None and (rate := self.optimizing.bound_rate) is not None:
            raise ValueError(
                f"The optimizer's learning_rate of {rate} would be ignored, since there is a "
                "schedule. Change the schedule instead, or set it to None."
            )
        self.schedule = schedule

    def scheduled(self, number: int) -> dict[str, float]:
        """The schedule's values for the update with this number."""
        if self.schedule is None:
            return {}
        values = self.schedule(number) if callable(self.schedule) else self.schedule
        values = values if isinstance(values, Mapping) else {"learning_rate": values}
        return {name: float(value) for name, value in values.items()}

    def parameters(self, number: int) -> dict[str, Any]:
        """The optimizer's parameters, with the schedule's values for that update."""
        defaults = {"learning_rate": None, **self.optimizing.parameters}
        values = scheduled(defaults, self.scheduled(number))
        return {name: value for name, value in values.items() if value is not None}


@dataclasses.dataclass(frozen=True)
class Evaluation:
    """Metrics on one source, recorded as `metrics/<prefix><name>` under 'train' or 'eval'."""

    mode: str
    source: Source
    metrics: Mapping[str, tl.Layer]
    prefix: str = ""
    n_batches: int | None = None
    """A limit of its own, instead of the calendar's."""


@dataclasses.dataclass(frozen=True)
class Calendar:
    """What happens after which step."""

    report_at: When = never
    save_at: When = never
    keep_at: When = never
    eval_steps: int | None = None
    """At most how many batches an evaluation scores; by default all of a finite set."""
    is_final: bool = False
    """Whether its last step ends the training. That step is then reported and saved in any case."""


def _first_task(step: int) -> int:
    """The first task, at every step."""
    return 0


@dataclasses.dataclass(frozen=True)
class Plan:
    """Everything that a run needs to know. Only the model and a task must be given."""

    model: tl.Layer
    tasks: Sequence[Task]
    evaluations: Sequence[Evaluation] = ()
    callbacks: Sequence[Callback] = ()
    settings: Settings = dataclasses.field(default_factory=Settings)
    model_for_eval: tl.Layer | None = None
    """What the function that built `model` builds for 'eval' mode, if that is another layer."""
    which_task: Callable[[int], int] = _first_task
    """From the step to the index of the task that it trains."""
    around_step: Callable[[int], AbstractContextManager[Any]] = contextlib.nullcontext
    save_through: Callable[[str], None] | None = None
    """Called for each checkpoint instead of writing it, so that a Loop's subclass sees it."""
    first_step_number: int = 0
    """What schedule and optimizer are told in the first step: Trax's two trainers differ."""
    records_speed: bool = False
    """Whether steps per second go into the history, which then differs from run to run."""
    writes_summaries: bool = True
    """Whether the default loggers include those that write files."""
    saves_checkpoints: bool = True
    coding: Coding | None = None
    """What was learned from the data, for the checkpoint."""
    output_files: Sequence[str] = ()
    """What the job itself writes in the run's folder. Loggers and callbacks name their own."""
    ema: float | None = None
    """The decay of a moving average of the weights, which is evaluated and is the run's model."""
    repeats_batch: When | None = None
    """If set, the tasks read one source together, and these steps get the batch of the last."""

    def __post_init__(self) -> None:
        if self.ema is not None and not 0 < self.ema < 1:
            raise ValueError(f"ema is a decay between 0 and 1, as in ema=0.999; got {self.ema}.")

    @functools.cached_property
    def task_names(self) -> list[str]:
        """What logs call each task: the part that it trains, or from 1 on its number."""
        names = [task.name for task in self.tasks]
        return [
            name if name and names.count(name) == 1 else str(index or "")
            for index, name in enumerate(names)
        ]

    def training_metric(self, task: int, name: str) -> str:
        """The name in the history of something that a task's steps report."""
        return paths.joined("training", self.task_names[task], name)

    @property
    def eval_model(self) -> tl.Layer:
        """The layer that evaluations run."""
        return self.model if self.model_for_eval is None else self.model_for_eval

    def batch_for(self, loss: tl.Layer, fields: Tree) -> Batch:
        """What a source gives, as the model and then this loss or metric take it."""
        settings = self.settings
        return make_batch(fields, self.model, loss, settings.has_weights, settings.id_to_mask)

    def types(self) -> AbstractContextManager[Any]:
        """Turns on JAX's 64-bit types for a block, if a rule needs them."""
        needed = any(task.rule.float64 for task in self.tasks)
        return jax.enable_x64(True) if needed else contextlib.nullcontext()
