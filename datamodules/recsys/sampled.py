"""What the DataModules with negatives per pair share: the order, the draws and their limits."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import ops, options
from ..core.loader import Batch
from ..core.mining import ScoreFunction
from ..errors import DataError
from ..ops import torch_backend
from .negatives import NegativeOptions, mine
from .user_item import RecommenderDataModule


class SampledDataModule(RecommenderDataModule[Batch]):
    """Epochs in which every training pair comes with `num_negatives` items that its user lacks."""

    def __init__(
        self, constructor_locals: Mapping[str, Any], layout: ops.Layout, use_values: bool = False
    ) -> None:
        super().__init__(constructor_locals)
        given = self._arguments
        self._layout, self._use_values = layout, use_values
        self._num_negatives = options.whole_number(
            "num_negatives", given["num_negatives"], 0 if layout == "labelled" else 1
        )
        self._sampling = options.pick(NegativeOptions, given)
        if self._sampling.negatives == "hard" and self._num_negatives:
            if self.resample_every == 0:
                raise DataError(
                    "negatives='hard' needs resample_every from 1: epoch 0 is not mined."
                )
            self._scoring_signature = "score_items(user [n], items [n, m]) -> scores [n, m]"
        self.reuse_order = options.flag("reuse_order", given["reuse_order"])
        self.hparams.pop("order", None)  # as long as the epoch: data, not a setting

    @property
    def num_negatives(self) -> int:
        return self._num_negatives

    def epoch_order(self, epoch: int = 0) -> Tensor:
        """int64 [examples]: the example at each position of `epoch`, as `order=` takes it.

        Examples are numbered as `shuffle=False` gives them: by user, item and then negative.
        """
        self._ensure_on_device()
        recipe = self._recipe(options.whole_number("epoch", epoch, 0))
        return self._slots(recipe, range(self._num_examples())).clone()

    def sample_negatives(self, user: Tensor, pos: Tensor, index: Tensor, epoch: int) -> Tensor:
        """One negative item for each entry. Override it to supply your own.

        It is called once per chunk, not per batch. What you return is checked for shape and range
        and then used as it is; `is_training_pair` finds the positives among your candidates.

        Args:
            user: int64 [n], on the device, or with `storage="host"` on the CPU.
            pos: int64 [n], the observed item of the pair that the negative goes with.
            index: int64 [n], `pair number * num_negatives + k`, the same in every epoch and order.
            epoch: Changes whenever negatives should, so it follows `resample_every`.

        Returns:
            int64 [n], where `user` is. Derive it from `index` and `epoch` to stay reproducible.

        Example:
            >>> from freshbatch import BPRDataModule
            >>> class NextItem(BPRDataModule):
            ...     def sample_negatives(self, user, pos, index, epoch):
            ...         wanted = (pos + 1) % self.num_items
            ...         uniform = super().sample_negatives(user, pos, index, epoch)
            ...         return torch.where(self.is_training_pair(user, wanted), uniform, wanted)
            >>> pairs = np.array([[0, 0], [1, 2]])
            >>> dm = NextItem(pairs, num_negatives=1, split="none", shuffle=False)
            >>> next(iter(dm.train_dataloader())).neg
            tensor([1, 0])
        """
        self._ensure_on_device()
        self._check_indices("user", user, self.num_users, (user.numel(),))
        self._check_indices("index", index, len(self._trained) * self._num_negatives, user.shape)
        return self._draw(user.contiguous(), index.contiguous(), epoch)

    def is_training_pair(self, user: Tensor, item: Tensor) -> Tensor:
        """bool: whether each (user, item) is in the training split. The two broadcast."""
        self._ensure_on_device()
        table = self._evaluation.tables["train"]
        pairs = torch.broadcast_tensors(user.to(table.device), item.to(table.device))
        return torch_backend.holds(table, *pairs).to(user.device)

    def _load(self) -> None:
        super()._load()
        train = self._trained = self._splits["train"]
        self._weights = self._sampling.weights(train, self._item_ids)
        degrees = train.degrees()
        needed = self._draws_per_pair if self._sampling.distinct else min(self._num_negatives, 1)
        if self._weights is None:
            available = train.shape[1] - degrees
        else:
            drawable = self._weights > 0
            available = drawable.sum() - train.select(drawable[train.items]).degrees()
        is_full = (degrees > 0) & (available < needed)
        if is_full.any():
            self._skip(is_full, degrees, needed)
        if len(self._trained) * (self._draws_per_pair + 1) > ops.MAX_SLOTS:
            raise DataError("An epoch can hold 2**60 draws. Lower num_negatives.")
        order = self._arguments["order"]
        self._host_order = None if order is None else _as_permutation(order, self._num_examples())

    def _skip(self, is_full: NDArray[np.bool_], degrees: NDArray[np.int64], needed: int) -> None:
        users, num_items = np.flatnonzero(is_full), len(self._item_ids)
        first = users[0]
        lack = "no negative" if self._weights is None else "no negative with a weight above 0"
        if needed > 1:
            lack = f"too few for {needed:,} distinct draws"
        cause = (
            f"User {self._user_ids[first]!r} has {degrees[first]:,} of the {num_items:,} items in "
            f"training, which leaves {lack}"
        )
        fewer = "" if needed == 1 else "Lower num_negatives or set distinct=False. "
        if len(users) == np.count_nonzero(degrees):
            way_out = fewer or "The source needs items that some user lacks."
            raise DataError(f"{cause}, and so it is for every user. {way_out}".strip())
        if not self._sampling.skip_full_users:
            raise DataError(
                f"{cause} (users affected: {len(users):,}). "
                f"{fewer}To train without such users, set skip_full_users=True."
            )
        self._trained = self._trained.select(~is_full[self._trained.users])
        self.notes.append(
            f"Users left out of training for lack of negatives: {len(users):,}, with "
            f"{degrees[users].sum():,} pairs (the first is {self._user_ids[first]!r})."
        )

    def _move_to(self, device: torch.device) -> None:
        super()._move_to(device)
        trained = self._trained
        self._draw_table = self._evaluation.tables["train"]
        if trained is not self._splits["train"]:
            self._draw_table = ops.Ragged.from_sorted(trained.pairs, trained.shape).to(device)
        if self._weights is not None:
            self._draw_table = self._draw_table.weighted(self._weights)
        values = trained.values if self._use_values else None
        self._values = None if values is None else torch.from_numpy(values).to(device)
        self._order = None if self._host_order is None else self._host_order.to(device)

    def _num_examples(self) -> int:
        return len(self._trained) * ops.slots_per_pair(self._layout, self._num_negatives)

    def _examples_per_chunk(self) -> int:
        width = self._num_negatives if self._layout == "grouped" else 1
        return super()._examples_per_chunk() // width

    @property
    def _draws_per_pair(self) -> int:
        return self._num_negatives * self._sampling.candidates

    def _draws(self, epoch: int, per_pair: int) -> ops.Draws:
        return ops.Draws(self._draw_key(epoch), per_pair, self._sampling.distinct)

    def _draw(self, user: Tensor, index: Tensor, epoch: int) -> Tensor:
        per_pair = self._num_negatives
        if self._mined is not None:  # the winner is drawn again, not stored
            index, per_pair = (
                index * self._sampling.candidates + self._mined[index],
                self._draws_per_pair,
            )
        return self._backend.draw(self._draw_table, user, index, self._draws(epoch, per_pair))

    def _mine(self, epoch: int, score: ScoreFunction) -> Tensor:
        draws, budget = self._draws(epoch, self._draws_per_pair), super()._examples_per_chunk()
        return mine(
            self._backend,
            self._draw_table,
            draws,
            self._sampling.candidates,
            score,
            budget,
            self._miners,
        )

    def _mining_settings(self) -> list[Any]:
        sampling = self._sampling
        own = [
            self._num_negatives,
            sampling.candidates,
            sampling.distinct,
            sampling.skip_full_users,
        ]
        return [*super()._mining_settings(), *own]

    def _recipe(self, epoch: int) -> ops.Recipe:
        permutation = self._permutation(0 if self.reuse_order else epoch, self._num_examples())
        draws = self._draws(epoch, self._num_negatives)
        return ops.Recipe(self._layout, permutation, draws, self._order, self._values)

    def _slots(self, recipe: ops.Recipe, positions: range) -> Tensor:
        given = recipe.given_slots(positions)
        if given is not None:
            return given
        return self._backend.permute(recipe.permutation, positions, self._draw_table.device)

    def _columns(
        self, epoch: int, positions: range, sizes: list[int]
    ) -> Iterator[tuple[Tensor, ...]]:
        """Each batch's three columns, as views of one chunk."""
        recipe = self._recipe(epoch)
        is_stock = (
            getattr(self.sample_negatives, "__func__", 0) is SampledDataModule.sample_negatives
        )

        def negatives(user: Tensor, pos: Tensor, index: Tensor) -> Tensor:
            if is_stock:
                return self._draw(user, index.contiguous(), epoch)
            # Copies, so that an override which works in place cannot change the batch.
            inputs = user.clone(), pos.clone(), index.clone()
            items = self.sample_negatives(*inputs, self._draw_epoch(epoch))
            self._check_indices("result", items, self.num_items, user.shape)
            return items.clone()

        if is_stock and self._mined is None:
            columns = self._backend.sample(self._draw_table, recipe, positions)
        else:
            slots = self._slots(recipe, positions)
            columns = torch_backend.assemble(self._draw_table, recipe, slots, negatives)
        return ops.cut(columns, sizes)

    def _check_indices(self, role: str, indices: Any, limit: int, shape: tuple[int, ...]) -> None:
        """Waits for the device, but only on the path of an override, and once per chunk."""
        name, device = (
            f"The {role} of {type(self).__name__}.sample_negatives",
            self._draw_table.device,
        )
        found = (
            f"{indices.dtype} {list(indices.shape)} on {indices.device}"
            if isinstance(indices, Tensor)
            else type(indices).__name__
        )
        if found != (wanted := f"{torch.int64} {list(shape)} on {device}"):
            raise DataError(f"{name} must be a tensor, {wanted}, not {found}.")
        if len(outside := indices[(indices < 0) | (indices >= limit)]):
            raise DataError(f"{name} holds {int(outside[0])}, outside 0 to {limit - 1}.")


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
