import json

import pytest
import torch

from tests.cli.helpers import STOPPER, assert_same_weights, run_process, status_of, sweep
from tests.helpers import run_cli

RUN = "datamodule=user_batch", "trainer.max_epochs=2", "plots=false", "baseline=null", STOPPER
RUN += ("datamodule.batch_size=400", "datamodule.eval_batch_size=400")


def steps_of(path):
    return torch.load(path)["global_step"]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    run_cli(folder, *RUN)
    return folder


@pytest.mark.parametrize("moment", ["first step", "later step", "validation", "last step"])
def test_sigterm_saves_and_names_a_checkpoint_that_resumes_exactly(
    tmp_path, monkeypatch, capsys, unbroken, moment
):
    each = steps_of(unbroken / "checkpoints/last.ckpt") // 2
    step = {"first step": 1, "later step": each + 1, "validation": each, "last step": 2 * each}
    monkeypatch.setenv("STOP_AT", f"cut {moment.split()[-1]} {step[moment]}")
    assert status_of(*RUN, f"hydra.run.dir={tmp_path}/cut") == 143
    last = tmp_path / "cut/checkpoints/last.ckpt"
    assert f"Resume with ckpt_path={last}" in capsys.readouterr().out
    assert steps_of(last) == step[moment]
    metrics = run_cli(tmp_path / "resumed", f"ckpt_path={last}", STOPPER, "plots=false")
    assert metrics == json.loads((unbroken / "metrics.json").read_text())
    assert_same_weights(*(f / "checkpoints/last.ckpt" for f in (tmp_path / "resumed", unbroken)))


@pytest.mark.parametrize("strategy", ["ddp", "ddp_fork"])
def test_sigterm_to_one_process_stops_all_ranks_at_one_step(tmp_path, monkeypatch, strategy):
    monkeypatch.setenv("STOP_AT", "cut step 1")
    ranks = "trainer.devices=2", f"trainer.strategy={strategy}", "trainer.accelerator=cpu"
    done = run_process(tmp_path, *RUN, *ranks, "datamodule.batch_size=50", "hydra.run.dir=cut")
    assert (done.returncode, "Traceback" in done.stderr) == (143, False), done.stderr
    assert "Resume with" in done.stdout
    assert steps_of(tmp_path / "cut/checkpoints/last.ckpt") == 1


def test_a_grid_keeps_its_table_and_goes_on_in_its_folder(tmp_path, monkeypatch, capsys, unbroken):
    grid = "-m", "seed=1,0,2", *RUN
    monkeypatch.setenv("STOP_AT", "1 step 1")
    status, rows = sweep(tmp_path, *grid)
    assert (status, [row["status"] for row in rows]) == (143, ["ok", "unfinished"])
    assert f"hydra.sweep.dir={tmp_path}" in capsys.readouterr().out
    written = (tmp_path / "0/metrics.json").stat().st_mtime_ns

    status, rows = sweep(tmp_path, *grid)  # a trial that started anew would be stopped again
    assert (status, [row["status"] for row in rows]) == (0, ["ok"] * 3)
    assert (tmp_path / "0/metrics.json").stat().st_mtime_ns == written
    assert_same_weights(*(f / "checkpoints/last.ckpt" for f in (tmp_path / "1", unbroken)))
