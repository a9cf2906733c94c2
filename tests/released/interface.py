"""Describes the public interface, and finds the changes to it that would break a user's code."""

import dataclasses
import inspect
import re
from collections import Counter
from unittest import mock

import torch
from hydra import compose, initialize_config_module
from hydra.utils import get_object
from lightning.pytorch import LightningDataModule
from omegaconf import OmegaConf

import freshbatch
import freshbatch.models

from . import sources
from .batches import TASKS

# Dotted paths beside the two `__all__` lists, which configs, train.py or the manual name.
OTHER_PATHS = (
    "freshbatch.cli.main",
    "freshbatch.models.item_classifier.ItemClassifier",
    "freshbatch.models.retriever.LexicalBaseline",
)
_OPERATORS = ("__contains__", "__getitem__", "__iter__", "__len__", "__setitem__")
_VARIADIC = ("VAR_POSITIONAL", "VAR_KEYWORD")
_POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")
_SIZES = {
    "num_users": 5,
    "num_items": 7,
    "num_entities": 6,
    "num_relations": 2,
    "num_features": 3,
    "num_classes": 4,
    "vocab_size": 11,
}
# The part of Hydra's own config that conf/ sets.
_HYDRA_KEYS = (
    "hydra.hydra_logging.root.level",
    "hydra.job.name",
    "hydra.job_logging.formatters.simple.format",
    "hydra.job_logging.loggers.http",
    "hydra.mode",
    "hydra.run.dir",
    "hydra.sweep.dir",
    "hydra.sweeper.n_jobs",
    "hydra.sweeper.n_trials",
    "hydra.sweeper.params.",
    "hydra.sweeper.sampler.n_startup_trials",
    "hydra.sweeper.sampler.seed",
)


def public_paths():
    modules = freshbatch, freshbatch.models
    return [*(f"{m.__name__}.{name}" for m in modules for name in m.__all__), *OTHER_PATHS]


def parameters(function):
    """Each parameter as "name KIND" or "name KIND default", in order."""
    described = []
    for parameter in inspect.signature(function).parameters.values():
        default = "" if parameter.default is parameter.empty else f" {parameter.default!r}"
        described.append(f"{parameter.name} {parameter.kind.name}{default}")
    return described


def signature_breaks(released, current):
    """The ways in which a call that fitted the `released` parameters may now fail or differ."""
    old, new = _by_name(released), _by_name(current)
    breaks = []
    for name, (kind, default) in old.items():
        if name not in new:
            breaks.append(f"{name} is gone")
        elif new[name][0] != kind:
            breaks.append(f"{name} was {kind} and is {new[name][0]}")
        elif default is not None and new[name][1] != default:
            breaks.append(f"the default of {name} was {default} and is {new[name][1]}")
        elif kind in _POSITIONAL and list(new).index(name) != list(old).index(name):
            breaks.append(f"{name} is at another position")
    if [name for name in new if name in old] != [name for name in old if name in new]:
        breaks.append("the parameters are in another order")
    for name, (kind, default) in new.items():
        if name not in old and default is None and kind not in _VARIADIC:
            breaks.append(f"{name} is new and has no default")
    return breaks


def _by_name(described):
    by_name = {}
    for text in described:
        name, kind, *default = text.split(" ", 2)
        # No caller can name *args or **kwargs, so they may be renamed.
        by_name[kind if kind in _VARIADIC else name] = kind, default[0] if default else None
    return by_name


def describe_name(path):
    """The signature of a function, or the constructor, fields and members of a class."""
    found = get_object(path)
    if not inspect.isclass(found):
        return {"call": parameters(found)}
    if issubclass(found, Exception):
        return {}
    described = {"call": parameters(found), "methods": {}, "attributes": []}
    if hasattr(found, "_fields"):
        described["fields"] = list(found._fields)
    own = [base for base in found.__mro__ if base.__module__.startswith("freshbatch")]
    for name in sorted({name for base in own for name in vars(base)}):
        if name in described.get("fields", ()):
            continue
        if name in _OPERATORS:
            described["attributes"].append(name)
        elif name == "__call__" or not name.startswith("_"):
            if callable(member := getattr(found, name)):
                described["methods"][name] = parameters(member)
            else:
                described["attributes"].append(name)
    if dataclasses.is_dataclass(found):
        described["attributes"] += [field.name for field in dataclasses.fields(found)]
    return described


def has_attribute(path, name):
    """A property may become a plain attribute, so an instance is asked where the class lacks it."""
    found = get_object(path)
    if hasattr(found, name) or name in getattr(found, "__dataclass_fields__", ()):
        return True
    for task in TASKS.values():
        if task.datamodule is found:
            return hasattr(task.build(), name)
    if found is freshbatch.ItemSetDict:
        return hasattr(sources.typed_items(), name)
    return found is freshbatch.ItemSet and hasattr(sources.items(), name)


def describe_datamodule(name):
    """A DataModule's hyperparameters, plain attributes and state, and its summary's figures."""
    datamodule = TASKS[name].build()
    datamodule.setup("fit")
    inherited = vars(LightningDataModule())
    return {
        "hparams": _reprs(datamodule.hparams),
        "attributes": {
            key: repr(value)
            for key, value in vars(datamodule).items()
            if not key.startswith("_") and key not in inherited and key != "notes"
        },
        "state": _reprs(datamodule.state_dict()),
        "summary": " ".join(summary_figures(datamodule).elements()),
    }


def summary_figures(datamodule):
    """`summary()` is prose, which may be reworded. The numbers in it must stay."""
    return Counter(re.findall(r"\b\d+(?:[.,]\d+)*", datamodule.summary()))


def model_paths():
    """Those public names that are LightningModules."""
    return [path for path in public_paths() if hasattr(get_object(path), "training_step")]


def describe_model(path):
    """The hyperparameters of a model, and the names and shapes of the weights that it stores."""
    model = _build_model(get_object(path))
    weights = {name: str(list(tensor.shape)) for name, tensor in model.state_dict().items()}
    return {"hparams": _reprs(model.hparams), "weights": weights}


def _build_model(model_class):
    sizes = {name: n for name, n in _SIZES.items() if name in _by_name(parameters(model_class))}
    if model_class is not freshbatch.models.BiEncoder:
        return model_class(**sizes)
    # A stand-in for the pretrained encoder, which would have to be downloaded.
    with mock.patch("transformers.AutoModel.from_pretrained", return_value=torch.nn.Linear(1, 1)):
        return model_class()


def _reprs(mapping):
    return {name: repr(value) for name, value in mapping.items()}


def config(choice):
    """Every key and its unresolved value, in the config that an override such as model=mf gives."""
    with initialize_config_module("freshbatch.conf", version_base="1.3"):
        composed = compose("config", [choice] if choice else [], return_hydra_config=True)
    return {
        key: value if key.endswith("_target_") else repr(value)
        for key, value in _leaves(OmegaConf.to_container(composed))
        if not key.startswith("hydra.") or key.startswith(_HYDRA_KEYS)
    }


def _leaves(tree, prefix=""):
    for key, value in tree.items():
        if isinstance(value, dict):
            yield from _leaves(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value


def config_breaks(released, current):
    """The keys that are gone or have another value. A `_target_` may name its class another way."""
    breaks = []
    for key, value in released.items():
        if key not in current:
            breaks.append(f"{key} is gone")
        elif key.endswith("_target_"):
            if get_object(value) is not get_object(current[key]):
                breaks.append(f"{key} was {value}, and {current[key]} is another object")
        elif current[key] != value:
            breaks.append(f"{key} was {value} and is {current[key]}")
    return breaks
