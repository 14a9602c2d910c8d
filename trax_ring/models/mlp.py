"""The multilayer perceptron."""

from collections.abc import Callable, Sequence

from trax_ring import layers as tl
from trax_ring.core.factories import factory

__all__ = ["MLP"]

_DEFAULT_WIDTHS = (128, 64)


@factory
def MLP(
    layer_widths: Sequence[int] = _DEFAULT_WIDTHS,
    activation_fn: Callable[[], tl.Layer] = tl.Relu,
    out_activation: bool = False,
    flatten: bool = True,
    mode: str = "train",
    *,
    d_hidden: int | None = None,
    n_hidden_layers: int | None = None,
    n_output_classes: int | None = None,
) -> tl.Layer:
    """`[B, ...] -> [B, layer_widths[-1]]`: dense layers with activations between them.

    Any of the last three arguments selects early Trax's classifier in place of `layer_widths`.
    That one ends in `LogSoftmax`.

    Args:
      layer_widths: The number of units in each dense layer, the output layer included.
      activation_fn: Builds an activation layer.
      out_activation: Whether the last dense layer gets an activation too.
      flatten: Whether to merge all axes but the batch first.
      mode: Makes no difference to this model.
      d_hidden: The width of the classifier's hidden layers; 512 if left out.
      n_hidden_layers: Their number; 2 if left out.
      n_output_classes: The number of log-probabilities that it gives; 10 if left out.
    """
    if isinstance(layer_widths, int):
        raise ValueError(f"layer_widths is a sequence; did you mean d_hidden={layer_widths}?")
    is_classifier = (d_hidden, n_hidden_layers, n_output_classes) != (None, None, None)
    if is_classifier:
        if tuple(layer_widths) != _DEFAULT_WIDTHS:
            raise ValueError(
                "Give MLP either layer_widths, or d_hidden, n_hidden_layers and n_output_classes."
            )
        depth = 2 if n_hidden_layers is None else n_hidden_layers
        layer_widths = [d_hidden or 512] * depth + [n_output_classes or 10]
    layers = [layer for width in layer_widths for layer in (tl.Dense(width), activation_fn())]
    return tl.Serial(
        tl.Flatten() if flatten else [],
        layers if out_activation else layers[:-1],
        tl.LogSoftmax() if is_classifier else [],
    )
