"""Whole training runs on a folder of train, val and test: ours and RecBole's."""

import gzip
import json
import os
import resource
import subprocess
import sys
from pathlib import Path

from timing import Turns

from baselines import with_recbole

NDCG, CPU_SECONDS = "test NDCG@10", "CPU seconds"
_BENCHMARKS = Path(__file__).resolve().parent.parent


def run_timed(turns: Turns, *arguments: str) -> None:
    # On one thread, where neither burns CPU seconds in waiting for another.
    environment = os.environ | {"OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
    environment["PYTHONPATH"] = str(_BENCHMARKS)
    with turns.lap():
        subprocess.run([sys.executable, *arguments], env=environment, check=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
    turns.result.peak_bytes = peak if sys.platform == "darwin" else peak * 1024


def train_command(split: Path) -> tuple[str, ...]:
    return (
        str(_BENCHMARKS.parent / "train.py"),
        f"datamodule.source='{split}'",
        "trainer.accelerator=cpu",
    )


def _whole_process(turns: Turns, *arguments: str) -> None:
    run_timed(turns, *arguments)
    result, metrics = turns.result, json.loads(Path("metrics.json").read_text())
    result.facts = {CPU_SECONDS: result.cpu_seconds[-1], NDCG: metrics["test/ndcg@10"]}


def ours(turns: Turns, split: Path, more: tuple[str, ...] = ()) -> None:
    more = ("strong_baselines=false", *more)  # RecBole trains one model too
    _whole_process(turns, *train_command(split), "datamodule=bpr", "hydra.run.dir=.", *more)


def recbole(turns: Turns, split: Path) -> None:
    Path("split").mkdir()
    for part in ("train", "val", "test"):
        path = next(split.glob(f"{part}.csv*"))
        text = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        rows = text.decode().partition("\n")[2].replace(",", "\t")
        Path(f"split/split.{part}.inter").write_text(with_recbole.HEADER + rows)
    _whole_process(turns, "-c", "from baselines.with_recbole import train_bpr; train_bpr()")
