"""Seeded random models with transformers' outputs, which benchmarks/text_reference.py wrote."""

import json
import shutil
from pathlib import Path

import huggingface_hub
import jax
import numpy as np
import safetensors.numpy

TINY = Path(__file__).with_name("tiny")
LETTERS = "abcdefghijklmnopqrstuvwx"
TEMPLATE = (
    "{% for m in messages %}{{ m.role[0] }} {{ m.content }}{{ eos_token }}{% endfor %}"
    "{% if add_generation_prompt %}a{% endif %}"
)


def expected(name):
    return dict(np.load(TINY / name / "expected.npz"))


def outputs(model, inputs):
    run = jax.jit(lambda *arrays: model.pure_fn(*arrays, model.rng, mode="eval")[0])
    return np.asarray(run(inputs, model.weights, model.state))


def edit(path, **changes):
    old = json.loads(path.read_text()) if path.exists() else {}
    path.write_text(json.dumps(old | changes))


def copy_of(name, folder, **changes):
    """The model with a vocabulary of 29 tokens, and with these changes to its config."""
    shutil.copytree(TINY / name, folder)
    edit(folder / "config.json", **changes)
    if name.startswith("bert"):
        pieces = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "##s", *LETTERS]
        (folder / "vocab.txt").write_text("\n".join(pieces) + "\n")
    elif not name.startswith("resnet"):
        pieces = ["<|endoftext|>", "Ġ", "Ċ", "ab", "Ġa", *LETTERS]
        (folder / "vocab.json").write_text(json.dumps({p: i for i, p in enumerate(pieces)}))
        (folder / "merges.txt").write_text("#version: 0.2\na b\nĠ a\n", encoding="utf-8")
        (folder / "tokenizer_config.json").write_text('{"eos_token": "<|endoftext|>"}')
    return folder


class Hub:
    """Stands in for the hub, which has one model with these commits."""

    def __init__(self, folder, monkeypatch):
        self.folder, self.main, self.failures = folder, "first", []
        copy_of("gpt2", folder / "first")
        copy_of("gpt2", folder / "second", layer_norm_epsilon=1.0)
        monkeypatch.setattr(huggingface_hub, "snapshot_download", self.snapshot_download)

    def snapshot_download(self, name, revision, **options):
        if self.failures:
            raise self.failures.pop()
        return self.folder / (revision or self.main)


def stand_in_for_the_hub(folder):
    """The text that the docs read, and small models in folders named like those they download."""
    letters = [chr(n) for n in (*range(33, 127), 266, 288)]  # with a newline and a space
    for name in ("distilbert/distilgpt2", "HuggingFaceTB/SmolLM2-135M-Instruct"):
        path = _with_sizes("gpt2", folder / name, vocab_size=97, n_positions=512)
        pieces = ["<|endoftext|>", *letters]
        (path / "vocab.json").write_text(json.dumps({p: i for i, p in enumerate(pieces)}))
        (path / "merges.txt").write_text("")
    (path / "chat_template.jinja").write_text(TEMPLATE)
    _with_sizes("bert", folder / "sentence-transformers/all-MiniLM-L6-v2")
    (folder / "notes.txt").write_text("We took the old road over the hill.\n" * 20)
    (folder / "reviews.csv").write_text("review,mood\n" + "a b c,good\nd e f,bad\n" * 20)


def _with_sizes(name, folder, **sizes):
    tensors = safetensors.numpy.load_file(TINY / name / "model.safetensors")
    for key, size in zip(("wte", "wpe"), sizes.values(), strict=False):
        key = f"transformer.{key}.weight"
        tensors[key] = np.resize(tensors[key], (size, 8))
    safetensors.numpy.save_file(tensors, copy_of(name, folder, **sizes) / "model.safetensors")
    return folder
