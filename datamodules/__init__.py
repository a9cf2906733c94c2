"""Lightning DataModules with data on the device and exact, fresh negatives every epoch.

The names below and those of `freshbatch.models` are the public interface. Submodules are not.
"""

from freshbatch.bpr import BPRBatch, BPRDataModule
from freshbatch.claim_batches import FeverBatch, FeverEvalBatch, FeverPrediction, VerdictBatch
from freshbatch.errors import DataError
from freshbatch.evaluation import CandidateBatch, PredictBatch, RankingBatch
from freshbatch.fever import FeverDataModule
from freshbatch.graph import DenseGraphDataModule
from freshbatch.graph_loader import DensePaddingCollater, DensePaddingDataLoader
from freshbatch.itemset import ItemSetDataModule
from freshbatch.link import LinkDataModule
from freshbatch.link_batches import FlatLinkBatch, LinkBatch, LinkEvalBatch, LinkPredictBatch
from freshbatch.observation import ObservationBatch, ObservationDataModule
from freshbatch.ops.packed_text import PaddedText
from freshbatch.ops.pad import pad_arrays
from freshbatch.predictions import Prediction
from freshbatch.recommendations import LinkPrediction, Recommendations
from freshbatch.tables.graphs.batch import DenseGraphBatch
from freshbatch.tables.itemset import HeteroItemSet, ItemSet, ItemSetDict
from freshbatch.user_batch import UserBatch, UserBatchDataModule

__all__ = [
    "BPRBatch",
    "BPRDataModule",
    "CandidateBatch",
    "DataError",
    "DenseGraphBatch",
    "DenseGraphDataModule",
    "DensePaddingCollater",
    "DensePaddingDataLoader",
    "FeverBatch",
    "FeverDataModule",
    "FeverEvalBatch",
    "FeverPrediction",
    "FlatLinkBatch",
    "HeteroItemSet",
    "ItemSet",
    "ItemSetDataModule",
    "ItemSetDict",
    "LinkBatch",
    "LinkDataModule",
    "LinkEvalBatch",
    "LinkPredictBatch",
    "LinkPrediction",
    "ObservationBatch",
    "ObservationDataModule",
    "PaddedText",
    "PredictBatch",
    "Prediction",
    "RankingBatch",
    "Recommendations",
    "UserBatch",
    "UserBatchDataModule",
    "VerdictBatch",
    "pad_arrays",
]
