"""Layers: functions on a stack of arrays, and the combinators that build models from them."""

from trax_ring.core.freezing import freeze, trainable_mask, unfreeze
from trax_ring.core.parts import Named, find, named_weights, replace, weight_labels
from trax_ring.core.probing import probe
from trax_ring.core.summary import Summary, summary
from trax_ring.layers import (
    acceleration,
    activation_fns,
    adapters,
    attention,
    base,
    caches,
    combinators,
    convolution,
    core,
    efficient_attention,
    initializers,
    language,
    metrics,
    normalization,
    pooling,
    reshaping,
    reversible,
    rnn,
    totals,
)
from trax_ring.layers.acceleration import *
from trax_ring.layers.activation_fns import *
from trax_ring.layers.adapters import *
from trax_ring.layers.assert_shape import AssertFunction, AssertShape, assert_shape
from trax_ring.layers.attention import *
from trax_ring.layers.base import *
from trax_ring.layers.caches import *
from trax_ring.layers.combinators import *
from trax_ring.layers.convolution import *
from trax_ring.layers.core import *
from trax_ring.layers.efficient_attention import *
from trax_ring.layers.initializers import *
from trax_ring.layers.language import *
from trax_ring.layers.metrics import *
from trax_ring.layers.normalization import *
from trax_ring.layers.pooling import *
from trax_ring.layers.reshaping import *
from trax_ring.layers.reversible import *
from trax_ring.layers.rnn import *
from trax_ring.layers.totals import *

__all__ = ["Summary", "freeze", "summary", "trainable_mask", "unfreeze"]
__all__ += ["Named", "find", "named_weights", "probe", "replace", "weight_labels"]
__all__ += ["AssertFunction", "AssertShape", "assert_shape"]
# Each module of the catalogue lists its own public names.
__all__ += acceleration.__all__
__all__ += activation_fns.__all__
__all__ += adapters.__all__
__all__ += attention.__all__
__all__ += base.__all__
__all__ += caches.__all__
__all__ += combinators.__all__
__all__ += convolution.__all__
__all__ += core.__all__
__all__ += efficient_attention.__all__
__all__ += initializers.__all__
__all__ += language.__all__
__all__ += metrics.__all__
__all__ += normalization.__all__
__all__ += pooling.__all__
__all__ += reshaping.__all__
__all__ += reversible.__all__
__all__ += rnn.__all__
__all__ += totals.__all__
