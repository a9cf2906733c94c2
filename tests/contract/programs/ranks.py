"""Trains each case on two ranks, and leaves what each rank saw in a folder.

ranks.py FOLDER STRATEGY NODES [CASE ...]
"""

import multiprocessing
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[3]))

import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from lightning.pytorch.strategies import DDPStrategy

from freshbatch.core import mining
from tests.contract.cases import CASES, Recorder
from tests.contract.shared_evaluation import SHARED, WHOLE, evaluate
from tests.helpers import quiet_trainer


class Report(Recorder):
    def __init__(self, path):
        super().__init__()
        self.path, self.parts = path, []

    def setup(self, trainer, pl_module, stage):
        # Under forkserver the ranks get one shared memory, which Lightning undoes for spawn only.
        for tensor in (*pl_module.parameters(), *pl_module.buffers()):
            tensor.data = tensor.data.clone()

    def on_train_start(self, trainer, pl_module):
        def own(miners, parts):
            self.parts.append((len(mine := self.own(miners, parts)), len(parts)))
            return mine

        self.own, mining.Mining.own_parts = mining.Mining.own_parts, own

    def on_train_end(self, trainer, pl_module):
        mining.Mining.own_parts = self.own
        found = {
            "seen": self.seen,
            "weights": dict(pl_module.state_dict()),
            "metrics": dict(trainer.callback_metrics),
            "mined": trainer.datamodule._mining.result,
            "mined_parts": self.parts,
        }
        torch.save(found, f"{self.path}-{trainer.global_rank}.pt")


def fit(case, path, strategy, nodes, checkpoint=None):
    saver = ModelCheckpoint(path.parent, path.name, every_n_train_steps=4)
    trainer = quiet_trainer(
        max_epochs=2,
        strategy=DDPStrategy(start_method=strategy) if strategy == "forkserver" else strategy,
        devices=2 // nodes,
        num_nodes=nodes,
        callbacks=[Report(path), saver],
        enable_checkpointing=True,
    )
    trainer.fit(case.fresh_model(), datamodule=case.datamodule(), ckpt_path=checkpoint)


if __name__ == "__main__":
    folder, strategy, nodes = Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])
    torch.set_num_threads(1)
    multiprocessing.set_forkserver_preload(["__main__", "freshbatch.ops.numba_backend"])
    for name in sys.argv[4:] or CASES:
        fit(CASES[name], folder / name, strategy, nodes)
        if strategy == "ddp" and nodes == 1:
            fit(CASES[name], folder / f"{name}-resumed", strategy, nodes, folder / f"{name}.ckpt")
    if strategy == "ddp" and nodes == 1:
        results = {name: evaluate(name, strategy="ddp", devices=2) for name in SHARED | WHOLE}
        torch.save(results, folder / f"evaluations-{torch.distributed.get_rank()}.pt")
