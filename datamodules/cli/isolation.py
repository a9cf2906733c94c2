"""Keeps what one job does to the process from reaching the next."""

import gc
import logging
import os
import signal
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import torch

from ..core import storage

INTERRUPTED = 130  # the exit status that shells give for Ctrl-C

_LIGHTNING_LOGGERS = ("lightning.pytorch", "lightning.fabric")
_LOGGERS = (*_LIGHTNING_LOGGERS, "freshbatch")
_HARMLESS_WARNINGS = (
    ".*LeafSpec.*",  # Lightning itself uses a deprecated name of torch
    "Be aware that when using `ckpt_path`",  # the config decides which callbacks there are
    "You're resuming from a checkpoint that ended before",  # the loaders do resume there
    "You requested to overfit but enabled",  # the loaders do repeat their batches then
    "MLFlow only allows",  # docs/running.md says how it spells the metrics
    "Checkpoint directory .* exists and is not empty",  # a resumed trial goes on in its folder
    "Experiment logs directory .* exists",  # the earlier log has been set aside
)


def quieten_lightning() -> None:
    for name in _LIGHTNING_LOGGERS:
        logging.getLogger(name).setLevel(logging.WARNING)
    for message in _HARMLESS_WARNINGS:
        warnings.filterwarnings("ignore", message=message)


def quieten_storage() -> None:
    """Call this after a stage, or each stage's forked ranks say again where the tables are."""
    storage.log.setLevel(logging.WARNING)


@contextmanager
def isolated() -> Iterator[None]:
    """Put back the process-wide settings that a Trainer, a model or a callback may change.

    The global generators are not among them, as each run seeds them first.
    """
    with warnings.catch_warnings(), ExitStack() as stack:
        for restore in _restorers():
            stack.callback(restore)
        try:
            yield
        except SystemExit as error:
            # Lightning turns Ctrl-C into an exit, which we turn back.
            if isinstance(error.__context__, KeyboardInterrupt) and error.code != INTERRUPTED:
                raise KeyboardInterrupt from None
            raise


@contextmanager
def imports_hidden_from_gc() -> Iterator[None]:
    """Stop the garbage collector from scanning torch's and Lightning's many permanent objects."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def _restorers() -> Iterator[Callable[[], Any]]:
    yield partial(_restore_environment, dict(os.environ))
    yield partial(os.chdir, os.getcwd())  # noqa: PTH109
    yield partial(setattr, sys, "argv", list(sys.argv))
    yield partial(sys.path.__setitem__, slice(None), list(sys.path))
    for logger in (logging.root, storage.log, *map(logging.getLogger, _LOGGERS)):
        yield partial(logger.setLevel, logger.level)
    yield partial(logging.disable, logging.root.manager.disable)
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if (handler := signal.getsignal(number)) is not None:
                yield partial(signal.signal, number, handler)

    cudnn = torch.backends.cudnn
    for get, put in (
        (torch.get_num_threads, torch.set_num_threads),
        (torch.get_default_dtype, torch.set_default_dtype),
        (torch.get_default_device, torch.set_default_device),
        (torch.get_float32_matmul_precision, torch.set_float32_matmul_precision),
        (torch.get_deterministic_debug_mode, torch.set_deterministic_debug_mode),
        (torch.is_grad_enabled, torch.set_grad_enabled),
        (torch.is_anomaly_enabled, torch.set_anomaly_enabled),
        (lambda: cudnn.benchmark, partial(setattr, cudnn, "benchmark")),
        (lambda: cudnn.deterministic, partial(setattr, cudnn, "deterministic")),
    ):
        yield partial(_restore_if_changed, get, put, get())


def _restore_if_changed(get: Callable[[], Any], put: Any, value: Any) -> None:
    # Some setters do more than set: a default device slows down every call of torch.
    if get() != value:
        put(value)


def _restore_environment(earlier: dict[str, str]) -> None:
    for name in os.environ.keys() - earlier.keys():
        del os.environ[name]
    os.environ.update(earlier)
