"""A model's vocabulary and special tokens, which several generations of files can state."""

import dataclasses
import functools
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trax_ring.data.vocabularies import added_token, read_pieces, read_text, sentence_pieces
from trax_ring.pretrained import _tokenizer_classes as classes
from trax_ring.pretrained._source import CONFIG, TOKENIZER_CONFIG, Source
from trax_ring.pretrained._tokenizer_classes import Stages, TokenizerClass

Token = dict[str, Any]
"""An entry of `added_tokens` in a `tokenizer.json`."""

_USUAL_ORDER = ("bos", "eos", "unk", "sep", "pad", "cls", "mask")  # in which new ones get their ids
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


@dataclasses.dataclass(frozen=True)
class Vocabulary:
    """What the files of a model's tokenizer say, before any of it is compiled."""

    source: Source

    @functools.cached_property
    def settings(self) -> dict[str, Any]:
        """`tokenizer_config.json`. If it lists no added tokens, an older file overrules it."""
        settings = self.source.json(TOKENIZER_CONFIG)
        if "added_tokens_decoder" in settings:
            return settings
        lists = {key: settings[key] for key in ["additional_special_tokens"] if settings.get(key)}
        return settings | self.source.json("special_tokens_map.json") | lists

    @functools.cached_property
    def class_name(self) -> str | None:
        """The `tokenizer_class` that the files name, if transformers follows it."""
        named = self.settings.get("tokenizer_class") or self._config.get("tokenizer_class")
        # Many Qwen2 models name a wrong class.
        if not named or self.source.predates_facts or self._config.get("model_type") == "qwen2":
            return None
        return str(named).removesuffix("Fast")

    @functools.cached_property
    def tokenizer_class(self) -> TokenizerClass:
        """The named class if we have it, or else the usual one for the model and its files."""
        has_bytes = (self.file.get("decoder") or {}).get("type") == "ByteLevel"
        if self.class_name == "LlamaTokenizer" and has_bytes:  # Such files name the wrong class.
            return classes.AS_THE_FILE
        if self.class_name in classes.CLASSES:
            return classes.CLASSES[self.class_name]
        usual = classes.OF_MODEL_TYPES.get(str(self._config.get("model_type")))
        if usual and usual.model == self.type and not self.source.predates_facts:
            return usual
        of_older_files = {"WordPiece": classes.BERT, "BPE": classes.GPT2}
        if self.file and not self.source.has("tokenizer.json"):
            return of_older_files[self.type]
        return classes.AS_THE_FILE

    @functools.cached_property
    def file(self) -> Stages:
        """`tokenizer.json`, or the part of it that older files give. Nothing if there are none."""
        source = self.source
        if source.has("tokenizer.json"):
            return source.json("tokenizer.json")
        if source.has("tokenizer.model") and "Llama" in (self.class_name or ""):
            return _of_sentence_pieces(source.folder / "tokenizer.model")
        if source.has("vocab.json") and source.has("merges.txt"):
            lines = read_text(source.folder / "merges.txt").split("\n")
            pairs = [line.split(" ") for line in lines if line and not line.startswith("#version")]
            return {"model": {"vocab": source.json("vocab.json"), "merges": pairs}}
        if source.has("vocab.txt"):
            return {"model": {"vocab": read_pieces(source.folder / "vocab.txt")}}
        return {}

    @property
    def type(self) -> str:
        """The type of the vocabulary, which only newer files state. Empty if there is none."""
        if not (model := self.file.get("model")):
            return ""
        shown = "Unigram" if "unk_id" in model else "BPE" if "merges" in model else "WordPiece"
        return model.get("type", shown)

    @functools.cached_property
    def named_tokens(self) -> dict[str, str]:
        """The special tokens that have a role, such as `pad_token`."""
        return {key: _entry(token)["content"] for key, token in self._named().items()}

    @functools.cached_property
    def added_tokens(self) -> dict[str, Token]:
        """The tokens that are never split, by their text. New ones follow the last id in turn."""
        tokens = {token["content"]: token for token in self._listed()}
        for given in (*self._named().values(), *self._unnamed()):
            tokens.setdefault((token := _entry(given))["content"], token)
        next_id = len(self._pieces)
        for text, token in tokens.items():
            token["id"] = self._pieces.get(text, next_id)
            next_id += text not in self._pieces
        return tokens

    @property
    def has_segments(self) -> bool:
        """Whether a model is told which text of a pair each token is in."""
        if inputs := self.settings.get("model_input_names"):
            return "token_type_ids" in inputs
        return self.tokenizer_class.has_segments

    def id_of(self, role: str) -> int | None:
        """The id of a special token, such as `pad_token`; None if there is no such token."""
        if not self.file or role not in self.named_tokens:
            return None
        return self.added_tokens[self.named_tokens[role]]["id"]

    @functools.cached_property
    def _config(self) -> dict[str, Any]:
        return self.source.json(CONFIG)

    @functools.cached_property
    def _pieces(self) -> dict[str, int]:
        vocab = self.file.get("model", {}).get("vocab", {})
        return vocab if isinstance(vocab, dict) else {entry[0]: i for i, entry in enumerate(vocab)}

    def _named(self) -> dict[str, Any]:
        padding, extra = self.file.get("padding") or {}, self.settings.get("extra_special_tokens")
        given = {
            **dict.fromkeys(f"{role}_token" for role in _USUAL_ORDER),
            "pad_token": padding.get("pad_token"),
            **self.tokenizer_class.tokens,
            **{key: token for key, token in self.settings.items() if key.endswith("_token")},
            **(extra if isinstance(extra, dict) else {}),
        }
        return {key: token for key, token in given.items() if token and token is not True}

    def _unnamed(self) -> list[Any]:
        extra = self.settings.get("extra_special_tokens")
        listed = extra if isinstance(extra, list) else None
        return listed or self.settings.get("additional_special_tokens") or []

    def _listed(self) -> Iterator[Token]:
        """The added tokens that a file gives an id, in that order."""
        in_file = {token["id"]: token for token in self.file.get("added_tokens", [])}
        if (listed := self.settings.get("added_tokens_decoder")) is None:
            special = {_entry(t)["content"] for t in (*self._named().values(), *self._unnamed())}
            plain = self.source.json("added_tokens.json").items()
            tokens = {
                i: {"content": text, "special": text in special} for text, i in plain
            } | in_file
        else:
            # A class that makes its own stages does not look at the tokens of a tokenizer.json.
            reads_file = not (self.tokenizer_class.model and self.source.has("tokenizer.json"))
            tokens = (in_file if reads_file else {}) | {int(i): t for i, t in listed.items()}
        for _, token in sorted(tokens.items()):
            is_named = token["content"] in self.named_tokens.values()
            entry = _entry({"special": False} | token)
            yield entry | {"special": entry["special"] or is_named}


def _entry(given: str | Token) -> Token:
    token: Token = {"content": given} if isinstance(given, str) else given
    flags = {"normalized": not token.get("special", True)}
    return added_token(token["content"], 0, **flags | {k: token[k] for k in _FLAGS if k in token})


def _of_sentence_pieces(path: Path) -> Stages:
    """A SentencePiece model as byte pairs: two pieces merge as early as their sum is listed."""
    model = sentence_pieces(path)
    vocab = {model.id_to_piece(i): i for i in range(model.vocab_size())}
    cuts = ((piece[:n], piece[n:]) for piece in vocab for n in range(1, len(piece)))
    merges = [[left, right] for left, right in cuts if left in vocab and right in vocab]
    added = []
    for piece, i in vocab.items():
        # Learned pieces score below zero, the first of them -0.0, and those that a user set do not.
        is_given = math.copysign(1, model.get_score(i)) > 0
        if is_given and not model.is_byte(i):
            added.append(added_token(piece, i, special=model.is_control(i) or model.is_unknown(i)))
    return {"model": {"vocab": vocab, "merges": merges}, "added_tokens": added}
