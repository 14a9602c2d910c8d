"""From a table to examples for training, and the preprocessing that is fitted to them."""

import zlib
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from trax_ring.data import columns, inference_tables, leaks, target_columns
from trax_ring.data.coding import Coding, TableFeatures
from trax_ring.data.columns import Column
from trax_ring.data.prepared import Prepared, RawExamples
from trax_ring.data.splits import Splitter
from trax_ring.data.targets import Classes, Target
from trax_ring.data.text_columns import TextOptions, tokens_in
from trax_ring.data.training_table import TrainingTable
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
    text: TextOptions | None = None,
) -> Prepared:
    """Reads, splits and preprocesses a table. `from_table` describes the arguments."""
    table = TrainingTable(source, target_name, kinds, locale)
    group, time = (by and table.find([by])[0] for by in (group, time))
    targets, times = table.targets_and_times(time)
    read = [text.column_in(table)] if text else table.features(targets, group, time)
    used = [column for column in read if column.kind != "ignore"]

    values, duplicates = [column.values for column in used], None
    if text:
        duplicates = leaks.duplicate_ids(leaks.equal_rows(values), targets.ranks)
    elif values:
        duplicates = leaks.near_duplicate_ids(values, targets.ranks)
    splitter = Splitter(
        len(targets.values),
        seed,
        None if targets.format else targets.ranks,
        table.groups(group) if group else None,
        times,
        duplicates,
    )
    parts = splitter.parts(held_out if isinstance(held_out, float | int) else 0.0, validation)
    learned = targets.part(parts.training)
    target = target_columns.target_of(learned, table.has_text_target)
    profiles = {target.name: columns.profile_of(learned)} if targets.format else {}

    features: TableFeatures
    if text:
        features, notes = text.features(table, used[0].name, parts.training, profiles)
        raw = tokens_in(table.frame[used[0].name], features)
    else:
        features, notes = _features(table, read, parts.training, profiles)
        raw = features.raw_of(columns.numbers_of(used, features.slots))
    coding = Coding(features, target)
    names, truth = table.frame.index, _ids_or_numbers(targets, target)
    whole = RawExamples(names.to_numpy(), raw.__getitem__, truth, str(names.name))
    ledgers = {"Data": table.ledger, **_unlearned_classes(targets, whole, target)}
    training, validating, aside = whole.split(parts, table.ledger)
    if not isinstance(held_out, float | int):
        ledger = ledgers["Held-out data"] = Ledger()
        reader = inference_tables.Reader(held_out, coding, locale, kinds, ledger, [target.name])
        aside = RawExamples.joined(list(reader.labelled()))
        aside = aside.without_duplicates(_are_seen(aside, whole, bool(text)), reader.name, ledger)
    if targets.notes:
        notes = {"Labels": "; ".join(targets.notes), **notes}
    checksum = _checksum(features, raw[np.concatenate(parts[:2])], targets.ranks[parts.validation])
    return Prepared(
        training, validating, aside, coding, notes, ledgers, checksum, leaks.time_axis(used)
    )


def _features(
    table: TrainingTable, read: Sequence[Column], training: np.ndarray, profiles: dict[str, dict]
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


def _ids_or_numbers(targets: Column, target: Target) -> np.ndarray:
    if not isinstance(target, Classes):
        return targets.values
    return pd.Index(target.classes, object).get_indexer(targets.values).astype(float)


def _unlearned_classes(targets: Column, whole: RawExamples, target: Target) -> dict[str, Ledger]:
    """A ledger of the classes, if the split has left some out of training."""
    rows = np.flatnonzero(whole.targets == labels.UNKNOWN)
    if not (isinstance(target, Classes) and len(rows)):
        return {}
    n_missing = len(set(targets.values[rows]))
    ledger = Ledger("classes", len(target.classes) + n_missing)
    first = f"{targets.values[rows[0]]!r} in {whole.place(rows[0])}"
    ledger.set_aside("with no row in the training part", first, n_missing)
    return {"Classes": ledger}


def _are_seen(held_out: RawExamples, seen: RawExamples, is_text: bool) -> np.ndarray:
    """Which of the user's own held-out rows are duplicates of those to train on."""
    both = RawExamples.joined([seen, held_out])
    assert both.targets is not None
    raw = both.read(np.arange(len(both)))
    values = list(raw.T)
    ids = leaks.duplicate_ids(leaks.equal_rows(values), both.targets, [] if is_text else values)
    return leaks.are_seen(raw[: len(seen)], raw[len(seen) :], ids)


def _checksum(features: TableFeatures, raw: np.ndarray, targets: np.ndarray) -> int:
    """The same for any order of the columns, and any spelling of their cells."""
    numbers = np.nan_to_num(raw.astype(np.float32), nan=np.inf)
    names = [folded(slot.column) for slot in features.slots]
    names += map(str, range(numbers.shape[1] - len(names)))  # further tokens, and remainders
    sums = sorted(
        zlib.crc32(name.encode() + x.tobytes()) for name, x in zip(names, numbers.T, strict=True)
    )
    return zlib.crc32(np.array(sums).tobytes() + targets.astype(np.float32).tobytes())
