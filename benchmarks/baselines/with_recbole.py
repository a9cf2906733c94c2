"""RecBole's train loader and its BPR, made as its quick start makes them."""

import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from epochs import time_epochs
from leaks import joined
from plan import BATCH_SIZE, NEGATIVES
from synthetic import Pairs
from timing import Turns
from torch import Tensor

HEADER = "user_id:token\titem_id:token\n"
_COMMON = {"data_path": ".", "load_col": {"inter": ["user_id", "item_id"]}, "show_progress": False}


def train_loader(turns: Turns, pairs: Pairs, model: str) -> None:
    """The model decides the batches: triples for "BPR", and labelled rows for "NeuMF"."""
    import pandas as pd
    from recbole.config import Config
    from recbole.data import create_dataset, data_preparation

    Path("pairs").mkdir()
    with Path("pairs/pairs.inter").open("w") as file:
        file.write(HEADER)
        pd.DataFrame(pairs.array()).to_csv(file, sep="\t", header=False, index=False)
    del sys.argv[1:]  # RecBole reads them
    options = {
        "use_gpu": turns.device.type == "cuda",
        "train_batch_size": BATCH_SIZE,
        "train_neg_sample_args": {"distribution": "uniform", "sample_num": NEGATIVES},
        "eval_args": {"split": {"RS": [1, 0, 0]}, "group_by": "none"},
    }
    with turns.setting_up():
        config = Config(model=model, dataset="pairs", config_dict=_COMMON | options)
        dataset = create_dataset(config)
        loader = data_preparation(config, dataset)[0]
    users, items = (
        torch.tensor([-1, *map(int, dataset.field2id_token[field][1:])], device=turns.device)
        for field in ("user_id", "item_id")
    )

    def negatives(batches: Sequence[Any]) -> tuple[Tensor, Tensor]:
        if model == "BPR":
            user, neg = joined(batches, "user_id", "neg_item_id")
            return users[user], items[neg]
        user, item, label = joined(batches, "user_id", "item_id", "label")
        return users[user[label == 0]], items[item[label == 0]]

    time_epochs(turns, lambda: (batch.to(turns.device) for batch in loader), (negatives, pairs))


def train_bpr() -> None:
    """Train and test on split/split.*.inter in the current folder, and write metrics.json."""
    from recbole.quick_start import run_recbole

    options = {
        "use_gpu": False,
        "benchmark_filename": ["train", "val", "test"],
        # The default ranks one user at a time. This changes no result, and is much faster.
        "eval_batch_size": 4_096_000,
    }
    scores = run_recbole("BPR", "split", config_dict=_COMMON | options)["test_result"]
    Path("metrics.json").write_text(json.dumps({f"test/{k}": float(v) for k, v in scores.items()}))
