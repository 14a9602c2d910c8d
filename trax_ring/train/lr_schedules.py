"""Learning-rate schedules: each function here returns `f(step) -> float`, to run on the host."""

import math
from collections.abc import Callable
from typing import Any

from trax_ring.support.checks import check_unset
from trax_ring.support.recipes import recorded

__all__ = ["MultifactorSchedule", "constant", "multifactor", "warmup", "warmup_and_rsqrt_decay"]

Schedule = Callable[[int], float]

_FACTORS_THAT_READ = {
    "constant": {"constant", "two_constants"},
    "warmup_steps": {"linear_warmup", "rsqrt_decay", "rsqrt_normalized_decay", "cosine_decay"},
    "decay_factor": {"decay_every"},
    "steps_per_decay": {"decay_every"},
    "steps_per_cycle": {"cosine_decay"},
    "second_constant": {"two_constants"},
    "second_constant_step": {"two_constants"},
}


@recorded
def constant(value: float) -> Schedule:
    """`value` from step 1 on. As in Trax, step 0 has rate 0."""
    return lambda step: float(value * _ramp(step, 1))


@recorded
def warmup(n_warmup_steps: int, max_value: float) -> Schedule:
    """Rises linearly from 0, reaches `max_value` at step `n_warmup_steps + 1` and stays there."""
    return lambda step: float(max_value * _ramp(step, n_warmup_steps + 1))


@recorded
def warmup_and_rsqrt_decay(n_warmup_steps: int, max_value: float) -> Schedule:
    """Rises like `warmup`, then falls in proportion to `1 / √step`."""
    peak = n_warmup_steps + 1
    return lambda step: float(max_value * _ramp(step, peak) * math.sqrt(peak / max(step, peak)))


@recorded
def multifactor(
    factors: str = "constant * linear_warmup * rsqrt_decay",
    constant: float = 0.1,
    warmup_steps: int = 400,
    decay_factor: float = 0.5,
    steps_per_decay: int = 20000,
    steps_per_cycle: int = 100000,
    second_constant: float = 0.01,
    second_constant_step: int = 10000,
    minimum: float = 0,
) -> Schedule:
    """The product of the `factors` named, but at least `minimum`.

    With `W` for `warmup_steps`, the factors are:

    - `constant`: `constant`.
    - `two_constants`: `constant`, and from `second_constant_step` on `second_constant`.
    - `linear_warmup`: `min(1, step / W)`.
    - `rsqrt_decay`: `1 / √max(step, W)`.
    - `rsqrt_normalized_decay`: `√(W / max(step, W))`.
    - `decay_every`: `decay_factor ** (step // steps_per_decay)`.
    - `cosine_decay`: after `W`, half a cosine from 1 to 0, anew every `steps_per_cycle` steps.

    An argument that none of the `factors` reads is refused.
    """
    arguments = dict(locals())
    names = [name.strip() for name in factors.split("*")]
    unread = {key: arguments[key] for key, by in _FACTORS_THAT_READ.items() if by.isdisjoint(names)}
    if min(steps_per_decay, steps_per_cycle) <= 0:
        raise ValueError("steps_per_decay and steps_per_cycle must be positive.")
    peak = max(warmup_steps, 1)
    known: dict[str, Schedule] = {
        "constant": lambda step: constant,
        "two_constants": lambda step: constant if step < second_constant_step else second_constant,
        "linear_warmup": lambda step: _ramp(step, warmup_steps),
        "rsqrt_decay": lambda step: 1 / math.sqrt(max(step, peak)),
        "rsqrt_normalized_decay": lambda step: math.sqrt(peak / max(step, peak)),
        "decay_every": lambda step: decay_factor ** (step // steps_per_decay),
        "cosine_decay": lambda step: _half_cosine(max(0, step - warmup_steps) / steps_per_cycle),
    }
    if known.keys() >= set(names):
        check_unset(multifactor, f"with factors={factors!r}", **unread)

    def schedule(step: int) -> float:
        for name in names:
            if name not in known:
                raise ValueError(f"Unknown factor {name!r}. Choose from {', '.join(known)}.")
        return float(max(minimum, math.prod(known[name](step) for name in names)))

    return schedule


@recorded
def MultifactorSchedule(
    history: Any = None,
    factors: str = "constant * linear_warmup * rsqrt_decay",
    constant: float = 0.1,
    warmup_steps: int = 400,
    decay_factor: float = 0.5,
    steps_per_decay: int = 20000,
    steps_per_cycle: int = 100000,
) -> Callable[[int], dict[str, float]]:
    """`multifactor` as in Trax 1.2: `f(step) -> {'learning_rate': x}`. It ignores `history`."""
    schedule = multifactor(
        factors, constant, warmup_steps, decay_factor, steps_per_decay, steps_per_cycle
    )
    return lambda step: {"learning_rate": schedule(step)}


def _ramp(step: int, end: int) -> float:
    return step / end if step < end else 1.0


def _half_cosine(cycles: float) -> float:
    return (1 + math.cos(math.pi * (cycles % 1))) / 2
