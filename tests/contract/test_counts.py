"""A count that asks for absurd memory is refused during set-up, by its name."""

from functools import partial

import numpy as np
import pytest
import torch

from freshbatch import (
    BPRDataModule,
    DataError,
    DenseGraphDataModule,
    LinkDataModule,
    ObservationDataModule,
    Ragged,
)
from tests.fever.helpers import claim, module

PAIRS = np.stack([np.arange(400) // 10, np.arange(400) * 7 % 101], axis=1)
bpr, observation, link = (
    partial(kind, PAIRS) for kind in (BPRDataModule, ObservationDataModule, LinkDataModule)
)
graph = partial(DenseGraphDataModule, [{"num_nodes": 3, "edge_index": [[0], [1]]}], split="none")
fever = partial(module, [claim(1, "a", ["P1"]), claim(2, "b", ["P2"])])


@pytest.mark.parametrize("count", [10**9, 10**30])
@pytest.mark.parametrize(
    ("make", "option"),
    [
        (partial(bpr, layout="grouped"), "num_negatives"),
        (partial(bpr, batch_size=10**9), "num_negatives"),
        (partial(bpr, negatives="hard"), "num_negatives"),
        (partial(bpr, negatives="hard"), "num_candidates"),
        (partial(bpr, distinct=True), "num_negatives"),
        (bpr, "eval_negatives"),
        (partial(observation, negatives="hard"), "num_negatives"),
        (link, "num_negatives"),
        (partial(link, layout="flat", corrupt="both"), "num_negatives"),
        (partial(link, num_nodes=10**5), "eval_negatives"),
        (graph, "num_negatives"),
        (fever, "num_candidates"),
        (fever, "candidate_depth"),
        (fever, "eval_candidates"),
        (partial(fever, negatives="mined"), "pool_size"),
    ],
)
def test_absurd_counts_are_refused(make, option, count):
    with pytest.raises(DataError, match=option):
        make(**{option: count}).setup()


def test_an_absurd_number_of_nodes_is_refused():
    with pytest.raises(DataError, match="num_nodes"):
        link(num_nodes=10**30).setup()


def test_evaluation_negatives_that_a_wide_catalogue_could_offer_are_refused():
    source = np.stack([np.arange(100_000) // 10, np.arange(100_000) * 10], axis=1)
    with pytest.raises(DataError, match=r"eval_negatives=900000 .* raise max_batch_bytes"):
        BPRDataModule(source, eval_negatives=900_000).setup()


def test_large_counts_that_need_no_memory_still_work():
    assert len(next(iter(bpr(num_negatives=10**9).train_dataloader())).neg) == 4096
    small = link(eval_negatives=10**30)
    assert len(small.triples("val_negatives")) + len(small.triples("test_negatives")) > 9000
    assert len(next(iter(fever(pool_size=10**9, chunk_size=10**30).train_dataloader())).label) == 2


@pytest.mark.parametrize(
    ("make", "size"),
    [(partial(bpr, layout="grouped"), 6 * 8), (link, 7 * 8), (partial(link, layout="flat"), 180)],
)
def test_a_training_batch_is_measured_to_the_byte(make, size):
    batch = next(iter(make(batch_size=10, max_batch_bytes=10 * size).train_dataloader()))
    assert sum(field.nbytes for field in batch) == 10 * size
    with pytest.raises(DataError, match=f"would take {10 * size:,} bytes"):
        make(batch_size=10, max_batch_bytes=10 * size - 1).setup()


@pytest.mark.parametrize(
    "call",
    [
        lambda table: table.draw_absent([0], 10**9, key=0),
        lambda table: table.draw_absent([], 10**12, key=0),
        lambda table: table.draw_members([0], 10**9, key=0),
        lambda table: table.pad([0], width=10**9),
        lambda table: table.contains(torch.zeros(10**5, 1).long(), torch.arange(10**5)),
    ],
)
def test_a_table_refuses_absurd_results(call):
    with pytest.raises(DataError, match="Ask for less in one call"):
        call(Ragged.from_lists([[1]], num_ids=3))


def test_an_absurd_depth_of_search_is_refused():
    with pytest.raises(DataError, match="depth=1000000000 for each of 1 claims"):
        fever().lexical_ranking([0], depth=10**9)
