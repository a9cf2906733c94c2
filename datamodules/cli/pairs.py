"""Checks that one of our models fits one of our DataModules. A user's classes are not checked."""

from collections.abc import Mapping
from importlib import resources

from omegaconf import DictConfig

from ..errors import DataError
from .settings import no_such

_DATAMODULES = {
    "BPRDataModule": "bpr",
    "ObservationDataModule": "observation",
    "UserBatchDataModule": "user_batch",
    "SequenceDataModule": "sequence",
    "FeverDataModule": "fever",
    "DenseGraphDataModule": "graph",
    "NeighborDataModule": "neighbor",
    "LinkDataModule": "link",
    "ItemSetDataModule": "itemset",
}
# These three evaluate alike, so a model that is not being trained fits them all.
_RECOMMENDERS = ("bpr", "observation", "user_batch")
# This maps each class to its names in conf/model and the DataModules whose batches it trains on.
_MODELS = {
    "MatrixFactorization": (("mf",), ("bpr",)),
    "LightGCN": (("lightgcn",), ("bpr",)),
    "TwoTower": (("two_tower",), ("bpr", "user_batch")),
    "NeuMF": (("neumf", "gmf", "mlp"), ("observation",)),
    "MultVAE": (("multvae",), ("user_batch",)),
    "SASRec": (("sasrec",), ("sequence",)),
    "Popularity": (("popularity",), (*_RECOMMENDERS, "sequence")),
    "EASE": (("ease",), (*_RECOMMENDERS, "sequence")),
    "ALS": (("als",), (*_RECOMMENDERS, "sequence")),
    "SharedTower": (("shared_tower",), ("fever",)),
    "CLSM": (("clsm",), ("fever",)),
    "BiEncoder": (("bi_encoder",), ("fever",)),
    "VerdictClassifier": (("verdict",), ("fever",)),
    "CrossEncoder": (("cross_encoder",), ("fever",)),
    "DenseGIN": (("dense_gin",), ("graph",)),
    "DenseGCN": (("dense_gcn",), ("graph",)),
    "GraphTransformer": (("graph_transformer",), ("graph",)),
    "GraphSAGE": (("sage",), ("neighbor",)),
    "GCN": (("gcn",), ("neighbor",)),
    "ComplEx": (("complex",), ("link",)),
    "DistMult": (("distmult",), ("link",)),
    "RotatE": (("rotate",), ("link",)),
    "GCNAutoEncoder": (("gae",), ("link",)),
    "ItemClassifier": (("item_classifier",), ("itemset",)),
}


def check_pair(config: DictConfig) -> None:
    model, datamodule = _our_class(config.model), _DATAMODULES.get(_our_class(config.datamodule))
    if model not in _MODELS or datamodule is None:
        return
    fitting = _MODELS[model][1]
    if "bpr" in fitting and config.datamodule.get("layout") == "shared":
        fitting = tuple(dict.fromkeys((*fitting, "user_batch")))
    if datamodule in fitting or (not config.fit and {datamodule, *fitting} <= {*_RECOMMENDERS}):
        return
    raise DataError(
        f"{model} does not fit datamodule={datamodule}; it is for datamodule="
        f"{' or '.join(fitting)}. Pass model= with one of: {', '.join(_models_for(datamodule))}."
    )


def no_such_model(choices: Mapping[str, str]) -> str:
    """The error message for a config in which Hydra found no model file."""
    model, datamodule = choices["model"], choices["datamodule"]
    problem = f"There is no model={model or 'null'}"
    if model == datamodule:
        problem, model = f"datamodule={datamodule} has no default model", ""
    files = (resources.files("freshbatch.conf") / "model").iterdir()
    names = {file.name.removesuffix(".yaml") for file in files} - {*_DATAMODULES.values()}
    known = _models_for(datamodule) or sorted(names)
    return no_such(problem, model or "", known, "Pass model= with one of")


def _models_for(datamodule: str) -> list[str]:
    return [name for names, fitting in _MODELS.values() if datamodule in fitting for name in names]


def _our_class(node: DictConfig) -> str:
    target: str = node._target_
    return target.rpartition(".")[2] if target.startswith("freshbatch.") else ""
