"""LightGCN (He et al. 2020): embeddings smoothed over the graph of training pairs."""

import warnings
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import scipy.sparse
import torch
from torch import Tensor, nn
from torch.nn import functional

from freshbatch import options
from freshbatch.ops.devices import lacks, sparse_rows
from freshbatch.recsys.batches import BPRBatch

from ..common.stored_vectors import StoresVectors
from .bpr_loss import as_triples, bpr_loss_of_vectors, bpr_terms
from .history import HistoryRecommender
from .shared_loss import PoolBatch, pair_norms, pool_loss


class LightGCN(HistoryRecommender, StoresVectors):
    """Trains on `BPRDataModule`. Every step passes over the whole graph, so large batches suit it.

    Args:
        dim: The width of the embeddings.
        layers: The hops over which they are averaged.
        lr: Adam's learning rate.
        lr_decay: What each epoch multiplies the learning rate by.
        l2: The weight of the squared norms of a triple's embeddings before smoothing.
        k: The cut-offs of the validation and test metrics.
        top_k: The length of the lists that `trainer.predict` gives.

    Example:
        >>> model = LightGCN(num_users=3, num_items=5)
        >>> model.set_history(scipy.sparse.eye_array(3, 5))
        >>> model.score_all(torch.tensor([0, 2])).shape
        torch.Size([2, 5])
    """

    _FORWARD_SCORES_PAIRS = True
    _JOINED_AXES = ("user", "item")

    def __init__(
        self,
        num_users: int,
        num_items: int,
        *,
        dim: int = 64,
        layers: int = 2,
        lr: float = 0.03,
        lr_decay: float = 0.8,
        l2: float = 0.0002,
        k: int | Sequence[int] = (10, 20),
        top_k: int = 10,
    ) -> None:
        super().__init__(num_users, num_items, k=k, top_k=top_k)
        self.layers = options.whole_number("layers", layers, 0)
        self._set_learning_rate(lr, lr_decay)
        self.l2 = options.number("l2", l2, 0)
        # The table holds the users first, and then the items.
        self.nodes = nn.Embedding(
            self.num_users + self.num_items, options.whole_number("dim", dim, 1)
        )
        nn.init.normal_(self.nodes.weight, std=0.01)
        self._adjacency: _Adjacency | None = None
        self._smoothed: Tensor | None = None
        self._smoothed_from: object = None

    def user_vectors(self, user: Tensor) -> Tensor:
        return self._embeddings()[user]

    def item_vectors(self) -> Tensor:
        return self._embeddings()[self.num_users :]

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        """The score of each pair. `user` and `item` broadcast."""
        if self._overrides_vectors(LightGCN):
            return self._dot_pairs(user, item)
        nodes = self._embeddings()
        return (nodes[user] * nodes[item + self.num_users]).sum(-1)

    def training_step(self, batch: BPRBatch | PoolBatch, batch_idx: int) -> Tensor:
        sizes = [self.num_users, self.num_items]
        if isinstance(batch, PoolBatch):
            users, items = self.nodes.weight.split(sizes)
            loss = pool_loss(*self._user_and_item_vectors(batch.user), batch)
            self._log_loss(loss := loss + self.l2 * pair_norms(users, items, batch), len(batch.pos))
            return loss
        triples, weight = as_triples(batch, self)
        if self._overrides_vectors(LightGCN):
            ranking = bpr_loss_of_vectors(*self._user_and_item_vectors(triples[0]), triples, weight)
        else:
            smoothed = self._embeddings().split(sizes)
            ranking, _ = bpr_terms(smoothed[0], smoothed[1], triples, weight=weight)
        raw = self.nodes.weight.split(sizes)
        _, norms = bpr_terms(raw[0], raw[1], triples)
        loss = ranking + self.l2 * norms
        self._log_loss(loss, len(triples[0]))
        return loss

    def train(self, mode: bool = True) -> Self:
        # The cache cannot notice weights that were swapped through `.data`, as their version stays.
        self._smoothed = None
        return super().train(mode)

    def __getstate__(self) -> dict[str, Any]:
        # Weight averaging deep-copies the model, which sparse tensors do not allow. The copy builds
        # both tensors again.
        return super().__getstate__() | {"_adjacency": None, "_smoothed": None}

    def _user_and_item_vectors(self, user: Tensor) -> tuple[Tensor, Tensor]:
        if self._overrides_vectors(LightGCN):
            return super()._user_and_item_vectors(user)
        nodes = self._embeddings()  # in training, each call passes over the whole graph
        return nodes[user], nodes[self.num_users :]

    def _use_history(self, pairs: "scipy.sparse.csr_array[np.float32]") -> None:
        graph = scipy.sparse.block_array([[None, pairs], [pairs.T, None]], format="csr")
        degrees = np.diff(graph.indptr)
        weights = 1 / np.sqrt(degrees.repeat(degrees).astype(np.float32) * degrees[graph.indices])
        self._graph = graph.indptr, graph.indices, weights.astype(np.float32)
        self._adjacency = self._smoothed = None

    def _vectors_from_graph(self) -> Tensor | None:
        return self._embeddings() if self._has_history else None

    def _embeddings(self) -> Tensor:
        """Smooth the embeddings. Evaluation and mining reuse the result for all their batches."""
        if not self._has_history and (stored := self._vectors_from_checkpoint()) is not None:
            return stored
        self._require_history()
        weight = self.nodes.weight
        if self._adjacency is None or self._adjacency.device != weight.device:
            # Autograd could not use a matrix that an earlier validation built in inference mode.
            with torch.inference_mode(False):
                parts = (torch.tensor(part, device=weight.device) for part in self._graph)
                self._adjacency = _Adjacency(*parts)
            self._smoothed = None
        is_frozen = not self.training and not torch.is_grad_enabled()
        version = weight.data_ptr(), 0 if weight.is_inference() else weight._version
        if is_frozen and self._smoothed is not None and self._smoothed_from == version:
            return self._smoothed
        smoothed: Tensor = _smooth(weight, self._adjacency, self.layers)
        self._smoothed, self._smoothed_from = smoothed if is_frozen else None, version
        return smoothed


class _Adjacency:
    """The graph's square matrix, from the parts of its CSR form."""

    def __init__(self, offsets: Tensor, columns: Tensor, values: Tensor) -> None:
        self.device, self._parts = values.device, (offsets, columns, values)
        self._matrix: Tensor | None = None
        if not lacks(self.device, torch.sparse_csr):
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
                self._matrix = sparse_rows(offsets, columns, values, (len(offsets) - 1,) * 2)

    def add_product(self, start: Tensor, nodes: Tensor) -> Tensor:
        """`start + matrix @ nodes`. Without CSR, each row of the matrix is a weighted bag."""
        if self._matrix is not None:
            return torch.addmm(start, self._matrix, nodes)
        offsets, columns, values = self._parts
        return start + functional.embedding_bag(
            columns, nodes, offsets[:-1], mode="sum", per_sample_weights=values
        )


class _Smooth(torch.autograd.Function):
    """The mean of A^0 x to A^layers x. A is symmetric, so the gradient needs no transpose."""

    @staticmethod
    def forward(context: Any, nodes: Tensor, adjacency: _Adjacency, layers: int) -> Tensor:
        context.graph = adjacency, layers
        with torch.autocast(nodes.device.type, enabled=False):  # sparse products need float32
            total = start = nodes.float().contiguous()
            for _ in range(layers):
                total = adjacency.add_product(start, total)
        return (total / (layers + 1)).to(nodes.dtype)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None, None]:
        return _smooth(gradients[0], *context.graph), None, None


_smooth: Callable[..., Tensor] = _Smooth.apply
