"""Update rules: what one step of the trainer does to the weights."""

from trax_ring.supervised.rules.backprop import Backprop, TruncatedBackprop
from trax_ring.supervised.rules.base import Objective, Sharded, Step, UpdateRule, Variables
from trax_ring.supervised.rules.evolution import EvolutionStrategies
from trax_ring.supervised.rules.variational_em import VariationalEM

__all__ = [
    "Backprop",
    "EvolutionStrategies",
    "Objective",
    "Sharded",
    "Step",
    "TruncatedBackprop",
    "UpdateRule",
    "Variables",
    "VariationalEM",
]
