"""Trains each case in a process that SIGKILL ends in mid-epoch. Prints their exit codes."""

import json
import multiprocessing
import os
import signal
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[3]))

from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint

from tests.contract.cases import CASES


def die(trainer, *_):
    if trainer.global_step == 8:
        os.kill(os.getpid(), signal.SIGKILL)


def train(name):
    saver = ModelCheckpoint(sys.argv[1], name, every_n_train_steps=7)
    callbacks = [saver, LambdaCallback(on_before_backward=die)]
    CASES[name].fit(callbacks=callbacks, enable_checkpointing=True)


ends = {}
for name in CASES:
    process = multiprocessing.get_context("fork").Process(target=train, args=(name,))
    process.start()
    process.join()
    ends[name] = process.exitcode
print(json.dumps(ends))
