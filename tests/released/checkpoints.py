"""The runs that the stored checkpoints come from, and how to make and continue each of them.

Each checkpoint has a record of what its run went on to do when nothing interrupted it. Mining with
a trained model depends on rounding, so a run with mined negatives ends with the epoch whose
negatives the checkpoint holds.
"""

import json
import sys
from dataclasses import dataclass, field
from pathlib import Path
from unittest import mock

import torch
from lightning.pytorch import Callback

from freshbatch import models
from freshbatch.cli import main
from freshbatch.models.item_classifier import ItemClassifier

from .batches import TASKS, Scorer
from .helpers import STORED, digest, quiet_trainer


class Witness(Callback):
    """Notes each training step's place, batch and loss, and writes them to `steps.json`."""

    def on_train_start(self, trainer, pl_module):
        self.steps = {"batches": [], "losses": []}

    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        place = f"epoch {trainer.current_epoch}, batch {batch_idx}, step {trainer.global_step}"
        self.steps["batches"].append(f"{place}: {digest(batch)}")
        self.steps["losses"].append(float(outputs["loss"]))

    def on_train_end(self, trainer, pl_module):
        Path("steps.json").write_text(json.dumps(self.steps))


def _witnessed():
    return json.loads(Path("steps.json").read_text())


def _steps_after(path, steps):
    done = torch.load(path, weights_only=True)["global_step"]
    return {name: values[done:] for name, values in steps.items()}


def _store(checkpoint, path):
    """The command line stores absolute paths, which this makes relative to the working folder."""

    def relative(value):
        if type(value) is dict:
            return {key: relative(item) for key, item in value.items()}
        return value.replace(str(Path.cwd()), ".") if isinstance(value, str) else value

    if path.exists():  # a stored checkpoint is never made again
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(relative(torch.load(checkpoint, weights_only=True)), path)


class _SaveInMidEpoch(Callback):
    def on_train_batch_end(self, trainer, pl_module, outputs, batch, batch_idx):
        if (trainer.current_epoch, batch_idx) == (1, 1):
            trainer.save_checkpoint("mid-epoch.ckpt")


@dataclass(frozen=True)
class PythonRun:
    """A fit under a plain Trainer, whose checkpoint is from the middle of its second epoch."""

    task: str
    model: type
    sizes: tuple
    model_options: dict
    options: dict = field(default_factory=dict)
    epochs: int = 3

    def datamodule(self, **options):
        return TASKS[self.task].build(**self.options | options)

    def new_model(self):
        datamodule = self.datamodule()
        return self.model(*(getattr(datamodule, size) for size in self.sizes), **self.model_options)

    def fit(self, model, datamodule, checkpoint=None, callbacks=()):
        trainer = quiet_trainer(max_epochs=self.epochs, callbacks=[Witness(), *callbacks])
        trainer.fit(model, datamodule=datamodule, ckpt_path=checkpoint)
        return _witnessed()


_USERS_AND_ITEMS = "num_users", "num_items"
_FEATURES_AND_CLASSES = "num_features", "num_classes"
PYTHON_RUNS = {
    "observation": PythonRun(
        "observation",
        models.NeuMF,
        _USERS_AND_ITEMS,
        {"dim": 2, "layers": [4, 2]},
        {"binarize": True},
    ),
    "bpr": PythonRun("bpr", models.MatrixFactorization, _USERS_AND_ITEMS, {"dim": 2}),
    "bpr-hard": PythonRun(
        "bpr", models.MatrixFactorization, _USERS_AND_ITEMS, {"dim": 2}, {"negatives": "hard"}, 2
    ),
    # Dropout masks differ between builds of torch. The sampled codes still need its generator.
    "user_batch": PythonRun(
        "user_batch", models.MultVAE, _USERS_AND_ITEMS, {"dim": 2, "dropout": 0}
    ),
    "fever": PythonRun("fever", models.SharedTower, ("vocab_size",), {"dim": 4}),
    "graph": PythonRun(
        "graph", models.DenseGIN, _FEATURES_AND_CLASSES, {"dim": 4, "num_layers": 1}
    ),
    "link": PythonRun("link", models.ComplEx, ("num_entities", "num_relations"), {"dim": 4}),
    "itemset": PythonRun(
        "itemset", ItemClassifier, _FEATURES_AND_CLASSES, {"hidden": 4}, {"split": "random"}
    ),
}


def record_python_run(name):
    run, path = PYTHON_RUNS[name], STORED / "python" / f"{name}.ckpt"
    torch.manual_seed(0)
    steps = run.fit(run.new_model(), run.datamodule(), callbacks=[_SaveInMidEpoch()])
    _store("mid-epoch.ckpt", path)
    return _steps_after(path, steps)


def command(folder, *overrides):
    """Run the command line in this process, and return the metrics that it wrote."""
    arguments = ["freshbatch", *overrides, "plots=false", f"hydra.run.dir={folder}"]
    with mock.patch.object(sys, "argv", arguments):
        main()
    return json.loads(Path(folder, "metrics.json").read_text())


def witnessed_command(folder, *overrides):
    """Run the command line until it stops early, and return its training steps."""
    witness = f"trainer.callbacks=[{{_target_:{__name__}.Witness}}]"
    command(folder, *overrides, "trainer.max_epochs=20", witness)
    return _witnessed()


def _overrides(task, source, batch_size, others):
    data = f"datamodule={task} datamodule.source={source} datamodule.batch_size={batch_size}"
    # Only the first validation can improve by min_delta, so the run stops after its second epoch.
    return f"{data} trainer.accelerator=cpu patience=1 min_delta=1000 {others}".split()


_NEUMF = "model.dim=2 model.layers=[4,2]"
# Each of these has one checkpoint, from the end of its first epoch, which is also its best so far.
COMMAND_RUNS = {
    "observation": _overrides("observation", "clicks.csv", 80, _NEUMF),
    "observation-hard": _overrides(
        "observation", "clicks.csv", 80, f"{_NEUMF} datamodule.negatives=hard"
    ),
    "bpr": _overrides("bpr", "clicks.csv", 64, "model.dim=2 seed=5"),
    "user_batch": _overrides("user_batch", "clicks.csv", 4, "model.dim=2 model.dropout=0"),
    "fever": _overrides("fever", "claims", 6, "model.dim=4 datamodule.pool_size=10"),
    "fever-clsm": _overrides(
        "fever", "claims", 6, "model=clsm model.channels=2 model.dim=4 datamodule.negatives=mixed"
    ),
    "graph": _overrides("graph", "PATHS", 7, "model.dim=4 model.num_layers=1"),
    "link": _overrides("link", "triples.tsv", 26, "model.dim=4"),
    "itemset": _overrides("itemset", "points.npz", 9, "model.hidden=4"),
}


def record_command_run(name):
    overrides, path = COMMAND_RUNS[name], STORED / "command" / f"{name}.ckpt"
    metrics = command("first", *overrides, "trainer.max_epochs=1")
    _store("first/checkpoints/last.ckpt", path)
    steps = witnessed_command("unbroken", *overrides)
    return _steps_after(path, steps) | {"metrics": metrics}


# With no learning, the first epoch stays the best and early stopping ends the run after five.
STALLED_RUNS = {
    "stalled": _overrides("itemset", "points.npz", 9, "model.hidden=4 model.lr=0 patience=4")
}


def record_stalled_run(name):
    """Keep both the best checkpoint and the last one, which is from the third epoch."""
    overrides, folder = STALLED_RUNS[name], STORED / "command" / name
    command("first", *overrides, "trainer.max_epochs=3")
    for file in ("best.ckpt", "last.ckpt"):
        _store(f"first/checkpoints/{file}", folder / file)
    steps = witnessed_command("unbroken", *overrides)
    return _steps_after(folder / "last.ckpt", steps)


# Loops with no Trainer, which save their loader's state and their DataModule's.
OWN_LOOPS = {
    **{task: (task, {}) for task in TASKS},
    "bpr-hard": ("bpr", {"negatives": "hard"}),
    "fever-mined": ("fever", {"negatives": "mined", "pool_size": 5}),
}


def own_loop_datamodule(name):
    task, options = OWN_LOOPS[name]
    return TASKS[task].build(**options)


def record_own_loop(name):
    """Save after two batches of the second epoch, and describe the rest of that epoch."""
    datamodule = own_loop_datamodule(name)
    datamodule.resample(1, scorer=Scorer(datamodule))
    loader = datamodule.train_dataloader()
    batches = iter(loader)
    next(batches), next(batches)
    torch.save({"loader": loader.state_dict(), "datamodule": datamodule.state_dict()}, "loop.pt")
    _store("loop.pt", STORED / "loops" / f"{name}.pt")
    return [digest(batch) for batch in batches]
