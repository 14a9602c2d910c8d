"""Naming the parts of a model, and listing, finding and replacing them by path."""

import functools
import glob
from collections.abc import Iterator, Mapping
from typing import cast

import jax

from trax_ring.core import naming, paths, running, trees
from trax_ring.core.info import info_of
from trax_ring.core.layer import Layer
from trax_ring.core.paths import Part, Patterns
from trax_ring.shapes import Signature
from trax_ring.support.config import configurable
from trax_ring.support.recipes import Recipe, calls_of, recipe_of, set_recipe
from trax_ring.support.types import Array, Tree

__all__ = ["Named", "find", "named_weights", "replace", "weight_labels"]


@configurable
class Named(Layer):
    """A finished `layer` under a name. It changes no tree and no number."""

    def __init__(self, name: str, layer: Layer) -> None:
        if not (naming.is_name(name) and isinstance(layer, Layer)):
            raise ValueError('Named takes a name and a layer, as in Named("head", Dense(2)).')
        super().__init__(layer.n_in, layer.n_out, name)
        self._sublayers = [layer]
        info = info_of(self)
        info.is_transparent = info.is_wrapper = True

    @running.passes_keys
    def forward(self, inputs: Tree) -> Tree:
        return running.run(self.sublayers[0], inputs, self.rng)

    def init_weights_and_state(self, input_signature: Signature) -> None:
        self.sublayers[0].init(input_signature, use_cache=True)

    def __repr__(self) -> str:
        inner = repr(self.sublayers[0])
        return super().__repr__() if "\n" in inner else f"{self.name}[{inner}]"


def known_as(name: str, layer: Layer) -> Layer:
    """Gives `layer` a name in paths only, for models whose printout must stay that of Trax."""
    info_of(layer).given_name = name
    return layer


def named_weights(model: Layer, pattern: Patterns | None = None) -> dict[str, Array]:
    """The weights by path, or those that `pattern` selects. A shared array is listed once."""
    leaves = paths.leaves(model)
    first: dict[paths.Leaf, str] = {}
    for path in leaves if pattern is None else paths.select(model, leaves, pattern):
        first.setdefault(leaves[path], path)
    return {path: leaf.array for leaf, path in first.items()}


def weight_labels(model: Layer, labels: Mapping[str, object]) -> Tree:
    """A tree like the weights, with the label of the first pattern that selects each array.

    Strings make labels for `optax.multi_transform`, and booleans make a mask.
    """
    leaves = paths.leaves(model)
    found: dict[paths.Leaf, object] = {}
    for pattern, label in labels.items():
        found = {leaves[path]: label for path in paths.select(model, leaves, pattern)} | found
    if missed := [path for path, leaf in leaves.items() if leaf not in found]:
        raise ValueError(f"No pattern selects {missed[0]}. End with '*' to label all the rest.")
    return jax.tree.map(found.get, paths.leaf_tree(model))


def find(model: Layer, pattern: str) -> Layer:
    """The one layer whose path matches `pattern`."""
    found = matching(paths.outline(model), pattern)
    if len({part.layer for part in found}) > 1:
        listed = ", ".join(part.path for part in found[:5])
        raise ValueError(f"{pattern!r} matches {len(found)} layers, such as {listed}. Pick one.")
    return cast(Layer, found[0].layer)


def replace(model: Layer, pattern: str, layer: Layer) -> Layer:
    """A new model with `layer` wherever `model` uses the one at `pattern`. All others are shared.

    `layer` takes over the name of the old one, unless it has its own. `model` stays as it is.
    """
    old = find(model, pattern)
    name = paths.given_name(old)
    new = Named(name, layer) if name and not paths.given_name(layer) else layer

    def holders(node: Layer) -> Iterator[Layer]:
        """The layers with arrays that have to be in the result."""
        if node is old:
            yield new
        elif trees.builds_arrays(node):
            yield node
        else:
            for sublayer in node.sublayers:
                yield from holders(sublayer)

    def swapped(value: object) -> object:
        return rebuilt(value) if isinstance(value, Layer) and old in trees.walk(value) else value

    @functools.cache
    def rebuilt(node: Layer) -> Layer:
        # Building a combinator again lets it adapt to other numbers of inputs and outputs.
        if node is old:
            return new
        for recipe in calls_of(node):
            if recipe.builder is not replace:
                args, kwargs = jax.tree.map(swapped, (recipe.args, recipe.kwargs))
                built = recipe.builder(*args, **kwargs)
                if set(holders(node)) <= set(trees.walk(built)):
                    break
        else:
            raise ValueError(
                f"Cannot replace {pattern!r}: {node.name} builds its own layers. Replace all of "
                f"{node.name}, or let it take its layers as arguments."
            )
        if recipe is not recipe_of(node):  # Only the outermost call is sure to be storable.
            path = next(part.path for part in paths.outline(node).walk() if part.layer is old)
            set_recipe(built, Recipe(replace, (node, glob.escape(path), new), {}, recipe_of(built)))
        info, before = info_of(built), info_of(node)
        info.is_frozen, info.given_name = before.is_frozen, paths.given_name(node)
        for part in set(trees.walk(built)).difference(trees.walk(node), trees.walk(new)):
            info_of(part).is_trained |= before.is_trained
        return built

    return rebuilt(model)


replace._is_factory = True  # type: ignore[attr-defined]  # so that a stored model may call it


def matching(whole: Part, pattern: Patterns) -> list[Part]:
    """The parts whose paths match."""
    outermost: dict[str, Part] = {}
    for part in whole.walk():
        outermost.setdefault(part.path, part)
    return [outermost[p] for p in paths.select(whole.layer, outermost, pattern, False)]
