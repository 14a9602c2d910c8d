"""From a table to examples for training, and to the coding that they teach."""

import zlib
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from trax_ring.data import columns, later_tables, leaks, target_columns
from trax_ring.data.coding import Coding, TableFeatures
from trax_ring.data.columns import Column
from trax_ring.data.prepared import Prepared, RawExamples
from trax_ring.data.splits import Splitter
from trax_ring.data.targets import Classes, Target
from trax_ring.data.text_columns import TextReading, tokens_in
from trax_ring.data.whole_table import WholeTable
from trax_ring.storage import formats, labels
from trax_ring.storage.cells import Cells, option
from trax_ring.storage.ledger import Ledger
from trax_ring.storage.locales import Locale
from trax_ring.storage.tables import TableLike
from trax_ring.support.names import folded


def prepare(
    source: TableLike,
    target_name: str,
    *,
    held_out: float | TableLike,
    validation: float,
    group: str | None,
    time: str | None,
    kinds: Mapping[str, str],
    locale: Locale,
    seed: int,
    text: TextReading | None = None,
) -> Prepared:
    """Reads, splits and codes a table. `from_table` describes the arguments."""
    table = WholeTable(source, target_name, kinds, locale)
    group, time = (by and table.find([by])[0] for by in (group, time))
    answers, times = table.answers_and_times(time)
    read = [text.column_in(table)] if text else table.features(answers, group, time)
    used = [column for column in read if column.kind != "ignore"]

    values, copies = [column.values for column in used], None
    if text:
        copies = leaks.copies_in(leaks.equal_rows(values), answers.ranks)
    elif values:
        copies = leaks.copies_among(values, answers.ranks)
    splitter = Splitter(
        len(answers.values),
        seed,
        None if answers.format else answers.ranks,
        table.groups(group) if group else None,
        times,
        copies,
    )
    parts = splitter.parts(held_out if isinstance(held_out, float | int) else 0.0, validation)
    target = target_columns.target_of(
        learned := answers.part(parts.training), table.has_text_target
    )
    profiles = {target.name: columns.profile_of(learned)} if answers.format else {}

    features: TableFeatures
    if text:
        features, notes = text.features(table, used[0].name, parts.training, profiles)
        raw = tokens_in(table.frame[used[0].name], features)
    else:
        features, notes = _features(table, read, parts.training, profiles)
        raw = features.raw_of(columns.numbers_of(used, features.slots))
    coding = Coding(features, target)
    names = table.frame.index
    whole = RawExamples(names.to_numpy(), raw.__getitem__, _coded(answers, target), str(names.name))
    ledgers = {"Data": table.ledger, **_unlearned_classes(answers, whole, target)}
    training, validating, aside = whole.split(parts, table.ledger)
    if not isinstance(held_out, float | int):
        ledger = ledgers["Held-out data"] = Ledger()
        reader = later_tables.Reader(held_out, coding, locale, kinds, ledger, [target.name])
        aside = RawExamples.joined(list(reader.labelled()))
        aside = aside.without_copies(_are_copies(aside, whole, bool(text)), reader.name, ledger)
    if answers.notes:
        notes = {"Labels": "; ".join(answers.notes), **notes}
    checksum = _checksum(features, raw[np.concatenate(parts[:2])], answers.ranks[parts.validation])
    return Prepared(
        training, validating, aside, coding, notes, ledgers, checksum, leaks.time_axis(used)
    )


def _features(
    table: WholeTable, read: Sequence[Column], training: np.ndarray, profiles: dict[str, dict]
) -> tuple[TableFeatures, dict[str, str]]:
    slots, notes, profiles = [], {}, dict(profiles)
    for column in read:
        own = columns.slots_of(learned := column.part(training))
        notes[f"Column {column.name!r}"] = columns.description(column, own)
        if own:
            profiles[column.name] = columns.profile_of(learned, own)
        slots += own
    if not slots:
        found = "".join(f" {subject} is {note}." for subject, note in notes.items())
        way_out = ""
        if read:
            kind = formats.kind_of(Cells(table.frame[last := read[-1].name]))
            way_out = f" To use {last!r} anyway, give {option(last, kind)}."
        raise ValueError(
            f"{table.name} has no column to predict {table.target!r} from.{found:.1000}{way_out}"
        )
    return TableFeatures(slots, table.locale, profiles=profiles), notes


def _coded(answers: Column, target: Target) -> np.ndarray:
    if not isinstance(target, Classes):
        return answers.values
    return pd.Index(target.classes, object).get_indexer(answers.values).astype(float)


def _unlearned_classes(answers: Column, whole: RawExamples, target: Target) -> dict[str, Ledger]:
    """A ledger of the classes, if the split has left some out of training."""
    rows = np.flatnonzero(whole.answers == labels.UNKNOWN)
    if not (isinstance(target, Classes) and len(rows)):
        return {}
    n_missing = len(set(answers.values[rows]))
    ledger = Ledger("classes", len(target.classes) + n_missing)
    first = f"{answers.values[rows[0]]!r} in {whole.place(rows[0])}"
    ledger.set_aside("with no row in the training part", first, n_missing)
    return {"Classes": ledger}


def _are_copies(held_out: RawExamples, seen: RawExamples, is_text: bool) -> np.ndarray:
    """Which of the user's own held-out rows are copies of those to train on."""
    both = RawExamples.joined([seen, held_out])
    assert both.answers is not None
    raw = both.read(np.arange(len(both)))
    if np.array_equal(raw[: len(seen)], raw[len(seen) :], equal_nan=True):
        return np.ones(len(held_out), bool)
    copies = leaks.copies_in(
        leaks.equal_rows(list(raw.T)), both.answers, [] if is_text else list(raw.T)
    )
    return np.isin(copies[len(seen) :], copies[: len(seen)])


def _checksum(features: TableFeatures, raw: np.ndarray, answers: np.ndarray) -> int:
    """The same for any order of the columns, and any spelling of their cells."""
    numbers = np.nan_to_num(raw.astype(np.float32), nan=np.inf)
    names = [folded(slot.column) for slot in features.slots]
    names += map(str, range(numbers.shape[1] - len(names)))  # further tokens, and remainders
    sums = sorted(
        zlib.crc32(name.encode() + x.tobytes()) for name, x in zip(names, numbers.T, strict=True)
    )
    return zlib.crc32(np.array(sums).tobytes() + answers.astype(np.float32).tobytes())
