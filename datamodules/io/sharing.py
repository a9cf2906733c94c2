"""Lets the trials of a sweep, in one process, share their prepared data and its device copies."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar, cast

_Value = TypeVar("_Value")


class _Kept(NamedTuple):
    source: object
    settings: str
    value: Any


# Each step keeps only its latest result, so memory does not grow with the number of trials.
_kept: dict[tuple[str, object], _Kept] = {}
_IS_ON = ContextVar("sharing", default=False)


@contextmanager
def enabled() -> Iterator[None]:
    token = _IS_ON.set(True)
    try:
        yield
    finally:
        _IS_ON.reset(token)


def is_enabled() -> bool:
    return _IS_ON.get()


def reused(
    step: str, source: object, settings: Any, build: Callable[[], _Value], device: object = None
) -> _Value:
    """`build()`, or its latest result for this very `source` and for `settings` of equal repr.

    Nobody may change that result. Unless sharing is `enabled`, this only calls `build`.
    """
    if not is_enabled():
        return build()
    slot, wanted = (step, device), repr(settings)
    if slot not in _kept or _kept[slot].source is not source or _kept[slot].settings != wanted:
        _kept.pop(slot, None)  # makes room first
        _kept[slot] = _Kept(source, wanted, build())
    return cast(_Value, _kept[slot].value)


def kept_on(device: object) -> list[Any]:
    return [kept.value for (_, own), kept in _kept.items() if own == device]


def forget() -> None:
    _kept.clear()
