"""Networks for reinforcement learning."""

from collections.abc import Callable
from typing import Any

from trax_ring import layers as tl
from trax_ring.core import fixed_modes
from trax_ring.core.factories import factory
from trax_ring.support.recipes import incidental

__all__ = ["Policy"]


@factory
@fixed_modes.watching  # since the user's functions get the mode
@incidental("head_init_range")
def Policy(
    policy_distribution: Any,
    body: Callable[..., Any] | None = None,
    normalizer: Callable[..., Any] | None = None,
    head_init_range: float | None = None,
    batch_axes: int | None = None,
    mode: str = "train",
) -> tl.Layer:
    """Observations `[B, T, ...]` to the inputs `[B, T, n_inputs]` of a distribution over actions.

    Args:
      policy_distribution: An `rl.distributions.Distribution`.
      body: Builds the layers before the last `Dense`, called as `body(mode=mode)`.
      normalizer: Builds layers that come before the body, called likewise.
      head_init_range: If given, the last kernel starts uniform within this limit.
      batch_axes: If given, the normalizer and body see all but this many last axes as one batch
        axis, as convolutions need.
      mode: 'train', 'eval' or 'collect'.
    """

    def stage(build: Callable[..., Any] | None) -> Any:
        if build is None:
            return []
        layers = build(mode=mode)
        if batch_axes is None or layers == []:
            return layers
        return tl.BatchLeadingAxes(
            tl.Serial(layers) if isinstance(layers, list) else layers, batch_axes
        )

    head_options: dict[str, Any] = {}
    if head_init_range is not None:
        head_options["kernel_initializer"] = tl.RandomUniformInitializer(head_init_range)
    return tl.Serial(
        stage(normalizer), stage(body), tl.Dense(policy_distribution.n_inputs, **head_options)
    )
