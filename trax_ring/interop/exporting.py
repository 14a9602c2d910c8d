"""Writing a trained model as a `.keras` file, a SavedModel or an ONNX file."""

import dataclasses
import json
import zipfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from trax_ring import fastmath
from trax_ring import layers as tl
from trax_ring.core import modes
from trax_ring.core.stack import as_items, as_values
from trax_ring.data.coding import ArrayFeatures, Coded, Coding
from trax_ring.interop import _free_axes
from trax_ring.interop._single_step import single_step
from trax_ring.shapes import ShapeDtype
from trax_ring.storage.files import PathLike, atomic_path

_KEY = np.zeros(2, np.uint32)


@dataclasses.dataclass(frozen=True)
class Interface:
    """An exported model's inputs and outputs by name, in order. A free size is a string."""

    inputs: dict[str, ShapeDtype]
    outputs: dict[str, ShapeDtype]

    def __str__(self) -> str:
        ports = [("in", *port) for port in self.inputs.items()]
        ports += [("out", *port) for port in self.outputs.items()]
        width = max(len(name) for _, name, _ in ports)
        return "\n".join(
            f"{side:<3}  {name:<{width}}  {spec.dtype}[{', '.join(map(str, spec.shape))}]"
            for side, name, spec in ports
        )


def export_model(
    layer: tl.Layer,
    input_signature: Any,
    path: PathLike,
    format: str,
    *,
    step: bool = False,
    batch_size: int | None = None,
    length: int | None = None,
    coding: Coding | None = None,
) -> Interface:
    """Writes the initialised `layer`, as it is in 'eval' mode. Returns what it takes and gives.

    What is at `path` is replaced only once the new model is complete. In a SavedModel's folder,
    files that are no part of the new model stay.

    Args:
      layer: The model.
      input_signature: Inputs that it accepts, or their signature.
      path: The file to write, or the directory for a SavedModel.
      format: "keras", "savedmodel" or "onnx". The last two run without this package and JAX.
      step: Whether to write one time step of a recurrent model, as `single_step` gives it.
      batch_size: The size of axis 0. By default it is free, if the model allows.
      length: Likewise for axis 1, the time.
      coding: What `checkpoints.coding_of` gives for the model's run. The export then goes from raw
        numbers to probabilities or numbers, and holds the preprocessing as JSON.
    """
    if coding:
        layer, input_signature, length = _coded(layer, input_signature, length, coding)
    path = Path(path).expanduser()
    check_target(path, format)
    specs = _checked_inputs(layer, input_signature, step, batch_size, length)
    n_inputs = len(specs)
    if step:
        # Two rows tell the states' batch axis from an axis that happens to have size one.
        rows = [_free_axes.with_size(x, 0, batch_size or max(2, x.shape[0])) for x in specs]
        layer, signature = single_step(layer, as_values(rows))
        specs = list(signature)
    n_states = len(specs) - n_inputs
    model = _Model(layer)
    fastmath.abstract_eval(model)(specs)  # raises if the inputs do not fit
    if batch_size is None:
        specs = _free_axes.free_axis(model, specs, 0, "batch")
    if length is None and not step:
        specs = _free_axes.free_axis(model, specs, 1, "length")
    outputs = _free_axes.symbolic_outputs(model, specs)
    input_names = _numbered("input", n_inputs) + _numbered("state", n_states)
    output_names = _numbered("output", len(outputs) - n_states) + _numbered("next_state", n_states)
    interface = Interface(
        dict(zip(input_names, specs, strict=True)), dict(zip(output_names, outputs, strict=True))
    )
    with atomic_path(path) as partial:
        _WRITERS[format](model, interface, partial)
        if coding:
            _attach("coding.json", json.dumps(coding.to_dict()), partial, format)
    return interface


def check_target(path: Path, format: str) -> None:
    """Raises ValueError unless a model in this format can go to `path`."""
    if format not in _WRITERS:
        raise ValueError(f"format={format!r} must be one of {', '.join(_WRITERS)}.")
    if format == "savedmodel":
        if path.exists() and not path.is_dir():
            raise ValueError(f"{path} is a file, and a SavedModel is a folder. Name a folder.")
    elif path.suffix != f".{format}" or path.is_dir():
        raise ValueError(f"{path} must be a file whose name ends in .{format}.")


class _Model:
    """A layer in 'eval' mode as a function from a list of inputs to a list of outputs."""

    def __init__(self, layer: tl.Layer) -> None:
        self.layer = layer
        self.arrays, self._structure = jax.tree.flatten((layer.weights, layer.state))
        self._pure_fn = modes.bound(layer.pure_fn, "eval")

    def __call__(self, inputs: list[Any]) -> list[Any]:
        return self.with_arrays(self.arrays, inputs)

    def with_arrays(self, arrays: list[Any], inputs: list[Any]) -> list[Any]:
        """The outputs, with `arrays` in place of the layer's weights and state."""
        weights, state = jax.tree.unflatten(self._structure, arrays)
        return jax.tree.leaves(self._pure_fn(as_values(inputs), weights, state, _KEY)[0])


def _coded(
    layer: tl.Layer, signature: Any, length: int | None, coding: Coding
) -> tuple[tl.Layer, ShapeDtype, int | None]:
    """The model inside its preprocessing, the raw signature, and the length of its rows."""
    shape = coding.features.raw_shape
    is_scaled = type(coding.features) is not ArrayFeatures or coding.features.center
    raw = ShapeDtype((1, *shape), np.float32 if is_scaled else signature.dtype)
    arrays = layer.weights, layer.state
    whole = Coded(layer, coding.to_dict())
    whole.init(raw)
    layer.weights, layer.state = arrays
    return whole, raw, length or (shape[0] if shape else None)


def _attach(name: str, text: str, path: Path, format: str) -> None:
    """Puts a text where the format keeps such things."""
    if format == "keras":
        with zipfile.ZipFile(path, "a") as archive:
            archive.writestr(name, text)
    elif format == "savedmodel":
        (path / "assets.extra").mkdir()
        (path / "assets.extra" / name).write_text(text, encoding="utf-8")
    else:
        import onnx

        model = onnx.load(path)
        model.metadata_props.add(key=name, value=text)
        onnx.save(model, path)


def _checked_inputs(
    layer: tl.Layer, signature: Any, step: bool, batch_size: int | None, length: int | None
) -> list[ShapeDtype]:
    """The signature as a list, with the sizes that the caller has fixed."""
    if modes.parts_in_predict_mode(layer):
        raise ValueError(
            f"{layer.name} is in 'predict' mode, whose state no exported file keeps. Build it "
            "with mode='eval', and export a single step to stream."
        )
    if step and length is not None:
        raise ValueError("A single step has no length: give one or the other.")
    items = as_items(signature)
    if len(items) != layer.n_in or not all(hasattr(item, "shape") for item in items):
        raise ValueError(f"{layer.name} takes {layer.n_in} arrays; the signature is {signature}.")
    specs = [_free_axes.spec_of(item) for item in items]
    if not all(isinstance(size, int) for spec in specs for size in spec.shape):
        raise ValueError(f"Give every size in {signature} a number; free ones are found by trial.")
    for axis, (name, size) in enumerate({"batch size": batch_size, "length": length}.items()):
        if size is None:
            continue
        if size < 1 or len(specs[0].shape) <= axis:
            raise ValueError(f"The {name} of inputs shaped {specs[0].shape} cannot be {size}.")
        like_first = specs[0].shape[axis : axis + 1]
        specs = [
            _free_axes.with_size(x, axis, size) if x.shape[axis : axis + 1] == like_first else x
            for x in specs
        ]
    return specs


def _numbered(name: str, count: int) -> list[str]:
    return [name] if count == 1 else [f"{name}_{i}" for i in range(count)]


def _write_keras(model: _Model, interface: Interface, path: Path) -> None:
    from trax_ring.interop.keras_layer import AsKeras, describe, keras

    describe(model.layer)  # refuses a model that would not open by itself
    inputs = [
        keras.Input(batch_shape=_free_axes.unnamed(spec.shape), dtype=spec.dtype.name, name=name)
        for name, spec in interface.inputs.items()
    ]
    inputs = inputs[0] if len(inputs) == 1 else inputs
    wrapper = AsKeras(model.layer, initializer_rng=_KEY, rng=_KEY)
    keras.Model(inputs, wrapper(inputs)).save(path)


def _write_saved_model(model: _Model, interface: Interface, path: Path) -> None:
    from trax_ring.interop._tensorflow import write_saved_model

    names = list(interface.outputs)
    write_saved_model(model.with_arrays, model.arrays, interface.inputs, names, path)


def _write_onnx(model: _Model, interface: Interface, path: Path) -> None:
    from trax_ring.interop._onnx import write_onnx

    write_onnx(model, interface.inputs, list(interface.outputs), path)


_WRITERS = {"keras": _write_keras, "savedmodel": _write_saved_model, "onnx": _write_onnx}
