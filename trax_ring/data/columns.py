"""What each column of a table holds, and the raw numbers that it gives."""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from trax_ring.data import cells as read
from trax_ring.data.cells import Spelling
from trax_ring.data.coding import Slot, center_and_gain
from trax_ring.data.targets import UNKNOWN, in_order
from trax_ring.storage.tables import folded

KINDS = ("number", "category", "date", "ignore")
MAX_CATEGORIES = 1000
FEW_VALUES = 20

_NEARLY_ALL = 0.9
_NAME_OF_AN_ID = re.compile(r"(?i:^unnamed: \d+$|^(index|row|#)$|(^|[\W_])id$)|[a-z]I[dD]$")


@dataclasses.dataclass(frozen=True)
class Column:
    """A column once read: floats with NaN for a number or a date, or else text with None."""

    name: str
    kind: str
    values: np.ndarray
    reason: str = ""
    """Why it is ignored."""


def option(name: str, kind: str) -> str:
    """How users state a column's kind, for a message."""
    return f"columns={ {name: kind} } (--column '{name}={kind}')"


def find(table: str, columns: Iterable[str], names: Iterable[str]) -> list[str]:
    """The columns with these names, in whatever letter case."""
    by_key = {folded(column): column for column in columns}
    if missing := [name for name in names if folded(name) not in by_key]:
        raise ValueError(
            f"{table} has no column {', '.join(map(repr, missing[:10]))}. Its columns are: "
            f"{', '.join(list(by_key.values())[:40]):.1000}{', ...' * (len(by_key) > 40)}."
        )
    return [by_key[folded(name)] for name in names]


def read_as(cells: pd.Series, kind: str, spelling: Spelling) -> Column:
    """A column of a known kind. A cell of another kind is refused."""
    name = str(cells.name)
    if kind == "ignore":
        return Column(name, kind, cells.to_numpy(), "that was asked for")
    if kind == "category":
        return Column(name, kind, read.categories(cells, spelling).to_numpy())
    values, is_other = (read.numbers if kind == "number" else read.days)(cells, spelling)
    if is_other.any():
        raise ValueError(
            f"{read.place_of(cells, is_other)} is not a {kind}. Correct or empty that cell; or, "
            f"when training, read the column as categories with {option(name, 'category')}."
        )
    return Column(name, kind, values)


def understood(cells: pd.Series, spelling: Spelling) -> Column:
    """A column as what its cells are. A few cells of text among many numbers are refused."""
    for kind, reader in (("number", read.numbers), ("date", read.days)):
        values, is_other = reader(cells, spelling)
        if not is_other.any():
            return Column(str(cells.name), kind, values)
        found = values[~np.isnan(values)]
        is_mostly = len(found) > _NEARLY_ALL * (len(found) + is_other.sum())
        if is_mostly and len(np.unique(found)) > FEW_VALUES:
            return read_as(cells, kind, spelling)
    return read_as(cells, "category", spelling)


def unless_useless(column: Column) -> Column:
    """The column, or an ignored one if it only tells rows apart."""
    filled = column.values[pd.notna(column.values)]
    n_distinct = len(pd.unique(filled))
    reason = None
    if not len(filled):
        reason = "it is empty"
    elif column.kind == "category" and n_distinct > max(_NEARLY_ALL * len(filled), FEW_VALUES):
        reason = "nearly every row has a text of its own"
    elif column.kind == "number" and n_distinct == len(filled) and not (filled % 1).any():
        counts_rows = filled[0] in (0, 1) and (np.diff(filled) == 1).all()
        if _NAME_OF_AN_ID.search(column.name) or (counts_rows and len(filled) > FEW_VALUES):
            reason = "it numbers the rows"
    return dataclasses.replace(column, kind="ignore", reason=reason) if reason else column


def slots_of(column: Column, training: np.ndarray) -> list[Slot]:
    """What the training rows of a column teach."""
    slots = []
    for kind, values in _parts(column).items():
        values = values[training]
        has_gaps = bool(pd.isna(values).any())
        if kind in ("number", "day"):
            slots.append(Slot(column.name, kind, (), *center_and_gain(values), has_gaps))
        # What was seen once stays unknown, so that the model learns what to do with the unknown.
        elif len(names := common_names(values, 2)[:MAX_CATEGORIES]) > (kind != "category"):
            has_gaps &= kind == "category"
            slots.append(Slot(column.name, kind, in_order(names), has_gaps=has_gaps))
    return slots


def raw_numbers(columns: Iterable[Column], slots: Sequence[Slot]) -> np.ndarray:
    """`[rows, slots]`"""
    parts = {column.name: _parts(column) for column in columns}
    values = [(slot, parts[slot.column][slot.kind]) for slot in slots]
    return np.stack([ids_of(x, s.categories) if s.categories else x for s, x in values], axis=1)


def raw_numbers_in(
    frame: pd.DataFrame, table: str, slots: Sequence[Slot], spelling: Spelling
) -> np.ndarray:
    """`raw_numbers` of a table that the slots were not made from."""
    kinds = {slot.column: slot.kind if slot.kind in KINDS else "date" for slot in slots}
    found = zip(kinds.items(), find(table, frame.columns, kinds), strict=True)
    columns = (read_as(frame[own].rename(name), kind, spelling) for (name, kind), own in found)
    return raw_numbers(columns, slots)


def common_names(values: np.ndarray, least: int = 1) -> list[str]:
    """Each category with at least so many rows, in its usual spelling, the commonest first."""
    totals: dict[str, tuple[str, int]] = {}
    for name, count in pd.Series(values, dtype=object).value_counts(sort=True).items():
        usual, total = totals.get(key := read.key_of(name), (name, 0))
        totals[key] = usual, total + count
    ranked = sorted(totals.items(), key=lambda item: (-item[1][1], item[0]))
    return [name for _, (name, count) in ranked if count >= least]


def ids_of(values: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """The place of each value among `names`: `UNKNOWN` for another value, and NaN for none."""
    known = {read.key_of(name): i for i, name in enumerate(names)}
    codes, distinct = pd.factorize(values)
    return np.array([*(known.get(read.key_of(x), UNKNOWN) for x in distinct), np.nan])[codes]


def description(column: Column, slots: Sequence[Slot]) -> str:
    """How a column was understood, in words."""
    if not slots:
        return f"ignored, since {column.reason or 'no category has two training rows'}"
    n_empty, names = pd.isna(column.values).sum(), slots[0].categories
    first_names = f"{', '.join(names[:5]):.80}{', ...' * (len(names) > 5)}"
    text = {
        "number": "numbers" if slots[0].gain else "one number throughout, which is not used",
        "date": f"dates, as {', '.join(slot.kind for slot in slots)}",
        "category": f"{len(names)} categories: {first_names}",
    }[column.kind]
    return f"{text}; {n_empty:,} empty" if n_empty else text


def stated_kinds(table: str, names: Iterable[str], given: Mapping[str, str]) -> dict[str, str]:
    """The kinds that the user has stated, by the table's own names."""
    for name, kind in given.items():
        if kind not in KINDS:
            raise ValueError(f"The kind of {name!r} is one of {', '.join(KINDS)}; got {kind!r}.")
    return dict(zip(find(table, names, given), given.values(), strict=True))


def _parts(column: Column) -> dict[str, np.ndarray]:
    if column.kind != "date":
        return {} if column.kind == "ignore" else {column.kind: column.values}
    is_gap = np.isnan(column.values)
    seconds = np.round(np.where(is_gap, 0, column.values) * 86400).astype("datetime64[s]")
    dates, names = pd.DatetimeIndex(seconds), np.array(list(map(str, range(24))), object)
    parts = {"month": dates.month, "weekday": dates.day_of_week + 1, "hour": dates.hour}
    return {"day": column.values} | {
        kind: np.where(is_gap, np.array(None), names[part]) for kind, part in parts.items()
    }
