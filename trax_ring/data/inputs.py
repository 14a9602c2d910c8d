"""Every stage and `Inputs`, under the module name that Trax gives them."""

from trax_ring.data._batching import (
    Batch,
    BucketByLength,
    UnBatch,
    batch,
    bucket_by_length,
    pad_to_max_dims,
)
from trax_ring.data._datasets import digits_inputs, random_inputs, sequence_copy_inputs
from trax_ring.data._examples import (
    AddLossWeights,
    AppendValue,
    CastTo,
    ConcatenateToLMInput,
    Dup,
    FilterByLength,
    FilterEmptyExamples,
    PadToLength,
    TruncateToLength,
    add_loss_weights,
)
from trax_ring.data._inputs import (
    Inputs,
    batcher,
    make_additional_stream,
    make_inputs,
    make_parallel_stream,
)
from trax_ring.data._streams import CountAndSkip, Log, Parallel, Prefetch, Serial, Shuffle, shuffle

__all__ = [
    "AddLossWeights",
    "AppendValue",
    "Batch",
    "BucketByLength",
    "CastTo",
    "ConcatenateToLMInput",
    "CountAndSkip",
    "Dup",
    "FilterByLength",
    "FilterEmptyExamples",
    "Inputs",
    "Log",
    "PadToLength",
    "Parallel",
    "Prefetch",
    "Serial",
    "Shuffle",
    "TruncateToLength",
    "UnBatch",
    "add_loss_weights",
    "batch",
    "batcher",
    "bucket_by_length",
    "digits_inputs",
    "make_additional_stream",
    "make_inputs",
    "make_parallel_stream",
    "pad_to_max_dims",
    "random_inputs",
    "sequence_copy_inputs",
    "shuffle",
]
