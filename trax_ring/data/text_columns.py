"""A table's column of text as rows of tokens, for a pretrained encoder."""

import dataclasses
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from trax_ring.data.coding import Slot, TextFeatures
from trax_ring.data.columns import Column
from trax_ring.data.training_table import TrainingTable
from trax_ring.data.vocabularies import JsonTokenizer, Tokenizer
from trax_ring.support.names import folded

_LONGEST, _STEP = 256, 8  # tokens
_N_SAMPLED = 2000


@dataclasses.dataclass(frozen=True)
class TextOptions:
    """The arguments of `from_table` that are about text."""

    tokenizer: Tokenizer
    column: str | None
    length: int | None

    def column_in(self, table: TrainingTable) -> Column:
        """The column of text, normalised in case and spacing so that duplicates are equal."""
        sample = table.frame[table.candidates()].iloc[:: -(-len(table.frame) // _N_SAMPLED)]
        [name] = table.find([self.column or _wordiest(table.name, sample)])
        return Column(name, "text", np.array(list(map(folded, _texts(table.frame[name]))), object))

    def features(
        self, table: TrainingTable, name: str, training: np.ndarray, profiles: Mapping[str, Any]
    ) -> tuple[TextFeatures, dict[str, str]]:
        """The features that the training rows suggest, and notes on them."""
        if not isinstance(tokenizer := self.tokenizer, JsonTokenizer):
            raise ValueError(
                "A table's text needs a tokenizer.json, as pretrained.tokenizer reads."
            )
        sample = table.frame[name].iloc[training[:: -(-len(training) // _N_SAMPLED)]]
        counts = np.array(list(map(len, tokenizer.encode_many(texts := _texts(sample)))))
        length = self.length or min(_LONGEST, -int(-np.quantile(counts, 0.99) // _STEP) * _STEP)
        note = f"text, of which {length} tokens are read; {np.mean(counts > length):.0%} have more"
        notes = {f"Column {name!r}": note}
        if others := [other for other in table.candidates() if other != name]:
            notes["Not used"] = f"{', '.join(map(repr, others)):.300}"
        profiles = {**profiles, name: {"share_empty": texts.count("") / len(texts)}}
        settings = tokenizer.json, tokenizer.pad_id, length
        return TextFeatures([Slot(name, "text")], table.locale, *settings, profiles=profiles), notes


def tokens_in(cells: Iterable[object], features: TextFeatures) -> np.ndarray:
    """`[rows, length]`"""
    texts = _texts(cells)
    some = (texts[start : start + _N_SAMPLED] for start in range(0, len(texts) or 1, _N_SAMPLED))
    return np.concatenate([features.loaded_tokenizer.batch(part, features.length) for part in some])


def _wordiest(table: str, frame: pd.DataFrame) -> str:
    """The one column that has several words in a cell, if there is a choice."""
    wordy = [c for c in frame if np.mean([len(text.split()) for text in _texts(frame[c])]) > 2]
    if len(candidates := wordy or list(frame)) != 1:
        raise ValueError(
            f"Name the column of {table} that holds the text, with --text COLUMN or text=. The "
            f"candidates are {candidates}."
        )
    return str(candidates[0])


def _texts(cells: Iterable[object]) -> list[str]:
    return ["" if pd.isna(cell) else str(cell) for cell in cells]
