"""Real CUDA against the CPU. With a GPU, test_backends.py runs the compiled kernels as well."""

import pytest
import torch

from freshbatch import BPRDataModule, ObservationDataModule, UserBatchDataModule
from freshbatch.models import MatrixFactorization, RankingMetrics
from tests.helpers import epoch, quiet_trainer, random_matrix, same

pytestmark = pytest.mark.gpu

MODULES = [
    (BPRDataModule, {}),
    (BPRDataModule, {"layout": "grouped", "distinct": True}),
    (BPRDataModule, {"negatives": "popularity"}),
    (ObservationDataModule, {}),
    (UserBatchDataModule, {}),
]


@pytest.mark.parametrize(("module", "options"), MODULES)
@pytest.mark.parametrize("backend", ["triton", "torch"])
@pytest.mark.parametrize("density", [0.005, 0.5])
def test_cuda_gives_the_cpus_bits(module, options, backend, density):
    source = random_matrix(1000, 2000, density)
    columns = epoch(module(source, device="cuda", backend=backend, **options), 2)
    assert all(column.is_cuda for column in columns)
    assert same(columns, epoch(module(source, **options), 2))


@pytest.mark.parametrize(("module", "options"), MODULES)
def test_an_epoch_and_its_validation_never_wait_for_the_device(module, options):
    datamodule = module(random_matrix(400, 300), device="cuda", chunk_size=20_000, **options)
    train, val = datamodule.train_dataloader(), datamodule.val_dataloader()
    metrics = RankingMetrics().cuda()
    list(train)  # compiles the kernel
    torch.cuda.set_sync_debug_mode("error")
    try:
        datamodule.on_train_epoch_end()
        batches = list(train)
        for _, target, seen in val:
            metrics.update(target.float(), target, seen)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert len(batches) == len(train)
    assert metrics.compute()["ndcg@10"] == pytest.approx(1)


def test_the_trainers_device_is_the_datas():
    datamodule = BPRDataModule(random_matrix())
    model = MatrixFactorization(datamodule.num_users, datamodule.num_items)
    quiet_trainer(accelerator="cuda", devices=1, max_epochs=2).fit(model, datamodule=datamodule)
    assert next(iter(datamodule.train_dataloader())).neg.is_cuda
