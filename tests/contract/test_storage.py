"""Every DataModule gives the same batches from tables that stay on the host."""

import pytest
import torch

from freshbatch import DataError
from freshbatch.core import storage, transfer
from tests.contract.cases import CASES, equal, one_pass, tensors, weights

every_case = pytest.mark.parametrize("case", CASES.values(), ids=CASES)
# To torch this is another device than "cpu", so batches are really copied to it.
ELSEWHERE = "cpu:0"
DEVICES = [ELSEWHERE, pytest.param("cuda", marks=pytest.mark.gpu)]


def loaders(datamodule):
    names = ("train", "val", "test", "predict")
    return [getattr(datamodule, f"{name}_dataloader")() for name in names]


@every_case
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("group_bytes", [1, 1 << 24])
def test_host_storage_gives_the_same_bits(case, device, group_bytes, monkeypatch):
    monkeypatch.setattr(transfer, "_GROUP_BYTES", group_bytes)
    on_host = case.datamodule(storage="host", device=device, chunk_size=200)
    for copied, made_there in zip(loaders(on_host), loaders(case.datamodule()), strict=True):
        assert len(copied) == len(made_there)
        batches = one_pass(copied)
        assert {t.device.type for batch in batches for t in batch} == {torch.device(device).type}
        assert equal(batches, one_pass(made_there))
    assert f"The tables are on cpu, and batches are copied to {device}" in on_host.summary()


@every_case
def test_only_batches_reach_the_device(case):
    datamodule = case.datamodule(storage="host", device="meta")
    for loader in loaders(datamodule):
        assert all(tensor.is_meta for batch in loader for tensor in tensors(batch))


@every_case
def test_training_from_the_host_gives_the_same_weights(case):
    on_host = case.fit(options={"storage": "host", "device": ELSEWHERE})
    assert equal(weights(on_host), weights(case.fit()))


@every_case
@pytest.mark.parametrize(("free", "place"), [(10**9, ELSEWHERE), (100, "cpu, and batches")])
def test_auto_chooses_by_free_memory_and_says_so(case, free, place, monkeypatch, caplog):
    monkeypatch.setattr(storage, "free_bytes", lambda _: free)
    caplog.set_level("INFO", "freshbatch")
    case.datamodule(device=ELSEWHERE).setup()
    assert f"The tables are on {place}" in caplog.text
    assert "storage='auto': they take" in caplog.text


@every_case
def test_a_device_that_runs_out_of_memory(case, monkeypatch):
    move = case.module.move_tables

    def move_or_fail(datamodule, device):
        move(datamodule, device)
        if device != storage.HOST:
            raise torch.OutOfMemoryError

    monkeypatch.setattr(case.module, "move_tables", move_or_fail)
    fallen_back = case.datamodule(device=ELSEWHERE)
    wanted = one_pass(case.datamodule().train_dataloader())
    assert equal(one_pass(fallen_back.train_dataloader()), wanted)
    assert "ran out of memory" in fallen_back.summary()
    with pytest.raises(DataError, match="Set storage='host'"):
        case.datamodule(device=ELSEWHERE, storage="device").setup()


@every_case
def test_an_unknown_storage_is_refused(case):
    with pytest.raises(DataError, match="'auto', 'device', 'host'"):
        case.datamodule(storage="disk")


@pytest.mark.parametrize("layout", ["coo", "csr", "flat"])
@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_sparse_batches_are_copied(layout):
    case = CASES["user_batch"]
    copied = case.datamodule(layout=layout, storage="host", device=ELSEWHERE).train_dataloader()
    assert equal(one_pass(copied), one_pass(case.datamodule(layout=layout).train_dataloader()))


def test_one_group_is_ahead_and_a_chunk_is_copied_once(monkeypatch):
    monkeypatch.setattr(transfer, "_GROUP_BYTES", 1)
    made = []

    def batches():
        for number in range(5):
            made.append(number)
            yield from torch.full((6,), number).split(2)

    copies = transfer.copied_ahead(batches(), torch.device(ELSEWHERE))
    first, second = next(copies), next(copies)
    assert made == [0, 1, 2]  # the third has only shown that the second is complete
    assert first.untyped_storage().data_ptr() == second.untyped_storage().data_ptr()
    assert [int(batch[0]) for batch in copies] == [0, *[n for n in range(1, 5) for _ in range(3)]]


def test_a_subclass_may_hold_sparse_tensors():
    assert storage.array_bytes([torch.eye(3).to_sparse(), torch.zeros(5)]) == 20


def test_plain_cuda_follows_the_gpu_that_a_rank_is_given(monkeypatch):
    datamodule, placed = (
        CASES["itemset"].datamodule(device="cuda", storage="device", backend="torch"),
        [],
    )
    assert datamodule.num_features == 3
    monkeypatch.setattr(datamodule, "move_tables", placed.append)
    monkeypatch.setattr(torch, "empty", lambda *_, **__: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    for gpu in (0, 0, 1):
        monkeypatch.setattr(torch.cuda, "current_device", lambda gpu=gpu: gpu)
        datamodule.setup()
    assert placed == [torch.device("cuda:0"), torch.device("cuda:1")]


def test_sizes_count_shared_memory_once():
    tensor = torch.zeros(100)
    assert storage.array_bytes([{"a": tensor, "b": [tensor.numpy(), torch.zeros(5)]}, "x"]) == 420
