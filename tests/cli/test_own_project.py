"""The command with a user's own model, callbacks, loggers and configs."""

import json
import sys
from pathlib import Path

import lightning
import pytest
import torch
from omegaconf import OmegaConf

from freshbatch.cli import baselines
from freshbatch.cli.command import Command
from freshbatch.cli.pairs import check_pair
from freshbatch.models import RankingMetrics
from tests.cli.helpers import QUICK, SMALL, read_csv, status_of, sweep
from tests.conftest import ROOT
from tests.helpers import run_cli

CONFIGS = f"--config-dir={Path(__file__).parent / 'configs'}"


class TrainsOnly(lightning.LightningModule):
    def __init__(self, num_users, num_items, seed=5):
        super().__init__()
        self.save_hyperparameters()
        self.bias = torch.nn.Parameter(torch.zeros(num_items))

    def training_step(self, batch, batch_idx):
        return (self.bias[batch.neg] - self.bias[batch.pos]).sigmoid().mean()

    def configure_optimizers(self):
        return torch.optim.Adam(self.parameters(), 0.1)


class Plain(TrainsOnly):
    def validation_step(self, batch, batch_idx, stage="val"):
        scores = self.bias.expand(len(batch.user), -1)
        figures = RankingMetrics(10, prefix=f"{stage}/")(scores, batch.target, batch.seen)
        self.log_dict(figures, batch_size=len(scores))

    def test_step(self, batch, batch_idx):
        self.validation_step(batch, batch_idx, "test")


class FailsInTest(Plain):
    def test_step(self, batch, batch_idx):
        raise RuntimeError("planted fault")


def own(kind):
    return (
        CONFIGS,
        "model=bare",
        f"model._target_={__name__}.{kind}",
        *QUICK,
    )


def test_a_model_that_logs_plainly_is_tested_beside_the_baseline(tmp_path):
    metrics = run_cli(tmp_path, *own("Plain"))
    assert {"val/ndcg@10", "test/ndcg@10", "popularity/test/ndcg@10"} <= metrics.keys()


def test_a_model_with_no_test_step_still_ends_well(tmp_path, capsys):
    assert run_cli(tmp_path, *own("TrainsOnly")) == {}
    assert "has no test_step" in capsys.readouterr().out
    assert (tmp_path / "checkpoints/last.ckpt").exists()


def test_a_fault_in_the_test_loses_neither_validation_nor_checkpoint(tmp_path, capsys):
    with pytest.raises(RuntimeError, match="planted"):
        run_cli(tmp_path, *own("FailsInTest"))
    assert "val/ndcg@10" in json.loads((tmp_path / "metrics.json").read_text())
    assert f"Checkpoint: {tmp_path}/checkpoints/best.ckpt" in capsys.readouterr().out


def test_a_baseline_that_fails_costs_only_its_column(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(baselines, "build_model", lambda *_: 1 / 0)
    assert "test/ndcg@10" in run_cli(tmp_path, *QUICK, f"predictions={tmp_path}/top.csv")
    assert "A baseline failed. ZeroDivisionError" in capsys.readouterr().out
    assert (tmp_path / "top.csv").exists()


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("+sed=1", "Nothing reads +sed. Did you mean seed?"),
        ("++patients=1", "Did you mean patience?"),
        ("+datamodul.batch_size=1", "Did you mean datamodule?"),
        ("+lr=0.1", "Did you mean model.lr?"),
        ("+max_epochs=1", "Did you mean trainer.max_epochs?"),
        ("logger=wand", "Did you mean wandb?"),
        ("+experiment=cor", "Did you mean cora?"),
        ("+callbacks.mine=3", "callbacks.mine must be a config"),
    ],
)
def test_a_mistyped_key_is_refused(tmp_path, override, message):
    assert message in status_of(override, *SMALL, f"hydra.run.dir={tmp_path}")


def test_a_new_key_is_fine_if_something_reads_it(tmp_path):
    read = "+width=5", "model.hidden=${width}", "+name=mine", f"hydra.run.dir={tmp_path}/${{name}}"
    assert status_of(*SMALL, *read, "tags=[a,b]", "++seed=3") == 0
    assert OmegaConf.load(tmp_path / "mine/resolved_config.yaml").model.hidden == 5


def test_a_class_in_the_current_folder_is_found_unless_only_a_checkpoint_names_it(
    tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "local_model.py").write_text(
        "from freshbatch.models import MatrixFactorization\nclass Mine(MatrixFactorization): ...\n"
    )
    (tmp_path / "configs/model").mkdir(parents=True)
    (tmp_path / "configs/model/mine.yaml").write_text("_target_: local_model.Mine\n")
    before = list(sys.path)
    assert status_of("model=mine", "hydra.run.dir=a", *QUICK, "--config-dir", "configs") == 0
    del sys.modules["local_model"]
    assert "may not import code" in status_of("ckpt_path=a/checkpoints/best.ckpt", "fit=false")
    assert ("local_model" in sys.modules, sys.path) == (False, before)


@pytest.mark.parametrize("name", [path.stem for path in (ROOT / "conf/callbacks").glob("*.yaml")])
def test_each_choice_of_callbacks_runs(tmp_path, name):
    metrics = run_cli(tmp_path, f"callbacks={name}", *SMALL, "refit=true")
    assert "test/accuracy" in metrics
    assert (tmp_path / "checkpoints/epochs/epoch=0.ckpt").exists() == (name == "model_checkpoint")
    assert ("lr-" in (tmp_path / "log/metrics.csv").read_text()) == (name == "lr_monitor")


def test_a_resumed_run_keeps_its_groups_and_writes_to_its_own_folder(tmp_path):
    groups = "callbacks=[lr_monitor,model_checkpoint]", "logger=[csv,tensorboard]"
    run_cli(tmp_path / "a", *groups, *SMALL)
    more = f"ckpt_path={tmp_path}/a/checkpoints/last.ckpt", "trainer.max_epochs=2"
    run_cli(tmp_path / "b", *more)
    assert (tmp_path / "b/checkpoints/epochs/epoch=1.ckpt").exists()
    assert list((tmp_path / "b/tensorboard").glob("events*"))
    run_cli(tmp_path / "c", *more, "callbacks=none", "logger=null")
    assert not {"epochs", "tensorboard"} & {path.name for path in (tmp_path / "c").rglob("*")}


def test_a_users_own_logger_group_may_feed_the_trainer_itself(tmp_path):
    (tmp_path / "logger").mkdir()
    (tmp_path / "logger/flat.yaml").write_text(
        f"_target_: lightning.pytorch.loggers.CSVLogger\nsave_dir: {tmp_path}/flat\n"
    )
    own = "+logger=flat", "trainer.logger=${logger}", f"--config-dir={tmp_path}"
    run_cli(tmp_path / "run", *SMALL, *own)
    assert len(list((tmp_path / "flat").rglob("metrics.csv"))) == 1


GRID = "-m", "datamodule.batch_size=64,128", *own("Plain")


def test_the_csv_and_tensorboard_logs_get_the_whole_config(tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

    assert sweep(tmp_path, *GRID, "logger=[csv,tensorboard]", "tags=http://me:secret@host")[0] == 0
    logged = OmegaConf.load(tmp_path / "1/log/hparams.yaml")
    assert (logged.datamodule.batch_size, logged.tags) == (128, "http://host")
    assert (
        len([row for row in read_csv(tmp_path / "1/log/metrics.csv") if row["test/ndcg@10"]]) == 1
    )
    events = EventAccumulator(str(tmp_path / "1/tensorboard")).Reload()
    start = events.PluginTagToContent("hparams")["_hparams_/session_start_info"]
    shown = parse_session_start_info_plugin_data(start).hparams
    assert shown["datamodule/batch_size"].number_value == 128


def test_each_trial_is_a_finished_run_of_mlflow(tmp_path, monkeypatch):
    monkeypatch.setenv("MLFLOW_DISABLE_TELEMETRY", "true")
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.chdir(tmp_path)
    from mlflow import MlflowClient

    status, rows = sweep(tmp_path, *GRID, "logger=mlflow")
    assert status == 0, rows[-1]["error"]
    client = MlflowClient(f"sqlite:///{tmp_path}/mlflow.db")
    runs = client.search_runs([client.get_experiment_by_name("freshbatch").experiment_id])
    assert [run.info.status for run in runs] == ["FINISHED"] * 2
    found = {
        run.data.params["datamodule/batch_size"]: run.data.metrics["val/ndcg10"] for run in runs
    }
    assert found == {row["datamodule.batch_size"]: float(row["score"]) for row in rows}
    assert (runs[0].data.params["seed"], runs[0].data.params["run/seed"]) == ("5", "0")


def test_each_trial_is_a_finished_run_of_weights_and_biases(tmp_path, monkeypatch):
    for name in ("CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path / name))
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    import wandb

    runs, finish = [], wandb.Run.finish

    def noting(run, **options):
        runs.append((run.id, run.config["datamodule"]["batch_size"], run.summary["val/ndcg@10"]))
        finish(run, **options)

    monkeypatch.setattr(wandb.Run, "finish", noting)
    try:
        status, rows = sweep(tmp_path, *GRID, "logger=wandb", "logger.wandb.offline=true")
    finally:
        wandb.teardown()
    assert (status, wandb.run) == (0, None)
    assert {run[1:] for run in runs} == {
        (int(row["datamodule.batch_size"]), float(row["score"])) for row in rows
    }
    for trial, (run_id, *_) in enumerate(runs):
        assert len(list(tmp_path.glob(f"{trial}/wandb/offline-run-*/run-{run_id}.wandb"))) == 1


def test_each_experiment_composes_and_is_named_in_the_manual():
    manual = "".join(page.read_text() for page in (ROOT / "docs").glob("*.md"))
    command = Command.parse([])
    for name in command.choices("experiment"):
        config = command.compose([f"experiment={name}", "data_dir=/elsewhere"])
        check_pair(config)
        assert config.datamodule.source.startswith("/elsewhere/")
        for group in ("datamodule", "model"):
            choice = config.hydra.runtime.choices[group]
            assert set(config[group]) == set(command.compose([f"{group}={choice}"])[group])
        assert f"`{name}`" in manual or f"experiment={name}" in manual, name
