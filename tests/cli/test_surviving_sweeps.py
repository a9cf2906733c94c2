"""Sweeps that share their data, run again in their folder, or run as jobs of a queue."""

import numpy as np
import pytest
import scipy.stats

from freshbatch.cli.paired import UserFigures
from freshbatch.io import sharing
from tests.cli.helpers import QUICK, SMALL, assert_same_weights, mishap, sweep
from tests.conftest import ROOT
from tests.fever.helpers import claim, numbered_pages, write_folder
from tests.helpers import run_cli


def write_pairs(folder, seed=0):
    pairs = np.random.default_rng(seed).integers(40, size=(500, 2))
    np.savetxt(folder / "pairs.csv", pairs, "%d", ",", header="source,target", comments="")
    (folder / "log.csv").write_text(
        "user,item,time\n" + "".join(f"u{u},i{i},{t}\n" for t, (u, i) in enumerate(pairs))
    )


def source_for(name, folder):
    write_pairs(folder)
    draws = np.random.default_rng(0)
    x, y = draws.random((40, 3), np.float32), draws.integers(2, size=40)
    if name == "itemset":
        np.savez(folder / "items.npz", features=x, labels=y)
        return folder / "items.npz"
    if name == "neighbor":
        np.savez(folder / "graph.npz", x=x, y=y, edge_index=draws.integers(40, size=(2, 99)))
        return folder / "graph.npz"
    if name == "fever":
        claims = [claim(n, f"About P{n}", [f"P{n}"]) for n in range(30)]
        return write_folder(folder / "fever", numbered_pages(), train=claims[5:], dev=claims[:5])
    if name == "graph":
        (folder / "G").mkdir()
        (folder / "G/G_A.txt").write_text("".join(f"{n}, {n + 1}\n" for n in range(1, 80, 2)))
        np.savetxt(folder / "G/G_graph_indicator.txt", np.arange(80) // 2 + 1, "%d")
        np.savetxt(folder / "G/G_graph_labels.txt", y, "%d")
        return folder / "G"
    return folder / ("pairs.csv" if name == "link" else "log.csv")


@pytest.mark.parametrize(
    ("name", "option", "step"),
    [
        ("bpr", "num_negatives", "splits"),
        ("sequence", "batch_size", "splits"),
        ("link", "num_negatives", "edges"),
        ("fever", "num_candidates", "texts"),
        ("graph", "batch_size", "graphs"),
        ("neighbor", "batch_size", "sampler"),
        ("itemset", "batch_size", "items"),
    ],
)
def test_trials_share_their_tables_and_end_as_they_would_alone(
    tmp_path, monkeypatch, name, option, step
):
    built, reused = [], sharing.reused

    def counting(step, source, settings, build, device=None):
        return reused(
            step, source, settings, lambda: built.append((step, device)) or build(), device
        )

    monkeypatch.setattr(sharing, "reused", counting)
    data = f"datamodule={name}", f"datamodule.source={source_for(name, tmp_path)}"
    run = *data, "datamodule.cache=false", "baseline=null", *QUICK
    status, rows = sweep(tmp_path / "s", "-m", *run, f"datamodule.{option}=2,4", "seed=0,1")
    assert status == 0, rows[-1]["error"]
    assert len(built) == len(set(built))
    assert step in [own for own, device in built if device is not None]
    alone = run_cli(tmp_path / "alone", *run, f"datamodule.{option}=4", "seed=1")
    assert_same_weights(*(tmp_path / own / "checkpoints/last.ckpt" for own in ("s/3", "alone")))
    (row,) = (row for row in rows if row["trial"] == "3")
    assert {key: float(row[key]) for key in alone} == alone


def test_trials_with_another_split_share_nothing_of_it(tmp_path):
    run = f"datamodule.source={source_for('bpr', tmp_path)}", *QUICK
    _, rows = sweep(tmp_path / "s", "-m", *run, "datamodule.split_seed=0,1")
    alone = run_cli(tmp_path / "alone", *run, "datamodule.split_seed=1")
    (row,) = (row for row in rows if row["trial"] == "1")
    assert {key: float(row[key]) for key in alone} == alone
    assert "popularity/test/ndcg@10" in alone


@pytest.mark.parametrize("kind", [["-m", "seed=0,1"], ["search=bpr", "hydra.sweeper.n_trials=2"]])
def test_trials_run_again_only_if_their_config_or_data_has_changed(tmp_path, capsys, kind):
    def is_skipped(*more):
        status, rows = sweep(tmp_path / "s", *kind, f"datamodule.source={source}", *QUICK, *more)
        assert (status, len(rows)) == (0, 2)
        return "finished earlier" in capsys.readouterr().out

    source = source_for("bpr", tmp_path)
    assert [is_skipped(), is_skipped(), is_skipped("model.top_k=3")] == [False, True, False]
    write_pairs(tmp_path, seed=1)
    assert not is_skipped("model.top_k=3")


def test_jobs_of_a_queue_give_the_table_even_if_one_is_killed(tmp_path, monkeypatch):
    monkeypatch.chdir(ROOT)  # where the jobs find the class of the mishap
    queue = "hydra/launcher=submitit_local", "hydra.launcher.timeout_min=5"
    status, rows = sweep(tmp_path, "-m", *queue, "+kind=none,kill", mishap(), *SMALL)
    assert [row["status"] for row in rows] == ["ok", "unfinished"]
    assert status.startswith("Error: A job was cut off.")
    assert float(rows[0]["score"]) == run_cli(tmp_path / "alone", *SMALL)["val/accuracy"]


def test_the_difference_between_settings_has_the_paired_t_interval(tmp_path, capsys):
    source = f"datamodule.source={source_for('bpr', tmp_path)}"
    grid = "-m", "model=mf,ease", "datamodule=bpr", "seed=0,1", "datamodule.eval_batch_size=7"
    _, rows = sweep(tmp_path / "s", *grid, source, *QUICK)
    runs = [np.load(f"{row['folder']}/test_users.npz")["value"].astype(float) for row in rows]
    means = [float(row["test/ndcg@10"]) for row in rows]
    assert [run.mean() for run in runs] == pytest.approx(means)
    expected = scipy.stats.ttest_rel(runs[2] + runs[3], runs[0] + runs[1]).confidence_interval()
    low, high = (float(rows[2][f"difference {end}"]) for end in ("low", "high"))
    assert (2 * low, 2 * high) == pytest.approx(expected)
    assert float(rows[2]["difference"]) == pytest.approx(np.mean(means[2:]) - np.mean(means[:2]))
    assert rows[0]["difference"] == ""
    assert f"[{low:+.4f}, {high:+.4f}]" in capsys.readouterr().out


def test_only_the_same_users_are_paired():
    def figures(numbering, users):
        return UserFigures.of(numbering, np.array(users), np.array(users) / 10)

    assert figures("a", [3, 1, 2]).minus(figures("a", [1, 2, 3])) == (0, 0, 0)
    assert figures("a", [1, 2, 3]).minus(figures("a", [1, 2, 4])) is None
    assert figures("a", [1, 2, 3]).minus(figures("b", [1, 2, 3])) is None
