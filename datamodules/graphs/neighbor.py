"""Sampled neighbourhoods of one large graph, for the classes of its nodes or for its links."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from functools import cached_property, partial
from typing import Any

import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import ops
from ..core.base import BaseDataModule, EvalSplit
from ..core.edges.columns import EdgeColumns
from ..core.epochs import Chunk
from ..core.features.columns import FeatureKind
from ..core.loader import FixedLoader
from ..core.numbering import KeptIds, Numbering
from ..core.predictions import Prediction
from ..core.settings import SourceOptions
from ..core.splits import SplitMethod, SplitOptions
from ..core.storage import Storage
from ..core.tables import Identity
from ..core.transfer import made_ahead
from ..io.writer import TABLE_SUFFIXES
from ..limits import MAX_BATCH_BYTES, MAX_LINE_BYTES, Limits
from ..ops import recycling
from .attributes import EdgeType
from .neighbors import overview
from .neighbors.batches import NeighborBatch
from .neighbors.links import check_negatives_exist
from .neighbors.loading import LoadedGraph, load_graph
from .neighbors.predictions import seed_predictions
from .neighbors.sampler import Sampler
from .neighbors.seeds import SeedSet
from .neighbors.settings import (
    Fanouts,
    MessageOptions,
    NodeColumns,
    SamplingOptions,
    SeedOptions,
    Task,
)


class NeighborDataModule(BaseDataModule[NeighborBatch]):
    """Serves seeds with their sampled neighbours, as PyG's `NeighborLoader` does.

    A PyG model runs as `model(batch.x, batch.edge_index)[: batch.batch_size]`. docs/neighbors.md
    describes every option, and `NeighborBatch` the batches.

    Args:
        source: A PyG `Data` or `HeteroData`; a mapping or .npz of `edge_index`, `x`, `y` and the
            splits; an OGB folder; or tables of edges and nodes. None gives a synthetic graph.
        fanouts: The neighbours to draw for each node in each hop, or those by edge type. -1 is all.
        task: "link" seeds with edges and their negatives.
        seeds: The nodes or links to use in place of the source's: ids or an item set, by split.
        eval_fanouts: Those of evaluation, whose samples are fixed. -1 takes all neighbours.

    Example:
        >>> star = {"edge_index": [[1, 2, 3], [0, 0, 0]], "x": torch.eye(4), "train_index": [0]}
        >>> batch = next(iter(NeighborDataModule(star, fanouts=[2]).train_dataloader()))
        >>> batch.batch_size, batch.x.shape, batch.edge_index.tolist()
        (1, torch.Size([3, 4]), [[1, 2], [0, 0]])
    """

    _prediction_suffixes = TABLE_SUFFIXES

    def __init__(
        self,
        source: Any = None,
        fanouts: Fanouts = (10, 10),
        *,
        batch_size: int = 1024,
        shuffle: bool = True,
        drop_last: bool = False,
        seed: int = 0,
        device: str | torch.device | None = None,
        storage: Storage = "auto",
        eval_fanouts: Fanouts | int | None = None,
        replace: bool = False,
        weight_attr: str | int | None = None,
        time_attr: str | int | None = None,
        disjoint: bool = False,
        undirected: bool | None = None,
        resample_every: int = 1,
        task: Task = "node",
        edge_type: str | Sequence[str] | None = None,
        num_negatives: int = 1,
        seeds: Any = None,
        predict_seeds: Any = None,
        split: SplitMethod = "random",
        val_size: float = 0.1,
        test_size: float = 0.1,
        split_seed: int = 0,
        ids: Any = None,
        head_column: str | int | None = None,
        relation_column: str | int | None = None,
        tail_column: str | int | None = None,
        header: bool | None = None,
        bipartite: bool | None = None,
        node_column: str | None = None,
        label_column: str | int | None = None,
        feature_kinds: Mapping[str, FeatureKind] | None = None,
        decimal: str | None = None,
        day_first: bool | None = None,
        eval_batch_size: int | None = None,
        cache: bool = True,
        max_line_bytes: int = MAX_LINE_BYTES,
        max_unpacked_bytes: int | None = None,
        max_batch_bytes: int = MAX_BATCH_BYTES,
        chunk_size: int | None = None,
        backend: ops.BackendName = "auto",
    ) -> None:
        super().__init__(
            batch_size=batch_size,
            shuffle=shuffle,
            drop_last=drop_last,
            seed=seed,
            device=device,
            storage=storage,
            resample_every=resample_every,
            eval_batch_size=eval_batch_size,
            chunk_size=chunk_size,
            backend=backend,
        )
        self._sampling = SamplingOptions(fanouts, eval_fanouts, replace, disjoint, num_negatives)
        self._reading = (
            SourceOptions(
                source, cache, Limits(max_line_bytes, max_unpacked_bytes, max_batch_bytes)
            ),
            EdgeColumns(head_column, relation_column, tail_column, header, bipartite),
            NodeColumns(node_column, label_column, feature_kinds, decimal, day_first),
            MessageOptions(task, edge_type, undirected, weight_attr, time_attr),
            SeedOptions(seeds, predict_seeds),
            SplitOptions(split, val_size, test_size, split_seed),
            KeptIds(ids),
        )
        self._save_options(NeighborDataModule, self._sampling, *self._reading)

    @property
    def num_nodes(self) -> Any:
        """The number of nodes: an int, or for a graph with types a dict by node type."""
        return self._by_type({name: len(own) for name, own in self._data.graph.nodes.items()})

    @property
    def num_features(self) -> Any:
        """The width of `x`, or 0 where there is none. A graph with types has a dict."""
        xs = {name: own.values.get("x") for name, own in self._data.graph.nodes.items()}
        return self._by_type(
            {name: 0 if x is None else x.shape[1:].numel() for name, x in xs.items()}
        )

    @property
    def num_classes(self) -> int:
        """The number of classes in `y`. It is 0 if `y` holds floats, and for links."""
        return self._data.targets.num_classes

    @property
    def num_targets(self) -> int:
        """The columns of `y`. It is 0 if there is none, and for links."""
        return self._data.targets.num_targets

    @property
    def num_binary_tasks(self) -> int:
        """`num_targets` if `y` holds the floats 0, 1 and NaN only, and else 0."""
        return self._data.targets.num_binary_tasks

    @property
    def num_seeds(self) -> int:
        """The number of nodes or links that an epoch trains on."""
        return len(self._data.prepared.seeds["train"])

    @property
    def num_layers(self) -> int:
        """The number of hops, which is how many layers a model can use."""
        return self._sampling.hops

    @property
    def edge_types(self) -> list[EdgeType] | None:
        """The edge types of the batches, added reverses included, or None without types."""
        kinds = [own.kind for own in self._data.prepared.messages]
        return kinds if self._data.graph.is_typed else None

    @property
    def node_ids(self) -> Any:
        """[num_nodes]: the source's id of each node. A graph with types has a dict."""
        return self._by_type(
            {name: own.ids.to_numpy() for name, own in self._data.graph.nodes.items()}
        )

    @property
    def class_labels(self) -> list[Any]:
        """The label that each class has in the source."""
        return list(self._numbering.ids["class"].to_numpy().tolist())

    @property
    def split_indices(self) -> dict[str, NDArray[Any]]:
        """The seeds of "train", "val" and "test": nodes [n], or for links pairs [n, 2]."""
        return {name: own.nodes.numpy().copy() for name, own in self._data.prepared.seeds.items()}

    def predict_dataloader(self) -> FixedLoader[NeighborBatch]:
        """A loader of `predict_seeds`. By default it takes test, or else val, or else train."""
        self._ensure_on_device()
        seeds = self._data.predicted.to(self._placement.table_device)
        return self._served("predict", self._fixed_loader(seeds))

    def write_predictions(
        self, predictions: Iterable[Prediction | Tensor], path: str | os.PathLike[str]
    ) -> None:
        """Save the result of `trainer.predict` as .csv or .parquet, in the source's ids and labels.

        The columns are node, prediction and score, or for links head, tail and prediction.
        """
        file, links = self._predictions_path(path), self._data.prepared.links
        kind = links.kind if links else None
        file.write_table(
            seed_predictions(predictions, self._data.graph, self._data.predicted, kind)
        )

    def load(self) -> None:
        limits, settings = self._reading[0].limits, self._sampling
        with limits.enforced():
            self._loaded = data = load_graph(*self._reading, self.notes)
        for is_training in (True, False):  # this refuses edge types that the graph lacks
            settings.by_edge_type([own.kind for own in data.prepared.messages], is_training)
        if (links := data.prepared.links) is not None and (count := settings.num_negatives):
            pairs = data.prepared.seeds["train"].nodes
            heads = pairs.reshape(-1) if links.is_undirected else pairs[:, 0]
            check_negatives_exist(data.graph, links.kind, links.known, heads)
            batch = f"The links of a batch at num_negatives={count}"
            limits.check_batch(40 * min(self.batch_size, len(pairs)) * count, batch, "Lower it")

    def move_tables(self, device: torch.device) -> None:
        vars(self).pop("_sampler", None)  # frees the device first
        parts = self._data, self._sampling, self._reading[0].limits, self._placement, self.device
        settings = self._reading, self._sampling, self.device
        self._sampler = self._placement.shared(
            "sampler", self._data.prepared, lambda _: Sampler(*parts), settings
        )

    def num_examples(self) -> int:
        return self.num_seeds

    def example_width(self) -> int:
        return self._sampler.edges_per_example(True, self.batch_size)

    def make_batches(self, chunk: Chunk) -> Iterator[NeighborBatch]:
        seeds = self._sampler.prepared.seeds["train"]
        return self._sampler.batches(seeds, chunk.index, chunk.sizes, chunk.key, is_training=True)

    def held_out_loader(self, split: EvalSplit) -> FixedLoader[NeighborBatch] | None:
        seeds = self._sampler.prepared.seeds[split]
        return self._fixed_loader(seeds) if len(seeds) else None

    def summary_lines(self) -> list[str]:
        return overview.summary_lines(self._data.graph, self._data.prepared, self._data.targets)

    def training_identity(self) -> Identity:
        yield from overview.graph_identity(self._data.graph)
        yield from overview.seeds_identity(self._data.prepared.seeds["train"])

    def resume_identity(self) -> Identity:
        for split in ("val", "test"):
            yield from overview.seeds_identity(self._data.prepared.seeds[split])

    @property
    def _data(self) -> LoadedGraph:
        self._ensure_loaded()
        return self._loaded

    @cached_property
    def _numbering(self) -> Numbering:
        is_link = self._data.prepared.links is not None
        return overview.numbering_of_graph(self._data.graph, self.num_classes, is_link)

    def _by_type(self, values: dict[str, Any]) -> Any:
        return values if self._data.graph.is_typed else next(iter(values.values()))

    def _fixed_loader(self, seeds: SeedSet) -> FixedLoader[NeighborBatch]:
        """All splits share one key, so a node's prediction does not depend on who asks for it."""
        size, key = self.eval_batch_size or self.batch_size, ops.derive_key(self.seed, "evaluation")
        batches = partial(self._sampler.fixed_batches, seeds, size, key)
        return FixedLoader(range(-(-len(seeds) // size)), batches)

    def _deliver(self, batches: Iterable[Any]) -> Iterator[Any]:
        """Gather features on the host, or from the disk, while the step before is running."""
        on_host = self._placement.table_device.type == "cpu"
        is_ahead = on_host and (self._data.is_mapped or self.device.type != "cpu")
        try:
            with closing(made_ahead(batches) if is_ahead else (b for b in batches)) as made:
                yield from super()._deliver(made)
        finally:
            recycling.release()
