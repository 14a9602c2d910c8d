"""From arrays to examples."""

import zlib

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from trax_ring.data import leaks
from trax_ring.data.coding import ArrayFeatures, Coding, center_and_gain
from trax_ring.data.indexed import narrowed
from trax_ring.data.prepared import Prepared, RawExamples
from trax_ring.data.splits import Splitter
from trax_ring.data.targets import Classes, Target, classes_target, in_order, numbers_target
from trax_ring.storage import labels
from trax_ring.storage.formats import FEW_VALUES
from trax_ring.storage.ledger import Ledger

Pair = tuple[ArrayLike, ArrayLike]
_MOST_COLUMNS = 64  # in which rows may be equal by chance


def prepare(
    x: ArrayLike,
    y: ArrayLike,
    held_out: float | Pair,
    validation: float,
    groups: ArrayLike | None,
    times: ArrayLike | None,
    scale: bool,
    seed: int,
) -> Prepared:
    """Checks, splits and preprocesses arrays. `from_arrays` describes the arguments."""
    x, y = _checked(x, y)
    is_class = y.dtype.kind != "f"
    groups, times = (None if values is None else np.asarray(values) for values in (groups, times))
    classes = _names(y) if is_class else None
    splitter = Splitter(len(x), seed, classes, groups, times, _duplicate_ids(x, y))
    parts = splitter.parts(held_out if isinstance(held_out, float | int) else 0.0, validation)
    features = ArrayFeatures(x.shape[1:])
    if scale:
        channels = np.moveaxis(x if x.ndim > 1 else x[:, None], -1, 0)
        moments = [center_and_gain(each[parts.training].astype(float)) for each in channels]
        features = ArrayFeatures(x.shape[1:], *map(list, zip(*moments, strict=True)))
    targets = y[parts.training]
    target = _classes(targets) if is_class else numbers_target("y", targets, scale)
    coding = Coding(features, target)
    ledgers = {"Data": Ledger(n_read=len(x))}
    training, validating, aside = labelled((x, y), coding).split(parts, ledgers["Data"])
    if not isinstance(held_out, float | int):
        aside = labelled(held_out, coding)
        ledger = ledgers["Held-out data"] = Ledger(n_read=len(aside))
        new_x, new_y = _checked(*held_out)
        ids = _duplicate_ids(np.concatenate([x, new_x]), np.concatenate([_names(y), _names(new_y)]))
        aside = aside.without_duplicates(leaks.are_seen(x, new_x, ids), "held_out", ledger)
    checksum = 0
    for row in np.concatenate(parts[:2]):
        checksum = zlib.crc32(x[row].tobytes(), checksum)
    return Prepared(training, validating, aside, coding, {}, ledgers, checksum)


def unlabelled(x: ArrayLike, coding: Coding) -> RawExamples:
    """Examples for a trained model."""
    x, shape = _finite("x", x), tuple(coding.features.raw_shape)
    if x.shape[1:] != shape:
        raise ValueError(f"The model takes rows of shape {shape}, and x has the shape {x.shape}.")
    keeps_precision = isinstance(coding.features, ArrayFeatures) and coding.features.center
    return RawExamples(
        np.arange(len(x)), lambda rows: x[rows] if keeps_precision else narrowed(x[rows])
    )


def labelled(pair: Pair, coding: Coding) -> RawExamples:
    """`unlabelled`, with the targets."""
    if not (isinstance(pair, tuple | list) and len(pair) == 2):
        raise ValueError("This model was trained on arrays, and is scored on a pair (x, y).")
    x, y = _checked(*pair)
    examples, target = unlabelled(x, coding), coding.target
    targets = labels.ids_of(_names(y), target.classes) if isinstance(target, Classes) else y
    return RawExamples(examples.names, examples.read, targets)


def _checked(x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
    x, y = _finite("x", x), np.asarray(y)
    if not y.ndim or len(x) != len(y):
        raise ValueError(
            f"x and y need one row for each example; they have {x.shape} and {y.shape}."
        )
    if y.dtype.kind == "f":
        return x, _finite("y", y)
    if y.size != len(y):
        raise ValueError(
            f"y has the shape {y.shape}, but classes come one to a row. Give numbers as floats. "
            "For sequences of ids, use data.IndexedInputs(list(zip(x, y)))."
        )
    if y.dtype == object and (gaps := [i for i, v in enumerate(y.flat) if v is None or v != v]):
        raise ValueError(f"y[{gaps[0]}] is empty. Leave out the rows that have no target.")
    return x, y.reshape(-1)


def _duplicate_ids(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    sets = pd.factorize(np.array([hash(row.tobytes()) for row in x]))[0]
    is_narrow = x[0].size <= _MOST_COLUMNS
    features = list(x.reshape(len(x), -1).T.astype(float)) if is_narrow else []
    return leaks.duplicate_ids(sets, y.reshape(len(y), -1)[:, 0], features)


def _finite(name: str, values: ArrayLike) -> np.ndarray:
    array = np.asarray(values)
    if array.dtype.kind not in "biuf" or not (array.ndim and len(array)):
        raise ValueError(f"{name} must be rows of numbers. For a table with text, use from_table.")
    if not (np.isfinite(array.min()) and np.isfinite(array.max())):
        place = np.argwhere(~np.isfinite(array))[0].tolist()
        raise ValueError(f"{name}{place} is not finite. Fill it, or use from_table, which does.")
    return array


def _names(y: np.ndarray) -> np.ndarray:
    is_whole = y.dtype.kind == "f" and not (y % 1).any()
    return (y.astype(int) if is_whole else y).astype(str)


def _classes(y: np.ndarray) -> Target:
    """Ids from 0 stay as they are, even where training lacks some."""
    names = in_order(labels.counted(_names(y)))
    if len(names) > max(len(y) / 2, FEW_VALUES):
        raise ValueError(
            f"y has {len(names):,} classes in {len(y):,} training rows. If it holds amounts, give "
            "it as floats."
        )
    if y.dtype.kind in "iu" and y.min() == 0 and y.max() < 2 * len(names):
        names = list(map(str, range(y.max() + 1)))
    kind = {"b": "bool", "i": "int", "u": "int"}.get(np.array(y.tolist()).dtype.kind, "str")
    return classes_target("y", names, labels.ids_of(_names(y), names).astype(int), kind)
