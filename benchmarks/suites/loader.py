"""The fixed costs of each DataModule: to start, and to hand out a batch."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from plan import Case, Contender, Settings
from synthetic import Pairs
from timing import Turns

import freshbatch
from suites.links import links
from suites.pairs import time_ours, two_columns

DATAMODULES: dict[str, Any] = {
    "bpr": freshbatch.BPRDataModule,
    "observation": freshbatch.ObservationDataModule,
    "user_batch": freshbatch.UserBatchDataModule,
    "sequence": freshbatch.SequenceDataModule,
    "fever": freshbatch.FeverDataModule,
    "graph": freshbatch.DenseGraphDataModule,
    "neighbor": freshbatch.NeighborDataModule,
    "link": freshbatch.LinkDataModule,
    "itemset": freshbatch.ItemSetDataModule,
}
# The others pad each batch as they hand it out, so they have no "chunk already made".
CUT_FROM_CHUNKS: dict[str, Any] = {
    "bpr": partial(freshbatch.BPRDataModule, num_negatives=1),
    "observation": partial(freshbatch.ObservationDataModule, num_negatives=1),
    "link": partial(links, num_negatives=1),
    "itemset": two_columns,
}
_BATCHES_PER_CHUNK, _PAIRS = 512, 20_000


def time_start(turns: Turns, build: Callable[[], Any], whole_epoch: bool = False) -> None:
    """One round, from the constructor to the first batch or to the last."""
    with turns.lap():
        start = turns.now()
        batches = iter(build().train_dataloader())
        ready = turns.now()
        next(batches)
        turns.result.setup_seconds = ready - start
        turns.result.first_batch_seconds = turns.now() - ready
        if whole_epoch:
            deque(batches, 0)


def _first_batch(turns: Turns, name: str) -> None:
    time_start(turns, partial(DATAMODULES[name], device=turns.device))


def startup(settings: Settings) -> Iterator[Case]:
    """From the constructor to the first batch of the built-in synthetic data, in a new process.

    A kernel that an earlier row has compiled is in the cache for the later ones.
    """
    cache = {"FRESHBATCH_CACHE": str(settings.scratch / "cache")}

    def case(key: str, title: str, may_fork: bool) -> Case:
        row = partial(Contender, variables=cache, may_fork=may_fork)
        contenders = [row(name, partial(_first_batch, name=name)) for name in DATAMODULES]
        return Case(f"startup/{key}", title, contenders, compares=False, rounds=1)

    if not settings.quick:
        # Numba fixes its cache's folder when it is imported, so a fork would find the full one.
        title = "First batch in a first process, which compiles"
        yield case("first", title, "numba" not in sys.modules)
    # The target is about a new interpreter, so a fork will not do.
    yield case("second", "First batch in a second process", settings.quick)


def empty_kernel_caches(settings: Settings) -> None:
    """For all the processes that this one starts."""
    for name in ("NUMBA_CACHE_DIR", "TRITON_CACHE_DIR"):
        os.environ[name] = str(settings.scratch / name.lower())


def handout(settings: Settings) -> Iterator[Case]:
    """With one example to a batch, making a chunk adds little to cutting and handing it out."""
    pairs = Pairs.like_movielens(settings.scratch, _PAIRS)
    work = partial(time_ours, pairs=pairs, check=None, batch_size=1, chunk_size=_BATCHES_PER_CHUNK)
    contenders = [Contender(name, partial(work, module=m)) for name, m in CUT_FROM_CHUNKS.items()]
    title = "Handing out batches of one example"
    yield Case("handout", title, contenders, pairs.write, compares=False)
