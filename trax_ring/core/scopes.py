"""Where a layer's weights, state and key live while it runs.

Trax's layers read `self.weights` and assign `self.state`, yet `pure_fn` must not touch the layer.
So a call opens a scope: assignments land in it, reads look there first, and it is dropped at the
end unless the caller commits it. Scopes belong to one thread, so calls never see each other's.
"""

import contextlib
import contextvars
from collections.abc import Callable, Container, Iterator
from typing import Any

import jax

from trax_ring.core.info import LayerInfo, Node, info_of
from trax_ring.support.types import Tree

Interceptor = Callable[[Any, Callable[[Tree], Tree], Tree], Tree]
"""Called with `(layer, forward, inputs)` in place of `forward(inputs)`."""


class Scope:
    """Assignments made since a call began, on top of those of the calls around it."""

    def __init__(self, parent: "Scope | None") -> None:
        self.parent = parent
        self.values: dict[tuple[LayerInfo, str], Any] = {}
        self.initialized: set[int] = parent.initialized if parent else set()
        self.interceptors: tuple[tuple[Container[Any], Interceptor], ...] = (
            parent.interceptors if parent else ()
        )
        self.kept: dict[int, tuple[Tree, Tree]] | None = parent.kept if parent else None
        """During `init`: the weights and state that are to stay, by layer."""
        self.is_running: bool = parent.is_running if parent else False
        self.pure_model: Node | None = parent.pure_model if parent else None
        """The layer on which the outermost call was made, if that call is `pure_fn`."""

    def commit(self, *fields: str) -> None:
        """Hands the assignments to `fields` on to the enclosing scope, or to the layers."""
        for field in fields:
            assigned = {info: new for (info, name), new in self.values.items() if name == field}
            # A tracer kept on a layer would outlive its transformation.
            if self.parent is None and is_traced(list(assigned.values())):
                continue
            for info, value in assigned.items():
                _write_to(self.parent, info, field, value)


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


@contextlib.contextmanager
def intercepting(layers: Container[Any], interceptor: Interceptor) -> Iterator[None]:
    """Runs a block in a scope in which `interceptor` runs these layers, whatever model has them."""
    with opened() as scope:
        scope.interceptors = (*scope.interceptors, (layers, interceptor))
        yield


def current() -> Scope | None:
    """The innermost scope, if a call is under way."""
    return _innermost.get()


def read(layer: Node, field: str) -> Any:
    """The innermost value of `field`."""
    info, scope = info_of(layer), assigning(layer, field)
    return scope.values[info, field] if scope else getattr(info, field)


def assigning(layer: Node, field: str) -> Scope | None:
    """The innermost scope in which `field` was assigned."""
    scope, key = _innermost.get(), (info_of(layer), field)
    while scope is not None and key not in scope.values:
        scope = scope.parent
    return scope


def write(layer: Node, field: str, value: Any) -> None:
    """Assigns `field` in the innermost scope, or for good if there is none."""
    _write_to(_innermost.get(), info_of(layer), field, value)


def is_traced(tree: Tree) -> bool:
    """Tells whether any leaf stands for a value inside `jit`, `grad` or the like."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def _write_to(scope: Scope | None, info: LayerInfo, field: str, value: Any) -> None:
    if scope is None:
        setattr(info, field, value)
    else:
        scope.values[info, field] = value
