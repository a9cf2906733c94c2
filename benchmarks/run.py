"""Measures freshbatch beside its baselines, and writes JSON, a Markdown table and a chart.

docs/benchmarks.md has the method. Exits with 1 if a target is missed, a contender fails, or one of
freshbatch's negatives is a positive.
"""

import argparse
import json
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import chart
import environments
import machine
import table
import targets
import torch
from plan import OURS, Case, Contender, Settings, short
from rounds import Runner
from suites import SUITES, default_suites
from suites.loader import empty_kernel_caches
from timing import Result

FORMAT = 1
ROOT = Path(__file__).resolve().parent.parent
SIZES = {"cpu": [1_000_000, 20_000_000], "cuda": [20_000_000, 200_000_000]}
QUICK_SIZE, SMALLEST_SIZE = 20_000, 10_000


def _size(text: str) -> int:
    size = int(float(text.replace("M", "e6").replace("k", "e3")))
    if size < SMALLEST_SIZE:
        raise argparse.ArgumentTypeError(f"the smallest size is {short(SMALLEST_SIZE)}")
    return size


def _positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def _existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"{text} does not exist")
    return Path(text).resolve()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", default="cpu", choices=list(SIZES), help="CUDA_VISIBLE_DEVICES picks the card")
    add("--suites", nargs="+", choices=[*SUITES, "all"], metavar="NAME", help=", ".join(SUITES))
    add("--pairs", nargs="+", type=_size, help="by default 1M 20M, and on a GPU 20M 200M")
    add("--threads", type=_positive, default=torch.get_num_threads())
    add("--rounds", type=_positive, help="by default 2 to 9, as time allows")
    add("--quick", action="store_true", help="tiny sizes and one round, to see that it all works")
    add("--full", action="store_true", help="also the rows that take minutes each")
    add("--data", type=_existing, help="a folder with online_retail/split/ and fever/")
    add("--graphs", type=_existing, help="a TU data set, in place of synthetic graphs")
    add("--peers", type=Path, default=ROOT / "build" / "peers", help="the peers' environments")
    add("--make-peers", action="store_true", help="make those environments, and stop")
    add("--out", type=Path, default=ROOT / "outputs" / "benchmarks")
    add("--page", type=_existing, help="a page to put the tables in, with the chart beside it")
    add(
        "--report", nargs="+", type=_existing, metavar="JSON", help="join earlier runs; run nothing"
    )
    return parser


def _record(case: Case, results: Mapping[str, Result]) -> dict[str, Any]:
    rows = {name: asdict(result) for name, result in results.items()}
    first = next(iter(rows.values()))
    for row in rows.values():
        del row["versions"]
        row["median_seconds"] = statistics.median(row["seconds"]) if row["status"] == "ok" else None
        has_ratio = case.compares and row["median_seconds"] and first["median_seconds"]
        row["ratio"] = row["median_seconds"] / first["median_seconds"] if has_ratio else None
    return {"title": case.title, "compares": case.compares, "rows": rows}


def _command(arguments: argparse.Namespace) -> str:
    """What decides the figures, without this machine's folders."""
    words = ["python benchmarks/run.py"]
    words += ["--device", arguments.device] if arguments.device != "cpu" else []
    words += ["--suites", *arguments.suites] if arguments.suites else []
    words += ["--pairs", *map(short, arguments.pairs)] if arguments.pairs else []
    words += ["--rounds", str(arguments.rounds)] if arguments.rounds else []
    words += [f"--{flag}" for flag in ("quick", "full") if getattr(arguments, flag)]
    words += ["--data data"] if arguments.data else []
    words += [f"--graphs data/{arguments.graphs.name}"] if arguments.graphs else []
    return " ".join(words)


def _measure(arguments: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    device, quick = arguments.device, arguments.quick
    settings = Settings(
        device=device,
        threads=arguments.threads,
        sizes=sorted(set(arguments.pairs or ([QUICK_SIZE] if quick else SIZES[device]))),
        scratch=scratch,
        peers=arguments.peers.resolve(),
        quick=quick,
        full=arguments.full,
        data=arguments.data,
        graphs=arguments.graphs and str(arguments.graphs),
    )
    chosen = arguments.suites or default_suites(device)
    names = [name for name in SUITES if name in chosen or "all" in chosen]
    if "startup" in names and not quick:
        empty_kernel_caches(settings)
    (logs := arguments.out.resolve() / "logs").mkdir(parents=True, exist_ok=True)
    runner = Runner(settings, logs, arguments.rounds or (1 if quick else None))
    run, start = begin(runner, _command(arguments)), time.monotonic()
    for case in (case for name in names for case in SUITES[name](settings)):
        measure_case(run, runner, case, start)
        save(run, arguments.out)  # so that a run which is cut short loses one case only
    return run


def begin(runner: Runner, command: str) -> dict[str, Any]:
    """Check that the device works, and return the record of a run that has no cases yet."""
    settings, probe = runner.settings, Contender("machine", machine.describe)
    if (found := runner.once(probe)).status != "ok":
        runner.forks = False  # an import may have started CUDA, which a fork then cannot use
        if (found := runner.once(probe)).status != "ok":
            sys.exit(f"Error: the device {settings.device} cannot be used. {found.reason}")
    return {
        "format": FORMAT,
        "commands": [command],
        "device": settings.device,
        "threads": settings.threads,
        "quick": settings.quick,
        "machine": found.facts,
        "versions": {OURS: found.versions},
        "cases": {},
    }


def measure_case(run: dict[str, Any], runner: Runner, case: Case, start: float) -> None:
    """Add the case's results to `run`, which began at the `time.monotonic()` of `start`."""
    print(f"[{time.monotonic() - start:4.0f} s] {case.title}", file=sys.stderr, flush=True)
    results = runner.run(case)
    for contender in case.contenders:
        versions = results[contender.name].versions
        if contender.peer and versions not in ({}, run["versions"][OURS]):
            run["versions"][contender.peer] = versions
    run["cases"][case.key] = _record(case, results)


def _join(paths: list[Path]) -> dict[str, Any]:
    """Ratios stay within a case, so parts of a long run can be joined. A later case wins."""
    run, *others = runs = [json.loads(path.read_text(encoding="utf-8")) for path in paths]
    for path, part in zip(paths, runs, strict=True):
        if part.get("format") != FORMAT:
            sys.exit(f"Error: {path} is not a results.json of format {FORMAT}.")
        if any(part[name] != run[name] for name in ("device", "threads", "quick", "machine")):
            sys.exit(f"Error: {path} is from another machine, device or mode than {paths[0]}.")
    for part in others:
        run["commands"] += part["commands"]
        run["versions"] |= part["versions"]
        run["cases"] |= part["cases"]
    if others:
        run["cases"] = {key: run["cases"][key] for key in sorted(run["cases"], key=_place)}
    return dict(run)


def _place(key: str) -> tuple[int, int]:
    suite, last = key.partition("/")[0], key.rpartition("/")[2]
    return list(SUITES).index(suite), _size(last) if re.fullmatch(r"\d+[kM]?", last) else 0


def save(
    run: dict[str, Any], folder: Path, markdown: Callable[[Any], str] = table.markdown
) -> None:
    run["targets"] = targets.judge(run)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "results.json").write_text(json.dumps(run, indent=1) + "\n", encoding="utf-8")
    (folder / "results.md").write_text(markdown(run), encoding="utf-8")


def problems(run: Mapping[str, Any]) -> list[str]:
    found = [f"Missed: {one['work']}" for one in run["targets"] if one["status"] == "missed"]
    for case in run["cases"].values():
        for name, row in case["rows"].items():
            if row["status"] == "failed":
                found.append(f"Failed: {name} in {case['title']}: {row['reason']}")
            if name.startswith(OURS) and row["leaked"]:
                found.append(f"Leaked: {name} in {case['title']}")
    return found


def main() -> int:
    arguments = _parser().parse_args()
    if arguments.make_peers:
        return 0 if environments.make(arguments.peers.resolve()) else 1
    if arguments.report:
        run = _join(arguments.report)
    else:
        with tempfile.TemporaryDirectory(prefix="freshbatch-benchmark-") as scratch:
            run = _measure(arguments, Path(scratch))
    save(run, arguments.out)
    print(table.markdown(run))
    try:
        if chart.draw(run, arguments.out / "chart.png") and arguments.page:
            copy = arguments.page.with_name(f"{arguments.page.stem}-{run['device']}.png")
            copy.write_bytes((arguments.out / "chart.png").read_bytes())
    except ModuleNotFoundError as error:
        print(f"No chart, as {error.name} is missing: pip install '.[plot]'", file=sys.stderr)
    if arguments.page:
        table.paste(run, arguments.page)
    print(*problems(run), f"Results: {arguments.out}", sep="\n", file=sys.stderr)
    return 1 if problems(run) else 0


if __name__ == "__main__":
    sys.exit(main())
