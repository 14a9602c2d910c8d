"""Where a layer's weights, state and key live while it runs.

Trax's layers read `self.weights` and assign `self.state`, yet `pure_fn` must not touch the layer.
So a call opens a scope: assignments land in it, reads look there first, and it is dropped at the
end unless the caller commits it. Scopes belong to one thread, so calls never see each other's.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator
from typing import Any, Protocol

import jax

Observer = Callable[[Any, Any, Any], None]
"""Called with `(layer, inputs, outputs)` after each layer that runs."""


class Holder(Protocol):
    """Anything that keeps its values outside of scopes in `_stored`."""

    _stored: dict[str, Any]


class Scope:
    """Assignments made since a call began, on top of those of the calls around it."""

    def __init__(self, parent: "Scope | None") -> None:
        self.parent = parent
        self.values: dict[tuple[int, str], tuple[Holder, Any]] = {}
        self.initialized: set[int] = parent.initialized if parent else set()
        self.observer: Observer | None = parent.observer if parent else None

    def commit(self, *fields: str) -> None:
        """Hands the assignments to `fields` on to the enclosing scope, or to the layers."""
        for field in fields:
            assigned = [entry for (_, name), entry in self.values.items() if name == field]
            # A tracer kept on a layer would outlive its transformation.
            if self.parent is None and is_traced([value for _, value in assigned]):
                continue
            for holder, value in assigned:
                _write_to(self.parent, holder, field, value)


_innermost: contextvars.ContextVar[Scope | None] = contextvars.ContextVar("scope", default=None)


@contextlib.contextmanager
def opened() -> Iterator[Scope]:
    """Runs a block in a scope of its own."""
    scope = Scope(_innermost.get())
    token = _innermost.set(scope)
    try:
        yield scope
    finally:
        _innermost.reset(token)


def read(holder: Holder, field: str) -> Any:
    """The innermost value of `field`."""
    scope = _innermost.get()
    while scope is not None:
        if (id(holder), field) in scope.values:
            return scope.values[id(holder), field][1]
        scope = scope.parent
    return holder._stored[field]


def write(holder: Holder, field: str, value: Any) -> None:
    """Assigns `field` in the innermost scope, or for good if there is none."""
    _write_to(_innermost.get(), holder, field, value)


def notify(layer: Holder, inputs: Any, outputs: Any) -> None:
    """Tells the scope's observer, if it has one, that `layer` ran."""
    scope = _innermost.get()
    if scope is not None and scope.observer is not None:
        scope.observer(layer, inputs, outputs)


def is_traced(tree: Any) -> bool:
    """Tells whether any leaf stands for a value inside `jit`, `grad` or the like."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def _write_to(scope: Scope | None, holder: Holder, field: str, value: Any) -> None:
    if scope is None:
        holder._stored[field] = value
    else:
        scope.values[id(holder), field] = holder, value
