"""When sparse updates pay: a BPR step by the size of the embedding tables."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import scipy.sparse
from plan import OURS, Case, Contender, Settings, short
from timing import Turns

from freshbatch import BPRDataModule

_BATCH_SIZE, _STEPS = 8192, 2


def _steps(turns: Turns, rows: int, **options: Any) -> None:
    """Forward, backward and the optimiser's step, with no Trainer."""
    from freshbatch.models import MatrixFactorization  # here, so that start-up inherits no Numba

    pairs = np.random.default_rng(0).integers(rows // 2, size=(2, 4 * _BATCH_SIZE))
    matrix = scipy.sparse.coo_array((np.ones(pairs.shape[1]), tuple(pairs)), (rows // 2,) * 2)
    datamodule = BPRDataModule(matrix, batch_size=_BATCH_SIZE, split="none", device=turns.device)
    batches = list(datamodule.train_dataloader())[:_STEPS]
    with turns.setting_up():
        model: Any = MatrixFactorization(rows // 2, rows // 2, **options).to(turns.device)
        (optimizer,), _ = model.configure_optimizers()

    def steps() -> None:
        for batch in batches:
            optimizer.zero_grad()
            model.training_step(batch, 0).backward()
            optimizer.step()

    steps()
    turns.repeat(steps)


def cases(settings: Settings) -> Iterator[Case]:
    for rows in (10_000,) if settings.quick else (10_000, 100_000, 300_000, 2_000_000):
        contenders = [
            Contender(f"{OURS}, {kind}", partial(_steps, rows=rows, sparse=kind == "sparse"))
            for kind in ("sparse", "dense")
        ]
        title = f"{_STEPS} BPR steps of {_BATCH_SIZE:,}, {short(rows)} users and items"
        yield Case(f"sparse/{short(rows)}", title, contenders)
