"""scripts/check-gpu on a machine with no GPU, and scripts/setup with a stand-in for pip."""

import json
import os
import shutil
import subprocess
import sys
import time
import venv
from importlib.util import find_spec
from pathlib import Path

import pytest
import torch

from tests.conftest import ROOT

sys.path.insert(0, str(ROOT / "benchmarks"))

import check_gpu
import targets
from gpu_check import steps, summary
from gpu_check.tests import read_report
from plan import Case, Contender, Settings
from rounds import OUT_OF_TIME, Runner
from suites.loader import DATAMODULES

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks need Linux")

LACKING = ("hydra", "omegaconf", "pooch", "transformers")


def python_without(folder, *prefixes):
    """An interpreter that has this one's packages, but for those whose names start so."""
    venv.create(folder, symlinks=True)
    (packages,) = folder.glob("lib/python*/site-packages")
    for place in (Path(path) for path in sys.path if path.endswith("-packages")):
        for entry in place.glob("*"):
            is_left_out = entry.name.startswith(prefixes) or entry.suffix == ".pth"
            if not is_left_out and not (packages / entry.name).exists():
                (packages / entry.name).symlink_to(entry)
    return folder / "bin" / "python"


@pytest.mark.skipif(not find_spec("triton"), reason="needs Triton")
def test_a_rehearsal_needs_neither_an_install_nor_hydra(tmp_path):
    python = python_without(tmp_path / "env", "freshbatch", *LACKING)
    chosen = ["--only", "tests", "evaluation", "-k", "test_user_batches or auto_chooses"]
    done = subprocess.run(
        [ROOT / "scripts" / "check-gpu", "--rehearse", "--out", tmp_path, *chosen],
        env=os.environ | {"PYTHON": str(python), "PYTHONPATH": ""},
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr + done.stdout
    run = json.loads((tmp_path / "results.json").read_text())
    assert "freshbatch" not in run["versions"]["freshbatch"]
    assert run["lacking"].keys() >= set(LACKING)
    assert (run["tests"]["passed"], run["tests"]["skipped"]) == (2, ["needs a CUDA device"])
    assert [row["status"] for row in run["cases"]["evaluation"]["rows"].values()] == ["ok"] * 3
    table = (tmp_path / "results.md").read_text(encoding="utf-8")
    assert table.count("| --- | --- | --- | --- |") == 1
    assert table in done.stdout


@pytest.mark.parametrize(
    ("arguments", "required", "message"),
    [
        ([], "torch", "finds no GPU.*--rehearse"),
        (["--only", "nothing"], "torch", "--only takes tests, making"),
        ([], "torch no_such_module", "lacks no_such_module"),
    ],
)
def test_a_check_that_cannot_run_says_why_and_fails(monkeypatch, arguments, required, message):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 0)
    monkeypatch.setattr(check_gpu, "REQUIRED", required)
    monkeypatch.setattr(sys, "argv", ["check-gpu", *arguments])
    with pytest.raises(SystemExit, match=message):
        check_gpu.main()


def test_the_plan_has_every_gpu_target_and_every_datamodule(tmp_path):
    def plan(gigabytes):
        machine = {"gpu_memory_gb": gigabytes, "memory_gb": 128}
        settings = Settings("cuda", 2, [], tmp_path, tmp_path)
        return {case.key: case for case in steps.planned_cases(settings, dict(steps.PLAN), machine)}

    cases = plan(85)
    assert not any(case.left_out for case in cases.values())
    assert {key.partition("/")[0] for key in cases} > {*DATAMODULES, "evaluation", "warps"}
    for target in (target for target in targets.TARGETS if target.device == "cuda"):
        assert set(target.rows) <= {one.name for one in cases[target.case].contenders}
    tried = [one.variables["FRESHBATCH_TRITON_WARPS"] for one in cases["warps/making"].contenders]
    assert tried == ["2", "1", "4", "8"]
    assert [key for key, case in plan(24).items() if case.left_out] == ["making/200M"]


def test_failed_tests_and_cases_that_ran_out_of_time_fail_the_check():
    tests = read_report(
        """<testsuites><testsuite>
        <testcase classname="a" name="passes"/>
        <testcase classname="a" name="fails"><failure message="assert 1 == 2"/></testcase>
        <testcase classname="a" name="skips"><skipped message="needs pooch"/></testcase>
        <testcase classname="" name="b"><error message="collection failure"/></testcase>
        <testcase time="0"/>
        </testsuite></testsuites>"""
    )
    failed = {"a::fails": "assert 1 == 2", "b": "collection failure"}
    assert tests == {"passed": 1, "skipped": ["needs pooch"], "failed": failed}
    late = {"title": "A", "rows": {"b": {"status": "not run", "reason": OUT_OF_TIME}}}
    run = {"targets": [], "cases": {"a": late}, "tests": tests | {"stopped": "too slow"}}
    kinds = [problem.partition(":")[0] for problem in summary.problems(run)]
    assert kinds == ["Out of time", "Failed", "Unfinished"]


def hang(turns):
    time.sleep(60)


def test_the_deadline_stops_a_contender_and_starts_no_other(tmp_path):
    runner = Runner(Settings("cpu", 1, [], tmp_path, tmp_path), tmp_path, rounds=1)
    runner.deadline = time.monotonic() + 0.5
    results = runner.run(Case("case", "A case", [Contender(name, hang) for name in "ab"]))
    assert [result.reason for result in results.values()] == [OUT_OF_TIME] * 2


def set_up(folder, build, installed=None):
    """Run a copy of scripts/setup. Returns its outcome, and what it asked pip to install."""
    for name in ("scripts", ".venv/bin"):
        (folder / name).mkdir(parents=True)
    for name in ("scripts/setup", "pyproject.toml"):
        shutil.copy(ROOT / name, folder / name)
    show = f"echo Version: {installed}" if installed else "exit 1"
    (python := folder / ".venv/bin/python").write_text(
        f'#!/bin/sh\nshift 2\nif [ "$1" = show ]; then {show}; else echo "$@"; fi\n'
    )
    python.chmod(0o755)
    environment = os.environ | {"TORCH_BUILD": build}
    done = subprocess.run(folder / "scripts/setup", env=environment, capture_output=True, text=True)
    return done, done.stdout.splitlines()


@pytest.mark.parametrize(
    ("build", "installed", "asked"),
    [
        ("", None, ["install torch==2.13.0"]),
        (
            "cu126",
            None,
            ["install torch==2.13.0 --index-url https://download.pytorch.org/whl/cu126"],
        ),
        ("cu126", "2.11.0+cu126", []),
        ("", "2.11.0+cpu", []),
    ],
)
def test_setup_installs_the_chosen_build(tmp_path, build, installed, asked):
    done, installs = set_up(tmp_path, build, installed)
    assert (done.returncode, installs) == (0, [*asked, "install -e ."])


@pytest.mark.parametrize(
    ("build", "installed", "message"),
    [("cu126", "2.13.0", "delete .venv"), ("12.6", None, "such as cpu or cu126, not '12.6'")],
)
def test_setup_refuses_a_build_that_it_cannot_install(tmp_path, build, installed, message):
    done, installs = set_up(tmp_path, build, installed)
    assert (done.returncode, installs) == (1, [])
    assert message in done.stderr
