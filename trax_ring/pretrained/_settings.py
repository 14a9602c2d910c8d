"""The keys in a model's files that transformers acts on and we do not, and what a run pins.

Each key that transformers acts on is either followed, by a family, a tokenizer class or the
sampler, or it is listed here with the values that change nothing, and any other is refused.
transformers passes over the keys that it does not know, so we do too.
"""

import json
import zlib
from collections.abc import Mapping
from typing import Any

from trax_ring.data.vocabularies import read_text
from trax_ring.pretrained._source import TOKENIZER_CONFIG, TOKENIZER_FILES, Source

Settings = Mapping[str, Any]

FIXED_IN_CONFIGS = {
    "add_cross_attention": False,
    "auto_map": None,
    "configuration_files": None,
    "per_layer_config": None,
    "pruned_heads": None,
    "quantization_config": None,
    "transformers_weights": "model.safetensors",
}
FIXED_IN_TOKENIZERS = {
    "auto_map": None,
    "clean_up_tokenization_spaces_for_bpe_even_though_it_will_corrupt_output": False,
    "fast_tokenizer_files": None,
    "fix_mistral_regex": False,
    "gguf_file": None,
    "init_inputs": None,
    "sanitize_control_tokens": False,
    "split_special_tokens": False,
}
# The sampler follows the first eight and refuses the others. A call sets the length itself.
_NEUTRAL_IN_GENERATION = {
    "do_sample": True,
    "temperature": 1,
    "top_k": 0,
    "top_p": 1,
    "min_p": 0,
    "repetition_penalty": 1,
    "no_repeat_ngram_size": 0,
    "suppress_tokens": None,
    "bad_words_ids": None,
    "begin_suppress_tokens": None,
    "constraints": None,
    "dola_layers": None,
    "encoder_no_repeat_ngram_size": 0,
    "encoder_repetition_penalty": 1,
    "epsilon_cutoff": 0,
    "eta_cutoff": 0,
    "exponential_decay_length_penalty": None,
    "force_words_ids": None,
    "forced_bos_token_id": None,
    "forced_eos_token_id": None,
    "guidance_scale": 1,
    "max_time": None,
    "min_length": 0,
    "min_new_tokens": 0,
    "num_beams": 1,
    "num_return_sequences": 1,
    "penalty_alpha": 0,
    "sequence_bias": None,
    "stop_strings": None,
    "token_healing": False,
    "top_h": None,
    "typical_p": 1,
    "watermarking_config": None,
}
_NOT_ABOUT_IDS = ("chat_template", "model_max_length", "name_or_path", "padding_side")


def check(file: str, settings: Settings, fixed: Settings) -> None:
    """Refuses a key that has another value than the one that we implement."""
    for key, value in _departures(settings, fixed).items():
        raise unimplemented(key, value, file)


def unimplemented(key: str, value: object, file: str = "config.json") -> ValueError:
    """The refusal of a setting."""
    return ValueError(
        f"The model's {file} sets {key} to {value!r}, which trax_ring does not implement. Without "
        "it the outputs would be wrong, so choose a model that does not use it."
    )


def sampling_in(generation_config: Settings) -> dict[str, Any]:
    """The keys that make transformers do anything else than sample the model's distribution."""
    return _departures(generation_config, _NEUTRAL_IN_GENERATION)


def tokenizer_facts(source: Source) -> dict[str, str]:
    """A checksum of each file that decides the ids of a text. Nothing if there is no such file."""

    def checksum(file: str) -> str:
        if not source.has(file):
            return "missing"
        if file == TOKENIZER_CONFIG:
            kept = {k: v for k, v in source.json(file).items() if k not in _NOT_ABOUT_IDS}
            contents = json.dumps(kept, sort_keys=True).encode()
        elif file.endswith(".model"):
            contents = (source.folder / file).read_bytes()
        else:
            contents = read_text(source.folder / file).encode()
        return f"a file with the checksum {zlib.crc32(contents):08x}"

    has_any = any(map(source.has, TOKENIZER_FILES))
    return {file: checksum(file) for file in TOKENIZER_FILES if has_any}


def _departures(settings: Settings, usual: Settings) -> dict[str, Any]:
    return {
        key: settings[key] for key in usual if settings.get(key) not in (None, {}, [], usual[key])
    }
