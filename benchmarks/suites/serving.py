"""One user's list beside its matrix-vector product, and fitting ALS beside implicit."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import torch
from baselines import with_implicit
from plan import (
    ALS_ALPHA,
    ALS_ITERATIONS,
    ALS_L2,
    ALS_STEPS,
    DIM,
    OURS,
    Case,
    Contender,
    Settings,
    short,
)
from synthetic import Pairs
from timing import Turns

from freshbatch import BPRDataModule
from suites.retail import NEEDS_RETAIL

PRODUCT, IMPLICIT = "matrix-vector product alone", "implicit"
CATALOGUES, WIDTHS = (100_000, 1_000_000), (64, 256)
_USERS, CALLS = 10_000, 50


def _recommend(turns: Turns, items: int) -> None:
    from freshbatch.models import MatrixFactorization  # here, so that start-up inherits no Numba

    user = np.random.default_rng(0).integers(_USERS, size=3 * items)
    columns = {"user": user.astype(str), "item": (np.arange(len(user)) % items).astype(str)}
    with turns.setting_up():
        datamodule = BPRDataModule(pa.table(columns))
        model = MatrixFactorization(datamodule.num_users, items, dim=DIM).take_ids(datamodule)
        users = model.to(turns.device).user_ids[:CALLS].tolist()
        model.recommend(users[:1], data=datamodule)
    turns.repeat(lambda: [model.recommend([one], data=datamodule) for one in users])


def _multiply(turns: Turns, items: int) -> None:
    table, users = (torch.randn(n, DIM, device=turns.device) for n in (items, CALLS))
    turns.repeat(lambda: [torch.mv(table, user)[0].item() for user in users])


def _solve(turns: Turns, pairs: Pairs, dim: int) -> None:
    from freshbatch.models import ALS

    datamodule = BPRDataModule(pairs.matrix(), split="none")

    def fit() -> None:
        model = ALS(
            pairs.rows,
            pairs.ids,
            dim=dim,
            l2=ALS_L2,
            alpha=ALS_ALPHA,
            iterations=ALS_ITERATIONS,
            steps=ALS_STEPS,
        )
        model.to(turns.device).solve(datamodule)

    fit()
    turns.repeat(fit)


def _retail_pairs(split: Path, folder: Path) -> Pairs:
    """The training pairs, in the file that a peer's environment can read too."""
    matrix = BPRDataModule(split, cache=False).matrix()
    np.save(path := folder / "retail-pairs.npy", np.stack(matrix.nonzero(), 1).astype(np.int32))
    return Pairs(path, *matrix.shape, matrix.nnz)


def cases(settings: Settings) -> Iterator[Case]:
    for items in (1000,) if settings.quick else CATALOGUES:
        rows = [
            Contender(OURS, partial(_recommend, items=items)),
            Contender(PRODUCT, partial(_multiply, items=items)),
        ]
        yield Case(
            f"serving/{short(items)}",
            f"{CALLS} calls of `recommend`, each for one user among {items:,} items",
            rows,
        )

    synthetic = Pairs.like_movielens(settings.scratch, min(settings.sizes[0], 2_000_000))
    split = (settings.data or Path()) / "online_retail" / "split"
    is_there = settings.data is not None and split.is_dir()
    retail = _retail_pairs(split, settings.scratch) if is_there else synthetic
    for name, pairs, title, left_out in (
        ("synthetic", synthetic, f"{short(synthetic.count)} pairs", None),
        ("retail", retail, "Online Retail", None if is_there else NEEDS_RETAIL),
    ):
        for dim in WIDTHS[:1] if settings.quick else WIDTHS:
            rows = [Contender(OURS, partial(_solve, pairs=pairs, dim=dim))]
            if settings.device == "cpu":
                fit = partial(with_implicit.fit, pairs=pairs, dim=dim)
                rows.append(Contender(IMPLICIT, fit, "implicit"))
            heading = f"Fitting ALS, {title}, {dim} dimensions"
            yield Case(f"serving/als-{name}-{dim}", heading, rows, pairs.write, left_out=left_out)
