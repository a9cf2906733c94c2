"""AdamW for large tables: a step costs in proportion to the batch, not to the catalogue."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

from freshbatch.models.embedding import sum_by_row


class LazyAdam(torch.optim.AdamW):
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
    (beta1, beta2), (weight, mean, square) = group["betas"], tables
    settings = {name: group[name] for name in ("lr", "weight_decay", "eps", "maximize", "fused")}
    lists = [weight], [gradient], [mean], [square]
    adamw(*lists, [], [step], amsgrad=False, beta1=beta1, beta2=beta2, **settings)
