"""Cuts the training events into windows, and makes the batches of an epoch from them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import repeat
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ... import ops
from ...core.buckets import Buckets
from ...core.copying import OwnState
from ...core.epochs import Chunk, Epoch
from ...core.pools import Pools
from ...core.samplers import NegativeSampler, RandomSampler, sample_checked
from ...core.storage import Placement
from ...ops.offsets import Counts, places_in_rows
from ...ops.runs import Run, upload
from .batches import SequenceBatch
from .events import Events
from .settings import WindowOptions
from .stream import Stream

_STEPS = 1 << 20  # mask_share is a multiple of one in this many


@dataclass(frozen=True)
class Examples:
    """Example i is the `lengths[i]` events before the event `stops[i]`, which are its inputs.

    Attributes:
        slack: How many events earlier its window could end too, for `windows="random"`.
    """

    users: Counts
    stops: Counts
    lengths: Counts
    slack: Counts

    @classmethod
    def of(cls, events: Events, settings: WindowOptions, is_trained: NDArray[np.bool_]) -> Self:
        """The windows of the users that `is_trained` marks, and who have two events or more."""
        users, most = events.user[events.offsets[:-1]].astype(np.int64), settings.max_length
        sizes = np.diff(events.offsets)
        chosen = np.flatnonzero((sizes > 1) & is_trained[users])
        inputs, stops = (column[chosen] - settings.shift for column in (sizes, events.offsets[1:]))
        counts = -(-inputs // most) if settings.windows == "all" else np.ones_like(inputs)
        owner = np.arange(len(chosen)).repeat(counts)
        # Windows are cut from the latest event back, so that only the earliest one is short.
        skipped = (counts[owner] - 1 - places_in_rows(counts)) * most
        lengths = (inputs[owner] - skipped).clip(max=most)
        slack = (inputs[owner] - lengths) * (settings.windows == "random")
        return cls(users[chosen][owner], stops[owner] - skipped, lengths, slack)

    def __len__(self) -> int:
        return len(self.users)


class TrainingWindows(OwnState):
    """Makes the training batches of one DataModule.

    Args:
        weights: [num_items], by which negatives are drawn, or None for uniform draws.
    """

    def __init__(
        self,
        events: Events,
        examples: Examples,
        settings: WindowOptions,
        weights: NDArray[np.float64] | None,
        placement: Placement,
    ) -> None:
        self.examples, self._events, self._placement = examples, events, placement
        self._settings, self._weights = settings, weights
        self.buckets = None
        if settings.padding == "bucketed":
            self.buckets = Buckets(np.arange(len(examples)), examples.lengths, "windows")
        self._planned: tuple[Any, list[Counts]] | None = None

    def move_tables(self, train: ops.Ragged) -> None:
        """`train` has each user's training items, and is on the tables' device already."""
        settings, weights, placement = self._settings, self._weights, self._placement
        self._stream = Stream.of(self._events).to(placement.table_device)
        self._known = placement.moved(train if weights is None else train.weighted(weights))
        if settings.has_pools:
            unused = np.zeros(train.num_ids)  # no pool takes from the batch's own positives
            self._pools = Pools.of(settings.pool, unused, weights, placement.table_device)

    def batches(self, chunk: Chunk, bounds: Counts | None) -> Iterator[SequenceBatch]:
        """With the `bounds` of buckets, the chunk's positions count batches and not examples."""
        rows, sizes, steps = self._rows_of(chunk, bounds)
        own, settings, device = self.examples, self._settings, chunk.device
        columns = np.stack([rows, own.users[rows], own.stops[rows], own.lengths[rows]])
        index, user, stops, lengths = upload(columns, device)
        if settings.windows == "random":
            key = ops.derive_key(chunk.epoch.seed, "windows", chunk.epoch.number)
            stops = stops - ops.draw_places(upload(own.slack[rows] + 1, device), index, key)
        widths = Run(np.array(sizes), device).longest(own.lengths[rows]).tolist()
        widths = [settings.max_length] * len(sizes) if self.buckets is None else widths

        pools: Iterable[tuple[Any, Any, Any]] = repeat((None, None, None))
        if settings.has_pools:
            by_example = replace(chunk, sizes=sizes)
            last = ops.take_rows(self._stream.items, stops + (settings.shift - 1))
            drawn = self._pools.draw(by_example, self._known, user, last, steps=steps)
            pools = drawn.with_masks(by_example, self._known, user)
        ends, hidden, negatives = lengths, None, None
        if settings.objective == "masked" or settings.per_position:
            ends = lengths.cumsum(0)
            owner = torch.repeat_interleave(lengths, output_size=int(own.lengths[rows].sum()))
            event = torch.arange(len(owner), device=device) + (stops - ends)[owner]
            if settings.objective == "masked":
                hidden = self._with_hidden_items(chunk.epoch, event, ends, lengths)
            if settings.per_position:
                negatives = self._negatives(chunk.epoch, event, user[owner])

        pad = chunk.backend.padding.pad_windows
        parts = zip(ops.cut((user, stops, lengths, ends), sizes), widths, pools, strict=False)
        for (users, stop, length, end), width, (neg, neg_mask, log_q) in parts:
            items, target, mask, time = self._stream.windows(
                chunk.backend, stop, length, width, settings.shift
            )
            if hidden is not None:
                items = pad(hidden, end, length, width, 0)[0]
            if negatives is not None:
                places = end[:, None] + torch.arange(-width, 0, device=device)
                neg = negatives[places.clamp_(min=0)].mul_(mask[..., None])
            yield SequenceBatch(users, items, target, mask, neg, neg_mask, log_q, time)

    def _rows_of(
        self, chunk: Chunk, bounds: Counts | None
    ) -> tuple[Counts, list[int], range | None]:
        """The chunk's examples, the size of each batch, and any numbers of the batches."""
        order = partial(self._placement.order_on_host, chunk.epoch)
        if self.buckets is None or bounds is None:
            return order(len(self.examples), chunk.positions), chunk.sizes, None
        if self._planned is None or self._planned[0] != (chunk.epoch, bounds.tobytes()):
            plan = self.buckets.training_batches(order, bounds)
            self._planned = (chunk.epoch, bounds.tobytes()), plan
        batches = [self._planned[1][position] for position in chunk.positions]
        return np.concatenate(batches), [*map(len, batches)], chunk.positions

    def _with_hidden_items(
        self, epoch: Epoch, event: Tensor, ends: Tensor, lengths: Tensor
    ) -> Tensor:
        """The items of `event`, with some hidden. A window that would have none hides its last."""
        key = ops.derive_key(epoch.seed, "hidden items", epoch.number)
        numbers = ops.draw_places(torch.full_like(event, _STEPS), event, key)
        is_hidden = numbers < round(self._settings.mask_share * _STEPS)
        before = torch.nn.functional.pad(is_hidden.cumsum(0), (1, 0))
        is_hidden[ends - 1] |= before[ends] == before[ends - lengths]
        return self._stream.items[event].masked_fill_(is_hidden, self._known.num_ids)

    def _negatives(self, epoch: Epoch, event: Tensor, user: Tensor) -> Tensor:
        """int64 [events, K]. An event has the same ones in any window and any batch."""
        count, sampler = self._settings.per_position, self._settings.negatives
        key = epoch.key((event[:, None] * count + torch.arange(count, device=user.device)).view(-1))
        target = self._stream.items[event + self._settings.shift]
        rows, positives = (c[:, None].expand(-1, count).reshape(-1) for c in (user, target))
        if isinstance(sampler, NegativeSampler):
            return sample_checked(sampler, self._known, rows, positives, key).view(-1, count)
        return RandomSampler(count, False).sample(self._known, rows, positives, key).view(-1, count)
