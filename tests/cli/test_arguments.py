import sys
from itertools import pairwise

import pytest

from freshbatch.cli import main
from freshbatch.cli.command import Command
from freshbatch.cli.ranking import Ranking
from freshbatch.cli.trials import Trial
from tests.cli.helpers import QUICK, SMALL, sweep
from tests.helpers import run_cli


@pytest.mark.parametrize("typed", ["~/données", "'~/a'", "a,b=1"])
def test_an_output_folder_is_a_path(tmp_path, monkeypatch, typed):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sys, "argv", ["freshbatch", *SMALL, f"hydra.run.dir={typed}"])
    main()
    assert (tmp_path / typed.strip("'~/") / "metrics.json").exists()


def test_a_grid_over_a_glob(tmp_path):
    status, rows = sweep(tmp_path, "-m", "model=glob(item_*)", *SMALL)
    assert (status, [row["status"] for row in rows]) == (0, ["ok"])


@pytest.mark.parametrize("trials", [("-m", "seed=0,1"), ("search=itemset",)])
@pytest.mark.parametrize("key", ["predictions", "export"])
def test_trials_may_not_share_their_output(tmp_path, trials, key):
    if "-m" not in trials:
        pytest.importorskip("optuna")
    status, rows = sweep(tmp_path, *trials, *SMALL, f"{key}={tmp_path}/top.csv")
    assert rows is None
    assert "Each trial would overwrite" in status


def test_each_trial_writes_its_own_predictions(tmp_path):
    own = "predictions=${hydra:runtime.output_dir}/top.csv"
    assert sweep(tmp_path, "-m", "seed=0,1", *SMALL, own)[0] == 0
    assert (tmp_path / "0/top.csv").read_text() != (tmp_path / "1/top.csv").read_text()


def test_a_checkpoint_is_not_taken_for_another_preset_of_its_class(tmp_path):
    run_cli(tmp_path, "datamodule=observation", "test=false", *QUICK)
    path = f"ckpt_path={tmp_path}/checkpoints/best.ckpt"
    with pytest.raises(SystemExit, match="not model=mlp"):
        run_cli(tmp_path / "b", path, "model=mlp", "fit=false")
    assert "model=neumf" in Command.parse([path, "model=neumf"]).overrides  # the default, by name


def test_a_folder_as_the_checkpoint_lists_its_files(tmp_path):
    (tmp_path / "checkpoints").mkdir()
    (tmp_path / "checkpoints/last.ckpt").touch()
    with pytest.raises(SystemExit, match=r"is a folder.*checkpoints/last\.ckpt"):
        run_cli(tmp_path / "b", f"ckpt_path={tmp_path}")


def test_the_ticks_of_a_wide_range_do_not_overlap():
    figure = pytest.importorskip("matplotlib.figure").Figure()
    from freshbatch.cli import plots

    trials = [
        Trial(at, "", dict.fromkeys("abcd", value), "ok", monitor="m", mode="max", score=value)
        for at, value in enumerate([0.00013, 0.0005, 0.003, 0.01, 0.042])
    ]
    plots._draw_sweep(figure, Ranking.of(trials).comparisons)
    boxes = [label.get_window_extent() for label in figure.axes[-1].get_xticklabels()]
    assert all(left.x1 < right.x0 for left, right in pairwise(boxes))
