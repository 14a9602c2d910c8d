"""Checks on the shapes that enter and leave a layer.

A specification has one comma-separated word per array, such as `'bld,bl'`. A letter names a size,
a digit fixes it, and `...` stands for any run of axes. A letter or `...` must mean the same
wherever it appears. The checks cost nothing once compiled.
"""

import functools
import re
from collections.abc import Callable, Sequence
from typing import Any, cast

from trax_ring.core.factories import factory
from trax_ring.core.info import info_of
from trax_ring.core.layer import Layer
from trax_ring.core.stack import as_items
from trax_ring.layers.combinators import Serial
from trax_ring.support.config import configurable
from trax_ring.support.types import Builder

__all__ = ["AssertFunction", "AssertShape", "assert_shape"]


_WORD = re.compile(r"[A-Za-z0-9]*(\.\.\.)?[A-Za-z0-9]*")


@configurable
class AssertShape(Layer):
    """Passes its inputs through if their shapes fit `spec`, such as `'bld,bl'`.

    `message` is added to the error. The layer is left out of printouts unless `visible_layer`.
    """

    def __init__(self, spec: str, message: str | None = None, visible_layer: bool = False) -> None:
        words = _words(spec)
        super().__init__(len(words), len(words), "AssertShape" if visible_layer else "")
        self._words = words
        self._message = message

    def forward(self, inputs: Any) -> Any:
        _check(self._words, as_items(inputs), self._message)
        return inputs


class _Checked(Serial):
    """`Serial(check, layer, check)` that also compares the sizes named on both sides."""

    def __init__(self, specification: str, layer: Layer, message: str | None) -> None:
        before, after = _sides(specification)
        super().__init__(
            AssertShape(before, message), layer, AssertShape(after, message), name="Serial"
        )
        info_of(self).parts = {"": layer}
        self._specification = specification
        self._message = message

    def _through_stack(self, inputs: Any, apply: Callable[[int, Layer, Any], Any]) -> Any:
        outputs = super()._through_stack(inputs, apply)
        _check_call(self._specification, inputs, outputs, self._message)
        return outputs


@factory
def AssertFunction(specification: str, layer: Layer, message: str | None = None) -> Layer:
    """`layer` between checks of its inputs and outputs, given as in `'bld,bl->bd'`.

    The weights and state become `((), those of layer, ())`.
    """
    return _Checked(specification, layer, message)


def assert_shape(specification: str) -> Callable[[Builder], Builder]:
    """Decorates a layer class or a function that builds a layer with checks such as `'bld->bd'`.

    A class keeps its weight tree. A function's result is wrapped in `AssertFunction`.
    """
    _sides(specification)

    def decorate(builder: Any) -> Any:
        message = f"Declared by {builder.__name__}."
        if not isinstance(builder, type):

            @functools.wraps(builder)
            def build(*args: Any, **kwargs: Any) -> Layer:
                return AssertFunction(specification, builder(*args, **kwargs), message)

            return build

        layer_class = cast(Any, builder)
        unchecked = layer_class.forward

        @functools.wraps(unchecked)
        def forward(self: Layer, inputs: Any) -> Any:
            _check(_words(_sides(specification)[0]), as_items(inputs), message)
            outputs = unchecked(self, inputs)
            _check_call(specification, inputs, outputs, message)
            return outputs

        layer_class.forward = forward
        return layer_class

    return decorate


def _words(spec: str) -> list[str]:
    return spec.replace(" ", "").split(",")


def _sides(specification: str) -> tuple[str, str]:
    before, arrow, after = specification.partition("->")
    if not arrow:
        raise ValueError(f"{specification!r} needs inputs and outputs, as in 'bld,bl->bd'.")
    return before, after


def _check_call(specification: str, inputs: Any, outputs: Any, message: str | None) -> None:
    before, after = map(_words, _sides(specification))
    arrays = as_items(inputs)[: len(before)] + as_items(outputs)[: len(after)]
    _check(before + after, arrays, message)


def _check(words: Sequence[str], arrays: Sequence[Any], message: str | None) -> None:
    shapes = [tuple(getattr(array, "shape", ())) for array in arrays]
    if problem := _mismatch(words, shapes):
        raise ValueError(
            f"AssertShape Error: shapes {', '.join(map(str, shapes))} do not fit "
            f"{','.join(words)!r}: {problem}. {message or ''}".rstrip()
        )


def _mismatch(words: Sequence[str], shapes: Sequence[tuple[Any, ...]]) -> str | None:
    """What is wrong with these shapes, if anything."""
    if len(words) != len(shapes):
        return f"expected {len(words)} arrays"
    sizes: dict[str, Any] = {str(digit): digit for digit in range(10)}
    for word, shape in zip(words, shapes, strict=True):
        if not _WORD.fullmatch(word):
            return f"{word!r} may hold only letters, digits and one '...'"
        head, dots, tail = word.partition("...")
        n_named = len(head) + len(tail)
        if len(shape) < n_named or (len(shape) > n_named and not dots):
            return f"{word!r} needs {'at least ' if dots else ''}{n_named} axes"
        end = len(shape) - len(tail)
        found = list(zip(head + tail, shape[: len(head)] + shape[end:], strict=True))
        if dots:
            found.append((dots, shape[len(head) : end]))
        for symbol, size in found:
            if sizes.setdefault(symbol, size) != size:
                return f"{symbol!r} should be {sizes[symbol]} but is {size}"
    return None
