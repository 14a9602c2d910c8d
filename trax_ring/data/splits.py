"""Which examples train a model, and which are kept from it."""

import dataclasses
import numbers
from typing import NamedTuple

import numpy as np


class Parts(NamedTuple):
    """The rows of each part, in rising order. A row in none duplicates one in an earlier part."""

    training: np.ndarray
    validation: np.ndarray
    held_out: np.ndarray


@dataclasses.dataclass(frozen=True)
class Splitter:
    """Sets rows aside: the latest, or whole groups, or else the same share of each class.

    Attributes:
      classes, groups, times: A value for each row, if it is to be heeded.
      duplicates: A value that a row shares with its duplicates alone. They are never in two parts.
    """

    n_rows: int
    seed: int
    classes: np.ndarray | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    duplicates: np.ndarray | None = None

    def __post_init__(self) -> None:
        if self.groups is not None and self.times is not None:
            raise ValueError("Split by group or by time, not by both.")
        for name in ("groups", "times"):
            if (values := getattr(self, name)) is not None and np.shape(values) != (self.n_rows,):
                raise ValueError(f"{name} needs one value for each of the {self.n_rows} examples.")

    def parts(self, held_out: float, validation: float) -> Parts:
        """Holds out a share of all rows, then a share of the others for validation."""
        for name, share in (("held_out", held_out), ("validation", validation)):
            if not (isinstance(share, numbers.Real) and 0 <= share < 1):
                raise ValueError(f"{name} is a share from 0 to below 1, such as 0.2; got {share}.")
        rng = np.random.default_rng(self.seed)
        rest, last = self._split(np.arange(self.n_rows), held_out, rng)
        return Parts(*self._split(rest, validation, rng), last)

    def _split(
        self, rows: np.ndarray, share: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        if not share:
            return rows, rows[:0]
        duplicates = rows if self.duplicates is None else self.duplicates[rows]
        if self.times is not None:
            is_aside = _last(np.unique(self.times[rows], return_inverse=True)[1], share)
        elif self.groups is not None:
            groups = np.unique(self.groups[rows], return_inverse=True)[1]
            is_aside = _last(rng.permutation(groups.max() + 1)[groups], share)
        else:
            firsts = np.sort(np.unique(duplicates, return_index=True)[1])
            classes = np.zeros(len(firsts)) if self.classes is None else self.classes[rows[firsts]]
            is_drawn = _of_each(np.unique(classes, return_inverse=True)[1], share, rng)
            is_aside = np.isin(duplicates, duplicates[firsts[is_drawn]])
        kept = rows[~is_aside]
        # A duplicate in another group, or at a later time, cannot join its original.
        is_aside &= ~np.isin(duplicates, duplicates[~is_aside])
        if not is_aside.any():
            what = "rows" if self.groups is None else "groups"
            what = what if self.times is None else "times"
            raise ValueError(
                f"There are too few different {what} to set a share of {share:g} aside."
            )
        return kept, rows[is_aside]


def _last(ranks: np.ndarray, share: float) -> np.ndarray:
    """The highest ranks, with about `share` of the rows. Rows of one rank stay together."""
    above = 1 - np.cumsum(np.bincount(ranks))[:-1] / len(ranks)
    return ranks > (np.argmin(abs(above - share)) if len(above) else 0)


def _of_each(classes: np.ndarray, share: float, rng: np.random.Generator) -> np.ndarray:
    """Every so many of the rows, shuffled within their class. Each class keeps a row."""
    order = np.lexsort((rng.random(len(classes)), classes))
    is_due = np.diff(np.floor(np.arange(len(classes) + 1) * share + 0.5)) > 0
    is_first = np.diff(classes[order], prepend=-1) > 0
    is_due[1:] |= (is_due & is_first)[:-1]
    is_aside = np.zeros(len(classes), bool)
    is_aside[order[is_due & ~is_first]] = True
    return is_aside
