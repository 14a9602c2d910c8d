"""The rows of a table that sum up others. A total is one only if its numbers are totals."""

import collections
import re
from collections.abc import Iterable

import numpy as np
import pandas as pd

from trax_ring.storage.cells import Cells
from trax_ring.storage.numbers import NumberFormat, units_in

_SUMS = "(?:sub-? ?)?total(?:s|e|aal)?|sum|suma|(?:zwischen)?summe|gesamt|celkem|razem|all"
_MEANS = "average|avg|mean|mittelwert|durchschnitt|moyenne"
_LABEL = rf"(?:{_SUMS}|{_MEANS})(?:\W.*)?|.* (?:sub-? ?)?total\W*"
_LABEL_WITHIN = 3  # columns


def labels_in(rows: pd.DataFrame) -> pd.Series:
    """The texts, such as 'total' or 'north subtotal', with which rows start."""
    first = rows.iloc[:, 0]
    for i in range(1, min(_LABEL_WITHIN, rows.shape[1]) if first.hasnans else 0):
        first = first.fillna(rows.iloc[:, i])
    cells = Cells(first)
    if not any(map(str.isalpha, cells.signs)):
        return pd.Series(dtype=object)
    is_named = cells.matches(_LABEL)
    return pd.Series(cells.plain.filter(is_named).to_pylist(), rows.index[is_named], object)


def find(chunks: Iterable[pd.DataFrame], unnamed: int | None = None) -> set[int]:
    """The numbers of the rows that are named like totals and are such.

    Such a row has the sums or means of the rows since the last one, or of all the others. A word
    that also names other rows is a category. The row `unnamed` may have sums without a name.
    """
    names: dict[int, str] = {}
    own: list[np.ndarray] = []  # the numbers of each named row
    running: list[np.ndarray] = []  # the totals of the other rows down to it
    totals = np.zeros((2, 1))  # each column's sum and count
    for chunk in chunks:
        labels = labels_in(chunk).to_dict() | ({unnamed: ""} if unnamed in chunk.index else {})
        values = np.stack([_numbers(Cells(column)) for _, column in chunk.items()], axis=1)
        is_named = chunk.index.isin(list(labels))
        is_counted = np.isfinite(values) & ~is_named[:, None]
        steps = np.stack([np.where(is_counted, values, 0), is_counted], axis=1)
        running_totals = totals + steps.cumsum(axis=0)
        names |= {number: labels[number] for number in chunk.index[is_named]}
        own.extend(values[is_named])
        running.extend(running_totals[is_named])
        totals = running_totals[-1]

    verdicts: dict[object, dict[int, bool]] = collections.defaultdict(dict)
    for i, (number, name) in enumerate(names.items()):
        of_group = running[i] - (running[i - 1] if i else 0)
        kind = bool(re.match(_MEANS, name)), bool(name)  # a mean, a sum, or without a name
        sums_group = bool(name) and _sums_up(own[i], of_group, name)
        verdicts[kind][number] = sums_group or _sums_up(own[i], totals, name)
    trusted = (found for found in verdicts.values() if np.mean(list(found.values())) >= 0.8)
    return {number for found in trusted for number, is_total in found.items() if is_total}


def _numbers(cells: Cells) -> np.ndarray:
    """By the decimal mark that explains the most cells."""
    unit = next(iter(units_in(cells)), "")
    readings = [NumberFormat(mark, unit).read(cells) for mark in ".,"[: 1 + ("," in cells.signs)]]
    return min(readings, key=lambda reading: reading.is_unexplained.sum()).values


def _sums_up(row: np.ndarray, totals: np.ndarray, name: str) -> bool:
    """Whether half of a row's numbers are sums or, in a row with a name, means or counts."""
    sums, counts = totals
    fits = np.isclose(row, sums, 1e-4, 0)
    if name:
        means = [np.round(sums / np.maximum(counts, 1), digits) for digits in range(6)]
        fits &= counts > 0
        fits |= np.isclose(row, [sums.round(), counts, *means], 1e-4, 0).any(axis=0) & (counts > 1)
    else:
        fits &= (counts > 2) & (sums != 0)
    return bool(fits.any()) and 2 * fits.sum() >= np.isfinite(row).sum()
