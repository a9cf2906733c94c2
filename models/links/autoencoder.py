"""The graph auto-encoder of Kipf and Welling (2016): a GCN, and a dot product for each pair."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from freshbatch import options
from freshbatch.errors import DataError
from freshbatch.links.datamodule import LinkDataModule

from ..common.embedding import lookup
from ..common.stored_vectors import StoresVectors
from .predictor import LinkPredictor


class GCNAutoEncoder(LinkPredictor, StoresVectors):
    """Two graph convolutions over the training edges. It ignores relations and directions.

    It takes its graph from the Trainer's `LinkDataModule`, or from `set_graph`. Checkpoints hold no
    copy of it, but the vectors that it gives.

    Args:
        num_features: The width of the node features. With 0, each node learns its own input.
        hidden: The width after the first convolution.
        dim: The width after the second.
        l2: The weight of the squared norms of an edge's two vectors.

    Example:
        >>> model = GCNAutoEncoder(num_entities=3, dim=8)
        >>> model.set_graph(torch.tensor([[0, 1], [1, 2]]))
        >>> model.embed().shape
        torch.Size([3, 8])
    """

    _UNLEARNED_AXES = ("relation",)

    def __init__(
        self,
        num_entities: int,
        num_features: int = 0,
        *,
        hidden: int = 128,
        dim: int = 64,
        lr: float = 0.01,
        lr_decay: float = 0.95,
        l2: float = 0.2,
        k: int | Sequence[int] = (1, 3, 10),
        top_k: int = 10,
    ) -> None:
        super().__init__(num_entities, dim=dim, lr=lr, lr_decay=lr_decay, k=k, top_k=top_k)
        self.num_features = options.whole_number("num_features", num_features, 0)
        self.l2, hidden = options.number("l2", l2, 0), options.whole_number("hidden", hidden, 1)
        self.first = nn.Parameter(torch.empty(self.num_features or self.num_entities, hidden))
        self.second = nn.Parameter(torch.empty(hidden, self.dim))
        for weight in (self.first, self.second):
            nn.init.xavier_uniform_(weight)
        # These are not buffers, because their size is not known yet and DDP would broadcast them
        # at each step.
        self._graph: dict[str, Tensor] = {}

    def set_graph(self, edge_index: Tensor, features: Tensor | None = None) -> None:
        """Pass messages along `edge_index` [2, E], from `features` [num_entities, num_features]."""
        count = self.num_entities
        shape = [count, 0] if features is None else list(features.shape)
        if self.num_features and shape != [count, self.num_features]:
            raise DataError(f"features must be [{count}, {self.num_features}], not {shape}.")
        if ((edge_index < 0) | (edge_index >= count)).any():
            raise DataError(f"The graph has nodes outside the model's num_entities={count}.")
        loops = torch.arange(count, device=edge_index.device).expand(2, -1)
        source, target = torch.cat([edge_index, edge_index.flip(0), loops], dim=1)
        cells = (target * count + source).unique()
        source, target = cells % count, cells // count
        scale = torch.bincount(target).float().rsqrt()
        self._graph = {"source": source, "target": target, "weight": scale[source] * scale[target]}
        if self.num_features and features is not None:
            self._graph["features"] = features
        self._derived.clear()

    def setup(self, stage: str) -> None:
        super().setup(stage)
        self._use_data(self._trainer_datamodule())

    def _use_data(self, datamodule: Any) -> None:
        if isinstance(datamodule, LinkDataModule):
            self.set_graph(datamodule.message_graph()[0], datamodule.features)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        # Some checkpoints of format 1 hold the graph.
        self._graph = dict(state_dict.pop(f"{prefix}_extra_state", self._graph))
        super()._load_from_state_dict(state_dict, prefix, *rest)

    def _vectors_from_graph(self) -> Tensor | None:
        return self.embed() if self._graph else None

    def embed(self) -> Tensor:
        if not self._graph and (stored := self._vectors_from_checkpoint()) is not None:
            return stored
        if not self._graph:
            raise DataError(
                f"{type(self).__name__} has no graph. Give the Trainer a LinkDataModule, or call "
                "set_graph."
            )
        self._graph = {name: part.to(self.first.device) for name, part in self._graph.items()}
        inputs: Tensor = self.first
        if self.num_features:
            inputs = self._graph["features"].to(inputs.dtype) @ inputs
        return self._convolve(functional.relu(self._convolve(inputs)) @ self.second)

    def _convolve(self, vectors: Tensor) -> Tensor:
        source, target, weight = (self._graph[name] for name in ("source", "target", "weight"))
        messages = lookup(vectors, source) * weight[:, None].to(vectors.dtype)
        return torch.zeros_like(vectors).index_add_(0, target, messages)

    def _query(self, kept: Tensor, relation: Tensor, for_head: bool) -> Tensor:
        return kept

    def _penalty(self, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        return self.l2 * (head.square() + tail.square()).sum(-1)

    def _entity_penalty(self, vectors: Tensor) -> Tensor:
        return self.l2 * vectors.square().sum(-1)
