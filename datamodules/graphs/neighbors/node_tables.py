"""Turns the columns of a table of nodes into labels, times, a split and features."""

from dataclasses import replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import scipy.sparse
import torch
from numpy.typing import NDArray
from torch import Tensor

from ... import limits
from ...core.edges.read import as_labels
from ...core.features.columns import kind_of, numbers_of, with_nulls
from ...core.features.encoding import Encoding
from ...core.features.tables import GivenFeatures
from ...core.ids import Ids
from ...errors import DataError
from ...io.headers import USUAL_NAMES, fold_name, is_number
from ...io.parts import SPLIT_NAMES, SPLIT_SPELLINGS, as_splits
from ...io.times import parse_times
from .settings import NodeColumns
from .tables import Indices, NodeSet

_LABEL_NAMES = ("label", "labels", "class", "classlabel", "target", "y")
# Whole numbers are amounts, and not classes, if there are more distinct ones than both of these.
_FEW_CLASSES, _CLASSES_PER_ROW = 50, 0.1
ALWAYS = np.iinfo(np.int64).min  # the time of a node that has none


class NodeTable:
    """One node type's table. The columns that are no label, split or time are its features."""

    def __init__(
        self, given: GivenFeatures, settings: NodeColumns, time_attr: Any, notes: list[str]
    ) -> None:
        self.given, self._settings, self._notes = given, settings, notes
        self._time_attr = time_attr
        self.label = self._label_column()
        self._split = self._named(USUAL_NAMES["split"])
        masks = {self._named([f"{word}mask"]): own for word, own in SPLIT_SPELLINGS.items()}
        self._masks = {name: own for name, own in masks.items() if name and not self._split}
        self._time = self._named([fold_name(time_attr)] if isinstance(time_attr, str) else [])

    def cells(self, name: str) -> tuple[NDArray[np.int64], pa.ChunkedArray]:
        """The rows in which a column is filled, and its cells there."""
        column = with_nulls(self.given.columns[name])
        return np.flatnonzero(np.asarray(column.is_valid())), column.drop_null()

    def labels(self) -> tuple[NDArray[np.int64], pa.ChunkedArray]:
        """The labelled rows, and their labels as integers, fractions or text."""
        assert self.label is not None
        rows, cells = self.cells(self.label)
        if pa.types.is_nested(cells.type):
            raise DataError(f"{self.given.origin}: give each node one label, and not a list.")
        texts = cells.cast(pa.string())
        if not all(is_number(text) and text[:2] != "00" for text in texts.unique().to_pylist()):
            return rows, texts
        numbers = numbers_of(self.given, self.label, "number")[rows, 0]
        is_whole = (numbers == np.floor(numbers)).all()
        return rows, pa.chunked_array([numbers.astype(np.int64) if is_whole else numbers])

    def splits(self, ids: Ids) -> dict[str, Indices]:
        if self._split is None:
            nodes = ids.places_of(self.given.ids)
            return {own: np.sort(nodes[self._marked(name)]) for name, own in self._masks.items()}
        name, (rows, cells) = self._split, self.cells(self._split)
        parts = as_splits(cells.cast(pa.string()), lambda at: self.given.locate(name, rows[at]))
        nodes = ids.places_of(self.given.ids)[rows]
        return {split: np.sort(nodes[parts == at]) for at, split in enumerate(SPLIT_NAMES)}

    def node_set(
        self, ids: Ids, classes: Ids | None, encoding: Tensor | None, roles: list[str]
    ) -> NodeSet:
        """Make the attributes of `ids`. `encoding` is an earlier one to use for the features."""
        given, values = self.given, {}
        nodes = ids.places_of(given.ids)
        if self.label is not None and len(self.cells(self.label)[0]):
            rows, labels = self.labels()
            y = np.full(len(ids), np.nan, np.float32) if classes is None else np.full(len(ids), -1)
            known = labels.to_numpy() if classes is None else classes.indices_of(labels.to_pylist())
            y[nodes[rows]], values["y"] = known, torch.from_numpy(y)
        if (name := self._time) is not None:
            (rows, cells), times = self.cells(name), np.full(len(ids), ALWAYS)
            if len(rows) < len(nodes):
                raise DataError(f"{given.origin}: {name!r} is empty for some nodes. Fill it in.")
            times[nodes] = parse_times(cells, lambda at: given.locate(name, at), given.day_first)
            values[self._time_attr] = torch.from_numpy(times)
        taken = {"label": self.label, "split": self._split, "time": self._time}
        described = [f"{role} = {name!r}" for role, name in taken.items() if name is not None]
        fitted = self._encoding({*taken.values(), *self._masks}, encoding)
        if fitted is not None:
            values["x"] = _dense_features(fitted, given, ids)
            described.append(f"features {fitted.describe()[:300]}")
        roles.append(f"Columns of {given.origin}: {', '.join(described) or 'none are used'}")
        stored = None if fitted is None else np.frombuffer(fitted.to_bytes(), np.uint8).copy()
        return NodeSet(ids, values, stored)

    def _marked(self, name: str) -> Indices:
        """The rows in which a column such as train_mask is true."""
        rows, cells = self.cells(name)
        if (flags := as_labels(cells)) is None:
            raise DataError(f"{self.given.origin}: {name!r} must hold 1 and 0, or true and false.")
        return rows[np.flatnonzero(flags)]

    def _encoding(self, taken: set[str | None], stored: Tensor | None) -> Encoding | None:
        if stored is not None:
            return Encoding.from_bytes(stored.numpy().tobytes())
        kinds = self._settings.feature_kinds or {}
        ignored = {fold_name(name) for name, kind in kinds.items() if kind == "ignore"}
        columns = {
            name: column
            for name, column in self.given.columns.items()
            if name not in taken and fold_name(name) not in ignored
        }
        rows = np.arange(len(self.given.ids))
        rest = replace(self.given, columns=columns)
        return Encoding.fit(rest, rows, kinds, self._notes) if columns else None

    def _named(self, usual: Any) -> str | None:
        names = {fold_name(name): name for name in self.given.columns}
        return next((names[name] for name in usual if name in names), None)

    def _label_column(self) -> str | None:
        choice, names = self._settings.label_column, list(self.given.columns)
        if isinstance(choice, int):  # the ids are column 0
            return names[choice - 1] if 0 < choice <= len(names) else None
        if choice is not None:
            return self._named([fold_name(choice)])
        if names[-1] != f"column {len(names)}":
            fitting = [own for usual in _LABEL_NAMES if (own := self._named([usual]))]
            if len(fitting) > 1:
                self._notes.append(
                    f"The labels are taken from {fitting[0]!r}, and {fitting[1]!r} is a feature. "
                    "label_column chooses another."
                )
            return next(iter(fitting), None)
        # With no header, a last column of words after columns of numbers holds the classes.
        rows = np.arange(len(self.given.ids))
        *others, last = (kind_of(self.given, name, rows) for name in names[-2:])
        return names[-1] if last == "category" and set(others) <= {"number"} else None


def classes_of(tables: list[NodeTable], notes: list[str]) -> Ids | None:
    """The classes of all the tables' labels, or None if there are none or they are amounts."""
    labels = [table.labels()[1] for table in tables if table.label is not None]
    labels = [own for own in labels if len(own)]
    if not labels or any(pa.types.is_floating(own.type) for own in labels):
        return None
    classes, rows = Ids.encode(labels)[0], sum(map(len, labels))
    if all(pa.types.is_integer(own.type) for own in labels):
        if len(classes) > max(_FEW_CLASSES, _CLASSES_PER_ROW * rows):
            notes.append(f"The labels are {len(classes):,} different numbers, and are regressed.")
            return None
        if classes[0] == -1 and len(classes) > 2:
            notes.append("The label -1 is taken as no label.")
            return classes.select(classes.to_numpy() != -1)[0]
    elif len(pc.utf8_lower(pa.array(map(str, classes.to_numpy()))).unique()) < len(classes):
        notes.append("Some labels differ only in their letters' case, and are different classes.")
    elif [str(own).lower() for own in classes.to_numpy()] == ["true", "false"]:
        return Ids(2, classes.to_numpy()[::-1].copy())  # metrics take class 1 as the positive one
    return classes


def _dense_features(encoding: Encoding, given: GivenFeatures, ids: Ids) -> Tensor:
    """float32 [nodes, F]: the scaled numbers, and then a column for each category and word."""
    table = encoding.encode(given, ids)
    shape = len(ids), len(table.token_names)
    limits.active().check_table(
        4 * shape[0] * shape[1],
        f"The {shape[1]:,} categories and words of {given.origin}, one-hot encoded,",
        "Leave a column out with feature_kinds={'name': 'ignore'}",
    )
    cells: Any = table.weights.numpy(), table.tokens.numpy(), table.offsets.numpy()
    tokens = torch.from_numpy(scipy.sparse.csr_array(cells, shape).toarray())
    return torch.cat([table.numbers, tokens], 1)
