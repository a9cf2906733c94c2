"""A BEIR query that is also a document neither retrieves itself nor is trained against itself."""

import json
import shutil
from pathlib import Path

import pytest
import torch

from freshbatch import DataError, FeverDataModule, NegativeSampler
from freshbatch.models import SharedTower
from freshbatch.models.fever.retriever import LexicalBaseline
from tests.fever.helpers import first, jsonl, slots
from tests.helpers import quiet_trainer

CASE = Path(__file__).parent / "cases" / "query-in-corpus"
OWN = torch.tensor([0, 2, 4])


class Absent(NegativeSampler):
    def sample(self, known, rows, positives, key):
        return known.draw_absent(rows, 1, key)[:, 0]


def claims(source=CASE, **options):
    return FeverDataModule(source, **{"evidence": "text", "num_candidates": 3} | options)


def edited(tmp_path, name, text):
    shutil.copytree(CASE, tmp_path, dirs_exist_ok=True)
    (tmp_path / name).write_text(text)
    return tmp_path


@pytest.mark.parametrize(
    "options",
    [
        *({"negatives": kind} for kind in ("uniform", "candidates", "top", "mixed", Absent())),
        *({"negatives": "mined", "mine_from": place} for place in ("corpus", "candidates")),
    ],
    ids=lambda options: "-".join(value for value in options.values() if isinstance(value, str)),
)
def test_it_is_no_negative(options):
    datamodule = claims(pool_size=2, **options)
    for epoch in range(8):
        if options["negatives"] == "mined":
            datamodule.resample(epoch, scorer=SharedTower(datamodule.vocab_size))
        claim, evidence, _ = slots(datamodule, epoch)
        assert evidence[:, 0].tolist() == (OWN[claim] + 1).tolist()
        assert not (evidence == OWN[claim, None]).any()


def test_it_leaves_one_negative_fewer():
    claim, evidence, _ = slots(claims(num_candidates=7, shuffle=False))
    assert [set(range(8)) - set(row) for row in evidence.tolist()] == [{0}, {2}]
    assert claim.tolist() == [0, 1]
    with pytest.raises(DataError, match="one as its own document, which leaves too few"):
        claims(num_candidates=8).setup()


@pytest.mark.parametrize("lexical", ["tfidf", "bm25"])
def test_it_is_no_candidate(lexical, monkeypatch):
    monkeypatch.setattr("freshbatch.io.cache._SMALLEST_BYTES", 0)
    for _ in ("miss", "hit"):
        datamodule = claims(lexical=lexical, eval_candidates=1, candidate_depth=1)
        best = {"tfidf": 5, "bm25": 0}[lexical]
        assert first(datamodule.test_dataloader()).evidence_index.tolist() == [[best]]
        assert not (datamodule.lexical_ranking([0, 1, 2]) == OWN[:, None]).any()
        assert "left out of their negatives and rankings: 3." in datamodule.summary()


def test_it_is_dropped_from_a_given_list(tmp_path):
    lists = jsonl([{"id": "d4", "candidates": ["d4", "d7", "d0"]}])
    datamodule = claims(edited(tmp_path, "candidates.jsonl", lists), eval_candidates=3)
    assert first(datamodule.test_dataloader()).evidence_index.tolist() == [[7, 0, -1]]


@pytest.mark.parametrize("eval_candidates", [None, 20])
def test_no_model_ranks_it(tmp_path, eval_candidates):
    source = edited(tmp_path, "qrels/dev.tsv", "d2\td3\t1\n")
    (source / "qrels/train.tsv").write_text("d0\td1\t1\n")
    # With two documents as alike as can be, the gold comes first only if the own one is gone.
    records = list(map(json.loads, (CASE / "corpus.jsonl").read_text().splitlines()))
    for own in OWN.tolist():
        records[own + 1]["text"] = records[own]["text"]
    (source / "corpus.jsonl").write_text(jsonl(records))
    datamodule, trainer = claims(source, eval_candidates=eval_candidates), quiet_trainer()
    for model in (SharedTower(datamodule.vocab_size), LexicalBaseline()):
        assert trainer.validate(model, datamodule, verbose=False)[0]["val/mrr"] == 1
        assert trainer.test(model, datamodule, verbose=False)[0]["test/mrr"] == 1
        (prediction,) = trainer.predict(model, datamodule)
        assert prediction.evidence_index[0, 0] == 5
        assert 4 not in prediction.evidence_index


@pytest.mark.parametrize(("score", "ranked_first"), [(1, 4), (0, 5)])
def test_it_stays_only_if_it_is_judged_relevant(tmp_path, score, ranked_first):
    source = edited(tmp_path, "qrels/test.tsv", f"d4\td4\t{score}\nd4\td5\t1\n")
    batch = first(claims(source).test_dataloader())
    assert (batch.evidence_index[0, 0], batch.label[0, 0]) == (ranked_first, 1)


@pytest.mark.parametrize("evidence", ["text", "title"])
@pytest.mark.parametrize(
    ("texts", "left_out"),
    [
        (["kites", "bread", "moles"], [0, 2, 4]),  # each is the start of its document
        (["KITES: stay up!", "bread rises", "reworded"], [0, 2, 4]),
        (["kites stay up", "other", "unrelated"], [0]),
        (["some", "other", "thing"], []),
    ],
)
def test_ids_that_meet_by_chance_change_nothing(tmp_path, evidence, texts, left_out):
    source = edited(tmp_path, "qrels/train.tsv", "d0\td1\t1\nd2\td3\t1\nd4\td5\t1\n")
    (source / "qrels/test.tsv").unlink()
    queries = [{"_id": f"d{2 * n}", "text": text} for n, text in enumerate(texts)]
    bodies = ["kites stay up", "b", "bread rises", "d", "moles dig", "f"]
    corpus = [{"_id": f"d{n}", "title": f"T{n}", "text": text} for n, text in enumerate(bodies)]
    (source / "queries.jsonl").write_text(jsonl(queries))
    (source / "corpus.jsonl").write_text(jsonl(corpus))
    datamodule = claims(source, evidence=evidence, num_candidates=5, shuffle=False)
    shown = torch.cat([slots(datamodule, epoch)[1] for epoch in range(8)], dim=1)
    assert [own for own, row in zip(OWN.tolist(), shown, strict=True) if own not in row] == left_out
