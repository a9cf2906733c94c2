"""Makes a class a plug-in of Hydra's, which takes them only from the package `hydra_plugins`."""

import sys
from importlib.util import find_spec
from types import ModuleType

from hydra.core.plugins import Plugins
from hydra.plugins.plugin import Plugin

_PACKAGE = "hydra_plugins"
PLUGIN_MODULE = f"{_PACKAGE}.freshbatch"


def register_plugin(plugin: type[Plugin]) -> None:
    """List it in a module that exists only in memory, so that the wheel keeps its one name."""
    plugins = Plugins.instance()  # this looks for the installed ones
    if _PACKAGE not in sys.modules and find_spec(_PACKAGE) is None:
        sys.modules[_PACKAGE] = ModuleType(_PACKAGE)
        sys.modules[_PACKAGE].__path__ = []
    module = sys.modules.setdefault(PLUGIN_MODULE, ModuleType(PLUGIN_MODULE))
    setattr(module, plugin.__name__, plugin)
    plugin.__module__ = PLUGIN_MODULE
    plugins.register(plugin)
