"""The peers' environments. Each needs versions that freshbatch, or another peer, rules out."""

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
# RecBole reads its own checkpoints, which hold more than weights.
VARIABLES = {"TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD": "1"}

_STAMP = "installed"


def find(folder: Path, peer: str) -> Path | None:
    """The peer's interpreter, if its environment was made to the end."""
    return folder / peer / "bin" / "python" if (folder / peer / _STAMP).exists() else None


def make(folder: Path) -> bool:
    """Make or complete all of them, with the release of torch that is here. True if all worked."""
    same_torch = f"torch=={torch.__version__.partition('+')[0]}"
    for peer, requirements in REQUIREMENTS.items():
        print(f"Making {folder / peer}", flush=True)
        (folder / peer / _STAMP).unlink(missing_ok=True)
        install = [str(folder / peer / "bin" / "python"), "-m", "pip", "install", "--quiet"]
        steps = (
            [sys.executable, "-m", "venv", str(folder / peer)],
            [*install, same_torch],  # first, or a peer's own range would pull in another
            [*install, same_torch, *requirements],
        )
        if all(subprocess.run(step, check=False).returncode == 0 for step in steps):
            (folder / peer / _STAMP).write_text("\n".join([same_torch, *requirements, ""]))
        else:
            print(f"{peer} could not be installed, and will be shown as missing.", file=sys.stderr)
    return all(find(folder, peer) for peer in REQUIREMENTS)
