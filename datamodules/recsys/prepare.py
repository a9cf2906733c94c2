"""Cleans a log before it is split: merges repeated pairs, and applies thresholds and the k-core."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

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


def prepare(log: Log, settings: PrepareOptions, notes: list[str]) -> Log:
    """Return the log's distinct pairs, sorted by user and item.

    Whatever is merged or left out is reported in `notes`.
    """
    log = _merge_repeats(log, settings.repeats, notes)
    merged = len(log)
    if log.value is not None and not settings.keep_zeros:
        reason = "Pairs of value 0, taken as unobserved: {:,}. Set keep_zeros=True to keep them."
        log = _keep(log, log.value != 0, reason, notes)
    if settings.min_value is not None:
        if log.value is None:
            raise DataError(f"min_value needs values, but {log.origin} has none. Set value_column.")
        reason = f"Pairs below min_value={settings.min_value:g}, left out: {{:,}}."
        log = _keep(log, log.value >= np.float32(settings.min_value), reason, notes)
    if log.value is not None and (non_positive := np.count_nonzero(log.value <= 0)):
        notes.append(
            f"Pairs of value 0 or below, which ranking, BPR and binarize take as positives: "
            f"{non_positive:,}. min_value would leave them out."
        )
    if max(settings.min_degrees) > 1:
        reason = f"Pairs outside k_core={settings.k_core}, left out: {{:,}}."
        log = _keep(log, _in_k_core(log, *settings.min_degrees), reason, notes)
    if len(log) == 0:
        raise DataError(" ".join([f"{log.origin} holds no user-item pairs.", *notes]))
    if len(log) == merged:
        return log
    compact = log.without_unused_ids()
    users = len(log.user_ids) - len(compact.user_ids)
    items = len(log.item_ids) - len(compact.item_ids)
    if users or items:
        notes.append(f"Left with no pair, and so removed: {users:,} users and {items:,} items.")
    return compact


def _keep(log: Log, is_kept: NDArray[np.bool_], reason: str, notes: list[str]) -> Log:
    """Keep the marked rows. If any are dropped, format `reason` with their count as a note."""
    if is_kept.all():
        return log
    notes.append(reason.format(np.count_nonzero(~is_kept)))
    return log.select(is_kept)


def _merge_repeats(log: Log, rule: RepeatRule, notes: list[str]) -> Log:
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
            reason = "Held-out rows left out because an earlier split has the same pair: {:,}."
            return _merge_repeats(_keep(log, is_earliest, reason, notes), rule, notes)
    notes.append(f"Repeated rows merged into their pair: {len(log) - len(starts):,} ({rule}).")
    if rule == "last":
        return log.select(np.append(starts[1:], len(log)) - 1)
    value: NDArray[Any] | None = None
    if rule == "sum":
        addends = np.ones(len(log)) if log.value is None else log.value.astype(np.float64)
        value = np.add.reduceat(addends, starts).astype(np.float32)
    elif log.value is not None:
        value = np.maximum.reduceat(log.value, starts)
    time = None if log.time is None else np.minimum.reduceat(log.time, starts)
    return replace(log.select(starts), value=value, time=time)


def _in_k_core(log: Log, per_user: int, per_item: int) -> NDArray[np.bool_]:
    """Mark the rows that remain once all users and items with too few pairs are dropped.

    Dropping one can leave another with too few, which is then dropped as well.
    """
    from ..ops.peel_kernels import in_core

    if len(log) == 0:
        return np.zeros(0, bool)
    # No node has more pairs than the log, and the kernel takes no number beyond int64.
    least = (min(count, len(log) + 1) for count in (per_user, per_item))
    return in_core(log.user, log.item, *least)
