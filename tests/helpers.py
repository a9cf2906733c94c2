"""Small tools that many test files use."""

import json
import sys
import threading
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from unittest import mock

import lightning
import numpy as np
import scipy.sparse
import torch

from freshbatch import ObservationDataModule


def quiet_trainer(**options):
    defaults = {
        "accelerator": "cpu",
        "logger": False,
        "enable_checkpointing": False,
        "enable_progress_bar": False,
        "enable_model_summary": False,
        "num_sanity_val_steps": 0,
    }
    return lightning.Trainer(**defaults | options)


def run_cli(folder, *overrides):
    """Run the real command in this process, and return its metrics.json."""
    from freshbatch.cli import main  # here, so that the GPU tests run where Hydra is missing

    quick = [] if "strong_baselines" in "".join(overrides) else ["strong_baselines=false"]
    arguments = ["freshbatch", *overrides, *quick, f"hydra.run.dir='{folder}'"]
    with mock.patch.object(sys, "argv", arguments):
        main()
    return json.loads((folder / "metrics.json").read_text())


def epoch(datamodule, number=0):
    """The columns of one whole epoch, for batches that are tuples of tensors."""
    loader = datamodule.train_dataloader()
    loader.set_epoch(number)
    return [torch.cat(column) for column in zip(*loader, strict=True)]


def same(left, right):
    return all(torch.equal(a.cpu(), b.cpu()) for a, b in zip(left, right, strict=True))


def random_matrix(users=30, items=40, density=0.3, seed=0):
    """Synthetic ratings from 1 to 5."""
    random = np.random.default_rng(seed)
    ratings = random.integers(1, 6, (users, items))
    return scipy.sparse.csr_array(ratings * (random.random((users, items)) < density))


@contextmanager
def serve(folder):
    """A loopback web server for `folder`. Yields its address and the list of paths requested."""
    requests = []

    class Handler(SimpleHTTPRequestHandler):
        def log_request(self, *_):
            requests.append(self.path)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", requests
        finally:
            server.shutdown()


def read(source, **options):
    """A user-item source as {(user id, item id): value}."""
    datamodule = ObservationDataModule(source, num_negatives=0, split="none", **options)
    pairs = datamodule.matrix().tocoo()
    ids = datamodule.user_ids[pairs.row].tolist(), datamodule.item_ids[pairs.col].tolist()
    return dict(zip(zip(*ids, strict=True), pairs.data.tolist(), strict=True))
