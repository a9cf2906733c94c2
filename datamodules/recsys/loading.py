"""The steps from a source to its three splits, and the options that steer them."""

import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from .. import options
from ..core.evaluation import EvalLayout
from ..core.numbering import KeptIds
from ..core.settings import SourceOptions
from ..errors import DataError
from ..io.cache import Cache, Inputs
from .candidates import EvalSampling, draw_negatives, match_negatives
from .features import FeatureOptions
from .prepare import PrepareOptions, prepare
from .read import find_interactions, read_interactions
from .readers.columns import ReadOptions
from .splits import LogSplitOptions, assign_parts, check_source, divide, place_left_out
from .tables import Log, SplitLog

TASK = "user-item pairs"


@dataclass(frozen=True)
class UserItemOptions(options.Options):
    """All that decides how a source becomes three splits, and how they are evaluated on."""

    given: SourceOptions
    columns: ReadOptions
    cleaning: PrepareOptions
    splitting: LogSplitOptions
    eval_negatives: Any
    mask_seen: bool
    eval_layout: EvalLayout
    eval_sampling: EvalSampling
    kept: KeptIds
    features: FeatureOptions

    def check(self) -> None:
        self.parsed_splitting()
        split = self.splitting.split
        if self.columns.split_column is not None and split not in ("random", "column"):
            raise DataError(f"split_column and split={split!r} disagree. Leave one out.")
        count, paths = self.eval_count_and_paths()
        if split == "items" and (count or paths or self.eval_layout == "sparse"):
            raise DataError(
                "split='items' ranks all the held-out items, in dense batches. Leave "
                "eval_negatives and eval_layout out."
            )
        if (
            options.one_of("eval_sampling", self.eval_sampling, EvalSampling) != "uniform"
            and not count
        ):
            raise DataError("eval_sampling says how to draw eval_negatives. Set that to a number.")
        options.flag("mask_seen", self.mask_seen)
        options.one_of("eval_layout", self.eval_layout, EvalLayout)

    def parsed_splitting(self) -> LogSplitOptions:
        return self.splitting.with_parsed_times(self.columns.day_first)

    def unneeded_roles(self) -> tuple[str, ...]:
        """The columns that the user did not name, and that no other option needs."""
        needs_time = self.splitting.needs_time or self.cleaning.repeats == "last"
        is_needed = {
            "time": needs_time or self.columns.time_column is not None,
            "split": self.splitting.split == "column" or self.columns.split_column is not None,
        }
        return tuple(role for role in is_needed if not is_needed[role])

    def eval_count_and_paths(self) -> tuple[int, list[Any] | None]:
        """How many negatives to draw, and the files to read. None takes any beside the source."""
        value = self.eval_negatives
        if value is None:
            return 0, None
        paths = list(value) if isinstance(value, list | tuple) else [value]
        if all(isinstance(path, str | os.PathLike) for path in paths):
            return 0, paths
        return options.whole_number("eval_negatives, if not a path,", value, 0), []


def load_split_log(settings: UserItemOptions, notes: list[str]) -> SplitLog:
    """Read, clean and split the source, or take the result from the cache."""
    columns, unneeded = settings.columns, settings.unneeded_roles()
    splitting = settings.parsed_splitting()
    eval_count, eval_paths = settings.eval_count_and_paths()

    kept = settings.kept.numbering(TASK)

    def build(inputs: Inputs) -> SplitLog:
        log, roles = read_interactions(inputs.parts, columns, unneeded, inputs.notes)
        pa.default_memory_pool().release_unused()  # the text is done with, and NumPy needs the room
        log = check_source(log, splitting, inputs.notes)
        log, left_out = prepare(log, settings.cleaning, inputs.notes)
        if columns.weighs_by_value:
            log = with_values_as_weights(log)
        parts = assign_parts(log, splitting, inputs.notes)
        left_out = left_out and place_left_out(left_out, log, parts, splitting)
        splits, held_out_inputs = divide(log, parts)
        negatives = match_negatives(log, splits, inputs.notes) if log.negatives else {}
        if eval_count:
            negatives = draw_negatives(
                log, splits, eval_count, splitting.split_seed, settings.eval_sampling
            )
        ids, by_item = (log.user_ids, log.item_ids), splitting.split == "items"
        return SplitLog(
            log.origin, *ids, splits, negatives, roles, held_out_inputs, left_out, by_item
        )

    with settings.given.limits.enforced():
        inputs = Inputs(find_interactions(settings.given.source, eval_paths, notes), notes=notes)
        key = columns, unneeded, settings.cleaning, splitting, eval_count, settings.eval_sampling
        data = Cache(settings.given.cache).fetch("interactions", key, build, inputs)
    # Renumbering comes last, so that the split is the same with and without `ids`.
    return data if kept is None else data.keeping(kept.ids["user"], kept.ids["item"])


def with_values_as_weights(log: Log) -> Log:
    """A dislike's value cannot say how much it counts, so its weight is 1."""
    if log.value is None:
        raise DataError(
            f"weight_column='value' needs values, but {log.origin} has none. Set value_column, or "
            "count each pair's rows with repeats='sum'."
        )
    return replace(log, weight=np.where(log.value > 0, log.value, np.float32(1)))
