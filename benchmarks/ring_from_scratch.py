"""Trains ring_cpu.gin from nothing, on simulated motion only, and scores it on real hinges.

    python benchmarks/ring_from_scratch.py OUTPUT_DIR [--steps N] [--data FOLDER]

The score is the bare network's mean error on the group "hinge, axis known" of cases.json: causal,
unfiltered, first sample included. A finished run in OUTPUT_DIR is only scored.
"""

import argparse
import json
import os
import time
from pathlib import Path

import jax
import numpy as np

from trax_ring.motion import features, quaternions
from trax_ring.motion.networks import load_ring
from trax_ring.supervised import configuration

CHAIN = [-1, 0]


def score(weights: Path, folder: Path) -> None:
    group = json.loads((folder / "cases.json").read_text())["hinge, axis known"]
    network = load_ring(CHAIN, weights)
    run = jax.jit(lambda x: network(x[None])[0])
    scores = []
    for name in group["files"]:
        with np.load(folder / name) as file:
            for bodies in group["chains"]:
                acc, gyr, true, valid = (
                    file[k][:, bodies] for k in ("acc", "gyr", "quat", "valid")
                )
                axes = file["joint_axes"][bodies] * [[0], [1]]
                rate = file["rate"] if network.takes_rate else None
                raw = run(features.network_input(acc, gyr, axes, rate))
                errors = quaternions.angle_between(raw, features.from_world(true, CHAIN))[:, 1]
                scores.append(np.degrees(errors)[valid.all(axis=1)].mean())
                print(f"{name} bodies {bodies}: {scores[-1]:.2f}°")
    print(f"hinge, axis known: {np.mean(scores):.2f}°")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output_dir", type=Path)
    parser.add_argument("--steps", type=int, help="default: as in ring_cpu.gin")
    default = Path(os.environ.get("TRAX_RING_SHARED", "shared")) / "data" / "motion"
    parser.add_argument("--data", type=Path, default=default, help="the folder with cases.json")
    args = parser.parse_args()
    if not (args.data / "cases.json").is_file():
        parser.error(f"{args.data} has no cases.json; give --data or set TRAX_RING_SHARED")

    start = time.perf_counter()
    configuration.parse("ring_cpu.gin", [f"steps = {args.steps}"] if args.steps else [])
    step = configuration.run(args.output_dir).step
    minutes, cpu_minutes = (time.perf_counter() - start) / 60, time.process_time() / 60
    print(f"Reached step {step} in {minutes:.1f} min, with {cpu_minutes:.1f} min of CPU time.")
    score(args.output_dir, args.data)


if __name__ == "__main__":
    main()
