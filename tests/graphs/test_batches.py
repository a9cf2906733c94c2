"""What a batch holds. Each test runs on the CPU kernels, plain torch and the DataLoader."""

import copy
import pickle

import numpy as np
import pytest
import scipy.sparse
import torch
from torch_geometric import EdgeIndex
from torch_geometric.data import Batch, Data
from torch_geometric.utils import to_dense_adj

from freshbatch import DataError
from tests.graphs.helpers import (
    CITES,
    WRITES,
    assert_same,
    graph,
    hetero,
    loaded,
    packed,
    packed_by_torch,
    random_graphs,
)

pytestmark = pytest.mark.filterwarnings("ignore:Oversize graphs")


@pytest.fixture(params=[packed, packed_by_torch, loaded])
def pad(request):
    return request.param


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 1},
        {"batch_size": 5, "pad_multiple": 4, "float_pad": float("nan"), "int_pad": -1},
        {"batch_size": 2, "max_nodes": 9, "max_edges": 20, "adj": "edge_attr"},
    ],
)
def test_all_paths_agree_and_round_trip(seed, options):
    graphs = random_graphs(seed=seed)
    options = options | {"follow_batch": ["x", "tokens", "edge_index", "y"]}
    batches = packed(graphs, **options)
    assert_same(batches, packed_by_torch(graphs, **options))
    assert_same(batches, loaded(graphs, **options))
    assert_same([one for batch in batches for one in batch.to_data_list()], graphs)
    for batch in batches:
        for name, mask in batch.mask_dict.items():
            assert (mask.shape, mask.dtype) == (batch[name].shape, torch.bool)
            assert batch[name].is_contiguous()


@pytest.mark.parametrize(
    ("value", "dtype"),
    [
        (-1, torch.int64),
        (1e-8, torch.float32),
        (0, torch.float16),
        (255, torch.uint8),
        (65535, torch.uint16),
        (False, torch.bool),
        (1j, torch.complex128),
    ],
)
def test_masks_come_from_lengths_and_dtypes_are_kept(pad, value, dtype):
    graphs = [graph(n, x=torch.full((n, 1), value, dtype=dtype)) for n in (1, 2)]
    (batch,) = pad(graphs, float_pad=1e-8, int_pad=-1)
    assert batch.x.dtype == dtype
    assert batch.mask_dict["x"][..., 0].tolist() == [[True, False], [True, True]]
    assert batch.node_mask.tolist() == [[True, False], [True, True]]
    assert_same(batch.to_data_list(), graphs)


def test_pad_values_are_the_nearest_that_a_dtype_holds(pad):
    dtypes = {"a": torch.half, "b": torch.float32, "c": torch.uint8, "d": torch.int8, "e": bool}
    graphs = [graph(n, **{k: torch.ones(n, dtype=d) for k, d in dtypes.items()}) for n in (2, 3)]
    (batch,) = pad(graphs, float_pad=-1e9, int_pad=-7)
    assert [batch[name][0, 2].item() for name in dtypes] == [-65504, -1e9, 0, -7, False]
    assert not batch.adj.any()


@pytest.mark.parametrize("sizes", [(1, 1), (1, 3)])
def test_a_graph_target_is_never_padded(pad, sizes):
    graphs = [graph(n, [(0, 0)], y=torch.tensor([1])) for n in sizes]
    assert [b.y.tolist() for b in pad(graphs, 1, max_nodes=5, max_edges=4)] == [[[1]], [[1]]]


def test_a_node_target_is_padded_even_for_a_single_node(pad):
    graphs = [graph(n, y=torch.ones(n)) for n in (1, 3)]
    assert [batch.y.shape for batch in pad(graphs, 1, max_nodes=5)] == [(1, 5), (1, 5)]


def test_square_attributes_and_edge_lists(pad):
    graphs = [
        graph(3, adj=2 * torch.ones(3, 3), edge_label_index=torch.tensor([[0, 1, 2], [1, 2, 0]])),
        graph(2, adj=2 * torch.ones(2, 2), edge_label_index=torch.tensor([[1], [1]])),
    ]
    (batch,) = pad(graphs, max_nodes=4, float_pad=9.0)
    assert batch.adj.shape == (2, 4, 4)
    assert torch.equal(batch.adj, 2.0 * batch.mask_dict["adj"])
    assert batch.adj.sum((1, 2)).tolist() == [18, 8]
    assert batch.edge_label_index[1].tolist() == [[1, 0, 0], [1, 0, 0]]
    assert batch.mask_dict["edge_label_index"][1].tolist() == [[True, False, False]] * 2


def test_isolated_nodes_no_edges_and_no_nodes_are_kept(pad):
    graphs = [graph(4, [(0, 1)]), graph(2, edge_index=torch.tensor([])), graph(0)]
    (batch,) = pad(graphs)
    assert batch.num_nodes.tolist() == batch.node_mask.sum(1).tolist() == [4, 2, 0]
    assert batch.edge_mask.tolist() == [[True], [False], [False]]
    for batch in pad(graphs, 1, max_edges=3):  # padded edges can index, even with no nodes
        assert batch.x[0, batch.edge_index[0]].shape == (2, 3, 2)


def test_adj_equals_pygs_but_stays_0_or_1(pad):
    graphs = random_graphs()
    sparse = Batch.from_data_list(graphs, exclude_keys=["distance"])
    arguments = {"edge_index": sparse.edge_index, "batch": sparse.batch, "batch_size": len(graphs)}
    assert to_dense_adj(**arguments).max() > 1
    assert_same(pad(graphs)[0].adj, to_dense_adj(**arguments).clamp(max=1))
    with_features = to_dense_adj(**arguments, edge_attr=sparse.edge_attr)
    assert_same(pad(graphs, adj="edge_attr")[0].adj, with_features)
    assert pad(graphs, adj=False)[0].adj is None


def test_an_absent_type_is_an_empty_masked_row(pad):
    graphs = [hetero(2), hetero(3, authors=2), hetero(4)]
    (batch,) = pad(graphs)
    assert batch["author"].x.shape == batch.mask_dict["author"]["x"].shape == (3, 2, 5)
    assert batch["author"].node_mask.sum(1).tolist() == [0, 2, 0]
    assert batch[WRITES].adj[1].tolist() == [[0, 0, 1, 0], [0, 0, 1, 0]]
    assert batch.edge_mask_dict[CITES].all()
    assert batch.y.tolist() == [0, 1, 0]
    assert_same(batch.to_data_list(), graphs)
    assert batch.to_sparse_batch()["author"].batch.tolist() == [1, 1]
    assert pad(graphs, 1)[0]["author"].x.shape == (1, 0, 5)
    assert_same(pad([one.to_dict() for one in graphs]), [batch])


@pytest.mark.parametrize("age", [40.0, torch.ones(2)])
def test_a_types_own_attribute_is_masked_where_the_type_is_absent(pad, age):
    graphs = [hetero(2), *(hetero(3, authors=n % 4 + 1) for n in range(63))]
    for one in graphs[1:]:
        one["author"].age = age
    assert pad(graphs)[0].mask_dict["author"].age.all(1).tolist() == [False] + [True] * 63
    assert_same(pad(graphs, 16), packed(graphs, 16))


@pytest.mark.parametrize(
    ("odd", "message"),
    [
        ({"w": None}, "Graph 1 has no 'w'"),
        ({"w": torch.ones(3, 2).double()}, "Graph 1: 'w' is torch.float64"),
        ({"w": torch.ones(3)}, r"Graph 1: 'w' is torch.float32 \[3\]"),
        ({"w": torch.ones(3, 5)}, r"Graph 1: 'w' is \[3, 5\], but it is \[2, 2\] in graph 0"),
        ({"w": torch.tensor([])}, "Graph 1: 'w' is empty"),
        ({"w": "text"}, "Graph 1: 'w' is a str"),
        ({"x": torch.ones(3, 3)}, r"Graph 1: 'x' is \[3, 3\]"),
        ({"num_nodes": 4}, "Graph 1: 'x' .* has 4 nodes"),
        ({"num_nodes": 2.5}, "Graph 1: 'num_nodes'"),
        ({"y": torch.ones(2)}, r"Graph 1: 'y' is \[2\]"),
        ({"edge_attr": torch.ones(2)}, "Graph 1: 'edge_attr' .* has 1 edges"),
        ({"edge_index": torch.tensor([[0], [3]])}, "Graph 1: 'edge_index' names node 3"),
        ({"edge_index": torch.tensor([[-1], [0]])}, "Graph 1: 'edge_index' names node -1"),
        ({"edge_index": torch.tensor([[0, 1]])}, r"Graph 1: 'edge_index' .* \[2, edges\]"),
        ({"edge_index": torch.ones(2, 1)}, "Graph 1: 'edge_index' is torch.float32"),
        ({"edge_index": torch.eye(3).to_sparse()}, "Graph 1: 'edge_index' is a sparse"),
    ],
)
def test_bad_graphs_are_named(pad, odd, message):
    def fine(nodes):
        return {"w": torch.ones(nodes, 2), "y": torch.ones(1), "edge_attr": torch.ones(1)}

    with pytest.raises(DataError, match=message):
        pad([graph(2, [(0, 1)], **fine(2)), graph(3, [(0, 1)], **fine(3) | odd)])


def test_a_name_that_batches_use_is_refused(pad):
    graphs = [graph(2, node_mask=torch.zeros(2))]
    with pytest.raises(DataError, match=r"'node_mask'.*exclude_keys"):
        pad(graphs)
    assert pad(graphs, exclude_keys=["node_mask"])[0].node_mask.all()


def test_follow_batch_and_exclude_keys(pad):
    graphs = [graph(1, [(0, 0)] * 2, broken=torch.ones(1)), graph(3, [(0, 1)])]
    (batch,) = pad(graphs, follow_batch=["x", "edge_index"], exclude_keys=["broken"])
    assert batch.x_batch.tolist() == [[0, -1, -1], [1, 1, 1]]
    assert batch.edge_index_batch.tolist() == [[0, 0], [1, -1]]
    (batch,) = pad(graphs, exclude_keys=["broken", "x", "edge_index"])
    assert set(batch.attributes) == {"node_mask", "edge_mask", "adj"}
    assert batch.num_nodes.tolist() == [1, 3]


def test_axes_are_decided_over_the_data_set_or_by_the_user(pad):
    ring, path = [(0, 1), (1, 2), (2, 0)], [(0, 1), (1, 2)]
    graphs = [graph(3, ring, w=torch.ones(3)), graph(3, path, w=torch.ones(2))]
    sizes = {"max_nodes": 4, "max_edges": 6}
    assert pad(graphs, 1, **sizes)[0].w.shape == (1, 6)
    for said, width in [(None, 4), ("node", 4), ("edge", 6), ("graph", 3), (["ragged"], 3)]:
        assert pad(graphs[:1], axes=said and {"w": said}, **sizes)[0].w.shape == (1, width)
    with pytest.raises(DataError, match=r"Graph 1: 'w' is \[2\], but the graph has 3 nodes"):
        pad(graphs, axes={"w": "node"})


def test_nested_values_numbers_and_text(pad):
    graphs = [
        graph(n, info={"parts": [torch.ones(n), np.ones(9 - n)], "id": n}, w=w, words=["a"] * n)
        for n, w in ((2, 1), (3, 0.5))
    ]
    (batch,) = pad(graphs)
    assert [part.shape for part in batch.info["parts"]] == [(2, 3), (2, 7)]
    assert batch.mask_dict["info"]["parts"][1].sum(1).tolist() == [7, 6]
    assert (batch.info["id"].tolist(), batch.w.tolist()) == ([2, 3], [1, 0.5])
    assert batch.words == [["a"] * 2, ["a"] * 3]
    assert batch[0].info["parts"][0].shape == (2,)


def test_sparse_and_special_tensors_are_made_plain(pad):
    graphs = [
        graph(
            n,
            x=scipy.sparse.csr_array(np.ones((n, 2))),
            adj_t=torch.eye(n).to_sparse_csr(),
            edge_index=EdgeIndex([[0], [1]], sparse_size=(n, n), dtype=torch.int32),
            flipped=np.arange(n)[::-1],
        )
        for n in (2, 3)
    ]
    (batch,) = pad(graphs)
    assert batch.adj_t.sum((1, 2)).tolist() == [2, 3]
    assert batch.x.sum((1, 2)).tolist() == [4, 6]
    assert_same(batch.edge_index, torch.tensor([[[0], [1]]] * 2))
    assert batch.flipped.tolist() == [[1, 0, 0], [2, 1, 0]]


def test_featureless_graphs(pad):
    graphs = [{"edge_index": [[0, 1], [2, 2]], "num_nodes": 4}, {"edge_index": [[0], [1]]}]
    assert pad(graphs)[0].x[..., 0].tolist() == [[1, 1, 1, 1], [1, 1, 0, 0]]
    degrees = pad(graphs, missing_features="degree")[0].x[..., 0]
    assert degrees.tolist() == [[0, 0, 2, 0], [0, 1, 0, 0]]
    assert pad(graphs, missing_features="none")[0][0]["num_nodes"] == 4


@pytest.mark.parametrize("limit", [{"max_nodes": 3}, {"max_edges": 2}])
def test_oversize_graphs_are_refused_or_skipped(pad, limit):
    graphs = [graph(2), graph(5, [(0, 4)] * 3), graph(3)]
    with pytest.raises(DataError, match=f"Graph 1 has .* but {next(iter(limit))}"):
        pad(graphs, **limit)
    assert_same(pad(graphs, oversize="skip", **limit)[0].to_data_list(), graphs[::2])


@pytest.mark.parametrize(("nodes", "edges"), [(4, None), (None, 3), (6, 5), (1, 0)])
def test_a_cut_graph_is_the_largest_induced_prefix(pad, nodes, edges):
    graphs = random_graphs(30)
    (batch,) = pad(graphs, max_nodes=nodes, max_edges=edges, oversize="cut")
    for whole, cut in zip(graphs, batch.to_data_list(), strict=True):
        size = min(whole.num_nodes, nodes or 99)
        while edges is not None and (whole.edge_index < size).all(0).sum() > edges:
            size -= 1
        stays, labelled = ((e < size).all(0) for e in (whole.edge_index, whole.edge_label_index))
        expected = copy.copy(whole).update(
            {
                "x": whole.x[:size],
                "charge": whole.charge[:size],
                "distance": whole.distance[:size, :size],
                "edge_index": whole.edge_index[:, stays],
                "edge_attr": whole.edge_attr[stays],
                "edge_label_index": whole.edge_label_index[:, labelled],
                "edge_label": whole.edge_label[labelled],
            }
        )
        assert_same(cut, expected)


def test_limits_by_type(pad):
    graphs = [hetero(2), hetero(3, authors=4)]
    (batch,) = pad(graphs, max_nodes={"author": 2}, oversize="cut")
    assert batch[WRITES].edge_attr.tolist() == [[0, 0], [1, 2]]
    assert batch[WRITES].adj.shape == (2, 2, 3)


def test_conversion_to_a_sparse_batch_follows_the_graphs_class(pad):
    class Counted(Data):
        def __inc__(self, key, value, *args, **kwargs):
            return 100 if key == "charge" else super().__inc__(key, value, *args, **kwargs)

    graphs = [Counted(**one.to_dict()) for one in random_graphs()]
    ours = pad(graphs, exclude_keys=["distance"])[0].to_sparse_batch()
    assert_same(ours.to_dict(), Batch.from_data_list(graphs, exclude_keys=["distance"]).to_dict())


def test_a_batch_moves_copies_and_changes(pad):
    graphs = random_graphs()
    (batch,) = pad(graphs)
    batch.extra = torch.ones(12)
    moved = batch.to("meta")
    assert (moved.extra.is_meta, moved.mask_dict["x"].is_meta, batch.x.is_cpu) == (True,) * 3
    assert moved.mask_dict["distance"].shape == batch.distance.shape
    assert_same(pickle.loads(pickle.dumps(batch)), copy.deepcopy(batch))
    assert (batch.num_graphs, len(batch), batch.axes_of("x")) == (12, 12, ("node", "graph"))
    assert "x=[12, " in repr(batch)
    batch.x = 2 * batch.x
    assert_same(batch[-1].x, 2 * graphs[-1].x)
    with pytest.raises(IndexError):
        batch[12]
    with pytest.raises(AttributeError, match="no 'colour'"):
        _ = batch.colour


def test_cutting_keeps_lists_in_line_and_spares_what_names_no_nodes(pad):
    def with_lists(nodes, edges):
        return graph(
            nodes,
            edge_index_2=torch.tensor(edges).T,
            edge_attr_2=torch.tensor([float(source) for source, _ in edges]),
            hyperedge_index=torch.tensor([[0, nodes - 1], [4, 7]]),
            word_index=torch.tensor([[70, 80]]),
            symbols=list("abcde"[:nodes]),
        )

    graphs = [with_lists(5, [(4, 0), (2, 1), (0, 3)]), with_lists(2, [(1, 0)])]
    cut, whole = pad(graphs, max_nodes=3, oversize="cut")[0].to_data_list()
    assert_same(whole, graphs[1])
    assert (cut.edge_index_2.tolist(), cut.edge_attr_2.tolist()) == ([[2], [1]], [2.0])
    assert (cut.hyperedge_index.tolist(), cut.symbols) == ([[0], [4]], ["a", "b", "c"])


def test_edges_as_a_pair_of_arrays_and_a_count_as_an_array(pad):
    edges = (np.array([0, 1]), torch.tensor([1, 2]))
    (batch,) = pad([{"edge_index": edges, "num_nodes": np.array([4])}])
    assert (batch.edge_index.tolist(), batch.num_nodes.tolist()) == ([[[0, 1], [1, 2]]], [4])
    assert batch.adj[0].nonzero().tolist() == [[0, 1], [1, 2]]


def test_a_pyg_batch_as_the_source_is_its_graphs():
    graphs = [graph(2, y=torch.tensor([1])), graph(3, [(0, 2)], y=torch.tensor([0]))]
    assert_same(packed(Batch.from_data_list(graphs)), packed(graphs))


def test_a_dict_of_node_types_needs_no_edge_type():
    (batch,) = packed([{"paper": {"x": torch.ones(nodes, 2)}} for nodes in (1, 2)])
    assert batch["paper"].node_mask.tolist() == [[True, False], [True, True]]
