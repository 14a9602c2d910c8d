import json

import jax
import numpy as np
import pytest
import safetensors.numpy

from tests.pretrained.tiny_models import TINY, copy_of, edit, expected, outputs
from trax_ring import layers as tl
from trax_ring import models, pretrained, shapes
from trax_ring.support.recipes import recipe_of

NAMES = sorted(folder.name for folder in TINY.iterdir())
WINDOW = {"use_sliding_window": True, "sliding_window": 4}


def assert_close(found, wanted):
    np.testing.assert_allclose(found, wanted, atol=1e-4, rtol=1e-4)


def tensors_in(folder):
    return safetensors.numpy.load_file(folder / "model.safetensors")


def rewrite(folder, change):
    safetensors.numpy.save_file(change(tensors_in(folder)), folder / "model.safetensors")
    return folder


@pytest.mark.parametrize("name", NAMES)
def test_a_model_computes_what_transformers_does_and_is_saved_as_it_came(name, tmp_path):
    model = pretrained.load(TINY / name, head="masked" if name == "bert" else None)
    assert_close(outputs(model, expected(name)["inputs"]), expected(name)["outputs"])

    pretrained.save(model, tmp_path)
    np.testing.assert_equal(tensors_in(tmp_path), tensors_in(TINY / name))
    assert recipe_of(pretrained.build(tmp_path))[:3] == recipe_of(pretrained.build(TINY / name))[:3]


def test_bert_gives_hidden_states_and_takes_pairs():
    wanted = expected("bert")
    assert_close(outputs(pretrained.load(TINY / "bert"), wanted["inputs"]), wanted["hidden"])
    wanted = expected("bert_classifier")
    model = pretrained.load(TINY / "bert_classifier", takes_segments=True)
    assert_close(outputs(model, (wanted["inputs"], wanted["segments"])), wanted["outputs_of_pairs"])


def test_one_block_of_gpt2_prints_as_combinators():
    assert str(tl.find(models.GPT2(n_layers=1), "block_0")) == BLOCK


def test_a_model_is_cut_and_probed_like_any_other_and_init_keeps_its_weights():
    model, wanted = pretrained.load(TINY / "gpt2"), expected("gpt2")
    model.init(shapes.signature(wanted["inputs"]))
    (hidden,) = tl.probe(model, wanted["inputs"], "final_norm").values()
    assert_close(tl.Serial(model.sublayers[:-1])(wanted["inputs"]), hidden)
    table = tl.named_weights(model)["embedding/embedding"]
    assert_close(np.inner(hidden, table), wanted["outputs"])


def test_shards_old_names_and_bfloat16_are_read(tmp_path):
    folder = copy_of("bert", tmp_path / "bert")
    old = {
        key.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"): array
        for key, array in tensors_in(folder).items()
    }
    (folder / "model.safetensors").unlink()
    files = {key: f"part{i % 2}.safetensors" for i, key in enumerate(old)}
    for file in set(files.values()):
        part = {key: old[key].astype(jax.numpy.bfloat16) for key in old if files[key] == file}
        safetensors.numpy.save_file(part, folder / file)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    found = tl.named_weights(pretrained.load(folder, shard_weights=True))
    assert {array.is_fully_replicated for array in found.values()} == {jax.device_count() == 1}
    for path, array in tl.named_weights(pretrained.load(TINY / "bert")).items():
        np.testing.assert_array_equal(found[path], array.astype("bfloat16").astype("float32"))


@pytest.mark.parametrize(
    ("name", "changes", "named"),
    [
        ("gpt2", {"model_type": "t5"}, "'t5'"),
        ("gpt2", {"architectures": ["GPT2DoubleHeadsModel"]}, "GPT2DoubleHeadsModel"),
        ("gpt2", {"scale_attn_by_inverse_layer_idx": True}, "scale_attn_by_inverse_layer_idx"),
        ("gpt2", {"scale_attn_weights": False}, "scale_attn_weights"),
        ("gpt2", {"activation_function": "mish"}, "activation_function to 'mish'"),
        ("gpt2", {"auto_map": {"AutoModel": "own.Model"}}, "auto_map"),
        ("gpt2", {"n_layer": 3}, r"no tensor transformer\.h\.2"),
        ("gpt2", {"n_layer": 1}, r"has a tensor transformer\.h\.1"),
        ("gpt2", {"vocab_size": 30}, r"wte.weight is float32\[29, 8\]"),
        ("llama", {"rope_scaling": {"type": "yarn", "factor": 2}}, "rope_scaling"),
        ("llama", {"quantization_config": {"bits": 4}}, "quantization_config"),
        ("llama", {"tie_word_embeddings": True}, "lm_head.weight"),
        ("gpt2", {"num_hidden_layers": 1}, r"has a tensor transformer\.h\.1"),
        ("gpt2", {"transformers_weights": "other.safetensors"}, "transformers_weights"),
        ("gpt2", {"configuration_files": ["config.4.0.json"]}, "configuration_files"),
        ("llama", {"per_layer_config": {"0": {"rms_norm_eps": 1}}}, "per_layer_config"),
        ("qwen2", WINDOW | {"layer_types": None, "max_window_layers": 1}, "use_sliding_window"),
        ("qwen2", WINDOW | {"layer_types": ["full_attention", "sliding_attention"]}, "layer_types"),
        ("bert", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("bert", {"is_decoder": True}, "is_decoder"),
        ("resnet", {"hidden_act": "gelu"}, "hidden_act"),
    ],
)
def test_what_would_change_the_numbers_is_refused_by_name(name, changes, named, tmp_path):
    with pytest.raises(ValueError, match=named):
        pretrained.load(copy_of(name, tmp_path / name, **changes))


@pytest.mark.parametrize(
    "changes",
    [
        WINDOW | {"max_window_layers": 0},  # layer_types overrules it
        WINDOW | {"layer_types": None, "max_window_layers": 2},
        WINDOW | {"layer_types": None, "max_window_layers": 0, "sliding_window": 64},
        {"a_key_that_transformers_does_not_know": 1},
    ],
)
def test_what_changes_no_number_is_not_refused(changes, tmp_path):
    model = pretrained.build(copy_of("qwen2", tmp_path / "qwen2", **changes))
    assert recipe_of(model)[:3] == recipe_of(pretrained.build(TINY / "qwen2"))[:3]


def test_the_tokenizer_decides_which_token_is_padding(tmp_path):
    folder, wanted = copy_of("bert", tmp_path / "bert", pad_token_id=2), expected("bert")
    assert 2 in wanted["inputs"] and pretrained.tokenizer(folder).pad_id == 0
    assert_close(outputs(pretrained.load(folder), wanted["inputs"]), wanted["hidden"])
    # The model needs only the padding of a tokenizer that we could not run.
    edit(folder / "tokenizer_config.json", tokenizer_class="BertJapaneseTokenizer")
    assert "PaddingMask(0)" in str(pretrained.build(folder))


def test_a_classifier_refuses_a_pair_without_its_segments(tmp_path):
    folder, pairs = copy_of("bert_classifier", tmp_path / "bert"), [("a", "b c"), ("d e f", "g")]
    tokenizer = pretrained.tokenizer(folder)
    with pytest.raises(ValueError, match="Use batch_pairs"):
        tokenizer.batch(pairs)
    tokens, segments = tokenizer.batch_pairs(pairs)
    assert segments.tolist() == [[0, 0, 0, 1, 1, 1, 0], [0, 0, 0, 0, 0, 1, 1]]
    default = pretrained.load(folder)
    for given in (tokens, (tokens, segments)):
        with pytest.raises(ValueError, match="takes_segments=True"):
            default(given)
    advised = pretrained.load(folder, takes_segments=True)
    assert_close(outputs(advised, (tokens, 0 * segments)), outputs(default, tokens))


def test_a_peft_adapter_is_refused_until_it_is_moved_away(tmp_path):
    folder = copy_of("gpt2", tmp_path / "gpt2")
    edit(folder / "adapter_config.json", peft_type="LORA")
    with pytest.raises(ValueError, match=r"PEFT adapter.*move adapter_config\.json away"):
        pretrained.load(folder)
    (folder / "adapter_config.json").rename(tmp_path / "adapter_config.json")
    assert str(pretrained.load(folder)) == str(pretrained.build(TINY / "gpt2"))


def test_a_head_that_differs_from_the_table_it_is_tied_to_is_refused(tmp_path):
    other = {"cls.predictions.decoder.weight": np.zeros((29, 8), np.float32)}
    folder = rewrite(copy_of("bert", tmp_path / "bert"), lambda tensors: tensors | other)
    with pytest.raises(ValueError, match=r"decoder\.weight differs"):
        pretrained.load(folder, head="masked")


def test_missing_and_damaged_files_are_explained(tmp_path):
    with pytest.raises(FileNotFoundError, match="is no folder"):
        pretrained.load(tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match=r"has no config\.json"):
        pretrained.load(tmp_path)
    weights = copy_of("gpt2", tmp_path / "gpt2") / "model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-9])
    with pytest.raises(ValueError, match="cut off or damaged"):
        pretrained.load(weights.parent)
    weights.rename(weights.with_name("pytorch_model.bin"))
    with pytest.raises(FileNotFoundError, match="pickle"):
        pretrained.load(weights.parent)
    with pytest.raises(ValueError, match="n_classes"):
        pretrained.load(TINY / "bert", head="sequence")


def test_a_large_model_is_built_from_its_config_without_weights():
    model = pretrained.build({"model_type": "llama", "num_hidden_layers": 1})
    weights, _ = model.weights_and_state_signature(shapes.ShapeDtype((1, 4), np.int32))
    block = 4 * 4096**2 + 3 * 4096 * 11008 + 2 * 4096
    assert sum(np.prod(w.shape) for w in jax.tree.leaves(weights)) == block + 64001 * 4096


def test_a_new_head_is_saved_with_its_labels_and_the_tokenizer(tmp_path):
    model = pretrained.load(copy_of("bert", tmp_path / "base"), n_classes=4)
    model = tl.replace(model, "head", tl.Dense(2))
    tokens = pretrained.tokenizer(tmp_path / "base").batch(["a b c", "ds"])
    with pytest.raises(ValueError, match="without weights"):
        pretrained.save(model, tmp_path / "saved")
    model.init(shapes.signature(tokens))
    pretrained.save(model, tmp_path / "saved", labels=["no", "yes"])
    assert pretrained.labels(tmp_path / "saved") == ["no", "yes"]
    assert pretrained.tokenizer(tmp_path / "saved").encode("ds") == [2, 8, 4, 3]
    assert_close(outputs(pretrained.load(tmp_path / "saved"), tokens), outputs(model, tokens))
    with pytest.raises(FileExistsError, match="force=True"):
        pretrained.save(model, tmp_path / "saved")
    with pytest.raises(ValueError, match="would overwrite the input"):
        pretrained.save(model, tmp_path / "base", force=True)


def test_a_model_of_our_own_is_saved_unless_transformers_would_compute_something_else(tmp_path):
    model = models.Llama(7, 8, 8, 1, 2, 1, rotary_stretch=2.0, qkv_bias=True, tie_embeddings=True)
    tokens = np.array([[1, 2, 3]])
    model.init(shapes.signature(tokens))
    pretrained.save(model, tmp_path / "own")
    assert '"qwen2"' in (tmp_path / "own/config.json").read_text()
    assert_close(outputs(pretrained.load(tmp_path / "own"), tokens), outputs(model, tokens))
    for other in (tl.Serial(model, tl.Tanh()), tl.replace(model, "final_norm", tl.Tanh())):
        with pytest.raises(ValueError, match="At Tanh this model differs"):
            pretrained.save(other, tmp_path / "other")
    assert not (tmp_path / "other").exists()


BLOCK = """\
block_0[
  Serial[
    Branch_out2[
      None
      attention[
        norm[LayerNorm]
        GroupedQueryAttention[
          Branch_out3[
            Serial[
              query[Dense_768]
              SplitIntoHeads
            ]
            Serial[
              key[Dense_768]
              SplitIntoHeads
            ]
            Serial[
              value[Dense_768]
              SplitIntoHeads
            ]
          ]
          DotProductCausalAttention_in3
          MergeHeads
          output[Dense_768]
        ]
        Dropout
      ]
    ]
    Add_in2
  ]
  Serial[
    Branch_out2[
      None
      feed_forward[
        norm[LayerNorm]
        DenseFeedForward[
          up[Dense_3072]
          Serial[
            FastGelu
          ]
          down[Dense_768]
        ]
        Dropout
      ]
    ]
    Add_in2
  ]
]"""
