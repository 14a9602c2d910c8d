"""The library's record of a layer, kept in one attribute so that all other names are the user's.

A layer declares what others must know of it in its constructor, as in
`info_of(self).is_wrapper = True`, and they read it the same way. What only one package cares about
is a note, which it keeps under a class of its own with `attach` and `note_of`.
"""

import dataclasses
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeVar

from trax_ring.shapes import Signature
from trax_ring.support.types import Key, Tree

Note = TypeVar("Note")


class SourceLine(NamedTuple):
    """A line in the user's code."""

    filename: str
    lineno: int


@dataclasses.dataclass(eq=False, slots=True)
class LayerInfo:
    """What a layer holds between calls, what it declares, and what was done to it since."""

    # A running call has its own values of these six, so go through `scopes.read` and `write`.
    weights: Tree = ()
    state: Tree = ()
    rng: Key | None = None
    n_calls: int = 0
    """How often the `forward` that gave it its key has called it since."""
    origin: object = dataclasses.field(default_factory=object)
    """The same object for layers that got their weights together; see `ownership`."""
    signature: Signature | None = None
    """That of the last `init`."""

    seed: int = 0
    """Makes the key of a layer that was given none."""
    built_at: SourceLine | None = None
    built_mode: Any = None
    """The mode that it was built with, or whatever else a subclass keeps in `_mode`."""
    sublayers_to_print: Sequence[object] | None = None
    given_name: str | None = None
    """Its name in paths, if that is not the `name=` that it was built with."""
    parts: Mapping[str, "Node"] | None = None
    """The layers that the user gave it, by step of the path, if `sublayers` has others too."""
    has_init: bool = False
    """Whether its `init_weights_and_state` can build arrays of its own."""
    is_function: bool = False
    """Whether it only applies a function. Then its name says what it does, and is in no path."""
    is_wrapper: bool = False
    """Whether it computes just what its only sublayer does. Paths take no step for it."""
    is_transparent: bool = False
    """Whether the trees and key of its only sublayer are its own, with no tuple around."""
    own_state_index: int | None = None
    """Where in its state tuple a combinator keeps an entry that belongs to no sublayer."""
    state_is_setting: bool = False
    """Whether its state only repeats an argument, so that loading a part leaves it alone."""
    state_is_learnt: bool = False
    """Whether its state comes from training, and so is loaded with its weights in any case."""
    looks_back: bool = False
    """Whether its output depends on earlier positions, which 'predict' mode must remember."""

    is_trained: bool = False
    """Whether it was trained or loaded, so that a call must ask for 'train' mode to get it."""
    is_frozen: bool = False
    frozen_arrays: frozenset[str] = frozenset()
    """The names of the frozen arrays in a layer that is not frozen whole."""
    notes: dict[type, Any] = dataclasses.field(default_factory=dict)
    cache: dict[Hashable, Any] = dataclasses.field(default_factory=dict)
    """Compiled functions and the like. A copy of the layer starts without them."""


class Node(Protocol):
    """A `Layer`, as the modules that it is built from see it."""

    weights: Tree
    state: Tree

    @property
    def _weight_names(self) -> Sequence[str]: ...
    @property
    def __layer__(self) -> LayerInfo: ...
    @property
    def name(self) -> str: ...
    @property
    def n_in(self) -> int: ...
    @property
    def sublayers(self) -> Sequence["Node"]: ...
    @property
    def mode(self) -> str: ...
    @property
    def has_backward(self) -> bool: ...
    @property
    def rng(self) -> Key: ...
    def forward(self, inputs: Tree, /) -> Tree: ...
    def backward(self, *arguments: Any, **keywords: Any) -> tuple[Tree, Tree]: ...
    def init(self, *arguments: Any, **keywords: Any) -> tuple[Tree, Tree]: ...
    def pure_fn(self, *arguments: Any, **keywords: Any) -> tuple[Tree, Tree]: ...


def info_of(layer: Node) -> LayerInfo:
    """The record of `layer`."""
    return layer.__layer__


def weight_names(layer: Node) -> Sequence[str]:
    """What paths call the layer's arrays, in the order of its tree; empty if it has not said."""
    return layer._weight_names


def attach(layer: Node, note: object) -> None:
    """Leaves `note` with `layer`, in place of any earlier one of its class."""
    info_of(layer).notes[type(note)] = note


def note_of(layer: Node, kind: type[Note]) -> Note | None:
    """The note of this class that was left with `layer`, if any."""
    return info_of(layer).notes.get(kind)
