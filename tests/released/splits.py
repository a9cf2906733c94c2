"""Sweeps over small sizes and shares, which show how each task rounds and shuffles its split."""

from functools import partial

import pyarrow as pa
import torch

import freshbatch

from . import sources
from .helpers import digest

SIZES = (*range(1, 13), 15, 25, 30, 50, 100)
# Pairs of val_size and test_size. With the sizes they give products below one, exact halves, a
# product that floats put just below a whole number (100 * 0.29), and too little left to train on.
SHARES = ((0.1, 0.1), (0.25, 0.15), (0.05, 0.5), (0.45, 0.45), (0.29, 0.35), (0, 0.3), (0.3, 0))
_PARTS = ("train", "val", "test")


def _log(size, tied):
    """One user with `size` items and another with half as many. `tied` leaves three times."""
    pairs = [(0, item) for item in range(size)] + [(1, item) for item in range(size // 2)]
    user, item = zip(*pairs, strict=True)
    minutes = [row % 3 if tied else 37 * row % 151 // 2 for row in range(len(pairs))]
    times = [1_600_000_000 + 60 * minute for minute in minutes]
    return pa.table({"user": user, "item": item, "timestamp": times})


def _pairs(size, val_from_train=False, tied=False, **options):
    source = _log(size, tied)
    if val_from_train:
        source = {"train": source, "test": pa.table({"user": [0], "item": [999], "timestamp": [0]})}
    datamodule = freshbatch.UserBatchDataModule(source, val_from_train=val_from_train, **options)
    cells = [zip(*datamodule.matrix(part).nonzero(), strict=True) for part in _PARTS]
    return datamodule, [sorted([int(user), int(item)] for user, item in part) for part in cells]


def _claims(size, **options):
    claims = [
        {"id": n, "claim": f"claim {7 * n % 101}", "evidence": [[[0, 0, "A", 0]]]}
        for n in range(size)
    ]
    datamodule = freshbatch.FeverDataModule(
        {"claims": claims, "pages": [{"id": "A"}, {"id": "B"}]},
        num_candidates=2,
        negatives="uniform",
        eval_candidates=None,
        cache=False,
        **options,
    )
    indices = _members(datamodule, lambda batch: batch.claim_index)
    return datamodule, [datamodule.claim_ids[part].tolist() for part in indices]


def _graphs(source, size, **options):
    datamodule = freshbatch.DenseGraphDataModule(source(size), **options)
    return datamodule, [datamodule.split_indices[part].tolist() for part in _PARTS]


def _edges(size, **options):
    datamodule = freshbatch.LinkDataModule(sources.edges(size), num_nodes=17, **options)
    parts = (*_PARTS, "val_negatives", "test_negatives")
    return datamodule, [datamodule.triples(part).tolist() for part in parts]


def _items(size, **options):
    datamodule = freshbatch.ItemSetDataModule(freshbatch.ItemSet(size), split="random", **options)
    return datamodule, _members(datamodule, lambda batch: batch[0])


def _typed_items(size, **options):
    source = {"a": freshbatch.ItemSet(size), "b": freshbatch.ItemSet(torch.arange(200, 207))}
    datamodule = freshbatch.ItemSetDataModule(
        freshbatch.ItemSetDict(source), split="random", **options
    )
    return datamodule, _members(datamodule, lambda b: torch.cat([own[0] for own in b.values()]))


def _members(datamodule, numbers_of):
    loaders = [getattr(datamodule, f"{part}_dataloader")() for part in _PARTS]
    return [[n for batch in loader for n in numbers_of(batch).tolist()] for loader in loaders]


RULES = {
    "pairs-random": _pairs,
    "pairs-time": partial(_pairs, split="time"),
    "pairs-leave_last_out": partial(_pairs, split="leave_last_out"),
    "pairs-leave_last_out-tied": partial(_pairs, split="leave_last_out", tied=True),
    "pairs-global_time": partial(_pairs, split="global_time"),
    "pairs-val_from_train": partial(_pairs, val_from_train=True),
    "claims": _claims,
    "graphs-stratified": partial(_graphs, sources.graphs),
    "graphs-by-value": partial(_graphs, sources.graphs_with_values),
    "graphs-unstratified": partial(_graphs, sources.graphs_with_node_labels),
    "graphs-folds": partial(_graphs, sources.graphs),
    "edges": _edges,
    "items": _items,
    "items-typed": _typed_items,
}


def describe(rule):
    """For each setting and size: the parts' sizes, and a digest of members and fingerprint."""
    settings = [{"val_size": val, "test_size": test} for val, test in SHARES]
    if rule == "graphs-folds":
        settings = [{"num_folds": n, "fold": fold} for n, fold in ((3, 0), (3, 2), (10, 4))]
    described = {}
    for options in settings:
        for size in SIZES:
            label = " ".join(f"{name}={value}" for name, value in {**options, "n": size}.items())
            described[label] = _outcome(RULES[rule], size, options)
    return described


def _outcome(split, size, options):
    try:
        datamodule, parts = split(size, shuffle=False, split_seed=size % 3, **options)
    except freshbatch.DataError:
        return "refused"
    counts = "/".join(str(len(part)) for part in parts[:3])
    return f"{counts} {digest([parts, datamodule.state_dict()['fingerprint']])}"
