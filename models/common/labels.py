"""Checks the labels of a cross-entropy loss, which silently diverges on star ratings."""

import torch
from torch import Tensor

from freshbatch.errors import DataError


class LabelRangeCheck:
    """Refuses labels outside [0, 1] without making each step wait for an accelerator."""

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name
        self._extremes = torch.zeros(2, dtype=torch.float32, device="cpu")

    def watch(self, label: Tensor) -> None:
        """Note the range of the labels. This works in place, so a CUDA graph can replay it."""
        self._extremes = self._extremes.to(label.device)
        both = torch.cat([label.detach().flatten().float(), self._extremes])
        self._extremes.copy_(torch.stack(both.aminmax()))

    def check(self) -> None:
        """Raise if any label watched since the last check was out of range."""
        extremes = self._extremes.tolist()
        self._extremes.zero_()
        for label in extremes:
            if not 0 <= label <= 1:
                raise DataError(
                    f"{self._model_name} uses cross-entropy and needs labels from 0 to 1, but got "
                    f"{label:g}. Set binarize=True on the DataModule, or scale the values."
                )
