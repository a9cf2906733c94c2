"""AdamW for embedding tables. It updates large ones sparsely, and small ones on one thread."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.optim.adamw import adamw

from freshbatch.ops import host

from . import cpu_kernels
from .embedding import sum_by_row

Group = dict[str, Any]


class TableAdam(torch.optim.AdamW):
    """Where a gradient is sparse, only its rows move, decay and update their moments.

    Unlike torch's SparseAdam it takes dense parameters and weight decay too, and keeps AdamW's
    state, so checkpoints pass between the two.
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

    def _update(self, group: Group, weight: Tensor, gradient: Tensor) -> None:
        if not (state := self.state[weight]):
            device = weight.device if group["fused"] else "cpu"
            state["step"] = torch.zeros((), dtype=torch.float32, device=device)
            state["exp_avg"], state["exp_avg_sq"] = (torch.zeros_like(weight) for _ in range(2))
        step, tables = state["step"], [weight, state["exp_avg"], state["exp_avg_sq"]]
        has_kernel = host.suits_kernels(*tables) and all(t.is_contiguous() for t in tables)
        if gradient.is_sparse and has_kernel:
            rows, places = gradient._indices()[0].unique(return_inverse=True)
            sums = sum_by_row(gradient._values(), places, len(rows))
            _step_in_kernel(group, step, rows, sums, tables)
        elif gradient.is_sparse:
            _step_rows(group, step, gradient._indices()[0], gradient._values(), tables)
        elif has_kernel and weight.numel() <= cpu_kernels.SERIAL_WEIGHTS:
            flat = [table.view(1, -1) for table in tables]
            _step_in_kernel(group, step, torch.arange(1), gradient.reshape(1, -1), flat)
        else:
            _step(group, step, gradient, tables)


def _step(group: Group, step: Tensor, gradient: Tensor, tables: list[Tensor]) -> None:
    """Update `step` and `tables` in place. The tables are the weights and their two moments."""
    (beta1, beta2), (weight, mean, square) = group["betas"], tables
    settings = {name: group[name] for name in ("lr", "weight_decay", "eps", "fused")}
    settings |= {"beta1": beta1, "beta2": beta2, "amsgrad": False, "maximize": False}
    adamw([weight], [gradient], [mean], [square], [], [step], **settings)


def _step_rows(
    group: Group, step: Tensor, index: Tensor, gradients: Tensor, tables: list[Tensor]
) -> None:
    """Update the rows at `index`, which may repeat. Removing repeats would wait for the device."""
    ordered, places = index.sort(stable=True)
    # The first occurrence of a row collects that row's whole gradient.
    first = places[torch.searchsorted(ordered, index)]
    rows = [table.index_select(0, index) for table in tables]
    _step(group, step, sum_by_row(gradients, first, len(index)), rows)
    for table, updated in zip(tables, rows, strict=True):
        table.index_copy_(0, index, updated.index_select(0, first))  # repeats write equal values


def _step_in_kernel(
    group: Group, step: Tensor, rows: Tensor, gradients: Tensor, tables: list[Tensor]
) -> None:
    (beta1, beta2), steps, lr = group["betas"], step.add_(1).item(), float(group["lr"])
    moments = beta1, 1 - beta1, beta2, 1 - beta2, (1 - beta2**steps) ** -0.5
    factors = 1 - lr * group["weight_decay"], *moments, group["eps"], lr / (1 - beta1**steps)
    cpu_kernels.compiled().adamw(
        np.array(factors, np.float32), *host.arrays(rows, gradients, *tables)
    )
    torch.autograd.graph.increment_version(tables[0])
