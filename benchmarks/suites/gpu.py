"""Comparisons that matter most on a GPU: ranking in a Trainer, and Triton's number of warps."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from lightning.pytorch import Trainer
from plan import NEGATIVES, OURS, Case, Contender, Settings, short
from synthetic import Pairs
from timing import Turns

from freshbatch import BPRDataModule, Ragged
from freshbatch.ops.triton_launch import DEFAULT_WARPS, WARP_CHOICES, WARPS_VARIABLE
from suites.pairs import WHOLE_CHUNK, time_ours

_DIM, _USERS_PER_PRODUCT = 64, 4096
_PADDED_WIDTH = 512


def _multiply(turns: Turns, pairs: Pairs) -> None:
    users, items = (torch.randn(n, _DIM, device=turns.device) for n in (pairs.rows, pairs.ids))

    def score_all() -> None:
        for block in users.split(_USERS_PER_PRODUCT):
            torch.mm(block, items.T)

    score_all()
    turns.repeat(score_all)


def _rank(turns: Turns, pairs: Pairs, stage: str) -> None:
    from freshbatch.models import MatrixFactorization  # here, so that start-up inherits no Numba

    with turns.setting_up():
        datamodule = BPRDataModule(pairs.array())
        model = MatrixFactorization(datamodule.num_users, datamodule.num_items, dim=_DIM)
    trainer = Trainer(
        accelerator=turns.device.type, devices=1, logger=False, enable_progress_bar=False
    )
    rank = partial(getattr(trainer, stage), model, datamodule=datamodule)
    rank()
    turns.repeat(rank)


def evaluation(settings: Settings) -> Iterator[Case]:
    """Every item is ranked for every user. The multiplication is the least that this can cost."""
    pairs = Pairs.like_movielens(settings.scratch, settings.sizes[0])
    contenders = [Contender("multiplication alone", partial(_multiply, pairs=pairs))]
    for stage in ("validate", "predict"):
        work = partial(_rank, pairs=pairs, stage=stage)
        contenders.append(Contender(f"{OURS}, Trainer.{stage}", work))
    title = f"Ranking {pairs.ids:,} items for {pairs.rows:,} users"
    yield Case("evaluation", title, contenders, pairs.write)


def _pad(turns: Turns, pairs: Pairs) -> None:
    with turns.setting_up():
        table = Ragged.from_sorted(pairs.array(), (pairs.rows, pairs.ids), indexed=False)
        table, rows = table.to(turns.device), torch.randperm(pairs.rows, device=turns.device)
    table.pad(rows, _PADDED_WIDTH)
    turns.repeat(lambda: table.pad(rows, _PADDED_WIDTH))


def warps(settings: Settings) -> Iterator[Case]:
    """The default comes first, so that a ratio below 1 shows a better choice."""
    pairs = Pairs.like_movielens(settings.scratch, settings.sizes[0])
    counts = sorted(WARP_CHOICES, key=lambda count: count != DEFAULT_WARPS)

    def case(key: str, what: str, work: Callable[[Turns], None]) -> Case:
        contenders = [
            Contender(f"{OURS}, warps: {count}", work, variables={WARPS_VARIABLE: str(count)})
            for count in counts
        ]
        title = f"{what} by the number of warps, {short(pairs.count)} pairs"
        return Case(f"warps/{key}", title, contenders, pairs.write)

    triples = partial(time_ours, module=BPRDataModule, pairs=pairs, check=None)
    yield case(
        "making", "Triples", partial(triples, num_negatives=NEGATIVES, batch_size=WHOLE_CHUNK)
    )
    yield case("padding", "`Ragged.pad`", partial(_pad, pairs=pairs))
