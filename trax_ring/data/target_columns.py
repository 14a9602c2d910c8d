"""A table's target: classes or numbers."""

import numpy as np

from trax_ring.data import columns
from trax_ring.data.columns import Column
from trax_ring.data.targets import Target, classes_target, in_order, numbers_target
from trax_ring.storage import formats, labels
from trax_ring.storage.cells import Cells, option
from trax_ring.storage.formats import FEW_VALUES, ColumnSpec
from trax_ring.storage.locales import LocaleDetector


def read(
    cells: Cells, stated: ColumnSpec | None, detector: LocaleDetector, is_typed: bool
) -> Column:
    """The whole column. Its labels stay apart even if only their letter case differs."""
    column = columns.read(cells, stated, detector, is_typed)
    if column.kind == "date" and not stated and formats.kind_of(cells) == "number":
        column = columns.read(cells, ColumnSpec("number"), detector, is_typed)
    if column.kind in ("date", "ignore"):
        raise ValueError(f"The target {column.name!r} must hold categories or numbers.")
    if column.kind == "number" and not stated and _are_classes(column.values, cells):
        cells = Cells(cells.series.mask(np.isnan(column.values)))
    elif column.format:
        return column
    has_marks = not is_typed and stated != ColumnSpec("label")
    column = columns.of_labels(cells, has_marks=has_marks, folds_case=False)
    counts = labels.counted(column.values)
    if len(counts) > max(min(columns.MAX_CATEGORIES, (n_rows := sum(counts.values())) / 2), 2):
        raise ValueError(
            f"The target {column.name!r} has {len(counts):,} classes in {n_rows:,} rows, such as "
            f"{[*counts][-1]!r}. There may be {columns.MAX_CATEGORIES:,}, and one for every two "
            f"rows. If it holds numbers, give {option(column.name, 'number')}."
        )
    return column


def target_of(training: Column, is_text: bool) -> Target:
    """What the training rows ask a model to predict. With `is_text`, digits stay text."""
    if training.format:
        return numbers_target(training.name, training.values)
    names = in_order(labels.counted(training.values))
    ids = labels.ids_of(training.values, names).astype(int)
    return classes_target(training.name, names, ids, "str" if is_text else labels.type_of(names))


def _are_classes(numbers: np.ndarray, cells: Cells) -> bool:
    """Whether numbers name classes: there are two, or a few that repeat and are no counts."""
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(values) > max(min(FEW_VALUES, len(numbers) / 2), 2):
        return False
    if len(values) <= 2:
        return True
    if (values % 1).any():  # as 1.1 and 1.10 do
        return cells.series[~np.isnan(numbers)].nunique() > len(values) and not cells.is_typed
    return not _dwindle(counts)


def _dwindle(counts: np.ndarray) -> bool:
    """Whether frequencies fall from one peak into a thin tail, as those of counts do."""
    peak, steps = counts.argmax(), np.diff(counts)
    away_from_peak = np.where(np.arange(len(steps)) < peak, -steps, steps)
    has_one_peak = (away_from_peak < 3 * np.sqrt(counts[1:] + counts[:-1])).all()
    is_thin = counts[-1] <= max(counts[-2] / 2, counts.sum() / 100, 3)
    is_thin &= counts[-1] < counts[peak] / 4
    return len(counts) > 3 and bool(has_one_peak and is_thin)
