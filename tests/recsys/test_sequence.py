"""The order, the windows, the negatives and the splits of sequences."""

from collections import Counter

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import torch

from freshbatch import DataError, SequenceDataModule
from tests.contract.cases import equal, one_pass
from tests.contract.second_device.variants import AbsentSampler
from tests.helpers import random_matrix

DAY = 86_400


def events(users=40, items=25, longest=14, seed=0):
    """Synthetic rows in no order, with repeats and with ties in time."""
    random = np.random.default_rng(seed)
    user = random.permutation(np.arange(users).repeat(random.integers(1, longest + 1, users)))
    columns = {"user": user, "item": random.integers(items, size=len(user))}
    return pd.DataFrame(
        columns | {"time": 1_600_000_000 + DAY * random.integers(20, size=len(user))}
    )


def histories(frame):
    return frame.sort_values("time", kind="stable").groupby("user")["item"].agg(list).to_dict()


def of_lists(*rows, **options):
    pairs = np.array([(user, item) for user, items in enumerate(rows) for item in items])
    return SequenceDataModule(pairs, **{"shuffle": False} | options)


def real(datamodule, batch, field):
    """Each row's user and the source's ids at its real positions."""
    rows = zip(batch.user, getattr(batch, field), batch.mask, strict=True)
    ids = np.append(datamodule.item_ids, -1)
    return [(datamodule.user_ids[u].item(), ids[row[own].numpy()].tolist()) for u, row, own in rows]


def windows(datamodule, field="items", epoch=0):
    (loader := datamodule.train_dataloader()).set_epoch(epoch)
    return [row for batch in loader for row in real(datamodule, batch, field)]


def evaluated(datamodule, split):
    """The user, the input, the target and the sorted seen items of each history."""
    found, ids = [], datamodule.item_ids
    for batch in getattr(datamodule, f"{split}_dataloader")():
        seen, is_real = batch.seen.pad(torch.arange(len(batch.user)))
        for at, (user, items) in enumerate(real(datamodule, batch, "items")):
            target = None if batch.target is None else ids[batch.target[at]].item()
            found.append((user, items, target, sorted(ids[seen[at][is_real[at]].numpy()].tolist())))
    return sorted(found)


@pytest.mark.parametrize("padding", ["bucketed", "fixed"])
def test_each_position_of_the_latest_window_predicts_the_next_training_event(padding):
    datamodule = SequenceDataModule(frame := events(), max_length=5, batch_size=7, padding=padding)
    train = {user: own[:-2] if len(own) > 2 else own for user, own in histories(frame).items()}
    train = {user: own[-6:] for user, own in train.items() if len(own) > 1}
    assert sorted(windows(datamodule)) == [(user, own[:-1]) for user, own in train.items()]
    assert sorted(windows(datamodule, "target")) == [(user, own[1:]) for user, own in train.items()]
    for batch in datamodule.train_dataloader():
        assert batch.mask[:, -1].all()
        assert (batch.mask.int().diff() >= 0).all()
        assert batch.mask.shape[1] == (5 if padding == "fixed" else batch.mask.sum(1).max())
        assert not any(
            field[~batch.mask].any() for field in (batch.items, batch.target, batch.time)
        )


def test_times_come_along_and_the_summary_says_what_gave_the_order():
    frame = pd.DataFrame({"user": 0, "item": [7, 8, 9, 6], "time": [3 * DAY, DAY, DAY, 2 * DAY]})
    datamodule = SequenceDataModule(frame, split="none")
    (batch,) = datamodule.train_dataloader()
    assert (windows(datamodule), batch.time.tolist()) == (
        [(0, [8, 9, 6])],
        [[day * DAY * 10**6 for day in (1, 1, 2)]],
    )
    assert "time = column 2" in datamodule.summary()
    for source, options in ((frame, {"time_column": "row"}), (frame[["user", "item"]], {})):
        datamodule = SequenceDataModule(source, split="none", **options)
        assert windows(datamodule) == [(0, [7, 8, 9])]
        assert next(iter(datamodule.train_dataloader())).time is None
        assert "Time: the order of the rows" in datamodule.summary()


def test_all_windows_have_each_target_once_and_random_ones_move():
    options = {"split": "none", "max_length": 3}
    every = of_lists(range(9), [0, 1], windows="all", **options)
    expected = [(0, [1, 2]), (0, [3, 4, 5]), (0, [6, 7, 8]), (1, [1])]
    assert sorted(windows(every, "target")) == expected
    moving = of_lists(range(9), windows="random", **options)
    starts = Counter(windows(moving, "target", epoch)[0][1][0] for epoch in range(300))
    assert sorted(starts) == [1, 2, 3, 4, 5, 6]
    assert min(starts.values()) > 25


def test_buckets_pad_little_and_mix_anew_in_each_epoch():
    datamodule = SequenceDataModule(events(1500, longest=50), batch_size=16, num_negatives=0)
    first, second = ([*datamodule.train_dataloader()] for _ in range(2))
    assert sum(b.mask.sum() for b in first) > 0.9 * sum(b.mask.numel() for b in first)
    groups = [{frozenset(batch.user.tolist()) for batch in epoch} for epoch in (first, second)]
    assert len(groups[0]) == len(groups[1]) > 10 * len(groups[0] & groups[1])
    widths = [batch.mask.shape[1] for batch in first]
    assert widths != sorted(widths)


def test_the_masked_objective_hides_fresh_items_and_at_least_one():
    frame = events(400)
    datamodule = SequenceDataModule(frame, objective="masked", mask_share=0.25, split="none")
    expected = [(user, own) for user, own in histories(frame).items() if len(own) > 1]
    assert sorted(windows(datamodule, "target")) == expected
    shown = sorted(windows(datamodule))
    assert shown != sorted(windows(datamodule, epoch=1))
    assert all(-1 in own for _, own in shown)
    pairs = [
        pair for a, b in zip(shown, expected, strict=True) for pair in zip(a[1], b[1], strict=True)
    ]
    assert all(item in (-1, true) for item, true in pairs)
    assert 0.23 < np.mean([item == -1 for item, _ in pairs]) < 0.31


@pytest.mark.parametrize("negatives", ["uniform", "popularity", AbsentSampler()])
def test_negatives_are_exact_against_all_training_items_and_only_those(negatives):
    options = {"negatives": negatives, "max_length": 3, "batch_size": 9}
    shared = SequenceDataModule(events(), num_negatives=64, **options)
    has, held_out = shared.matrix().toarray() > 0, shared.matrix("test").toarray() > 0
    for batch in shared.train_dataloader():
        assert batch.neg.shape == batch.log_q.shape == (64,)
        assert np.array_equal(batch.neg_mask, ~has[batch.user.numpy()][:, batch.neg])
    grouped, hits = SequenceDataModule(events(), layout="grouped", num_negatives=9, **options), 0
    for batch in grouped.train_dataloader():
        assert (batch.neg.shape, batch.neg_mask) == ((*batch.mask.shape, 9), None)
        cells = (
            batch.user[:, None].expand_as(batch.mask)[batch.mask][:, None],
            batch.neg[batch.mask],
        )
        assert not has[cells[0].numpy(), cells[1].numpy()].any()
        hits += held_out[cells[0].numpy(), cells[1].numpy()].sum()
    assert hits > 0
    assert next(iter(SequenceDataModule(events(), num_negatives=0).train_dataloader())).neg is None


@pytest.mark.parametrize("padding", ["bucketed", "fixed"])
def test_an_examples_draws_depend_on_neither_chunks_nor_back_ends_nor_batches(padding):
    options = {"windows": "random", "objective": "masked", "max_length": 4, "padding": padding}

    def loader(**more):
        return SequenceDataModule(events(), **options | more).train_dataloader()

    usual, other = loader(batch_size=6), loader(batch_size=6, chunk_size=1, backend="torch")
    assert equal(one_pass(usual, 2), one_pass(other, 2))
    assert len({tuple(batch.neg.tolist()) for batch in usual}) == len(usual)

    def by_user(size):
        batches = loader(batch_size=size, layout="grouped", num_negatives=2)
        rows = (row for b in batches for row in zip(b.user, b.items, b.neg, b.mask, strict=True))
        return {int(u): (items[m].tolist(), neg[m].tolist()) for u, items, neg, m in rows}

    assert by_user(3) == by_user(50)


def test_leave_last_out_gives_the_test_the_validation_item_too():
    datamodule = of_lists([5, 4, 3, 2, 1], [0, 1], max_length=2)
    assert evaluated(datamodule, "val") == [(0, [4, 3], 2, [3, 4, 5])]
    assert evaluated(datamodule, "test") == [(0, [3, 2], 1, [2, 3, 4, 5])]
    assert evaluated(datamodule, "predict") == [
        (0, [2, 1], None, [1, 2, 3, 4, 5]),
        (1, [0, 1], None, [0, 1]),
    ]


def test_a_global_cut_trains_on_nothing_later_and_ranks_each_later_event():
    frame, cuts = events(), [1_600_000_000 + day * DAY for day in (12, 16)]
    options = {"split": "global_time", "val_time": cuts[0], "test_time": cuts[1], "windows": "all"}
    datamodule = SequenceDataModule(frame, **options)
    train = histories(frame[frame["time"] < cuts[0]])
    assert sorted(windows(datamodule, "target")) == [(u, s[1:]) for u, s in train.items() if s[1:]]
    earlier = histories(frame[frame["time"] < cuts[1]])
    expected = [
        (user, own[:at], own[at], [])
        for user, own in histories(frame).items()
        for at in range(max(1, len(earlier.get(user, []))), len(own))
    ]
    assert evaluated(datamodule, "test") == sorted(expected)
    for name, end in (("first", 0), ("last", -1)):
        one_each = {row[0]: row for row in (expected if end else expected[::-1])}
        found = evaluated(SequenceDataModule(frame, eval_targets=name, **options), "test")
        assert found == sorted(one_each.values())


def test_held_out_sessions_are_never_trained_on():
    frame = events()
    datamodule = SequenceDataModule(frame.rename(columns={"user": "session_id"}), split="users")
    val, test = ({row[0] for row in evaluated(datamodule, s)} for s in ("val", "test"))
    trained = {user for user, _ in windows(datamodule)}
    assert (len(val), len(test)) == (4, 4)
    assert sorted([*trained, *val, *test]) == [u for u, s in histories(frame).items() if s[1:]]
    assert len(evaluated(datamodule, "test")) == sum(len(histories(frame)[u]) - 1 for u in test)


def test_a_given_split_is_kept_and_no_input_is_later_than_its_target():
    rows = [(1, 1, "train"), (2, 2, "test"), (3, 3, "train"), (4, 4, "val"), (5, 5, "train")]
    frame = pd.DataFrame(rows, columns=["item", "time", "split"]).assign(user=0)
    parts = {name: own.drop(columns="split") for name, own in frame.groupby("split")}
    for datamodule in (SequenceDataModule(parts), SequenceDataModule(frame, split_column="split")):
        assert windows(datamodule, "target") == [(0, [3, 5])]
        assert evaluated(datamodule, "val") == [(0, [1, 3], 4, [1, 3])]
        assert evaluated(datamodule, "test") == [(0, [1], 2, [1])]
    untimed = {name: parts[name].drop(columns="time") for name in ("test", "train")}
    datamodule = SequenceDataModule(untimed, val_from_train=True)
    assert [evaluated(datamodule, s)[0][1:3] for s in ("val", "test")] == [
        ([1, 3], 5),
        ([1, 3, 5], 2),
    ]


def test_repeats_stay_unless_asked_and_decide_whether_seen_items_are_ranked():
    row = [1, 1, 2, 1, 3, 1]
    for rule, expected in {"keep": row, "collapse": row[1:], "first": [1, 2, 3]}.items():
        assert windows(of_lists(row, repeats=rule, split="none"), "target") == [(0, expected[1:])]
    assert evaluated(of_lists(row), "test") == [(0, row[:-1], 1, [])]
    assert "Seen items are kept in rankings" in of_lists(row).summary()
    masked = of_lists(row, mask_seen=True)
    assert (evaluated(masked, "val")[0][3], evaluated(masked, "test")) == ([1, 2], [])
    assert "Events of test that repeat an item" in masked.summary()


def test_a_low_rating_is_no_event_but_has_been_seen():
    table = pa.table({"user": [0] * 5 + [1], "item": [*"abcad", "b"], "rating": [5, 1, 4, 0, 5, 5]})
    datamodule = SequenceDataModule(table, min_value=3, split="none")
    (batch,) = datamodule.predict_dataloader()
    assert datamodule.item_ids[batch.items[0].numpy()].tolist() == [*"acd"]
    assert batch.seen.lengths.tolist() == [4, 1]


@pytest.mark.parametrize("sampling", ["uniform", "popularity"])
def test_sampled_evaluation_ranks_the_target_among_items_that_the_user_never_has(sampling):
    datamodule = SequenceDataModule(frame := events(), eval_negatives=6, eval_sampling=sampling)
    (batch,) = datamodule.test_dataloader()
    assert torch.equal(batch.candidates[:, 0], batch.target)
    for user, candidates in zip(batch.user.tolist(), batch.candidates[:, 1:].tolist(), strict=True):
        assert len(set(candidates) - set(histories(frame)[user])) == 6


def test_kept_ids_and_features_change_no_history():
    frame = events().astype({"user": str, "item": str})
    earlier = SequenceDataModule(pa.table({"user": ["9", "9", "x"], "item": ["z", "3", "z"]}))
    plain = SequenceDataModule(frame, eval_negatives=3)
    kept = SequenceDataModule(frame, eval_negatives=3, ids=earlier, item_features={"3": 1, "y": 2})
    assert [*kept.item_ids[:2], kept.item_ids[-1]] == ["3", "z", "y"]
    batches = [(dm, *dm.test_dataloader()) for dm in (plain, kept)]
    for field in ("items", "candidates"):
        first, second = (dm.item_ids[getattr(batch, field)[:, -1]] for dm, batch in batches)
        assert first.tolist() == second.tolist()
    assert sum(len(batch.user) for batch in kept.predict_dataloader()) == 40
    assert kept.item_features[batches[1][1].items].numbers.shape == (*batches[1][1].items.shape, 1)


def test_the_order_is_part_of_the_fingerprint():
    first, second = (of_lists(row, split="none").state_dict() for row in ([0, 1, 2], [0, 2, 1]))
    assert first["fingerprint"] != second["fingerprint"]


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (random_matrix(), {}, "entries have no order"),
        (np.array([[0, 1], [1, 2]]), {}, "two training events"),
        (np.array([[0, 1], [0, 2]]), {"split": "global_time"}, "needs times"),
        (None, {"split": "random"}, "split must be one of"),
        ({"train": events(), "test": events()}, {"split": "users"}, "comes split already"),
        (None, {"objective": "masked", "max_length": 1}, "at least 2"),
        (None, {"padding": "fixed", "max_length": 10**10}, "max_batch_bytes"),
        (None, {"layout": "grouped", "num_negatives": 10**9}, "max_batch_bytes"),
        (events(items=2), {"layout": "grouped"}, "skip_full_users"),
    ],
)
def test_what_has_no_sequences_is_refused(source, options, message):
    with pytest.raises(DataError, match=message):
        SequenceDataModule(source, **options).setup()


def test_users_who_have_every_item_are_counted_if_they_get_a_pool():
    for count in (0, 4):
        (datamodule := of_lists([0, 1, 2, 0], [0, 1], split="none", num_negatives=count)).setup()
        assert ("a pool teaches nothing: 1," in str(datamodule)) == (count > 0)
