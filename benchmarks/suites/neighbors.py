"""Sampled neighbourhoods on one thread, beside PyG's `NeighborLoader` and in a larger graph."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import product
from typing import Any

import torch
from baselines import with_pyg
from epochs import time_epochs
from plan import OURS, SEED_BATCH, Case, Contender, Settings, short
from timing import Turns

from freshbatch import NeighborDataModule

FANOUTS = (10, 10), (15, 10, 5)
NEIGHBOR_LOADER, LARGER = "NeighborLoader, pyg-lib", f"{OURS}, ten times the graph"
_BATCHES, _PEER_BATCHES = 24, 4


def case_key(fanouts: Sequence[int], features: int) -> str:
    return f"neighbor/{'-'.join(map(str, fanouts))}{'-features' * bool(features)}"


def _ours(turns: Turns, nodes: int, features: int, fanouts: Sequence[int], seeds: int) -> None:
    torch.set_num_threads(1)
    graph = with_pyg.random_graph(nodes, features) | {"train_index": torch.arange(seeds)}
    with turns.setting_up():
        datamodule = NeighborDataModule(graph, fanouts, batch_size=SEED_BATCH, device=turns.device)
        loader = datamodule.train_dataloader()
    turns.result.facts["nodes in a batch"] = next(iter(loader)).num_nodes
    time_epochs(turns, lambda: loader)


def cases(settings: Settings) -> Iterator[Case]:
    nodes, batches = (5_000, 1) if settings.quick else (1_000_000, _BATCHES)
    scale = max(1, batches / _PEER_BATCHES)
    for fanouts, features in product(FANOUTS, (0, 100)):
        same: dict[str, Any] = {
            "features": features,
            "fanouts": fanouts,
            "seeds": batches * SEED_BATCH,
        }
        theirs = partial(with_pyg.neighbourhoods, nodes=nodes, scale=scale, **same)
        rows = [
            Contender(OURS, partial(_ours, nodes=nodes, **same)),
            Contender(NEIGHBOR_LOADER, theirs, "pyg-lib", anywhere="pyg_lib"),
        ]
        if not features and settings.device == "cpu":
            rows.append(Contender(LARGER, partial(_ours, nodes=10 * nodes, **same)))
        title = (
            f"{batches} neighbourhoods of {SEED_BATCH:,} seeds at fan-outs {list(fanouts)}, among "
            f"{short(nodes)} nodes and {short(20 * nodes)} edges, {features} features"
        )
        yield Case(case_key(fanouts, features), title, rows)
