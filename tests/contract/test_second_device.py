"""Runs the checks in second_device/, which hold every DataModule and model to an accelerator.

They need a process of their own, because the pretend device changes torch for good. To run some of
them, name their file: `scripts/test tests/contract/second_device/checks.py -k lightgcn`.
"""

import subprocess
import sys

from tests.conftest import ROOT


def test_everything_works_on_a_second_device():
    command = [sys.executable, "-m", "pytest", "-q", "tests/contract/second_device/checks.py"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=600)
    assert result.returncode == 0, result.stdout[-20_000:] + result.stderr
