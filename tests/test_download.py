import hashlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from helpers import serve

from freshbatch import DataError
from freshbatch.sources.download import Download, cache_folder

CONTENT = b"user,item\n1,2\n"
CHECKSUM = "md5:" + hashlib.md5(CONTENT).hexdigest()


@pytest.fixture
def server(tmp_path):
    (tmp_path / "a.csv").write_bytes(CONTENT)
    with serve(tmp_path) as address_and_requests:
        yield address_and_requests


@pytest.mark.parametrize("checksum", [CHECKSUM, None])
def test_parallel_fetches_download_once_with_a_progress_bar(server, checksum, capsys):
    address, requests = server
    with ThreadPoolExecutor(4) as pool:
        paths = set(pool.map(Download.fetch, [Download(f"{address}/a.csv", checksum, "x")] * 4))
    assert [path.read_bytes() for path in paths] == [CONTENT]
    assert requests == ["/a.csv"]
    assert "100%" in capsys.readouterr().err


def test_a_damaged_copy_is_replaced(server):
    download = Download(f"{server[0]}/a.csv", CHECKSUM, "x")
    download.fetch().write_bytes(b"user")
    assert download.fetch().read_bytes() == CONTENT


@pytest.mark.parametrize(("name", "cause"), [("a.csv", "checksum is wrong"), ("b.csv", "404")])
def test_a_failed_download_leaves_nothing(server, name, cause):
    with pytest.raises(DataError, match=cause):
        Download(f"{server[0]}/{name}", "md5:" + "0" * 32, "x").fetch()
    assert not [p for p in cache_folder().rglob("*") if p.is_file() and p.suffix != ".lock"]


def test_offline_the_error_says_which_file_to_put_where(tmp_path):
    with serve(tmp_path) as (address, _):
        download = Download(f"{address}/a.csv", CHECKSUM, "x")
    path = cache_folder() / "downloads/x/a.csv"
    with pytest.raises(DataError, match=f"{download.url}.*save it as {path}"):
        download.fetch()
    path.write_bytes(CONTENT)
    assert download.fetch() == path
