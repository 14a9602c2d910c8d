"""Optimizers: rules that turn gradients into new weights."""

from trax_ring.optimizers.adafactor import Adafactor
from trax_ring.optimizers.adam import Adam, AdamW
from trax_ring.optimizers.base import SGD, Optimizer
from trax_ring.optimizers.momentum import Momentum
from trax_ring.optimizers.rms_prop import RMSProp
from trax_ring.optimizers.sm3 import SM3

__all__ = ["SGD", "SM3", "Adafactor", "Adam", "AdamW", "Momentum", "Optimizer", "RMSProp"]
