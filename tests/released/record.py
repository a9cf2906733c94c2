"""Rebuilds the records: `python -m tests.released.record [name ...]`, from the repository's root.

Run this only while the source is that of a released commit, and never to make a failing test pass.
The present records come from commit 0979bbb. To add a case, copy this folder into a checkout of
that commit, record there, and check that the diff only adds lines. After a new release, record
from its commit in the same way, so that what it added is kept too.

A file that is already in `stored/` is never replaced, since users hold checkpoints just like it.
Give a new run a new name. The recorded losses and metrics may differ in their last digits on
another CPU; keep the old ones.
"""

import json
import sys
from importlib import resources

from . import batches, checkpoints, interface, predictions, splits
from .helpers import RECORDS, workspace


def _each(describe, cases):
    described = {}
    for case in cases:
        with workspace():
            described[case] = describe(case)
    return described


def _configs():
    """The whole config for each DataModule, and for a model or a search the keys that it sets."""
    default = interface.config("")
    configs = {"": default}
    for group in ("datamodule", "model", "search"):
        files = (resources.files("freshbatch.conf") / group).iterdir()
        names = sorted(f.name.removesuffix(".yaml") for f in files if f.name.endswith(".yaml"))
        for name in names:
            base = configs[f"datamodule={name}"] if group == "search" else default
            configs[f"{group}={name}"] = {
                key: value
                for key, value in interface.config(f"{group}={name}").items()
                if group == "datamodule" or key.startswith(f"{group}.") or base.get(key) != value
            }
    return configs


RECORDERS = {
    "names": lambda: _each(interface.describe_name, interface.public_paths()),
    "datamodules": lambda: _each(interface.describe_datamodule, batches.TASKS),
    "models": lambda: _each(interface.describe_model, interface.model_paths()),
    "configs": _configs,
    "batches": lambda: _each(batches.describe, batches.CASES),
    "splits": lambda: _each(splits.describe, splits.RULES),
    "predictions": lambda: _each(predictions.describe, predictions.CASES),
    "python-runs": lambda: _each(checkpoints.record_python_run, checkpoints.PYTHON_RUNS),
    "command-runs": lambda: _each(checkpoints.record_command_run, checkpoints.COMMAND_RUNS),
    "stalled-run": lambda: _each(checkpoints.record_stalled_run, checkpoints.STALLED_RUNS),
    "own-loops": lambda: _each(checkpoints.record_own_loop, checkpoints.OWN_LOOPS),
}


def main(names):
    for name in names or RECORDERS:
        text = json.dumps(RECORDERS[name](), indent=1)
        (RECORDS / f"{name}.json").write_text(text + "\n", encoding="utf-8")


if __name__ == "__main__":
    main(sys.argv[1:])
