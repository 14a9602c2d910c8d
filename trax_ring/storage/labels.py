"""Cells as labels: the names of classes or categories, kept as they were written."""

import collections
import dataclasses
import decimal
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
import pandas as pd

from trax_ring.storage.cells import MARKS, Cells
from trax_ring.storage.grids import TEXT
from trax_ring.support.names import UNKNOWN, folded

TRUTHS = dict.fromkeys(("true", "t", "yes", "y", "1", "wahr", "ja", "vrai", "oui", "sí"), True)
TRUTHS |= dict.fromkeys(("false", "f", "no", "n", "0", "falsch", "nein", "faux", "non"), False)
_ALSO_NAMES = ("Na", "Nan", "Nat")
_WHOLE = re.compile(r"-?\d+([.,]00?)?")
_NUMBER = re.compile(r"-?\d+([.,]\d+)?")

Labels: TypeAlias = np.ndarray | pd.Categorical


@dataclasses.dataclass(frozen=True)
class LabelFormat:
    """How a column writes labels.

    Attributes:
      marks: The texts that stand for an empty cell.
      renamed: Spellings that are taken for another one.
      is_verbatim: Whether 1.0 stays so. Programs write that for 1 beside an empty cell.
    """

    marks: Sequence[str] = ()
    renamed: Mapping[str, str] = dataclasses.field(default_factory=dict)
    is_verbatim: bool = False

    kind = "category"

    def read(self, cells: Cells) -> pd.Categorical:
        """Each cell's label, or none."""
        column = cells.series if cells.is_typed else cells.series.astype(TEXT)
        codes, spellings = pd.factorize(column)
        names = [" ".join(unicodedata.normalize("NFC", str(x)).split()) for x in spellings]
        are_whole = all(_WHOLE.fullmatch(x) or not x or _is_mark(x) for x in names)
        if are_whole and not self.is_verbatim:
            names = [re.sub(r"[.,]0{1,2}$", "", name) for name in names]
        kept = [self.renamed.get(x, x) if x and x not in self.marks else None for x in names]
        of_spelling, labels = pd.factorize(np.array([*kept, None], object))
        categories = pd.Index(labels, object)
        return pd.Categorical.from_codes(of_spelling[codes], categories, validate=False)


def label_format(cells: Cells, *, has_marks: bool, folds_case: bool) -> LabelFormat:
    """The format of a whole column.

    Args:
      has_marks: Whether texts such as 'NA' may stand for an empty cell.
      folds_case: Whether 'Basic' is 'basic'. 'Yes' is always 'yes', and 'Aa' is never 'AA'.
    """
    is_verbatim = not (has_marks or cells.is_typed)
    counts = counted(LabelFormat(is_verbatim=is_verbatim).read(cells))
    marks = [name for name in counts if has_marks and _is_mark(name) and name not in _ALSO_NAMES]
    names = [name for name in counts if name not in marks]
    are_truths = all(folded(name) in TRUTHS for name in names)
    if "NA" in marks and not are_truths and all(re.fullmatch("[A-Z]{2,5}", x) for x in names):
        marks.remove("NA")  # beside EU and APAC
    renamed: dict[str, str] = {}
    for usual, *others in lookalikes(names):
        if are_truths or (folds_case and _are_one_word([usual, *others])):
            renamed |= dict.fromkeys(others, usual)
    return LabelFormat(marks, renamed, is_verbatim)


def counted(labels: Labels) -> dict[str, int]:
    """How often each label occurs, the commonest first."""
    counts = pd.Series(labels, dtype=object).value_counts().items()
    return dict(sorted(counts, key=lambda item: (-item[1], folded(item[0]), item[0])))


def lookalikes(names: Iterable[str]) -> list[list[str]]:
    """The sets of names that a spreadsheet or a person may have made of one."""
    names, sets = list(names), collections.defaultdict(list)
    for name, key in zip(names, _keys(names, names), strict=True):
        sets[key].append(name)
    return [spellings for spellings in sets.values() if spellings[1:]]


def ids_of(labels: Labels, names: Sequence[str]) -> np.ndarray:
    """The place of each label among `names`, or `UNKNOWN`; NaN for an empty cell.

    A label that is not among them is the one name that it looks like, if there is just one.
    """
    labels = labels if isinstance(labels, pd.Categorical) else pd.Categorical(labels)
    spellings = labels.categories.tolist()
    ids: dict[str, float] = {name: i for i, name in enumerate(names)}
    if others := [label for label in spellings if label not in ids]:
        alike: dict[object, int] = {}
        for i, key in enumerate(_keys(names, names)):
            alike[key] = UNKNOWN if key in alike else i
        for label, key in zip(others, _keys(others, names), strict=True):
            ids[label] = np.nan if _is_mark(label) else alike.get(key, UNKNOWN)
    return np.array([*map(ids.get, spellings), np.nan]).take(labels.codes)


def type_of(names: Sequence[str]) -> str:
    """The type that holds these labels and gives them back: 'bool', 'int', 'float' or 'str'."""
    if sorted(map(str.lower, names)) == ["false", "true"]:
        return "bool"
    if all(re.fullmatch(r"0|-?[1-9]\d{0,17}", name) for name in names):
        return "int"
    are_floats = all(re.fullmatch(r"-?(0|[1-9]\d*)(\.\d*[1-9]|\.0)?", name) for name in names)
    return "float" if are_floats and not lookalikes(names) else "str"


def _keys(labels: Iterable[str], names: Iterable[str]) -> list[object]:
    """What stays of each label when it is written again. `names` are those of its column."""
    truths = TRUTHS if all(folded(name) in TRUTHS for name in names) else {}

    def key(text: str) -> object:
        is_number = _NUMBER.fullmatch(text)
        return truths.get(text, decimal.Decimal(text.replace(",", ".")) if is_number else text)

    return [key(folded(label).removesuffix(".")) for label in labels]


def _are_one_word(spellings: Sequence[str]) -> bool:
    """Whether they differ only as a word does at the start of a sentence, or in capitals."""
    word = folded(spellings[0])
    return len(set(filter(str.isalpha, word))) > 1 and all(
        len(x) > 2 and (x.islower() or x.isupper() or x.istitle() or x == x.capitalize())
        for x in spellings
    )


def _is_mark(label: str) -> bool:
    return folded(label) in MARKS
