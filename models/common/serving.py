"""What all the methods that answer without a Trainer share: their mode, caches and counts."""

import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from freshbatch import limits, options
from freshbatch.compat import attached_trainer
from freshbatch.errors import DataError
from freshbatch.ops import Ragged
from freshbatch.ops.tiles import Scores, Tile
from freshbatch.ops.top_k import TopK

log = logging.getLogger("freshbatch")

_Value = TypeVar("_Value")
_BYTES_PER_RESULT = 4 * 8  # a query, a rank, an answer and a score
# A call switches its model to evaluation and back, which must not happen under another thread.
_ONE_AT_A_TIME = threading.RLock()


@contextmanager
def answering(model: nn.Module) -> Iterator[None]:
    """Turn off dropout and gradients for a while. `model.eval()` would empty models' caches."""
    with _ONE_AT_A_TIME, torch.no_grad():
        in_training = [vars(module) for module in model.modules() if module.training]
        for attributes in in_training:  # a module's `setattr` would be a tenth of a whole call
            attributes["training"] = False
        try:
            yield
        finally:
            for attributes in in_training:
                attributes["training"] = True


class DerivedValues:
    """Keeps what is slow to derive from a model's weights, for as long as they stay the same."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[Any, Sequence[object], Any]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()  # a copy of the model starts with nothing

    def clear(self) -> None:
        self._entries.clear()

    def get(
        self,
        name: str,
        model: nn.Module | None,
        sources: Sequence[object],
        build: Callable[[], _Value],
    ) -> _Value:
        """`build()`, or its last result if `model` has not changed and `sources` are the same."""
        version, entry = model and _version(model), self._entries.get(name)
        if entry is None or entry[0] != version or list(map(id, entry[1])) != [*map(id, sources)]:
            del entry
            self._entries.pop(name, None)  # which frees the old value before the new one is made
            entry = self._entries[name] = version, sources, build()
        value: _Value = entry[2]
        return value


def _version(model: Any) -> list[Any]:
    """Changes whenever the weights do. A captured step runs no Python, so steps count too."""
    tensors = [t for t in chain(model.parameters(), model.buffers()) if t.layout == torch.strided]
    trainer = attached_trainer(model)
    versions = ((t.data_ptr(), t.is_inference() or t._version) for t in tensors)
    return [_fused_steps().count, trainer and trainer.global_step, *versions]


class _FusedSteps:
    """Counts the steps of fused optimisers, which change weights without raising their versions."""

    count = 0

    def __call__(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        self.count += any(group.get("fused") for group in optimizer.param_groups)


@cache
def _fused_steps() -> _FusedSteps:
    register_optimizer_step_post_hook(steps := _FusedSteps())
    return steps


class Counts:
    """The ids that a call could not use. They are logged, and kept in its result's metadata."""

    def __init__(self) -> None:
        self._counts: dict[str, str] = {}

    def add(self, key: str, what: str, ids: Sequence[Any], level: int = logging.WARNING) -> None:
        self._counts[key] = str(len(ids))
        if len(ids):
            log.log(level, "%s: %s, such as %r.", what, f"{len(ids):,}", ids[0])

    def add_unknown(self, name: str, given: Sequence[Any], index: NDArray[np.int64]) -> None:
        """Count the entries of the argument `name` whose `index` is -1."""
        unknown = dict.fromkeys(given[at] for at in np.flatnonzero(index < 0).tolist())
        self.add(f"unknown_{name}", f"Ids in {name} that the model does not know", [*unknown])

    def table(self, columns: Any) -> pa.Table:
        """The result of the call, from a table or a dict of `columns`."""
        return pa.table(columns).replace_schema_metadata(self._counts)


def list_length(k: Any, queries: int, answers: int) -> int:
    """Check `k`, and return how long the lists can be."""
    length = min(options.whole_number("k", k, 1), answers)
    limits.check_result(f"k={k:,}", (queries, length), _BYTES_PER_RESULT)
    return length


def best_of(
    model: nn.Module,
    scores: Scores,
    k: int,
    exclude: Ragged | None,
    is_banned: Tensor | None = None,
    id_range: Tensor | None = None,
) -> tuple[NDArray[np.int64], NDArray[np.float32]]:
    """The ids and scores [B, k] of `top_k`, with no id that `is_banned` [N] marks."""
    best = TopK(scores.shape, k, scores.dtype, scores.device, exclude, id_range)

    def add(tile: Tile) -> None:
        if is_banned is not None:
            columns = slice(tile.first, tile.first + tile.scores.shape[1])
            tile.scores.masked_fill_(is_banned[columns], -torch.inf)
        best.add(tile)

    scores.scan(add)
    if any(best.nans.tolist()):
        raise DataError(f"{type(model).__name__} gives NaN scores. Train it with a lower lr.")
    score, ids = best.result()
    return ids.cpu().numpy(), score.cpu().numpy()
