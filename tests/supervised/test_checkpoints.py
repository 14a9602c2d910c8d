import gzip
import os
import pickle
import random
import shutil
import signal
import sys
import time
from pathlib import Path

import gin
import numpy as np
import pytest

from tests import processes
from tests.supervised import toys
from trax_ring import data, optimizers
from trax_ring.storage import files, pickles
from trax_ring.supervised import callbacks, checkpoints, configuration

FORMAT_1 = Path(__file__).parent / "format_1"
N_STEPS = 150


def shuffled():
    """A finite stream that shuffles anew, through NumPy's global generator, on each pass."""
    x, y = next(toys.batches(size=40))
    stream = data.Serial(lambda _: zip(x, y, strict=True), data.Shuffle(40), data.Batch(8))
    return data.Inputs(lambda n_devices: stream())


SOURCES = {"keyed": toys.keyed, "streamed": toys.streamed, "shuffled": shuffled}


def adam(folder, **options):
    defaults = {"model": toys.classifier, "optimizer": optimizers.Adam, "lr_schedule": 0.01}
    return toys.trainer(folder, **(defaults | options))


def train_each_source(folder):
    """Takes turns, so that a kill at any moment interrupts all three runs."""
    trainers = [
        adam(Path(folder, name), inputs=source, loggers=[]) for name, source in SOURCES.items()
    ]
    for goal in range(10, N_STEPS + 1, 10):
        for trainer in trainers:
            trainer.train(goal, eval_steps=1, eval_frequency=5, checkpoint_frequency=3)
        print(
            "reached", max(goal, trainers[0].step), "fresh" * (goal == trainers[0].step), flush=True
        )


TRAIN = """
import sys
from tests.supervised import test_checkpoints
test_checkpoints.train_each_source(sys.argv[1])
"""
DIE_WHILE_SAVING = """
import os, pickle, signal
def dump_half(contents, file, protocol):
    whole = pickle.dumps(contents, protocol)
    file.write(whole if contents["step"] < 18 else whole[: len(whole) // 2])
    if contents["step"] >= 18:
        file.flush()
        os.kill(os.getpid(), signal.SIGKILL)
pickle.dump = dump_half
"""


def test_a_run_killed_again_and_again_ends_bit_for_bit_as_an_undisturbed_one(tmp_path):
    killed, variables = tmp_path / "killed", {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
    variables["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0"
    variables["JAX_PLATFORMS"] = os.environ.get("JAX_PLATFORMS", "")  # the same device as here
    with processes.started("-c", DIE_WHILE_SAVING + TRAIN, killed, **variables) as process:
        assert process.wait(processes.TIMEOUT) == -signal.SIGKILL
    assert checkpoints.read(killed / "keyed")["step"] == 15
    assert list((killed / "keyed").glob(".partial*"))
    for seed in range(2):
        with processes.started("-c", TRAIN, killed, **variables) as process:
            processes.read_until(process, "fresh")
            time.sleep(random.Random(seed).uniform(0.01, 0.1))
    assert checkpoints.read(killed / "shuffled")["step"] < N_STEPS

    train_each_source(killed)
    train_each_source(tmp_path / "whole")
    for name in SOURCES:
        ends = [checkpoints.read(tmp_path / run / name) for run in ("killed", "whole")]
        for key in ("step", "flat_weights", "flat_state", "slots", "history", "data_positions"):
            np.testing.assert_equal(ends[0][key], ends[1][key])
        assert not list((killed / name).glob(".partial*"))


def test_a_stop_between_reports_leaves_no_trace_in_the_history(tmp_path):
    adam(tmp_path, callbacks=[callbacks.StopAfter(steps=3)]).train(6, eval_steps=1)
    resumed, whole = adam(tmp_path).train(6, eval_steps=1), adam(None).train(6, eval_steps=1)
    assert resumed.history.to_dict() == whole.history.to_dict()


@pytest.mark.four_devices
def test_a_checkpoint_resumes_on_another_device_count(tmp_path):
    toys.trainer(tmp_path, optimizer=optimizers.Adam, n_devices=4).train(3, eval_steps=0)
    resumed, whole = (toys.trainer(dir, optimizer=optimizers.Adam) for dir in (tmp_path, None))
    for trainer in (resumed, whole):
        trainer.train(6, eval_steps=0)
    toys.assert_close(resumed.model_weights, whole.model_weights, 1e-5)


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    adam(folder).train(2, eval_steps=1)
    return folder


@pytest.fixture
def folder(finished, tmp_path):
    return Path(shutil.copytree(finished, tmp_path / "run"))


def files_in(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir() if ".lock" not in path.name}


DIE_WHILE_WRITING = """
import contextlib, os, signal, sys
from trax_ring.storage import files
with contextlib.ExitStack() as stack:
    for path in sys.argv[1:]:
        stack.enter_context(files.atomic_path(path)).write_text("half")
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_resume_clears_half_written_files_that_it_never_writes_again(folder):
    halves = folder / "config_1.gin", folder / "model_1.pkl.gz"
    with processes.started("-c", DIE_WHILE_WRITING, *halves) as process:
        assert process.wait(processes.TIMEOUT) == -signal.SIGKILL
    assert len(list(folder.glob(".partial*"))) == len(halves)
    (users_own := folder / ".partial.results").mkdir()
    with files.atomic_path(folder / "predictions.csv") as still_in_work:
        still_in_work.write_text("whole")
        adam(folder).train(4, eval_steps=1)
    assert list(folder.glob(".partial*")) == [users_own]
    assert (folder / "predictions.csv").read_text() == "whole"


def test_a_checkpoint_is_plain_containers_and_numpy_arrays(finished):
    class NumpyOnly(pickle.Unpickler):
        def find_class(self, module, name):
            assert module.split(".")[0] == "numpy"
            return super().find_class(module, name)

    with gzip.open(finished / "model.pkl.gz") as file:
        contents = NumpyOnly(file).load()
    assert (contents["format_version"], contents["step"]) == (4, 2)


def test_a_full_disk_leaves_the_last_checkpoint_whole(folder, fill_disk):
    trainer = adam(folder)
    before = files_in(folder)
    fill_disk()
    with pytest.raises(OSError, match=r"No space left on device\. The last one is whole"):
        trainer.train(4, eval_steps=0)
    assert files_in(folder) == before


class Command:
    def __reduce__(self):
        return os.system, ("exit 1",)


def cut_off(path):
    path.write_bytes(path.read_bytes()[:-200])


def newer(path):
    pickles.dump(pickles.load(path) | {"format_version": 99}, path)


def oversized(path):
    path.write_bytes(gzip.compress(bytes(2**22)))


@pytest.mark.parametrize(
    ("spoil", "options", "reason"),
    [
        (cut_off, {}, "cut off"),
        (newer, {}, "format version 99.*Upgrade"),
        (oversized, {}, "more than the limit"),
        (lambda path: path.write_bytes(pickle.dumps(Command())), {}, r"refused.*\.system"),
        (lambda path: path.write_bytes(pickle.dumps([1])), {}, "not a checkpoint"),
        (None, {"model": toys.classifier(width=9)}, r"another model.*Dense_9.*To start afresh"),
        (None, {"optimizer": optimizers.SGD}, "another optimizer.*To start afresh"),
    ],
)
def test_an_unusable_checkpoint_gets_one_line_and_changes_nothing(
    folder, monkeypatch, spoil, options, reason
):
    monkeypatch.setenv(pickles.LIMIT_VARIABLE, str(2**20))
    if spoil:
        spoil(folder / "model.pkl.gz")
    before = files_in(folder)
    with pytest.raises(ValueError, match=reason) as raised:
        adam(folder, should_write_summaries=True, **options)
    assert "model.pkl.gz" in str(raised.value).splitlines()[0]
    assert files_in(folder) == before


def test_a_second_run_in_a_busy_folder_is_refused(folder):
    class StartAnother(callbacks.Callback):
        def should_stop(self, run):
            before = files_in(folder)
            with pytest.raises(ValueError, match="Another run is training in"):
                adam(folder)
            assert files_in(folder) == before
            return "checked"

    assert adam(folder, callbacks=[StartAnother]).train(4, 0).stop_reason == "checked"


def test_an_idle_run_keeps_other_processes_out_until_it_is_closed(folder):
    take = f"import filelock; filelock.FileLock({str(folder / '.lock')!r}, timeout=0).acquire()"
    trainer = adam(folder)
    with processes.started("-c", take) as intruder:
        assert "Timeout" in intruder.communicate()[0]
    trainer.close()
    processes.run("-c", take)


def test_a_run_stored_in_format_1_opens_and_goes_on(tmp_path):
    folder = Path(shutil.copytree(FORMAT_1, tmp_path / "run"))
    model, signature = checkpoints.load_model(folder)
    assert signature.shape == (8, 4)
    x, _ = next(toys.batches())
    np.testing.assert_allclose(model(x), np.load(folder / "outputs.npy"), atol=1e-6)

    configuration.parse(folder / "config.gin")
    state = toys.trainer(
        folder, model=gin.get_configurable("MLP"), optimizer=optimizers.Adam, loggers=None
    ).train(4, eval_steps=1)
    assert [step for step, _ in state.history.get("eval", "metrics/loss")] == [1, 3, 4]


def test_loading_a_model_runs_no_stored_import_and_keeps_the_users_bindings(tmp_path):
    contents = checkpoints.read(FORMAT_1)
    contents["gin_config"] = "import this\n  include 'absent.gin'\n" + contents["gin_config"]
    contents["gin_config"] += "\ntrain.inputs = @users_own_data()"
    pickles.dump(contents, tmp_path / "model.pkl.gz")
    gin.parse_config("MLP.layer_widths = (7,)")
    model, _ = checkpoints.load_model(tmp_path)
    assert "Dense_7" not in repr(model)
    assert gin.query_parameter("MLP.layer_widths") == (7,)
    assert "this" not in sys.modules


def test_a_model_that_gin_did_not_build_cannot_be_rebuilt(finished):
    with pytest.raises(ValueError, match="init_from_file"):
        checkpoints.load_model(finished)
