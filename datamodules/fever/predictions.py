"""Turns predictions into the JSON Lines records that FEVER's scorer reads."""

import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from ..core.predictions import checked_batches
from ..errors import DataError
from .batches import FeverPrediction
from .tables import VERDICTS, Claims, Corpus


def prediction_records(
    batches: Iterable[FeverPrediction],
    expected: NDArray[np.int64],
    claims: Claims,
    corpus: Corpus,
) -> list[dict[str, Any]]:
    """Build one record for each of the `expected` claims.

    The records keep the order of the claims, because the scorer pairs them up line by line.
    """
    records: dict[int, dict[str, Any]] = {}
    for batch in checked_batches(batches):
        _check_prediction(batch)
        verdicts = [None] * len(batch[0]) if batch.verdict is None else batch.verdict.tolist()
        rows = batch.claim_index.tolist(), batch.evidence_index.cpu().numpy(), verdicts
        for claim, units, verdict in zip(*rows, strict=True):
            records[claim] = _record(units[units >= 0], verdict, claims, corpus)
    ids = claims.original_ids()
    if absent := [ids[claim] for claim in expected if claim not in records]:
        raise DataError(
            f"There is no prediction for claim {absent[0]!r} (claims affected: {len(absent):,}). "
            "Predict for all of predict_dataloader()."
        )
    return [{"id": ids[claim], **records[claim]} for claim in expected]


def _check_prediction(batch: Any) -> None:
    if not isinstance(batch, FeverPrediction):
        raise DataError(f"predict_step must return a FeverPrediction, not {type(batch).__name__}.")
    fields = batch[:2] if batch.verdict is None else batch[:]
    for name, field, axes in zip(batch._fields, fields, (1, 2, 1), strict=False):
        is_integer = isinstance(field, Tensor) and not field.is_floating_point()
        if field is None or not is_integer or field.ndim != axes or len(field) != len(batch[0]):
            shape = "[B, n]" if axes == 2 else "[B]"
            raise DataError(
                f"A FeverPrediction's {name} must be an int64 tensor {shape}, "
                f"not {getattr(field, 'dtype', type(field).__name__)} "
                f"{list(getattr(field, 'shape', []))}."
            )


def _record(
    units: NDArray[Any], verdict: int | None, claims: Claims, corpus: Corpus
) -> dict[str, Any]:
    if (units >= len(corpus)).any() or verdict not in (None, *range(len(VERDICTS))):
        raise DataError(
            f"A prediction has the evidence {units.tolist()} and the verdict {verdict}. They must "
            f"be below {len(corpus):,} and from 0 to 2."
        )

    def as_cited(page: str) -> str:
        # The scorer compares titles code point by code point with those in the claims.
        return unicodedata.normalize("NFD", page) if claims.cites_decomposed else page

    record: dict[str, Any] = {} if verdict is None else {"predicted_label": VERDICTS[verdict]}
    if corpus.unit != "sentence":
        return record | {"predicted_pages": [as_cited(page) for page in corpus.ids(units)]}
    sentences = [[as_cited(page), line] for page, line in corpus.ids(units)]
    return record | {"predicted_evidence": sentences}
