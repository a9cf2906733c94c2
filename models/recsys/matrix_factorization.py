"""Matrix factorisation with the BPR loss (Rendle et al. 2009)."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from freshbatch import options
from freshbatch.ops import host
from freshbatch.recsys.batches import BPRBatch

from ..common.embedding import Embedding
from ..common.fast_step import replayable
from .bpr_loss import as_triples, bpr_loss_of_vectors, bpr_terms
from .recommender import Recommender
from .shared_loss import PoolBatch, pair_norms, pool_loss


class MatrixFactorization(Recommender):
    """Scores a pair by the dot product of two embeddings.

    It trains on `BPRDataModule` by the BPR loss, or on any shared layout by `sampled_softmax`.

    Args:
        dim: The width of the embeddings.
        lr: Adam's learning rate.
        lr_decay: What each epoch multiplies the learning rate by.
        l2: The weight of the squared norms of the three embeddings in a triple.
        k: The cut-offs of the validation and test metrics.
        top_k: The length of the lists that `trainer.predict` gives.
        sparse: Update only the embeddings that a batch uses, which is faster for large tables.
        fast_step: On CUDA, replay each step from a captured graph. See docs/training-speed.md.

    Example:
        >>> model = MatrixFactorization(num_users=3, num_items=5)
        >>> model(torch.tensor([0, 2]), torch.tensor([4, 1])).shape
        torch.Size([2])
        >>> model.score_all(torch.tensor([0, 2])).shape
        torch.Size([2, 5])
    """

    _FORWARD_SCORES_PAIRS = True

    def __init__(
        self,
        num_users: int,
        num_items: int,
        *,
        dim: int = 64,
        lr: float = 0.03,
        lr_decay: float = 0.8,
        l2: float = 0.009,
        k: int | Sequence[int] = (10, 20),
        top_k: int = 10,
        sparse: bool = False,
        fast_step: bool = False,
    ) -> None:
        super().__init__(num_users, num_items, k=k, top_k=top_k)
        self._set_step_options(sparse, fast_step)
        dim = options.whole_number("dim", dim, 1)
        self._set_learning_rate(lr, lr_decay)
        self.l2 = options.number("l2", l2, 0)
        self.users = Embedding(self.num_users, dim, self.sparse)
        self.items = Embedding(self.num_items, dim, self.sparse)
        for embedding in (self.users, self.items):
            nn.init.normal_(embedding.weight, std=0.01)

    def user_vectors(self, user: Tensor) -> Tensor:
        vectors: Tensor = self.users(user)
        return vectors

    def item_vectors(self) -> Tensor:
        return self.items.weight

    def forward(self, user: Tensor, item: Tensor) -> Tensor:
        """The score of each pair. `user` and `item` broadcast."""
        if self._overrides_vectors(MatrixFactorization):
            return self._dot_pairs(user, item)
        return torch.linalg.vecdot(self.users(user), self.items(item))  # type: ignore[no-any-return]

    @replayable
    def training_step(self, batch: BPRBatch | PoolBatch, batch_idx: int) -> Tensor:
        if isinstance(batch, PoolBatch):
            users, items = self._user_and_item_vectors(batch.user)
            norms = pair_norms(self.users.weight, self.items.weight, batch, self.sparse)
            loss = pool_loss(users, items, batch, self.sparse and items.is_leaf) + self.l2 * norms
            self._log_loss(loss, len(batch.pos))
            return loss
        triples, weight = as_triples(batch, self)
        ranking, norms = bpr_terms(
            self.users.weight, self.items.weight, triples, self.sparse, weight
        )
        if self._overrides_vectors(MatrixFactorization):
            ranking = bpr_loss_of_vectors(*self._user_and_item_vectors(triples[0]), triples, weight)
        loss = ranking + self.l2 * norms
        self._log_loss(loss, len(triples[0]))
        return loss

    def _has_serial_step(self) -> bool:
        return host.suits_kernels(self.users.weight)
