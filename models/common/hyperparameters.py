"""Records a model's constructor arguments, so that `load_from_checkpoint` can build it again.

Each constructor in a model's class hierarchy is wrapped, and notes the arguments of its call. The
model's `hparams` are the arguments of our own class, overlaid with those of the user's subclasses.
"""

import contextlib
import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import torch
from lightning.pytorch import LightningModule

from freshbatch import options
from freshbatch.compat import attached_trainer

from .overrides import is_ours, wrapping

log = logging.getLogger("freshbatch")

_UNSAVED = "freshbatch_unsaved_arguments"


@dataclass(frozen=True)
class _Call:
    """The arguments of one constructor in the hierarchy, without `self`."""

    is_ours: bool
    named: dict[str, Any]  # every named parameter, with its default if the caller gave no value
    by_position: list[str]  # the named parameters that the caller filled by position
    by_keyword: set[str]
    num_unnamed: int  # the length of *args
    other_keywords: dict[str, Any] | None  # **kwargs, if the constructor takes them

    @classmethod
    def of(cls, constructor: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> "_Call":
        """Raises a TypeError if the arguments do not fit the constructor."""
        signature = inspect.signature(constructor)
        bound = signature.bind(None, *args, **kwargs)
        bound.apply_defaults()
        named, unnamed, other_keywords = {}, (), None
        for name, value in list(bound.arguments.items())[1:]:
            kind = signature.parameters[name].kind
            if kind is inspect.Parameter.VAR_POSITIONAL:
                unnamed = value
            elif kind is inspect.Parameter.VAR_KEYWORD:
                other_keywords = value
            else:
                named[name] = value
        by_position = list(named)[: len(args) - len(unnamed)]
        return cls(
            is_ours(constructor), named, by_position, set(kwargs), len(unnamed), other_keywords
        )

    @property
    def arguments(self) -> dict[str, Any]:
        return self.named | (self.other_keywords or {})


@dataclass
class _Construction:
    """What is known about a model while its constructors run."""

    # From the outermost constructor inwards, as far as the first of ours.
    calls: list[_Call] = field(default_factory=list)
    # How many constructors are running. The innermost of them made `calls[depth - 1]`.
    depth: int = 0
    # The arguments that a subclass chose not to save.
    left_out: set[str] = field(default_factory=set)

    def our_arguments(self) -> dict[str, Any]:
        return self.calls[-1].arguments if self.calls and self.calls[-1].is_ours else {}

    def subclass_arguments(self, depth: int | None = None) -> dict[str, Any]:
        """The arguments of the user's outermost `depth` constructors. The outer value wins."""
        merged: dict[str, Any] = {}
        for call in reversed(self.calls[:depth]):
            if not call.is_ours:
                merged |= call.arguments
        return {name: value for name, value in merged.items() if name not in self.left_out}

    def hyperparameters(self) -> dict[str, Any]:
        ours = self.our_arguments()
        theirs = {
            name: value
            for name, value in self.subclass_arguments().items()
            if name not in ours or value is not ours[name]
        }
        return options.storable(ours) | _settings(theirs)

    def given_by_caller(self) -> set[str]:
        """The arguments that the caller passed to a user's constructor, less those left out."""
        if not self.calls or self.calls[0].is_ours:
            return set()
        return {*self.calls[0].by_position, *self.calls[0].by_keyword} - self.left_out

    def refused_keywords(self) -> set[str]:
        """The arguments of inner constructors that would break the outermost one.

        Lightning passes all hyperparameters to a constructor that takes **kwargs. One that the
        subclass sets itself, as in `super().__init__(dim=8, **kwargs)`, would then arrive twice.
        """
        if not self.calls or self.calls[0].other_keywords is None:
            return set()
        accepted: set[str] = set()
        by_position: list[str] = []
        by_keyword: set[str] = set()
        for call in reversed(self.calls):  # the three variables describe the parent's call
            unnamed = by_position[-call.num_unnamed :] if call.num_unnamed else []
            others = call.other_keywords
            # Keywords that never reached the parent are meant for something else.
            forwards = others is not None and others.keys() <= by_keyword
            defaulted = accepted - by_keyword - set(by_position) if forwards else set()
            accepted = {*call.arguments, *unnamed, *defaulted}
            by_position, by_keyword = call.by_position + unnamed, call.by_keyword
        return {name for call in self.calls for name in call.arguments} - accepted


class RecordsHyperparameters(LightningModule):
    """A LightningModule that saves the arguments of its constructor and its subclasses' too.

    Settings are saved, and data and other objects are not, because the default `weights_only` load
    would refuse them. A subclass that calls `save_hyperparameters` decides about its own arguments.
    """

    _construction: _Construction | None = None
    _refused_keywords: frozenset[str] = frozenset()
    _given_by_caller: frozenset[str] = frozenset()
    _subclass_keywords: frozenset[str] = frozenset()

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        owner = next(base for base in cls.__mro__ if "__init__" in vars(base))
        if owner is cls or not issubclass(owner, RecordsHyperparameters):  # a mixin may own it
            cls.__init__ = _recording(cls.__init__)  # type: ignore[method-assign]

    def __init__(self) -> None:
        super().__init__()
        if self._construction is not None:
            # A subclass may have saved its arguments before it called this constructor.
            super().save_hyperparameters(self._construction.hyperparameters() | dict(self.hparams))

    def save_hyperparameters(
        self,
        *args: Any,
        ignore: Sequence[str] | str | None = None,
        frame: FrameType | None = None,
        logger: bool = True,
    ) -> None:
        """Lightning's method. Arguments that it ignores or does not list are not saved."""
        if frame is None and (own_frame := inspect.currentframe()) is not None:
            frame = own_frame.f_back
        construction = self._construction
        if construction is None or construction.depth > len(construction.calls):
            super().save_hyperparameters(*args, ignore=ignore, frame=frame, logger=logger)
            return
        construction.left_out.update([ignore] if isinstance(ignore, str) else ignore or ())
        if args:
            listed = {name for name in args if isinstance(name, str)}
            construction.left_out |= construction.calls[construction.depth - 1].arguments.keys()
            construction.left_out -= listed
        for name in construction.left_out - construction.our_arguments().keys():
            self.hparams.pop(name, None)
        super().save_hyperparameters(*args, ignore=ignore, frame=frame, logger=logger)
        # Lightning sees only the calling constructor, but the outermost one will be called again.
        outer = construction.subclass_arguments(construction.depth - 1)
        self.hparams.update(_settings(outer) if args else outer)

    @property
    def hparams_initial(self) -> Any:
        """What Lightning logs. It would raise an error for a name that the DataModule logs too."""
        initial = super().hparams_initial
        datamodule = getattr(attached_trainer(self), "datamodule", None)
        for name in self._subclass_keywords & set(getattr(datamodule, "hparams_initial", ())):
            initial.pop(name, None)
        return initial

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if lost := sorted({*checkpoint.get(_UNSAVED, ())} - self._given_by_caller):
            log.warning(
                "%s was trained with values for %s that a checkpoint cannot hold, and now has the "
                "defaults. Pass them again, as keywords of load_from_checkpoint.",
                type(self).__name__,
                ", ".join(lost),
            )

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        if unsaved := sorted(self._given_by_caller - self.hparams.keys()):
            checkpoint[_UNSAVED] = unsaved
        saved = checkpoint.get(self.CHECKPOINT_HYPER_PARAMS_KEY)
        if isinstance(saved, dict):
            # A subclass's own `save_hyperparameters` keeps NumPy numbers and Hydra's containers.
            checkpoint[self.CHECKPOINT_HYPER_PARAMS_KEY] = {
                name: value
                for name, value in (saved | _settings(saved)).items()
                if name not in self._refused_keywords
            }


def _recording(constructor: Callable[..., None]) -> Callable[..., None]:
    @wrapping(constructor)
    def record(model: RecordsHyperparameters, /, *args: Any, **kwargs: Any) -> None:
        construction = model._construction or _Construction()
        if not (construction.calls and construction.calls[-1].is_ours):
            # If the arguments do not fit, the constructor itself says so below.
            with contextlib.suppress(TypeError):
                construction.calls.append(_Call.of(constructor, args, kwargs))
        model._construction = construction
        construction.depth += 1
        try:
            constructor(model, *args, **kwargs)
        finally:
            construction.depth -= 1
        if construction.depth == 0:
            model._refused_keywords = frozenset(construction.refused_keywords())
            model._given_by_caller = frozenset(construction.given_by_caller())
            own = construction.subclass_arguments().keys() - construction.our_arguments().keys()
            model._subclass_keywords = frozenset(own)
            del model._construction  # the arguments may be large, and the model may be pickled

    return record


def _settings(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Like `options.storable`, but a value such as a tuple, which loads as it is, stays so."""
    return options.storable(arguments) | {
        name: v for name, v in arguments.items() if _is_builtin(v)
    }


def _is_builtin(value: Any) -> bool:
    if type(value) is dict:
        return _is_builtin(list(value.items()))
    if type(value) in (list, tuple, set):
        return len(value) <= options.LONGEST_SETTING and all(map(_is_builtin, value))
    return value is None or type(value) in (bool, int, float, str, bytes, torch.dtype)
