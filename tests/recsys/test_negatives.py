"""Negatives by popularity, by weight, and mined by the model."""

import lightning
import numpy as np
import pytest
import torch
from scipy.stats import chisquare

from freshbatch import BPRDataModule, DataError, ObservationDataModule
from tests.helpers import epoch, quiet_trainer, random_matrix, same


@pytest.mark.parametrize("exponent", [0, 0.75, 2, -1])
def test_popularity_draws_are_exact_for_every_user(exponent):
    datamodule = BPRDataModule(
        random_matrix(12, 15, density=0.5),
        negatives="popularity",
        popularity_exponent=exponent,
        num_negatives=3000,
    )
    user, _, neg = (column.numpy() for column in epoch(datamodule))
    train = datamodule.matrix().toarray() > 0
    for row, held in enumerate(train):
        counts = np.bincount(neg[user == row], minlength=15)
        weights = train.sum(0)[~held].astype(float) ** exponent
        assert not counts[held].any()
        assert chisquare(counts[~held], weights / weights.sum() * counts.sum()).pvalue > 1e-4


def test_popularity_comes_from_training_alone():
    source = {"train": np.array([[0, 0], [1, 1]]), "test": np.array([[0, 2], [1, 2]])}
    assert set(
        epoch(BPRDataModule(source, negatives="popularity", num_negatives=50))[2].tolist()
    ) == {0, 1}


@pytest.mark.parametrize(
    "weights", [[5, 0, 1], torch.tensor([5.0, 0, 1]), {"c": 1, "b": 0, "a": 5}]
)
def test_item_weights_in_order_or_by_id(tmp_path, weights):
    (path := tmp_path / "a.csv").write_text("user,item\n1,a\n2,b\n3,c\n")
    user, item, label = epoch(ObservationDataModule(path, item_weights=weights, num_negatives=99))
    assert [set(item[(user == u) & (label == 0)].tolist()) for u in range(3)] == [{2}, {0, 2}, {0}]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"item_weights": [1, 0]}, "User 0 .*no negative with a weight above 0.*skip_full_users"),
        ({"item_weights": [1]}, "must be 2 numbers"),
        ({"item_weights": [1, -1]}, "gives 1 -1.0"),
        ({"item_weights": [1, np.nan]}, "gives 1 nan"),
        ({"item_weights": [0, 0]}, "all 0"),
        ({"item_weights": {0: 1}}, "lacks 1 items"),
        ({"negatives": "popularity", "distinct": True}, "distinct=True cannot"),
        ({"negatives": np.ones(2)}, "item_weights"),
        ({"negatives": "hard", "resample_every": 0}, "resample_every from 1"),
        ({"negatives": "easy"}, "'uniform', 'popularity', 'hard'"),
    ],
)
def test_bad_weights_are_named(options, message):
    with pytest.raises(DataError, match=message):
        BPRDataModule(np.array([[0, 0], [1, 1]]), **options).setup()


class PrefersHighItems(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.frozen, self.calls = torch.nn.Linear(1, 1).eval(), []

    def score_items(self, user, items):
        self.calls.append((self.training, torch.is_grad_enabled(), items.numel()))
        return items.float()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

    def training_step(self, batch, batch_idx):
        return self.frozen.bias.sum()


@pytest.mark.parametrize(
    "backend", ["numba", "torch", pytest.param("triton", marks=pytest.mark.triton)]
)
@pytest.mark.parametrize("extra", [{}, {"distinct": True}, {"item_weights": range(1, 31)}], ids=str)
def test_the_highest_of_m_fresh_candidates_is_kept(backend, extra):
    device = "cuda" if backend == "triton" and torch.cuda.is_available() else "cpu"
    options = {"source": random_matrix(4, 30), "shuffle": False, **extra}
    candidates = epoch(BPRDataModule(num_negatives=2 * 3, **options), 5)[2].view(-1, 3)
    options |= {"negatives": "hard", "num_negatives": 2, "num_candidates": 3}
    for module, layout in [
        (BPRDataModule, {}),
        (BPRDataModule, {"layout": "grouped"}),
        (ObservationDataModule, {}),
    ]:
        datamodule = module(backend=backend, device=device, **options, **layout)
        datamodule.resample(5, scorer=PrefersHighItems())
        _, second, third = epoch(datamodule, 5)
        negatives = third.flatten() if module is BPRDataModule else second[third == 0]
        assert same([negatives], [candidates.amax(1)])


def test_more_candidates_than_a_byte_can_number():
    options = {"negatives": "hard", "num_candidates": 999, "distinct": True, "num_negatives": 1}
    datamodule = BPRDataModule(
        np.array([[user, 999 * (user == 9)] for user in range(10)]), **options
    )
    datamodule.resample(1, scorer=PrefersHighItems())
    assert sorted(epoch(datamodule, 1)[2].tolist()) == [998] + [999] * 9


def test_mining_is_bounded_without_gradients_and_restores_each_mode():
    model = PrefersHighItems()
    datamodule = BPRDataModule(random_matrix(), negatives="hard", chunk_size=1600)
    datamodule.resample(1, scorer=model)
    datamodule.resample(1, scorer=model)
    assert sum(size for *_, size in model.calls) == datamodule.matrix().nnz * 4 * 8
    assert all(call[:2] == (False, False) and call[2] <= 1600 for call in model.calls)
    assert (model.training, model.frozen.training) == (True, False)


@pytest.mark.filterwarnings("ignore:Found 1 module")
@pytest.mark.parametrize(("every", "rounds"), [(1, 4), (3, 1)])
def test_the_hook_mines_once_for_each_fresh_epoch_after_the_first(every, rounds):
    model = PrefersHighItems()
    datamodule = BPRDataModule(random_matrix(), negatives="hard", resample_every=every)
    quiet_trainer(max_epochs=4, limit_val_batches=0).fit(model, datamodule=datamodule)
    assert len(model.calls) == rounds
    assert same(epoch(datamodule, 0), epoch(BPRDataModule(random_matrix()), 0))


def test_a_missing_or_unfit_scorer_is_explained():
    model = PrefersHighItems()
    datamodule = BPRDataModule(random_matrix(), negatives="hard")
    with pytest.raises(DataError, match=r"resample\(epoch, scorer=model\)"):
        epoch(datamodule, 1)
    model.score_items = lambda user, items: user
    with pytest.raises(DataError, match="one score per item"):
        datamodule.resample(1, scorer=model)
    model.score_items = None
    trainer = quiet_trainer(max_epochs=1, limit_val_batches=0)
    with pytest.raises(DataError, match=r"PrefersHighItems cannot mine.*score_items\(user"):
        trainer.fit(model, datamodule=datamodule)
    assert trainer.global_step == 0


def test_candidates_go_to_the_models_device():
    model, devices = PrefersHighItems().to("meta"), []
    model.score_items = lambda user, items: devices.append(items.device) or torch.zeros(items.shape)
    BPRDataModule(random_matrix(), negatives="hard").resample(1, scorer=model)
    assert devices == [torch.device("meta")]
