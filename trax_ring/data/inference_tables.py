"""Reads a table for a trained model, a chunk at a time."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd

from trax_ring.data import columns
from trax_ring.data.coding import Coding, Slot, TableFeatures, TextFeatures
from trax_ring.data.inference_columns import ColumnReader
from trax_ring.data.prepared import RawExamples
from trax_ring.data.profiles import FormatMatcher, Profile
from trax_ring.data.targets import Classes
from trax_ring.data.text_columns import tokens_in
from trax_ring.storage import labels, text_files
from trax_ring.storage.cells import Cells
from trax_ring.storage.formats import ColumnSpec
from trax_ring.storage.ledger import Ledger
from trax_ring.storage.locales import Locale, LocaleDetector
from trax_ring.storage.tables import TableLike, open_table
from trax_ring.support import threads
from trax_ring.support.names import folded


class Reader:
    """Reads a table's columns as training read theirs, and refuses one that is unlike training's.

    Args:
      locale, kinds: What the user states of the table and of its columns.
      ledger: Gets every row.
      also: Further columns that the table must have.
    """

    def __init__(
        self,
        source: TableLike,
        coding: Coding,
        locale: Locale,
        kinds: Mapping[str, str],
        ledger: Ledger,
        also: Sequence[str] = (),
    ) -> None:
        features = coding.features
        assert isinstance(features, TableFeatures)
        self._features, self._target, self._ledger = features, coding.target, ledger
        self._stated = {folded(name): ColumnSpec.parse(name, kind) for name, kind in kinds.items()}
        self._slots: dict[str, Slot] = {}
        for slot in features.slots:
            self._slots.setdefault(slot.column, slot)
        usual = Locale(**features.locale)
        # Text that is not Unicode is likely in the code page of the training file.
        page = usual.encoding if "encoding" in features.locale else text_files.WESTERN[0]
        pages = [page] if page in text_files.CODE_PAGES else text_files.CODE_PAGES
        self._table = open_table(source, [*self._slots, *also], locale.encoding, pages)
        self._names = dict(zip(self._slots, self._table.find(self._slots), strict=True))
        self._table.find([name for name, stated in kinds.items() if stated != "ignore"])
        self._also, self.name = self._table.find(also), self._table.name
        consulted = list(dict.fromkeys([*self._names.values(), *self._also]))
        self._detector = LocaleDetector(
            dataclasses.replace(locale, separator=self._table.grid.separator),
            lambda: (chunk[consulted] for chunk in self._table.chunks(Ledger())),
            usual,
        )

    def chunks(self) -> Iterator[tuple[RawExamples, pd.DataFrame]]:
        """Each chunk's examples, and its cells in the columns `also`."""

        def numbers(reader: ColumnReader, cells: Cells) -> np.ndarray:
            column = reader.read(cells)
            return columns.numbers_of([column], slots[column.name]).T

        features = self._features
        slots = {k: list(own) for k, own in itertools.groupby(features.slots, lambda x: x.column)}
        # Each column has its own ledger, since they are read side by side.
        readers = [self._reader(slot, slot.is_used, Ledger()) for slot in self._slots.values()]
        with ThreadPoolExecutor(threads.n_threads()) as pool:
            for frame in threads.prefetched(self._table.chunks(self._ledger)):
                cells = [Cells(frame[own]) for own in self._names.values()]
                if isinstance(features, TextFeatures):
                    raw = tokens_in(readers[0].read(cells[0]).values, features)
                else:
                    raw = features.raw_of(np.concatenate(list(pool.map(numbers, readers, cells))).T)
                lines, unit = frame.index.to_numpy(), str(frame.index.name)
                yield RawExamples(lines, raw.__getitem__, unit=unit), frame[self._also]
        for reader in readers:
            reader.check()
            self._ledger.remarks |= reader.ledger.remarks
            self._ledger.assumptions += reader.ledger.assumptions

    def labelled(self) -> Iterator[RawExamples]:
        """The examples that have a target, which is the first of the columns `also`."""
        target, n_rows = self._target, 0
        slot = Slot(target.name, "number")
        if isinstance(target, Classes):
            slot = Slot(target.name, "category", target.classes)
        reader = self._reader(slot, False, self._ledger)
        for examples, others in self.chunks():
            targets = reader.read(cells := Cells(others.iloc[:, 0])).values
            targets = labels.ids_of(targets, slot.categories) if slot.categories else targets
            if (is_empty := np.isnan(targets)).any():
                self._ledger.set_aside("without a target", cells.place(is_empty), is_empty.sum())
            if len(rows := np.flatnonzero(~is_empty)):
                n_rows += len(rows)
                yield dataclasses.replace(examples, targets=targets).part(rows)
        if not n_rows:
            raise ValueError(f"The target {target.name!r} is empty in every row to be scored.")

    def _reader(self, slot: Slot, is_compared: bool, ledger: Ledger) -> ColumnReader:
        profile = Profile.of(slot, self._features.profiles.get(slot.column))
        stated = self._stated.get(folded(slot.column))
        matcher = FormatMatcher(profile, stated, self._detector, ledger)
        return ColumnReader(slot, matcher, is_compared)
