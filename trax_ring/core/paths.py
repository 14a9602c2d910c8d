"""A path for each layer and array of a model, and the one way of selecting among them.

A layer's path is its parent's path followed by its position in the parent. A named layer's path is
that of the nearest named layer around it followed by its name, so it does not depend on positions.
"""

import dataclasses
import difflib
from collections.abc import Collection, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from trax_ring.core import trees
from trax_ring.core.info import Node, info_of, weight_names
from trax_ring.support.recipes import calls_of, is_factory
from trax_ring.support.types import Array, Tree

Patterns = str | Sequence[str]


class Part(NamedTuple):
    """One use of a layer. What a mere wrapper holds has the wrapper's path."""

    path: str
    layer: Node
    parts: list["Part"]

    def walk(self) -> Iterator["Part"]:
        """Yields this part and all below it, in the order in which they run."""
        yield self
        for part in self.parts:
            yield from part.walk()


@dataclasses.dataclass(frozen=True)
class Leaf:
    """One array of a model, known by the layer that holds it and its name there."""

    owner: Node
    name: str
    array: Array = dataclasses.field(compare=False)

    @property
    def is_frozen(self) -> bool:
        """Whether training leaves this array alone."""
        return info_of(self.owner).is_frozen or self.name in info_of(self.owner).frozen_arrays


def outline(model: Node) -> Part:
    """The model as a tree of parts."""

    def named_in(layer: Node) -> Iterator[Node]:
        for child in _children(layer).values():
            yield from [child] if given_name(child) else named_in(child)

    def part(layer: Node, path: str, named: dict[Node, str] | None) -> Part:
        if named is None or layer in named:
            names = {child: given_name(child) for child in named_in(layer)}
            named = {}
            for child, name in names.items():
                namesakes = [other for other in names if names[other] == name]
                suffix = f":{namesakes.index(child)}" if len(namesakes) > 1 else ""
                named[child] = joined(path, name + suffix)
        children = _children(layer).items()
        return Part(
            path,
            layer,
            [part(c, named.get(c) or joined(path, step), named) for step, c in children],
        )

    return part(model, given_name(model), None)


def given_name(layer: Node) -> str:
    """The name that the user gave the layer, if any. That of an `Fn` only says what it does."""
    info = info_of(layer)
    if info.given_name is not None or info.is_function:
        return info.given_name or ""
    for recipe in calls_of(layer):
        if any(given is layer.name for given in (*recipe.args, recipe.kwargs.get("name"))):
            return "" if layer.name.isdigit() else layer.name
        if is_factory(recipe.builder):  # The names that it gives are for the printout only.
            break
    return ""


def leaf_tree(model: Node, field: str = "weights") -> Tree:
    """The model's weights or state, with a `Leaf` for each array."""

    def described(owner: Node, tree: Tree) -> Tree:
        if info_of(owner).is_wrapper:
            return leaf_tree(owner.sublayers[0], field)
        keyed, structure = jax.tree.flatten_with_path(tree)
        names = [jax.tree_util.keystr(keys, simple=True, separator="/") for keys, _ in keyed]
        if field == "state":
            names = [joined("state", name) for name in names]
        elif len(names) <= len(weight_names(owner)) and not any(map(str.isidentifier, names)):
            names = list(weight_names(owner)[: len(names)])
        pairs = zip(names, keyed, strict=True)
        return jax.tree.unflatten(structure, [Leaf(owner, n or field, a) for n, (_, a) in pairs])

    if trees.overrides(model, field):
        return described(model, getattr(model, field))
    return trees.gather(model, field, described)


def leaves(model: Node, field: str = "weights") -> dict[str, Leaf]:
    """The arrays by path. Those of a shared layer are there once for each of its paths."""
    held: dict[Node, list[Leaf]] = {}
    for leaf in jax.tree.leaves(leaf_tree(model, field)):
        held.setdefault(leaf.owner, []).append(leaf)
    parts = outline(model).walk()
    return {joined(p.path, leaf.name): leaf for p in parts for leaf in held.get(p.layer, ())}


def select(
    model: Node, paths: Collection[str], patterns: Patterns, with_contents: bool = True
) -> list[str]:
    """The `paths` that match a glob, or lie within what it matches. Each glob must match some.

    A pattern may leave out the name of the model itself.
    """
    root, chosen = given_name(model), set()
    for pattern in [patterns] if isinstance(patterns, str) else patterns:
        stem = pattern.removesuffix("/*")
        globs = [stem, f"{stem}/*"] if with_contents else [pattern]
        for prefix in ("", root):
            if found := {p for p in paths for g in globs if fnmatchcase(p, joined(prefix, g))}:
                break
        else:
            known = {*paths, *(part.path for part in outline(model).walk())} - {""}
            within = sorted((p for p in known if fnmatchcase(p, f"*{stem}*")), key=len)
            near = within[:5] or difflib.get_close_matches(stem, known, 5, cutoff=0)
            raise ValueError(
                f"Nothing in {model.name} matches {pattern!r}. The nearest paths are: "
                f"{', '.join(near) or 'none'}. tl.summary lists all; arrays have theirs after init."
            )
        chosen |= found
    return [path for path in paths if path in chosen]


def as_tree(model: Node, weights: Tree) -> Tree:
    """`weights` as a whole tree. A dict by path is filled up with the model's own arrays."""
    if type(weights) is not dict or trees.is_marker(weights, "weights"):
        return weights
    own = jax.tree.structure(model.weights)
    if own in (jax.tree.structure(weights), jax.tree.structure(())):  # a layer's own dict
        return weights
    known, given = leaves(model), dict[Leaf, Array]()
    for pattern, array in weights.items():
        for path in select(model, known, pattern, with_contents=False):
            if np.shape(array) != (shape := np.shape(known[path].array)):
                raise ValueError(f"{path} has the shape {shape}; got one of {np.shape(array)}.")
            given[known[path]] = jnp.asarray(array)
    return jax.tree.map(lambda leaf: given.get(leaf, leaf.array), leaf_tree(model))


def joined(*steps: str) -> str:
    """The path that is made of these steps."""
    return "/".join(filter(None, steps))


def _children(layer: Node) -> Mapping[str, Node]:
    if info_of(layer).is_wrapper:
        return {"": layer.sublayers[0]}
    return info_of(layer).parts or {str(i): each for i, each in enumerate(layer.sublayers)}
