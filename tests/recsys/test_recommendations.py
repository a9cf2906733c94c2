import csv

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import torch

from freshbatch import BPRDataModule, DataError
from freshbatch.models import MatrixFactorization
from tests.helpers import quiet_trainer, random_matrix, run_cli


def predict(datamodule, **options):
    torch.manual_seed(0)
    model = MatrixFactorization(datamodule.num_users, datamodule.num_items, **options)
    return model, quiet_trainer().predict(model, datamodule=datamodule)


@pytest.mark.parametrize("top_k", [5, 100])
def test_every_user_gets_their_best_unseen_items_in_the_original_ids(tmp_path, top_k):
    known = random_matrix().toarray() > 0
    user, item = known.nonzero()
    datamodule = BPRDataModule(
        pa.table({"user": user + 2**60, "item": item * 3}), eval_batch_size=7
    )
    model, batches = predict(datamodule, top_k=top_k)
    ranking = model.score_all(torch.arange(30)).argsort(descending=True).tolist()
    expected = [[3 * i for i in ranking[u] if not known[u, i]][:top_k] for u in range(30)]
    lists = np.concatenate([batch.item_id for batch in batches]).tolist()
    assert [[id_ for id_ in row if id_ is not None] for row in lists] == expected

    datamodule.write_predictions(batches, tmp_path / "new/top.parquet")
    rows = pyarrow.parquet.read_table(tmp_path / "new/top.parquet").to_pylist()
    assert [(row["user_id"], row["rank"], row["item_id"]) for row in rows] == [
        (u + 2**60, rank, id_) for u in range(30) for rank, id_ in enumerate(expected[u], 1)
    ]


def test_ids_stay_text_in_a_spreadsheet(tmp_path):
    changed = ["=1+1", "+a", "-a", "@a", "\ta", "'a", "007", "1e5", "1-2", "MAR1", "1.50", "TRUE"]
    changed += ["12345678901234567890", "10:30", "50%", "(5)", "#N/A"]
    plain = ["12346", "85123A", "NA", "café", 'a,"b"', "May", "u1", "E5"]
    items = [*changed, *plain, "z"]
    datamodule = BPRDataModule(pa.table({"user": ["=u"] * (len(items) - 1) + ["v"], "item": items}))
    datamodule.write_predictions(predict(datamodule, top_k=99)[1], tmp_path / "top.csv")
    assert (tmp_path / "top.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with (tmp_path / "top.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["user_id"] for row in rows} == {"'=u", "v"}
    assert {row["item_id"] for row in rows} == {*(f"'{id_}" for id_ in changed), *plain, "z"}


def test_files_have_the_sources_ids_however_the_batches_were_made_and_spare_the_source(tmp_path):
    (source := tmp_path / "a.csv").write_text("user,item\nann,tea\nbea,jam\n")
    datamodule = BPRDataModule(source)
    batches = quiet_trainer().predict(MatrixFactorization(2, 2), datamodule.predict_dataloader())
    datamodule.write_predictions(batches, tmp_path / "top.csv")
    assert (tmp_path / "top.csv").read_text().splitlines()[1].startswith("ann,1,jam,")
    with pytest.raises(DataError, match="is the source"):
        datamodule.write_predictions(batches, source)


def test_unknown_endings_and_unwritable_places_are_named(tmp_path):
    datamodule = BPRDataModule(random_matrix())
    with pytest.raises(DataError, match=r"\.csv or \.parquet"):
        datamodule.write_predictions([], tmp_path / "top.xlsx")
    (tmp_path / "top.csv").mkdir()
    with pytest.raises(DataError, match="cannot be written"):
        datamodule.write_predictions([], tmp_path / "top.csv")
    assert [path.name for path in tmp_path.iterdir()] == ["top.csv"]


@pytest.mark.parametrize("choice", ["model=mf", "model=lightgcn", "datamodule=user_batch"])
def test_a_saved_checkpoint_gives_the_runs_own_lists(tmp_path, choice):
    run_cli(
        tmp_path, choice, "model.dim=8", "trainer.max_epochs=2", f"predictions={tmp_path}/a.csv"
    )
    saved = f"ckpt_path={tmp_path}/checkpoints/best.ckpt"
    run_cli(
        tmp_path / "b", choice, saved, "fit=false", "model.top_k=1", f"predictions={tmp_path}/b.csv"
    )
    header, *rows = (tmp_path / "a.csv").read_text().splitlines()
    assert (header, len(rows)) == ("user_id,rank,item_id,score", 10 * 1000)
    assert (tmp_path / "b.csv").read_text().splitlines() == [header, *rows[::10]]
    with pytest.raises(SystemExit, match="not a NeuMF"):
        run_cli(tmp_path / "c", "datamodule=observation", saved, "fit=false")
