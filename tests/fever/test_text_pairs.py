"""Tables of (query, positive) and (query, positive, negative) texts."""

import json

import pandas as pd
import pyarrow as pa
import pytest

from freshbatch import DataError, FeverDataModule, models
from tests.helpers import quiet_trainer

OSLO, ROME, CAFE = "Oslo is in Norway.", 'Rome, the "eternal" city', "A café in Paris"
ROWS = [
    ("Where is Oslo?", OSLO, ROME),
    ("Capital of Norway", OSLO, CAFE),
    ("Where is Rome?", ROME, None),
    ("Where is Rome?", "Rome is in Italy.", OSLO),
]
FRAME = pd.DataFrame(ROWS, columns=["anchor", "positive", "negative"])
RECORDS = [dict(zip(FRAME.columns, row, strict=True)) for row in ROWS]
FILES = {
    "a.csv": FRAME.to_csv(index=False),
    "indexed.csv": FRAME.to_csv(),
    "other.csv": "My pairs\n\n" + FRAME.iloc[::-1, ::-1].rename(columns=str.upper).to_csv(sep=";"),
    "bare.tsv": "\n".join("\t".join(cell or "" for cell in row) for row in ROWS),
    "named.tsv": FRAME.set_axis(["left", "right", "wrong"], axis=1).to_csv(sep="\t"),
    "ids.csv": FRAME.assign(id=range(4)).to_csv(index=False).replace("é", "e\u0301"),
    "a.jsonl": "\n".join(map(json.dumps, RECORDS)),
    "a.json": json.dumps(RECORDS, indent=1),
}


def module(source, **options):
    usual = {"layout": "shared", "negatives": "in_batch", "split": "none", "shuffle": False}
    return FeverDataModule(source, **usual | options)


def content(datamodule):
    (batch,) = datamodule.train_dataloader()
    texts = datamodule.claim_text(batch.claim_index), datamodule.evidence_text(batch.pos)
    return *texts, datamodule.evidence_ids.tolist(), datamodule._hard[:, 0].tolist()


def test_equal_texts_are_one_document_and_the_mask_covers_them():
    datamodule = module(FRAME)
    (batch,) = datamodule.train_dataloader()
    assert (datamodule.num_claims, datamodule.num_evidence) == (3, 4)
    queries = ["Capital of Norway", "Where is Oslo?", "Where is Rome?"]
    assert datamodule.claim_text(batch.claim_index) == queries
    pool = [OSLO, OSLO, "Rome is in Italy.", CAFE, ROME, OSLO]  # positives, then given negatives
    assert datamodule.evidence_text(batch.neg) == pool
    assert batch.neg_mask.int().tolist() == [[0, 0, 1, 1, 1, 0]] * 2 + [[1, 1, 0, 1, 0, 1]]


@pytest.mark.parametrize("name", FILES)
def test_every_file_gives_the_same_data(name, tmp_path):
    (tmp_path / name).write_text(FILES[name], encoding="utf-8")
    assert content(module(tmp_path / name)) == content(module(FRAME))


def test_every_table_in_memory_gives_the_same_data():
    lists = [{"query": q, "pos": [p], "neg": [n] if n else []} for q, p, n in ROWS]
    columns = {name: [row[name] for row in RECORDS] for name in FRAME}
    for source in (ROWS, RECORDS, lists, columns, pa.table(columns), {"train": FRAME}):
        assert content(module(source)) == content(module(FRAME))


def test_a_query_that_is_also_a_document_is_never_its_own_negative():
    datamodule = module([("How old are you?", "Your age?"), ("Your age?", "Years lived?")])
    (batch,) = datamodule.train_dataloader()
    assert batch.neg_mask.tolist() == [[False, True], [False, False]]


def numbered(numbers):
    return pd.DataFrame([(f"find w{n}x", f"w{n}x is here") for n in numbers], columns=["q", "a"])


def test_pairs_are_split_by_query_or_come_split(tmp_path):
    assert (
        "(32 train, 4 val, 4 test)" in module(numbered([*range(40)] * 2), split="random").summary()
    )
    numbered(range(30)).to_csv(tmp_path / "train.csv", index=False)
    numbered(range(29, 35)).to_csv(tmp_path / "test.csv", index=False)
    summary = module(tmp_path, split="random").summary()
    assert "(30 train, 0 val, 6 test)" in summary
    assert "Held-out queries that training has too: 1" in summary


@pytest.mark.parametrize("layout", ["shared", "grouped"])
def test_a_retriever_trains_on_pairs_and_answers_in_their_texts(layout, tmp_path):
    source = numbered(range(3000))  # large enough for the cache
    source.to_csv(path := tmp_path / "pairs.csv", index=False)
    FeverDataModule(path, layout=layout).setup()
    datamodule = FeverDataModule(path, layout=layout, eval_candidates=None)
    model, trainer = models.SharedTower(datamodule.vocab_size), quiet_trainer(max_steps=2)
    trainer.fit(model, datamodule=datamodule)
    assert trainer.test(model, datamodule, verbose=False)[0]["test/recall@1"] > 0.9
    datamodule.write_predictions(trainer.predict(model, datamodule), tmp_path / "top.jsonl")
    first = json.loads((tmp_path / "top.jsonl").read_text().splitlines()[0])
    assert first["id"].split()[1] == first["predicted_pages"][0].split()[0]
    assert model.search("w77x", 1, source)["evidence_id"].to_pylist() == ["w77x is here"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("sentence1,sentence2,label\na b,c d,0\n", "may not be positives"),
        ("a b\tc d\t0\ne f\tg h\t1\n", "should have only texts"),
        ("w\tx\ty\tz\na b\tc d\te f\tg h\n", "should have only texts"),
        ("cat,dog\nhot,cold\n", "may be a header or data"),
        ("query,positive\na b,c d\ne f,\n", "line 3: a row needs one query and a positive"),
        ("positive,negative\na b,c d\n", "lacks a column of queries"),
        ("query,positive\n", "no pairs of texts"),
        ('{"id": 1, "claim": "a", "evidence": []}', "claims need pages"),
        ('{"query": "a", "positive": {"text": "b"}}', "must hold texts"),
    ],
)
def test_a_table_that_is_no_pairs_is_refused(text, message, tmp_path):
    (tmp_path / "a.txt").write_text(text)
    with pytest.raises(DataError, match=message):
        module(tmp_path / "a.txt").setup()


def test_pairs_have_no_verdicts():
    with pytest.raises(DataError, match="neither sentences nor verdicts"):
        FeverDataModule(FRAME, task="verify").setup()


@pytest.mark.parametrize("name", ["gold_label", "isRelevant", "Similarity Score", "is_duplicate"])
def test_a_column_that_judges_the_pairs_is_refused_under_any_such_name(name):
    with pytest.raises(DataError, match="may not be positives"):
        module(FRAME.assign(**{name: [1, 0, 1, 0]})).setup()


def test_a_split_column_is_kept(tmp_path):
    marked = FRAME.assign(Split=["train", "Test", "train", "train"])
    marked.to_csv(tmp_path / "a.csv", index=False)
    for source in (marked, tmp_path / "a.csv"):
        assert content(module(source))[0] == ["Where is Oslo?", "Where is Rome?"]
    with pytest.raises(DataError, match="'later' is not train"):
        module(FRAME.assign(split="later")).setup()
    FRAME.to_csv(tmp_path / "b.csv", index=False)
    with pytest.raises(DataError, match="Only some files"):
        module([tmp_path / "a.csv", tmp_path / "b.csv"]).setup()


def test_held_out_pairs_that_training_has_the_other_way_round_are_counted():
    source = {"train": [("a b", "c d"), ("e f", "g h")], "test": [("c d", "a b"), ("i j", "e f")]}
    (datamodule := module(source)).setup()
    assert "the other way round: 1." in str(datamodule)
