"""Each limit refuses before it allocates, names its option, and is lifted by it."""

import bz2
import gzip
import io
import lzma
import struct
import tarfile
import tracemalloc
import zipfile

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import pytest
import scipy.sparse
import torch
from hypothesis import given
from hypothesis import strategies as st

from freshbatch import (
    BPRDataModule,
    DataError,
    DenseGraphDataModule,
    DensePaddingDataLoader,
    ItemSetDataModule,
    LinkDataModule,
    UserBatchDataModule,
)
from freshbatch.io import cache, text
from freshbatch.io.archives import File, Holder
from freshbatch.limits import Limits
from tests.contract.file_sources import WRITERS, everything, stored, written
from tests.fever.helpers import claim, module

ROWS = b"user,item\n" + b"1,2\n3,4\n" * 20_000
READS_TEXT = [name for name in WRITERS if name != "itemset"]


def zipped(members, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(stream := io.BytesIO(), "w", method) as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return stream.getvalue()


def tarred(members, mode="w:gz"):
    with tarfile.open(fileobj=(stream := io.BytesIO()), mode=mode) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return stream.getvalue()


def saved(save, *arguments, **keywords):
    save(stream := io.BytesIO(), *arguments, **keywords)
    return stream.getvalue()


def parquet(users, **how):
    table = pa.table({"user": users, "item": [1, 2] * (len(users) // 2)})
    return saved(lambda stream: pyarrow.parquet.write_table(table, stream, **how))


def refused(match, work):
    """The peak of memory that Python and NumPy take until `work` is refused."""
    tracemalloc.start()
    try:
        with pytest.raises(DataError, match=match):
            work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


DELTAS = {"use_dictionary": False, "column_encoding": {"user": "DELTA_BYTE_ARRAY"}}
PACKED = {
    "a.gz": lambda: gzip.compress(ROWS),
    "many.gz": lambda: gzip.compress(ROWS[:10]) + gzip.compress(ROWS[10:8010]) * 20,
    "a.bz2": lambda: bz2.compress(ROWS),
    "a.xz": lambda: lzma.compress(ROWS),
    "a.zst": lambda: pa.compress(ROWS, "zstd", asbytes=True),
    "a.zip": lambda: zipped({"a.csv": ROWS}),
    "bzip2.zip": lambda: zipped({"a.csv": ROWS}, zipfile.ZIP_BZIP2),
    "lzma.zip": lambda: zipped({"a.csv": ROWS}, zipfile.ZIP_LZMA),
    "halves.zip": lambda: zipped(dict.fromkeys(["train.csv", "test.csv"], ROWS[:80_010])),
    "nested.zip": lambda: zipped({"a.csv.gz": gzip.compress(ROWS)}),
    "a.tar.gz": lambda: tarred({"a.csv": ROWS}),
    "unread.tar.xz": lambda: tarred({"a": ROWS, "train.csv": ROWS[:18]}, "w:xz"),
    "nested.tar": lambda: tarred({"a.csv.xz": lzma.compress(ROWS)}, "w"),
    "a.npz": lambda: saved(np.savez_compressed, np.eye(2, dtype=int).repeat(10_000, 0)),
    "npz.zip": lambda: zipped({"a.npz": PACKED["a.npz"]()}),
    "runs.parquet": lambda: parquet([1, 3] * 20_000),
    "dictionary.parquet": lambda: parquet(["a" * 9000, "b" * 9000] * 10),
    "deltas.parquet": lambda: parquet(["a" * 9000 + end for end in "ab"] * 10, **DELTAS),
}


@pytest.mark.parametrize("name", PACKED)
def test_unpacking_is_limited(tmp_path, name):
    (path := tmp_path / name).write_bytes(PACKED[name]())
    with pytest.raises(DataError, match=f"{name}.*raise max_unpacked_bytes"):
        BPRDataModule(path, max_unpacked_bytes=100_000).setup()
    assert BPRDataModule(path, max_unpacked_bytes=1e6).num_users == 2


def test_by_default_a_bomb_is_refused_without_being_held(tmp_path):
    (path := tmp_path / "a.gz").write_bytes(gzip.compress(b"1,2\n" * (1 << 20)) * 100)
    assert refused("max_unpacked_bytes", BPRDataModule(path).setup) < 50e6


def test_regular_text_within_the_limit_is_read_whole(monkeypatch):
    monkeypatch.setattr(text, "_TRUSTED_BYTES", 0)
    assert text.read_text(File("a", "a", Holder(gzip.compress(ROWS * 20)))) == ROWS * 20


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_zip_that_understates_a_size_is_damaged(tmp_path, method):
    size = 24 << 20
    data = zipped({"a.csv": bytes(size)}, method)
    (path := tmp_path / "a.zip").write_bytes(data.replace(struct.pack("<I", size), b"d\0\0\0"))
    assert refused("damaged", BPRDataModule(path).setup) < size


@pytest.mark.parametrize("kind", [BPRDataModule, ItemSetDataModule])
@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
def test_an_array_that_overstates_its_shape_is_refused(tmp_path, kind, name):
    header = {"descr": "<i8", "fortran_order": False, "shape": (10**13, 2)}
    data = saved(np.lib.format.write_array_header_1_0, header)
    (path := tmp_path / name).write_bytes(data if name == "a.npy" else zipped({"a.npy": data}))
    assert refused(name, kind(path).setup) < 5e6


def test_no_archive_writes_anywhere_or_follows_a_link(tmp_path):
    (folder := tmp_path / "in").mkdir()
    (secret := tmp_path / "secret.csv").write_bytes(ROWS[:18])
    members = dict.fromkeys(["train.csv", "../up.csv", f"{tmp_path}/absolute.csv"], ROWS[:18])
    (folder / "a.zip").write_bytes(zipped(members))
    (folder / "a.tar").write_bytes(tarred(members, "w"))
    with tarfile.open(folder / "a.tar", "a") as archive:
        link = tarfile.TarInfo("test.csv")
        link.type, link.linkname = tarfile.SYMTYPE, str(secret)
        archive.addfile(link)
    before = set(tmp_path.rglob("*"))
    for name in ("a.zip", "a.tar"):
        assert "test.csv" not in BPRDataModule(folder / name).summary()
    assert set(tmp_path.rglob("*")) == before


@given(st.text("ab\n\r", max_size=30), st.integers(1, 6), st.integers(1, 8))
def test_a_long_line_is_found_across_blocks(content, most, block):
    file, data = File("a", "a", Holder(content.encode())), content.encode()
    with pytest.MonkeyPatch.context() as patch, Limits(max_line_bytes=most).enforced():
        patch.setattr(text, "BLOCK_BYTES", block)
        if any(len(line) > most for line in data.splitlines()):
            with pytest.raises(DataError, match="max_line_bytes"):
                text.read_text(file)
        else:
            assert text.read_text(file).split() == data.split()


def test_a_line_may_be_as_long_as_the_limit_and_no_longer(tmp_path):
    (path := tmp_path / "a.csv").write_text(f"user,item,review\n1,2,a\n3,4,{'b' * 3_000_000}\n")
    assert BPRDataModule(path, max_line_bytes=3_000_004).num_users == 2
    with pytest.raises(DataError, match=r"a\.csv, line 3: .*raise max_line_bytes"):
        BPRDataModule(path, max_line_bytes=3_000_003).setup()
    with path.open("wb") as endless:
        endless.truncate(1 << 32)
    assert refused("line 1", BPRDataModule(path, cache=False).setup) < 50e6
    path.unlink()


@pytest.mark.parametrize(
    ("name", "option"),
    [(name, option) for name in READS_TEXT for option in ("max_line_bytes", "max_batch_bytes")]
    + [(name, "max_unpacked_bytes") for name in WRITERS],
)
def test_every_datamodule_honours_each_limit_on_a_hit(tmp_path, monkeypatch, name, option):
    monkeypatch.setattr(cache, "_SMALLEST_BYTES", 0)
    kind = written(name, folder := tmp_path / "data")
    files = {str(p.relative_to(folder)): p.read_bytes() for p in folder.rglob("*.*")}
    (source := tmp_path / "a.zip").write_bytes(zipped(files))
    before, entries = everything(kind(source)), stored()
    with pytest.raises(DataError, match=f"raise {option}"):
        everything(kind(source, **{option: 4}))
    assert everything(kind(source, **{option: 10**6})) == before
    assert stored() == entries
    with pytest.raises(DataError, match=f"{option} must be"):
        kind(source, **{option: 0})


def test_one_number_in_a_tu_file_cannot_ask_for_endless_graphs(tmp_path):
    (tmp_path / "S_A.txt").write_text("1, 2\n")
    (tmp_path / "S_graph_indicator.txt").write_text("2000000000\n" * 2)
    assert refused("without gaps", DenseGraphDataModule(tmp_path).setup) < 5e6


def first(loader):
    return next(iter(loader))


HUGE = [{"num_nodes": nodes, "edge_index": [[0], [1]]} for nodes in (2, 200_000)]
WIDE = scipy.sparse.coo_array(([1, 1], ([0, 999], [0, 1])), (1000, 10**8))


@pytest.mark.parametrize(
    "work",
    [
        lambda: DenseGraphDataModule(HUGE, split="none").setup(),
        lambda: DenseGraphDataModule([{"edge_index": [[0], [10**11]]}], adj=False).setup(),
        lambda: DenseGraphDataModule(HUGE[:1] * 99, max_nodes=30_000).train_dataloader(),
        lambda: DenseGraphDataModule([{"adj": scipy.sparse.coo_array((10**6, 10**6))}]).setup(),
        lambda: first(DensePaddingDataLoader(HUGE, 2)).adj,
        lambda: first(DensePaddingDataLoader([np.ones((1, 10**5)), np.ones((10**5, 1))], 2)),
        lambda: UserBatchDataModule(WIDE).train_dataloader(),
        lambda: BPRDataModule(WIDE, eval_batch_size=500).predict_dataloader(),
        lambda: LinkDataModule(
            np.arange(2000).reshape(-1, 2), num_nodes=10**8, split="none", eval_batch_size=500
        ).predict_dataloader(),
    ],
)
def test_huge_batches_are_refused_by_default(work):
    with pytest.raises(DataError, match="raise max_batch_bytes"):
        work()


def test_the_ways_out_work():
    assert first(DensePaddingDataLoader(HUGE, 2, adj=False)).x.shape == (2, 200_000, 1)
    skipping = DenseGraphDataModule(HUGE, split="none", max_nodes=5, oversize="skip")
    assert first(skipping.train_dataloader()).num_graphs == 1
    assert first(UserBatchDataModule(WIDE, layout="flat").train_dataloader()).user.shape == (256,)


@pytest.mark.parametrize("adj", [True, False, "edge_attr"])
def test_a_graph_batch_is_measured_to_the_byte(adj):
    graphs = [
        {"x": torch.ones(n, 3), "edge_index": [[0], [1]], "edge_attr": torch.ones(1, 2), "y": 1}
        for n in (2, 5)
    ]
    batch = first(DensePaddingDataLoader(graphs, 2, adj=adj))
    size = sum(t.nbytes for t in batch.attributes.values()) + (2 * 5 * 5 if adj else 0)
    first(DensePaddingDataLoader(graphs, 2, adj=adj, max_batch_bytes=size))
    with pytest.raises(DataError, match=f"graph 1, which has 5 nodes, would take {size:,} bytes"):
        first(DensePaddingDataLoader(graphs, 2, adj=adj, max_batch_bytes=size - 1))["adj"]


@pytest.mark.parametrize(("layout", "texts"), [("grouped", 2), ("pairs", 4)])
def test_texts_are_measured_as_they_are_padded(layout, texts):
    claims = [claim(1, "a" * 30, ["P1"]), claim(2, "many words " * 50, ["P2"])]
    size, options = texts * 100 * 30 * 9, {"layout": layout, "num_candidates": 2}
    first(module(claims, max_batch_bytes=size, **options).train_dataloader())
    with pytest.raises(DataError, match=r"100 words of 30 ids.*raise max_batch_bytes"):
        first(module(claims, max_batch_bytes=size - 1, **options).train_dataloader())
