"""Released names, arguments, config keys and defaults stay. New ones may be added beside them."""

import importlib
from collections import Counter

import pytest
from hydra.utils import get_object

import freshbatch

from . import interface
from .batches import TASKS
from .helpers import recorded


@pytest.mark.parametrize("path", recorded("names"))
def test_a_public_name_takes_the_same_calls(path):
    released, found = recorded("names")[path], get_object(path)
    if path not in interface.OTHER_PATHS:
        module, _, name = path.rpartition(".")
        assert name in importlib.import_module(module).__all__
    if "call" in released:
        assert interface.signature_breaks(released["call"], interface.parameters(found)) == []
    if "fields" in released:  # users unpack these tuples, so even a new field would break them
        assert list(found._fields) == released["fields"]
    for name, parameters in released.get("methods", {}).items():
        current = interface.parameters(getattr(found, name))
        assert interface.signature_breaks(parameters, current) == [], name
    for name in released.get("attributes", ()):
        assert interface.has_attribute(path, name), name


def test_the_documented_relations_between_names_hold():
    assert issubclass(freshbatch.DataError, ValueError)
    assert freshbatch.HeteroItemSet is freshbatch.ItemSetDict


@pytest.mark.parametrize("name", recorded("datamodules"))
def test_a_datamodule_keeps_its_hparams_attributes_state_and_summary(name):
    released, current = recorded("datamodules")[name], interface.describe_datamodule(name)
    for part in ("hparams", "state"):
        assert interface.config_breaks(released[part], current[part]) == []
    datamodule = TASKS[name].build()
    datamodule.setup("fit")
    attributes = {key: repr(getattr(datamodule, key)) for key in released["attributes"]}
    assert attributes == released["attributes"]
    assert isinstance(datamodule.notes, list)
    assert Counter(released["summary"].split()) <= interface.summary_figures(datamodule)


@pytest.mark.parametrize("path", recorded("models"))
def test_a_model_keeps_its_hparams_and_the_names_of_its_weights(path):
    if path.endswith("BiEncoder"):
        pytest.importorskip("transformers")
    released, current = recorded("models")[path], interface.describe_model(path)
    assert interface.config_breaks(released["hparams"], current["hparams"]) == []
    assert current["weights"] == released["weights"]


@pytest.mark.parametrize("choice", recorded("configs"))
def test_a_config_keeps_its_keys_and_defaults(choice):
    assert interface.config_breaks(recorded("configs")[choice], interface.config(choice)) == []


@pytest.mark.parametrize(
    ("changed", "is_compatible"),
    [
        (lambda a, b=1, *, c=2, d=3: None, True),
        (lambda a, b=1, *, c=2, new=0, d=3: None, True),
        (lambda a, b=1, new=0, *, c=2, d=3, **more: None, True),
        (lambda a=0, b=1, *, c=2, d=3: None, True),
        (lambda a, b=1, *, c=2: None, False),
        (lambda a, b=1, *, c=2, renamed=3: None, False),
        (lambda a, b=1, *, d=3, c=2: None, False),
        (lambda a, new=0, b=1, *, c=2, d=3: None, False),
        (lambda a, *, b=1, c=2, d=3: None, False),
        (lambda a, b=1.0, *, c=2, d=3: None, False),
        (lambda a, b, *, c=2, d=3: None, False),
        (lambda a, b=1, *, c=2, d=3, new: None, False),
    ],
)
def test_only_compatible_changes_to_a_signature_pass(changed, is_compatible):
    released = interface.parameters(lambda a, b=1, *, c=2, d=3: None)
    breaks = interface.signature_breaks(released, interface.parameters(changed))
    assert (breaks == []) == is_compatible


def test_only_compatible_changes_to_a_config_pass():
    released = {"seed": "0", "_target_": "freshbatch.ItemSetDict"}
    additions = {"new": "1", "_target_": "freshbatch.HeteroItemSet"}
    assert not interface.config_breaks(released, released | additions)
    assert interface.config_breaks(released, released | {"seed": "1"})
    assert interface.config_breaks(released, released | {"_target_": "freshbatch.ItemSet"})
    assert interface.config_breaks(released, {"_target_": "freshbatch.ItemSetDict"})
