import math

import numpy as np
import pytest
import torch
from helpers import quiet_trainer, random_matrix, same
from omegaconf import OmegaConf

from freshbatch import BPRDataModule, DataError, ObservationDataModule
from freshbatch.models import MatrixFactorization, NeuMF

MODELS = [
    (MatrixFactorization, {}),
    *((NeuMF, {"variant": variant}) for variant in ("neumf", "gmf", "mlp")),
]


def datamodule_for(model_class):
    if model_class is NeuMF:
        return ObservationDataModule(random_matrix(), binarize=True)
    return BPRDataModule(random_matrix())


@pytest.mark.parametrize(("model_class", "options"), MODELS)
def test_ranking_scores_are_the_trained_scores(model_class, options):
    torch.manual_seed(0)
    model = model_class(20, 3000, **options)
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    user = torch.arange(20)
    torch.testing.assert_close(model.score_all(user), model(user[:, None], torch.arange(3000)))


@pytest.mark.filterwarnings("ignore:You are trying to `self.log")
@pytest.mark.parametrize("neg", [[1, 2], [[1, 1], [2, 2]]])
def test_the_bpr_loss(neg):
    model = MatrixFactorization(1, 3, dim=1, l2=0.1)
    model.users.weight.data = torch.tensor([[2.0]])
    model.items.weight.data = torch.tensor([[1.0], [0.0], [3.0]])
    loss = model.training_step((torch.tensor([0, 0]), torch.tensor([0, 0]), torch.tensor(neg)), 0)
    ranking = (math.log1p(math.exp(-2)) + math.log1p(math.exp(4))) / 2
    assert loss.item() == pytest.approx(ranking + 0.1 * (4 + 1 + 9 / 2))


@pytest.mark.parametrize(("model_class", "options"), MODELS)
def test_a_checkpoint_loads_without_the_datamodule(tmp_path, model_class, options):
    model = model_class(np.int64(30), 40, k=OmegaConf.create([5, 100]), **options)
    trainer = quiet_trainer(max_epochs=1)
    trainer.fit(model, datamodule=datamodule_for(model_class))
    assert trainer.callback_metrics["val/recall@100"] == 1
    trainer.save_checkpoint(tmp_path / "a.ckpt")
    assert torch.load(tmp_path / "a.ckpt", weights_only=True)["freshbatch_format"] == 1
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
