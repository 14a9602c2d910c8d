"""One model in a folder: which files are removed when another model is saved there."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from trax_ring.data.vocabularies import read_json
from trax_ring.pretrained._source import (
    ADAPTER,
    CHAT_FILES,
    COMPANIONS,
    CONFIG,
    INDEX,
    TOKENIZER_FILES,
    Source,
)

# transformers, PEFT or sentence-transformers would take each of these for a part of the new model.
_OF_A_MODEL = (
    *COMPANIONS,
    *(INDEX, "model-*-of-*.safetensors"),
    *("pytorch_model.bin", "pytorch_model.bin.index.json", "pytorch_model-*-of-*.bin"),
    *("tf_model.h5", "flax_model.msgpack"),
    *(ADAPTER, "adapter_model.safetensors", "adapter_model.bin"),
    *("spiece.model", "sentencepiece.bpe.model", "tekken.json", "tiktoken.model"),
    *("modules.json", "sentence_bert_config.json", "config_sentence_transformers.json"),
)


def leftovers(
    folder: Path, written: Collection[str], config: Mapping[str, Any], takes_tokens: bool
) -> set[Path]:
    """The files of an earlier model in `folder` that no written one replaces.

    A model that comes without a tokenizer keeps the one that the user has put beside it.
    """
    there = Source(str(folder), None, folder)
    found = set(there.files(_OF_A_MODEL)) - set(written)
    if takes_tokens and not set(written) & set(TOKENIZER_FILES):
        kept = set(there.files([*TOKENIZER_FILES, *CHAT_FILES]))
        if kept and there.has(CONFIG) and read_json(folder / CONFIG) != config:
            raise FileExistsError(
                f"{folder} holds another model's {', '.join(sorted(kept))}, and this model has no "
                "tokenizer to put in their place. Move them away, or choose another folder."
            )
        found -= kept
    return {folder / file for file in found}
