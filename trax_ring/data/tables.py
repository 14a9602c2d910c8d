"""From a table to examples: for training, or for a model that is trained already."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
import pandas as pd

from trax_ring.data import cells, columns
from trax_ring.data.cells import Spelling
from trax_ring.data.coding import Coding, TableFeatures, TextFeatures
from trax_ring.data.columns import Column
from trax_ring.data.prepared import Prepared, RawExamples
from trax_ring.data.splits import Splitter
from trax_ring.data.targets import Classes, Target, classes_target, in_order, numbers_target
from trax_ring.data.text_columns import TextReading, tokens_in
from trax_ring.storage import tables
from trax_ring.storage.tables import Table, TableLike

MAX_CELLS = 50_000_000
_ROWS_THAT_SHOW_A_COPY = 30


def prepare(
    source: TableLike,
    target_name: str,
    *,
    held_out: float | TableLike,
    validation: float,
    group: str | None,
    time: str | None,
    kinds: Mapping[str, str],
    stated: Spelling,
    seed: int,
    text: TextReading | None = None,
) -> Prepared:
    """Reads, splits and codes a table. `from_table` describes the arguments."""
    with tables.opened(source, [target_name]) as table:
        name, frame = table.name, _whole(table)
    [target_name] = columns.find(name, frame.columns, [target_name])
    kinds = columns.stated_kinds(name, frame.columns, kinds)
    if text:  # Commas in prose say nothing about the spelling of numbers.
        used = (
            frame[c] for c in columns.find(name, frame.columns, filter(None, (target_name, time)))
        )
    else:
        used = (frame[column] for column in frame if kinds.get(column) != "ignore")
    spelling = stated.completed_by(cells.spelling_of(used))
    spelling = dataclasses.replace(spelling, separator=table.separator)

    answers = _target_column(frame[target_name], kinds.get(target_name), spelling)
    has_answer = pd.notna(answers.values)
    if not has_answer.any():
        raise ValueError(f"The target {target_name!r} is empty in every row of {name}.")
    frame, answers = (
        frame[has_answer],
        dataclasses.replace(answers, values=answers.values[has_answer]),
    )
    group, time = (by and columns.find(name, frame.columns, [by])[0] for by in (group, time))
    share = held_out if isinstance(held_out, float | int) else 0.0
    splitter = Splitter(
        len(frame),
        seed,
        _ranks(answers) if answers.kind == "category" else None,
        _ranks(_filled(frame[group], "category", spelling)) if group else None,
        _filled(frame[time], None, spelling).values if time else None,
    )
    parts = splitter.parts(share, validation)
    target = _target(answers, parts.training)

    if text:
        others = frame.drop(
            columns=[c for c in frame if c == target_name or kinds.get(c) == "ignore"]
        )
        of_text, notes = text.features(name, others, parts.training, vars(spelling))
        coding, raw = Coding(of_text, target), tokens_in(frame, name, of_text)
    else:
        features = [
            _feature(frame[column], kinds.get(column), spelling, answers, column == group)
            for column in frame.columns.drop(target_name)
        ]
        slots = {column.name: columns.slots_of(column, parts.training) for column in features}
        notes = {f"Column {c.name!r}": columns.description(c, slots[c.name]) for c in features}
        if not (all_slots := [slot for own in slots.values() for slot in own]):
            found = "".join(f" {subject} is {note}." for subject, note in notes.items())
            raise ValueError(f"{name} has no column to predict {target_name!r} from.{found:.1000}")
        coding = Coding(TableFeatures(all_slots, vars(spelling)), target)
        raw = columns.raw_numbers(features, all_slots)
    if not has_answer.all():
        notes["Left out"] = f"{(~has_answer).sum():,} rows without a target"
    whole = _examples(frame, raw, _answers(answers, target))
    training, validating, aside = map(whole.part, parts)
    if not isinstance(held_out, float | int):
        aside = _joined(list(labelled_chunks(held_out, coding, stated)))
    return Prepared(training, validating, aside, coding, notes)


def chunks(
    source: TableLike, coding: Coding, stated: Spelling, also: Sequence[str] = ()
) -> Iterator[tuple[RawExamples, pd.DataFrame, Spelling]]:
    """Each chunk of a table for a trained model, its cells in the columns `also`, its spelling."""
    assert isinstance(coding.features, TableFeatures)
    slots, trained = coding.features.slots, Spelling(**coding.features.spelling)
    names = list(dict.fromkeys([*(slot.column for slot in slots), *also]))
    with tables.opened(source, names) as table:
        own_names = columns.find(table.name, table.columns, names)
        proven = dataclasses.replace(stated, separator=table.separator)
        own_names = own_names[isinstance(coding.features, TextFeatures) :]
        for frame in table.chunks:
            proven = proven.completed_by(cells.spelling_of(frame[name] for name in own_names))
            # A file that is separated like the training one is taken to be spelled like it.
            spelling = (
                proven.completed_by(trained) if table.separator == trained.separator else proven
            )
            if isinstance(coding.features, TextFeatures):
                raw = tokens_in(frame, table.name, coding.features)
            else:
                raw = columns.raw_numbers_in(frame, table.name, slots, spelling)
            others = frame[columns.find(table.name, table.columns, also)]
            yield _examples(frame, raw), others, spelling


def labelled_chunks(source: TableLike, coding: Coding, stated: Spelling) -> Iterator[RawExamples]:
    """`chunks` with their answers. Rows without one are left out."""
    target, n_rows = coding.target, 0
    kind = "category" if isinstance(target, Classes) else "number"
    for examples, others, spelling in chunks(source, coding, stated, [target.name]):
        answers = _answers(columns.read_as(others.iloc[:, 0], kind, spelling), target)
        if len(rows := np.flatnonzero(~np.isnan(answers))):
            n_rows += len(rows)
            yield dataclasses.replace(examples, answers=answers).part(rows)
    if not n_rows:
        raise ValueError(f"The target {target.name!r} is empty in every row to be scored.")


def _whole(table: Table) -> pd.DataFrame:
    frames, n_rows, n_foreseen = [], 0, table.count_rows()
    for frame in table.chunks:
        n_rows += len(frame)
        if max(n_rows, n_foreseen) * len(table.columns) > MAX_CELLS:
            raise ValueError(
                f"{table.name} has more than {MAX_CELLS:,} cells, the limit for training on one "
                "table. Train on a sample of its rows, or use data.IndexedInputs."
            )
        # Arrow's text takes a fifth of the memory of Python's.
        frames.append(frame.astype("string[pyarrow]") if table.separator else frame)
    return pd.concat(frames)


def _examples(
    frame: pd.DataFrame, raw: np.ndarray, answers: np.ndarray | None = None
) -> RawExamples:
    return RawExamples(frame.index.to_numpy(), raw.__getitem__, answers, str(frame.index.name))


def _joined(parts: Sequence[RawExamples]) -> RawExamples:
    names, raw, answers = (
        np.concatenate(field)
        for field in zip(
            *((p.names, p.read(np.arange(len(p))), p.answers) for p in parts), strict=True
        )
    )
    return RawExamples(names, raw.__getitem__, answers, parts[0].unit)


def _target_column(given: pd.Series, kind: str | None, spelling: Spelling) -> Column:
    if kind in ("number", "category"):
        return columns.read_as(given, kind, spelling)
    column = columns.understood(given, spelling)
    if kind or column.kind == "date":
        raise ValueError(f"The target {column.name!r} must hold categories or numbers.")
    if column.kind == "number" and _are_classes(column.values):
        return columns.read_as(given.mask(np.isnan(column.values)), "category", spelling)
    return column


def _are_classes(numbers: np.ndarray) -> bool:
    """Whether numbers stand for classes: there are two, or a few whole ones that repeat."""
    distinct = np.unique(numbers[~np.isnan(numbers)])
    are_few = len(distinct) <= min(columns.FEW_VALUES, len(numbers) / 2)
    return len(distinct) <= 2 or (are_few and not (distinct % 1).any())


def _target(column: Column, training: np.ndarray) -> Target:
    values = column.values[training]
    if column.kind == "number":
        return numbers_target(column.name, values)
    names = in_order(columns.common_names(values))
    if len(names) > max(min(columns.MAX_CATEGORIES, len(values) / 2), 2):
        raise ValueError(
            f"The target {column.name!r} has {len(names):,} classes in {len(values):,} training "
            f"rows, such as {names[-1]!r}. There may be {columns.MAX_CATEGORIES:,}, and one for "
            "every two rows. If it holds numbers, take the text out of its cells."
        )
    return classes_target(column.name, names, columns.ids_of(values, names).astype(int))


def _answers(column: Column, target: Target) -> np.ndarray:
    if isinstance(target, Classes):
        return columns.ids_of(column.values, target.classes)
    return column.values


def _filled(given: pd.Series, kind: str | None, spelling: Spelling) -> Column:
    """A column to split by."""
    column = columns.read_as(given, kind, spelling) if kind else columns.understood(given, spelling)
    if not kind and column.kind == "category":
        raise ValueError(f"To split by time, {column.name!r} must hold dates or numbers.")
    if (is_empty := pd.isna(column.values)).any():
        raise ValueError(
            f"The split needs {column.name!r} in every row, and it is empty in "
            f"{given.index.name} {given.index[is_empty.argmax()]}. Fill it, or take the row out."
        )
    return column


def _ranks(column: Column) -> np.ndarray:
    if column.kind != "category":
        return column.values
    return columns.ids_of(column.values, in_order(columns.common_names(column.values)))


def _feature(
    given: pd.Series, kind: str | None, spelling: Spelling, target: Column, is_group: bool
) -> Column:
    if kind:
        return columns.read_as(given, kind, spelling)
    if is_group:
        return Column(str(given.name), "ignore", given.to_numpy(), "it names the groups")
    column = columns.unless_useless(columns.understood(given, spelling))
    if column.kind != "ignore" and _gives_away(column, target):
        raise ValueError(
            f"The column {column.name!r} is the target {target.name!r} in another form, so a model "
            f"would only copy it. Leave it out with {columns.option(column.name, 'ignore')}. If "
            f"it is known before the target is, keep it by stating its kind, {column.kind!r}."
        )
    return column


def _gives_away(column: Column, target: Column) -> bool:
    """Whether a column is the target under other names, or in other units."""
    is_filled = pd.notna(column.values)
    own, answers = _ranks(column)[is_filled], _ranks(target)[is_filled]
    if column.kind == target.kind and np.array_equal(column.values, target.values):
        return True
    if len(own) < _ROWS_THAT_SHOW_A_COPY or not (np.ptp(own) and np.ptp(answers)):
        return False
    if target.kind == "number":
        return column.kind == "number" and abs(np.corrcoef(own, answers)[0, 1]) > 1 - 1e-6
    n_classes = len(np.unique(answers))
    return len(np.unique(own)) == n_classes == len(np.unique(own + 1j * answers))
