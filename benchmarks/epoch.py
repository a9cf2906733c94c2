"""One epoch of freshbatch against the unchecked randperm + randint + gather.

    python benchmarks/epoch.py [--device cuda]

Exits with 1 if a target is missed or a negative is a positive.
"""

import argparse
import sys
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from functools import partial

import torch
from synthetic import skewed_pairs
from timing import median_seconds
from torch import Tensor

from freshbatch import BPRDataModule, ObservationDataModule

USERS, ITEMS, PAIRS = 6040, 3706, 1_000_000
NEGATIVES, BATCH_SIZE = 4, 4096
CPU_TARGET = 3.0

Batches = Iterable[tuple[Tensor, ...]]


def unchecked_triples(user: Tensor, item: Tensor) -> Iterator[tuple[Tensor, ...]]:
    pair = torch.randperm(PAIRS * NEGATIVES, device=user.device) % PAIRS
    neg = torch.randint(ITEMS, pair.shape, device=user.device)
    return zip(*(c.split(BATCH_SIZE) for c in (user[pair], item[pair], neg)), strict=True)


def unchecked_observations(user: Tensor, item: Tensor) -> Iterator[tuple[Tensor, ...]]:
    order = torch.randperm(PAIRS * (1 + NEGATIVES), device=user.device)
    items = torch.cat([item, torch.randint(ITEMS, (PAIRS * NEGATIVES,), device=user.device)])
    columns = user[order % PAIRS], items[order], (order < PAIRS).float()
    return zip(*(column.split(BATCH_SIZE) for column in columns), strict=True)


def hand_out(make: Callable[[], Batches]) -> None:
    deque(make(), maxlen=0)


def leaked_share(batches: Batches, observed: Tensor) -> float:
    user, second, third = (torch.cat(column) for column in zip(*batches, strict=True))
    leaks = (
        observed[user, second][third == 0] if third.is_floating_point() else observed[user, third]
    )
    return leaks.float().mean().item()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = torch.device(parser.parse_args().device)
    pairs = skewed_pairs(USERS, ITEMS, PAIRS)
    user, item = (torch.tensor(column, device=device) for column in pairs.T)
    observed = torch.zeros(USERS, ITEMS, dtype=torch.bool, device=device)
    observed[user, item] = True

    print(f"{PAIRS:,} synthetic pairs on {device}, {torch.get_num_threads()} threads")
    passed = True
    for module, unchecked in (
        (BPRDataModule, unchecked_triples),
        (ObservationDataModule, unchecked_observations),
    ):
        datamodule = module(
            pairs, batch_size=BATCH_SIZE, num_negatives=NEGATIVES, split="none", device=device
        )
        contenders: dict[str, Callable[[], Batches]] = {
            "unchecked": partial(unchecked, user, item),
            "freshbatch": datamodule.train_dataloader,
        }
        seconds = median_seconds({n: partial(hand_out, make) for n, make in contenders.items()})
        leaks = {name: leaked_share(make(), observed) for name, make in contenders.items()}
        ratio = seconds["unchecked"] / seconds["freshbatch"]
        print(f"{module.__name__}: {ratio:.1f}x faster")
        for name in contenders:
            print(f"  {name:<12}{seconds[name] * 1000:7.1f} ms  {leaks[name]:.1%} leaked")
        passed &= leaks["freshbatch"] == 0 and (device.type != "cpu" or ratio >= CPU_TARGET)
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
