"""The description of a run, which `Trainer` and `Loop` fill in from their arguments."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import jax

from trax_ring import data
from trax_ring import layers as tl
from trax_ring.supervised._optimizing import Optimizing
from trax_ring.supervised.callbacks import Callback
from trax_ring.supervised.loggers import Logger
from trax_ring.supervised.rules.base import UpdateRule

When = Callable[[int], bool]


def never(step: int) -> bool:
    """True at no step."""
    return False


def every(period: int | None, *also: int) -> When:
    """True at each multiple of `period`, if there is one, and at the steps in `also`."""
    return lambda step: step in also or bool(period and step % period == 0)


@dataclasses.dataclass(frozen=True)
class KeyedSource:
    """Batches of `example_fn(key)`."""

    example_fn: Callable[[Any], Any]
    batch_size: int
    n_keys: int | None = None
    held_back: bool = False


Source = KeyedSource | Callable[[], Iterable[Any]]
"""Where batches come from: keys, or a function that opens a stream."""


def source_of(inputs: Any, stream: str, n_devices: int) -> Source:
    """The 'train', 'train_eval' or 'eval' batches of an `Inputs` or `KeyedInputs`."""
    if not isinstance(inputs, data.KeyedInputs):
        return lambda: getattr(inputs, f"{stream}_stream")(n_devices)
    if stream == "eval":
        return KeyedSource(inputs.eval_example_fn, inputs.eval_batch_size, held_back=True)
    return KeyedSource(inputs.example_fn, inputs.batch_size, inputs.n_keys)


@dataclasses.dataclass
class Task:
    """One thing that the model is trained on."""

    source: Source
    loss: tl.Layer
    optimizing: Optimizing
    schedule: Callable[[int], Any] | None
    rule: UpdateRule
    loss_name: str | None = None
    """If set, the mean training loss is also recorded as `metrics/<loss_name>`."""
    sample_batch: Any = None
    """Tells the shapes; by default the first batch does."""


@dataclasses.dataclass
class Evaluation:
    """Metrics on one source, recorded as `metrics/<prefix><name>` under `mode`."""

    mode: str
    source: Source
    metrics: Mapping[str, tl.Layer]
    n_batches: int
    prefix: str = ""


@dataclasses.dataclass
class Calendar:
    """What happens after which step."""

    report_at: When = never
    save_at: When = never
    keep_at: When = never


@dataclasses.dataclass
class Plan:
    """Everything that a run needs to know."""

    model: tl.Layer
    eval_model: tl.Layer
    tasks: Sequence[Task]
    evaluations: Sequence[Evaluation]
    callbacks: Sequence[Callback]
    loggers: Sequence[Logger] | None
    """None: the terminal, and with `writes_summaries` and a folder, the default files."""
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
    restores_data_position: bool = True
    data_per_process: bool = False
    pad_batches: bool = False
    mixed_precision: bool = False
    has_weights: bool | None = None
    id_to_mask: int | None = None
    nontrainable_param_map: Mapping[str, str] = dataclasses.field(default_factory=dict)

    def types(self) -> AbstractContextManager[Any]:
        """Turns on JAX's 64-bit types for a block, if a rule needs them."""
        needed = any(task.rule.float64 for task in self.tasks)
        return jax.enable_x64(True) if needed else contextlib.nullcontext()
