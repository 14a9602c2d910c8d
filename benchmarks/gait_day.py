"""Time and memory of `trax-ring gait` for days of one sensor at 100 Hz, from a CSV to the report.

python benchmarks/gait_day.py [lumbar | foot_l] [HOURS]

The simulated person walks for a minute in every eight, and is still otherwise.
"""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from trax_ring.motion import human

segment, hours = (*sys.argv[1:], *("lumbar", "24")[len(sys.argv) - 1 :])
walk = human.walk(55).sensed([segment.replace("lumbar", "pelvis")], noise=0)
block = np.concatenate(walk[:2], -1)[:, 0]
block = np.pad(block, [(0, 48_000 - len(block)), (0, 0)], "edge")
columns = [
    f"{name}_{axis} ({unit})"
    for name, unit in (("acc", "m/s^2"), ("gyr", "rad/s"))
    for axis in "xyz"
]
n_blocks, rng = round(float(hours) * 7.5), np.random.default_rng(0)

with tempfile.TemporaryDirectory() as folder:
    path = Path(folder, f"{segment}.csv")
    for i in range(n_blocks):
        noisy = block + rng.normal(0, np.repeat([0.03, 0.005], 3), block.shape)
        clock = pd.Index(1.7e9 + (i * len(block) + np.arange(len(block))) / 100, name="time (s)")
        pd.DataFrame(noisy.round(4), clock, columns).to_csv(path, mode="a", header=i == 0)
    start = time.perf_counter()
    options = ["--height", "1.75", "-o", f"{folder}/out"]
    subprocess.run(
        [Path(sys.executable).with_name("trax-ring"), "gait", path, *options], check=True
    )
    seconds = time.perf_counter() - start
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * 1024 / 1e9
    steps = pd.read_csv(next(Path(folder).glob("out/*/days.csv"))).steps.sum()
    print(f"{path.stat().st_size / 1e9:.2f} GB read; {steps} of {111 * n_blocks} steps")
    print(f"{seconds:.0f} s, {peak:.2f} GB at most")
