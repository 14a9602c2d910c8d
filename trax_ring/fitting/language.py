"""`fit` and `evaluate` for text files: adapters for a pretrained language model."""

import math
from pathlib import Path
from typing import Any

import jax
import numpy as np

from trax_ring import data, pretrained
from trax_ring import layers as tl
from trax_ring.core.trees import walk
from trax_ring.fitting import choices
from trax_ring.fitting.scores import Scores
from trax_ring.layers.caches import context_of
from trax_ring.storage.files import PathLike
from trax_ring.supervised import checkpoints
from trax_ring.support.progress import progress_bar
from trax_ring.support.types import Array, Fields, Tree

_LENGTH, _BATCH_SIZE = 128, 4
_MOST_EPOCHS, _ENOUGH_STEPS = 3, 60
_KEY = np.zeros(2, np.uint32)


def inputs_and_gin_file(
    name: str, arguments: dict[str, Any], epochs: int | None
) -> tuple[data.TextInputs, str]:
    """`data.from_text(**arguments)`, and the gin file that trains the model `name` on it."""
    model = pretrained.build(name)
    if not any(isinstance(part, tl.DotProductCausalAttention) for part in walk(model)):
        raise ValueError(
            f"{name} does not predict the next token, so it cannot learn from plain text. Choose "
            "a model such as distilbert/distilgpt2, or give a table and its --target."
        )
    if not arguments.setdefault("held_out", 0.1):
        raise ValueError("fit scores its model on a held-out part. Make held_out more than 0.")
    arguments = {"length": min(_LENGTH, context_of(model)), "batch_size": _BATCH_SIZE} | arguments
    if arguments["length"] > context_of(model):
        raise ValueError(f"{name} has a context of {context_of(model)} tokens. Lower the length.")
    inputs = data.from_text(tokenizer=pretrained.tokenizer(name), **arguments)
    epochs = epochs or min(_MOST_EPOCHS, -(-_ENOUGH_STEPS // inputs.steps_per_epoch))
    return inputs, choices.gin_file_for_text(name, arguments, epochs, inputs.steps_per_epoch)


def evaluate(run: PathLike, paths: PathLike, encoding: str | None) -> Scores:
    """The scores of a run's language model on all of some text files."""
    length = checkpoints.read(run)["input_shapes"][0][1]
    tokenizer = pretrained.tokenizer(run)
    inputs = data.from_text(paths, tokenizer, length, _BATCH_SIZE, held_out=0, encoding=encoding)
    return scores_of(run, inputs)


def scores_of(run: PathLike, inputs: data.TextInputs) -> Scores:
    """The scores on the held-out part, with those of the pretrained model as the baseline."""
    own, n_tokens = _scores(pretrained.load(run), inputs)
    baseline, _ = _scores(pretrained.base_of_run(checkpoints.read(run)), inputs)
    return Scores(own, baseline, n_tokens, unit="tokens")


def is_language_run(run: PathLike) -> bool:
    """Whether a run has fine-tuned a pretrained model on `data.from_text`."""
    contents = checkpoints.read(run)
    return "base" in contents and "text" in contents.get("definition", ())


def is_text(source: Path) -> bool:
    """Whether a path is a folder, or a file that no table's name ends like."""
    return source.suffix.lower() not in (".csv", ".tsv", ".xlsx", ".xls", ".ods", ".parquet")


def _scores(model: tl.Layer, inputs: data.TextInputs) -> tuple[dict[str, float], int]:
    @jax.jit
    def totals(weights: Tree, batch: Fields) -> Array:
        logits, _ = model.pure_fn(batch[0], weights, model.state, _KEY, mode="eval")
        metrics = tl.WeightedCategoryCrossEntropy(), tl.WeightedCategoryAccuracy()
        return batch[2].sum() * jax.numpy.stack([1, *(m((logits, *batch[1:])) for m in metrics)])

    n_batches, batches = inputs.n_batches(inputs.held_out), inputs.eval_stream(1)
    sums = [totals(model.weights, b) for b in progress_bar("Scoring", batches, total=n_batches)]
    count, cross_entropy, hits = map(float, np.array(sums, np.float64).sum(0))
    return {"perplexity": math.exp(cross_entropy / count), "accuracy": hits / count}, round(count)
