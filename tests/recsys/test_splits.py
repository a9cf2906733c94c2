import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import chisquare

from freshbatch import BPRDataModule, ObservationDataModule
from tests.helpers import random_matrix


def splits(source, **options):
    datamodule = ObservationDataModule(source, num_negatives=0, **options)
    return [datamodule.matrix(name).toarray() for name in ("train", "val", "test")]


def user_with(count):
    return np.array([[0, item] for item in range(count)])


@given(st.integers(0, 999), st.floats(0, 0.49), st.floats(0, 0.49))
def test_splits_partition_the_pairs_and_leave_every_user_some_training(seed, val_size, test_size):
    source = random_matrix(12, 15, seed=seed).toarray()
    parts = splits(scipy.sparse.csr_array(source), val_size=val_size, test_size=test_size)
    assert np.array_equal(sum(parts), source)
    assert np.array_equal(sum(part > 0 for part in parts), source > 0)
    assert np.array_equal(parts[0].any(1), source.any(1))


@pytest.mark.parametrize(
    ("items", "options", "counts"),
    [
        (100, {}, [80, 10, 10]),
        (19, {}, [15, 2, 2]),
        (3, {}, [1, 1, 1]),
        (2, {}, [2, 0, 0]),
        (2, {"val_size": 0}, [1, 0, 1]),
        (10, {"val_size": 0.45, "test_size": 0.45}, [2, 4, 4]),
        (10, {"split": "none"}, [10, 0, 0]),
    ],
)
def test_split_sizes(items, options, counts):
    assert [part.sum() for part in splits(user_with(items), **options)] == counts


def test_users_too_small_to_split_are_counted(caplog):
    BPRDataModule(np.array([[0, 0], [1, 1], [1, 2], [3, 0], [3, 1], [3, 3]])).setup()
    assert "Users too small to split, kept in training: 2." in caplog.text


def test_each_item_is_equally_likely_to_be_held_out():
    source = scipy.sparse.csr_array(np.ones((5000, 10)))
    assert chisquare(splits(source)[2].sum(0)).pvalue > 1e-4


def test_the_split_follows_split_seed_alone():
    rows = np.argwhere(random_matrix().toarray())
    assert np.array_equal(splits(rows), splits(rows[::-1], seed=9))
    assert not np.array_equal(splits(rows), splits(rows, split_seed=9))


def test_repeated_pairs_merge_before_the_split():
    rows = np.array([[0, item, value] for value in (2, 5, 3) for item in range(10)])
    assert sum(splits(rows)).tolist() == [[5] * 10]
    assert "merged into their pair: 20 (max)." in ObservationDataModule(rows).summary()


def test_a_pair_in_two_given_splits_stays_in_the_earlier():
    source = {
        "test": np.array([[0, 0, 9], [0, 1, 9], [0, 2, 9]]),
        "train": np.array([[0, 0, 1]]),
        "val": np.array([[0, 1, 2]]),
    }
    assert [part[0].tolist() for part in splits(source)] == [[1, 0, 0], [0, 2, 0], [0, 0, 9]]
    assert "earlier split has the same pair: 2." in BPRDataModule(source).summary()
    assert splits(source, split="none")[0].tolist() == [[9, 9, 9]]


@pytest.mark.parametrize("eval_batch_size", [None, 1, 7])
def test_evaluation_batches_mask_the_earlier_splits(eval_batch_size):
    source = random_matrix(density=0.1)
    train, val, test = (part > 0 for part in splits(source))
    datamodule = BPRDataModule(source, eval_batch_size=eval_batch_size)
    for loader, wanted, masked in [
        (datamodule.val_dataloader(), val, train),
        (datamodule.test_dataloader(), test, train | val),
    ]:
        user, target, seen = (torch.cat(column).numpy() for column in zip(*loader, strict=True))
        assert np.array_equal(user, np.flatnonzero(wanted.any(1)))
        assert np.array_equal(target, wanted[user])
        assert np.array_equal(seen, masked[user])
