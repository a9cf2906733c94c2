"""A run as Markdown, for the console and for docs/benchmarks.md."""

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

Record = Mapping[str, Any]

TIMES = "\N{MULTIPLICATION SIGN}"
_COLUMNS = "|Median|Range|Ratio|Leaked|Peak memory|Set-up|First batch|Notes"


def figure(value: float) -> str:
    """Three significant digits, or all before the point."""
    if value == 0 or isinstance(value, int):
        return f"{value:,.0f}"
    return f"{value:,.{max(0, 2 - math.floor(math.log10(abs(value))))}f}"


def ratio(value: float) -> str:
    return (f"{value:.2f}" if 0.01 <= value < 1 else figure(value)) + TIMES


def duration(*seconds: float | None) -> str:
    """One time, or a range in one unit."""
    known = [value for value in seconds if value is not None]
    factor, unit = (1, "s") if known and known[0] >= 1 else (1000, "ms")
    return f"{' to '.join(figure(value * factor) for value in known)} {unit}" if known else ""


def leaks(row: Record) -> str:
    """A few leaks must not be rounded to none."""
    if not row["leaked"]:
        return "" if row["leaked"] is None else "0"
    share = row["leaked"] / row["negatives"]
    return f"{share:.2%}" if share >= 1e-4 else f"{row['leaked']:,} of {row['negatives']:,}"


def hardware(run: Record) -> str:
    machine = run["machine"]
    gpu = f"{machine['gpu']}, CUDA {machine['cuda']}; " if "gpu" in machine else ""
    return (
        f"{gpu}{machine['cpu']}, {machine['cores']} cores, {machine['memory_gb']} GB; "
        f"threads: {run['threads']}; back end: {machine['backend']}"
    )


def heading(run: Record) -> list[str]:
    environments = (
        f"- `{name}` environment: {', '.join(' '.join(pair) for pair in versions.items())}."
        for name, versions in run["versions"].items()
    )
    return [
        *(f"- Command: `{command}`" for command in run["commands"]),
        f"- Hardware: {hardware(run)}.",
        *environments,
        "- Data is synthetic, except where a row names real data.",
    ]


def markdown(run: Record) -> str:
    lines = [
        *heading(run),
        "",
        *grid("Work|Target|Measured|Verdict", map(verdict, run["targets"])),
        "",
        *grid(_COLUMNS, (row for case in run["cases"].values() for row in _case(case))),
    ]
    return "\n".join(lines) + "\n"


def paste(run: Record, page: Path) -> None:
    """Put the tables between the page's two marks for this kind of device."""
    kind = run["device"].partition(":")[0]
    start, end = f"<!-- {kind} results -->\n", f"<!-- end of {kind} results -->"
    text, count = re.subn(
        f"{start}.*{end}",
        lambda _: f"{start}{markdown(run)}{end}",
        page.read_text(encoding="utf-8"),
        flags=re.S,
    )
    if count == 0:
        raise ValueError(f"{page} lacks the lines {start.strip()} and {end}.")
    page.write_text(text, encoding="utf-8")


def grid(header: str, rows: Iterable[list[str]]) -> Iterator[str]:
    names = header.split("|")
    for cells in (names, ["---"] * len(names), *rows):
        padded = [cell.replace("|", r"\|") for cell in cells] + [""] * (len(names) - len(cells))
        yield f"| {' | '.join(padded)} |"


def verdict(target: Record) -> list[str]:
    goal = f"{target['bound']} {target['limit']:g}{target['unit']}"
    if target["value"] is None:
        return [target["work"], goal, "", f"not measured: {target['reason']}"]
    status = "**missed**" if target["status"] == "missed" else target["status"]
    return [target["work"], goal, figure(target["value"]) + target["unit"], status]


def _case(case: Record) -> Iterator[list[str]]:
    title = f"**{case['title']}**"
    outcomes = {(row["status"], row["reason"]) for row in case["rows"].values()}
    status, reason = outcomes.pop()
    if status != "ok" and not outcomes:
        yield [title, status, *[""] * 6, reason]
        return
    yield [title]
    for name, row in case["rows"].items():
        if row["status"] != "ok":
            yield [name, row["status"], *[""] * 6, row["reason"]]
            continue
        times = row["seconds"]
        yield [
            name,
            duration(row["median_seconds"]),
            duration(min(times), max(times)) if len(times) > 1 else "one run",
            "" if row["ratio"] is None else ratio(row["ratio"]),
            leaks(row),
            "" if row["peak_bytes"] is None else f"{row['peak_bytes'] / 1e6:,.0f} MB",
            duration(row["setup_seconds"]),
            duration(row["first_batch_seconds"]),
            "; ".join(notes(case, row)),
        ]


def notes(case: Record, row: Record) -> Iterator[str]:
    if row["scale"] != 1:
        yield f"scaled from {100 / row['scale']:.2g}% of the epoch"
    if not case["compares"] and row["batches"]:
        yield f"batches: {row['batches']:,}"
    for label, value in row["facts"].items():
        if isinstance(value, str):
            yield f"{label}: {value}"
        else:
            yield f"{label}: {f'{value:.1%}' if label.endswith('share') else figure(value)}"
