"""DistMult (Yang et al. 2015) and ComplEx (Trouillon et al. 2016).

Both use the N3 regulariser of Lacroix et al. (2018).
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import ClassVar

import torch
from torch import Tensor, nn

from freshbatch import options
from freshbatch.links.datamodule import LinkDataModule

from ..common.embedding import Embedding
from .predictor import LinkPredictor, check_size


class _Factorization(LinkPredictor):
    _REALS_PER_DIMENSION: ClassVar[int]

    def __init__(
        self,
        num_entities: int,
        num_relations: int,
        *,
        dim: int = 128,
        lr: float = 0.02,
        lr_decay: float = 0.75,
        n3: float = 0.005,
        k: int | Sequence[int] = (1, 3, 10),
        top_k: int = 10,
        sparse: bool = False,
        fast_step: bool = False,
    ) -> None:
        super().__init__(num_entities, dim=dim, lr=lr, lr_decay=lr_decay, k=k, top_k=top_k)
        self._set_step_options(sparse, fast_step)
        self.n3 = options.number("n3", n3, 0)
        width = self.dim * self._REALS_PER_DIMENSION
        self.entities = Embedding(self.num_entities, width, self.sparse)
        self.num_relations = options.whole_number("num_relations", num_relations, 1)
        self.relations = Embedding(self.num_relations, width)
        for embedding in (self.entities, self.relations):
            nn.init.normal_(embedding.weight, std=0.05)

    def embed(self) -> Tensor:
        return self.entities.weight

    def _relation_vectors(self) -> Tensor:
        return self.relations.weight

    def _check_sizes(self, datamodule: LinkDataModule) -> None:
        super()._check_sizes(datamodule)
        check_size("num_relations", self.num_relations, datamodule.num_relations)

    @abstractmethod
    def _cubed_norm(self, vectors: Tensor) -> Tensor:
        """Sum the cubed moduli of each vector's entries, as [n]."""

    def _penalty(self, head: Tensor, relation: Tensor, tail: Tensor) -> Tensor:
        relations = self._cubed_norm(self.relations(relation))
        return self.n3 * (self._cubed_norm(head) + relations + self._cubed_norm(tail))

    def _entity_penalty(self, vectors: Tensor) -> Tensor:
        return self.n3 * self._cubed_norm(vectors)


class DistMult(_Factorization):
    """Scores sum(head * relation * tail).

    The score is symmetric, so the model can only learn directions from reciprocal relations.

    Args:
        dim: The width of the embeddings.
        lr: Adam's learning rate.
        lr_decay: What each epoch multiplies the learning rate by.
        n3: The weight of the cubed 3-norms of the three embeddings in an edge.
        k: The cut-offs of Hits.
        top_k: The length of the lists that `trainer.predict` gives.
        sparse: Update only the embeddings that a batch uses, which is faster for large tables.
        fast_step: On CUDA, replay each step from a captured graph. See docs/training-speed.md.

    Example:
        >>> model = DistMult(num_entities=5, num_relations=2)
        >>> model.score_tails(torch.tensor([0, 3]), torch.tensor([1, 1])).shape
        torch.Size([2, 5])
    """

    _REALS_PER_DIMENSION = 1

    def _query(self, kept: Tensor, relation: Tensor, for_head: bool) -> Tensor:
        return kept.mul(self.relations(relation))

    def _cubed_norm(self, vectors: Tensor) -> Tensor:
        return vectors.abs().pow(3).sum(-1)


class ComplEx(_Factorization):
    """Scores Re(sum(head * relation * conj(tail))) over `dim` complex numbers.

    It takes the arguments of `DistMult`. An embedding holds the real parts, then the imaginary.

    Example:
        >>> model = ComplEx(num_entities=5, num_relations=2)
        >>> model(torch.tensor([0, 3]), torch.tensor([1, 1]), torch.tensor([4, 2])).shape
        torch.Size([2])
    """

    _REALS_PER_DIMENSION = 2

    def _query(self, kept: Tensor, relation: Tensor, for_head: bool) -> Tensor:
        return complex_product(kept, self.relations(relation), for_head)

    def _cubed_norm(self, vectors: Tensor) -> Tensor:
        real, imaginary = vectors.square().chunk(2, -1)
        squared = real + imaginary
        # This is several times faster than pow(1.5). The clamp keeps the gradient finite at 0.
        return (squared * squared.clamp(min=torch.finfo(squared.dtype).tiny).sqrt()).sum(-1)


def complex_product(left: Tensor, right: Tensor, conjugates_right: bool) -> Tensor:
    """Multiply vectors of complex numbers that hold their real parts, then their imaginary ones."""
    (a, b), (c, d) = left.chunk(2, -1), right.chunk(2, -1)
    d = -d if conjugates_right else d
    return torch.cat([a * c - b * d, a * d + b * c], dim=-1)
