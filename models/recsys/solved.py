"""The base class of recommenders that are solved for from all the pairs, without gradients."""

from abc import abstractmethod
from typing import Any, Self

import torch
from lightning.pytorch.strategies import ParallelStrategy
from lightning.pytorch.utilities.types import OptimizerLRScheduler

from freshbatch.errors import DataError
from freshbatch.recsys.user_item import UserItemDataModule

from .recommender import Recommender


class SolvedRecommender(Recommender):
    """`Trainer.fit` solves it in one step, validates and stops. It ignores the training batches."""

    def solve(self, datamodule: Any) -> Self:
        """Fit on the DataModule's training pairs, on the model's device and with no Trainer."""
        if not isinstance(datamodule, UserItemDataModule):
            raise DataError(
                f"{type(self).__name__} is solved from all the training pairs at once. Give it a "
                "BPRDataModule, ObservationDataModule or UserBatchDataModule, and not a loader."
            )
        if (sizes := (datamodule.num_users, datamodule.num_items)) != (
            self.num_users,
            self.num_items,
        ):
            raise DataError(
                f"{type(self).__name__} was built for {self.num_users:,} users and "
                f"{self.num_items:,} items, but the data is {list(sizes)}."
            )
        self._meet(datamodule, trains=True)
        with torch.no_grad(), torch.autocast(self.device.type, enabled=False):
            self._solve(datamodule)
        self._use_data(datamodule)
        return self

    def setup(self, stage: str) -> None:
        if stage == "fit" and isinstance(self.trainer.strategy, ParallelStrategy):
            raise DataError(
                f"{type(self).__name__} is solved in one process. Set devices=1, and leave out the "
                "strategy."
            )
        super().setup(stage)

    def training_step(self, batch: Any, batch_idx: int) -> None:
        if self.global_step == 0:  # else it was resumed, or min_epochs holds the Trainer back
            self.solve(self._trainer_datamodule())
        # Lightning saves no checkpoint before the first step of an optimiser.
        self.optimizers().step()  # type: ignore[union-attr]
        self.trainer.should_stop = True

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return torch.optim.SGD(self.parameters(), lr=0)

    @abstractmethod
    def _solve(self, datamodule: UserItemDataModule[Any]) -> None:
        """Write the solution into the weights."""
