"""Ready-made models. Each is a function that builds a layer from the public combinators."""

from trax_ring.models import reformer, rnn, transformer
from trax_ring.models.bert import BERT
from trax_ring.models.decoders import GPT2, Llama
from trax_ring.models.mlp import MLP
from trax_ring.models.reformer import *
from trax_ring.models.resnet import ResNet, Resnet50, WideResnet
from trax_ring.models.ring import RING
from trax_ring.models.rl import Policy
from trax_ring.models.rnn import *
from trax_ring.models.small import SmallResNet, TableMLP
from trax_ring.models.transformer import *

__all__ = [
    "BERT",
    "GPT2",
    "MLP",
    "RING",
    "Llama",
    "Policy",
    "ResNet",
    "Resnet50",
    "SmallResNet",
    "TableMLP",
    "WideResnet",
]
__all__ += reformer.__all__
__all__ += rnn.__all__
__all__ += transformer.__all__
