"""The pretrained weights that a model started from, which a file of adapters leaves out.

A file knows each array that it leaves out by a digest, so it can be completed only from a model
that holds those very numbers.
"""

import dataclasses
import zlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from trax_ring.core import paths, trees
from trax_ring.core.info import Node, info_of, note_of, weight_names
from trax_ring.support.types import Array


@dataclasses.dataclass(frozen=True)
class Base:
    """Where pretrained weights came from. Each layer that got some has this as a note.

    Attributes:
      name: The name on the hub, or an absolute folder.
      revision: The commit on the hub.
      options: What else `pretrained.load` needs to build the same model.
      token_ids: The special tokens that the model was told of by its tokenizer.
      facts: The settings and the tokenizer that the answers depend on, as text by their names.
      digests: Those of all arrays as they were loaded.
    """

    name: str
    revision: str | None
    options: Mapping[str, Any]
    token_ids: Mapping[str, int]
    facts: Mapping[str, str]
    digests: frozenset[str]

    def record(self) -> dict[str, Any]:
        """What finds and builds the same model again, in plain containers."""
        mappings = {"options": self.options, "token_ids": self.token_ids, "facts": self.facts}
        plain = {name: dict(mapping) for name, mapping in mappings.items()}
        return {"name": self.name, "revision": self.revision, **plain}


class Adapter(NamedTuple):
    """The note by which a layer declares that it is a low-rank adapter over frozen weights."""

    rank: int
    alpha: float


@dataclasses.dataclass(frozen=True)
class Training:
    """What a model was last trained to answer, which says what its outputs mean.

    Attributes:
      coding: What `Coding.to_dict` gives, if the data had a coding.
      loss_takes: What the loss declared that it takes, such as 'logits', if it did.
    """

    coding: Mapping[str, Any] | None
    loss_takes: str | None

    @classmethod
    def of(cls, contents: Mapping[str, Any]) -> "Training | None":
        """That of the run with these checkpoint contents; None for a file of weights alone."""
        if "loss" not in contents.get("definition", {}):
            return None
        return cls(contents.get("coding"), contents.get("loss_takes"))


def note_training(model: Node, training: Training | None) -> None:
    """Leaves `training` with the last layer that has weights, so that a new head is without it."""
    for head in _weighted(model)[-1:]:
        info_of(head).notes[Training] = training


def training_of(model: Node) -> Training | None:
    """Undoes `note_training`."""
    return next((note_of(head, Training) for head in _weighted(model)[-1:]), None)


def _weighted(model: Node) -> list[Node]:
    return [layer for layer in trees.walk(model) if weight_names(layer)]


def check_unchanged(record: Mapping[str, Any], facts: Mapping[str, str]) -> None:
    """Refuses a base of which a fact is not what a run recorded."""
    for name, then in record.get("facts", {}).items():
        if facts.get(name, then) != then:
            raise ValueError(
                f"{record['name']} has changed since the model started from it: {name} was {then}, "
                f"and is now {facts[name]}. Undo that change, or train again in a new folder."
            )


def digest(array: Array) -> str:
    """Tells an array from all others, short of malice."""
    values = np.ascontiguousarray(array)
    checksum = zlib.crc32(values.reshape(-1).view(np.uint8).data)
    return f"{values.dtype}{list(values.shape)}:{checksum:08x}"


def structure_of(model: Node) -> int:
    """A checksum of the printout, which tells a model from one with other layers."""
    return zlib.crc32(str(model).encode())


def base_of(model: Node) -> Base | None:
    """The one base of a model. None if it has none, or parts of several."""
    noted = (note_of(part, Base) for part in trees.walk(model))
    found = {(base.name, base.revision): base for base in noted if base}
    return next(iter(found.values())) if len(found) == 1 else None


def referring_to_base(contents: dict[str, Any], model: Node) -> dict[str, Any]:
    """A file's contents with the model's base. Under adapters, its frozen arrays become None."""
    if (base := base_of(model)) is None:
        return contents
    parts = paths.outline(model).walk()
    adapters = {p.path: tuple(note) for p in parts if (note := note_of(p.layer, Adapter))}
    arrays, left_out = list(contents["flat_weights"]), {}
    leaves = jax.tree.leaves(paths.leaf_tree(model), is_leaf=lambda node: node is None)
    for i, leaf in enumerate(leaves if adapters else ()):
        is_at_hand = isinstance(arrays[i], np.ndarray)  # and not in shards on many machines
        if is_at_hand and leaf.is_frozen and (found := digest(arrays[i])) in base.digests:
            arrays[i], left_out[i] = None, found
    record = base.record() | {"structure": structure_of(model)}
    record |= {"adapters": adapters, "left_out": left_out}
    if marked := contents.get("marked_model"):  # the best weights so far
        kept = [
            None if i in left_out and digest(a) == left_out[i] else a
            for i, a in enumerate(marked[0])
        ]
        contents = contents | {"marked_model": [kept, marked[1]]}
    return contents | {"flat_weights": arrays, "base": record}


def completed(contents: Mapping[str, Any], model: Node, source: object) -> dict[str, Any]:
    """Undoes `referring_to_base`, with the arrays that `model` holds."""
    record = contents.get("base", {})
    left_out = record.get("left_out")
    if record and (base := base_of(model)) and (left_out or base.name == record["name"]):
        check_unchanged(record, base.facts)
    if not left_out:
        return dict(contents)
    held = {digest(array): array for array in jax.tree.leaves(model.weights)}
    if not held.keys() >= set(left_out.values()):
        name, revision = record["name"], record["revision"]
        arguments = f"{name!r}, revision={revision!r}" if revision else repr(name)
        raise ValueError(
            f"{source} holds only adapters, and this model lacks the weights that they were "
            f"trained on. Build it from pretrained.load({arguments}), which must be unchanged."
        )

    def filled(arrays: Sequence[Array | None]) -> list[Array | None]:
        return [
            held[left_out[i]] if a is None and i in left_out else a for i, a in enumerate(arrays)
        ]

    whole = {**contents, "flat_weights": filled(contents["flat_weights"])}
    if marked := contents.get("marked_model"):
        whole["marked_model"] = [filled(marked[0]), marked[1]]
    return whole | {"base": record | {"left_out": {}}}
