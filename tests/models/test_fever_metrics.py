import json
import math
import unicodedata

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from freshbatch import DataError, FeverPrediction
from freshbatch.models import EvidenceMetrics, fever_score
from freshbatch.ops.top_matches import top_matches
from tests.fever.helpers import claim, first, module, numbered_pages, page

NEI = "NOT ENOUGH INFO"


@given(
    st.lists(st.integers(0, 24), unique=True, max_size=25),
    st.lists(
        st.sets(st.integers(-3, 24).filter(lambda n: n != -1), min_size=1, max_size=3),
        min_size=1,
        max_size=3,
    ),
    st.lists(st.integers(0, 5), min_size=26, max_size=26),
)
def test_evidence_metrics_match_their_definitions(listed, sets, scores):
    gold = set().union(*sets)
    ranked = sorted(listed, key=lambda n: (-scores[listed.index(n)], n in gold))
    ranks = [rank for rank, n in enumerate(ranked, 1) if n in gold]
    ideal = sum(1 / math.log2(rank + 2) for rank in range(min(10, len(gold))))
    expected = {
        "mrr": 1 / ranks[0] if ranks else 0,
        "ndcg@10": sum(1 / math.log2(rank + 1) for rank in ranks if rank <= 10) / ideal,
    }
    for k in (1, 2, 5, 10, 20):
        expected[f"recall@{k}"] = len(gold & set(ranked[:k])) / len(gold)
        expected[f"set_recall@{k}"] = float(any(members <= set(ranked[:k]) for members in sets))
    members = [(n, number) for number, group in enumerate(sets) for n in group] + [(-1, -1)]
    metrics = EvidenceMetrics()
    metrics.update(torch.ones(1, 1), *[torch.zeros(1, 1, dtype=torch.int64)] * 3)
    metrics.reset()
    index = torch.tensor([[*listed, -1]])
    metrics.update(
        torch.tensor([scores[: len(listed) + 1]]), index, *torch.tensor(members).T[:, None]
    )
    assert {k: float(v) for k, v in metrics.compute().items()} == pytest.approx(expected, abs=1e-6)


def test_top_matches_over_blocks():
    corpus = torch.randn(50, 4, generator=torch.Generator().manual_seed(0))
    _, found = top_matches(corpus[:6], corpus.split(7), 52)
    assert torch.equal(found[:, :50], (corpus[:6] @ corpus.T).argsort(descending=True))
    assert (found[:, 50:] == -1).all()


def predicted(number, label, *titles):
    return {"id": number, "predicted_label": label, "predicted_evidence": [[t, 0] for t in titles]}


@pytest.mark.parametrize(
    ("label", "titles", "expected"),
    [
        ("SUPPORTS", "ABX", [1, 1, 2 / 3, 1, 0.8]),
        ("supports", "AX", [0, 1, 0.5, 0, 0]),
        ("REFUTES", "C", [0, 0, 1, 1, 1]),
        ("SUPPORTS", "", [0, 1, 1, 0, 0]),
        ("SUPPORTS", "VWXYZC", [0, 1, 0, 0, 0]),
    ],
)
def test_the_official_score(label, titles, expected):
    gold = [claim(1, "x", ["A", "B"], ["C"])]
    assert list(fever_score([predicted(1, label, *titles)], gold).values()) == pytest.approx(
        expected
    )


def test_predictions_are_matched_by_id():
    gold = [claim(1, "x", ["A"]), claim(2, "y")]
    made = [predicted(2, NEI, "Z"), predicted(1, "SUPPORTS", "A")]
    assert set(fever_score(made, gold).values()) == {1.0}
    for wrong, message in ((made[:1], "1 predictions for 2"), (made[:1] * 2, "for claim 1")):
        with pytest.raises(DataError, match=message):
            fever_score(wrong, gold)


def test_the_official_scorers_own_test(real_data):
    files = (real_data / "fever_scorer" / f"{name}.jsonl.gz" for name in ("predictions", "actual"))
    figures = [0.325733, 0.520852, 0.104380, 0.442244, 0.168897]
    assert list(fever_score(*files).values()) == pytest.approx(figures, abs=5e-7)


@pytest.mark.parametrize("form", ["NFD", "NFC"])
def test_written_predictions_spell_titles_as_the_claims_do(tmp_path, form):
    title, path = unicodedata.normalize(form, "Café"), tmp_path / "new" / "predictions.jsonl"
    test = [claim(7, "Café", [title]), claim("b", "nothing")]
    pages = [page("Café", "It is ."), *numbered_pages()]
    datamodule = module([claim(0, "x", ["P1"])], pages, test=test, task="verify")
    batch = first(datamodule.predict_dataloader())
    prediction = FeverPrediction(batch.claim_index, torch.tensor([[0], [-1]]), batch.verdict)
    datamodule.write_predictions([prediction], path)
    assert list(map(json.loads, path.read_text().splitlines())) == [
        predicted(7, "SUPPORTS", title),
        predicted("b", NEI),
    ]
    assert set(fever_score(path, test).values()) == {1.0}
    with pytest.raises(DataError, match="no prediction for claim 'b'"):
        datamodule.write_predictions([FeverPrediction(*(t[:1] for t in prediction))], path)
    with pytest.raises(DataError, match="Cannot write"):
        datamodule.write_predictions([prediction], tmp_path)
