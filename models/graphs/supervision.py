"""The loss, the metrics and the predictions for the targets of graphs, nodes and links."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchmetrics import Metric
from torchmetrics.utilities import dim_zero_cat

from freshbatch import options
from freshbatch.errors import DataError

from ..common.curves import area_under
from ..common.mean import Mean

_CURVES = {"roc_auc": "roc", "auc": "roc", "ap": "precision"}


class TaskMean(Metric):
    """A figure for each column of the targets, and then their mean, as OGB's evaluator has it.

    Targets that are NaN do not count, nor does a column on which the figure is not defined.
    """

    full_state_update = False
    outputs: list[Tensor]
    targets: list[Tensor]

    def __init__(self, figure: str) -> None:
        super().__init__()
        self._figure = figure
        self.add_state("outputs", [], dist_reduce_fx="cat")
        self.add_state("targets", [], dist_reduce_fx="cat")

    def update(self, outputs: Tensor, targets: Tensor) -> None:
        """Add float32 [n, columns] of each."""
        self.outputs.append(outputs.detach())
        self.targets.append(targets)

    def compute(self) -> Tensor:
        figures = []
        columns = (dim_zero_cat(own).cpu().double().T for own in (self.outputs, self.targets))
        for output, target in zip(*columns, strict=True):
            if self._figure == "rmse":
                # Sorted, so that the order of the ranks' batches does not change the rounding.
                errors = (output - target)[~target.isnan()].square().sort().values
                figures += [errors.mean().sqrt()] if len(errors) else []
            elif (target == 1).any() and (target == 0).any():
                figures.append(
                    area_under(_CURVES[self._figure], *(output[target == n] for n in (1, 0)))
                )
        return torch.tensor([*map(float, figures)], device="cpu").mean().float().to(self.device)


class Supervision(nn.Module):
    """What a model's outputs mean: classes, a logit for each binary task, or regressed values.

    With `logs_mae`, binary tasks also log the mean absolute error of their probabilities.

    Attributes:
        width: The model's number of outputs for each graph or node.
        suited: The name of the metric that suits the task best.
    """

    def __init__(
        self,
        num_classes: int,
        num_targets: int,
        num_binary_tasks: int = 0,
        auc_name: str = "roc_auc",
        logs_mae: bool = False,
    ) -> None:
        super().__init__()
        self.num_classes = options.whole_number("num_classes", num_classes, 0)
        self.num_targets = options.whole_number("num_targets", num_targets, 1)
        self.is_binary = bool(options.whole_number("num_binary_tasks", num_binary_tasks, 0))
        if self.is_binary and (num_classes or num_binary_tasks != num_targets):
            raise DataError("num_binary_tasks needs num_classes=0, and as many num_targets.")
        self.width = self.num_targets * max(self.num_classes, 1)
        self._score = "accuracy" if self.num_classes or self.is_binary else "mae"
        self._by_task = ["rmse"] if self._score == "mae" else []
        self._by_task += [auc_name, "ap"] if self.is_binary or self.num_classes == 2 else []
        has_one_class = self.num_classes > 2 or (self.num_classes and self.num_targets == 1)
        self.suited = self._by_task[0] if self._by_task and not has_one_class else self._score
        self.metrics = nn.ModuleDict()
        means = ["loss", self._score, *(["mae"] if logs_mae and self.is_binary else [])]
        for split in ("val", "test"):
            self.metrics.update({f"{split}/{name}": Mean() for name in means})
            self.metrics.update({f"{split}/{name}": TaskMean(name) for name in self._by_task})

    def shaped(self, out: Tensor) -> Tensor:
        """Give each target's classes an axis of their own, if there are several targets."""
        has_columns = self.num_classes and self.num_targets > 1
        return out.unflatten(-1, (self.num_targets, -1)) if has_columns else out

    def loss(
        self, out: Tensor, y: Tensor | None, mask: Tensor | None = None, smoothing: float = 0.0
    ) -> Tensor:
        """The mean over the targets that have a label, and that `mask` marks as real."""
        out, y, is_labelled = self._flat(out, y, mask)
        losses = self._losses(out, y, smoothing)
        return (losses * is_labelled).sum() / is_labelled.sum().clamp(min=1)

    def update(
        self, split: str, out: Tensor, y: Tensor | None, mask: Tensor | None = None
    ) -> dict[str, Metric]:
        """Add a batch to the metrics of "val" or "test", and return those by their names."""
        out, y, is_labelled = self._flat(out, y, mask)
        own: dict[str, Any] = {n: m for n, m in self.metrics.items() if n.startswith(split)}
        best, score = self.prediction(out) if self.num_classes else self.prediction(out[:, 0])
        own[f"{split}/loss"].update(self._losses(out, y), is_labelled)
        scores = (best - y).abs() if self._score == "mae" else best == y
        own[f"{split}/{self._score}"].update(scores, is_labelled)
        if self.is_binary and score is not None and f"{split}/mae" in own:
            own[f"{split}/mae"].update((score - y).abs(), is_labelled)
        for name in self._by_task:
            output = out[:, 1] - out[:, 0] if self.num_classes else out
            columns = output, y.float().where(is_labelled, torch.nan)
            own[f"{split}/{name}"].update(*(c.reshape(-1, self.num_targets) for c in columns))
        return own

    def prediction(self, out: Tensor) -> tuple[Tensor, Tensor | None]:
        """The most likely classes and their probabilities, or the regressed values and None.

        The score of a binary task is the probability of 1, by which its examples are ranked.
        """
        if self.is_binary:
            return (out > 0).long(), out.float().sigmoid()
        if not self.num_classes:
            return out.float(), None
        score, best = out.float().softmax(-1).max(-1)
        return best, score

    def _losses(self, out: Tensor, y: Tensor, smoothing: float = 0.0) -> Tensor:
        if self.num_classes:
            return functional.cross_entropy(out, y, reduction="none", label_smoothing=smoothing)
        if self.is_binary:
            return functional.binary_cross_entropy_with_logits(out[:, 0], y, reduction="none")
        return (out[:, 0] - y).square()

    def _flat(self, out: Tensor, y: Tensor | None, mask: Tensor | None) -> tuple[Tensor, ...]:
        """The outputs [n, C], the targets [n] with 0 in their gaps, and which have a label."""
        out = out.float().reshape(-1, max(self.num_classes, 1))
        if y is None or y.numel() != len(out) or y.is_floating_point() == bool(self.num_classes):
            found = "no y" if y is None else f"y of {y.dtype} {list(y.shape)}"
            raise DataError(
                f"The batch has {found}, but the model has num_classes={self.num_classes} and "
                f"num_targets={self.num_targets}. Classes must be integers and regression targets "
                "floats, per graph or per node."
            )
        y = y.reshape(-1).long() if self.num_classes else y.reshape(-1).float()
        is_labelled = y >= 0 if self.num_classes else ~y.isnan()
        is_labelled = is_labelled if mask is None else is_labelled & mask.reshape(-1)
        return out, y.where(is_labelled, 0), is_labelled
