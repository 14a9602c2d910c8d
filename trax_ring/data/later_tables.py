"""Tables for a model that is trained already, a chunk at a time."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from trax_ring.data import columns
from trax_ring.data.coding import Coding, Slot, TableFeatures, TextFeatures
from trax_ring.data.later_columns import ColumnReader
from trax_ring.data.prepared import RawExamples
from trax_ring.data.profiles import Matcher, Profile
from trax_ring.data.targets import Classes
from trax_ring.data.text_columns import tokens_in
from trax_ring.storage import labels, text_files
from trax_ring.storage.cells import Cells, folded
from trax_ring.storage.formats import Stated
from trax_ring.storage.ledger import Ledger
from trax_ring.storage.locales import Evidence, Locale
from trax_ring.storage.tables import TableLike, open_table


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
        self._stated = {folded(name): Stated.parse(name, kind) for name, kind in kinds.items()}
        self._slots: dict[str, Slot] = {slot.column: slot for slot in reversed(features.slots)}
        usual = Locale(**features.spelling)
        # Text that is not Unicode is likely in the code page of the training file.
        page = usual.encoding if "encoding" in features.spelling else text_files.WESTERN[0]
        pages = [page] if page in text_files.CODE_PAGES else text_files.CODE_PAGES
        self._table = open_table(source, [*self._slots, *also], locale.encoding, pages)
        self._names = dict(zip(self._slots, self._table.find(self._slots), strict=True))
        self._table.find([name for name, stated in kinds.items() if stated != "ignore"])
        self._also, self.name = self._table.find(also), self._table.name
        witnesses = list(dict.fromkeys([*self._names.values(), *self._also]))
        self._evidence = Evidence(
            dataclasses.replace(locale, separator=self._table.grid.separator),
            lambda: (chunk[witnesses] for chunk in self._table.chunks(Ledger())),
            usual,
        )

    def chunks(self) -> Iterator[tuple[RawExamples, pd.DataFrame]]:
        """Each chunk's examples, and its cells in the columns `also`."""
        features = self._features
        readers = {name: self._reader(slot, slot.is_used) for name, slot in self._slots.items()}
        for frame in self._table.chunks(self._ledger):
            read = [readers[name].read(Cells(frame[own])) for name, own in self._names.items()]
            if isinstance(features, TextFeatures):
                raw = tokens_in(frame[self._names[features.slots[0].column]], features)
            else:
                raw = features.raw_of(columns.numbers_of(read, features.slots))
            lines, unit = frame.index.to_numpy(), str(frame.index.name)
            yield RawExamples(lines, raw.__getitem__, unit=unit), frame[self._also]
        for reader in readers.values():
            reader.check()

    def labelled(self) -> Iterator[RawExamples]:
        """The examples that have a target, which is the first of `also`, with their answers."""
        target, n_rows = self._target, 0
        slot = Slot(target.name, "number")
        if isinstance(target, Classes):
            slot = Slot(target.name, "category", target.classes)
        reader = self._reader(slot, is_compared=False)
        for examples, others in self.chunks():
            answers = reader.read(cells := Cells(others.iloc[:, 0])).values
            answers = labels.ids_of(answers, slot.categories) if slot.categories else answers
            if (is_empty := np.isnan(answers)).any():
                self._ledger.set_aside("without a target", cells.place(is_empty), is_empty.sum())
            if len(rows := np.flatnonzero(~is_empty)):
                n_rows += len(rows)
                yield dataclasses.replace(examples, answers=answers).part(rows)
        if not n_rows:
            raise ValueError(f"The target {target.name!r} is empty in every row to be scored.")

    def _reader(self, slot: Slot, is_compared: bool) -> ColumnReader:
        profile = Profile.of(slot, self._features.profiles.get(slot.column))
        stated = self._stated.get(folded(slot.column))
        matcher = Matcher(profile, stated, self._evidence, self._ledger)
        return ColumnReader(slot, matcher, is_compared)
