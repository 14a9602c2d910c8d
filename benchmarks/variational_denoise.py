"""PSNR, time and memory of `trax-ring denoise` on an image with Gaussian noise added.

    python benchmarks/variational_denoise.py house.png [--sigma 25] [--missing 0.5] [--keep DIR]

The noisy image is rounded and clipped to 8 bits, as a PNG file is.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

from trax_ring import cli


def psnr(path: Path, clean: np.ndarray) -> float:
    return 10 * np.log10(255**2 / np.mean(np.square(np.asarray(Image.open(path)) - clean)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("image", help="a clean grey or RGB image")
    parser.add_argument("--sigma", type=float, default=25)
    parser.add_argument("--missing", type=float, default=0, help="the share of pixels to remove")
    parser.add_argument("--keep", type=Path, help="a folder for the noisy and the restored image")
    args, for_denoise = parser.parse_known_args()
    clean = np.asarray(Image.open(args.image), float)
    generator = np.random.default_rng(0)
    noisy = np.clip(np.rint(generator.normal(clean, args.sigma)), 0, 255).astype(np.uint8)

    with tempfile.TemporaryDirectory() as scratch:
        folder = args.keep or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        if args.missing:
            missing = generator.random(clean.shape[:2]) < args.missing
            noisy[missing] = 0
            Image.fromarray(missing).save(folder / "mask.png")
            for_denoise += ["--mask", str(folder / "mask.png")]
        before, after = folder / "noisy.png", folder / "restored.png"
        Image.fromarray(noisy).save(before)
        started = time.perf_counter()
        if cli.main(["denoise", str(before), "-o", str(after), *for_denoise]):
            raise SystemExit(1)
        seconds = time.perf_counter() - started
        print(f"PSNR: {psnr(before, clean):.2f} dB before, {psnr(after, clean):.2f} dB after")
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{seconds:.0f} s, {time.process_time():.0f} s of CPU, at most {peak:.2f} GiB")


if __name__ == "__main__":
    main()
