"""The epochs of BPR and observations: each training pair, with items that its user lacks."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import ops
from ..core.copying import OwnState
from ..core.epochs import Chunk, Epoch
from ..core.mining import ScoreFunction
from ..core.samplers import (
    HardSampler,
    NegativeSampler,
    RandomSampler,
    check_indices,
    sample_checked,
)
from ..core.storage import Placement
from ..errors import DataError
from ..limits import Limits
from .dislikes import Dislikes
from .held_negatives import MOST_HELD, HeldNegatives
from .negatives import NegativeOptions, OrderOptions
from .tables import SplitLog

# A DataModule's `sample_negatives`: (user, pos, index, epoch) -> item.
SampleNegatives = Callable[[Tensor, Tensor, Tensor, int], Tensor]

# Scoring a candidate gathers its embedding, so mining takes a fraction of a chunk at a time.
_MINING_SHARE = 16
_CANDIDATE_BYTES = 8 + 4  # its id and its score


class PairEpochs(OwnState):
    """Orders the training pairs and draws their negatives, for one DataModule.

    Args:
        owner: The DataModule's class name, for messages.
        binarize: Whether observed pairs are labelled 1 or 0, and not with their values.
    """

    def __init__(
        self,
        owner: str,
        layout: ops.Layout,
        negatives: NegativeOptions,
        order: OrderOptions,
        placement: Placement,
        binarize: bool = True,
    ) -> None:
        self.options, self.mining = negatives, negatives.mining()
        self._owner, self._layout, self._given_order = owner, layout, order.order
        self._placement, self._binarize = placement, binarize
        self._held: HeldNegatives | None = None

    @property
    def num_examples(self) -> int:
        return len(self._pairs) * ops.slots_per_pair(self._layout, self.options.num_negatives)

    def example_width(self, batch_size: int) -> int:
        return self.options.num_negatives if self._layout == "grouped" else 1

    def load(self, data: SplitLog, notes: list[str]) -> None:
        """Work out the items' weights, and which users have enough items left to draw from."""
        train = data.splits["train"]
        # Observations show a dislike with its label. A triple could only take it for a positive.
        train = self._pairs = train if self._layout == "labelled" else train.liked()
        if len(train) == 0:
            raise DataError(f"{data.origin} has no training pair whose value is above 0.")
        self._positives, share = train, self.options.dislike_share
        self._dislikes = Dislikes.of(data, share) if share else None
        self._weights = self.options.weights(train, data)
        degrees = train.degrees()
        if self._weights is None:
            available = train.shape[1] - degrees
        else:
            drawable = self._weights > 0
            available = drawable.sum() - train.select(drawable[train.items]).degrees()
        is_full = (degrees > 0) & (available < self.options.items_needed)
        if is_full.any():
            notes.append(self._leave_out(is_full, degrees, data))
        if len(self._pairs) * (self.options.draws_per_pair + 1) > ops.MAX_SLOTS:
            raise DataError("An epoch can hold 2**60 draws. Lower num_negatives.")
        given = self._given_order
        self._host_order = None if given is None else _as_permutation(given, self.num_examples)

    def check_sizes(self, batch_size: int, limits: Limits, notes: list[str]) -> None:
        """Refuse the counts that would make a batch, or the choices of mining, too large."""
        size, count = min(batch_size, self.num_examples), self.options.num_negatives
        batch = f"A training batch of {size:,} examples at num_negatives={count}"
        way_out = "Lower num_negatives or batch_size"
        # The third column of an observation is a float32 label.
        third = 4 if self._layout == "labelled" else 8 * self.example_width(size)
        limits.check_batch(size * (2 * 8 + third + 4 * self.has_weights), batch, way_out)
        if self.mining.signature:
            winners = len(self._pairs) * count * self._winner_type.itemsize
            candidates = _CANDIDATE_BYTES * self.options.draws_per_pair
            table = f"Mining {count:,} negatives for each of {len(self._pairs):,} pairs"
            limits.check_table(winners + candidates, table, "Lower num_negatives or num_candidates")

    @property
    def has_weights(self) -> bool:
        return self._pairs.weights is not None

    def move_tables(self, train: ops.Ragged) -> None:
        """`train` is the whole training split, which is on the tables' device already."""
        pairs, moved, self._held = self._pairs, self._placement.moved, None
        if len(self._positives) < len(train.pairs):
            train = moved(ops.Ragged.from_sorted(self._positives.pairs, pairs.shape))
        self.training_pairs = train
        if len(pairs) < len(train.pairs):
            train = ops.Ragged.from_sorted(pairs.pairs, pairs.shape)
        self._known = moved(train if self._weights is None else train.weighted(self._weights))
        values = pairs.labels(self._binarize) if self._layout == "labelled" else None
        self._values, self._pair_weights = (
            None if column is None else moved(torch.from_numpy(column))
            for column in (values, pairs.weights)
        )
        if (own := self._dislikes) is not None:
            self._dislikes = replace(own, items=moved(own.items), die=moved(own.die))
        self._order = None if self._host_order is None else moved(self._host_order)

    def order(self, epoch: Epoch, reuse_order: bool) -> Tensor:
        """int64 [examples]: the example at each position of `epoch`."""
        return self._slots(self._recipe(epoch, reuse_order), range(self.num_examples)).clone()

    def columns(
        self, chunk: Chunk, reuse_order: bool, override: SampleNegatives | None
    ) -> Iterator[tuple[Tensor, ...]]:
        """Each batch's columns, with any weights. `override` is a subclass's `sample_negatives`."""
        epoch, recipe = chunk.epoch, self._recipe(chunk.epoch, reuse_order)
        is_random = self.mining.result is None and isinstance(self.options.negatives, str)
        is_random = is_random and override is None and self._dislikes is None
        held = None if is_random and self._layout == "grouped" else self._hold(epoch)
        if is_random and held is None:  # one kernel then shuffles, gathers and draws
            columns = ops.distinct.sample(chunk.backend, self._known, recipe, chunk.positions)
            return chunk.split(*columns, *self._weight_column(recipe, chunk.positions))

        def negatives(user: Tensor, pos: Tensor, index: Tensor) -> Tensor:
            if override is None:
                return held.take(index) if held else self._sample(user, pos, epoch.key(index))
            # The override gets copies, so that working in place cannot change the batch.
            items = override(user.clone(), pos.clone(), index.clone(), epoch.drawn_in)
            self._check("result", items, self._known.num_ids, user.shape)
            return items.clone()

        slots = self._slots(recipe, chunk.positions)
        return chunk.split(
            *ops.assemble(self._known, recipe, slots, negatives),
            *self._weight_column(recipe, chunk.positions),
        )

    def sample_negatives(self, user: Tensor, pos: Tensor, index: Tensor, epoch: Epoch) -> Tensor:
        """The negatives that the options ask for, for arguments that a user supplies."""
        self._check("user", user, len(self._known), (user.numel(),))
        self._check("index", index, len(self._pairs) * self.options.num_negatives, user.shape)
        if self._held and self._held.is_for(self._draws_in_use(epoch), self.mining.result):
            own_users = self._known.pairs[index // self.options.num_negatives, 0]
            if (user == own_users).all():
                return self._held.take(index)
        return self._sample(user, pos, epoch.key(index))

    def mine(self, epoch: Epoch, score: ScoreFunction) -> Tensor:
        """For each negative, the number of its candidate that scores highest."""
        pairs, candidates = range(len(self._pairs)), self.options.candidates
        draws = self._random_sampler(candidates).draws(epoch.draw_key())
        recipe = ops.Recipe("grouped", ops.Permutation.keyed(len(pairs), None), draws)
        shape = len(pairs), self.options.num_negatives
        winners = self._known.pairs.new_zeros(shape, dtype=self._winner_type)
        backend, chunk_size = self._placement.backend, self._placement.chunk_size
        step = max(1, chunk_size // _MINING_SHARE // draws.per_pair)
        for start in self.mining.own_parts(pairs[::step]):
            part = pairs[start : start + step]
            user, _, items = ops.distinct.sample(backend, self._known, recipe, part)
            scores = score(user, items)
            found = list(scores.shape) if isinstance(scores, Tensor) else type(scores).__name__
            if found != list(items.shape):
                raise DataError(
                    f"score_items must return one score per item, {list(items.shape)}, not {found}."
                )
            winners[start : start + step] = scores.reshape(len(user), -1, candidates).argmax(2)
        return self.mining.merged(winners.view(-1))

    @property
    def _winner_type(self) -> torch.dtype:
        return torch.uint8 if self.options.candidates <= 256 else torch.int16

    def _draws_in_use(self, epoch: Epoch) -> ops.Draws:
        """The draws behind the epoch's negatives, which are all the candidates if it is mined."""
        candidates = 1 if self.mining.result is None else self.options.candidates
        return self._random_sampler(candidates).draws(epoch.draw_key())

    def _hold(self, epoch: Epoch) -> HeldNegatives | None:
        """All the epoch's negatives, if drawing them together pays and they fit."""
        draws, count = self._draws_in_use(epoch), self.options.num_negatives
        if not ops.distinct.needs_groups(draws) or len(self._pairs) * count > MOST_HELD:
            return None
        if self._held is None or not self._held.is_for(draws, self.mining.result):
            self._held = None  # which frees the old ones before the new ones are drawn
            self._held = HeldNegatives.draw(
                self._known, draws, self.mining.result, count, self._placement
            )
        return self._held

    def _random_sampler(self, candidates: int = 1) -> RandomSampler:
        return RandomSampler(self.options.num_negatives * candidates, self.options.distinct)

    def _weight_column(self, recipe: ops.Recipe, positions: range) -> list[Tensor]:
        if self._pair_weights is None:
            return []
        slots = self._slots(recipe, positions)
        per_pair = ops.slots_per_pair(self._layout, self.options.num_negatives)
        weight = self._pair_weights[slots // per_pair]
        return [weight.where(slots % per_pair == 0, 1) if self._layout == "labelled" else weight]

    def _sample(self, user: Tensor, pos: Tensor, key: ops.Key) -> Tensor:
        drawn = self._draw(user, pos, key)
        return drawn if self._dislikes is None else self._dislikes.mixed_into(drawn, user, key)

    def _draw(self, user: Tensor, pos: Tensor, key: ops.Key) -> Tensor:
        if isinstance(self.options.negatives, NegativeSampler):
            return sample_checked(self.options.negatives, self._known, user, pos, key)
        sampler: NegativeSampler = self._random_sampler()
        if self.mining.result is not None:
            count = self.options.candidates
            sampler = HardSampler(self._random_sampler(count), count, self.mining.result)
        return sampler.sample(self._known, user, pos, key)

    def _recipe(self, epoch: Epoch, reuse_order: bool) -> ops.Recipe:
        order = (replace(epoch, number=0) if reuse_order else epoch).order(self.num_examples)
        draws = self._random_sampler().draws(epoch.draw_key())
        return ops.Recipe(self._layout, order, draws, self._order, self._values)

    def _slots(self, recipe: ops.Recipe, positions: range) -> Tensor:
        return ops.distinct.slots_at(self._placement.backend, recipe, positions, self._known.device)

    def _check(self, role: str, indices: Any, limit: int, shape: tuple[int, ...]) -> None:
        name = f"The {role} of {self._owner}.sample_negatives"
        check_indices(name, indices, limit, shape, self._known.device)

    def _leave_out(
        self, is_full: NDArray[np.bool_], degrees: NDArray[np.int64], data: SplitLog
    ) -> str:
        """Drop the users that `is_full` marks, if the options allow it, and return the note."""
        users, needed = np.flatnonzero(is_full), self.options.items_needed
        first = data.user_ids[users[0]]
        lack = "no negative" if self._weights is None else "no negative with a weight above 0"
        if needed > 1:
            lack = f"too few for {needed:,} distinct draws"
        cause = (
            f"User {first!r} has {degrees[users[0]]:,} of the {len(data.item_ids):,} items in "
            f"training, which leaves {lack}"
        )
        fewer = "" if needed == 1 else "Lower num_negatives or set distinct=False. "
        if len(users) == np.count_nonzero(degrees):
            way_out = fewer or "The source needs items that some user lacks."
            raise DataError(f"{cause}, and so it is for every user. {way_out}".strip())
        if not self.options.skip_full_users:
            raise DataError(
                f"{cause} (users affected: {len(users):,}). "
                f"{fewer}To train without such users, set skip_full_users=True."
            )
        self._pairs = self._pairs.select(~is_full[self._pairs.users])
        return (
            f"Users left out of training for lack of negatives: {len(users):,}, with "
            f"{degrees[users].sum():,} pairs (the first is {first!r})."
        )


def overriding(method: SampleNegatives, original: object) -> SampleNegatives | None:
    """`method`, unless it is the function `original`, bound to its DataModule."""
    return None if getattr(method, "__func__", None) is original else method


def _as_permutation(order: Any, examples: int) -> Tensor:
    array = np.asarray(order.cpu() if isinstance(order, Tensor) else order)
    wanted = f"order must hold each whole number from 0 to {examples - 1:,} once, one per example"
    if array.shape != (examples,) or array.dtype.kind not in "iu":
        raise DataError(f"{wanted} of the epoch, but it is {array.dtype} {list(array.shape)}.")
    present = np.zeros(examples, bool)
    present[array[(array >= 0) & (array < examples)]] = True
    if not present.all():
        raise DataError(f"{wanted}, but {present.argmin()} is missing.")
    return torch.from_numpy(array.astype(np.int64))
