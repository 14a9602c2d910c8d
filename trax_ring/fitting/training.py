"""`fit`: reads the data, chooses a model, trains it, and reports on the held-out part."""

import dataclasses
import inspect
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import gin
import pandas as pd

from trax_ring import pretrained as hub
from trax_ring.data import IndexedInputs, from_images, from_table, from_text
from trax_ring.data.prepared import PreparedInputs
from trax_ring.data.targets import ClassWeights
from trax_ring.fitting import choices, folders, language, page
from trax_ring.fitting.folders import HELD_OUT_FILE, PAGE_FILE
from trax_ring.fitting.scores import Scores, scores_of
from trax_ring.fitting.spreadsheets import write_csv
from trax_ring.fitting.trained import TrainedModel
from trax_ring.storage import run_folder
from trax_ring.storage.files import PathLike, atomic_path
from trax_ring.storage.tables import TableLike
from trax_ring.supervised import trainer_lib
from trax_ring.support.checks import check_counts, check_unset
from trax_ring.support.gin_state import bindings_set_aside
from trax_ring.train.loggers import Terminal, file_loggers

_VALIDATION = 0.1


def fit(
    data: TableLike,
    target: str | None = None,
    output_dir: PathLike = "run",
    *,
    pretrained: PathLike | None = None,
    epochs: int | None = None,
    class_weights: ClassWeights | None = None,
    seed: int = 0,
    force: bool = False,
    **options: Any,
) -> Scores:
    """Trains a model on a table, on images or on text. Returns its scores on the held-out part.

    A run that was cut short in `output_dir` is resumed.

    Args:
      data: A file or DataFrame with the column `target`, or a folder with a folder per class.
        With `pretrained` and no `target`, a text file or a folder of them.
      pretrained: A model to fine-tune with adapters: BERT for a table's column of text, or a
        language model for text files.
      epochs: At most this many; by default a number that suits the size of the data.
      class_weights: 'balanced', or a weight by the name of a class.
      seed: Sets the split and the training.
      force: Write over files in `output_dir` that are not this run's, such as another fit.
      **options: Those of `data.from_table`, `from_images` or `from_text`, such as `group`.
    """
    check_counts(epochs=epochs)
    check_counts(0, seed=seed)
    folder = Path(output_dir).expanduser()
    name = hub.pinned(pretrained, folder) if pretrained else ""
    reader, arguments = _reader_and_arguments(data, target, name, {"seed": seed, **options})
    folders.check(folder, [value for value in arguments.values() if isinstance(value, Path)], force)

    if reader is from_text:
        check_unset(fit, "on text files", class_weights=class_weights)
        with bindings_set_aside():
            texts, gin_text = language.inputs_and_gin_file(name, arguments, epochs)
            _train(texts, gin_text, folder, force, "held-out")
            return language.scores_of(folder, texts)

    def inputs_and_gin_file(**more: Any) -> tuple[PreparedInputs, str]:
        own = arguments | more
        inputs = reader(**own, **{"tokenizer": hub.tokenizer(name)} if name else {})
        if not len((prepared := inputs.prepared).held_out):
            raise ValueError("fit scores its model on a held-out part. Make held_out more than 0.")
        own.setdefault("batch_size", choices.batch_size(prepared))
        own |= {} if target is None else {"target": prepared.coding.target.name}
        text = choices.gin_file(prepared, reader.__name__, own, epochs, class_weights, name)
        return PreparedInputs(prepared, own["batch_size"], inputs.augment), text

    with bindings_set_aside():
        if name:
            hub.build(name, n_classes=2, head="sequence")  # refuses a model that cannot classify
        inputs, text = inputs_and_gin_file()
        state = _train(inputs, text, folder, force, "validation")
    model, prepared = TrainedModel(folder), inputs.prepared
    outcome = model.outcome(prepared.held_out)
    scores = scores_of([outcome], model.coding.target)
    # Rows that are drawn at random have neighbours in time among the training rows.
    is_random = not ({"time", "group"} & arguments.keys() or "Held-out data" in prepared.ledgers)
    if is_random and (column := prepared.time_axis):
        latest = _scores_on_latest(column, inputs_and_gin_file)
        scores = dataclasses.replace(scores, latest=(column, latest) if latest else None)

    with atomic_path(folder / HELD_OUT_FILE) as partial:
        write_csv([model.table_of(outcome)], partial)
    page.write(folder / PAGE_FILE, prepared, outcome, scores, state.history, inputs.steps_per_epoch)
    return scores


def _train(
    inputs: IndexedInputs, gin_text: str, folder: Path, force: bool, evaluated: str
) -> trainer_lib.TrainerState:
    loggers = [_EpochLines(inputs.steps_per_epoch, evaluated), *file_loggers()]
    with folders.holding(folder, gin_text, inputs.facts(), force) as facts:
        return _run(inputs, gin_text, folder, loggers=loggers, defined_by=facts, force=force)


def _run(
    inputs: IndexedInputs, gin_text: str, folder: Path, **options: Any
) -> trainer_lib.TrainerState:
    gin.parse_config(choices.settings_in(gin_text))  # A checkpoint stores what gin was told.
    state = trainer_lib.train(folder, inputs=inputs, **options)
    if state.failed:
        raise run_folder.failure_in(folder, state.stop_reason)
    if state.interrupted:
        raise KeyboardInterrupt
    return state


def _scores_on_latest(column: str, job: Callable[..., tuple[PreparedInputs, str]]) -> Scores | None:
    """Those of a model that is not kept. None if the rows cannot be split by time."""
    with bindings_set_aside(), tempfile.TemporaryDirectory() as scratch:
        try:
            inputs, text = job(time=column)
        except ValueError as error:
            print(f"The latest rows by {column!r} cannot be scored. {error}")
            return None
        print(f"Training a second model, to score the latest rows by {column!r}.")
        _run(inputs, text, Path(scratch), loggers=[])
        model = TrainedModel(scratch)
        return scores_of([model.outcome(inputs.prepared.held_out)], model.coding.target)


def _reader_and_arguments(
    data: TableLike, target: str | None, pretrained: str, options: Mapping[str, Any]
) -> tuple[Any, dict[str, Any]]:
    path = None if isinstance(data, pd.DataFrame) else Path(data).expanduser()
    if path and not path.exists():
        raise FileNotFoundError(f"There is no file or folder {path}.")
    reader: Any = from_table
    arguments: dict[str, Any] = {"path": path or data}
    if path and pretrained and (path.is_dir() or target is None) and language.is_text(path):
        reader, arguments = from_text, {"paths": path}
    elif path and path.is_dir():
        reader, arguments = from_images, {"folder": path}
    elif target is None:
        raise ValueError(
            "Name the column to predict, with --target COLUMN or target=. Plain text needs a "
            "language model instead, such as --pretrained distilbert/distilgpt2."
        )
    arguments |= {} if target is None else {"target": target}
    arguments |= {} if reader is from_text else {"validation": _VALIDATION}
    arguments |= {k: v for k, v in options.items() if v is not None}
    if unknown := arguments.keys() - inspect.signature(reader).parameters.keys():
        kind = {from_table: "a table", from_text: "text files"}.get(reader, "a folder of images")
        raise ValueError(f"The option {min(unknown)!r} does not apply to {kind}. Leave it out.")
    if isinstance(arguments.get("held_out"), str):
        arguments["held_out"] = Path(arguments["held_out"]).expanduser()
    return reader, arguments


class _EpochLines(Terminal):
    """One line for each epoch."""

    def __init__(self, steps_per_epoch: int, part: str) -> None:
        self._steps_per_epoch, self._part = steps_per_epoch, part

    def log(self, step: int, mode: str, metrics: Mapping[str, float]) -> None:
        if mode == "eval" and step % self._steps_per_epoch == 0:
            values = (f"{name.removeprefix('metrics/')} {x:.4g}" for name, x in metrics.items())
            self.message(f"Epoch {step // self._steps_per_epoch}: {self._part} {', '.join(values)}")
