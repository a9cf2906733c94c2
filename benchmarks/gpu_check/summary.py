"""The one table of scripts/check-gpu, and what is wrong in it."""

from collections import Counter
from collections.abc import Iterator

import run as benchmark
import table
from rounds import OUT_OF_TIME
from table import Record

_MOST_FAILURES = 15


def markdown(run: Record) -> str:
    rows = [*_tests(run["tests"]), *_lacking(run), *_targets(run), *_cases(run)]
    lines = [*table.heading(run), f"- It took {run['seconds']} s."]
    if run["quick"]:
        lines.append("- This is a rehearsal on the CPU, and says nothing about a GPU.")
    return "\n".join([*lines, "", *table.grid("Work|Measured|Ratio|Notes", rows)]) + "\n"


def problems(run: Record) -> list[str]:
    found = benchmark.problems(run)
    for case in run["cases"].values():
        if any(row["reason"] == OUT_OF_TIME for row in case["rows"].values()):
            found.append(f"Out of time: {case['title']}")
    if tests := run["tests"]:
        if tests["failed"]:
            found.append(f"Failed: {len(tests['failed'])} of the tests; see tests.log")
        if tests["stopped"] or not (tests["passed"] or tests["failed"]):
            found.append(f"Unfinished: {tests['stopped'] or 'no test ran'}; see tests.log")
    return found


def _tests(tests: Record | None) -> Iterator[list[str]]:
    if tests is None:
        yield ["**Tests**", "not run"]
        return
    skipped, failed = tests["skipped"], tests["failed"]
    counts = f"{tests['passed']} passed, {len(failed)} failed, {len(skipped)} skipped"
    yield ["**Tests**", counts, "", tests["stopped"] or ""]
    for name in list(failed)[:_MOST_FAILURES]:
        yield [f"`{name}`", "**failed**", "", failed[name]]
    for reason, count in Counter[str](skipped).items():
        yield [reason, f"{count} skipped"]


def _lacking(run: Record) -> Iterator[list[str]]:
    if run["lacking"]:
        yield ["**Not installed**"]
    for name, effect in run["lacking"].items():
        yield [name, "", "", effect]


def _targets(run: Record) -> Iterator[list[str]]:
    if targets := [target for target in run["targets"] if target["case"] in run["cases"]]:
        yield ["**Targets, which are set for an H100**"]
    for work, goal, measured, verdict in map(table.verdict, targets):
        yield [work, measured, "", f"{goal}: {verdict}"]


def _cases(run: Record) -> Iterator[list[str]]:
    for case in run["cases"].values():
        yield [f"**{case['title']}**"]
        for name, row in case["rows"].items():
            if row["status"] != "ok":
                yield [name, row["status"], "", row["reason"]]
                continue
            leaks = [f"leaked: {table.leaks(row)}"] if row["leaked"] is not None else []
            ratio = "" if row["ratio"] is None else table.ratio(row["ratio"])
            notes = "; ".join([*leaks, *table.notes(case, row)])
            yield [name, table.duration(row["median_seconds"]), ratio, notes]
