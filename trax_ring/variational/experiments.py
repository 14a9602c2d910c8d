"""`Training` and `Testing`: TVO's experiments, with their restarts and checkpoints."""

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
from jax.experimental import multihost_utils

from trax_ring import fastmath, shapes
from trax_ring.core import modes
from trax_ring.data.streamed import StreamSource
from trax_ring.storage import run_folder
from trax_ring.storage.files import PathLike, atomic_path
from trax_ring.support.checks import check_counts
from trax_ring.support.config import Given, forcing
from trax_ring.support.progress import progress_bar
from trax_ring.support.seeding import OwnGenerators
from trax_ring.support.types import Tree
from trax_ring.train import Calendar, Run
from trax_ring.train.callbacks import Callback
from trax_ring.train.loggers import Logger
from trax_ring.train.rules.variational_em import VariationalEM
from trax_ring.variational import hdf5
from trax_ring.variational.built_in import BuiltIn
from trax_ring.variational.exp_config import EpochLog, ExpConfig
from trax_ring.variational.log import Log, log_path
from trax_ring.variational.model import Model
from trax_ring.variational.recording import Recorder
from trax_ring.variational.runs import WholeData, em_run
from trax_ring.variational.searches import EStepConfig

Points = PathLike | np.ndarray
Callbacks = Sequence[Given[Callback]] | None
Loggers = Sequence[Given[Logger]] | None

_STORED_AS = {"train": "train", "valid": "val", "test": "test"}
_DEFINING_FIELDS = (
    "batch_size", "shuffle", "drop_last", "warmup_Esteps", "log_only_latest_theta",
    "keep_best_states", "eval_F_at_epoch_end", "init_from_data",
)  # fmt: skip


class _Experiment:
    """A `Run` of opening steps, then one step per epoch. See `ExpConfig.n_opening_steps`."""

    def __init__(
        self,
        conf: ExpConfig,
        estep_conf: EStepConfig,
        model: Model,
        sources: Mapping[str, Points | None],
        callbacks: Callbacks,
        loggers: Loggers,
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
        self._recorder = Recorder(conf, estep_conf, model, self._data)
        self._given_weights = None if model._awaits_init() else model.weights
        self._has_run = False
        if conf.checkpoint_dir and conf.restarts > 1:
            folder = Path(conf.checkpoint_dir).expanduser()
            run_folder.reserve(folder, ["restart_0/model.pkl.gz"], (), conf.force)
        self._run = self._new_run(callbacks, loggers).open(self._folder(0), self._seed_of(0))

    @property
    def stop_reason(self) -> str | None:
        """Why `run` ended early, if it did."""
        return self._run.stop_reason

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
        logs = self._restarts(epochs) if self._conf.restarts > 1 else self._epochs(0, epochs)
        return self._as_training(logs) if "train" in self._data else logs

    def _as_training(self, logs: Iterator[EpochLog]) -> Iterator[EpochLog]:
        """EM runs the model in the mode that it was built with, and leaves it in 'eval' mode."""
        modes.mark_trained(self._model, False)
        try:
            yield from logs
        finally:
            modes.mark_trained(self._model)

    def _restarts(self, epochs: int) -> Iterator[EpochLog]:
        best, best_F, best_weights = 0, -math.inf, None
        is_kept = self._conf.checkpoint_dir is not None
        restarts = range(self._conf.restarts)
        for restart in progress_bar("Restarts", restarts, shown=jax.process_index() == 0):
            final_F, is_new = yield from self._epochs(restart, epochs)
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

    def _epochs(self, restart: int, epochs: int) -> Generator[EpochLog, None, tuple[float, bool]]:
        """One run from its start or its checkpoint. Returns the last F, and whether it is new."""
        run, last = self._run, self._conf.n_opening_steps + epochs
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
                with OwnGenerators(run.seed):
                    run.train_state.put_model(weights=self._first_weights(restart))
            else:
                # A step is saved before it is logged, so the log may lack the checkpoint's row.
                has_row = log is not None and log.ends_at(self._recorder.rows(first).stop)
                results = self._record(None if has_row else log)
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
        return self._run.step - self._conf.n_opening_steps

    def _transformed(self) -> tuple[np.ndarray, ...]:
        """The points of each split, as an epoch sees them."""
        transform, size = self._conf.data_transform, self._conf.batch_size
        if transform is None:
            return tuple(self._data.values())
        return tuple(
            np.concatenate([transform(x[i : i + size].copy()) for i in range(0, len(x), size)])
            for x in self._data.values()
        )

    def _new_run(self, callbacks: Callbacks, loggers: Loggers) -> Run:
        conf = self._conf
        rule = VariationalEM(
            self._search,
            batch_size=conf.batch_size,
            shuffle=conf.shuffle,
            drop_last=conf.drop_last,
            learn="train" in self._data,
            rollback=sorted(conf.rollback_if_F_decreases),
            evaluate_at_end=conf.eval_F_at_epoch_end,
            reconstruct=bool(conf.reconstructing_steps),
            keep_best_states=conf.keep_best_states,
            warmup_steps=conf.warmup_Esteps,
            measure_first=conf.warmup_Esteps == 0,
            reconstruct_at=conf.reconstructing_steps,
        )
        # A transform may draw random numbers, which a stream seeds, and replays on resuming.
        source = (
            StreamSource(lambda: [self._transformed()])
            if conf.data_transform
            else WholeData(*self._data.values())
        )
        return em_run(
            self._model,
            rule,
            source,
            callbacks=callbacks,
            loggers=loggers,
            n_devices=conf.n_devices,
            defined_by=self._definition(),
            **forcing(conf.force),
        )

    def _definition(self) -> dict[str, str]:
        """What a resume must match. Earlier releases stored the rule's settings only here."""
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

    def _first_weights(self, restart: int) -> Tree:
        """The model's own at first, if it came with any; then new draws, unless only testing."""
        model, rng = self._model, fastmath.random.get_prng(self._run.seed)
        is_training = "train" in self._data
        if self._conf.init_from_data and is_training and isinstance(model, BuiltIn):
            model.init_from_data(self._transformed()[0], rng)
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
        first_row = max(self._recorder.rows(self._run.step).start, 0)
        return Log(self._log_path(restart), self._recorder.settings(groups), first_row)

    def _record(self, log: Log | None) -> dict[str, float]:
        """Brings the model and the log up to date, and returns the last step's results."""
        self._model.weights = jax.tree.map(np.array, self._run.model_weights)
        rule_state = self._run.train_state.fetch().rule_state
        if log is not None:
            log.write(self._recorder.entry(self._run.step, rule_state))
        return self._recorder.results(rule_state)


class Training(_Experiment):
    """Trains `model` on the data set `train_data` of an HDF5 file, or on an array `[N, D]`.

    With `val_data_file`, each epoch ends with an E-step on its `val_data`. Either name falls back
    to `data`. An epoch's training F belongs to the parameters before its M-step; the validation F
    and the logged parameters are those after it. `callbacks` and `loggers` see each epoch as a
    step; by default there are none.
    """

    def __init__(
        self,
        conf: ExpConfig,
        estep_conf: EStepConfig,
        model: Model,
        train_data_file: Points,
        val_data_file: Points | None = None,
        *,
        callbacks: Callbacks = None,
        loggers: Loggers = None,
    ) -> None:
        sources = {"train": train_data_file, "valid": val_data_file}
        super().__init__(conf, estep_conf, model, sources, callbacks, loggers)


class Testing(_Experiment):
    """Runs only E-steps, on the data set `test_data` or `data` of an HDF5 file, or on an array."""

    __test__ = False  # for pytest, in users' test modules that import it

    def __init__(
        self,
        conf: ExpConfig,
        estep_conf: EStepConfig,
        model: Model,
        data_file: Points,
        *,
        callbacks: Callbacks = None,
        loggers: Loggers = None,
    ) -> None:
        sources = {"test": data_file}
        super().__init__(conf, estep_conf, model, sources, callbacks, loggers)


def _read(source: Points, split: str, precision: np.dtype) -> np.ndarray:
    if isinstance(source, str | os.PathLike):
        source = hdf5.read_array(source, f"{_STORED_AS[split]}_data", "data")
    points = np.asarray(source)
    is_convertible = points.dtype.kind in "biuf" and points.dtype != np.uint8
    return points.astype(precision, copy=False) if is_convertible else points


def _digest(tree: Tree) -> str:
    """Some arrays in a few words, which differ if their values do."""
    arrays, checksum = jax.tree.leaves(tree), hashlib.sha256()
    for array in arrays:
        checksum.update(np.ascontiguousarray(array).data)
    sizes = ", ".join(str(np.shape(array)) for array in arrays)
    return f"{sizes} values with the checksum {checksum.hexdigest()[:12]}" if arrays else "none"


def _from_first_process(tree: Tree) -> Tree:
    if jax.process_count() == 1:
        return tree
    with jax.enable_x64():
        return jax.tree.map(np.asarray, multihost_utils.broadcast_one_to_all(tree))
