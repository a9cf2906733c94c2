"""Keeps a run's best and latest checkpoints."""

import filecmp
import logging
import math
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

from lightning.pytorch import LightningModule, Trainer
from lightning.pytorch.callbacks import Checkpoint

from ..core.hooks import Hooks
from ..io.replacing import replacing
from .checkpoints import SavedRun
from .files import set_aside

log = logging.getLogger("freshbatch")


class CheckpointKeeper(Checkpoint):
    """Writes best.ckpt when `monitor` improves, and last.ckpt after each epoch.

    Lightning's ModelCheckpoint will not do: it writes last.ckpt only along with a new best, forgets
    the best in a new folder, and is not atomic where the temporary folder is on another disk.
    """

    def __init__(self, folder: Path, monitor: str, mode: str) -> None:
        self.best, self.last = folder / "best.ckpt", folder / "last.ckpt"
        self._monitor, self._mode = monitor, mode
        self._best_score: float | None = None
        self._is_saving_best = False
        self._is_validated = False

    @property
    def state_key(self) -> str:
        # Checkpoints store the best score under this key, so it must not change.
        return "Keeper" + repr({"monitor": self._monitor, "mode": self._mode})

    def state_dict(self) -> dict[str, Any]:
        # These are ModelCheckpoint's names, so that SavedRun can read the state of either.
        return {
            "best_model_score": self._best_score,
            "best_model_path": str(self.best),
            "current_score": self._best_score if self._is_saving_best else None,
        }

    def start(self, saved: SavedRun | None) -> None:
        """Bring over the checkpoints of the run being resumed. Only the first rank calls this."""
        best = saved.best(self._monitor, self._mode) if saved else None
        if best:
            self._best_score = best[1]
        elif saved and saved.has_best(self._monitor, self._mode):
            log.warning("The earlier best.ckpt is gone, so only the coming epochs compete.")
        sources = {self.last: saved.path if saved else None, self.best: best[0] if best else None}
        for path, source in sources.items():
            if source and path.exists() and filecmp.cmp(path, source, shallow=False):
                continue
            if not (saved and path.exists() and path.samefile(saved.path)):
                set_aside(path)
            if source:
                with replacing(path) as partial:
                    shutil.copyfile(source, partial)

    def checkpoint_to_test(self) -> Path | None:
        """The best or else the last. We look on disk, as a spawned process may have trained."""
        return next((path for path in (self.best, self.last) if path.exists()), None)

    def on_validation_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if trainer.state.fn != "fit" or trainer.sanity_checking:
            return
        # An epoch's last validation waits for the epoch's end, which has the training loss too.
        self._is_validated = trainer.is_last_batch
        if not trainer.is_last_batch and self._improves(trainer):
            self._save(trainer, self.best)

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        is_validated, self._is_validated = self._is_validated, False
        if not (is_validated and self._improves(trainer)):
            self._save(trainer, self.last)
            return
        # Write best.ckpt first. After a kill, last.ckpt must not name a best that does not exist.
        self._save(trainer, self.best)
        if trainer.is_global_zero:
            with replacing(self.last) as partial:
                shutil.copyfile(self.best, partial)

    def save_midway(self, trainer: Trainer) -> None:
        """Write last.ckpt now, unless the one from the latest epoch's end would resume better."""
        is_exact = Hooks.is_attached(trainer)
        is_only_one = not trainer.strategy.broadcast(self.last.exists())
        if math.isfinite(trainer.num_training_batches) and (is_exact or is_only_one):
            self._save(trainer, self.last)

    def _improves(self, trainer: Trainer) -> bool:
        score = float(trainer.callback_metrics.get(self._monitor, math.nan))
        best, sign = self._best_score, 1 if self._mode == "max" else -1
        improves = math.isfinite(score) and (best is None or sign * score > sign * best)
        if trainer.strategy.broadcast(improves):  # the first rank alone knows the earlier best
            self._best_score = score
            return True
        return False

    def _save(self, trainer: Trainer, path: Path) -> None:
        self._is_saving_best = path == self.best
        # The other ranks take part, and write nothing.
        with _writing_in_place(path) if trainer.is_global_zero else nullcontext(path) as partial:
            trainer.save_checkpoint(partial, weights_only=False)
        self._is_saving_best = False


@contextmanager
def _writing_in_place(path: Path) -> Iterator[Path]:
    """Like `replacing`. Lightning would write to the temporary folder first, which may be full."""
    with (
        replacing(path) as partial,
        tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as near,
    ):
        usual, tempfile.tempdir = tempfile.tempdir, near
        try:
            yield partial
        finally:
            tempfile.tempdir = usual
