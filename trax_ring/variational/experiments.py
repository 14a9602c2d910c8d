"""`Training` and `Testing`: TVO's experiments as a front to the trainer."""

import contextlib
import filecmp
import hashlib
import math
import os
import shutil
import time
from collections.abc import Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from jax.experimental import multihost_utils

from trax_ring import data as data_lib
from trax_ring import fastmath, shapes
from trax_ring.storage import run_folder
from trax_ring.storage.files import PathLike, atomic_path
from trax_ring.supervised import trainer_lib
from trax_ring.support.checks import check_counts
from trax_ring.support.config import forcing, unless_bound
from trax_ring.support.progress import progress_bar
from trax_ring.train.plan import Calendar
from trax_ring.train.rules.variational_em import SPLITS, VariationalEM
from trax_ring.variational import bits, hdf5
from trax_ring.variational.built_in import BuiltIn
from trax_ring.variational.exp_config import EpochLog, ExpConfig
from trax_ring.variational.log import Entry, Log, log_path
from trax_ring.variational.model import Model
from trax_ring.variational.searches import EStepConfig, FullEMSingleCauseConfig

Source = PathLike | np.ndarray
_STORED_AS = {"train": "train", "valid": "val", "test": "test"}
_DEFINING_FIELDS = (
    "batch_size", "shuffle", "drop_last", "warmup_Esteps", "log_only_latest_theta",
    "keep_best_states", "eval_F_at_epoch_end", "init_from_data",
)  # fmt: skip


class _Experiment:
    """The trainer's steps are the warm-up, or else one step that only measures, then the epochs."""

    def __init__(
        self,
        conf: ExpConfig,
        estep_conf: EStepConfig,
        model: Model,
        sources: Mapping[str, Source | None],
        **watchers: Sequence[Any] | None,
    ) -> None:
        if conf.init_from_data and not isinstance(model, BuiltIn):
            raise ValueError(f"init_from_data works for the library's models, not {model.name}.")
        self._conf, self._search, self._model, self._sources = conf, estep_conf, model, sources
        self._data = {
            split: _read(source, split, model.precision)
            for split, source in sources.items()
            if source is not None
        }
        self._output = log_path(conf, sources.values())
        self._n_opening_steps = max(conf.warmup_Esteps, 1)
        self._reconstructing_steps = {
            *(i for i in _listed(conf.warmup_reco_epochs) if i < conf.warmup_Esteps),
            *(self._n_opening_steps + i for i in _listed(conf.reco_epochs)),
        }
        self._given_weights = None if model._awaits_init() else model.weights
        self._has_run = False
        if conf.checkpoint_dir and conf.restarts > 1:
            folder = Path(conf.checkpoint_dir).expanduser()
            run_folder.reserve(folder, ["restart_0/model.pkl.gz"], (), conf.force)
        self._trainer = self._new_trainer(watchers)

    @property
    def stop_reason(self) -> str | None:
        """Why `run` ended early, if it did."""
        return self._trainer.stop_reason

    @property
    def config(self) -> dict[str, Any]:
        """The experiment's settings, as the log's group `exp_config` has them."""
        files = {
            f"{_STORED_AS[split]}_dataset": "array" if isinstance(source, np.ndarray) else source
            for split, source in self._sources.items()
        }
        about = {"output": self._output, "model": self._model.name, "device": jax.default_backend()}
        return self._conf.as_dict() | about | files

    @property
    def estep_config(self) -> dict[str, Any]:
        """The E-step's settings."""
        return self._search.as_dict()

    def run(self, epochs: int) -> Iterator[EpochLog]:
        """Yields an `EpochLog` for the start and for each epoch, once for each restart.

        At each of them `model.theta` and the log are up to date; at the end they are those of the
        best restart. A resumed run yields from the epoch of its checkpoint on. A callback or a
        signal ends all restarts, with a checkpoint.
        """
        if self._has_run:
            raise ValueError(f"A {type(self).__name__} runs only once. Build another to go on.")
        check_counts(0, epochs=epochs)
        self._has_run = True
        if jax.process_index() == 0:  # another experiment may have written since this was built
            self._output = log_path(self._conf, self._sources.values())
        return self._restarts(epochs) if self._conf.restarts > 1 else self._run(0, epochs)

    def _restarts(self, epochs: int) -> Iterator[EpochLog]:
        best, best_F, best_weights = 0, -math.inf, None
        is_kept = self._conf.checkpoint_dir is not None
        restarts = range(self._conf.restarts)
        for restart in progress_bar("Restarts", restarts, shown=jax.process_index() == 0):
            final_F, is_new = yield from self._run(restart, epochs)
            if final_F > best_F:
                best, best_F, best_weights = restart, final_F, self._model.weights
                if is_new:
                    self._publish(restart)
            if not is_kept and jax.process_index() == 0:
                self._log_path(restart).unlink()
            if self.stop_reason:
                break
        if is_kept:
            self._publish(best)
        self._model.weights = best_weights

    def _publish(self, restart: int) -> None:
        """Makes a restart's log the experiment's, unless it is already."""
        own, output = self._log_path(restart), self._output
        if jax.process_index() == 0 and not (output.exists() and filecmp.cmp(own, output, False)):
            with atomic_path(output) as partial:
                shutil.copyfile(own, partial)

    def _run(self, restart: int, epochs: int) -> Generator[EpochLog, None, tuple[float, bool]]:
        """One run from its start or its checkpoint. Returns the last F, and whether it is new."""
        run, last = self._trainer.run, self._n_opening_steps + epochs
        if restart:
            run.open(self._folder(restart), self._seed_of(restart))
        calendar = Calendar(
            report_at=lambda step: True,
            save_at=lambda step: step == last or self._epoch % self._conf.checkpoint_frequency == 0,
        )
        with contextlib.ExitStack() as stack:
            stack.callback(run.close)
            if log := self._opened_log(restart):
                stack.callback(log.close)
            if (first := run.step) == 0:
                self._trainer.model_weights = self._first_weights(restart)
            else:
                # A step is saved before it is logged, so the log may lack the checkpoint's row.
                results = self._record(None if log and log.ends_at(self._rows.stop) else log)
                if self._epoch >= 0:
                    yield EpochLog(self._epoch, results, None, restart)
            started = time.perf_counter()
            for _ in stack.enter_context(contextlib.closing(run.steps(last, calendar))):
                runtime = time.perf_counter() - started
                if run.failed:
                    raise ValueError(
                        f"Training failed: {str(run.stop_reason).partition(' (')[0]} in epoch "
                        f"{max(self._epoch, 0)}. The model and the log hold the last good state. "
                        "Check the scale of the data, the initial parameters and any learning rate."
                    )
                results = self._record(log)
                if self._epoch >= 0:
                    yield EpochLog(self._epoch, results, runtime if self._epoch else None, restart)
                started = time.perf_counter()
        return results[f"{next(iter(self._data))}_F"], run.step > first

    @property
    def _epoch(self) -> int:
        """That of the last step; negative during the warm-up."""
        return self._trainer.step - self._n_opening_steps

    @property
    def _rows(self) -> range:
        """The last step's rows of the log. Epoch 0 repeats the last row of a warm-up."""
        if self._epoch < 0:
            return range(self._trainer.step - 1, self._trainer.step)
        row = self._conf.warmup_Esteps + self._epoch
        return range(row - (self._epoch == 0 and row > 0), row + 1)

    def _schedule(self, step: int) -> dict[str, bool]:
        is_epoch = step >= self._n_opening_steps
        parts = {"search": is_epoch or self._conf.warmup_Esteps > 0}
        if "train" in self._data:
            parts["learn"] = is_epoch
        if self._reconstructing_steps:
            parts["reconstruct"] = step in self._reconstructing_steps
        return parts

    def _batch(self, n_devices: int) -> Iterator[tuple[np.ndarray, ...]]:
        """A stream of one batch, which the trainer opens again, freshly seeded, for each epoch."""
        transform, size = self._conf.data_transform, self._conf.batch_size
        yield tuple(
            points
            if transform is None
            else np.concatenate(
                [transform(points[i : i + size].copy()) for i in range(0, len(points), size)]
            )
            for points in self._data.values()
        )

    def _new_trainer(self, watchers: Mapping[str, Any]) -> trainer_lib.Trainer:
        conf = self._conf
        rule = VariationalEM(
            self._search,
            batch_size=conf.batch_size,
            shuffle=conf.shuffle,
            drop_last=conf.drop_last,
            learn="train" in self._data,
            rollback=tuple(conf.rollback_if_F_decreases),
            evaluate_at_end=conf.eval_F_at_epoch_end,
            reconstruct=bool(self._reconstructing_steps),
            keep_best_states=conf.keep_best_states,
        )
        given = {"n_devices": conf.n_devices, **forcing(conf.force), **watchers}
        trainer = em_trainer(
            self._model,
            rule,
            self._batch,
            lr_schedule=self._schedule,
            output_dir=self._folder(0),
            random_seed=self._seed_of(0),
            defined_by=self._definition(),
            **unless_bound(trainer_lib.Trainer, loggers=[])
            | {name: value for name, value in given.items() if value is not None},
        )
        trainer.run.directions |= {"training/free_energy": True, "training/valid_free_energy": True}
        return trainer

    def _definition(self) -> dict[str, str]:
        """What a resume must match, besides the model."""
        conf = self._conf
        facts: dict[str, Any] = {
            **{f"{split} data set": _digest(self._data.get(split)) for split in _STORED_AS},
            "search": f"{type(self._search).__name__} {self.estep_config}",
            **{name: getattr(conf, name) for name in _DEFINING_FIELDS},
            "rollback_if_F_decreases": sorted(conf.rollback_if_F_decreases),
            "log_blacklist": sorted(conf.log_blacklist),
            "data_transform": "a function" if conf.data_transform else None,
        }
        if conf.seed is not None:
            facts["seed"] = conf.seed
        if "test" in self._data:
            facts["set of parameters to test"] = _digest(self._given_weights)
        return {subject: str(fact) for subject, fact in facts.items()}

    def _first_weights(self, restart: int) -> Any:
        """The model's own at first, if it came with any; then new draws, unless only testing."""
        model, rng = self._model, fastmath.random.get_prng(self._trainer.run.seed)
        is_training = "train" in self._data
        if self._conf.init_from_data and is_training and isinstance(model, BuiltIn):
            model.init_from_data(next(self._batch(1))[0], rng)
        elif self._given_weights is None or (restart and is_training):
            model.init(shapes.ShapeDtype((1, model.shape[0])), rng)
        else:
            model.weights = self._given_weights
        model.weights = _from_first_process(model.weights)
        return model.weights

    def _seed_of(self, restart: int) -> int | None:
        if self._conf.seed is None:
            return None
        return int(np.random.SeedSequence([self._conf.seed, restart]).generate_state(1)[0] >> 1)

    def _folder(self, restart: int) -> Path | None:
        if self._conf.checkpoint_dir is None:
            return None
        folder = Path(self._conf.checkpoint_dir).expanduser()
        return folder / f"restart_{restart}" if self._conf.restarts > 1 else folder

    def _log_path(self, restart: int) -> Path:
        if self._conf.restarts == 1:
            return self._output
        folder = self._folder(restart)
        return (
            folder / "log.h5" if folder else self._output.with_name(f".restart.{self._output.name}")
        )

    def _opened_log(self, restart: int) -> Log | None:
        if jax.process_index() > 0:
            return None
        groups = {
            "exp_config": self.config,
            "estep_config": self.estep_config,
            "model_config": self._model.config | {"device": jax.default_backend()},
        }
        settings = {
            f"{group}/{name}": value
            for group, fields in groups.items()
            for name, value in fields.items()
            if self._is_logged(group)
        }
        return Log(self._log_path(restart), settings, max(self._rows.start, 0))

    def _record(self, log: Log | None) -> dict[str, float]:
        """Brings the model and the log up to date, and returns the last step's results."""
        self._model.weights = jax.tree.map(np.array, self._trainer.model_weights)
        rule_state = self._trainer.rule_state
        kept = {split: rule_state[name] for split, name in zip(self._data, SPLITS, strict=False)}
        results = {
            f"{split}_{short}": float(kept[split][name])
            for split in kept
            for short, name in (("F", "free_energy"), ("subs", "substitutions"))
        }
        if log is not None:
            series = {name: _cast(value, np.float32) for name, value in results.items()}
            latest: dict[str, np.ndarray] = {}
            for split in kept:
                latest |= self._latest(split, kept[split])
            theta = {f"theta/{name}": value for name, value in self._model.theta.items()}
            (latest if self._conf.log_only_latest_theta else series).update(theta)
            parts = (
                {k: v for k, v in part.items() if self._is_logged(k)} for part in (series, latest)
            )
            log.write(Entry(self._rows, *parts))
        return results

    def _latest(self, split: str, kept: Mapping[str, Any]) -> dict[str, np.ndarray]:
        points, precision = kept["points"].rows, self._model.precision
        latest = {f"{split}_lpj": _cast(points["lpj"], precision)}
        states_type = precision if isinstance(self._search, FullEMSingleCauseConfig) else np.uint8
        for name, key in (("states", f"{split}_states"), ("best_states", f"best_{split}_states")):
            if name in points and self._is_logged(key):
                states = bits.unpack_on_host(points[name], self._model.shape[1])
                latest[key] = states.astype(states_type, copy=False)
        if self._conf.keep_best_states:
            latest[f"best_{split}_F"] = _cast(kept["best_free_energy"], np.float32)
        if any(step < self._trainer.step for step in self._reconstructing_steps):
            estimate, known = points["reconstruction"], self._data[split]
            if split == "train" and "n_missing" in kept and self._conf.data_transform is None:
                estimate = np.where(np.isnan(known), estimate, known)
            latest[f"{split}_reconstruction"] = _cast(estimate, precision)
        return latest

    def _is_logged(self, key: str) -> bool:
        return key.split("/")[0] not in self._conf.log_blacklist


class Training(_Experiment):
    """Trains `model` on the data set `train_data` of an HDF5 file, or on an array `[N, D]`.

    With `val_data_file`, each epoch ends with an E-step on its `val_data`. Either name falls back
    to `data`. An epoch's training F belongs to the parameters before its M-step; the validation F
    and the logged parameters are those after it. `callbacks` and `loggers` are the `Trainer`'s,
    for which an epoch is a step; by default there are none.
    """

    def __init__(
        self,
        conf: ExpConfig,
        estep_conf: EStepConfig,
        model: Model,
        train_data_file: Source,
        val_data_file: Source | None = None,
        *,
        callbacks: Sequence[Any] | None = None,
        loggers: Sequence[Any] | None = None,
    ) -> None:
        sources = {"train": train_data_file, "valid": val_data_file}
        super().__init__(conf, estep_conf, model, sources, callbacks=callbacks, loggers=loggers)


class Testing(_Experiment):
    """Runs only E-steps, on the data set `test_data` or `data` of an HDF5 file, or on an array."""

    __test__ = False  # for pytest, in users' test modules that import it

    def __init__(
        self,
        conf: ExpConfig,
        estep_conf: EStepConfig,
        model: Model,
        data_file: Source,
        *,
        callbacks: Sequence[Any] | None = None,
        loggers: Sequence[Any] | None = None,
    ) -> None:
        sources = {"test": data_file}
        super().__init__(conf, estep_conf, model, sources, callbacks=callbacks, loggers=loggers)


def em_trainer(
    model: Model, rule: VariationalEM, stream: Any, lr_schedule: Any = None, **options: Any
) -> trainer_lib.Trainer:
    """A trainer whose batches from `stream` are whole data sets."""
    return trainer_lib.Trainer(
        model,
        loss_fn=None,
        optimizer=optax.identity(),
        lr_schedule=lr_schedule,
        inputs=data_lib.Inputs(stream),
        should_write_summaries=False,
        metrics={},
        update_rule=rule,
        checkpoints_at=None,
        init_checkpoint=None,
        pad_batches=True,
        **options,
    )


def _read(source: Source, split: str, precision: np.dtype) -> np.ndarray:
    if isinstance(source, str | os.PathLike):
        source = hdf5.read_array(source, f"{_STORED_AS[split]}_data", "data")
    points = np.asarray(source)
    is_convertible = points.dtype.kind in "biuf" and points.dtype != np.uint8
    return points.astype(precision, copy=False) if is_convertible else points


def _digest(tree: Any) -> str:
    """Some arrays in a few words, which differ if their values do."""
    arrays, checksum = jax.tree.leaves(tree), hashlib.sha256()
    for array in arrays:
        checksum.update(np.ascontiguousarray(array).data)
    sizes = ", ".join(str(np.shape(array)) for array in arrays)
    return f"{sizes} values with the checksum {checksum.hexdigest()[:12]}" if arrays else "none"


def _listed(indices: Any) -> list[int]:
    return [] if indices is None else [int(index) for index in indices]


def _cast(values: Any, dtype: Any) -> np.ndarray:
    limit = np.finfo(dtype).max
    return np.asarray(np.clip(values, -float(limit), float(limit)), dtype)


def _from_first_process(tree: Any) -> Any:
    if jax.process_count() == 1:
        return tree
    with jax.enable_x64():
        return jax.tree.map(np.asarray, multihost_utils.broadcast_one_to_all(tree))
