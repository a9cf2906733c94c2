"""Lets a model whose vectors depend on the training graph serve from its checkpoint alone."""

from typing import Any

import torch
from torch import Tensor

from .base import BaseModel
from .serving import answering

_KEY = "freshbatch_vectors"


class StoresVectors(BaseModel):
    """Saves the vectors that message passing gives. The graph would be a copy of the data."""

    _stored_vectors: Tensor | None = None
    _loading_vectors: Tensor | None = None

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        saved = checkpoint.get("state_dict", {})
        # Weight averaging saves other weights than the model has, and these vectors are not theirs.
        if all(
            n in saved and saved[n].data_ptr() == w.data_ptr() for n, w in self.named_parameters()
        ):
            with answering(self):
                vectors = self._vectors_from_graph()
            if (vectors := self._stored_vectors if vectors is None else vectors) is not None:
                checkpoint[_KEY] = vectors

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._loading_vectors = checkpoint.get(_KEY)

    def _load_from_state_dict(self, *arguments: Any) -> None:
        # The vectors belong to the weights that come with them, and to none that are loaded later.
        self._stored_vectors, self._loading_vectors = self._loading_vectors, None
        super()._load_from_state_dict(*arguments)

    def _vectors_from_graph(self) -> Tensor | None:
        """The vectors of all nodes, or None if the model has no graph."""
        raise NotImplementedError

    def _vectors_from_checkpoint(self) -> Tensor | None:
        """The stored vectors, unless the caller may want to learn through them."""
        if self._stored_vectors is None or (self.training and torch.is_grad_enabled()):
            return None
        self._stored_vectors = self._stored_vectors.to(next(self.parameters()))
        return self._stored_vectors
