"""Works out from `y` what a model has to predict."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from .keys import FIXED, Key
from .tables import PackedGraphs


@dataclass(frozen=True)
class Targets:
    """Describes `y`. Integers and booleans are classes, and floats are regression targets.

    Attributes:
        level: "graph", "node", "edge" or "ragged"; None without `y`.
        strata: [graphs], what splits are balanced on, if each graph has one target.
    """

    level: str | None = None
    num_classes: int = 0
    num_targets: int = 0
    strata: NDArray[Any] | None = None

    @classmethod
    def of(cls, graphs: PackedGraphs, notes: list[str], least_classes: int = 0) -> Self:
        """Describe the graph's own `y`, or else the `y` of the first type that has one."""
        keys = [Key(None, ("y",)), *(key for key in graphs.columns if key.path == ("y",))]
        column = next((graphs.columns[key] for key in keys if key in graphs.columns), None)
        if column is None or column.values.numel() == 0 or column.values.is_complex():
            return cls()
        level = next((axis.kind for axis in column.form.axes if axis != FIXED), "graph")
        width = column.form.width
        is_float = column.values.is_floating_point()
        y = (column.values.double() if is_float else column.values).numpy().reshape(-1)
        if unlabelled := np.count_nonzero(np.isnan(y) if is_float else y < 0):
            notes.append(
                f"Targets that are {'NaN' if is_float else 'below 0'}, which the models take as "
                f"unlabelled: {unlabelled:,} of {len(y):,}."
            )
        num_classes = 0 if is_float else max(2, int(y.max()) + 1, least_classes)
        return cls(level, num_classes, width, y if level == "graph" and width == 1 else None)

    def __str__(self) -> str:
        if self.level is None:
            return "no targets"
        kind = f"{self.num_classes:,} classes" if self.num_classes else "regression"
        columns = f" in {self.num_targets:,} columns" if self.num_targets > 1 else ""
        return f"{kind}{columns} per {self.level}"
