"""Layers made of plain functions."""

import inspect
from collections.abc import Callable

from trax_ring.core import fixed_modes
from trax_ring.core.factories import factory
from trax_ring.core.info import info_of
from trax_ring.core.layer import Layer
from trax_ring.core.stack import check_n_outputs
from trax_ring.support.types import Tree


class PureLayer(Layer):
    """A layer without weights or state. `forward_fn` gets all its inputs as one argument."""

    def __init__(
        self,
        forward_fn: Callable[[Tree], Tree],
        n_in: int = 1,
        n_out: int = 1,
        name: str = "PureLayer",
    ) -> None:
        super().__init__(n_in, n_out, name)
        info_of(self).is_function = True
        self._forward_fn = forward_fn
        fixed_modes.note_held(self, forward_fn)

    def forward(self, inputs: Tree) -> Tree:
        if self.n_in != 1:
            if not isinstance(inputs, tuple | list):
                raise TypeError(f"Expected input to be a tuple or list of {self.n_in} items.")
            if len(inputs) != self.n_in:
                raise ValueError(f"Got {len(inputs)} inputs, but the layer takes {self.n_in}.")
        outputs = self._apply(inputs)
        check_n_outputs(outputs, self.n_out)
        return () if outputs is None else outputs

    def _apply(self, inputs: Tree) -> Tree:
        return self._forward_fn(inputs)


class _RandomLayer(PureLayer):
    """Its function gets the key on top of the inputs."""

    def _apply(self, inputs: Tree) -> Tree:
        return self._forward_fn((self.rng, inputs) if self.n_in == 1 else (self.rng, *inputs))


@factory
def Fn(name: str, f: Callable[..., Tree], n_out: int = 1) -> Layer:
    """A layer without weights that applies `f`, taking one stack item for each parameter.

    Keyword-only parameters keep their defaults, as do those that `functools.partial` has bound.
    """
    n_in = _n_parameters(name, f)
    layer = PureLayer(f if n_in == 1 else lambda items: f(*items), n_in, n_out, name)
    fixed_modes.note_held(layer, f)
    return layer


@factory
def RandomFn(name: str, f: Callable[..., Tree], n_out: int = 1) -> Layer:
    """Like `Fn`, but `f` gets a random key first and then the stack items. Random in every mode.

    Training gives it a new key at each step. A plain call repeats its numbers unless it is given
    another `rng`.

        RandomFn("Noise", lambda key, x: x + jax.random.normal(key, x.shape))
    """
    n_in = _n_parameters(name, f) - 1
    if n_in < 0:
        raise ValueError(f"The function of {name} must take a key first, as in lambda key, x: ...")
    layer = _RandomLayer(lambda items: f(*items), n_in, n_out, name)
    fixed_modes.note_held(layer, f)
    return layer


def _n_parameters(name: str, f: Callable[..., Tree]) -> int:
    """How many arguments `f` needs, if that is certain."""
    parameters = [
        parameter
        for parameter in inspect.signature(f).parameters.values()
        if parameter.kind is not parameter.KEYWORD_ONLY or parameter.default is parameter.empty
    ]
    for parameter in parameters:
        if parameter.kind is parameter.VAR_POSITIONAL:
            problem = "variable args"
        elif parameter.kind in (parameter.VAR_KEYWORD, parameter.KEYWORD_ONLY):
            problem = "keyword arguments"
        elif parameter.default is not parameter.empty:
            problem = "default arguments"
        else:
            continue
        raise ValueError(
            f"Function has {problem} (not allowed): {name} needs one plain parameter per input. "
            "Wrap it, as in lambda x: f(x)."
        )
    return len(parameters)
