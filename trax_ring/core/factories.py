"""Functions that build layers."""

from typing import Any

from trax_ring.core import naming
from trax_ring.core.layer import Layer
from trax_ring.core.parts import Named
from trax_ring.support.recipes import recorded
from trax_ring.support.types import Builder


def factory(function: Builder) -> Builder:
    """Registers a function that builds a layer with gin, records its calls, and adds `name=`."""
    return recorded(naming.taking_name(function, _named))


def _named(name: str, built: Layer, arguments: list[Any]) -> Layer:
    if any(built is given for given in arguments):  # The caller's own layer keeps its name.
        return Named(name, built)
    naming.rename(built, name)
    return built
