"""A user's NegativeSampler, in every DataModule that draws ids."""

import pytest
import torch

from freshbatch import (
    BPRDataModule,
    DataError,
    FeverDataModule,
    ItemSet,
    ItemSetDict,
    LinkDataModule,
    NegativeSampler,
    ObservationDataModule,
    Ragged,
)
from tests.contract.cases import CASES, claims, equal, one_pass, triples, weights
from tests.fever.helpers import claim, numbered_pages
from tests.helpers import epoch, random_matrix, run_cli, same

drawing_cases = pytest.mark.parametrize("name", ["bpr", "observation", "link", "fever"])


class Next(NegativeSampler):
    def sample(self, known, rows, positives, key):
        rows += 1  # in place, which must not reach the batch
        return positives.add_(1) % known.num_ids


class SmallestOfThree(NegativeSampler):
    def sample(self, known, rows, positives, key):
        assert known.contains(rows, positives).all() or len(known.pairs) == 0
        return known.draw_absent(rows, 3, key).amin(1)


class Returning(NegativeSampler):
    def __init__(self, result):
        self.result = result

    def sample(self, known, rows, positives, key):
        return self.result(rows)


@pytest.mark.parametrize("layout", ["flat", "grouped"])
def test_bpr_triples_get_the_samplers_items(layout):
    user, pos, neg = epoch(BPRDataModule(random_matrix(), negatives=Next(), layout=layout))
    assert same((user, pos), epoch(BPRDataModule(random_matrix(), layout=layout))[:2])
    assert (neg.view(len(pos), -1) == (pos[:, None] + 1) % 40).all()


def test_observations_get_the_samplers_items():
    options = {"negatives": Next(), "num_negatives": 1, "shuffle": False}
    _, item, label = epoch(ObservationDataModule(random_matrix(), **options))
    assert torch.equal(item[label == 0], (item[label > 0] + 1) % 40)


def test_both_ends_of_a_link_get_the_samplers_entities():
    options = {"negatives": Next(), "num_negatives": 2, "corrupt": "both"}
    head, _, tail, neg = epoch(LinkDataModule(triples(0), **options))[:4]
    assert torch.equal(neg, (torch.stack([tail, head], 1) + 1) % 20)


def test_in_a_typed_graph_ids_count_within_the_node_type():
    pairs = torch.tensor([[0, 0], [1, 1], [2, 2], [0, 3]])
    source = ItemSetDict({"user:like:item": ItemSet(pairs), "user:see:ad": ItemSet(pairs[:3])})
    datamodule = LinkDataModule(source, negatives=Next(), num_negatives=1, split="none")
    _, _, tail, neg = epoch(datamodule)[:4]
    following = {
        node: nodes[(at + 1) % len(nodes)]
        for nodes in datamodule.node_types.values()
        for at, node in enumerate(nodes)
    }
    assert neg[:, 0].tolist() == [following[node] for node in tail.tolist()]


def test_the_slots_after_a_claims_gold_get_the_samplers_evidence():
    datamodule = FeverDataModule(claims(0), negatives=Next(), num_candidates=3)
    (batch,) = datamodule.train_dataloader()
    assert (batch.label == torch.tensor([1, 0, 0])).all()
    assert (batch.evidence_index[:, 1:] == (batch.evidence_index[:, :1] + 1) % 30).all()


def test_a_claim_without_gold_is_still_judged_on_what_was_retrieved():
    source = {"train": [claim(0, "First of P3", ["P3"]), claim(1, "P5")], "pages": numbered_pages()}
    options = {"task": "verify", "num_candidates": 3, "shuffle": False}
    (own,), (plain,) = (
        FeverDataModule(source, negatives=negatives, **options).train_dataloader()
        for negatives in (Next(), "uniform")
    )
    assert sorted(own.evidence_index[0].tolist()) == [6, 7, 7]
    assert torch.equal(own.evidence_index[1], plain.evidence_index[1])


@drawing_cases
def test_draws_from_the_key_are_fresh_and_independent_of_chunks_and_storage(name):
    def batches(number, **options):
        options |= {"negatives": SmallestOfThree(), "shuffle": False}
        return one_pass(CASES[name].datamodule(**options).train_dataloader(), number)

    assert not equal(batches(0), batches(1))
    assert equal(batches(0), batches(1, resample_every=2))
    assert equal(batches(1), batches(1, chunk_size=1, storage="host", device="cpu:0"))


def test_both_layouts_hold_the_same_negatives_and_none_is_a_positive():
    options = {"negatives": SmallestOfThree(), "shuffle": False}
    flat = BPRDataModule(random_matrix(), **options)
    user, _, neg = epoch(flat)
    grouped = epoch(BPRDataModule(random_matrix(), layout="grouped", **options))[2]
    assert torch.equal(grouped.view(-1), neg)
    assert not flat.is_training_pair(user, neg).any()


@drawing_cases
def test_a_run_with_a_sampler_resumes_exactly(tmp_path, caplog, name):
    case, flags = CASES[name], {"options": {"negatives": SmallestOfThree()}, "max_epochs": 2}
    case.fit(max_steps=2, **flags).save_checkpoint(path := tmp_path / "a.ckpt")
    assert equal(weights(case.fit(path, seed=1, **flags)), weights(case.fit(**flags)))
    assert "pass that sampler again" not in caplog.text
    case.fit(path, max_steps=3, options={"negatives": "uniform"})
    assert "trained with the sampler SmallestOfThree" in caplog.text


@pytest.mark.parametrize("name", ["bpr", "link", "fever"])
def test_a_samplers_own_tables_move_with_the_data(name):
    sampler = Next()
    sampler.similar, sampler.fallback = Ragged.from_lists([[0]], 1), Next()
    sampler.fallback.weights = torch.ones(1)
    CASES[name].datamodule(negatives=sampler, device="meta", storage="device").setup()
    assert sampler.similar.lengths.is_meta
    assert sampler.fallback.weights.is_meta


def test_a_config_can_name_a_sampler(tmp_path):
    sampler = "++datamodule.negatives={_target_:tests.core.test_samplers.Next}"
    own = run_cli(
        tmp_path / "own", "datamodule=bpr", sampler, "trainer.max_epochs=1", "plots=false"
    )
    assert own != run_cli(
        tmp_path / "plain", "datamodule=bpr", "trainer.max_epochs=1", "plots=false"
    )


@drawing_cases
@pytest.mark.parametrize(
    ("result", "message"),
    [
        (lambda rows: rows + 999, "Returning.sample holds .*, outside 0 to"),
        (lambda rows: rows[:, None], "Returning.sample must be a tensor, torch.int64"),
        (lambda rows: None, "not NoneType"),
    ],
)
def test_wrong_results_are_refused(name, result, message):
    with pytest.raises(DataError, match=message):
        one_pass(CASES[name].datamodule(negatives=Returning(result)).train_dataloader())


@pytest.mark.parametrize(
    ("module", "options", "message"),
    [
        (BPRDataModule, {"negatives": Next}, r"Pass Next\(\)"),
        (BPRDataModule, {"negatives": Next(), "distinct": True}, "makes its own choices"),
        (BPRDataModule, {"negatives": Next(), "item_weights": [1]}, "makes its own choices"),
        (LinkDataModule, {"negatives": "hard"}, "must be one of 'uniform'"),
        (FeverDataModule, {"negatives": Next(), "hard_fraction": 0.5}, "or a sampler"),
    ],
)
def test_options_that_a_sampler_would_ignore_are_refused(module, options, message):
    with pytest.raises(DataError, match=message):
        module(**options)
