"""What the tests and the recorder share: the records, a working folder and digests of batches."""

import contextlib
import hashlib
import json
import os
import tempfile
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from unittest import mock

import lightning
import torch

import freshbatch

from . import sources

RECORDS = Path(__file__).with_name("records")
STORED = Path(__file__).with_name("stored")

_BATCH_TYPES = (
    "BPRBatch",
    "CandidateBatch",
    "FeverBatch",
    "FeverEvalBatch",
    "FlatLinkBatch",
    "LinkBatch",
    "LinkEvalBatch",
    "LinkPredictBatch",
    "ObservationBatch",
    "PaddedText",
    "PredictBatch",
    "RankingBatch",
    "UserBatch",
    "VerdictBatch",
)


@cache
def recorded(name):
    """The content of `records/<name>.json`."""
    return json.loads((RECORDS / f"{name}.json").read_text(encoding="utf-8"))


@contextlib.contextmanager
def workspace():
    """Work in a temporary folder that holds the synthetic files and an empty cache."""
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.chdir(folder),
        mock.patch.dict(os.environ, FRESHBATCH_CACHE=str(Path(folder, "cache"))),
    ):
        sources.write_files()
        yield


def quiet_trainer(**flags):
    """A Trainer on the CPU that prints and writes nothing."""
    return lightning.Trainer(
        accelerator="cpu",
        devices=1,
        logger=False,
        enable_checkpointing=False,
        enable_progress_bar=False,
        enable_model_summary=False,
        num_sanity_val_steps=0,
        **flags,
    )


def digest(value):
    """A short hash of the types, field names, dtypes, shapes and values in a nest of batches."""
    return hashlib.sha256(json.dumps(_plain(value)).encode()).hexdigest()[:12]


def _plain(value):
    if isinstance(value, torch.Tensor):
        layout, dense = str(value.layout), value.to_dense()
        return [layout, str(dense.dtype), list(dense.shape), dense.flatten().tolist()]
    if isinstance(value, freshbatch.DenseGraphBatch):
        named = _sorted(value.attributes), _sorted(value.mask_dict)
        return _plain([value.source_index, value.num_nodes, *named])
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if hasattr(value, "_asdict"):
        fields = value._asdict()
        if isinstance(value, freshbatch.LinkBatch):
            fields |= {"neg_head": value.neg_head, "neg_tail": value.neg_tail}
        types = [name for name in _BATCH_TYPES if isinstance(value, getattr(freshbatch, name))]
        return [types, _plain(fields)]
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    return value


def _sorted(value):
    """A graph's attributes are read by name, so their order is no part of the interface."""
    if not isinstance(value, Mapping):
        return value
    return {key: _sorted(value[key]) for key in sorted(value, key=str)}
