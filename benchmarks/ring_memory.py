"""The memory of training RING: flat over a long run, and set by the truncation length.

    python benchmarks/ring_memory.py [--steps N]

Each row trains in a process of its own, on simulated motion, and reads its resident memory from
/proc, so it needs Linux.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

BINDINGS = ["RING.hidden_state_dim = 128", "RING.message_dim = 64"]
LENGTHS = [(500, 50), (4000, 50), (4000, 4000)]  # of the sequence, and of a chunk


def megabytes(field: str) -> float:
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith(field)) / 1024


def train(n_samples: int, length: int, n_steps: int) -> list[float]:
    """The highest resident memory during each step after the first, which compiles."""
    from trax_ring.supervised import callbacks, configuration, trainer_lib

    peaks = []

    class Meter(callbacks.Callback):
        def on_step(self, *_: object) -> None:
            peaks.append(megabytes("VmHWM"))
            Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh

    lengths = [f"Simulator.n_samples = {n_samples}", f"TruncatedBackprop.length = {length}"]
    configuration.parse("ring_small.gin", [*BINDINGS, *lengths, f"steps = {n_steps}"])
    trainer_lib.train(None, callbacks=[Meter()], loggers=[], eval_steps=0)
    return peaks[1:]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100, help="the length of the long run")
    parser.add_argument("--row", type=int, nargs=3, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.row:
        print(json.dumps(train(*args.row)))
        return
    print("samples  truncation  steps  peak MB, first half  second half")
    for (n_samples, length), n_steps in zip(LENGTHS, (args.steps, 3, 3), strict=True):
        command = [sys.executable, __file__, "--row", *map(str, (n_samples, length, n_steps))]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        peaks = json.loads(output.splitlines()[-1])
        first, second = max(peaks[: len(peaks) // 2]), max(peaks[len(peaks) // 2 :])
        print(f"{n_samples:7}{length:12}{n_steps:7}{first:21.0f}{second:13.0f}", flush=True)


if __name__ == "__main__":
    main()
