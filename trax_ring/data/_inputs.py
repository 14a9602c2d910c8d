"""`Inputs`, the streams of one training run, and ways to build it from gin."""

import functools
import inspect
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import gin
import numpy as np

from trax_ring.core.layer import Layer
from trax_ring.data._batching import batch, bucket_by_length
from trax_ring.data._examples import add_loss_weights, fields_of, length
from trax_ring.data._streams import Parallel, Serial, Stream, shuffle
from trax_ring.data.coding import Coding
from trax_ring.data.source import Source
from trax_ring.data.streamed import StreamSource
from trax_ring.support.checks import check_counts, check_unset
from trax_ring.support.config import configurable

StreamFn = Callable[[int], Iterable[Any]]
Buckets = tuple[Sequence[int], Sequence[int]]


class Sources(NamedTuple):
    """What a run trains on, and what it evaluates on as 'train' and as 'eval'."""

    training: Source
    training_sample: Source
    held_out: Source | None


class Inputs:
    """The streams of batches for one run, each opened by a call `stream(n_devices)`.

    A batch is a tuple of arrays with equally many rows. An evaluation stream of a finite set should
    be one pass over it. A `Source` may stand for any of the streams.

    Args:
      train_stream: The batches to train on.
      eval_stream: Held-out batches. Without them, only the training data is evaluated.
      train_eval_stream: Training batches to evaluate on; by default `train_stream`.

    Attributes:
      coding: The preprocessing that made the batches from raw data. It is stored with the model.
    """

    coding: Coding | None = None

    def __init__(
        self,
        train_stream: StreamFn | Source,
        eval_stream: StreamFn | Source | None = None,
        train_eval_stream: StreamFn | Source | None = None,
    ) -> None:
        self._train_stream, self._eval_stream = train_stream, eval_stream
        self._train_eval_stream = train_stream if train_eval_stream is None else train_eval_stream
        for stream in (self._train_stream, self._eval_stream, self._train_eval_stream):
            if not (stream is None or isinstance(stream, Source) or _takes_one_argument(stream)):
                raise ValueError(
                    "Inputs takes functions that open a stream, given the number of devices. "
                    "Write Inputs(lambda n_devices: make_batches()), or return a list from it."
                )

    def sources(self, n_devices: int, per_process: bool = False) -> Sources:
        """New sources of these batches. With `per_process`, a stream gives one process's share."""

        def source(name: str, number: int, training: StreamSource | None = None) -> Source:
            if isinstance(given := getattr(self, f"_{name}_stream", None), Source):
                return given
            opener = functools.partial(getattr(self, f"{name}_stream"), n_devices)
            return StreamSource(opener, number, per_process, training)

        training = source("train", 0)
        streamed = training if isinstance(training, StreamSource) else None
        is_overridden = type(self).eval_stream is not Inputs.eval_stream
        held_out = source("eval", 2, streamed) if is_overridden or self._eval_stream else None
        return Sources(training, source("train_eval", 1, streamed), held_out)

    def suited_to(self, model: Layer) -> "Inputs":
        """These inputs as `model` needs them. The trainer calls this."""
        return self

    def usual_metrics(self, of_loss: dict[str, Layer]) -> dict[str, Layer]:
        """The metrics that suit this data, given those that usually go with the loss."""
        return of_loss

    def facts(self) -> dict[str, str]:
        """What a run must find unchanged in order to resume on this data."""
        if isinstance(source := getattr(self, "_train_stream", None), Source) and source.length:
            return {"number of batches in an epoch": str(source.length)}
        return {}

    def summary(self) -> str:
        """How the data was understood, which a run says at its start."""
        return ""

    @functools.cached_property
    def _example(self) -> tuple[Any, ...]:
        # Only when a shape is asked for, since a stream that is already running loses this batch.
        example = next(self.train_stream(1), None)
        if example is None:
            raise ValueError("train_stream gives no batch.")
        return fields_of(example)

    def train_stream(self, n_devices: int) -> Stream:
        """The batches to train on."""
        return _opened(self._train_stream, n_devices)

    def eval_stream(self, n_devices: int) -> Stream:
        """The held-out batches; without any, the training ones."""
        return _opened(self._eval_stream or self._train_stream, n_devices)

    def train_eval_stream(self, n_devices: int) -> Stream:
        """The training batches to evaluate on."""
        return _opened(self._train_eval_stream, n_devices)

    @property
    def input_shape(self) -> tuple[int, ...]:
        """The shape of the first field, without the batch axis."""
        return np.shape(self._example[0])[1:]

    @property
    def input_dtype(self) -> np.dtype:
        """The dtype of the first field."""
        return np.asarray(self._example[0]).dtype

    @property
    def target_shape(self) -> tuple[int, ...]:
        """The shape of the last field (the weights, if there are any), without the batch axis."""
        return np.shape(self._example[-1])[1:]

    @property
    def target_dtype(self) -> np.dtype:
        """The dtype of the last field."""
        return np.asarray(self._example[-1]).dtype

    @property
    def example_shape_dtype(self) -> tuple[list[tuple[int, ...]], list[np.dtype]]:
        """The shapes of all fields, with the batch axis, and their dtypes."""
        fields = [np.asarray(field) for field in self._example]
        return [field.shape for field in fields], [field.dtype for field in fields]


@configurable
def make_inputs(train_stream: Any = gin.REQUIRED, eval_stream: Any = None) -> Inputs:
    """`Inputs` from pipelines of batches: lists of stages, a `Serial`, or running streams.

    What is read of a running `eval_stream` is kept in memory, so that each evaluation sees it.
    """

    def opener(pipeline: Any) -> StreamFn:
        is_stages = callable(pipeline) or isinstance(pipeline, list | tuple)
        return lambda _: Serial(pipeline)() if is_stages else pipeline

    return Inputs(opener(train_stream), None if eval_stream is None else opener(eval_stream))


@configurable
def make_additional_stream(stream: Any = gin.REQUIRED) -> Stream:
    """Starts a list of stages, for gin configurations that want a running stream."""
    return Serial(stream)()


@configurable
def make_parallel_stream(streams: Any = gin.REQUIRED, counters: Any = None) -> Stream:
    """Starts several lists of stages and mixes them as `Parallel` does."""
    return Parallel([Serial(stages) for stages in streams], counters)()


@configurable
def batcher(
    data_streams: Any = gin.REQUIRED,
    variable_shapes: bool = True,
    batch_size_per_device: int = 32,
    batch_size: int | None = None,
    eval_batch_size: int = 32,
    bucket_length: int = 32,
    buckets: Buckets | None = None,
    buckets_include_inputs_in_length: bool = False,
    batch_shuffle_size: int | None = None,
    max_eval_length: int | None = None,
    id_to_mask: int | None = None,
    strict_pad_on_len: bool = False,
) -> Inputs:
    """`Inputs` from streams of single `(input, target)` examples, batched and given loss weights.

    Padding has weight zero. An argument that the others leave without effect is refused.

    Args:
      data_streams: Two functions without arguments, which open the training and the held-out
        examples; or a function that returns those two.
      variable_shapes: Whether lengths differ, so that examples are to be bucketed.
      batch_size_per_device: For training, unless `batch_size` is given.
      batch_size: For training. Like all sizes, it is rounded down to a multiple of the devices.
      eval_batch_size: For evaluation.
      bucket_length: The length at which batches have that size. Boundaries run from a quarter of
        it to 16 times it, and the batch size halves as the length doubles.
      buckets: `(boundaries, batch_sizes)`, instead of the above.
      buckets_include_inputs_in_length: Whether the input's length counts as well as the target's.
      batch_shuffle_size: If given, training batches are shuffled in a buffer of this size.
      max_eval_length: The last boundary for evaluation; by default `32 * bucket_length`.
      id_to_mask: Targets equal to this get weight zero.
      strict_pad_on_len: See `pad_to_max_dims`.
    """
    check_counts(
        batch_size_per_device=batch_size_per_device,
        batch_size=batch_size,
        eval_batch_size=eval_batch_size,
        bucket_length=bucket_length,
        max_eval_length=max_eval_length,
    )
    if batch_size is not None:
        check_unset(batcher, "with batch_size", batch_size_per_device=batch_size_per_device)
    if buckets or not variable_shapes:
        condition = "with buckets of your own" if buckets else "without variable_shapes"
        check_unset(
            batcher, condition, bucket_length=bucket_length, max_eval_length=max_eval_length
        )
        sizes: dict[str, Any] = {
            "batch_size_per_device": batch_size_per_device,
            "batch_size": batch_size,
            "eval_batch_size": eval_batch_size,
        }
        padding = {
            "buckets_include_inputs_in_length": buckets_include_inputs_in_length,
            "strict_pad_on_len": strict_pad_on_len,
        }
        check_unset(batcher, condition, **(sizes if buckets else padding))
    open_train, open_eval = data_streams() if callable(data_streams) else data_streams
    length_keys = (0, 1) if buckets_include_inputs_in_length else (1,)

    def batches(examples: Iterable[Any], n_devices: int, training: bool) -> Stream:
        size = (batch_size or batch_size_per_device * n_devices) if training else eval_batch_size
        size = _divisible(size, n_devices)
        examples = add_loss_weights(examples, id_to_mask)
        if buckets or variable_shapes:
            boundaries, sizes = buckets or _default_buckets(
                bucket_length, size, max_eval_length, n_devices, training
            )
            stream = bucket_by_length(
                examples,
                lambda example: length(example, length_keys, 0),
                boundaries,
                sizes,
                strict_pad_on_len,
            )
        else:
            stream = batch(examples, size)
        if training and batch_shuffle_size is not None:
            stream = shuffle(stream, batch_shuffle_size)
        return stream

    return Inputs(
        lambda n_devices: batches(open_train(), n_devices, training=True),
        lambda n_devices: batches(open_eval(), n_devices, training=False),
        lambda n_devices: batches(open_train(), n_devices, training=False),
    )


def _takes_one_argument(function: Any) -> bool:
    try:
        inspect.signature(function).bind_partial(1)
    except TypeError:
        return False
    return True


def _opened(stream: StreamFn | Source, n_devices: int) -> Stream:
    if isinstance(stream, Source):
        return itertools.islice(stream.batches(0, 0), stream.length)
    return iter(stream(n_devices))


def _default_buckets(
    bucket_length: int, batch_size: int, max_eval_length: int | None, n_devices: int, training: bool
) -> Buckets:
    scales = [2.0**power for power in range(-2, 5)]
    boundaries = [int(bucket_length * scale) for scale in scales]
    sizes = [int(batch_size / scale) for scale in scales] + [1]
    if not training:
        last = max_eval_length or 32 * bucket_length
        boundaries = [boundary for boundary in boundaries if boundary < last] + [last]
        sizes = [*sizes[: len(boundaries)], 1]
    return boundaries, [_divisible(size, n_devices) for size in sizes]


def _divisible(batch_size: int, n_devices: int) -> int:
    return max(batch_size // n_devices, 1) * n_devices
