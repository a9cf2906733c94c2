"""Keeps a model's scoring methods in agreement when a subclass overrides only one of them.

Our models compute the same scores in several ways, each fast for its purpose. When a subclass
overrides one way, it gets new versions of the others that call its override. They are added to the
subclass, and not decided in the parent's methods, so `super()` always gives the parent's own
scores. A subclass that adds a bias in two methods therefore never adds it twice.
"""

import functools
import inspect
import threading
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypeGuard, TypeVar

import torch
from torch import Tensor

Method = Callable[..., Any]
# Takes the model, its bound override, and the arguments of the method that it replaces. It returns
# None if the override turns out to compute something other than scores.
Derivation = Callable[..., Tensor | None]
_Layer = TypeVar("_Layer", bound=torch.nn.Module)

# An overridden `forward` gets this many examples at once, as it gathers embeddings for each.
_EXAMPLES_ON_CPU = 1 << 15
_EXAMPLES_ON_ACCELERATOR = 1 << 20


class _Running(threading.local):
    """Which model's override is running in this thread."""

    model: Any = None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()  # cloudpickle sends a script's classes whole, closures included


def is_ours(function: Method) -> bool:
    """Whether this package defines `function`, rather than a user's subclass."""
    return str(getattr(function, "__module__", "")).startswith("freshbatch.")


def is_unchanged(model: Any, *names: str) -> bool:
    """Whether these methods are still ours, and neither a subclass's, nor wrapped by one."""
    functions = (getattr(getattr(model, name), "__func__", None) for name in names)
    return all(f is not None and is_ours(f) and not hasattr(f, "__wrapped__") for f in functions)


def is_plain(layer: torch.nn.Module, kind: type[_Layer]) -> TypeGuard[_Layer]:
    """Whether `layer` does only what a `kind` does. Pruning, for one, works through a hook."""
    hooks = (getattr(layer, name, True) for name in ("_forward_hooks", "_forward_pre_hooks"))
    return type(layer) is kind and "forward" not in vars(layer) and not any(hooks)


def wrapping(function: Method) -> Callable[[Method], Method]:
    """`functools.wraps`, and a signature for `inspect.getfullargspec`, which Lightning uses."""

    def decorate(wrapper: Method) -> Method:
        functools.update_wrapper(wrapper, function)
        wrapper.__signature__ = inspect.signature(function)  # type: ignore[attr-defined]
        return wrapper

    return decorate


def parent_of(cls: type, base: type) -> Any:
    """The nearest ancestor of `cls` that is a `base`, which skips mixins."""
    return next(ancestor for ancestor in cls.__mro__[1:] if issubclass(ancestor, base))


def overridden(cls: type, parent: type, *names: str) -> set[str]:
    """Those of the methods `names` that `cls` does not take from `parent`."""
    return {name for name in names if getattr(cls, name) is not getattr(parent, name)}


def takes(method: Any, *names: str) -> bool:
    """Whether `method` still takes the inputs `names`, under those or other names.

    A subclass may use `forward` for another job, such as `forward(batch)` for the loss.
    """
    if not callable(method):  # such as a property
        return False
    parameters = list(inspect.signature(method).parameters.values())[1:]
    positional = [p for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    required = [p for p in positional if p.default is p.empty]
    if len(required) >= len(names):
        return len(required) == len(names)
    has_same_names = tuple(p.name for p in positional[: len(names)]) == names
    return has_same_names or any(p.kind is p.VAR_POSITIONAL for p in parameters)


def follow(
    cls: type, leader: str, derivations: Mapping[str, Derivation], keep: Collection[str] = ()
) -> None:
    """Replace the methods of `cls` that `derivations` names by ones that call its method `leader`.

    While the leader runs they behave as they did before, so the leader itself may call them. The
    methods in `keep` stay as they are, because the subclass wrote them itself.
    """
    method, running = getattr(cls, leader), _Running()

    @wrapping(method)
    def lead(model: Any, /, *args: Any, **kwargs: Any) -> Any:
        outer = running.model
        running.model = model
        try:
            return method(model, *args, **kwargs)
        finally:
            running.model = outer

    def follower(inherited: Method, derive: Derivation) -> Method:
        @wrapping(inherited)
        def derived(model: Any, /, *args: Any, **kwargs: Any) -> Any:
            scores = None
            if running.model is not model:
                scores = derive(model, functools.partial(lead, model), *args, **kwargs)
            return inherited(model, *args, **kwargs) if scores is None else scores

        derived.follows = leader  # type: ignore[attr-defined]
        return derived

    derivations = {name: derive for name, derive in derivations.items() if name not in keep}
    if derivations:
        setattr(cls, leader, lead)
    for name, derive in derivations.items():
        setattr(cls, name, follower(getattr(cls, name), derive))


def as_written(method: Method) -> Method:
    """`method` as it was before `follow` replaced it."""
    while hasattr(method, "follows"):
        method = method.__wrapped__  # type: ignore[attr-defined]
    return method


def score_each(forward: Method, *columns: Tensor) -> Tensor | None:
    """Score every cell of the broadcast `columns`, or give None if `forward` returns no scores.

    `forward` gets flat columns [n], as it does in training, because a user's may not broadcast.
    """
    columns = torch.broadcast_tensors(*columns)
    size = _EXAMPLES_ON_CPU if columns[0].is_cpu else _EXAMPLES_ON_ACCELERATOR
    scores = None
    for number, block in enumerate(zip(*(c.flatten().split(size) for c in columns), strict=True)):
        result = forward(*block)
        if not isinstance(result, Tensor) or result.numel() != len(block[0]):
            return None
        if scores is None:
            scores = result.new_empty(columns[0].numel())
        scores[number * size : (number + 1) * size] = result.flatten()
    return None if scores is None else scores.view(columns[0].shape)
