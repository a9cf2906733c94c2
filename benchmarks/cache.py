"""Set-up from the cache, against reading the same synthetic files.

    python benchmarks/cache.py [interactions] [links] [graphs] [items]

Exits with 1 if a source that needs parsing is not set up at least three times as fast.
"""

import logging
import os
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv

from freshbatch import BPRDataModule, DenseGraphDataModule, ItemSetDataModule, LinkDataModule

ROWS, NODES_PER_GRAPH, TARGET = 10_000_000, 50, 3.0
_RANDOM = np.random.default_rng(0)


def write(path: Path, columns: dict[str, Any], header: bool = True) -> Path:
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(include_header=header))
    return path


def interactions(folder: Path) -> Callable[..., Any]:
    sizes = {"user": ROWS // 50, "item": 50_000, "rating": 5}
    columns = {name: 1 + _RANDOM.integers(size, size=ROWS) for name, size in sizes.items()}
    return partial(BPRDataModule, write(folder / "ratings.csv", columns))


def links(folder: Path) -> Callable[..., Any]:
    columns = {name: _RANDOM.integers(ROWS // 20, size=ROWS) for name in ("source", "target")}
    return partial(LinkDataModule, write(folder / "edges.csv", columns), undirected=False)


def graphs(folder: Path) -> Callable[..., Any]:
    count = ROWS // 5 // NODES_PER_GRAPH
    first = 1 + NODES_PER_GRAPH * np.arange(count).repeat(ROWS // count)
    ends = {end: first + _RANDOM.integers(NODES_PER_GRAPH, size=ROWS) for end in "ab"}
    write(folder / "S_A.txt", ends, False)
    write(
        folder / "S_graph_indicator.txt", {"a": 1 + np.arange(count).repeat(NODES_PER_GRAPH)}, False
    )
    write(folder / "S_graph_labels.txt", {"a": np.arange(count) % 2}, False)
    return partial(DenseGraphDataModule, folder)


def items(folder: Path) -> Callable[..., Any]:
    features = _RANDOM.integers(16, size=(ROWS, 2)).astype(np.float32)
    np.savez(folder / "items.npz", features=features, labels=np.arange(ROWS) % 4)
    return partial(ItemSetDataModule, folder / "items.npz", split="random")


def seconds(make: Callable[..., Any], cache: bool) -> float:
    start = time.perf_counter()
    make(cache=cache).setup("fit")
    return time.perf_counter() - start


def main() -> int:
    logging.getLogger("freshbatch").setLevel(logging.ERROR)
    BPRDataModule().setup("fit")  # loads the compiled kernels
    passed = True
    for source in (interactions, links, graphs, items):
        if sys.argv[1:] and source.__name__ not in sys.argv[1:]:
            continue
        with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryDirectory() as cache:
            os.environ["FRESHBATCH_CACHE"] = cache
            make = source(Path(folder))
            plain, miss, hit = (seconds(make, uses) for uses in (False, True, True))
            size = sum(path.stat().st_size for path in Path(cache).rglob("*.entry"))
        print(
            f"{source.__name__:<13}{ROWS:,} synthetic rows: no cache {plain:.2f} s, "
            f"miss {miss:.2f} s, hit {hit:.2f} s ({plain / hit:.1f}x), {size / 1e6:.0f} MB stored",
            flush=True,
        )
        passed &= source is items or plain / hit >= TARGET
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
