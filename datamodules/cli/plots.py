"""Draws learning curves, the data picture and a sweep. Only runs that plot import this."""

import hashlib
import logging
import math
import pickle
import shutil
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator, PercentFormatter

from ..io import sharing
from ..io.replacing import replacing
from .callbacks import TRAIN_LOSS, History
from .pictures import Bars, Sizes, panels
from .ranking import Comparison, Ranking, format_value
from .report import one_line, optional

log = logging.getLogger("freshbatch")

_BLUE, _ORANGE, _GREY = "#2a6fb0", "#d9730d", "#8a8f98"
_STYLE = {
    "text.parse_math": False,  # a name with two dollar signs is not a formula
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#e6e8eb",
    "savefig.dpi": 110,
}
# These are inches. The margins are fixed, because a layout engine would draw each figure twice.
_WIDTH, _HEIGHT, _LEFT, _RIGHT, _TOP, _BOTTOM = 3.0, 2.4, 0.85, 0.2, 0.4, 0.55
_CHARACTER = 0.078
_MOST_BARS, _MOST_SETTINGS, _MOST_BINS = 10, 20, 30


def plot_run(folder: Path, datamodule: Any, history: History, monitor: str, mode: str) -> None:
    if history:
        with _drawing(folder / "curves.png") as figure:
            _draw_curves(figure, history, monitor, mode)
    with optional("Drawing data.png"):
        if not (shown := panels(datamodule)):
            return
        path, origin = folder / "data.png", datamodule.summary().partition("\n")[0]
        # The trials of a sweep mostly have one picture, which takes longer to draw than to copy.
        identity = origin, hashlib.sha256(pickle.dumps(shown)).hexdigest()
        first = sharing.reused("picture", None, identity, lambda: _plot_data(path, shown, origin))
        if first != path:
            with replacing(path) as partial:
                shutil.copyfile(first, partial)


def _plot_data(path: Path, shown: Sequence[Bars | Sizes], origin: str) -> Path:
    with _drawing(path) as figure:
        names = [_bars(panel) if isinstance(panel, Bars) else {} for panel in shown]
        margins = [max(_LEFT, _room_for(list(own))) for own in names]
        for axes, panel in zip(_row(figure, margins, origin), shown, strict=True):
            _draw_sizes(axes, panel) if isinstance(panel, Sizes) else _draw_bars(axes, panel)
    return path


def plot_sweep(folder: Path, ranking: Ranking) -> None:
    comparisons = [c for c in ranking.comparisons if c.settings[0].mean(c.monitor) is not None]
    with _drawing(folder / "sweep.png") as figure:
        if comparisons:
            _draw_sweep(figure, comparisons)


@contextmanager
def _drawing(path: Path) -> Iterator[Figure]:
    """Yield a figure and then save it. If drawing fails, warn, and let the run go on."""
    try:
        with matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
            warnings.filterwarnings("ignore", message="Glyph .* missing")
            figure = Figure()
            yield figure
            if figure.axes:
                with replacing(path) as partial:
                    figure.savefig(partial, format="png", pil_kwargs={"compress_level": 3})
                log.info("Plot: %s", path)
    except Exception as error:
        log.warning("%s was not drawn: %s", path, one_line(str(error)))


def _row(figure: Figure, margins: Sequence[float], title: str = "") -> list[Axes]:
    """Add panels side by side, each with its own margin on the left."""
    width = sum(margins) + len(margins) * (_WIDTH + _RIGHT)
    height = _BOTTOM + _HEIGHT + _TOP + (0.3 if title else 0)
    figure.set_size_inches(width, height)
    if title:
        shown = _short(title, int(width / _CHARACTER) - 4)
        figure.text(0.15 / width, 1 - 0.12 / height, shown, va="top", color="#555a63")
    lefts = np.cumsum(margins) + np.arange(len(margins)) * (_WIDTH + _RIGHT)
    box = _BOTTOM / height, _WIDTH / width, _HEIGHT / height
    return [figure.add_axes((left / width, *box)) for left in lefts]


def _draw_curves(figure: Figure, history: History, monitor: str, mode: str) -> None:
    names = list(history) if len(history) <= 3 else [TRAIN_LOSS, monitor]
    names = sorted(
        (n for n in names if n in history), key=lambda n: (n != TRAIN_LOSS, n != monitor)
    )
    for axes, name in zip(_row(figure, [_LEFT] * len(names)), names, strict=True):
        epochs, values = np.array(history[name]).T
        colour = _GREY if name.startswith("train") else _BLUE
        axes.plot(epochs, values, color=colour, marker="o" if len(epochs) < 60 else "", ms=3)
        axes.set(title=name, xlabel="epochs")
        axes.xaxis.set_major_locator(
            MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
        )
        axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        axes.grid(axis="y")
        if name == monitor and np.isfinite(values).any():
            at = np.nanargmax(values if mode == "max" else -values)
            axes.plot(epochs[at], values[at], "o", color=_ORANGE, ms=7)
            label = f"best {values[at]:.4f}, epoch {epochs[at]:.4g}"
            axes.set_title(label, loc="right", color=_ORANGE, size=9)


def _draw_sizes(axes: Axes, panel: Sizes) -> None:
    """Draw a histogram. A long tail gets a logarithmic axis, whose label counts the zeros."""
    sizes = panel.sizes
    low, median, high = int(sizes.min()), float(np.median(sizes)), int(sizes.max())
    note = f"median {median:,.10g}, most {high:,}"
    if high > 100 and high > 8 * median:
        # Bins end at powers of two: narrower ones would hold unequal counts of small integers.
        edges = bounds = 2.0 ** np.arange(max(low, 1).bit_length() - 1, high.bit_length() + 1)
        axes.set_xscale("log")
        _plain_log_ticks(axes)
        if low == 0:
            note += f"; {int((sizes == 0).sum()):,} with none"
    else:
        step = math.ceil((high - low + 1) / _MOST_BINS)
        bounds = np.arange(low, high + step + 1, step, dtype=float)
        edges = bounds - 0.5
        axes.xaxis.set_major_locator(
            MaxNLocator(6, integer=True, steps=[1, 2, 5, 10], min_n_ticks=1)
        )
    counts = np.histogram(sizes, bounds)[0]
    axes.stairs(counts, edges, fill=True, color=_BLUE)
    axes.vlines(edges[1:-1], 0, np.maximum(counts[1:], counts[:-1]), color="white", lw=0.8)
    axes.yaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
    axes.yaxis.set_major_formatter(FuncFormatter(_count))
    axes.set(title=panel.title, xlabel=f"{panel.unit} ({note})", ylabel=panel.owners)
    axes.grid(axis="y")


def _bars(panel: Bars) -> dict[str, float]:
    """The bars to draw: all of them, or only the largest if there are too many to read."""
    if len(panel.values) <= _MOST_BARS:
        return panel.values
    return dict(sorted(panel.values.items(), key=lambda item: -item[1])[:_MOST_BARS])


def _draw_bars(axes: Axes, panel: Bars) -> None:
    shown = _bars(panel)
    values = list(shown.values())
    bars = axes.barh(range(len(shown)), values, 0.62, color=_ORANGE if panel.are_shares else _BLUE)
    axes.bar_label(bars, [f"{v:.0%}" if panel.are_shares else f"{v:,}" for v in values], padding=3)
    axes.set_yticks(range(len(shown)), [_short(name) for name in shown])
    axes.set_ylim(len(shown) - 0.4, -0.6)
    axes.tick_params(axis="y", length=0)
    axes.set_title(panel.title)
    if panel.are_shares:
        axes.set_xlim(0, 1.1)
        axes.xaxis.set_major_formatter(PercentFormatter(1))
        return
    axes.set(xlim=(0, 1.25 * max(*values, 1)), xticks=[])
    axes.spines["bottom"].set_visible(False)
    if len(shown) < len(panel.values):
        axes.set_xlabel(f"the {len(shown)} largest of {len(panel.values):,}")


def _draw_sweep(figure: Figure, comparisons: list[Comparison]) -> None:
    """Draw each comparison's best settings, and below them the score against each swept number."""
    numeric = [_numeric_keys(comparison) for comparison in comparisons]
    labels = [[_label(s.values) for s in c.settings[:_MOST_SETTINGS]] for c in comparisons]
    left = max(_room_for(own, 110) for own in labels)
    columns = min(max(map(len, numeric)), 4)
    width = max(left + 4.8, columns * (_LEFT + 2.2) + _RIGHT)
    heights = [0.25 * len(own) + 0.2 for own in labels]
    lower = [math.ceil(len(keys) / 4) * (1.9 + _BOTTOM + 0.2) for keys in numeric]
    top = height = sum(heights) + sum(lower) + len(comparisons) * (_TOP + _BOTTOM)
    figure.set_size_inches(width, height)

    def add(x: float, y: float, across: float, up: float) -> Axes:
        return figure.add_axes((x / width, y / height, across / width, up / height))

    for comparison, keys, names, up, below in zip(
        comparisons, numeric, labels, heights, lower, strict=True
    ):
        title = _short(
            f"Data: {comparison.data}" if comparison.data else "", int(width / _CHARACTER) - 4
        )
        figure.text(0.15 / width, (top - 0.12) / height, title, va="top", color="#555a63")
        top -= _TOP + up
        _draw_ranks(add(left, top, width - left - 0.4, up), comparison, names)
        top -= _BOTTOM
        cell = (width - _RIGHT) / max(columns, 2)
        for at, key in enumerate(keys):
            y = top - (at // 4 + 1) * (1.9 + _BOTTOM + 0.2) + _BOTTOM
            _draw_effect(
                add(at % 4 * cell + _LEFT, y, cell - _LEFT, 1.9), comparison, key, at % 4 == 0
            )
        top -= below


def _draw_ranks(axes: Axes, comparison: Comparison, names: list[str]) -> None:
    monitor, repeats = comparison.monitor, False
    for row, setting in enumerate(comparison.settings[: len(names)]):
        if (mean := setting.mean(monitor)) is None:
            continue
        if (deviation := setting.deviation(monitor)) is not None:
            repeats, scores = True, setting.figures(monitor)
            axes.plot(scores, [row] * len(scores), "|", color=_GREY, ms=9)
        axes.errorbar(mean, row, xerr=deviation, fmt="o", color=_BLUE if row else _ORANGE, ms=5)
    label = comparison.title + ("; mean ± deviation, and each run" if repeats else "")
    if len(names) < len(comparison.settings):
        label += f"; the best {len(names)} of {len(comparison.settings)}"
    axes.set_yticks(range(len(names)), [_short(name, 110) for name in names])
    axes.set(ylim=(len(names) - 0.4, -0.6), xlabel=label)
    axes.xaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.tick_params(axis="y", length=0)
    axes.grid()


def _draw_effect(axes: Axes, comparison: Comparison, key: str, is_first: bool) -> None:
    points = [(s.values[key], s.mean(comparison.monitor)) for s in comparison.settings]
    values, scores = np.array([point for point in points if point[1] is not None]).T
    axes.plot(values[1:], scores[1:], "o", color=_BLUE, ms=4, alpha=0.75)
    axes.plot(values[0], scores[0], "o", color=_ORANGE, ms=6)
    if values.min() > 0 and values.max() >= 8 * values.min():
        axes.set_xscale("log")
        _plain_log_ticks(axes)
        if values.max() >= 50 * values.min():  # the panel is narrow, and 0.0003 is long
            axes.xaxis.set_major_locator(LogLocator(numticks=5))
    if len(distinct := np.unique(values)) <= 4:
        axes.set_xticks(distinct, [f"{value:.3g}" for value in distinct])
    axes.set(xlabel=_short(key), ylabel=comparison.monitor if is_first else "")
    axes.grid(axis="y")


def _numeric_keys(comparison: Comparison) -> list[str]:
    columns = {
        key: [s.values[key] for s in comparison.settings] for key in comparison.settings[0].values
    }
    return [
        key
        for key, values in columns.items()
        if all(type(value) in (int, float) for value in values)
        and len(set(values)) > 1
        and len(values) > 3
    ]


def _label(values: dict[str, Any]) -> str:
    short = {key: key.rpartition(".")[2] for key in values}
    names = short if len(set(short.values())) == len(short) else {key: key for key in values}
    return (
        "  ".join(f"{names[k]}={_short(format_value(v, 3))}" for k, v in values.items())
        or "all trials"
    )


def _plain_log_ticks(axes: Axes) -> None:
    """Label a logarithmic axis in plain text. The usual formulas would dominate drawing time."""
    axes.xaxis.set_major_locator(LogLocator(subs=(1, 3), numticks=12))
    axes.xaxis.set_major_formatter(FuncFormatter(_count))
    axes.xaxis.set_minor_locator(NullLocator())


def _count(value: float, position: int | None = None) -> str:
    for size, suffix in ((1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def _room_for(labels: list[str], longest: int = 28) -> float:
    return 0.3 + _CHARACTER * max((len(_short(label, longest)) for label in labels), default=0)


def _short(label: str, longest: int = 28) -> str:
    label, half = one_line(label), longest // 2
    return label if len(label) <= longest else f"{label[: half - 1]}…{label[-half:]}"
