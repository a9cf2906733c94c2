"""The short way to pack a loader's batch gives what the general one gives, or steps aside."""

import pytest
import torch

from freshbatch import DataError, DensePaddingDataLoader
from freshbatch.graphs import collater


def graph(nodes, **changes):
    edges = torch.stack([torch.arange(nodes - 1), torch.arange(1, nodes)])
    x, weights = torch.arange(nodes * 3.0).view(nodes, 3), torch.arange(nodes - 1.0)
    whole = {"x": x, "edge_index": edges, "edge_attr": weights, "y": torch.tensor([nodes])}
    return {name: value for name, value in (whole | changes).items() if value is not None}


def outcome(graphs, options, change=None):
    """All that the batches hold, or the error. `change` replaces a graph after the first pass."""
    graphs = list(graphs)
    loader = DensePaddingDataLoader(graphs, 2, **options)
    try:
        batches = list(loader)
        if change:
            graphs[1] = change
            batches = list(loader)
    except DataError as error:
        return str(error)
    parts = [[*b.attributes.items(), *b.mask_dict.items(), ("", b.num_nodes)] for b in batches]
    return [[(k, (v.dtype, v.tolist()) if torch.is_tensor(v) else v) for k, v in p] for p in parts]


def assert_same_both_ways(monkeypatch, *arguments):
    """Return for each batch whether it took the short way."""
    pack_alike, results = collater.pack_alike, []

    def noting(*given):
        results.append(pack_alike(*given))
        return results[-1]

    monkeypatch.setattr(collater, "pack_alike", noting)
    found = outcome(*arguments)
    monkeypatch.setattr(collater, "pack_alike", lambda *_: None)
    assert found == outcome(*arguments)
    return [result is not None for result in results]


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (graph, {}),
        (graph, {"max_size": 4, "oversize": "cut", "follow_batch": ["x"], "adj": "edge_attr"}),
        (lambda n: graph(n, y=n / 2, name=f"g{n}", junk=object()), {"exclude_keys": ["junk"]}),
        (lambda n: graph(n, x=None, num_nodes=n + 1), {"missing_features": "degree"}),
        (lambda n: graph(n, far=torch.ones(n, n), tags=torch.ones(7 - n)), {}),
        (lambda n: {name: value.numpy() for name, value in graph(n).items()}, {}),
        (lambda n: graph(n, x=torch.ones(n, 2, requires_grad=True)), {}),
        (lambda n: pytest.importorskip("torch_geometric.data").Data(**graph(n)), {}),
    ],
)
@pytest.mark.filterwarnings("ignore:Oversize")
def test_usual_graphs_take_the_short_way(monkeypatch, make, options):
    graphs = [make(nodes) for nodes in (3, 5, 1, 4, 2, 2)]
    assert assert_same_both_ways(monkeypatch, graphs, options) == [True] * 3


@pytest.mark.parametrize(
    "changes",
    [
        {"x": torch.ones(4, 2)},
        {"x": torch.ones(4, 3).double()},
        {"x": torch.ones(4)},
        {"x": "text"},
        {"y": None},
        {"y": [[1], [2]]},
        {"more": 1},
        {"num_nodes": 9},
        {"edge_attr": torch.ones(2)},
        {"edge_index": torch.tensor([[0, 1, 2], [1, 2, 4]])},
        {"edge_index": torch.tensor([[0, 1, -1], [1, 2, 3]])},
        {"edge_index": torch.tensor([[0, 1, 2], [1, 2, 3]]).int()},
        {"edge_index": torch.zeros(3, 3).long()},
        {"edge_index": torch.zeros(2, 3).long().to_sparse()},
    ],
)
def test_a_graph_that_differs_is_left_to_the_general_way(monkeypatch, changes):
    graphs = [graph(nodes) for nodes in (3, 4, 5, 2)]
    is_short = assert_same_both_ways(monkeypatch, graphs, {}, graph(4, **changes))
    assert is_short[:2] == [True, True]
    assert not any(is_short[2:3])
