"""Data leakage: duplicate rows, columns that identify rows, and the target among the features."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from trax_ring.data.columns import Column
from trax_ring.storage.formats import FEW_VALUES

_NAME_OF_AN_ID = re.compile(r"(?i:^unnamed: \d+$|^(index|row|#)$|(^|[\W_])id$)|[a-z]I[dD]$")
_NAME_OF_A_PERSON = re.compile(r"\S+@\S+|[^\W\d_][\w.'’-]*(,? [^\W\d_][\w.'’-]*){1,3}")
_NAME_OF_A_YEAR = re.compile(r"(?i)year|^yr$|jahr|année|año")
_NAME_OF_A_TIME = re.compile(f"{_NAME_OF_A_YEAR.pattern}|time|stamp|^t$|zeit")
_FEW_ROWS = 3
_ROWS_THAT_SHOW_A_LEAK = 30


def duplicate_ids(
    sets: np.ndarray, targets: np.ndarray, columns: Sequence[np.ndarray] = ()
) -> np.ndarray:
    """A number for each row, which it shares with its duplicates alone.

    Rows with equal features are duplicates, unless that is how the data is: columns with few values
    give equal rows by chance, and later data will have those rows too. So will it have a row that
    is here five times or more, if that is a tenth of all, has several targets, or is one value.

    Args:
      sets: A number from 0 up for each row, shared by rows with equal features.
      columns: The features. Without them, no rows are equal by chance.
    """
    n_rows, sizes = len(sets), np.bincount(sets)[sets]
    if sizes.max() == 1:
        return sets
    is_usual = sizes >= n_rows / 10
    expected = np.full(n_rows, float(n_rows) if columns else 0.0)
    varying = [codes for codes in map(_codes, columns) if codes.any()]
    for codes in varying:  # by how often other rows have each of the values
        expected *= (np.bincount(codes)[codes] - sizes) / np.maximum(n_rows - sizes, 1)
    if columns:
        n_targets = pd.Series(targets).groupby(sets).transform("nunique").to_numpy()
        is_usual |= (n_targets > 1) | (len(varying) == 1)
    by_chance = (expected >= sizes / 2) | (is_usual & (sizes >= 5))
    return np.where(by_chance, n_rows + np.arange(n_rows), sets)


def near_duplicate_ids(columns: Sequence[np.ndarray], targets: np.ndarray) -> np.ndarray:
    """`duplicate_ids`, but rows that agree in all columns of many values may differ in a tag."""
    duplicates = duplicate_ids(equal_rows(columns), targets, columns)
    varied = [values for values in columns if _codes(values).max() > FEW_VALUES]
    if not 1 < len(varied) < len(columns):
        return duplicates
    near = duplicate_ids(equal_rows(varied), targets, varied)
    return np.where(np.bincount(near)[near] > 1, 2 * len(near) + near, duplicates)


def are_seen(seen: np.ndarray, held_out: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Which held-out rows are duplicates of seen ones, by the `duplicate_ids` of the two joined.

    The training data given twice is all duplicates, even where rows may be equal by chance.
    """
    if np.array_equal(seen, held_out, equal_nan=True):
        return np.ones(len(held_out), bool)
    return np.isin(ids[len(seen) :], ids[: len(seen)])


def equal_rows(columns: Sequence[np.ndarray]) -> np.ndarray:
    """A number from 0 up for each row, shared by the rows that are equal in all columns."""
    sets = np.zeros(len(columns[0]), np.int64)
    for codes in map(_codes, columns):
        if (sets := pd.factorize(sets * len(sets) + codes)[0]).max() == len(sets) - 1:
            break
    return sets


def why_no_feature(column: Column) -> str | None:
    """Why to ignore a column that identifies rows or is empty. Give it without duplicate rows."""
    filled = column.values[pd.notna(column.values)]
    if not len(filled):
        return "it is empty"
    counts = pd.Series(filled).value_counts()
    if column.kind == "category" and len(counts) > FEW_VALUES:
        if counts[counts <= _FEW_ROWS].sum() > 0.8 * len(filled):
            hint = "; if these are times, give their pattern as the kind, such as %d%b%Y %H:%M"
            is_timed = re.search(r"\d:\d\d|\d{4}.?[QqWw]\d", filled[0])
            return f"it names single rows, or a few at a time{hint * bool(is_timed)}"
        if counts.median() <= FEW_VALUES and _are_names(counts.index):
            return "it seems to hold people's names or addresses"
    if column.kind == "number" and not (filled % 1).any():
        is_named_so = len(counts) > len(filled) / _FEW_ROWS and _NAME_OF_AN_ID.search(column.name)
        if is_named_so or (_numbers_rows(filled, len(counts)) and not _are_years(column)):
            return "it numbers the rows"
    return None


def time_axis(features: Sequence[Column]) -> str | None:
    """The column with the most different dates; or else times or years that rise with the rows."""

    def rises(column: Column) -> bool:
        is_named_so = column.format and _NAME_OF_A_TIME.search(column.name)
        is_time = column.kind == "duration" or is_named_so
        return bool(is_time) and pd.Series(column.values).dropna().is_monotonic_increasing

    found = [column for column in features if column.kind == "date"] or filter(rises, features)
    counts = {column.name: pd.Series(column.values).nunique() for column in found}
    return max((name for name in counts if counts[name] > 4), key=counts.__getitem__, default=None)


def leaks_target(column: Column, target: Column) -> bool:
    """Whether a column is the target under other names, or in other units."""
    is_filled = pd.notna(column.values)
    own, targets = column.ranks[is_filled], target.ranks[is_filled]
    if column.kind == target.kind and np.array_equal(column.values, target.values):
        return True
    if len(own) < _ROWS_THAT_SHOW_A_LEAK or not (np.ptp(own) and np.ptp(targets)):
        return False
    if target.format and column.format and abs(np.corrcoef(own, targets)[0, 1]) > 1 - 1e-6:
        return True
    n_targets = len(np.unique(targets))
    is_one_to_one = len(np.unique(own)) == n_targets == len(np.unique(own + 1j * targets))
    return is_one_to_one and n_targets <= len(own) / (5 if target.format else 2)


def _numbers_rows(values: np.ndarray, n_distinct: int) -> bool:
    """Whether whole numbers rise evenly with the rows, or avoid ties as no measurement would."""
    if n_distinct <= FEW_VALUES or (n_ties := len(values) - n_distinct) > len(values) / 10:
        return False
    ties_by_chance = len(values) ** 2 / (2 * np.ptp(values))
    is_even = abs(np.corrcoef(values, np.arange(len(values)))[0, 1]) > 0.99
    is_sorted = len(np.unique(np.sign(np.diff(values)))) == 1
    return bool(ties_by_chance > 5 + 4 * n_ties or (is_sorted and is_even))


def _are_years(column: Column) -> bool:
    return bool(_NAME_OF_A_YEAR.search(column.name) and np.nanmax(column.values) < 2200)


def _are_names(texts: pd.Index) -> bool:
    """Whether nearly all are e-mail addresses, or a few words with capitals."""
    are_such = [
        bool(_NAME_OF_A_PERSON.fullmatch(x))
        and ("@" in x or x[0].isupper())
        and not any(w.islower() and len(w) > 3 for w in x.split()[1:])
        for x in texts[:1000]
    ]
    return np.mean(are_such) > 0.9


def _codes(values: np.ndarray) -> np.ndarray:
    return pd.factorize(values, use_na_sentinel=False)[0]
