"""LightningModules for the DataModules, and metrics that work with any model."""

from freshbatch.models.coverage import Coverage
from freshbatch.models.lightgcn import LightGCN
from freshbatch.models.matrix_factorization import MatrixFactorization
from freshbatch.models.metrics import RankingMetrics
from freshbatch.models.multvae import MultVAE
from freshbatch.models.neumf import NeuMF
from freshbatch.models.popularity import Popularity

__all__ = [
    "Coverage",
    "LightGCN",
    "MatrixFactorization",
    "MultVAE",
    "NeuMF",
    "Popularity",
    "RankingMetrics",
]
