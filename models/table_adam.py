"""AdamW for embedding tables, both the very large and the small."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from freshbatch.models import cpu_kernels
from freshbatch.models.embedding import sum_by_row

# Up to this many weights, a CPU's other threads would save little, and spin until the next step.
_SERIAL_WEIGHTS = 1 << 20


class TableAdam(torch.optim.AdamW):
    """Where a gradient is sparse, only its rows move, decay and update their moments.

    Unlike torch's SparseAdam it takes dense parameters and weight decay too, and keeps AdamW's
    state, so checkpoints pass between the two. It does not coalesce, which waits for the device.
    """

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        with torch.enable_grad():
            loss = None if closure is None else closure()
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.grad is not None:
                    self._update(group, weight, weight.grad)
        return loss

    def _update(self, group: dict[str, Any], weight: Tensor, gradient: Tensor) -> None:
        if not (state := self.state[weight]):
            device = weight.device if group["fused"] else "cpu"
            state["step"] = torch.zeros((), dtype=torch.float32, device=device)
            state["exp_avg"], state["exp_avg_sq"] = (torch.zeros_like(weight) for _ in range(2))
        tables = [weight, state["exp_avg"], state["exp_avg_sq"]]
        if not gradient.is_sparse:
            _adamw(group, gradient, state["step"], *tables)
            return
        index = gradient._indices()[0]
        # A row may have been looked up many times. One of those places gets its whole gradient.
        ordered, places = index.sort(stable=True)
        first = places[torch.searchsorted(ordered, index)]
        rows = [table.index_select(0, index) for table in tables]
        _adamw(group, sum_by_row(gradient._values(), first, len(index)), state["step"], *rows)
        for table, updated in zip(tables, rows, strict=True):
            table.index_copy_(0, index, updated.index_select(0, first))  # repeats write the same


def _adamw(group: dict[str, Any], gradient: Tensor, step: Tensor, *tables: Tensor) -> None:
    """Step `tables` in place: the weights and their two moments."""
    (beta1, beta2), (weight, mean, square) = group["betas"], tables
    is_small = weight.numel() <= _SERIAL_WEIGHTS and all(t.is_contiguous() for t in tables)
    if not (is_small and cpu_kernels.serves(gradient, *tables)):
        settings = {name: group[name] for name in ("lr", "weight_decay", "eps", "fused")}
        settings |= {"beta1": beta1, "beta2": beta2, "amsgrad": False, "maximize": False}
        adamw([weight], [gradient], [mean], [square], [], [step], **settings)
        return
    steps, lr = step.add_(1).item(), float(group["lr"])
    moments = beta1, 1 - beta1, beta2, 1 - beta2, (1 - beta2**steps) ** -0.5
    factors = 1 - lr * group["weight_decay"], *moments, group["eps"], lr / (1 - beta1**steps)
    flat = (array.reshape(-1) for array in cpu_kernels.arrays(weight, gradient, mean, square))
    cpu_kernels.adamw(*flat, np.array(factors, np.float32))
    torch.autograd.graph.increment_version(weight)
