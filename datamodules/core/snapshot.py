"""Saves what a training step changes before the optimiser steps, so that it can be repeated."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parameter import is_lazy


class SideEffects:
    """Saves and restores torch's generators, which dropout uses, and running batch statistics."""

    def __init__(self, model: nn.Module, device: torch.device) -> None:
        self._device = device
        self._norms = {n: m for n, m in model.named_modules() if hasattr(m, "running_mean")}

    def save(self) -> dict[str, Any]:
        """Copy the state. Every step calls this, so it must not wait for the device."""
        generators = {"cpu": torch.get_rng_state()}
        if self._device.type in ("cuda", "mps"):
            generators[self._device.type] = self._generator.get_rng_state(self._device)
        statistics = {name: buffer.clone() for name, buffer in self._statistics().items()}
        return {"generators": generators, "statistics": statistics}

    def restore(self, saved: Mapping[str, Any]) -> None:
        for kind, state in saved["generators"].items():
            if kind == "cpu":
                torch.set_rng_state(state.cpu())
            elif kind == self._device.type:
                self._generator.set_rng_state(state.cpu(), self._device)
        for name, buffer in self._statistics().items():
            buffer.copy_(saved["statistics"].get(name, buffer))

    @property
    def _generator(self) -> Any:
        return torch.get_device_module(self._device)

    def _statistics(self) -> dict[str, Tensor]:
        return {
            name: buffer
            for prefix, norm in self._norms.items()
            for name, buffer in norm.named_buffers(prefix, recurse=False)
            if not is_lazy(buffer)
        }
