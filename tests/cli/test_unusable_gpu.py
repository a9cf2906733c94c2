"""A GPU that torch cannot use is reported once. A script stands in for NVIDIA's nvidia-smi."""

import os

import pytest
import torch

from freshbatch import DataError
from freshbatch.cli import unusable_gpu
from tests.cli.helpers import SMALL, sweep
from tests.helpers import run_cli

pytestmark = pytest.mark.skipif(os.name != "posix", reason="the stand-in is a shell script")

REPORT = """
==============NVSMI LOG==============

Driver Version                            : 550.54.15
CUDA Version                              : 12.4

Attached GPUs                             : 1
"""


def refuse_to_start():
    raise RuntimeError("The NVIDIA driver on your system is too old")


@pytest.fixture
def machine(tmp_path, monkeypatch):
    def pretend(torch_cuda, status=0, starts=False):
        (script := tmp_path / "nvidia-smi").write_text(
            f"#!/bin/sh\necho '{REPORT}'\nexit {status}\n"
        )
        script.chmod(0o755)
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
        monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
        monkeypatch.setattr(torch.version, "cuda", torch_cuda)
        monkeypatch.setattr(torch.cuda, "init", (lambda: None) if starts else refuse_to_start)
        unusable_gpu._problem.cache_clear()

    yield pretend
    unusable_gpu._problem.cache_clear()


@pytest.mark.parametrize(
    ("build", "cause"), [(None, "is a build without CUDA"), ("13.0", "CUDA 13.0, which is too new")]
)
def test_the_cause_and_the_remedy(machine, build, cause):
    machine(build)
    assert cause in unusable_gpu.cpu_notice("auto")
    assert "Install a build for CUDA 12" in unusable_gpu.cpu_notice("auto")
    assert unusable_gpu.usable_accelerator("auto") == "cpu"
    for accelerator in ("gpu", "cuda"):
        with pytest.raises(DataError, match=f"accelerator={accelerator} cannot be used.*{cause}"):
            unusable_gpu.usable_accelerator(accelerator)
    assert (unusable_gpu.cpu_notice("cpu"), unusable_gpu.usable_accelerator("cpu")) == (None, "cpu")


@pytest.mark.parametrize(
    ("facts", "variables"),
    [
        ({"torch_cuda": "12.8"}, {}),
        ({"torch_cuda": "11.8"}, {}),
        ({"torch_cuda": "13.0", "starts": True}, {}),
        ({"torch_cuda": None, "status": 6}, {}),
        ({"torch_cuda": None}, {"CUDA_VISIBLE_DEVICES": ""}),
        ({"torch_cuda": None}, {"PATH": "/nowhere"}),
    ],
)
def test_a_gpu_that_works_or_is_hidden_or_absent_is_not_mentioned(
    machine, monkeypatch, facts, variables
):
    machine(**facts)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert unusable_gpu.cpu_notice("auto") is None
    assert unusable_gpu.usable_accelerator("auto") == "auto"


def test_a_run_and_a_sweep_each_say_it_once_and_train_on_the_cpu(
    machine, monkeypatch, tmp_path, capfd
):
    machine("13.0")
    monkeypatch.setattr("lightning.pytorch.accelerators.CUDAAccelerator.is_available", lambda: True)
    assert run_cli(tmp_path / "run", *SMALL)
    assert "".join(capfd.readouterr()).count("Running on the CPU") == 1
    assert sweep(tmp_path / "sweep", "-m", *SMALL, "seed=0,1")[0] == 0
    assert "".join(capfd.readouterr()).count("Running on the CPU") == 1
