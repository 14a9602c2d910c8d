"""Compares pretrained models, and ones that we fine-tuned and saved, with transformers.

python benchmarks/text_accuracy.py PYTHON_WITH_TRANSFORMERS [NAME_OR_FOLDER...]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

from trax_ring import data, optimizers, pretrained, text
from trax_ring import layers as tl
from trax_ring.supervised import trainer_lib

HERE = Path(__file__).parent
MODELS = [
    "distilbert/distilgpt2",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    str(HERE.parent / "tests/pretrained/tiny/qwen2"),
    "google-bert/bert-base-uncased",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
    "dslim/bert-base-NER",
    "cross-encoder/ms-marco-MiniLM-L6-v2",
    "microsoft/resnet-50",
]


def compare(python: str, name: str, model: tl.Layer, scratch: Path) -> dict[str, np.ndarray]:
    command = [python, HERE / "text_reference.py", name, scratch / "expected.npz"]
    subprocess.run(command, check=True)
    expected = dict(np.load(scratch / "expected.npz"))
    inputs, facts = expected["inputs"], []
    if "tokens" in expected:
        tokenizer, tokens = pretrained.tokenizer(name), json.loads(str(expected["tokens"]))
        same = all(tokenizer.encode(words) == ids for words, ids in tokens["texts"].items())
        messages, ids = tokens["chat"]
        same &= not ids or tokenizer.encode(tokenizer.chat(messages), special=False) == ids
        facts.append(f"tokens equal: {same}")
    if "photo" in expected:
        inputs = pretrained.prepare_images(name, [expected["photo"]])
    outputs = jax.jit(lambda *arrays: model.pure_fn(*arrays, model.rng, mode="eval")[0])(
        inputs, model.weights, model.state
    )
    is_hidden = outputs.shape != expected["outputs"].shape
    error = np.abs(outputs - expected["hidden" if is_hidden else "outputs"]).max()
    facts.append(f"largest difference {error:.1e}")
    if "greedy" in expected:
        ours = text.generate_tokens(model, inputs, expected["greedy"].shape[1], temperature=0)
        facts.append(
            f"greedy tokens equal: {(ours == expected['greedy']).sum()} of {np.size(ours)}"
        )
    print("   ", ", ".join(facts), flush=True)
    return expected


def fine_tuned(name: str, expected: dict[str, np.ndarray], scratch: Path) -> tl.Layer:
    inputs = expected["inputs"]
    if "greedy" in expected:
        model, batch = pretrained.load(name), (inputs[:, :-1], inputs[:, 1:])
    else:
        model, batch = (
            pretrained.load(name, n_classes=3, head=None if inputs.ndim == 4 else "sequence"),
            (inputs, np.arange(len(inputs))),
        )
    if inputs.ndim == 2:
        model = tl.lora(model, "*/attention", rank=4)
    trainer_lib.train(
        tempfile.mkdtemp(dir=scratch),
        model,
        inputs=data.Inputs(lambda _: [batch]),
        optimizer=optimizers.Adam(1e-3),
        steps=3,
        loggers=[],
    )
    return model


def main(python: str, *names: str) -> None:
    for name in names or MODELS:
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            print(name)
            expected = compare(python, name, pretrained.load(name), scratch)
            model = fine_tuned(name, expected, scratch)
            pretrained.save(model, scratch / "saved")
            print("  fine-tuned and saved")
            compare(python, str(scratch / "saved"), model, scratch)


if __name__ == "__main__":
    main(*sys.argv[1:])
