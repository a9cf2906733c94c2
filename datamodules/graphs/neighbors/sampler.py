"""Makes batches on the device: it seeds the back end, and gathers what the sampled nodes have."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from ... import ops
from ...core.storage import Placement
from ...limits import Limits
from ...ops.neighbours import ALL, Neighbourhood, Sampling, Seeds, TooManyEdges
from ..attributes import Attributes
from .batches import Degrees, NeighborBatch
from .links import turned
from .loading import LoadedGraph
from .prepare import Prepared
from .seeds import SeedSet
from .settings import SamplingOptions

_WAY_OUT = "Lower the fan-outs, of which -1 takes all of a hub's neighbours, or the batch size"
_SPARE_CHUNKS = 4


class Sampler:
    """Holds the tables of one graph on one device, and makes its batches there."""

    def __init__(
        self,
        data: LoadedGraph,
        settings: SamplingOptions,
        limits: Limits,
        placement: Placement,
        batch_device: torch.device,
    ) -> None:
        graph, device = data.graph, placement.table_device
        self.settings, self.limits, self._chunk_size = settings, limits, placement.chunk_size
        self._backend = placement.options.backend, device  # a back end itself cannot be pickled
        self.is_typed = graph.is_typed
        self._cast = [name for name, nodes in graph.nodes.items() if nodes.casts_x]
        self.node_values = {name: _moved(own.values, device) for name, own in graph.nodes.items()}
        self.edge_values = {kind: _moved(own.values, device) for kind, own in graph.edges.items()}
        seeds, messages, links = data.prepared.seeds, data.prepared.messages, data.prepared.links
        self.prepared = Prepared(
            {name: own.to(device) for name, own in seeds.items()},
            [replace(own, edges=own.edges.to(device)) for own in messages],
            links and replace(links.to(device), known=placement.moved(links.known)),
        )
        self.degrees = Degrees(None)
        if not graph.is_typed and links is None and seeds["train"].times is None:
            self.degrees = Degrees(messages[0].edges.offsets.diff().int().to(batch_device))

    def fixed_batches(
        self, examples: SeedSet, size: int, key: int, numbers: range
    ) -> Iterator[NeighborBatch]:
        """The evaluation batches `numbers` of `examples`, made a chunk at a time."""
        step = max(1, self._chunk_size // (size * self.edges_per_example(False, size)))
        for own in (numbers[first : first + step] for first in range(0, len(numbers), step)):
            sizes = [min(size, len(examples) - size * number) for number in own]
            place = torch.arange(sum(sizes), device=examples.nodes.device)
            index = (own.start + place // size * own.step) * size + place % size
            yield from self.batches(examples, index, sizes, ops.Key(key, index), False)

    def fanouts(self, is_training: bool) -> list[list[int]]:
        kinds = [own.kind for own in self.prepared.messages]
        return self.settings.by_edge_type(kinds, is_training)

    def edges_per_example(self, is_training: bool, batch_size: int) -> int:
        """The most that an example can draw. A fan-out of -1 counts as twice the mean degree."""
        tables, links = [own.edges for own in self.prepared.messages], self.prepared.links
        seeds = 1 if links is None else 2 + (self.settings.num_negatives if is_training else 1)
        frontier, total = [float(seeds)] * len(self.node_values), float(seeds)
        may_repeat = self.settings.replace or self._is_disjoint(self.prepared.seeds["train"])
        for fanouts in zip(*self.fanouts(is_training), strict=True):
            found = [0.0] * len(frontier)
            for edges, fanout in zip(tables, fanouts, strict=True):
                width: float = edges.width(fanout, self.settings.replace)
                if fanout == ALL:
                    width = min(width, 2 * len(edges) / max(1, len(edges.offsets) - 1))
                most = math.inf if may_repeat else len(edges) / batch_size
                found[edges.source_type] += min(frontier[edges.target_type] * width, most)
            frontier, total = found, total + sum(found)
        return math.ceil(min(total, ops.MAX_SLOTS))

    def batches(
        self,
        examples: SeedSet,
        index: Tensor,
        sizes: list[int],
        key: ops.Key,
        is_training: bool,
    ) -> Iterator[NeighborBatch]:
        """Sample around the `examples` at `index`, in batches of `sizes`."""
        chosen, links = examples.select(index), self.prepared.links
        if links is None:
            seeds = Seeds(chosen.nodes, sizes, chosen.types, chosen.times)
        else:
            seeds = self._link_seeds(chosen, index, sizes, key if is_training else None)
        edge_bytes = 3 * 8 + max(map(_row_bytes, self.edge_values.values()))
        sampling = Sampling(
            len(self.node_values),
            self.fanouts(is_training),
            self.settings.replace,
            self._is_disjoint(examples),
            key.child("neighbours").value,
            min(self.limits.max_batch_bytes // edge_bytes, ops.MAX_IDS // 2),
            _SPARE_CHUNKS * self._chunk_size,
        )
        backend, tables = (
            ops.get_backend(*self._backend).neighbours,
            [own.edges for own in self.prepared.messages],
        )
        numbers = ops.cut([index.clone()], sizes)
        try:
            for found, (own,) in zip(
                backend.neighbourhoods(tables, sampling, seeds), numbers, strict=True
            ):
                yield self._batch(found, examples, own, backend, edge_bytes)
        except TooManyEdges as error:
            edges = max(error.args[0], self.limits.max_batch_bytes // edge_bytes + 1)
            self.limits.check_batch(
                edges * edge_bytes, f"A batch of {error.args[0]:,} edges or more", _WAY_OUT
            )

    def _is_disjoint(self, examples: SeedSet) -> bool:
        return self.settings.disjoint or examples.times is not None

    def _link_seeds(
        self, chosen: SeedSet, index: Tensor, sizes: list[int], key: ops.Key | None
    ) -> Seeds:
        """Each link's seeds are its head, its tail and its negative tails. Training has a `key`."""
        links, pairs = self.prepared.links, chosen.nodes
        assert links is not None
        negatives = pairs[:, :0] if chosen.negatives is None else chosen.negatives[:, None]
        if key is not None:
            pairs = turned(pairs, key) if links.is_undirected else pairs
            negatives = links.known.draw_absent(pairs[:, 0], self.settings.num_negatives, key)
        nodes = torch.cat([pairs, negatives], 1)
        head, tail = (list(self.node_values).index(end) for end in links.kind[::2])
        types: Tensor | int = head
        if head != tail:
            types = torch.full_like(nodes, tail)
            types[:, 0] = head
        columns = types, chosen.times, None if key is None else links.numbers[index]
        flat: list[Any] = [
            own.view(len(nodes), -1).expand_as(nodes).reshape(-1)
            if isinstance(own, Tensor)
            else own
            for own in columns
        ]
        return Seeds(nodes.view(-1), [size * nodes.shape[1] for size in sizes], *flat)

    def _batch(
        self, found: Neighbourhood, examples: SeedSet, index: Tensor, backend: Any, edge_bytes: int
    ) -> NeighborBatch:
        nodes, edges = sum(map(len, found.nodes)), sum(map(len, found.edge_ids))
        sizes = zip(found.nodes, self.node_values.values(), strict=True)
        size = edges * edge_bytes + sum(len(own) * (8 + _row_bytes(v)) for own, v in sizes)
        self.limits.check_batch(size, f"A batch of {nodes:,} nodes and {edges:,} edges", _WAY_OUT)

        stores: dict[Any, Attributes] = {}
        for at, (kind, values) in enumerate(self.node_values.items()):
            n_id = found.nodes[at]
            store = Attributes({name: backend.gather_rows(v, n_id) for name, v in values.items()})
            if kind in self._cast:
                store["x"] = store["x"].float()
            store |= {"n_id": n_id, "num_nodes": len(n_id)}
            store["num_sampled_nodes"] = found.node_counts[at]
            store |= {} if found.owners is None else {"batch": found.owners[at]}
            stores[kind] = store
        for at, messages in enumerate(self.prepared.messages):
            e_id, values = found.edge_ids[at], self.edge_values[messages.origin]
            store = Attributes({name: backend.gather_rows(v, e_id) for name, v in values.items()})
            store |= {"edge_index": found.edge_index[at], "e_id": e_id}
            store["num_sampled_edges"] = found.edge_counts[at]
            stores[messages.kind] = store
        if self.prepared.links is None:
            self._mark_nodes(stores, examples, index)
        else:
            stores[self.prepared.links.kind] |= _labelled_links(found.places, index)
        totals = {"batch_size": len(index), "num_nodes": nodes}
        if self.is_typed:
            return NeighborBatch(index, stores | totals, self.degrees)
        node_store, edge_store = stores.values()
        return NeighborBatch(index, {**node_store, **edge_store, **totals}, self.degrees)

    def _mark_nodes(self, stores: dict[Any, Attributes], examples: SeedSet, index: Tensor) -> None:
        """Tell each node type which of its nodes are seeds, and give those the user's labels."""
        kinds = list(self.node_values)
        if isinstance(examples.types, Tensor):
            index = index[examples.types[index].argsort(stable=True)]
        counts = [stores[kind]["num_sampled_nodes"][0] for kind in kinds]
        for kind, own in zip(kinds, index.split(counts), strict=True):
            store = stores[kind]
            if len(own) and self.is_typed:
                store |= {"batch_size": len(own), "input_id": own}
            if len(own) and (labels := examples.labels) is not None:
                gap = math.nan if labels.is_floating_point() else -1
                labels = labels[own] if labels.is_floating_point() else labels[own].long()
                store["y"] = labels.new_full((store["num_nodes"], *labels.shape[1:]), gap)
                store["y"][: len(own)] = labels


def _labelled_links(places: Tensor, index: Tensor) -> dict[str, Any]:
    """The links come first, and then each one's negatives in turn."""
    ends = places.view(len(index), -1)
    heads, negatives = ends[:, :1].expand(-1, ends.shape[1] - 2), ends[:, 2:]
    pairs = torch.cat([ends[:, :2].T, torch.stack([heads, negatives]).flatten(1)], 1)
    label = (torch.arange(pairs.shape[1], device=pairs.device) < len(index)).float()
    return {"edge_label_index": pairs, "edge_label": label}


def _moved(values: dict[str, Tensor], device: torch.device) -> dict[str, Tensor]:
    return {name: ops.to_device(own, device) for name, own in values.items()}


def _row_bytes(values: dict[str, Tensor]) -> int:
    return sum(own.itemsize * own.shape[1:].numel() for own in values.values())
