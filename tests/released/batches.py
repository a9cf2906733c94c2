"""The settings under which batches are recorded, and the digests that describe one of them."""

from dataclasses import dataclass
from typing import Any

import lightning
import torch

import freshbatch

from . import sources
from .helpers import digest, quiet_trainer


@dataclass(frozen=True)
class Task:
    """A DataModule with its usual source, and options that give it a few batches an epoch."""

    datamodule: type
    source: Any
    options: dict

    def build(self, source=None, **options):
        """`source` is a path, or a function that returns the data."""
        source = source or self.source
        return self.datamodule(source() if callable(source) else source, **self.options | options)


TASKS = {
    "observation": Task(freshbatch.ObservationDataModule, sources.clicks, {"batch_size": 80}),
    "bpr": Task(freshbatch.BPRDataModule, sources.clicks, {"batch_size": 64}),
    "user_batch": Task(freshbatch.UserBatchDataModule, sources.clicks, {"batch_size": 4}),
    "fever": Task(
        freshbatch.FeverDataModule, sources.fever, {"batch_size": 6, "num_candidates": 4}
    ),
    "graph": Task(freshbatch.DenseGraphDataModule, sources.graphs, {"batch_size": 7}),
    "link": Task(freshbatch.LinkDataModule, sources.triples, {"batch_size": 13}),
    "itemset": Task(freshbatch.ItemSetDataModule, sources.items, {"batch_size": 9}),
}

_EVERY_TASK = {
    "defaults": {},
    "seed": {"seed": 7},
    "unshuffled": {"shuffle": False},
    "drop_last": {"drop_last": True},
    "split-none": {"split": "none"},
    "split-random": {"split": "random", "val_size": 0.15, "test_size": 0.25, "split_seed": 3},
    "eval_batch_size": {"split": "random", "eval_batch_size": 1},
}
_RECOMMENDERS = {
    "split-time": {"split": "time", "val_size": 0.2, "test_size": 0.3},
    "split-leave_last_out": {"split": "leave_last_out"},
    "split-global_time": {"split": "global_time"},
    "split-dates": {"split": "global_time", "val_time": "2020-10-01", "test_time": "2020-10-07"},
    "split-column": {"source": sources.clicks_with_split_column, "split": "column"},
    "split-given": {"source": lambda: sources.clicks_in_parts("val", "test")},
    "val_from_train": {"source": lambda: sources.clicks_in_parts("test"), "val_from_train": True},
    "eval_negatives": {"eval_negatives": 5, "split_seed": 2},
    "unmasked": {"mask_seen": False},
    "repeats-sum": {"repeats": "sum", "min_value": 2, "k_core": 2},
    "repeats-last": {"repeats": "last"},
    "file": {"source": "clicks.csv"},
    "array": {"source": sources.click_array},
    "matrix": {"source": sources.click_matrix},
}
_WEIGHTS = [item % 5 for item in range(23)]
_NEGATIVES = {
    "popularity": {"negatives": "popularity"},
    "popularity_exponent": {"negatives": "popularity", "popularity_exponent": 0.3},
    "item_weights": {"item_weights": _WEIGHTS},
    "distinct": {"distinct": True},
    "hard": {"negatives": "hard"},
    "hard-distinct": {"negatives": "hard", "distinct": True, "num_candidates": 2},
    "hard-weighted": {"negatives": "hard", "item_weights": _WEIGHTS},
    "skip_full_users": {"distinct": True, "num_negatives": 14, "skip_full_users": True},
    "kept-negatives": {"resample_every": 0},
    "resample_every": {"resample_every": 2},
    "reuse_order": {"reuse_order": True},
}
_FEVER_NEGATIVES = {
    **{kind: {"negatives": kind} for kind in ("uniform", "candidates", "top", "mixed")},
    "mined-corpus": {"negatives": "mined", "pool_size": 5},
    "mined-candidates": {"negatives": "mined", "pool_size": 5, "mine_from": "candidates"},
}
_LINK_GRAPHS = {
    "triples": {},
    "directed": {"source": sources.edges},
    "undirected": {"source": sources.edges, "undirected": True},
    "bipartite": {"source": sources.edges, "bipartite": True},
    "typed": {"source": sources.typed_edges},
}


def _crossed(first, second):
    return {f"{a}-{b}": first[a] | second[b] for a in first for b in second}


def _each(option, *values):
    return {value: {option: value} for value in values}


_OWN = {
    "observation": {
        **_RECOMMENDERS,
        **_NEGATIVES,
        "binarize": {"binarize": True},
        "no-negatives": {"num_negatives": 0},
    },
    "bpr": {
        **_RECOMMENDERS,
        **_crossed(_each("layout", "flat", "grouped"), {"uniform": {}, **_NEGATIVES}),
    },
    "user_batch": {
        **_RECOMMENDERS,
        **_crossed(
            _each("layout", "dense", "coo", "csr", "flat"),
            {"values": {}, "binarize": {"binarize": True}},
        ),
    },
    "fever": {
        **_crossed(_each("layout", "grouped", "pairs"), _FEVER_NEGATIVES),
        **_crossed(_each("task", "verify"), _FEVER_NEGATIVES),
        **_each("evidence", "text", "sentence"),
        **_crossed(
            {"lexical": {"source": sources.fever_without_candidates}},
            _each("lexical", "tfidf", "bm25"),
        ),
        "hashed": {"features": "hashed", "max_vocab": 50},
        "cut": {"max_vocab": 20, "max_length": 3},
        "one_hot": {"one_hot": True, "max_positives": 1},
        "verify-one_hot": {"task": "verify", "one_hot": True},
        "hard_fraction": {"hard_fraction": 0.25, "num_candidates": 8},
        "whole-corpus": {"eval_candidates": None},
        "kept-negatives": {"resample_every": 0},
        "split-given": {"source": sources.fever_in_parts},
        "file": {"source": "claims"},
    },
    "graph": {
        "split-kfold": {"split": "kfold"},
        "split-fold": {"fold": 3, "num_folds": 4, "split_seed": 1},
        "split-indices": {"split": {"train": [9, *range(8)], "val": [20, 11], "test": [29, 12]}},
        "split-given": {"source": sources.graphs_in_parts},
        "negatives": {"num_negatives": 3},
        "negatives-edges": {"num_negatives": "edges", "seed": 2},
        "kept-negatives": {"num_negatives": 3, "resample_every": 0},
        "bucket": {"bucket": True, "num_negatives": 2},
        "bucket-drop_last": {"bucket": True, "drop_last": True},
        "max_batch_nodes": {"max_batch_nodes": 24},
        "fixed-size": {"max_nodes": 8, "max_edges": 14},
        "oversize-skip": {"max_nodes": 5, "oversize": "skip"},
        "oversize-cut": {"max_nodes": 5, "oversize": "cut"},
        "padding": {"pad_multiple": 4, "float_pad": -2.0, "int_pad": -1},
        "adj-attribute": {"adj": "edge_attr", "follow_batch": ["x"]},
        "no-adj": {"adj": False, "exclude_keys": ["edge_attr"]},
        **_crossed(
            {"featureless": {"source": sources.graphs_without_features}},
            _each("missing_features", "constant", "degree", "none"),
        ),
        "values": {"source": sources.graphs_with_values},
        "node-labels": {"source": sources.graphs_with_node_labels},
        "typed": {"source": sources.typed_graphs, "num_negatives": 2},
        "file": {"source": "PATHS"},
    },
    "link": {
        **_crossed(_LINK_GRAPHS, _each("corrupt", "tail", "head", "both")),
        **_crossed(_LINK_GRAPHS, {"reciprocal": {"reciprocal": True}}),
        **_crossed(
            {"flat": {"layout": "flat", "num_negatives": 3}},
            _each("corrupt", "tail", "head", "both"),
        ),
        "exclude_known": {"exclude_known": True},
        "include_known": {"source": sources.edges, "exclude_known": False},
        "no-negatives": {"num_negatives": 0},
        "kept-negatives": {"resample_every": 0},
        "eval_negatives": {"eval_negatives": 3, "full_ranking": False, "split_seed": 2},
        "split-given": {"source": sources.triples_in_parts},
        "file-triples": {"source": "triples.tsv"},
        "file-pairs": {"source": "pairs.csv"},
    },
    "itemset": {
        **_crossed(
            {
                "unnamed": {"source": sources.unnamed_items},
                "typed": {"source": sources.typed_items},
                "file": {"source": "points.npz"},
            },
            _each("split", "none", "random"),
        ),
        "split-given": {"source": sources.items_in_parts},
    },
}

CASES = {
    f"{task}/{name}": options
    for task in TASKS
    for name, options in (_EVERY_TASK | _OWN[task]).items()
}


def build(case, **options):
    return TASKS[case.partition("/")[0]].build(**CASES[case] | options)


class Scorer(lightning.LightningModule):
    """Learns nothing, and mines with whole scores that never tie, so rounding decides nothing."""

    def __init__(self, datamodule):
        super().__init__()
        self.unused = torch.nn.Parameter(torch.zeros(1))
        self.evidence_numbers = {}
        if isinstance(datamodule, freshbatch.FeverDataModule):
            for index, text in datamodule.corpus_dataloader():
                self.evidence_numbers |= zip(_id_tuples(*text[:2]), index.tolist(), strict=True)

    def score_items(self, user, items):
        return ((7 * items + 3 * user[:, None]) % 29).float()

    def encode(self, text, side):
        return self._vectors(text.ids, text.mask, side)

    def score(self, claim, evidence):
        vectors = self._vectors(evidence.ids.flatten(0, 1), evidence.mask.flatten(0, 1), "evidence")
        by_claim = vectors.unflatten(0, evidence.ids.shape[:2])
        return (by_claim * self.encode(claim, "claim")[:, None]).sum(2)

    def _vectors(self, ids, mask, side):
        """Texts are points on a line, and the nearer of two has the larger dot product."""
        texts = _id_tuples(ids, mask)
        if side == "claim":
            points = [4 * (sum(text) % sources.NUM_PAGES) + 1 for text in texts]
            return torch.tensor([[point, 1.0] for point in points])
        points = [4 * self.evidence_numbers.get(text, 99) for text in texts]
        return torch.tensor([[2.0 * point, -point * point] for point in points])

    def training_step(self, batch, batch_idx):
        return self.unused.sum()

    def validation_step(self, batch, batch_idx):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0)


def _id_tuples(ids, mask):
    return [tuple(row[real].tolist()) for row, real in zip(ids, mask, strict=True)]


def describe_batches(datamodule):
    """Digests of two or more training epochs, of the other loaders and of the stored state."""
    datamodule.setup("fit")
    described, scorer = {}, Scorer(datamodule)
    for epoch in range(max(2, datamodule.resample_every + 1)):
        datamodule.resample(epoch, scorer=scorer)
        described[f"train {epoch}"] = _describe_pass(datamodule.train_dataloader())
    for name in ("val", "test", "predict", "corpus"):
        if name != "corpus" or isinstance(datamodule, freshbatch.FeverDataModule):
            described[name] = _describe_pass(getattr(datamodule, f"{name}_dataloader")())
    state = datamodule.state_dict()
    described["fingerprint"] = state["fingerprint"]
    if state["mined"] is not None:
        described["mined"] = digest([state["mined"], state["mined_epoch"], state["mined_with"]])
    return described


def _describe_pass(loader):
    batches = list(loader)
    assert len(batches) == len(loader)
    return f"{len(batches)} batches, {digest(batches)}"


def resume_fingerprint(datamodule):
    """The second fingerprint in a checkpoint, which also covers the values and held-out data."""
    trainer = quiet_trainer(max_steps=1, limit_val_batches=0)
    trainer.fit(Scorer(datamodule), datamodule=datamodule)
    trainer.save_checkpoint("step.ckpt")
    return torch.load("step.ckpt", weights_only=True)["freshbatch_resume"]["fingerprint"]


def describe(case):
    described = describe_batches(build(case))
    return described | {"resume fingerprint": resume_fingerprint(build(case))}
