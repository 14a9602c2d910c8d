"""The model and the training that `fit` chooses for some data, as a gin file."""

import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from trax_ring.data.coding import TableFeatures, TextFeatures
from trax_ring.data.prepared import Prepared
from trax_ring.data.targets import ClassWeights

Bindings = dict[str, Any]

_ADAPTERS_RATE = 0.001
_MODEL = "The model"


class Reference(str):
    """gin's `@Name`, which is written without quotes."""

    def __repr__(self) -> str:
        return f"@{self}"


def settings_in(gin_file: str) -> str:
    """The part of a gin file that is not about the data, and so names none of the user's files."""
    return gin_file[gin_file.index(f"\n# {_MODEL}\n") :]


def batch_size(prepared: Prepared) -> int:
    """Small for few rows, so that an epoch has some steps; large for many, for speed."""
    if isinstance(prepared.coding.features, TextFeatures):
        return 16
    if not isinstance(prepared.coding.features, TableFeatures):
        return min(64, max(8, len(prepared.training) // 8))
    return min(512, max(16, 2 ** round(math.log2(len(prepared.training) ** 0.5) + 1)))


def gin_file(
    prepared: Prepared,
    reader: str,
    arguments: Mapping[str, Any],
    epochs: int | None,
    class_weights: ClassWeights | None,
    pretrained: str | None,
) -> str:
    """A configuration that trains on `reader(**arguments)`, which gives `prepared`."""
    n_rows, features = len(prepared.training), prepared.coding.features
    n_outputs = prepared.coding.target.n_outputs
    data = {"train.inputs": Reference(reader), **_of(reader, arguments)}
    if pretrained:
        rate, model = _ADAPTERS_RATE, _adapted(pretrained, n_classes=n_outputs, head="sequence")
        data |= _tokenizer(reader, pretrained)
        epochs = epochs or min(10, max(2, 4000 // n_rows))
    elif isinstance(features, TableFeatures):
        width, dropout = (128, 0.4) if n_rows < 1000 else (256, 0.25 if n_rows < 10_000 else 0.1)
        sizes = {"layer_widths": (width, width), "category_sizes": features.category_sizes}
        rate, model = 0.003, _model("TableMLP", **sizes, dropout=dropout, n_outputs=n_outputs)
        epochs = epochs or min(100 if n_rows < 100 else 50, max(4, 3_000_000 // n_rows))
    else:
        rate, model = 0.004, _model("SmallResNet", n_outputs=n_outputs)
        n_pixels = max(features.raw_shape[0] * features.raw_shape[1], 28**2)
        epochs = epochs or min(40, max(3, 100_000_000 // (n_rows * n_pixels)))
    steps = epochs * -(-n_rows // arguments["batch_size"])
    training = {
        "train.epochs": epochs,
        "train.class_weights": class_weights,
        "Adam.weight_decay_rate": float(f"{min(0.3 / steps, 1e-3):.1g}"),
        "train.callbacks": [Reference("EarlyStopping")],
        "EarlyStopping.patience": 3 if pretrained else 20,
    }
    return _written(data, model, training, arguments["seed"], rate, steps)


def gin_file_for_text(
    pretrained: str, arguments: Mapping[str, Any], epochs: int, steps_per_epoch: int
) -> str:
    """A configuration that adapts a language model to `from_text(**arguments)`."""
    data = {"train.inputs": Reference("from_text"), **_of("from_text", arguments)}
    data |= _tokenizer("from_text", pretrained)
    steps = epochs * steps_per_epoch
    # No early stopping, which would let the held-out part choose the weights.
    training = {"train.epochs": epochs, "train.eval_steps": 4}
    training["train.checkpoint_frequency"] = min(steps_per_epoch, 50)
    return _written(data, _adapted(pretrained), training, arguments["seed"], _ADAPTERS_RATE, steps)


def _written(
    data: Bindings, model: Bindings, training: Mapping[str, Any], seed: int, rate: float, steps: int
) -> str:
    usual = {"train.random_seed": seed, "train.n_devices": 1, "train.optimizer": Reference("Adam")}
    sections = {
        "The data": data,
        _MODEL: model,
        "The training": {**usual, **training},
        "The learning rate, which falls to zero over `steps_per_cycle` steps": {
            "train.lr_schedule_fn": Reference("multifactor"),
            "multifactor.factors": "constant * linear_warmup * cosine_decay",
            "multifactor.constant": rate,
            "multifactor.warmup_steps": steps // 50,
            "multifactor.steps_per_cycle": steps - steps // 50,
        },
    }
    lines = ["# Edit a copy, and run: trax-ring train --config_file COPY.gin --output_dir NEW"]
    for title, bindings in sections.items():
        lines += ["", f"# {title}"]
        lines += [_line(key, value) for key, value in bindings.items() if value is not None]
    return "\n".join([*lines, ""])


def _model(name: str, **arguments: Any) -> Bindings:
    return {"train.model": Reference(name), **_of(name, arguments)}


def _adapted(name: str, **options: Any) -> Bindings:
    adapters = {"model": Reference("pretrained.load()"), "pattern": "block_*", "rank": 8}
    loading = _of("pretrained.load", {"name": name, **options})
    return {"train.model": Reference("lora()"), **_of("lora", adapters), **loading}


def _tokenizer(reader: str, name: str) -> Bindings:
    reference = Reference("pretrained.tokenizer")
    return {f"{reader}.tokenizer": reference, "pretrained.tokenizer.name": name}


def _of(owner: str, arguments: Mapping[str, Any]) -> Bindings:
    return {f"{owner}.{name}": value for name, value in arguments.items()}


def _line(key: str, value: Any) -> str:
    if isinstance(value, pd.DataFrame):
        return f"# {key} was a DataFrame. Save it as a file, and name that here."
    if isinstance(value, os.PathLike):
        value = str(Path(value).resolve())
    return f"{key} = {value!a}"
