import importlib
import io
import json
import string
import sys
from unittest import mock

import numpy as np
import pytest
import sentencepiece
from hypothesis import given
from hypothesis import strategies as st

from tests.pretrained.tiny_models import TEMPLATE, copy_of
from trax_ring import data, models, optimizers, pretrained, text
from trax_ring import layers as tl
from trax_ring.data import texts

BYTES = text.ByteTokenizer()
SENTENCES = ["The theme_park, then: 12 cafés!", " two  spaces\nand \\ a 你 line ", ""]


@pytest.fixture(scope="module")
def vocabularies(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vocabularies")
    pieces = ["<pad>_", "<EOS>_", "the", "them", "e_", "an", ", _", *string.printable[:95]]
    (folder / "subword").write_text("".join(f"'{piece}'\n" for piece in pieces))
    pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "the", "The", "##me", "cafe", "café", ",", "!"]
    pieces += [prefix + letter for prefix in ("", "##") for letter in "abdeiklnprst"]
    for name in ("bert", "bert-lowercase"):
        (folder / name).write_text("\n".join(pieces) + "\n", encoding="utf-8")
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(SENTENCES[:2] * 9),
        model_writer=(model := io.BytesIO()),
        vocab_size=40,
        hard_vocab_limit=False,
        minloglevel=2,
    )
    (folder / "sentencepiece").write_bytes(model.getvalue())
    return folder


@pytest.mark.parametrize("kind", ["char", "subword", "bert", "bert-lowercase"])
def test_tokens_are_those_of_trax(kind, vocabularies, trax):
    theirs = importlib.import_module("trax.data.tf_inputs")
    options = {"vocab_type": kind, "vocab_file": kind, "vocab_dir": str(vocabularies)}
    options["n_reserved_ids"] = 2
    examples = [SENTENCES[0], (SENTENCES[1], 7), {0: "the end", 1: "kept"}]
    found, wanted = (list(m.Tokenize([0], **options)(iter(examples))) for m in (data, theirs))
    np.testing.assert_equal(found, wanted)
    assert data.vocab_size(**options) == theirs.vocab_size(**options)
    if not kind.startswith("bert"):
        for ids in (found[0], [*found[1][0], 3, 2, 2]):
            assert data.detokenize(ids, **options) == theirs.detokenize(ids, **options)


@given(st.text())
def test_subwords_and_bytes_spell_any_text(vocabularies, words):
    for tokenizer in (BYTES, data.load_tokenizer("subword", vocabularies / "subword")):
        assert tokenizer.decode(tokenizer.encode(words)) == words


def test_sentencepiece_files_are_read(vocabularies, tmp_path):
    path = vocabularies / "sentencepiece"
    wanted = sentencepiece.SentencePieceProcessor(str(path)).encode(SENTENCES[0])
    (ids,) = data.tokenize([SENTENCES[0].encode()], None, "sentencepiece", path)
    assert list(ids) == wanted
    assert data.detokenize(ids, "sentencepiece", path) == SENTENCES[0]
    (tmp_path / "tokenizer.model").write_bytes(path.read_bytes())
    assert pretrained.tokenizer(tmp_path).encode(SENTENCES[0]) == [1, *wanted]


def test_a_models_tokenizer_merges_pads_and_cuts(tmp_path):
    gpt2, bert = (pretrained.tokenizer(copy_of(n, tmp_path / n)) for n in ("gpt2", "bert"))
    assert gpt2.encode("abc a\n<|endoftext|>") == [3, 7, 4, 2, 0]
    assert (gpt2.decode([3, 7, 4, 0]), gpt2.end_ids) == ("abc a", (0,))
    assert bert.batch(["A", "bs c d e"], 5).tolist() == [[2, 5, 3, 0, 0], [2, 6, 4, 7, 3]]
    assert bert.encode_pair("a", "b") == ([2, 5, 3, 6, 3], [0, 0, 0, 1, 1])


def test_wrong_vocabularies_are_explained(vocabularies):
    for kind, file, message in [
        ("words", "bert", "must be one of"),
        ("bert", "subword", "lacks"),
        ("sentencepiece", "bert", "no SentencePiece"),
        ("subword", "bert", "cannot spell"),
        ("subword", "sentencepiece", "UTF-8"),
    ]:
        with pytest.raises(ValueError, match=message):
            list(data.tokenize(["x"], None, kind, file, vocabularies))
    with pytest.raises(FileNotFoundError, match="vocab_dir"):
        data.vocab_size(vocab_file="en_8k.subword")


@given(st.integers(1, 12), st.integers(20, 90), st.booleans())
def test_each_token_is_a_target_once_and_in_one_part(tmp_path_factory, length, size, shifts):
    path = tmp_path_factory.mktemp("text") / "book.txt"
    path.write_bytes(bytes(range(33, 33 + size)))
    model = (models.TransformerLM if shifts else models.GPT2)(256, n_layers=0)
    inputs = data.from_text(path, BYTES, length, 3, held_out=0.25).suited_to(model)
    parts = []
    for examples in (inputs.training, inputs.held_out):
        x, y, weights = map(np.concatenate, zip(*inputs.one_pass(examples), strict=True))
        assert x.shape[1] == length and (y - x == (not shifts))[weights > 0].all()
        parts.append(sorted(y[weights > 0]))
    cut = 33 + int(0.75 * size)
    assert parts == [list(range(a + (not shifts), b)) for a, b in ((33, cut), (cut, 33 + size))]


def test_documents_are_packed_with_end_tokens_however_they_were_saved(tmp_path, monkeypatch):
    tokenizer = pretrained.tokenizer(copy_of("gpt2", tmp_path / "gpt2"))
    (folder := tmp_path / "texts").mkdir()
    (folder / "a.TXT").write_bytes(b"\xef\xbb\xbfab a ab\r\n\r\nc\r\n")
    (folder / "image.png").write_bytes(b"\x89PNG")
    (folder / "other.txt").write_text("d e")
    monkeypatch.setattr(texts, "_PIECE", 3)
    inputs = data.from_text(folder, tokenizer, held_out=folder / "other.txt")
    wanted = [tokenizer.encode(f"{words}<|endoftext|>") for words in ("ab a ab\n\nc\n", "d e")]
    assert list(map(list, inputs.tokens)) == wanted
    lines, _ = data.from_text(folder, tokenizer, held_out=0, by_line=True).tokens
    spelt = tokenizer.decode(lines, special=True).split("<|endoftext|>")
    assert sorted(spelt) == ["", "ab a ab", "c", "d e"]


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_the_encodings_of_windows_are_read(encoding, tmp_path):
    (tmp_path / "a.txt").write_text("Un été à Noël.\n", encoding=encoding, newline="\r\n")
    assert BYTES.decode(data.from_text(tmp_path, BYTES, held_out=0).tokens[0]) == "Un été à Noël.\n"


def test_bad_text_is_explained(tmp_path):
    for contents, message in [
        (b" \n", "no text"),
        (b"PK\3\4\24\0\6\0", "no plain text"),
        (b"ab", "few"),
    ]:
        (tmp_path / "a.txt").write_bytes(contents)
        with pytest.raises(ValueError, match=message):
            data.from_text(tmp_path, BYTES)
    with pytest.raises(ValueError, match="as BERT does"):
        data.from_text(tmp_path, BYTES, held_out=0).suited_to(models.BERT(n_layers=1))


@pytest.mark.parametrize(
    ("name", "record"),
    [
        ("chat.jsonl", {"messages": [{"role": "user", "content": "Hi there"}]}),
        ("chat.txt", [{"conversations": [{"from": "human", "value": "Hi there"}]}]),
    ],
)
def test_conversations_are_refused_until_they_are_written_as_text(name, record, tmp_path):
    (tmp_path / name).write_text(f"{json.dumps(record)}\n" * 2)
    with pytest.raises(ValueError, match=r"holds conversations.*tokenizer\.chat"):
        data.from_text(tmp_path / name, BYTES)
    tokenizer = text.ByteTokenizer()
    tokenizer.chat_template = TEMPLATE
    laid_out = tokenizer.chat([{"role": "user", "content": "Hi there"}], prompt_reply=False)
    (tmp_path / "text.txt").write_text(laid_out)
    inputs = data.from_text(tmp_path / "text.txt", tokenizer, held_out=0)
    assert tokenizer.decode(inputs.tokens[0]) == "u Hi there"


def test_records_are_learned_as_json_only_from_a_txt_file(tmp_path):
    (path := tmp_path / "notes.jsonl").write_text('{"text": "Hi"}')
    with pytest.raises(ValueError, match=r"holds records.*name in \.txt"):
        data.from_text(path, BYTES)
    inputs = data.from_text(path.rename(tmp_path / "notes.txt"), BYTES, held_out=0)
    assert BYTES.decode(inputs.tokens[0]) == '{"text": "Hi"}'


def test_tfds_repeats_the_chosen_fields_of_the_right_split(monkeypatch):
    builder = mock.Mock(as_dataset=lambda split, shuffle_files: [{"text": split, "label": 1}])
    builder.info.splits = {"train": mock.Mock(num_examples=50), "test": None}
    library = mock.Mock(builder=lambda name, data_dir: builder, as_numpy=iter)
    monkeypatch.setitem(sys.modules, "tensorflow_datasets", library)
    for options, split in [({}, "test"), ({"eval_holdout_size": 0.1}, "train[45:]")]:
        stream = data.Serial(data.TFDS("words", keys=["text"], train=False, **options))()
        assert [next(stream), next(stream)] == [(split,)] * 2


def test_a_loop_refuses_next_tokens_for_a_model_that_shifts_its_input():
    from trax_ring.supervised import training

    inputs = data.TextInputs(np.arange(20) % 5, np.arange(5), 4, 2)
    model = tl.Serial(tl.ShiftRight(), tl.Embedding(5, 5))

    def loop(inputs):
        loss, sgd = tl.WeightedCategoryCrossEntropy(), optimizers.SGD()
        task = training.TrainTask(inputs.train_stream(1), loss, sgd)
        return training.Loop(model, task, n_devices=1)

    with pytest.raises(ValueError, match="suited_to"):
        loop(inputs)
    assert loop(inputs.suited_to(model)).step == 0
