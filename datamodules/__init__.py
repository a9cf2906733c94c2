"""Lightning DataModules with data on the device and exact, fresh negatives every epoch.

The names below and those of `freshbatch.models` are the public interface. Submodules are not.
"""

from freshbatch.bpr import BPRBatch, BPRDataModule
from freshbatch.errors import DataError
from freshbatch.observation import ObservationBatch, ObservationDataModule
from freshbatch.recommender import RankingBatch

__all__ = [
    "BPRBatch",
    "BPRDataModule",
    "DataError",
    "ObservationBatch",
    "ObservationDataModule",
    "RankingBatch",
]
