"""A sharded run over two processes, one of which is killed while they save."""

import pytest

from tests import processes
from tests.parallel import test_sharding
from trax_ring.supervised import checkpoints

TRAIN = """
import os, signal, sys, jax
from tests.parallel.test_sharding import WAYS, trainer
from trax_ring.storage import shards

def start_writing(contents, *place, start=shards.start_writing):
    started = start(contents, *place)
    if contents["step"] == 3 and jax.process_index() == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    return started

shards.start_writing = start_writing
trainer("llama", sys.argv[1], **WAYS["all"]).train(3, eval_steps=0, eval_frequency=1)
"""


@pytest.mark.four_devices
def test_a_kill_during_a_save_loses_one_step_and_the_run_goes_on_on_another_mesh(tmp_path):
    with processes.started_group(TRAIN, tmp_path, n_devices=2) as (chief, other):
        output, _ = other.communicate(timeout=processes.TIMEOUT)
        assert other.returncode == -9, output
        chief.kill()
    assert checkpoints.read(tmp_path)["step"] == 2
    assert len(list(tmp_path.glob("model.shards/2-*/ocdbt.process_*"))) == 2
    found = test_sharding.result(test_sharding.trainer("llama", tmp_path, shard_weights=True))
    test_sharding.assert_close(found, test_sharding.on_one_device("llama"))
    assert [folder.name[:2] for folder in tmp_path.glob("model.shards/*")] == ["3-"]
