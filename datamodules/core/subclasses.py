"""Keeps a DataModule working when a user's subclass has other uses for one of its names."""

import inspect
from functools import cache
from typing import Any


def call_unshadowed(datamodule: object, name: str) -> Any:
    """Call the nearest method `name` in the class hierarchy that takes no arguments.

    Subclasses of our DataModules often have a `num_examples` attribute or a `load(path)` method of
    their own. Those are not overrides, so they are passed over.
    """
    subclass: type = type(datamodule)
    return getattr(_owner_of(subclass, name), name)(datamodule)


@cache  # reading a signature would cost more than the rest of a small chunk's overhead
def _owner_of(subclass: type, name: str) -> type:
    for cls in subclass.__mro__:
        method = vars(cls).get(name)
        if callable(method) and not isinstance(method, staticmethod) and _takes_only_self(method):
            return cls
    raise TypeError(f"{subclass.__name__}.{name} must be a method without arguments.")


def _takes_only_self(method: Any) -> bool:
    try:
        inspect.signature(method).bind(None)
    except TypeError:
        return False
    return True
