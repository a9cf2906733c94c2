"""Ties a model's weights to the ids of its data, so that it never answers for the wrong ones."""

import logging
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from freshbatch.compat import attached_trainer
from freshbatch.core.numbering import CHECKPOINT_KEY, Numbering, numbering_of
from freshbatch.core.unnamed_data import UnnamedData
from freshbatch.errors import DataError
from freshbatch.io.checkpoints import read_checkpoint

from .hyperparameters import RecordsHyperparameters
from .warm_start import copy_weights

log = logging.getLogger("freshbatch")


class ids_attribute:
    """Like a property that reads the model's numbering, and is None while the model has none.

    Unlike a property, it gives way to a subclass's own attribute or buffer of the same name.
    """

    def __init__(self, read: Callable[[Numbering], Any], doc: str) -> None:
        self._read, self.__doc__ = read, doc

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, model: Any, owner: type | None = None) -> Any:
        if model is None:
            return self
        if model._construction is not None:  # torch registers no buffer under a name that is taken
            raise AttributeError(self._name)
        with suppress(AttributeError):
            return nn.Module.__getattr__(model, self._name)
        return None if model._numbering is None else self._read(model._numbering)


class KnowsIds(RecordsHyperparameters):
    """A model that keeps the ids of the data it is trained on, and saves them in checkpoints."""

    # False for a model that has no weights for single ids, and so can go from data to data.
    _LEARNS_IDS: ClassVar[bool] = True
    # The axes for whose ids the model has no weights, although it has some for others.
    _UNLEARNED_AXES: ClassVar[tuple[str, ...]] = ()
    # Axes whose ids share one table of weights, in the order in which the table has them.
    _JOINED_AXES: ClassVar[tuple[str, ...]] = ()
    # What a model offers for data with other ids, which completes the sentence "To use it, ...".
    _OTHER_IDS_ADVICE: ClassVar[str] = "give the DataModule ids=model"

    _numbering: Numbering | None = None
    # Whether the weights belong to `_numbering`. An untrained model takes the ids of any data.
    _is_tied = False
    _unnamed_data: UnnamedData | None = None

    def take_ids(self, datamodule: Any) -> Self:
        """Declare that the weights were trained on the ids of `datamodule`.

        A Trainer does this for you. Call it after a training loop of your own, or after
        `load_state_dict`. Nothing can check the claim.
        """
        if (numbering := numbering_of(datamodule)) is None:
            raise DataError(f"This {type(datamodule).__name__} has no ids to take.")
        self._tie_to(numbering)
        self._use_data(datamodule)
        return self

    def init_from(self, checkpoint: "str | os.PathLike[str] | KnowsIds", datamodule: Any) -> Self:
        """Start from the weights of a checkpoint or a model. New ids keep their initial rows.

        Args:
            datamodule: The data to train on, whose sizes this model was built with. If it has
                other ids than the checkpoint, it must have been given the checkpoint as `ids=`.

        Example:
            >>> import pyarrow as pa
            >>> from freshbatch import BPRDataModule
            >>> from freshbatch.models import MatrixFactorization
            >>> old = BPRDataModule(pa.table({"user": ["bob", "cy"], "item": ["tea", "jam"]}))
            >>> trained = MatrixFactorization(old.num_users, old.num_items).take_ids(old)
            >>> new = BPRDataModule(pa.table({"user": ["ann"], "item": ["tea"]}), ids=trained)
            >>> model = MatrixFactorization(new.num_users, new.num_items).init_from(trained, new)
            >>> model.user_ids.tolist()
            ['cy', 'bob', 'ann']
        """
        if isinstance(checkpoint, KnowsIds):
            weights, earlier = checkpoint.state_dict(), checkpoint._numbering
            unnamed = checkpoint._unnamed_data
        elif isinstance(checkpoint, str | os.PathLike):
            saved = read_checkpoint(checkpoint, "init_from")
            weights, earlier = saved["state_dict"], Numbering.in_checkpoint(saved)
            unnamed = UnnamedData.of(saved)
        else:
            raise DataError(f"init_from takes a path or a model, not {type(checkpoint).__name__}.")
        if unnamed is not None:
            earlier = self._ids_of(unnamed, datamodule)
        self._start_from(weights, earlier, datamodule)
        return self

    def setup(self, stage: str) -> None:
        self._meet(getattr(attached_trainer(self), "datamodule", None), stage == "fit")

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        if self._numbering is not None:
            checkpoint[CHECKPOINT_KEY] = self._numbering.stored
        elif self._unnamed_data is not None:
            self._unnamed_data.save_into(checkpoint)

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._tie_to(Numbering.in_checkpoint(checkpoint))
        self._unnamed_data = UnnamedData.of(checkpoint)
        if (trainer := attached_trainer(self)) is not None:  # it has called `setup` already
            self._meet(getattr(trainer, "datamodule", None), trainer.state.fn == "fit")

    def _use_data(self, datamodule: Any) -> None:
        """Take from the training data whatever the model needs beside its weights."""

    def _tie_to(self, numbering: Numbering | None) -> None:
        self._numbering, self._unnamed_data = numbering, None
        self._is_tied = numbering is not None and self._LEARNS_IDS

    def _meet(self, datamodule: Any, trains: bool) -> None:
        """Take the ids of the data that a Trainer runs the model on, or refuse other ids."""
        if (theirs := numbering_of(datamodule)) is None:
            return
        if self._unnamed_data is not None:
            self._tie_to(self._ids_of(self._unnamed_data, datamodule))
        if (own := self._numbering) is None or not self._is_tied:
            self._numbering, self._is_tied = theirs, trains and self._LEARNS_IDS
        elif (difference := own.difference(theirs, self._UNLEARNED_AXES)) is not None:
            self._meet_other_ids(own, theirs, difference)
        elif self._UNLEARNED_AXES and own.difference(theirs):
            self._numbering = theirs
        elif trains and theirs is not own and theirs.keeps(own):
            self._numbering = theirs.trained_after(own)

    def _meet_other_ids(self, own: Numbering, theirs: Numbering, difference: str) -> None:
        raise DataError(
            f"This {type(self).__name__} was trained on other ids than the DataModule has: "
            f"{difference}. That comes of other data, or another split. To use it, "
            f"{self._OTHER_IDS_ADVICE}. To train on, give the DataModule ids=model, build a model "
            "of its sizes, and call init_from(model, datamodule) on that."
        )

    def _ids_of(self, unnamed: UnnamedData, datamodule: Any) -> Numbering | None:
        """Find the ids that a checkpoint did not store, or refuse to guess them."""
        if (theirs := numbering_of(datamodule)) is None or not self._LEARNS_IDS:
            return theirs
        if not theirs.has_labels:
            return theirs
        if (found := numbering_of(unnamed.found_through(datamodule))) is None:
            raise DataError(
                "The checkpoint holds no ids, and was trained on other data than this "
                f"{type(datamodule).__name__} holds. Call model.take_ids(datamodule) once, with "
                "the data that it was trained on, or with any that has exactly those ids."
            )
        return found

    def _start_from(
        self, weights: Mapping[str, Tensor], earlier: Numbering | None, datamodule: Any
    ) -> None:
        numbering, grown = numbering_of(datamodule), []
        if earlier is not None and numbering is not None:
            if not numbering.keeps(earlier):
                raise DataError(
                    "The DataModule does not keep the ids that the weights were trained on. Give "
                    "it the same checkpoint or model as ids=."
                )
            axes = dict.fromkeys((name.partition("/")[0],) for name in numbering.ids)
            grown = [numbering.rows_of(earlier, *some) for some in (*axes, self._JOINED_AXES)]
            numbering = numbering.trained_after(earlier, trains=False)
        copy_weights(weights, self, grown)
        self._tie_to(numbering)
        self._use_data(datamodule)

    def _served_ids(self, data: Any = None) -> Numbering:
        """The ids to answer in. A model that has none yet may find them in the argument `data`."""
        name, has_ids = type(self).__name__, numbering_of(data) is not None
        if self._numbering is None and has_ids:
            if self._unnamed_data is not None:
                self._tie_to(self._ids_of(self._unnamed_data, data))
            else:
                self._numbering = data._numbering
                if self._LEARNS_IDS:
                    log.warning(
                        "This %s knew no ids, and takes those of data=. That is right only if it "
                        "was trained on them. Call model.take_ids(datamodule) to say so.",
                        name,
                    )
            if self._numbering is data._numbering:
                self._use_data(data)
        if self._numbering is None:
            raise DataError(
                f"This {name} knows no ids: it was not trained by a Trainer with a DataModule, or "
                "its checkpoint has format 1. Call model.take_ids(datamodule) with the data that "
                "it was trained on."
            )
        return self._numbering
