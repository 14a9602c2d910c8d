"""Ready-made models. Each is a function that builds a layer from the public combinators."""

from trax_ring.models.mlp import MLP
from trax_ring.models.ring import RING
from trax_ring.models.rl import Policy
from trax_ring.models.rnn import GRULM, RNNLM, LSTMSeq2SeqAttn
from trax_ring.models.transformer import (
    Transformer,
    TransformerDecoder,
    TransformerEncoder,
    TransformerLM,
)

__all__ = [
    "GRULM",
    "MLP",
    "RING",
    "RNNLM",
    "LSTMSeq2SeqAttn",
    "Policy",
    "Transformer",
    "TransformerDecoder",
    "TransformerEncoder",
    "TransformerLM",
]
