import json

import pytest

from tests.pretrained import tiny_tokenizers as tiny
from tests.pretrained.tiny_models import edit
from trax_ring import pretrained

EXPECTED = json.loads(tiny.EXPECTED.read_text())


@pytest.mark.parametrize("name", tiny.CASES)
def test_a_tokenizer_gives_what_transformers_does(name, tmp_path):
    tokenizer = pretrained.tokenizer(tiny.write(tmp_path, tiny.CASES[name]))
    ids = tokenizer.encode_many(tiny.TEXTS)
    assert EXPECTED[name] == {
        "ids": ids,
        "texts": list(map(tokenizer.decode, ids)),
        "cut": tokenizer.batch(tiny.TEXTS, tiny.LENGTH)[0].tolist(),
        "pair": [rows[0].tolist() for rows in tokenizer.batch_pairs([tiny.PAIR], tiny.LENGTH)],
        "pad_id": tokenizer.pad_id,
    }


def test_a_table_stores_at_which_end_its_texts_are_cut(tmp_path):
    tokenizer = pretrained.tokenizer(tiny.write(tmp_path, tiny.CASES["cut on the left"]))
    again = type(tokenizer)(json.loads(tokenizer.json))
    assert again.batch(tiny.TEXTS, tiny.LENGTH)[0].tolist() == EXPECTED["cut on the left"]["cut"]


@pytest.mark.parametrize(
    "setting",
    [
        {"split_special_tokens": True},
        {"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}},
        {"fast_tokenizer_files": ["tokenizer.4.0.json"]},
        {"sanitize_control_tokens": True},
    ],
)
def test_a_setting_that_we_do_not_follow_is_refused_by_name(setting, tmp_path):
    edit(tiny.write(tmp_path, tiny.CASES["bert"]) / "tokenizer_config.json", **setting)
    with pytest.raises(ValueError, match=f"tokenizer_config.json sets {min(setting)}"):
        pretrained.tokenizer(tmp_path)


@pytest.mark.parametrize(
    ("wrong", "message", "advised"),
    [
        (
            {"tokenizer_class": "BertJapaneseTokenizer"},
            "BertJapaneseTokenizer.* set tokenizer_class to 'PreTrainedTokenizerFast'",
            {"tokenizer_class": "PreTrainedTokenizerFast", "pad_token": "[PAD]"},
        ),
        ({"tokenizer_class": "GPT2Tokenizer"}, "or take it out", {"tokenizer_class": None}),
        ({"pad_token": "[SEP]"}, "set pad_token to a token", {"pad_token": "[PAD]"}),
    ],
)
def test_the_advice_for_a_refused_tokenizer_works(wrong, message, advised, tmp_path):
    settings = tiny.write(tmp_path, tiny.CASES["accents"]) / "tokenizer_config.json"
    edit(settings, **wrong)
    with pytest.raises(ValueError, match=message):
        pretrained.tokenizer(tmp_path)
    edit(settings, **advised)
    assert pretrained.tokenizer(tmp_path).batch(["The"], 4).tolist() == [[1, 5, 2, 3]]


def test_a_class_that_the_models_config_names_counts_too(tmp_path):
    folder = tiny.write(tmp_path, tiny.CASES["bert"])
    edit(folder / "config.json", tokenizer_class="BertJapaneseTokenizer")
    with pytest.raises(ValueError, match="BertJapaneseTokenizer"):
        pretrained.tokenizer(folder)


def test_a_chat_template_may_mark_the_assistants_words(tmp_path):
    template = (
        "{% for m in messages %}{{ bos_token }}{% generation %}\n{{ m.content }}"
        "{%- endgeneration %}{% endfor %}"
    )
    edit(
        tiny.write(tmp_path, tiny.CASES["llama"]) / "tokenizer_config.json", chat_template=template
    )
    messages = [{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}]
    assert pretrained.tokenizer(tmp_path).chat(messages) == "<s>a<s>b"
