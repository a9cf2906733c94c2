"""Dense padded batches of graphs, from a data set that is packed once on the device."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import ops
from ..core.base import EvalSplit
from ..core.epochs import Chunk, Epoch
from ..core.loader import FixedLoader, RankShard
from ..core.numbering import KeptIds, Numbering
from ..core.predictions import Prediction, predicted_split, predictions_table
from ..core.settings import SourceOptions
from ..core.storage import Storage
from ..core.tables import Identity, raw_bytes
from ..errors import DataError
from ..io.cache import Cache
from ..io.sharing import reused
from ..io.writer import TABLE_SUFFIXES
from ..limits import MAX_BATCH_BYTES, MAX_LINE_BYTES, Limits
from ..ops.offsets import Counts
from . import footprint, overview
from .batches import DenseGraphBatch
from .buckets import graph_buckets
from .classes import TASK, numbering_of_classes, source_keeping
from .column_padder import GraphRun
from .negatives import NonEdges
from .oversize import apply_limits
from .padder import Entry, Padder
from .read import read_graphs
from .settings import (
    Axes,
    DenseOptions,
    GraphOptions,
    Limit,
    MissingFeatures,
    NegativeCount,
    Oversize,
)
from .sizes import GraphSizes
from .splits import GraphSplit, GraphSplitOptions, split_graphs
from .targets import Targets
from .transforms import Transform, TransformOptions


class DenseGraphDataModule(GraphSizes):
    """Gives `x` [B, N, F], `node_mask` [B, N], `adj` [B, N, N] and every other attribute.

    docs/graphs.md describes every option, and `DenseGraphBatch` the batches.

    Args:
        source: A sequence or Dataset of PyG `Data`, `HeteroData` or dicts; a TU folder, zip or
            name; an OGB folder; or a folder or mapping of train, val and test. None gives
            synthetic graphs.
        transform: A function of a batch and its `Key`, or a list of them, such as `DropEdges`.
        max_nodes: Pads every batch to this size. `oversize` says what becomes of larger graphs.
        bucket: Batches graphs of similar size, in a new mix and order each epoch.
        max_batch_nodes: The most that B * N may be. It implies `bucket`.
        num_negatives: Negative edges per graph and epoch, or "edges" for one per edge.
        fold: Tests on this fold of `num_folds`, and validates on the next.

    Example:
        >>> graphs = [{"x": np.ones((n, 4)), "edge_index": [[0], [1]], "y": n % 2} for n in (2, 3)]
        >>> dm = DenseGraphDataModule(graphs, split="none", shuffle=False)
        >>> dm.setup("fit")
        >>> batch = next(iter(dm.train_dataloader()))
        >>> batch.x.shape, batch.node_mask[0].tolist(), batch.y
        (torch.Size([2, 3, 4]), [True, True, False], tensor([0, 1]))
    """

    _prediction_suffixes = TABLE_SUFFIXES

    def __init__(
        self,
        source: Any = None,
        *,
        batch_size: int = 32,
        shuffle: bool = True,
        drop_last: bool = False,
        seed: int = 0,
        device: str | torch.device | None = None,
        storage: Storage = "auto",
        max_nodes: Limit = None,
        max_edges: Limit = None,
        oversize: Oversize = "error",
        pad_multiple: int = 1,
        float_pad: float = 0.0,
        int_pad: int = 0,
        adj: bool | str = True,
        axes: Axes = None,
        follow_batch: Sequence[str] | None = None,
        exclude_keys: Sequence[str] | None = None,
        missing_features: MissingFeatures = "constant",
        use_attributes: bool = True,
        transform: Transform | Sequence[Transform] | None = None,
        bucket: bool = False,
        max_batch_nodes: int | None = None,
        num_negatives: NegativeCount = 0,
        resample_every: int = 1,
        split: GraphSplit | Mapping[str, Any] = "random",
        val_size: float = 0.1,
        test_size: float = 0.1,
        fold: int | None = None,
        num_folds: int = 10,
        split_seed: int = 0,
        ids: Any = None,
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
        self._settings = DenseOptions(
            max_nodes,
            max_edges,
            oversize,
            pad_multiple,
            float_pad,
            int_pad,
            adj,
            axes,
            follow_batch,
            exclude_keys,
            missing_features,
        )
        self._splitting = GraphSplitOptions(split, val_size, test_size, split_seed, fold, num_folds)
        self._graph_options = GraphOptions(use_attributes, bucket, max_batch_nodes, num_negatives)
        self._source_options = SourceOptions(
            source, cache, Limits(max_line_bytes, max_unpacked_bytes, max_batch_bytes)
        )
        self._kept, self._transforms = KeptIds(ids), TransformOptions(transform)
        self._save_options(
            DenseGraphDataModule,
            self._settings,
            self._splitting,
            self._graph_options,
            self._source_options,
            self._kept,
            self._transforms,
        )

    @property
    def split_indices(self) -> dict[str, NDArray[np.int64]]:
        """The source's numbers of the graphs in "train", "val" and "test"."""
        self._ensure_loaded()
        return {name: rows.copy() for name, rows in self._splits.items()}

    def padding_share(self, epoch: int = 0) -> dict[str, float]:
        """The share of padding among the training "nodes", "edges" and "adj" cells, on one rank."""
        self._ensure_loaded()
        asked, count = self._epoch_numbered(epoch), self._count_examples()
        if self._graph_options.is_bucketed:
            batches = self._bucketed_batches(asked, ranks=1, drop_last=False)
        else:
            rows = self._splits["train"][self._placement.order_on_host(asked, count, range(count))]
            batches = np.split(rows, range(self.batch_size, count, self.batch_size))
        return overview.padding_share(self._graphs.schema, self._settings, batches)

    def predict_dataloader(self) -> FixedLoader[DenseGraphBatch]:
        """A loader of the test graphs. If there are none it takes val, and then train."""
        self._ensure_on_device()
        return self._served("predict", self._fixed_loader(self._predicted_split()))

    def write_predictions(
        self, predictions: Iterable[Prediction | Tensor], path: str | os.PathLike[str]
    ) -> None:
        """Save the result of `trainer.predict` as .csv or .parquet: graph, prediction and score.

        `graph` is its number in the source, and a class is given as the source's label.
        """
        file = self._predictions_path(path)
        rows, _ = self._fixed_batches(self._predicted_split())
        table = predictions_table(predictions, {"graph": rows}, self._labels)
        file.write_table(table.sort_by("graph"))

    def _predicted_split(self) -> str:
        return predicted_split(lambda name: len(self._splits[name]) > 0)

    def load(self) -> None:
        settings, notes, cache = self._settings, self.notes, Cache(self._source_options.cache)
        with self._source_options.limits.enforced():
            source = read_graphs(
                self._source_options.source,
                self._graph_options.use_attributes,
                settings,
                cache,
                notes,
            )
        if (kept_ids := self._kept.numbering(TASK)) is not None:
            source = source_keeping(source, kept_ids)
        self._origin, self._labels, graphs = source.origin, source.labels, source.graphs
        overview.check_names(graphs.schema, settings, notes)
        self._targets = Targets.of(
            graphs, notes, max(map(len, self._labels), default=0) if kept_ids else 0
        )
        splits = split_graphs(
            len(graphs), self._targets.strata, source.split, self._splitting, notes
        )
        graphs, is_skipped, _ = apply_limits(graphs, settings, notes)
        self._splits = {name: rows[~is_skipped[rows]] for name, rows in splits.items()}
        if len(self._splits["train"]) == 0:
            raise DataError(" ".join(["No graphs are left to train on.", *notes]))
        kept = np.concatenate([*self._splits.values()])
        footprint.check_batches(
            graphs.schema, settings, kept, np.ones_like(kept), self._source_options.limits
        )
        self._graphs = reused("features", graphs, settings, lambda: graphs.with_features(settings))
        if made := [str(key) for key in self._graphs.columns if key not in graphs.columns]:
            notes.append(
                f"The graphs have no {' or '.join(made)}, so each node's one feature is "
                f"{'its in-degree' if settings.missing_features == 'degree' else 1}."
            )
        self._buckets = {
            name: graph_buckets(graphs.schema, rows, settings, self._graph_options.max_batch_nodes)
            for name, rows in self._splits.items()
            if self._graph_options.is_bucketed and len(rows)
        }
        count = self._graph_options.num_negatives
        edges = graphs.schema.axes_of("edge")
        most = [graphs.schema.counts[axis][kept].max() for axis in edges]
        pairs = int(sum(most)) if count == "edges" else max(1, len(edges)) * count
        size = min(max(self.batch_size, self.eval_batch_size or 0), len(kept))
        self._source_options.limits.check_batch(
            (1 if count == "edges" and self._buckets else size)
            * pairs
            * (2 * 8 + 1),  # two nodes and a mask
            f"The negative edges of a batch of {size:,} graphs at num_negatives={count}",
            "Lower num_negatives or batch_size",
        )
        self._non_edges = NonEdges.of_all_types(graphs, count) if count else []
        if complete := sum(table.num_complete for table in self._non_edges):
            notes.append(f"Graphs with no pair of nodes left for a negative edge: {complete:,}.")

    @cached_property
    def _numbering(self) -> Numbering:
        return numbering_of_classes(self.class_labels, bool(self._labels))

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in super().__getstate__().items() if name != "_padder"}

    @cached_property
    def _padder(self) -> Padder:
        """The padder holds a back end, which cannot be pickled, so each copy makes its own."""
        device, backend = self._placement.table_device, self._placement.backend
        return Padder(
            self._graphs, self._settings, device, backend.padding, self._source_options.limits
        )

    def move_tables(self, device: torch.device) -> None:
        vars(self).pop("_padder", None)
        self._graphs = self._placement.shared("graphs", self._graphs, lambda own: own.to(device))
        padder = self._padder  # Building it checks the options against the graphs.
        self._non_edges = [table.to(device) for table in self._non_edges]
        for key in (key for table in self._non_edges for key in table.keys):
            padder.check_unused(key)

    def num_examples(self) -> int:
        self._ensure_loaded()
        return len(self._splits["train"])

    def _shard(self) -> RankShard:
        if not self._graph_options.is_bucketed:
            shard, schema, rows = super()._shard(), self._graphs.schema, self._splits["train"]
            if self.shuffle:
                size = min(shard.batch_size, len(shard.positions))
                footprint.check_any_batch(
                    schema, self._settings, rows, size, self._source_options.limits
                )
            return shard
        rank, ranks = self._ranks()
        bounds = self._buckets["train"].training_bounds(self.batch_size, ranks, self.drop_last)
        return RankShard.of(len(bounds) - 1, 1, self.drop_last, rank, ranks)

    def make_batches(self, chunk: Chunk) -> Iterator[DenseGraphBatch]:
        epoch, positions, sizes = chunk.epoch, chunk.positions, chunk.sizes
        if self._graph_options.is_bucketed:  # The positions then count batches, not graphs.
            batches = self._bucketed_batches(epoch, self._ranks()[1], self.drop_last)
            mine = [batches[position] for position in positions]
            rows, sizes = np.concatenate(mine), [len(batch) for batch in mine]
        else:
            rows = self._splits["train"][
                self._placement.order_on_host(epoch, self._count_examples(), positions)
            ]
        self._check_batches(rows, sizes)
        key = ops.derive_key(self.seed, "transform", epoch.number)
        padded = self._batches(epoch.draw_key(), rows, sizes)
        return self._transforms.with_keys(padded, key, epoch.number, rows, sizes)

    def held_out_loader(self, split: EvalSplit) -> FixedLoader[DenseGraphBatch] | None:
        return self._fixed_loader(split) if len(self._splits[split]) else None

    def _fixed_loader(self, split: str) -> FixedLoader[DenseGraphBatch]:
        (rows, sizes), key = self._fixed_batches(split), ops.derive_key(self.seed, split)
        batches = np.split(rows, np.cumsum(sizes[:-1], dtype=np.int64))
        return FixedLoader(range(len(sizes)), partial(self._numbered_batches, key, batches))

    def _numbered_batches(
        self, key: int, batches: list[Counts], numbers: range
    ) -> Iterator[DenseGraphBatch]:
        chosen = [batches[number] for number in numbers]
        rows, sizes = np.concatenate(chosen), [len(batch) for batch in chosen]
        return self._transforms.with_keys(self._batches(key, rows, sizes), key, None, rows, sizes)

    def _first_batch(self) -> DenseGraphBatch:
        self._ensure_on_device()
        batches = self._numbered_batches(0, [self._splits["train"][:2]], range(1))
        return next(self._transforms.applied(self._placement.deliver(batches)))  # type: ignore[no-any-return]

    def _deliver(self, batches: Iterable[Any]) -> Iterator[Any]:
        return self._transforms.applied(super()._deliver(batches))

    def _fixed_batches(self, split: str) -> tuple[Counts, list[int]]:
        """The split's graphs in the order of evaluation, and each batch's size."""
        rows, size = self._splits[split], self.eval_batch_size or self.batch_size
        bounds = np.append(np.arange(0, len(rows), size), len(rows))
        if buckets := self._buckets.get(split):
            rows, bounds = buckets.evaluation_batches(size)
        self._check_batches(rows, sizes := np.diff(bounds).tolist())
        return rows, sizes

    def _check_batches(self, rows: Counts, sizes: list[int]) -> None:
        schema = self._graphs.schema
        footprint.check_batches(
            schema, self._settings, rows, np.array(sizes), self._source_options.limits
        )

    def _bucketed_batches(self, epoch: Epoch, ranks: int, drop_last: bool) -> list[Counts]:
        buckets = self._buckets["train"]
        bounds = buckets.training_bounds(self.batch_size, ranks, drop_last)
        return buckets.training_batches(partial(self._placement.order_on_host, epoch), bounds)

    def _batches(self, key: int, rows: Counts, sizes: list[int]) -> Iterator[DenseGraphBatch]:
        count, negatives = self._graph_options.num_negatives, partial(self._negatives, key)
        cells = None if count == "edges" else 2 * count * len(self._non_edges)
        return self._padder.batches(rows, sizes, self._examples_per_chunk(), negatives, cells)

    def _negatives(self, key: int, graphs: GraphRun) -> Iterator[Entry]:
        count, fill = self._graph_options.num_negatives, int(self._settings.fill(torch.int64))
        for table in self._non_edges:
            yield from table.draw(graphs, count, key, fill, self._placement.backend)

    def summary_lines(self) -> list[str]:
        counts = ", ".join(f"{len(rows):,} {name}" for name, rows in self._splits.items())
        shares = ", ".join(f"{share:.0%} of {of}" for of, share in self.padding_share().items())
        sizes = overview.sizes(self._graphs.schema, np.concatenate([*self._splits.values()]))
        return [
            f"Data: {self._origin}",
            f"{sizes}; {self._targets}: {counts}",
            f"Padding: {shares}",
        ]

    def training_identity(self) -> Identity:
        yield self._splits["train"]
        for key, column in sorted(self._graphs.columns.items(), key=lambda item: str(item[0])):
            yield str(key).encode()
            yield column.form.shapes
            if column.values.numel():
                yield raw_bytes(column.values)

    def resume_identity(self) -> Identity:
        """To resume, the held-out splits, the node counts and the class labels must match too."""
        yield from (self._splits["val"], self._splits["test"], self._graphs.schema.total("node"))
        yield from self._labels
