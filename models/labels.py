"""A guard for cross-entropy losses, which silently diverge on labels such as star ratings."""

import torch
from torch import Tensor

from freshbatch.errors import DataError


class UnitLabels:
    """Refuses labels outside [0, 1] without making each step wait for an accelerator."""

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name
        self._extremes: Tensor | None = None

    def watch(self, label: Tensor, batch_idx: int) -> None:
        known = [] if self._extremes is None else [self._extremes.to(label)]
        self._extremes = torch.stack(torch.cat([label.detach().flatten(), *known]).aminmax())
        if batch_idx == 0 or label.device.type == "cpu":
            self.check()

    def check(self) -> None:
        """Raise if any label watched since the last check was out of range."""
        extremes, self._extremes = self._extremes, None
        for label in [] if extremes is None else extremes.tolist():
            if not 0 <= label <= 1:
                raise DataError(
                    f"{self._model_name} uses cross-entropy and needs labels from 0 to 1, but got "
                    f"{label:g}. Set binarize=True on the DataModule, or scale the values."
                )
