import json
import logging
import os
import signal
import statistics
import sys
import warnings

import pytest
import torch
from omegaconf import OmegaConf

from freshbatch.cli.command import Command
from freshbatch.cli.ranking import Ranking
from freshbatch.cli.trials import Trial
from tests.cli.helpers import DATAMODULES, QUICK, SMALL, mishap, read_csv, sweep
from tests.helpers import run_cli


def process_state():
    return (
        torch.get_default_dtype(),
        torch.get_num_threads(),
        torch.are_deterministic_algorithms_enabled(),
        dict(os.environ),
        list(warnings.filters),
        logging.root.manager.disable,
        logging.getLogger("lightning.pytorch").level,
        signal.getsignal(signal.SIGINT),
    )


def test_a_grid_ranks_each_task_apart_and_lists_the_misfits(tmp_path, capsys):
    grid = "datamodule=itemset,graph", "model=item_classifier,dense_gcn", "-m", "seed=0,1"
    status, rows = sweep(tmp_path, *grid, *QUICK)
    assert status == "Error: 4 of 8 trials failed."
    assert [row["monitor"] for row in rows] == ["val/accuracy"] * 2 + ["val/loss"] * 2 + [""] * 4
    assert [row["rank"] for row in rows] == ["1"] * 4 + [""] * 4
    assert all("Pass model= with one of" in row["error"] for row in rows[4:])
    output = capsys.readouterr().out
    for pair, higher_is_better in ((rows[:2], True), (rows[2:4], False)):
        scores = [float(row["score"]) for row in pair]
        assert scores == sorted(scores, reverse=higher_is_better)
        mean, deviation = statistics.mean(scores), statistics.stdev(scores)
        assert (float(pair[0]["mean"]), float(pair[0]["std"])) == pytest.approx((mean, deviation))
        assert f"{mean:.4f} ± {deviation:.4f}" in output
    assert "synthetic" in output
    alone = run_cli(tmp_path / "alone", "datamodule=graph", "model=dense_gcn", "seed=1", *QUICK)
    assert json.loads((tmp_path / "7/metrics.json").read_text()) == alone


def test_a_failed_trial_loses_no_other_and_leaves_nothing_behind(tmp_path):
    before = process_state()
    status, rows = sweep(tmp_path, "-m", "+kind=raise,exit,spoil,litter,none", mishap(), *SMALL)
    assert process_state() == before
    assert status == "Error: 4 of 5 trials failed."
    assert [(row["kind"], row["error"][:32]) for row in rows] == [
        ("none", ""),
        ("raise", "RuntimeError: planted fault"),
        ("exit", "SystemExit: 3"),
        ("spoil", "The loss or the weights are NaN."),
        ("litter", "RuntimeError: littered"),
    ]
    assert "Traceback" in (tmp_path / "0/train.log").read_text()
    run_cli(tmp_path / "alone", *SMALL)
    swept, alone = (torch.load(tmp_path / n / "checkpoints/best.ckpt") for n in ("4", "alone"))
    torch.testing.assert_close(swept["state_dict"], alone["state_dict"], rtol=0, atol=0)


def test_an_interrupt_leaves_the_table_without_an_earlier_sweeps_trials(tmp_path, capsys):
    Trial(9, "", {}).save(tmp_path)
    before = process_state()
    status, rows = sweep(tmp_path, "-m", "+kind=none,interrupt,never", mishap(), *SMALL)
    assert (status, process_state()) == (130, before)
    assert [row["status"] for row in rows] == ["ok", "unfinished"]
    assert "Trial 1 (kind=interrupt) did not finish." in capsys.readouterr().out


def trial(number, score, **overrides):
    return Trial(number, "", overrides, "ok", "", "val/loss", "min", score, {"val/loss": score})


def test_settings_are_ranked_by_their_mean_over_folds(tmp_path):
    scores = [("lucky", 0, 0.1), ("lucky", 1, 0.9), ("steady", 0, 0.4), ("steady", 1, 0.3)]
    trials = [trial(n, s, model=m, **{"datamodule.fold": f}) for n, (m, f, s) in enumerate(scores)]
    trials.append(Trial(4, "", {"model": "steady", "datamodule.fold": 2}, "failed", "why"))
    ranking = Ranking.of(trials)
    ranking.write_csv(tmp_path / "a.csv")
    rows = read_csv(tmp_path / "a.csv")
    assert [row["rank"] + row["trial"] for row in rows] == ["13", "12", "20", "21", "4"]
    assert "0.3500 ± 0.0707  2 of 3" in ranking.format()


def test_folds_that_are_ranked_by_their_loss_show_their_accuracy_too(tmp_path):
    trials = [trial(fold, 0.5, **{"datamodule.fold": fold}) for fold in (0, 1)]
    names = [f"{s}/{m}" for s in ("val", "test") for m in ("loss", "accuracy", "roc_auc", "ap")]
    for own, figure in zip(trials, (0.6, 0.8), strict=True):
        own.metrics = dict.fromkeys(names, figure)
    ranking = Ranking.of(trials)
    ranking.write_csv(tmp_path / "a.csv")
    shown = [word for word in ranking.format().splitlines()[1].split() if "/" in word]
    assert shown == ["val/loss", "val/accuracy", "test/loss", "test/accuracy"]
    assert float(read_csv(tmp_path / "a.csv")[0]["test/ap mean"]) == pytest.approx(0.7)


def test_the_same_metric_on_other_data_is_ranked_apart():
    trials = [trial(0, 0.1, source="a"), trial(1, 0.2, source="b")]
    trials[0].data = "a"
    assert len(Ranking.of(trials).comparisons) == 2


def test_text_stays_text_and_numbers_stay_numbers(tmp_path):
    values = ["=1+1", "007", "1-2", "données", -1, 0.01, True, None, [1, 2]]
    Ranking.of([trial(n, n, x=x) for n, x in enumerate(values)]).write_csv(tmp_path / "a.csv")
    cells = [row["x"] for row in read_csv(tmp_path / "a.csv")]
    assert cells == ["'=1+1", "'007", "'1-2", "données", "-1", "0.01", "true", "null", "'[1, 2]"]
    assert (tmp_path / "a.csv").read_bytes().startswith(b"\xef\xbb\xbf")


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("-m seed=0,1 trainer.devices=2 trainer.strategy=ddp", "trainer.strategy=ddp_spawn"),
        ("-m datamodule=bpr,graph model.l2=1", "model=graph has no option l2. Choose from: dim"),
        ("search=graph seed=0,1", "luckiest seed"),
        ("search=graph model=mf", "one of: dense_gin"),
    ],
)
def test_a_sweep_that_cannot_work_is_refused_before_any_trial(tmp_path, overrides, message):
    status, rows = sweep(tmp_path, *overrides.split(), "trainer.accelerator=cpu")
    assert (message in status, "\n" in status, rows) == (True, False, None)


@pytest.mark.parametrize("name", DATAMODULES)
def test_each_task_has_a_search_that_runs(tmp_path, name):
    few = "hydra.sweeper.n_trials=1", "test=false", "trainer.limit_val_batches=1"
    status, (row,) = sweep(tmp_path, f"search={name}", *few, *QUICK)
    best = OmegaConf.load(tmp_path / "optimization_results.yaml")
    assert (status, best.best_value) == (0, float(row["score"]))
    assert len(best.best_params) >= 3
    hydra = OmegaConf.load(tmp_path / "0/.hydra/hydra.yaml").hydra
    assert hydra.runtime.choices.datamodule == name


@pytest.mark.parametrize(
    ("monitor", "pick"), [([], min), (["monitor=val/accuracy"], max)], ids=["loss", "accuracy"]
)
def test_a_search_follows_the_monitor(tmp_path, monitor, pick):
    storage = f"hydra.sweeper.storage=sqlite:///{tmp_path}/study.db"
    few = "hydra.sweeper.n_trials=2", "model.num_layers=1", "test=false"
    _, rows = sweep(tmp_path, "search=graph", storage, *few, *monitor, *QUICK)
    first, second = (float(row["score"]) for row in rows)
    best = OmegaConf.load(tmp_path / "optimization_results.yaml")
    assert best.best_value == first == pick(first, second) != second
    assert "model.num_layers" not in best.best_params


def test_a_parallel_search_outlives_failed_trials(tmp_path):
    overrides = "hydra.sweeper.n_trials=4", "model.hidden=0,8"
    workers = "hydra/launcher=joblib", "hydra.launcher.n_jobs=2"
    status, rows = sweep(tmp_path, "search=itemset", *overrides, *workers, *QUICK)
    assert {(row["model.hidden"], row["status"]) for row in rows} == {("8", "ok"), ("0", "failed")}
    assert status.endswith("of 4 trials failed.")
    best = OmegaConf.load(tmp_path / "optimization_results.yaml")
    assert best.best_value == float(rows[0]["score"])


def test_a_search_in_which_all_fail_ends_in_one_line(tmp_path):
    status, rows = sweep(tmp_path, "search=itemset", "hydra.sweeper.n_trials=1", "model.lr=-1")
    assert (status, rows[0]["status"]) == ("Error: 1 of 1 trials failed.", "failed")


@pytest.mark.parametrize(
    ("override", "extra"),
    [
        ("search=bpr", "sweep"),
        ("hydra/launcher=joblib", "sweep"),
        ("hydra/launcher=submitit_slurm", "cluster"),
    ],
)
def test_the_missing_extra_is_named(tmp_path, monkeypatch, override, extra):
    from hydra.core.config_store import ConfigStore

    Command.parse([]).choices("model")  # has Hydra find its plugins
    groups = ConfigStore.instance().repo["hydra"]
    monkeypatch.setitem(groups, "launcher", {"basic.yaml": groups["launcher"]["basic.yaml"]})
    monkeypatch.setitem(sys.modules, "optuna", None)
    assert sweep(tmp_path, "-m", override)[0].endswith(f"pip install 'freshbatch[{extra}]'")
