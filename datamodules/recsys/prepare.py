"""Cleans a log before it is split: merges repeated pairs, and applies thresholds and the k-core."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from .. import options
from ..errors import DataError
from .tables import Log

RepeatRule = Literal["max", "sum", "last"]


@dataclass(frozen=True)
class PrepareOptions(options.Options):
    """The options for cleaning a log."""

    repeats: RepeatRule
    keep_zeros: bool
    min_value: float | None
    k_core: int | Sequence[int]

    def check(self) -> None:
        options.one_of("repeats", self.repeats, RepeatRule)
        options.flag("keep_zeros", self.keep_zeros)
        if self.min_value is not None:
            options.number("min_value", self.min_value)
        if len(self.min_degrees) != 2:
            raise DataError(f"k_core must be one number, or [users, items], not {self.k_core}.")

    @property
    def min_degrees(self) -> list[int]:
        """The fewest pairs that a user may have, and the fewest that an item may have."""
        both = self.k_core if isinstance(self.k_core, list | tuple) else [self.k_core] * 2
        return [options.whole_number("k_core", k, 0) for k in both]


def prepare(log: Log, settings: PrepareOptions, notes: list[str]) -> tuple[Log, Log | None]:
    """Return the log's distinct pairs, sorted by user and item, and those that were left out.

    Whatever is merged or left out is reported in `notes`. A left-out dislike has the value 0.
    """
    return select_pairs(merge_repeats(log, settings.repeats, notes), settings, notes)


def select_pairs(
    merged: Log, settings: PrepareOptions, notes: list[str], keeps_dislikes: bool = True
) -> tuple[Log, Log | None]:
    """Apply the thresholds and the k-core, and return the rows that stay and those that do not."""
    is_kept = np.ones(len(merged), bool)

    def keep(passes: NDArray[np.bool_], reason: str) -> None:
        if dropped := np.count_nonzero(is_kept & ~passes):
            notes.append(reason.format(dropped))
            is_kept[~passes] = False

    value = merged.value
    if value is not None and not keeps_dislikes:
        keep(value > 0, "Events of value 0 or below, left out: {:,}.")
    elif value is not None and not settings.keep_zeros:
        keep(value != 0, "Pairs of value 0, left out: {:,}. Set keep_zeros=True to keep them.")
    if settings.min_value is not None:
        if value is None:
            raise DataError(
                f"min_value needs values, but {merged.origin} has none. Set value_column."
            )
        reason = f"Pairs below min_value={settings.min_value:g}, left out: {{:,}}."
        keep(value >= np.float32(settings.min_value), reason)
    if value is not None and (dislikes := np.count_nonzero(is_kept & (value <= 0))):
        notes.append(
            f"Pairs of value 0 or below, which are never positives or targets: {dislikes:,}."
        )
    passes_threshold = is_kept.copy()
    if max(settings.min_degrees) > 1:
        in_core = is_kept.copy()
        in_core[is_kept] = _in_k_core(
            merged.user[is_kept], merged.item[is_kept], *settings.min_degrees
        )
        keep(in_core, f"Pairs outside k_core={settings.k_core}, left out: {{:,}}.")
    if not is_kept.any():
        raise DataError(" ".join([f"{merged.origin} holds no user-item pairs.", *notes]))
    if is_kept.all():
        return merged, None
    compact = merged.select(is_kept).without_unused_ids()
    users = len(merged.user_ids) - len(compact.user_ids)
    items = len(merged.item_ids) - len(compact.item_ids)
    if users or items:
        notes.append(f"Left with no pair, and so removed: {users:,} users and {items:,} items.")
    value = None if value is None else np.where(passes_threshold, value, np.float32(0))
    return compact, replace(merged, value=value, negatives=()).select(~is_kept)


def merge_repeats(log: Log, rule: RepeatRule, notes: list[str]) -> Log:
    """Sort the log, and merge the rows that have the same user and item.

    A pair that several splits have stays in the earliest. It gets the time of its first occurrence,
    except that the rule "last" keeps the last row as it is.
    """
    keys = log.pair_keys(log.user, log.item)
    if rule == "last":  # lexsort is stable, so the source's order breaks ties in time
        order = np.lexsort([keys] if log.time is None else [log.time, keys])
    else:
        order = np.argsort(keys)
    is_first = np.diff(keys[order], prepend=-1) > 0
    log = log.select(order)
    del keys, order
    if is_first.all():
        return log
    starts = np.flatnonzero(is_first)
    if log.split is not None:
        is_earliest = log.split == np.minimum.reduceat(log.split, starts)[np.cumsum(is_first) - 1]
        if not is_earliest.all():
            notes.append(
                "Held-out rows left out because an earlier split has the same pair: "
                f"{np.count_nonzero(~is_earliest):,}."
            )
            return merge_repeats(log.select(is_earliest), rule, notes)
    notes.append(f"Repeated rows merged into their pair: {len(log) - len(starts):,} ({rule}).")
    if rule == "last":
        return log.select(np.append(starts[1:], len(log)) - 1)
    value, weight = log.value, log.weight
    if rule == "sum":
        value = np.ones(len(log), np.float32) if value is None else value

    def merged(column: NDArray[np.float32] | None) -> NDArray[np.float32] | None:
        if column is not None and rule == "sum":
            return np.add.reduceat(column.astype(np.float64), starts).astype(np.float32)
        return None if column is None else np.maximum.reduceat(column, starts)

    time = None if log.time is None else np.minimum.reduceat(log.time, starts)
    return replace(log.select(starts), value=merged(value), weight=merged(weight), time=time)


def _in_k_core(
    user: NDArray[np.int32], item: NDArray[np.int32], per_user: int, per_item: int
) -> NDArray[np.bool_]:
    """Mark the rows that remain once all users and items with too few pairs are dropped.

    Dropping one can leave another with too few, which is then dropped as well.
    """
    from ..ops.peel_kernels import in_core

    if len(user) == 0:
        return np.zeros(0, bool)
    # No node has more pairs than the log, and the kernel takes no number beyond int64.
    least = (min(count, len(user) + 1) for count in (per_user, per_item))
    return in_core(user, item, *least)
