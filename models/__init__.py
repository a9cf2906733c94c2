"""LightningModules for the DataModules, and metrics that work with any model."""

from freshbatch.models.bi_encoder import BiEncoder
from freshbatch.models.coverage import Coverage
from freshbatch.models.dense_networks import DenseGCN, DenseGIN, GraphTransformer
from freshbatch.models.evidence_metrics import EvidenceMetrics, VerdictMetrics, fever_score
from freshbatch.models.lightgcn import LightGCN
from freshbatch.models.link_autoencoder import GCNAutoEncoder
from freshbatch.models.link_factorization import ComplEx, DistMult
from freshbatch.models.link_metrics import LinkPairMetrics, LinkRankMetrics
from freshbatch.models.matrix_factorization import MatrixFactorization
from freshbatch.models.metrics import RankingMetrics
from freshbatch.models.multvae import MultVAE
from freshbatch.models.neumf import NeuMF
from freshbatch.models.popularity import Popularity
from freshbatch.models.trigram_towers import CLSM, SharedTower
from freshbatch.models.verdict import VerdictClassifier

__all__ = [
    "CLSM",
    "BiEncoder",
    "ComplEx",
    "Coverage",
    "DenseGCN",
    "DenseGIN",
    "DistMult",
    "EvidenceMetrics",
    "GCNAutoEncoder",
    "GraphTransformer",
    "LightGCN",
    "LinkPairMetrics",
    "LinkRankMetrics",
    "MatrixFactorization",
    "MultVAE",
    "NeuMF",
    "Popularity",
    "RankingMetrics",
    "SharedTower",
    "VerdictClassifier",
    "VerdictMetrics",
    "fever_score",
]
