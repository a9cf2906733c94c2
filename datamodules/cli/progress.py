"""Shows how training goes. It redraws at fixed times, so most steps only read the clock."""

import math
import shutil
import sys
from time import monotonic
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import ProgressBar
from tqdm import tqdm

from .callbacks import TRAIN_LOSS, batches_done

_SECONDS_PER_REDRAW = 0.25
_SECONDS_PER_LINE = 10.0


class RunProgressBar(ProgressBar):
    """A bar that redraws itself on a terminal. A pipe or a file gets a line now and then."""

    def __init__(self, monitor: str, terminal_only: bool = False) -> None:
        super().__init__()
        self._labels = {monitor: monitor, TRAIN_LOSS: "loss"}  # a narrow terminal cuts the last
        self._terminal_only = terminal_only
        self._is_enabled = True
        self._figures = ""
        self._due = math.inf
        self._drawn_width = 0

    def disable(self) -> None:
        self._is_enabled = False

    def enable(self) -> None:
        self._is_enabled = True

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._is_terminal = sys.stdout.isatty()
        self._start = monotonic()
        self._has_shown = False
        if self._is_enabled and (self._is_terminal or not self._terminal_only):
            self._due = self._start + (0 if self._is_terminal else _SECONDS_PER_LINE)

    def on_train_batch_end(
        self, trainer: Trainer, pl_module: LightningModule, outputs: Any, batch: Any, batch_idx: int
    ) -> None:
        if monotonic() >= self._due:
            self._show(trainer, batch_idx + 1)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if self._due == math.inf:
            return
        metrics = trainer.callback_metrics
        shown = (f"{label} {metrics[n]:.4f}" for n, label in self._labels.items() if n in metrics)
        self._figures = "  ".join(shown)
        if monotonic() >= self._due or not self._has_shown:
            self._show(trainer, batches_done(trainer))

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._erase()

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        self._erase()

    def _show(self, trainer: Trainer, done: int) -> None:
        now, batches, epochs = monotonic(), trainer.num_training_batches, trainer.max_epochs or -1
        self._due = now + (_SECONDS_PER_REDRAW if self._is_terminal else _SECONDS_PER_LINE)
        self._has_shown = True
        epoch = f"Epoch {trainer.current_epoch + 1}" + (f"/{epochs}" if epochs > 0 else "")
        total = None if math.isinf(batches) else int(batches)
        position = f"{done}/{total}" if total else str(done)
        rest = f"{position}  {tqdm.format_interval(now - self._start)}  {self._figures}".rstrip()
        if not self._is_terminal:
            print(f"{epoch}  batch {rest}", flush=True)
            return
        bar = tqdm.format_meter(
            done, total or 0, 0, bar_format="|{bar:10}|", ascii=not _is_unicode()
        )
        line = f"{epoch} {bar} {rest}".ljust(self._drawn_width)
        line = line[: shutil.get_terminal_size().columns - 1]
        self._drawn_width = len(line)
        print(f"\r{line}", end="", flush=True)

    def _erase(self) -> None:
        if self._drawn_width:
            print(f"\r{' ' * self._drawn_width}\r", end="", flush=True)
        self._drawn_width = 0


def _is_unicode() -> bool:
    return (sys.stdout.encoding or "").lower().startswith("utf")
