"""Text files as rows of tokens for a language model."""

import json
import math
import numbers
import re
import sys
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from trax_ring import layers as tl
from trax_ring.core.trees import walk
from trax_ring.data.indexed import Examples, IndexedInputs, Rows
from trax_ring.data.vocabularies import Tokenizer
from trax_ring.layers.caches import shifts_input
from trax_ring.storage import text_files
from trax_ring.storage.files import PathLike
from trax_ring.support.checks import check_bytes, check_counts
from trax_ring.support.config import Given, built, configurable
from trax_ring.support.progress import progress_bar
from trax_ring.support.types import Fields

Paths = PathLike | Sequence[PathLike]

SUFFIXES = (".txt", ".text", ".md", ".rst")
_JSON_SUFFIXES = (".json", ".jsonl", ".ndjson")
_TURNS = ({"role", "content"}, {"from", "value"})  # as OpenAI and ShareGPT write them
_MAX_BYTES = 2**31
_PIECE = 100_000  # characters; a tokenizer needs a hundred times the memory of its text
_END_OF_WORD = re.compile(r"(?<=\w)(?= \w)|(?<=\w)(?=\n)|(?<=。)")


class _NextTokens(np.ndarray):
    """Marks targets that are one position ahead of their inputs, through any stream."""


class TextInputs(IndexedInputs):
    """Batches `(tokens, next tokens, weights)`, each `[batch_size, length]`.

    Attributes:
      tokens: All those of the training part and of the held-out one.
    """

    def __init__(
        self,
        training: np.ndarray,
        held_out: np.ndarray,
        length: int,
        batch_size: int,
        shifts_targets: bool = True,
    ) -> None:
        self.tokens, self.length = (training, held_out), length
        own, aside = (_rows(part, length, shifts_targets) for part in self.tokens)
        super().__init__(own, aside or None, batch_size, has_weights=True)

    @property
    def training_sample(self) -> Examples:
        # Scoring all of a long text would take a third as long as training on it.
        rows = np.random.default_rng(0).permutation(len(self.training))[: len(self.held_out)]
        return Rows(len(rows), lambda some: self._taken(self.training, rows[some]))

    def suited_to(self, model: tl.Layer) -> "TextInputs":
        """These inputs as `model` needs them. The trainer calls this; for a `Loop`, you do.

        Trax's language models shift their input themselves, so their targets are their inputs.
        """
        if any(isinstance(layer, tl.PureAttention) for layer in walk(model)):
            raise ValueError(
                "from_text asks for each next token, and this model can see it, as BERT does. "
                "Train a causal language model on it."
            )
        return TextInputs(*self.tokens, self.length, self.batch_size, not shifts_input(model))

    def facts(self) -> dict[str, str]:
        checksum = f"tokens with the checksum {zlib.crc32(self.tokens[0].data)}"
        return super().facts() | {"text": checksum, "length": str(self.length)}

    def usual_metrics(self, of_loss: dict[str, tl.Layer]) -> dict[str, tl.Layer]:
        perplexity = tl.Serial(tl.WeightedCategoryCrossEntropy(), tl.Exp())
        return {"accuracy": of_loss["accuracy"], "perplexity": perplexity} if of_loss else {}

    def summary(self) -> str:
        return str(self)

    def __str__(self) -> str:
        own, aside = map(len, self.tokens)
        return f"Tokens: {own:,} to train, {aside:,} to hold out, in rows of {self.length}"


@configurable
def from_text(
    paths: Paths,
    tokenizer: Given[Tokenizer],
    length: int = 256,
    batch_size: int = 8,
    *,
    held_out: float | Paths = 0.1,
    by_line: bool = False,
    encoding: str | None = None,
    seed: int = 0,
) -> TextInputs:
    """Documents, packed into rows of `length` tokens for learning each next token.

    A document is followed by the tokenizer's end token, and the next one starts in the same row.

    Args:
      paths: Files, or folders with .txt, .text, .md and .rst files.
      tokenizer: Such as `pretrained.tokenizer(name)` or `load_tokenizer("char")`.
      held_out: Other paths, or the share of the tokens that is kept from training. That is the end
        of all documents in a random order, so at most one of them is cut.
      by_line: Whether each line is a document, instead of each file.
      encoding: That of the files, such as 'cp1250', if it is not found rightly.
      seed: Sets that order.
    """
    check_counts(length=length)
    tokenizer = built(tokenizer, Tokenizer, "tokenizer")
    files, rng = _files(paths), np.random.default_rng(seed)
    if not isinstance(held_out, numbers.Real):
        others = _files(held_out)  # type: ignore[arg-type]
        own = [file for file in files if file not in others]
        if not own:
            raise ValueError(f"held_out names all the files to train on, such as {files[0]}.")
        parts = [_tokens(some, tokenizer, by_line, encoding, rng) for some in (own, others)]
        return TextInputs(parts[0], parts[1], length, batch_size)
    if not 0 <= (share := float(held_out)) < 1:
        raise ValueError(f"held_out is a share from 0 to below 1, such as 0.1; got {held_out}.")
    tokens = _tokens(files, tokenizer, by_line, encoding, rng)
    cut = len(tokens) - math.ceil(share * len(tokens))
    if cut < 2 or (share and len(tokens) - cut < 2):
        raise ValueError(f"{len(tokens)} tokens are too few to set a share of {share:g} aside.")
    return TextInputs(tokens[:cut], tokens[cut:], length, batch_size)


def _text_files_in(folder: Path) -> list[Path]:
    """The text files in a folder and below it, less hidden ones."""
    found = (path for path in sorted(folder.rglob("*")) if path.suffix.lower() in SUFFIXES)
    visible = (p for p in found if not any(s.startswith(".") for s in p.relative_to(folder).parts))
    return [path for path in visible if path.is_file()]


def _files(paths: Paths) -> list[Path]:
    files: list[Path] = []
    for given in paths if isinstance(paths, Sequence) and not isinstance(paths, str) else [paths]:
        if not (path := Path(given).expanduser().resolve()).exists():
            raise FileNotFoundError(f"There is no file or folder {given}.")
        files += _text_files_in(path) if path.is_dir() else [path]
    if not files:
        raise ValueError(f"There is no {', '.join(SUFFIXES)} file in {paths}. Name the files.")
    for file in files:
        check_bytes(file, file.stat().st_size, _MAX_BYTES)
    return list(dict.fromkeys(files))


def _tokens(
    files: list[Path],
    tokenizer: Tokenizer,
    by_line: bool,
    encoding: str | None,
    rng: np.random.Generator,
) -> np.ndarray:
    opening, closing = tokenizer.around()
    closing = closing or list(tokenizer.end_ids[:1])
    documents = []
    with progress_bar("Tokenizing", total=sum(f.stat().st_size for f in files), unit="B") as bar:
        for file in files:
            _refuse_records(file, text := _read(file, encoding))
            for document in filter(str.strip, text.split("\n") if by_line else [text]):
                parts = [np.array(opening, np.int32)]
                for piece in _pieces(document):
                    parts.append(np.array(tokenizer.encode(piece, special=False), np.int32))
                    bar.update(len(piece))
                # With no token to end it, a line keeps its newline.
                end = closing or tokenizer.encode("\n" * by_line, special=False)
                documents.append(np.concatenate([*parts, np.array(end, np.int32)]))
    if sum(map(len, documents)) < 2:
        raise ValueError(
            f"There is no text to learn from in {files[0]}{', ...' * (len(files) > 1)}."
        )
    return np.concatenate([documents[i] for i in rng.permutation(len(documents))])


def _read(path: Path, encoding: str | None) -> str:
    with text_files.open_text(path, found := text_files.encoding_of(path, encoding)) as file:
        text = file.read()
    if "\0" in text[:_PIECE] or text.startswith("%PDF"):
        raise ValueError(f"{path} is no plain text, but a binary file. Save it as text in UTF-8.")
    if not encoding and (note := text_files.note_on(found)):
        print(f"{path}: {note}.", file=sys.stderr)
    return text


def _refuse_records(path: Path, text: str) -> None:
    """A model that read JSON as prose would learn its brackets and keys."""
    try:
        first, _ = json.JSONDecoder().raw_decode(text.lstrip())
    except (ValueError, RecursionError):
        return
    if _is_chat(first):
        raise ValueError(
            f"{path} holds conversations, which cannot be learned from yet: the model would learn "
            "their JSON. Write what tokenizer.chat(messages, prompt_reply=False) gives for each "
            "to a .txt file, and name that."
        )
    if isinstance(first, dict | list) and path.suffix.lower() in _JSON_SUFFIXES:
        raise ValueError(
            f"{path} holds records, and the model would learn their JSON. Write their texts to a "
            ".txt file. If it is to learn JSON, end this file's name in .txt."
        )


def _is_chat(value: object) -> bool:
    """Whether JSON holds a turn of a conversation, at any depth."""
    if isinstance(value, dict):
        return any(keys <= value.keys() for keys in _TURNS) or _is_chat(list(value.values()))
    return isinstance(value, list) and any(map(_is_chat, value))


def _pieces(text: str) -> Iterator[str]:
    """`text`, cut where no token would span the cut."""
    start = 0
    while start < len(text):
        found = _END_OF_WORD.search(text, start + _PIECE, start + 2 * _PIECE)
        end = found.start() if found else start + 2 * _PIECE
        yield text[start:end]
        start = end


def check_targets(model: tl.Layer, batch: Fields) -> None:
    """Refuses next tokens for a model that would shift them once more."""
    if any(isinstance(field, _NextTokens) for field in batch) and shifts_input(model):
        raise ValueError(
            "This model shifts its input itself, so on these batches it would learn the token "
            "after the next. Take the streams from inputs.suited_to(model)."
        )


def _rows(tokens: np.ndarray, length: int, shifts_targets: bool) -> Rows:
    inputs, targets = (tokens[:-1], tokens[1:]) if shifts_targets else (tokens, tokens)

    def take(rows: np.ndarray) -> Fields:
        places = rows[:, None] * length + np.arange(length)
        is_token = places < len(inputs)
        given, wanted = (field.take(places, mode="clip") * is_token for field in (inputs, targets))
        marked = wanted.view(_NextTokens) if shifts_targets else wanted
        return given, marked, is_token.astype(np.float32)

    return Rows(-(-len(inputs) // length), take)
