"""Time and memory of reading two Movella DOT files at 100 Hz, for a quarter and a whole hour.

python benchmarks/read_hour.py
"""

import tempfile
import time
import tracemalloc
from pathlib import Path

import numpy as np

from trax_ring.motion.recordings import read_recording

RATE = 100
HEADER = (
    "DeviceTag:,dot\nOutputRate:,100Hz\n\n"
    "PacketCounter,SampleTimeFine,Acc_X,Acc_Y,Acc_Z,Gyr_X,Gyr_Y,Gyr_Z,Mag_X,Mag_Y,Mag_Z"
)


def write_export(path: Path, minutes: int, seed: int) -> Path:
    """A sensor at rest whose microsecond clock overflows after five minutes."""
    noise = np.random.default_rng(seed).normal([0, 0, 9.81] + [0] * 6, 0.05, (60 * RATE, 9))
    minute = [",".join(f"{value:.6f}" for value in row) for row in noise]
    with path.open("w") as file:
        print(HEADER, file=file)
        for i, row in enumerate(minute * minutes):
            file.write(f"{i + 1},{(i - 300 * RATE) * 10**6 // RATE % 2**32},{row}\n")
    return path


def main() -> None:
    for minutes in (15, 60):
        with tempfile.TemporaryDirectory() as folder:
            paths = [write_export(Path(folder, f"{i}.csv"), minutes, i) for i in range(2)]
            start = time.process_time()
            recording = read_recording(paths)
            seconds = time.process_time() - start
            tracemalloc.start()
            read_recording(paths)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
        print(f"{recording}: {seconds:.1f} s of CPU, {peak / 1e6:.0f} MB allocated at most")


if __name__ == "__main__":
    main()
