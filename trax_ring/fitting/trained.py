"""A trained model with its preprocessing, from its run folder alone: `evaluate` and `predict`."""

import contextlib
import sys
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import jax
import numpy as np
import pandas as pd

from trax_ring import layers as tl
from trax_ring.core import modes
from trax_ring.data import arrays, images, inference_tables
from trax_ring.data.coding import ArrayFeatures, ImageFeatures, TableFeatures, TextFeatures
from trax_ring.data.prepared import RawExamples
from trax_ring.data.targets import Classes
from trax_ring.fitting import language
from trax_ring.fitting.scores import Outcome, Scores, scores_of, truth_in
from trax_ring.fitting.spreadsheets import write_csv
from trax_ring.storage.files import PathLike, writing
from trax_ring.storage.ledger import Ledger
from trax_ring.storage.locales import Locale
from trax_ring.storage.tables import TableLike
from trax_ring.supervised import checkpoints
from trax_ring.support.progress import progress_bar

Data: TypeAlias = TableLike | np.ndarray | tuple[np.ndarray, np.ndarray]
"""What the model was trained on: a table, an image or a folder of them, or arrays."""

_KEY = np.zeros(2, np.uint32)
_ROWS_PER_CHUNK = 4096
_NUMBERS_PER_BATCH = 2**17


class TrainedModel:
    """Opens a run of `fit`, or of `train` on `data.from_table` or the like, for many calls.

    Args:
      run: Its folder, or a checkpoint.
      model: The layer that was trained, if it has code of your own, which no checkpoint stores.
      decimal, day_first, encoding: As in `data.from_table`, for the tables that are to be read.
      columns: Likewise. A column that is named here is used even if it is unlike training's.

    Each method takes a `Ledger`, which then gets the account of the rows or images. Without one,
    that is printed to standard error unless all were used as they came.

    Attributes:
      layer: The trained model, which takes preprocessed inputs.
      coding: The preprocessing that was fitted to the training data.
    """

    def __init__(
        self,
        run: PathLike,
        model: tl.Layer | None = None,
        decimal: str | None = None,
        day_first: bool | None = None,
        encoding: str | None = None,
        columns: Mapping[str, str] | None = None,
    ) -> None:
        path = checkpoints.file_of(run)
        if (coding := checkpoints.coding_of(path)) is None:
            raise ValueError(
                f"{run} does not say how raw data becomes its model's input. Train with fit, or on "
                "data.from_arrays, from_table or from_images. For a language model, use generate."
            )
        self.coding, self._kinds = coding, columns or {}
        self._locale = Locale(decimal, day_first, encoding=encoding)
        if (columns or self._locale != Locale()) and not isinstance(coding.features, TableFeatures):
            raise ValueError(
                "decimal, day_first, encoding and columns apply only to a model of a table."
            )
        self.layer = checkpoints.load_model(path, model=model)[0]
        self._outputs = jax.jit(modes.bound(self.layer.pure_fn, "eval"))
        most = 32 if isinstance(coding.features, TextFeatures) else 1024
        n_numbers = np.prod(coding.features.raw_shape)
        self._batch_size = int(np.clip(_NUMBERS_PER_BATCH // n_numbers, 8, most))

    def evaluate(self, data: Data, ledger: Ledger | None = None) -> Scores:
        """The scores on data with targets: a table, a folder per class, or a pair `(x, y)`."""
        with _accounting(ledger) as ledger:
            if isinstance(features := self.coding.features, TableFeatures):
                chunks = self._reader(data, ledger, [self.coding.target.name]).labelled()
            elif isinstance(features, ImageFeatures):
                chunks = _cut(images.labelled(_path(data), self.coding, ledger))
            else:
                chunks = _cut(examples := arrays.labelled(data, self.coding))  # type: ignore[arg-type]
                ledger.n_read += len(examples)
            return scores_of(map(self.outcome, chunks), self.coding.target)

    def predict(
        self, data: Data, keep: Sequence[str] = (), ledger: Ledger | None = None
    ) -> pd.DataFrame:
        """A row for each example, in order: `prediction`, and each `probability_<class>`.

        The columns in `keep` are copied from a table. A DataFrame's index is kept too.
        """
        frame = pd.concat(self.predictions(data, keep, ledger), ignore_index=True)
        return frame.set_axis(data.index) if isinstance(data, pd.DataFrame) else frame

    def predictions(
        self, data: Data, keep: Sequence[str] = (), ledger: Ledger | None = None
    ) -> Iterator[pd.DataFrame]:
        """`predict`, a chunk of rows at a time. A column is refused only after the last chunk."""
        with _accounting(ledger) as ledger:
            names = [keep] if isinstance(keep, str) else keep
            for examples, kept in self._chunks(data, names, ledger):
                yield _beside(kept.reset_index(drop=True), self._columns(self.outcome(examples)))

    def raw(self, data: Data, ledger: Ledger | None = None) -> np.ndarray:
        """The array that an exported model takes for this data."""
        if type(self.coding.features) is ArrayFeatures:
            return np.asarray(data)
        with _accounting(ledger) as ledger:
            parts = [part.read(np.arange(len(part))) for part, _ in self._chunks(data, (), ledger)]
        return np.concatenate(parts, dtype=np.float32)

    def outcome(self, examples: RawExamples) -> Outcome:
        """The model's answers. All batches have one size, so that it compiles once."""
        size, outputs = self._batch_size, []
        arrays_of_model = self.layer.weights, self.layer.state
        for start in range(0, len(examples), size):
            rows = np.arange(start, min(start + size, len(examples)))
            encoded = self.coding.features.encode(examples.read(rows))
            filled = np.pad(encoded, [(0, size - len(encoded))] + [(0, 0)] * (encoded.ndim - 1))
            found = np.asarray(self._outputs(filled, *arrays_of_model, _KEY)[0], float)
            outputs.append(np.asarray(self.coding.target.decode(found)))
        return Outcome(examples, np.concatenate(outputs)[: len(examples)])

    def table_of(self, outcome: Outcome) -> pd.DataFrame:
        """Where each example is, its truth and its prediction."""
        target, truth = self.coding.target, truth_in(outcome)
        if isinstance(target, Classes):
            names = np.array([*target.classes, "(a class that training never saw)"])
            truth = names[truth.astype(int)]
        known = pd.DataFrame({outcome.examples.unit: outcome.examples.names, "truth": truth})
        return _beside(known, self.as_written(self._columns(outcome)))

    def as_written(self, predictions: pd.DataFrame) -> pd.DataFrame:
        """Predictions with their classes as the training data spelled them, such as TRUE."""
        if not isinstance(target := self.coding.target, Classes):
            return predictions
        places = pd.Index(target.labels).get_indexer(predictions.prediction)
        return predictions.assign(prediction=pd.Categorical.from_codes(places, target.classes))

    def _chunks(
        self, data: Data, keep: Sequence[str], ledger: Ledger
    ) -> Iterator[tuple[RawExamples, pd.DataFrame]]:
        """Examples, and what is written beside their predictions."""
        if isinstance(features := self.coding.features, TableFeatures):
            return self._reader(data, ledger, keep).chunks()
        if keep:
            raise ValueError("keep names columns, and this model does not read a table.")
        if isinstance(features, ImageFeatures):
            parts = _cut(images.unlabelled(_path(data), self.coding, ledger))
            return ((part, pd.DataFrame({"file": part.names})) for part in parts)
        examples = arrays.unlabelled(data, self.coding)  # type: ignore[arg-type]
        ledger.n_read += len(examples)
        return ((part, pd.DataFrame()) for part in _cut(examples))

    def _reader(self, data: Data, ledger: Ledger, also: Sequence[str]) -> inference_tables.Reader:
        table = _table(data)
        return inference_tables.Reader(table, self.coding, self._locale, self._kinds, ledger, also)

    def _columns(self, outcome: Outcome) -> pd.DataFrame:
        target, values = self.coding.target, outcome.predicted.reshape(len(outcome.examples), -1)
        if not isinstance(target, Classes):
            numbered = [f"prediction_{i}" for i in range(values.shape[1])]
            return pd.DataFrame(values, columns=numbered if len(numbered) > 1 else ["prediction"])
        columns = [f"probability_{name}" for name in target.classes]
        frame = pd.DataFrame(values.astype(np.float32), columns=columns)
        frame.insert(0, "prediction", target.labels[values.argmax(1)])
        return frame


def evaluate(run: PathLike, data: Data, *, ledger: Ledger | None = None, **options: Any) -> Scores:
    """The scores of the model in `run` on `data`. The options are those of `TrainedModel`."""
    if isinstance(data, str | Path) and language.is_language_run(run):
        return language.evaluate(run, data, options.get("encoding"))
    return TrainedModel(run, **options).evaluate(data, ledger)


def predict(
    run: PathLike,
    data: Data,
    output: PathLike | None = None,
    *,
    keep: Sequence[str] = (),
    force: bool = False,
    ledger: Ledger | None = None,
    **options: Any,
) -> pd.DataFrame | None:
    """The predictions of the model in `run`, or with `output` a CSV file of any length.

    `keep` and `ledger` are as in `TrainedModel.predict`, and the options are those of
    `TrainedModel`. Only with `force` is an existing file replaced.
    """
    if output is None:
        return TrainedModel(run, **options).predict(data, keep, ledger)
    if (path := Path(output).expanduser()).suffix.lower() != ".csv":
        raise ValueError(f"Predictions are written as CSV. End the name of {path} in .csv.")
    sources = [checkpoints.file_of(run), *([data] if isinstance(data, str | Path) else [])]
    with writing([path], sources, force) as [partial]:
        model = TrainedModel(run, **options)
        write_csv(map(model.as_written, model.predictions(data, keep, ledger)), partial)
    return None


@contextlib.contextmanager
def _accounting(ledger: Ledger | None) -> Iterator[Ledger]:
    yield (own := ledger or Ledger())
    if ledger is None and not own.is_clean:
        print(own, file=sys.stderr)


def _cut(examples: RawExamples) -> Iterator[RawExamples]:
    with progress_bar("Predicting", total=len(examples)) as bar:
        for start in range(0, len(examples), _ROWS_PER_CHUNK):
            rows = np.arange(start, min(start + _ROWS_PER_CHUNK, len(examples)))
            yield examples.part(rows)
            bar.update(len(rows))


def _beside(left: pd.DataFrame, right: pd.DataFrame) -> pd.DataFrame:
    left = left.rename(columns={name: f"given_{name}" for name in right})
    return pd.concat([left, right], axis=1)


def _table(data: Data) -> TableLike:
    if isinstance(data, pd.DataFrame):
        return data
    if not isinstance(data, str | Path) or Path(data).expanduser().is_dir():
        raise ValueError("This model was trained on a table. Give it a file or a DataFrame.")
    return data


def _path(data: Data) -> Path:
    if not isinstance(data, str | Path):
        raise ValueError("This model was trained on images. Give it an image's path or a folder.")
    return Path(data).expanduser()
