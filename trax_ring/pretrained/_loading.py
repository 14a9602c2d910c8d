"""From a model's files to a layer."""

import glob
import re
from collections.abc import Mapping, Set
from typing import Any

import jax
import numpy as np

from trax_ring import layers as tl
from trax_ring.core import bases, modes, ownership, paths, scopes, trees
from trax_ring.core.info import attach
from trax_ring.parallel import devices, layouts
from trax_ring.pretrained import _layout, _settings, _source
from trax_ring.pretrained._families import Config, Family, family_of
from trax_ring.pretrained._outputs import Outputs, labels_in
from trax_ring.pretrained._source import Source, Tensors
from trax_ring.pretrained._tokenizer import token_ids
from trax_ring.pretrained._vocabulary import Vocabulary
from trax_ring.shapes import ShapeDtype, Signature
from trax_ring.storage import adapter_files
from trax_ring.storage.files import PathLike
from trax_ring.support.checks import check_counts
from trax_ring.support.config import configurable
from trax_ring.support.progress import progress_bar
from trax_ring.support.types import Array

CLASSIFIERS = ("sequence", "token", "image")
_LONG_TRAINED = 10_000  # batches, so that the next one hardly changes BatchNorm's averages
_OLD_WORDS = {"gamma": "weight", "beta": "bias"}


@configurable
def load(
    name: PathLike,
    *,
    n_classes: int | None = None,
    head: str | None = None,
    takes_segments: bool = False,
    revision: str | None = None,
    mode: str = "eval",
    shard_weights: bool = False,
) -> tl.Layer:
    """A pretrained model with its weights, in float32. Its `init` leaves them alone.

    GPT-2, Llama and Qwen2 map tokens `[B, L]` to logits for each next token. BERT gives its last
    hidden states, or logits if it was saved as a classifier. ResNet takes `[B, H, W, C]`.

    Args:
      name: A model on the Hugging Face hub, a folder with `config.json` and safetensors files, or
        the folder of a run that fine-tuned such a model.
      n_classes: Gives BERT or ResNet a new, untrained head with this many outputs.
      head: Another head than the default: "hidden" for none, or for BERT "sequence", "token" or
        "masked".
      takes_segments: Whether BERT has a second input, which tells the two texts of a pair apart.
      revision: A branch, tag or commit on the hub, which `name@revision` gives too.
      mode: The mode of calls that name none.
      shard_weights: Spread each array over all devices as it is read. Under `jax.set_mesh`, as
        when a sharded run builds its model, that happens unasked.
    """
    options: dict[str, Any] = {
        "n_classes": n_classes,
        "head": head,
        "takes_segments": takes_segments,
    }
    if run := _source.run_at(name):
        if revision or any(options.values()):
            raise ValueError(f"{name} is a run, which loads as it was trained. Pass only its name.")
        return _fine_tuned(name, run, mode)
    return _loaded(Source.find(name, revision), options, mode, shard_weights)


def _loaded(
    source: Source, options: Mapping[str, Any], mode: str, shard_weights: bool = False
) -> tl.Layer:
    config, facts = source.config(), facts_of(source)
    if source.run:
        adapter_files.check_unchanged(source.run, facts)
    family, stored_head = family_of(config)
    ids = _token_ids(source)
    model = _built(config, ids, **options, mode=mode)
    n_classes = options["n_classes"]
    head = _head(family, stored_head, options["head"], n_classes)
    tensors = source.tensors()
    prefix = family.prefix * any(key.startswith(family.prefix) for key in tensors.files)

    with scopes.opened():
        state = init_shapes(model, signature := signature_of(family, config, model))
        wanted = _layout.tensors_of(model, family, prefix)
        leaves = paths.leaf_tree(model), paths.leaf_tree(model, "state")
    stored = {re.sub(r"\b(gamma|beta)$", lambda m: _OLD_WORDS[m[0]], k): k for k in tensors.files}
    is_new = {"head": n_classes is not None, "pooler": n_classes is not None}
    is_new["pooler"] &= f"{prefix}pooler.dense.weight" not in stored
    wanted = {k: t for k, t in wanted.items() if not is_new.get(next(iter(t.leaves)).split("/")[0])}
    if head == "masked":
        _settings.check(_source.CONFIG, config, {"tie_word_embeddings": True})
    _check_names(source, family, wanted, stored)
    if head in ("next", "masked"):
        _check_copies(source, family, stored.keys() - wanted.keys(), tensors, prefix)

    mesh = devices.mesh_of(jax.devices()) if shard_weights else jax.sharding.get_mesh()
    arrays, digests = {}, set()
    for key, tensor in progress_bar(f"Reading {source.name}", wanted.items()):
        whole = _checked(tensors[stored[key]], tensor, key, source)
        for path, array in tensor.split(whole).items():
            digests.add(adapter_files.digest(array))
            arrays[tensor.leaves[path]] = layouts.spread(array, mesh)
    facts = source.run.get("facts", {}) if source.run else facts
    base = bases.Base(source.name, source.revision, options, ids, facts, frozenset(digests))
    _fill(model, leaves, state, arrays, base)
    scopes.write(model, "signature", signature)
    return model


def build(
    name_or_config: PathLike | Config,
    *,
    n_classes: int | None = None,
    head: str | None = None,
    takes_segments: bool = False,
    mode: str = "eval",
) -> tl.Layer:
    """The model that `load` would give, without weights. It needs only the config, or its dict."""
    if isinstance(name_or_config, Mapping):
        return _built(name_or_config, {}, n_classes, head, takes_segments, mode)
    source = Source.find(name_or_config)
    return _built(source.config(), _token_ids(source), n_classes, head, takes_segments, mode)


def _token_ids(source: Source) -> dict[str, int]:
    family, _ = family_of(source.config())
    return token_ids(Vocabulary(source)) if "pad_id" in family.keys else {}


def _built(
    config: Config,
    ids: Mapping[str, int],
    n_classes: int | None,
    head: str | None,
    takes_segments: bool,
    mode: str,
) -> tl.Layer:
    family, stored_head = family_of(config)
    check_counts(n_classes=n_classes)
    head = _head(family, stored_head, head, n_classes)
    n_outputs = n_classes or len(labels_in(config))
    arguments = family.arguments(config) | family.head_arguments(head, n_outputs)
    if "pad_id" in arguments:
        arguments["pad_id"] = ids.get("pad_id", arguments["pad_id"])
        # Only a classifier that was trained elsewhere can be one that expects pairs.
        if head == "sequence" and n_classes is None and "separator_id" in ids:
            arguments["separator_id"] = ids["separator_id"]
    if takes_segments:
        if "n_segments" not in arguments:
            raise ValueError("Only BERT takes segments. Leave takes_segments out.")
        arguments["takes_segments"] = True
    try:
        return family.model(**arguments, mode=mode)
    except (TypeError, ZeroDivisionError) as error:
        raise ValueError(f"The config has a size that makes no sense: {arguments}.") from error


def base_of_run(checkpoint: Mapping[str, Any], mode: str = "eval") -> tl.Layer:
    """The pretrained model that the run with these checkpoint contents started from."""
    base = checkpoint["base"]
    return _loaded(Source.of_run(base), base["options"], mode)


def labels(name: PathLike) -> list[str]:
    """The names of a pretrained classifier's outputs, in order."""
    run = _source.run_at(name)
    n_classes = run and run["base"]["options"]["n_classes"]
    config = {"num_labels": n_classes} if n_classes else Source.find(name).config()
    return Outputs.of(len(labels_in(config)), config, bases.Training.of(run or {})).labels


def facts_of(source: Source) -> dict[str, str]:
    """What a model's answers depend on apart from its weights, for a run to pin."""
    family, _ = family_of(config := source.config())
    arguments = family.arguments(config)
    arguments |= {name: 0 for name in arguments if name.endswith("dropout") or name == "pad_id"}
    settings = {f"{key} in config.json": repr(x) for key, x in family.config(arguments).items()}
    return settings | _settings.tokenizer_facts(source)


def signature_of(family: Family, config: Config, model: tl.Layer) -> Signature:
    """The smallest input that tells the shapes of all weights."""
    if family.takes_images:
        return ShapeDtype((1, 1, 1, config.get("num_channels", 3)))
    tokens = ShapeDtype((1, 1), np.int32)
    return tokens if model.n_in == 1 else (tokens, tokens)


def _head(family: Family, stored: str, asked: str | None, n_classes: int | None) -> str:
    known = list(dict.fromkeys(family.heads.values()))
    classifiers = [head for head in known if head in CLASSIFIERS]
    if asked in CLASSIFIERS and asked not in known and n_classes:
        raise ValueError(
            f"This is a {family.model.__name__}, and to classify texts it takes a BERT."
        )
    if asked is not None and asked not in known:
        raise ValueError(
            f"This model's head can be {' or '.join(map(repr, known))}, not {asked!r}."
        )
    if n_classes is None:
        head = asked or ("hidden" if stored == "masked" else stored)
        if head in CLASSIFIERS and head != stored:
            raise ValueError(f"The model was not saved with a {head!r} head. Pass n_classes too.")
        return head
    if not classifiers or asked not in (None, *classifiers):
        raise ValueError(
            "n_classes is for the classifiers of BERT and ResNet. To give any model another head, "
            'use tl.replace(model, "head", layer).'
        )
    return asked or (stored if stored in classifiers else classifiers[0])


def init_shapes(model: tl.Layer, signature: Signature) -> Any:
    """Gives the model the shapes of its arrays. Returns its first state, and draws no weight."""
    shapes = []

    def state() -> Any:
        with scopes.opened():
            built = model.init(signature, np.zeros(2, np.uint32))
        shapes.extend(jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), built))
        return built[1]

    first = jax.jit(state)()
    model.weights, model.state = shapes
    return first


def _check_names(
    source: Source, family: Family, wanted: Mapping[str, _layout.Tensor], stored: Mapping[str, str]
) -> None:
    if missing := [key for key in wanted if key not in stored]:
        raise ValueError(f"{source.name} has no tensor {missing[0]}, which its config calls for.")
    for key in stored.keys() - wanted.keys() - family.copies.keys():
        if not re.fullmatch(family.unused, key):
            raise ValueError(
                f"{source.name} has a tensor {key}, for which its config has no place."
            )


def _check_copies(
    source: Source, family: Family, unread: Set[str], tensors: Tensors, prefix: str
) -> None:
    """transformers does not tie a head to the embedding if the file gives it other numbers."""
    for key in unread & family.copies.keys():
        original = family.copies[key].replace("~", prefix)
        if not np.array_equal(tensors[key], tensors[original]):
            raise ValueError(
                f"In {source.name}, {key} differs from {original}, although the config ties them."
            )


def _checked(array: np.ndarray, tensor: _layout.Tensor, key: str, source: Source) -> np.ndarray:
    if array.shape != tensor.shape or array.dtype.kind in "biu":
        raise ValueError(
            f"In {source.name}, {key} is {array.dtype}{list(array.shape)}, but the config calls "
            f"for floats of shape {list(tensor.shape)}."
        )
    return array


def _fill(
    model: tl.Layer, leaves: Any, state: Any, arrays: Mapping[paths.Leaf, Array], base: bases.Base
) -> None:
    """Assigns the arrays that were read, and draws those of a new head."""
    weight_leaves, state_leaves = leaves
    loaded = dict.fromkeys(leaf.owner for leaf in arrays)
    model.weights = jax.tree.map(lambda leaf: arrays.get(leaf, leaf.array), weight_leaves)
    model.state = jax.tree.map(arrays.get, state_leaves, state)
    for layer in loaded:
        attach(layer, base)
        ownership.mark(layer)  # as a part that got its weights apart from the model
        if isinstance(layer, tl.BatchNorm):
            layer.state = *layer.state[:2], jax.numpy.int32(_LONG_TRAINED)
    new = dict.fromkeys(leaf.owner for leaf in jax.tree.leaves(weight_leaves) if leaf not in arrays)
    for number, layer in enumerate(new):
        signature = ShapeDtype((1, layer.weights[0].shape[0]))
        layer.weights = ()
        layer.init(signature, np.array([0, number], np.uint32))
        scopes.write(layer, "origin", trees.STAND_IN)


def _fine_tuned(name: PathLike, run: Mapping[str, Any], mode: str) -> tl.Layer:
    base = run["base"]
    model = base_of_run(run, mode)
    for settings in dict.fromkeys(map(tuple, base["adapters"].values())):
        chosen = [
            glob.escape(p) for p, given in base["adapters"].items() if tuple(given) == settings
        ]
        model = tl.lora(model, chosen, *settings)
    if bases.structure_of(model) != base["structure"]:
        raise ValueError(
            f"{name} is of a model that has other layers than {base['name']}. Build it in Python "
            "as you did for training, and call its init_from_file."
        )
    path = _source.checkpoint_at(name)
    assert path
    model.init_from_file(path, weights_only=mode == "predict", only="*")
    modes.mark_trained(model, str(mode) != "train")
    bases.note_training(model, bases.Training.of(run))
    return model
