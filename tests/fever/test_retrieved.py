"""Candidate lists from a first-stage retriever: with no corpus, by text, and cut to sentences."""

import numpy as np
import pytest
import scipy.sparse
import torch

from freshbatch import DataError, FeverBatch, FeverDataModule
from tests.fever.helpers import claim, first, jsonl, module, page, slots

WIKI = "https://en.wikipedia.org/wiki/"
TRAIN = [
    claim(1, "Oslo is a play.", ["Oslo_-LRB-play-RRB-"]),
    claim(2, "Zürich is large.", ["Zu\u0308rich"]),
    claim(3, "Bergen is wet.", ["Bergen"]),
]
VAL = [claim(4, "Rome is old.", ["Rome"]), claim(5, "Paris is far.", ["Paris"])]
RETRIEVED = [
    {"claim": "Oslo is a play.", "evidence": [WIKI + "Oslo", WIKI + "Oslo_(play)"]},
    {"claim": "Zu\u0308rich is large. ", "evidence": [WIKI + "Z%C3%BCrich", WIKI + "Bern"]},
    {"claim": "Bergen\u00a0is  wet.", "evidence": [WIKI + "Rain"]},
    {"claim": "Rome is old.", "evidence": [WIKI + "Oslo", WIKI + "Rome", WIKI + "Bern"]},
    {"claim": "Paris is far.", "evidence": [WIKI + "Rain"]},
]
TITLES = ["Bergen", "Bern", "Oslo", "Oslo (play)", "Paris", "Rain", "Rome", "Zürich"]


def retrieved(lists=RETRIEVED, **options):
    options = {"num_candidates": 2, "negatives": "top", "shuffle": False, "cache": False} | options
    return FeverDataModule({"train": TRAIN, "val": VAL, "candidates": lists}, **options)


def lists_of(datamodule, loader):
    rows = first(loader).evidence_index
    return [datamodule.evidence_text(row[row >= 0]) for row in rows]


def test_the_corpus_has_each_title_of_gold_and_candidates_once():
    datamodule = retrieved()
    assert datamodule.evidence_text(torch.arange(datamodule.num_evidence)) == TITLES


@pytest.mark.parametrize("lists", [RETRIEVED, RETRIEVED[::-1]])
def test_lists_find_their_claims_by_text_and_gold_is_no_negative(lists):
    datamodule = retrieved(lists)
    assert datamodule.evidence_text(slots(datamodule)[1]) == [
        ["Oslo (play)", "Oslo"],
        ["Zürich", "Bern"],
        ["Bergen", "Rain"],
    ]


def test_one_file_of_claims_is_split_and_takes_its_candidates_as_an_option(tmp_path):
    for name, records in {"train": TRAIN + VAL, "found": RETRIEVED}.items():
        (tmp_path / f"{name}.jsonl").write_text(jsonl(records), encoding="utf-8")
    datamodule = FeverDataModule(
        tmp_path / "train.jsonl",
        candidates=tmp_path / "found.jsonl",
        num_candidates=2,
        val_size=0.2,
    )
    assert datamodule.num_evidence == len(TITLES)
    assert len(first(datamodule.val_dataloader()).claim_index) == 1


def test_a_list_for_an_id_wins_and_two_lists_for_a_text_are_joined():
    more = [{"id": 4, "candidates": ["Bergen"]}, {"claim": "Paris is far.", "evidence": ["Paris"]}]
    datamodule = retrieved([*more[:1], *RETRIEVED, *more[1:]])
    assert lists_of(datamodule, datamodule.val_dataloader()) == [["Bergen"], ["Rain", "Paris"]]
    assert "Different lists for one claim's text, joined: 1." in datamodule.notes


def test_lists_of_unknown_claims_are_counted_and_all_unknown_is_an_error():
    stray = {"claim": "Nobody said this.", "evidence": ["Oslo"]}
    datamodule = retrieved([*RETRIEVED, stray])
    datamodule.setup()
    assert "Candidate lists left out because no claim has their text: 1." in datamodule.notes
    with pytest.raises(DataError, match="has the text of a claim"):
        retrieved([stray]).setup()


def test_sentences_need_pages():
    with pytest.raises(DataError, match="no pages"):
        retrieved(task="verify").setup()


def test_own_features_are_found_by_claim_text_and_by_title():
    def marked(column):
        return scipy.sparse.csr_matrix(np.eye(20)[[column]])

    texts = [own["claim"] for own in TRAIN + VAL]
    features = {
        "claims": {text: marked(10 + at) for at, text in enumerate(texts)},
        "evidence": {title: marked(at) for at, title in enumerate(TITLES)},
    }
    batch = first(retrieved(features=features).train_dataloader())
    assert batch.claim.ids.flatten().tolist() == [10, 11, 12]
    assert batch.evidence.ids[..., 0, 0].tolist() == [[3, 2], [7, 1], [0, 5]]


@pytest.mark.parametrize("one_hot", [False, True])
def test_validation_pairs_hold_each_candidate_with_its_label_and_texts(one_hot):
    options = {"layout": "pairs", "eval_layout": "pairs", "with_text": True, "one_hot": one_hot}
    batch = first(retrieved(**options).val_dataloader())
    assert isinstance(batch, FeverBatch)
    assert batch.claim.text == ["Rome is old."] * 3 + ["Paris is far."]
    assert batch.evidence.text == ["Oslo", "Rome", "Bern", "Rain"]
    assert (batch.label[:, 1] if one_hot else batch.label).tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("layout", ["grouped", "pairs"])
def test_texts_are_those_of_the_indices_and_change_nothing_else(layout):
    datamodule = retrieved(with_text=True, layout=layout, shuffle=True)
    batch = first(datamodule.train_dataloader())
    assert batch.claim.text == datamodule.claim_text(batch.claim_index)
    assert batch.evidence.text == datamodule.evidence_text(batch.evidence_index)
    plain = first(retrieved(layout=layout, shuffle=True).train_dataloader())
    assert torch.equal(batch.evidence.ids, plain.evidence.ids)


@pytest.mark.parametrize(("split", "claims"), [("train", "123"), ("val", "45"), ("all", "12345")])
def test_any_split_can_be_predicted(split, claims):
    datamodule = retrieved(predict_split=split)
    rows = first(datamodule.predict_dataloader()).claim_index
    assert "".join(str(datamodule.claim_ids[row]) for row in rows.tolist()) == claims


def sentence_lists(listed, **options):
    pages = [
        page("Long", *(f"Filler number {n} ." for n in range(30))),
        page("Short", "Nothing here .", "Otters juggle pebbles ."),
    ]
    claims = [claim(n, "Otters juggle pebbles.", [("Short", 1)]) for n in (1, 2)]
    lists = [{"id": n, "candidates": listed} for n in (1, 2)]
    datamodule = module(
        claims[:1], pages, test=claims[1:], candidates=lists, task="verify", **options
    )
    row = first(datamodule.test_dataloader()).evidence_index[0]
    return [tuple(datamodule.evidence_ids[at]) for at in row[row >= 0].tolist()]


def test_gold_on_the_second_page_survives_the_cut():
    found = sentence_lists(["Long", "Short"])
    assert (len(found), found[0]) == (20, ("Short", 1))


def test_a_list_that_is_not_cut_keeps_the_order_of_its_pages():
    found = sentence_lists(["Long", "Short"], eval_candidates=32)
    assert found == [*(("Long", line) for line in range(30)), ("Short", 0), ("Short", 1)]


def test_sentences_that_a_list_names_keep_their_place():
    assert sentence_lists([["Long", 7], ["Long", 2], "Short", "Long"])[:3] == [
        ("Long", 7),
        ("Long", 2),
        ("Short", 1),
    ]
