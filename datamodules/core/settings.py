"""The options that all DataModules share, and their place in checkpoints."""

import inspect
from collections.abc import Iterable, MutableMapping
from dataclasses import dataclass
from typing import Any, TypedDict

import torch

from .. import options
from ..limits import Limits
from ..ops import BackendName
from .storage import Storage


class BaseKeywords(TypedDict, total=False):
    """The keywords of `BaseDataModule`, for a class that only passes them on."""

    batch_size: int
    shuffle: bool
    drop_last: bool
    seed: int
    device: str | torch.device | None
    storage: Storage
    resample_every: int
    eval_batch_size: int | None
    chunk_size: int | None
    backend: BackendName


@dataclass(frozen=True)
class BatchOptions(options.Options):
    """Which examples go into which batch."""

    batch_size: int
    shuffle: bool
    drop_last: bool
    seed: int
    resample_every: int
    eval_batch_size: int | None

    def check(self) -> None:
        options.whole_number("batch_size", self.batch_size, 1)
        options.flag("shuffle", self.shuffle)
        options.flag("drop_last", self.drop_last)
        options.whole_number("seed", self.seed)
        options.whole_number("resample_every", self.resample_every, 0)
        options.optional_whole_number("eval_batch_size", self.eval_batch_size, 1)


@dataclass(frozen=True)
class SourceOptions(options.Options):
    """What to read, whether to keep the prepared data on disk, and how much memory to allow."""

    source: Any
    cache: bool
    limits: Limits

    def check(self) -> None:
        options.flag("cache", self.cache)


def save_options(
    hparams: MutableMapping[str, Any], owner: type, groups: Iterable[options.Options]
) -> None:
    """Put into `hparams` the plain values of the keywords that the class `owner` takes.

    Lightning's `save_hyperparameters` would store data too, and would send a `seed` to the loggers,
    where it clashes with the model's. What a user's subclass has saved stays.
    """
    saved = {**hparams, **options.storable(options.keywords(*groups))}
    names = inspect.signature(vars(owner)["__init__"]).parameters
    for name in BaseKeywords.__annotations__:  # `owner` may not take all the keywords of the base
        hparams.pop(name, None)
    hparams.update({name: saved[name] for name in names if name in saved})
