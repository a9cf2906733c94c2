"""A full disk costs a cache, or ends in one line. A limit on the size of files stands in for it."""

import errno
import importlib.util
import os
import resource
import tempfile
from contextlib import contextmanager
from pathlib import Path

import numba
import numpy as np
import pytest
import torch

from freshbatch import DataError, ItemSetDataModule
from freshbatch.ops import jit
from tests.helpers import run_cli

NO_SPACE = OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
SHORT_RUN = "datamodule=itemset", "trainer.max_epochs=1", "trainer.limit_train_batches=1"


@contextmanager
def room_for(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.fixture
def new_kernel(tmp_path, monkeypatch):
    """Each call gives the same kernel as a new process would find it."""
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(jit._OptionalCache, "_has_warned", False)
    (tmp_path / "toy.py").write_text("def double(x):\n    return 2 * x\n")

    def load(name=__name__):
        spec = importlib.util.spec_from_file_location(name, tmp_path / "toy.py")
        spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
        return jit.kernel(module.double)

    return load


def is_cached(kernel):
    assert kernel(3) == 6
    return bool(kernel.stats.cache_hits)


@pytest.mark.parametrize("room", [0, 2000], ids=["nothing", "the index alone"])
def test_kernels_run_without_their_cache(new_kernel, caplog, room):
    kernel = new_kernel()
    with room_for(room):
        results = kernel(2), kernel(0.25)
    assert results == (4, 0.5)
    assert caplog.text.count("Set NUMBA_CACHE_DIR to a folder with room") == 1
    assert [is_cached(new_kernel()) for _ in range(2)] == [False, True]


@pytest.mark.parametrize(("files", "kept"), [("*.nbi", 0), ("*.nbc", 100)])
def test_a_cached_kernel_that_was_cut_short_is_replaced(new_kernel, tmp_path, files, kept):
    new_kernel()(3)
    (path,) = tmp_path.rglob(files)
    os.truncate(path, kept)
    assert [is_cached(new_kernel()) for _ in range(2)] == [False, True]


def test_a_kernel_cached_under_another_package_name_is_left_alone(new_kernel):
    assert not is_cached(new_kernel("importlib.util"))
    assert [is_cached(new_kernel()) for _ in range(2)] == [False, True]


def test_an_archive_is_read_with_no_room_at_all(tmp_path, caplog):
    np.savez(tmp_path / "items.npz", ids=np.arange(20_000))
    datamodule = ItemSetDataModule(tmp_path / "items.npz", shuffle=False, backend="torch")
    with room_for(0):
        datamodule.setup()
    assert torch.cat([b["ids"] for b in datamodule.train_dataloader()]).tolist() == [*range(20_000)]
    assert caplog.text.count("Set FRESHBATCH_CACHE to a folder with room") == 1


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_predictions_that_do_not_fit_leave_the_earlier_file(tmp_path, name):
    (tmp_path / name).write_text("earlier")
    datamodule = ItemSetDataModule(5000)
    datamodule.setup()
    with room_for(1000), pytest.raises(DataError, match=f"{name} cannot be written"):
        datamodule.write_predictions([torch.arange(5000)], tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]


def test_checkpoints_need_no_temporary_folder(tmp_path, monkeypatch):
    make = tempfile.mkstemp

    def only_in_the_run(*arguments, **keywords):
        if not Path(keywords.get("dir") or tempfile.gettempdir()).is_relative_to(tmp_path):
            raise NO_SPACE
        return make(*arguments, **keywords)

    monkeypatch.setattr(tempfile, "mkstemp", only_in_the_run)
    usual = tempfile.gettempdir()
    run_cli(tmp_path, *SHORT_RUN)
    assert sorted(path.name for path in tmp_path.glob("checkpoints/*")) == [
        "best.ckpt",
        "last.ckpt",
    ]
    assert tempfile.gettempdir() == usual


def test_a_full_output_folder_ends_in_one_line(tmp_path):
    with pytest.raises(SystemExit, match=r"^Error: .*output folder.*Make room"), room_for(0):
        run_cli(tmp_path, *SHORT_RUN)
