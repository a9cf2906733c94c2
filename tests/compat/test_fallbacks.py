"""Without any one private name of Lightning or Hydra, freshbatch warns once and trains on."""

import subprocess
import sys
from dataclasses import replace
from functools import cache

import hydra._internal.utils
import lightning
import pytest
import torch
from lightning.fabric.utilities.data import _replace_dunder_methods
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.loops import _FitLoop, _TrainingEpochLoop
from lightning.pytorch.loops.optimization import _AutomaticOptimization
from lightning.pytorch.strategies import DDPStrategy
from torch.utils.data import DataLoader

from freshbatch import DataError, DensePaddingDataLoader, ItemSetDataModule
from freshbatch.cli import ranks
from freshbatch.cli.checkpoints import SavedRun
from freshbatch.cli.command import Command
from freshbatch.compat import attached_trainer, dataloader, hydra_flags, optimization
from freshbatch.compat.optimization import REPLACEABLE_STEP
from freshbatch.compat.plateau import PLATEAU_STEPS
from freshbatch.compat.progress import COUNTERS, LOGGER_STEP, STORED_COUNTERS
from freshbatch.compat.trainer import LOOP_ERRORS, START_METHOD, is_loop_module
from freshbatch.models import MatrixFactorization
from tests.cli.helpers import SMALL
from tests.compat.helpers import hide
from tests.contract.cases import CASES, equal, one_pass, weights
from tests.contract.test_resume import saving_everywhere
from tests.helpers import quiet_trainer, run_cli

pytestmark = pytest.mark.filterwarnings("ignore:Be aware")

TRAINER_FEATURES = COUNTERS, LOGGER_STEP, PLATEAU_STEPS, REPLACEABLE_STEP
# Its hard negatives depend on the weights, so they also show whether each epoch was mined anew.
FAST = replace(
    CASES["bpr"],
    model=lambda dm: MatrixFactorization(dm.num_users, dm.num_items, dim=4, k=3, fast_step=True),
)


def attributes():
    """Map each private (class, attribute) that a feature goes through to the losses it causes."""
    trainer, found = quiet_trainer(), {}
    trainer.strategy.connect(lightning.LightningModule())
    for feature in TRAINER_FEATURES:
        for name in feature.names:
            owner = trainer
            for step in name.partition("(")[0].split("."):
                if step != "lightning_module":
                    found.setdefault((type(owner), step), set()).add(feature.loss)
                owner = getattr(owner, step)
    return found


ATTRIBUTES = attributes()


def saving_at(step, path):
    def save(trainer, *_):
        if trainer.global_step == step:
            trainer.save_checkpoint(path)

    return LambdaCallback(on_train_batch_end=save)


@cache
def unbroken():
    return FAST.fit()


def assert_ends_like_the_unbroken_run(trainer, batches):
    assert equal(list(trainer.seen.values()), list(unbroken().seen.values())[-batches:])
    assert equal(weights(trainer), weights(unbroken()))


def test_nothing_is_missing_from_the_installed_releases(tmp_path, losses):
    FAST.fit(callbacks=[saving_at(7, tmp_path / "a.ckpt")])
    FAST.fit(tmp_path / "a.ckpt")
    Command.parse([])
    assert is_loop_module(_FitLoop.__module__)
    assert START_METHOD.is_available(DDPStrategy())
    with _replace_dunder_methods(DataLoader, "dataset"):
        DensePaddingDataLoader([], 2)
    assert losses == []


@pytest.mark.parametrize(
    ("owner", "name"), ATTRIBUTES, ids=[f"{owner.__name__}.{name}" for owner, name in ATTRIBUTES]
)
def test_fit_save_resume_and_fast_step_without(owner, name, tmp_path, monkeypatch, losses):
    total = len(unbroken().seen)
    hide(monkeypatch, owner, name)
    first = FAST.fit(callbacks=[saving_at(7, tmp_path / "a.ckpt")])
    assert_ends_like_the_unbroken_run(first, total)
    assert_ends_like_the_unbroken_run(FAST.fit(tmp_path / "a.ckpt", seed=1), total - 7)
    expected = ATTRIBUTES[owner, name]
    if COUNTERS.loss in expected:  # the schedulers' steps are a part of exact resuming
        expected = expected - {PLATEAU_STEPS.loss}
    assert sorted(losses) == sorted(expected)


@pytest.mark.parametrize(
    "flags", [{}, {"accumulate_grad_batches": 2, "max_epochs": -1, "max_steps": 8}], ids=str
)
def test_without_the_loops_any_checkpoint_resumes_with_its_epochs_batches(
    flags, tmp_path, monkeypatch, losses
):
    case = CASES["link"]
    epochs = [one_pass(case.datamodule().train_dataloader(), epoch) for epoch in range(4)]
    hide(monkeypatch, lightning.Trainer, "fit_loop")
    case.fit(callbacks=[saving_everywhere(tmp_path)], **flags)
    for checkpoint in tmp_path.iterdir():
        seen = case.fit(checkpoint, **flags).seen
        assert any(epoch == 2 for epoch, _ in seen), checkpoint.name
        for (epoch, number), batch in seen.items():
            choices = epochs[epoch] if epoch < 2 else [epochs[epoch][number]]
            assert any(equal(batch, choice) for choice in choices), checkpoint.name
    assert sorted(losses) == sorted([COUNTERS.loss, LOGGER_STEP.loss])


@pytest.mark.parametrize("hidden_when", ["saving", "loading"])
def test_checkpoints_pass_between_releases_with_and_without_the_counters(
    hidden_when, tmp_path, monkeypatch, losses
):
    path, total = tmp_path / "a.ckpt", len(unbroken().seen)
    with monkeypatch.context() as patch:
        if hidden_when == "saving":
            hide(patch, _TrainingEpochLoop, "batch_progress")
        FAST.fit(callbacks=[saving_at(7, path)])
    if hidden_when == "loading":
        hide(monkeypatch, _TrainingEpochLoop, "batch_progress")
    assert_ends_like_the_unbroken_run(FAST.fit(path, seed=1), total - 7)
    assert losses == [COUNTERS.loss]

    checkpoint = torch.load(path, weights_only=True)
    checkpoint["freshbatch_resume"]["fingerprint"] = "of other held-out data"
    torch.save(checkpoint, path)
    with pytest.raises(DataError, match="other values, features or held-out data"):
        FAST.fit(path)


def renamed(state, old, new):
    if not isinstance(state, dict):
        return state
    return {new if key == old else key: renamed(value, old, new) for key, value in state.items()}


@pytest.mark.parametrize(
    "key", sorted({key for name in STORED_COUNTERS.names for key in name.split("/")[2:]})
)
def test_resuming_when_the_loops_state_has_another_key(key, tmp_path, monkeypatch, losses):
    total, save, load = len(unbroken().seen), _FitLoop.state_dict, _FitLoop.load_state_dict
    monkeypatch.setattr(_FitLoop, "state_dict", lambda loop: renamed(save(loop), key, "moved"))
    monkeypatch.setattr(
        _FitLoop, "load_state_dict", lambda loop, state: load(loop, renamed(state, "moved", key))
    )
    FAST.fit(callbacks=[saving_at(7, tmp_path / "a.ckpt")])
    assert_ends_like_the_unbroken_run(FAST.fit(tmp_path / "a.ckpt", seed=1), total - 7)
    assert losses == [STORED_COUNTERS.loss]


def test_a_method_that_takes_other_arguments_counts_as_missing(monkeypatch, losses):
    expected, run = weights(unbroken()), _AutomaticOptimization.run
    monkeypatch.setattr(_AutomaticOptimization, "run", lambda loop, a, b, c: run(loop, a, b, c))
    monkeypatch.setattr(optimization, "replace_step", None)
    assert equal(weights(FAST.fit()), expected)
    assert losses == [REPLACEABLE_STEP.loss]


def test_a_stream_trains_without_the_loops(monkeypatch, losses):
    class Model(lightning.LightningModule):
        def training_step(self, batch):
            seen.append(batch[0].tolist())

        def configure_optimizers(self):
            return torch.optim.SGD([torch.zeros(1, requires_grad=True)])

    seen = []
    hide(monkeypatch, lightning.Trainer, "fit_loop")
    datamodule = ItemSetDataModule({"train": iter(range(3))}, batch_size=2, shuffle=False)
    quiet_trainer(max_epochs=1).fit(Model(), datamodule=datamodule)
    assert (seen, losses) == ([[0, 1], [2]], [COUNTERS.loss])


def test_the_command_trains_and_resumes_without_any_of_them(tmp_path, monkeypatch, losses):
    def run(name, *overrides):
        metrics = run_cli(tmp_path / name, *overrides)
        last = SavedRun(tmp_path / name / "checkpoints/last.ckpt")
        return metrics, last.callback_state("Recorder")

    options = *SMALL, "trainer.val_check_interval=1"
    expected = run("whole", *options, "trainer.max_epochs=2")
    hide(monkeypatch, lightning.Trainer, "fit_loop", "_logger_connector")
    monkeypatch.delattr(hydra._internal.utils, "get_args_parser")
    run("first", *options)
    path = tmp_path / "first/checkpoints/last.ckpt"
    assert run("second", f"ckpt_path={path}", "trainer.max_epochs=2") == expected
    assert sorted(losses) == sorted([COUNTERS.loss, LOGGER_STEP.loss, hydra_flags.FLAG_PARSER.loss])


@pytest.mark.parametrize(
    "line",
    [
        "seed=0,1 -m model.dim=4",
        "search=bpr",
        "search=bpr --cfg job --resolve -p model",
        "search=bpr --info",
        "search=bpr -r",
        "-cd examples/conf seed=1 --config-name=config",
        "--help",
    ],
)
def test_flags_are_read_alike_without_hydras_parser(line, monkeypatch, losses):
    expected = Command.parse(line.split())
    monkeypatch.setitem(sys.modules, "hydra._internal.utils", None)
    monkeypatch.delattr(hydra._internal, "utils")
    assert Command.parse(line.split()) == expected
    assert losses == [hydra_flags.FLAG_PARSER.loss]


def test_a_sweep_goes_on_when_it_cannot_tell_how_ranks_start(monkeypatch, losses):
    trainer = quiet_trainer(devices=2, strategy="ddp_spawn")
    hide(monkeypatch, DDPStrategy, "_start_method")
    ranks.refuse_in_sweep(trainer)
    ranks.refuse_in_sweep(trainer)
    assert losses == [START_METHOD.loss]


def test_errors_keep_their_traceback_when_the_loops_move(monkeypatch, losses):
    monkeypatch.setitem(sys.modules, "lightning.pytorch.loops", None)
    assert not is_loop_module(_FitLoop.__module__)
    assert losses == [LOOP_ERRORS.loss]


@pytest.mark.parametrize("name", dataloader.SAVED_ARGUMENTS.names)
def test_the_padding_loader_works_without(name, losses):
    class Loader(DensePaddingDataLoader):
        def __init__(self, *arguments):
            vars(self).pop(name, None)
            DensePaddingDataLoader.__init__.__wrapped__(self, *arguments)

    with _replace_dunder_methods(DataLoader, "dataset"):
        loaders = [Loader([{"x": torch.ones(3, 4)}] * 2, 2) for _ in range(2)]
    assert next(iter(loaders[0])).x.shape == (2, 3, 4)
    assert losses == [dataloader.SAVED_ARGUMENTS.loss]


def test_importing_needs_no_private_module_and_no_hydra():
    code = """
import sys, lightning
for name in list(sys.modules):
    if name.startswith(("lightning.pytorch.loops", "lightning.pytorch.trainer.connectors")):
        sys.modules[name] = None
del lightning.pytorch.loops
sys.modules["hydra"] = None
import freshbatch, freshbatch.models
del sys.modules["hydra"]
import hydra._internal.utils
del hydra._internal.utils.get_args_parser
import freshbatch.cli
"""
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "private name" not in result.stderr


def test_attached_trainer():
    model = MatrixFactorization(3, 4)
    assert attached_trainer(model) is None
    model.trainer = trainer = quiet_trainer()
    assert attached_trainer(model) is trainer
    under_fabric = lightning.Fabric(accelerator="cpu").setup(MatrixFactorization(3, 4))
    assert attached_trainer(under_fabric.module) is None
