"""RecTools' SASRec: its loader, and its training until it reaches a validation NDCG@10."""

from pathlib import Path
from typing import Any

import numpy as np
from epochs import time_epochs
from plan import SEQUENCE_BATCH, SEQUENCE_LENGTH
from timing import Turns

EPOCHS, VALIDATION_NDCG = "epochs", "validation NDCG@10"


def _dataset(events: Any) -> Any:
    """`events` is [n, 2], users and items in the order of time."""
    import pandas as pd
    from rectools.dataset import Dataset

    columns = {"user_id": events[:, 0], "item_id": events[:, 1], "weight": 1.0}
    times = pd.to_datetime(np.arange(len(events)), unit="s")
    return Dataset.construct(pd.DataFrame(columns | {"datetime": times}))


def loader(turns: Turns, path: Path, negatives: int) -> None:
    from rectools.models import SASRecModel

    with turns.setting_up():
        preparator = SASRecModel(
            session_max_len=SEQUENCE_LENGTH,
            batch_size=SEQUENCE_BATCH,
            loss="sampled_softmax",
            n_negatives=negatives,
        ).data_preparator
        preparator.process_dataset_train(_dataset(np.load(path)))
        batches = preparator.get_dataloader_train()
    time_epochs(turns, lambda: batches)


def train(turns: Turns, path: Path, goal: float, most_epochs: int, **settings: Any) -> None:
    """Only training is timed. `path` has the training `events`, and each user's next item."""
    from pytorch_lightning import Trainer
    from rectools.models import SASRecModel

    arrays = np.load(path)
    dataset, (users, targets) = _dataset(arrays["events"]), arrays["targets"].T
    quiet = dict.fromkeys(("logger", "enable_checkpointing", "enable_progress_bar"), False)
    model = SASRecModel(n_blocks=1, n_heads=2, n_factors=64, deterministic=True, **settings)
    model._trainer = Trainer(accelerator="cpu", enable_model_summary=False, **quiet)
    target_of, ndcg = np.zeros(users.max() + 1, np.int64), 0.0
    target_of[users] = targets
    with turns.lap():
        for epoch in range(1, most_epochs + 1):
            model.fit_partial(dataset, 1, 1)
            with turns.paused():
                lists = model.recommend(users, dataset, 10, filter_viewed=True)
                ranks = lists["rank"][lists["item_id"] == target_of[lists["user_id"]]]
                ndcg = float((1 / np.log2(1 + ranks)).sum() / len(users))
                turns.result.facts |= {EPOCHS: epoch, VALIDATION_NDCG: ndcg}
                print(epoch, ndcg, flush=True)
            if ndcg >= goal:
                break
