"""Keeps a DataModule working when a user's subclass has other uses for one of its names."""

import inspect
from typing import Any


def call_unshadowed(datamodule: object, name: str) -> Any:
    """Call the nearest method `name` in the class hierarchy that takes no arguments.

    Subclasses of our DataModules often have a `num_examples` attribute or a `load(path)` method of
    their own. Those are not overrides, so they are passed over.
    """
    for cls in type(datamodule).__mro__:
        method = vars(cls).get(name)
        if callable(method) and not isinstance(method, staticmethod) and _takes_only_self(method):
            return method(datamodule)
    raise TypeError(f"{type(datamodule).__name__}.{name} must be a method without arguments.")


def _takes_only_self(method: Any) -> bool:
    try:
        inspect.signature(method).bind(None)
    except TypeError:
        return False
    return True
