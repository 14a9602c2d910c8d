"""Small tokenizers in the ways that models have them.

benchmarks/text_reference.py wrote what transformers makes of each to tiny_tokenizers.json.
"""

import io
import json
import string
from pathlib import Path

import sentencepiece

EXPECTED = Path(__file__).with_suffix(".json")
TEXTS = ["The café's 12 ' cats .", " e\u0301 東京  1\n\nthe", "a<new> <s>b[MASK] New<|endoftext|>"]
PAIR, LENGTH = ("the cat sat", "a the"), 6

_LETTERS = [*string.ascii_letters, *"12'.<>é東京"]
_WORDS = ["the", "The", "cafe", "café", "東京", *_LETTERS, *(f"##{c}" for c in _LETTERS)]
_BYTES = [chr(n) for n in (*range(33, 127), *range(161, 173), *range(174, 324))]
_MERGES = [["t", "h"], ["th", "e"], ["Ġ", "the"], ["1", "2"], ["Ġ", "Ġ"], ["Ġ", "1"], ["Ċ", "Ċ"]]
_MARKS = ["<s>", "<pad>", "</s>", "<unk>", "<mask>"]
_LEVEL = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": True}
_FLAGS = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}


def _ids(pieces):
    return {piece: i for i, piece in enumerate(pieces)}


def _whole(model, **stages):
    return {"tokenizer.json": {"version": "1.0", "added_tokens": [], "model": model, **stages}}


_PIECES = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]", *_WORDS]
_PAIRS = _ids([*_MARKS, "<|endoftext|>", *_BYTES, *map("".join, _MERGES)])
VOCAB_TXT = {"vocab.txt": "\n".join(_PIECES) + "\n"}
WORD_PIECES = _whole(
    {"type": "WordPiece", "vocab": _ids(_PIECES), "unk_token": "[UNK]"}
    | {"continuing_subword_prefix": "##", "max_input_chars_per_word": 100},
    normalizer={"type": "Lowercase"},
    pre_tokenizer={"type": "BertPreTokenizer"},
    post_processor={"type": "BertProcessing", "cls": ["[CLS]", 1], "sep": ["[SEP]", 2]},
    decoder={"type": "WordPiece", "prefix": "##", "cleanup": True},
)
MERGES_TXT = {"vocab.json": _PAIRS, "merges.txt": "".join(f"{a} {b}\n" for a, b in _MERGES)}
BYTE_PAIRS = _whole(
    {"type": "BPE", "vocab": _PAIRS, "merges": _MERGES}, pre_tokenizer=_LEVEL, decoder=_LEVEL
)
_SPACED = [*_MARKS, "▁", "▁t", "he", "▁the", *_LETTERS[:26], *(f"<0x{i:02X}>" for i in range(256))]
BYTE_FALLBACK = _whole(
    {"type": "BPE", "vocab": _ids(_SPACED), "merges": [["▁", "t"], ["h", "e"], ["▁t", "he"]]}
)
UNIGRAMS = _whole({"type": "Unigram", "unk_id": 3, "vocab": [[p, -1.0] for p in _SPACED[:35]]})
SENTENCE_PIECES = {"tokenizer.model": None}


def _case(model_type, files, tokenizer_class=None, **settings):
    settings |= {"tokenizer_class": f"{tokenizer_class}TokenizerFast"} if tokenizer_class else {}
    return {"config.json": {"model_type": model_type}, "tokenizer_config.json": settings, **files}


def _map(**tokens):
    return {"special_tokens_map.json": tokens}


_NEW = {"999": {"content": "New", "special": False, **_FLAGS}}
CASES = {
    "bert": _case("bert", VOCAB_TXT),
    "cased beside a tokenizer.json": _case("bert", WORD_PIECES, do_lower_case=False),
    "whole chinese words": _case("bert", VOCAB_TXT, tokenize_chinese_chars=False),
    "accents": _case("bert", WORD_PIECES, "Bert", strip_accents=False),
    "the file alone": _case(
        "bert", WORD_PIECES, "PreTrained", do_lower_case=False, pad_token="[PAD]"
    ),
    "other roles": _case("bert", VOCAB_TXT | _map(cls_token="[MASK]"), cls_token="[UNK]"),
    "older files are passed over": _case(
        "bert", VOCAB_TXT | _map(cls_token="[MASK]"), added_tokens_decoder=_NEW
    ),
    "added tokens": _case(
        "bert", VOCAB_TXT | {"added_tokens.json": {"new": 999}}, additional_special_tokens=["<s>"]
    ),
    "cut on the left": _case("bert", VOCAB_TXT, truncation_side="left"),
    "cleaned spaces": _case("bert", VOCAB_TXT, clean_up_tokenization_spaces=True),
    "no segments": _case("bert", VOCAB_TXT, model_input_names=["input_ids", "attention_mask"]),
    "gpt2": _case("gpt2", MERGES_TXT, add_bos_token=True, extra_special_tokens=["<new>"]),
    "a space in front": _case("gpt2", BYTE_PAIRS, add_prefix_space=True, add_bos_token=True),
    "qwen2": _case("qwen2", MERGES_TXT, "Llama", image_token="<new>"),
    "roberta": _case("bert", MERGES_TXT, "Roberta"),
    "xlm-roberta": _case("bert", UNIGRAMS, "XLMRoberta"),
    "llama": _case("llama", BYTE_FALLBACK, "Llama"),
    "legacy llama": _case("llama", BYTE_FALLBACK, "Llama", legacy=True),
    "llama without a space": _case("llama", BYTE_FALLBACK, "Llama", add_prefix_space=False),
    "llama with bytes": _case("llama", BYTE_PAIRS, "Llama"),
    "sentencepiece": _case("llama", SENTENCE_PIECES, "Llama", add_bos_token=True, pad_token="<p>"),
}


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, contents in files.items():
        if name == "tokenizer.model":
            (folder / name).write_bytes(_sentence_pieces())
        else:
            text = contents if isinstance(contents, str) else json.dumps(contents)
            (folder / name).write_text(text, encoding="utf-8")
    return folder


def _sentence_pieces():
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(["the the the cat cat"] * 9),
        model_writer=(model := io.BytesIO()),
        model_type="bpe",
        vocab_size=272,
        byte_fallback=True,
        user_defined_symbols=["<new>"],
        normalization_rule_name="identity",
        remove_extra_whitespaces=False,
        minloglevel=2,
    )
    return model.getvalue()
