"""BPRDataModule and ObservationDataModule: what an epoch holds."""

import pickle
import random
from collections import Counter

import numpy as np
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

from freshbatch import BPRDataModule, DataError, ObservationDataModule
from tests.helpers import epoch, random_matrix, same

BOTH = pytest.mark.parametrize("module", [BPRDataModule, ObservationDataModule])

matrices = st.builds(
    random_matrix, st.integers(1, 12), st.integers(1, 12), st.floats(0.05, 1), st.integers(0, 999)
).filter(lambda matrix: matrix.nnz)


def with_unseen_items(matrix, count):
    return scipy.sparse.hstack([matrix, scipy.sparse.csr_array((matrix.shape[0], count))])


def rows(*columns):
    return Counter(zip(*(column.tolist() for column in columns), strict=True))


@given(matrices, st.integers(1, 4), st.integers(1, 50), st.booleans(), st.integers(0, 9))
def test_bpr_has_each_pair_k_times_and_no_leak(matrix, k, batch_size, distinct, number):
    source = with_unseen_items(matrix, k if distinct else 1)
    options = {"num_negatives": k, "batch_size": batch_size, "distinct": distinct}
    datamodule = BPRDataModule(source, **options)
    user, pos, neg = epoch(datamodule, number)
    train = datamodule.matrix()
    assert rows(user, pos) == dict.fromkeys(rows(*train.nonzero()), k)
    assert not train.toarray()[user.numpy(), neg.numpy()].any()
    assert not distinct or max(rows(user, pos, neg).values()) == 1

    grouped = epoch(BPRDataModule(source, layout="grouped", **options), number)
    assert grouped[2].shape == (train.nnz, k)
    spread = [column.repeat_interleave(k) for column in grouped[:2]]
    assert rows(*spread, grouped[2].flatten()) == rows(user, pos, neg)


@given(matrices, st.integers(0, 4), st.integers(1, 50), st.booleans())
def test_observations_have_each_pair_once_with_its_label(matrix, k, batch_size, binarize):
    datamodule = ObservationDataModule(
        with_unseen_items(matrix, 1), num_negatives=k, batch_size=batch_size, binarize=binarize
    )
    user, item, label = epoch(datamodule)
    train = datamodule.matrix().toarray()
    assert (user.dtype, item.dtype, label.dtype) == (torch.int64, torch.int64, torch.float32)
    assert np.array_equal(label, (train > 0 if binarize else train)[user.numpy(), item.numpy()])
    assert rows(user[label > 0], item[label > 0]) == rows(*train.nonzero())
    assert np.array_equal(np.bincount(user[label == 0], None, len(train)), k * (train > 0).sum(1))


def test_triples_and_observations_are_shuffled_one_by_one():
    user, pos, _ = epoch(BPRDataModule(random_matrix(100, 100)))
    assert ((user[1:] == user[:-1]) & (pos[1:] == pos[:-1])).float().mean() < 0.002
    label = epoch(ObservationDataModule(random_matrix(100, 100), binarize=True))[2]
    assert label[5:][label[:-5] == 1].mean() == pytest.approx(0.2, abs=0.03)


def test_distinct_observations_can_use_up_every_unseen_item():
    source = np.array([[0, 1], [1, 4]])
    user, item, _ = epoch(ObservationDataModule(source, distinct=True, split="none"))
    assert rows(user, item) == {(u, i): 1 for u in range(2) for i in range(5)}


@BOTH
def test_epochs_and_seeds_differ_and_each_repeats_exactly(module):
    first = epoch(module(random_matrix()))
    assert same(epoch(module(random_matrix())), first)
    for other in (epoch(module(random_matrix()), 1), epoch(module(random_matrix(), seed=1))):
        assert not torch.equal(other[0], first[0])
        assert rows(*other) != rows(*first)


def test_the_bits_never_change():
    datamodule = BPRDataModule(np.array([[0, 0], [0, 3], [1, 1], [2, 9]]), num_negatives=2, seed=7)
    assert [column.tolist() for column in epoch(datamodule, 5)] == [
        [0, 2, 0, 2, 0, 1, 1, 0],
        [3, 9, 0, 9, 3, 1, 1, 0],
        [6, 4, 9, 2, 8, 9, 8, 7],
    ]


@BOTH
@pytest.mark.parametrize(("every", "expected"), [(1, "abcdef"), (2, "aabbcc"), (0, "aaaaaa")])
def test_resample_every_keeps_the_negatives_but_not_the_order(module, every, expected):
    datamodule = module(random_matrix(), resample_every=every)
    epochs = [epoch(datamodule, number) for number in range(6)]
    contents = [rows(*columns) for columns in epochs]
    assert [contents.index(c) for c in contents] == [expected.index(e) for e in expected]
    assert not torch.equal(epochs[0][0], epochs[1][0])


def test_reuse_order_keeps_the_shuffle_but_not_the_negatives():
    datamodule = BPRDataModule(random_matrix(), reuse_order=True)
    first, later = epoch(datamodule), epoch(datamodule, 4)
    assert same(first[:2], later[:2])
    assert not torch.equal(first[2], later[2])
    assert torch.equal(datamodule.epoch_order(0), datamodule.epoch_order(4))


@BOTH
def test_the_order_can_be_read_out_and_given_back(module):
    shuffled = module(random_matrix())
    order = shuffled.epoch_order(2)
    plain = epoch(module(random_matrix(), shuffle=False), 2)
    assert same([column[order] for column in plain], epoch(shuffled, 2))
    for form in (order, order.tolist(), order.numpy().astype(np.int32)):
        given_back = module(random_matrix(), order=form, batch_size=50, chunk_size=100)
        assert same(epoch(given_back, 2), epoch(shuffled, 2))
        assert "order" not in given_back.hparams


@pytest.mark.parametrize(
    ("order", "message"),
    [
        ([0], r"0 to 1 once.*\[1\]"),
        ([0, 0], "1 is missing"),
        ([-1, 1], "0 is"),
        ([0.0, 1], "float"),
    ],
)
def test_an_order_must_be_a_permutation(order, message):
    with pytest.raises(DataError, match=message):
        BPRDataModule(np.array([[0, 0], [1, 1]]), num_negatives=1, order=order).setup()


@pytest.mark.parametrize(
    ("module", "options"),
    [(BPRDataModule, {}), (BPRDataModule, {"layout": "grouped"}), (ObservationDataModule, {})],
)
def test_a_subclass_supplies_negatives_with_one_method(module, options):
    epochs_seen = []

    class LastItem(module):
        def sample_negatives(self, user, pos, index, epoch):
            assert self.is_training_pair(user, pos).all()
            epochs_seen.append(epoch)
            return pos.fill_(self.num_items - 1)

    class Delegating(module):
        def sample_negatives(self, user, pos, index, epoch):
            return super().sample_negatives(user, pos, index, epoch)

    options = {"source": with_unseen_items(random_matrix(), 1), "resample_every": 2, **options}
    own, stock = epoch(LastItem(**options), 3), epoch(module(**options), 3)
    if module is BPRDataModule:
        assert same(own, [*stock[:2], torch.full_like(stock[2], 40)])
    else:
        assert same(own, [stock[0], stock[1].where(stock[2] > 0, 40), stock[2]])
    assert epochs_seen == [2]
    assert same(epoch(Delegating(**options), 3), stock)


@pytest.mark.parametrize(
    ("negatives", "message"),
    [
        (lambda user: user[:1], r"must be a tensor, torch.int64 \[\d+\] on cpu, not .* \[1\]"),
        (lambda user: user.tolist(), "not list"),
        (lambda user: user * 0 + 40, "holds 40, outside 0 to 39"),
    ],
)
def test_unusable_negatives_from_a_subclass_are_refused(negatives, message):
    class Broken(BPRDataModule):
        def sample_negatives(self, user, pos, index, epoch):
            return negatives(user)

    with pytest.raises(DataError, match=f"Broken.sample_negatives.*{message}"):
        epoch(Broken(random_matrix()))


@BOTH
def test_held_out_items_do_not_influence_training(module):
    train = random_matrix()
    held_out = scipy.sparse.csr_array(train.toarray() == 0)
    assert same(epoch(module({"train": train, "val": held_out})), epoch(module({"train": train})))


@BOTH
def test_a_user_with_every_item_is_named_or_skipped(module, tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("user,item\nann,x\nbea,x\nbea,y\n")
    with pytest.raises(DataError, match=r"User 'bea' has 2 of the 2 items.*skip_full_users=True"):
        module(path).setup()
    datamodule = module(path, skip_full_users=True)
    assert set(epoch(datamodule)[0].tolist()) == {0}
    assert "lack of negatives: 1, with 2 pairs" in datamodule.summary()
    assert len(epoch(ObservationDataModule(path, num_negatives=0))[0]) == 3


@BOTH
def test_distinct_needs_enough_unseen_items(module):
    options = {"source": np.array([[0, 0], [1, 1], [1, 3]]), "distinct": True, "split": "none"}
    with pytest.raises(DataError, match=r"User 1 .*too few for 3 distinct.*skip_full_users"):
        module(num_negatives=3, **options).setup()
    assert not epoch(module(num_negatives=3, skip_full_users=True, **options))[0].any()
    with pytest.raises(DataError, match="every user"):
        module(num_negatives=4, skip_full_users=True, **options).setup()


def test_a_huge_epoch_over_a_huge_matrix_starts_at_once():
    indices = np.arange(0, 3_000_000, 1000)
    source = scipy.sparse.coo_array((np.ones(3000), (indices, indices)), (3_000_000, 3_000_000))
    loader = BPRDataModule(source, num_negatives=2_000_000, batch_size=1000).train_dataloader()
    assert len(loader) * 1000 == 6_000_000_000
    user, pos, neg = next(iter(loader))
    assert torch.equal(user, pos)
    assert (neg != pos).all()
    assert min(user.max(), neg.max()) > 2_900_000


@BOTH
def test_global_generators_are_untouched(module):
    def states():
        legacy = np.random.get_state()
        return pickle.dumps((random.getstate(), legacy, torch.get_rng_state().tolist()))

    before = states()
    datamodule = module()
    epoch(datamodule)
    list(datamodule.val_dataloader())
    assert states() == before


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"batch_size": 2.5},
        {"num_negatives": 0},
        {"num_negatives": True},
        {"resample_every": -1},
        {"layout": "wide"},
        {"split": "user"},
        {"val_size": 1},
        {"val_size": 0.5, "test_size": 0.5},
        {"shuffle": "no"},
        {"seed": None},
        {"device": "gpu"},
        {"backend": "jax"},
        {"eval_batch_size": 0},
    ],
    ids=str,
)
def test_bad_options_are_named(options):
    with pytest.raises(DataError, match=next(iter(options))):
        BPRDataModule(**options)


def test_padding_is_no_training_pair():
    datamodule = BPRDataModule(np.array([[0, 0], [1, 1]]), split="none")
    found = datamodule.is_training_pair(torch.tensor([0, -1, 0]), torch.tensor([0, 0, -1]))
    assert found.tolist() == [True, False, False]
