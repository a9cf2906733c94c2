import doctest
import importlib
import subprocess
import sys

import pytest

from tests.conftest import ROOT

FOLDERS = {"datamodules": "freshbatch", "models": "freshbatch/models", "conf": "freshbatch/conf"}


def installed_files():
    return {
        f"{package}/{path.relative_to(ROOT / folder).as_posix()}": path
        for folder, package in FOLDERS.items()
        for path in (ROOT / folder).rglob("*")
        if path.suffix in (".py", ".yaml", ".typed")
    }


@pytest.mark.parametrize(
    "name",
    [
        name.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
        for name, path in sorted(installed_files().items())
        if ">>> " in path.read_text(encoding="utf-8")
    ],
)
def test_docstring_examples(name):
    result = doctest.testmod(importlib.import_module(name))
    assert result.attempted > 0
    assert result.failed == 0


def test_importing_loads_nothing_heavy_or_optional_and_leaves_cuda_alone():
    code = """
import sys, torch, lightning
def refuse(*_):
    sys.exit("CUDA was started")
torch.cuda._lazy_init = torch.cuda.is_available = refuse
before = set(sys.modules)
import freshbatch, freshbatch.models
print(*set(sys.modules) - before)
"""
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "freshbatch.recsys.bpr" in loaded
    heavy = {"numba", "pooch", "triton", "pandas", "polars", "hydra", "pytorch_lightning"}
    extras = {"torch_geometric", "transformers", "matplotlib", "optuna", "joblib", "tensorboard"}
    assert not (heavy | extras) & set(loaded)
