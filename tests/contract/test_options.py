"""Constructors hand each keyword to the field of its own name, which checks it."""

import ast
import dataclasses
import inspect

import numpy as np
import pytest
from omegaconf import OmegaConf

from freshbatch import DataError
from freshbatch.options import Options
from tests.conftest import ROOT
from tests.contract.file_sources import WRITERS

MODULES = pytest.mark.parametrize("module", [own for own, _ in WRITERS.values()], ids=WRITERS)
# These may be data of many kinds, so they are checked when the source is loaded.
DATA = {"source", "order", "item_weights", "user_features", "item_features"}


@MODULES
def test_keywords_that_are_passed_by_position_meet_their_own_field(module):
    keywords, scope = inspect.signature(module).parameters, vars(inspect.getmodule(module))
    checked = []
    for call in ast.walk(ast.parse(inspect.getsource(module))):
        group = scope.get(getattr(call.func, "id", "")) if isinstance(call, ast.Call) else None
        if isinstance(group, type) and issubclass(group, Options):
            names = [getattr(argument, "id", "") for argument in call.args]
            fields = [field.name for field in dataclasses.fields(group)]
            checked += [pair for pair in zip(names, fields, strict=False) if pair[0] in keywords]
    assert checked
    assert [pair for pair in checked if pair[0] != pair[1]] == []


@MODULES
def test_every_keyword_is_checked_by_the_constructor(module):
    for name in inspect.signature(module).parameters.keys() - DATA:
        with pytest.raises(DataError, match=name.removeprefix("num_")):
            module(**{name: object()})


@MODULES
def test_numbers_of_numpy_and_hydra_become_plain_hyperparameters(module):
    keywords = inspect.signature(module).parameters
    source = OmegaConf.create({"train": "a.csv"})
    datamodule = module(source, seed=np.int64(3), shuffle=np.False_, val_size=np.float64(0.25))
    assert set(datamodule.hparams) == set(keywords) - {"order"}
    saved = [datamodule.hparams[name] for name in ("source", "seed", "shuffle", "val_size")]
    assert repr(saved) == "[{'train': 'a.csv'}, 3, False, 0.25]"


def test_no_constructor_passes_on_its_locals():
    paths = [path for folder in ("datamodules", "models") for path in (ROOT / folder).rglob("*.py")]
    assert [path.name for path in paths if "locals()" in path.read_text(encoding="utf-8")] == []
