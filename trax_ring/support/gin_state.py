"""Gin's present configuration: what is bound, what was used, and doing without it for a while."""

import contextlib
import copy
import dataclasses
import re
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import gin

_STATEMENT = re.compile(r"^([\w/.]+)[ \t]*=.*(?:\n[ \t].*)*", re.M)
_HEADING = re.compile(r"^# Parameters for (.*):$", re.M)
_IMPORT = re.compile(r"^(?:import|from) .*", re.M)


class BindingKey(NamedTuple):
    """The parts of `a/b/module.Name.parameter`. A macro has an empty `name`."""

    scopes: tuple[str, ...]
    name: str
    parameter: str

    @classmethod
    def of(cls, text: str) -> "BindingKey":
        """Reads the left side of a statement."""
        *scopes, selector = text.split("/")
        owner, _, parameter = selector.rpartition(".")
        return cls(tuple(scopes), owner.rpartition(".")[2], parameter)


@dataclasses.dataclass
class Usage:
    """What gin does not record of its configuration.

    Attributes:
      in_files: The left sides of the statements in the files that the user named. An included file
        is a stock to draw on, and need not apply in full.
      overrides: Those of the single bindings.
      referenced: The names that follow an `@` anywhere, without scope and module.
      used: Statements that took effect, but that gin's operative configuration does not list.
    """

    in_files: list[str] = dataclasses.field(default_factory=list)
    overrides: list[str] = dataclasses.field(default_factory=list)
    referenced: set[str] = dataclasses.field(default_factory=set)
    used: dict[str, str] = dataclasses.field(default_factory=dict)


def usage() -> Usage:
    """That of the present configuration. Gin holds it, so that `gin.clear_config` ends it."""
    return gin.config.singleton_value(__name__, Usage)


def is_in_use() -> bool:
    """Whether anything is bound."""
    return bool(gin.config_str())


def statements(text: str) -> dict[str, str]:
    """The bindings and macros of a gin text, by their left sides."""
    return {match[1]: match[0] for match in _STATEMENT.finditer(text.strip())}


def operative_config() -> str:
    """`gin.operative_config_str()`, and the bindings that were used without gin's knowledge."""
    text = gin.operative_config_str()
    listed = statements(text)
    more = [line for key, line in usage().used.items() if key not in listed]
    return "\n".join([text, *more, ""]) if more else text


def use_bindings(target: Callable[..., Any], names: Collection[str]) -> dict[str, Any]:
    """What gin binds to these parameters of `target`, for a caller who acts on it instead."""
    for text, line in statements(gin.config_str()).items():
        key = BindingKey.of(text)
        if key.name == target.__name__ and key.parameter in names:
            usage().used[text] = line
    bound = gin.get_bindings(target, resolve_references=False)
    # Copying resolves gin's references.
    return copy.deepcopy({name: value for name, value in bound.items() if name in names})


def overrule(target: Callable[..., Any], names: Collection[str]) -> None:
    """Lets a file's bindings of these parameters go unused, as another setting replaces them."""
    replaced = {BindingKey((), getattr(target, "__name__", ""), name) for name in names}
    usage().in_files = [text for text in usage().in_files if BindingKey.of(text) not in replaced]


def unused_bindings() -> list[str]:
    """The bindings that the user stated and that no call has taken so far.

    A file's bindings for a part that was later exchanged for another do not count.
    """
    stated, taken = usage(), list(map(BindingKey.of, statements(operative_config())))
    exchanged = stated.referenced - {key.name for key in taken}

    def is_taken(key: BindingKey) -> bool:
        return any(use._replace(scopes=use.scopes[: len(key.scopes)]) == key for use in taken)

    in_files = [text for text in stated.in_files if BindingKey.of(text).name not in exchanged]
    keys = {text: BindingKey.of(text) for text in (*in_files, *stated.overrides)}
    return [text for text, key in keys.items() if key.name and not is_taken(key)]


def notice_of_unused() -> list[str]:
    """What to tell the user before a long run, of bindings that may yet be used but hardly will."""
    keys = [key for key in unused_bindings() if BindingKey.of(key).name not in usage().referenced]
    advice = "Unless the job calls that later, stop it and take the binding out."
    return [f"{', '.join(keys)} has had no effect so far. {advice}"] if keys else []


def all_bindings() -> dict[Any, Any]:
    """The bound values, also those that have no form as text, by keys for `gin.bind_parameter`."""
    text, values = gin.config_str(), {}
    for macro in (key for key in statements(text) if "." not in key):
        values[f"%{macro}"] = gin.query_parameter(f"%{macro}")
    for selector in _HEADING.findall(text):
        # Under dynamic registration, a heading may name something by the alias of its module.
        with gin.config_scope(None), contextlib.suppress(ValueError):
            bound = gin.get_bindings(selector, resolve_references=False, inherit_scopes=False)
            values |= {f"{selector}.{name}": value for name, value in bound.items()}
    # In full, since a later import can make a short name ambiguous.
    return {gin.config.ParsedBindingKey.parse(key): value for key, value in values.items()}


@contextlib.contextmanager
def bindings_set_aside() -> Iterator[None]:
    """Runs a block from an empty gin configuration, then puts the user's back.

    Gin cannot be told again which bindings were used before, so `operative_config` keeps those.
    """
    text, bindings, was_locked = gin.config_str(), all_bindings(), gin.config_is_locked()
    source = _IMPORT.findall(text)
    if any("__gin__" in line for line in source):  # for the headings that `all_bindings` skips
        source += [line for key, line in statements(text).items() if "." in key]
    usage().used = statements(operative_config())
    singletons = _singletons()
    gin.clear_config()
    try:
        with gin.config_scope(None):
            yield
    finally:
        gin.clear_config()
        gin.parse_config(source)
        for key, value in bindings.items():
            gin.bind_parameter(key, value)
        for key, value in singletons.items():
            gin.config.singleton_value(key, lambda value=value: value)
        if was_locked:
            gin.finalize()


def _singletons() -> dict[str, Any]:
    """The usage, and what `@scope/singleton()` has built so far."""
    scopes = [key.scopes for key in map(BindingKey.of, usage().used) if key.name == "singleton"]
    found = {}
    for name in (__name__, *map("/".join, scopes)):
        with contextlib.suppress(ValueError):  # Its constructor has failed, or is still running.
            found[name] = gin.config.singleton_value(name)
    return found
