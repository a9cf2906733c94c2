"""An epoch of link prediction on uniform random graphs."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from baselines import plain, stock, with_pyg
from baselines.plain import INDEX
from leaks import last_column
from plan import LARGE, NEGATIVES, OURS, Case, Contender, Settings, short
from synthetic import Pairs

from freshbatch import ItemSet, LinkDataModule
from suites.pairs import FLOOR, STOCK, UNCHECKED, time_ours


def links(source: Any, num_negatives: int = NEGATIVES, **options: Any) -> LinkDataModule:
    return LinkDataModule(ItemSet(torch.from_numpy(source)), num_negatives=num_negatives, **options)


def _case(settings: Settings, key: str, size: int, nodes: int) -> Case:
    pairs = Pairs(settings.scratch / f"edges-{size}-{nodes}.npy", nodes, nodes, size, False)
    ours = partial(time_ours, module=links, pairs=pairs, check=last_column, num_nodes=nodes)
    sampler = partial(with_pyg.link_negatives, pairs=pairs)
    forms = [INDEX, INDEX, INDEX, ((NEGATIVES,), torch.int64)]
    contenders = [
        Contender(OURS, ours),
        Contender(UNCHECKED, partial(plain.unchecked_grouped, pairs=pairs)),
        Contender("PyG", sampler, "pyg", left_out=settings.unless_full(size >= LARGE)),
        Contender(STOCK, partial(stock.sampled, pairs=pairs, layout="grouped")),
        Contender(FLOOR, partial(plain.floor, examples=size, forms=forms)),
    ]
    title = f"Links, {short(size)} edges, {nodes:,} nodes"
    return Case(f"{key}/{short(size)}", title, contenders, pairs.write)


def cases(settings: Settings) -> Iterator[Case]:
    for size in settings.sizes:
        yield _case(settings, "link", size, size // 10)
    smallest = settings.sizes[0]
    dense = _case(settings, "link/dense", smallest, 3 * math.isqrt(smallest))  # 11% of all pairs
    yield replace(dense, left_out=settings.unless_full(not settings.quick))
