"""A shared pool with its exact mask, beside plain torch and beside the step that uses it."""

from collections import deque
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import Any

import torch
from plan import OURS, Case, Contender, Settings, short
from synthetic import Pairs
from timing import Turns

from freshbatch import BPRDataModule

ISIN, SEARCH, STEP = "torch.isin", "torch.searchsorted", "two-tower step"
_ROWS, _POOL = 1024, 512
# A whole chunk on a CPU. Slower contenders do fewer batches, and their times are scaled to it.
_BATCHES = 256


def _datamodule(turns: Turns, pairs: Pairs) -> BPRDataModule:
    return BPRDataModule(
        pairs.matrix(),
        split="none",
        layout="shared",
        batch_size=_ROWS,
        num_negatives=_POOL,
        device=turns.device,
        chunk_size=_BATCHES * _ROWS,
    )


def _ours(turns: Turns, pairs: Pairs) -> None:
    with turns.setting_up():
        loader = _datamodule(turns, pairs).train_dataloader()
    next(iter(loader))
    turns.result.scale = _BATCHES / min(_BATCHES, len(loader))
    turns.repeat(lambda: deque(islice(loader, _BATCHES), 0))


def _in_torch(turns: Turns, pairs: Pairs, searches: bool) -> None:
    user, item = pairs.columns(turns.device)
    keys = user * pairs.ids + item

    def mask() -> torch.Tensor:
        rows = user[torch.randint(len(user), (_ROWS,), device=turns.device)]
        cells = rows[:, None] * pairs.ids + torch.randint(pairs.ids, (_POOL,), device=turns.device)
        if searches:
            return keys[torch.searchsorted(keys, cells).clamp_(max=len(keys) - 1)] != cells
        return torch.isin(cells, keys, invert=True)

    mask()
    turns.result.scale = _BATCHES
    turns.repeat(mask)


def _step(turns: Turns, pairs: Pairs) -> None:
    from freshbatch.models import TwoTower  # here, so that start-up inherits no Numba

    datamodule = _datamodule(turns, pairs)
    model = TwoTower(pairs.rows, pairs.ids).take_ids(datamodule).to(turns.device)
    optimizer = torch.optim.AdamW(model.parameters(), fused=True)
    batches: list[Any] = list(islice(datamodule.train_dataloader(), 4))

    def steps() -> None:
        for batch in batches:
            optimizer.zero_grad()
            model.training_step(batch, 0).backward()
            optimizer.step()

    steps()
    turns.result.scale = _BATCHES / len(batches)
    turns.repeat(steps)


def cases(settings: Settings) -> Iterator[Case]:
    for size in settings.sizes:
        pairs = Pairs.like_movielens(settings.scratch, size)
        rows = [
            Contender(OURS, partial(_ours, pairs=pairs)),
            Contender(ISIN, partial(_in_torch, pairs=pairs, searches=False)),
            Contender(SEARCH, partial(_in_torch, pairs=pairs, searches=True)),
            Contender(STEP, partial(_step, pairs=pairs)),
        ]
        title = f"{_BATCHES} pools of {_POOL} with masks for {_ROWS:,} rows, {short(size)} pairs"
        yield Case(f"shared/{short(size)}", title, rows, pairs.write)
