"""The base class of models that keep side features, and so can serve ids that are newer."""

import copy
import logging
import os
from abc import ABC
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from freshbatch.compat import attached_trainer
from freshbatch.core.features.encoding import Encoding
from freshbatch.core.features.read import read_features
from freshbatch.core.features.tables import GivenFeatures, SideFeatures
from freshbatch.core.numbering import Numbering, numbering_of
from freshbatch.errors import DataError
from freshbatch.ops.runs import upload
from freshbatch.recsys.features import SIDES, LoadedFeatures, with_new_ids
from freshbatch.recsys.user_item import UserItemDataModule

from ..common.serving import DerivedValues
from .recommender import Recommender
from .tower import Tower

log = logging.getLogger("freshbatch")

_KEY = "freshbatch_features"
_STORED = ("numbers", "tokens", "weights", "offsets")


@dataclass(frozen=True, eq=False)
class _Held:
    """The features of one side, and the encoding that made them."""

    encoding: Encoding
    table: SideFeatures


class FeatureRecommender(Recommender, ABC):
    """Takes features from the DataModule, and always reads them as its training did."""

    # The sides for which the model has a `Tower`, as its attribute `users` or `items`.
    _SIDES: ClassVar[tuple[str, ...]] = SIDES
    _held: Mapping[str, _Held] = {}
    # Whether the weights are still those that the constructor made.
    _is_fresh = True
    # The ids of each side that the data has training pairs for, until a training step marks them.
    _next_training: Mapping[str, NDArray[np.bool_]] = {}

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
            if side not in self._SIDES or self._tower(side).encoding is None:
                raise DataError(f"This {type(self).__name__} was trained without {side}_features.")
            reading = numbering.facts["reading"]
            given[side] = read_features(source, side, numbering.ids[side], reading, notes, True)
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
        return super(FeatureRecommender, self._serving(data)).recommend(
            users, k, data, items, exclude
        )

    def export(self, folder: str | os.PathLike[str], data: Any = None) -> list[Path]:
        """As for any recommender. A DataModule as `data` also brings its features."""
        return super(FeatureRecommender, self._serving(data)).export(folder, data)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint[_KEY] = {
            side: {name: getattr(held.table, name) for name in _STORED}
            for side, held in self._held.items()
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        held = {}
        for side in self._SIDES:
            (tower := self._tower(side)).adopt_saved(checkpoint["state_dict"], f"{side}s.")
            if tower.encoding is not None and side in checkpoint[_KEY]:
                saved = (checkpoint[_KEY][side][name].to("cpu", copy=True) for name in _STORED)
                held[side] = _Held(tower.encoding, tower.encoding.tables(*saved))
        self._held = held
        if attached_trainer(self) is not None:
            self._use_features(self._trainer_datamodule(), adopts=False)

    def _tower(self, side: str) -> Tower:
        tower: Tower = getattr(self, f"{side}s")
        return tower

    def _begin_training(self) -> None:
        """Mark the ids that are trained from now on. Until then, the data may only be tested on."""
        for side, is_trained in self._next_training.items():
            marks = self._tower(side).is_trained
            new = upload(is_trained, marks.device)
            marks.copy_(new if self._is_fresh else marks | new)
        self._next_training, self._is_fresh = {}, False

    def _load_from_state_dict(self, *arguments: Any) -> None:
        self._is_fresh = False
        super()._load_from_state_dict(*arguments)

    def _has_item_vectors(self) -> NDArray[np.bool_]:
        return super()._has_item_vectors() | self._is_described("item")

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

    def _use_data(self, datamodule: Any, *stage: str) -> None:
        trainer = attached_trainer(self)
        is_fitting = (
            trainer is not None and trainer.state.fn == "fit" and not trainer.state.finished
        )
        self._use_features(datamodule, adopts=is_fitting or self._is_fresh)
        super()._use_data(datamodule, *stage)
        if (theirs := numbering_of(datamodule)) is not None:
            counts = {side: len(self._tower(side).ids) for side in self._SIDES}
            self._next_training = {
                side: np.pad(flags := theirs.trained[side][:count], (0, count - len(flags)))
                for side, count in counts.items()
            }

    def _start_from(
        self, weights: Mapping[str, Tensor], earlier: Numbering | None, datamodule: Any
    ) -> None:
        for side in self._SIDES:
            self._tower(side).adopt_saved(weights, f"{side}s.")
            self._tower(side).is_trained.fill_(False)  # which is what new ids then have
        super()._start_from(weights, earlier, datamodule)
        for side, loaded in self._features_in(datamodule).items():  # new tokens get weights too
            self._tower(side).adopt(loaded.encoding)
        self._use_features(datamodule, adopts=False)

    def _use_features(self, datamodule: Any, adopts: bool) -> None:
        """With `adopts`, a tower that has no features gets weights for those of the data."""
        for side, loaded in self._features_in(datamodule).items():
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
        loaded = self._features_in(data).items()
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

    def _features_in(self, data: Any) -> dict[str, LoadedFeatures]:
        if not isinstance(data, UserItemDataModule):
            return {}
        data._ensure_loaded()
        return {side: own for side, own in data._side_features.items() if side in self._SIDES}
