"""Ranking all items for all users in a Trainer, beside the multiplication that it cannot avoid."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from baselines import with_implicit
from lightning.pytorch import Trainer
from plan import DIM, OURS, TOP_K, Case, Contender, Settings
from synthetic import Pairs
from timing import Turns, fastest

from freshbatch import BPRDataModule

MULTIPLICATION, IMPLICIT = "multiplication alone", "implicit"
STAGES = {stage: f"{OURS}, Trainer.{stage}" for stage in ("validate", "predict")}
# Users by items.
SHAPES = (8192, 40_000), (1024, 1_000_000)
GROWTH = "MB above the start"
_MEMORY_SHAPE, _PAIRS_PER_USER = (100_000, 1_000_000), 30
_TILES = {"cpu": [(256, 1024), (1024, 512), (1024, 4096)], "cuda": [(2048, 16384), (8192, 32768)]}


def _multiply(turns: Turns, pairs: Pairs) -> None:
    """Compute every score and keep none, in tiles of whichever size is fastest here."""
    users, items = (torch.randn(n, DIM, device=turns.device) for n in (pairs.rows, pairs.ids))

    def score_all(rows: int, width: int) -> None:
        memory, blocks = users.new_empty(rows * width), users.split(rows)
        for tile in items.T.split(width, dim=1):
            for block in blocks:
                out = memory[: len(block) * tile.shape[1]].view(len(block), -1)
                torch.mm(block, tile, out=out)

    turns.repeat(fastest(turns, [partial(score_all, *tile) for tile in _TILES[turns.device.type]]))


def _stage(turns: Turns, pairs: Pairs, stage: str) -> Callable[[], object]:
    from freshbatch.models import MatrixFactorization  # here, so that start-up inherits no Numba

    with turns.setting_up():
        datamodule = BPRDataModule(pairs.matrix())
        model = MatrixFactorization(
            datamodule.num_users, datamodule.num_items, dim=DIM, top_k=TOP_K
        )
    trainer = Trainer(
        accelerator=turns.device.type, devices=1, logger=False, enable_progress_bar=False
    )
    return partial(getattr(trainer, stage), model, datamodule=datamodule)


def _rank(turns: Turns, pairs: Pairs, stage: str) -> None:
    rank = _stage(turns, pairs, stage)
    rank()
    turns.repeat(rank)


def _predict_once(turns: Turns, pairs: Pairs) -> None:
    """The growth includes loading the kernels, and the lists that `Trainer.predict` returns."""
    predict = _stage(turns, pairs, "predict")
    start = turns.memory.held()
    with turns.lap():
        predict()
    if start is not None and turns.result.peak_bytes is not None:
        turns.result.facts = {GROWTH: round((turns.result.peak_bytes - start) / 1e6)}


def _pairs(settings: Settings, users: int, items: int) -> Pairs:
    path = settings.scratch / f"pairs-{users}x{items}.npy"
    return Pairs(path, users, items, users * _PAIRS_PER_USER, is_skewed=False)


def cases(settings: Settings) -> Iterator[Case]:
    """A GPU would finish `SHAPES` within the Trainer's own start-up, so it gets the run's size."""
    data = {"evaluation": Pairs.like_movielens(settings.scratch, settings.sizes[0])}
    if settings.device == "cpu" and not settings.quick:
        data = {f"evaluation/{u}x{i}": _pairs(settings, u, i) for u, i in SHAPES}
    for key, pairs in data.items():
        rows = [Contender(row, partial(_rank, pairs=pairs, stage=s)) for s, row in STAGES.items()]
        rows.append(Contender(MULTIPLICATION, partial(_multiply, pairs=pairs)))
        if settings.device == "cpu":
            rows.append(
                Contender(IMPLICIT, partial(with_implicit.recommend, pairs=pairs), "implicit")
            )
        title = f"Top {TOP_K} of {pairs.ids:,} items for {pairs.rows:,} users"
        yield Case(key, title, rows, pairs.write)


def memory(settings: Settings) -> Iterator[Case]:
    pairs = _pairs(settings, *(size // 100 if settings.quick else size for size in _MEMORY_SHAPE))
    title = f"Memory while predicting among {pairs.ids:,} items for {pairs.rows:,} users"
    rows = [Contender(OURS, partial(_predict_once, pairs=pairs))]
    yield Case("predict_memory", title, rows, pairs.write, compares=False, rounds=1)
