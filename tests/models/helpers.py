"""Every trainable model on small synthetic data, and stand-ins for what only a GPU would show."""

import os
import sys
from contextlib import contextmanager
from functools import cache, partial
from unittest import mock

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import freshbatch
from freshbatch import models
from freshbatch.graphs.synthetic import synthetic_graphs
from freshbatch.models.itemsets.classifier import ItemClassifier
from tests.helpers import quiet_trainer, random_matrix

aten = torch.ops.aten


def _links(**options):
    edges = torch.randint(40, (400, 3), generator=torch.Generator().manual_seed(0))
    edges[:, 1] %= 3
    return freshbatch.LinkDataModule(edges, batch_size=48, **options)


DATA = {
    "bpr": lambda: freshbatch.BPRDataModule(random_matrix(), batch_size=200),
    "grouped": lambda: freshbatch.BPRDataModule(random_matrix(), batch_size=50, layout="grouped"),
    "observation": lambda: freshbatch.ObservationDataModule(
        random_matrix(), batch_size=250, binarize=True
    ),
    "user_batch": lambda: freshbatch.UserBatchDataModule(random_matrix(), batch_size=8),
    "link": partial(_links, corrupt="both"),
    "flat_link": partial(_links, layout="flat"),
    "shared_link": partial(_links, layout="shared", num_negatives=16),
    "shared": lambda: freshbatch.BPRDataModule(
        random_matrix(), batch_size=50, layout="shared", num_negatives=16
    ),
    "sequence": lambda: freshbatch.SequenceDataModule(
        np.random.default_rng(0).integers(30, size=(300, 2)), batch_size=6, num_negatives=16
    ),
    "graph": lambda: freshbatch.DenseGraphDataModule(synthetic_graphs(40), batch_size=8),
    "itemset": lambda: freshbatch.ItemSetDataModule(split="random"),
    "fever": lambda: freshbatch.FeverDataModule(batch_size=4, cache=False, negatives="uniform"),
    "verify": lambda: freshbatch.FeverDataModule(task="verify", batch_size=4, cache=False),
}
_USERS, _LINKS = "num_users num_items", "num_entities num_relations"
_CLASSES = "num_features num_classes"
MODELS = {
    "mf": (partial(models.MatrixFactorization, dim=8), "bpr", _USERS),
    "mf-grouped": (partial(models.MatrixFactorization, dim=8), "grouped", _USERS),
    "mf-shared": (partial(models.MatrixFactorization, dim=8), "shared", _USERS),
    "two_tower": (partial(models.TwoTower, dim=8), "shared", _USERS),
    "sasrec": (partial(models.SASRec, dim=8), "sequence", "num_items"),
    "lightgcn": (partial(models.LightGCN, dim=8), "bpr", _USERS),
    "neumf": (partial(models.NeuMF, dim=8), "observation", _USERS),
    "multvae": (partial(models.MultVAE, dim=8), "user_batch", _USERS),
    "complex": (partial(models.ComplEx, dim=4), "link", _LINKS),
    "distmult-flat": (partial(models.DistMult, dim=4), "flat_link", _LINKS),
    "rotate": (partial(models.RotatE, dim=4), "shared_link", _LINKS),
    "gae": (partial(models.GCNAutoEncoder, hidden=8, dim=4), "link", "num_entities"),
    "gin": (partial(models.DenseGIN, dim=8, num_layers=1), "graph", _CLASSES),
    "gcn": (partial(models.DenseGCN, dim=8, num_layers=1), "graph", _CLASSES),
    "transformer": (partial(models.GraphTransformer, dim=8, num_layers=1), "graph", _CLASSES),
    "classifier": (ItemClassifier, "itemset", _CLASSES),
    "tower": (partial(models.SharedTower, dim=8), "fever", "vocab_size"),
    "clsm": (partial(models.CLSM, channels=4, dim=4), "fever", "vocab_size"),
    "verdict": (partial(models.VerdictClassifier, dim=8), "verify", "vocab_size"),
}
# Those that take `sparse` and `fast_step`.
TABLE_MODELS = ["mf", "mf-grouped", "mf-shared", "neumf", "complex", "distmult-flat"]


@cache
def _datamodule(name):
    datamodule = DATA[name]()
    datamodule.setup("fit")
    return datamodule


def build(name, **options):
    """A model with seeded weights, and its DataModule."""
    make, data, sizes = MODELS[name]
    datamodule = _datamodule(data)
    torch.manual_seed(0)
    return make(*(getattr(datamodule, size) for size in sizes.split()), **options), datamodule


def fit(name, options=None, ckpt_path=None, **flags):
    """The trained model, whose `trainer` is still there."""
    model, datamodule = build(name, **options or {})
    trainer = quiet_trainer(**{"max_epochs": 2, "limit_val_batches": 0, "devices": 1} | flags)
    trainer.fit(model, datamodule=datamodule, ckpt_path=ckpt_path)
    return model


@contextmanager
def two_ranks():
    """Trainer flags for DDP. Forking is quick, and safe with one thread and no CUDA."""
    forks = sys.platform == "linux" and not torch.cuda.is_available()
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        with mock.patch.dict(os.environ, OMP_NUM_THREADS="1"):
            yield {"devices": 2, "strategy": "ddp_fork" if forks else "ddp_spawn"}
    finally:
        torch.set_num_threads(threads)


class Waits:
    """Inside `with`, lists each operation that would make the host wait for an accelerator."""

    def __init__(self):
        self.found = []
        self._modes = _HostReads(self.found), _WaitingOps(self.found)

    def __enter__(self):
        for mode in self._modes:
            mode.__enter__()
        return self

    def __exit__(self, *error):
        for mode in reversed(self._modes):
            mode.__exit__(*error)


class _HostReads(TorchFunctionMode):
    """These never reach the dispatcher on a CPU."""

    def __init__(self, found):
        super().__init__()
        self._found = found

    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function.__name__ in ("tolist", "numpy", "cpu", "__array__", "tensor", "new_tensor"):
            self._found.append(function.__name__)
        return function(*args, **kwargs or {})


class _WaitingOps(TorchDispatchMode):
    def __init__(self, found):
        super().__init__()
        self._found = found

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.overloadpacket in (aten.index, aten.index_put, aten.index_put_):
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        else:
            tags = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
            waits = bool(tags & set(op.tags)) or op.overloadpacket is aten._coalesce
        if waits:
            self._found.append(str(op))
        return op(*args, **kwargs or {})


class TapeRecorder:
    """`CudaRecorder` for a CPU, with a graph's rules.

    Recording changes no tensor and may read none. A replay repeats the recorded operations on the
    very same tensors with the very same Python numbers, and runs none of the step's Python.
    """

    def __init__(self):
        self.runs = self.recordings = self.replays = 0

    def run(self, step):
        self.runs += 1
        return step()

    def record(self, step):
        self.recordings += 1
        with Waits() as waits, _Tape() as tape:
            loss = step()
        assert not waits.found
        for tensor, before in reversed(tape.written):
            tensor.data.copy_(before)
        loss.fill_(torch.nan)
        return partial(self._replay, tape.calls), loss

    @torch.no_grad()
    def _replay(self, calls):
        self.replays += 1
        for op, args, kwargs, results in calls:
            fresh = tree_leaves(op(*args, **kwargs))
            for old, new in zip(tree_leaves(results), fresh, strict=True):
                if isinstance(old, torch.Tensor) and old.data_ptr() != new.data_ptr():
                    old.data.copy_(new)


class _Tape(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls, self.written = [], []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        for place, formal in enumerate(op._schema.arguments):
            if formal.alias_info and formal.alias_info.is_write:
                given = args[place] if place < len(args) else kwargs[formal.name]
                self.written += [(tensor, tensor.clone()) for tensor in tree_leaves(given)]
        results = op(*args, **kwargs)
        if op.namespace == "aten":
            self.calls.append((op, args, kwargs, results))
        return results
