"""A run of any earlier format is read with all the keys that resuming needs."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests import test_stored_runs
from trax_ring.layers.loss_inputs import Takes
from trax_ring.storage import pickles, upgrades, weight_files

TESTS = Path(__file__).parents[1]
KEYS_OF_A_RUN = {
    *("step", "seed", "history", "unreported", "data_positions", "changes", "is_finished"),
    *("slots", "other_tasks", "trainable", "opt_params", "definition", "marked_model"),
}


def write_arrays(path, *values):
    with gzip.open(path, "wb") as file:
        for value in values:
            np.save(file, np.float32(value))


def test_every_stored_run_has_the_present_keys_and_upgrades_only_once(tmp_path):
    paths = sorted(TESTS.glob("format_*/**/model.pkl.gz"))
    assert paths
    for path in paths:
        contents = weight_files.read(path)
        assert contents.keys() >= KEYS_OF_A_RUN
        weight_files.write(contents, tmp_path / "again.pkl.gz")
        again = weight_files.read(tmp_path / "again.pkl.gz")
        np.testing.assert_equal(again, contents | {"upgraded_from": upgrades.FORMAT_VERSION})


def test_a_run_of_format_2_says_what_its_loss_takes_by_the_names_of_its_layers():
    definition = {"loss": [("Serial", {}), ("BinaryCrossEntropy", {})]}
    stored = {"format_version": 2, "step": 1, "flat_weights": [], "definition": definition}
    assert upgrades.upgraded(stored, Path("model.pkl.gz"))["loss_takes"] == Takes.BINARY_LOGITS


def test_the_slots_of_traxs_loop_are_needed_only_to_resume(tmp_path):
    path = tmp_path / "model.pkl.gz"
    pickles.dump({"step": 5, "flat_weights": 2, "flat_state": [], "slots_per_task": 2}, path)
    write_arrays(tmp_path / "model.weights.npy.gz", 1, 2)
    assert weight_files.read(path)["flat_weights"] == [1, 2]
    with pytest.raises(FileNotFoundError, match="opt_slots0"):
        weight_files.read(path, to_resume=True)
    for task in range(2):
        write_arrays(tmp_path / f"model.opt_slots{task}.npy.gz", task, task)
    contents = weight_files.read(path, to_resume=True)
    assert contents.keys() >= KEYS_OF_A_RUN
    assert (contents["slots"], contents["other_tasks"]) == ([0, 0], [((), (), [1, 1])])
    assert contents["trainable"] == [[True, True]] * 2


def test_a_run_of_format_1_is_known_by_its_printout(tmp_path):
    folder = shutil.copytree(TESTS / "format_1" / "frozen_trunk", tmp_path / "run")
    printout = folder / "layers.txt"
    printout.write_text(printout.read_text().replace("Tanh", "Relu"))
    with pytest.raises(ValueError, match=r"another model: it has the layers in layers\.txt"):
        test_stored_runs.frozen_trunk(folder, 4)
