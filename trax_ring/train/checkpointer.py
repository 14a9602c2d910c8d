"""Resuming a run from its folder, and writing its checkpoints in the background."""

import importlib
import secrets
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring.core import bases
from trax_ring.storage import run_folder, shards, upgrades, weight_files
from trax_ring.support.types import Array
from trax_ring.train import record, snapshots
from trax_ring.train.definition import RATE, Definition, definition_of, differences
from trax_ring.train.plan import Plan
from trax_ring.train.state import TrainState

_BACKGROUND_FROM_BYTES = 2**24


class Checkpointer:
    """Reads and writes one run's checkpoints. It writes nothing before the run has begun.

    Attributes:
      found: The checkpoint that the folder held when it was opened, if any.
      has_begun: Whether a step since opening had finite metrics, or a save was asked for.
      has_unsaved_work: Whether it has taken such a step since the last checkpoint.
      last_step: The step that the run is heading for, if that is known.
    """

    def __init__(
        self,
        plan: Plan,
        train_state: TrainState,
        path: Path | None,
        output_files: Sequence[str],
    ) -> None:
        """`output_files` are all that the job, its loggers and its callbacks write in `path`."""
        self._plan, self._train_state, self._path = plan, train_state, path
        self._cluster = cluster = plan.settings.cluster
        self._definition: Definition = {}
        self._for_prediction = snapshots.for_prediction(plan) if path else {}
        coding = plan.coding.to_dict() if plan.coding else None
        bases.note_training(plan.model, bases.Training(coding, snapshots.loss_takes(plan)))
        if path:  # before the folder is claimed, which makes those files a run's
            run_folder.check_files(path, output_files, plan.settings.force)
        self.folder = run_folder.Folder(path if cluster.is_chief else None, plan.settings.force)
        self.found = run_folder.checkpoint_in(path) if path else None
        self.saves = path is not None and plan.saves_checkpoints
        self.has_begun = self.has_unsaved_work = self._resumes_from_trax = False
        self.last_step: int | None = None
        self._writing: Future[None] | None = None
        if path and self.saves and plan.settings.cuts_weights:
            shards.check_folder(path)
            importlib.import_module("orbax.checkpoint")  # A broken install must not cost a step.

    def read(self, path: Path) -> dict[str, Any]:
        """A checkpoint's contents, with the pretrained weights that it leaves out."""
        contents = weight_files.read(path, lazily=True, to_resume=True)
        return bases.completed(contents, self._plan.model, path)

    def stored(self) -> dict[str, Any]:
        """The contents of `found`; nothing if the folder is free for a new run."""
        if self.found is None:
            if self._path:
                run_folder.refuse_other_runs(self._path)
            return {}
        contents = self.read(self.found)
        self._resumes_from_trax = contents["upgraded_from"] == upgrades.TRAX
        self._stored_start = contents["record"].get(record.START, [None])[0]
        return contents

    def define_run(self) -> None:
        """Notes what a resume must match. The layers must be initialised."""
        if self._path:
            self._definition = definition_of(self._plan)

    def describe_run(self, progress: snapshots.Progress) -> None:
        """Notes for people how the run is set up, once all its parts are built."""
        if not self._path:
            return
        self._first_step = progress.step
        start = self._stored_start if self.found else self._train_state.start
        self._recorder = record.Recorder(self._plan, self._train_state, progress.seed, start)

    def check_resume(
        self, stored: Mapping[str, Any], seed: int | None, rate: float | None
    ) -> list[str]:
        """Refuses another run. Returns how the learning rate differs, which it may."""
        old, new = dict(stored["definition"]), self._definition
        if stored.get("printout") not in (None, str(self._plan.model)):
            old["model"] = [("the layers in layers.txt", {})]
        if seed is not None and stored["seed"] is not None:
            old["random_seed"] = [(str(stored["seed"]), {})]
            new = {**new, "random_seed": [(str(seed), {})]}
        changes = []
        for subject, difference in differences(old, new):
            if subject != RATE:
                raise ValueError(
                    f"{self.found} is of a run with another {subject}: it has {difference}. "
                    f"{run_folder.START_AFRESH} init_checkpoint can give the new run these weights."
                )
            changes.append(f"The learning rate changes: the checkpoint has {difference}.")
        old_rate = stored["opt_params"].get("learning_rate")
        if old_rate is not None and rate is not None and not np.allclose(old_rate, rate, 1e-6, 0):
            changes.append(f"The learning rate changes from {np.mean(old_rate):g} to {rate:g}.")
        return changes

    def restore(self, stored: Mapping[str, Any], path: Path, progress: snapshots.Progress) -> None:
        """Gives the train state a checkpoint's arrays, and `progress` those that were set aside."""
        try:
            with self._plan.types():
                snapshots.restore(self._train_state, stored, path)
                if marked := progress.marked_model:  # The next checkpoint removes their files.
                    progress.marked_model = list(
                        map(snapshots.flat, self._train_state.placed_model(*marked))
                    )
        except ValueError as error:
            raise ValueError(f"{error} {run_folder.START_AFRESH}") from error

    def note_finite_step(self) -> None:
        """From now on there is something to save."""
        self.has_unsaved_work = True
        if not self.has_begun:
            self._write_notes()

    def _write_notes(self) -> None:
        """Writes the files that describe the run, unless they are up to date."""
        if not self.has_begun and self._resumes_from_trax:
            self.folder.keep_trax_files()
        self.has_begun = True
        if self._path:
            text = self._recorder.configuration(self.last_step)
            self.folder.note_configuration(text, self._first_step)
        self.folder.write_notes()

    def write(
        self,
        names: Sequence[str],
        progress: snapshots.Progress,
        opt_params: Mapping[str, Any],
        directions: Mapping[str, bool | None],
    ) -> bool:
        """Starts to write checkpoints, unless the weights are not finite. `wait` ends that.

        Every process must take part in both. A small checkpoint is written at once.
        """
        self.wait()
        self.folder.refuse_if_taken()
        self._write_notes()
        assert self._path
        is_first = self._cluster.from_each_process(run_folder.checkpoint_in(self._path) is None)[0]
        if is_first:  # A folder with kept checkpoints alone could not be resumed.
            names = list(dict.fromkeys([run_folder.LAST, *names]))
        if run_folder.LAST in names:
            self.has_unsaved_work = False
        contents = snapshots.pack(progress, self._train_state, opt_params, self._definition)
        contents |= self._for_prediction | {
            "record": self._recorder.record(self.last_step),
            "directions": dict(directions),
        }
        # A step's metrics come before its update, so they can miss an update that overflows.
        if not _are_finite(jax.tree.leaves(contents["flat_weights"])):
            return False
        arrays = jax.tree.leaves((contents["flat_weights"], contents["slots"]))
        n_bytes = sum(array.nbytes for array in arrays)
        token = self._cluster.from_each_process(secrets.randbits(31))[0]
        first = self._path / f"{names[0]}{run_folder.SUFFIX}"
        contents, await_shards = shards.start_writing(contents, first, f"{progress.step}-{token:x}")

        def finish() -> None:
            await_shards()
            if self._cluster.is_chief:
                shards.read_back(contents, first)
            self.folder.write_checkpoint(contents, names)

        writer = ThreadPoolExecutor(1)
        self._writing = writer.submit(finish)
        writer.shutdown(wait=False)
        if n_bytes < _BACKGROUND_FROM_BYTES:
            self.wait()
        return True

    def wait(self) -> None:
        """Waits until the last checkpoint is on the disk, and raises what kept it from there."""
        if (writing := self._writing) is None:
            return
        error, self._writing = writing.exception(), None
        # A process that went on to exit would give the chief only the shutdown timeout.
        have_failed = self._cluster.from_each_process(error is not None)
        if error:
            raise error
        if any(have_failed):
            number = have_failed.index(True)
            raise OSError(f"Process {number} could not write a checkpoint to {self._path}.")


def _are_finite(arrays: Sequence[Array]) -> bool:
    sharded = [array for array in arrays if isinstance(array, jax.Array)]
    if sharded and not _are_finite_in_shards(sharded):
        return False
    return all(np.isfinite(array).all() for array in arrays if isinstance(array, np.ndarray))


@jax.jit
def _are_finite_in_shards(arrays: Sequence[jax.Array]) -> jax.Array:
    return jnp.array([jnp.isfinite(array).all() for array in arrays]).all()
