"""The files with which transformers prepares a saved model's input as its training did."""

import contextlib
import dataclasses
import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from trax_ring.core.bases import Training
from trax_ring.data.vocabularies import JsonTokenizer
from trax_ring.pretrained._images import BILINEAR
from trax_ring.pretrained._source import (
    COMPANIONS,
    IMAGE_FILES,
    TOKENIZER_CONFIG,
    TOKENIZER_FILES,
    Source,
)
from trax_ring.pretrained._tokenizer import token_ids, tokenizer_of
from trax_ring.pretrained._vocabulary import Vocabulary

Files = dict[str, bytes]
Features = Mapping[str, Any]


def files_for(source: Source | None, config: Mapping[str, Any], training: Training | None) -> Files:
    """The base model's files, with the tokenizer or image settings that training used, if any."""
    files: Files = {}
    if source:
        files = {name: (source.folder / name).read_bytes() for name in source.files(COMPANIONS)}
    features = training.coding["features"] if training and training.coding else {}
    if source and config["model_type"] == "bert":
        _check_padding(source, config["pad_token_id"])
    if "tokenizer" in features:
        if source and _is_tokenizer_of(source, features):
            settings = source.json(TOKENIZER_CONFIG)
        else:
            files = {name: file for name, file in files.items() if name not in TOKENIZER_FILES}
            files["tokenizer.json"], settings = features["tokenizer"].encode(), _settings(features)
        files[TOKENIZER_CONFIG] = json_file(settings | {"model_max_length": features["length"]})
    elif features and config["model_type"] == "resnet":
        files = {name: file for name, file in files.items() if name not in IMAGE_FILES}
        files["preprocessor_config.json"] = json_file(_image_processor(features))
    return files


def json_file(contents: Mapping[str, Any]) -> bytes:
    """The bytes of a JSON file that people can read."""
    return (json.dumps(contents, indent=2) + "\n").encode()


def _check_padding(source: Source, pad_id: int) -> None:
    as_it_is = Vocabulary(dataclasses.replace(source, run=None))
    if token_ids(as_it_is).get("pad_id", pad_id) != pad_id:
        raise _other_padding(pad_id)


def _other_padding(pad_id: int) -> ValueError:
    return ValueError(
        f"The model takes the token {pad_id} for padding, which transformers would not mask. Load "
        "its base again, and train that in a new folder."
    )


def _is_tokenizer_of(source: Source, features: Features) -> bool:
    with contextlib.suppress(ValueError, FileNotFoundError):  # The base may have none that we read.
        own = tokenizer_of(source)
        is_same = isinstance(own, JsonTokenizer) and own.json == features["tokenizer"]
        return is_same and not source.predates_facts
    return False


def _settings(features: Features) -> dict[str, Any]:
    """A `tokenizer_config.json` that leaves everything to the run's own `tokenizer.json`."""
    tokenizer = JsonTokenizer(json.loads(features["tokenizer"]))
    pad = tokenizer.decode([features["pad_id"]], special=True)
    if any(features["pad_id"] in marks for marks in tokenizer.around()):
        raise _other_padding(features["pad_id"])
    inputs = ["input_ids", "token_type_ids", "attention_mask"]
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "pad_token": pad,
        "model_input_names": inputs,
    }


def _image_processor(features: Features) -> dict[str, Any]:
    """`from_images` squeezes an image into its shape, as ViT's processor does. Arrays are as is."""
    height, width, _ = features["raw_shape"]
    gain = np.array(features["gain"], float)
    return {
        "image_processor_type": "ViTImageProcessor",
        **dict.fromkeys(("do_resize", "do_rescale"), features["kind"] == "ImageFeatures"),
        "size": {"height": height, "width": width},
        "resample": BILINEAR,
        "do_normalize": bool(features["center"]),
        "image_mean": list(features["center"]),
        "image_std": (1 / gain.clip(1e-30)).tolist(),  # A channel that never varied has no gain.
    }
