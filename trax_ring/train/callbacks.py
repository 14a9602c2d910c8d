"""Code that watches a run, and may stop it or save it."""

import dataclasses
import math
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Protocol

from trax_ring.storage import shards
from trax_ring.storage.files import atomic_path
from trax_ring.storage.run_folder import SUFFIX
from trax_ring.support.checks import check_fields
from trax_ring.support.config import configurable
from trax_ring.support.extras import import_extra
from trax_ring.support.types import Tree
from trax_ring.train import curves
from trax_ring.train.history import History
from trax_ring.train.loggers import Logger, Wandb

__all__ = [
    "Callback",
    "EarlyStopping",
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
    lacks_held_out_data: bool
    """Whether it evaluates on training data alone."""
    stop_reason: str | None
    loggers: list[Logger]
    """Those that are open; none but on the chief."""
    directions: dict[str, bool | None]
    """Whether higher is better, by a metric's name in the history. Add those that you record."""

    @property
    def step(self) -> int:
        """How many steps have been taken."""

    @property
    def history(self) -> History:
        """The metrics reported so far."""

    @property
    def model_weights(self) -> Tree:
        """A copy of the model's weights, without a device axis."""

    def record(self, mode: str, values: Mapping[str, float]) -> None:
        """Puts metrics of your own into the history and the logs, under 'train' or 'eval'."""

    def request_stop(self, reason: str, failed: bool = False) -> None:
        """Ends the run after the present step, on every process, with a checkpoint.

        `failed` marks a run that went wrong.
        """

    def save(self, *names: str) -> None:
        """Writes the checkpoint `<name>.pkl.gz`. Call it on every process."""

    def mark_model(self) -> None:
        """Sets a copy of the model's weights and state aside. Call it on every process."""

    def return_to_mark(self) -> None:
        """Gives the model the weights and state that were last set aside."""

    def message(self, text: str) -> None:
        """Tells the loggers something that is not a metric."""


class Callback:
    """Override what you need. Callbacks run on every process."""

    output_files: Sequence[str] = ()
    """The files that it writes in the run's folder. A new run refuses to overwrite them."""

    def on_start(self, run: RunView) -> None:
        """Called once the run is initialised or resumed."""

    def on_step(self, run: RunView, step: int, metrics: Mapping[str, float]) -> None:
        """Called with each step's metrics, usually while later steps are already computing."""

    def should_stop(self, run: RunView) -> str | None:
        """Called after each step. Return a reason to stop there."""
        return None

    def on_report(self, run: RunView) -> None:
        """Called after each evaluation, when `run.history` has its results."""

    def on_last_step(self, run: RunView) -> None:
        """Called when `train` has reached its last step, before it saves."""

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
    """Stops at the first report after its Weights & Biases run has got `tag`.

    Online it asks the server, so that a tag set in the browser counts.
    """

    tag: str = "kill"

    def on_report(self, run: RunView) -> None:
        wandb = import_extra("wandb", "wandb")
        own = (logger.run for logger in run.loggers if isinstance(logger, Wandb))
        if (watched := next(own, wandb.run)) is None:  # only the chief logs
            return
        tags = set(watched.tags or ())
        if not (watched.offline or watched.disabled):
            try:
                tags.update(wandb.Api().run(watched.path).tags)
            except wandb.errors.CommError as error:
                run.message(f"Could not read the run's tags from Weights & Biases: {error}")
        if self.tag in tags:
            run.request_stop(f"the Weights & Biases run has the tag {self.tag!r}")


class _Ranking(Callback):
    """Ranks the reports by a metric."""

    metric: str
    highest: bool | None
    mode: str

    def on_start(self, run: RunView) -> None:
        if run.directions.keys() & {self.metric, f"metrics/{self.metric}"}:
            self._seeks_highest(run)

    def _points(self, run: RunView) -> list[tuple[int, float]]:
        points = run.history.get(self._mode_in(run), f"metrics/{self.metric}")
        return points or run.history.get(self.mode, self.metric)

    def _mode_in(self, run: RunView) -> str:
        return "train" if run.lacks_held_out_data else self.mode

    def _best_steps(self, run: RunView) -> list[int]:
        """The steps with a finite value, from the best to the worst."""
        if not (points := self._points(run)):
            raise ValueError(
                f"Cannot keep the best {self.metric!r}: the {self._mode_in(run)} metrics are "
                f"{run.history.metrics_for_mode(self._mode_in(run))}."
            )
        sign = -1 if self._seeks_highest(run) else 1
        ranked = sorted((sign * value, step) for step, value in points if math.isfinite(value))
        return [step for _, step in ranked]

    def _seeks_highest(self, run: RunView) -> bool:
        known = run.directions.get(f"metrics/{self.metric}", run.directions.get(self.metric))
        if (highest := known if self.highest is None else self.highest) is None:
            raise ValueError(
                f"{type(self).__name__} cannot tell whether a higher or a lower {self.metric!r} "
                "is better. Pass highest=True or highest=False."
            )
        return highest


@configurable
@dataclasses.dataclass
class EarlyStopping(_Ranking):
    """Stops after `patience` reports without a new best value of a metric.

    Then, or when `train` reaches its last step, the model gets back the weights of the best
    report, and is saved with them. The other attributes are those of `KeepBest`.
    """

    metric: str = "loss"
    patience: int = 10
    highest: bool | None = None
    mode: str = "eval"

    def __post_init__(self) -> None:
        check_fields(self, "patience")

    def on_start(self, run: RunView) -> None:
        super().on_start(run)
        self._best_step = self._n_since_best = 0
        if self._points(run):
            self._rank(run)

    def on_report(self, run: RunView) -> None:
        self._rank(run)
        if self._best_step == run.step:
            run.mark_model()

    def should_stop(self, run: RunView) -> str | None:
        if self._n_since_best < self.patience:
            return None
        run.return_to_mark()
        return f"{self.metric} was best at step {self._best_step}, whose weights are kept"

    def on_last_step(self, run: RunView) -> None:
        if 0 < self._n_since_best < self.patience:
            run.return_to_mark()
            run.message(f"{self.metric} was best at step {self._best_step}; its weights are kept.")

    def _rank(self, run: RunView) -> None:
        self._best_step = next(iter(self._best_steps(run)), 0)
        self._n_since_best = sum(step > self._best_step for step, _ in self._points(run))


@configurable
@dataclasses.dataclass
class KeepBest(_Ranking):
    """Keeps the checkpoints of the `k` reports with the best value of a metric.

    The best is `lowest_<metric>.pkl.gz` or `highest_<metric>.pkl.gz`. With `k` above one, each
    of the best `k` is also there with its step at the end of the name.

    Attributes:
      metric: A name in the history, such as 'training/loss'; 'metrics/' may be left out.
      highest: Whether the best is the highest. By default the metric says so itself.
      mode: 'eval' or 'train'. Without held-out data, the training data's metrics count.
    """

    metric: str
    k: int = 1
    highest: bool | None = None
    mode: str = "eval"

    def __post_init__(self) -> None:
        check_fields(self, "k")

    def on_report(self, run: RunView) -> None:
        ranked = self._best_steps(run)
        if run.step not in ranked[: self.k]:
            return
        end = "highest" if self._seeks_highest(run) else "lowest"
        name = f"{end}_{self.metric.replace('/', '_')}"
        names = [name] if run.step == ranked[0] else []
        run.save(*names, *([f"{name}_{run.step}"] if self.k > 1 else []))
        # Weights that are not finite were not saved, and so take the place of none.
        if (
            run.is_chief
            and run.output_dir
            and (run.output_dir / f"{name}_{run.step}{SUFFIX}").exists()
        ):
            for step in ranked[self.k :]:
                (beaten := run.output_dir / f"{name}_{step}{SUFFIX}").unlink(missing_ok=True)
                shards.remove(beaten)


@configurable
@dataclasses.dataclass
class LearningCurve(Callback):
    """Draws `learning_curve.png` at the end, and at reports at least `seconds` apart."""

    seconds: float = 60.0
    output_files = ("learning_curve.png",)

    def on_start(self, run: RunView) -> None:
        self._drawn_at, self._has_news = time.monotonic(), False

    def on_report(self, run: RunView) -> None:
        self._has_news = True
        if time.monotonic() - self._drawn_at >= self.seconds:
            self.on_end(run)

    def on_end(self, run: RunView) -> None:
        if run.is_chief and run.output_dir and self._has_news:
            with atomic_path(run.output_dir / self.output_files[0]) as partial:
                curves.draw({"": run.history}, curves.names_in([run.history]), partial)
        self._drawn_at, self._has_news = time.monotonic(), False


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
