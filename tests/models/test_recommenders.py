import copy
import math

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

from freshbatch import BPRDataModule, DataError, ObservationDataModule, UserBatchDataModule
from freshbatch.models import LightGCN, MatrixFactorization, MultVAE, NeuMF, Popularity
from tests.helpers import quiet_trainer, random_matrix, same

MODELS = [
    (MatrixFactorization, {}),
    *((NeuMF, {"variant": variant}) for variant in ("neumf", "gmf", "mlp")),
]


def datamodule_for(model_class):
    if model_class is NeuMF:
        return ObservationDataModule(random_matrix(), binarize=True)
    return (UserBatchDataModule if model_class is MultVAE else BPRDataModule)(random_matrix())


@pytest.mark.parametrize(("model_class", "options"), MODELS)
def test_ranking_scores_are_the_trained_scores(model_class, options):
    torch.manual_seed(0)
    model = model_class(20, 3000, **options)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    user = torch.arange(20)
    torch.testing.assert_close(model.score_all(user), model(user[:, None], torch.arange(3000)))


@pytest.mark.parametrize("neg", [[1, 2], [[1, 1], [2, 2]]])
def test_the_bpr_loss(neg):
    model = MatrixFactorization(1, 3, dim=1, l2=0.1)
    model.users.weight.data = torch.tensor([[2.0]])
    model.items.weight.data = torch.tensor([[1.0], [0.0], [3.0]])
    loss = model.training_step((torch.tensor([0, 0]), torch.tensor([0, 0]), torch.tensor(neg)), 0)
    ranking = (math.log1p(math.exp(-2)) + math.log1p(math.exp(4))) / 2
    assert loss.item() == pytest.approx(ranking + 0.1 * (4 + 1 + 9 / 2))


@pytest.mark.parametrize(("model_class", "options"), [*MODELS, (LightGCN, {}), (MultVAE, {})])
def test_a_checkpoint_loads_without_the_datamodule(tmp_path, model_class, options):
    model = model_class(np.int64(30), 40, k=OmegaConf.create([5, 100]), **options)
    trainer = quiet_trainer(max_epochs=1)
    trainer.fit(model, datamodule=datamodule_for(model_class))
    assert trainer.callback_metrics["val/recall@100"] == 1
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    assert torch.load(tmp_path / "a.ckpt", weights_only=True)["freshbatch_format"] == 2
    loaded = model_class.load_from_checkpoint(tmp_path / "a.ckpt")
    assert same(loaded.parameters(), model.parameters())


@pytest.mark.parametrize("value", [5, -1])
def test_cross_entropy_refuses_even_one_label_outside_0_to_1(value):
    source = np.array([[0, 0, 1], [1, 1, 0.5], [2, 2, value]])
    datamodule = ObservationDataModule(source, batch_size=2, shuffle=False, split="none")
    with pytest.raises(DataError, match=f"got {value}. Set binarize=True"):
        quiet_trainer(max_epochs=1, limit_val_batches=0).fit(NeuMF(3, 3), datamodule=datamodule)


@pytest.mark.parametrize(
    ("model_class", "other", "message"),
    [(NeuMF, MatrixFactorization, "datamodule=observation"), (MatrixFactorization, NeuMF, "=bpr")],
)
def test_a_model_names_the_datamodule_that_it_needs(model_class, other, message):
    with pytest.raises(DataError, match=message):
        quiet_trainer(max_epochs=1).fit(model_class(30, 40), datamodule=datamodule_for(other))


def test_lightgcn_and_its_gradient_are_the_dense_formulas():
    torch.manual_seed(0)
    matrix = random_matrix(6, 8, density=0.15)
    model = LightGCN(6, 8, dim=3, layers=3)
    model.set_history(matrix)
    graph = torch.zeros(14, 14)
    graph[:6, 6:] = torch.from_numpy(matrix.toarray() > 0)
    graph = graph + graph.T
    scale = graph.sum(1).clamp(min=1).rsqrt()
    nodes = sum((scale[:, None] * graph * scale).matrix_power(hop) for hop in range(4)) / 4
    nodes = nodes @ model.nodes.weight
    both = model.score_all(torch.arange(6)), nodes[:6] @ nodes[6:].T
    torch.testing.assert_close(*both, atol=1e-9, rtol=1e-4)
    gradients = [torch.autograd.grad(scores.exp().sum(), model.nodes.weight) for scores in both]
    torch.testing.assert_close(*gradients)


def test_lightgcn_never_scores_with_stale_weights():
    model, other = LightGCN(30, 40).eval(), LightGCN(30, 40).eval()
    user = torch.arange(30)
    with torch.no_grad():
        for each in (model, other):
            each.set_history(random_matrix())
            each.score_all(user)
        model.load_state_dict(other.state_dict())
        assert torch.equal(model.score_all(user), other.score_all(user))
    trainer = quiet_trainer(max_epochs=1, num_sanity_val_steps=1)
    trainer.validate(model, datamodule=datamodule_for(LightGCN), verbose=False)
    trainer.fit(model.train(), datamodule=datamodule_for(LightGCN))
    expected = model.train().score_all(user)
    with torch.no_grad():
        assert torch.equal(model.eval().score_all(user), expected)


@pytest.mark.filterwarnings("ignore:Sparse CSR")
@pytest.mark.parametrize("layout", ["coo", "csr"])
def test_multvae_trains_alike_on_sparse_rows_and_scores_from_training_items(layout):
    def fit(layout):
        torch.manual_seed(0)
        model = MultVAE(30, 40, dim=4, hidden=8)
        quiet_trainer(max_epochs=2).fit(model, datamodule=datamodule(layout))
        return model.eval()

    def datamodule(layout):
        return UserBatchDataModule(random_matrix(density=0.05), layout=layout, batch_size=8)

    model = fit(layout)
    assert same(model.parameters(), fit("dense").parameters())
    rows = torch.from_numpy(datamodule(layout).matrix().toarray())
    assert torch.equal(model.score_all(torch.arange(30)), model(rows))


@pytest.mark.parametrize("model_class", [LightGCN, MultVAE, Popularity])
def test_models_that_need_the_training_pairs_say_so(model_class):
    with pytest.raises(DataError, match="set_history"):
        model_class(3, 4).score_all(torch.tensor([0]))
    with pytest.raises(DataError, match="built for 3 users"):
        model_class(3, 4).set_history(random_matrix())


@pytest.mark.filterwarnings("ignore:.*configure_optimizers")
def test_popularity_counts_training_users_only():
    source = {"train": np.array([[0, 1, 1], [1, 1, 1], [2, 0, 9]]), "val": np.array([[0, 2]])}
    model, trainer = Popularity(3, 3), quiet_trainer(max_epochs=5)
    trainer.fit(model, datamodule=BPRDataModule(source))
    assert model.score_all(torch.tensor([0])).argsort(descending=True).tolist() == [[1, 0, 2]]


def test_gradients_can_be_clipped_in_mixed_precision_and_used_models_copied():
    model = LightGCN(30, 40)
    before = model.nodes.weight.detach().clone()
    trainer = quiet_trainer(max_epochs=1, precision="bf16-mixed", gradient_clip_val=1)
    trainer.fit(model, datamodule=datamodule_for(LightGCN))
    assert not torch.equal(model.nodes.weight, before)
    user = torch.arange(30)
    assert torch.equal(copy.deepcopy(model).score_all(user), model.score_all(user))
