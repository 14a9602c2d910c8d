"""The rows at a table's end that are no data: notes, and totals."""

import math
import re
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from trax_ring.storage.cells import Cells, folded
from trax_ring.storage.grids import is_filled
from trax_ring.storage.ledger import Ledger
from trax_ring.storage.numbers import NumberFormat, units_in

MOST_ROWS = 8
_WORD_OF_A_TOTAL = re.compile(
    r"(grand |overall )?(totals?|totale?|totaal|sum|summe|suma?|gesamt|celkem|razem|average|avg"
    r"|mean|mittelwert|durchschnitt|moyenne)( .*|\W*)"
)

Rows = Callable[[], Iterable[pd.DataFrame]]
"""Reads the whole table anew."""


def body_length(last: pd.DataFrame, widths: np.ndarray, rows: Rows, ledger: Ledger) -> int:
    """How many of a table's `last` rows are data. The ledger gets the others."""
    end = start = len(last)
    if last.shape[1] == 1:
        return end
    while start > max(end - MOST_ROWS, 1) and _may_be_footer(last, start - 1):
        start -= 1
    # The footer starts at the first of those that is beyond doubt.
    for i in range(start, end):
        row, place = last.iloc[i], f"{last.index.name} {last.index[i]}"
        stands_apart = widths[i] < last.shape[1] or last.index[i] > last.index[i - 1] + 1
        if stands_apart if _is_note(row) else _is_total(row, rows):
            ledger.set_aside("a total or a note under the table", place, end - i)
            return i
        if _word_in(row) and not _is_note(row):
            ledger.remark("named like a total, which it is not", place)
    return end


def _may_be_footer(last: pd.DataFrame, i: int) -> bool:
    """Whether a row is a note, starts with a total's word, or lacks a label like the one above."""
    row, above = last.iloc[i], last.iloc[i - 1]
    own_start, start_above = (min(_filled(x).index, default=0) for x in (row, above))
    return _is_note(row) or bool(_word_in(row)) or own_start > start_above


def _filled(row: pd.Series) -> pd.Series:
    return row[row.notna() & row.map(is_filled)]


def _is_note(row: pd.Series) -> bool:
    cells = _filled(row)
    return len(cells) == 1 and not re.fullmatch(r"[-+\d.,:/ ]+", str(cells.iloc[0]))


def _word_in(row: pd.Series) -> str | None:
    """The text, such as 'Total', with which a row starts."""
    first = folded(next(iter(_filled(row)), ""))
    return first if _WORD_OF_A_TOTAL.fullmatch(first) else None


def _is_total(row: pd.Series, rows: Rows) -> bool:
    """Whether half of a row's numbers sum up those above it, and its word stands in no other."""
    cells, word = _filled(row), _word_in(row)
    candidates = {}
    for column, cell in cells.items():
        one = Cells(pd.Series([cell], dtype=object))
        for mark in ".,":
            for unit in ("", *units_in(one)):
                if np.isfinite(value := NumberFormat(mark, unit).read(one).values[0]):
                    candidates[column, mark] = value
    totals = {key: np.zeros(3) for key in candidates}  # the sum, the count and the largest
    for chunk in rows():
        above = chunk[chunk.index < row.name]
        if word and (Cells(above[cells.index[0]]).plain.to_numpy(False) == word).any():
            return False
        for (column, mark), total in totals.items():
            own = Cells(above[column])
            values = NumberFormat(mark, next(iter(units_in(own)), "")).read(own).values
            total[:2] += np.nansum(values), np.isfinite(values).sum()
            total[2] = np.fmax.reduce(abs(values), initial=total[2])
    columns = {column for column, _ in candidates}
    matched = {key[0] for key, x in candidates.items() if _sums_up(x, totals[key], bool(word))}
    return bool(matched) and 2 * len(matched) >= len(columns)


def _sums_up(value: float, above: np.ndarray, is_named: bool) -> bool:
    total, count, largest = above.tolist()
    if not is_named:
        return count > 2 and abs(total) > 2 * largest and math.isclose(value, total, rel_tol=1e-6)
    means = [round(total / max(count, 1), digits) for digits in range(6)]
    return bool(np.isclose(value, [total, count, *means], 1e-4, 0).any() or value == round(total))
