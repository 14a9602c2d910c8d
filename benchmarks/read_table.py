"""Reading a million rows for `predict`, beside `pandas.read_csv` on the same file.

Ours goes on to the model's raw numbers, so it also reads dates, amounts and categories, and
compares them with training's. pandas leaves those as text. Each side runs in turns.
"""

import argparse
import contextlib
import io
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import trax_ring
from trax_ring.data import inference_tables
from trax_ring.storage.ledger import Ledger
from trax_ring.storage.locales import Locale
from trax_ring.supervised import checkpoints

STYLES = {
    "without dates": {},
    "plain": {},
    "all in quotes": {"quoting": 1},
    "German": {"sep": ";", "decimal": ",", "date_format": "%d.%m.%Y"},
    "American times": {"date_format": "%m/%d/%Y %I:%M:%S %p"},
}


def orders(n_rows: int, seed: int) -> pd.DataFrame:
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame(rng.normal(50, 20, (n_rows, 4)).round(4), columns=list("abcd"))
    return frame.assign(
        gappy=frame.a.mask(rng.random(n_rows) < 0.1).to_numpy()[::-1],
        count=rng.poisson(30, n_rows),
        plan=rng.choice(["basic", "plus", "größer"], n_rows),
        shop=rng.choice([f"shop {i}" for i in range(50)], n_rows),
        placed=pd.Timestamp("2021") + pd.to_timedelta(rng.integers(0, 10**8, n_rows), "s"),
        stays=frame.a > frame.b,
    )


def read(run: Path, path: Path) -> None:
    reader = inference_tables.Reader(path, checkpoints.coding_of(run), Locale(), {}, Ledger())
    for _ in reader.chunks():
        pass


def seconds(work: object, *arguments: object, **options: object) -> float:
    start = time.perf_counter()
    work(*arguments, **options)
    return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--predict", nargs=2, type=Path, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.predict:
        run, path = args.predict
        taken = seconds(trax_ring.predict, run, path, run / "out.csv", force=True, ledger=Ledger())
        peak = next(x for x in Path("/proc/self/status").read_text().splitlines() if "HWM" in x)
        print(f"all of predict {taken:.1f} s, in {int(peak.split()[1]) / 1024:.0f} MiB")
        return
    with tempfile.TemporaryDirectory() as scratch:
        run, path, frame = Path(scratch, "run"), Path(scratch, "t.csv"), orders(args.rows, 1)
        for name, style in STYLES.items():
            used = frame.drop(columns="placed") if name == "without dates" else frame
            with contextlib.redirect_stdout(io.StringIO()):
                trax_ring.fit(used[:2000], "stays", run, epochs=1, force=True)
            used.to_csv(path, index=False, **style)
            options = {key: style[key] for key in ("sep", "decimal") if key in style}
            turns = [
                (seconds(read, run, path), seconds(pd.read_csv, path, **options)) for _ in range(7)
            ]
            ours, theirs = map(statistics.median, zip(*turns, strict=True))
            line = f"{name:15} {ours:5.2f} s, pandas {theirs:5.2f} s: {ours / theirs:.2f} times"
            if "placed" in used:
                options |= {"parse_dates": ["placed"], "date_format": style.get("date_format")}
                line += f"; with its dates parsed {seconds(pd.read_csv, path, **options):.2f} s"
            print(line)
        path.write_text("")
        for n_millions in range(1, 5):
            frame.to_csv(path, index=False, header=n_millions == 1, mode="a")
            if n_millions in (1, 4):
                print(f"{n_millions * args.rows:,} rows: ", end="", flush=True)
                subprocess.run([sys.executable, __file__, "--predict", run, path], check=True)


if __name__ == "__main__":
    main()
