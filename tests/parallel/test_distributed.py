"""Two real processes, of two devices each, on the loopback address."""

import signal
import socket
import time

import jax
import pytest

from tests import processes
from tests.supervised import toys
from trax_ring import data, optimizers
from trax_ring import layers as tl
from trax_ring.supervised import checkpoints, distributed


def own_half():
    rows = slice(4 * jax.process_index(), 4 * jax.process_index() + 4)
    return data.Inputs(lambda n: ((x[rows], y[rows]) for x, y in toys.batches()))


def uneven_shares():
    x, y = next(toys.batches())
    sizes = [(4, 3), (4, 1, 2)][jax.process_index()]
    return data.Inputs(own_half().train_stream, lambda n: [(x[:k], y[:k]) for k in sizes])


COUNTS = {"rows": tl.SumOfWeights()}


def adam(folder, **options):
    return toys.trainer(folder, optimizer=optimizers.Adam, lr_schedule=0.01, **options)


PRELUDE = """
import sys
from tests.supervised import toys
from tests.parallel.test_distributed import COUNTS, adam, own_half, uneven_shares
folder = sys.argv[1]
"""
ENDLESS = """
from trax_ring.supervised import callbacks

class Announce(callbacks.Callback):
    def on_start(self, run):
        self.first = run.step
        print("starts at", run.step, flush=True)

    def should_stop(self, run):
        if run.step == self.first + 25:
            print("under way", flush=True)

trainer = adam(folder + "/endless", inputs=toys.keyed, n_devices=None, callbacks=[Announce])
state = trainer.train(10**9, eval_steps=0, eval_frequency=0, checkpoint_frequency=10)
print("ends at", state.step, state.stop_reason)
"""
THREE_SOURCES = """
import jax, time
from unittest import mock
from trax_ring.storage import run_folder
from trax_ring.supervised import checkpoints

def slowly(*arguments, write=run_folder.Folder.write_checkpoint):
    time.sleep(jax.process_index() == 0)
    write(*arguments)

with mock.patch.object(run_folder.Folder, "write_checkpoint", slowly):
    adam(folder + "/keyed", inputs=toys.keyed, n_devices=None).train(8, eval_steps=1)
assert checkpoints.read(folder + "/keyed")["step"] == 8  # no process leaves before it is written
adam(folder + "/streamed", n_devices=None).train(8, eval_steps=1)
uneven = adam(None, inputs=uneven_shares, n_devices=None, data_per_process=True, metrics=COUNTS)
uneven.evaluate()
assert uneven.history.get("eval", "metrics/rows") == [(0, 4 + 3 + 4 + 1 + 2)]
adam(folder + "/shares", inputs=own_half, n_devices=None, data_per_process=True).train(8, 1)
"""


def assert_matches_one_process(folder, **options):
    found = checkpoints.read(folder)
    alone = adam(None, **options)
    alone.train(found["step"], eval_steps=0)
    toys.assert_close(tuple(found["flat_weights"]), alone.model_weights, 1e-4)


def test_two_processes_match_one_survive_a_kill_and_stop_together(tmp_path):
    code = PRELUDE + THREE_SOURCES + ENDLESS
    with processes.started_group(code, tmp_path, n_devices=2, timeout=30) as (chief, other):
        assert "4 cpu devices in 2 processes" in processes.read_until(chief, "under way")
        assert "Step" not in processes.read_until(other, "under way")
        other.kill()
        killed_at = time.monotonic()
        chief.communicate(timeout=120)
        assert chief.returncode != 0
        assert time.monotonic() - killed_at < 90
    assert_matches_one_process(tmp_path / "keyed", inputs=toys.keyed)
    assert_matches_one_process(tmp_path / "streamed")
    assert_matches_one_process(tmp_path / "shares")

    saved_step = checkpoints.read(tmp_path / "endless")["step"]
    assert saved_step >= 20
    with processes.started_group(PRELUDE + ENDLESS, tmp_path, n_devices=2) as (chief, other):
        assert f"starts at {saved_step}" in processes.read_until(other, "under way")
        other.send_signal(signal.SIGTERM)
        outputs = [processes.finish(process) for process in (chief, other)]
    last_step = checkpoints.read(tmp_path / "endless")["step"]
    assert f"ends at {last_step} process 1 asked to stop" in outputs[0]
    assert f"ends at {last_step} received SIGTERM" in outputs[1]
    assert_matches_one_process(tmp_path / "endless", inputs=toys.keyed)


def test_count_and_id_come_from_the_launcher(monkeypatch):
    calls = []
    monkeypatch.setattr(jax.config, "update", lambda name, value: None)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *args, **kw: calls.append((args, kw)))
    with pytest.raises(ValueError, match="srun or mpirun"):
        distributed.initialize("127.0.0.1:1234")
    with pytest.raises(ValueError, match="HOST:PORT"):
        distributed.initialize("127.0.0.1", 2, 0)
    monkeypatch.setenv("SLURM_NTASKS", "8")
    monkeypatch.setenv("SLURM_PROCID", "3")
    distributed.initialize("127.0.0.1:1234")
    assert calls[0][0] == ("127.0.0.1:1234", 8, 3)
    assert calls[0][1]["cluster_detection_method"] == "deactivate"


@pytest.mark.parametrize(
    ("host", "resolved", "bound"),
    [
        ("node0", "192.0.2.7", "node0"),
        ("localhost", "127.0.0.1", "localhost"),
        ("127.0.0.1", "127.0.0.1", "127.0.0.1"),
        ("[::1]", "::1", "[::1]"),
    ],
)
def test_the_coordinator_listens_where_the_others_will_call(host, resolved, bound, monkeypatch):
    """Nothing is looked up or opened here."""
    options = {}
    monkeypatch.setattr(jax.config, "update", lambda name, value: None)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *args, **kw: options.update(kw))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args: [(0, 0, 0, "", (resolved, 0))])
    distributed.initialize(f"{host}:1234", 2, 0)
    assert options["coordinator_bind_address"] == f"{bound}:1234"


@pytest.mark.parametrize("resolved", ["127.0.1.1", "::1", "0.0.0.0"])
def test_a_name_that_only_this_machine_reaches_is_refused_and_the_advice_works(
    resolved, monkeypatch
):
    """Nothing is looked up or opened here."""
    options = {}
    monkeypatch.setattr(jax.config, "update", lambda name, value: None)
    monkeypatch.setattr(jax.distributed, "initialize", lambda *args, **kw: options.update(kw))
    monkeypatch.setattr(socket, "getaddrinfo", lambda *args: [(0, 0, 0, "", (resolved, 0))])
    with pytest.raises(ValueError, match=rf"'node0' for {resolved}.* or 127\.0\.0\.1:1234"):
        distributed.initialize("node0:1234", 2, 0)
    with pytest.raises(ValueError, match="HOST:PORT"):
        distributed.initialize(":1234", 2, 0)
    assert not options
    distributed.initialize("127.0.0.1:1234", 2, 0)
    assert options["coordinator_bind_address"] == "127.0.0.1:1234"
