"""Metrics for evidence and verdicts. A FEVER claim may have several alternative evidence sets."""

import os
from collections.abc import Iterable, Mapping
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.rnn import pad_sequence
from torchmetrics import Metric

from freshbatch.errors import DataError
from freshbatch.fever.readers.claims import evidence_sets, verdict_of
from freshbatch.fever.tables import NO_EVIDENCE, NOT_ENOUGH_INFO
from freshbatch.io import jsonl
from freshbatch.io.archives import File
from freshbatch.io.parts import existing_path
from freshbatch.ops.top_k import top_columns

from ..common.metrics import RankingMetrics

SCORED_SENTENCES = 5
_CUTOFFS = (1, 2, 5, 10, 20)
_ANY_RANK = 1 << 20
# With up to five sentences, a precision is always a whole number of 60ths, so its sum stays exact.
_SIXTIETHS = 60

Records = str | os.PathLike[str] | Iterable[Mapping[str, Any]]


class EvidenceMetrics(Metric):
    """Recall and complete-set recall at 1, 2, 5, 10 and 20, MRR and nDCG@10, as means over claims.

    Recall is the share of a claim's gold, from all its sets, in the top k. Complete-set recall asks
    whether one whole set is there. Gold that was not ranked is a miss, and gold loses any tie.

    Example:
        >>> metrics = EvidenceMetrics()
        >>> scores, ranked = torch.tensor([[0.9, 0.5]]), torch.tensor([[4, 7]])
        >>> gold_index, gold_set = torch.tensor([[7, 8]]), torch.tensor([[0, 0]])
        >>> metrics.update(scores, ranked, gold_index, gold_set)
        >>> [float(metrics.compute()[name]) for name in ("recall@2", "set_recall@2", "mrr")]
        [0.5, 0.0, 0.5]
    """

    higher_is_better = True
    is_differentiable = False
    full_state_update = False
    complete: Tensor
    claims: Tensor

    def __init__(self, prefix: str = "") -> None:
        super().__init__()
        self.prefix = prefix
        self.ranking = RankingMetrics((*_CUTOFFS, _ANY_RANK), ("recall", "ndcg", "mrr"))
        self.add_state("complete", torch.zeros(len(_CUTOFFS), dtype=torch.int64), "sum")
        self.add_state("claims", torch.zeros((), dtype=torch.int64), "sum")

    def update(
        self, scores: Tensor, evidence_index: Tensor, gold_index: Tensor, gold_set: Tensor
    ) -> None:
        """Add claims: `scores` of `evidence_index` [B, N], and a `FeverEvalBatch`'s gold."""
        if scores.ndim != 2 or scores.shape != evidence_index.shape:
            shapes = list(scores.shape), list(evidence_index.shape)
            raise DataError(f"scores and evidence_index must both be [claims, N], not {shapes}.")
        matches = _matches(evidence_index, gold_index)
        is_gold = matches.any(2)
        scores = scores.detach().float().masked_fill(evidence_index < 0, -torch.inf)
        # Each piece of gold that was not ranked gets an extra column, in which it is never found.
        unranked = gold_index.masked_fill(matches.any(1), NO_EVIDENCE).sort().values
        is_new = unranked.diff(prepend=torch.full_like(unranked[:, :1], NO_EVIDENCE)) != 0
        self.ranking.update(
            functional.pad(scores, (0, unranked.shape[1]), value=-torch.inf),
            torch.cat([is_gold, is_new & (unranked != NO_EVIDENCE)], dim=1),
        )
        scores = scores.where(~(is_gold & scores.isnan()), -torch.inf)
        gold_last = is_gold.int().argsort(stable=True)
        _, by_score = top_columns(scores.gather(1, gold_last), max(_CUTOFFS), stable=True)
        ranked = evidence_index.masked_fill(scores == -torch.inf, NO_EVIDENCE)
        matches = _matches(ranked.gather(1, gold_last.gather(1, by_score)), gold_index)
        found = [_has_whole_set(matches[:, :k], gold_set).sum() for k in _CUTOFFS]
        # `Trainer.validate` leaves inference tensors as states, which cannot be changed in place.
        self.complete = self.complete + torch.stack(found)
        self.claims = self.claims + (gold_set >= 0).any(1).sum()

    def compute(self) -> dict[str, Tensor]:
        ranking = self.ranking.compute()
        values = {f"recall@{k}": ranking[f"recall@{k}"] for k in _CUTOFFS}
        for k, complete in zip(_CUTOFFS, self.complete, strict=True):
            values[f"set_recall@{k}"] = complete / self.claims
        values |= {"mrr": ranking[f"mrr@{_ANY_RANK}"], "ndcg@10": ranking["ndcg@10"]}
        return {self.prefix + name: value for name, value in values.items()}

    def reset(self) -> None:
        super().reset()
        self.ranking.reset()


class VerdictMetrics(Metric):
    """The five figures of FEVER's official scorer, on the first five predicted sentences.

    `fever_score` needs the right label and, unless that is NOT ENOUGH INFO, one whole gold set.
    Precision (1 for an empty prediction) and complete-set recall are means over the other claims.
    """

    higher_is_better = True
    is_differentiable = False
    full_state_update = False
    totals: Tensor

    def __init__(self, prefix: str = "") -> None:
        super().__init__()
        self.prefix = prefix
        self.add_state("totals", torch.zeros(6, dtype=torch.int64), "sum")

    def update(
        self,
        predicted: Tensor,
        evidence_index: Tensor,
        verdict: Tensor,
        gold_index: Tensor,
        gold_set: Tensor,
    ) -> None:
        """Add claims: `predicted` verdicts [B] and sentences [B, n], best first and then -1.

        The other three are the fields of a `FeverEvalBatch`.
        """
        sentences = evidence_index[:, :SCORED_SENTENCES]
        matches, given = _matches(sentences, gold_index), (sentences >= 0).sum(1)
        is_right, is_verifiable = predicted == verdict, verdict != NOT_ENOUGH_INFO
        is_complete = _has_whole_set(matches, gold_set)
        precision = (matches.any(2).sum(1) * _SIXTIETHS // given.clamp(min=1)).where(
            given > 0, _SIXTIETHS
        )
        per_claim = [
            torch.ones_like(is_right),
            is_right & (is_complete | ~is_verifiable),
            is_right,
            is_verifiable,
            precision * is_verifiable,
            (is_complete | (gold_set < 0).all(1)) & is_verifiable,
        ]
        self.totals = self.totals + torch.stack([column.sum() for column in per_claim])

    def compute(self) -> dict[str, Tensor]:
        figures = _figures(*self.totals.tolist())
        return {self.prefix + k: torch.tensor(v, device=self.device) for k, v in figures.items()}


def fever_score(predictions: Records, gold: Records) -> dict[str, float]:
    """Compute `VerdictMetrics` from two JSON Lines files or lists, in the official formats.

    Records are matched by id, or by line where ids are absent or repeat in the gold.
    Titles are compared exactly, as the official scorer does.

    Example:
        >>> gold = [{"id": 1, "label": "REFUTES", "evidence": [[[0, 0, "Oslo", 3]]]}]
        >>> found = [["Oslo", 3], ["Oslo", 4]]
        >>> predictions = [{"id": 1, "predicted_label": "REFUTES", "predicted_evidence": found}]
        >>> scores = fever_score(predictions, gold)
        >>> scores["fever_score"], scores["evidence_precision"]
        (1.0, 0.5)
    """
    numbers: dict[Any, int] = {}
    verdicts, lists = [], []
    for (place, record), (gold_place, truth) in _paired(predictions, gold):
        sets = evidence_sets(truth.get("evidence"), gold_place)
        sentences = _predicted_sentences(record, place), [one for s in sets for one in s]
        lists.append(
            [[numbers.setdefault(one, len(numbers)) for one in many] for many in sentences]
            + [[number for number, members in enumerate(sets) for _ in members]]
        )
        predicted = verdict_of(record.get("predicted_label"), place)
        verdicts.append((predicted, verdict_of(truth.get("label"), gold_place)))
    found, gold_index, gold_set = (
        pad_sequence([torch.tensor([*row, NO_EVIDENCE]) for row in column], True, NO_EVIDENCE)
        for column in zip(*lists, strict=True)
    )
    metrics, labels = VerdictMetrics(), torch.tensor(verdicts)
    metrics.update(labels[:, 0], found, labels[:, 1], gold_index, gold_set)
    return _figures(*metrics.totals.tolist())


def _figures(
    claims: int, strict: int, right: int, verifiable: int, sixtieths: int, complete: int
) -> dict[str, float]:
    precision = sixtieths / _SIXTIETHS / verifiable if verifiable else 1.0
    recall = complete / verifiable if verifiable else 0.0
    return {
        "fever_score": strict / max(claims, 1),
        "accuracy": right / max(claims, 1),
        "evidence_precision": precision,
        "evidence_recall": recall,
        "evidence_f1": 2 * precision * recall / (precision + recall or 1),
    }


def _matches(evidence_index: Tensor, gold_index: Tensor) -> Tensor:
    """Mark which of `evidence_index` [B, N] equals which of `gold_index` [B, G], as [B, N, G]."""
    return (evidence_index[:, :, None] == gold_index[:, None]) & (evidence_index >= 0)[:, :, None]


def _has_whole_set(matches: Tensor, gold_set: Tensor) -> Tensor:
    """Tell for each claim whether every member of one of its gold sets is matched, as bool [B]."""
    sets, is_member = gold_set.clamp(min=0), gold_set >= 0
    sizes = torch.zeros_like(sets).scatter_add_(1, sets, is_member.long())
    found = torch.zeros_like(sets).scatter_add_(1, sets, (matches.any(1) & is_member).long())
    return ((found == sizes) & (sizes > 0)).any(1)


def _predicted_sentences(record: jsonl.Record, place: str) -> list[tuple[Any, ...]]:
    found = record.get("predicted_evidence")
    if not isinstance(found, list) or not all(
        isinstance(entry, list) and list(map(type, entry)) == [str, int] for entry in found
    ):
        raise DataError(f"{place}: predicted_evidence must be a list of [page, line].")
    return [tuple(entry) for entry in found[:SCORED_SENTENCES]]


def _paired(predictions: Records, gold: Records) -> list[tuple[Any, Any]]:
    made, truths = _read(predictions, "predictions"), _read(gold, "gold")
    if len(made) != len(truths) or not truths:
        raise DataError(
            f"There are {len(made):,} predictions for {len(truths):,} claims. Give one for each."
        )
    ids, gold_ids = ([str(record.get("id")) for _, record in part] for part in (made, truths))
    if len(set(gold_ids)) < len(gold_ids) or set(ids) == {"None"} or gold_ids == ["None"]:
        return list(zip(made, truths, strict=True))
    by_id = dict(zip(ids, made, strict=True))
    if absent := [claim_id for claim_id in gold_ids if claim_id not in by_id]:
        raise DataError(f"There is no prediction for claim {absent[0]}. Give one for each.")
    return [(by_id[claim_id], truth) for claim_id, truth in zip(gold_ids, truths, strict=True)]


def _read(records: Records, name: str) -> list[tuple[str, jsonl.Record]]:
    if isinstance(records, str | os.PathLike):
        return list(jsonl.read_records(File.at(existing_path(records))))
    return list(jsonl.read_records(jsonl.records_as_file(records, name)))
