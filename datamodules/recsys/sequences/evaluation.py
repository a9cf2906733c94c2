"""Builds the batches on which sequence models are validated, tested and asked to recommend."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ... import ops
from ...core.loader import FixedLoader
from ...core.splits import TEST
from ...core.storage import Placement
from ...io.parts import SPLIT_NAMES
from ...limits import EVAL_CELLS, SPARSE_EVAL_ROWS, Limits
from ...ops.offsets import Counts, offsets_of, places_in_rows
from ...ops.row_sets import distinct_pairs
from ...ops.runs import upload
from ..tables import Interactions
from .batches import SequenceEvalBatch
from .events import Events
from .loading import SequenceLog
from .settings import WindowOptions
from .stream import Stream

# A model holds many numbers for each position of a batch, and for each of its candidates.
_POSITIONS = EVAL_CELLS // 64


@dataclass(frozen=True)
class _Histories:
    """History i is the `lengths[i]` events before the event `stops[i]`, of the user `users[i]`."""

    events: Events
    users: Counts
    stops: Counts
    lengths: Counts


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
        histories = _Histories(events, events.user[stops].astype(np.int64), stops, lengths[order])
        ranked = events.item[stops, None]
        if negatives is not None:
            ranked = np.hstack([ranked, negatives[order]])
        return self._loader(_Batches(self, histories, stream, ranked, None), batch_size)

    def prediction_loader(self, batch_size: int | None, users: Counts) -> FixedLoader[Any]:
        """Serve `users` with all their events. One who has none gets a row of padding."""
        (events, stream), pairs = self._up_to(TEST), self._data.pairs
        stops, lengths = np.zeros((2, len(pairs.user_ids)), np.int64)
        owners = events.user[events.offsets[:-1]]
        stops[owners], lengths[owners] = events.offsets[1:], np.diff(events.offsets)
        histories = _Histories(events, users, stops[users], lengths[users])
        left_out = pairs.left_out_pairs(pairs.user_ids, pairs.item_ids)
        return self._loader(_Batches(self, histories, stream, None, left_out), batch_size)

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


@dataclass(frozen=True)
class _Batches:
    """Calling it with a slice of the histories makes their batch.

    Attributes:
        ranked: [histories, 1 + N], each one's target and any negatives. Prediction has none.
        left_out: In prediction, what users have seen beside their events.
    """

    owner: SequenceEvaluation
    histories: _Histories
    stream: Stream
    ranked: NDArray[np.int32] | None
    left_out: Interactions | None

    def width(self, part: slice) -> int:
        most, is_fixed = self.owner._settings.max_length, self.owner._settings.padding == "fixed"
        return most if is_fixed else min(most, int(self.histories.lengths[part].max(initial=1)))

    def __call__(self, part: slice) -> SequenceEvalBatch:
        own, device, width = self.histories, self.owner._device, self.width(part)
        columns = np.stack([own.users[part], own.stops[part], own.lengths[part].clip(max=width)])
        user, stops, lengths = upload(columns, device)
        backend = ops.get_backend(self.owner._backend_name, device)
        items, _, mask, time = self.stream.windows(backend, stops, lengths, width)
        target = candidates = None
        if self.ranked is not None:
            ranked: Tensor = upload(self.ranked[part].astype(np.int64), device)
            target, candidates = ranked[:, 0].clone(), ranked if ranked.shape[1] > 1 else None
        return SequenceEvalBatch(user, items, mask, time, target, self._seen(part), candidates)

    def _seen(self, part: slice) -> ops.Ragged:
        own, data = self.histories, self.owner._data
        lengths = own.lengths[part] * data.masks_seen
        row = np.arange(len(lengths)).repeat(lengths)
        item = own.events.item[(own.stops[part] - lengths)[row] + places_in_rows(lengths)]
        if self.left_out is not None and data.masks_seen:
            more = self.left_out.rows(own.users[part])
            row, item = np.concatenate([row, more.users]), np.concatenate([item, more.items])
        pairs = distinct_pairs(row, item.astype(np.int64))
        counts, device = np.bincount(pairs[:, 0], minlength=len(lengths)), self.owner._device
        tables = upload(pairs, device), upload(offsets_of(counts), device)
        return ops.Ragged.of_device_pairs(*tables, len(data.pairs.item_ids), int(counts.max()))
