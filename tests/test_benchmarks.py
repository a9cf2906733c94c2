"""The benchmark command's structure, leak counts and verdicts. Never its times."""

import json
import os
import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pytest
import torch

from tests.conftest import ROOT

sys.path.insert(0, str(ROOT / "benchmarks"))

import run as command
import synthetic
import table
import targets
from leaks import count_leaks, labelled_zero, last_column
from plan import Case, Contender, Settings
from rounds import Runner
from suites import SUITES, default_suites

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")

DATAMODULES = {"bpr", "observation", "user_batch", "itemset", "link", "graph", "fever"}


def run_quickly(folder, *arguments):
    script = [sys.executable, ROOT / "benchmarks" / "run.py", "--quick", "--pairs", "10k"]
    places = ["--out", folder, "--peers", folder / "none", "--threads", "1"]
    done = subprocess.run([*script, *places, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads((folder / "results.json").read_text())


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("benchmarks")


@pytest.fixture(scope="module")
def quick(folder):
    return run_quickly(folder, "--suites", "making", "fast_step", *DATAMODULES)


def rows(run):
    return [(key, *row) for key, case in run["cases"].items() for row in case["rows"].items()]


def test_every_datamodule_runs_beside_a_baseline_and_the_floor(quick):
    assert {key.partition("/")[0] for key in quick["cases"]} > DATAMODULES
    for key, case in quick["cases"].items():
        ran = [name for name, row in case["rows"].items() if row["status"] == "ok"]
        assert ran[0].startswith("freshbatch")
        assert key == "fast_step" or ("floor" in ran and len(ran) > 2)
        for name in ran:
            assert len(case["rows"][name]["seconds"]) == 1
            assert case["rows"][name]["ratio"] is not None
    assert quick["versions"]["freshbatch"]["torch"].startswith(torch.__version__.split("+")[0])


def test_only_the_unchecked_baseline_leaks_and_all_draw_the_same_number(quick):
    checked = [(key, name, row) for key, name, row in rows(quick) if row["leaked"] is not None]
    assert {key.partition("/")[0] for key, *_ in checked} == {
        *("making", "bpr", "observation", "link", "fever")
    }
    for key, name, row in checked:
        assert (row["leaked"] > 0) == (name == "unchecked torch"), (key, name)
        expected = 9_000 if key.startswith("fever") else 40_000
        assert row["negatives"] * row["scale"] == pytest.approx(expected), (key, name)


def test_absent_peers_are_missing_and_a_quick_run_meets_no_target(quick, folder):
    peers = [row for _, name, row in rows(quick) if name in ("LensKit", "RecBole")]
    assert {(row["status"], row["ratio"]) for row in peers} == {("missing", None)}
    assert quick["cases"]["link/10k"]["rows"]["PyG"]["status"] == "missing"
    assert {target["status"] for target in quick["targets"]} == {"not measured"}
    text = (folder / "results.md").read_text(encoding="utf-8")
    assert "| LensKit | missing |" in text
    assert "scaled from 6.4% of the epoch" in text


def test_a_saved_run_goes_into_a_page_with_its_chart(quick, folder, tmp_path, monkeypatch):
    pytest.importorskip("matplotlib")
    page = tmp_path / "page.md"
    page.write_text("a\n<!-- cpu results -->\nstale\n<!-- end of cpu results -->\nz\n")
    places = ["--report", folder / "results.json", "--out", tmp_path, "--page", page]
    monkeypatch.setattr(sys, "argv", ["run.py", *map(str, places)])
    assert command.main() == 0
    marked = f"<!-- cpu results -->\n{table.markdown(quick)}<!-- end of cpu results -->"
    assert page.read_text(encoding="utf-8") == f"a\n{marked}\nz\n"
    assert (tmp_path / "page-cpu.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.gpu
def test_all_suites_run_on_cuda(tmp_path):
    run = run_quickly(tmp_path, "--device", "cuda")
    assert run["cases"]["making/10k"]["rows"]["freshbatch"]["leaked"] == 0
    assert run["machine"]["gpu"]


def plan(device, folder):
    settings = Settings(device, 2, command.SIZES[device], folder, folder, full=True)
    return {case.key: case for suite in SUITES.values() for case in suite(settings)}


def test_each_target_names_rows_that_a_run_has_and_each_contender_pickles(tmp_path):
    for target in targets.TARGETS:
        case = plan(target.device or "cpu", tmp_path)[target.case]
        assert set(target.rows) <= {contender.name for contender in case.contenders}
        if target.device:
            assert target.case.partition("/")[0] in default_suites(target.device)
    for case in plan("cuda", tmp_path).values():
        for contender in case.contenders:
            # A peer's environment has no freshbatch, which the suites import.
            assert not (b"suites" in pickle.dumps(contender.work) and contender.peer)


def verdict(work, case, **given):
    run = {"device": "cpu", "quick": False, "cases": {case: {"rows": given}}}
    return next(one["status"] for one in targets.judge(run) if work in one["work"])


def took(seconds, **facts):
    return {"status": "ok", "median_seconds": seconds, "facts": facts}


def test_verdicts():
    absent = {"status": "missing", "reason": "no environment"}
    others = {"freshbatch, grouped": absent, "unchecked torch": absent, "RecBole": absent}
    lenskit = partial(verdict, "against LensKit", "bpr/1M", freshbatch=took(1), **others)
    assert lenskit(LensKit=took(6)) == "met"
    assert lenskit(LensKit=took(5.9)) == "missed"
    assert lenskit(LensKit=absent) == "not measured"

    def trained(seconds, ndcg):
        return took(seconds, **{"CPU seconds": seconds, "test NDCG@10": ndcg})

    retail = partial(verdict, "Online Retail", "retail", RecBole=trained(95, 0.116))
    assert retail(freshbatch=trained(10, 0.116)) == "met"
    assert retail(freshbatch=trained(10, 0.115)) == "missed"


def test_a_leak_of_ours_is_a_problem():
    leaky = {"status": "ok", "leaked": 1, "negatives": 4_000_000}
    run = {"targets": [], "cases": {"a": {"title": "A", "rows": {"freshbatch": leaky, "b": leaky}}}}
    assert command.problems(run) == ["Leaked: freshbatch in A"]
    assert table.leaks(leaky) == "1 of 4,000,000"


@pytest.mark.parametrize("ids", [40, 100_000])  # with a slot for each cell, and with shared slots
def test_leaks_are_counted_exactly(tmp_path, monkeypatch, ids):
    monkeypatch.setattr(synthetic, "_PAIRS_PER_BLOCK", 70)
    known = synthetic.Pairs(tmp_path / "pairs.npy", 50, ids, 300)
    known.write()
    held = [tuple(pair) for pair in known.array().tolist()]
    assert held == sorted(set(held))
    random = np.random.default_rng(0)
    asked = np.concatenate([random.integers((50, ids), size=(3000, 2)), known.array()[::7]])
    expected = len(asked), sum(tuple(pair) in held for pair in asked.tolist())
    row, column = torch.from_numpy(asked).T
    triples = list(zip(row.split(64), row.split(64), column.split(64), strict=True))
    assert count_leaks(triples, last_column, known, row.device) == expected
    labelled = [(row, column, torch.full(row.shape, label)) for label in (1.0, 0.0)]
    assert count_leaks(labelled, labelled_zero, known, row.device) == expected


def note_turns(turns, path, letter):
    with turns.setting_up():
        turns.kept = np.ones(50_000_000, np.uint8)
    turns.result.held_bytes = turns.memory.held()
    turns.repeat(lambda: path.write_text(path.read_text() + letter))


def once(turns):
    with turns.lap():
        pass


def crash(turns):
    with turns.lap():
        os._exit(3)


def test_contenders_take_turns_and_one_that_dies_loses_no_other(tmp_path):
    (path := tmp_path / "order").write_text("")
    contenders = [Contender(name, partial(note_turns, path=path, letter=name)) for name in "ab"]
    contenders += [Contender("dies", crash), Contender("once", once)]
    runner = Runner(Settings("cpu", 1, [], tmp_path, tmp_path), tmp_path, rounds=3)
    results = runner.run(Case("case", "A case", contenders))
    assert path.read_text() == "ababab"
    assert [len(result.seconds) for result in results.values()] == [3, 3, 0, 3]
    assert (results["dies"].status, results["dies"].reason[-6:]) == ("failed", "code 3")
    assert results["a"].held_bytes == pytest.approx(50e6, rel=0.1)
