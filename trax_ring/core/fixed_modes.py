"""Layers that cannot follow the mode of a call, because they acted on their `mode` argument.

Keeping that argument in `self._mode`, or handing it to sublayers, leaves the choice to each call.
Testing it, as in `rate if mode == "train" else 0`, makes the choice for good. So a constructor gets
the argument as a string that tells what it was compared with, and the layer is refused in a mode
for which one of those tests would come out differently.
"""

import contextlib
import dataclasses
import inspect
from collections.abc import Callable
from typing import Any, cast

from trax_ring.core import modes, scopes, trees
from trax_ring.core.info import Node, attach, info_of, note_of
from trax_ring.support.config import standing_in_for
from trax_ring.support.types import Builder, Tree


class _Argument(str):
    """The `mode` that a constructor was given."""

    def __init__(self, _: str) -> None:
        self.compared_with: set[str] = set()
        self.is_being_built = True

    def __eq__(self, other: object) -> bool:
        if type(other) is str:
            self.compared_with.add(other)
        return super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return self.__eq__(other) is not True

    def __hash__(self) -> int:
        self.compared_with.update(modes.MODES)  # A dict or set may hold any of them.
        return super().__hash__()

    def __deepcopy__(self, _: object) -> "_Argument":
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _Argument, (str(self),), vars(self)

    def rules_out(self, mode: str) -> bool:
        """Whether a test of this argument has another result for `mode`."""
        return mode != str(self) and not self.compared_with.isdisjoint((mode, str(self)))


@dataclasses.dataclass
class _Built:
    """The note on a layer whose constructors took a mode."""

    arguments: list[_Argument]
    twin: Node | None = None
    """The same layer as the user built it for evaluation."""


def watching(builder: Builder) -> Builder:
    """An `__init__`, or a function that builds a layer, with its `mode` argument watched."""
    signature = inspect.signature(builder)
    if "mode" not in signature.parameters:
        return builder

    @standing_in_for(builder)
    def build(*args: Any, **kwargs: Any) -> Any:
        call = signature.bind_partial(*args, **kwargs)
        mode = call.arguments.get("mode", signature.parameters["mode"].default)
        if not modes.is_mode(mode) or str(mode) == "predict":
            return builder(*args, **kwargs)
        argument = call.arguments["mode"] = _Argument(str(mode))
        if is_init := builder.__name__ == "__init__":
            _add(args[0], argument)
        built = builder(*call.args, **call.kwargs)
        argument.is_being_built = False
        if trees.is_layer(layer := args[0] if is_init else built):
            if not is_init:
                _add(layer, argument)
            if info_of(layer).built_mode is None:
                info_of(layer).built_mode = str(mode)
        return built

    return cast(Builder, build)


def note_held(layer: Node, function: Callable[..., Any]) -> None:
    """Ties `layer` to the `mode` that its function holds, which no call can change."""
    if modes.is_mode(mode := _mode_held_by(function)) and str(mode) != "predict":
        argument = _Argument(str(mode))
        argument.compared_with, argument.is_being_built = set(modes.MODES), False
        _add(layer, argument)
        info_of(layer).built_mode = info_of(layer).built_mode or str(argument)


def argument_of(layer: Node) -> str | None:
    """What `self.mode` is while a constructor runs, so that a test of it is noticed too."""
    if built := note_of(layer, _Built):
        for argument in built.arguments:
            if argument.is_being_built and str(argument) == info_of(layer).built_mode:
                return argument
    return None


def pair(model: Node, eval_model: Node) -> None:
    """Has each layer of `eval_model` run in place of its twin in `model` where that one cannot."""
    if model is eval_model or model.name != eval_model.name:
        return
    if built := note_of(model, _Built):
        built.twin = eval_model
    if len(model.sublayers) == len(eval_model.sublayers):
        for layers in zip(model.sublayers, eval_model.sublayers, strict=True):
            pair(*layers)


def guarded(layer: Node, forward: Callable[[Tree], Tree]) -> Callable[[Tree], Tree]:
    """The layer's `forward`, which gives no outputs of another mode than the one in force."""
    built, scope = note_of(layer, _Built), scopes.current()
    if built is None or (scope and scope.kept is not None):  # `init` wants only the shapes.
        return forward

    def run(x: Tree) -> Tree:
        mode = _wanted_mode(layer)
        if built.twin and mode == "eval" and _obstacle(built, mode):
            arrays = layer.weights, layer.state
            outputs, layer.state = built.twin.pure_fn(x, *arrays, layer.rng, mode=mode)
            return outputs
        outputs = forward(x)  # The test may be in here.
        if argument := _obstacle(built, mode):
            raise ValueError(
                f"{layer.name} was built in {argument!r} mode and cannot run in {mode!r} mode: it "
                "tests the `mode` that it was built with. Test self.mode in forward instead. Or "
                f"build it with mode={mode!r}; to train, pass a function of `mode` as the model."
            )
        return outputs

    return run


def _mode_held_by(function: Callable[..., Any]) -> object:
    """The default of a function's parameter `mode`, or else the `mode` that it closes over."""
    # A plain function that builds a model is not watched, so only the closure shows its mode.
    with contextlib.suppress(ValueError):  # no signature, no such variable, or no value yet
        if parameter := inspect.signature(function).parameters.get("mode"):
            return parameter.default
        if inspect.isfunction(function) and function.__closure__:
            return function.__closure__[function.__code__.co_freevars.index("mode")].cell_contents
    return None


def _wanted_mode(layer: Node) -> str:
    mode = modes.in_force(layer)
    if mode == "eval" and info_of(layer).is_frozen:
        # A combinator is in 'train' mode as long as one of its parts trains.
        is_partly = any(modes.in_force(part) == "train" for part in trees.walk(layer))
        return "train" if is_partly else mode
    return "eval" if mode == "predict" else mode


def _obstacle(built: _Built, mode: str) -> _Argument | None:
    return next((argument for argument in built.arguments if argument.rules_out(mode)), None)


def _add(layer: Node, argument: _Argument) -> None:
    earlier = note_of(layer, _Built) or _Built([])
    attach(layer, _Built([*earlier.arguments, argument]))
