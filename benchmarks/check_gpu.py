"""The program behind scripts/check-gpu: the GPU tests and a short benchmark, in one table.

Exits with 1 if there is no usable GPU, a test or a benchmark fails, a target is missed, or the time
runs out.
"""

import argparse
import sys
import time
from importlib.util import find_spec
from pathlib import Path

REQUIRED = "torch triton lightning torchmetrics numpy scipy numba pyarrow filelock tqdm dateutil"
# What is skipped for want of each of the other modules.
OPTIONAL = {
    "pytest": "all tests are skipped",
    "hypothesis": "all tests are skipped",
    "xdist": "the tests run in one process",
    "torch_geometric": "the baseline for graphs, and the tests that build PyG graphs, are skipped",
    "transformers": "the test of BiEncoder is skipped",
    "hydra": "only the command line needs it, which is not checked here",
    "omegaconf": "only the command line needs it, which is not checked here",
    "pooch": "only downloads need it, which are not checked here",
}


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("scripts/check-gpu", description=__doc__)
    add, root = parser.add_argument, Path(__file__).resolve().parent.parent
    add("--rehearse", action="store_true", help="run on the CPU, at a tiny size")
    add("--seconds", type=int, default=540, help="the time limit, by default 540")
    add("--only", nargs="+", metavar="PART", help="`tests`, or the names of benchmark suites")
    add("-k", default="", metavar="EXPRESSION", help="chooses among the tests, as in pytest")
    add("--out", type=Path, default=root / "outputs" / "check-gpu", help="where the table goes")
    return parser


def main() -> int:
    started, arguments = time.monotonic(), parser().parse_args()
    if absent := [name for name in REQUIRED.split() if not find_spec(name)]:
        sys.exit(
            f"Error: {sys.executable} lacks {', '.join(absent)}. Install what is lacking, or set "
            "PYTHON to an interpreter that has it."
        )
    lacking = {name: effect for name, effect in OPTIONAL.items() if not find_spec(name)}
    from gpu_check.steps import check  # this imports what was just found to be there

    return check(arguments, lacking, started)


if __name__ == "__main__":
    sys.exit(main())
