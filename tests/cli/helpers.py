"""Tools for the tests of the command, and classes that their configs name."""

import csv
import logging
import multiprocessing
import os
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path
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
    status = status_of(*overrides, f"hydra.sweep.dir='{folder}'")
    return status, read_csv(folder / "trials.csv") if (folder / "trials.csv").exists() else None


def status_of(*arguments):
    """Run the command in this process, and return its exit status."""
    with mock.patch.object(sys, "argv", ["freshbatch", *arguments]):
        try:
            main()
        except SystemExit as error:
            return error.code
    return 0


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


class TerminatesOnce(Callback):
    """Sends SIGTERM in the step or validation batch that the environment's STOP_AT names.

    The environment is no part of a run's config, so the same command can run again unharmed.
    """

    def on_train_batch_end(self, trainer, *_):
        self._send(trainer, "step")

    def on_validation_batch_end(self, trainer, *_):
        self._send(trainer, "validation")

    def _send(self, trainer, moment):
        here = f"{Path(trainer.default_root_dir).name} {moment} {trainer.global_step}"
        if os.environ.get("STOP_AT") == here and trainer.is_global_zero:
            is_spawned = multiprocessing.parent_process() is not None
            os.kill(os.getppid() if is_spawned else os.getpid(), signal.SIGTERM)
            time.sleep(0.5 * is_spawned)  # the parent has to pass it on


STOPPER = "+callbacks.stop._target_=tests.cli.helpers.TerminatesOnce"


def weights(path):
    return torch.load(path)["state_dict"]


def assert_same_weights(left, right):
    torch.testing.assert_close(weights(left), weights(right), rtol=0, atol=0)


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
