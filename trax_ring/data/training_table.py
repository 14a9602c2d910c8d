"""A table to train on, in memory: its target, its groups and its features."""

import dataclasses
from collections.abc import Mapping

import numpy as np
import pandas as pd

from trax_ring.data import columns, leaks, target_columns
from trax_ring.data.columns import Column
from trax_ring.data.targets import in_order
from trax_ring.storage import labels
from trax_ring.storage.cells import Cells, option
from trax_ring.storage.formats import ColumnSpec
from trax_ring.storage.ledger import Ledger
from trax_ring.storage.locales import Locale, LocaleDetector
from trax_ring.storage.tables import TableLike, open_table

MAX_CELLS = 50_000_000


class TrainingTable:
    """A table in memory, less the rows that are set aside as it is read."""

    def __init__(
        self, source: TableLike, target: str, kinds: Mapping[str, str], locale: Locale
    ) -> None:
        table = open_table(source, [target], locale.encoding)
        self.name, self.find, self.ledger = table.name, table.find, Ledger()
        [self.target] = table.find([target])
        self._stated = {
            own: ColumnSpec.parse(own, kinds[name])
            for name, own in zip(kinds, table.find(kinds), strict=True)
        }
        frames, n_foreseen = [], table.grid.count_rows()
        for frame in table.chunks(self.ledger):
            if max(self.ledger.n_read, n_foreseen) * len(table.columns) > MAX_CELLS:
                raise ValueError(
                    f"{table.name} has more than {MAX_CELLS:,} cells, the limit for training on "
                    "one table. Train on a sample of its rows, or use data.IndexedInputs."
                )
            frames.append(frame)
        self.frame = whole = pd.concat(frames)
        self._is_typed = table.grid.is_typed
        self.has_text_target = self._is_typed and self._is_text(self.target)
        # A table of nothing but text has had its types taken away.
        self._has_types = self._is_typed and not all(map(self._is_text, table.columns))
        consulted = [self.target, *self.candidates()]
        locale = dataclasses.replace(
            locale, separator=table.grid.separator, encoding=table.grid.encoding
        )
        self._detector = LocaleDetector(locale, lambda: [whole[consulted]])

    @property
    def locale(self) -> dict[str, object]:
        """What the columns that were read have shown."""
        return vars(self._detector.found())

    def candidates(self) -> list[str]:
        """The columns that may become features."""
        others = self.frame.columns.drop(self.target)
        return [name for name in others if self._stated.get(name) != ColumnSpec("ignore")]

    def targets_and_times(self, time: str | None) -> tuple[Column, np.ndarray | None]:
        """The target and the times to split by. Rows that lack either are set aside."""
        cells = Cells(self.frame[self.target])
        targets = target_columns.read(cells, self._kind_of(cells), self._detector, self._is_typed)
        is_kept = self._with_value(targets, "without a target", np.ones(len(cells), bool))
        times = None
        if time:
            stated = self._stated.get(time) if time in self.candidates() else None
            column = columns.read(Cells(self.frame[time]), stated, self._detector, self._is_typed)
            if not column.format:
                raise ValueError(f"To split by time, {time!r} must hold dates or numbers.")
            is_kept = self._with_value(column, "without a time", is_kept)
            times = column.values[is_kept]
        self.frame = self.frame[is_kept]
        return targets.part(is_kept), times

    def groups(self, name: str) -> np.ndarray:
        """A number for each row's group. Spellings that may be one group are one."""
        cells = Cells(self.frame[name])
        column = columns.of_labels(cells, has_marks=not self._is_typed, folds_case=True)
        if (is_empty := pd.isna(column.values)).any():
            raise ValueError(
                f"The split needs {name!r} in every row, and it is empty in "
                f"{cells.place(is_empty)}. Fill it, or take the row out."
            )
        names = labels.counted(column.values)
        rarer = {other for _, *others in labels.lookalikes(names) for other in others}
        return labels.ids_of(column.values, in_order(names.keys() - rarer))

    def features(self, targets: Column, group: str | None, time: str | None) -> list[Column]:
        """Every other column, as a feature or as ignored. What the user states is not doubted."""
        read = {
            name: self._read(name, name == group) for name in self.frame.columns.drop(self.target)
        }
        filled = [column.values for column in read.values() if column.kind != "ignore"]
        sets = leaks.equal_rows([targets.values, *filled])
        firsts = np.sort(np.unique(sets, return_index=True)[1])
        for name in (name for name in read if name not in self._stated):
            reason = None if name == time else leaks.why_no_feature(read[name].part(firsts))
            if reason := "it names the groups" if name == group else reason:
                read[name] = read[name].ignored(reason)
            elif leaks.leaks_target(read[name], targets):
                raise ValueError(
                    f"The column {name!r} is the target {targets.name!r} in another form, so a "
                    "model would only copy it. Leave it out with "
                    f"{option(name, 'ignore')}. If it is known before the target is, "
                    f"keep it with {option(name, read[name].kind)}."
                )
        return list(read.values())

    def _read(self, name: str, is_group: bool) -> Column:
        cells = Cells(self.frame[name])
        stated = self._stated.get(name, ColumnSpec("label")) if is_group else self._kind_of(cells)
        return columns.read(cells, stated, self._detector, self._is_typed)

    def _kind_of(self, cells: Cells) -> ColumnSpec | None:
        """What the user has stated; or the table, by storing digits as text."""
        if cells.name in self._stated or cells.is_typed or not self._has_types:
            return self._stated.get(cells.name)
        is_digits = 0 < cells.matches(r"\d+").sum() == cells.series.count()
        return ColumnSpec("category") if is_digits else None

    def _is_text(self, name: str) -> bool:
        values = self.frame[name].dropna().head(1000).astype(object)
        return pd.api.types.infer_dtype(values) in ("string", "empty")

    def _with_value(self, column: Column, reason: str, is_kept: np.ndarray) -> np.ndarray:
        if (is_empty := pd.isna(column.values) & is_kept).sum() == is_kept.sum():
            raise ValueError(f"The column {column.name!r} is empty in every row of {self.name}.")
        if is_empty.any():
            first = Cells(self.frame[column.name]).place(is_empty)
            self.ledger.set_aside(reason, first, is_empty.sum())
        return is_kept & ~is_empty
