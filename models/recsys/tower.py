"""The users or the items of a model: a vector for each id, plus one that its features give."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from freshbatch.core.features.encoding import Encoding
from freshbatch.core.features.tables import SideFeatures

from ..common.bags import Bags, sum_bags
from ..common.embedding import lookup


class Tower(nn.Module):
    """The weights for features are made by `adopt`, or by loading, as only data knows their sizes.

    Attributes:
        is_trained: bool [ids]. Once training has begun, any other id's vector is noise, and is left
            out.
        stored_encoding: `encoding` as bytes, so that it goes wherever the weights go.
    """

    is_trained: Tensor
    stored_encoding: Tensor | None
    tokens: nn.Parameter | None
    numbers: nn.Parameter | None

    def __init__(self, count: int, width: int, scale: float = 0.1) -> None:
        super().__init__()
        self._scale = scale
        self.ids = nn.Parameter(scale * torch.randn(count, width))
        self.encoding: Encoding | None = None
        self.register_parameter("tokens", None)
        self.register_parameter("numbers", None)
        self.register_buffer("is_trained", torch.ones(count, dtype=torch.bool))
        self.register_buffer("stored_encoding", None)

    def adopt(self, encoding: Encoding | None) -> None:
        """Make weights for the features of `encoding`. Those of the same name keep theirs."""
        if encoding == self.encoding:
            return
        old, new = (
            (own.token_names, own.number_names) if own else ([], [])
            for own in (self.encoding, encoding)
        )
        with torch.inference_mode(False):
            self.tokens = self._weights_for(new[0], old[0], self.tokens)
            self.numbers = self._weights_for(new[1], old[1], self.numbers)
            self.stored_encoding = None
            if encoding is not None:
                stored = torch.frombuffer(bytearray(encoding.to_bytes()), dtype=torch.uint8)
                self.stored_encoding = stored.to(self.ids.device)
        self.encoding = encoding

    def adopt_saved(self, weights: Any, prefix: str) -> None:
        """Take the shape of the tower whose weights are under `prefix` in a state dict."""
        stored = weights.get(f"{prefix}stored_encoding")
        self.adopt(None if stored is None else Encoding.from_bytes(stored.cpu().numpy().tobytes()))

    def forward(
        self, index: Tensor | None, features: SideFeatures | None, id_dropout: float
    ) -> Tensor:
        """[n, width] for `index` [n], or for all ids. `features` may have rows for newer ids."""
        count = len(self.ids)
        has_id = self.is_trained
        if self.training and id_dropout:
            has_id = has_id & (torch.rand(count, device=has_id.device) >= id_dropout)
        if index is None:
            vectors = self.ids * has_id[:, None]
            if features is None:
                return vectors
            vectors = functional.pad(vectors, (0, 0, 0, len(features) - count))
            index = torch.arange(len(features), device=has_id.device)
        else:
            own = index.clamp(0, count - 1)
            vectors = lookup(self.ids, own) * (has_id[own] & (own == index))[:, None]
        if features is None:
            return vectors
        described = self._of_features(features, index.clamp(min=0))
        return vectors + described * (index >= 0)[:, None]

    def _of_features(self, features: SideFeatures, index: Tensor) -> Tensor:
        total = self.ids.new_zeros(())
        if self.tokens is not None:
            bags = Bags(features.tokens, features.weights, features.offsets, features.width)
            total = total + sum_bags(self.tokens, bags, index)
        if self.numbers is not None:  # all the numbers together weigh as much as one other column
            numbers = features.numbers.index_select(0, index).to(self.numbers.dtype)
            total = total + numbers @ self.numbers * len(self.numbers) ** -0.5
        return total

    def _weights_for(
        self, names: list[str], old_names: list[str], old: Tensor | None
    ) -> nn.Parameter | None:
        if not names:
            return None
        # A generator of its own leaves the run's other random numbers as they are after a resume.
        generator = torch.Generator().manual_seed(torch.initial_seed() % 2**32 + len(names))
        weights = self._scale * torch.randn(
            len(names), self.ids.shape[1], generator=generator, device="cpu"
        )
        if old is not None:
            row_of = {name: row for row, name in enumerate(old_names)}
            rows = torch.tensor([row_of.get(name, -1) for name in names], device="cpu")
            weights[rows >= 0] = old.detach().cpu().float()[rows[rows >= 0]]
        return nn.Parameter(weights.to(self.ids))

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *rest: Any) -> None:
        if f"{prefix}ids" in state_dict:
            self.adopt_saved(state_dict, prefix)
        super()._load_from_state_dict(state_dict, prefix, *rest)
