"""Real Trax (the extra `trax`) beside this package, and its layers inside our models."""

import copy
import importlib
from types import ModuleType
from typing import Any

import jax

from trax_ring.core import modes
from trax_ring.core.layer import Layer
from trax_ring.core.trees import walk
from trax_ring.interop import _workarounds
from trax_ring.support.config import configurable
from trax_ring.support.extras import import_extra

__all__ = ["FromTrax", "import_trax"]


@configurable
class FromTrax(Layer):
    """A layer of real Trax as one of ours, for use in our combinators and trainer.

    It has the name, weight and state trees and numbers of `trax_layer`, and starts with that
    layer's weights if it has any. `trax_layer` itself never changes: to take trained weights back,
    assign `trax_layer.weights = wrapper.weights`. To share weights, use one wrapper twice.
    """

    def __init__(self, trax_layer: Any) -> None:
        if not isinstance(trax_layer, import_trax().layers.Layer):
            raise ValueError(
                f"FromTrax wraps a layer of the trax package, not a {type(trax_layer).__name__} "
                f"from {type(trax_layer).__module__}. Our own layers need no wrapping."
            )
        super().__init__(trax_layer.n_in, trax_layer.n_out, trax_layer.name)
        self._trax_layer = trax_layer
        self.weights, self.state = trax_layer.weights, trax_layer.state

    def init_weights_and_state(self, input_signature: Any) -> None:
        shape_dtype = import_trax().shapes.ShapeDtype
        signature = jax.tree.map(lambda x: shape_dtype(x.shape, x.dtype), input_signature)
        self.weights, self.state = self._scratch_copy().init(signature, self.rng)

    def forward(self, inputs: Any) -> Any:
        layer = self._scratch_copy()
        _workarounds.change_trax_modes(walk(layer), lambda mode: modes.in_force(self, str(mode)))
        outputs, self.state = layer.pure_fn(inputs, self.weights, self.state, self.rng)
        return outputs

    def __repr__(self) -> str:
        return repr(self._trax_layer)

    def _scratch_copy(self) -> Any:
        """A copy that shares the arrays. Trax leaves keys and tracers on a layer that it runs."""
        arrays = jax.tree.leaves((self._trax_layer.weights, self._trax_layer.state))
        return copy.deepcopy(self._trax_layer, {id(array): array for array in arrays})


def import_trax(*submodules: str) -> ModuleType:
    """Imports real Trax without registering its names with gin, and returns the package.

    Both packages define `train`, `MLP`, `Adam` and so on, so after a plain `import trax` gin
    refuses a binding such as `train.steps` as ambiguous. Call this first; later imports of Trax
    then find it loaded. Whatever was imported before stays registered.

    Args:
      *submodules: Parts that `import trax` leaves out and that you need too, such as `"rl"`.
    """
    with _workarounds.no_gin_registration(), _workarounds.quick_stack_inspection():
        trax = import_extra("trax", "trax")
        for name in submodules:
            importlib.import_module(f"trax.{name}")
    return trax
