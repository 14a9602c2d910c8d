"""Tokenizers: between text and token ids, by a vocabulary in a local file."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from trax_ring.data._subwords import Subwords
from trax_ring.storage.files import PathLike

Messages = Sequence[Mapping[str, str]]
"""A conversation: `[{"role": "user", "content": "Hello"}, ...]`."""

BERT_TOKENS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]")
_SPARE_SPACE = re.compile(r" (?=[.?!,]|n't|'(?:m|s|ve|re))")


class Tokenizer:
    """Turns text into token ids and back. A subclass writes `encode` and `decode`.

    Attributes:
      vocab_size: One more than the largest id.
      pad_id: The token that fills a short row.
      end_ids: The tokens that end a text. The first is put after each document.
      chat_template: The Jinja template that lays out a conversation, if the model has one.
      named_tokens: The special tokens that the template may use, such as `bos_token`.
      generation_config: How the model asks to be sampled, in the keys of transformers.
      truncates_left: Whether a text that is too long loses its start, and not its end.
    """

    vocab_size: int
    pad_id: int = 0
    end_ids: tuple[int, ...] = ()
    chat_template: str | None = None
    named_tokens: Mapping[str, str] = {}
    generation_config: Mapping[str, Any] = {}
    truncates_left: bool = False

    def encode(self, text: str, special: bool = True) -> list[int]:
        """The ids of `text`; with `special`, between the tokens that the model expects."""
        raise NotImplementedError

    def decode(self, ids: Iterable[int], special: bool = False) -> str:
        """The text of `ids`. Special tokens are spelt out only with `special`."""
        raise NotImplementedError

    def encode_many(self, texts: Sequence[str], special: bool = True) -> list[list[int]]:
        """`encode` for each text."""
        return [self.encode(text, special) for text in texts]

    def around(self) -> tuple[list[int], list[int]]:
        """The special tokens that `encode` puts before a text, and those after it."""
        ids, word = self.encode("a"), self.encode("a", special=False)
        start = ids.index(word[0])
        return ids[:start], ids[start + len(word) :]

    def batch(self, texts: Sequence[str], length: int | None = None) -> np.ndarray:
        """`[len(texts), length]`, padded on the right. A longer text keeps its special tokens.

        The default length is that of the longest text.
        """
        if isinstance(texts, str):
            raise ValueError("batch takes a list of texts. Write [text] for one.")
        if any(isinstance(text, tuple | list) for text in texts):
            raise ValueError(
                "A pair of texts has segments beside its tokens. Use batch_pairs, and a model from "
                "pretrained.load(name, takes_segments=True)."
            )
        rows = self.encode_many(texts)
        opening, closing = map(len, self.around())
        for row in rows:
            if (excess := len(row) - (length or len(row))) > 0:
                start = opening if self.truncates_left else max(len(row) - closing - excess, 0)
                del row[start : start + excess]
        return _padded(rows, length, self.pad_id)

    def chat(self, messages: Messages, prompt_reply: bool = True) -> str:
        """A conversation as the model was trained to see it, special tokens included.

        With `prompt_reply` it ends where the assistant's next message starts.
        """
        from trax_ring.data import _chat  # which loads Jinja

        if self.chat_template is None:
            raise ValueError("This tokenizer has no chat template. Give the model plain text.")
        return _chat.rendered(self.chat_template, messages, prompt_reply, self.named_tokens)


class ByteTokenizer(Tokenizer):
    """One token for each byte of the text in UTF-8. It needs no file."""

    vocab_size = 256

    def encode(self, text: str, special: bool = True) -> list[int]:
        return list(text.encode())

    def decode(self, ids: Iterable[int], special: bool = False) -> str:
        return bytes(map(int, ids)).decode(errors="replace")


class SubwordTokenizer(Tokenizer):
    """The vocabulary in one of Trax's `.subword` files, where 0 pads and 1 ends a text."""

    end_ids = (1,)

    def __init__(self, path: PathLike) -> None:
        self._subwords = Subwords(read_text(path))
        self.vocab_size = len(self._subwords.pieces)

    def encode(self, text: str, special: bool = True) -> list[int]:
        return self._subwords.encode(text)

    def decode(self, ids: Iterable[int], special: bool = False) -> str:
        return self._subwords.decode(i for i in ids if special or i > 1)


class SentencePieceTokenizer(Tokenizer):
    """A SentencePiece `.model` file. With `starts` or `ends`, those tokens go around a text."""

    def __init__(self, path: PathLike, starts: bool = False, ends: bool = False) -> None:
        model = sentence_pieces(path)
        self.vocab_size = model.vocab_size()
        self._model, self._starts, self._ends = model, starts, ends
        self.pad_id = max(model.pad_id(), 0)
        self.end_ids = (model.eos_id(),) if model.eos_id() >= 0 else ()
        marks = (i for i in (model.bos_id(), model.eos_id()) if i >= 0)
        self._marks = {model.id_to_piece(i): i for i in marks}

    def encode(self, text: str, special: bool = True) -> list[int]:
        ids: list[int] = []
        # A chat template spells out the tokens that start and end a text.
        marks = "|".join(map(re.escape, self._marks))
        for part in re.split(f"({marks})", text) if self.chat_template and marks else [text]:
            is_mark = self.chat_template and part in self._marks
            ids += [self._marks[part]] if is_mark else self._model.encode(part)
        first, last = [self._model.bos_id()] * self._starts, [self._model.eos_id()] * self._ends
        return first + ids + last if special else ids

    def decode(self, ids: Iterable[int], special: bool = False) -> str:
        known = [int(i) for i in ids if i < self.vocab_size]
        if not special:
            return self._model.decode(known)
        return "".join(map(self._model.id_to_piece, known)).replace("▁", " ").removeprefix(" ")

    def id_of(self, token: str) -> int | None:
        """The id of one token, as the vocabulary spells it."""
        found = self._model.piece_to_id(token)
        return found if self._model.id_to_piece(found) == token else None


class JsonTokenizer(Tokenizer):
    """The BPE, WordPiece or Unigram tokenizer of a `tokenizer.json`: its path or contents.

    Attributes:
      json: Those contents, from which the same ids can be made again.
      has_segments: Whether the model is told which text of a pair each token is in.
      cleans_spaces: Whether `decode` takes out the spaces before punctuation.
    """

    has_segments: bool = True
    cleans_spaces: bool = False

    def __init__(self, description: PathLike | Mapping[str, Any]) -> None:
        given = description if isinstance(description, Mapping) else read_json(description)
        self.truncates_left = (given.get("truncation") or {}).get("direction") == "Left"
        # A file may carry the padding and the length that its model was last trained with.
        cutting = truncation(left=True) if self.truncates_left else None
        self.json = json.dumps({**given, "padding": None, "truncation": cutting})
        self._tokenizer = _compiled(self.json)
        self.vocab_size = max(self._tokenizer.get_vocab().values(), default=-1) + 1

    @classmethod
    def of_word_pieces(cls, path: PathLike, lowercase: bool) -> "JsonTokenizer":
        """BERT's tokenizer for a `vocab.txt`."""
        vocab = read_pieces(path)
        if missing := [token for token in BERT_TOKENS[1:4] if token not in vocab]:
            raise ValueError(f"{path} is no WordPiece vocabulary: it lacks {missing[0]}.")
        marks = {name: [f"[{name.upper()}]", vocab[f"[{name.upper()}]"]] for name in ("cls", "sep")}
        description: dict[str, Any] = word_piece_stages(lowercase) | {
            "version": "1.0",
            "added_tokens": [added_token(t, vocab[t]) for t in BERT_TOKENS if t in vocab],
            "post_processor": {"type": "BertProcessing", **marks},
        }
        description["model"]["vocab"] = vocab
        tokenizer = cls(description)
        tokenizer.pad_id = vocab.get("[PAD]", 0)
        return tokenizer

    def encode(self, text: str, special: bool = True) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=special).ids)

    def encode_many(self, texts: Sequence[str], special: bool = True) -> list[list[int]]:
        encodings = self._tokenizer.encode_batch(list(texts), add_special_tokens=special)
        return [list(encoding.ids) for encoding in encodings]

    def encode_pair(self, first: str, second: str) -> tuple[list[int], list[int]]:
        """The ids of two texts together, and the segment that each token is in."""
        ids, segments = self.batch_pairs([(first, second)])
        return ids[0].tolist(), segments[0].tolist()

    def batch_pairs(
        self, pairs: Sequence[Sequence[str]], length: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """`batch` for pairs of texts, with the segments. The longer text of a pair is cut first."""
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise ValueError("batch_pairs takes a list of pairs, such as [(question, passage)].")
        encodings = self._tokenizer.encode_batch(list(map(tuple, pairs)))
        if length and any(len(encoding.ids) > length for encoding in encodings):
            cutting = {"truncation": truncation(self.truncates_left, length)}
            shorter = _compiled(json.dumps(json.loads(self.json) | cutting))
            encodings = shorter.encode_batch(list(map(tuple, pairs)))
        segments = _padded([e.type_ids for e in encodings], length, 0) * self.has_segments
        return _padded([e.ids for e in encodings], length, self.pad_id), segments

    def decode(self, ids: Iterable[int], special: bool = False) -> str:
        # A model's table may have more rows than its vocabulary has tokens.
        known = [int(i) for i in ids if i < self.vocab_size]
        text = self._tokenizer.decode(known, skip_special_tokens=not special)
        return _SPARE_SPACE.sub("", text.replace(" ' ", "'")) if self.cleans_spaces else text

    def id_of(self, token: str) -> int | None:
        """The id of one token, as the vocabulary spells it."""
        return self._tokenizer.token_to_id(token)


def word_piece_stages(
    lowercase: bool, strip_accents: bool | None = None, splits_chinese: bool = True
) -> dict[str, Any]:
    """The stages of BERT's `tokenizer.json`, without a vocabulary."""
    normalizer = {"type": "BertNormalizer", "clean_text": True, "lowercase": lowercase}
    normalizer |= {"strip_accents": strip_accents, "handle_chinese_chars": splits_chinese}
    pieces = {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100}
    return {
        "normalizer": normalizer,
        "pre_tokenizer": {"type": "BertPreTokenizer"},
        "model": {"type": "WordPiece", "unk_token": "[UNK]", **pieces},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
    }


def truncation(left: bool, length: int = 2**31 - 1) -> dict[str, Any]:
    """The entry of a `tokenizer.json` that says at which end, and to what length, a text is cut."""
    direction = "Left" if left else "Right"
    return {"direction": direction, "max_length": length, "strategy": "LongestFirst", "stride": 0}


def added_token(content: str, id: int, **flags: bool) -> dict[str, Any]:
    """The entry of a `tokenizer.json` for a token that is never split; by default a special one."""
    plain = dict.fromkeys(("single_word", "lstrip", "rstrip", "normalized"), False)
    return {"id": id, "content": content, "special": True, **plain, **flags}


def sentence_pieces(path: PathLike) -> Any:
    """The processor for a SentencePiece `.model` file."""
    import sentencepiece

    try:
        proto = Path(path).expanduser().read_bytes()
        model = sentencepiece.SentencePieceProcessor(model_proto=proto)
        model.vocab_size()  # An empty file fails only here.
    except RuntimeError as error:
        raise ValueError(f"{path} is no SentencePiece model.") from error
    return model


def read_pieces(path: PathLike) -> dict[str, int]:
    """The id of each piece in a `vocab.txt`, which has one on each line."""
    lines = read_text(path).removesuffix("\n").split("\n")
    return {line.rstrip(): i for i, line in enumerate(lines)}


def read_text(path: PathLike) -> str:
    """The text of a file in UTF-8, with each line ending as a newline."""
    try:
        return Path(path).expanduser().read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not text in UTF-8 ({error}). Save it as that.") from error


def read_json(path: PathLike) -> dict[str, Any]:
    """The object in a JSON file."""
    try:
        contents = json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise ValueError(f"{path} is damaged, or is not JSON: {error}.") from error
    if not isinstance(contents, dict):
        raise ValueError(f"{path} holds a {type(contents).__name__}, where an object is expected.")
    return contents


def _compiled(description: str) -> Any:
    import tokenizers

    try:
        tokenizer: Any = tokenizers.Tokenizer.from_str(description)
        return tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer  # from version 1
    except Exception as error:  # Before version 1 the library raises nothing narrower.
        raise ValueError(f"This is no tokenizer that we can read: {error}") from error


def _padded(rows: Sequence[Sequence[int]], length: int | None, filler: int) -> np.ndarray:
    array = np.full((len(rows), length or max(map(len, rows), default=0)), filler, np.int32)
    for padded, row in zip(array, rows, strict=True):
        padded[: len(row)] = row
    return array
