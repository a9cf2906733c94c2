"""Tools for the tests of the command, and classes that their configs name."""

import csv
import logging
import os
import signal
import subprocess
import sys
import warnings
from unittest import mock

import torch
from lightning.pytorch import Callback

from freshbatch.cli import main
from tests.conftest import ROOT

DATAMODULES = ["bpr", "observation", "user_batch", "fever", "graph", "neighbor", "link", "itemset"]
QUICK = ("trainer.max_epochs=1", "trainer.limit_train_batches=2", "plots=false")
SMALL = ("datamodule=itemset", *QUICK)


def sweep(folder, *overrides):
    """Run a sweep in this process. Returns its exit status, and the rows of its CSV."""
    status = 0
    with mock.patch.object(sys, "argv", ["freshbatch", *overrides, f"hydra.sweep.dir='{folder}'"]):
        try:
            main()
        except SystemExit as error:
            status = error.code
    return status, read_csv(folder / "trials.csv") if (folder / "trials.csv").exists() else None


def read_csv(path):
    with path.open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def run_process(folder, *overrides):
    # An inherited PYTHONPATH may name the Lightning that is being tested.
    search_path = filter(None, [str(ROOT), os.environ.get("PYTHONPATH")])
    return subprocess.run(
        [sys.executable, ROOT / "train.py", *overrides],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(search_path)},
        capture_output=True,
        text=True,
        timeout=140,
    )


def mishap(kind="${kind}", epoch=0):
    """The override that adds a Mishap. By default, `+kind=` says which."""
    return f"trainer.callbacks=[{{_target_:tests.cli.helpers.Mishap,kind:'{kind}',epoch:{epoch}}}]"


class Mishap(Callback):
    """Does something bad after the first step of an epoch. An unknown kind does nothing."""

    def __init__(self, kind, epoch):
        self.kind, self.epoch = kind, epoch

    def on_train_batch_end(self, trainer, module, outputs, batch, batch_idx):
        if (trainer.current_epoch, batch_idx) != (self.epoch, 0):
            return
        match self.kind:
            case "raise":
                raise RuntimeError("planted\nfault")
            case "exit":
                sys.exit(3)
            case "spoil":
                next(module.parameters()).data.fill_(torch.nan)
            case "interrupt":
                raise KeyboardInterrupt
            case "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            case "litter":
                torch.set_default_dtype(torch.float64)
                torch.set_num_threads(torch.get_num_threads() + 1)
                torch.use_deterministic_algorithms(True)
                torch.rand(5)
                os.environ["LITTER"] = "1"
                warnings.simplefilter("error")
                logging.disable()
                raise RuntimeError("littered")
