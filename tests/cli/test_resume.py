import shutil
import signal
from pathlib import Path

import numpy as np
import pytest
import torch
from omegaconf import OmegaConf

from tests.cli.helpers import QUICK, SMALL, mishap, read_csv, run_process, sweep
from tests.helpers import run_cli

RUN = ("datamodule=itemset", "model.lr=0.2", "patience=3", "datamodule.batch_size=1024")


def load(folder, name="last"):
    return torch.load(folder / f"checkpoints/{name}.ckpt", weights_only=True)


def resume(folder, source, *overrides, name="last"):
    path = source / f"checkpoints/{name}.ckpt"
    return run_cli(folder, f"ckpt_path={path}", "plots=false", *overrides)


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, run_cli(folder, *RUN, "plots=false")


def test_a_killed_run_ends_as_the_unbroken_one_does(tmp_path, unbroken):
    folder, metrics = unbroken
    # One epoch past the best, so that the best and the patience used must both be carried over.
    epoch = load(folder, "best")["epoch"] + 2
    killed = run_process(tmp_path, *RUN, mishap("kill", epoch), "hydra.run.dir=killed")
    assert killed.returncode == -signal.SIGKILL
    moved = (tmp_path / "killed").rename(tmp_path / "moved")
    assert load(moved)["epoch"] == epoch - 1
    assert resume(tmp_path / "b", moved, "trainer.callbacks=null") == metrics
    for name in ("best", "last"):
        ours, theirs = load(tmp_path / "b", name), load(folder, name)
        torch.testing.assert_close(ours["state_dict"], theirs["state_dict"], rtol=0, atol=0)
    assert ours["callbacks"]["Recorder"] == theirs["callbacks"]["Recorder"]


def test_a_run_that_stopped_early_goes_on_only_with_more_patience(tmp_path, unbroken):
    folder, metrics = unbroken
    assert resume(tmp_path / "a", folder) == metrics
    assert load(tmp_path / "a")["global_step"] == load(folder)["global_step"]
    resume(tmp_path / "b", tmp_path / "a", "patience=4")
    assert load(tmp_path / "b")["global_step"] > load(folder)["global_step"]


def test_resuming_in_the_same_folder_keeps_the_earlier_log(tmp_path, unbroken):
    run_cli(tmp_path, *RUN, "trainer.max_epochs=2", "plots=false")
    assert resume(tmp_path, tmp_path, "trainer.max_epochs=50") == unbroken[1]
    assert {path.name for path in (tmp_path / "checkpoints").iterdir()} == {
        "best.ckpt",
        "last.ckpt",
    }
    assert read_csv(tmp_path / "log/metrics-1.csv")[0]["epoch"] == "0"
    assert read_csv(tmp_path / "log/metrics.csv")[0]["epoch"] == "2"


def test_a_new_run_sets_an_earlier_runs_checkpoints_aside(tmp_path, unbroken):
    shutil.copytree(unbroken[0] / "checkpoints", tmp_path / "checkpoints")
    assert set(run_cli(tmp_path, *SMALL, "datamodule.val_size=0")) == {"test/accuracy"}
    assert load(tmp_path, "best-1")["epoch"] == load(unbroken[0], "best")["epoch"]


def test_what_is_typed_wins_and_the_rest_is_remembered(tmp_path):
    run_cli(tmp_path, "datamodule=graph", "model=dense_gcn", "model.dim=8", "seed=3", *QUICK)
    typed = "seed=4", "model.lr=0.5", "model.lr_decay=0.1", "trainer.max_epochs=2"
    resume(tmp_path / "b", tmp_path, *typed)
    config = OmegaConf.load(tmp_path / "b/resolved_config.yaml")
    assert (config.model.dim, config.trainer.limit_train_batches) == (8, 2)
    assert (config.datamodule.seed, config.trainer.logger.save_dir) == (4, str(tmp_path / "b"))
    rate = load(tmp_path / "b")["optimizer_states"][0]["param_groups"][0]["lr"]
    assert float(rate) == pytest.approx(0.5 * 0.97 * 0.1)


def test_relative_data_is_found_from_another_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    features = np.random.default_rng(0).normal(size=(100, 2))
    np.savez("a.npz", features=features, labels=features[:, 0] > 0)
    metrics = run_cli(tmp_path / "a", *SMALL, "datamodule.source=a.npz")
    monkeypatch.chdir(tmp_path / "a")
    assert resume(tmp_path / "b", Path(), "fit=false") == metrics


def test_runs_that_only_test_or_only_predict(tmp_path, unbroken):
    first = f"predictions={tmp_path}/a.csv"
    metrics = run_cli(tmp_path, "datamodule=user_batch", "model.dim=8", first, *QUICK)
    only = "fit=false", "test=false", f"predictions={tmp_path}/b.csv"
    assert resume(tmp_path / "b", tmp_path, *only) == {}
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()
    paths = f"ckpt_path={tmp_path}/checkpoints/best.ckpt,{unbroken[0]}/checkpoints/best.ckpt"
    _, rows = sweep(tmp_path / "c", "-m", paths, "fit=false", "plots=false")
    expected = [metrics["val/ndcg@10"], unbroken[1]["val/accuracy"]]
    assert [float(row["score"]) for row in rows] == expected


def altered(source, folder, change):
    checkpoint = load(source, "best")
    change(checkpoint)
    (folder / "checkpoints").mkdir()
    torch.save(checkpoint, folder / "checkpoints/last.ckpt")
    return folder


def test_a_checkpoint_without_a_config_needs_it_typed(tmp_path, unbroken):
    source = altered(unbroken[0], tmp_path, lambda saved: saved.pop("freshbatch_run"))
    with pytest.raises(SystemExit, match="Pass its run's datamodule= and model="):
        resume(tmp_path / "a", source)
    assert resume(tmp_path / "b", source, *RUN) == unbroken[1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda run: run.update(format=2), "Upgrade freshbatch"),
        (lambda run: run["values"]["model"].update(_target_="builtins.print"), "may not import"),
        (lambda run: run["values"].update(mode="${oc.env:HOME}"), r"not '\$\{oc.env:HOME\}'"),
    ],
)
def test_a_checkpoints_config_is_data(tmp_path, unbroken, change, message):
    source = altered(unbroken[0], tmp_path, lambda saved: change(saved["freshbatch_run"]))
    with pytest.raises(SystemExit, match=message):
        resume(tmp_path / "a", source)


def test_a_write_that_fails_leaves_the_checkpoint_before_it(tmp_path, unbroken, monkeypatch):
    def cut_short(self, path, **_):
        Path(path).write_bytes(b"PK")
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("lightning.Trainer.save_checkpoint", cut_short)
    with pytest.raises(SystemExit, match="cannot be written: No space left"):
        resume(tmp_path, unbroken[0], "patience=9")
    assert load(tmp_path)["epoch"] == load(unbroken[0])["epoch"]
    assert len(list((tmp_path / "checkpoints").iterdir())) == 2


def test_a_model_that_is_typed_as_a_config_can_test_a_checkpoint(tmp_path, unbroken):
    folder, metrics = unbroken
    model = "~model", "+model={_target_:freshbatch.models.item_classifier.ItemClassifier}"
    assert resume(tmp_path, folder, *model, "fit=false", name="best") == metrics
