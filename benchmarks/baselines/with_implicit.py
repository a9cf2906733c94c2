"""implicit's ALS: its `recommend` for all users in one call, and its `fit`."""

from functools import partial

import numpy as np
import torch
from plan import ALS_ALPHA, ALS_ITERATIONS, ALS_L2, DIM, TOP_K
from synthetic import Pairs
from timing import Turns, fastest


def recommend(turns: Turns, pairs: Pairs) -> None:
    """It asks for a BLAS on one thread, but can be faster with more, so both are tried."""
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    random, threads, seen = np.random.default_rng(0), torch.get_num_threads(), pairs.matrix()
    with turns.setting_up():
        model = AlternatingLeastSquares(factors=DIM, num_threads=threads)
        model.user_factors, model.item_factors = (
            random.standard_normal((count, DIM), np.float32) for count in seen.shape
        )

    def rank(blas_threads: int) -> None:
        with threadpool_limits(blas_threads, "blas"):
            model.recommend(np.arange(pairs.rows), seen, N=TOP_K)

    turns.repeat(fastest(turns, [partial(rank, count) for count in {1, threads}]))


def fit(turns: Turns, pairs: Pairs, dim: int) -> None:
    """Its `alpha` is a pair's whole confidence, and it always takes three steps, as we do here."""
    from implicit.cpu.als import AlternatingLeastSquares
    from threadpoolctl import threadpool_limits

    threads, matrix = torch.get_num_threads(), pairs.matrix()

    def solve(blas_threads: int) -> None:
        with threadpool_limits(blas_threads, "blas"):
            AlternatingLeastSquares(
                factors=dim,
                regularization=ALS_L2,
                alpha=1 + ALS_ALPHA,
                iterations=ALS_ITERATIONS,
                num_threads=threads,
            ).fit(matrix, show_progress=False)

    turns.repeat(fastest(turns, [partial(solve, count) for count in {1, threads}]))
