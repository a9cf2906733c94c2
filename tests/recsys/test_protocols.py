"""Preparation, splits in time, and sampled evaluation."""

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from freshbatch import BPRDataModule, DataError
from freshbatch.models import MatrixFactorization
from tests.helpers import quiet_trainer, random_matrix, read, same

SPLITS = ("train", "val", "test")


def table(rows, names=("user", "item", "time")):
    return pa.table(dict(zip(names, zip(*rows, strict=True), strict=True)))


def items_by_split(source, **options):
    datamodule = BPRDataModule(source, **options)
    return [sorted(datamodule.item_ids[datamodule.matrix(name).indices]) for name in SPLITS]


def whole(loader):
    return [torch.cat(column) for column in zip(*loader, strict=True)]


@pytest.mark.parametrize(("rule", "value"), [("max", 5), ("sum", 11), ("last", 2)])
def test_rules_for_repeated_pairs(rule, value):
    rows = [(1, 1, 3, 30), (1, 1, 2, 30), (1, 1, 5, 10), (1, 1, 1, 20)]
    assert read(table(rows, ("user", "item", "rating", "time")), repeats=rule) == {(1, 1): value}


def test_without_times_or_values_last_is_the_last_row_and_sum_counts():
    assert read(np.array([[0, 0, 5], [0, 0, 2]]), repeats="last") == {(0, 0): 2}
    assert read(np.array([[0, 0], [0, 1], [0, 0]]), repeats="sum") == {(0, 0): 2, (0, 1): 1}


def test_a_threshold_drops_pairs_and_the_ids_that_it_empties():
    source = table([("a", "x", 3.7), ("b", "y", 3.6), ("c", "z", 5)], ("user", "item", "rating"))
    datamodule = BPRDataModule(source, min_value=3.7)
    assert datamodule.user_ids.tolist() == ["a", "c"]
    assert "below min_value=3.7, left out: 1." in datamodule.summary()
    assert "removed: 1 users and 1 items" in datamodule.summary()
    assert set(read(source, min_value=3.7)) == {("a", "x"), ("c", "z")}


@given(st.integers(0, 999), st.integers(1, 4), st.integers(1, 4))
def test_the_k_core_is_the_fixed_point(seed, per_user, per_item):
    source = random_matrix(20, 20, density=0.22, seed=seed)
    core = source.toarray()
    for _ in range(40):
        core[np.count_nonzero(core, 1) < per_user] = 0
        core[:, np.count_nonzero(core, 0) < per_item] = 0
    if core.any():
        assert read(source, k_core=[per_user, per_item]) == read(scipy.sparse.csr_array(core))
    else:
        with pytest.raises(DataError, match=r"no user-item pairs.*k_core"):
            read(source, k_core=[per_user, per_item])


# Item i is bought on day i + 1 of January 2020. The rows come latest first.
DAYS = table([(1, item, f"2020-01-{item + 1:02}") for item in reversed(range(10))])


@pytest.mark.parametrize(
    ("options", "cuts"),
    [
        ({"split": "time", "val_size": 0.2, "test_size": 0.3}, (5, 7)),
        ({"split": "leave_last_out", "test_size": 0.5}, (8, 9)),
        ({"split": "leave_last_out", "val_size": 0}, (9, 9)),
        ({"split": "global_time", "val_size": 0.2, "test_size": 0.3}, (5, 7)),
        ({"split": "global_time", "val_size": 0}, (9, 9)),
        ({"split": "global_time", "test_size": 0}, (9, 10)),
        ({"split": "global_time", "test_time": "2020-01-05"}, (3, 4)),
        ({"split": "global_time", "val_time": 1578009600, "test_time": "20200108"}, (2, 7)),
    ],
    ids=str,
)
def test_splits_in_time(options, cuts):
    assert items_by_split(DAYS, **options) == [list(p) for p in np.split(np.arange(10), cuts)]


def test_a_global_cut_keeps_ties_together_and_counts_the_cold():
    source = table([(1, 1, 1), (1, 2, 2), (2, 1, 3), (2, 3, 3), (1, 4, 3)])
    options = {"split": "global_time", "val_size": 0, "test_size": 0.2}
    assert items_by_split(source, **options) == [[1, 2], [], [1, 3, 4]]
    assert "not in train: 1 users, 2 items" in BPRDataModule(source, **options).summary()


@pytest.mark.parametrize("rule", ["max", "sum", "last"])
def test_rows_after_a_global_cut_lend_training_nothing(rule):
    rows = [(1, 1, 1, 10), (1, 1, 5, 30), (2, 2, 3, 30)]
    options = {"split": "global_time", "test_time": 20, "val_size": 0, "repeats": rule}
    datamodule = BPRDataModule(table(rows, ("user", "item", "rating", "time")), **options)
    assert datamodule.matrix().toarray().tolist() == [[1, 0], [0, 0]]


def test_validation_can_be_taken_from_a_given_training_part():
    source = {"train": DAYS[1:], "test": DAYS[:1]}
    assert "val_from_train=True" in BPRDataModule(source).summary()
    parts = items_by_split(source, val_from_train=True, split="leave_last_out")
    assert parts == [list(range(8)), [8], [9]]


def test_a_repeated_pair_counts_from_its_first_time():
    source = table([(1, 1, 1), (1, 2, 2), (1, 1, 3)])
    assert items_by_split(source, split="leave_last_out", val_size=0) == [[1], [], [2]]


def test_ties_are_broken_by_the_split_seed_and_reported():
    source = table([(user, item, min(item, 1)) for user in range(2000) for item in range(6)])
    datamodule = BPRDataModule(source, split="leave_last_out")
    counts = datamodule.matrix("test").sum(0)
    assert counts[0] == 0
    assert chisquare(counts[1:]).pvalue > 1e-4
    assert "100% of users have several pairs at their last timestamp" in datamodule.summary()
    other = BPRDataModule(source, split="leave_last_out", split_seed=1)
    assert (other.matrix("test") != datamodule.matrix("test")).nnz


def test_a_split_column():
    rows = [(1, 1, "Train"), (1, 2, "valid"), (1, 3, "test")]
    assert items_by_split(table(rows, ("user", "item", "split")), split="column") == [[1], [2], [3]]
    assert items_by_split(table(rows, ("user", "item", "x")), split_column="x") == [[1], [2], [3]]


def test_an_unused_time_column_is_not_read():
    assert read(table([(1, 1, "03/04/2020"), (1, 2, "?")])) == {(1, 1): 1, (1, 2): 1}


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        (np.ones((1, 2)), {"split": "time"}, "needs times"),
        (np.ones((1, 2)), {"min_value": 3}, "min_value needs values"),
        (np.ones((1, 3)), {"time_column": 2}, "does not apply to arrays"),
        (DAYS.append_column("date", DAYS["time"]), {"split": "time"}, "several time columns"),
        (DAYS, {"val_from_train": True}, "comes split"),
        (DAYS, {"split": "column"}, "no split column"),
        (DAYS, {"split_column": "time"}, "row 0: the split '2020-01-10'"),
        ({"train": DAYS}, {"split": "time"}, "comes split already"),
        (DAYS, {"split": "global_time", "test_time": "2021-01-01"}, "no test pairs.*2020-01-10"),
        (DAYS, {"split": "global_time", "test_time": "2019-01-01"}, "no training pairs"),
        (DAYS, {"test_time": "2020-01-05"}, "only with split='global_time'"),
        (DAYS, {"eval_negatives": 1}, "User 1 lacks only 0 items"),
    ],
)
def test_protocols_that_cannot_apply_say_why(source, options, message):
    with pytest.raises(DataError, match=message):
        BPRDataModule(source, **options).setup()


def test_sampled_negatives_are_fixed_distinct_and_in_no_split():
    source = random_matrix()
    datamodule = BPRDataModule(source, eval_negatives=15, eval_batch_size=7)
    for name in ("val", "test"):
        loader = getattr(datamodule, f"{name}_dataloader")()
        user, candidates, label = (column.numpy() for column in whole(loader))
        assert np.array_equal([user, candidates[:, 0]], datamodule.matrix(name).nonzero())
        assert np.array_equal(source.toarray()[user[:, None], candidates] > 0, label)
        assert {len(set(row)) for row in candidates} == {16}
    datamodule.resample(3)
    other_seed = BPRDataModule(source, eval_negatives=15, seed=1)
    assert same(whole(datamodule.test_dataloader()), whole(other_seed.test_dataloader()))


def test_sampled_evaluation_ranks_each_pair_among_its_candidates():
    datamodule, model = (
        BPRDataModule(random_matrix(), eval_negatives=9),
        MatrixFactorization(30, 40, k=3),
    )
    (metrics,) = quiet_trainer().test(model, datamodule=datamodule, verbose=False)
    user, candidates, _ = whole(datamodule.test_dataloader())
    scores = model.score_all(user).gather(1, candidates)
    assert metrics["test/hit@3"] == pytest.approx(
        ((scores >= scores[:, :1]).sum(1) <= 3).float().mean()
    )


@pytest.fixture
def ncf(tmp_path):
    (tmp_path / "ml.train.rating").write_text("0\t1\t4\t978824330\n1\t2\t5\t978824331\n")
    (tmp_path / "ml.test.rating").write_text("0\t3\t4\t978824351\n1\t1\t3\t978824352\n")
    (tmp_path / "ml.test.negative").write_text("(1,1)\t9\t3\n(0,3)\t2\t9\n")
    return tmp_path


def test_ncf_folders_come_with_their_negatives(ncf):
    parts = {"train": ncf / "ml.train.rating", "test": ncf / "ml.test.rating"}
    for datamodule in (
        BPRDataModule(ncf),
        BPRDataModule(parts, eval_negatives=ncf / "ml.test.negative"),
    ):
        user, candidates, _ = whole(datamodule.test_dataloader())
        assert user.tolist() == [0, 1]
        assert datamodule.item_ids[candidates].tolist() == [["3", "2", "9"], ["1", "9", "3"]]
    assert next(iter(BPRDataModule(ncf, eval_negatives=0).test_dataloader())).target.shape == (2, 3)


@pytest.mark.parametrize(
    ("lines", "message"),
    [
        ("(0,3)\t2\n", r"no line for 1 test pairs, such as \(1,1\)"),
        ("(0,3)\t2\n\n(1,1)\t3\t9\n", "line 3: not 1 negatives"),
        ("(0,3)\t2\n1 1 3\n", r"line 2: not `\(user,item\)`"),
        ("(0,1)\t2\n", "names no validation or test pair"),
        ("", "line 1"),
    ],
)
def test_broken_negative_files(ncf, lines, message):
    (ncf / "ml.test.negative").write_text(lines)
    with pytest.raises(DataError, match=message):
        BPRDataModule(ncf).setup()


def test_masking_can_be_turned_off():
    datamodule = BPRDataModule(random_matrix(), mask_seen=False)
    assert not whole(datamodule.test_dataloader())[2].any()
    assert not whole(datamodule.predict_dataloader())[1].any()
