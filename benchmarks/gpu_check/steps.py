"""What scripts/check-gpu runs, and in which order."""

import argparse
import multiprocessing
import os
import sys
import tempfile
import time
from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import run as benchmark
import torch
from plan import Case, Settings
from rounds import Runner
from suites import SUITES
from synthetic import Pairs

from gpu_check import summary
from gpu_check.tests import run_tests

_SMALL, _LARGE, _HUGE = 1_000_000, 20_000_000, 200_000_000
# Suites and their sizes in pairs. The longest comes last, so that a slow machine loses only that.
PLAN = [
    ("making", _LARGE),
    ("graph", _SMALL),
    ("fast_step", _SMALL),
    ("evaluation", _LARGE),
    *((name, _SMALL) for name in ("bpr", "observation", "user_batch", "itemset", "link")),
    ("fever", _SMALL // 10),
    ("sequence", _SMALL),
    ("shared", _SMALL),
    ("neighbor", _SMALL),
    ("warps", _LARGE),
    ("making", _HUGE),
]
_GB_FOR_HUGE = {"gpu_memory_gb": 70, "memory_gb": 32}
_TESTS_SHARE_OF_TIME = 0.4
_ROUNDS = 5


def check(arguments: argparse.Namespace, lacking: Mapping[str, str], started: float) -> int:
    """Run the check within its time limit, which counts from `started`. Returns the exit status."""
    parts = ["tests", *dict(PLAN)]
    if unknown := set(arguments.only or ()) - set(parts):
        sys.exit(f"Error: --only takes {', '.join(parts)}, and not {min(unknown)}.")
    if not arguments.rehearse and not torch.cuda.device_count():
        build = f"CUDA {torch.version.cuda}" if torch.version.cuda else "no CUDA"
        sys.exit(
            f"Error: torch {torch.__version__}, which is built with {build}, finds no GPU. The "
            "README says how to choose a build. --rehearse runs this check on the CPU."
        )
    out = arguments.out.resolve()
    out.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="freshbatch-check-") as scratch:
        run = _run(arguments, arguments.only or parts, lacking, started, Path(scratch), out)
    print(summary.markdown(run))
    problems = summary.problems(run)
    print(*problems, f"The table is in {out / 'results.md'}", sep="\n", file=sys.stderr)
    return 1 if problems else 0


def _run(
    arguments: argparse.Namespace,
    parts: Collection[str],
    lacking: Mapping[str, str],
    started: float,
    scratch: Path,
    out: Path,
) -> dict[str, Any]:
    rehearses = arguments.rehearse
    device, threads = "cpu" if rehearses else "cuda", torch.get_num_threads()
    settings = Settings(device, threads, [], scratch, scratch / "no-peers", quick=rehearses)
    (logs := scratch / "logs").mkdir()
    runner = Runner(settings, logs, 1 if rehearses else _ROUNDS)
    run = benchmark.begin(runner, "scripts/check-gpu" + " --rehearse" * rehearses)
    run |= {"lacking": lacking, "tests": None}
    runner.deadline = started + arguments.seconds
    cases = list(planned_cases(settings, parts, run["machine"]))

    def save() -> None:
        run["seconds"] = round(time.monotonic() - started)
        benchmark.save(run, out, summary.markdown)
        texts = (f"==== {log.stem}\n{log.read_text(errors='replace')}" for log in logs.iterdir())
        (out / "benchmarks.log").write_text("".join(texts), encoding="utf-8")

    if "tests" in parts and not lacking.keys() & {"pytest", "hypothesis"}:
        print("Running the tests", file=sys.stderr, flush=True)
        # The tests time nothing, so the largest data can be written meanwhile.
        writer = multiprocessing.get_context("fork").Process(None, _write_pairs, args=[cases])
        writer.start()
        try:
            seconds = _TESTS_SHARE_OF_TIME * arguments.seconds
            variables = {"CUDA_VISIBLE_DEVICES": ""} if rehearses else {}
            run["tests"] = run_tests(arguments.k, lacking, os.environ | variables, seconds, out)
            writer.join(max(0, runner.deadline - time.monotonic()))
        finally:
            writer.kill()
    save()
    for case in cases:
        benchmark.measure_case(run, runner, case, started)
        save()
    return run


def planned_cases(
    settings: Settings, parts: Collection[str], machine: Mapping[str, Any]
) -> Iterator[Case]:
    """The cases of `PLAN`, without the baselines that need an environment of their own."""
    has_room = all(machine.get(name, 0) >= least for name, least in _GB_FOR_HUGE.items())
    for name, size in PLAN:
        if name not in parts or (settings.quick and size == _HUGE):
            continue
        sizes = [benchmark.SMALLEST_SIZE if settings.quick else size]
        for case in SUITES[name](replace(settings, sizes=sizes)):
            if case.left_out:
                continue
            here = [replace(c, peer=None) for c in case.contenders if c.anywhere or not c.peer]
            reason = None if size < _HUGE or has_room else "needs an 80 GB card and 32 GB of memory"
            yield replace(case, contenders=here, left_out=reason)


def _write_pairs(cases: list[Case]) -> None:
    for case in cases:
        # Other kinds of data run torch and Numba, and so are left to the Runner's own processes.
        if not case.left_out and isinstance(
            pairs := getattr(case.prepare, "__self__", None), Pairs
        ):
            pairs.write()
