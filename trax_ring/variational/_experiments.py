"""`Training` and `Testing`: TVO's experiments as a front to the trainer."""

import math
import os
import secrets
import shutil
import time
from collections.abc import Generator, Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import optax
from jax.experimental import multihost_utils

from trax_ring import data as data_lib
from trax_ring import fastmath, shapes
from trax_ring._checks import check_counts
from trax_ring._files import PathLike, atomic_path
from trax_ring.supervised import trainer_lib
from trax_ring.supervised.rules.variational_em import SPLITS, VariationalEM
from trax_ring.variational import _bits, _hdf5
from trax_ring.variational._built_in import BuiltIn
from trax_ring.variational._exp_config import EpochLog, ExpConfig
from trax_ring.variational._log import Entry, Log
from trax_ring.variational._model import Model
from trax_ring.variational._searches import EStepConfig, FullEMSingleCauseConfig

Source = PathLike | np.ndarray
_STORED_AS = {"train": "train", "valid": "val", "test": "test"}


class _Experiment:
    """The trainer's steps are the warm-up, or else one step that only measures, then the epochs."""

    def __init__(
        self,
        conf: ExpConfig,
        estep_conf: EStepConfig,
        model: Model,
        sources: Mapping[str, Source | None],
    ) -> None:
        if conf.init_from_data and not isinstance(model, BuiltIn):
            raise ValueError(f"init_from_data works for the library's models, not {model.name}.")
        self._conf, self._search, self._model, self._sources = conf, estep_conf, model, sources
        self._data = {
            split: _read(source, split, model.precision)
            for split, source in sources.items()
            if source is not None
        }
        self._output = _output_of(conf, sources)
        self._n_opening_steps = max(conf.warmup_Esteps, 1)
        self._reconstructing_steps = {
            *(i for i in _listed(conf.warmup_reco_epochs) if i < conf.warmup_Esteps),
            *(self._n_opening_steps + i for i in _listed(conf.reco_epochs)),
        }
        seed = secrets.randbits(31) if conf.seed is None else conf.seed
        self._seed = int(_from_first_process(np.int64(seed)))
        self._given_weights = None if model._awaits_init() else model.weights
        self._has_run = False
        self._trainer = self._new_trainer()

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
        best restart. A resumed run yields from the epoch of its checkpoint on.
        """
        if self._has_run:
            raise ValueError(f"A {type(self).__name__} runs only once. Build another to go on.")
        check_counts(0, epochs=epochs)
        self._has_run = True
        return self._restarts(epochs) if self._conf.restarts > 1 else self._run(0, epochs)

    def _restarts(self, epochs: int) -> Iterator[EpochLog]:
        best_F, best_weights = -math.inf, None
        for restart in range(self._conf.restarts):
            final_F = yield from self._run(restart, epochs)
            is_best = final_F > best_F
            if is_best:
                best_F, best_weights = final_F, self._model.weights
            if jax.process_index() == 0:
                if is_best:
                    with atomic_path(self._output) as partial:
                        shutil.copyfile(self._log_path(restart), partial)
                if self._conf.checkpoint_dir is None:
                    self._log_path(restart).unlink()
        self._model.weights = best_weights

    def _run(self, restart: int, epochs: int) -> Generator[EpochLog, None, float]:
        """One run from its start or its checkpoint. Returns the last F."""
        trainer, last_step = self._trainer, self._n_opening_steps + epochs
        if restart:
            trainer.reset(self._folder(restart), random_seed=self._seed_of(restart))
        if trainer.step == 0:
            trainer.model_weights = self._first_weights(restart)
        log = self._opened_log(restart)
        try:
            if trainer.step:
                results = self._record(log)
                if self._epoch >= 0:
                    yield EpochLog(self._epoch, results, None, restart)
            while trainer.step < last_step:
                runtime = self._take_step()
                results = self._record(log)
                # After the log, so that a kill never leaves the log behind the checkpoint.
                if trainer.step == last_step or self._epoch % self._conf.checkpoint_frequency == 0:
                    trainer.save_state()
                if self._epoch >= 0:
                    yield EpochLog(self._epoch, results, runtime if self._epoch else None, restart)
        finally:
            if log is not None:
                log.close()
        return results[f"{next(iter(self._data))}_F"]

    def _take_step(self) -> float:
        """Returns its duration in seconds."""
        started = time.perf_counter()
        metrics = dict(self._trainer.train_step())
        if not all(map(math.isfinite, metrics.values())):
            raise ValueError(
                f"The free energy or the parameters were not finite in epoch {max(self._epoch, 0)}"
                ", so the run stopped. The model and the log hold the last good state. Check the "
                "scale of the data, the initial parameters and any learning rate."
            )
        return time.perf_counter() - started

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
        return {
            "search": is_epoch or self._conf.warmup_Esteps > 0,
            "learn": is_epoch,
            "reconstruct": step in self._reconstructing_steps,
        }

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

    def _new_trainer(self) -> trainer_lib.Trainer:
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
        return em_trainer(
            self._model,
            rule,
            self._batch,
            lr_schedule=self._schedule,
            output_dir=self._folder(0),
            random_seed=self._seed_of(0),
            n_devices=conf.n_devices,
        )

    def _first_weights(self, restart: int) -> Any:
        """The model's own at first, if it came with any; then new draws, unless only testing."""
        model, rng = self._model, fastmath.random.get_prng(self._seed_of(restart))
        is_training = "train" in self._data
        if self._conf.init_from_data and is_training and isinstance(model, BuiltIn):
            model.init_from_data(next(self._batch(1))[0], rng)
        elif self._given_weights is None or (restart and is_training):
            model.init(shapes.ShapeDtype((1, model.shape[0])), rng)
        else:
            model.weights = self._given_weights
        model.weights = _from_first_process(model.weights)
        return model.weights

    def _seed_of(self, restart: int) -> int:
        return int(np.random.SeedSequence([self._seed, restart]).generate_state(1)[0] >> 1)

    def _folder(self, restart: int) -> Path | None:
        if self._conf.checkpoint_dir is None:
            return None
        folder = Path(self._conf.checkpoint_dir).expanduser()
        return folder / f"restart_{restart}" if self._conf.restarts > 1 else folder

    def _log_path(self, restart: int) -> Path:
        if self._conf.restarts == 1:
            return self._output
        folder = self._folder(restart)
        return folder / "log.h5" if folder else self._output.with_suffix(".restart.h5")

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
        return Log(self._log_path(restart), settings, self._rows.stop if self._trainer.step else 0)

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
                states = _bits.unpack_on_host(points[name], self._model.shape[1])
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
    and the logged parameters are those after it.
    """

    def __init__(
        self,
        conf: ExpConfig,
        estep_conf: EStepConfig,
        model: Model,
        train_data_file: Source,
        val_data_file: Source | None = None,
    ) -> None:
        super().__init__(
            conf, estep_conf, model, {"train": train_data_file, "valid": val_data_file}
        )


class Testing(_Experiment):
    """Runs only E-steps, on the data set `test_data` or `data` of an HDF5 file, or on an array."""

    __test__ = False  # for pytest, in users' test modules that import it

    def __init__(
        self, conf: ExpConfig, estep_conf: EStepConfig, model: Model, data_file: Source
    ) -> None:
        super().__init__(conf, estep_conf, model, {"test": data_file})


def em_trainer(
    model: Model, rule: VariationalEM, stream: Any, lr_schedule: Any = None, **options: Any
) -> trainer_lib.Trainer:
    """A trainer without output of its own, whose batches from `stream` are whole data sets."""
    return trainer_lib.Trainer(
        model,
        loss_fn=None,
        optimizer=optax.identity(),
        lr_schedule=lr_schedule,
        inputs=data_lib.Inputs(stream),
        should_write_summaries=False,
        metrics={},
        update_rule=rule,
        loggers=[],
        pad_batches=True,
        **options,
    )


def _read(source: Source, split: str, precision: np.dtype) -> np.ndarray:
    if isinstance(source, str | os.PathLike):
        source = _hdf5.read_array(source, f"{_STORED_AS[split]}_data", "data")
    points = np.asarray(source)
    is_convertible = points.dtype.kind in "biuf" and points.dtype != np.uint8
    return points.astype(precision, copy=False) if is_convertible else points


def _output_of(conf: ExpConfig, sources: Mapping[str, Source | None]) -> Path:
    default = Path(conf.checkpoint_dir, "log.h5") if conf.checkpoint_dir else None
    output = Path(conf.output or default or f"tvo_exp_{os.getpid()}.h5").expanduser()
    for source in sources.values():
        if isinstance(source, str | os.PathLike) and output.exists() and output.samefile(source):
            raise ValueError(
                f"The log would overwrite the data in {source}. Choose another output."
            )
    return output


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
