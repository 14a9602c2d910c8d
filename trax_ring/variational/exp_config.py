"""The settings of an experiment, and what it reports after each epoch."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax

from trax_ring.storage.files import PathLike
from trax_ring.support.checks import check_fields
from trax_ring.support.config import configurable


@configurable
@dataclasses.dataclass
class ExpConfig:
    """How `Training` or `Testing` runs and what it logs. The fields up to `seed` are TVO's.

    Attributes:
      batch_size: Points per gradient step and per call of `data_transform`. It has no bearing
        on the speed of models with a closed-form M-step.
      shuffle: Whether each epoch draws new batches.
      drop_last: Skip the points that do not fill a batch; F is still divided by all.
      warmup_Esteps: E-steps before the first epoch.
      output: The HDF5 log; by default `tvo_exp_<pid>.h5`, or `log.h5` in `checkpoint_dir`.
      log_blacklist: Top-level keys to leave out of the log, such as "train_states".
      log_only_latest_theta: Log the last parameters instead of their history.
      rollback_if_F_decreases: Parameters to restore when an M-step lowers F.
      warmup_reco_epochs: The warm-up steps, counted from 0, that reconstruct the data.
      reco_epochs: The epochs that do; index 0 is epoch 1.
      keep_best_states: Also log the highest F of each data set and its states.
      eval_F_at_epoch_end: Report the training F after the M-step instead of before.
      data_transform: Applied to each batch of each epoch, as a NumPy array.
      seed: Fixes every random draw; by default each run differs.
      init_from_data: Start each run with `model.init_from_data`.
      restarts: How many runs to make from different starts. The highest final F is kept.
      checkpoint_dir: A folder for checkpoints. A run that is already there is resumed.
      checkpoint_frequency: Epochs between checkpoints; the last epoch always has one.
      n_devices: How many devices share the points; by default all, of all processes.
      force: Write the log and reports over files that are there, unless one holds the data.
    """

    batch_size: int = 1
    shuffle: bool = True
    drop_last: bool = False
    warmup_Esteps: int = 0
    output: PathLike | None = None
    log_blacklist: Sequence[str] = ()
    log_only_latest_theta: bool = False
    rollback_if_F_decreases: Sequence[str] = ()
    warmup_reco_epochs: Sequence[int] | None = None
    reco_epochs: Sequence[int] | None = None
    keep_best_states: bool = False
    eval_F_at_epoch_end: bool = False
    data_transform: Callable[[Any], Any] | None = None
    seed: int | None = None
    init_from_data: bool = False
    restarts: int = 1
    checkpoint_dir: PathLike | None = None
    checkpoint_frequency: int = 10
    n_devices: int | None = None
    force: bool = False

    def __post_init__(self) -> None:
        check_fields(self, "batch_size", "restarts", "checkpoint_frequency")
        check_fields(self, "warmup_Esteps", least=0)
        for name in ("log_blacklist", "rollback_if_F_decreases"):
            if isinstance(value := getattr(self, name), str):
                raise ValueError(f"{name} is a list of names: write [{value!r}].")
        for name in ("warmup_reco_epochs", "reco_epochs"):
            if isinstance(value := getattr(self, name), int):
                raise ValueError(f"{name} is a list of indices: write [{value}].")

    @property
    def n_opening_steps(self) -> int:
        """The run's steps before epoch 1: the warm-up, or else one that only measures."""
        return max(self.warmup_Esteps, 1)

    @property
    def reconstructing_steps(self) -> list[int]:
        """The steps that reconstruct the data, counted from 0."""
        warmup = () if self.warmup_reco_epochs is None else self.warmup_reco_epochs
        epochs = () if self.reco_epochs is None else self.reco_epochs
        steps = [index for index in warmup if index < self.warmup_Esteps]
        return [int(step) for step in steps + [self.n_opening_steps + i for i in epochs]]

    def as_dict(self) -> dict[str, Any]:
        """The fields as the log stores them: TVO's, and those of ours that are in use."""
        fields = dataclasses.fields(self)
        n_of_tvo = [field.name for field in fields].index("seed")
        return {
            field.name: getattr(self, field.name)
            for place, field in enumerate(fields)
            if place < n_of_tvo or getattr(self, field.name) != field.default
        }


@dataclasses.dataclass(frozen=True)
class EpochLog:
    """What one epoch reached.

    Attributes:
      epoch: 0 for the state before the first.
      results: `train_F`, `train_subs` and the like, per point.
      runtime: Seconds without writing the log; None if no epoch was run for this entry.
      restart: Which of the runs this is, from 0.
    """

    epoch: int
    results: Mapping[str, float]
    runtime: float | None = None
    restart: int = 0

    def __str__(self) -> str:
        lines = [f"Epoch {self.epoch}" + (f" of restart {self.restart}" if self.restart else "")]
        for split in (name.removesuffix("_F") for name in self.results if name.endswith("_F")):
            F, subs = self.results[f"{split}_F"], self.results[f"{split}_subs"]
            lines.append(f"\t{split} F/N: {F:<10.5f} avg subs: {subs:.2f}")
        if self.runtime is not None:
            lines.append(f"\truntime: {self.runtime:.3f} s")
        return "\n".join(lines)

    def print(self) -> None:
        """Prints this entry, on the first process only."""
        if jax.process_index() == 0:
            print(self)
