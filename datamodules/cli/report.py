"""The end of a run: a small table on the console, and metrics.json."""

import json
import logging
import math
from pathlib import Path

log = logging.getLogger("freshbatch")

Metrics = dict[str, float]


def report(metrics: Metrics, folder: Path, checkpoint: str | None) -> None:
    path = folder / "metrics.json"
    # JSON has no NaN.
    finite = {key: value if math.isfinite(value) else None for key, value in metrics.items()}
    path.write_text(json.dumps(finite, indent=2) + "\n", encoding="utf-8")
    if metrics:
        log.info("%s\n", format_table(metrics))
    if checkpoint is not None:
        log.info("Checkpoint: %s", checkpoint)
    log.info("Metrics: %s", path)


def format_table(metrics: Metrics) -> str:
    """A row per metric and a column per prefix: "test/ndcg@10" is row ndcg@10 of column test."""
    cells = {key.rpartition("/")[::2]: f"{value:.4f}" for key, value in metrics.items()}
    columns = list(dict.fromkeys(column for column, _ in cells))
    names = list(dict.fromkeys(name for _, name in cells))
    rows = [["", *columns], *([n, *(cells.get((c, n), "") for c in columns)] for n in names)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "".join(
        "\n" + "  ".join([name.ljust(widths[0]), *map(str.rjust, values, widths[1:])])
        for name, *values in rows
    )
