"""Refusing the arguments that PyTorch's layers take and ours do not, with the cure."""

import numbers
from collections.abc import Sequence


def is_size(value: object) -> bool:
    """Whether `value` could count features or channels."""
    return isinstance(value, numbers.Integral) and not isinstance(value, bool) and int(value) > 0


def check_no_input_size(kind: str, surplus: object, *rest: object) -> None:
    """Refuses a call that began with the number of inputs, which left a size in `surplus`.

    `rest` is what the call should have been given, if not `surplus` alone.
    """
    if is_size(surplus):
        arguments = ", ".join(map(str, rest or [surplus]))
        raise ValueError(
            f"{kind} takes only the number of outputs: write {kind}({arguments}); init finds the "
            "number of inputs."
        )


def check_no_depth(cure: str, **arguments: object) -> None:
    """Refuses a size or a shape as one of the `arguments` of a norm. `cure` is the right call."""
    for name, value in arguments.items():
        if is_size(value) or isinstance(value, Sequence):
            raise ValueError(
                f"Write {cure}: init finds the number of channels, and {value} would be taken as "
                f"`{name}`."
            )


def check_initializers(**initializers: object) -> None:
    """Refuses what `init` could not call."""
    for name, initializer in initializers.items():
        if not callable(initializer):
            raise ValueError(
                f"{name} must be a function of a shape and a key, not {initializer!r}: write "
                "RandomNormalInitializer(0.02), or lambda shape, rng: jnp.zeros(shape)."
            )
