"""The cache itself: its entries, locks and bound, and what goes wrong while one is written."""

import mmap
import os
import resource
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
import torch

from freshbatch import DataError
from freshbatch.core.ids import Ids
from freshbatch.io import cache
from freshbatch.io.archives import File
from freshbatch.io.cache import Cache, Inputs
from freshbatch.io.cache_entry import Entry
from tests.contract.file_sources import stored

SIZE = 70_000


class Reader:
    """Reads a file of SIZE equal bytes through the cache."""

    def __init__(self, path):
        self.path, self.calls, self.meanwhile = path, 0, lambda: None
        path.write_bytes(b"a" * SIZE)

    def __call__(self, settings=0, enabled=True):
        return Cache(enabled).fetch("step", settings, self.build, self.inputs())

    def inputs(self):
        return Inputs({"file": File.at(self.path)})

    def build(self, inputs):
        self.calls += 1
        self.meanwhile()
        return np.frombuffer(inputs.parts["file"].read_bytes(), np.uint8).copy()


@pytest.fixture
def read(tmp_path):
    return Reader(tmp_path / "data")


def is_right(array, letter="a"):
    return array.tobytes() == letter.encode() * SIZE


def test_values_come_back_equal_and_shared_arrays_stay_shared(tmp_path):
    pairs = np.arange(6, dtype=np.int32).reshape(3, 2)
    value = {
        ("a", 1): [None, True, 2**70, 0.1, "né", range(1, 4), torch.int16, np.int8(3)],
        "ids": [Ids(2, np.array(ids, object)) for ids in (["語", ""], [7, "7"], [])],
        "arrays": (pairs, torch.from_numpy(pairs), pairs.T, np.zeros((0, 3)), np.array(True)),
    }
    texts = pa.array(["skipped", "né", ""], pa.large_string())
    Entry.of([value, texts[1:], texts[:0]], {}).write(tmp_path / "entry")
    back, *strings = Entry.read(tmp_path / "entry").value(str)
    assert repr(back) == repr(value)
    assert strings == [texts[1:], texts[:0]]
    assert back["arrays"][1].data_ptr() == back["arrays"][0].ctypes.data
    assert all(array.ctypes.data % 64 == 0 for array in back["arrays"][2::2])


def test_arrays_are_mapped_and_a_write_changes_no_other_reader(read):
    first, second = read(), read()
    assert read.calls == 1
    assert isinstance(first.base.base.obj, mmap.mmap)
    first[:] = 0
    assert is_right(second)
    assert is_right(read())


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[:3],
        lambda data: data[: len(data) // 2],
        lambda data: data[:9000] + b"\xff" + data[9001:],
        lambda data: data.replace(b"[70000]", b"[10000]"),
    ],
)
def test_a_damaged_entry_is_rebuilt(read, damage, caplog):
    read()
    (path,) = stored()
    path.write_bytes(damage(path.read_bytes()))
    assert is_right(read())
    assert is_right(read())
    assert read.calls == 2
    assert "rebuilt" in caplog.text


def test_an_entry_of_other_settings_or_code_is_not_used(read, monkeypatch):
    read(0)
    (old,) = stored()
    read(1)
    old.replace(next(path for path in stored() if path != old))
    read(1)
    monkeypatch.setattr(cache, "_CODE", "a later release")
    read(1)
    assert read.calls == 4


def test_no_object_is_written_and_no_foreign_class_is_called():
    for value in (np.array([{}], object), Path("a"), {1}):
        with pytest.raises(TypeError, match="pickle"):
            Entry.of(value, {})
    for module, name in (("builtins", "print"), ("freshbatch.io.cache", "Path")):
        with pytest.raises(ValueError, match="none of freshbatch's tables"):
            Entry({}, ["table", module, name, "text"]).value(str)


def test_an_edit_that_keeps_size_and_date_is_noticed(read):
    read()
    stat = read.path.stat()
    read.path.write_bytes(b"b" * SIZE)
    os.utime(read.path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert is_right(read(), "b")


def test_a_file_that_changes_while_it_is_read_is_not_stored_nor_what_rests_on_it(read, caplog):
    read.meanwhile = lambda: read.path.write_bytes(b"b" * SIZE)
    steps = Cache(True)
    changed = steps.fetch("step", 0, read.build, read.inputs())
    steps.fetch("next", 0, lambda _: changed + 1, Inputs())
    assert stored() == []
    assert "changed while it was being read" in caplog.text


def test_a_change_that_is_undone_in_time_is_noticed_too(read):
    def build(inputs):
        time.sleep(0.02)  # beyond the file system's tick
        read.path.write_bytes(b"b" * SIZE)
        result = read.build(inputs)
        read.path.write_bytes(b"a" * SIZE)
        return result

    Cache(True).fetch("step", 0, build, read.inputs())
    assert is_right(read())


def test_parallel_runs_build_once(read):
    barrier, read.meanwhile = threading.Barrier(3), lambda: time.sleep(0.05)
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(lambda _: (barrier.wait(), is_right(read()))[1], range(3)))
    assert read.calls == 1


def test_off_or_for_a_tiny_file_nothing_is_written(read):
    read(enabled=False)
    read.path.write_bytes(b"a" * 1000)
    read()
    assert stored("*") == []


def test_with_no_usable_folder_the_work_is_still_done(read, monkeypatch, caplog):
    monkeypatch.setenv("FRESHBATCH_CACHE", str(read.path))
    assert is_right(read())
    assert "FRESHBATCH_CACHE" in caplog.text


def test_the_entries_used_longest_ago_make_room(read, monkeypatch):
    monkeypatch.setenv("FRESHBATCH_CACHE_GB", str(2.5 * SIZE / 1e9))
    kept = []
    for settings in (0, 1, 0, 2, 0):
        kept.append(read(settings))
        time.sleep(0.02)
    assert (read.calls, len(stored())) == (3, 2)
    assert all(map(is_right, kept))
    monkeypatch.setenv("FRESHBATCH_CACHE_GB", "lots")
    with pytest.raises(DataError, match="FRESHBATCH_CACHE_GB"):
        read(3)


def test_a_full_disk_costs_a_warning_and_leaves_nothing(read, caplog):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (SIZE // 2, before[1]))
    try:
        result = read()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert is_right(result)
    assert "File too large" in caplog.text
    assert stored() == stored("*.partial") == []


@pytest.mark.parametrize("next_settings", [0, 1])
def test_a_kill_during_a_write_leaves_no_entry_and_no_lock(read, next_settings):
    def dying(entry):
        yield b"b" * (SIZE // 2)
        os.kill(os.getpid(), signal.SIGKILL)

    if (child := os.fork()) == 0:
        try:
            Entry._blocks = dying
            read()
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
    assert (len(stored()), len(stored("*.partial"))) == (0, 1)
    assert is_right(read(next_settings))
    assert (len(stored()), len(stored("*.partial"))) == (1, 0)
