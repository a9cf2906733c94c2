"""Top-k lists of items for users and of tails for links, and their rows in a file."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from torch import Tensor

from freshbatch.errors import DataError
from freshbatch.predictions import as_array, checked_batches
from freshbatch.tables.links import Schema


class Recommendations(NamedTuple):
    """One batch of `trainer.predict`, best first.

    Attributes:
        user: int64 [B].
        item: int64 [B, top_k]; -1 where the user has run out of unseen items.
        score: float32 [B, top_k].
        user_id: [B], the source's own ids, if the Trainer was given the DataModule.
        item_id: object [B, top_k], the source's own ids; None where `item` is -1.
    """

    user: Tensor
    item: Tensor
    score: Tensor
    user_id: NDArray[Any]
    item_id: NDArray[Any]


class LinkPrediction(NamedTuple):
    """What a `predict_step` returns for `LinkDataModule.write_predictions`.

    Attributes:
        head: int64 [B].
        relation: int64 [B].
        tail: int64 [B, top_k], best first; -1 where no candidate is left.
        score: float32 [B, top_k].
    """

    head: Tensor
    relation: Tensor
    tail: Tensor
    score: Tensor


def recommendations_table(
    batches: Iterable[Recommendations], user_ids: NDArray[Any], item_ids: NDArray[Any]
) -> pa.Table:
    sizes = len(user_ids), len(item_ids)
    user, item, rank, score = _ranked_rows(batches, Recommendations, sizes)
    users, items = _ids(user_ids).take(user), _ids(item_ids).take(item)
    return pa.table({"user_id": users, "rank": rank, "item_id": items, "score": score})


def tails_table(batches: Iterable[LinkPrediction], schema: Schema) -> pa.Table:
    """Ids count within a node type, so with several types each end gets a column for its own."""
    sizes = len(schema.entity_ids), len(schema.relation_ids), len(schema.entity_ids)
    head, relation, tail, rank, score = _ranked_rows(batches, LinkPrediction, sizes)
    entities, types = _ids(schema.entity_ids.to_numpy()), pa.array([*schema.node_types])
    stops = [nodes.stop for nodes in schema.node_types.values()]

    def end(name: str, entity: NDArray[Any]) -> dict[str, pa.Array]:
        kind = {f"{name}_type": types.take(np.searchsorted(stops, entity, "right"))}
        return (kind if len(stops) > 1 else {}) | {f"{name}_id": entities.take(entity)}

    middle = {"relation_id": _ids(schema.relation_ids.to_numpy()).take(relation), "rank": rank}
    return pa.table(end("head", head) | middle | end("tail", tail) | {"score": score})


def _ranked_rows(batches: Any, kind: Any, sizes: tuple[int, ...]) -> list[NDArray[Any]]:
    """Flat: the indices that ask, the answer, its rank and its score. `sizes` bound the indices."""
    count = len(sizes) + 1
    rows: list[list[Any]] = [[*[np.zeros(0, np.int64)] * count, np.zeros(0, np.float32)]]
    for batch in checked_batches(batches):
        fields = batch[:count] if isinstance(batch, tuple | list) else ()
        if len(fields) < count or not all(isinstance(field, Tensor) for field in fields):
            raise DataError(
                f"predict_step must return a {kind.__name__}, not {type(batch).__name__}."
            )
        *asked, answer, score = map(as_array, fields)
        fits = answer.ndim == 2 and score.shape == answer.shape
        fits &= all(index.shape == answer.shape[:1] and (index >= 0).all() for index in asked)
        bounded = zip([*asked, answer], sizes, strict=True)
        if not fits or not all(i.dtype.kind in "iu" and (i < size).all() for i, size in bounded):
            found = ", ".join(f"{field.dtype} {list(field.shape)}" for field in fields)
            raise DataError(
                f"A {kind.__name__} needs indices of this data, [B] and then [B, k], and scores "
                f"[B, k]. This one has {found}."
            )
        row, at = np.nonzero(answer >= 0)
        own = answer[row, at], at + 1, score[row, at].astype(np.float32)
        rows.append([*(index[row] for index in asked), *own])
    return [np.concatenate(column) for column in zip(*rows, strict=True)]


def _ids(ids: NDArray[Any]) -> pa.Array:
    """A column has one type, so numbers among text, like 3 beside "3^-1", become text."""
    is_mixed = ids.dtype == object and len(set(map(type, ids))) > 1
    return pa.array([str(one) for one in ids] if is_mixed else ids)
