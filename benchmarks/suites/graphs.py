"""A shuffled epoch of dense graph batches."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from typing import Any

import torch
from baselines import plain, with_pyg
from epochs import time_epochs
from graph_files import load_graphs, save_graphs
from plan import LARGE, OURS, Case, Contender, Settings, short
from timing import Turns

from freshbatch import DenseGraphDataModule, DensePaddingDataLoader, DropEdges, RandomWalkEncoding
from freshbatch.graphs.synthetic import synthetic_graphs
from suites.pairs import FLOOR, TORCH_BACKEND

PYG, PYG_WORKERS = "PyG", "PyG with workers"
AS_DATALOADER = f"{OURS}, as a DataLoader"
TRANSFORMS = {"drop": "dropped edges", "walk": "random-walk encodings"}
_BATCH_SIZE = 128
_EDGES_PER_GRAPH = 125  # about; the table gives the count
_MOST_DISTINCT = 8000  # larger sets repeat these, and the baselines go over them once


def _write(path: Path, source: str | int) -> None:
    if path.exists():
        return
    given = synthetic_graphs(source) if isinstance(source, int) else source
    graphs = [
        {
            "x": batch.x[at, batch.node_mask[at]],
            "edge_index": batch.edge_index[at][:, batch.edge_mask[at]],
            "y": batch.y[at : at + 1],
        }
        for batch in DenseGraphDataModule(given, split="none").train_dataloader()
        for at in range(batch.num_graphs)
    ]
    save_graphs(graphs, path)


def _ours(turns: Turns, path: Path, scale: float, **options: Any) -> None:
    stored = load_graphs(path)
    graphs = list(islice(cycle(stored), round(len(stored) * scale)))
    with turns.setting_up():
        datamodule = DenseGraphDataModule(
            graphs, batch_size=_BATCH_SIZE, split="none", device=turns.device, **options
        )
        loader = datamodule.train_dataloader()
    if not options:
        held = sum(c.values.nbytes + c.offsets.nbytes for c in datamodule._graphs.columns.values())
        own = sum(value.nbytes for graph in graphs for value in graph.values())
        edges = sum(graph["edge_index"].shape[1] for graph in graphs)
        turns.result.facts |= {"edges": edges, "tensors held over the graphs' own": held / own}
    time_epochs(turns, lambda: loader)


def _padding_loader(turns: Turns, path: Path, scale: float) -> None:
    graphs = load_graphs(path)
    with turns.setting_up():
        loader = DensePaddingDataLoader(graphs, _BATCH_SIZE, True)
    time_epochs(turns, lambda: (batch.to(turns.device) for batch in loader), scale=scale)


def _floor(turns: Turns, path: Path, scale: float, batch_size: int = _BATCH_SIZE) -> None:
    graphs, batches = load_graphs(path), []
    for start in range(0, len(graphs), batch_size):
        part = graphs[start : start + batch_size]
        count, features = len(part), part[0]["x"].shape[1]
        nodes = max(len(graph["x"]) for graph in part)
        edges = max(graph["edge_index"].shape[1] for graph in part)
        batches.append(
            [
                ((count, nodes, features), torch.float32),
                ((count, nodes, nodes), torch.float32),
                ((count, 2, edges), torch.int64),
                ((count, nodes), torch.bool),
                ((count, edges), torch.bool),
                ((count,), torch.int64),
            ]
        )
    plain.padded_floor(turns, batches, scale)


def _case(settings: Settings, key: str, what: str, source: str | int, scale: float = 1.0) -> Case:
    path = settings.scratch / f"graphs-{source if isinstance(source, int) else 'given'}.pt"
    same: dict[str, Any] = {"path": path, "scale": scale}
    pyg = partial(with_pyg.dense_batches, batch_size=_BATCH_SIZE, **same)
    # NumPy's version does not matter to PyG's loader, so it can also run beside freshbatch.
    peer = partial(Contender, peer="pyg", anywhere="torch_geometric")
    variants = [
        Contender(f"{OURS}, bucketed", partial(_ours, bucket=True, **same)),
        Contender(TORCH_BACKEND, partial(_ours, backend="torch", **same)),
        Contender(AS_DATALOADER, partial(_padding_loader, **same)),
        peer(PYG_WORKERS, partial(pyg, workers=settings.threads)),
    ]
    contenders = [
        Contender(OURS, partial(_ours, **same)),
        *(variants if key == "graph" else []),
        peer(PYG, partial(pyg, workers=0)),
        Contender(FLOOR, partial(_floor, **same)),
    ]
    title = f"Dense batches of {_BATCH_SIZE}, {what}"
    return Case(key, title, contenders, partial(_write, path, source))


def _transformed(turns: Turns, path: Path, kind: str) -> None:
    transform = DropEdges(0.1) if kind == "drop" else RandomWalkEncoding(16)
    graphs = load_graphs(path)
    with turns.setting_up():
        loader = DenseGraphDataModule(
            graphs, batch_size=64, split="none", device=turns.device, transform=transform
        ).train_dataloader()
    time_epochs(turns, lambda: loader)


def _transform_cases(settings: Settings, count: int) -> Iterator[Case]:
    path = settings.scratch / f"graphs-{count}.pt"
    for kind, what in TRANSFORMS.items():
        pyg = partial(with_pyg.dense_batches, path=path, batch_size=64, workers=0, scale=1.0)
        contenders = [
            Contender(OURS, partial(_transformed, path=path, kind=kind)),
            Contender(PYG, partial(pyg, transform=kind), "pyg", anywhere="torch_geometric"),
            Contender(FLOOR, partial(_floor, path=path, scale=1.0, batch_size=64)),
        ]
        title = f"Dense batches of 64 with {what}, {count:,} graphs"
        yield Case(f"graph/{kind}", title, contenders, partial(_write, path, count))


def cases(settings: Settings) -> Iterator[Case]:
    """The case with all variants has about 1M edges, or is a TU set. Larger sizes follow it."""
    if settings.graphs:
        yield _case(settings, "graph", Path(settings.graphs).stem, settings.graphs)
        return
    first = min(settings.sizes[0], _MOST_DISTINCT * _EDGES_PER_GRAPH)
    distinct = first // _EDGES_PER_GRAPH
    yield _case(settings, "graph", f"{distinct:,} graphs", distinct)
    yield from _transform_cases(settings, min(distinct, 2000))
    for size in settings.sizes:
        if size > first:
            count = size // _EDGES_PER_GRAPH
            key, what = f"graph/{short(size)}", f"{count:,} graphs"
            case = _case(settings, key, what, distinct, count / distinct)
            yield replace(case, left_out=settings.unless_full(size >= 10 * LARGE))
