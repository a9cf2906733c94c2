"""Lightning DataModules with data on the device and exact, fresh negatives every epoch.

The names below and those of `freshbatch.models` are the public interface. Submodules are not.
"""

from .core.base import BaseDataModule
from .core.epochs import Chunk
from .core.features.tables import FeatureBatch, SideFeatures
from .core.predictions import Prediction
from .core.samplers import NegativeSampler
from .errors import DataError
from .fever.batches import (
    FeverBatch,
    FeverEvalBatch,
    FeverPrediction,
    SharedFeverBatch,
    TextWithStrings,
    VerdictBatch,
)
from .fever.datamodule import FeverDataModule
from .graphs.batches import DenseGraphBatch
from .graphs.collater import DensePaddingCollater
from .graphs.dense import DenseGraphDataModule
from .graphs.dense_loader import DensePaddingDataLoader
from .graphs.neighbor import NeighborDataModule
from .graphs.neighbors.batches import NeighborBatch
from .graphs.transforms import DropEdges, MaskFeatures, RandomWalkEncoding
from .itemsets.datamodule import ItemSetDataModule
from .itemsets.listed import Padded
from .itemsets.tables import HeteroItemSet, ItemSet, ItemSetDict
from .links.batches import (
    FlatLinkBatch,
    LinkBatch,
    LinkCandidateBatch,
    LinkEvalBatch,
    LinkPredictBatch,
    OneToNBatch,
    SharedLinkBatch,
    SparseLinkEvalBatch,
    SparseLinkPredictBatch,
)
from .links.datamodule import LinkDataModule
from .links.predictions import LinkPrediction
from .ops import Key, Ragged
from .ops.filtered_rank import filtered_rank
from .ops.packed_text import PaddedText
from .ops.pad import pad_arrays
from .ops.top_k import top_k
from .recsys.batches import (
    BPRBatch,
    CandidateBatch,
    ObservationBatch,
    PredictBatch,
    RankingBatch,
    SharedBatch,
    SharedUserBatch,
    SparsePredictBatch,
    SparseRankingBatch,
    UserBatch,
    WeightedBPRBatch,
    WeightedObservationBatch,
    WeightedSharedBatch,
)
from .recsys.bpr import BPRDataModule
from .recsys.observation import ObservationDataModule
from .recsys.predictions import Recommendations
from .recsys.sequence import SequenceDataModule
from .recsys.sequences.batches import SequenceBatch, SequenceEvalBatch
from .recsys.user_batch import UserBatchDataModule

__all__ = [
    "BPRBatch",
    "BPRDataModule",
    "BaseDataModule",
    "CandidateBatch",
    "Chunk",
    "DataError",
    "DenseGraphBatch",
    "DenseGraphDataModule",
    "DensePaddingCollater",
    "DensePaddingDataLoader",
    "DropEdges",
    "FeatureBatch",
    "FeverBatch",
    "FeverDataModule",
    "FeverEvalBatch",
    "FeverPrediction",
    "FlatLinkBatch",
    "HeteroItemSet",
    "ItemSet",
    "ItemSetDataModule",
    "ItemSetDict",
    "Key",
    "LinkBatch",
    "LinkCandidateBatch",
    "LinkDataModule",
    "LinkEvalBatch",
    "LinkPredictBatch",
    "LinkPrediction",
    "MaskFeatures",
    "NegativeSampler",
    "NeighborBatch",
    "NeighborDataModule",
    "ObservationBatch",
    "ObservationDataModule",
    "OneToNBatch",
    "Padded",
    "PaddedText",
    "PredictBatch",
    "Prediction",
    "Ragged",
    "RandomWalkEncoding",
    "RankingBatch",
    "Recommendations",
    "SequenceBatch",
    "SequenceDataModule",
    "SequenceEvalBatch",
    "SharedBatch",
    "SharedFeverBatch",
    "SharedLinkBatch",
    "SharedUserBatch",
    "SideFeatures",
    "SparseLinkEvalBatch",
    "SparseLinkPredictBatch",
    "SparsePredictBatch",
    "SparseRankingBatch",
    "TextWithStrings",
    "UserBatch",
    "UserBatchDataModule",
    "VerdictBatch",
    "WeightedBPRBatch",
    "WeightedObservationBatch",
    "WeightedSharedBatch",
    "filtered_rank",
    "pad_arrays",
    "top_k",
]
