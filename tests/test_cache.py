import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest

from freshbatch.sources import cache
from freshbatch.sources.cache import Cache, key_of


@dataclass
class Entry:
    numbers: np.ndarray
    words: pa.LargeStringArray
    notes: list


class Builder:
    def __init__(self, words=("skipped", "né", "", "語")):
        self.calls, self.words = 0, words

    def __call__(self):
        self.calls += 1
        return Entry(np.arange(5000), pa.array(self.words, pa.large_string())[1:], ["a", {"b": 1}])


def stored():
    return sorted(Path(os.environ["FRESHBATCH_CACHE"]).rglob("entry-*.npz"))


@pytest.mark.parametrize("words", [("skipped", "né", "", "語"), ("skipped",), ("", "")])
def test_an_entry_is_built_once_and_comes_back_equal(words):
    build = Builder(words)
    built, read = (Cache().fetch(Entry, key_of("a"), build) for _ in range(2))
    assert build.calls == 1
    assert np.array_equal(built.numbers, read.numbers)
    assert (read.words.to_pylist(), read.notes) == (list(words[1:]), built.notes)
    Cache().fetch(Entry, key_of("b"), build)
    assert build.calls == 2


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: b"",
        lambda data: data[: len(data) // 2],
        lambda data: data[:9000] + b"\xff" + data[9001:],
        lambda data: b"not an archive",
    ],
)
def test_a_damaged_entry_is_rebuilt(damage, caplog):
    build = Builder()
    Cache().fetch(Entry, "k", build)
    (path,) = stored()
    path.write_bytes(damage(path.read_bytes()))
    for _ in range(2):
        assert np.array_equal(Cache().fetch(Entry, "k", build).numbers, np.arange(5000))
    assert build.calls == 2
    assert "rebuilt" in caplog.text


def test_an_entry_of_another_key_or_format_is_not_used(monkeypatch):
    build = Builder()
    Cache().fetch(Entry, "old", build)
    stored()[0].rename(stored()[0].with_name("entry-new.npz"))
    Cache().fetch(Entry, "new", build)
    monkeypatch.setattr(cache, "CACHE_FORMAT", 2)
    Cache().fetch(Entry, "new", build)
    assert build.calls == 3


def test_pickles_are_neither_read_nor_written():
    build = Builder()
    Cache().fetch(Entry, "k", build)
    with np.load(stored()[0]) as arrays:
        changed = {**arrays, "numbers": np.array([{}], object)}
    np.savez(stored()[0], **changed)
    assert Cache().fetch(Entry, "k", build).numbers.dtype == np.int64
    with pytest.raises(TypeError, match="pickle"):
        Cache().fetch(Entry, "other", lambda: Entry(changed["numbers"], None, []))


def test_parallel_runs_build_once():
    build, barrier = Builder(), threading.Barrier(3)

    def fetch(_):
        barrier.wait()
        return Cache().fetch(Entry, "k", lambda: time.sleep(0.05) or build())

    with ThreadPoolExecutor(3) as pool:
        assert len(list(pool.map(fetch, range(3)))) == 3
    assert build.calls == 1


def test_with_no_usable_folder_the_work_is_still_done(tmp_path, monkeypatch, caplog):
    assert Cache(enabled=False).fetch(Entry, "k", Builder()).notes
    assert stored() == []
    (tmp_path / "file").touch()
    monkeypatch.setenv("FRESHBATCH_CACHE", str(tmp_path / "file"))
    assert Cache().fetch(Entry, "k", Builder()).notes
    assert "FRESHBATCH_CACHE" in caplog.text


def test_a_remembered_digest_notices_an_edit_that_keeps_size_and_date(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "_REMEMBERED_BYTES", 0)
    monkeypatch.setattr(cache, "_SETTLED_SECONDS", -1)
    path = tmp_path / "data"
    path.write_text("aaaa")
    before, stat = Cache().digest(path), path.stat()
    assert Cache().digest(path) == before
    time.sleep(0.02)
    path.write_text("aaab")
    os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert Cache().digest(path) != before


@pytest.mark.parametrize(
    ("intact", "damaged"), [(b"(5000,)", b"(1000,)"), (b"<i8", b"<i4"), (b"(5000,)", b"(5000,(")]
)
def test_a_damaged_array_header_is_noticed(intact, damaged):
    build = Builder()
    Cache().fetch(Entry, key_of("a"), build)
    (path,) = stored()
    path.write_bytes(path.read_bytes().replace(intact, damaged, 1))
    assert np.array_equal(Cache().fetch(Entry, key_of("a"), build).numbers, np.arange(5000))
    assert build.calls == 2
