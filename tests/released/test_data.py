"""The same source and options give the released batches, splits, fingerprints and files."""

import pytest

from . import batches, predictions, splits
from .helpers import recorded


@pytest.mark.parametrize("case", recorded("batches"))
def test_batches_and_fingerprints_are_the_released_ones(case):
    assert batches.describe(case) == recorded("batches")[case]

    in_small_chunks = batches.build(case, backend="torch", chunk_size=100)
    assert batches.describe_batches(in_small_chunks).items() <= recorded("batches")[case].items()


@pytest.mark.parametrize("rule", recorded("splits"))
def test_a_split_rounds_and_shuffles_as_released(rule):
    assert splits.describe(rule) == recorded("splits")[rule]


@pytest.mark.parametrize("case", recorded("predictions"))
def test_prediction_files_are_the_released_ones(case):
    assert predictions.describe(case) == recorded("predictions")[case]
