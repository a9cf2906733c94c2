"""A class or a value for each graph, node or item, and their rows in a file."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..errors import DataError
from ..io.parts import SPLIT_NAMES, SplitName


class Prediction(NamedTuple):
    """What a `predict_step` returns for the `write_predictions` of graphs and item sets.

    A bare tensor stands for `value` alone.

    Attributes:
        value: Classes or regressed values: [B], or [B, targets] for several.
        score: Shaped as `value`, such as each class's probability.
        node_mask: bool [B, N], if they are per node. Then `value` is [B, N] or [B, N, targets].
    """

    value: Tensor
    score: Tensor | None = None
    node_mask: Tensor | None = None


def predicted_split(has_examples: Callable[[SplitName], bool]) -> SplitName:
    """Name the split to predict for: test if it has examples, or else val, or else train."""
    return next(name for name in reversed(SPLIT_NAMES) if has_examples(name))


def predictions_table(
    batches: Iterable[Prediction | Tensor],
    keys: Mapping[str, NDArray[Any]] | None,
    labels: Sequence[NDArray[np.int64]] = (),
) -> pa.Table:
    """A row for each prediction: `keys`, perhaps node and target, prediction, and perhaps score.

    Args:
        keys: Columns that name each example, in the loader's order. None numbers them as "row".
        labels: For each target, the source's label of each class.
    """
    parts, count = [], 0
    for batch in checked_batches(batches):
        prediction = _checked(batch)
        parts.append(_columns(prediction, count))
        count += len(prediction.value)
    expected = count if keys is None else len(next(iter(keys.values())))
    if count != expected or not parts:
        raise DataError(
            f"There are predictions for {count:,} examples, but predict_dataloader() has "
            f"{expected:,}. Predict for all of it, in its order."
        )
    if len({tuple(part) for part in parts}) > 1:
        raise DataError("predict_step must give the same fields and targets for every batch.")
    columns = {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
    example = columns.pop("example")
    if labels and columns["prediction"].dtype.kind in "iub":
        columns["prediction"] = _labelled(columns["prediction"], columns.get("target", 0), labels)
    named = {"row": example} if keys is None else {n: key[example] for n, key in keys.items()}
    return pa.table(named | columns)


def checked_batches(batches: Any) -> Iterable[Any]:
    if not isinstance(batches, Iterable):
        raise DataError(
            f"Expected the list that trainer.predict returns, not {type(batches).__name__}. "
            "Leave its return_predictions on."
        )
    return batches


def as_array(tensor: Tensor) -> NDArray[Any]:
    is_half = tensor.dtype in (torch.bfloat16, torch.float16)
    return (tensor.float() if is_half else tensor).numpy(force=True)


def _checked(batch: Any) -> Prediction:
    given = Prediction(batch) if isinstance(batch, Tensor) else batch
    if not isinstance(given, Prediction) or not isinstance(given.value, Tensor):
        raise DataError(
            f"predict_step must return a tensor or a Prediction, not {type(batch).__name__}."
        )
    shape, (_, score, mask) = given.value.shape, given
    fits = len(shape) - (mask is not None) in (1, 2)
    fits &= score is None or (isinstance(score, Tensor) and score.shape == shape)
    fits &= mask is None or (isinstance(mask, Tensor) and mask.shape == shape[:2])
    if not fits:
        found = [None if field is None else list(getattr(field, "shape", [])) for field in given]
        raise DataError(
            "A Prediction's value and score must both be [B] or [B, targets], or with a node_mask "
            f"[B, N] or [B, N, targets]. The three are {found}."
        )
    return given


def _columns(batch: Prediction, first: int) -> dict[str, NDArray[Any]]:
    value, axes = as_array(batch.value), ["example"]
    is_real: NDArray[Any] = np.ones(len(value), bool)
    if batch.node_mask is not None:
        is_real, axes = as_array(batch.node_mask) != 0, [*axes, "node"]
    shape = (*is_real.shape, value.shape[-1] if value.ndim > is_real.ndim else 1)
    places = np.nonzero(np.broadcast_to(is_real[..., None], shape))
    columns = dict(zip([*axes, "target"] if shape[-1] > 1 else axes, places, strict=False))
    columns["example"] = places[0] + first
    columns["prediction"] = value.reshape(shape)[places]
    if batch.score is not None:
        columns["score"] = as_array(batch.score).reshape(shape)[places]
    return columns


def _labelled(classes: NDArray[Any], target: Any, labels: Sequence[NDArray[np.int64]]) -> Any:
    """A class that its target lacks has no label: targets with fewer share the widest's head."""
    target, classes = np.broadcast_to(target, classes.shape), classes.astype(np.int64)
    found, is_known = np.zeros_like(classes), np.zeros(len(classes), bool)
    for at, own in enumerate(labels):
        rows = (target == at) & (classes >= 0) & (classes < len(own))
        found[rows], is_known[rows] = own[classes[rows]], True
    return pa.array(found, mask=~is_known)
