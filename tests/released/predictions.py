"""Fixed predictions for each DataModule, and the files that `write_predictions` makes of them."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import torch

import freshbatch
from freshbatch import FeverPrediction, LinkPrediction, Prediction, Recommendations

from . import sources
from .batches import TASKS

# Ids that CSV must quote, that a spreadsheet would change, or that need a byte-order mark.
_AWKWARD_IDS = ("=1+1", "007", "1e5", "MAR1", "123456789012", "'a", "a,b", 'a"b', "é", "42", "true")


def _awkward_clicks():
    return pa.table({"user": _AWKWARD_IDS, "item": _AWKWARD_IDS[::-1]})


def _accented_claims():
    """The claim cites its page in decomposed Unicode, and the page's own title is composed."""
    claim = {"id": "c1", "claim": "A caf\u00e9.", "evidence": [[[0, 0, "Cafe\u0301", 0]]]}
    titles = ("Caf\u00e9", "Zo\u00eb", "Oslo_-LRB-play-RRB-", "\u00c5s")
    return {"train": [claim], "pages": [{"id": title} for title in titles]}


def _ranked(rows, limit):
    """Two ids below `limit` for each row, of which some rows lack the second, and their scores."""
    ids = torch.tensor([[(3 * row + 1) % limit, (3 * row + 2) % limit] for row in rows.tolist()])
    ids[rows % 3 == 1, 1] = -1
    return ids, _scores(ids)


def _scores(numbers):
    """Thirds have no short decimal form, so they show how many digits are written."""
    thirds = [(number - 2) / 3 for number in numbers.flatten().tolist()]
    return torch.tensor(thirds, dtype=torch.float32).reshape(numbers.shape)


def _recommend(datamodule, batch):
    item, score = _ranked(batch.user, datamodule.num_items)
    user_id = datamodule.user_ids[batch.user.numpy()]
    item_id = np.where(item.numpy() < 0, None, datamodule.item_ids[item.numpy()])
    return Recommendations(batch.user, item, score, user_id, item_id)


def _tails(datamodule, batch):
    return LinkPrediction(batch.head, batch.relation, *_ranked(batch.head, datamodule.num_entities))


def _evidence(datamodule, batch):
    index, _ = _ranked(batch.claim_index, datamodule.num_evidence)
    return FeverPrediction(batch.claim_index, index)


def _verdicts(datamodule, batch):
    return FeverPrediction(*_evidence(datamodule, batch)[:2], batch.claim_index % 3)


def _graph_classes(datamodule, batch):
    return Prediction(batch.source_index % 2, _scores(batch.source_index))


def _graph_values(datamodule, batch):
    return _scores(torch.stack([batch.source_index, batch.num_nodes], dim=1))


def _node_classes(datamodule, batch):
    classes = batch.node_mask.cumsum(1) % 3
    return Prediction(classes, _scores(classes), batch.node_mask)


def _item_classes(datamodule, batch):
    parts = [batch] if "labels" in batch else batch.values()
    labels = torch.cat([part["labels"] for part in parts])
    return Prediction(labels, _scores(labels))


def _item_values(datamodule, batch):
    return batch["features"]


CASES = {
    "observation/text-ids": (_recommend, {}),
    "bpr/text-ids": (_recommend, {"eval_batch_size": 5}),
    "bpr/awkward-ids": (_recommend, {"source": _awkward_clicks}),
    "user_batch/indices": (_recommend, {"source": sources.click_array}),
    "fever/pages": (_evidence, {"eval_batch_size": 2}),
    "fever/sentences": (_evidence, {"evidence": "sentence"}),
    "fever/verdicts": (_verdicts, {"task": "verify"}),
    "fever/accents": (_evidence, {"source": _accented_claims}),
    "graph/classes": (_graph_classes, {"bucket": True, "test_size": 0.3}),
    "graph/source-labels": (_graph_classes, {"source": "PATHS"}),
    "graph/targets": (_graph_values, {"source": sources.graphs_with_values}),
    "graph/nodes": (_node_classes, {"source": sources.graphs_with_node_labels}),
    "link/indices": (_tails, {}),
    "link/reciprocal": (_tails, {"reciprocal": True}),
    "link/text-ids": (_tails, {"source": "triples.tsv", "reciprocal": True}),
    "link/typed": (_tails, {"source": sources.typed_edges}),
    "itemset/classes": (_item_classes, {"split": "random", "eval_batch_size": 3}),
    "itemset/typed": (_item_classes, {"source": sources.typed_items, "split": "random"}),
    "itemset/targets": (_item_values, {"source": sources.items_in_parts}),
}


def describe(case):
    """By file ending: the lines of a text file with their ends, or the columns of a table."""
    predict, options = CASES[case]
    datamodule = TASKS[case.partition("/")[0]].build(**options)
    batches = [predict(datamodule, batch) for batch in datamodule.predict_dataloader()]
    is_fever = isinstance(datamodule, freshbatch.FeverDataModule)
    described = {}
    for ending in ("jsonl",) if is_fever else ("csv", "parquet"):
        path = Path(f"predictions.{ending}")
        datamodule.write_predictions(batches, path)
        if ending == "parquet":
            table = pyarrow.parquet.read_table(path)
            described[ending] = [
                f"{f.name} {f.type} {table[f.name].to_pylist()}" for f in table.schema
            ]
        else:
            described[ending] = path.read_bytes().decode("utf-8").splitlines(keepends=True)
    return described
