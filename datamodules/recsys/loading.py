"""The steps from a source to its three splits, and the options that steer them."""

import os
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from .. import options
from ..core.evaluation import EvalLayout
from ..core.settings import SourceOptions
from ..errors import DataError
from ..io.cache import Cache, Inputs
from .candidates import draw_negatives, match_negatives
from .prepare import PrepareOptions, prepare
from .read import find_interactions, read_interactions
from .readers.columns import ReadOptions
from .splits import LogSplitOptions, check_source, split_log
from .tables import SplitLog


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

    def check(self) -> None:
        self.parsed_splitting()
        split = self.splitting.split
        if self.columns.split_column is not None and split not in ("random", "column"):
            raise DataError(f"split_column and split={split!r} disagree. Leave one out.")
        self.eval_count_and_paths()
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

    def build(inputs: Inputs) -> SplitLog:
        log, roles = read_interactions(inputs.parts, columns, unneeded, inputs.notes)
        pa.default_memory_pool().release_unused()  # the text is done with, and NumPy needs the room
        log = check_source(log, splitting, inputs.notes)
        log = prepare(log, settings.cleaning, inputs.notes)
        splits = split_log(log, splitting, inputs.notes)
        negatives = match_negatives(log, splits, inputs.notes) if log.negatives else {}
        if eval_count:
            negatives = draw_negatives(log, splits, eval_count, splitting.split_seed)
        return SplitLog(log.origin, log.user_ids, log.item_ids, splits, negatives, roles)

    with settings.given.limits.enforced():
        inputs = Inputs(find_interactions(settings.given.source, eval_paths, notes), notes=notes)
        key = columns, unneeded, settings.cleaning, splitting, eval_count
        return Cache(settings.given.cache).fetch("interactions", key, build, inputs)
