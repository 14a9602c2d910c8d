"""The description of a run, which the fronts fill in from their arguments."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax

from trax_ring import data
from trax_ring import layers as tl
from trax_ring.core.paths import Patterns
from trax_ring.data.coding import Coding
from trax_ring.data.indexed import Examples
from trax_ring.parallel.cluster import Cluster
from trax_ring.support.checks import check_fields
from trax_ring.support.types import Key, Tree
from trax_ring.train.callbacks import Callback
from trax_ring.train.loggers import Logger
from trax_ring.train.optimizing import Optimizing
from trax_ring.train.rules.base import UpdateRule

When = Callable[[int], bool]


def never(step: int) -> bool:
    """True at no step."""
    return False


def every(period: int | None, *also: int) -> When:
    """True at each multiple of `period`, if there is one, and at the steps in `also`."""
    return lambda step: step in also or bool(period and step % period == 0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """The keywords that every front and job takes.

    Attributes:
      loggers: See that module. By default the terminal, TensorBoard and JSON Lines.
      devices: The JAX devices to use, instead of a count.
      mixed_precision: Compute matrix products in bfloat16; weights and sums stay float32.
      data_per_process: Each process's stream yields that process's share, not the whole batch.
      pad_batches: Accept a batch size that does not divide among the devices, at some cost in
        speed. A stream's short last batch is always accepted.
      restore_data_position: On resuming, replay each stream up to where it was.
      has_weights: True makes a batch without loss weights an error; otherwise they are ones.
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

    def cluster(self, n_devices: int | None) -> Cluster:
        """The devices to run on."""
        return Cluster(n_devices, self.devices, self.tensor_parallel)


@dataclasses.dataclass(frozen=True)
class KeyedSource:
    """Batches of `example_fn(key)`."""

    example_fn: Callable[[Key], Tree]
    batch_size: int
    n_keys: int | None = None
    held_back: bool = False


@dataclasses.dataclass(frozen=True)
class IndexedSource:
    """Epochs of `inputs` for training, or one pass over `examples` for an evaluation."""

    inputs: data.IndexedInputs
    examples: Examples


Source = KeyedSource | IndexedSource | Callable[[], Iterable[Tree]]
"""Where batches come from: keys, examples with an index, or a function that opens a stream."""


def source_of(inputs: data.Inputs | data.KeyedInputs, stream: str, n_devices: int) -> Source:
    """The 'train', 'train_eval' or 'eval' batches of `inputs`."""
    if isinstance(inputs, data.IndexedInputs):
        scored = inputs.held_out if stream == "eval" else inputs.training_sample
        return IndexedSource(inputs, inputs.training if stream == "train" else scored)
    if not isinstance(inputs, data.KeyedInputs) or (stream == "eval" and inputs.finite_eval_stream):
        return lambda: getattr(inputs, f"{stream}_stream")(n_devices)
    if stream == "eval":
        return KeyedSource(inputs.eval_example_fn, inputs.eval_batch_size, held_back=True)
    return KeyedSource(inputs.example_fn, inputs.batch_size, inputs.n_keys)


@dataclasses.dataclass(frozen=True)
class Task:
    """One thing that the model is trained on."""

    source: Source
    loss: tl.Layer
    optimizing: Optimizing
    schedule: Callable[[int], Any] | None
    rule: UpdateRule
    loss_name: str | None = None
    """If set, the mean training loss is also recorded as `metrics/<loss_name>`."""
    sample_batch: Tree = None
    """Tells the shapes; by default the first batch does."""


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
    """Whether its last step ends the training, and not only one stretch of it."""


@dataclasses.dataclass(frozen=True)
class Plan:
    """Everything that a run needs to know."""

    model: tl.Layer
    eval_model: tl.Layer
    """The model itself, or what the same function builds for 'eval' mode."""
    tasks: Sequence[Task]
    evaluations: Sequence[Evaluation]
    callbacks: Sequence[Callback]
    settings: Settings
    which_task: Callable[[int], int] = lambda step: 0
    around_step: Callable[[int], AbstractContextManager[Any]] = contextlib.nullcontext
    save_through: Callable[[str], None] | None = None
    """Called for each checkpoint instead of writing it, so that a Loop's subclass sees it."""
    first_step_number: int = 0
    """What schedule and optimizer are told in the first step: Trax's two trainers differ."""
    records_speed: bool = False
    """Whether steps per second go into the history, which then differs from run to run."""
    writes_summaries: bool = True
    saves_checkpoints: bool = True
    coding: Coding | None = None
    """What was learned from the data, for the checkpoint."""
    output_files: Sequence[str] = ()
    """What the job itself writes in the run's folder. Loggers and callbacks name their own."""

    def types(self) -> AbstractContextManager[Any]:
        """Turns on JAX's 64-bit types for a block, if a rule needs them."""
        needed = any(task.rule.float64 for task in self.tasks)
        return jax.enable_x64(True) if needed else contextlib.nullcontext()
