"""Files of adapters, which leave out the pretrained weights that the adapters were trained on.

A file knows each array that it leaves out by a digest, so it can be completed only from those very
numbers. Its entry `base` records where they came from, and their digests under `left_out`.
"""

import zlib
from collections.abc import Callable, Container, Iterable, Mapping
from typing import Any

import numpy as np

from trax_ring.storage.upgrades import Contents
from trax_ring.support.types import Array


def digest(array: Array) -> str:
    """A short text that tells an array from others. It is no defence against forgery."""
    values = np.ascontiguousarray(array)
    checksum = zlib.crc32(values.reshape(-1).view(np.uint8).data)
    return f"{values.dtype}{list(values.shape)}:{checksum:08x}"


def check_unchanged(record: Mapping[str, Any], facts: Mapping[str, str]) -> None:
    """Refuses a base whose settings or tokenizer differ from those that a run recorded."""
    for name, then in record.get("facts", {}).items():
        if facts.get(name, then) != then:
            raise ValueError(
                f"{record['name']} has changed since the model started from it: {name} was {then}, "
                f"and is now {facts[name]}. Undo that change, or train again in a new folder."
            )


def leaving_out(contents: Contents, indices: Iterable[int], digests: Container[str]) -> Contents:
    """`contents` with None for each of the weights at `indices` that has one of these digests."""
    arrays = contents["flat_weights"]
    # The others lie in shards on many machines.
    at_hand = {i: digest(arrays[i]) for i in indices if isinstance(arrays[i], np.ndarray)}
    left_out = {i: found for i, found in at_hand.items() if found in digests}

    def kept(i: int, array: Array) -> Array | None:
        is_left_out = i in left_out and (array is arrays[i] or digest(array) == left_out[i])
        return None if is_left_out else array

    return _changed(contents, kept, left_out)


def filled(contents: Contents, arrays: Iterable[Array], source: object) -> Contents:
    """Undoes `leaving_out`, with some of these arrays."""
    record, held = contents["base"], {digest(array): array for array in arrays}
    left_out = record["left_out"]
    if not held.keys() >= set(left_out.values()):
        name, revision = record["name"], record["revision"]
        arguments = f"{name!r}, revision={revision!r}" if revision else repr(name)
        raise ValueError(
            f"{source} holds only adapters, and this model lacks the weights that they were "
            f"trained on. Build it from pretrained.load({arguments}), which must be unchanged."
        )

    def whole(i: int, array: Array | None) -> Array | None:
        return held[left_out[i]] if array is None and i in left_out else array

    return _changed(contents, whole, left_out={})


def _changed(contents: Contents, change: Callable[..., Any], left_out: dict[int, str]) -> Contents:
    """`contents` with `change(index, array)` for each of its weights, and of the best so far."""
    new = {
        "flat_weights": [change(*item) for item in enumerate(contents["flat_weights"])],
        "base": contents["base"] | {"left_out": left_out},
    }
    if best := contents.get("marked_model"):
        new["marked_model"] = [[change(*item) for item in enumerate(best[0])], best[1]]
    return contents | new
