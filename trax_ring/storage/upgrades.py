"""All that is known of earlier formats, Trax's and ours. Other modules see only the present one.

To change the format, raise `FORMAT_VERSION` and add a step to `upgraded`.
"""

import itertools
from pathlib import Path
from typing import Any

import jax
import numpy as np

from trax_ring import fastmath, shapes
from trax_ring.storage import pickles
from trax_ring.support.checks import check_format_version
from trax_ring.support.types import Tree

Contents = dict[str, Any]
"""What a checkpoint holds. docs/checkpoints.md describes the keys."""

FORMAT_VERSION = 4
TRAX = 0
"""The version that stands for each of Trax's formats, which have no number."""
UNLISTED_STATE_FILES = ("rl.pkl", "policy/model.pkl.gz", "restart_0/model.pkl.gz")
"""What shows that a folder is a job's, if it is from before jobs listed such files there."""

_TAKES_BY_NAME = {
    "BinaryCrossEntropy": "binary logits",
    "CategoryCrossEntropy": "logits",
    "CrossEntropyLossWithLogSoftmax": "logits",
    "WeightedCategoryCrossEntropy": "logits",
    "L2Loss": "numbers",
    "SmoothL1Loss": "numbers",
}


def upgraded(stored: object, path: Path, to_resume: bool = False) -> Contents:
    """What was unpickled from `path` in the present format, with its own under `upgraded_from`.

    Older runs keep some things in further files, which are read only `to_resume`.
    """
    contents = _as_dict(stored)
    if not {"flat_weights", "weights"} & contents.keys():
        raise ValueError(f"{path} is a pickle, but not a checkpoint: it holds no weights.")
    version = contents.get("format_version", TRAX)
    check_format_version(path, version, FORMAT_VERSION)
    if version == TRAX:
        contents = _arrays_from_trax(contents, path)
    if "step" in contents:  # Files of weights alone have not changed since.
        if version == TRAX:
            contents = _run_from_trax(contents, path, to_resume)
        if version <= 1:
            contents = _run_from_format_1(contents, path, to_resume and version == 1)
        if version <= 2:
            contents = _run_from_format_2(contents)
        if version <= 3:
            contents = _run_from_format_3(contents)
    return contents | {"format_version": FORMAT_VERSION, "upgraded_from": version}


def _as_dict(stored: object) -> Contents:
    match stored:
        case dict():
            return stored
        case [[weights, slots, _], step, history, state]:  # Trax's oldest format
            trees = {"weights": weights, "slots": slots, "state": state}
            return trees | {"step": step, "history": history}
    return {}


def _arrays_from_trax(contents: Contents, path: Path) -> Contents:
    if (example := contents.get("input_signature")) is not None:
        signature = shapes.signature(example)
        sizes = [item.shape for item in fastmath.tree_leaves(signature)]
        contents = contents | {"input_signature": signature, "input_shapes": sizes}
    if "flat_weights" not in contents:  # Trax 1.2 stored trees.
        state = contents.get("state", contents.get("model_state", ()))
        return contents | {"flat_weights": _flat(contents["weights"]), "flat_state": _flat(state)}
    if isinstance(contents["flat_weights"], int):  # Its Loop keeps the arrays in further files.
        oldest = path.with_name(f"{path.name}.npy")
        file = oldest if oldest.exists() else _side_file(path, "weights")
        return contents | {"flat_weights": _read_arrays(file)}
    return contents


def _run_from_trax(contents: Contents, path: Path, to_resume: bool) -> Contents:
    history = contents.get("history") or {"_values": {}}
    slots = contents.get("slots_per_task", [contents.get("slots", ())])
    if isinstance(slots, int):
        further = (_side_file(path, f"opt_slots{task}") for task in itertools.count(1))
        files = [_side_file(path, "opt_slots0"), *itertools.takewhile(Path.exists, further)]
        slots = [_read_arrays(file) if to_resume else () for file in files]
    return contents | {
        "step": int(contents["step"]),
        "seed": None,
        "history": vars(history) if isinstance(history, pickles.StoredHistory) else history,
        "unreported": {},
        "data_positions": {},
        "slots": slots[0],
        "other_tasks": [((), (), of_task) for of_task in slots[1:]],
        "opt_params": contents.get("opt_params") or {},
        "optimizers": [],
        "gin_config": "",
    }


def _run_from_format_1(contents: Contents, path: Path, reads_printout: bool) -> Contents:
    """Format 1 has slots for frozen arrays too. It defines a run by its optimizers and printout."""
    definition: Contents = {
        f"optimizer of task {task}" if task else "optimizer": [
            ("an optax transformation" if name == "optax" else name, {})
        ]
        for task, name in enumerate(contents["optimizers"])
    }
    if reads_printout and (printout := path.with_name("layers.txt")).exists():
        contents = contents | {"printout": printout.read_text(encoding="utf-8").strip()}
    weights = contents["flat_weights"]
    of_model = weights[: contents.get("n_model_arrays", {}).get("weights")]
    of_tasks = [weights, *((of_model, of_loss) for of_loss, _, _ in contents["other_tasks"])]
    return contents | {
        "definition": definition,
        "trainable": [[True] * len(jax.tree.leaves(arrays)) for arrays in of_tasks],
        "changes": [],
        "marked_model": None,
    }


def _run_from_format_2(contents: Contents) -> Contents:
    """Format 2 has only the names of a loss's layers, and not what the loss takes."""
    names = (name for name, _ in contents.get("definition", {}).get("loss", ()))
    loss_takes = next(filter(None, map(_TAKES_BY_NAME.get, names)), None)
    return {"is_finished": False, "loss_takes": loss_takes} | contents


def _run_from_format_3(contents: Contents) -> Contents:
    """Format 3 has no record for people, so a part of one is made from its definition."""
    record = {
        subject: (parts[0][0], {k: v for k, v in parts[0][1].items() if isinstance(v, str)})
        for subject, parts in contents["definition"].items()
    }
    if contents.get("seed") is not None:
        record["random_seed"] = str(contents["seed"]), {}
    return contents | {"task_steps": {}, "ema": None, "record": record, "directions": {}}


def _flat(tree: Tree) -> list[np.ndarray | None]:
    leaves = jax.tree.leaves(tree, is_leaf=lambda node: node is None)
    return [None if leaf is None else np.asarray(leaf) for leaf in leaves]


def _side_file(path: Path, part: str) -> Path:
    return path.with_name(f"{path.name.removesuffix('.pkl.gz')}.{part}.npy.gz")


def _read_arrays(path: Path) -> list[np.ndarray]:
    """Reads `np.save` records that lie back to back."""
    arrays = []
    with path.open("rb") as file:
        records = pickles.unpacked(file, str(path))
        while records.peek(1):  # type: ignore[attr-defined]
            try:
                arrays.append(np.lib.format.read_array(records, allow_pickle=False))
            except (ValueError, MemoryError) as error:
                raise ValueError(f"{path} is cut off or damaged ({error}).") from error
    return arrays
