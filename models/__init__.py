"""LightningModules for the DataModules, and metrics that work with any model."""

from .common.metrics import RankingMetrics
from .common.softmax_loss import sampled_softmax
from .fever.bi_encoder import BiEncoder
from .fever.cross_encoder import CrossEncoder
from .fever.metrics import EvidenceMetrics, VerdictMetrics, fever_score
from .fever.trigram_towers import CLSM, SharedTower
from .fever.verdict import VerdictClassifier
from .graphs.dense_networks import DenseGCN, DenseGIN, GraphTransformer
from .graphs.neighbor_networks import GCN, GraphSAGE
from .links.autoencoder import GCNAutoEncoder
from .links.factorization import ComplEx, DistMult
from .links.metrics import LinkPairMetrics, LinkRankMetrics
from .links.rotate import RotatE
from .recsys.als import ALS
from .recsys.coverage import Coverage
from .recsys.ease import EASE
from .recsys.lightgcn import LightGCN
from .recsys.matrix_factorization import MatrixFactorization
from .recsys.multvae import MultVAE
from .recsys.neumf import NeuMF
from .recsys.popularity import Popularity
from .recsys.recommender import Recommender
from .recsys.sasrec import SASRec
from .recsys.two_tower import TwoTower

__all__ = [
    "ALS",
    "CLSM",
    "EASE",
    "GCN",
    "BiEncoder",
    "ComplEx",
    "Coverage",
    "CrossEncoder",
    "DenseGCN",
    "DenseGIN",
    "DistMult",
    "EvidenceMetrics",
    "GCNAutoEncoder",
    "GraphSAGE",
    "GraphTransformer",
    "LightGCN",
    "LinkPairMetrics",
    "LinkRankMetrics",
    "MatrixFactorization",
    "MultVAE",
    "NeuMF",
    "Popularity",
    "RankingMetrics",
    "Recommender",
    "RotatE",
    "SASRec",
    "SharedTower",
    "TwoTower",
    "VerdictClassifier",
    "VerdictMetrics",
    "fever_score",
    "sampled_softmax",
]
