"""A small synthetic source on disk for each DataModule, and all that a DataModule makes of it."""

import os
from pathlib import Path

import numpy as np
import torch
from lightning_utilities import apply_to_collection

import freshbatch
from freshbatch.ops import Ragged
from tests.fever.helpers import claim, numbered_pages, write_folder


def write_ratings(folder):
    for name, items in {"train": range(6), "val": [6], "test": [7]}.items():
        rows = [f"u{user},i{(user + at) % 12},{1 + at % 5}\n" for user in range(9) for at in items]
        (folder / f"{name}.csv").write_text(
            "A title\nuser,item,rating\n" + "".join(rows + rows[:1])
        )


def write_edges(folder):
    for name, steps in {"train": (1, 2), "val": (3,), "test": (4,)}.items():
        rows = [
            f"n{n}\tr{step % 2}\tn{(n + step) % 12}\t0.5\n" for n in range(12) for step in steps
        ]
        (folder / f"{name}.tsv").write_text("head\trelation\ttail\tweight\n" + "".join(rows))


def write_graphs(folder):
    files = {
        "A": [f"{3 * g + a}, {3 * g + b}" for g in range(20) for a, b in ((1, 2), (2, 3), (1, 2))],
        "graph_indicator": [1 + node // 3 for node in range(60)],
        "graph_labels": [(-1, 7)[graph % 2] for graph in range(20)],
        "node_labels": [node % 4 for node in range(60)],
    }
    for role, lines in files.items():
        (folder / f"TOY_{role}.txt").write_text("".join(f"{line}\n" for line in lines))


def write_large_graph(folder):
    edges = [f"n{n},n{(n + step) % 20}\n" for n in range(20) for step in (1, 5)]
    (folder / "edges.csv").write_text("source,target\n" + "".join(edges))
    nodes = [f"n{n},{n / 4},{'abc'[n % 3]},{'xy'[n % 2]}\n" for n in range(20)]
    (folder / "nodes.csv").write_text("id,size,colour,label\n" + "".join(nodes))
    for name, own in {"train": range(12), "val": range(12, 16), "test": range(16, 20)}.items():
        (folder / f"{name}.txt").write_text("".join(f"n{n}\n" for n in own))


def write_items(folder):
    for at, name in enumerate(("train", "val", "test")):
        features = np.arange(at, at + 60, dtype=np.float32).reshape(20, 3)
        np.savez(folder / f"{name}.npz", features=features, labels=np.arange(20) % 3)


def write_claims(folder):
    claims = [claim(n, f"First of P{n} here", [f"P{n}"]) for n in range(12)]
    write_folder(folder, numbered_pages(), train=claims[:8], dev=claims[8:10], test=claims[10:])


WRITERS = {
    "bpr": (freshbatch.BPRDataModule, write_ratings),
    "observation": (freshbatch.ObservationDataModule, write_ratings),
    "user_batch": (freshbatch.UserBatchDataModule, write_ratings),
    "sequence": (freshbatch.SequenceDataModule, write_ratings),
    "link": (freshbatch.LinkDataModule, write_edges),
    "graph": (freshbatch.DenseGraphDataModule, write_graphs),
    "neighbor": (freshbatch.NeighborDataModule, write_large_graph),
    "itemset": (freshbatch.ItemSetDataModule, write_items),
    "fever": (freshbatch.FeverDataModule, write_claims),
}


def written(name, folder):
    """The DataModule's class, after writing its source into `folder`."""
    folder.mkdir(parents=True, exist_ok=True)
    WRITERS[name][1](folder)
    return WRITERS[name][0]


def everything(datamodule):
    """The batches of all loaders, the ids, the summary and both identities, ready for ==."""

    def plain(batch):
        batch = (batch.attributes, batch.mask_dict) if hasattr(batch, "mask_dict") else batch
        batch = apply_to_collection(batch, Ragged, lambda table: (table.pairs, table.offsets))
        return repr(apply_to_collection(batch, torch.Tensor, lambda t: (t.dtype, t.tolist())))

    stages = ("train", "val", "test", "predict")
    loaders = [getattr(datamodule, f"{stage}_dataloader")() for stage in stages]
    loaders[0].set_epoch(1)
    names = ("user_ids", "item_ids", "entity_ids", "relation_ids", "claim_ids", "class_labels")
    return {
        "batches": [[plain(batch) for batch in loader] for loader in loaders],
        "ids": [repr(getattr(datamodule, name, None)) for name in names],
        "summary": datamodule.summary(),
        "fingerprint": datamodule.state_dict()["fingerprint"],
        "resume": resume_identity(datamodule),
    }


def resume_identity(datamodule):
    datamodule.setup()
    return [p if isinstance(p, bytes) else p.tobytes() for p in datamodule.resume_identity()]


def stored(pattern="*.entry"):
    return sorted(Path(os.environ["FRESHBATCH_CACHE"]).rglob(pattern))
