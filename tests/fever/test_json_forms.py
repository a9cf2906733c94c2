"""Records as one JSON array or pretty-printed, and HoVer's fields."""

import gzip
import json
from pathlib import Path

import pytest

from freshbatch import DataError, FeverDataModule
from tests.fever.helpers import claim, first, jsonl, module, numbered_pages, page, slots

CASES = Path(__file__).parent / "cases"
FORMS = {
    "array": lambda records: json.dumps(records).encode(),
    "pretty": lambda records: json.dumps(records, indent=2).encode(),
    "windows": lambda records: json.dumps(records, indent=1).replace("\n", "\r\n").encode("utf-16"),
    "gzip": lambda records: gzip.compress(b"\xef\xbb\xbf\n" + json.dumps(records).encode()),
    "objects": lambda records: "\n".join(json.dumps(one, indent=2) for one in records).encode(),
    "arrays": lambda records: f"{json.dumps(records[:1])}\n{json.dumps(records[1:])}".encode(),
}
FEVER = {
    "train": [claim(1, "About P1", ["P1"]), claim(2, "About P2", ["P2"], ["P3", "P4"])],
    "pages": numbered_pages(),
    "candidates": [{"id": 1, "candidates": ["P9"]}, {"id": 2, "candidates": ["P8", "P7"]}],
}
BEIR = {
    "corpus": [{"_id": f"d{n}", "title": f"topic{n}"} for n in range(12)],
    "queries": [{"_id": "a", "text": "topic3"}, {"_id": "b", "text": "topic5"}],
}


def gold_sets(datamodule):
    batch, found = first(datamodule.predict_dataloader()), {}
    for row, units, sets in zip(batch.claim_index, batch.gold_index, batch.gold_set, strict=True):
        found[datamodule.claim_ids[row]] = [
            datamodule.evidence_ids[units[sets == number].numpy()].tolist()
            for number in range(sets.max() + 1)
        ]
    return found


def test_claims_as_one_array():
    datamodule = FeverDataModule(CASES / "claims-array", num_candidates=3)
    expected = {1: [["Marrow_Fen"]], 2: [["Tolby_Light"]], 3: [["Quill_Ferry"]]}
    assert gold_sets(datamodule) == expected


@pytest.mark.parametrize("files", [FEVER, BEIR], ids=["fever", "beir"])
@pytest.mark.parametrize("form", FORMS)
def test_every_file_may_have_any_form(tmp_path, files, form):
    def read(folder, write):
        (folder / "qrels").mkdir(parents=True)
        (folder / "qrels/train.tsv").write_text("a\td3\t1\nb\td4\t1\n")
        for name, records in files.items():
            (folder / f"{name}.json").write_bytes(write(records))
        datamodule = FeverDataModule(folder, negatives="top")
        return gold_sets(datamodule), slots(datamodule)[1].tolist(), datamodule.state_dict()

    lines = read(tmp_path / "lines", lambda records: jsonl(records).encode())
    assert read(tmp_path / "other", FORMS[form]) == lines


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[\n{"id": 1, "claim": "a"},\n{"id": 2, "claim": "b"}', "line 3, column 24: broken JSON"),
        ('[{"id": 1, "claim": "a"}] and more', "line 1, column 27: broken JSON"),
        ('[{"id": 1, "claim": "a"}, 7]', "record 2: each record must be one JSON object, not 7"),
        ('[{"id": 1, "claim": "a"}, {"id": 1, "claim": "b"}]', "record 2: .*also at .*record 1"),
        ('[{"uid": "a", "claim": "a", "supporting_facts": ["P1"]}]', r"record 1: .*\[page, line\]"),
        ("[" * 100_000, "broken JSON"),
    ],
    ids=range(6),
)
def test_a_bad_array_is_named(tmp_path, text, message):
    (tmp_path / "train.json").write_text(text)
    with pytest.raises(DataError, match=rf"train\.json\W+{message}"):
        module(tmp_path / "train.json").setup()


def test_hover():
    datamodule = FeverDataModule(CASES / "hover", num_candidates=3)
    expected = {"c1": [["Marrow_Fen", "Tolby_Light"]], "c2": [["Quill_Ferry", "Osk_Mill"]]}
    assert gold_sets(datamodule) == expected
    assert first(datamodule.predict_dataloader()).verdict.tolist() == [0, 1]
    assert "read as REFUTES: 1." in datamodule.summary()


def test_hovers_plain_titles_find_escaped_ids():
    pages = [*numbered_pages(), page("Oslo_-LRB-play-RRB-", "A", "B"), page("Plain title", "C")]
    facts = [["Oslo (play)", 1], {"key": "Plain title", "value": 0}]
    claims = [{"uid": "a", "claim": "x", "supporting_facts": facts}, {"uid": "b", "claim": "blind"}]
    datamodule = module(claims, pages, evidence="sentence", strict=True)
    expected = {"a": [[("Oslo_-LRB-play-RRB-", 1), ("Plain title", 0)]], "b": []}
    assert gold_sets(datamodule) == expected
