"""Ranks a sweep's trials, and lays them out as a table and as a CSV file."""

import csv
import io
import json
import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

from ..io.writer import _as_cell
from .files import set_aside, write_text
from .paired import Difference, UserFigures
from .report import format_table, one_line
from .trials import Trial

# Trials that differ in these alone are repeats of one setting.
REPEAT_KEYS = ("seed", "datamodule.seed", "datamodule.fold", "datamodule.split_seed")
# Up to these numbers of metrics, each gets its mean and deviation.
_FEW_FOR_TABLE, _FEW_FOR_CSV = 4, 10


@dataclass(frozen=True)
class Setting:
    """One choice of options, with its finished trials, best first, and how many were attempted."""

    values: dict[str, Any]
    trials: list[Trial]
    attempts: int

    def figures(self, metric: str) -> list[float]:
        found = (t.score if metric == t.monitor else t.metrics.get(metric) for t in self.trials)
        return [figure for figure in found if figure is not None]

    def mean(self, metric: str) -> float | None:
        return statistics.fmean(figures) if (figures := self.figures(metric)) else None

    def deviation(self, metric: str) -> float | None:
        """The sample's standard deviation."""
        return statistics.stdev(figures) if len(figures := self.figures(metric)) > 1 else None


@dataclass(frozen=True)
class Comparison:
    """Settings that can be ranked against each other: the same metric on the same data."""

    monitor: str
    mode: str
    data: str
    settings: list[Setting]

    @property
    def title(self) -> str:
        order = "higher" if self.mode == "max" else "lower"
        return f"{self.monitor}, {order} is better"

    def metrics(self, few: int = _FEW_FOR_TABLE) -> list[str]:
        """The monitored metric, the same one on the test set, and the others if there are `few`."""
        logged = dict.fromkeys(m for s in self.settings for t in s.trials for m in t.metrics)
        chosen = [self.monitor]
        if self.monitor == "val/loss":  # which says little alone, so the next metric is shown too
            chosen += [m for m in logged if m.startswith("val/") and m != self.monitor][:1]
        chosen += [name.replace("val", "test", 1) for name in chosen]
        others = [name for name in logged if name in chosen or len(logged) <= few]
        return list(dict.fromkeys([self.monitor, *others]))

    @cached_property
    def differences(self) -> list[Difference | None]:
        """Each setting's test metric minus the first's, where both had the same test users."""
        best, *others = (
            UserFigures.of_runs([Path(trial.folder) for trial in setting.trials])
            for setting in self.settings
        )
        return [None, *(own.minus(best) if own else None for own in others)]


@dataclass(frozen=True)
class Ranking:
    """A sweep's trials, grouped and ranked. `keys` are the overrides in which they differ."""

    trials: list[Trial]
    keys: list[str]
    comparisons: list[Comparison]

    @classmethod
    def of(cls, trials: list[Trial]) -> Self:
        typed = dict.fromkeys(key for trial in trials for key in trial.overrides)
        keys = [
            key for key in typed if len({format_value(t.overrides.get(key)) for t in trials}) > 1
        ]
        options = [key for key in keys if key not in REPEAT_KEYS]

        def setting_of(trial: Trial) -> str:
            return json.dumps([trial.overrides.get(key) for key in options])

        attempts = Counter(map(setting_of, trials))
        groups: dict[tuple[str, str, str], dict[str, list[Trial]]] = defaultdict(dict)
        for trial in (trial for trial in trials if trial.status == "ok"):
            comparable = groups[trial.monitor, trial.mode, trial.data]
            comparable.setdefault(setting_of(trial), []).append(trial)
        comparisons = []
        for (monitor, mode, data), members in groups.items():
            settings = [
                Setting(
                    {key: own[0].overrides.get(key) for key in options},
                    sorted(own, key=lambda trial: _sort_key(trial.score, mode)),
                    attempts[name],
                )
                for name, own in members.items()
            ]
            settings.sort(key=lambda setting: _sort_key(setting.mean(monitor), mode))
            comparisons.append(Comparison(monitor, mode, data, settings))
        return cls(trials, keys, comparisons)

    def format(self) -> str:
        parts = [self._format_comparison(comparison) for comparison in self.comparisons]
        if pruned := [trial for trial in self.trials if trial.status == "pruned"]:
            parts.append(self._format_pruned(pruned))
        if notes := dict.fromkeys(note for trial in self.trials for note in trial.notes):
            parts.append("\n".join(map(one_line, notes)))
        failures: dict[str, list[Trial]] = defaultdict(list)
        for trial in (trial for trial in self.trials if not trial.is_finished):
            failures[trial.error].append(trial)
        if failures:
            parts.append("\n".join(map(self._format_failure, failures.values())))
        return "\n\n".join(parts)

    def write_csv(self, path: Path) -> None:
        """Write each trial's row, in the table's order, with its setting's mean and deviation."""
        rows = [
            self._row(
                trial,
                rank if trial.score is not None else None,
                setting,
                comparison.metrics(_FEW_FOR_CSV),
            )
            | _difference_cells(comparison.differences[rank - 1])
            for comparison in self.comparisons
            for rank, setting in enumerate(comparison.settings, 1)
            for trial in setting.trials
        ]
        others = [trial for trial in self.trials if trial.status != "ok"]
        others.sort(key=lambda trial: not trial.is_finished)
        rows += [self._row(trial, None, None, []) for trial in others]
        columns = list(dict.fromkeys(name for row in rows for name in row))
        cells = [[_cell(row.get(name)) for name in columns] for row in rows]
        buffer = io.StringIO()
        csv.writer(buffer).writerows([list(map(_cell, columns)), *cells])
        content = buffer.getvalue()
        set_aside(path)
        # Excel takes a file with no byte-order mark for Windows-1252.
        write_text(path, content, "utf-8" if content.isascii() else "utf-8-sig")

    def _row(
        self, trial: Trial, rank: int | None, setting: Setting | None, shown: list[str]
    ) -> dict[str, Any]:
        row: dict[str, Any] = {"rank": rank, "trial": trial.number, "status": trial.status}
        row |= {key: _typed(trial.overrides.get(key)) for key in self.keys}
        row |= {"monitor": trial.monitor, "mode": trial.mode, "score": trial.score}
        row |= {
            "mean": setting and setting.mean(trial.monitor),
            "std": setting and setting.deviation(trial.monitor),
            "runs": setting and len(setting.trials),
            "error": trial.error,
            "seconds": trial.seconds,
            "data": trial.data,
            "folder": trial.folder,
        }
        if setting:
            for name in shown[1:]:
                row |= {f"{name} mean": setting.mean(name), f"{name} std": setting.deviation(name)}
        return row | trial.metrics

    def _format_comparison(self, comparison: Comparison) -> str:
        best, metrics = comparison.settings[0], comparison.metrics()
        repeats = any(setting.attempts > 1 for setting in comparison.settings)
        is_paired = any(comparison.differences)
        extra = ["vs rank 1 [95% CI]"] * is_paired + ["runs"] * repeats
        rows = [["rank", *best.values, *metrics, *extra, "trials"]]
        for rank, setting in enumerate(comparison.settings, 1):
            done = len(setting.trials)
            runs = str(done) if done == setting.attempts else f"{done} of {setting.attempts}"
            rows.append(
                [
                    "-" if setting.mean(comparison.monitor) is None else str(rank),
                    *(one_line(format_value(value, digits=4)) for value in setting.values.values()),
                    *(_format_figure(setting, metric) for metric in metrics),
                    *[str(comparison.differences[rank - 1] or "")] * is_paired,
                    *[runs] * repeats,
                    ",".join(str(trial.number) for trial in setting.trials),
                ]
            )
        left = {*range(1, len(best.values) + 1), len(rows[0]) - 1}
        lines = [
            comparison.title + (one_line(f". Data: {comparison.data}") if comparison.data else "")
        ]
        lines.append(format_table(rows, left))
        if is_paired:
            lines.append(
                "The difference is in the test metric, paired by user. An interval that holds 0 "
                "does not show one."
            )
        if best.trials[0].checkpoint and best.trials[0].score is not None:
            lines.append(f"Best checkpoint: {best.trials[0].checkpoint}")
        return "\n".join(lines)

    def _format_pruned(self, trials: list[Trial]) -> str:
        rows = [["", *self.keys, trials[0].monitor, "validations", "trial"]]
        for trial in sorted(trials, key=lambda trial: _sort_key(trial.score, trial.mode)):
            values = (one_line(format_value(trial.overrides.get(key), 4)) for key in self.keys)
            score = "" if trial.score is None else f"{trial.score:.4f}"
            rows.append(["pruned", *values, score, str(len(trial.curve)), str(trial.number)])
        return format_table(rows, range(len(self.keys) + 1))

    def _format_failure(self, trials: list[Trial]) -> str:
        """Describe trials that failed for one reason, with the overrides that they share."""
        first = trials[0]
        shared = " ".join(
            f"{key}={format_value(first.overrides.get(key), 4)}"
            for key in self.keys
            if all(trial.overrides.get(key) == first.overrides.get(key) for trial in trials)
        )
        numbers = ",".join(str(trial.number) for trial in trials)
        who = f"Trial{'s' * (len(trials) > 1)} {numbers}" + (f" ({shared})" if shared else "")
        return one_line(f"{who} failed: {first.error}" if first.error else f"{who} did not finish.")


def format_value(value: Any, digits: int = 17) -> str:
    """Format a value much as the user would type it."""
    if isinstance(value, float):
        return f"{value:.{digits}g}"
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _difference_cells(difference: Difference | None) -> dict[str, float]:
    names = "difference", "difference low", "difference high"
    return dict(zip(names, difference, strict=True)) if difference else {}


def _sort_key(score: float | None, mode: str) -> tuple[bool, float]:
    return score is None, (score or 0) * (-1 if mode == "max" else 1)


def _format_figure(setting: Setting, metric: str) -> str:
    mean, deviation = setting.mean(metric), setting.deviation(metric)
    if mean is None:
        return ""
    return f"{mean:.4f}" if deviation is None else f"{mean:.4f} ± {deviation:.4f}"


def _typed(value: Any) -> Any:
    return value if isinstance(value, int | float | str) else format_value(value)


def _cell(value: Any) -> Any:
    if isinstance(value, bool):
        return format_value(value)
    return _as_cell(value) if isinstance(value, str) and value else value
