"""An epoch of each DataModule over user-item pairs."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from baselines import plain, stock, with_lenskit, with_recbole
from baselines.plain import INDEX
from epochs import time_epochs
from leaks import Negatives, labelled_zero, last_column
from plan import BATCH_SIZE, LARGE, NEGATIVES, OURS, Case, Contender, Settings, short
from synthetic import Pairs
from timing import Turns

from freshbatch import (
    BPRDataModule,
    ItemSet,
    ItemSetDataModule,
    ObservationDataModule,
    UserBatchDataModule,
)

UNCHECKED, FLOOR, STOCK = "unchecked torch", "floor", "DataLoader"
GROUPED, TORCH_BACKEND = f"{OURS}, grouped", f"{OURS}, torch back end"
_USERS_PER_BATCH = 256
WHOLE_CHUNK = 1 << 22


def time_ours(
    turns: Turns,
    module: Callable[..., Any],
    pairs: Pairs,
    check: Negatives | None,
    **options: Any,
) -> None:
    source = pairs.array()
    with turns.setting_up():
        settings = {"batch_size": BATCH_SIZE, "split": "none", "device": turns.device} | options
        loader = module(source, **settings).train_dataloader()
    time_epochs(turns, lambda: loader, (check, pairs) if check else None)


def _triples(name: str, pairs: Pairs, **options: Any) -> Contender:
    work = partial(time_ours, module=BPRDataModule, pairs=pairs, check=last_column)
    return Contender(name, partial(work, num_negatives=NEGATIVES, **options))


def _lenskit(pairs: Pairs, left_out: str | None) -> Contender:
    work = partial(with_lenskit.grouped, pairs=pairs)
    return Contender("LensKit", work, "lenskit", left_out=left_out)


def _recbole(pairs: Pairs, model: str, left_out: str | None) -> Contender:
    work = partial(with_recbole.train_loader, pairs=pairs, model=model)
    return Contender("RecBole", work, "recbole", left_out=left_out)


def _floor(examples: int, *forms: plain.Form, batch_size: int = BATCH_SIZE) -> Contender:
    work = partial(plain.floor, examples=examples, forms=forms, batch_size=batch_size)
    return Contender(FLOOR, work)


def _case(suite: str, what: str, pairs: Pairs, *contenders: Contender) -> Case:
    size = short(pairs.count)
    return Case(f"{suite}/{size}", f"{what}, {size} pairs", contenders, pairs.write)


def _all_pairs(settings: Settings) -> list[Pairs]:
    return [Pairs.like_movielens(settings.scratch, size) for size in settings.sizes]


def bpr(settings: Settings) -> Iterator[Case]:
    for pairs in _all_pairs(settings):
        case = _case(
            "bpr",
            "BPR triples",
            pairs,
            _triples(OURS, pairs),
            _triples(GROUPED, pairs, layout="grouped"),
            Contender(UNCHECKED, partial(plain.unchecked_triples, pairs=pairs)),
            _lenskit(pairs, settings.unless_full(pairs.count >= 10 * LARGE)),
            _recbole(pairs, "BPR", settings.unless_full(pairs.count >= LARGE)),
            Contender(STOCK, partial(stock.sampled, pairs=pairs, layout="triples")),
            _floor(pairs.count * NEGATIVES, INDEX, INDEX, INDEX),
        )
        # A target rests on it, so it gets a true median even where the rounds are long.
        yield replace(case, rounds=3) if pairs.count >= LARGE and settings.device == "cpu" else case


def making(settings: Settings) -> Iterator[Case]:
    """In batches so large that handing them out costs nothing."""
    for pairs in _all_pairs(settings):
        whole: dict[str, Any] = {"batch_size": WHOLE_CHUNK}
        yield _case(
            "making",
            "Making BPR triples",
            pairs,
            _triples(OURS, pairs, **whole),
            _triples(TORCH_BACKEND, pairs, backend="torch", **whole),
            Contender(UNCHECKED, partial(plain.unchecked_triples, pairs=pairs, **whole)),
            _floor(pairs.count * NEGATIVES, INDEX, INDEX, INDEX, **whole),
        )


def observation(settings: Settings) -> Iterator[Case]:
    for pairs in _all_pairs(settings):
        ours = partial(time_ours, module=ObservationDataModule, check=labelled_zero)
        unchecked = partial(plain.unchecked_observations, pairs=pairs)
        is_slow = pairs.count >= LARGE and settings.device == "cpu"
        yield _case(
            "observation",
            "Observations",
            pairs,
            Contender(OURS, partial(ours, pairs=pairs, num_negatives=NEGATIVES)),
            Contender(UNCHECKED, unchecked, left_out=settings.unless_full(is_slow)),
            _recbole(pairs, "NeuMF", settings.unless_full(not settings.quick)),
            Contender(STOCK, partial(stock.sampled, pairs=pairs, layout="observations")),
            _floor(pairs.count * (1 + NEGATIVES), INDEX, INDEX, ((), torch.float32)),
        )


def user_batch(settings: Settings) -> Iterator[Case]:
    for pairs in _all_pairs(settings):
        same: dict[str, Any] = {"pairs": pairs, "batch_size": _USERS_PER_BATCH}
        yield _case(
            "user_batch",
            f"Dense rows of {_USERS_PER_BATCH} users",
            pairs,
            Contender(OURS, partial(time_ours, module=UserBatchDataModule, check=None, **same)),
            Contender("SciPy rows", partial(plain.sliced_rows, **same)),
            Contender(STOCK, partial(stock.user_rows, **same)),
            _floor(pairs.rows, INDEX, ((pairs.ids,), torch.float32), batch_size=_USERS_PER_BATCH),
        )


def two_columns(source: Any, **options: Any) -> ItemSetDataModule:
    columns = tuple(column.long() for column in torch.from_numpy(source).T)
    return ItemSetDataModule(ItemSet(columns), **options)


def itemset(settings: Settings) -> Iterator[Case]:
    for pairs in _all_pairs(settings):
        yield _case(
            "itemset",
            "Item set",
            pairs,
            Contender(OURS, partial(time_ours, module=two_columns, pairs=pairs, check=None)),
            Contender(
                "randperm and gather", partial(plain.unchecked_grouped, pairs=pairs, negatives=0)
            ),
            Contender(STOCK, partial(stock.columns, pairs=pairs)),
            _floor(pairs.count, INDEX, INDEX),
        )


def weighted(settings: Settings) -> Iterator[Case]:
    pairs = _all_pairs(settings)[0]
    by_popularity = (
        _triples(f"{OURS}, exponent {x}", pairs, negatives="popularity", popularity_exponent=x)
        for x in (0.75, 1)
    )
    uniform = _triples(f"{OURS}, uniform", pairs)
    yield _case("weighted", "Popularity negatives", pairs, uniform, *by_popularity)
