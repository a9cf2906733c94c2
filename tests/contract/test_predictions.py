"""Predictions for graphs, links and item sets, from the loader to the file."""

import csv

import numpy as np
import pyarrow.parquet
import pytest
import torch

from freshbatch import (
    DataError,
    DenseGraphDataModule,
    ItemSet,
    ItemSetDataModule,
    ItemSetDict,
    LinkDataModule,
    LinkPrediction,
    Prediction,
)
from freshbatch.models import DenseGIN, GCNAutoEncoder
from tests.contract.file_sources import written
from tests.helpers import quiet_trainer, run_cli


def predicted(datamodule, step, path):
    datamodule.write_predictions([step(batch) for batch in datamodule.predict_dataloader()], path)
    return pyarrow.parquet.read_table(path).to_pydict()


def open_tails(batch):
    """Every tail that the filter leaves, in the order of the indices."""
    tail = torch.arange(batch.tail_filter.shape[1]).masked_fill(batch.tail_filter, 99).sort()[0]
    return LinkPrediction(*batch[:2], tail.masked_fill(tail == 99, -1), -tail.bfloat16())


@pytest.fixture
def path(tmp_path):
    return tmp_path / "out.parquet"


@pytest.mark.parametrize(
    ("name", "columns", "rows"),
    [
        ("graph", "graph,prediction,score", 2),
        ("itemset", "row,prediction,score", 20),
        ("link", "head_id,relation_id,rank,tail_id,score", 12 * 10),
    ],
)
def test_a_predict_only_run_writes_what_the_training_run_did(tmp_path, name, columns, rows):
    written(name, tmp_path / "data")
    common = f"datamodule={name}", f"datamodule.source={tmp_path}/data", "trainer.max_epochs=1"
    run_cli(tmp_path / "fit", *common, f"predictions={tmp_path}/a.csv")
    again = "fit=false", f"ckpt_path={tmp_path}/fit/checkpoints/best.ckpt"
    run_cli(tmp_path / "predict", *common, *again, f"predictions={tmp_path}/b.csv")
    header, *lines = (tmp_path / "b.csv").read_text().splitlines()
    assert (header, len(lines)) == (columns, rows)
    assert (tmp_path / "a.csv").read_text() == (tmp_path / "b.csv").read_text()


@pytest.mark.parametrize(
    ("y", "columns"),
    [
        (lambda n: torch.arange(n) % 2, ["graph", "node", "prediction", "score"]),
        (lambda n: torch.tensor([[0, n % 2]]), ["graph", "target", "prediction", "score"]),
        (lambda n: n / 2, ["graph", "prediction"]),
    ],
)
def test_the_graph_models_predict_each_kind_of_target(path, y, columns):
    datamodule = DenseGraphDataModule([{"num_nodes": n, "y": y(n)} for n in (3, 4)], split="none")
    sizes = {
        f"num_{of}": getattr(datamodule, f"num_{of}") for of in ("features", "classes", "targets")
    }
    datamodule.write_predictions(quiet_trainer().predict(DenseGIN(**sizes), datamodule), path)
    table = pyarrow.parquet.read_table(path)
    assert table.column_names == columns
    assert len(table) == sum(torch.as_tensor(y(n)).numel() for n in (3, 4))


def test_the_auto_encoder_predicts_its_best_new_tails(path):
    datamodule = LinkDataModule(np.array([[0, 1], [1, 2], [2, 3], [3, 4]]), split="none")
    batches = quiet_trainer().predict(GCNAutoEncoder(5, top_k=2), datamodule)
    head, _, tail, score = batches[0]
    assert tail.shape == (4, 2)
    assert (score[:, 0] >= score[:, 1]).all()
    assert not ((tail == head[:, None]) | (tail == head[:, None] + 1)).any()


def test_graphs_keep_their_numbers_and_labels(tmp_path, path):
    datamodule = written("graph", tmp_path)(tmp_path, test_size=0.4, batch_size=3)
    rows = predicted(datamodule, lambda batch: batch.y, path)
    assert rows["graph"] == sorted(datamodule.split_indices["test"])
    assert rows["prediction"] == [(-1, 7)[graph % 2] for graph in rows["graph"]]


def test_nodes_and_targets_get_rows_in_the_source_order_despite_buckets(path):
    graphs = [{"x": 10.0 * n + torch.arange(2.0 * n).view(n, 2)} for n in (3, 1)]
    datamodule = DenseGraphDataModule(graphs, split="none", bucket=True)
    rows = predicted(datamodule, lambda batch: Prediction(batch.x, None, batch.node_mask), path)
    assert rows == {
        "graph": [0] * 6 + [1] * 2,
        "node": [0, 0, 1, 1, 2, 2, 0, 0],
        "target": [0, 1] * 4,
        "prediction": [30, 31, 32, 33, 34, 35, 10, 11],
    }


@pytest.mark.parametrize("options", [{}, {"split": "random"}, {"split": "random", "test_size": 0}])
def test_items_keep_their_rows(path, options):
    datamodule = ItemSetDataModule(50, batch_size=4, **options)
    rows = predicted(datamodule, lambda batch: batch[0], path)
    assert rows["row"] == rows["prediction"]
    assert len(rows["row"]) == (5 if options else 50)


def test_typed_items_and_streams(path):
    typed = ItemSetDataModule(ItemSetDict({"=user": 20, "item": 30}), batch_size=3, split="random")

    def numbers(batch):
        return torch.cat([part[0] for part in batch.values()])

    rows = predicted(typed, numbers, path)
    assert (rows["type"], rows["row"]) == (["=user"] * 2 + ["item"] * 3, rows["prediction"])
    typed.write_predictions(map(numbers, typed.predict_dataloader()), path.with_suffix(".csv"))
    assert (
        next(csv.DictReader(path.with_suffix(".csv").read_text().splitlines()))["type"] == "'=user"
    )
    stream = ItemSetDataModule(ItemSet(iter([5, 6, 7])), batch_size=2, shuffle=False)
    assert predicted(stream, lambda b: b[0], path) == {"row": [0, 1, 2], "prediction": [5, 6, 7]}


def test_tails_leave_out_what_earlier_splits_know(tmp_path, path):
    for name, edges in {"train": "a,b\nc,d\nb,e\n", "val": "a,c\n", "test": "a,d\n"}.items():
        (tmp_path / f"{name}.csv").write_text("source,target\n" + edges)
    rows = predicted(LinkDataModule(tmp_path, eval_batch_size=1), open_tails, path)
    found = [*zip(rows["head_id"], rows["rank"], rows["tail_id"], strict=True)]
    assert found == [("a", 1, "d"), ("a", 2, "e"), ("d", 1, "a"), ("d", 2, "b"), ("d", 3, "e")]


def test_a_question_with_no_known_tail_and_mixed_relation_ids(path):
    source = {"train": np.array([[0, 0, 1]]), "test": np.array([[2, 0, 1]])}
    rows = predicted(LinkDataModule(source, reciprocal=True), open_tails, path)
    assert (rows["relation_id"], rows["tail_id"]) == (["0"] * 3, [0, 1, 2])


def test_with_nothing_held_out_new_links_of_the_right_type_are_left(path):
    edges = ItemSetDict({"user:like:item": ItemSet(torch.tensor([[0, 0], [0, 1], [1, 2]]))})
    rows = predicted(LinkDataModule(edges, split="none"), open_tails, path)
    assert (rows["head_id"], rows["tail_id"]) == ([0, 1, 1], [2, 0, 1])
    assert (set(rows["head_type"]), set(rows["tail_type"])) == ({"user"}, {"item"})


@pytest.mark.parametrize(
    ("kind", "batches", "message"),
    [
        (ItemSetDataModule, None, "return_predictions"),
        (ItemSetDataModule, [torch.zeros(3)], "3 examples, but"),
        (ItemSetDataModule, [{"a": 1}], "not dict"),
        (
            DenseGraphDataModule,
            [Prediction(torch.zeros(3), torch.zeros(2))],
            r"\[\[3\], \[2\], None",
        ),
        (LinkDataModule, [torch.zeros(3)], "must return a LinkPrediction"),
        (LinkDataModule, [(*torch.tensor([[0], [9]]), *torch.ones(2, 1, 1).long())], "this data"),
    ],
)
def test_wrong_predictions_are_explained(path, kind, batches, message):
    with pytest.raises(DataError, match=message):
        kind().write_predictions(batches, path)
    assert not path.exists()
