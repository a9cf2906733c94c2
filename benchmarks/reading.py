"""Reading, encoding and splitting a CSV, against pyarrow alone reading and sorting it.

    python benchmarks/reading.py

Each measurement has a process of its own, so that peak memory can be told (Linux only).
Exits with 1 if a target is missed on the largest file.
"""

import logging
import multiprocessing
import re
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
from synthetic import skewed_pairs

from freshbatch import BPRDataModule

ROWS = (1_000_000, 10_000_000)
TIME_TARGET, BYTES_TARGET = 3.0, 150


def write_csv(path: Path, rows: int) -> None:
    random = np.random.default_rng(0)
    user, item = random.permutation(skewed_pairs(rows // 50, 50_000, rows)).T
    rating, moment = random.integers(1, 6, rows), random.integers(10**9, 16 * 10**8, rows)
    table = pa.table({"user_id": user, "item_id": item, "rating": rating, "timestamp": moment})
    pyarrow.csv.write_csv(table, path)


def memory(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def measure(contender: str, path: Path) -> tuple[float, int]:
    """Seconds, and the peak of resident memory above what imports take."""
    logging.getLogger("freshbatch").setLevel(logging.ERROR)
    BPRDataModule(np.array([[0, 0], [1, 1]])).matrix()  # loads the compiled kernels
    before, start = memory("VmRSS"), time.perf_counter()
    if contender == "pyarrow":
        pyarrow.csv.read_csv(path).sort_by([("user_id", "ascending"), ("item_id", "ascending")])
    else:
        BPRDataModule(
            path, split="time" if contender == "time split" else "random", cache=False
        ).setup()
    return time.perf_counter() - start, memory("VmHWM") - before


def main() -> int:
    passed = True
    context = multiprocessing.get_context("spawn")
    with tempfile.TemporaryDirectory() as folder, context.Pool(1, maxtasksperchild=1) as pool:
        for rows in ROWS:
            write_csv(path := Path(folder) / "synthetic.csv", rows)
            results = {
                name: pool.apply(measure, (name, path))
                for name in ("pyarrow", "random split", "time split")
            }
            print(f"{rows:,} rows")
            for name, (seconds, peak) in results.items():
                ratio = seconds / results["pyarrow"][0]
                print(f"  {name:<14}{seconds:6.2f} s  {ratio:.2f}x  {peak / rows:4.0f} bytes a row")
                if rows == max(ROWS) and name != "pyarrow":
                    passed &= ratio <= TIME_TARGET and peak / rows < BYTES_TARGET
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
