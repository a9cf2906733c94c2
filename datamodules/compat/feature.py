"""Checks that private names still exist, and warns once of what is lost without them."""

import inspect
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from functools import reduce
from operator import getitem
from pkgutil import resolve_name
from typing import Any

log = logging.getLogger("freshbatch")

_reported_losses: set[str] = set()


@dataclass(frozen=True)
class Feature:
    """Something that freshbatch can do only with private names of another package.

    List the attributes that the code sets as well as those that it reads. Python would silently
    create one that no longer exists, and the other package would ignore it.

    Attributes:
        loss: Whole sentences that tell the user what happens without the names.
        names: The names, in the notation of `look_up`.

    Example:
        >>> Feature("Nothing is lost.", ("real.imag", "conjugate()")).is_available(1j)
        True
    """

    loss: str
    names: tuple[str, ...]

    def is_available(self, owner: object = None) -> bool:
        """Whether `owner` has all the names. If not, warn, but only once in each process."""
        missing = next((name for name in self.names if look_up(owner, name) is MISSING), None)
        if missing is not None and self.loss not in _reported_losses:
            _reported_losses.add(self.loss)
            log.warning(
                "%s The cause is that the installed Lightning or Hydra lacks the private name %s. "
                "Upgrade freshbatch, or install an earlier release of that package.",
                self.loss,
                missing,
            )
        return missing is None


MISSING: Any = object()


def look_up(owner: object, name: str) -> Any:
    """Return what `name` refers to, or `MISSING`.

    A name is "a.b" for attributes of `owner`, "a/b" for keys if `owner` is a mapping, and
    "module:a" if `owner` is None. With "(x, y)" at its end, it must take these two arguments.
    """
    path, is_call, arguments = name.removesuffix(")").partition("(")
    try:
        if owner is None:
            found = resolve_name(path)
        elif isinstance(owner, Mapping):
            found = reduce(getitem, path.split("/"), owner)
        else:
            found = reduce(getattr, path.split("."), owner)
        if is_call:
            inspect.signature(found).bind(**dict.fromkeys(arguments.replace(",", " ").split()))
    except (AttributeError, ImportError, LookupError, TypeError):
        return MISSING
    return found
