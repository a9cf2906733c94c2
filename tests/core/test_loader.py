import copy
import pickle

import pytest
import torch
from hypothesis import assume, given
from hypothesis import strategies as st

from freshbatch import BPRDataModule, DataError
from freshbatch.core.loader import RankShard
from tests.helpers import epoch, random_matrix, same


def one_pass(loader):
    return [torch.cat(column) for column in zip(*loader, strict=True)]


def test_each_pass_is_the_next_epoch_unless_one_is_named():
    datamodule, expected = BPRDataModule(random_matrix()), BPRDataModule(random_matrix())
    loader = datamodule.train_dataloader()
    iter(loader)
    assert same(one_pass(loader), epoch(expected, 0))
    assert same(one_pass(datamodule.train_dataloader()), epoch(expected, 1))
    loader.set_epoch(7)
    assert same(one_pass(loader), epoch(expected, 7))
    datamodule.on_train_epoch_end()
    assert same(one_pass(loader), epoch(expected, 8))
    datamodule.resample(3)
    datamodule.resample(3)
    assert same(one_pass(loader), epoch(expected, 3))


def test_batches_are_views_of_bounded_chunks_that_are_never_overwritten():
    loader = BPRDataModule(random_matrix(), batch_size=10, chunk_size=50).train_dataloader()
    kept = [(batch, [column.clone() for column in batch]) for batch in loader]
    list(loader)
    assert all(same(batch, snapshot) for batch, snapshot in kept)
    storages = [batch.neg.untyped_storage() for batch, _ in kept]
    assert len({storage.data_ptr() for storage in storages}) == -(-len(kept) // 5)
    assert max(storage.nbytes() for storage in storages) == 50 * 8


@pytest.mark.parametrize(
    ("batch_size", "drop_last", "sizes"),
    [(5, False, [5, 5, 2]), (5, True, [5, 5]), (4, True, [4, 4, 4]), (10**12, False, [12])],
)
def test_batch_sizes(batch_size, drop_last, sizes):
    source = torch.tensor([[0, 0], [1, 1], [2, 2]])
    loader = BPRDataModule(source, batch_size=batch_size, drop_last=drop_last).train_dataloader()
    assert [len(batch.user) for batch in loader] == sizes
    assert len(loader) == len(sizes)


def test_drop_last_may_not_drop_everything():
    with pytest.raises(DataError, match="drop_last leaves no batch"):
        BPRDataModule(random_matrix(), batch_size=10**6, drop_last=True).train_dataloader()


@given(st.integers(1, 200), st.integers(2, 9), st.integers(1, 5))
def test_shares_are_disjoint_complete_and_equally_long(examples, batch_size, ranks):
    assume(examples >= ranks)
    shares = [RankShard.of(examples, batch_size, False, rank, ranks) for rank in range(ranks)]
    cuts = [share.cut(0, share.num_batches) for share in shares]
    assert sorted(p for positions, _ in cuts for p in positions) == list(range(examples))
    assert len({len(sizes) for _, sizes in cuts}) == 1
    assert all(1 <= size <= batch_size for _, sizes in cuts for size in sizes)
    assert all(sum(sizes) == len(positions) for positions, sizes in cuts)


def test_ranks_that_cannot_have_equal_batch_counts_are_refused():
    with pytest.raises(DataError, match="drop_last=True"):
        RankShard.of(5, 1, False, 0, 2)


def test_a_second_setup_does_not_read_again(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("user,item\na,x\nb,y\n")
    datamodule = BPRDataModule(path)
    datamodule.setup("fit")
    path.unlink()
    datamodule.setup("test")
    assert (type(datamodule.num_users), datamodule.num_users) == (int, 2)


def test_copies_give_the_same_batches():
    datamodule = BPRDataModule(random_matrix())
    expected = epoch(datamodule)
    for clone in (copy.deepcopy(datamodule), pickle.loads(pickle.dumps(datamodule))):
        assert same(epoch(clone), expected)
        assert "30 users, 40 items" in str(clone)


def test_a_missing_device_is_named():
    with pytest.raises(DataError, match="device='xla:3' is not available"):
        BPRDataModule(random_matrix(), device="xla:3").setup()
