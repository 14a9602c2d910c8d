"""Stages that change or drop single examples. An example is a tuple of arrays, its fields."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from absl import logging

from trax_ring.data._streams import Stage, Stream
from trax_ring.support.config import configurable


@configurable
def FilterByLength(
    max_length: int | None,
    min_length: int | None = 0,
    length_keys: Sequence[int] | None = None,
    length_axis: int = 0,
) -> Stage:
    """Keeps examples whose length is within the limits, both included.

    The length is the largest size along `length_axis` among the fields `length_keys`, by default
    the first two.
    """
    shortest, longest = min_length or 0, np.inf if max_length is None else max_length
    return _keep(lambda example: shortest <= length(example, length_keys, length_axis) <= longest)


@configurable
def FilterEmptyExamples(axes: Sequence[int] | None = None, debug: bool = False) -> Stage:
    """Drops examples with a field that holds nothing.

    `axes` lists the fields to look at, by default all. With `debug`, each drop is logged.
    """

    def is_filled(example: Any) -> bool:
        fields = fields_of(example)
        empty = [index for index in axes or range(len(fields)) if not np.size(fields[index])]
        if empty and debug:
            logging.info("Dropped an example whose fields %s are empty: %r", empty, example)
        return not empty

    return _keep(is_filled)


@configurable
def TruncateToLength(len_map: Mapping[int, Sequence[int]] | None = None) -> Stage:
    """Cuts field `i` down to the shape `len_map[i]`, as in `{0: (256,), 1: (256,)}`.

    Axes beyond those given, and axes that are short enough, stay as they are.
    """

    def truncate(index: int, field: np.ndarray) -> np.ndarray:
        return field[tuple(map(slice, np.atleast_1d((len_map or {})[index])))]

    change = _in_fields(len_map or (), truncate)
    return _each(lambda example: change(fields_of(example)))


@configurable
def PadToLength(
    len_map: Mapping[int, int] | None = None, pad_value: Any = 0, multiple: bool = False
) -> Stage:
    """Pads the end of field `i` along its first axis, to the length `len_map[i]`.

    Args:
      len_map: The length of each field to pad. A longer field is left as it is.
      pad_value: What to pad with: one value, or a dict by field.
      multiple: Whether to pad to the next multiple of the length instead.
    """
    if len_map is None:
        raise ValueError("PadToLength needs a len_map, such as {0: 128, 1: 128}.")

    def pad(index: int, field: np.ndarray) -> np.ndarray:
        target = len_map[index]
        missing = -len(field) % target if multiple else max(0, target - len(field))
        value = pad_value.get(index, 0) if isinstance(pad_value, Mapping) else pad_value
        return np.pad(field, [(0, missing)] + [(0, 0)] * (field.ndim - 1), constant_values=value)

    return _each(_in_fields(len_map, pad))


@configurable
def AppendValue(val: Mapping[int, Any] | None = None) -> Stage:
    """Appends `val[i]` to field `i` along its last axis, as in `{0: [EOS], 1: [EOS]}`."""
    endings = {index: np.atleast_1d(ending) for index, ending in (val or {}).items()}
    return _each(_in_fields(endings, lambda index, field: np.append(field, endings[index], -1)))


@configurable
def CastTo(dtype: Any = np.int32, indices: Sequence[int] = (0, 1), debug: bool = False) -> Stage:
    """Casts the fields `indices` to `dtype`. With `debug`, each cast is logged."""

    def cast(index: int, field: np.ndarray) -> np.ndarray:
        if debug:
            logging.info("Casting field %d from %s to %s", index, field.dtype, np.dtype(dtype))
        return field.astype(dtype)

    return _each(_in_fields(indices, cast))


@configurable
def Dup() -> Stage:
    """Repeats the first field: `(a, b)` becomes `(a, a, b)`."""
    return _each(lambda example: (fields_of(example)[0], *fields_of(example)))


@configurable
def AddLossWeights(id_to_mask: int | None = None) -> Stage:
    """Gives each example or batch its loss weights; see `add_loss_weights`."""
    return lambda generator: add_loss_weights(generator, id_to_mask)


@configurable
def add_loss_weights(generator: Iterable[Any], id_to_mask: int | None = None) -> Stream:
    """Makes `(inputs, targets)` into `(inputs, targets, weights)`; triples keep their weights.

    New weights are float32 ones shaped like the targets. Where a target equals `id_to_mask`, the
    weight is zero.
    """
    for example in generator:
        fields = fields_of(example)
        if len(fields) not in (2, 3):
            raise ValueError(
                "Loss weights need (inputs, targets) or (inputs, targets, weights), but an item "
                f"has {len(fields)} fields."
            )
        inputs, targets, *given = fields
        weights = np.asarray(given[0], np.float32) if given else np.ones_like(targets, np.float32)
        if id_to_mask is not None:
            # Transposed, so that a weight for a whole row spreads over that row's targets.
            weights = (weights.T * np.not_equal(targets, id_to_mask).T).T
        yield inputs, targets, weights


def length(example: Any, length_keys: Sequence[int] | None, length_axis: int) -> int:
    """The largest size along `length_axis` among the fields `length_keys` (default: 0 and 1)."""
    fields = fields_of(example)
    chosen = [fields[key] for key in length_keys] if length_keys else fields[:2]
    return max(size_along(field, length_axis) or 0 for field in chosen)


def size_along(field: Any, axis: int) -> int | None:
    """None for a field without that axis, such as a class label."""
    shape = np.shape(field)
    return shape[axis] if -len(shape) <= axis < len(shape) else None


def fields_of(example: Any) -> tuple[Any, ...]:
    """The fields of an example; a bare array is a single field."""
    return tuple(example) if isinstance(example, tuple | list) else (example,)


def _each(change: Callable[[Any], Any]) -> Stage:
    return lambda generator: map(change, generator)


def _keep(condition: Callable[[Any], bool]) -> Stage:
    return lambda generator: filter(condition, generator)


def _in_fields(
    indices: Iterable[int], change: Callable[[int, np.ndarray], np.ndarray]
) -> Callable[[Any], Any]:
    """Applies `change(index, field)` to some fields of an example. A bare array is field 0."""
    chosen = set(indices)

    def changed(example: Any) -> Any:
        fields = tuple(
            change(index, np.asarray(field)) if index in chosen else field
            for index, field in enumerate(fields_of(example))
        )
        return fields if isinstance(example, tuple | list) else fields[0]

    return changed
