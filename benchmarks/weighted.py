"""An epoch of popularity negatives against one of uniform negatives.

    python benchmarks/weighted.py

Exits with 1 if the target is missed.
"""

import sys
from collections import deque
from functools import partial

from synthetic import skewed_pairs
from timing import median_seconds

from freshbatch import BPRDataModule

TARGET = 2.0


def main() -> int:
    pairs = skewed_pairs(6040, 3706, 1_000_000)
    datamodules = {
        "uniform": BPRDataModule(pairs, split="none"),
        "popularity ** 0.75": BPRDataModule(pairs, split="none", negatives="popularity"),
        "popularity ** 1": BPRDataModule(
            pairs, split="none", negatives="popularity", popularity_exponent=1
        ),
    }
    seconds = median_seconds(
        {name: partial(deque, dm.train_dataloader(), 0) for name, dm in datamodules.items()}
    )
    for name, time in seconds.items():
        print(f"{name:<20}{time * 1000:7.1f} ms  {time / seconds['uniform']:.2f}x uniform")
    return 0 if max(seconds.values()) <= TARGET * seconds["uniform"] else 1


if __name__ == "__main__":
    sys.exit(main())
