"""The options of `SequenceDataModule`. docs/sequences.md describes each of them."""

from dataclasses import dataclass
from typing import Literal

from ... import options
from ...core.pools import PoolRecipe
from ...core.samplers import NegativeSampler, check_negatives
from ...errors import DataError

SequenceSplit = Literal["leave_last_out", "time", "global_time", "users", "column", "none"]
SequenceRepeats = Literal["keep", "first", "collapse"]
EvalTargets = Literal["all", "first", "last"]
Windows = Literal["latest", "all", "random"]
Objective = Literal["next", "masked"]
SequencePadding = Literal["bucketed", "fixed"]
SequenceLayout = Literal["shared", "grouped"]
SequenceNegatives = Literal["uniform", "popularity"]


@dataclass(frozen=True)
class EventOptions(options.Options):
    """Which events there are, and which of them are evaluated on."""

    split: SequenceSplit
    repeats: SequenceRepeats
    eval_targets: EvalTargets
    mask_seen: bool | None

    def check(self) -> None:
        options.one_of("split", self.split, SequenceSplit)
        options.one_of("repeats", self.repeats, SequenceRepeats)
        options.one_of("eval_targets", self.eval_targets, EvalTargets)
        options.optional_flag("mask_seen", self.mask_seen)


@dataclass(frozen=True)
class WindowOptions(options.Options):
    """What a training batch holds."""

    max_length: int
    windows: Windows
    objective: Objective
    mask_share: float
    padding: SequencePadding
    layout: SequenceLayout
    num_negatives: int
    negatives: SequenceNegatives | NegativeSampler
    popularity_exponent: float
    skip_full_users: bool

    def check(self) -> None:
        options.one_of("objective", self.objective, Objective)
        options.whole_number("max_length", self.max_length, 1 + (self.objective == "masked"))
        options.one_of("windows", self.windows, Windows)
        if options.fraction("mask_share", self.mask_share) == 0:
            raise DataError("mask_share must be above 0, or there would be nothing to predict.")
        options.one_of("padding", self.padding, SequencePadding)
        options.one_of("layout", self.layout, SequenceLayout)
        options.whole_number("num_negatives", self.num_negatives, 0)
        check_negatives(self.negatives, SequenceNegatives)
        options.number("popularity_exponent", self.popularity_exponent)
        options.flag("skip_full_users", self.skip_full_users)

    @property
    def has_pools(self) -> bool:
        return self.layout == "shared" and self.num_negatives > 0

    @property
    def per_position(self) -> int:
        """How many negatives each position has of its own."""
        return self.num_negatives if self.layout == "grouped" else 0

    @property
    def pool(self) -> PoolRecipe:
        return PoolRecipe(self.negatives, self.num_negatives)

    @property
    def shift(self) -> int:
        """How many events after its input a position's target is."""
        return int(self.objective == "next")
