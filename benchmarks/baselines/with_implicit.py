"""implicit's `recommend`, for all users in one call."""

from functools import partial

import numpy as np
import torch
from plan import DIM, TOP_K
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
