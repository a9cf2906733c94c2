"""The CPU's operations on padded edges give what the torch ones give on other devices."""

import pytest
import torch

from freshbatch.ops import Key, dense_edges

# Graphs, nodes and edges. The larger ones need more than one turn of the walks' kernel.
SIZES = [(1, 1, 0), (3, 5, 0), (4, 7, 12), (5, 32, 40), (3, 33, 90), (2, 70, 300)]


def directed_edges(graphs, nodes, edges):
    """Padded edges and their mask, with loops, repeats, and nodes that no edge leaves."""
    generator = torch.Generator().manual_seed(nodes)
    edge_index = torch.randint(nodes, (graphs, 2, edges), generator=generator)
    mask = torch.arange(edges) < torch.randint(edges + 1, (graphs, 1), generator=generator)
    mask[0] = True
    return edge_index.where(mask[:, None], -1), mask


@pytest.mark.parametrize("is_unordered", [False, True])
@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
@pytest.mark.parametrize("size", SIZES)
def test_the_fractions_of_pairs_have_the_same_bits(size, dtype, is_unordered):
    edge_index = directed_edges(*size)[0].to(dtype)
    key = Key(2**63 - 11, torch.arange(size[0]) * 1_000_003 + 2**33)
    drawn = dense_edges.pair_fractions(key, edge_index, is_unordered)
    assert torch.equal(drawn, dense_edges.pair_fractions_in_torch(key, edge_index, is_unordered))


def test_an_edge_and_its_reverse_share_a_fraction_only_if_pairs_are_unordered():
    edge_index, key = torch.tensor([[[0, 1], [1, 0]]] * 2), Key(5, torch.arange(2))
    assert dense_edges.pair_fractions(key, edge_index, False).unique().numel() == 4
    shared = dense_edges.pair_fractions(key, edge_index, True)
    assert torch.equal(shared[:, 0], shared[:, 1])
    assert shared[0, 0] != shared[1, 0]


@pytest.mark.parametrize("size", SIZES)
def test_clearing_cells_gives_the_same_copy(size):
    edge_index, mask = directed_edges(*size)
    adj = dense_edges.cells_at(edge_index, mask, size[1], size[1], torch.float32) * 2.5
    before, flags = adj.clone(), mask & (torch.arange(size[2]) % 3 == 0)
    cleared = dense_edges.without_cells(adj, edge_index, flags)
    assert torch.equal(cleared, dense_edges.without_cells_in_torch(adj, edge_index, flags))
    assert torch.equal(adj, before)
    assert torch.equal(cleared, adj) == (not flags.any())


@pytest.mark.parametrize("size", SIZES)
def test_edges_are_filled_in_a_copy(size):
    edge_index, mask = directed_edges(*size)
    before, flags = edge_index.clone(), mask & (torch.arange(size[2]) % 3 == 0)
    filled = dense_edges.without_edges(edge_index, flags, -7)
    assert torch.equal(filled, edge_index.masked_fill(flags[:, None], -7))
    assert torch.equal(edge_index, before)


@pytest.mark.parametrize("node", [-1, 4])
def test_an_edge_outside_the_adjacency_is_refused(node):
    edge_index, flags = torch.tensor([[[0], [node]]]), torch.tensor([[True]])
    with pytest.raises(IndexError, match="names a node that adj does not have"):
        dense_edges.without_cells(torch.ones(1, 4, 4), edge_index, flags)


@pytest.mark.parametrize("steps", [1, 2, 7, 20])
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize(
    "return_chances", [dense_edges.return_chances, dense_edges.return_chances_in_torch]
)
def test_return_chances_are_the_diagonals_of_the_walks_powers(return_chances, size, steps):
    adj = dense_edges.cells_at(*directed_edges(*size), size[1], size[1], torch.float32)
    step = (adj / adj.sum(2, keepdim=True).clamp(min=1)).double()
    powers = [step.matrix_power(count).diagonal(0, 1, 2) for count in range(1, steps + 1)]
    torch.testing.assert_close(return_chances(adj, steps), torch.stack(powers, 2).float())
