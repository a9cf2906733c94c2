"""Fits the scales and the vocabulary of side features on training ids, and applies them to all."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any, Self

import numpy as np
import scipy.sparse
import torch
from numpy.typing import NDArray
from torch import Tensor

from ...errors import DataError
from ...io.headers import fold_name
from ..ids import Ids
from .columns import FeatureKind, Tokens, kind_of, numbers_of, tokens_of
from .tables import GivenFeatures, SideFeatures

# Each token costs a model a vector, and the rarest say little that an id does not.
MAX_TOKENS = 50_000
_GAP = "(missing)"  # the token of a row that lacks a number


@dataclass(frozen=True)
class ColumnEncoding:
    """What was fitted for one column.

    Attributes:
        means, scales: One for each of the column's numbers.
        tokens: Its vocabulary, sorted.
        rarities: For text, each word's inverse document frequency.
    """

    name: str
    kind: FeatureKind
    means: list[float] = field(default_factory=list)
    scales: list[float] = field(default_factory=list)
    tokens: list[str] = field(default_factory=list)
    rarities: list[float] = field(default_factory=list)

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("number", "date")

    @classmethod
    def fit(
        cls,
        given: GivenFeatures,
        name: str,
        kind: FeatureKind,
        rows: NDArray[np.int64],
        notes: list[str],
    ) -> Self:
        if (blank := cls(name, kind)).is_numeric:
            numbers = np.ma.masked_invalid(numbers_of(given, name, kind)[rows])
            means, scales = numbers.mean(0, np.float64), numbers.std(0, np.float64).filled(0)
            return replace(
                blank,
                means=means.filled(0).tolist(),
                scales=np.where(scales > 0, scales, 1).tolist(),
                tokens=[_GAP] * bool(np.ma.is_masked(numbers)),
            )
        tokens = tokens_of(given, name, kind)
        cells = _as_matrix(tokens, np.arange(len(tokens.names)), len(given.ids), len(tokens.names))
        counts = np.bincount(cells[rows].indices, minlength=len(tokens.names))
        used = sorted(np.flatnonzero(counts).tolist(), key=tokens.names.__getitem__)
        if len(used) > MAX_TOKENS and tokens.values is None:
            notes.append(
                f"Rarest tokens of {given.origin}, column {name!r}, left out to keep "
                f"{MAX_TOKENS:,}: {len(used) - MAX_TOKENS:,}."
            )
            commonest = np.argsort(-counts[used], kind="stable")[:MAX_TOKENS]
            used = [used[at] for at in np.sort(commonest).tolist()]
        rarities = np.log1p(len(rows) / counts[used]).tolist() if kind == "text" else []
        return replace(blank, tokens=[tokens.names[at] for at in used], rarities=rarities)

    def encode(self, given: GivenFeatures, name: str) -> tuple[NDArray[np.float32], Any]:
        """The numbers [rows, F] of the column `name`, and its weighted tokens as a CSR matrix."""
        count = len(given.ids)
        if self.is_numeric:
            numbers = numbers_of(given, name, self.kind)
            if numbers.shape[1] != len(self.means) and not np.isnan(numbers).all():
                raise DataError(
                    f"{given.origin}, column {name!r} has {numbers.shape[1]} numbers in a row, and "
                    f"had {len(self.means)} in training."
                )
            scaled = ((numbers - np.array(self.means)) / self.scales).astype(np.float32)
            has_gap = np.isnan(scaled).any(1, keepdims=True)[:, : len(self.tokens)]
            return np.nan_to_num(scaled, copy=False), scipy.sparse.csr_array(
                has_gap * np.float32(1)
            )
        tokens = tokens_of(given, name, self.kind)
        number_of = {token: number for number, token in enumerate(self.tokens)}
        numbering = np.array([number_of.get(token, -1) for token in tokens.names], np.int64)
        cells = _as_matrix(tokens, numbering, count, len(self.tokens))
        if tokens.values is None:  # each column then counts the same, however long its cells are
            cells.data = np.array(self.rarities)[cells.indices] if self.rarities else cells.data**0
            lengths = np.sqrt(cells.power(2).sum(1))
            cells.data = cells.data / lengths.repeat(np.diff(cells.indptr))
        return np.zeros((count, 0), np.float32), cells.astype(np.float32)


@dataclass(frozen=True)
class Encoding:
    """Turns features into `SideFeatures`, in the same way for training and for any later ids."""

    columns: list[ColumnEncoding]

    @classmethod
    def fit(
        cls,
        given: GivenFeatures,
        rows: NDArray[np.int64],
        kinds: Mapping[str, FeatureKind],
        notes: list[str],
    ) -> Self:
        """Fit on `rows` of `given`. `kinds` overrules the guess for the columns that it names."""
        chosen, columns = {fold_name(name): kind for name, kind in kinds.items()}, []
        for name in sorted(given.columns, key=fold_name):
            kind = chosen.get(fold_name(name)) or kind_of(given, name, rows)
            if kind != "ignore":
                columns.append(ColumnEncoding.fit(given, name, kind, rows, notes))
            elif fold_name(name) not in chosen:
                notes.append(f"Column {name!r} of {given.origin} is empty in training, and unused.")
        if not columns:
            raise DataError(f"{given.origin} has no column that is used. Leave it out.")
        return cls(columns)

    @property
    def number_names(self) -> list[str]:
        return [
            column.name + (f"[{at}]" if len(column.means) > 1 else "")
            for column in self.columns
            for at in range(len(column.means))
        ]

    @property
    def token_names(self) -> list[str]:
        return [f"{column.name}={token}" for column in self.columns for token in column.tokens]

    def describe(self) -> str:
        sizes = [len(c.means) if c.is_numeric else len(c.tokens) for c in self.columns]
        return ", ".join(
            f"{column.name} ({column.kind}{f', {size:,}' if size > 1 else ''})"
            for column, size in zip(self.columns, sizes, strict=True)
        )

    def encode(
        self, given: GivenFeatures, ids: Ids, earlier: SideFeatures | None = None
    ) -> SideFeatures:
        """The features of `ids`. Those that `given` lacks keep those in `earlier`, or get none."""
        names = {fold_name(name): name for name in given.columns}
        if lacking := [c.name for c in self.columns if fold_name(c.name) not in names]:
            raise DataError(f"{given.origin} lacks the column {lacking[0]!r}, which training had.")
        parts = [column.encode(given, names[fold_name(column.name)]) for column in self.columns]
        numbers = np.hstack([numbers for numbers, _ in parts])
        tokens: Any = scipy.sparse.hstack([tokens for _, tokens in parts], "csr")
        rows = rows_of(given, ids)
        if earlier is not None:
            kept = np.flatnonzero(rows[: len(earlier)] < 0)
            rows[kept], earlier = len(numbers) + kept, earlier.to("cpu")
            cells: Any = earlier.weights.numpy(), earlier.tokens.numpy(), earlier.offsets.numpy()
            old = scipy.sparse.csr_array(cells, (len(earlier), tokens.shape[1]))
            numbers = np.vstack([numbers, earlier.numbers.numpy()])
            tokens = scipy.sparse.vstack([tokens, old], "csr")
        tokens.resize(len(numbers) + 1, tokens.shape[1])  # the row -1 is now an empty one
        numbers, tokens = np.pad(numbers, ((0, 1), (0, 0)))[rows], tokens[rows].sorted_indices()
        arrays = (
            numbers,
            tokens.indices.astype(np.int32),
            tokens.data.astype(np.float32),
            tokens.indptr.astype(np.int64),
        )
        return self.tables(*map(torch.from_numpy, arrays))

    def tables(
        self, numbers: Tensor, tokens: Tensor, weights: Tensor, offsets: Tensor
    ) -> SideFeatures:
        """Give the tensors of features, on the host, their names."""
        width, names = int(offsets.diff().max()), (self.number_names, self.token_names)
        return SideFeatures(numbers, tokens, weights, offsets, width, *names)

    def to_bytes(self) -> bytes:
        return zlib.compress(json.dumps([asdict(column) for column in self.columns]).encode())

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        return cls([ColumnEncoding(**fields) for fields in json.loads(zlib.decompress(data))])


def rows_of(given: GivenFeatures, ids: Ids) -> NDArray[np.int64]:
    """The row of `given` for each of `ids`, or -1."""
    if ids.labels is None and given.ids.labels is not None:  # a table may be keyed by indices
        return given.ids.indices_of(range(len(ids)))
    return given.ids.places_of(ids)


def _as_matrix(tokens: Tokens, numbering: NDArray[np.int64], rows: int, width: int) -> Any:
    """The CSR matrix of the rows' tokens in a new `numbering`, in which -1 drops one."""
    columns = numbering[tokens.codes]
    values = np.ones(len(columns)) if tokens.values is None else tokens.values
    kept = (columns >= 0) & (values != 0)
    return scipy.sparse.csr_array((values[kept], (tokens.rows[kept], columns[kept])), (rows, width))
