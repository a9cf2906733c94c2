"""The BPR loss (Rendle et al. 2009), for models that score by a dot product."""

from torch import Tensor
from torch.nn import functional

from freshbatch.bpr import BPRBatch
from freshbatch.errors import DataError


def as_triples(batch: BPRBatch, model: object) -> tuple[Tensor, Tensor, Tensor]:
    """user [B], pos [B] and neg [B, K], from either layout."""
    if len(batch) != 3 or batch[2].is_floating_point():
        raise DataError(
            f"{type(model).__name__} trains on (user, pos, neg) triples. "
            "Use BPRDataModule (datamodule=bpr)."
        )
    user, pos, neg = batch
    return user, pos, neg.reshape(len(user), -1)


def bpr_loss(users: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
    """The mean over triples, from embeddings [B, D], [B, D] and [B, K, D]."""
    loss: Tensor = functional.softplus((users[:, None] * (negatives - positives[:, None])).sum(-1))
    return loss.mean()


def squared_norm(users: Tensor, positives: Tensor, negatives: Tensor) -> Tensor:
    """The mean over triples of their three embeddings' squared norms."""
    total = users.square().sum() + positives.square().sum()
    return (total + negatives.square().sum() / negatives.shape[1]) / len(users)
