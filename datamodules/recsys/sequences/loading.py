"""The steps from a source to its events, their splits and the targets of evaluation."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from ...core.splits import TRAIN, Parts, PerUserSplitter, RandomSplitter
from ...errors import DataError
from ...io.cache import Cache, Inputs
from ...io.parts import HELD_OUT, SPLIT_NAMES
from ...ops.offsets import Counts
from ..candidates import draw_negatives, match_negatives
from ..loading import TASK, UserItemOptions
from ..prepare import merge_repeats, select_pairs
from ..read import ROW_ORDER, find_interactions, read_interactions
from ..splits import LogSplitOptions, check_source, divide
from ..tables import Interactions, Log, SplitLog
from .events import Events, are_repeats, in_order, without_repeats
from .settings import EventOptions
from .synthetic import synthetic_sessions

# If fewer of the training events than this are repeats, they are accidents and not a habit.
_RARE_REPEATS = 0.01


@dataclass(frozen=True)
class SequenceLog:
    """A source in order, after it has been cleaned and split.

    Attributes:
        pairs: The distinct pairs, each in the earliest split that has it.
        targets: For "val" and "test", the places of the targets among the events up to that split.
        negatives: int32 [targets, N] for each split that uses sampled evaluation.
    """

    pairs: SplitLog
    events: Events
    targets: dict[str, Counts]
    negatives: dict[str, NDArray[np.int32]]
    masks_seen: bool


def load_sequence_log(data: UserItemOptions, own: EventOptions, notes: list[str]) -> SequenceLog:
    """Read, order, clean and split the source, or take the result from the cache."""
    columns, splitting = data.columns, data.parsed_splitting()
    unneeded = tuple(role for role in data.unneeded_roles() if role != "time")
    eval_count, eval_paths = data.eval_count_and_paths()

    def build(inputs: Inputs) -> SequenceLog:
        notes = inputs.notes
        log, roles = read_interactions(inputs.parts, columns, unneeded, notes)
        by_row = ROW_ORDER in roles
        if log.time is None:
            roles.append(f"{ROW_ORDER}, as no column has times and time_column names none")
        log = in_order(_with_source_split(log, splitting, notes), by_row)
        log, left_out = select_pairs(log, data.cleaning, notes, keeps_dislikes=False)
        log = without_repeats(replace(log, value=None), own.repeats, notes)
        log = replace(log, split=(parts := _assign_parts(log, splitting, notes)))
        events = Events(log.user, log.item, None if by_row else log.time, parts)

        distinct = merge_repeats(log, "max", [])
        assert distinct.split is not None
        splits, nothing = divide(distinct, distinct.split)
        masks_seen = _masks_seen(events, own.mask_seen, roles)
        targets = {str(name): _targets(events, name, own, masks_seen, notes) for name in HELD_OUT}
        asked = splits | {
            name: _as_pairs(events, name, at, nothing) for name, at in targets.items()
        }
        negatives = match_negatives(distinct, asked, notes) if log.negatives else {}
        if eval_count:
            seed = splitting.split_seed
            negatives = draw_negatives(distinct, asked, eval_count, seed, data.eval_sampling)
        ids, left_out = (log.user_ids, log.item_ids), left_out and _only_seen(left_out, distinct)
        pairs = SplitLog(log.origin, *ids, splits, {}, roles, nothing, left_out)
        return SequenceLog(pairs, events, targets, negatives, masks_seen)

    kept = data.kept.numbering(TASK)
    with data.given.limits.enforced():
        source = synthetic_sessions() if data.given.source is None else data.given.source
        inputs = Inputs(find_interactions(source, eval_paths, notes), notes=notes)
        key = columns, data.cleaning, splitting, own, eval_count, data.eval_sampling
        found = Cache(data.given.cache).fetch("sequences", key, build, inputs)
    if kept is None:
        return found
    pairs = found.pairs.keeping(kept.ids["user"], kept.ids["item"])
    users, items = (pairs.ids(side).places_of(found.pairs.ids(side)) for side in ("user", "item"))
    negatives = {name: items[ids].astype(np.int32) for name, ids in found.negatives.items()}
    events = found.events.renumbered(users, items)
    return replace(found, pairs=pairs, events=events, negatives=negatives)


def _with_source_split(log: Log, settings: LogSplitOptions, notes: list[str]) -> Log:
    """Rules for each user need no times here, and the default one gives way to a given split."""
    is_default = settings.split == "leave_last_out" or settings.val_from_train
    is_by_user = settings.split in ("leave_last_out", "time") and (is_default or log.split is None)
    return check_source(log, replace(settings, split="random") if is_by_user else settings, notes)


def _assign_parts(log: Log, settings: LogSplitOptions, notes: list[str]) -> Parts:
    def latest(user: NDArray[np.int32], shares: LogSplitOptions) -> Parts:
        places = np.arange(len(user))
        return PerUserSplitter(shares, user, places, settings.split != "time").assign(notes)

    if log.split is not None:
        parts = log.split.copy()
        if settings.val_from_train and (is_train := parts == TRAIN).any():
            parts[is_train] = latest(log.user[is_train], replace(settings, test_size=0))
        return parts
    if settings.split == "users":
        of_user = np.zeros(len(log.user_ids), np.int8)
        users = np.flatnonzero(np.bincount(log.user) > 1)
        of_user[users] = RandomSplitter(settings, len(users), "users").assign(notes)
        return of_user[log.user]
    return np.zeros(len(log), np.int8) if settings.split == "none" else latest(log.user, settings)


def _masks_seen(events: Events, asked: bool | None, lines: list[str]) -> bool:
    train = events.up_to(TRAIN)
    if len(train) == 0:
        raise DataError("The source holds no events to train on.")
    share = are_repeats(train.user, train.item).mean()
    masks = bool(share < _RARE_REPEATS) if asked is None else asked
    outcome = "left out of" if masks else "kept in"
    lines.append(
        f"{share:.1%} of the training events are repeats. Seen items are {outcome} rankings"
    )
    return masks


def _targets(
    events: Events, split: str, settings: EventOptions, masks_seen: bool, notes: list[str]
) -> Counts:
    known = events.up_to(part := SPLIT_NAMES.index(split))
    is_target = known.part == part
    excluded = {"that start a history, and so have no input": known.places() == 0}
    if masks_seen:
        reason = "that repeat an item, which only mask_seen=False could rank"
        excluded[reason] = are_repeats(known.user, known.item)
    for reason, flags in excluded.items():
        if count := np.count_nonzero(is_target & flags):
            notes.append(f"Events of {split} {reason}, not evaluated: {count:,}.")
        is_target &= ~flags
    targets = np.flatnonzero(is_target)
    if settings.eval_targets == "all":
        return targets
    is_new = np.diff(known.user[targets], prepend=-1, append=-1) != 0
    return targets.compress(is_new[:-1] if settings.eval_targets == "first" else is_new[1:])


def _as_pairs(events: Events, split: str, targets: Counts, like: Interactions) -> Interactions:
    """The targets in the form that sampled evaluation reads, although they are not sorted."""
    known = events.up_to(SPLIT_NAMES.index(split))
    return replace(like, pairs=np.stack([known.user[targets], known.item[targets]], axis=1))


def _only_seen(left_out: Log, kept: Log) -> Log:
    """The pairs that have no event left. They have been seen, but are no part of a history."""
    pairs = merge_repeats(replace(left_out, split=None, time=None, value=None), "max", [])
    user = kept.user_ids.places_of(pairs.user_ids)[pairs.user]
    item = kept.item_ids.places_of(pairs.item_ids)[pairs.item]
    is_kept = np.isin(user * len(kept.item_ids) + item, kept.pair_keys(kept.user, kept.item))
    pairs = pairs.select(~is_kept | (user < 0) | (item < 0))
    return replace(pairs, value=np.zeros(len(pairs), np.float32))
