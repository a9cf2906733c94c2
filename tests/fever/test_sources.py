import csv
import gzip
import hashlib
import json
import pickle
import unicodedata
import zipfile

import pandas as pd
import pytest

from freshbatch import DataError, FeverDataModule
from freshbatch.fever import read as prepare
from freshbatch.fever.readers import layout
from tests.fever.helpers import (
    claim,
    first,
    jsonl,
    module,
    numbered_pages,
    page,
    slots,
    write_folder,
)
from tests.helpers import serve

CLAIMS = [claim(1, "About P1", ["P1"]), claim(2, "About P2", ["P2"], ["P3", "P4"])]


def zip_pages(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("wiki-pages/wiki-001.jsonl", jsonl(numbered_pages()[:20]))
        archive.writestr("wiki-pages/wiki-002.jsonl", jsonl(numbered_pages()[20:]))
        archive.writestr("__MACOSX/wiki-pages/._wiki-001.jsonl", b"\0\5\26\7\xff")
        archive.writestr("license.html", "<html>")


def listed(datamodule):
    rows = first(datamodule.test_dataloader()).evidence_index
    return [datamodule.evidence_ids[row[row >= 0].numpy()].tolist() for row in rows]


def test_a_folder_gz_shards_the_zip_and_records_agree(tmp_path):
    plain = write_folder(tmp_path / "plain", numbered_pages(), train=CLAIMS)
    zipped, shards = tmp_path / "zipped", tmp_path / "shards"
    zipped.mkdir(), shards.mkdir()
    zip_pages(zipped / "wiki-pages.zip")
    (zipped / "train.jsonl").write_bytes(("\ufeff" + jsonl(CLAIMS) + "\n").encode("utf-16-le"))
    for number, part in enumerate((numbered_pages()[:7], numbered_pages()[7:])):
        (shards / f"wiki-{number}.jsonl.gz").write_bytes(gzip.compress(jsonl(part).encode()))
    expected = slots(module(CLAIMS))[1].tolist()
    mappings = [
        {"train": plain / "train.jsonl", "pages": p} for p in (shards, zipped / "wiki-pages.zip")
    ]
    for source in (plain, str(zipped), *mappings):
        assert slots(FeverDataModule(source, shuffle=False))[1].tolist() == expected


def test_the_official_file_names(tmp_path):
    dev, test, blind = [claim(3, "a", ["P1"])], [claim(4, "b", ["P1"])], [{"id": 5, "claim": "c"}]
    write_folder(
        tmp_path, numbered_pages(), train=CLAIMS, shared_task_dev=dev + test, shared_task_test=blind
    )
    datamodule = FeverDataModule(tmp_path)
    assert datamodule.claim_ids.tolist() == [1, 2, 3, 4, 5]
    assert datamodule.test_dataloader() == []
    write_folder(tmp_path, numbered_pages(), paper_dev=dev, paper_test=test)
    assert FeverDataModule(tmp_path).claim_ids.tolist() == [1, 2, 3, 4]


def test_the_name_downloads_once(tmp_path, monkeypatch):
    write_folder(tmp_path, [], train=CLAIMS, paper_dev=[claim(3, "a")], paper_test=[claim(4, "b")])
    zip_pages(tmp_path / "wiki-pages.zip")
    for key, (name, _) in layout.DOWNLOADS.items():
        digest = hashlib.sha256((tmp_path / name).read_bytes()).hexdigest()
        monkeypatch.setitem(layout.DOWNLOADS, key, (name, digest))
    with serve(tmp_path) as (address, requests):
        monkeypatch.setattr(layout, "ADDRESS", address)
        assert [FeverDataModule("fever").num_evidence for _ in range(2)] == [30, 30]
    assert len(requests) == 4


def test_titles():
    titles = ["Beyoncé", "-DNA-", "Match_Point", "Match_point", "A-COLON-_B_-LRB--LSB-c-RSB--RRB-"]
    claims = [claim(n, "x", [unicodedata.normalize("NFD", t)]) for n, t in enumerate(titles)]
    pages = [{"id": "", "text": "", "lines": ""}, *map(page, titles)]
    datamodule = module(claims, pages, num_candidates=2, strict=True)
    texts = datamodule.evidence_text(slots(datamodule)[1][:, 0])
    assert texts == ["Beyoncé", "-DNA-", "Match Point", "Match point", "A: B ([c])"]
    assert datamodule.evidence_ids.tolist() == titles
    assert "Empty page records skipped: 1." in datamodule.notes


def test_sentences_and_texts():
    lines = "0\tOne -LRB- 1 -RRB- .\tlink\tLink\n1\t\nstray row\tx\n\n3\tThree\u2028.\n3\tagain\n4"
    pages = [{"id": "A", "text": "All .", "lines": lines}, page("Bare"), page("C", "See .")]
    claims = [claim(1, "x", [("A", 3)], [("A", 1)])]
    sentences = module(claims, pages, evidence="sentence", num_candidates=2)
    assert sentences.evidence_ids.tolist() == [("A", 0), ("A", 3), ("C", 0)]
    assert sentences.evidence_text([0, 1]) == ["A: One ( 1 ) .", "A: Three\u2028."]
    assert slots(sentences)[1][0, 0] == 1
    assert "line number of their own: 2." in sentences.summary()
    assert "1 of 2, in 1 claims (the first is line 1 of 'A'" in sentences.summary()
    texts = module(claims, pages, evidence="text", num_candidates=2)
    assert texts.evidence_text([0, 1, -1]) == ["A: All .", "Bare", ""]


def test_claims_are_keyed_by_id_and_split_by_text():
    claims = [claim(n, f"text {n // 2}", [f"P{n % 30}"]) for n in range(60)]
    source = {"claims": claims, "pages": numbered_pages()}
    datamodule = FeverDataModule(source, val_size=0.2)
    parts = [
        first(loader()).claim_index
        for loader in (datamodule.val_dataloader, datamodule.test_dataloader)
    ]
    parts.append(slots(datamodule)[0])
    assert list(map(len, parts)) == [12, 6, 42]
    assert sum(len(set(datamodule.claim_text(part))) for part in parts) == 30
    assert FeverDataModule(source, split="none").val_dataloader() == []


def test_beir(tmp_path):
    documents = [{"_id": f"d{n}", "title": "", "text": f"topic{n} -LRB-"} for n in range(12)]
    (tmp_path / "corpus.jsonl").write_text(jsonl(documents))
    (tmp_path / "queries.jsonl").write_text(
        jsonl({"_id": q, "text": "topic3"} for q in ("01", "b", "c"))
    )
    (tmp_path / "qrels").mkdir()
    (tmp_path / "qrels/test.tsv").write_text(
        "query-id\tcorpus-id\tscore\n01\td3\t2\n01\td4\t0\n01\td5\t1\n"
    )
    datamodule = FeverDataModule(tmp_path, evidence="text")
    batch = first(datamodule.test_dataloader())
    assert (batch.gold_index.tolist(), batch.gold_set.tolist()) == ([[3, 5]], [[0, 1]])
    assert datamodule.claim_ids.tolist() == ["01"]
    assert datamodule.evidence_text(batch.evidence_index[0, 0]) == "topic3 -LRB-"
    assert "no qrels file names them: 2." in datamodule.summary()
    with pytest.raises(DataError, match="no training claim"):
        datamodule.train_dataloader()
    (tmp_path / "qrels/train.tsv").write_text("b 0 d7 1\n")
    assert slots(FeverDataModule(tmp_path, evidence="text"))[1][0, 0] == 7
    with pytest.raises(DataError, match="evidence='text'"):
        FeverDataModule(tmp_path).setup()


def test_candidate_lists(tmp_path):
    titles = ["Café_-LRB-film-RRB-", "100%_English", "A%41", "AC/DC"]
    pages, test = (
        numbered_pages() + list(map(page, titles)),
        [claim(3, "x", ["P1"]), claim(4, "y", ["P1"])],
    )
    names = ["Cafe\u0301_(film)", "100%_English", "A%41", "AC/DC"]
    addresses = [f"http://wikipedia.org/wiki/{name}" for name in names]
    run = tmp_path / "run.trec"
    run.write_text("".join(f"3 Q0 {titles[n]} {n} {9 - n}.5 tag\n" for n in (2, 0, 3, 1)))
    for candidates in (
        run,
        [{"id": 3, "candidates": addresses}],
        [
            {
                "id": "3",
                "titles": [
                    "https://en.wikipedia.org/wiki/Caf%C3%A9_(film)",
                    "100% English",
                    *titles,
                ],
            }
        ],
        [{"id": 3, "predicted_pages": [[title, 1] for title in titles]}],
    ):
        datamodule = module(CLAIMS, pages, test=test, candidates=candidates, strict=True)
        assert listed(datamodule) == [titles, []]
        assert "No list is for train, so it gets lexical candidates." in datamodule.notes
        assert "Claims of test with no list: 1." in datamodule.notes
    lists = [{"id": 3, "candidates": [["P2", 1], "P5"]}]
    sentences = module(CLAIMS, test=test[:1], candidates=lists, evidence="sentence")
    assert listed(sentences) == [[("P2", 1), ("P5", 0), ("P5", 1)]]


def write_beir(folder, rows, ids=()):
    documents = [{"_id": name, "title": name} for name in (*ids, *(f"d{n}" for n in range(12)))]
    (folder / "corpus.jsonl").write_text(jsonl(documents))
    (folder / "queries.jsonl").write_text(jsonl({"_id": q, "text": "d1"} for q in "ab"))
    (folder / "qrels").mkdir()
    with (folder / "qrels/test.tsv").open("w", newline="") as file:
        csv.writer(file, delimiter="\t").writerows(rows)
    return folder


def test_qrels_keep_the_quotation_marks_of_an_id(tmp_path):
    ids = ['"Heroes"', "Heroes", '"Heroes"_(album)', 'Say_"Hi"']
    write_beir(tmp_path, [("a", ids[0], 1), ("a", ids[2], 1)], ids)
    with (tmp_path / "qrels/test.tsv").open("a") as file:
        file.write(f'"b"\t{ids[3]}\t"1"\n')
    batch = first(FeverDataModule(tmp_path, strict=True).test_dataloader())
    assert batch.gold_index.tolist() == [[0, 2], [3, -1]]


@pytest.mark.parametrize("grade", ["1,0", "nan"])
def test_a_bad_first_judgement_is_not_taken_for_a_header(tmp_path, grade):
    with pytest.raises(DataError, match=r"test\.tsv, line 1: expected"):
        FeverDataModule(write_beir(tmp_path, [("a", "d1", grade), ("b", "d1", 1)])).setup()


def test_a_second_file_of_queries_is_refused(tmp_path):
    (write_beir(tmp_path, [("a", "d1", 1)]) / "queries.2.jsonl").write_text("")
    with pytest.raises(DataError, match=r"queries\.2\.jsonl.*Keep one"):
        FeverDataModule(tmp_path).setup()


@pytest.mark.parametrize("name", ["wiki-002.gz", "more.gz", "wiki_02", "x/part.jsonl"])
def test_every_shard_is_read(tmp_path, name):
    pages = write_folder(tmp_path, numbered_pages()[:20], train=CLAIMS) / "wiki-pages"
    (pages / name).parent.mkdir(exist_ok=True)
    (pages / name).write_bytes(gzip.compress(jsonl(numbered_pages()[20:]).encode()))
    (pages / "license.html").write_text("<html>")
    for source in (tmp_path, *({"train": CLAIMS, "pages": p} for p in (pages, [pages]))):
        assert FeverDataModule(source).num_evidence == 30


def test_no_file_of_claims_is_passed_over(tmp_path):
    dev, blind = [claim(3, "a", ["P1"])], [{"id": 5, "claim": "c"}]
    splits = {"train": CLAIMS, "paper_dev": dev, "shared_task_dev": dev, "shared_task_test": blind}
    datamodule = FeverDataModule(write_folder(tmp_path / "a", numbered_pages(), **splits))
    assert datamodule.claim_ids.tolist() == [1, 2, 3, 5]
    for other in ("test", "claims.2"):
        folder = write_folder(tmp_path / other, numbered_pages(), claims=CLAIMS, **{other: dev})
        with pytest.raises(DataError, match=f"{other}.jsonl.*Keep either"):
            FeverDataModule(folder).setup()
    assert (
        FeverDataModule(write_folder(tmp_path / "b", numbered_pages(), claims=dev)).num_claims == 1
    )


def test_claims_to_evaluate_need_no_train(tmp_path):
    write_folder(tmp_path, numbered_pages(), paper_test=CLAIMS)
    for source in (tmp_path, {"test": CLAIMS, "pages": numbered_pages()}):
        datamodule = FeverDataModule(source)
        assert first(datamodule.test_dataloader()).gold_index[:, 0].tolist() == [1, 2]
        with pytest.raises(DataError, match="no training claim"):
            datamodule.train_dataloader()


def test_an_empty_folder_of_candidates_is_refused(tmp_path):
    with pytest.raises(DataError, match="no files of candidates"):
        module(CLAIMS, candidates=tmp_path).setup()


def test_addresses_find_ids_with_no_escapes():
    titles = ["A_(b)", "Café:_C", "P2", "D_(e)"]
    addresses = [f"https://en.wikipedia.org/wiki/{n}" for n in ("A_(b)", "Caf%C3%A9:_C", "P2#Life")]
    lists = [{"id": 3, "candidates": [*addresses, "D_-LRB-e-RRB-"]}]
    pages, test = list(map(page, titles)), [claim(3, "x", ["P2"])]
    assert listed(module([], pages, test=test, candidates=lists, strict=True)) == [titles]


def test_an_empty_list_hides_no_other_and_a_line_is_kept():
    test = [claim(3, "x", ["P1"]), claim(4, "y", ["P1"])]
    lists = [
        {"id": 3, "predicted_evidence": [], "predicted_pages": ["P2"]},
        {"id": 4, "candidates": [{"title": "P5", "line": 1}]},
    ]
    datamodule = module(CLAIMS, test=test, candidates=lists, evidence="sentence")
    assert listed(datamodule) == [[("P2", 0), ("P2", 1)], [("P5", 1)]]
    # As a strategy that spawns processes does.
    assert listed(pickle.loads(pickle.dumps(datamodule))) == listed(datamodule)


def test_a_doubtful_trec_run_is_reported(tmp_path):
    run = tmp_path / "run"
    run.write_text("3 Q0 P1 1 0.1 t\n3 Q0 P2 2 0.5 t\n3 Q0 P2 3 0.6 t\n4 \tQ0\t P7\t1\t1\tt\n")
    test = [claim(3, "x", ["P1"]), claim(4, "y", ["P1"])]
    datamodule = module(CLAIMS, test=test, candidates=run)
    assert listed(datamodule) == [["P2", "P1"], ["P7"]]
    assert "disagree, put highest score first: 1." in datamodule.summary()
    assert "repeated in a list, kept once: 1." in datamodule.summary()


def test_what_the_corpus_lacks_is_counted_and_never_replaced():
    train = [claim(1, "a", ["Gone"]), claim(2, "b", ["Gone", "P2"])]
    lists = [{"id": 2, "candidates": ["Lost", "P5"]}, {"id": 99, "candidates": []}]
    datamodule = module(train, candidates=lists, negatives="top")
    index, evidence, _ = slots(datamodule)
    assert (datamodule.claim_ids[index.tolist()].tolist(), evidence[0, :2].tolist()) == (
        [2],
        [2, 5],
    )
    for count in (
        "corpus: 2 of 3",
        "corpus: 1 (the first is 'Lost'",
        "their gold: 1",
        "their id: 1",
    ):
        assert count in datamodule.summary()
    with pytest.raises(DataError, match=r"Gold references missing.*'Gone'"):
        module(train, strict=True).setup()
    with pytest.raises(DataError, match=r"Candidates missing.*'Lost'"):
        module(CLAIMS, candidates=lists, strict=True).setup()


@pytest.mark.parametrize(
    ("name", "line", "message"),
    [
        ("train", '{"id": 3, "claim": "cut', "broken JSON"),
        ("train", "[1]", "one JSON object"),
        ("train", '{"claim": "x"}', 'no "id"'),
        ("train", '{"id": 3, "claim": null}', '"claim" is null'),
        ("train", '{"id": 3, "claim": "\\ud800"}', "half of a character"),
        ("train", '{"id": "1", "claim": "x"}', "also at .*line 1"),
        ("train", '{"id": 3, "claim": "x", "label": "MAYBE"}', "label must be"),
        ("train", '{"id": 3, "claim": "x", "evidence": [[0, 0, "P1", 0]]}', "list of sets"),
        ("train", json.dumps(claim(3, "x", ["P1"], label="NOT ENOUGH INFO")), "cites 'P1'"),
        ("wiki-pages/wiki-001", "{", "broken JSON"),
        ("wiki-pages/wiki-001", '{"id": "P0"}', "also at .*line 1"),
        ("wiki-pages/wiki-001", '{"id": "", "text": "x"}', "empty id"),
        ("candidates", '{"id": 1, "candidates": []}', "already has a list"),
        ("candidates", '{"id": 3, "candidates": [4]}', "must be a title"),
    ],
)
def test_a_bad_line_is_named(tmp_path, name, line, message):
    lists = [{"id": n, "candidates": []} for n in (1, 2)]
    write_folder(tmp_path, numbered_pages(2), train=CLAIMS, candidates=lists)
    with (tmp_path / f"{name}.jsonl").open("a") as file:
        file.write(line)
    with pytest.raises(DataError, match=f"{name.split('/')[-1]}.jsonl, line 3: .*{message}"):
        FeverDataModule(tmp_path, num_candidates=2, strict=False, task="verify").setup()


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("nowhere", {}, "does not exist"),
        (__file__, {}, "claims need pages"),
        (7, {}, "source must be"),
        ({"train": CLAIMS}, {}, "no pages"),
        ({"pages": numbered_pages()}, {}, "no claims"),
        ({"train": pd.DataFrame(CLAIMS), "pages": numbered_pages()}, {}, "not DataFrame"),
        ({"train": CLAIMS, "pages": []}, {}, "no pages"),
        ({"train": [], "pages": numbered_pages()}, {}, "no claims"),
        ({"train": CLAIMS, "wiki": []}, {}, r"not \['wiki'\]"),
        ({"train": CLAIMS, "pages": numbered_pages(9)}, {}, "fewer than num_candidates=10"),
        ({"train": CLAIMS, "pages": numbered_pages(10)}, {"max_positives": 1}, "too few negatives"),
        (None, {"num_candidates": 1}, "at least 2"),
        (None, {"negatives": "hard"}, "one of"),
        (None, {"hard_fraction": 2}, "from 0 to 1"),
        (None, {"features": "hf"}, "go together"),
        (None, {"task": "verify", "evidence": "title"}, "evidence='sentence'"),
        (None, {"task": "verify", "layout": "pairs"}, "grouped"),
    ],
)
def test_bad_sources_and_options(source, options, message):
    with pytest.raises(DataError, match=message):
        FeverDataModule(source, **options).setup()


def test_the_cache_follows_content_and_settings(tmp_path, monkeypatch):
    monkeypatch.setattr("freshbatch.io.cache._SMALLEST_BYTES", 0)

    def seen(folder, **options):
        datamodule = FeverDataModule(folder, **options)
        return slots(datamodule)[1].tolist(), datamodule.summary().splitlines()[1:]

    folder = write_folder(tmp_path / "a", numbered_pages()[:4] + numbered_pages()[5:], train=CLAIMS)
    before = seen(folder)
    with monkeypatch.context() as patch:
        for step in ("read_corpus", "read_claims", "split_words", "lexical_top"):
            patch.setattr(prepare, step, lambda *_: pytest.fail("done again"))
        folder = folder.rename(tmp_path / "b")
        assert seen(folder) == before
        with pytest.raises(DataError, match="missing"):
            seen(folder, strict=True)
    for options in (
        {"evidence": "text"},
        {"max_vocab": 5},
        {"lexical": "bm25"},
        {"features": "hashed"},
    ):
        assert seen(folder, **options) == seen(folder, cache=False, **options) != before
    write_folder(folder, numbered_pages())
    assert seen(folder) == seen(folder, cache=False) != before


def test_every_real_reference_resolves(real_data):
    for unit in ("title", "sentence"):
        options = {"negatives": "uniform", "eval_candidates": None, "strict": True}
        datamodule = FeverDataModule(real_data / "fever", evidence=unit, **options)
        assert "12,854 evidence references, all resolved" in datamodule.summary()
        assert "13,893 pages" in datamodule.summary()
