import collections
import functools
import json

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.pretrained import tiny_tokenizers
from tests.pretrained.tiny_models import TEMPLATE, TINY, copy_of, edit, expected, outputs
from trax_ring import cli, models, pretrained, shapes, text
from trax_ring import layers as tl
from trax_ring.supervised import decoding

BYTES = text.ByteTokenizer()


@functools.cache
def tiny(name):
    if (TINY / name).exists():
        return pretrained.load(TINY / name)
    is_recurrent = name == "recurrent"
    model = models.GRULM(29, 8, 1) if is_recurrent else models.TransformerLM(29, 8, 8, 1, 2, 64)
    model.init(shapes.ShapeDtype((1, 2), np.int32), jax.random.PRNGKey(0))
    return model


def scripted(script):
    """A model of bytes that goes through `script`, whose bytes all differ, from its first one."""
    table = np.zeros((256, 256), np.float32)
    table[list(script[:-1]), list(script[1:])] = 99
    return tl.Fn("Next", lambda tokens: jax.numpy.asarray(table)[tokens])


@pytest.mark.parametrize("name", ["gpt2", "llama", "qwen2"])
def test_fifty_greedy_tokens_are_those_of_transformers(name):
    found = text.generate_tokens(tiny(name), expected(name)["inputs"], 50, temperature=0)
    np.testing.assert_array_equal(found, expected(name)["greedy"])


@pytest.mark.parametrize("name", ["gpt2", "llama", "traxs", "recurrent"])
def test_a_padded_batch_continues_as_each_whole_sequence_does(name):
    model, prompts = tiny(name), [[3, 9, 4, 1, 7, 7, 2], [5], [0, 8, 0]]
    continued = text.generate_tokens(model, prompts, 6, temperature=0)
    rows = np.array([(p + c + [0] * 6)[:13] for p, c in zip(prompts, continued, strict=True)])
    best = outputs(model, rows).argmax(-1)
    lag = (TINY / name).exists()  # Trax's models shift their input
    assert continued == [list(b[len(p) - lag :][:6]) for b, p in zip(best, prompts, strict=True)]


def test_other_lengths_do_not_compile_again_and_a_prompt_is_one_pass():
    traced = []
    model = tl.Serial(tl.Fn("Spy", lambda x: traced.append(x.shape) or x), tiny("gpt2"))
    for length in (1, 5, 9, 16):
        text.generate_tokens(model, [[1] * length], length + 2)
    assert traced == [(1, 16), (1, 1)]


def test_the_last_layer_sees_only_the_last_position_of_a_prompt():
    traced = []
    model = tl.Serial(tiny("gpt2"), tl.Fn("Spy", lambda x: traced.append(x.shape[1]) or x))
    text.generate_tokens(model, [[1, 2, 3]], 1)
    assert traced == [1]


def test_the_whole_context_is_used_and_no_more():
    model = tiny("gpt2")
    assert len(text.generate_tokens(model, [[1] * 40], 24)[0]) == 24
    with pytest.raises(ValueError, match=r"context of 64\. Lower max_tokens to 24"):
        text.generate_tokens(model, [[1] * 40], 25)
    with pytest.raises(ValueError, match="Shorten the prompt"):
        text.stream(model, BYTES, "\1" * 70)


@pytest.mark.parametrize(
    ("options", "odds"),
    [
        ({}, [5, 3, 1.5, 0.5]),
        ({"temperature": 0.5}, [25, 9, 2.25, 0.25]),
        ({"top_k": 2}, [5, 3, 0, 0]),
        ({"top_p": 0.85}, [5, 3, 1.5, 0]),
        ({"top_k": 3, "top_p": 0.82}, [5, 3, 0, 0]),
    ],
)
def test_samples_follow_the_cut_distribution(options, odds):
    model = tl.Fn("Fixed", lambda x: 0 * x[..., None] + np.log([5, 3, 1.5, 0.5]))
    rows = text.generate_tokens(model, [[0]] * 200, 10, seed=0, **options)
    assert rows == text.generate_tokens(model, [[0]] * 200, 10, seed=0, **options)
    counts = collections.Counter(np.ravel(rows))
    shares = np.array([counts[token] for token in range(4)]) / 2000
    np.testing.assert_allclose(shares, np.divide(odds, sum(odds)), atol=0.03)
    assert list(shares > 0) == [odd > 0 for odd in odds]


SCRIPT = "a€bcdü你efg"
READS_SCRIPT = scripted(SCRIPT.encode())


@given(st.integers(1, 9), st.integers(1, 4), st.booleans())
def test_a_stream_gives_whole_characters_and_no_part_of_a_stop(start, length, completes):
    stop = SCRIPT[start : start + length] + "z" * (not completes)
    options = {"max_tokens": len(SCRIPT.encode()) - 1, "temperature": 0, "stop": [stop]}
    pieces = list(text.stream(READS_SCRIPT, BYTES, "a", **options))
    assert "".join(pieces) == (SCRIPT[1:start] if completes else SCRIPT[1:])
    assert "".join(pieces) == text.generate(READS_SCRIPT, BYTES, "a", **options)


@pytest.mark.parametrize(
    ("rest", "n_cut", "wanted"), [("바람 the", 0, "바람 the"), (" 바람", 1, " 바\ufffd\ufffd")]
)
def test_byte_tokens_after_a_prompt_that_ends_in_them(rest, n_cut, wanted, tmp_path):
    tokenizer = pretrained.tokenizer(
        tiny_tokenizers.write(tmp_path, tiny_tokenizers.CASES["llama"])
    )
    ids, n_given = tokenizer.encode("강물소리" + rest), len(tokenizer.encode("강물소리"))
    table = np.eye(tokenizer.vocab_size, dtype=np.float32)[np.resize(ids[1:], 32)]
    model = tl.Fn("Recite", lambda tokens: jax.numpy.asarray(table)[None, : tokens.shape[1]])
    pieces = text.stream(model, tokenizer, "강물소리", len(ids) - n_given - n_cut, 0)
    assert "".join(pieces) == wanted


@pytest.mark.parametrize("case", json.loads((TINY.parent / "tiny_sampling.json").read_text()))
def test_the_models_generation_config_gives_the_tokens_of_transformers(case, tmp_path):
    folder = copy_of("gpt2", tmp_path / "gpt2")
    edit(folder / case["file"], **case["config"])
    tokenizer = pretrained.tokenizer(folder)
    found = text.generate(tiny("gpt2"), tokenizer, case["prompt"], len(case["tokens"]), seed=0)
    assert found == tokenizer.decode(case["tokens"])


def test_a_call_overrules_the_generation_config():
    model = tl.Fn("Fixed", lambda x: 0 * x[..., None] + np.log([5, 3, 1.5, 0.5]))
    tokenizer = text.ByteTokenizer()
    for config, options, wanted in [
        ({"top_k": 2}, {}, {0, 1}),
        ({"top_k": 2}, {"top_k": 3}, {0, 1, 2}),
        ({"min_p": 0.2}, {}, {0, 1, 2}),
        ({"do_sample": False}, {}, {0}),
        ({"do_sample": False}, {"top_k": 2}, {0, 1}),
    ]:
        tokenizer.generation_config = config
        assert set(text.generate(model, tokenizer, "\0", 40, seed=0, **options).encode()) == wanted


def test_a_way_of_generating_that_we_lack_is_refused_until_it_is_passed_over(tmp_path, capsys):
    folder = copy_of("gpt2", tmp_path / "gpt2")
    edit(folder / "generation_config.json", num_beams=4, max_length=20, use_cache=True)
    tokenizer = pretrained.tokenizer(folder)
    with pytest.raises(ValueError, match=r"sets num_beams to 4.*--no-generation-config"):
        text.generate(tiny("gpt2"), tokenizer, "ab", 5, 0)
    tokenizer.generation_config = {}
    words = ["generate", str(folder), "ab", "--max-tokens=5", "--temperature=0"]
    assert cli.main([*words, "--no-generation-config"]) == 0
    assert capsys.readouterr().out == text.generate(tiny("gpt2"), tokenizer, "ab", 5, 0) + "\n"


def test_each_row_stops_for_itself():
    found = text.generate(READS_SCRIPT, BYTES, ["a", "d"], 6, 0, stop=ord("c"))
    assert found == ["€b", "ü你e"]


def test_messages_go_through_the_chat_template(tmp_path):
    folder = copy_of("gpt2", tmp_path / "gpt2")
    messages = [{"role": "user", "content": "be"}]
    with pytest.raises(ValueError, match="no chat template"):
        text.generate(tiny("gpt2"), pretrained.tokenizer(folder), messages)
    (folder / "chat_template.jinja").write_text(TEMPLATE)
    tokenizer = pretrained.tokenizer(folder)
    assert tokenizer.chat(messages) == "u be<|endoftext|>a"
    reply = text.generate(tiny("gpt2"), tokenizer, messages, 9, seed=1)
    assert reply == text.generate(tiny("gpt2"), tokenizer, "u be<|endoftext|>a", 9, seed=1) != ""
    tokenizer.chat_template = "{{ messages.append(1) }}"
    with pytest.raises(ValueError, match="unsafe"):
        tokenizer.chat(messages)


def test_traxs_decoding_runs_gpt2_only_in_predict_mode():
    first, *rest = expected("gpt2")["inputs"][0]
    options = {"inputs": np.array([rest]), "start_id": first, "temperature": 0, "eos_id": -1}
    model = pretrained.load(TINY / "gpt2", mode="predict")
    found = decoding.autoregressive_sample(model, max_length=9, **options)
    np.testing.assert_array_equal(found[0], expected("gpt2")["greedy"][0, :9])
    with pytest.raises(ValueError, match=r"text\.generate"):
        decoding.autoregressive_sample(tiny("gpt2"), **options)


def test_mistakes_are_explained():
    for model, prompts, options, message in [
        (models.BERT(n_layers=1), [[1]], {}, "as BERT does"),
        (models.GPT2(n_layers=1), [[1]], {}, "without weights"),
        (tiny("gpt2"), [[29]], {}, "beyond its vocabulary"),
        (tiny("gpt2"), [[]], {}, "at least one token"),
        (tiny("gpt2"), [1, 2], {}, "list of lists"),
        (tiny("gpt2"), [[1]], {"top_p": 0}, "top_p"),
        (tiny("gpt2"), [[1]], {"temperature": -1}, "temperature"),
    ]:
        with pytest.raises(ValueError, match=message):
            text.generate_tokens(model, prompts, 3, **options)
