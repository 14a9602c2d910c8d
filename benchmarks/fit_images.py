"""`trax-ring fit` on Fashion-MNIST as PNG files: time and memory, for a tenth of it and for all.

The data is that of Debian's package dataset-fashion-mnist, by Xiao, Rasul and Vollgraf.
"""

import argparse
import gzip
import os
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image


def save_as_png(source: Path, part: str, folder: Path, every: int) -> None:
    def read(kind: str, header: int) -> np.ndarray:
        packed = next(source.glob(f"{part}-{kind}-*.gz")).read_bytes()
        return np.frombuffer(gzip.decompress(packed), np.uint8, offset=header)

    images, labels = read("images", 16).reshape(-1, 28, 28), read("labels", 8)
    for i in range(0, len(labels), every):
        (folder / str(labels[i])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(images[i]).save(folder / str(labels[i]) / f"{i}.png")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, default="/usr/share/datasets/fashion-mnist")
    parser.add_argument("--every", type=int, nargs="+", default=[10, 1], help="take each n-th")
    args = parser.parse_args()
    for step in args.every:
        with tempfile.TemporaryDirectory() as name:
            scratch = Path(name)
            save_as_png(args.data, "train", scratch / "train", step)
            save_as_png(args.data, "t10k", scratch / "test", step)
            start = time.perf_counter()
            fit = subprocess.Popen(["trax-ring", "fit", scratch, "-o", scratch / ".run"])
            _, fit.returncode, usage = os.wait4(fit.pid, 0)
            seconds = time.perf_counter() - start
            print(f"{70_000 // step:,} images: {seconds:.0f} s, {usage.ru_maxrss / 1024:.0f} MiB")
