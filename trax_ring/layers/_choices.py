"""Discrete choices, which a reversible layer's gradient must repeat and not make again.

Rebuilt inputs differ from the true ones by rounding, and that may flip a choice such as a hash
bucket. So while a `ReversibleSerial` runs, a layer that chooses has a tape as its state. The tape
passes through `Remat` as any state does, and never leaves the call.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator

import jax

from trax_ring.core import trees
from trax_ring.core.layer import Layer
from trax_ring.layers.control import Cond, Scan
from trax_ring.support.types import Array, Tree


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Tape:
    state: Tree
    choices: tuple[Array, ...] = ()
    position: int = dataclasses.field(default=0, metadata={"static": True})


class Choosing(Layer):
    """A layer whose outputs jump with its inputs."""

    def _choose(self, choose: Callable[[], Array]) -> Array:
        """The next choice on the tape, or else a new one. Only `choose` may use the state."""
        if not isinstance(tape := self.state, _Tape):
            return choose()
        self.state = tape.state
        choices = tape.choices if tape.choices[tape.position :] else (*tape.choices, choose())
        self.state = _Tape(self.state, choices, tape.position + 1)
        return choices[tape.position]


@contextlib.contextmanager
def taping(model: Layer) -> Iterator[set[Layer]]:
    """Records choices in a block. Gives the layers that cannot, as their state may not grow."""
    loops = [part for part in trees.walk(model) if isinstance(part, Scan | Cond)]
    untaped = {layer for loop in loops for layer in _choosing(loop)}
    taped = [layer for layer in _choosing(model) - untaped if not _is_tape(layer.state)]
    for layer in taped:
        layer.state = _Tape(layer.state)
    yield untaped
    for layer in taped:
        layer.state = layer.state.state


def replaying(state: Tree, new_state: Tree) -> Tree:
    """The state with which a call that went from `state` to `new_state` repeats its choices."""
    recorded = filter(_is_tape, jax.tree.leaves(new_state, is_leaf=_is_tape))

    def filled(node: Tree) -> Tree:
        return dataclasses.replace(node, choices=next(recorded).choices) if _is_tape(node) else node

    return jax.tree.map(filled, state, is_leaf=_is_tape)


def _choosing(model: Layer) -> set[Layer]:
    return {part for part in trees.walk(model) if isinstance(part, Choosing)}


def _is_tape(node: Tree) -> bool:
    return isinstance(node, _Tape)
