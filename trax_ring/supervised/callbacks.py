"""Code that watches a run, and may stop it or save it."""

import dataclasses
import math
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Protocol

from trax_ring._config import configurable
from trax_ring._extras import import_extra
from trax_ring.supervised import _curves
from trax_ring.supervised._folder import SUFFIX
from trax_ring.supervised.history import History

__all__ = [
    "Callback",
    "KeepBest",
    "LearningCurve",
    "RunView",
    "StopAfter",
    "StopOnLargeGradients",
    "StopOnNaN",
    "StopOnWandbTag",
    "TrainingStepCallback",
]


class RunView(Protocol):
    """What a callback may use of its run."""

    output_dir: Path | None
    is_chief: bool
    """Whether this is the one process that writes files."""
    stop_reason: str | None

    @property
    def step(self) -> int:
        """How many steps have been taken."""

    @property
    def history(self) -> History:
        """The metrics reported so far."""

    @property
    def model_weights(self) -> Any:
        """A copy of the model's weights, without a device axis."""

    def record(self, mode: str, values: Mapping[str, float]) -> None:
        """Puts metrics of your own into the history and the logs, under 'train' or 'eval'."""

    def request_stop(self, reason: str, failed: bool = False) -> None:
        """Ends the run after the present step, on every process, with a checkpoint.

        `failed` marks a run that went wrong, which every process must then say alike.
        """

    def save(self, *names: str) -> None:
        """Writes the checkpoint `<name>.pkl.gz`. Call it on every process."""

    def message(self, text: str) -> None:
        """Tells the loggers something that is not a metric."""


class Callback:
    """Override what you need. Callbacks run on every process."""

    def on_start(self, run: RunView) -> None:
        """Called once the run is initialised or resumed."""

    def on_step(self, run: RunView, step: int, metrics: Mapping[str, float]) -> None:
        """Called with each step's metrics, usually while later steps are already computing."""

    def should_stop(self, run: RunView) -> str | None:
        """Called after each step. Return a reason to stop there."""
        return None

    def on_report(self, run: RunView) -> None:
        """Called after each evaluation, when `run.history` has its results."""

    def on_end(self, run: RunView) -> None:
        """Called when the trainer is closed."""


@configurable
@dataclasses.dataclass
class StopOnNaN(Callback):
    """Stops after `patience` steps in a row whose loss or gradient is not finite.

    Such steps change nothing, so the checkpoint holds the last good weights. Every run has one
    of these callbacks.
    """

    patience: int = 1

    def on_start(self, run: RunView) -> None:
        self._n_in_a_row = 0

    def on_step(self, run: RunView, step: int, metrics: Mapping[str, float]) -> None:
        broken = [name for name, value in metrics.items() if not math.isfinite(value)]
        self._n_in_a_row = self._n_in_a_row + 1 if broken else 0
        if self._n_in_a_row >= self.patience:
            reason = f"{broken[0]} was not finite ({metrics[broken[0]]}) in step {step}"
            run.request_stop(reason, failed=True)


@configurable
@dataclasses.dataclass
class StopOnLargeGradients(Callback):
    """Stops after `patience` steps in a row whose gradient norm is above `max_norm`."""

    max_norm: float = 10.0
    patience: int = 18

    def on_start(self, run: RunView) -> None:
        self._n_in_a_row = 0

    def on_step(self, run: RunView, step: int, metrics: Mapping[str, float]) -> None:
        is_small = metrics.get("gradients_l2", 0.0) <= self.max_norm
        self._n_in_a_row = 0 if is_small else self._n_in_a_row + 1
        if self._n_in_a_row >= self.patience:
            run.request_stop(
                f"the gradient norm was above {self.max_norm} for {self.patience} steps in a row",
                failed=True,
            )


@configurable
@dataclasses.dataclass
class StopAfter(Callback):
    """Stops `steps` steps or `seconds` of wall time after this start or resume."""

    steps: int | None = None
    seconds: float | None = None

    def on_start(self, run: RunView) -> None:
        self._first_step, self._start_time = run.step, time.monotonic()

    def should_stop(self, run: RunView) -> str | None:
        if self.steps is not None and run.step - self._first_step >= self.steps:
            return f"reached the limit of {self.steps} steps"
        if self.seconds is not None and time.monotonic() - self._start_time >= self.seconds:
            return f"reached the time limit of {self.seconds:g} s"
        return None


@configurable
@dataclasses.dataclass
class StopOnWandbTag(Callback):
    """Stops at the first report after the active Weights & Biases run has got `tag`.

    Online it asks the server, so that a tag set in the browser counts.
    """

    tag: str = "kill"

    def on_report(self, run: RunView) -> None:
        wandb = import_extra("wandb", "wandb")
        if wandb.run is None:  # only the chief logs
            return
        tags = set(wandb.run.tags or ())
        if not (wandb.run.offline or wandb.run.disabled):
            try:
                tags.update(wandb.Api().run(wandb.run.path).tags)
            except wandb.errors.CommError as error:
                run.message(f"Could not read the run's tags from Weights & Biases: {error}")
        if self.tag in tags:
            run.request_stop(f"the Weights & Biases run has the tag {self.tag!r}")


@configurable
@dataclasses.dataclass
class KeepBest(Callback):
    """Keeps the checkpoints of the `k` reports with the lowest, or highest, value of a metric.

    The best is `lowest_<metric>.pkl.gz` or `highest_<metric>.pkl.gz`. With `k` above one, each
    of the best `k` is also there with its step at the end of the name.

    Attributes:
      metric: A name in the history, such as 'training/loss'; 'metrics/' may be left out.
      mode: 'eval' or 'train'.
    """

    metric: str
    k: int = 1
    highest: bool = False
    mode: str = "eval"

    def on_report(self, run: RunView) -> None:
        points = run.history.get(self.mode, f"metrics/{self.metric}")
        points = points or run.history.get(self.mode, self.metric)
        if not points:
            raise ValueError(
                f"Cannot keep the best {self.metric!r}: the {self.mode} metrics are "
                f"{run.history.metrics_for_mode(self.mode)}."
            )
        sign = -1 if self.highest else 1
        ranked = sorted((sign * value, step) for step, value in points if math.isfinite(value))
        best_steps = [step for _, step in ranked[: self.k]]
        if run.step not in best_steps:
            return
        name = f"{'highest' if self.highest else 'lowest'}_{self.metric.replace('/', '_')}"
        names = [name] if run.step == best_steps[0] else []
        run.save(*names, *([f"{name}_{run.step}"] if self.k > 1 else []))
        if run.is_chief and run.output_dir and self.k > 1:
            for _, step in ranked[self.k :]:
                (run.output_dir / f"{name}_{step}{SUFFIX}").unlink(missing_ok=True)


@configurable
@dataclasses.dataclass
class LearningCurve(Callback):
    """Draws `learning_curve.png` at the end, and at reports at least `seconds` apart."""

    seconds: float = 60.0

    def on_start(self, run: RunView) -> None:
        self._drawn_at = time.monotonic()

    def on_report(self, run: RunView) -> None:
        if time.monotonic() - self._drawn_at >= self.seconds:
            self.on_end(run)

    def on_end(self, run: RunView) -> None:
        if run.is_chief and run.output_dir and run.history.modes:
            _curves.draw(run.history, run.output_dir / "learning_curve.png")
        self._drawn_at = time.monotonic()


class TrainingStepCallback:
    """Trax's kind of callback, for `Loop`, which builds it from the class as `cls(loop)`."""

    def __init__(self, loop: Any) -> None:
        self._loop = loop

    def call_at(self, step: int) -> bool:
        """Tells whether the other two methods are to be called for this step."""
        return True

    def on_step_begin(self, step: int) -> None:
        """Called before the step."""

    def on_step_end(self, step: int) -> None:
        """Called after the step, with `loop.model` up to date."""
