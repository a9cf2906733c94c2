"""Every DataModule writes its predictions whole, and never over its source."""

import os
import threading

import pytest

from freshbatch import DataError
from freshbatch.io import writer
from tests.contract.cases import CASES
from tests.contract.file_sources import WRITERS
from tests.helpers import quiet_trainer, run_cli

every_task = pytest.mark.parametrize("name", WRITERS)


def ending(name):
    return ".jsonl" if name == "fever" else ".csv"


@pytest.fixture
def source(tmp_path, name):
    (folder := tmp_path / "source").mkdir()
    WRITERS[name][1](folder)
    return folder


def write(name, source, path):
    datamodule = WRITERS[name][0](source)
    predictions = quiet_trainer().predict(CASES[name].model(datamodule), datamodule)
    datamodule.write_predictions(predictions, path)


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@every_task
def test_no_file_of_the_source_is_overwritten_under_any_name(tmp_path, monkeypatch, name, source):
    (source / f"notes{ending(name)}").write_text("not read, but the user's\n")
    before = contents(source)
    monkeypatch.chdir(tmp_path)
    datamodule = WRITERS[name][0]("source")
    datamodule.setup()
    monkeypatch.chdir(source)
    for number, path in enumerate(before):
        (link := tmp_path / f"{number}{ending(name)}").symlink_to(path)
        for alias in (link, path.relative_to(source)):
            with pytest.raises(DataError, match=r"is the source|written as \.csv or"):
                datamodule.write_predictions([], alias)
        with pytest.raises(DataError, match="is the source"):
            datamodule.write_predictions([], link)
    assert contents(source) == before


@pytest.mark.parametrize("name", ["fever"])
def test_the_files_of_a_mapping_are_spared_when_they_come_from_the_cache(name, source, monkeypatch):
    monkeypatch.setattr("freshbatch.io.cache._SMALLEST_BYTES", 0)
    pages = source / "wiki-pages"
    for path in (source / "train.jsonl", pages / "wiki-001.jsonl"):
        with pytest.raises(DataError, match="is the source"):
            write(name, {"train": source / "train.jsonl", "pages": pages}, path)


@pytest.mark.parametrize(
    ("name", "suffix"), [*((name, ending(name)) for name in WRITERS), ("bpr", ".parquet")]
)
def test_earlier_predictions_in_the_sources_folder_are_replaced(name, source, suffix):
    write(name, source, path := source / f"predictions{suffix}")
    first = path.stat().st_ino
    write(name, source, path)
    assert path.stat().st_ino != first


@pytest.mark.parametrize("name", ["bpr"])
def test_earlier_predictions_that_have_become_the_source_are_spared(tmp_path, name, source):
    write(name, source, path := tmp_path / "predictions.csv")
    with pytest.raises(DataError, match="is the source"):
        write(name, path, path)


@every_task
@pytest.mark.parametrize("obstacle", ["a file as folder", "a folder as file"])
def test_an_unwritable_path_is_found_before_training(tmp_path, name, source, obstacle):
    path = tmp_path / "taken" / f"predictions{ending(name)}"
    path.parent.touch() if obstacle == "a file as folder" else path.mkdir(parents=True)
    overrides = f"datamodule={name}", f"datamodule.source={source}", f"predictions={path}"
    with pytest.raises(SystemExit, match="cannot be written"):
        run_cli(tmp_path / "run", *overrides)
    assert not list(tmp_path.rglob("*.ckpt"))


@pytest.mark.parametrize("name", ["fever"])
def test_a_write_that_fails_leaves_the_old_file_and_nothing_else(
    tmp_path, monkeypatch, name, source
):
    write(name, source, path := tmp_path / "out" / "predictions.jsonl")
    before = contents(path.parent)

    def fill_the_disk(*_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(writer, "json", type("Json", (), {"dumps": fill_the_disk}))
    with pytest.raises(DataError, match="No space left"):
        write(name, source, path)
    assert contents(path.parent) == before


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
@pytest.mark.parametrize("name", ["fever"])
def test_links_and_pipes_are_written_through(tmp_path, name, source):
    (link := tmp_path / "link").symlink_to(real := tmp_path / "real")
    write(name, source, link)
    assert link.is_symlink()
    os.mkfifo(pipe := tmp_path / "pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(pipe.read_text()), daemon=True)
    reader.start()
    write(name, source, pipe)
    reader.join(10)
    assert [text.count("\n") for text in received] == [real.read_text().count("\n")] == [2]
