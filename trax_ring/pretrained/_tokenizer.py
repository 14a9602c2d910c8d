"""The tokenizer in a model's files."""

from typing import Any

from trax_ring.data.vocabularies import (
    JsonTokenizer,
    SentencePieceTokenizer,
    Tokenizer,
    read_text,
    truncation,
)
from trax_ring.pretrained import _settings
from trax_ring.pretrained._source import CONFIG, TOKENIZER_CONFIG, Source
from trax_ring.pretrained._tokenizer_classes import CLASSES, Stages
from trax_ring.pretrained._vocabulary import Vocabulary
from trax_ring.storage import adapter_files
from trax_ring.storage.files import PathLike
from trax_ring.support.config import configurable

_TEMPLATES = ("additional_chat_templates/default.jinja", "chat_template.jinja")
_NO_OFFSETS = {"trim_offsets": False, "add_prefix_space": False}


@configurable
def tokenizer(name: PathLike, revision: str | None = None) -> Tokenizer:
    """The tokenizer of the model that `load` gives for these arguments, with its chat template."""
    return tokenizer_of(Source.find(name, revision))


def tokenizer_of(source: Source) -> Tokenizer:
    """The tokenizer in the files of `source`, set up as transformers would."""
    if source.run:
        adapter_files.check_unchanged(source.run, _settings.tokenizer_facts(source))
    vocabulary, config = Vocabulary(source), source.json(CONFIG)
    if not source.predates_facts:
        _settings.check(TOKENIZER_CONFIG, vocabulary.settings, _settings.FIXED_IN_TOKENIZERS)
    if vocabulary.class_name not in (None, *CLASSES):
        raise ValueError(
            f"{source.name} has a {vocabulary.class_name}, which trax_ring does not implement. If "
            "a tokenizer.json holds all of its rules, set tokenizer_class to "
            f"'PreTrainedTokenizerFast' in {TOKENIZER_CONFIG}; or else choose another model."
        )
    found = _compiled(vocabulary) if vocabulary.file else _sentence_piece(vocabulary)
    found.named_tokens, found.chat_template = vocabulary.named_tokens, _chat_template(vocabulary)

    generation = source.json("generation_config.json") or config
    if not source.predates_facts:
        found.generation_config = _settings.sampling_in(generation)
    # A special token that a tokenizer adds may have no row in the model.
    ids = range(min(found.vocab_size, config.get("vocab_size") or found.vocab_size))
    listed = generation.get("eos_token_id", config.get("eos_token_id"))
    ends = [vocabulary.id_of("eos_token"), *found.end_ids]
    ends += listed if isinstance(listed, list) else [listed]
    found.end_ids = tuple(dict.fromkeys(i for i in ends if i is not None and i in ids))

    is_encoder = config.get("model_type") == "bert"
    own = token_ids(vocabulary).get("pad_id") if is_encoder else vocabulary.id_of("pad_token")
    pads = own, config.get("pad_token_id"), found.pad_id
    found.pad_id = next(i for i in pads if i is not None and i in ids)
    if is_encoder and not source.predates_facts:
        _check_padding(found, vocabulary)
    return found


def token_ids(vocabulary: Vocabulary) -> dict[str, int]:
    """The tokens that an encoder has to know, as its arguments. A run keeps those that it had.

    In transformers it is the tokenizer that masks the padding, so the config has no say.
    """
    if run := vocabulary.source.run:
        return run.get("token_ids", {})
    ids = {"pad_id": vocabulary.id_of("pad_token")}
    if vocabulary.has_segments:
        ids["separator_id"] = vocabulary.id_of("sep_token")
    size = vocabulary.source.json(CONFIG).get("vocab_size")
    return {name: i for name, i in ids.items() if i is not None and not (size and i >= size)}


def _compiled(vocabulary: Vocabulary) -> JsonTokenizer:
    file, wanted, name = vocabulary.file, vocabulary.tokenizer_class, vocabulary.source.name
    settings = {**vocabulary.settings, **vocabulary.named_tokens}
    held, is_whole = vocabulary.type, vocabulary.source.has("tokenizer.json")
    if wanted.model not in (None, held) or not (wanted.model or is_whole):
        raise ValueError(
            f"{name} has a {held} vocabulary, which a {vocabulary.class_name} cannot use. Set "
            f"tokenizer_class in {TOKENIZER_CONFIG} to the right class, or take it out."
        )
    if wanted.model == "WordPiece" and settings.get("unk_token") not in file["model"]["vocab"]:
        raise ValueError(
            f"The vocabulary of {name} lacks its unk_token. Restore the model's files."
        )
    description = {"version": "1.0", **file, **wanted.stages(settings, file)}
    description["added_tokens"] = list(vocabulary.added_tokens.values())
    if wanted.around or not is_whole:
        description["post_processor"] = _post_processor(vocabulary)
    if side := settings.get("truncation_side"):
        description["truncation"] = truncation(left=side == "left")
    found = JsonTokenizer(description)
    found.has_segments = vocabulary.has_segments or vocabulary.source.predates_facts
    found.cleans_spaces = held != "BPE" and bool(settings.get("clean_up_tokenization_spaces"))
    return found


def _post_processor(vocabulary: Vocabulary) -> Stages | None:
    """The stage that puts special tokens around a text."""
    named, settings = vocabulary.named_tokens, vocabulary.settings
    if kind := vocabulary.tokenizer_class.around:
        marks = {k: [named[f"{k}_token"], vocabulary.id_of(f"{k}_token")] for k in ("cls", "sep")}
        return {"type": kind, **marks, **({} if kind == "BertProcessing" else _NO_OFFSETS)}
    roles = [role for role in ("bos_token", "eos_token") if settings.get(f"add_{role}")]
    if not (roles := [role for role in roles if role in named]):
        return None

    def text(letter: str, segment: int) -> list[Stages]:
        marks: Any = {role: {"SpecialToken": {"id": role, "type_id": segment}} for role in roles}
        words = {"Sequence": {"id": letter, "type_id": segment}}
        return list(filter(None, [marks.get("bos_token"), words, marks.get("eos_token")]))

    tokens = {r: {"id": r, "ids": [vocabulary.id_of(r)], "tokens": [named[r]]} for r in roles}
    layouts = {"single": text("A", 0), "pair": text("A", 0) + text("B", 1)}
    return {"type": "TemplateProcessing", "special_tokens": tokens, **layouts}


def _sentence_piece(vocabulary: Vocabulary) -> Tokenizer:
    source, settings = vocabulary.source, vocabulary.settings
    if not source.has("tokenizer.model") or vocabulary.tokenizer_class.model:
        raise FileNotFoundError(
            f"{source.name} has no vocabulary for its {vocabulary.class_name or 'tokenizer'}: no "
            "tokenizer.json, vocab.txt, tokenizer.model, or vocab.json with merges.txt."
        )
    # transformers adds no start token unasked, but it reads only a folder that has a config.
    starts = settings.get("add_bos_token", source.predates_facts or not source.has(CONFIG))
    ends = settings.get("add_eos_token", False)
    found = SentencePieceTokenizer(source.folder / "tokenizer.model", starts, ends)
    if extra := [text for text in vocabulary.added_tokens if found.id_of(text) is None]:
        raise ValueError(
            f"{source.name} adds tokens such as {extra[0]!r} to its tokenizer.model. Save its "
            "tokenizer again with transformers, which writes a tokenizer.json."
        )
    found.truncates_left = settings.get("truncation_side") == "left"
    return found


def _check_padding(found: Tokenizer, vocabulary: Vocabulary) -> None:
    """Our BERT knows padding by its id, so no text may have that id."""
    before, after = found.around()
    if found.pad_id in (*before, *after, vocabulary.id_of("unk_token")):
        raise ValueError(
            f"{vocabulary.source.name} pads with {found.decode([found.pad_id], True)!r}, which is "
            f"also a part of its texts, and BERT would not see it. In {TOKENIZER_CONFIG} and any "
            "special_tokens_map.json, set pad_token to a token that no text has."
        )


def _chat_template(vocabulary: Vocabulary) -> str | None:
    if file := next(filter(vocabulary.source.has, _TEMPLATES), None):
        return read_text(vocabulary.source.folder / file)
    given = vocabulary.settings.get("chat_template")
    if isinstance(given, list):
        given = {entry["name"]: entry["template"] for entry in given}
    return given.get("default") if isinstance(given, dict) else given
