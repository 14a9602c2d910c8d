"""Runs meta-learning configs to their end, and prints their accuracy on held-out digits.

python benchmarks/meta_learners.py                   # the five baselines
python benchmarks/meta_learners.py vsml_digits       # VSML by backprop
python benchmarks/meta_learners.py vsml_digits_es    # VSML by evolution strategies alone
"""

import argparse
import tempfile
import time
from pathlib import Path

import gin
import pandas as pd

from trax_ring.supervised import configuration

BASELINES = [f"{name}_digits" for name in ("sgd", "hebbian", "fwp", "meta_rnn", "fw_memory")]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=BASELINES, help="gin files")
    parser.add_argument("--config", action="append", default=[], help="a further gin binding")
    parser.add_argument("--log", action="store_true", help="print the trainer's metrics")
    args = parser.parse_args()
    for name in args.names:
        gin.clear_config()
        configuration.parse(name, args.config + ([] if args.log else ["Experiment.loggers = []"]))
        wall, cpu = time.perf_counter(), time.process_time()
        with tempfile.TemporaryDirectory() as folder:
            configuration.run(folder)
            table = pd.read_feather(Path(folder) / "evaluation.ftr")
        print(
            f"{name}: {time.perf_counter() - wall:.0f} s, {time.process_time() - cpu:.0f} s of CPU"
        )
        for dataset, rows in table.groupby("dataset"):
            accuracy = rows.groupby("inner_step")["accuracy"].mean()
            first, last = accuracy[0], accuracy.tail(10).mean()
            print(f"  {dataset}: first step {first:.3f}, last ten {last:.3f}", flush=True)


if __name__ == "__main__":
    main()
