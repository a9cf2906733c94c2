"""Keeps each test user's figure, and compares two runs user by user."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from lightning.pytorch import Callback, LightningModule, Trainer
from numpy.typing import NDArray
from scipy.special import stdtrit
from torch import Tensor

from ..core.numbering import numbering_of
from ..core.tables import fingerprint
from ..io.replacing import replacing

USERS_FILE = "test_users.npz"
_FORMAT = 1


class Difference(NamedTuple):
    """A mean difference over users, with its 95% confidence interval."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{self.mean:+.4f} [{self.low:+.4f}, {self.high:+.4f}]"


@dataclass(frozen=True)
class UserFigures:
    """One metric for each of `users`, which are sorted indices under the `numbering`, a hash."""

    numbering: str
    users: NDArray[np.int64]
    values: NDArray[np.float64]

    @classmethod
    def of(cls, numbering: str, users: NDArray[Any], values: NDArray[Any]) -> Self:
        """A user who comes several times gets their mean."""
        distinct, place, counts = np.unique(users, return_inverse=True, return_counts=True)
        return cls(numbering, distinct, np.bincount(place, values) / counts)

    @classmethod
    def of_runs(cls, folders: Sequence[Path]) -> Self | None:
        """Each user's mean over the runs, or None unless all have figures under one numbering."""
        paths = [folder / USERS_FILE for folder in folders]
        if not all(path.is_file() for path in paths):
            return None
        runs = []
        for path in paths:
            with np.load(path) as stored:
                runs.append(dict(stored))
        if len({str(run["numbering"]) for run in runs}) != 1:
            return None
        users, values = (np.concatenate([run[name] for run in runs]) for name in ("user", "value"))
        return cls.of(str(runs[0]["numbering"]), users, values)

    def minus(self, other: Self | None) -> Difference | None:
        """The paired t interval, or None unless both have the same users, and two or more."""
        if other is None or other.numbering != self.numbering or len(self.users) < 2:
            return None
        if not np.array_equal(self.users, other.users):
            return None
        gaps = self.values - other.values
        margin = stdtrit(len(gaps) - 1, 0.975) * gaps.std(ddof=1) / math.sqrt(len(gaps))
        return Difference(*map(float, gaps.mean() + np.array([0, -margin, margin])))


class UserRecorder(Callback):
    """Writes the test's figures for each user or claim, if a `RankingMetrics` computes `metric`."""

    def __init__(self, folder: Path, metric: str) -> None:
        self._path, self._metric = folder / USERS_FILE, metric

    def on_test_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._name, _, self._k = self._metric.rpartition("/")[2].partition("@")
        self._parts: list[tuple[Tensor, Tensor, Tensor]] = []
        # A model may have one for each split, so listen to all of them.
        modules: list[Any] = [own for own in pl_module.modules() if hasattr(own, "_per_user_log")]
        self._sources = [m for m in modules if self._name in m.names and self._k in map(str, m.k)]
        for source in self._sources:
            source._per_user_log = []

    def on_test_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, *_: Any
    ) -> None:
        users = batch[0] if isinstance(batch, tuple) and batch else None
        for source in self._sources:
            logged, source._per_user_log = source._per_user_log, []
            for figures, is_counted in logged:
                if isinstance(users, Tensor) and users.shape == is_counted.shape:
                    values = figures[source.names.index(self._name), source.k.index(int(self._k))]
                    self._parts.append((users.clone(), values, is_counted))

    def on_test_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        for source in self._sources:
            source._per_user_log = None
        own, self._parts = [tuple(column.cpu() for column in part) for part in self._parts], []
        if self._sources and trainer.world_size > 1:
            shares: list[Any] = [None] * trainer.world_size
            torch.distributed.all_gather_object(shares, own)
            own = [part for share in shares for part in share]
        if trainer.is_global_zero and own:
            users, values, is_counted = (torch.cat(one).numpy() for one in zip(*own, strict=True))
            self._write(trainer, users[is_counted], values[is_counted])

    def _write(self, trainer: Trainer, users: NDArray[Any], values: NDArray[Any]) -> None:
        logged = float(trainer.callback_metrics.get(self._metric, math.nan))
        # A model of the user's may log something else under this name.
        if not (len(users) and math.isclose(values.mean(dtype=np.float64), logged, abs_tol=1e-5)):
            return
        datamodule: Any = trainer.datamodule  # type: ignore[attr-defined]
        numbering = numbering_of(datamodule)
        if numbering is not None and "user" in numbering.ids:
            identity = fingerprint([numbering.ids["user"].to_bytes()])
        else:
            identity = fingerprint([repr(list(getattr(datamodule, "claim_ids", ()))).encode()])
        with replacing(self._path) as partial, partial.open("wb") as file:
            np.savez(file, format=_FORMAT, numbering=identity, user=users, value=values)
