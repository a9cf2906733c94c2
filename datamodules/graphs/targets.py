"""Works out from `y` what a model has to predict."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from .keys import FIXED, Key
from .tables import PackedGraphs


@dataclass(frozen=True)
class Targets:
    """Describes `y`. Integers and booleans are classes, and floats are regression targets.

    Floats that are all 0, 1 or NaN are binary tasks, one in each column.

    Attributes:
        level: "graph", "node", "edge" or "ragged"; None without `y`.
        strata: [graphs], what splits are balanced on, if each graph has one target.
    """

    level: str | None = None
    num_classes: int = 0
    num_targets: int = 0
    strata: NDArray[Any] | None = None
    is_binary: bool = False

    @classmethod
    def of(cls, graphs: PackedGraphs, notes: list[str], least_classes: int = 0) -> Self:
        """Describe the graph's own `y`, or else the `y` of the first type that has one."""
        keys = [Key(None, ("y",)), *(key for key in graphs.columns if key.path == ("y",))]
        column = next((graphs.columns[key] for key in keys if key in graphs.columns), None)
        if column is None or column.values.numel() == 0 or column.values.is_complex():
            return cls()
        level = next((axis.kind for axis in column.form.axes if axis != FIXED), "graph")
        return cls.of_values(column.values, column.form.width, level, notes, least_classes)

    @classmethod
    def of_values(
        cls, values: Tensor, width: int, level: str, notes: list[str], least_classes: int = 0
    ) -> Self:
        """Describe the targets `values`, of which each graph or node has `width`."""
        is_float = values.is_floating_point()
        y = (values.double() if is_float else values).numpy().reshape(-1)
        if unlabelled := np.count_nonzero(np.isnan(y) if is_float else y < 0):
            notes.append(
                f"Targets that are {'NaN' if is_float else 'below 0'}, which the models take as "
                f"unlabelled: {unlabelled:,} of {len(y):,}."
            )
        num_classes = 0 if is_float else max(2, int(y.max()) + 1, least_classes)
        is_binary = is_float and set(np.unique(y[~np.isnan(y)]).tolist()) == {0, 1}
        strata = y if level == "graph" and width == 1 else None
        return cls(level, num_classes, width, strata, is_binary)

    @property
    def num_binary_tasks(self) -> int:
        return self.num_targets * self.is_binary

    def __str__(self) -> str:
        if self.level is None:
            return "no targets"
        kind = f"{self.num_classes:,} classes" if self.num_classes else "regression"
        kind = "binary labels" if self.is_binary else kind
        columns = f" in {self.num_targets:,} columns" if self.num_targets > 1 else ""
        return f"{kind}{columns} per {self.level}"
