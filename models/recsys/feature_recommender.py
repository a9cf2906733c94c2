"""The part of the two-tower model that keeps side features, and serves ids that are newer."""

import copy
import logging
import os
from abc import ABC
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from freshbatch.compat import attached_trainer
from freshbatch.core.numbering import Numbering
from freshbatch.errors import DataError
from freshbatch.recsys.features.encoding import Encoding
from freshbatch.recsys.features.loading import SIDES, with_new_ids
from freshbatch.recsys.features.read import read_features
from freshbatch.recsys.features.tables import GivenFeatures, SideFeatures
from freshbatch.recsys.user_item import UserItemDataModule

from ..common.serving import DerivedValues
from .history import HistoryRecommender
from .tower import Tower

log = logging.getLogger("freshbatch")

_KEY = "freshbatch_features"
_STORED = ("numbers", "tokens", "weights", "offsets")


@dataclass(frozen=True, eq=False)
class _Held:
    """The features of one side, and the encoding that made them."""

    encoding: Encoding
    table: SideFeatures


class FeatureRecommender(HistoryRecommender, ABC):
    """Takes features from the DataModule, and always reads them as its training did."""

    users: Tower
    items: Tower
    _held: Mapping[str, _Held] = {}

    def with_features(self, user_features: Any = None, item_features: Any = None) -> Self:
        """A model for serving that has the same weights, and knows these users and items too.

        A new id is scored from its features alone, and a known one gets its new features. Both
        arguments take what a DataModule's do, with the columns that training had.

        Example:
            >>> from freshbatch import BPRDataModule
            >>> from freshbatch.models import TwoTower
            >>> clicks = pa.table({"user": ["ann", "bob"], "item": ["jam", "tea"]})
            >>> dm = BPRDataModule(clicks, item_features={"jam": ["sweet"], "tea": ["hot"]})
            >>> model = TwoTower(dm.num_users, dm.num_items).take_ids(dm)
            >>> model.with_features(item_features={"cocoa": ["hot", "sweet"]}).item_ids.tolist()
            ['jam', 'tea', 'cocoa']
        """
        numbering, notes, given = self._checked_ids(), [], {}  # type: ignore[var-annotated]
        for side, source in zip(SIDES, (user_features, item_features), strict=True):
            if source is None:
                continue
            if self._tower(side).encoding is None:
                raise DataError(f"This {type(self).__name__} was trained without {side}_features.")
            column = numbering.facts["reading"][f"{side}_column"]
            given[side] = read_features(source, side, numbering.ids[side], column, notes, True)
        for note in notes:
            log.warning(note)
        return self._knowing(given)

    def recommend(
        self,
        users: Any = None,
        k: int = 10,
        data: Any = None,
        items: Any = None,
        exclude: Any = None,
    ) -> pa.Table:
        """As for any recommender. A DataModule as `data` also brings its features."""
        return HistoryRecommender.recommend(self._serving(data), users, k, data, items, exclude)

    def export(self, folder: str | os.PathLike[str], data: Any = None) -> list[Path]:
        """As for any recommender. A DataModule as `data` also brings its features."""
        return HistoryRecommender.export(self._serving(data), folder, data)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[_KEY] = {
            side: {name: getattr(held.table, name) for name in _STORED}
            for side, held in self._held.items()
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        held = {}
        for side in SIDES:
            (tower := self._tower(side)).adopt_saved(checkpoint["state_dict"], f"{side}s.")
            if tower.encoding is not None and side in checkpoint[_KEY]:
                saved = (checkpoint[_KEY][side][name].to("cpu", copy=True) for name in _STORED)
                held[side] = _Held(tower.encoding, tower.encoding.tables(*saved))
        self._held = held
        if attached_trainer(self) is not None:
            self._use_features(self._trainer_datamodule(), adopts=False)

    def _tower(self, side: str) -> Tower:
        return self.users if side == "user" else self.items

    def _features(self, side: str) -> SideFeatures | None:
        """One side's features, on the model's device."""
        if (tower := self._tower(side)).encoding is None:
            return None
        if (held := self._held.get(side)) is None or held.encoding is not tower.encoding:
            raise DataError(
                f"{type(self).__name__} has weights for {side} features, but not the features. "
                f"Give the Trainer, or take_ids, a DataModule that has {side}_features."
            )
        if held.table.numbers.device != tower.ids.device:
            with torch.inference_mode(False):
                held = replace(held, table=held.table.to(tower.ids.device))
            self._held = {**self._held, side: held}
        return held.table

    def _is_described(self, side: str) -> NDArray[np.bool_]:
        """Mark the users or items that have any feature."""

        def find() -> NDArray[np.bool_]:
            if table is None:
                return np.zeros(len(self._served_ids().ids[side]), bool)
            return ((table.offsets.diff() > 0) | (table.numbers != 0).any(1)).cpu().numpy()

        table = self._features(side)
        return self._derived.get(f"described {side}s", None, [table, self._numbering], find)

    def _use_data(self, datamodule: Any, stage: str = "fit") -> None:
        trainer = attached_trainer(self)
        is_fitting = (
            trainer is not None and trainer.state.fn == "fit" and not trainer.state.finished
        )
        self._use_features(datamodule, adopts=is_fitting or not self.items.is_trained.any())
        super()._use_data(datamodule, stage)

    def _start_from(
        self, weights: Mapping[str, Tensor], earlier: Numbering | None, datamodule: Any
    ) -> None:
        for side in SIDES:
            self._tower(side).adopt_saved(weights, f"{side}s.")
        super()._start_from(weights, earlier, datamodule)
        for side, loaded in _features_of(datamodule).items():  # new tokens get weights too
            self._tower(side).adopt(loaded.encoding)
        self._use_features(datamodule, adopts=False)

    def _use_features(self, datamodule: Any, adopts: bool) -> None:
        """With `adopts`, a tower that has no features gets weights for those of the data."""
        for side, loaded in _features_of(datamodule).items():
            if (tower := self._tower(side)).encoding is None and adopts:
                tower.adopt(loaded.encoding)
            if tower.encoding is None:
                log.warning("The model was trained without %s_features, and ignores them.", side)
                continue
            ids = self._served_ids(datamodule).ids[side]
            is_same = tower.encoding == loaded.encoding and len(ids) == len(loaded.table)
            table = loaded.table if is_same else tower.encoding.encode(loaded.given, ids)
            self._held = {**self._held, side: _Held(tower.encoding, table)}
        self._derived.clear()

    def _serving(self, data: Any) -> Self:
        """The model that knows the features of `data` too."""
        self._checked_ids(data)
        loaded = _features_of(data).items()
        if not (given := {s: own.given for s, own in loaded if self._tower(s).encoding}):
            return self
        sources = data, self._numbering
        return self._derived.get("with features", self, sources, lambda: self._knowing(given))

    def _knowing(self, given: Mapping[str, GivenFeatures]) -> Self:
        numbering, held = self._served_ids(), dict(self._held)
        ids, trained = dict(numbering.ids), dict(numbering.trained)
        for side, features in given.items():
            encoding = self._tower(side).encoding
            assert encoding is not None
            ids[side] = with_new_ids(ids[side], features.ids, features.origin)
            trained[side] = np.pad(trained[side], (0, len(ids[side]) - len(trained[side])))
            earlier = held[side].table if side in held else None
            held[side] = _Held(encoding, encoding.encode(features, ids[side], earlier))
        counts = numbering.facts["item_counts"]
        facts = {"item_counts": functional.pad(counts, (0, len(ids["item"]) - len(counts)))}
        twin = copy.copy(self)
        twin._numbering = Numbering(numbering.task, ids, trained, numbering.facts | facts)
        twin.num_users, twin.num_items = len(ids["user"]), len(ids["item"])
        twin._held, twin._derived = held, DerivedValues()
        return twin


def _features_of(datamodule: Any) -> dict[str, Any]:
    if not isinstance(datamodule, UserItemDataModule):
        return {}
    datamodule._ensure_loaded()
    return datamodule._side_features
