"""From a layer to a folder that transformers loads."""

import dataclasses
import inspect
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from trax_ring import layers as tl
from trax_ring import models
from trax_ring.core import bases, paths, scopes, trees
from trax_ring.core.info import weight_names
from trax_ring.pretrained import _folders, _inputs, _layout, _loading
from trax_ring.pretrained._families import FAMILIES, Arguments, Config, family_of
from trax_ring.pretrained._outputs import PROBLEM_TYPES, SOFTMAX, Outputs
from trax_ring.pretrained._source import CONFIG, WEIGHTS, Source, Tensors
from trax_ring.storage.adapter_files import check_unchanged, digest
from trax_ring.storage.files import PathLike, atomic_path, check_outputs
from trax_ring.support.recipes import Recipe, recipe_of

_OUTDATED_KEYS = {
    *("rope_parameters", "id2label", "label2id", "num_labels", "_num_labels"),
    *("problem_type", "_name_or_path", "transformers_version"),
}
_NO_ENDS = {"bos_token_id": None, "eos_token_id": None}  # or transformers would assume its own


def save(
    model: tl.Layer,
    folder: PathLike,
    *,
    labels: Sequence[str] | None = None,
    problem_type: str | None = None,
    force: bool = False,
) -> None:
    """Writes a folder that `load` and transformers read, with the model's tokenizer.

    A classifier keeps what its outputs mean, from its latest training or else from its base. A
    regression is saved so that it answers in the units of its target.

    Args:
      model: One from `load`, or one of `models.GPT2`, `Llama`, `BERT` and `ResNet`. It may have
        another number of classes. Adapters are merged into the weights that are written.
      folder: Where to write.
      labels: Other names for a classifier's outputs.
      problem_type: How transformers is to read them, if a loss of your own does not tell:
        "single_label_classification", "multi_label_classification" or "regression".
      force: Whether to write into a folder that has files already. Those of an earlier model are
        removed once this one is written, and all others stay.
    """
    folder, base = Path(folder).expanduser(), bases.base_of(model)
    source = Source.of_run(base.record()) if base else None
    check_outputs([folder], [source.folder] if source else [], force, "force=True")
    if base and source:
        check_unchanged(base.record(), _loading.facts_of(source))
    if any(trees.awaits_init(layer) and weight_names(layer) for layer in trees.walk(model)):
        raise ValueError(f"{model.name} has layers without weights. Train it, or call its init.")
    if any(isinstance(layer, tl.LoRA) for layer in trees.walk(model)):
        model = tl.merge_lora(model)
    original = source.config() if source else _NO_ENDS
    config = _config(model, original)
    family, head = family_of(config)
    _check_structure(model, config, head)

    tensors = _tensors(model, config, source)
    if head in _loading.CLASSIFIERS:
        outputs = _outputs(model, original, labels, problem_type)
        weight, bias = (f"{family.tensor_of('head')}.{word}" for word in ("weight", "bias"))
        tensors[weight], tensors[bias] = outputs.folded(tensors[weight], tensors[bias])
        config = {key: x for key, x in config.items() if key != "num_labels"} | outputs.config()
    elif labels is not None or problem_type is not None:
        raise ValueError(
            "labels and problem_type are for a classifier, and this model is none. Leave them out."
        )
    files = _inputs.files_for(source, config, bases.training_of(model))
    files[CONFIG] = _inputs.json_file(config)
    stale = _folders.leftovers(folder, files, json.loads(files[CONFIG]), not family.takes_images)
    with atomic_path(folder) as partial:
        for name, contents in files.items():
            (partial / name).parent.mkdir(parents=True, exist_ok=True)
            (partial / name).write_bytes(contents)
        _write(tensors, partial / WEIGHTS, folder)
    for file in stale:
        file.unlink(missing_ok=True)


def _tensors(model: tl.Layer, config: Config, source: Source | None) -> dict[str, np.ndarray]:
    family, head = family_of(config)
    prefix = "" if head == "hidden" else family.prefix
    tensors = {k: t.joined() for k, t in _layout.tensors_of(model, family, prefix).items()}
    # Our BatchNorm counts batches for another purpose, but a file without a count is incomplete.
    norms = [key.removesuffix("running_mean") for key in tensors if key.endswith("running_mean")]
    tensors |= {f"{norm}num_batches_tracked": np.zeros((), np.int64) for norm in norms}
    if source and head == "hidden":
        # The model does not use BERT's pooler, but a classifier that is made from it will.
        held = source.tensors()
        pooler = (key for key in held.files if "pooler." in key)
        tensors |= {key.removeprefix(family.prefix): held[key].astype(np.float32) for key in pooler}
    return tensors


def _write(tensors: dict[str, np.ndarray], file: Path, folder: Path) -> None:
    """Writes the weights and reads them back, before any earlier model is removed."""
    import safetensors.numpy

    try:
        safetensors.numpy.save_file(tensors, file, {"format": "pt"})
        written = Tensors([file])
    except (safetensors.SafetensorError, ValueError) as error:
        raise OSError(f"Cannot write {folder / WEIGHTS}: {error}") from error
    for key, tensor in tensors.items():
        if key not in written.files or digest(written[key]) != digest(tensor):
            raise OSError(f"Cannot write {folder / WEIGHTS}: {key} does not read back.")


def _config(model: tl.Layer, original: Config) -> dict[str, Any]:
    kind, arguments = _origin(model)
    family, weights = FAMILIES[kind], tl.named_weights(model)
    kernel = weights.get("head/kernel")
    head = arguments.get("head", "next")
    if family.takes_images:
        head = "hidden" if kernel is None else "image"
    if "tie_embeddings" in arguments:
        arguments["tie_embeddings"] = kernel is None
    config = {key: value for key, value in original.items() if key not in _OUTDATED_KEYS}
    config |= family.config(arguments) | {"model_type": kind}
    config["architectures"] = [next(name for name, its in family.heads.items() if its == head)]
    config["dtype"] = config["torch_dtype"] = jax.tree.leaves(model.weights)[0].dtype.name
    if family.takes_images and "stem/conv/kernel" in weights:
        config["num_channels"] = weights["stem/conv/kernel"].shape[2]
    if head in _loading.CLASSIFIERS and kernel is not None:
        config["num_labels"] = kernel.shape[1]
    return config


def _outputs(
    model: tl.Layer, original: Config, labels: Sequence[str] | None, problem_type: str | None
) -> Outputs:
    # A head that was loaded keeps the meaning of its outputs, and a new one has none.
    is_loaded = bases.base_of(tl.find(model, "head")) is not None
    width = tl.named_weights(model)["head/kernel"].shape[1]
    found = Outputs.of(width, original if is_loaded else {}, bases.training_of(model))
    names = found.labels if labels is None else list(map(str, labels))
    if len(names) != len(found.labels):
        raise ValueError(f"Got {len(names)} labels for a head with {len(found.labels)} outputs.")
    allowed = [kind for kind in PROBLEM_TYPES if len(names) > 1 or kind != SOFTMAX]
    if problem_type not in (None, *allowed):
        raise ValueError(f"problem_type must be one of {allowed}; got {problem_type!r}.")
    return dataclasses.replace(found, labels=names, problem_type=problem_type or found.problem_type)


def _origin(model: tl.Layer) -> tuple[str, Arguments]:
    """The `model_type` of the call that the model goes back to, and its arguments."""
    for recipe in _calls(model):
        for kind, family in FAMILIES.items():
            if recipe.builder is family.model:
                call = inspect.signature(family.model).bind(*recipe.args, **recipe.kwargs)
                call.apply_defaults()
                given = dict(call.arguments)
                is_qwen = family.model is models.Llama and given["qkv_bias"] > given["output_bias"]
                return "qwen2" if is_qwen else kind, given
    raise ValueError(
        f"{model.name} is none of GPT-2, Llama, BERT and ResNet, so transformers has no class for "
        "it. Use its save_to_file, or export it."
    )


def _calls(layer: tl.Layer) -> Iterator[Recipe]:
    recipe = recipe_of(layer)
    while recipe is not None:
        yield recipe
        for argument in jax.tree.leaves((recipe.args, recipe.kwargs)):
            if isinstance(argument, tl.Layer):
                yield from _calls(argument)
        recipe = recipe.inner


def _check_structure(model: tl.Layer, config: dict[str, Any], head: str) -> None:
    """Refuses a model that would compute something else when built from its config."""

    def computing(whole: tl.Layer) -> list[tuple[str, str]]:
        parts = paths.outline(whole).walk()
        leaves = (p for p in parts if not (p.parts or isinstance(p.layer, tl.Dropout)))
        return [(p.path if weight_names(p.layer) else "", p.layer.name) for p in leaves]

    rebuilt = _loading.build(config, head=head, takes_segments=model.n_in == 2)
    ours, theirs = computing(model), computing(rebuilt)
    odd = [
        " ".join(a).strip()
        for a, b in zip([*ours, ("", "its end")], theirs, strict=False)
        if a != b
    ]
    odd += [name for _, name in ours[len(theirs) :]]
    if not odd:
        family, _ = family_of(config)
        with scopes.opened():
            _loading.init_shapes(rebuilt, _loading.signature_of(family, config, rebuilt))
            expected = {path: w.shape for path, w in tl.named_weights(rebuilt).items()}
        found = {path: w.shape for path, w in tl.named_weights(model).items()}
        odd = sorted(path for path, _ in found.items() ^ expected.items())
    if odd:
        raise ValueError(
            f"At {odd[0]} this model differs from a {config['architectures'][0]}, so transformers "
            "could not run it. For a classifier, start from pretrained.load(name, n_classes=...); "
            "keep any other model with save_to_file, or export it."
        )
