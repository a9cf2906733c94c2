"""All that users have seen, in any split and with any value. Serving leaves it out of its lists."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pyarrow as pa
import scipy.sparse
from numpy.typing import NDArray

from .. import options
from ..core.ids import Ids, listed
from ..core.numbering import Numbering
from ..errors import DataError
from ..io.parts import SPLIT_SPELLINGS
from ..io.sources import is_paths
from .loading import UserItemOptions
from .prepare import merge_repeats
from .read import find_interactions, read_interactions
from .readers.columns import ReadOptions
from .sequences.events import Events, in_order, without_repeats
from .tables import Interactions, Log, Sequences, SplitLog

_USUAL_COLUMNS = ReadOptions(None, None, None, None, None, "auto", None, None, None)


@dataclass(frozen=True, eq=False)
class Histories:
    """Each user's items, in the ids of some data. A value that is not above 0 marks a dislike."""

    user_ids: Ids
    item_ids: Ids
    pairs: Interactions
    # Once they are `matched`: the histories of the items that the model lacks, if there are any.
    unknown: "Histories | None" = None
    # The users who stand for all, if `user_ids` has others that only `ids` has kept.
    listed_users: NDArray[np.int32] | None = None

    @classmethod
    def of_splits(cls, data: SplitLog) -> Self:
        listed_users, own_users = data.source_users, len(data.user_ids)
        if data.left_out is not None:  # cleaning may have removed users and items that a model has
            ids = data.user_ids, data.item_ids
            more = data.left_out.user_ids, data.left_out.item_ids
            data = data.keeping(
                *(own.followed_by(new)[0] for own, new in zip(ids, more, strict=True))
            )
        left_out = data.left_out_pairs(data.user_ids, data.item_ids)
        whole = Interactions.joined([*data.splits.values(), data.inputs, left_out])
        if listed_users is not None:
            removed = np.arange(own_users, len(data.user_ids), dtype=np.int32)
            listed_users = np.concatenate([listed_users, removed])
        return cls(data.user_ids, data.item_ids, whole, listed_users=listed_users)

    @classmethod
    def of_source(cls, source: Any, reading: Mapping[str, Any]) -> Self:
        """Read any source, or a mapping of users to their items, as `reading_options` says."""
        notes: list[str] = []
        events = _read(source, reading, notes)
        log = merge_repeats(events, reading["repeats"], [])
        for note in notes:
            logging.getLogger("freshbatch").warning(note)
        if log.value is not None and reading["min_value"] is not None:
            is_liked = log.value >= np.float32(reading["min_value"])
            log = replace(log, value=np.where(is_liked, log.value, np.float32(0)))
        if _lists_items_by_user(source) and len(source) > len(log.user_ids):  # some have no items
            named = np.array([*dict.fromkeys(map(str, listed("data", list(source))))], object)
            log = replace(log, user_ids=log.user_ids.followed_by(Ids(len(named), named))[0])
        sequences = _sequences_of(events, reading, len(log.user_ids))
        return cls(log.user_ids, log.item_ids, replace(log.pairs(), sequences=sequences))

    def all_users(self) -> NDArray[Any]:
        """The ids of the users of the source."""
        ids = self.user_ids.to_numpy()
        return ids if self.listed_users is None else ids[self.listed_users]

    def matched(self, model: Numbering) -> "Histories":
        """The same users, with the model's indices for their items."""
        user_ids, item_ids = model.ids["user"].standing_for(self.user_ids), model.ids["item"]
        places, pairs = item_ids.places_of(self.item_ids), self.pairs
        shape = len(user_ids), len(item_ids)
        if np.array_equal(places, np.arange(len(places))):
            return Histories(
                user_ids, item_ids, replace(pairs, shape=shape), None, self.listed_users
            )
        pairs = replace(pairs, sequences=pairs.sequences and pairs.sequences.renumbered(places))
        lacking = pairs.select(places[pairs.items] < 0)
        unknown = replace(self, pairs=lacking) if len(lacking) else None
        known, _ = pairs.renumbered(np.arange(len(user_ids)), places, shape)
        return Histories(user_ids, item_ids, known, unknown, self.listed_users)

    def unknown_items(self, users: NDArray[np.int64]) -> list[Any]:
        """The ids of the items that these users have and the model lacks."""
        if self.unknown is None:
            return []
        items = sorted(set(self.unknown.pairs.rows(users).items.tolist()))
        return [self.unknown.item_ids[item] for item in items]


def reading_options(settings: UserItemOptions) -> dict[str, Any]:
    """What a model keeps of its training data's options, to read later sources in the same way."""
    cleaning = {"repeats": settings.cleaning.repeats, "min_value": settings.cleaning.min_value}
    return options.storable(options.keywords(settings.columns) | cleaning)


def _sequences_of(log: Log, reading: Mapping[str, Any], num_users: int) -> Sequences | None:
    """The liked events in order, if the model's data had an order and this has one too."""
    if "order" not in reading or (log.time is None and not log.has_row_order):
        return None
    if log.value is not None:
        log = log.select((log.value > 0) & (log.value >= np.float32(reading["min_value"] or 0)))
    log = without_repeats(in_order(log, by_row=False), reading["order"], [])
    return Events(log.user, log.item, None, np.zeros(len(log), np.int8)).by_user(num_users)


def _read(source: Any, reading: Mapping[str, Any], notes: list[str]) -> Log:
    if _lists_items_by_user(source):
        return _read_columns(_as_table(source), _USUAL_COLUMNS, (), notes)
    trained = ReadOptions(**{f.name: reading[f.name] for f in fields(ReadOptions)})
    # No split is made, and times only order events, or decide which of a pair's rows is the last.
    trained = replace(trained, split_column=None)
    unneeded = (
        ("split",) if reading["repeats"] == "last" or "order" in reading else ("split", "time")
    )
    if not is_paths(source) and not isinstance(source, Mapping):
        # The layout of the training files says nothing about a table in memory, but names do.
        names: dict[str, Any] = {
            name: v for name, v in vars(trained).items() if "column" in name and type(v) is str
        }
        trained = replace(_USUAL_COLUMNS, **names)
    try:
        return _read_columns(source, trained, unneeded, notes)
    except DataError:
        if trained != _USUAL_COLUMNS:  # the source may have the usual names instead
            with suppress(DataError):
                return _read_columns(source, _USUAL_COLUMNS, unneeded, notes)
        raise


def _read_columns(
    source: Any, columns: ReadOptions, unneeded: tuple[str, ...], notes: list[str]
) -> Log:
    own_notes: list[str] = []
    log, _ = read_interactions(
        find_interactions(source, [], own_notes), columns, unneeded, own_notes, takes_any_id=True
    )
    notes += own_notes
    return replace(log, split=None)


def _lists_items_by_user(source: Any) -> bool:
    is_mapping = isinstance(source, Mapping) and not scipy.sparse.issparse(source)
    return is_mapping and not (source and all(key in SPLIT_SPELLINGS for key in source))


def _as_table(items_by_user: Mapping[Any, Any]) -> pa.Table:
    if {"user", "item"} <= {str(key).lower().removesuffix("_id") for key in items_by_user}:
        raise DataError("data= maps each user to their items. Give columns as pyarrow.table(data).")
    by_user = zip(listed("data", list(items_by_user)), items_by_user.values(), strict=True)
    rows = [(user, item) for user, items in by_user for item in listed("data", items)]
    columns = ([str(row[at]) for row in rows] for at in (0, 1))
    return pa.table([pa.array(column, pa.string()) for column in columns], ["user", "item"])
