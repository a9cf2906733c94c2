"""The same source and options give the released batches, splits, fingerprints and files."""

import numpy as np
import pytest
import torch

from freshbatch import PredictBatch

from . import batches, predictions, splits
from .helpers import digest, recorded


def corrected_prediction_batches(case, released):
    """The release recommended the items that `min_value` drops. `seen` must gain just those."""
    cleaned, whole = batches.build(case), batches.build(case, min_value=None, k_core=1)
    in_splits, everything = (
        torch.from_numpy(sum(map(data.matrix, ("train", "val", "test"))).toarray() > 0)
        for data in (cleaned, whole)
    )
    users = torch.arange(cleaned.num_users)
    assert f"1 batches, {digest([PredictBatch(users, in_splits)])}" == released
    seen = everything[np.isin(whole.user_ids, cleaned.user_ids)]
    seen = seen[:, np.isin(whole.item_ids, cleaned.item_ids)]
    assert seen.sum() > in_splits.sum()
    return f"1 batches, {digest([PredictBatch(users, seen)])}"


@pytest.mark.parametrize("case", recorded("batches"))
def test_batches_and_fingerprints_are_the_released_ones(case):
    released = recorded("batches")[case]
    if "min_value" in batches.CASES[case]:
        released = released | {"predict": corrected_prediction_batches(case, released["predict"])}
    assert batches.describe(case) == released

    in_small_chunks = batches.build(case, backend="torch", chunk_size=100)
    assert batches.describe_batches(in_small_chunks).items() <= released.items()


@pytest.mark.parametrize("rule", recorded("splits"))
def test_a_split_rounds_and_shuffles_as_released(rule):
    assert splits.describe(rule) == recorded("splits")[rule]


@pytest.mark.parametrize("case", recorded("predictions"))
def test_prediction_files_are_the_released_ones(case):
    assert predictions.describe(case) == recorded("predictions")[case]
