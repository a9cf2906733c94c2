"""Only compat/ uses private names of Lightning and Hydra, and it declares each one."""

import ast
import importlib
import re
from types import SimpleNamespace

import lightning
import pytest
import torch
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.override_parser.overrides_parser import OverridesParser
from lightning.pytorch import callbacks, plugins, strategies

from tests.compat.helpers import FEATURES, imported_names, source_trees
from tests.helpers import quiet_trainer

FOREIGN = "lightning", "pytorch_lightning", "lightning_utilities", "hydra"
LOOPS = re.compile(r"(fit|epoch|val|validate|test|predict)_loop|__pl_\w+")
FOREIGN_VARIABLES = re.compile(r".*(trainer|strategy|plugin|module|model|callback|hydra)")
TREES = source_trees()


def private_names(instance):
    names = set(dir(instance)) - set(dir(torch.nn.Module()))
    return {name for name in names if re.fullmatch(r"_[a-z]\w*", name) and name != "_abc_impl"}


PRIVATE = {
    type(instance): private_names(instance)
    for instance in (
        quiet_trainer(),
        lightning.LightningModule(),
        lightning.LightningDataModule(),
        lightning.Callback(),
        callbacks.EarlyStopping("loss"),
        callbacks.ProgressBar(),
        strategies.DDPStrategy(),
        plugins.Precision(),
        HydraConfig(),
        GlobalHydra(),
        OverridesParser.create(),
    )
}
ALL_PRIVATE = set().union(*PRIVATE.values())


def defined_names(tree):
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef):
            yield node.name
        elif isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store):
            if ast.unparse(node.value) == "self":
                yield node.attr
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            yield node.id


OURS = {name for tree in TREES.values() for name in defined_names(tree)}


def private_uses(tree, load_module):
    """Yield each private import, attribute and string. A few names are ours as well as theirs."""
    for name in imported_names(tree):
        if name.split(".")[0] in FOREIGN and re.search(r"\.(_[A-Za-z]|loops\b|connectors\b)", name):
            yield name
    for statement in tree.body:
        for node in ast.walk(statement):
            if isinstance(node, ast.Constant) and isinstance(node.value, str):
                if LOOPS.fullmatch(node.value) or node.value in ALL_PRIVATE - OURS:
                    yield node.value
            elif isinstance(node, ast.Attribute) and is_private(node, statement, load_module):
                yield node.attr


def is_private(node, statement, load_module):
    if node.attr not in ALL_PRIVATE:
        return bool(LOOPS.fullmatch(node.attr))
    owner = ast.unparse(node.value)
    if owner in ("self", "cls", "super()") and isinstance(statement, ast.ClassDef):
        bases = getattr(load_module(), statement.name).__mro__
        return any(node.attr in PRIVATE.get(base, ()) for base in bases)
    return node.attr not in OURS or bool(FOREIGN_VARIABLES.fullmatch(owner))


def uses_in(name):
    return set(private_uses(TREES[name], lambda: importlib.import_module(name)))


def test_no_private_name_is_used_outside_compat():
    outside = (name for name in TREES if not name.startswith("freshbatch.compat"))
    assert {name: uses for name in outside if (uses := uses_in(name))} == {}


def test_compat_declares_every_private_name_that_it_uses():
    declared = {
        word
        for feature in FEATURES.values()
        for name in feature.names
        for word in re.findall(r"\w+", name)
    }
    inside = [name for name in TREES if name.startswith("freshbatch.compat")]
    used = set().union(*map(uses_in, inside))
    assert {"fit_loop", "_start_method"} < used
    # The loops' own private attributes are not among those that the scan knows by name.
    for node in (node for name in inside for node in ast.walk(TREES[name])):
        if isinstance(node, ast.Attribute) and re.match("_[a-z]", node.attr):
            used |= {node.attr} if ast.unparse(node.value) != "self" else set()
    assert used - declared == set()


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("from hydra._internal import utils", "hydra._internal.utils"),
        ("import lightning.pytorch.loops", "lightning.pytorch.loops"),
        ("from lightning.pytorch.core import _thing", "lightning.pytorch.core._thing"),
        ("t.fit_loop.batch_idx", "fit_loop"),
        ("t._logger_connector = None", "_logger_connector"),
        ("model._trainer", "_trainer"),
        ("getattr(s, '_start_method')", "_start_method"),
        ("state['__pl_saved_args']", "__pl_saved_args"),
        ("class Model:\n def f(self): return self._trainer", "_trainer"),
    ],
)
def test_the_scan_finds(code, name):
    module = SimpleNamespace(Model=lightning.LightningModule)
    assert list(private_uses(ast.parse(code), lambda: module)) == [name]
