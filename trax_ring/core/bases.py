"""The notes that say where a model's weights came from, and what they were last trained for.

They are here, and not in `pretrained`, since a layer's own files and the trainer's record them.
"""

import dataclasses
import zlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax

from trax_ring.core import paths, trees
from trax_ring.core.info import Node, info_of, note_of, weight_names
from trax_ring.storage import adapter_files
from trax_ring.storage.upgrades import Contents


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
        """Reads it from the contents of a checkpoint; None for a file of weights alone."""
        if "loss" not in contents.get("definition", {}):
            return None
        return cls(contents.get("coding"), contents.get("loss_takes"))


def note_training(model: Node, training: Training | None) -> None:
    """Leaves `training` with the last layer that has weights, so that a new head is without it."""
    for head in _weighted(model)[-1:]:
        info_of(head).notes[Training] = training


def training_of(model: Node) -> Training | None:
    """What `note_training` has left with the model's present head, if anything."""
    return next((note_of(head, Training) for head in _weighted(model)[-1:]), None)


def _weighted(model: Node) -> list[Node]:
    return [layer for layer in trees.walk(model) if weight_names(layer)]


def structure_of(model: Node) -> int:
    """A checksum of the printout, which tells a model from one with other layers."""
    return zlib.crc32(str(model).encode())


def base_of(model: Node) -> Base | None:
    """The one base of a model. None if it has none, or parts of several."""
    noted = (note_of(part, Base) for part in trees.walk(model))
    found = {(base.name, base.revision): base for base in noted if base}
    return next(iter(found.values())) if len(found) == 1 else None


def referring_to_base(contents: Contents, model: Node) -> Contents:
    """A file's contents with the model's base. Under adapters, its frozen arrays become None."""
    if (base := base_of(model)) is None:
        return contents
    parts = paths.outline(model).walk()
    adapters = {p.path: tuple(note) for p in parts if (note := note_of(p.layer, Adapter))}
    record = base.record() | {"structure": structure_of(model), "adapters": adapters}
    leaves = jax.tree.leaves(paths.leaf_tree(model), is_leaf=lambda node: node is None)
    frozen = [i for i, leaf in enumerate(leaves) if adapters and leaf and leaf.is_frozen]
    return adapter_files.leaving_out(contents | {"base": record}, frozen, base.digests)


def completed(contents: Contents, model: Node, source: object) -> Contents:
    """Undoes `referring_to_base`, with the arrays that `model` holds."""
    record = contents.get("base", {})
    left_out = record.get("left_out")
    if record and (base := base_of(model)) and (left_out or base.name == record["name"]):
        adapter_files.check_unchanged(record, base.facts)
    if not left_out:
        return contents
    return adapter_files.filled(contents, jax.tree.leaves(model.weights), source)
