import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from freshbatch import DataError, UserBatchDataModule
from tests.helpers import epoch, random_matrix, same

LAYOUTS = {"dense": torch.strided, "coo": torch.sparse_coo, "csr": torch.sparse_csr, "flat": None}


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize("layout", LAYOUTS)
@given(st.integers(0, 99), st.integers(1, 25), st.sampled_from([1, 30, None]), st.booleans())
def test_each_user_comes_once_with_their_own_row(layout, seed, batch_size, chunk_size, binarize):
    datamodule = UserBatchDataModule(
        random_matrix(20, 10, density=0.15, seed=seed),  # so some users have no items
        layout=layout,
        batch_size=batch_size,
        chunk_size=chunk_size,
        binarize=binarize,
    )
    train = torch.from_numpy(datamodule.matrix().toarray())
    train = train.sign() if binarize else train
    batches = list(datamodule.train_dataloader())
    assert sorted(torch.cat([batch.user for batch in batches]).tolist()) == list(range(20))
    for user, items in batches:
        if layout == "flat":
            row, item = train[user].nonzero().T
            assert same(items, (user[row], item, train[user][row, item]))
        else:
            assert items.layout == LAYOUTS[layout]
            assert torch.equal(items.to_dense(), train[user])


def test_users_are_shuffled_anew_each_epoch():
    datamodule = UserBatchDataModule(random_matrix())
    assert not np.array_equal(epoch(datamodule, 0)[0], epoch(datamodule, 1)[0])


@pytest.mark.parametrize("options", [{"num_negatives": 4}, {"negatives": "hard"}], ids=str)
def test_asking_for_negatives_says_why_not(options):
    with pytest.raises(DataError, match="holds each user's whole row"):
        UserBatchDataModule(**options)


@pytest.mark.parametrize("binarize", [False, True])
def test_dense_rows_are_the_same_with_and_without_kernels(binarize):
    options = {"source": random_matrix(), "batch_size": 7, "binarize": binarize}
    expected = epoch(UserBatchDataModule(**options, backend="torch"))
    assert same(epoch(UserBatchDataModule(**options)), expected)
