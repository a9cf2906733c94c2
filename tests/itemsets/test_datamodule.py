from unittest import mock

import lightning
import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from freshbatch import DataError, ItemSet, ItemSetDataModule, ItemSetDict
from freshbatch.models.itemsets.classifier import ItemClassifier
from tests.helpers import quiet_trainer, run_cli

NAMES = ("seeds", "labels")


class Numbers:
    """A stream that can start again."""

    def __init__(self, count):
        self.count = count

    def __iter__(self):
        yield from range(self.count)


class Recorder(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.zeros(()))
        self.seen, self.validated = [], []

    def training_step(self, batch, batch_idx):
        self.seen.append(plain(batch))
        return self.weight**2

    def validation_step(self, batch, batch_idx):
        self.validated.append(plain(batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)


def plain(batch):
    if isinstance(batch, dict):
        return {key: plain(value) for key, value in batch.items()}
    return tuple(map(plain, batch)) if isinstance(batch, tuple) else batch.tolist()


def batches(datamodule, epoch=0):
    loader = datamodule.train_dataloader()
    loader.set_epoch(epoch)
    return [plain(batch) for batch in loader]


def typed_set():
    sizes = {"user": 7, "none": 0, "item": 12}
    return ItemSetDict({k: ItemSet((n, torch.arange(n) * 10), NAMES) for k, n in sizes.items()})


def fit(datamodule, epochs, ckpt_path=None, **options):
    model = Recorder()
    quiet_trainer(max_epochs=epochs, **options).fit(model, datamodule, ckpt_path=ckpt_path)
    return model


def saving(folder):
    every_step = ModelCheckpoint(folder, "{step}", save_top_k=-1, every_n_train_steps=1)
    at_the_end = ModelCheckpoint(folder, "{epoch}", save_top_k=-1)
    return {"enable_checkpointing": True, "callbacks": [every_step, at_the_end]}


def test_each_epoch_has_every_item_once_in_a_new_order():
    datamodule = ItemSetDataModule(ItemSet((50, np.arange(50) * 10), NAMES), batch_size=8)
    first, second = batches(datamodule, 0), batches(datamodule, 1)
    assert first != second
    assert first == batches(datamodule, 0)
    assert [len(batch["seeds"]) for batch in first] == [8] * 6 + [2]
    assert sorted(seed for batch in first for seed in batch["seeds"]) == [*range(50)]
    assert all(batch["labels"] == [10 * seed for seed in batch["seeds"]] for batch in first)


def test_unnamed_columns_give_tuples():
    assert batches(ItemSetDataModule(3, batch_size=2, shuffle=False)) == [([0, 1],), ([2],)]
    typed = ItemSetDataModule(ItemSetDict({"a": 1, "b": 2}), batch_size=2, shuffle=False)
    assert batches(typed) == [{"a": ([0],), "b": ([0],)}, {"b": ([1],)}]


def test_a_huge_count_costs_nothing():
    loader = ItemSetDataModule(10**15, batch_size=4).train_dataloader()
    assert len(loader) == 10**15 // 4
    assert next(iter(loader))[0].max() > 10**9


@pytest.mark.parametrize("settings", [{}, {"chunk_size": 1}, {"backend": "torch"}])
def test_typed_batches_are_the_dict_at_the_shuffled_positions(settings):
    items = typed_set()
    expected = [
        {key: dict(zip(NAMES, plain(own), strict=True)) for key, own in items[positions].items()}
        for (positions,) in batches(ItemSetDataModule(19, batch_size=3))
    ]
    assert batches(ItemSetDataModule(items, batch_size=3, **settings)) == expected


def test_ranks_share_an_epoch():
    shares = []
    for rank in range(3):
        with mock.patch.object(ItemSetDataModule, "_ranks", return_value=(rank, 3)):
            shares.append(batches(ItemSetDataModule(typed_set(), batch_size=2)))
    assert [len(share) for share in shares] == [4, 4, 4]
    seen = [(k, s) for share in shares for b in share for k in b for s in b[k]["seeds"]]
    assert len(seen) == len(set(seen)) == 19


def test_resuming_mid_epoch_gives_the_same_batches(tmp_path):
    whole = fit(ItemSetDataModule(typed_set(), batch_size=5), 2, **saving(tmp_path))
    rest = fit(ItemSetDataModule(typed_set(), batch_size=5), 2, tmp_path / "step=2.ckpt")
    assert rest.seen == whole.seen[2:]
    with pytest.raises(DataError, match="other data"):
        fit(ItemSetDataModule(19, batch_size=5), 2, tmp_path / "step=2.ckpt")


def test_a_random_split_holds_out_of_each_type_and_batches_are_copies():
    datamodule = ItemSetDataModule(typed_set(), split="random", val_size=0.25, test_size=0.1)
    next(iter(datamodule.val_dataloader()))["item"]["seeds"].fill_(-1)
    loaders = datamodule.train_dataloader, datamodule.val_dataloader, datamodule.test_dataloader
    seeds = [next(iter(loader()))["item"]["seeds"].tolist() for loader in loaders]
    assert [len(part) for part in seeds] == [8, 3, 1]
    assert sorted(seed for part in seeds for seed in part) == [*range(12)]
    assert ItemSetDataModule(5).val_dataloader() == []


@pytest.mark.parametrize("drop_last", [False, True])
@pytest.mark.parametrize("batch_size", [1, 3, 4, 7])
def test_streams_batch_as_sized_sets_do(batch_size, drop_last):
    def both(make):
        single = ItemSet((make(9), 9), NAMES)
        sets = {"a": ItemSet(make(5)), "b": ItemSet(6), "c": 0, "d": ItemSet(make(0)), "e": 2}
        settings = {"batch_size": batch_size, "drop_last": drop_last, "shuffle": False}
        return [batches(ItemSetDataModule(s, **settings)) for s in (single, ItemSetDict(sets))]

    assert both(Numbers) == both(int)


def streamed(stream, **others):
    return ItemSetDataModule({"train": stream, **others}, batch_size=2, shuffle=False)


def test_a_trainer_loses_nothing_of_a_stream():
    one_pass = [([0, 1],), ([2, 3],), ([4],)]
    assert fit(streamed(n for n in range(5)), 1).seen == one_pass
    model = fit(streamed(Numbers(5), val=Numbers(3)), 2)
    assert (model.seen, model.validated) == (one_pass * 2, [([0, 1],), ([2],)] * 2)
    with pytest.raises(DataError, match="spent"):
        fit(streamed(n for n in range(5)), 2)


@pytest.mark.parametrize("limit", [None, 2])
def test_a_stream_resumes_only_between_epochs(tmp_path, limit):
    options = {"limit_train_batches": limit}
    whole = fit(streamed(Numbers(5)), 3, **options, **saving(tmp_path))
    steps = len(whole.seen) // 3
    for name in ("epoch=0", f"step={steps}"):
        rest = fit(streamed(Numbers(5)), 3, tmp_path / f"{name}.ckpt", **options)
        assert rest.seen == whole.seen[steps:]
    for step in (1, steps + 1):
        with pytest.raises(DataError, match="1 batches into an epoch"):
            fit(streamed(Numbers(5)), 3, tmp_path / f"step={step}.ckpt", **options)


def test_what_streams_refuse():
    with pytest.raises(DataError, match="shuffle=False"):
        ItemSetDataModule(ItemSetDict({"a": 2, "b": ItemSet(Numbers(3))})).setup()
    with pytest.raises(DataError, match="cannot be split"):
        ItemSetDataModule(Numbers(3), shuffle=False, split="random").setup()
    with pytest.raises(DataError, match="no batch"):
        batches(streamed(Numbers(0)))
    ranks = mock.patch.object(ItemSetDataModule, "_ranks", return_value=(0, 2))
    with ranks, pytest.raises(DataError, match="sharded"):
        streamed(Numbers(3)).train_dataloader()


def test_bad_sources(tmp_path):
    (tmp_path / "text.csv").write_text("a,b\n")
    np.savez(tmp_path / "uneven.npz", a=[1], b=[1, 2])
    for source, message in [
        (ItemSet(0), "no items"),
        ({"train": ItemSet(2, "a"), "val": ItemSet(2, "b")}, "same names"),
        (tmp_path / "text.csv", "np.savez"),
        (tmp_path / "uneven.npz", "uneven.npz: .* one length"),
    ]:
        with pytest.raises(DataError, match=message):
            ItemSetDataModule(source).setup()


def test_the_config_learns_synthetic_data(tmp_path, capsys):
    metrics = run_cli(tmp_path, "datamodule=itemset", "trainer.max_epochs=3")
    assert metrics["test/accuracy"] > 0.85
    assert "synthetic" in capsys.readouterr().out


def test_the_config_reads_a_file(tmp_path):
    features = np.random.default_rng(0).normal(size=(400, 2))
    np.savez(tmp_path / "a.npz", features=features, labels=features[:, 0] > 0)
    np.savez(tmp_path / "b.npz", seeds=np.arange(50))
    options = "datamodule=itemset", "trainer.max_epochs=5", "datamodule.batch_size=64"
    metrics = run_cli(tmp_path / "a", *options, f"datamodule.source={tmp_path}/a.npz")
    assert metrics["test/accuracy"] > 0.85
    with pytest.raises(SystemExit, match="'features' and 'labels'"):
        run_cli(tmp_path / "b", *options, f"datamodule.source={tmp_path}/b.npz")


def test_unread_files_and_nan_are_reported(tmp_path):
    for name in ("train", "eval"):
        np.savez(tmp_path / name, features=[0.5, np.nan, np.nan])
    summary = ItemSetDataModule(tmp_path).summary()
    assert "not read: 1 (eval.npz)" in summary
    assert "NaN in train, kept as they are: 2" in summary


@pytest.mark.parametrize("val", [ItemSet((3, 3)), ItemSetDict({"user": 3})])
def test_splits_have_one_form(val):
    with pytest.raises(DataError, match="same form"):
        ItemSetDataModule({"train": ItemSet(5), "val": val}).setup()


def test_a_field_of_a_record_array_is_a_column():
    records = np.array([(7, 1), (8, 0)], "i4,i1")
    assert ItemSet(records["f0"])[:].tolist() == [7, 8]


@pytest.mark.parametrize(("sizes", "message"), [((3, 4), "have 8"), ((8, 2), "num_classes=4")])
def test_the_classifier_refuses_other_sizes(sizes, message):
    with pytest.raises(DataError, match=message):
        quiet_trainer(max_epochs=1).fit(ItemClassifier(*sizes), ItemSetDataModule(split="random"))
