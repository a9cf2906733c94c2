"""An epoch of sequences beside RecTools' loader, and the time that SASRec takes to learn."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from baselines import with_rectools
from baselines.with_rectools import EPOCHS, VALIDATION_NDCG
from epochs import time_epochs
from lightning.pytorch import Callback, Trainer, seed_everything
from plan import OURS, SEQUENCE_BATCH, SEQUENCE_LENGTH, Case, Contender, Settings
from timing import Turns

from freshbatch import SequenceDataModule
from suites.training import defaults

RECTOOLS, RECTOOLS_ONE = "RecTools, 256 for each position", "RecTools, 1 for each position"
MORE_USERS, LONGER = "ten times the users", "ten times the length"
GOAL = 0.04
# The fastest that were found; docs/benchmarks.md says what was tried.
_RECTOOLS_SETTINGS: dict[str, Any] = {
    "loss": "sampled_softmax",
    "n_negatives": 16,
    "session_max_len": 15,
    "lr": 0.005,
    "dropout_rate": 0.3,
}
_MOST_EPOCHS = 40
# We need about one epoch and RecTools seven, so this checks both about as often on their way.
_CHECK_SHARE = 1 / 7
_USERS, _ITEMS = 22_000, 12_000  # as in Amazon Beauty


def _events(users: int, stretch: int = 1) -> Any:
    """Synthetic [n, 2], with 5 events or more for each user and about 9 on average."""
    random = np.random.default_rng(0)
    lengths = stretch * (5 + random.lognormal(0.7, 1.2, users).astype(np.int64))
    user = np.arange(users).repeat(lengths)
    return np.stack([user, random.integers(_ITEMS, size=len(user))], axis=1)


def _save_events(path: Path, users: int) -> None:
    np.save(path, _events(users))


def _ours(turns: Turns, users: int, stretch: int = 1, **options: Any) -> None:
    events = _events(users, stretch)
    options |= {"max_length": SEQUENCE_LENGTH * stretch, "batch_size": SEQUENCE_BATCH}
    with turns.setting_up():
        loader = SequenceDataModule(
            events, split="none", device=turns.device, **options
        ).train_dataloader()
    time_epochs(turns, lambda: loader)


def loaders(settings: Settings) -> Iterator[Case]:
    users, path = 500 if settings.quick else _USERS, settings.scratch / "events.npy"
    ours, theirs = partial(_ours, users=users), partial(with_rectools.loader, path=path)
    rows = [
        Contender(OURS, ours),
        Contender(
            f"{OURS}, 256 for each position", partial(ours, layout="grouped", num_negatives=256)
        ),
        Contender(f"{OURS}, 1 for each position", partial(ours, layout="grouped", num_negatives=1)),
        Contender(RECTOOLS, partial(theirs, negatives=256), "rectools"),
        Contender(RECTOOLS_ONE, partial(theirs, negatives=1), "rectools"),
    ]
    title = f"Sequences of {users:,} users, by default with 512 shared negatives"
    yield Case("sequence", title, rows, partial(_save_events, path, users))
    rows = [
        Contender(OURS, ours),
        Contender(MORE_USERS, partial(ours, users=10 * users)),
        Contender(LONGER, partial(ours, stretch=10)),
    ]
    yield Case("sequence/growth", "The same sequences at ten times the size", rows)


class _UntilGoal(Callback):
    """Stops the clock for validation, and the training at the goal."""

    def __init__(self, turns: Turns) -> None:
        self._turns = turns

    def on_validation_start(self, trainer: Trainer, model: Any) -> None:
        self._pause = self._turns.paused()
        self._pause.__enter__()

    def on_validation_end(self, trainer: Trainer, model: Any) -> None:
        self._pause.__exit__(None, None, None)
        ndcg = float(trainer.callback_metrics["val/ndcg@10"])
        epochs = trainer.global_step / trainer.num_training_batches
        self._turns.result.facts |= {EPOCHS: epochs, VALIDATION_NDCG: ndcg}
        trainer.should_stop = ndcg >= GOAL


def _train(turns: Turns, source: Path) -> None:
    def fit(**flags: Any) -> None:
        quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
        flags |= quiet | {"accelerator": "cpu", "enable_model_summary": False}
        Trainer(num_sanity_val_steps=0, **flags).fit(model, datamodule=datamodule)

    datamodule, model = defaults("sequence", f"datamodule.source='{source}'")
    fit(max_steps=1, limit_val_batches=0)  # the kernels compile once on a machine
    seed_everything(0, verbose=False)
    model = type(model)(**model.hparams)
    with turns.lap():
        fit(max_epochs=_MOST_EPOCHS, val_check_interval=_CHECK_SHARE, callbacks=[_UntilGoal(turns)])


def _write_for_peer(source: Path, path: Path) -> None:
    data = SequenceDataModule(source, cache=False)
    data.setup()
    events = data._sequence_log.events
    pairs = np.stack([events.user, events.item], axis=1)
    np.savez(path, events=pairs[events.part == 0], targets=pairs[events.part == 1])


def learning(settings: Settings) -> Iterator[Case]:
    source = (settings.data or Path()) / "beauty" / "interactions.txt.xz"
    path, is_there = settings.scratch / "beauty.npz", settings.data is not None and source.exists()
    theirs = partial(
        with_rectools.train, path=path, goal=GOAL, most_epochs=_MOST_EPOCHS, **_RECTOOLS_SETTINGS
    )
    yield Case(
        "beauty",
        f"Amazon Beauty, training SASRec to a validation NDCG@10 of {GOAL}",
        [
            Contender(OURS, partial(_train, source=source)),
            Contender("RecTools", theirs, "rectools"),
        ],
        partial(_write_for_peer, source, path),
        rounds=1,
        left_out=None if is_there else "needs --data with beauty/interactions.txt.xz",
    )
