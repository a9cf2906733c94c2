"""When sparse updates pay: a BPR step by the size of the tables, on synthetic data.

python benchmarks/sparse_step.py [--device cuda]
"""

import argparse
import logging
import statistics
from typing import Any

import numpy as np
import scipy.sparse
import torch
from torch.utils.benchmark import Timer

from freshbatch import BPRDataModule
from freshbatch.models import MatrixFactorization

BATCH_SIZE = 8192
STEPS, ROUNDS = 2, 3


def step_timer(datamodule: BPRDataModule, device: str, sparse: bool) -> Timer:
    """Forward, backward and optimiser step, with no Trainer."""
    model = MatrixFactorization(datamodule.num_users, datamodule.num_items, sparse=sparse).to(
        device
    )
    configured: Any = model.configure_optimizers()
    (optimizer,), _ = configured
    batches = iter(datamodule.train_dataloader())

    def step() -> None:
        optimizer.zero_grad()
        model.training_step(next(batches), 0).backward()
        optimizer.step()

    return Timer("step()", globals={"step": step}, num_threads=torch.get_num_threads())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    device = parser.parse_args().device
    print(f"A BPR step of {BATCH_SIZE:,} synthetic triples, 64 dimensions, on {device}")
    random = np.random.default_rng(0)
    for rows in (10_000, 100_000, 300_000, 2_000_000):
        pairs = random.integers(rows // 2, size=(2, 4 * BATCH_SIZE))
        matrix = scipy.sparse.coo_array((np.ones(pairs.shape[1]), pairs), (rows // 2,) * 2)
        datamodule = BPRDataModule(matrix, batch_size=BATCH_SIZE, split="none", device=device)
        timers = [step_timer(datamodule, device, sparse) for sparse in (False, True)]
        rounds = [[timer.timeit(STEPS).mean for timer in timers] for _ in range(ROUNDS)]
        dense, sparse = map(statistics.median, zip(*rounds, strict=True))
        print(
            f"{rows:>9,} users and items: dense {dense * 1e3:6.1f} ms, "
            f"sparse {sparse * 1e3:5.1f} ms, {dense / sparse:.1f}x"
        )


if __name__ == "__main__":
    logging.getLogger("freshbatch").setLevel(logging.ERROR)
    main()
