"""Set-up time and peak memory at FEVER's size, on synthetic titles and claims."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from plan import OURS, Case, Contender, Settings
from synthetic_claims import write_claims
from timing import Turns

from freshbatch import FeverDataModule
from suites.loader import time_start


def _set_up(turns: Turns, folder: Path) -> None:
    time_start(turns, partial(FeverDataModule, folder, device=turns.device), whole_epoch=True)


def cases(settings: Settings) -> Iterator[Case]:
    titles, claims, held_out = (2000, 200, 20) if settings.quick else (5_400_000, 145_000, 9999)
    folder, cache = (
        settings.scratch / "claims",
        {"FRESHBATCH_CACHE": str(settings.scratch / "cache")},
    )
    yield Case(
        "fever_scale",
        f"Set-up and an epoch, {titles:,} titles, {claims:,} claims",
        [
            Contender(f"{OURS}, {name}", partial(_set_up, folder=folder), variables=cache)
            for name in ("empty cache", "from the cache")
        ],
        partial(write_claims, folder, titles, claims, held_out),
        rounds=1,
    )
