"""The few kinds of value that pass through every part. `Signature` is in `shapes`."""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import jax
import numpy as np

Array: TypeAlias = jax.Array | np.ndarray
Key: TypeAlias = Array
"""A random key: `uint32[2]`, or one of JAX's typed keys."""
Tree: TypeAlias = Any
"""Arrays in nested tuples, lists and dicts, such as weights. Python has no narrower type for it."""
Fields: TypeAlias = tuple[Tree, ...]
"""A batch as a source gives it: inputs, targets and perhaps loss weights."""
Builder = TypeVar("Builder", bound=Callable[..., Any])
"""A class or function that a decorator hands back with the same signature."""
