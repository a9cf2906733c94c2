"""`load_from_checkpoint` rebuilds a user's subclass, however its constructor is written."""

import copy
import pickle

import numpy as np
import pytest
import torch
from lightning.pytorch.loggers import CSVLogger
from omegaconf import OmegaConf

from freshbatch import BPRDataModule
from freshbatch.models import MatrixFactorization
from tests.helpers import quiet_trainer, random_matrix, same
from tests.models.helpers import MODELS, build


class Silent(MatrixFactorization):
    def __init__(self, num_users, num_items, extra=1):
        super().__init__(num_users, num_items)
        self.extra = extra


class SavesAfter(MatrixFactorization):
    def __init__(self, num_users, num_items, extra=1, dim=2):
        super().__init__(num_users, num_items, dim=2 * dim)
        self.save_hyperparameters()
        self.extra = extra


class SavesBefore(MatrixFactorization):
    def __init__(self, num_users, num_items, extra=1, dim=2):
        self.save_hyperparameters()
        super().__init__(num_users, num_items, dim=2 * dim)
        self.extra = extra


class Renames(MatrixFactorization):
    def __init__(self, rows, columns, extra=1, width=2, **options):
        super().__init__(rows, columns, dim=width, **options)
        self.extra = extra


class Fixes(MatrixFactorization):
    def __init__(self, *sizes, extra=1, **options):
        super().__init__(*sizes, dim=64, **options)
        self.extra = extra


class FixesAndSaves(MatrixFactorization):
    def __init__(self, num_items, extra=1, **options):
        super().__init__(3, num_items, dim=5, **options)
        self.save_hyperparameters()
        self.extra = extra


class Pops(MatrixFactorization):
    def __init__(self, *sizes, **options):
        self.extra = options.pop("extra", 1)
        MatrixFactorization.__init__(self, *sizes, **options)


class KeepsKeywords(MatrixFactorization):
    def __init__(self, num_users, num_items, **others):
        super().__init__(num_users, num_items)
        self.extra = self.read(**others)

    def read(self, extra):
        return extra


class Mixin:
    def __init__(self, *sizes, extra=1, **options):
        super().__init__(*sizes, **options)
        self.extra = extra


class Mixed(Mixin, MatrixFactorization):
    pass


class BelowASaver(SavesAfter):
    def __init__(self, *sizes, dim=1, **options):
        super().__init__(*sizes, dim=dim + 1, **options)


class BelowAnEarlySaver(SavesBefore):
    def __init__(self, num_users, num_items, extra, dim=1):
        super().__init__(num_users, num_items, extra, dim + 1)


class BelowAFixer(Fixes):
    def __init__(self, size, **options):
        super().__init__(size, size + 1, l2=0.5, **options)


SUBCLASSES = [
    (Silent, (3, 4), {}),
    (SavesAfter, (3, 4), {"dim": 3}),
    (SavesBefore, (3, 4), {"dim": 3}),
    (Renames, (3, 4), {"width": 3, "lr": 0.5}),
    (Fixes, (3, 4), {"lr": 0.5}),
    (Fixes, (3,), {"num_items": 4}),
    (FixesAndSaves, (4,), {"lr": 0.5}),
    (Pops, (3, 4), {"dim": 3}),
    (KeepsKeywords, (3, 4), {}),
    (Mixed, (3, 4), {"dim": 3}),
    (BelowASaver, (3, 4), {"dim": 3}),
    (BelowAnEarlySaver, (3, 4), {"dim": 3}),
    (BelowAFixer, (3,), {"lr": 0.5}),
]


def save(model, folder):
    trainer = quiet_trainer()
    trainer.strategy.connect(model)
    trainer.save_checkpoint(folder / "a.ckpt")
    return folder / "a.ckpt"


@pytest.mark.parametrize(("model_class", "sizes", "options"), SUBCLASSES)
@pytest.mark.parametrize(
    ("extra", "expected"),
    [(np.float32(0.5), 0.5), (OmegaConf.create([1, 2]), [1, 2]), ((1, {2: "b"}), (1, {2: "b"}))],
)
def test_a_subclass_is_rebuilt(tmp_path, model_class, sizes, options, extra, expected):
    model = model_class(*sizes, extra=extra, **options)
    loaded = model_class.load_from_checkpoint(save(model, tmp_path), weights_only=True)
    assert (loaded.extra, type(loaded.extra)) == (expected, type(expected))
    assert (loaded.lr, loaded.l2, loaded.hparams) == (model.lr, model.l2, model.hparams)
    assert same(loaded.parameters(), model.parameters())


@pytest.mark.parametrize("name", MODELS)
def test_every_model_keeps_a_subclasss_arguments(tmp_path, name):
    model, _ = build(name)

    class Own(type(model)):
        def __init__(self, extra=1, **options):
            super().__init__(**options)

    loaded = Own.load_from_checkpoint(save(Own(5, **model.hparams), tmp_path))
    assert loaded.hparams == model.hparams | {"extra": 5}


def test_the_parents_arguments_stay_among_the_hyperparameters(tmp_path):
    ours = MatrixFactorization(3, 4, k=(1, 2)).hparams
    assert Silent(3, 4, 5).hparams_initial == ours | {"extra": 5, "k": [10, 20]}
    model = Mixed(3, 4, k=(1, 2))
    assert torch.load(save(model, tmp_path))["hyper_parameters"] == ours | {"extra": 1}


def test_a_checkpoint_with_only_the_parents_arguments_still_loads(tmp_path):
    path = save(MatrixFactorization(3, 4, lr=0.5), tmp_path)
    assert Silent.load_from_checkpoint(path).extra == 1
    loaded = Mixed.load_from_checkpoint(path, extra=2)
    assert (loaded.extra, loaded.lr) == (2, 0.5)


@pytest.mark.parametrize("is_before", [False, True])
@pytest.mark.parametrize(("names", "ignore"), [((), "token"), ((), ["token"]), (("extra",), None)])
def test_what_a_subclass_leaves_out_is_not_saved(tmp_path, is_before, names, ignore):
    class Own(MatrixFactorization):
        def __init__(self, extra, token):
            if is_before:
                self.save_hyperparameters(*names, ignore=ignore)
            super().__init__(3, 4)
            if not is_before:
                self.save_hyperparameters(*names, ignore=ignore)

    model = Own(5, "private")
    for saved in model.hparams_initial, torch.load(save(model, tmp_path))["hyper_parameters"]:
        assert saved == MatrixFactorization(3, 4).hparams | {"extra": 5}


@pytest.mark.parametrize("data", [np.ones(3), torch.ones(3), torch.nn.ReLU(), list(range(5000))])
def test_data_is_neither_saved_nor_kept_and_is_given_again(tmp_path, data):
    model = Silent(3, 4, data)
    assert "extra" not in model.hparams
    assert Silent.load_from_checkpoint(save(model, tmp_path), extra=data).extra is data
    assert "_construction" not in vars(model)


def test_a_tensor_that_a_subclass_saves_itself_stays(tmp_path):
    loaded = SavesAfter.load_from_checkpoint(save(SavesAfter(3, 4, torch.ones(2)), tmp_path))
    assert loaded.extra.tolist() == [1, 1]


def test_a_copy_saves_what_the_original_would(tmp_path):
    model = Renames(3, 4, width=5)
    for twin in copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert Renames.load_from_checkpoint(save(twin, tmp_path)).users.weight.shape == (3, 5)


def test_a_wrong_argument_gets_pythons_own_message():
    with pytest.raises(TypeError, match=r"MatrixFactorization.__init__\(\) got an unexpected"):
        Fixes(3, 4, colour=1)


def test_a_subclass_that_saves_one_config_is_rebuilt_from_it(tmp_path):
    class Own(MatrixFactorization):
        def __init__(self, config):
            super().__init__(3, 4, dim=config["width"])
            self.save_hyperparameters(config)

    assert Own.load_from_checkpoint(save(Own({"width": 5}), tmp_path)).users.weight.shape == (3, 5)


class Seeded(MatrixFactorization):
    def __init__(self, num_users, num_items, seed=42, activation=torch.relu, extra=1):
        super().__init__(num_users, num_items)
        self.activation = activation


def test_a_name_that_the_datamodule_logs_too_does_not_stop_the_fit(tmp_path):
    class Saving(BPRDataModule):
        def __init__(self, seed=1):
            super().__init__(random_matrix(), seed=seed)
            self.save_hyperparameters()

    trainer = quiet_trainer(max_steps=1, logger=(logger := CSVLogger(tmp_path)))
    trainer.fit(Seeded(30, 40), datamodule=Saving())
    trainer.save_checkpoint(path := tmp_path / "a.ckpt")
    logged = OmegaConf.load(f"{logger.log_dir}/hparams.yaml")
    assert (logged.seed, logged.extra) == (1, 1)
    assert Seeded.load_from_checkpoint(path).hparams.seed == 42


def test_an_argument_that_could_not_be_saved_is_asked_for(tmp_path, caplog):
    trainer = quiet_trainer(max_steps=1)
    trainer.fit(Seeded(30, 40, activation=torch.tanh), datamodule=BPRDataModule(random_matrix()))
    trainer.save_checkpoint(path := tmp_path / "a.ckpt")
    assert Seeded.load_from_checkpoint(path, activation=torch.tanh).activation is torch.tanh
    assert "cannot hold" not in caplog.text
    Seeded.load_from_checkpoint(path)
    assert "values for activation that a checkpoint cannot hold" in caplog.text
