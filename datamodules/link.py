"""Edges with fresh negatives, for plain graphs, typed graphs and knowledge graphs."""

from collections.abc import Iterator
from functools import partial
from typing import Any, Literal

import torch
from numpy.typing import NDArray
from torch import Tensor

from freshbatch import ops, options
from freshbatch.base import BaseDataModule, EvalSplit
from freshbatch.errors import DataError
from freshbatch.link_batches import BATCH_TYPES, Corrupt, LinkBatch, LinkEvalBatch, tail_columns
from freshbatch.loader import FixedLoader
from freshbatch.sources.link_blocks import checked_sizes
from freshbatch.sources.link_columns import EdgeColumns
from freshbatch.sources.links import read_edges
from freshbatch.storage import Storage
from freshbatch.tables.holdout import HoldoutMethod
from freshbatch.tables.interactions import SPLIT_NAMES
from freshbatch.tables.link_answers import RankingFilter
from freshbatch.tables.link_epochs import TrainingEdges
from freshbatch.tables.link_splits import LinkSplitOptions, is_unseen, split_edges
from freshbatch.tables.links import HEAD, NO_INVERSE, PARTS, RELATION, TAIL, Schema, Side

LinkLayout = Literal["grouped", "flat"]

_SIDES: tuple[Side, Side] = ("head", "tail")
_EVAL_CELLS = 1 << 22  # of one default evaluation batch: 16 MB of float32 scores


class LinkDataModule(BaseDataModule[Any]):
    """Training edges, each with `num_negatives` entities of the right type that are new each epoch.

    Training gives `LinkBatch` or `FlatLinkBatch`, and evaluation `LinkEvalBatch`. docs/links.md
    describes every option.

    Args:
        source: A file of pairs or of head-relation-tail triples, an array or `ItemSet` of them, an
            `ItemSetDict` with keys like "user:like:item", a PyG graph, a data set's name, or a
            folder or mapping of train, val and test. None gives synthetic data.
        corrupt: The end of an edge that negatives replace.
        reciprocal: Also train on each edge backwards, under a relation of its own.
        exclude_known: Never draw a training edge. By default on, except for knowledge graphs.
        undirected: By default true for a file of pairs, and for pairs in memory that come in both
            directions.

    Example:
        >>> ring = torch.tensor([[0, 1], [1, 2], [2, 0]])
        >>> dm = LinkDataModule(ring, num_negatives=1, split="none", shuffle=False)
        >>> batch = next(iter(dm.train_dataloader()))
        >>> batch.head, batch.tail, batch.neg.T
        (tensor([0, 1, 2]), tensor([1, 2, 0]), tensor([[2, 0, 1]]))
    """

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
        corrupt: Corrupt = "tail",
        reciprocal: bool = False,
        layout: LinkLayout = "grouped",
        exclude_known: bool | None = None,
        skip_full_nodes: bool = False,
        resample_every: int = 1,
        undirected: bool | None = None,
        bipartite: bool | None = None,
        num_nodes: int | dict[str, int] | None = None,
        split: HoldoutMethod = "random",
        val_size: float = 0.1,
        test_size: float = 0.1,
        split_seed: int = 0,
        eval_negatives: int | None = None,
        full_ranking: bool = True,
        head_column: str | int | None = None,
        relation_column: str | int | None = None,
        tail_column: str | int | None = None,
        header: bool | None = None,
        eval_batch_size: int | None = None,
        chunk_size: int | None = None,
        backend: ops.BackendName = "auto",
    ) -> None:
        super().__init__(locals())
        given = self._arguments
        self._num_negatives = options.whole_number("num_negatives", given["num_negatives"], 0)
        self._corrupt: Corrupt = options.one_of("corrupt", corrupt, Corrupt)
        if corrupt == "both" and num_negatives == 1:
            raise DataError(
                "corrupt='both' needs a negative for each end. Raise num_negatives to 2, or set "
                "corrupt='tail' and reciprocal=True."
            )
        self._layout = options.one_of("layout", layout, LinkLayout)
        if exclude_known is not None:
            options.flag("exclude_known", given["exclude_known"])
        self._skip_full_nodes = options.flag("skip_full_nodes", given["skip_full_nodes"])
        self._full_ranking = options.flag("full_ranking", given["full_ranking"])
        self._sizes = checked_sizes(given["num_nodes"])
        self._columns = options.pick(EdgeColumns, given)
        self._split_options = options.pick(LinkSplitOptions, given)
        self.eval_batch_size = options.optional_whole_number("eval_batch_size", eval_batch_size, 1)

    @property
    def num_negatives(self) -> int:
        return self._num_negatives

    @property
    def num_entities(self) -> int:
        """Over all node types."""
        return len(self._schema.entity_ids)

    @property
    def num_relations(self) -> int:
        """With the reciprocal ones, which come last."""
        return len(self._schema.relation_ids)

    @property
    def num_features(self) -> int:
        """The width of `features`, or 0."""
        self._ensure_loaded()
        return 0 if self._features is None else self._features.shape[1]

    @property
    def num_unseen_entities(self) -> int:
        """The entities that no training edge touches."""
        self._ensure_loaded()
        return int(is_unseen(self._graph).sum())

    @property
    def entity_ids(self) -> NDArray[Any]:
        """[num_entities]: the source's id of each, within its node type. Files give strings."""
        return self._schema.entity_ids.to_numpy()

    @property
    def relation_ids(self) -> NDArray[Any]:
        """[num_relations]: the source's id of each. A reciprocal one ends in "^-1"."""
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
        """int64 `edge_index` [2, E] and `edge_type` [E] of the training edges, on the device.

        Undirected edges, and all with `reciprocal=True`, are there in both directions.
        """
        self._ensure_on_device()
        edges = torch.from_numpy(self._graph.both_ways("train").T.copy()).to(self.device)
        return edges[[HEAD, TAIL]], edges[RELATION].clone()

    def triples(self, part: str = "train") -> Tensor:
        """int64 [n, 3] on the device: a copy of one part, with each edge in one direction.

        Args:
            part: "train", "val", "test", "val_negatives" or "test_negatives".
        """
        if part not in PARTS:
            raise DataError(f"part must be one of {', '.join(PARTS)}, not {part!r}.")
        self._ensure_on_device()
        return torch.tensor(self._graph.parts[part], device=self.device)

    @property
    def _schema(self) -> Schema:
        self._ensure_loaded()
        return self._graph.schema

    def _load(self) -> None:
        log = read_edges(self._arguments["source"], self._columns, self._sizes, self.notes)
        self._origin, self._features = log.origin, log.features
        self._graph = graph = split_edges(log, self._split_options, self.notes)
        edges, width = graph.both_ways("train"), self._num_negatives
        if len(edges) * width > ops.MAX_SLOTS:
            raise DataError("An epoch can hold 2**60 negatives. Lower num_negatives.")
        if not self._full_ranking and any(
            len(graph.parts[name]) and not len(graph.parts[f"{name}_negatives"])
            for name in ("val", "test")
        ):
            raise DataError("full_ranking=False evaluates on negatives alone. Set eval_negatives.")
        exclude = self._arguments["exclude_known"]
        exclude = not graph.schema.is_knowledge_graph if exclude is None else exclude
        tails = tail_columns(self._corrupt, width)
        widths: dict[Side, int] = {"tail": tails, "head": width - tails}
        self._training = TrainingEdges.of(
            graph.schema, edges, widths, exclude, self._skip_full_nodes, self.notes
        )
        self._filters: dict[str, list[RankingFilter]] = {}

    def _move_to(self, device: torch.device) -> None:
        self._training = self._training.to(device)
        self._features = None if self._features is None else self._features.to(device)

    def _num_examples(self) -> int:
        return len(self._training)

    def _examples_per_chunk(self) -> int:
        return super()._examples_per_chunk() // max(1, self._num_negatives)

    def _make_batches(self, epoch: int, positions: range, sizes: list[int]) -> Iterator[Any]:
        order = self._permutation(epoch, len(self._training))
        edge = self._backend.permute(order, positions, self._training.triples.device)
        keys = {side: self._draw_key(epoch, f"negative {side}s") for side in _SIDES}
        columns = self._training.columns(self._backend, edge, keys)
        batches = map(BATCH_TYPES[self._corrupt], *(c.split_with_sizes(sizes) for c in columns))
        return map(LinkBatch.flatten, batches) if self._layout == "flat" else batches

    def _eval_loader(self, split: EvalSplit) -> FixedLoader[LinkEvalBatch] | None:
        graph = self._graph
        if len(asked := graph.parts[split]) == 0:
            return None
        if self._full_ranking and split not in self._filters:
            known = graph.both_ways(*SPLIT_NAMES)
            self._filters[split] = [RankingFilter.of(graph.schema, asked, known, s) for s in _SIDES]
        device = self._table_device
        filters = [one.to(device) for one in self._filters.get(split, [])]
        has_inverses = (graph.inverse != NO_INVERSE).all()
        inverse = torch.tensor(graph.inverse, device=device) if has_inverses else None
        edges = torch.tensor(asked, device=device)
        negatives = torch.tensor(graph.parts[f"{split}_negatives"], device=device)
        fitting = max(1, _EVAL_CELLS // self.num_entities) if filters else self.batch_size
        make = partial(_eval_batch, edges, negatives, filters, inverse)
        return FixedLoader(len(edges), self.eval_batch_size or fitting, make)

    def _describe(self) -> list[str]:
        graph, schema = self._graph, self._graph.schema
        counts = {name: len(triples) for name, triples in graph.parts.items()}
        nodes = f"{len(schema.entity_ids):,} {'entities' if schema.is_knowledge_graph else 'nodes'}"
        if len(schema.node_types) > 1:
            nodes += f" ({', '.join(f'{len(r):,} {k}' for k, r in schema.node_types.items())})"
        if (relations := len(schema.relation_ids)) > 1:
            note = " with the reciprocal ones" if self._split_options.reciprocal else ""
            nodes += f", {relations:,} relations{note}"
        undirected = graph.is_undirected()
        kind = "undirected " if undirected.all() else "" if undirected.any() else "directed "
        splits = ", ".join(f"{counts[name]:,} {name}" for name in SPLIT_NAMES)
        lines = [f"{nodes}, {sum(counts[n] for n in SPLIT_NAMES):,} {kind}edges: {splits}"]
        if (val := counts["val_negatives"]) + (test := counts["test_negatives"]):
            lines.append(f"Fixed negatives: {val:,} val, {test:,} test")
        return [f"Data: {self._origin}", *lines]

    def _identity(self) -> Iterator[NDArray[Any] | bytes]:
        yield self._graph.schema.entity_ids.to_bytes()
        yield self._graph.schema.relation_ids.to_bytes()
        yield self._graph.inverse
        yield self._graph.parts["train"]


def _eval_batch(
    edges: Tensor,
    negatives: Tensor,
    filters: list[RankingFilter],
    inverse: Tensor | None,
    part: slice,
) -> LinkEvalBatch:
    head, relation, tail = (column.clone() for column in edges[part].unbind(1))
    heads, tails = [one.mask(part, relation) for one in filters] or (None, None)
    start, stop = (at * len(negatives) // len(edges) for at in (part.start, part.stop))
    backwards = None if inverse is None else inverse[relation]
    return LinkEvalBatch(
        head, relation, tail, heads, tails, backwards, negatives[start:stop].clone()
    )
