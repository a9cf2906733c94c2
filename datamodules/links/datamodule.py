"""The DataModule for link prediction on plain graphs, typed graphs and knowledge graphs."""

import os
from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import ops, options
from ..core.base import BaseDataModule, EvalSplit
from ..core.edges.columns import EdgeColumns
from ..core.epochs import Chunk
from ..core.evaluation import EvalLayout
from ..core.loader import FixedLoader
from ..core.numbering import KeptIds, Numbering
from ..core.rankings import BatchWriter
from ..core.samplers import NegativeSampler, SamplerChoice
from ..core.settings import SourceOptions
from ..core.splits import SplitMethod
from ..core.storage import Storage
from ..core.tables import Identity
from ..errors import DataError
from ..io.cache import Cache, Inputs
from ..io.parts import HELD_OUT, SPLIT_NAMES
from ..io.writer import TABLE_SUFFIXES
from ..limits import MAX_BATCH_BYTES, MAX_LINE_BYTES, Limits
from .batches import BATCH_TYPES, Corrupt, LinkBatch
from .epochs import TrainingEdges
from .evaluation import LinkEvaluation
from .numbering import TASK, graph_keeping, numbering_of_graph
from .predictions import LinkPrediction, tail_lists
from .read import find_edges, read_edges
from .readers.blocks import checked_sizes
from .settings import LinkLayout, LinkNegatives, LinkOptions
from .shared import QueryRows, SharedEdges
from .splits import LinkSplitOptions, split_edges, unseen_entities
from .tables import PARTS, LinkGraph, Schema


class LinkDataModule(BaseDataModule[Any]):
    """Serves training edges, each with `num_negatives` negative entities of the right node type.

    The negatives are drawn afresh in each epoch. Training yields `LinkBatch`, or by its `layout`
    a `FlatLinkBatch`, `SharedLinkBatch` or `OneToNBatch`. Evaluation yields `LinkEvalBatch`, or
    `LinkCandidateBatch` if each edge has its own negatives. docs/links.md describes every option.

    Args:
        source: A file or table of pairs or of head-relation-tail triples, an array or `ItemSet` of
            them, an `ItemSetDict` with keys like "user:like:item", a PyG graph, a data set's name,
            a folder or mapping of train, val and test, or OGB's folder or `get_edge_split()`. None
            gives synthetic data.
        corrupt: The end of an edge that negatives replace.
        reciprocal: Also train on each edge reversed, under an inverse relation that is added.
        exclude_known: Never draw a negative that forms a training edge. This is on by default,
            except for knowledge graphs in the grouped and flat layouts.
        undirected: By default this is true for a file of pairs, and for pairs in memory that come
            in both directions.

    Example:
        >>> ring = torch.tensor([[0, 1], [1, 2], [2, 0]])
        >>> dm = LinkDataModule(ring, num_negatives=1, split="none", shuffle=False)
        >>> batch = next(iter(dm.train_dataloader()))
        >>> batch.head, batch.tail, batch.neg.T
        (tensor([0, 1, 2]), tensor([1, 2, 0]), tensor([[2, 0, 1]]))
    """

    _prediction_suffixes = TABLE_SUFFIXES

    def __init__(
        self,
        source: Any = None,
        *,
        batch_size: int = 1024,
        shuffle: bool = True,
        drop_last: bool = False,
        seed: int = 0,
        device: str | torch.device | None = None,
        storage: Storage = "auto",
        num_negatives: int = 4,
        negatives: LinkNegatives | NegativeSampler = "uniform",
        popularity_exponent: float = 0.75,
        corrupt: Corrupt = "tail",
        reciprocal: bool = False,
        layout: LinkLayout = "grouped",
        exclude_known: bool | None = None,
        skip_full_nodes: bool = False,
        resample_every: int = 1,
        undirected: bool | None = None,
        bipartite: bool | None = None,
        num_nodes: int | dict[str, int] | None = None,
        split: SplitMethod = "random",
        val_size: float = 0.1,
        test_size: float = 0.1,
        split_seed: int = 0,
        ids: Any = None,
        eval_negatives: int | None = None,
        full_ranking: bool = True,
        eval_layout: EvalLayout = "auto",
        head_column: str | int | None = None,
        relation_column: str | int | None = None,
        tail_column: str | int | None = None,
        header: bool | None = None,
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
        self._link_options = LinkOptions(
            num_negatives,
            negatives,
            corrupt,
            layout,
            exclude_known,
            skip_full_nodes,
            num_nodes,
            full_ranking,
            eval_layout,
            popularity_exponent,
        )
        self._columns = EdgeColumns(head_column, relation_column, tail_column, header, bipartite)
        self._splitting = LinkSplitOptions(
            split, val_size, test_size, split_seed, undirected, reciprocal, eval_negatives
        )
        self._source_options = SourceOptions(
            source, cache, Limits(max_line_bytes, max_unpacked_bytes, max_batch_bytes)
        )
        self._sampler_choice, self._kept = SamplerChoice(negatives), KeptIds(ids)
        self._save_options(
            LinkDataModule,
            self._link_options,
            self._columns,
            self._splitting,
            self._source_options,
            self._kept,
        )

    @property
    def num_negatives(self) -> int:
        return self._link_options.num_negatives

    @property
    def num_entities(self) -> int:
        """The number of entities, summed over all node types."""
        return len(self._schema.entity_ids)

    @property
    def num_relations(self) -> int:
        """The number of relations, including the reciprocal ones."""
        return len(self._schema.relation_ids)

    @property
    def num_features(self) -> int:
        """The width of `features`, or 0 if the graph has none."""
        self._ensure_loaded()
        return 0 if self._host_features is None else self._host_features.shape[1]

    @property
    def num_unseen_entities(self) -> int:
        """The number of entities that no training edge touches."""
        self._ensure_loaded()
        return int(unseen_entities(self._graph).sum())

    @property
    def entity_ids(self) -> NDArray[Any]:
        """[num_entities]: the source's id of each entity, which is unique within its node type.

        Ids that were read from files are strings.
        """
        return self._schema.entity_ids.to_numpy()

    @property
    def relation_ids(self) -> NDArray[Any]:
        """[num_relations]: the source's id of each relation. A reciprocal one ends in "^-1"."""
        return self._schema.relation_ids.to_numpy()

    @property
    def node_types(self) -> dict[str, range]:
        """The entity indices of each node type."""
        return dict(self._schema.node_types)

    @property
    def features(self) -> Tensor | None:
        """float32 [num_entities, num_features] on the device, from a PyG graph's `x`."""
        self._ensure_on_device()
        return None if self._features is None else self._features.to(self.device)

    def message_graph(self) -> tuple[Tensor, Tensor]:
        """Return the training edges for message passing, on the device.

        The result is int64 `edge_index` [2, E] and `edge_type` [E]. Undirected edges appear in both
        directions, and so do all edges with `reciprocal=True`.
        """
        self._ensure_on_device()
        columns = self._schema.columns(self._graph.keys_with_inverses("train"))
        head, relation, tail = (torch.from_numpy(column).to(self.device) for column in columns)
        return torch.stack([head, tail]), relation

    def triples(self, part: str = "train") -> Tensor:
        """Return a copy of one part as int64 [n, 3] on the device, with each edge in one direction.

        Args:
            part: "train", "val", "test", "val_negatives" or "test_negatives".
        """
        if part not in PARTS:
            raise DataError(f"part must be one of {', '.join(PARTS)}, not {part!r}.")
        self._ensure_on_device()
        return torch.from_numpy(self._graph.triples(part)).to(self.device)

    def predict_dataloader(self) -> FixedLoader[Any]:
        """Serve each distinct (head, relation) of the test edges, or else of val, or of train."""
        self._ensure_on_device()
        return self._served("predict", self._evaluation.prediction_loader(self.eval_batch_size))

    def write_predictions(
        self, predictions: Iterable[LinkPrediction], path: str | os.PathLike[str]
    ) -> None:
        """Save the result of `trainer.predict` as .csv or .parquet, in the source's ids.

        The columns are head_id, relation_id, rank, tail_id and score.
        """
        tail_lists(self._schema).write(predictions, self._predictions_path(path))

    def _prediction_writer(self, path: str | os.PathLike[str]) -> BatchWriter:
        return tail_lists(self._schema).writer(self._predictions_path(path))

    @property
    def _schema(self) -> Schema:
        self._ensure_loaded()
        return self._graph.schema

    def load(self) -> None:
        cache, kept = Cache(self._source_options.cache), self._kept.numbering(TASK)
        with self._source_options.limits.enforced():
            self._origin, parts, comes_split = find_edges(self._source_options.source, self.notes)
            self._graph, self._host_features, self._roles = cache.fetch(
                "edges",
                (
                    comes_split,
                    self._columns,
                    checked_sizes(self._link_options.num_nodes),
                    self._splitting,
                ),
                partial(self._read, comes_split),
                Inputs(parts, self._origin, self.notes),
            )
        if kept is not None:  # after splitting, so that the split is the same without `ids`
            self._keep_ids(kept)
            cache = Cache.off()  # the keys of later steps would not cover the new numbering
        graph, settings = self._graph, self._link_options
        if not settings.full_ranking and any(
            len(graph.parts[name]) and not graph.has_negatives(name) for name in HELD_OUT
        ):
            raise DataError("full_ranking=False evaluates on negatives alone. Set eval_negatives.")
        # The cache key leaves out the number of negatives, so that all numbers share one entry.
        tables = settings.tables_for(graph.schema)
        self._training = training = cache.fetch(
            "training-edges",
            tables,
            lambda inputs: TrainingEdges.of(graph, *tables, inputs.notes),
            Inputs(notes=self.notes),
        )
        if not training.skipped:
            self._graph = graph.sharing_training_edges(training.corrupters[0].edges)
        is_by_query = settings.layout == "one_to_n"
        self._queries = QueryRows.of(training, graph.schema) if is_by_query else None
        sizes = self.batch_size, LinkDataModule.num_examples(self), self.num_entities
        settings.check_batch(*sizes, self._source_options.limits, self.notes)

    def _keep_ids(self, kept: Numbering) -> None:
        self._graph, entities = graph_keeping(self._graph, kept)
        if (given := self._host_features) is not None:  # nodes that the source lacks get zeros
            self._host_features = np.zeros((self.num_entities, given.shape[1]), given.dtype)
            self._host_features[entities] = given

    @cached_property
    def _numbering(self) -> Numbering:
        self._ensure_loaded()
        return numbering_of_graph(self._graph, options.storable(options.keywords(self._columns)))

    def _read(
        self, comes_split: bool, inputs: Inputs
    ) -> tuple[LinkGraph, NDArray[Any] | None, list[str]]:
        log = read_edges(
            inputs, comes_split, self._columns, checked_sizes(self._link_options.num_nodes)
        )
        features = None if log.features is None else log.features.numpy(force=True)
        return split_edges(log, self._splitting, inputs.notes), features, list(log.roles)

    def move_tables(self, device: torch.device) -> None:
        placement, limits = self._placement, self._source_options.limits
        self._training = placement.shared("edges", self._training, lambda own: own.to(placement))
        self._queries = self._queries and self._queries.to(device)
        if self._link_options.layout == "shared":
            self._shared = SharedEdges.of(self._training, self._graph.schema, self._link_options)
        ranking = self._link_options.full_ranking, self._link_options.eval_layout
        self._evaluation = placement.shared(
            "held-out edges",
            self._training,  # it is the same object only if the graph is the same
            lambda _: LinkEvaluation(self._graph, *ranking, device, limits),
            (ranking, limits),
        )
        features = self._host_features
        self._features = None if features is None else torch.from_numpy(features).to(device)

    def num_examples(self) -> int:
        self._ensure_loaded()
        return len(self._queries or self._training)

    def example_width(self) -> int:
        settings = self._link_options
        if settings.has_masks:
            return settings.pool.example_width(self.batch_size)
        return settings.num_negatives

    def make_batches(self, chunk: Chunk) -> Iterator[Any]:
        if self._link_options.has_masks:
            return (self._queries or self._shared).batches(chunk)
        draws = {
            side: ops.Draws(chunk.epoch.draw_key(f"negative {side}s"), width)
            for side, width in self._link_options.widths().items()
        }
        columns = self._training.columns(chunk, draws, self._link_options.sampler)
        batches = ops.named(BATCH_TYPES[self._link_options.corrupt], chunk.split(*columns))
        return map(LinkBatch.flatten, batches) if self._link_options.layout == "flat" else batches

    def held_out_loader(self, split: EvalSplit) -> FixedLoader[Any] | None:
        is_ranked = self._link_options.full_ranking or split in self._graph.candidates
        default_size = None if is_ranked else self.batch_size
        return self._evaluation.held_out_loader(split, self.eval_batch_size or default_size)

    def summary_lines(self) -> list[str]:
        graph, schema = self._graph, self._graph.schema
        counts = {name: len(triples) for name, triples in graph.parts.items()}
        nodes = f"{len(schema.entity_ids):,} {'entities' if schema.is_knowledge_graph else 'nodes'}"
        if len(schema.node_types) > 1:
            nodes += f" ({', '.join(f'{len(r):,} {k}' for k, r in schema.node_types.items())})"
        if (relations := len(schema.relation_ids)) > 1:
            note = " with the reciprocal ones" if self._splitting.reciprocal else ""
            nodes += f", {relations:,} relations{note}"
        undirected = graph.is_undirected()
        kind = "undirected " if undirected.all() else "" if undirected.any() else "directed "
        splits = ", ".join(f"{counts[name]:,} {name}" for name in SPLIT_NAMES)
        lines = [f"{nodes}, {sum(counts[n] for n in SPLIT_NAMES):,} {kind}edges: {splits}"]
        if (val := counts["val_negatives"]) + (test := counts["test_negatives"]):
            lines.append(f"Fixed negatives: {val:,} val, {test:,} test")
        lines += [
            f"Each of the {len(edges):,} {name} edges is ranked among its fixed negatives: "
            f"{tails.shape[1]:,} tails and {heads.shape[1]:,} heads"
            for name, (edges, tails, heads) in graph.candidates.items()
        ]
        return [f"Data: {self._origin}", *lines, *self._roles]

    def training_identity(self) -> Identity:
        yield self._graph.schema.entity_ids.to_bytes()
        yield self._graph.schema.relation_ids.to_bytes()
        yield self._graph.inverse
        yield self._graph.triples("train")

    def resume_identity(self) -> Identity:
        """Yield what else must match to resume: node types, features and held-out edges."""
        graph = self._graph
        yield repr(graph.schema.node_types).encode()
        yield from (graph.schema.end_types, graph.triples("val"), graph.triples("test"))
        yield b"" if self._host_features is None else self._host_features
        yield from (table for own in graph.candidates.values() for table in own if table.size)
