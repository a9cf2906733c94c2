"""Answers SIGTERM: it saves a checkpoint between two steps, and ends with the status 143.

Lightning's own answer ends with the status 0, saves nothing, and with several ranks sends a message
from inside the signal handler, which the other ranks do not expect.
"""

import multiprocessing
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

from lightning.pytorch import Callback, LightningModule, Trainer
from torch.multiprocessing import ProcessExitedException  # type: ignore[attr-defined]

from .keeper import CheckpointKeeper

TERMINATED = 128 + signal.SIGTERM  # the exit status that shells give

_was_asked = threading.Event()


class Terminated(SystemExit):
    def __init__(self, code: int = TERMINATED) -> None:
        super().__init__(code)


def stop_on_sigterm() -> None:
    """From now on, SIGTERM raises `Terminated` at once. Use this inside `isolated`."""
    _was_asked.clear()
    _handle_with(_stop)


def stop_if_asked() -> None:
    if _was_asked.is_set():
        raise Terminated


@contextmanager
def passed_to_spawned_ranks(spawns: bool) -> Iterator[None]:
    """Wrap a fit. A process that only waits for its ranks lets them save, and ends after them."""
    others = set(multiprocessing.active_children())

    def pass_on(*_: Any) -> None:
        _was_asked.set()
        for rank in set(multiprocessing.active_children()) - others:
            rank.terminate()

    _handle_with(pass_on if spawns else _stop)
    try:
        yield
    except ProcessExitedException as error:
        if error.exit_code in (TERMINATED, -signal.SIGTERM):
            raise Terminated from None
        raise
    finally:
        _handle_with(_stop)
    stop_if_asked()


class SavesOnSigterm(Callback):
    """Puts SIGTERM off until the next step is due, where all ranks can agree to stop."""

    def __init__(self, keeper: CheckpointKeeper | None) -> None:
        self._keeper = keeper

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        _handle_with(lambda *_: _was_asked.set())

    def on_train_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        is_asked = _was_asked.is_set()
        if trainer.world_size > 1:
            is_asked = trainer.strategy.reduce_boolean_decision(is_asked, all=False)
        if is_asked:
            self._save_and_stop(trainer)

    def on_validation_batch_start(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        # Ranks have unequal shares of a validation, so they cannot agree on anything during one.
        is_in_fit = trainer.state.fn == "fit" and not trainer.sanity_checking
        if _was_asked.is_set() and is_in_fit and trainer.world_size == 1:
            self._save_and_stop(trainer)

    def _save_and_stop(self, trainer: Trainer) -> NoReturn:
        if self._keeper is not None:
            self._keeper.save_midway(trainer)
        trainer.strategy.barrier()  # a launcher kills the other ranks once one has ended
        raise Terminated


def _stop(*_: Any) -> NoReturn:
    _was_asked.set()  # in case the exception lands in code that swallows it
    raise Terminated


def _handle_with(handler: Callable[..., Any]) -> None:
    if threading.current_thread() is threading.main_thread():
        signal.signal(signal.SIGTERM, handler)
