"""Work whose cost could grow faster than its size, and two jobs beside their plain forms."""

from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from baselines import plain
from epochs import time_epochs
from plan import BATCH_SIZE, NEGATIVES, OURS, Case, Contender, Settings, short
from synthetic import Pairs
from synthetic_claims import write_claims
from timing import Turns

from freshbatch import BPRDataModule, FeverDataModule, ItemSet, ItemSetDict, LinkDataModule
from suites.pairs import UNCHECKED

SMALL, TEN_TIMES = f"{OURS}, small", f"{OURS}, ten times the size"
DENSE_LOOKUP = "dense lookup"
# Each edge type, and each node type's share of the nodes.
_EDGE_TYPES = ("user:like:item", "user:follow:user", "item:in:shop")
_NODE_SHARES = {"user": 0.5, "item": 0.4, "shop": 0.1}
_LOOKUP_SIDE, _LOOKUPS = 256, 100

# A job takes its size and a folder for files. It makes its data, and returns the work to time.
Job = Callable[[int, Path], Callable[[], object]]


def _random_pairs(rows: int, ids: int, count: int, seed: int = 0) -> Any:
    cells = np.random.default_rng(seed).choice(rows * ids, count, replace=False)
    return np.stack(np.divmod(cells, ids), axis=1)


def _eval_negatives(size: int, folder: Path) -> Callable[[], object]:
    pairs = _random_pairs(1000, 20_000, 20_000)
    return lambda: BPRDataModule(pairs, eval_negatives=size).setup()


def _distinct(size: int, folder: Path, count: int = 20_000, **options: Any) -> Callable[[], object]:
    pairs = _random_pairs(1000, 20_000, count)
    datamodule = BPRDataModule(pairs, num_negatives=size, distinct=True, split="none", **options)
    loader = datamodule.train_dataloader()
    return lambda: deque(loader, 0)


def _k_core(size: int, folder: Path) -> Callable[[], object]:
    """A chain of `size` pairs hangs from a core, so that it can only be dropped pair by pair."""
    core, link = np.argwhere(1 - np.eye(3)), np.arange(size)
    pairs = np.concatenate([core, np.stack([3 + link // 2, 2 + (link + 1) // 2], axis=1)])
    return lambda: BPRDataModule(pairs, k_core=2, split="none").setup()


def _relations(size: int, folder: Path) -> Callable[[], object]:
    edges = {f"node:{n}:node": ItemSet(_random_pairs(1000, 1000, 50, n)) for n in range(size)}
    return lambda: LinkDataModule(ItemSetDict(edges)).setup()


def _candidate_depth(size: int, folder: Path) -> Callable[[], object]:
    write_claims(folder, 10_000, 300, 30)
    return lambda: FeverDataModule(folder, candidate_depth=size, cache=False).setup()


# What grows, its smaller size, and its job.
GROWING: dict[str, tuple[str, int, Job]] = {
    "eval_negatives": ("`eval_negatives`", 100, _eval_negatives),
    "distinct": ("`distinct` negatives", 20, _distinct),
    "distinct-grouped": ("`distinct` negatives, grouped", 20, partial(_distinct, layout="grouped")),
    "distinct-torch": (
        "`distinct` negatives, torch back end",
        20,
        partial(_distinct, count=4000, backend="torch"),
    ),
    "k_core": ("the chain that `k_core` drops", 20_000, _k_core),
    "relations": ("the number of relations", 200, _relations),
    "candidate_depth": ("`candidate_depth`", 500, _candidate_depth),
}


def _time_job(turns: Turns, job: Job, size: int) -> None:
    work = job(size, Path("data"))
    work()
    turns.repeat(work)


def _typed_edges(count: int) -> tuple[dict[str, int], dict[str, Any]]:
    """The number of nodes of each type, and the pairs of each edge type."""
    nodes = {kind: round(share * count / 10) for kind, share in _NODE_SHARES.items()}
    ends = {name: [nodes[kind] for kind in name.split(":")[::2]] for name in _EDGE_TYPES}
    return nodes, {name: _random_pairs(a, b, count // len(ends)) for name, (a, b) in ends.items()}


def _typed_links(turns: Turns, count: int) -> None:
    nodes, edges = _typed_edges(count)
    with turns.setting_up():
        loader = LinkDataModule(
            ItemSetDict({name: ItemSet(pairs) for name, pairs in edges.items()}),
            num_nodes=nodes,
            num_negatives=NEGATIVES,
            batch_size=BATCH_SIZE,
            split="none",
            device=turns.device,
        ).train_dataloader()
    time_epochs(turns, lambda: loader)


def _unchecked_typed_links(turns: Turns, count: int) -> None:
    """Shuffle the triples, and draw from the node type of each one's tail, with no check."""
    nodes, edges = _typed_edges(count)
    firsts = dict(zip(nodes, np.cumsum([0, *nodes.values()]).tolist(), strict=False))
    kinds = [name.rpartition(":")[2] for name in edges]
    with turns.setting_up():
        pairs = torch.from_numpy(np.concatenate([*edges.values()])).to(turns.device)
        head, tail = pairs.T.contiguous()
        relation = torch.arange(len(pairs), device=turns.device) // (len(pairs) // len(edges))
        first, size = (pairs.new_tensor([[of[kind]] for kind in kinds]) for of in (firsts, nodes))

    def epoch() -> plain.Batches:
        edge = torch.randperm(len(pairs), device=turns.device)
        own = relation[edge]
        neg = torch.rand(len(edge), NEGATIVES, device=turns.device).mul_(size[own]).long()
        columns = head[edge], own, tail[edge], neg.add_(first[own])
        return zip(*(column.split(BATCH_SIZE) for column in columns), strict=True)

    time_epochs(turns, epoch)


def _look_ups(turns: Turns, pairs: Pairs, is_dense: bool) -> None:
    """Test the users of a batch against its items, as a loss with in-batch negatives does."""
    user, item = pairs.columns(turns.device)
    with turns.setting_up():
        if is_dense:
            dense = torch.zeros(pairs.rows, pairs.ids, dtype=torch.bool, device=turns.device)
            dense[user, item] = True
        else:
            datamodule = BPRDataModule(pairs.array(), split="none", device=turns.device)
            datamodule.setup()
    look_up = (lambda *cells: dense[cells]) if is_dense else datamodule.is_training_pair
    chosen = torch.randint(pairs.count, (_LOOKUPS, _LOOKUP_SIDE), device=turns.device)
    batches = [(user[own, None], item[own]) for own in chosen]
    time_epochs(turns, lambda: (look_up(*batch) for batch in batches))


def cases(settings: Settings) -> Iterator[Case]:
    for key, (what, size, job) in GROWING.items():
        size = size // 10 if settings.quick else size
        sizes = {SMALL: size, TEN_TIMES: 10 * size}
        rows = [Contender(name, partial(_time_job, job=job, size=n)) for name, n in sizes.items()]
        yield Case(f"costs/{key}", f"Growing {what} from {size:,} to {10 * size:,}", rows)
    count = settings.sizes[0]
    rows = [
        Contender(OURS, partial(_typed_links, count=count)),
        Contender(UNCHECKED, partial(_unchecked_typed_links, count=count)),
    ]
    yield Case("costs/typed", f"Links of three node types, {short(count)} edges", rows)
    # A dense table of a larger size would not fit in memory.
    pairs = Pairs.like_movielens(settings.scratch, min(count, 1_000_000))
    rows = [
        Contender(name, partial(_look_ups, pairs=pairs, is_dense=name == DENSE_LOOKUP))
        for name in (OURS, DENSE_LOOKUP)
    ]
    title = f"{_LOOKUPS} calls of `is_training_pair` on {_LOOKUP_SIDE} users by as many items"
    yield Case("costs/contains", title, rows, pairs.write)
