"""JAX under the names that Trax gave it, and functions on trees of arrays."""

import sys

from jax import checkpoint as remat
from jax import device_count as global_device_count
from jax import grad, jit, local_device_count, numpy, pmap, value_and_grad, vjp, vmap
from jax import local_device_count as device_count
from jax.lax import (
    cond,
    dynamic_slice,
    dynamic_slice_in_dim,
    dynamic_update_slice,
    dynamic_update_slice_in_dim,
    erf,
    fori_loop,
    lt,
    map,
    psum,
    sort_key_val,
    stop_gradient,
    top_k,
)
from jax.nn import logsumexp, sigmoid
from jax.nn import sigmoid as expit

from trax_ring.fastmath import ops, random
from trax_ring.fastmath._trees import (
    nested_map,
    nested_map_multiarg,
    nested_stack,
    nested_zip,
    tree_flatten,
    tree_leaves,
    tree_unflatten,
)
from trax_ring.fastmath.ops import *
from trax_ring.fastmath.signatures import abstract_eval

__all__ = [
    "abstract_eval",
    "cond",
    "device_count",
    "dynamic_slice",
    "dynamic_slice_in_dim",
    "dynamic_update_slice",
    "dynamic_update_slice_in_dim",
    "erf",
    "expit",
    "fori_loop",
    "global_device_count",
    "grad",
    "jit",
    "local_device_count",
    "logsumexp",
    "lt",
    "map",
    "nested_map",
    "nested_map_multiarg",
    "nested_stack",
    "nested_zip",
    "numpy",
    "pmap",
    "psum",
    "random",
    "remat",
    "sigmoid",
    "sort_key_val",
    "stop_gradient",
    "top_k",
    "tree_flatten",
    "tree_leaves",
    "tree_unflatten",
    "value_and_grad",
    "vjp",
    "vmap",
]
__all__ += ops.__all__

sys.modules[f"{__name__}.numpy"] = numpy  # so that it can be imported, as `os.path` can
