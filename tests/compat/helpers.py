"""Finds the project's source and its features, and hides Lightning's names from it."""

import ast
import importlib
import pkgutil
import sys

from freshbatch import compat
from freshbatch.compat.feature import Feature
from tests.conftest import ROOT

PACKAGES = {"datamodules": "freshbatch", "models": "freshbatch.models"}

FEATURES = {
    name: value
    for module in pkgutil.iter_modules(compat.__path__)
    for name, value in vars(importlib.import_module(f"freshbatch.compat.{module.name}")).items()
    if isinstance(value, Feature)
}


def source_trees():
    """The syntax tree of each module of the package, by the module's name."""
    trees = {}
    for folder, package in PACKAGES.items():
        for path in (ROOT / folder).rglob("*.py"):
            parts = path.relative_to(ROOT / folder).with_suffix("").parts
            name = ".".join([package, *parts]).removesuffix(".__init__")
            trees[name] = ast.parse(path.read_text(encoding="utf-8"))
    return trees


def imported_names(tree):
    """The dotted name of everything that a module imports by an absolute import."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.level == 0:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def hide(monkeypatch, owner, *hidden):
    """Make attributes of the class `owner` vanish for freshbatch. Lightning still needs them."""
    get, put = owner.__getattribute__, owner.__setattr__

    def is_hidden(name):
        return name in hidden and sys._getframe(2).f_globals["__name__"].startswith("freshbatch")

    def getter(self, name):
        if is_hidden(name):
            raise AttributeError(name)
        return get(self, name)

    def setter(self, name, value):
        assert not is_hidden(name), f"freshbatch set {name}, which does not exist"
        put(self, name, value)

    monkeypatch.setattr(owner, "__getattribute__", getter)
    monkeypatch.setattr(owner, "__setattr__", setter)
