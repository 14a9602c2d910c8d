"""From a user's own files to predictions: `fit`, `evaluate` and `predict`."""

from trax_ring.fitting.scores import Scores
from trax_ring.fitting.trained import TrainedModel, evaluate, predict
from trax_ring.fitting.training import fit
from trax_ring.storage.ledger import Ledger

__all__ = ["Ledger", "Scores", "TrainedModel", "evaluate", "fit", "predict"]
