"""Finds the data of a checkpoint that holds no ids, such as one of format 1, by its fingerprint."""

import inspect
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from ..errors import DataError
from .numbering import CHECKPOINT_KEY

_FINGERPRINT, _OPTIONS = "freshbatch_fingerprint", "datamodule_hyper_parameters"
# These change no fingerprint, and may not suit this machine or a DataModule of another class.
_NOT_OF_THE_DATA = {"device", "storage", "backend", "layout", "negatives", "num_negatives"}


@dataclass(frozen=True)
class UnnamedData:
    """All that such a checkpoint tells: a fingerprint, and the options of its DataModule."""

    fingerprint: str
    options: dict[str, Any]

    @classmethod
    def of(cls, checkpoint: Mapping[str, Any]) -> Self | None:
        if CHECKPOINT_KEY in checkpoint or _FINGERPRINT not in checkpoint:
            return None
        return cls(checkpoint[_FINGERPRINT], dict(checkpoint.get(_OPTIONS, {})))

    def save_into(self, checkpoint: dict[str, Any]) -> None:
        checkpoint.setdefault(_FINGERPRINT, self.fingerprint)
        checkpoint.setdefault(_OPTIONS, self.options)

    def found_through(self, datamodule: Any) -> Any:
        """`datamodule` if it holds the data, or one of its source as it was split then, or None."""
        if datamodule._fingerprint == self.fingerprint:
            return datamodule
        return self.rebuilt(type(datamodule), datamodule._source_options.source)

    def rebuilt(self, kind: type, source: Any) -> Any:
        """A DataModule like `kind` with the checkpoint's options, if `source` gives its data."""
        stock = next(base for base in kind.__mro__ if base.__module__.startswith("freshbatch."))
        known = inspect.signature(stock).parameters.keys() - _NOT_OF_THE_DATA
        keywords = {name: value for name, value in self.options.items() if name in known}
        with suppress(DataError):
            datamodule = stock(**keywords | {"source": source})
            if datamodule._fingerprint == self.fingerprint:
                return datamodule
        return None
