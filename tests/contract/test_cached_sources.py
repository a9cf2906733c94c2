"""Every DataModule through the cache: a hit is a miss, and a change is never missed."""

import copy
import mmap
import os
import pickle
import shutil
import threading

import numpy as np
import pytest
import torch

from freshbatch import BPRDataModule, DataError, ItemSet, ItemSetDataModule
from freshbatch.io import cache
from freshbatch.io.download import Download
from freshbatch.recsys.readers import files as interaction_files
from tests.contract.file_sources import WRITERS, everything, resume_identity, stored, written
from tests.helpers import serve

each_datamodule = pytest.mark.parametrize("name", WRITERS)


@pytest.fixture(autouse=True)
def small_sources_are_cached(monkeypatch):
    monkeypatch.setattr(cache, "_SMALLEST_BYTES", 0)


def forbid_building(monkeypatch):
    monkeypatch.setattr(cache, "_with_aliases", lambda *_: pytest.fail("prepared again"))


@each_datamodule
@pytest.mark.parametrize("archive", [None, "zip", "gztar"])
def test_a_hit_on_a_copy_equals_reading_that_copy(tmp_path, monkeypatch, name, archive):
    kind, source = written(name, tmp_path / "first"), tmp_path / "first"
    if archive:
        source = tmp_path / shutil.make_archive(source, archive, source)
    plain = everything(kind(source, cache=False))
    assert stored("*") == []
    assert everything(kind(source)) == plain
    source = source.rename(source.with_name(source.name.replace("first", "second")))
    plain = everything(kind(source, cache=False))
    forbid_building(monkeypatch)
    assert everything(hit := kind(source)) == plain
    assert "second" in plain["summary"]
    assert everything(copy.deepcopy(hit)) == everything(pickle.loads(pickle.dumps(hit))) == plain


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("bpr", {"num_negatives": 2, "negatives": "popularity"}),
        ("observation", {"binarize": True}),
        ("user_batch", {"layout": "flat"}),
        ("link", {"num_negatives": 9, "layout": "flat"}),
        ("graph", {"fold": 1, "num_folds": 4, "num_negatives": 1, "max_nodes": 5}),
        ("itemset", {"split_seed": 4}),
        ("fever", {"negatives": "top", "num_candidates": 3}),
    ],
)
def test_settings_that_prepare_nothing_share_an_entry(tmp_path, monkeypatch, name, options):
    kind, options = written(name, tmp_path), options | {"seed": 5, "batch_size": 3}
    kind(tmp_path).setup()
    forbid_building(monkeypatch)
    assert everything(kind(tmp_path, **options)) == everything(
        kind(tmp_path, cache=False, **options)
    )


@pytest.mark.parametrize(
    ("name", "file", "changes"),
    [
        (
            "bpr",
            "train.csv",
            {"min_value": 2, "repeats": "sum", "split_seed": 1, "eval_negatives": 2},
        ),
        ("link", "train.tsv", {"reciprocal": True, "corrupt": "head", "exclude_known": True}),
        ("link", "train.tsv", {"relation_column": "none", "test_size": 0.3, "num_negatives": 0}),
        ("graph", "", {"exclude_keys": ["x"]}),
        ("itemset", "train.npz", {"split": "random"}),
    ],
)
def test_settings_that_prepare_get_their_own(tmp_path, name, file, changes):
    kind, source = written(name, tmp_path), tmp_path / file
    before = everything(kind(source))
    for option, value in changes.items():
        plain = everything(kind(source, cache=False, **{option: value}))
        assert everything(kind(source, **{option: value})) == plain != before


@pytest.mark.parametrize(
    ("name", "file", "old", "new"),
    [
        ("bpr", "train.csv", b"u3,i3,1", b"u3,i3,4"),
        ("observation", "val.csv", b"u1,i7", b"u1,i9"),
        ("user_batch", "test.csv", b"u1,i8", b"u1,i9"),
        ("link", "test.tsv", b"n0\tr0\tn4", b"n0\tr0\tn5"),
        ("graph", "TOY_graph_labels.txt", b"7", b"8"),
        ("fever", "wiki-pages/wiki-001.jsonl", b"Second of P2 ", b"Second of P3 "),
        ("fever", "test.jsonl", b"P10 here", b"P10 near"),
    ],
)
def test_an_edit_that_only_a_resume_minds_is_seen(tmp_path, name, file, old, new):
    kind, path = written(name, tmp_path), tmp_path / file
    options = {"evidence": "text", "features": "hashed"} if name == "fever" else {}
    before, stat = everything(kind(tmp_path, **options)), path.stat()
    path.write_bytes(path.read_bytes().replace(old, new))
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    after = everything(kind(tmp_path, **options))
    assert after == everything(kind(tmp_path, cache=False, **options))
    assert after["resume"] != before["resume"]
    assert after["fingerprint"] == before["fingerprint"]


@each_datamodule
def test_a_file_that_goes_or_comes_back_is_seen(tmp_path, name):
    kind = written(name, tmp_path)
    before = everything(kind(tmp_path))
    next(p for p in tmp_path.iterdir() if p.stem in ("test", "TOY_node_labels")).unlink()
    (tmp_path / "unrelated.md").write_text("text")
    assert everything(kind(tmp_path)) == everything(kind(tmp_path, cache=False)) != before
    (tmp_path / "unrelated.md").unlink()
    assert everything(written(name, tmp_path)(tmp_path)) == before


def test_files_found_beside_the_source_count(tmp_path):
    kind, source = written("graph", tmp_path / "tu"), tmp_path / "tu" / "TOY_A.txt"
    assert kind(source).num_features == 4
    source.with_name("TOY_node_attributes.txt").write_text("0.5\n" * 60)
    assert kind(source).num_features == 5
    kind = written("bpr", folder := tmp_path / "ncf")
    for step in (8, 9):
        lines = (f"(u{n},i{(n + 7) % 12})\ti{(n + step) % 12}\n" for n in range(9))
        (folder / "test.negative").write_text("".join(lines))
        assert next(iter(kind(folder).test_dataloader())).candidates[0].tolist() == [7, step]


def test_a_download_is_prepared_once(tmp_path, monkeypatch):
    written("bpr", tmp_path / "shop")
    shutil.make_archive(tmp_path / "shop", "zip", tmp_path / "shop")
    with serve(tmp_path) as (address, requests):
        monkeypatch.setitem(
            interaction_files.NAMED, "toy", Download(f"{address}/shop.zip", None, "x")
        )
        before = everything(BPRDataModule("toy"))
        forbid_building(monkeypatch)
        assert everything(BPRDataModule("toy")) == before
    assert requests == ["/shop.zip"]


def test_an_error_names_the_file_and_stores_nothing(tmp_path):
    (path := tmp_path / "a.csv").write_text("user,item\n1,2\n3,\n")
    with pytest.raises(DataError, match=f"^{path}, line 3"):
        BPRDataModule(path).setup()
    assert stored() == []


def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(path := tmp_path / "pipe")
    threading.Thread(target=path.write_text, args=("user,item\n1,2\n3,4\n",), daemon=True).start()
    assert BPRDataModule(path).num_users == 2


def test_a_resume_minds_held_out_items_and_node_features():
    def items(val, shape=(6, 2)):
        parts = {"train": torch.arange(12).view(shape), "val": torch.tensor([val])}
        return resume_identity(ItemSetDataModule(parts))

    assert items(1) == items(1) != items(2)
    assert items(1) != items(1, (6, 2, 1))
    data = pytest.importorskip("torch_geometric.data").Data
    graphs = [data(torch.full((4, 2), x), torch.tensor([[0, 1], [1, 2]])) for x in (1.0, 2.0)]
    first, second = (resume_identity(WRITERS["link"][0](graph)) for graph in graphs)
    assert first != second


@pytest.mark.parametrize("mode", ["r", "c", "r+"])
def test_an_item_set_over_a_memmap_stays_mapped(tmp_path, mode):
    np.save(tmp_path / "a.npy", np.arange(40.0).reshape(20, 2))
    array = np.load(tmp_path / "a.npy", mmap_mode=mode)[2:]
    datamodule = ItemSetDataModule(items := ItemSet(array), shuffle=False, storage="host")
    assert next(iter(datamodule.train_dataloader()))[0].tolist() == array.tolist()
    assert datamodule._splits["train"]._columns[0].data_ptr() == array.ctypes.data
    items[:3].zero_()  # on read-only pages, that would end the process
    assert array[0, 0] == (4 if mode == "r" else 0)


@pytest.mark.skipif(not hasattr(mmap, "MAP_POPULATE"), reason="needs Linux's sparse files")
def test_a_npy_file_larger_than_memory_is_served(tmp_path):
    rows = 2 * os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 4096
    array = np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.int64, (rows, 512))
    array[1] = 7
    array.flush()
    try:
        datamodule = ItemSetDataModule(tmp_path / "a.npy", batch_size=2, shuffle=False)
        assert next(iter(datamodule.train_dataloader()))[0][:, 0].tolist() == [0, 7]
        assert stored("*") == []
    finally:
        (tmp_path / "a.npy").unlink()
