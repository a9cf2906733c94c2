"""The areas under the ROC curve and the precision-recall curve."""

import torch
from torch import Tensor
from torchmetrics.functional.classification import binary_auroc, binary_average_precision

_AREAS = {"roc": binary_auroc, "precision": binary_average_precision}


def area_under(curve: str, positives: Tensor, negatives: Tensor) -> Tensor:
    """The area under "roc" or "precision", for scores on the host. A NaN counts against them."""
    inf = float("inf")
    scores = torch.cat(
        [positives.nan_to_num(-inf, inf, -inf), negatives.nan_to_num(inf, inf, -inf)]
    )
    # torchmetrics would apply a sigmoid to raw scores, which makes the large ones tie.
    order = scores.unique(return_inverse=True)[1].double() / len(scores)
    return _AREAS[curve](order, (torch.arange(len(scores)) < len(positives)).long())  # type: ignore[operator, no-any-return]
