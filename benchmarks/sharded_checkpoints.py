"""On 8 simulated devices: the bytes on each, and how long a checkpoint holds up training."""

import argparse
import gc
import tempfile
import time
from pathlib import Path

import jax
import numpy as np

jax.config.update("jax_num_cpu_devices", 8)

from trax_ring import data, models, optimizers  # noqa: E402
from trax_ring.supervised import callbacks, checkpoints, trainer_lib  # noqa: E402
from trax_ring.train.plan import Calendar, every  # noqa: E402

WIDTH = 4096


class Clock(callbacks.Callback):
    def should_stop(self, run: callbacks.RunView) -> None:
        jax.block_until_ready(run.train_state.current())
        self.before_saving = time.time()


def measure(gigabytes: float, shard_weights: bool, folder: Path) -> None:
    n_layers = round(gigabytes * 1e9 / (12 * WIDTH**2))  # a weight and Adam's two slots
    batch = np.random.default_rng(0).normal(size=(8, WIDTH)).astype(np.float32), np.arange(8)
    trainer = trainer_lib.Trainer(
        models.MLP((WIDTH,) * n_layers), "auto", optimizers.Adam(1e-4), None,
        data.Inputs(lambda _: [batch]), folder, n_devices=8 if shard_weights else 1,
        shard_weights=shard_weights, loggers=(), callbacks=[clock := Clock()],
    )  # fmt: skip
    whole, file = 12 * trainer.run.n_weights(), folder / "model.pkl.gz"
    print(f"{whole / 1e9:.2f} GB, {'sharded' if shard_weights else 'on one device'}")
    for step in trainer.run.steps(3, Calendar(save_at=every(1))):
        if step == 3:
            break
        held_up = time.time() - clock.before_saving
        while not (file.exists() and file.stat().st_mtime > clock.before_saving):
            time.sleep(0.01)
        print(
            f"  held up {held_up:.2f} s of the {time.time() - clock.before_saving:.2f} s to write"
        )
    gc.collect()
    first = (s.data for x in jax.live_arrays() for s in x.addressable_shards if s.device.id == 0)
    n_bytes = sum({x.unsafe_buffer_pointer(): x.nbytes for x in first}.values())
    print(f"  the first device holds {n_bytes / whole * trainer.n_devices:.3f} times its share")
    stored = checkpoints.read(folder)["flat_weights"]
    is_same = all(map(np.array_equal, stored, jax.tree.leaves(trainer.model_weights)))
    print(f"  read back {'equal' if is_same else 'DIFFERENT'}", flush=True)
    trainer.close()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gigabytes", type=float, nargs="*", default=[1, 3])
    parser.add_argument("--only-sharded", action="store_true")
    args = parser.parse_args()
    for size in args.gigabytes:
        for is_sharded in (True,) if args.only_sharded else (True, False):
            with tempfile.TemporaryDirectory() as name:
                measure(size, is_sharded, Path(name))
