"""What the indices of a DataModule mean. Models and checkpoints keep this, to know their ids."""

import json
import os
import zlib
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .. import options
from ..errors import DataError
from ..formats import check_format
from ..io.checkpoints import read_checkpoint
from .ids import Ids

CHECKPOINT_KEY = "freshbatch_ids"


@dataclass(frozen=True, eq=False)
class Numbering:
    """The ids of each axis of a model's weights, and what serving must know about the data.

    Attributes:
        task: Names the kind of data, such as "user-item pairs". Only equal kinds can be compared.
        ids: By axis, such as "user". Axes like "entity/author" and "entity/paper" are parts of the
            axis "entity", in which they follow each other.
        trained: For some axes, bool [ids]: which ids had any training data.
        facts: Plain values and tensors, which each task defines.
    """

    task: str
    ids: dict[str, Ids]
    trained: dict[str, NDArray[np.bool_]] = field(default_factory=dict)
    facts: dict[str, Any] = field(default_factory=dict)

    @property
    def has_labels(self) -> bool:
        """False if the source has indices and no ids, as arrays do. The first axis tells."""
        return any(ids.labels is not None for ids in list(self.ids.values())[:1])

    def parts(self, axis: str) -> dict[str, Ids]:
        """The parts of `axis`, by what follows the slash in their names."""
        names = ((*name.partition("/")[::2], ids) for name, ids in self.ids.items())
        return {part: ids for own, part, ids in names if own == axis}

    def difference(self, other: "Numbering", ignored: Collection[str] = ()) -> str | None:
        """Describe an index of `other` that does not have the same id here, if there is one."""
        if other.task != self.task:
            return f"the data has {other.task}, and the model was trained on {self.task}"
        if list(other.ids) != list(self.ids) and other.has_labels and self.has_labels:
            return f"the data has {list(other.ids)}, and the model {list(self.ids)}"
        for (axis, own), theirs in zip(self.ids.items(), other.ids.values(), strict=False):
            # Bare indices are taken at their word.
            if axis in ignored or own.labels is None or theirs.labels is None:
                continue
            if (at := own.common_start(theirs)) < len(theirs):
                here = repr(own[at]) if at < len(own) else "unknown"
                name = axis.partition("/")[0]
                return f"{name} {at} is {theirs[at]!r} in the data and {here} in the model"
        return None

    def keeps(self, earlier: "Numbering") -> bool:
        """Whether each axis starts with the ids that it has in `earlier`."""
        return self.task == earlier.task and all(
            axis in self.ids and self.ids[axis].common_start(ids) == len(ids)
            for axis, ids in earlier.ids.items()
        )

    def rows_of(self, earlier: "Numbering", *axes: str) -> tuple[NDArray[np.int64], int]:
        """Where the rows of `earlier` are in a table that has `axes` one after another.

        This numbering must keep the earlier one. The table's new length is returned too.
        """
        rows, first = [np.zeros(0, np.int64)], 0
        for axis in axes:
            before = earlier.parts(axis)
            for part, ids in self.parts(axis).items():
                rows.append(first + np.arange(len(before.get(part, ()))))
                first += len(ids)
        return np.concatenate(rows), first

    def trained_after(self, earlier: "Numbering", trains: bool = True) -> Self:
        """This numbering, in which the ids that `earlier` has trained count as trained.

        If it `trains`, so do its own. This numbering must keep the earlier one.
        """
        trained = {axis: flags & trains for axis, flags in self.trained.items()}
        for axis in trained.keys() & earlier.trained.keys():
            trained[axis][: len(earlier.trained[axis])] |= earlier.trained[axis]
        return replace(self, trained=trained)

    @cached_property
    def stored(self) -> dict[str, Any]:
        """The form in a checkpoint, which a `weights_only` load accepts."""
        return {
            "task": self.task,
            "ids": {axis: _packed_ids(ids) for axis, ids in self.ids.items()},
            "trained": {a: torch.from_numpy(np.packbits(f)) for a, f in self.trained.items()},
            "facts": self.facts,
        }

    @classmethod
    def in_checkpoint(cls, checkpoint: Mapping[str, Any]) -> Self | None:
        """None if the checkpoint has format 1, or its data had no ids."""
        check_format(checkpoint.get("freshbatch_format", 1))
        if (stored := checkpoint.get(CHECKPOINT_KEY)) is None:
            return None
        ids = {axis: _unpacked_ids(packed) for axis, packed in stored["ids"].items()}
        trained = {
            axis: np.unpackbits(bits.cpu().numpy(), count=len(ids[axis])).view(bool)
            for axis, bits in stored["trained"].items()
        }
        # Copies, because the checkpoint may be a mapped file that is about to be replaced.
        facts = {
            name: fact.to("cpu", copy=True) if isinstance(fact, Tensor) else fact
            for name, fact in stored["facts"].items()
        }
        return cls(stored["task"], ids, trained, facts)


def numbering_of(owner: object) -> Numbering | None:
    """The numbering of a model or a DataModule of ours, if it has one."""
    numbering = getattr(owner, "_numbering", None)
    return numbering if isinstance(numbering, Numbering) else None


@dataclass(frozen=True)
class KeptIds(options.Options):
    """The option `ids`. A model or a DataModule is replaced by the numbering that it has now."""

    ids: Any

    def check(self) -> None:
        if self.ids is None or isinstance(self.ids, str | os.PathLike | Numbering):
            return
        if (numbering := numbering_of(self.ids)) is None:
            raise DataError(
                f"ids must be a checkpoint's path, a trained model or a DataModule, and this "
                f"{type(self.ids).__name__} knows no ids. A model learns them from a Trainer, or "
                "from model.take_ids(datamodule)."
            )
        object.__setattr__(self, "ids", numbering)

    def numbering(self, task: str) -> Numbering | None:
        """The numbering to keep, which must be one of the same `task`."""
        kept: Numbering | None = self.ids
        if isinstance(self.ids, str | os.PathLike):
            kept = Numbering.in_checkpoint(read_checkpoint(self.ids, "ids"))
            if kept is None:
                raise DataError(
                    f"{self.ids} holds no ids, as is so for checkpoints of format 1. Pass the "
                    "DataModule that it was trained on as ids= instead."
                )
        if kept is not None and kept.task != task:
            raise DataError(f"ids= gives the ids of {kept.task}, but this data has {task}.")
        return kept


def _packed_ids(ids: Ids) -> dict[str, Any]:
    """JSON keeps numbers and text apart, and sorted ids compress well."""
    if ids.labels is None:
        return {"count": len(ids)}
    packed = zlib.compress(json.dumps(ids.labels.tolist(), separators=(",", ":")).encode())
    labels = torch.frombuffer(bytearray(packed), dtype=torch.uint8)
    return {"count": len(ids), "labels": labels, "dtype": ids.labels.dtype.str}


def _unpacked_ids(packed: Mapping[str, Any]) -> Ids:
    if "labels" not in packed:
        return Ids(packed["count"])
    labels = json.loads(zlib.decompress(packed["labels"].cpu().numpy().tobytes()))
    return Ids(packed["count"], np.array(labels, packed["dtype"]))
