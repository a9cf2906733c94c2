"""Negative samplers: the class that users extend, and the ones that `negatives=` names."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .. import ops, options
from ..errors import DataError
from .storage import Placement

log = logging.getLogger("freshbatch")


class NegativeSampler(ABC):
    """Chooses negatives. Override `sample`, and pass an instance as a DataModule's `negatives=`.

    The DataModule moves the sampler's tensors and `Ragged` tables to where its own tables are.
    docs/extending.md says what the rows and ids are in each DataModule.

    Example:
        >>> import numpy as np
        >>> from freshbatch import BPRDataModule
        >>> class NextItem(NegativeSampler):
        ...     def sample(self, known, rows, positives, key):
        ...         wanted = (positives + 1) % known.num_ids
        ...         uniform = known.draw_absent(rows, 1, key)[:, 0]
        ...         return torch.where(known.contains(rows, wanted), uniform, wanted)
        >>> pairs = np.array([[0, 0], [1, 2]])
        >>> dm = BPRDataModule(
        ...     pairs, negatives=NextItem(), num_negatives=1, split="none", shuffle=False
        ... )
        >>> next(iter(dm.train_dataloader())).neg
        tensor([1, 0])
    """

    @abstractmethod
    def sample(self, known: ops.Ragged, rows: Tensor, positives: Tensor, key: ops.Key) -> Tensor:
        """Choose one negative for each of n entries. It is called once for a chunk of batches.

        Args:
            known: The ids that are no negatives for each row, such as each user's training items.
            rows: int64 [n], the row of `known` that each negative is for. A row comes once for
                each negative that it needs.
            positives: int64 [n], the observed id that each negative goes with.
            key: Stands for the seed, the epoch and these entries. Draws that take their randomness
                from it are the same at any batch size, on any device and after resuming.

        Returns:
            int64 [n] on the device of `rows`. The DataModule checks that the ids are in range, and
            then uses them as they are, even if `known` holds them.
        """


@dataclass(frozen=True)
class RandomSampler(NegativeSampler):
    """The "uniform" sampler, and "popularity" where `known` has weights.

    Draw k of pair p must have the number `p * per_pair + k` in the key.
    """

    per_pair: int
    distinct: bool

    def sample(self, known: ops.Ragged, rows: Tensor, positives: Tensor, key: ops.Key) -> Tensor:
        backend = ops.get_backend(known.backend, known.device)
        counters = key.examples.contiguous()
        return backend.draw(known, rows.contiguous(), counters, self.draws(key.value))

    def draws(self, key: int) -> ops.Draws:
        """The same draws, described for the kernel that shuffles and draws in one pass."""
        return ops.Draws(key, self.per_pair, self.distinct)


@dataclass(frozen=True)
class HardSampler(NegativeSampler):
    """The "hard" sampler takes, of several candidates for a negative, the one the model liked best.

    Attributes:
        winners: For each negative, the number of that candidate. It is drawn again, not stored.
    """

    candidates: RandomSampler
    num_candidates: int
    winners: Tensor

    def sample(self, known: ops.Ragged, rows: Tensor, positives: Tensor, key: ops.Key) -> Tensor:
        chosen = key.examples * self.num_candidates + self.winners[key.examples]
        return self.candidates.sample(known, rows, positives, ops.Key(key.value, chosen))


@dataclass(frozen=True)
class SamplerChoice:
    """What a DataModule was given as `negatives`. Its methods act on a user's sampler only."""

    negatives: NegativeSampler | str | None

    def move(self, placement: Placement) -> None:
        """Move the tables of the sampler, and of the samplers that it is made of."""
        if isinstance(sampler := self.negatives, NegativeSampler):
            # The weights of a sampler that is also a module may be those of the model.
            placement.move_attributes(sampler, vars(sampler).keys() - {"_parameters"})
            for part in vars(sampler).values():
                SamplerChoice(part).move(placement)

    def state_dict(self) -> dict[str, str]:
        is_sampler = isinstance(self.negatives, NegativeSampler)
        return {"sampler": type(self.negatives).__name__} if is_sampler else {}

    def warn_if_other(self, saved: Mapping[str, Any]) -> None:
        """A checkpoint cannot hold a sampler, so one that is left out would go unnoticed."""
        if "sampler" in saved and saved["sampler"] != self.state_dict().get("sampler"):
            log.warning(
                "The checkpoint was trained with the sampler %s, and this DataModule has "
                "negatives=%r. To go on with the same negatives, pass that sampler again.",
                saved["sampler"],
                self.negatives,
            )


def check_negatives(negatives: Any, names: Any) -> None:
    """`negatives` must be a sampler, or one of the `Literal` type `names`."""
    if isinstance(negatives, type) and issubclass(negatives, NegativeSampler):
        raise DataError(f"negatives takes an instance. Pass {negatives.__name__}().")
    if not isinstance(negatives, NegativeSampler):
        options.one_of("negatives", negatives, names)


def sample_checked(
    sampler: NegativeSampler, known: ops.Ragged, rows: Tensor, positives: Tensor, key: ops.Key
) -> Tensor:
    """Call a user's sampler. It gets copies, so that working in place cannot change the batch."""
    if len(rows) == 0:
        return torch.empty_like(rows)
    negatives = sampler.sample(known, rows.clone(), positives.clone(), key)
    name = f"The result of {type(sampler).__name__}.sample"
    check_indices(name, negatives, known.num_ids, rows.shape, known.device)
    return negatives.clone(memory_format=torch.contiguous_format)


def check_indices(
    name: str, indices: Any, limit: int, shape: tuple[int, ...], device: torch.device
) -> None:
    """This waits for the device, so it is only for what users supply, and once for each chunk."""
    found = (
        f"{indices.dtype} {list(indices.shape)} on {indices.device}"
        if isinstance(indices, Tensor)
        else type(indices).__name__
    )
    if found != (wanted := f"{torch.int64} {list(shape)} on {device}"):
        raise DataError(f"{name} must be a tensor, {wanted}, not {found}.")
    if len(outside := indices[(indices < 0) | (indices >= limit)]):
        raise DataError(f"{name} holds {int(outside[0])}, outside 0 to {limit - 1}.")
