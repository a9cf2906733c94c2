"""Reading, encoding and splitting a CSV, against pyarrow alone reading and sorting it."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
from plan import OURS, Case, Contender, Settings, short
from synthetic import Pairs
from timing import Turns

from freshbatch import BPRDataModule
from freshbatch.recsys.splits import SplitMethod
from suites.stored import time_reading


def _write(path: Path, rows: int) -> None:
    pairs = Pairs(path.with_suffix(".npy"), rows // 50, 50_000, rows)
    pairs.write()
    random = np.random.default_rng(0)
    user, item = random.permutation(pairs.array()).T
    rating, moment = random.integers(1, 6, rows), random.integers(10**9, 16 * 10**8, rows)
    table = pa.table({"user_id": user, "item_id": item, "rating": rating, "timestamp": moment})
    pyarrow.csv.write_csv(table, path)


def _read(turns: Turns, path: Path, split: SplitMethod | None) -> None:
    options: dict[str, Any] = {"split": split, "cache": False}
    order = [("user_id", "ascending"), ("item_id", "ascending")]
    if split:
        time_reading(turns, lambda: BPRDataModule(path, **options).setup())
    else:
        time_reading(turns, lambda: pyarrow.csv.read_csv(path).sort_by(order))


def cases(settings: Settings) -> Iterator[Case]:
    splits: dict[str, SplitMethod | None] = {
        f"{OURS}, random split": "random",
        f"{OURS}, time split": "time",
        "pyarrow": None,
    }
    for rows in settings.sizes[:1] if settings.quick else (1_000_000, 10_000_000):
        path = settings.scratch / f"rows-{rows}.csv"
        yield Case(
            f"reading/{short(rows)}",
            f"Reading a CSV of {short(rows)} rows",
            [Contender(n, partial(_read, path=path, split=split)) for n, split in splits.items()],
            partial(_write, path, rows),
        )
