"""RotatE (Sun et al. 2019), in which a relation rotates the head towards the tail."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from freshbatch import options
from freshbatch.links.datamodule import LinkDataModule

from ..common.embedding import Embedding
from .factorization import complex_product
from .predictor import LinkPredictor, check_size


class RotatE(LinkPredictor):
    """Scores -|head * rotation - tail|² over `dim` complex numbers.

    The paper sums the moduli instead. The squared distance is a dot product once each vector has
    two more entries, so a pool or the whole graph is scored by one matrix product.

    Args:
        dim: The number of complex numbers in an embedding.
        lr: Adam's learning rate.
        lr_decay: What each epoch multiplies the learning rate by.
        l2: The weight of the squared norms of an edge's two entities.
        k: The cut-offs of Hits.
        top_k: The length of the lists that `trainer.predict` gives.
        fast_step: On CUDA, replay each step from a captured graph. See docs/training-speed.md.

    Example:
        >>> model = RotatE(num_entities=5, num_relations=2)
        >>> model.score_tails(torch.tensor([0, 3]), torch.tensor([1, 1])).shape
        torch.Size([2, 5])
    """

    def __init__(
        self,
        num_entities: int,
        num_relations: int,
        *,
        dim: int = 128,
        lr: float = 0.02,
        lr_decay: float = 0.75,
        l2: float = 0.03,
        k: int | Sequence[int] = (1, 3, 10),
        top_k: int = 10,
        fast_step: bool = False,
    ) -> None:
        super().__init__(num_entities, dim=dim, lr=lr, lr_decay=lr_decay, k=k, top_k=top_k)
        self._set_step_options(False, fast_step)
        self.l2 = options.number("l2", l2, 0)
        self.num_relations = options.whole_number("num_relations", num_relations, 1)
        self.entities = Embedding(self.num_entities, 2 * self.dim)
        # Angles are in half turns, so that they learn about as fast as the entities do.
        self.relations = Embedding(self.num_relations, self.dim)
        nn.init.normal_(self.entities.weight, std=0.05)
        nn.init.uniform_(self.relations.weight, -1, 1)

    def embed(self) -> Tensor:
        """[num_entities, 2 * dim + 2]: the real parts, the imaginary ones, -|entity|² and 1."""
        entities = self.entities.weight
        squares = entities.square().sum(1, keepdim=True, dtype=entities.dtype)
        return torch.cat([entities, -squares, torch.ones_like(squares)], dim=1)

    def _query(self, kept: Tensor, relation: Tensor, for_head: bool) -> Tensor:
        entity, negative_square, one = kept.split([2 * self.dim, 1, 1], -1)
        angles = math.pi * self.relations(relation)
        rotated = complex_product(entity, torch.cat([angles.cos(), angles.sin()], -1), for_head)
        rest = torch.cat([one, negative_square], -1).expand(*rotated.shape[:-1], 2)
        return torch.cat([2 * rotated, rest], dim=-1)

    def _entity_penalty(self, vectors: Tensor) -> Tensor:
        return -self.l2 * vectors[..., -2]

    def _relation_vectors(self) -> Tensor:
        return math.pi * self.relations.weight

    def _check_sizes(self, datamodule: LinkDataModule) -> None:
        super()._check_sizes(datamodule)
        check_size("num_relations", self.num_relations, datamodule.num_relations)
