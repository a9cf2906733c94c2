"""The sizes that a model asks a `DenseGraphDataModule` for."""

from abc import abstractmethod
from functools import cached_property
from typing import Any

from numpy.typing import NDArray
from torch import Tensor

from ..core.base import BaseDataModule
from .batches import DenseGraphBatch
from .keys import Key
from .settings import DenseOptions
from .tables import PackedGraphs
from .targets import Targets
from .transforms import TransformOptions

# Each column gets a vector for every category. This many cover the chemical elements, so that a
# model fits molecules with atoms that it has not met.
_LEAST_CATEGORIES = 128
# Integers beyond these are counts or one-hot columns, and are taken as numbers.
_MOST_CATEGORIES, _MOST_COLUMNS = 4096, 64


class GraphSizes(BaseDataModule[DenseGraphBatch]):
    """The sizes describe the batches as they are after `transform`."""

    _graphs: PackedGraphs
    _labels: list[NDArray[Any]]
    _settings: DenseOptions
    _targets: Targets
    _transforms: TransformOptions

    @property
    def num_features(self) -> Any:
        """The width of `x`: an int, or for heterogeneous graphs a dict by node type."""
        self._ensure_loaded()
        widths = self._graphs.schema.feature_widths()
        return widths if self._graphs.schema.is_hetero else self._width("x", widths.get(None, 0))

    @property
    def num_categories(self) -> int:
        """If `x` holds small integers, as for atoms: the categories of each column. Else 0."""
        self._ensure_loaded()
        return self._categories_of("x")

    @property
    def num_edge_features(self) -> int:
        """The width of `edge_attr`, or 0 if there is none or the graphs have types."""
        self._ensure_loaded()
        return self._width("edge_attr", self._stored_width("edge_attr", "edge"))

    @property
    def num_edge_categories(self) -> int:
        """Like `num_categories`, for `edge_attr`."""
        self._ensure_loaded()
        return self._categories_of("edge_attr")

    @property
    def num_walk_steps(self) -> int:
        """The width of the `random_walk_pe` that the graphs have or a transform adds, or 0."""
        self._ensure_loaded()
        return self._width("random_walk_pe", self._stored_width("random_walk_pe", "node"))

    @property
    def num_binary_tasks(self) -> int:
        """`num_targets` if `y` holds the floats 0, 1 and NaN only, and else 0."""
        self._ensure_loaded()
        return self._targets.num_binary_tasks

    @property
    def num_classes(self) -> int:
        """The number of classes in `y`, or 0 if `y` is floating point or missing."""
        self._ensure_loaded()
        return self._targets.num_classes

    @property
    def num_targets(self) -> int:
        """The columns of `y` for each graph, or for each node if it is per node."""
        self._ensure_loaded()
        return self._targets.num_targets

    @property
    def class_labels(self) -> list[list[int]]:
        """For each column of `y`, the label that each class has in the source."""
        classes = [list(range(self.num_classes))] * self.num_targets if self.num_classes else []
        return [labels.tolist() for labels in self._labels] or classes

    @abstractmethod
    def _first_batch(self) -> DenseGraphBatch:
        """Some training graphs, as evaluation would deliver them."""

    @cached_property
    def _transformed(self) -> dict[str, tuple[int, bool]]:
        """The width of each tensor in a transformed batch, and whether it holds integers."""
        return {
            name: (value.shape[2:].numel(), _holds_integers(value))
            for name, value in self._first_batch().attributes.items()
            if isinstance(value, Tensor)
        }

    def _width(self, name: str, stored: int) -> int:
        if not self._transforms.steps or (
            not stored and Key(None, (name,)) in self._graphs.columns
        ):
            return stored
        return self._transformed.get(name, (0, False))[0]

    def _stored_width(self, name: str, kind: str) -> int:
        """The width of an attribute that has a row for each "node" or "edge", or else 0."""
        column = self._graphs.columns.get(key := Key(None, (name,)))
        if column is None or key.is_among(self._settings.excluded) or column.form.span.start:
            return 0
        fits = [axis.kind for axis in column.form.axes[column.form.span]] == [kind]
        return column.form.width * fits

    def _categories_of(self, name: str) -> int:
        column = self._graphs.columns.get(Key(None, (name,)))
        if column is None or not _holds_integers(column.values) or not column.values.numel():
            return 0
        if self._transforms.steps and self._transformed.get(name) != (column.form.width, True):
            return 0
        low, high = map(int, column.values.long().aminmax())
        are_categories = low >= 0 and high < _MOST_CATEGORIES and column.form.width <= _MOST_COLUMNS
        return max(_LEAST_CATEGORIES, high + 1) * are_categories


def _holds_integers(values: Tensor) -> bool:
    return "int" in str(values.dtype)
