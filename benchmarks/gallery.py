"""Runs each program of docs/gallery.md in full and times it.

    python benchmarks/gallery.py [--pictures]

Each runs as a new process in an empty folder, with no compilation cache. `--pictures` replaces the
page's pictures with the new ones.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

PAGE = Path(__file__).parents[1] / "docs" / "gallery.md"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", action="store_true")
    args = parser.parse_args()
    text = PAGE.read_text(encoding="utf-8")
    for title, program in re.findall(r"^## (.*?)\n.*?^```python\n(.*?)^```", text, re.S | re.M):
        with tempfile.TemporaryDirectory() as folder:
            start = time.perf_counter()
            printed = subprocess.check_output(
                [sys.executable, "-c", program], cwd=folder, text=True
            )
            seconds = time.perf_counter() - start
            for picture in Path(folder).glob("*.png") if args.pictures else ():
                shutil.copy(picture, PAGE.with_suffix(""))
        n_lines = sum(bool(line.strip()) for line in program.splitlines())
        print(f"{title}: {n_lines} lines, {seconds:.0f} s")
        print("".join(f"  {line}\n" for line in printed.splitlines()[-3:]), flush=True)


if __name__ == "__main__":
    main()
