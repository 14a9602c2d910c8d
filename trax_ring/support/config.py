"""Registration with gin."""

import functools
import importlib.util  # noqa: F401  (gin uses it without importing it)
import inspect
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar, cast

import gin

from trax_ring.support.plain_errors import with_plain_errors
from trax_ring.support.types import Builder

Thing = TypeVar("Thing")
Given: TypeAlias = Thing | Callable[..., Thing]
"""A thing, or what builds it, as gin's `@Name` gives."""


def configurable(builder: Builder) -> Builder:
    """Registers a class or function with gin, under its public name."""
    return with_plain_errors(gin.configurable(builder, module=public_home(builder.__module__)))


def public_home(module: str) -> str:
    """Where gin files and stored models find a module's names, wherever that module lives."""
    root, package, *rest = (*module.split("."), "")[:3]
    if package in ("train", "supervised") or (package, *rest) == ("text", "decoding"):
        return f"{root}.supervised.{rest[0]}"
    return f"{root}.{'layers' if package == 'core' else package}"


def built(given: Any, kind: Any, name: str) -> Any:
    """`given` if it is of this kind, or else what it returns, as gin's `@Name` needs."""
    is_builder = isinstance(given, type) or (callable(given) and not isinstance(given, kind))
    instance = given() if is_builder else given
    if not isinstance(instance, kind):
        expected = getattr(kind, "__name__", None) or " or ".join(k.__name__ for k in kind)
        raise ValueError(f"{name} must be, or return, an instance of {expected}; got {given!r}.")
    return instance


def standing_in_for(original: Callable[..., Any]) -> Callable[[Builder], Builder]:
    """`functools.wraps`, plus the signature, since gin does not look behind a wrapper for it."""

    def decorate(wrapper: Builder) -> Builder:
        functools.update_wrapper(wrapper, original)
        wrapper.__signature__ = inspect.signature(original)  # type: ignore[attr-defined]
        return wrapper

    return decorate


def passing_keywords_to(target: Callable[..., Any]) -> Callable[[Builder], Builder]:
    """Lists in place of a function's `**keywords` those that `target` takes, for gin and `help`.

    They are declared once, by `target`. Each has the default None, which leaves it to `target`.
    """

    def decorate(function: Builder) -> Builder:
        *own, _ = (signature := inspect.signature(function)).parameters.values()
        more = [
            parameter.replace(default=None)
            for name, parameter in inspect.signature(target).parameters.items()
            if parameter.kind is parameter.KEYWORD_ONLY and name not in signature.parameters
        ]
        listed = signature.replace(parameters=own + more)

        @functools.wraps(function)
        def checked(*args: Any, **kwargs: Any) -> Any:
            listed.bind_partial(*args, **kwargs)
            passed = {parameter.name for parameter in more}
            return function(
                *args, **{k: v for k, v in kwargs.items() if v is not None or k not in passed}
            )

        checked.__signature__ = listed  # type: ignore[attr-defined]
        return cast(Builder, checked)

    return decorate


def forcing(force: bool) -> dict[str, Any]:
    """The keyword that passes `force` on. Passing False would overrule a binding of gin's."""
    return {"force": True} if force else {}
