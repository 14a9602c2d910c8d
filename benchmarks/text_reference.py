"""What transformers computes, for text_accuracy.py and the tests. It needs PyTorch.

python benchmarks/text_reference.py tiny tests/pretrained/tiny   # seeded random models
python -m benchmarks.text_reference tokens                     # their tokenizers and samples
python benchmarks/text_reference.py NAME_OR_FOLDER OUT.npz
"""

import json
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
import transformers as hf

TEXTS = [
    "The history of the printing press begins",
    "Naïve café owners in Zürich don't charge 3.50€!\n\n\tThey say: 你好, 🙂  twice.",
    "def f(x):\n    return x**2  # UPPER_case",
]
CHAT = [{"role": "user", "content": "Name three rivers."}]
N_GREEDY = 50

_GPT2 = {"vocab_size": 29, "n_embd": 8, "n_layer": 2, "n_head": 2, "n_positions": 64}
_SIZES = {"vocab_size": 29, "hidden_size": 8, "intermediate_size": 12, "num_hidden_layers": 2}
_SIZES |= {"num_attention_heads": 2, "max_position_embeddings": 64}
_NO_ENDS = {"bos_token_id": None, "eos_token_id": None}
_LLAMA = {**_SIZES, **_NO_ENDS, "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 6}
_LLAMA3 = {"rope_type": "llama3", "rope_theta": 50.0, "factor": 4.0, "low_freq_factor": 1.0}
_LLAMA3 |= {"high_freq_factor": 4.0, "original_max_position_embeddings": 32}
_RESNET = {"embedding_size": 4, "depths": [1, 2], "num_labels": 3}
TINY = {
    "gpt2": ("GPT2LMHeadModel", {**_GPT2, **_NO_ENDS}),
    "llama": ("LlamaForCausalLM", {**_LLAMA, "rope_parameters": _LLAMA3, "mlp_bias": True}),
    "qwen2": ("Qwen2ForCausalLM", {**_LLAMA, "tie_word_embeddings": True}),
    "bert": ("BertForMaskedLM", _SIZES),
    "bert_classifier": ("BertForSequenceClassification", {**_SIZES, "num_labels": 3}),
    "resnet": ("ResNetForImageClassification", {**_RESNET, "hidden_sizes": [8, 16]}),
    "resnet_basic": ("ResNetModel", {**_RESNET, "hidden_sizes": [4, 6], "layer_type": "basic"}),
}
_GREEDY = {"do_sample": False, "suppress_tokens": [0]}
SAMPLING = [
    ("generation_config.json", _GREEDY),
    ("generation_config.json", _GREEDY | {"repetition_penalty": 5.0}),
    ("generation_config.json", _GREEDY | {"no_repeat_ngram_size": 2}),
    ("generation_config.json", {"do_sample": True, "top_k": 1, "suppress_tokens": [*range(20)]}),
    ("config.json", _GREEDY | {"no_repeat_ngram_size": 1}),
]


def write_tiny(folder: Path) -> None:
    for name, (architecture, settings) in TINY.items():
        torch.manual_seed(0)
        kind = getattr(hf, architecture)
        model = kind(kind.config_class(**settings))
        # Biases of zero and scales of one would hide a mix-up.
        for key, tensor in model.state_dict().items():
            if tensor.is_floating_point():
                tensor.uniform_(0.5, 2) if "running_var" in key else tensor.normal_(0, 0.5)
        model.save_pretrained(folder / name)
        (folder / name / "generation_config.json").unlink(missing_ok=True)
        np.savez_compressed(folder / name / "expected.npz", **results(str(folder / name)))


def write_tokens() -> None:
    from tests.pretrained import tiny_tokenizers as tiny

    lines = []
    for name, files in tiny.CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            tokenizer = hf.AutoTokenizer.from_pretrained(tiny.write(Path(folder), files))
        ids, cut = tokenizer(tiny.TEXTS).input_ids, {"truncation": True, "max_length": tiny.LENGTH}
        pair = tokenizer(*tiny.PAIR, **cut)
        found = {
            "ids": ids,
            "texts": tokenizer.batch_decode(ids, skip_special_tokens=True),
            "cut": tokenizer(tiny.TEXTS[0], **cut).input_ids,
            "pair": [pair.input_ids, pair.get("token_type_ids", [0] * tiny.LENGTH)],
            "pad_id": tokenizer.pad_token_id or 0,
        }
        lines.append(f"{json.dumps(name)}: {json.dumps(found)}")
    tiny.EXPECTED.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def write_samples(folder: Path) -> None:
    from tests.pretrained.tiny_models import copy_of, edit

    cases, prompt = [], "abc d"
    for file, config in SAMPLING:
        with tempfile.TemporaryDirectory() as scratch:
            path = copy_of("gpt2", Path(scratch, "gpt2"))
            edit(path / file, **config)
            ids = hf.AutoTokenizer.from_pretrained(path)(prompt, return_tensors="pt")
            model = hf.AutoModelForCausalLM.from_pretrained(path)
        tokens = model.generate(**ids, max_new_tokens=12)[0, -12:].tolist()
        cases.append({"file": file, "config": config, "prompt": prompt, "tokens": tokens})
    (folder / "tiny_sampling.json").write_text("[\n" + ",\n".join(map(json.dumps, cases)) + "\n]\n")


def results(name: str) -> dict[str, np.ndarray]:
    config = hf.AutoConfig.from_pretrained(name)
    kind = getattr(hf, config.architectures[0])
    model, report = kind.from_pretrained(name, dtype=torch.float32, output_loading_info=True)
    assert not report["missing_keys"], report
    rng, found = np.random.default_rng(0), {}
    if config.model_type == "resnet":
        inputs = rng.normal(size=(2, 17, 20, 3)).astype(np.float32)
        if config.embedding_size > 4:
            found["photo"] = rng.integers(0, 256, (30, 41, 3), np.uint8).repeat(9, 0).repeat(9, 1)
            prepare = hf.ConvNextImageProcessorPil.from_pretrained(name)
            inputs = np.stack(prepare([found["photo"]]).pixel_values).transpose(0, 2, 3, 1)
        outputs = model(torch.tensor(inputs).permute(0, 3, 1, 2))
        last = outputs.logits if "logits" in outputs else outputs.pooler_output.flatten(1)
        return found | {"inputs": inputs, "outputs": last.numpy()}

    inputs = rng.integers(1, config.vocab_size, (2, 9))
    if config.vocab_size > 1000:
        tokenizer = hf.AutoTokenizer.from_pretrained(name)
        tokens = {text: tokenizer.encode(text) for text in TEXTS}
        chat = tokenizer.chat_template and tokenizer.apply_chat_template(
            CHAT, add_generation_prompt=True, return_dict=False
        )
        found["tokens"] = np.array(json.dumps({"texts": tokens, "chat": [CHAT, chat]}))
        inputs = np.array([tokens[TEXTS[1]][:7], tokens[TEXTS[0]][:7]])
        config.pad_token_id = tokenizer.pad_token_id  # which makes the mask
    if config.model_type == "bert":
        inputs[1, -3:] = config.pad_token_id
        ids = torch.tensor(inputs)
        outputs = model(ids, ids != config.pad_token_id, output_hidden_states=True)
        found["hidden"] = outputs.hidden_states[-1].numpy()
        found["segments"] = np.broadcast_to(np.arange(ids.shape[1]) > 3, ids.shape).astype(int)
        pair = model(ids, ids != config.pad_token_id, torch.tensor(found["segments"]))
        found["outputs_of_pairs"] = pair[0].numpy()
    else:
        ids = torch.tensor(inputs)
        outputs = model(ids)
        model.generation_config = hf.GenerationConfig(do_sample=False, max_new_tokens=N_GREEDY)
        model.config.eos_token_id = None
        found["greedy"] = model.generate(ids, attention_mask=ids >= 0)[:, -N_GREEDY:].numpy()
    return found | {"inputs": inputs, "outputs": outputs[0].numpy()}


if __name__ == "__main__":
    torch.set_grad_enabled(False)
    hf.logging.set_verbosity_error()
    hf.logging.disable_progress_bar()
    if sys.argv[1] == "tiny":
        write_tiny(Path(sys.argv[2]))
    elif sys.argv[1] == "tokens":
        write_tokens()
        write_samples(Path("tests/pretrained"))
    else:
        np.savez(sys.argv[2], **results(sys.argv[1]))
