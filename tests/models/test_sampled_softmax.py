"""The public loss, and the models that train by it."""

import pytest
import torch
from torch.nn import functional

import freshbatch as fb
from freshbatch import DataError, models
from freshbatch.models import sampled_softmax
from tests.contract.cases import triples
from tests.helpers import quiet_trainer
from tests.serving.helpers import clicks, table

# The first has a kernel, and the second takes the path of other devices.
both_paths = pytest.mark.parametrize("dtype", [torch.float32, torch.float64])


def inputs(dtype, spread=3):
    torch.manual_seed(0)
    pos, neg = (spread * torch.randn(size, dtype=dtype) for size in [(6,), (6, 37)])
    return pos.requires_grad_(), neg.requires_grad_(), torch.rand(6, 37) < 0.7, torch.randn(37)


@both_paths
@pytest.mark.parametrize("spread", [0.1, 3, 300])
def test_it_is_the_cross_entropy_against_corrected_true_negatives(dtype, spread):
    pos, neg, mask, log_q = inputs(dtype, spread)
    logits = torch.cat([pos[:, None], (neg - log_q).masked_fill(~mask, -torch.inf)], 1)
    expected = functional.cross_entropy(logits.double(), torch.zeros(6, dtype=int))
    loss = sampled_softmax(pos, neg, mask, log_q)
    assert loss.item() == pytest.approx(expected.item(), rel=1e-6)
    gradients = (torch.autograd.grad(each, (pos, neg)) for each in (loss, expected))
    torch.testing.assert_close(*gradients, atol=1e-7, rtol=1e-5)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
def test_a_row_with_no_true_negative_has_no_loss_and_no_nan(dtype):
    pos, neg, mask, log_q = inputs(dtype)
    mask[0] = False
    sampled_softmax(pos, neg, mask, log_q).backward()
    assert neg.grad.isfinite().all()
    assert (pos.grad[0], neg.grad[0].abs().sum()) == (0, 0)
    assert sampled_softmax(pos, neg, mask & False).item() == 0


@both_paths
def test_a_nan_score_counts_only_where_it_is_a_negative(dtype):
    pos, neg, mask, _ = inputs(dtype)
    assert sampled_softmax(pos, neg.where(mask, torch.nan), mask).isfinite()
    for nan in (torch.nan, -torch.nan):
        assert sampled_softmax(pos, neg.where(torch.arange(37) > 3, nan), mask).isnan()


@both_paths
def test_rows_and_weights_count_as_repeated_rows_do(dtype):
    pos, neg, mask, log_q = inputs(dtype)
    row = torch.tensor([0, 0, 0, 1, 2, 3, 4, 5])
    expected = sampled_softmax(pos[row], neg[row], mask[row], log_q).item()
    assert sampled_softmax(pos[row], neg, mask, log_q, row=row).item() == pytest.approx(expected)
    weighted = sampled_softmax(pos, neg, mask, log_q, weight=row.bincount())
    assert weighted.item() == pytest.approx(expected)


def test_wrong_shapes_are_refused():
    pos, neg, mask, log_q = inputs(torch.float32)
    for arguments in [(pos[:, None], neg, mask), (pos, neg, mask.float()), (pos, neg, mask, pos)]:
        with pytest.raises(DataError, match=r"takes pos_scores \[B\]"):
            sampled_softmax(*arguments)
    assert sampled_softmax(pos, neg, mask, log_q) > 0


@pytest.mark.parametrize("kind", [models.MatrixFactorization, models.LightGCN, models.TwoTower])
@pytest.mark.parametrize("module", [fb.BPRDataModule, fb.UserBatchDataModule])
def test_recommenders_learn_tastes_from_shared_pools(kind, module):
    size = 64 if module is fb.BPRDataModule else 12
    datamodule = module(table(clicks()), layout="shared", num_negatives=32, batch_size=size)
    torch.manual_seed(0)
    model = kind(datamodule.num_users, datamodule.num_items, dim=8, lr=0.05, lr_decay=1)
    trainer = quiet_trainer(max_epochs=6, limit_val_batches=0)
    trainer.fit(model, datamodule=datamodule)
    assert trainer.test(model, datamodule, verbose=False)[0]["test/recall@10"] > 0.9


def link_model(kind, datamodule):
    torch.manual_seed(0)
    if kind is not models.GCNAutoEncoder:
        return kind(datamodule.num_entities, datamodule.num_relations, dim=4)
    return kind(datamodule.num_entities, hidden=8, dim=4).take_ids(datamodule)


LINK_MODELS = [models.ComplEx, models.DistMult, models.RotatE, models.GCNAutoEncoder]


@pytest.mark.parametrize("kind", LINK_MODELS)
def test_one_to_n_has_the_loss_and_gradients_of_scoring_every_edge_against_all(kind):
    results = []
    for options in ({"layout": "one_to_n"}, {"num_negatives": 0}):
        datamodule = fb.LinkDataModule(triples(0), reciprocal=True, **options)
        model, (batch,) = link_model(kind, datamodule), datamodule.train_dataloader()
        loss = model.training_step(batch, 0)
        results.append([loss, *torch.autograd.grad(loss, list(model.parameters()))])
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("kind", LINK_MODELS)
def test_a_link_model_scores_a_shared_pool_as_it_scores_triples(kind):
    datamodule = fb.LinkDataModule(triples(0), layout="shared", corrupt="both", num_negatives=21)
    model, (batch,) = link_model(kind, datamodule), datamodule.train_dataloader()
    model.n3 = model.l2 = 0
    head, relation, tail = (column[:, None] for column in batch[:3])
    sides = model(head, relation, batch.neg[:11]), model(batch.neg[11:], relation, tail)
    parts = zip(sides, batch.neg_mask.split(11, 1), batch.log_q.split(11), strict=True)
    expected = sum(sampled_softmax(model(*batch[:3]), *part) for part in parts) / 2
    torch.testing.assert_close(model.training_step(batch, 0), expected)


def test_rotate_scores_the_distance_after_a_rotation():
    model = models.RotatE(5, 2, dim=3)
    entities = torch.complex(*model.entities.weight.chunk(2, 1))
    rotations = torch.polar(torch.ones(2, 3), torch.pi * model.relations.weight)
    expected = -(entities[:, None] * rotations[1] - entities).abs().square().sum(-1)
    everyone, relation = torch.arange(5), torch.ones(5, dtype=int)
    torch.testing.assert_close(model.score_tails(everyone, relation), expected)
    torch.testing.assert_close(model.score_heads(relation, everyone), expected.T)


def test_a_retriever_needs_the_softmax_for_a_shared_pool():
    datamodule = fb.FeverDataModule(layout="shared", cache=False)
    batch = next(iter(datamodule.train_dataloader()))
    assert models.CLSM(datamodule.vocab_size, channels=4, dim=4).training_step(batch, 0) > 0
    with pytest.raises(DataError, match="set layout='grouped'"):
        models.SharedTower(datamodule.vocab_size, dim=4, loss="pair").training_step(batch, 0)
