import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from freshbatch import BPRDataModule, DataError
from freshbatch.ops.peel_kernels import in_core


@given(st.integers(0, 2**32), st.integers(0, 5), st.integers(0, 5))
def test_peeling_leaves_what_dropping_in_rounds_leaves(seed, per_user, per_item):
    random = np.random.default_rng(seed)
    held = random.random((15, 12)) < random.uniform(0.1, 0.5)
    held[3, 4] = True
    user, item = (index.astype(np.int32) for index in held.nonzero())
    for _ in range(held.size):
        held &= (held.sum(1, keepdims=True) >= per_user) & (held.sum(0) >= per_item)
    assert in_core(user, item, per_user, per_item).tolist() == held[user, item].tolist()


def test_a_long_chain_is_dropped_up_to_the_core():
    core, link = np.argwhere(1 - np.eye(3)), np.arange(200_000)
    pairs = np.concatenate([core, np.stack([3 + link // 2, 2 + (link + 1) // 2], axis=1)])
    kept = BPRDataModule(pairs, k_core=2, split="none").matrix()
    assert np.array_equal(np.transpose(kept.nonzero()), core)


@pytest.mark.parametrize("options", [{"k_core": 10**30}, {"k_core": 2, "min_value": 9}])
def test_a_core_with_no_pairs_is_an_error(options):
    with pytest.raises(DataError, match="holds no user-item pairs"):
        BPRDataModule(np.array([[0, 0, 1], [1, 1, 1]]), **options).setup()
