"""The only place that patches other libraries or uses their private names.

Each function gets round a fault for which the library offers no public way, and a patch lasts only
for a `with` block. For each, tests/interop/test_workarounds.py fails once it is no longer needed.
"""

import inspect
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from types import ModuleType
from typing import Any
from unittest import mock

import gin
import jax
import jax.numpy as jnp
from jaxlib.mlir.dialects import stablehlo

STABLEHLO_OF_TENSORFLOW_2_20 = "1.12.1"


def older_stablehlo() -> AbstractContextManager[object]:
    """Has JAX write graphs that TensorFlow 2.20 and later can read.

    JAX writes for readers at most four weeks older than itself, and has no setting for it.
    TensorFlow's releases lag by months, and then refuse `erf` or `top_k`.
    """
    return mock.patch.object(
        stablehlo,
        "get_version_from_compatibility_requirement",
        lambda _: STABLEHLO_OF_TENSORFLOW_2_20,
    )


def current_functions() -> AbstractContextManager[object]:
    """A context with the `jnp.arange` and `jnp.cumsum` of now, which ends with those of its start.

    jax2onnx swaps JAX's functions for its own while it traces, and its arange fails on a free size.
    Its cumsum takes no positional axis, and stays in place for good.
    """
    return mock.patch.multiple(jnp, arange=jnp.arange, cumsum=jnp.cumsum)


@contextmanager
def onnx_convolutions_of_volumes() -> Iterator[None]:
    """Lets jax2onnx convert convolutions over three axes, whose layouts its tables lack."""
    from jax2onnx.plugins.jax.lax import conv

    if not hasattr(conv, "_canonical_kernel_layout"):  # Other models must export all the same.
        yield
        return

    def channels_first(layout: str) -> str:
        return "NC" + "DHW"[2 - len(layout) :]

    def kernel_first(layout: str, *, is_transpose: bool) -> str:
        return ("IO" if is_transpose else "OI") + "DHW"[2 - len(layout) :]

    arrays = {(0, 1, 2, 3, 4): "NCDHW", (0, 4, 1, 2, 3): "NDHWC"}
    kernels = {(0, 1, 2, 3, 4): "OIDHW", (4, 3, 0, 1, 2): "DHWIO"}
    with mock.patch.multiple(
        conv,
        _LAYOUT_MAP=conv._LAYOUT_MAP | arrays,
        _OUTPUT_LAYOUT_MAP=conv._OUTPUT_LAYOUT_MAP | arrays,
        _FILTER_LAYOUT_MAP=conv._FILTER_LAYOUT_MAP | kernels,
        _canonical_input_layout=channels_first,
        _canonical_kernel_layout=kernel_first,
    ):
        yield


def constants_in_equinox_states() -> AbstractContextManager[object]:
    """Lets an Equinox module put a constant into its state under `shard_map`, as BatchNorm does.

    `State.set` refuses a value whose sharding is not the old one's, and a constant has none.
    """
    from equinox.nn import State

    strict_set = State.set

    def set_like_old(state: Any, index: Any, value: Any) -> Any:
        alike = jax.tree.map(
            lambda new, old: jax.lax.select(True, new, old), value, state.get(index)
        )
        return strict_set(state, index, alike)

    return mock.patch.object(State, "set", set_like_old)


def no_gin_registration() -> AbstractContextManager[object]:
    """Makes gin's decorators do nothing. Gin has one table of names, and cannot forget a name."""

    def unregistered(target: Any = None, *_: Any, **__: Any) -> Any:
        return target if callable(target) else unregistered  # used bare, or with arguments

    return mock.patch.multiple(
        gin, configurable=unregistered, external_configurable=unregistered, register=unregistered
    )


def quick_stack_inspection() -> AbstractContextManager[object]:
    """Spares `inspect.stack` a search of all modules for each frame that has no file.

    Trax calls it for each layer that it defines, which would add half a minute to its import.
    """
    find_module = inspect.getmodule

    def find_quickly(obj: object, file: str | None = None) -> ModuleType | None:
        return None if file and file.startswith("<") else find_module(obj, file)

    return mock.patch.object(inspect, "getmodule", find_quickly)


def change_trax_modes(trax_layers: Iterable[Any], new_mode: Callable[[str], str]) -> None:
    """Changes the mode of layers of real Trax, which takes one only at construction."""
    for layer in trax_layers:
        if getattr(layer, "_mode", None) in ("train", "eval", "predict"):
            layer._mode = new_mode(layer._mode)
