"""Set-up from the cache of prepared data, against reading the same synthetic files."""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import torch
from memory import Memory
from plan import OURS, Case, Contender, Settings, short
from timing import Turns

from freshbatch import BPRDataModule, DenseGraphDataModule, ItemSetDataModule, LinkDataModule

HIT, MISS, NO_CACHE = (f"{OURS}, {name}" for name in ("cache hit", "cache miss", "no cache"))
_NODES_PER_GRAPH, _EDGES_PER_GRAPH = 50, 250


def _csv(path: Path, columns: dict[str, Any], header: bool = True) -> None:
    pyarrow.csv.write_csv(pa.table(columns), path, pyarrow.csv.WriteOptions(include_header=header))


def _ratings(path: Path, rows: int) -> None:
    random, sizes = np.random.default_rng(0), {"user": rows // 50, "item": 50_000, "rating": 5}
    _csv(path, {name: 1 + random.integers(size, size=rows) for name, size in sizes.items()})


def _edges(path: Path, rows: int) -> None:
    source, target = np.random.default_rng(0).integers(rows // 20, size=(2, rows))
    _csv(path, {"source": source, "target": target})


def _graphs(folder: Path, rows: int) -> None:
    folder.mkdir()
    graphs = np.arange(rows // _EDGES_PER_GRAPH)
    first = 1 + _NODES_PER_GRAPH * graphs.repeat(_EDGES_PER_GRAPH)
    ends = first + np.random.default_rng(0).integers(_NODES_PER_GRAPH, size=(2, len(first)))
    _csv(folder / "S_A.txt", {"a": ends[0], "b": ends[1]}, False)
    _csv(folder / "S_graph_indicator.txt", {"a": 1 + graphs.repeat(_NODES_PER_GRAPH)}, False)
    _csv(folder / "S_graph_labels.txt", {"a": graphs % 2}, False)


def _items(path: Path, rows: int) -> None:
    features = np.random.default_rng(0).integers(16, size=(rows, 2)).astype(np.float32)
    np.savez(path, features=features, labels=np.arange(rows) % 4)


SOURCES: dict[str, tuple[Callable[[Path, int], None], Callable[..., Any]]] = {
    "ratings.csv": (_ratings, BPRDataModule),
    "edges.csv": (_edges, partial(LinkDataModule, undirected=False)),
    "graphs": (_graphs, DenseGraphDataModule),
    "items.npz": (_items, partial(ItemSetDataModule, split="random")),
}


def time_reading(turns: Turns, read: Callable[[], object]) -> None:
    """One round, with the kernels loaded, and the host's memory counted from its start."""
    BPRDataModule().setup()
    turns.memory = Memory(torch.device("cpu"))
    with turns.lap():
        read()


def _set_up(turns: Turns, make: Callable[..., Any], state: str) -> None:
    if state == HIT:
        # In another process, which keeps the lazy imports that a first read brings with it.
        filling = multiprocessing.get_context("fork").Process(target=make().setup)
        filling.start()
        filling.join()
    time_reading(turns, lambda: make(cache=state != NO_CACHE).setup())
    if state == MISS:
        entries = Path(os.environ["FRESHBATCH_CACHE"]).rglob("*.entry")
        turns.result.facts["MB stored"] = sum(path.stat().st_size for path in entries) / 1e6


def cases(settings: Settings) -> Iterator[Case]:
    rows = settings.sizes[0] if settings.quick else 10_000_000
    for name, (write, module) in SOURCES.items():
        path = settings.scratch / name
        work = partial(_set_up, make=partial(module, path))
        yield Case(
            f"cache/{name}",
            f"Set-up from {name}, {short(rows)} rows",
            [Contender(state, partial(work, state=state)) for state in (HIT, MISS, NO_CACHE)],
            partial(write, path, rows),
            rounds=1,
        )
