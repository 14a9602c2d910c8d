"""The short report of a failure inside a layer."""

import contextlib
import linecache
import os
import sys
import textwrap
from pathlib import Path
from types import FrameType
from typing import Any

import gin
import numpy as np

from trax_ring.core import trees
from trax_ring.core.info import Node, SourceLine, info_of
from trax_ring.fastmath import nested_map
from trax_ring.shapes import Signature
from trax_ring.support.types import Tree

_LIBRARY_FILES = (
    f"{Path(__file__).parents[1]}{os.sep}",
    f"{Path(gin.__file__).parent}{os.sep}",
    contextlib.__file__,
)
_MAX_CAUSE_LINES = 6
_MAX_PATH_STEPS = 8
_MAX_WIDTH = 300


class LayerError(ValueError):
    """A failure inside a layer: the path to it, the line that built it, its inputs, the cause.

    The message has at most 15 lines; the original exception is `__cause__`. With a message as
    its only argument it is an ordinary exception, as libraries that rebuild exceptions expect.
    """

    def __init__(
        self,
        layer_name: str,
        function_name: str | None = None,
        caller: dict[str, Any] | None = None,
        input_signature: Signature | None = None,
        traceback_string: str = "",
    ) -> None:
        self._layer_name = layer_name
        self._function_name = function_name
        self._caller = caller
        self._inputs = described(input_signature)
        self._cause = traceback_string
        self._path = [layer_name]
        self._advice: list[str] = []
        self._stack: str | None = None
        self._outermost_layer_id: int | None = None
        super().__init__(self.message)

    @property
    def message(self) -> str:
        """The report as text."""
        if self._function_name is None:
            return self._layer_name
        path = self._path
        if len(path) > _MAX_PATH_STEPS:
            path = [*path[:3], "...", *path[-4:]]
        lines = [
            *self._advice,
            f"Exception passing through layer {self._layer_name} (in {self._function_name}):",
            f"  path:   {' > '.join(path)}",
        ]
        if self._caller:
            file, number = self._caller["filename"], self._caller["lineno"]
            lines.append(f"  built:  {Path(*Path(file).parts[-3:])}, line {number}")
            if source := linecache.getline(file, number).strip():
                lines.append(f"          {source}")
        lines.append(f"  inputs: {self._inputs}")
        if self._stack not in (None, self._inputs):
            lines.append(f"  stack:  {self._stack}")
        cause = [line for line in self._cause.splitlines() if line.strip()][:_MAX_CAUSE_LINES]
        lines += ("  cause:  " + textwrap.indent("\n".join(cause), " " * 10).lstrip()).splitlines()
        return "\n".join(
            line if len(line) <= _MAX_WIDTH else line[:_MAX_WIDTH] + "..." for line in lines
        )

    def advise(self, cure: str) -> None:
        """Puts what to do in front of the report."""
        self._advice = [cure]
        self.args = (self.message,)

    def note_stack(self, stack: Tree) -> None:
        """Records the stack of the innermost Serial that the error passes through."""
        if self._stack is None:
            self._stack = described(stack)
            self.args = (self.message,)

    def _pass_through(self, layer: Node) -> None:
        """Puts `layer` in front of the path."""
        if self._outermost_layer_id not in (None, id(layer)):
            children = [id(child) for child in layer.sublayers]
            known = self._outermost_layer_id in children
            if self._advice and not children:
                self._advice = [
                    f"{layer.name} must list the layers that it calls, so that they get weights "
                    "and are trained. Write self._sublayers = [a, b] in its constructor."
                ]
            position = f"[{children.index(self._outermost_layer_id)}]" if known else ""
            self._path.insert(0, layer.name + position)
            self.args = (self.message,)
        self._outermost_layer_id = id(layer)


class Reporting:
    """Turns a failure in its block into one LayerError, whose path grows as it travels outward."""

    def __init__(self, layer: Node, method: str, inputs: Tree) -> None:
        self._layer, self._method, self._inputs = layer, method, inputs

    def __enter__(self) -> None:
        return None

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        layer = self._layer
        if isinstance(error, LayerError):
            error._pass_through(layer)
            # The path says all that the frames of the nested combinators would.
            raise error.with_traceback(None)
        if isinstance(error, Exception):
            cause = f"{type(error).__name__}: {error}"
            line = info_of(layer).built_at
            caller = line._asdict() if line else None
            report = LayerError(layer.name, self._method, caller, self._inputs, cause)
            if self._method != "init" and trees.awaits_init(layer):
                report.advise("The layer has no weights yet: call init(shapes.signature(x)) first.")
            report._pass_through(layer)
            raise report from error


def users_line(layer: Node) -> SourceLine | None:
    """The innermost line outside this package, and outside `layer`'s constructors, now running."""
    frame: FrameType | None = sys._getframe(1)  # noqa: TID251, SLF001
    while frame is not None:
        code = frame.f_code
        in_constructor = code.co_name == "__init__" and frame.f_locals[code.co_varnames[0]] is layer
        if not in_constructor and not code.co_filename.startswith(_LIBRARY_FILES):
            return SourceLine(code.co_filename, frame.f_lineno)
        frame = frame.f_back
    return None


def described(tree: Tree) -> str:
    """Arrays or signatures in the short form `float32[2, 3]`."""

    def describe(item: Any) -> str:
        if hasattr(item, "shape") and hasattr(item, "dtype"):
            dtype = np.dtype(item.dtype) if isinstance(item.dtype, type) else item.dtype
            return f"{dtype}{list(item.shape)}"
        return type(item).__name__

    items = tree if isinstance(tree, tuple | list) else [tree]
    return ", ".join(str(nested_map(describe, item)) for item in items).replace("'", "") or "none"
