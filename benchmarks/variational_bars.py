"""How often `bsc_bars.gin` finds all 8 bars, over 10 seeds of both the data and the training."""

import tempfile
from pathlib import Path

from trax_ring import variational
from trax_ring.supervised import configuration


def main() -> None:
    n_solved = 0
    for seed in range(10):
        configuration.parse("bsc_bars.gin", [f"ExpConfig.seed={seed}", f"bars_data.seed={seed}"])
        with tempfile.TemporaryDirectory() as folder:
            model = configuration.run(Path(folder))
        n_bars = variational.count_bars(model.theta["W"])
        n_solved += n_bars == 8
        print(f"seed {seed}: {n_bars} bars", flush=True)
    print(f"All 8 bars in {n_solved} of 10 seeds.")


if __name__ == "__main__":
    main()
