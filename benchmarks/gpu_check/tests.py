"""Runs the tests that are marked `gpu` or `triton`. With a GPU, the latter run on it too."""

import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[2]
_MOST_WORKERS = 8
_SECONDS_TO_STOP = 10
# pytest's exit statuses for "all passed", "some failed" and "none was chosen".
_FINISHED = (0, 1, 5)


def marked_files() -> list[Path]:
    """Only these are collected, as others import packages that a GPU check has no need of."""
    files = sorted((ROOT / "tests").rglob("test_*.py"))
    marked = [f for f in files if re.search(r"mark\.(gpu|triton)\b", f.read_text(encoding="utf-8"))]
    return [file for file in marked if file.name != "test_benchmarks.py"]  # those run afterwards


def run_tests(
    expression: str,
    lacking: Collection[str],
    environment: Mapping[str, str],
    seconds: float,
    out: Path,
) -> dict[str, Any]:
    """Returns how many passed, why others were skipped or failed, and why it stopped, if early."""
    workers = min(_MOST_WORKERS, len(os.sched_getaffinity(0)) // 2)
    command = [sys.executable, "-m", "pytest", "-q", "-m", "gpu or triton", "-k", expression]
    command += ["-p", "no:cacheprovider", "-p", "tests.lacking", f"--lacking={','.join(lacking)}"]
    command += ["--continue-on-collection-errors"]
    command += ["-n", str(workers)] if workers > 1 and "xdist" not in lacking else []
    with tempfile.TemporaryDirectory() as folder, (out / "tests.log").open("w") as log:
        report = Path(folder, "report.xml")
        process = subprocess.Popen(
            [*command, f"--junitxml={report}", *map(str, marked_files())],
            cwd=ROOT,
            env={**environment, "OMP_NUM_THREADS": "1"},
            stdout=log,
            stderr=log,
            process_group=0,
        )
        stopped = _wait(process, seconds)
        outcome = read_report(report.read_text(encoding="utf-8") if report.exists() else "<none/>")
    return outcome | {"stopped": stopped}


def _wait(process: subprocess.Popen[bytes], seconds: float) -> str | None:
    """Wait for pytest and its workers to end, and say why if they did not finish."""
    try:
        status = process.wait(seconds)
        return None if status in _FINISHED else f"pytest ended with status {status}"
    except subprocess.TimeoutExpired:
        process.send_signal(signal.SIGINT)  # it then reports the tests that have run
        with suppress(subprocess.TimeoutExpired):
            process.wait(_SECONDS_TO_STOP)
        return f"the tests were stopped after {seconds:.0f} s"
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def read_report(junit_xml: str) -> dict[str, Any]:
    passed, skipped, failed = 0, [], {}
    for test in ElementTree.fromstring(junit_xml).iterfind(".//testcase[@name]"):
        if (fault := next((e for e in test if e.tag in ("failure", "error")), None)) is not None:
            name = f"{test.get('classname')}::{test.get('name')}".removeprefix("::")
            failed[name] = fault.get("message", "").partition("\n")[0][:200]
        elif (skip := test.find("skipped")) is not None:
            is_whole_file = not test.get("classname")
            skipped.append(f"all of {test.get('name')}" if is_whole_file else skip.get("message"))
        else:
            passed += 1
    return {"passed": passed, "skipped": skipped, "failed": failed}
