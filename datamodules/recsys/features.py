"""Adds side features to a split log, and the items that have features but no pairs."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from .. import ops, options
from ..core.features.columns import FeatureKind
from ..core.features.encoding import Encoding, rows_of
from ..core.features.read import read_features
from ..core.features.tables import GivenFeatures, SideFeatures
from ..core.ids import Ids, as_indices
from ..core.tables import Identity
from ..errors import DataError
from ..io.headers import fold_name
from .readers.columns import ReadOptions
from .tables import SplitLog

SIDES = ("user", "item")


@dataclass(frozen=True)
class FeatureOptions(options.Options):
    """docs/features.md describes each of them."""

    user_features: Any
    item_features: Any
    feature_kinds: Mapping[str, FeatureKind] | None

    def check(self) -> None:
        if not isinstance(self.feature_kinds, Mapping | None):
            raise DataError(
                "feature_kinds maps columns to their kinds, as {'zip': 'category'} does, not "
                f"{self.feature_kinds!r}."
            )
        for name, kind in self.kinds.items():
            options.one_of(f"feature_kinds[{name!r}]", kind, FeatureKind)

    @property
    def kinds(self) -> dict[str, FeatureKind]:
        return {str(name): kind for name, kind in (self.feature_kinds or {}).items()}

    @property
    def sources(self) -> dict[str, Any]:
        both = zip(SIDES, (self.user_features, self.item_features), strict=True)
        return {side: source for side, source in both if source is not None}


@dataclass(frozen=True, eq=False)
class LoadedFeatures:
    """One side's features. A model that has another encoding applies that to `given`."""

    given: GivenFeatures
    encoding: Encoding
    table: SideFeatures

    @classmethod
    def fit(
        cls, given: GivenFeatures, side: str, data: SplitLog, kinds: Any, notes: list[str]
    ) -> Self:
        """Fit on the users or items that have training pairs, and encode all."""
        ids, axis = data.ids(side), SIDES.index(side)
        rows = rows_of(given, ids)
        is_trained = np.bincount(data.splits["train"].pairs[:, axis], minlength=len(ids)) > 0
        if len(fitted := np.sort(rows[is_trained & (rows >= 0)])) == 0:
            raise DataError(f"No {side} of {given.origin} has a training pair to fit it on.")
        if len(lacking := np.flatnonzero(rows < 0)):
            notes.append(
                f"{side.title()}s with no row in {given.origin}, and so no features: "
                f"{len(lacking):,}, such as {ids[lacking[0]]!r}."
            )
        if unused := len(given.ids) - np.count_nonzero(rows >= 0):
            notes.append(f"Rows of {given.origin} for {side}s that the data lacks: {unused:,}.")
        encoding = Encoding.fit(given, fitted, kinds, notes)
        return cls(given, encoding, encoding.encode(given, ids))

    def identity(self) -> Identity:
        table = self.table
        yield from (
            t.cpu().numpy() for t in (table.numbers, table.tokens, table.weights, table.offsets)
        )


def load_features(
    data: SplitLog, settings: FeatureOptions, columns: ReadOptions, notes: list[str]
) -> tuple[SplitLog, dict[str, LoadedFeatures]]:
    """Return the log with its new items, and the features by side."""
    given = {
        side: read_features(source, side, data.ids(side), options.keywords(columns), notes)
        for side, source in settings.sources.items()
    }
    names = [name for own in given.values() for name in own.columns]
    if unknown := [name for name in settings.kinds if fold_name(name) not in map(fold_name, names)]:
        raise DataError(f"feature_kinds names {unknown[0]!r}, but the features have {names}.")
    if "item" in given:
        data = _with_new_items(data, given["item"], notes)
    return data, {
        side: LoadedFeatures.fit(own, side, data, settings.kinds, notes)
        for side, own in given.items()
    }


def with_new_ids(known: Ids, described: Ids, origin: str) -> Ids:
    """`known`, and then the ids that only have features. Indices stay indices."""
    if known.labels is not None or described.labels is None:
        return known.followed_by(described)[0]
    indices = Ids(ops.MAX_IDS).places_of(described)
    if (indices < 0).any():
        raise DataError(
            f"{origin} has the id {described[int(indices.argmin())]!r}, but the pairs have "
            "indices. Key the features by those, or give the pairs as a table of ids."
        )
    return Ids(max(len(known), int(as_indices(indices, "feature", origin).max()) + 1))


def _with_new_items(data: SplitLog, given: GivenFeatures, notes: list[str]) -> SplitLog:
    """New items come last, so that they change neither the others' indices nor the split."""
    described = given.ids
    if data.left_out is not None and described.labels is not None:  # they were removed on purpose
        described, _ = described.select(data.left_out.item_ids.places_of(described) < 0)
    item_ids = with_new_ids(data.item_ids, described, given.origin)
    if new := len(item_ids) - len(data.item_ids):
        notes.append(
            f"Items that have features but no pairs, added to the catalogue: {new:,}, such as "
            f"{item_ids[len(item_ids) - 1]!r}."
        )
        data = data.keeping(data.user_ids, item_ids)
    has_pairs = data.items_of(*data.splits)
    has_pairs[data.inputs.items] = True
    return replace(data, items_without_pairs=~has_pairs)
