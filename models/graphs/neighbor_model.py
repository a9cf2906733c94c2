"""The base class of models on sampled neighbourhoods, with their inputs, losses and metrics."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from freshbatch import options
from freshbatch.core.predictions import Prediction
from freshbatch.errors import DataError
from freshbatch.graphs.neighbors.batches import NeighborBatch

from ..common.base import BaseModel
from ..common.embedding import Embedding, lookup
from ..common.known_ids import ids_attribute
from .neighbor_layers import InputScale
from .supervision import Supervision

Sizes = int | Mapping[str, int]
_FEW_SEEDS = 500


class NeighborModel(BaseModel, ABC):
    """Predicts the seeds' targets. With no targets, it scores a link by its ends' dot product."""

    class_labels = ids_attribute(
        lambda own: own.ids["class"].to_numpy().tolist(),
        "The label that each class has in the source.",
    )

    def __init__(
        self,
        num_features: Sizes,
        num_classes: int,
        num_targets: int | None = None,
        *,
        num_binary_tasks: int = 0,
        num_nodes: Sizes | None = None,
        edge_types: Sequence[Sequence[str]] | None = None,
        num_layers: int = 2,
        num_seeds: int = 1000,
        dim: int = 64,
        dropout: float = 0.5,
        self_dropout: float | None = None,
        label_smoothing: float = 0.1,
        lr: float = 0.01,
        lr_decay: float = 1.0,
        l2: float | None = None,
    ) -> None:
        super().__init__()
        self._set_learning_rate(lr, lr_decay)
        self.dim = dim = options.whole_number("dim", dim, 1)
        self.label_smoothing = options.fraction("label_smoothing", label_smoothing)
        targets = num_binary_tasks or int(num_classes > 0) if num_targets is None else num_targets
        self.predicts_links = options.whole_number("num_targets", targets, 0) == 0
        self.supervision = (
            Supervision(0, 1, 1, "auc")
            if self.predicts_links
            else Supervision(num_classes, targets, num_binary_tasks)
        )
        num_seeds = options.whole_number("num_seeds", num_seeds, 1)
        # Links are many, and a penalty would hold their dot products at the saddle point of 0.
        usual_l2, share = (0.0, 0.0) if self.predicts_links else (0.35, _FEW_SEEDS / num_seeds)
        self._penalty = options.number("l2", usual_l2 if l2 is None else l2, 0) / num_seeds
        self.dropout = options.fraction("dropout", dropout)
        self_dropout = dropout * min(1, share) if self_dropout is None else self_dropout
        self.self_dropout = options.fraction("self_dropout", self_dropout)
        self.monitor = f"val/{self.supervision.suited}"

        self.is_typed = isinstance(num_features, Mapping)
        if self.is_typed and not edge_types:
            raise DataError("A graph with types needs edge_types, as its DataModule has them.")
        widths = {n: options.whole_number("num_features", w, 0) for n, w in _by_type(num_features)}
        self._node_types, self._edge_types = list(widths), [tuple(t) for t in edge_types or ()]
        self._widths = list(widths.values())
        counts = dict(_by_type(num_nodes))
        if lacking := [
            name for name, width in widths.items() if not width and counts.get(name) is None
        ]:
            raise DataError(
                f"{lacking[0].title()}s with no features need num_nodes, for embeddings."
            )
        # One table holds the embeddings of all the node types that have no features.
        self._sizes = [0 if width else counts[name] for name, width in widths.items()]
        self._starts = [0, *accumulate(self._sizes)]
        if self._starts[-1]:
            self.embedding = Embedding(self._starts[-1], dim)
            nn.init.normal_(self.embedding.weight, std=0.1 if self.predicts_links else 0.01)
        self.input_scales = nn.ModuleList(map(InputScale, self._widths))
        ends = [tuple(map(self._node_types.index, kind[::2])) for kind in self._edge_types]
        outs = [dim] * (options.whole_number("num_layers", num_layers, 1) - 1)
        outs.append(dim if self.predicts_links else self.supervision.width)
        ins = [[width or dim for width in self._widths], *([out] * len(widths) for out in outs)]
        self.layers = nn.ModuleList(
            self._make_layer(own, ends or [(0, 0)], out)
            for own, out in zip(ins, outs, strict=False)
        )

    @abstractmethod
    def _make_layer(self, widths: list[int], ends: list[Any], out: int) -> nn.Module:
        """Build one layer of the network, as `neighbor_layers` describes them."""

    def forward(self, x: Any, edge_index: Any = None) -> Any:
        """Give the outputs [seeds, C] of a `NeighborBatch`, or [N, C] of `x` and `edge_index`.

        A graph with types takes and gives dicts. Where `x` is None or lacks a type, that type's
        embeddings stand for all its nodes. For links, the outputs are vectors [..., dim].
        """
        if isinstance(x, NeighborBatch):
            outs = self._of_batch(x)
        elif edge_index is None:
            raise DataError(
                f"{type(self).__name__} takes x and edge_index, or a batch of NeighborDataModule "
                "(datamodule=neighbor)."
            )
        else:
            outs = self._of_graph(x, edge_index)
        outs = outs if self.predicts_links else [self.supervision.shaped(out) for out in outs]
        return dict(zip(self._node_types, outs, strict=True)) if self.is_typed else outs[0]

    def training_step(self, batch: NeighborBatch, batch_idx: int) -> Tensor:
        if self.global_step == 0:
            for scale, store in zip(self.input_scales, self._stores(batch)[0], strict=True):
                if "x" in store:
                    scale.fit(store["x"].unsqueeze(-1).flatten(1))  # type: ignore[operator]
        out, y = self._outputs_and_targets(batch)
        loss = self.supervision.loss(out, y, smoothing=self.label_smoothing)
        self._log_loss(loss, batch.batch_size)
        # This also gives the types that a batch did not meet a gradient, which DDP needs.
        return loss + self._penalty * sum(own.float().square().sum() for own in self.parameters())

    def validation_step(self, batch: NeighborBatch, batch_idx: int) -> None:
        self._evaluate("val", batch)

    def test_step(self, batch: NeighborBatch, batch_idx: int) -> None:
        self._evaluate("test", batch)

    def predict_step(self, batch: NeighborBatch, batch_idx: int) -> Prediction:
        """Predict the seeds' classes or values. A link's score is its probability."""
        out = self._outputs_and_targets(batch)[0]
        return Prediction(*self.supervision.prediction(out))

    def _evaluate(self, split: str, batch: NeighborBatch) -> None:
        metrics = self.supervision.update(split, *self._outputs_and_targets(batch))
        for name, metric in metrics.items():
            self.log(name, metric, batch_size=batch.batch_size)

    def _outputs_and_targets(self, batch: NeighborBatch) -> tuple[Tensor, Tensor | None]:
        found, (nodes, edges) = self(batch), self._stores(batch)
        outs = list(found.values()) if self.is_typed else [found]
        labelled = [at for at, store in enumerate(edges) if "edge_label_index" in store]
        if self.predicts_links != bool(labelled):
            raise DataError(
                "The batch has links, so build the model with num_classes=0 and no num_targets."
                if labelled
                else "The seeds have no labels. Give the nodes a y, or set task='link'."
            )
        if labelled:
            store, kinds = edges[labelled[0]], self._edge_types
            ends = map(self._node_types.index, kinds[labelled[0]][::2]) if kinds else (0, 0)
            head, tail = (
                lookup(outs[at], own)
                for at, own in zip(ends, store["edge_label_index"], strict=True)
            )
            return (head * tail).sum(1) / self.dim**0.5, store["edge_label"]
        ys = [store.get("y") for store, out in zip(nodes, outs, strict=True) if len(out)]
        outs = [out for out in outs if len(out)]
        if any(y is None for y in ys):
            return torch.cat(outs), None
        return torch.cat(outs), torch.cat([y[: len(out)] for y, out in zip(ys, outs, strict=True)])

    def _stores(self, batch: NeighborBatch) -> tuple[list[Any], list[Any]]:
        """The attributes of each of the model's node types, and of each of its edge types."""
        if not isinstance(batch, NeighborBatch):
            raise DataError(f"{type(self).__name__} trains on NeighborDataModule's batches.")
        found, own = batch.metadata(), (self._node_types * self.is_typed, self._edge_types)
        if [set(kinds) for kinds in found] != [set(kinds) for kinds in own]:
            raise DataError(f"The batch has the types {found}, and the model {own}.")
        if not self.is_typed:
            return [batch.attributes], [batch.attributes]
        return [batch[kind] for kind in own[0]], [batch[kind] for kind in own[1]]

    def _of_batch(self, batch: NeighborBatch) -> list[Tensor]:
        nodes, edges = self._stores(batch)
        xs = [self._input(at, own.get("x"), own["n_id"]) for at, own in enumerate(nodes)]
        degrees = self._degrees(batch, edges[0]["edge_index"], len(xs[0]))
        for hops, layer in zip(range(len(self.layers), 0, -1), self.layers, strict=True):
            rows = [sum(own["num_sampled_nodes"][:hops]) for own in nodes]
            used = [own["edge_index"][:, : sum(own["num_sampled_edges"][:hops])] for own in edges]
            xs = self._activated(layer(xs, used, rows, degrees), is_last=hops == 1)
        return xs

    def _of_graph(self, x: Any, edge_index: Any) -> list[Tensor]:
        given = [x.get(name) for name in self._node_types] if self.is_typed else [x]
        edges = [edge_index[kind] for kind in self._edge_types] or [edge_index]
        xs = [self._input(at, own, None) for at, own in enumerate(given)]
        degrees = self._degrees(None, edges[0], len(xs[0]))
        for layer in self.layers:
            outs = layer(xs, edges, [len(own) for own in xs], degrees)
            xs = self._activated(outs, is_last=layer is self.layers[-1])
        return xs

    def _degrees(self, batch: NeighborBatch | None, edge_index: Tensor, rows: int) -> Tensor | None:
        """The nodes' degrees, for a model whose layers need them."""
        return None

    def _input(self, at: int, x: Tensor | None, n_id: Tensor | None) -> Tensor:
        x = None if x is None else x.unsqueeze(-1).flatten(1)
        if (width := 0 if x is None else x.shape[1]) != self._widths[at]:
            raise DataError(f"x has {width} features, and the model {self._widths[at]}.")
        if x is None or not width:
            if n_id is None:
                return self.embedding.weight[self._starts[at] : self._starts[at + 1]]
            return self.embedding(n_id + self._starts[at])  # type: ignore[no-any-return]
        return self.input_scales[at](x, self.dropout * self.training)  # type: ignore[no-any-return]

    def _activated(self, xs: list[Tensor], is_last: bool) -> list[Tensor]:
        if is_last:
            return xs
        return [functional.dropout(x.relu(), self.dropout, self.training) for x in xs]


def _by_type(sizes: Any) -> list[tuple[str, Any]]:
    return list(sizes.items()) if isinstance(sizes, Mapping) else [("node", sizes)]
