"""Turns predicted classes or values for graphs, nodes or items into the rows of a table."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..errors import DataError
from ..io.parts import SPLIT_NAMES, SplitName
from ..ops import to_numpy


class Prediction(NamedTuple):
    """What a `predict_step` returns for the `write_predictions` of graphs and item sets.

    A step may also return a bare tensor, which is taken as `value`.

    Attributes:
        value: The predicted classes or numbers: [B], or [B, targets] if there are several targets.
        score: An optional score of the same shape, such as the probability of the predicted class.
        node_mask: bool [B, N], true at real nodes. Give it if the model predicts for each node;
            `value` is then [B, N] or [B, N, targets].

    Example:
        >>> score, value = torch.tensor([[0.25, 0.75], [1.0, 0.0]]).max(dim=1)
        >>> Prediction(value, score)
        Prediction(value=tensor([1, 0]), score=tensor([0.7500, 1.0000]), node_mask=None)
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
    """Build a table that has one row for each predicted value.

    Its columns are those of `keys`, "node" and "target" where they apply, "prediction", and "score"
    if the batches have one.

    Args:
        keys: The columns that identify each example, in the loader's order. If it is None, a column
            "row" numbers the examples.
        labels: For each target, the label that the source uses for each class.
    """
    parts, count = [], 0
    for batch in checked_batches(batches):
        prediction = _checked_prediction(batch)
        parts.append(_flat_columns(prediction, count))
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
        columns["prediction"] = _source_labels(
            columns["prediction"], columns.get("target", 0), labels
        )
    named = {"row": example} if keys is None else {n: key[example] for n, key in keys.items()}
    return pa.table(named | columns)


def checked_batches(batches: Any) -> Iterable[Any]:
    """Return `batches`, or explain the mistake if `trainer.predict` did not return a list."""
    if not isinstance(batches, Iterable):
        raise DataError(
            f"Expected the list that trainer.predict returns, not {type(batches).__name__}. "
            "Leave its return_predictions on."
        )
    return batches


def as_array(tensor: Tensor) -> NDArray[Any]:
    """Convert a tensor to NumPy. Half precision becomes float32, since NumPy lacks bfloat16."""
    return to_numpy(tensor.float() if tensor.dtype == torch.float16 else tensor)


def _checked_prediction(batch: Any) -> Prediction:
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


def _flat_columns(batch: Prediction, first_example: int) -> dict[str, NDArray[Any]]:
    """Flatten a batch into columns that have one entry for each value outside the padding."""
    value, axes = as_array(batch.value), ["example"]
    is_real: NDArray[Any] = np.ones(len(value), bool)
    if batch.node_mask is not None:
        is_real, axes = as_array(batch.node_mask) != 0, [*axes, "node"]
    shape = (*is_real.shape, value.shape[-1] if value.ndim > is_real.ndim else 1)
    positions = np.nonzero(np.broadcast_to(is_real[..., None], shape))
    columns = dict(zip([*axes, "target"] if shape[-1] > 1 else axes, positions, strict=False))
    columns["example"] = positions[0] + first_example
    columns["prediction"] = value.reshape(shape)[positions]
    if batch.score is not None:
        columns["score"] = as_array(batch.score).reshape(shape)[positions]
    return columns


def _source_labels(classes: NDArray[Any], target: Any, labels: Sequence[NDArray[np.int64]]) -> Any:
    """Translate predicted classes into the source's labels.

    All targets share an output layer as wide as the target with the most classes. A model can
    therefore predict a class that its target does not have, and such a class gets a null label.
    """
    target, classes = np.broadcast_to(target, classes.shape), classes.astype(np.int64)
    found, is_known = np.zeros_like(classes), np.zeros(len(classes), bool)
    for at, target_labels in enumerate(labels):
        rows = (target == at) & (classes >= 0) & (classes < len(target_labels))
        found[rows], is_known[rows] = target_labels[classes[rows]], True
    return pa.array(found, mask=~is_known)
