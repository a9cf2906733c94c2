"""Training and testing BPR on Online Retail: whole processes, each with its default settings."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from baselines import processes
from plan import OURS, Case, Contender, Settings

IMPATIENT = f"{OURS}, patience=1"
NEEDS_RETAIL = "needs --data with online_retail/split"


def cases(settings: Settings) -> Iterator[Case]:
    split = (settings.data or Path()) / "online_retail" / "split"
    is_there = settings.data is not None and split.is_dir()
    yield Case(
        "retail",
        "Online Retail, BPR, whole process on one thread",
        [
            Contender(OURS, partial(processes.ours, split=split)),
            Contender(IMPATIENT, partial(processes.ours, split=split, more=("patience=1",))),
            Contender("RecBole", partial(processes.recbole, split=split), "recbole"),
        ],
        rounds=1,
        left_out=None if is_there else NEEDS_RETAIL,
    )
