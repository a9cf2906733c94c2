"""The peers' environments. Each needs versions that freshbatch, or another peer, rules out."""

import shutil
import subprocess
import sys
from pathlib import Path

import torch

REQUIREMENTS = {
    "lenskit": ["lenskit==2025.8.1"],
    "recbole": ["recbole==1.2.1", "numpy==1.26.*", "pandas==2.*", "setuptools==79.*"],
    "rectools": ["rectools[torch]==0.19.*", "numpy==1.26.*"],
    "implicit": ["implicit==0.7.*"],
    # negative_sampling can be many times slower with NumPy 2.4.
    "pyg": ["torch-geometric==2.8.*", "numpy==1.26.*"],
}
# pyg-lib has no build for our torch, so conda-forge gives it an older one.
CONDA = {
    "pyg-lib": (["python=3.11", "pyg-lib=0.4", "pytorch=2.7.*=cpu*"], ["torch-geometric==2.6.*"])
}
# RecBole reads its own checkpoints, which hold more than weights.
VARIABLES = {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}

_STAMP = "installed"


def find(folder: Path, peer: str) -> Path | None:
    """The peer's interpreter, if its environment was made to the end."""
    return folder / peer / "bin" / "python" if (folder / peer / _STAMP).exists() else None


def make(folder: Path) -> bool:
    """Make or complete all of them. True if all worked."""
    for peer in (*REQUIREMENTS, *CONDA):
        print(f"Making {folder / peer}", flush=True)
        (folder / peer / _STAMP).unlink(missing_ok=True)
        steps = _steps(peer, folder / peer)
        if steps and all(subprocess.run(step, check=False).returncode == 0 for step in steps):
            (folder / peer / _STAMP).touch()
        else:
            print(f"{peer} could not be installed, and will be shown as missing.", file=sys.stderr)
    return all(find(folder, peer) for peer in (*REQUIREMENTS, *CONDA))


def _steps(peer: str, place: Path) -> list[list[str]]:
    """The commands that make an environment, with the release of torch that is here if it can."""
    install = [str(place / "bin" / "python"), "-m", "pip", "install", "--quiet"]
    if peer in REQUIREMENTS:
        same_torch = f"torch=={torch.__version__.partition('+')[0]}"
        return [
            [sys.executable, "-m", "venv", str(place)],
            [*install, same_torch],  # first, or a peer's own range would pull in another
            [*install, same_torch, *REQUIREMENTS[peer]],
        ]
    if (conda := next(filter(shutil.which, ("micromamba", "mamba", "conda")), None)) is None:
        print(f"{peer} needs micromamba, mamba or conda.", file=sys.stderr)
        return []
    packages, from_pypi = CONDA[peer]
    create = [conda, "create", "--yes", "--quiet", "--prefix", str(place), "-c", "conda-forge"]
    return [[*create, "pip", *packages], [*install, *from_pypi]]
