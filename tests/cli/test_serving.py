"""The command with a checkpoint and a new source: predicting, queries, init_from and refit."""

import json
import shutil
from pathlib import Path

import pyarrow.compute
import pyarrow.csv
import pyarrow.parquet
import pytest
import torch

import freshbatch as fb
from freshbatch import models
from tests.cli.helpers import read_csv
from tests.contract.cases import claims
from tests.helpers import run_cli
from tests.serving.helpers import as_format_1, clicks, lists, next_week, table
from tests.serving.test_links import facts
from tests.serving.test_vocabulary import tu_folder, with_other_training_claims

BEST = "first/checkpoints/best.ckpt"
NEW = "datamodule.source=new.csv"


@pytest.fixture(autouse=True)
def sources(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pyarrow.csv.write_csv(table(clicks()), "old.csv")
    pyarrow.csv.write_csv(table(next_week(clicks())), "new.csv")


def run(*overrides, folder="later"):
    return run_cli(Path(folder), *overrides, "plots=false")


def first(*overrides):
    usual = "datamodule.source=old.csv", "trainer.max_epochs=2", "baseline=null"
    return run(*usual, *overrides, folder="first")


def answers(*overrides, checkpoint=BEST):
    run(f"ckpt_path={checkpoint}", "fit=false", "predictions=top.parquet", *overrides)
    return pyarrow.parquet.read_table("top.parquet")


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("model", ["model=mf", "model=lightgcn", "datamodule=user_batch"])
def test_a_checkpoint_gives_the_same_lists_on_a_new_source(model, version):
    first(model, "predictions=old.parquet")
    checkpoint = BEST if version == 2 else as_format_1(Path(BEST))
    if version == 2:
        Path("old.csv").unlink()
    found = lists(answers(NEW, checkpoint=checkpoint))
    assert len(found.pop("a")) == 10
    assert found == lists(pyarrow.parquet.read_table("old.parquet"))
    assert "trained on other data, so it is not tested" in Path("later/train.log").read_text()


def test_format_1_needs_its_own_source_for_its_ids():
    first()
    shutil.copy("new.csv", "old.csv")
    with pytest.raises(SystemExit, match=r"format 1, which holds no ids.*old\.csv"):
        answers(checkpoint=as_format_1(Path(BEST)))
    assert "a" in lists(answers())


def test_queries_and_export_give_what_the_methods_give():
    first("export=trained")
    model = models.MatrixFactorization.load_from_checkpoint(BEST)
    Path("stock.csv").write_text("price;SKU\n1,5;i1\n2;i2\n3;i3\n4;gone\n")
    Path("one.csv").write_text("user,item\nvisitor,i1\n")  # nothing could be trained on this
    query = "query.users=[visitor,u1]", "query.items=stock.csv", "query.exclude=i2", "query.k=5"
    for source in ("old.csv", "one.csv"):
        expected = model.recommend(["visitor", "u1"], 5, source, ["i1", "i3"])
        assert answers(f"datamodule.source={source}", *query) == expected
        assert answers(f"datamodule.source={source}", "query.similar_to=i1") == model.similar_items(
            "i1"
        )
    run(f"ckpt_path={BEST}", "fit=false", "test=false", NEW, "export=served")
    for file in model.export("own"):
        assert {Path(folder, file.name).read_bytes() for folder in ("trained", "served")} == {
            file.read_bytes()
        }


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ([NEW], "pass init_from= to train"),
        (["query.users=u1"], "Pass predictions="),
        (
            ["query.heads=u1", "predictions=a.csv"],
            "cannot answer query.heads. It takes query.users",
        ),
        (["query.items=missing.csv", "predictions=a.csv"], "missing.csv"),
        ([NEW, "predictions=new.csv"], "is the source"),
        (["query.users=new.csv", "predictions=new.csv"], "is the source"),
        (["datamodule.source=missing.csv", "predictions=a.csv"], "missing.csv"),
        ([f"init_from={BEST}"], "Pass one"),
    ],
)
def test_mistakes_end_in_one_line(overrides, message):
    first("model=ease")
    with pytest.raises(SystemExit, match=message):
        run(f"ckpt_path={BEST}", "fit=false", *overrides)


@pytest.mark.parametrize("version", [1, 2])
def test_init_from_takes_the_config_and_its_run_resumes_without_the_first(version):
    first("model=lightgcn", "model.dim=6")
    checkpoint = BEST if version == 2 else as_format_1(Path(BEST))
    old = models.LightGCN.load_from_checkpoint(BEST)
    run(f"init_from={checkpoint}", NEW, "model.lr=0", "trainer.max_epochs=1", folder="second")
    shutil.rmtree("first")
    run("ckpt_path=second/checkpoints/last.ckpt", "trainer.max_epochs=2")
    new = models.LightGCN.load_from_checkpoint("later/checkpoints/last.ckpt")
    assert new.user_ids.tolist() == [*old.user_ids, "a"]
    assert torch.equal(new.nodes.weight[[*range(60), *range(61, 101)]], old.nodes.weight)
    assert torch.load("later/checkpoints/last.ckpt", weights_only=True)["epoch"] == 1


@pytest.mark.parametrize("model", ["mf", "ease"])
def test_refit_trains_on_all_the_data_for_the_best_number_of_epochs(model):
    options = f"model={model}", "datamodule.batch_size=64", "trainer.max_epochs=6", "patience=1"
    metrics = first(
        *options, "datamodule.eval_negatives=5", "refit=true", "predictions=refit.parquet"
    )
    assert "test/ndcg@10" in metrics
    assert json.loads(Path("first/metrics.json").read_text()) == metrics
    epochs = torch.load(BEST, weights_only=True)["epoch"] + 1
    assert epochs < 6
    whole = "datamodule.source=old.csv", "datamodule.split=none", f"trainer.max_epochs={epochs}"
    run(*options[:2], *whole, "predictions=whole.parquet")
    expected = pyarrow.parquet.read_table("whole.parquet")
    assert pyarrow.parquet.read_table("refit.parquet") == expected
    assert answers(checkpoint="first/refit/checkpoints/last.ckpt") == expected
    assert answers("refit=true") == expected


def test_the_strong_baselines_stand_in_the_table_when_they_are_quick(monkeypatch):
    def columns(*overrides):
        metrics = run("datamodule.source=old.csv", "trainer.max_epochs=1", *overrides)
        return metrics, {key.partition("/")[0] for key in metrics} - {"val", "test", "popularity"}

    beside, names = columns("strong_baselines=auto")
    assert names == {"ease", "als"}
    for name in names:
        alone, others = columns("strong_baselines=auto", f"model={name}")
        assert alone["test/ndcg@10"] == beside[f"{name}/test/ndcg@10"]
        assert others == names - {name}
    assert columns("strong_baselines=auto", "baseline=null")[1] == set()
    monkeypatch.setattr("freshbatch.cli.baselines._QUICK_ITEMS", 39)
    assert columns("strong_baselines=auto")[1] == {"als"}
    assert columns("strong_baselines=true")[1] == names


def test_links_are_predicted_and_updated():
    def tails(result):
        return sorted(map(str, result.drop_columns("score").to_pylist()))

    for name, rows in (("old.csv", facts()), ("new.csv", [("a", "q", "e1"), *facts()[:3]])):
        pyarrow.csv.write_csv(table(rows, ("head", "relation", "tail")), name)
    first("datamodule=link", "model.dim=4", "refit=true")
    model = models.ComplEx.load_from_checkpoint(BEST)
    heads, relations = zip(*{row[:2] for row in facts()[:3]}, strict=True)
    expected = model.predict_tails(heads, relations, data="new.csv")
    assert tails(answers(NEW)) == tails(expected)
    assert answers("query.heads=e1", "query.relations=r1") == model.predict_tails(
        "e1", "r1", data="old.csv"
    )
    run(f"init_from={BEST}", NEW, "datamodule.split=none")
    assert models.ComplEx.load_from_checkpoint("later/checkpoints/last.ckpt").entity_ids[-1] == "a"


def test_a_retriever_keeps_its_vocabulary_on_new_claims():
    for folder, source in (("old", claims(0)), ("new", with_other_training_claims())):
        Path(folder).mkdir()
        for name, records in source.items():
            Path(folder, f"{name}.jsonl").write_text("\n".join(map(json.dumps, records)))
    options = "datamodule=fever", "datamodule.source=old", "model.dim=16", "datamodule.pool_size=5"
    metrics = first(*options, "predictions=old.jsonl")
    again = f"ckpt_path={BEST}", "fit=false", "datamodule.source=new"
    assert run(*again, "predictions=new.jsonl") == metrics
    assert Path("new.jsonl").read_text() == Path("old.jsonl").read_text()
    Path("claims.txt").write_text('About P3, or "P4"?\r\n\r\nP7\r\n')
    model = models.SharedTower.load_from_checkpoint(BEST)
    expected = model.search(['About P3, or "P4"?', "P7"], data=fb.FeverDataModule("old"))
    for source in ("old", "new", "{pages:old/pages.jsonl}"):
        assert answers(f"datamodule.source={source}", "query.texts=claims.txt") == expected
    with pytest.raises(SystemExit, match="keeps its source's split"):
        first(*options, "refit=true")


def test_graphs_are_predicted_in_the_checkpoints_labels():
    tu_folder(Path("old"), [5, 7, 9, 9] * 6)
    tu_folder(Path("new"), [1, 1])
    first("datamodule=graph", "datamodule.source=old", "predictions=old-labels.csv")
    Path("new/T_graph_labels.txt").write_text("7\n7\n")
    again = f"ckpt_path={BEST}", "fit=false", "datamodule.source=new", "datamodule.split=none"
    run(*again, "predictions=labels.csv")
    (label,) = {row["prediction"] for row in read_csv(Path("old-labels.csv"))}
    assert [row["prediction"] for row in read_csv(Path("labels.csv"))] == [label] * 2


def test_a_run_that_starts_from_a_refit_has_the_users_own_split_and_epochs():
    first("refit=true", "trainer.max_epochs=3", "patience=0", "min_delta=1")
    metrics = run("init_from=first/refit/checkpoints/last.ckpt", NEW, "predictions=top.parquet")
    assert {"val/ndcg@10", "test/ndcg@10"} <= set(metrics)
    config = torch.load("later/checkpoints/last.ckpt")["freshbatch_run"]["values"]
    assert (config["trainer"]["max_epochs"], config["datamodule"]["split"]) == (3, "random")


def test_only_the_new_sources_users_get_lists():
    first()
    some = pyarrow.csv.read_csv("old.csv")
    some = some.filter(pyarrow.compute.not_equal(some[0], some[0][0]))
    pyarrow.csv.write_csv(some, "new.csv")
    for query in ("query.k=null", "query.k=2"):
        run(f"init_from={BEST}", NEW, "predictions=top.parquet", query)
        listed = pyarrow.parquet.read_table("top.parquet")["user_id"]
        assert set(listed.to_pylist()) == set(some[0].to_pylist())


def test_query_k_alone_lists_tails_for_all_heads():
    run("datamodule=link", "trainer.max_epochs=1", "predictions=top.parquet", "query.k=2")
    assert set(pyarrow.parquet.read_table("top.parquet")["rank"].to_pylist()) == {1, 2}


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["datamodule=observation", "export=vectors"], "no vectors to export"),
        (["model=ease", "export=vectors"], "no vectors to export"),
        (["datamodule=link", "query.heads=[0]", "predictions=top.csv"], "Name the relations"),
    ],
)
def test_what_cannot_be_answered_is_refused_before_training(overrides, message):
    with pytest.raises(SystemExit, match=message):
        run(*overrides)
    assert not list(Path().rglob("*.ckpt"))
