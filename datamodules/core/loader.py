"""The loaders: which batches a rank gets, from where in the epoch, and in what chunks."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain, pairwise
from typing import Any, Generic, Protocol, Self, TypeVar

from lightning.pytorch import Trainer
from lightning_utilities import apply_to_collection

from ..errors import DataError
from ..formats import LOADER_FORMAT, check_format
from ..options import whole_number

Batch = TypeVar("Batch")
_Made = TypeVar("_Made", covariant=True)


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
    """One rank's positions of an epoch, cut into as many batches as every other rank has."""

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
        """The positions of batches `first` to `stop`, and each one's size."""
        # A shard that would run out a batch early keeps one example back for the last.
        spare = len(self.positions) - self.num_batches
        start, end = (min(batch * self.batch_size, spare + batch) for batch in (first, stop))
        if end - start == (stop - first) * self.batch_size:
            return self.positions[start:end], [self.batch_size] * (stop - first)
        bounds = [min(batch * self.batch_size, spare + batch) for batch in range(first, stop + 1)]
        return self.positions[start:end], [b - a for a, b in pairwise(bounds)]


class EpochLoader(Generic[Batch]):
    """Training batches. Each pass is the next epoch, unless `set_epoch` names one.

    Not a DataLoader, so Lightning neither rebuilds nor wraps it. It must never gain a `dataset`
    attribute, which beside `sampler` makes `overfit_batches` raise.
    """

    def __init__(self, datamodule: EpochSource[Batch], shard: RankShard) -> None:
        self._datamodule = datamodule
        self._shards = {datamodule._ranks(): shard}
        self._requested_epoch: int | None = None
        self._place: list[int] | None = None
        self._is_resuming = False

    @property
    def _shard(self) -> RankShard:
        # A loader handed to `fit` is made before the process group that it then runs in.
        if (ranks := self._datamodule._ranks()) not in self._shards:
            self._shards[ranks] = self._datamodule._shard()
        return self._shards[ranks]

    @property
    def sampler(self) -> Self:
        """Where Lightning looks for `set_epoch`."""
        return self

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass epoch number `epoch`."""
        self._requested_epoch = whole_number("epoch", epoch, 0)

    def state_dict(self) -> dict[str, int]:
        """The latest pass's epoch and the batches that it has handed out, for your own loop."""
        if self._place is None:
            return {}
        return {"format": LOADER_FORMAT, "epoch": self._place[0], "batches": self._place[1]}

    def load_state_dict(self, state_dict: dict[str, int]) -> None:
        """Make the next pass finish that epoch, unless `set_epoch` names another."""
        if state_dict:
            check_format(state_dict["format"], LOADER_FORMAT)
        self._place = [state_dict["epoch"], state_dict["batches"]] if state_dict else None
        self._is_resuming = self._place is not None

    def __len__(self) -> int:
        return self._shard.num_batches

    def __iter__(self) -> Iterator[Batch]:
        # A generator, because Lightning calls iter() spare times and before it restores its state.
        epoch, done, trainer = self._start()
        shard = self._shard
        if done >= (shard.num_batches if trainer is None else trainer.num_training_batches):
            return
        epoch = self._datamodule._begin_epoch(epoch, trainer)
        self._place = place = [epoch, done % shard.num_batches]  # Lightning cycles a short loader
        per_chunk = max(1, self._datamodule._examples_per_chunk() // shard.batch_size)
        chunks = (
            self._datamodule._make_chunk(
                epoch, *shard.cut(first, min(first + per_chunk, shard.num_batches))
            )
            for first in range(place[1], shard.num_batches, per_chunk)
        )
        for batch in self._datamodule._deliver(chain.from_iterable(chunks)):
            place[1] += 1
            yield batch

    def _start(self) -> tuple[int | None, int, Trainer | None]:
        """The epoch of the pass that begins, its batches that are done, and who asks for it."""
        epoch, self._requested_epoch = self._requested_epoch, None
        saved, self._is_resuming = self._place if self._is_resuming else None, False
        if epoch is not None and (trainer := self._driving_trainer()):
            # Only the Trainer knows what was trained on, and its set_epoch can be one too high.
            return trainer.current_epoch, trainer.fit_loop.batch_idx + 1, trainer
        if saved is None or epoch not in (None, saved[0]):
            return epoch, 0, None
        if epoch is None and saved[1] >= len(self):
            return saved[0] + 1, 0, None
        return saved[0], saved[1], None

    def _driving_trainer(self) -> Trainer | None:
        """The Trainer, if it trains on this very loader. A callback may be peeking at another."""
        trainer = self._datamodule.trainer
        if trainer is None or not trainer.training:
            return None
        loaders: list[object] = []
        apply_to_collection(trainer.train_dataloader, EpochLoader, loaders.append)
        return trainer if self in loaders else None


class FixedLoader(Generic[Batch]):
    """Evaluation batches: the same in each pass and on each rank, so any model's mean is exact.

    Args:
        batches: Starts a pass of `length` batches.
    """

    def __init__(self, length: int, batches: Callable[[], Iterable[Batch]]) -> None:
        self._length, self._batches = length, batches
        self.deliver: Callable[[Iterable[Batch]], Iterator[Batch]] = iter

    @classmethod
    def of_slices(cls, examples: int, batch_size: int, make: Callable[[slice], Batch]) -> Self:
        """Each batch is made on its own, from its slice of range(examples)."""
        starts = range(0, examples, batch_size)
        return cls(len(starts), partial(_sliced, starts, make))

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[Batch]:
        yield from self.deliver(self._batches())


def _sliced(starts: range, make: Callable[[slice], Batch]) -> Iterator[Batch]:
    return (make(slice(start, min(start + starts.step, starts.stop))) for start in starts)


class StreamLoader(Generic[Batch]):
    """Batches in the order of a source with no length, which has no positions to share or skip to.

    Args:
        batches: Starts a pass.
        datamodule: The owner, if these are training batches. Evaluation needs no such care: every
            rank reads all of it, from the start.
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
        """Changes nothing: a stream decides its own order."""
        whole_number("epoch", epoch, 0)

    def __iter__(self) -> Iterator[Batch]:
        # A generator, so that Lightning's spare calls of iter() take nothing from the stream.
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
        # One at a time: what is read ahead from a stream is lost if the pass ends early.
        for batch in self._batches():
            yield from self.deliver([batch])

    @staticmethod
    def _refuse_mid_epoch(trainer: Trainer | None) -> None:
        if trainer is None or not trainer.training or not trainer.fit_loop.restarting:
            return
        progress = trainer.fit_loop.epoch_loop.batch_progress
        done, limit = progress.current.ready, trainer.limit_train_batches
        is_over = progress.is_last_batch or (isinstance(limit, int) and done >= limit)
        if done and not is_over:
            raise DataError(
                f"The checkpoint was saved {done:,} batches into an epoch, and a stream cannot "
                "resume there. Resume from the end of an epoch, or collect the items in a tensor."
            )
