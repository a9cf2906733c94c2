"""Sampling and padding on a GPU, with each number of warps that a Triton program may have."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from plan import NEGATIVES, OURS, Case, Contender, Settings, short
from synthetic import Pairs
from timing import Turns

from freshbatch import BPRDataModule, Ragged
from freshbatch.ops.triton_launch import DEFAULT_WARPS, WARP_CHOICES, WARPS_VARIABLE
from suites.pairs import WHOLE_CHUNK, time_ours

_PADDED_WIDTH = 512


def _pad(turns: Turns, pairs: Pairs) -> None:
    with turns.setting_up():
        table = Ragged.from_sorted(pairs.array(), (pairs.rows, pairs.ids), indexed=False)
        table, rows = table.to(turns.device), torch.randperm(pairs.rows, device=turns.device)
    table.pad(rows, _PADDED_WIDTH)
    turns.repeat(lambda: table.pad(rows, _PADDED_WIDTH))


def cases(settings: Settings) -> Iterator[Case]:
    """The default comes first, so that a ratio below 1 shows a better choice."""
    pairs = Pairs.like_movielens(settings.scratch, settings.sizes[0])
    counts = sorted(WARP_CHOICES, key=lambda count: count != DEFAULT_WARPS)

    def case(key: str, what: str, work: Callable[[Turns], None]) -> Case:
        contenders = [
            Contender(f"{OURS}, warps: {count}", work, variables={WARPS_VARIABLE: str(count)})
            for count in counts
        ]
        title = f"{what} by the number of warps, {short(pairs.count)} pairs"
        return Case(f"warps/{key}", title, contenders, pairs.write)

    triples = partial(time_ours, module=BPRDataModule, pairs=pairs, check=None)
    yield case(
        "making", "Triples", partial(triples, num_negatives=NEGATIVES, batch_size=WHOLE_CHUNK)
    )
    yield case("padding", "`Ragged.pad`", partial(_pad, pairs=pairs))
