"""A run as a picture: a panel for each comparison, with times on one logarithmic scale."""

from pathlib import Path
from typing import Any

from plan import OURS
from table import Record, duration, hardware, leaks, ratio

_COLOURS = {"ours": "#0072b2", "exact": "#7d8590", "leaky": "#d55e00", "floor": "#c9ced6"}
_LEGEND = {
    "ours": OURS,
    "exact": "baseline",
    "leaky": "baseline that gives positives as negatives",
    "floor": "floor: only filling the tensors",
}
_ROW_INCHES, _GAP_ROWS, _HEAD_INCHES = 0.215, 1.9, 1.2
_TITLE_LETTERS = 92  # a longer title is set smaller, so that it stays in its column


def draw(run: Record, path: Path) -> bool:
    """False if there is nothing to draw. Needs matplotlib, the `plot` extra."""
    from matplotlib.figure import Figure
    from matplotlib.lines import Line2D

    cases = [
        case
        for case in run["cases"].values()
        if case["compares"] and any(row["status"] == "ok" for row in case["rows"].values())
    ]
    if not cases:
        return False
    times = [s for case in cases for row in case["rows"].values() for s in row["seconds"]]
    columns = _columns(cases)
    rows = max(sum(map(_height, column)) for column in columns)
    height = rows * _ROW_INCHES + _HEAD_INCHES + 0.4
    picture = Figure(figsize=(8.4 * len(columns), height))
    for at, column in enumerate(columns):
        box = (at + 0.27) / len(columns), 0.4 / height, 0.42 / len(columns)
        axes = picture.add_axes((*box, rows * _ROW_INCHES / height))
        _frame(axes, rows, min(times) / 1.6, max(times) * 1.6)
        top = 0.0
        for case in column:
            _panel(axes, case, top + _GAP_ROWS)
            top += _height(case)
    left = 0.15 / picture.get_figwidth()
    title = "Time for the same work, and its ratio to freshbatch's (shorter is better)"
    picture.text(left, 1 - 0.3 / height, title, size=13, weight="bold")
    method = "Medians and ranges, on synthetic data unless named. * Scaled from part of an epoch."
    method += f"\n{hardware(run)}"
    picture.text(left, 1 - 0.4 / height, method, size=8, color="#555555", va="top")
    marks = [
        Line2D([], [], marker="o", ls="", color=_COLOURS[k], label=_LEGEND[k]) for k in _LEGEND
    ]
    corner = left / 2, 1 - 0.66 / height
    style: dict[str, Any] = {"frameon": False, "fontsize": 8.5, "handletextpad": 0, "ncols": 4}
    picture.legend(handles=marks, loc="upper left", bbox_to_anchor=corner, **style)
    picture.savefig(path, dpi=110)
    return True


def _height(case: Record) -> float:
    return len(case["rows"]) + _GAP_ROWS - 0.4


def _columns(cases: list[Record]) -> list[list[Record]]:
    """Two of about the same height, or one if there is little."""
    heights = [_height(case) for case in cases]
    if sum(heights) < 35:
        return [cases]
    cut = min(range(1, len(cases)), key=lambda at: abs(sum(heights[:at]) - sum(heights[at:])))
    return [cases[:cut], cases[cut:]]


def _frame(axes: Any, rows: float, shortest: float, longest: float) -> None:
    axes.set(xscale="log", xlim=(shortest, longest), ylim=(rows + 0.3, 0), yticks=[])
    axes.xaxis.set_major_formatter(lambda s, _: f"{s:g} s" if s >= 1 else f"{s * 1000:g} ms")
    axes.minorticks_off()
    axes.tick_params(labelsize=8, labeltop=True, length=0, colors="#555555")
    axes.grid(axis="x", color="#e9ebee")
    axes.set_axisbelow(True)
    axes.spines[:].set_visible(False)


def _panel(axes: Any, case: Record, top: float) -> None:
    def write(x: float, y: float, text: str, **style: Any) -> None:
        style = {"size": 8.5, "va": "center"} | style
        axes.text(x, y, text, transform=axes.get_yaxis_transform(), **style)

    size = 9.5 * min(1, _TITLE_LETTERS / len(case["title"]))
    write(-0.6, top - 1, case["title"], weight="bold", size=size, bbox={"color": "w", "pad": 1})
    for at, (name, row) in enumerate(case["rows"].items()):
        y = top + at
        write(-0.02, y, name + ("*" if row["scale"] != 1 else ""), ha="right")
        if row["status"] != "ok":
            write(0.01, y, row["status"], style="italic", color="#777777")
            continue
        kind = "ours" if name.startswith(OURS) else "floor" if name == "floor" else "exact"
        colour, median = _COLOURS["leaky" if row["leaked"] else kind], row["median_seconds"]
        # Dots, as a bar's length would mean nothing on this scale.
        axes.plot([axes.get_xlim()[0], median], [y, y], color=colour, lw=0.7, alpha=0.45)
        axes.plot([min(row["seconds"]), max(row["seconds"])], [y, y], color=colour, lw=2.5)
        axes.plot(median, y, "o", color=colour, ms=6)
        write(1.16, y, duration(median), ha="right")
        if at and row["ratio"] is not None:
            write(1.34, y, ratio(row["ratio"]), ha="right", weight="bold")
        if row["leaked"]:
            write(1.38, y, f"{leaks(row).partition(' ')[0]} leaked", color=colour, size=8)
