"""The loaders decide which batches a rank gets, where a pass starts, and how it is chunked."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from itertools import chain, pairwise
from typing import Any, Generic, Protocol, Self, TypeVar

import torch
from lightning.pytorch import Trainer
from lightning_utilities import apply_to_collection
from torch import Tensor

from ..compat.progress import batches_begun, is_restarting
from ..errors import DataError
from ..formats import LOADER_FORMAT, check_format
from ..ops import Key
from ..options import whole_number

Batch = TypeVar("Batch")
_Made = TypeVar("_Made", covariant=True)

# Fewer examples are not worth sharing, and a matrix product of so few rows rounds differently.
_SMALLEST_SHARE = 32


class EpochSource(Protocol[_Made]):
    """What a training loader needs from its DataModule."""

    @property
    def trainer(self) -> Trainer | None: ...

    def _ranks(self) -> tuple[int, int]: ...

    def _shard(self) -> "RankShard": ...

    def _begin_epoch(self, epoch: int | None, trainer: Trainer | None = None) -> int: ...

    def _examples_per_chunk(self) -> int: ...

    def _make_chunk(self, epoch: int, positions: range, sizes: list[int]) -> Iterable[_Made]: ...

    def _deliver(self, batches: Iterable[Any]) -> Iterator[Any]: ...


@dataclass(frozen=True)
class RankShard:
    """The positions of an epoch that one rank trains on.

    Every rank has the same number of batches, because DDP would otherwise hang.
    """

    positions: range
    batch_size: int
    num_batches: int

    @classmethod
    def of(cls, examples: int, batch_size: int, drop_last: bool, rank: int, ranks: int) -> Self:
        step = batch_size * ranks
        num_batches = examples // step if drop_last else -(-examples // step)
        if num_batches == 0:
            raise DataError(
                f"drop_last leaves no batch: an epoch has {examples:,} examples and a step takes "
                f"{step:,}. Lower batch_size or set drop_last=False."
            )
        if examples // ranks < num_batches:
            raise DataError(
                f"{examples:,} examples cannot give each of {ranks} ranks {num_batches:,} batches. "
                "Set drop_last=True, raise batch_size or use fewer ranks."
            )
        return cls(range(rank, examples, ranks), batch_size, num_batches)

    def cut(self, first: int, stop: int) -> tuple[range, list[int]]:
        """Return the positions that batches `first` to `stop - 1` cover, and each batch's size."""
        # A shard that would run out a batch early keeps one example back for the last.
        spare = len(self.positions) - self.num_batches
        start, end = (min(batch * self.batch_size, spare + batch) for batch in (first, stop))
        if end - start == (stop - first) * self.batch_size:
            return self.positions[start:end], [self.batch_size] * (stop - first)
        bounds = [min(batch * self.batch_size, spare + batch) for batch in range(first, stop + 1)]
        return self.positions[start:end], [b - a for a, b in pairwise(bounds)]


class EpochLoader(Generic[Batch]):
    """Hands out training batches. Each pass is the next epoch, unless `set_epoch` names one.

    This is not a DataLoader, so Lightning neither rebuilds nor wraps it. It must never gain a
    `dataset` attribute: `overfit_batches` raises on a loader with both that and `sampler`.
    """

    def __init__(self, datamodule: EpochSource[Batch], shard: RankShard) -> None:
        self._datamodule = datamodule
        self._shards = {datamodule._ranks(): shard}
        self._requested_epoch: int | None = None
        self._position: list[int] | None = None  # the epoch, and the batches handed out
        self._is_resuming = False

    @property
    def _shard(self) -> RankShard:
        # A loader handed to `fit` is made before the process group that it then runs in.
        if (ranks := self._datamodule._ranks()) not in self._shards:
            self._shards[ranks] = self._datamodule._shard()
        return self._shards[ranks]

    @property
    def sampler(self) -> Self:
        """Lightning looks for `set_epoch` on this attribute."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass epoch number `epoch`."""
        self._requested_epoch = whole_number("epoch", epoch, 0)

    def state_dict(self) -> dict[str, int]:
        """The latest pass's epoch and how many batches it has handed out, to resume your loop."""
        if self._position is None:
            return {}
        epoch, batches = self._position
        return {"format": LOADER_FORMAT, "epoch": epoch, "batches": batches}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        """Make the next pass finish that epoch, unless `set_epoch` names another."""
        if state_dict:
            check_format(state_dict["format"], LOADER_FORMAT)
        self._position = [state_dict["epoch"], state_dict["batches"]] if state_dict else None
        self._is_resuming = self._position is not None

    def __len__(self) -> int:
        return self._shard.num_batches

    def __iter__(self) -> Iterator[Batch]:
        # This is a generator, so nothing runs until the first batch is asked for. Lightning creates
        # iterators that it never consumes, and creates one before it restores its state.
        epoch, done, trainer = self._start()
        shard = self._shard
        if done >= (shard.num_batches if trainer is None else trainer.num_training_batches):
            return
        epoch = self._datamodule._begin_epoch(epoch, trainer)
        # `done` can exceed the length, as Lightning cycles the shorter of several loaders.
        self._position = position = [epoch, done % shard.num_batches]
        per_chunk = max(1, self._datamodule._examples_per_chunk() // shard.batch_size)
        chunks = (
            self._datamodule._make_chunk(
                epoch, *shard.cut(first, min(first + per_chunk, shard.num_batches))
            )
            for first in range(position[1], shard.num_batches, per_chunk)
        )
        for batch in self._datamodule._deliver(chain.from_iterable(chunks)):
            position[1] += 1
            yield batch

    def _start(self) -> tuple[int | None, int, Trainer | None]:
        """Return the new pass's epoch, the batches to skip, and the Trainer if it is asking."""
        epoch, self._requested_epoch = self._requested_epoch, None
        saved, self._is_resuming = self._position if self._is_resuming else None, False
        if epoch is not None and (trainer := self._driving_trainer()):
            # Only the Trainer knows what was trained on, and its set_epoch can be one too high.
            epoch, done = trainer.current_epoch, batches_begun(trainer)
            if done is None:  # our own count is one too high if an exception struck in a step
                done = saved[1] if saved is not None and saved[0] == epoch else 0
            return epoch, done, trainer
        if saved is None or epoch not in (None, saved[0]):
            return epoch, 0, None
        if epoch is None and saved[1] >= len(self):
            return saved[0] + 1, 0, None
        return saved[0], saved[1], None

    def _driving_trainer(self) -> Trainer | None:
        """The Trainer, if it trains on this loader. A callback may iterate over another one."""
        trainer = self._datamodule.trainer
        if trainer is None or not trainer.training:
            return None
        loaders: list[object] = []
        apply_to_collection(trainer.train_dataloader, EpochLoader, loaders.append)
        return trainer if self in loaders else None


class FixedLoader(Generic[Batch]):
    """Hands out evaluation batches.

    They are the same in each pass and on each rank, so any model's mean over them is exact.

    Args:
        numbers: The numbers of the batches.
        batches: A function that starts a pass over the batches whose numbers it is given.

    Attributes:
        sparse: If it is set, it makes a loader of the same examples as sparse batches.
    """

    def __init__(self, numbers: range, batches: Callable[[range], Iterable[Batch]]) -> None:
        self._numbers, self._batches = numbers, batches
        self._sliced: tuple[int, Callable[[slice], Batch]] | None = None
        self.deliver: Callable[[Iterable[Batch]], Iterator[Batch]] = iter
        self.sparse: Callable[[], FixedLoader[Any]] | None = None

    @classmethod
    def of_slices(cls, examples: int, batch_size: int, make: Callable[[slice], Batch]) -> Self:
        """A loader that calls `make` for each batch, with its slice of `range(examples)`."""
        count = -(-examples // batch_size)
        loader = cls(range(count), partial(_sliced, make, examples, Fraction(batch_size)))
        loader._sliced = examples, make
        return loader

    @classmethod
    def of_keyed(
        cls,
        examples: int,
        batch_size: int,
        make: Callable[[Tensor, Key], Batch],
        key: int,
        device: torch.device,
    ) -> Self:
        """A loader that calls `make` with the index of each batch's examples, and their key."""
        return cls.of_slices(examples, batch_size, partial(_keyed, make, key, device))

    def share(self, rank: int, ranks: int) -> Self | None:
        """Every `ranks`-th batch from number `rank` on, or None if a rank would get none.

        Whole batches give a model exactly one process's inputs. Only if there are too few of them
        are the examples cut anew.
        """
        numbers, batches = self._numbers, self._batches
        if len(numbers) < ranks:
            if self._sliced is None or self._sliced[0] < _SMALLEST_SHARE * ranks:
                return None
            examples, make = self._sliced
            numbers, batches = (
                range(ranks),
                partial(_sliced, make, examples, Fraction(examples, ranks)),
            )
        share = type(self)(numbers[rank::ranks], batches)
        share.deliver = self.deliver
        return share

    @property
    def shortest_share(self) -> int:
        """If this loader is a share: the number of batches that every rank has, at least."""
        return self._numbers.stop // self._numbers.step

    def __len__(self) -> int:
        return len(self._numbers)

    def __iter__(self) -> Iterator[Batch]:
        yield from self.deliver(self._batches(self._numbers))


def _keyed(
    make: Callable[[Tensor, Key], Batch], key: int, device: torch.device, part: slice
) -> Batch:
    index = torch.arange(part.start, part.stop, device=device)
    return make(index, Key(key, index.clone()))


def _sliced(
    make: Callable[[slice], Batch], examples: int, size: Fraction, numbers: range
) -> Iterator[Batch]:
    return (make(slice(int(n * size), min(int((n + 1) * size), examples))) for n in numbers)


class StreamLoader(Generic[Batch]):
    """Hands out batches in the order of a source that has no length.

    Such a source has no positions, so it can neither be divided among ranks nor resume mid-epoch.

    Args:
        batches: A function that starts a pass.
        datamodule: The owner, if these are training batches. Those two limits do not matter in
            evaluation, where every rank reads the whole stream from its start.
    """

    def __init__(
        self,
        batches: Callable[[], Iterator[Batch]],
        datamodule: EpochSource[Batch] | None = None,
    ) -> None:
        if datamodule is not None and (ranks := datamodule._ranks()[1]) > 1:
            raise DataError(
                f"A stream has no length, so it cannot be sharded among {ranks} ranks. Train on "
                "one device, or collect its items in a tensor."
            )
        self._batches = batches
        self._datamodule = datamodule
        self.deliver: Callable[[Iterable[Batch]], Iterator[Batch]] = iter

    def set_epoch(self, epoch: int) -> None:
        """Do nothing, because a stream decides its own order."""
        whole_number("epoch", epoch, 0)

    def __iter__(self) -> Iterator[Batch]:
        # This is a generator, so the iterators that Lightning never consumes take no items.
        if self._datamodule is None:
            yield from self._delivered()
            return
        self._refuse_mid_epoch(self._datamodule.trainer)
        self._datamodule._begin_epoch(None)
        is_empty = True
        for batch in self._delivered():
            is_empty = False
            yield batch
        if is_empty:
            raise DataError(
                "The stream gave no batch: it is empty, or with drop_last shorter than batch_size."
            )

    def _delivered(self) -> Iterator[Batch]:
        # Deliver one batch at a time: what is read ahead would be lost if the pass ended early.
        for batch in self._batches():
            yield from self.deliver([batch])

    @staticmethod
    def _refuse_mid_epoch(trainer: Trainer | None) -> None:
        if trainer is None or not trainer.training or not is_restarting(trainer):
            return
        done, limit = batches_begun(trainer) or 0, trainer.limit_train_batches
        is_over = trainer.is_last_batch or (isinstance(limit, int) and done >= limit)
        if done and not is_over:
            raise DataError(
                f"The checkpoint was saved {done:,} batches into an epoch, and a stream cannot "
                "resume there. Resume from the end of an epoch, or collect the items in a tensor."
            )
