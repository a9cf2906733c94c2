"""A search on Online Retail with and without pruning, each as a whole process on one thread."""

import csv
import statistics
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from baselines import processes
from plan import OURS, Case, Contender, Settings
from timing import Turns

from suites.retail import NEEDS_RETAIL

UNPRUNED = f"{OURS}, no pruning"
TRIALS = 30
BEST, PRUNED = "best validation NDCG@10", "pruned"
USUAL_OVERHEAD, MOST_OVERHEAD = "median seconds between trainings", "most seconds between trainings"


def _search(turns: Turns, split: Path, prunes: bool) -> None:
    Path("clock.txt").unlink(missing_ok=True)
    options = f"n_trials={TRIALS}", f"prune={prunes}"
    processes.run_timed(
        turns,
        *processes.train_command(split),
        "search=bpr",
        *(f"hydra.sweeper.{option}" for option in options),
        f"hydra.sweep.dir=search-{(stamp := time.time_ns())}",
        "+callbacks.clock._target_=baselines.training_clock.TrainingClock",
    )
    with Path(f"search-{stamp}/trials.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    moments = list(map(float, Path("clock.txt").read_text().split()))
    # The first gap is left out, as it has the first test and the first plots, which import code.
    gaps = [start - end for end, start in zip(moments[3::2], moments[4::2], strict=False)]
    turns.result.facts = {
        BEST: float(rows[0]["score"]),
        PRUNED: sum(row["status"] == "pruned" for row in rows),
        USUAL_OVERHEAD: statistics.median(gaps),
        MOST_OVERHEAD: max(gaps),
    }


def cases(settings: Settings) -> Iterator[Case]:
    split = (settings.data or Path()) / "online_retail" / "split"
    is_there = settings.data is not None and split.is_dir()
    yield Case(
        "search",
        f"Online Retail, a search of {TRIALS} trials on one thread",
        [
            Contender(OURS, partial(_search, split=split, prunes=True)),
            Contender(UNPRUNED, partial(_search, split=split, prunes=False)),
        ],
        rounds=1,
        left_out=None if is_there else NEEDS_RETAIL,
    )
