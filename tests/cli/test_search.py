"""Pruning, stored studies, and searches that are cut off."""

import json
import sqlite3
from contextlib import closing

import optuna
import pytest
from omegaconf import OmegaConf

from freshbatch.cli.pruning import Bar, PruningOptions
from tests.cli.helpers import QUICK, STOPPER, sweep
from tests.conftest import ROOT

SEARCH = "search=itemset", "trainer.max_epochs=5", "plots=false", "hydra.sweeper.n_trials=9"
SEARCH += ("hydra.sweeper.n_jobs=2", "hydra.sweeper.sampler.n_startup_trials=4", STOPPER)
SEARCH += ("hydra.sweeper.pruning.min_trials=2", "trainer.limit_train_batches=3")


def outcomes(rows):
    return [(row["trial"], row["status"], row["model.lr"], row["score"]) for row in rows]


@pytest.fixture(scope="module")
def unbroken(tmp_path_factory):
    folder = tmp_path_factory.mktemp("unbroken")
    return folder, *sweep(folder, *SEARCH)


@pytest.mark.parametrize("sign", [1, -1])
def test_the_bar_is_a_quantile_of_the_finished_trials_best_so_far(sign):
    curves = [[sign * x for x in curve] for curve in ([1, 3, 2, 5], [0, 1], [2, 2, 4])]
    bar = PruningOptions(0.5, 0.0, 3).bar(curves, sign == 1)
    assert bar.heights == [None, sign * 2, sign * 3, sign * 4]
    missed = [[-9], [2, 0], [1, 1.9], [2, 3, 3, 4, 0], [2, 3, 3, 3.9, 0], [float("nan")] * 2]
    assert [bar.is_missed_by([sign * x for x in curve]) for curve in missed] == [
        *(False, False, True, False, True, True)
    ]
    assert PruningOptions(0.5, 0.0, 4).bar(curves, sign == 1) == Bar()


def test_long_trials_get_a_longer_grace():
    bar = PruningOptions(0.25, 0.15, 1).bar([list(range(100))], True)
    assert bar.heights.count(None) == 14


def test_hopeless_trials_stop_early_and_are_listed_as_pruned(unbroken):
    folder, status, rows = unbroken
    pruned = [row for row in rows if row["status"] == "pruned"]
    assert (status, len(rows), rows[-len(pruned) :]) == (0, 9, pruned)
    for row in pruned:
        curve = json.loads((folder / row["trial"] / "validations.json").read_text())["curve"]
        assert 2 <= len(curve) < 5
        assert (float(row["score"]), row["rank"], row["test/accuracy"]) == (max(curve), "", "")
    best = OmegaConf.load(folder / "optimization_results.yaml")
    assert best.best_value == float(rows[0]["score"])


def test_pruning_can_be_turned_off(tmp_path):
    _, rows = sweep(tmp_path, *SEARCH, "hydra.sweeper.prune=false", "hydra.sweeper.n_trials=6")
    assert {row["status"] for row in rows} == {"ok"}


@pytest.mark.parametrize("is_stored", [False, True])
def test_a_search_that_is_cut_off_ends_as_an_unbroken_one(
    tmp_path, monkeypatch, unbroken, is_stored
):
    url = f"sqlite:///{tmp_path}/study.db"
    search = *SEARCH, *[f"hydra.sweeper.storage={url}", "hydra.sweeper.study_name=s"] * is_stored
    monkeypatch.setenv("STOP_AT", "5 step 4")
    status, rows = sweep(tmp_path, *search)
    assert (status, len(rows), rows[-1]["status"]) == (143, 6, "unfinished")
    written = (tmp_path / "4/metrics.json").stat().st_mtime_ns
    status, rows = sweep(tmp_path, *search)
    assert (status, outcomes(rows)) == (0, outcomes(unbroken[2]))
    assert (tmp_path / "4/metrics.json").stat().st_mtime_ns == written
    if is_stored:
        states = [
            trial.state.name for trial in optuna.load_study(study_name="s", storage=url).trials
        ]
        assert states.count("PRUNED") == sum(row["status"] == "pruned" for row in rows)
        assert len(states) == 9


def test_a_study_of_optuna_2_opens_whole_and_goes_on(tmp_path):
    path = tmp_path / "study.db"
    with closing(sqlite3.connect(path)) as database:
        database.executescript((ROOT / "tests/released/stored/study-optuna-2.sql").read_text())
    before = path.read_bytes()
    stored = f"hydra.sweeper.storage=sqlite:///{path}", "hydra.sweeper.study_name=mine"
    status, rows = sweep(tmp_path, "search=itemset", *stored, "hydra.sweeper.n_trials=2", *QUICK)
    trials = optuna.load_study(study_name="mine", storage=f"sqlite:///{path}").trials
    assert (status, len(rows), len(trials)) == (0, 2, 5)
    assert [trial.value for trial in trials[:3]] == pytest.approx([0.7033333, 0.89, 0.78])
    expected = {"model.lr": 0.04229563, "model.hidden": 64, "datamodule.batch_size": 64}
    assert trials[1].params == pytest.approx(expected)
    assert len({trial.params["model.lr"] for trial in trials}) == 5
    assert OmegaConf.load(tmp_path / "optimization_results.yaml").best_value >= trials[1].value
    assert (tmp_path / "study.db.before-upgrade").read_bytes() == before

    status, rows = sweep(
        tmp_path / "b", "search=itemset", *stored, "hydra.sweeper.direction=minimize"
    )
    assert ("is set to maximize" in status, rows) == (True, None)


def suggest_hidden(config, trial):
    trial.suggest_int("model.hidden", 3, 3)


@pytest.mark.parametrize(
    ("overrides", "hidden"),
    [
        ("hydra/sweeper/sampler=random model.hidden=int(interval(5,5))", "55"),
        ("hydra/sweeper/sampler=grid model.hidden=range(4,8,2) hydra.sweeper.n_trials=9", "46"),
        (
            "hydra/sweeper/sampler=nsgaii hydra.sweeper.sampler.population_size=2 model.hidden=7",
            "77",
        ),
        ("hydra/sweeper/sampler=motpe hydra.sweeper.direction=maximize model.hidden=7", "77"),
        (
            "hydra.sweeper.sampler.group=false hydra.sweeper.max_failure_rate=0.5 model.hidden=2",
            "22",
        ),
        (f"hydra.sweeper.custom_search_space={__name__}.suggest_hidden", "33"),
    ],
)
def test_the_options_of_hydras_own_plug_in_work(tmp_path, overrides, hidden):
    search = "-m", "hydra/sweeper=optuna", "datamodule=itemset", "hydra.sweeper.n_trials=2"
    status, rows = sweep(tmp_path, *search, *overrides.split(), *QUICK)
    configs = (OmegaConf.load(f"{row['folder']}/resolved_config.yaml") for row in rows)
    assert (status, "".join(sorted(str(own.model.hidden) for own in configs))) == (0, hidden)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("hydra.sweeper.sampler.sed=1", "Did you mean seed?"),
        ("hydra.sweeper.pruning.top=25", "must be a fraction"),
        ("hydra.sweeper.storage=study.db", "cannot be opened"),
        ("model.lr=tag(log,interval(0,1))", "cannot be searched"),
        ("+sed=1", "Nothing reads +sed"),
    ],
)
def test_a_wrong_option_is_refused_before_any_trial(tmp_path, override, message):
    status, rows = sweep(tmp_path, "search=itemset", override)
    assert (message in status, rows) == (True, None)
