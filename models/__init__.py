"""LightningModules for the DataModules, and metrics that work with any model."""

from freshbatch.models.matrix_factorization import MatrixFactorization
from freshbatch.models.metrics import RankingMetrics
from freshbatch.models.neumf import NeuMF

__all__ = ["MatrixFactorization", "NeuMF", "RankingMetrics"]
