"""Builds the batches on which sequence models are validated, tested and asked to recommend."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch.nn import functional

from ... import ops
from ...core.loader import FixedLoader
from ...core.splits import TEST
from ...core.storage import Placement
from ...io.parts import SPLIT_NAMES
from ...limits import EVAL_CELLS, SPARSE_EVAL_ROWS, Limits
from ...ops.offsets import Counts, offsets_of
from ...ops.row_sets import distinct_pairs
from ...ops.runs import upload
from .batches import SequenceEvalBatch
from .events import Events, are_repeats
from .loading import SequenceLog
from .settings import WindowOptions
from .stream import Stream

# A model holds many numbers for each position of a batch, and for each of its candidates.
_POSITIONS = EVAL_CELLS // 64


@dataclass(frozen=True)
class _Histories:
    """History i is the `lengths[i]` events before the event `stops[i]`, of the user `users[i]`."""

    users: Counts
    stops: Counts
    lengths: Counts


@dataclass(frozen=True)
class _Seen:
    """History i has seen the `counts[i]` distinct items from `items[starts[i]]` on."""

    items: NDArray[np.int32]
    starts: Counts
    counts: Counts


class SequenceEvaluation:
    """Makes loaders that never wait for the device, because the host knows every batch's shape."""

    def __init__(
        self, data: SequenceLog, settings: WindowOptions, placement: Placement, limits: Limits
    ) -> None:
        self._data, self._settings, self._limits = data, settings, limits
        self._backend_name, self._device = placement.options.backend, placement.table_device
        self._streams: dict[int, tuple[Events, Stream]] = {}

    def held_out_loader(self, split: str, batch_size: int | None) -> FixedLoader[Any]:
        events, stream = self._up_to(SPLIT_NAMES.index(split))
        targets, negatives = self._data.targets[split], self._data.negatives.get(split)
        lengths = events.places()[targets]
        order = np.argsort(lengths.clip(max=self._settings.max_length), kind="stable")
        stops = targets[order]
        histories = _Histories(events.user[stops].astype(np.int64), stops, lengths[order])
        ranked = events.item[stops, None]
        if negatives is not None:
            ranked = np.hstack([ranked, negatives[order]])
        is_new = ~are_repeats(events.user, events.item)
        new_before = offsets_of(is_new.astype(np.int64))
        starts = new_before[stops - histories.lengths]
        seen = _Seen(events.item[is_new], starts, new_before[stops] - starts)
        return self._loader(_Batches(self, histories, stream, ranked, seen), batch_size)

    def prediction_loader(self, batch_size: int | None, users: Counts) -> FixedLoader[Any]:
        """Serve `users` with all their events. One who has none gets a row of padding."""
        (events, stream), pairs = self._up_to(TEST), self._data.pairs
        stops, lengths = np.zeros((2, len(pairs.user_ids)), np.int64)
        owners = events.user[events.offsets[:-1]]
        stops[owners], lengths[owners] = events.offsets[1:], np.diff(events.offsets)
        histories = _Histories(users, stops[users], lengths[users])
        left_out = pairs.left_out_pairs(pairs.user_ids, pairs.item_ids)
        cells = np.stack([events.user, events.item], axis=1)
        cells = cells if left_out is None else np.concatenate([cells, left_out.pairs])
        cells = distinct_pairs(*cells.astype(np.int64).T)
        counts = np.bincount(cells[:, 0], minlength=len(stops))
        seen = _Seen(cells[:, 1], offsets_of(counts)[users], counts[users])
        return self._loader(_Batches(self, histories, stream, None, seen), batch_size)

    def _up_to(self, part: int) -> tuple[Events, Stream]:
        if part not in self._streams:
            events = self._data.events.up_to(part)
            self._streams[part] = events, Stream.of(events).to(self._device)
        return self._streams[part]

    def _loader(self, batches: "_Batches", batch_size: int | None) -> FixedLoader[Any]:
        count, width = len(batches.histories.users), batches.width(slice(None))
        cells = width + (0 if batches.ranked is None else batches.ranked.shape[1])
        size = batch_size or max(1, min(SPARSE_EVAL_ROWS, _POSITIONS // cells))
        batch = f"An evaluation batch of {min(size, count):,} histories of {width:,} events"
        self._limits.check_batch(min(size, count) * cells * 25, batch, "Lower eval_batch_size")
        return FixedLoader.of_slices(count, size, batches)


class _Batches:
    """Calling it with a slice of the histories makes their batch, from tables on the device.

    Args:
        ranked: [histories, 1 + N], each one's target and any negatives. Prediction has none.
    """

    def __init__(
        self,
        owner: SequenceEvaluation,
        histories: _Histories,
        stream: Stream,
        ranked: NDArray[np.int32] | None,
        seen: _Seen,
    ) -> None:
        self.owner, self.histories, self.stream = owner, histories, stream
        self._seen_counts = counts = seen.counts * owner._data.masks_seen
        columns = histories.users, histories.stops, histories.lengths, seen.starts, counts
        self._columns = upload(np.stack(columns), owner._device)
        self._seen_items = upload(seen.items[: None if counts.any() else 0].copy(), owner._device)
        self.ranked = None if ranked is None else upload(ranked, owner._device)

    def width(self, part: slice) -> int:
        most, is_fixed = self.owner._settings.max_length, self.owner._settings.padding == "fixed"
        return most if is_fixed else min(most, int(self.histories.lengths[part].max(initial=1)))

    def __call__(self, part: slice) -> SequenceEvalBatch:
        (user, stops, lengths), width = self._columns[:3, part].clone(), self.width(part)
        backend = ops.get_backend(self.owner._backend_name, user.device)
        items, _, mask, time = self.stream.windows(backend, stops, lengths.clamp(max=width), width)
        target = candidates = None
        if self.ranked is not None:
            ranked = self.ranked[part].long()
            target, candidates = ranked[:, 0].clone(), ranked if ranked.shape[1] > 1 else None
        return SequenceEvalBatch(user, items, mask, time, target, self._seen(part), candidates)

    def _seen(self, part: slice) -> ops.Ragged:
        (starts, counts), on_host = self._columns[3:, part], self._seen_counts[part]
        offsets, total = functional.pad(counts.cumsum(0), (1, 0)), int(on_host.sum())
        row = torch.repeat_interleave(counts, output_size=total)
        places = torch.arange(total, device=row.device) + (starts - offsets[:-1])[row]
        num_items = len(self.owner._data.pairs.item_ids)
        item = (row * num_items + self._seen_items[places]).sort().values - row * num_items
        pairs = torch.stack([row, item], dim=1).int()
        return ops.Ragged.of_device_pairs(pairs, offsets, num_items, int(on_host.max()))
