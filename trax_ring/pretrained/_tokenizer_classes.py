"""The tokenizer classes of transformers that we match.

Such a class takes only the vocabulary from a `tokenizer.json`. It makes the other stages itself,
from `tokenizer_config.json`, so where the two files disagree the config wins.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from trax_ring.data.vocabularies import word_piece_stages

Settings = Mapping[str, Any]
Stages = dict[str, Any]

_QWEN2_WORDS = "|".join(
    [
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)",
        r"[^\r\n\p{L}\p{N}]?\p{L}+",
        r"\p{N}",
        r" ?[^\s\p{L}\p{N}]+[\r\n]*",
        r"\s*[\r\n]+",
        r"\s+(?!\S)",
        r"\s+",
    ]
)


@dataclasses.dataclass(frozen=True)
class TokenizerClass:
    """One `tokenizer_class`.

    Attributes:
      model: The type of vocabulary that it takes, or None for any.
      stages: Gives the entries that it replaces in a `tokenizer.json`, for settings and that file.
      tokens: The special tokens that it has unless the settings name others.
      has_segments: Whether it tells a model which text of a pair each token is in.
      around: The type of stage with which it puts `cls_token` and `sep_token` around a text.
    """

    model: str | None
    stages: Callable[[Settings, Stages], Stages]
    tokens: Mapping[str, str]
    has_segments: bool = False
    around: str | None = None


def _tokens(**names: str) -> dict[str, str]:
    return {f"{name}_token": token for name, token in names.items()}


def _word_pieces(settings: Settings, file: Stages) -> Stages:
    stages = word_piece_stages(
        bool(settings.get("do_lower_case", True)),
        settings.get("strip_accents"),
        bool(settings.get("tokenize_chinese_chars", True)),
    )
    stages["model"] |= {"vocab": file["model"]["vocab"], "unk_token": settings.get("unk_token")}
    return stages


def _byte_pairs(settings: Settings, file: Stages) -> Stages:
    prefix = bool(settings.get("add_prefix_space"))
    level = {"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": False}
    return {"normalizer": None, "pre_tokenizer": level, "model": _merges(file), "decoder": level}


def _composed_byte_pairs(settings: Settings, file: Stages) -> Stages:
    return _byte_pairs(settings, file) | {"normalizer": {"type": "NFC"}}


def _qwen2(settings: Settings, file: Stages) -> Stages:
    stages = _composed_byte_pairs(settings, file)
    words = {"type": "Split", "pattern": {"Regex": _QWEN2_WORDS}, "behavior": "Isolated"}
    steps = [words | {"invert": False}, stages["pre_tokenizer"] | {"use_regex": False}]
    return stages | {"pre_tokenizer": {"type": "Sequence", "pretokenizers": steps}}


def _llama(settings: Settings, file: Stages) -> Stages:
    has_prefix = settings.get("add_prefix_space") is not False
    scheme = ("always" if settings.get("legacy") else "first") if has_prefix else "never"
    steps: list[Stages] = [{"type": "Replace", "pattern": {"String": "▁"}, "content": " "}]
    steps += [{"type": "ByteFallback"}, {"type": "Fuse"}]
    if has_prefix:
        steps.append({"type": "Strip", "content": " ", "start": 1, "stop": 0})
    return {
        "normalizer": None,
        "pre_tokenizer": _spaces(scheme) | {"split": False},
        "model": _merges(file) | {"byte_fallback": True, "fuse_unk": True},
        "decoder": {"type": "Sequence", "decoders": steps},
    }


def _unigrams(settings: Settings, file: Stages) -> Stages:
    normalizer = file.get("normalizer") or {}
    tables = (n for n in normalizer.get("normalizers", [normalizer]) if "precompiled_charsmap" in n)
    spaces = _spaces("always" if settings.get("add_prefix_space", True) else "never")
    steps = [{"type": "WhitespaceSplit"}, spaces]
    return {
        "normalizer": next(tables, None),
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
        "decoder": spaces,
    }


def _merges(file: Stages) -> Stages:
    return {"type": "BPE", "vocab": file["model"]["vocab"], "merges": file["model"]["merges"]}


def _spaces(scheme: str) -> Stages:
    return {"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": True}


_END = "<|endoftext|>"
_ROBERTA_TOKENS = _tokens(
    bos="<s>", eos="</s>", unk="<unk>", sep="</s>", pad="<pad>", cls="<s>", mask="<mask>"
)
_BERT_TOKENS = _tokens(unk="[UNK]", sep="[SEP]", pad="[PAD]", cls="[CLS]", mask="[MASK]")
_ROBERTA = TokenizerClass("BPE", _byte_pairs, _ROBERTA_TOKENS, around="RobertaProcessing")

AS_THE_FILE = TokenizerClass(None, lambda settings, file: {}, {})
BERT = TokenizerClass("WordPiece", _word_pieces, _BERT_TOKENS, True, "BertProcessing")
GPT2 = TokenizerClass("BPE", _byte_pairs, _tokens(bos=_END, eos=_END, unk=_END))
LLAMA = TokenizerClass("BPE", _llama, _tokens(bos="<s>", eos="</s>", unk="<unk>"))

CLASSES = {
    "PreTrainedTokenizer": AS_THE_FILE,
    "TokenizersBackend": AS_THE_FILE,
    "BertTokenizer": BERT,
    "ConvBertTokenizer": BERT,
    "ElectraTokenizer": BERT,
    "MobileBertTokenizer": BERT,
    "DistilBertTokenizer": dataclasses.replace(BERT, has_segments=False),
    "MPNetTokenizer": TokenizerClass(
        "WordPiece", _word_pieces, _ROBERTA_TOKENS | _tokens(unk="[UNK]"), around=_ROBERTA.around
    ),
    "GPT2Tokenizer": GPT2,
    "GPTNeoXTokenizer": TokenizerClass(
        "BPE", _composed_byte_pairs, {**GPT2.tokens, **_tokens(pad="<|padding|>")}
    ),
    "RobertaTokenizer": _ROBERTA,
    "BartTokenizer": _ROBERTA,
    "Qwen2Tokenizer": TokenizerClass("BPE", _qwen2, _tokens(eos=_END, unk=_END, pad=_END)),
    "LlamaTokenizer": LLAMA,
    "CodeLlamaTokenizer": dataclasses.replace(
        LLAMA, stages=lambda settings, file: _llama({**settings, "legacy": False}, file)
    ),
    "XLMRobertaTokenizer": dataclasses.replace(_ROBERTA, model="Unigram", stages=_unigrams),
    "T5Tokenizer": TokenizerClass(
        "Unigram",
        lambda _, file: _unigrams({}, file),
        _tokens(eos="</s>", unk="<unk>", pad="<pad>"),
    ),
}
OF_MODEL_TYPES = {
    "bert": BERT,
    "distilbert": BERT,
    "electra": BERT,
    "gpt2": GPT2,
    "qwen2": CLASSES["Qwen2Tokenizer"],
    "roberta": _ROBERTA,
    "bart": _ROBERTA,
    "xlm-roberta": CLASSES["XLMRobertaTokenizer"],
    "t5": CLASSES["T5Tokenizer"],
}
"""The class of a model that names none."""
