import hashlib
import os
import random
import resource
import shutil
import signal
import ssl
import subprocess
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.metadata import version
from pathlib import Path

import pytest

from freshbatch import DataError
from freshbatch.io.download import Download, cache_folder
from freshbatch.links.read import NAMED_GRAPHS
from tests.helpers import serve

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


@contextmanager
def running(handler, tls=None):
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield f"{'https' if tls else 'http'}://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


class LikeZenodo(BaseHTTPRequestHandler):
    """Redirects /record/ to /records/, and refuses every User-Agent but ours."""

    def do_GET(self):
        is_ours = self.headers["User-Agent"] == f"freshbatch/{version('freshbatch')}"
        has_moved = self.path.startswith("/record/")
        self.send_response_only((301 if has_moved else 200) if is_ours else 403)
        self.send_header("Location", self.path.replace("/record/", "/records/"))
        self.end_headers()
        self.wfile.write(CONTENT)


def test_every_request_gives_our_name_and_version():
    with running(LikeZenodo) as address:
        assert Download(f"{address}/record/a.csv", CHECKSUM, "x").fetch().read_bytes() == CONTENT


def test_codex_is_held_to_its_checksum(tmp_path):
    codex = NAMED_GRAPHS["codex-s"]
    assert codex.checksum == "md5:63cd8186fc2aeddc154e20cf4a10087e"
    other = archive(tmp_path, "gztar")
    with serve(tmp_path) as (address, _), pytest.raises(DataError, match="checksum is wrong"):
        replace(codex, url=f"{address}/{other.name}").fetch()


def self_signed(folder, name):
    """Make a certificate for `name`. Return its file, and a server's TLS settings that use it."""
    if not shutil.which("openssl"):
        pytest.skip("needs openssl to make a certificate")
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    request = "openssl req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=test"
    files = ["-keyout", key, "-out", certificate, "-addext", f"subjectAltName={name}"]
    subprocess.run([*request.split(), *files], check=True, capture_output=True)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(certificate, key)
    return certificate, tls


def test_an_untrusted_certificate_is_named_and_the_advice_works(tmp_path, monkeypatch):
    certificate, tls = self_signed(tmp_path, "IP:127.0.0.1")
    with running(LikeZenodo, tls) as address:
        download = Download(f"{address}/a.csv", CHECKSUM, "x")
        with pytest.raises(DataError, match=r"certificate could not .*self.signed.*_CA_BUNDLE"):
            download.fetch()
        assert kept() == []
        monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
        assert download.fetch().read_bytes() == CONTENT


def test_a_certificate_for_another_host_is_named(tmp_path, monkeypatch):
    certificate, tls = self_signed(tmp_path, "DNS:other.invalid")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certificate))
    with running(LikeZenodo, tls) as address, pytest.raises(DataError, match=r"verif.*mismatch"):
        Download(f"{address}/a.csv", CHECKSUM, "x").fetch()


def test_a_server_without_tls_is_not_blamed_on_a_certificate(server):
    with pytest.raises(DataError, match=r"connection failed \(SSLError\)"):
        Download(f"{server[0].replace('http', 'https')}/a.csv", CHECKSUM, "x").fetch()


def cutting_server(content, states_length, after_half=lambda: None):
    """A loopback server that sends half of `content` the first time, and then all of it."""
    ends = iter([len(content) // 2])

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response_only(200)
            if states_length:
                self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            self.wfile.write(content[: (end := next(ends, None))])
            if end:
                after_half()

    return running(Handler)


def archive(folder, form):
    (folder / "data").mkdir()
    (folder / "data" / "a").write_bytes(random.Random(0).randbytes(400_000))
    return Path(shutil.make_archive(folder / "a", form, folder / "data"))


def kept():
    return [p.name for p in cache_folder().rglob("*") if p.is_file() and p.suffix != ".lock"]


@pytest.mark.parametrize("states_length", [True, False])
@pytest.mark.parametrize("form", ["zip", "gztar"])
def test_a_cut_download_with_no_checksum_leaves_nothing(tmp_path, form, states_length):
    path = archive(tmp_path, form)
    with cutting_server(path.read_bytes(), states_length) as address:
        download = Download(f"{address}/{path.name}", None, "x")
        with pytest.raises(DataError, match=r"connection failed|cut short"):
            download.fetch()
        assert kept() == []
        assert download.fetch().read_bytes() == path.read_bytes()


def test_a_full_disk_leaves_nothing(tmp_path):
    path, before = archive(tmp_path, "zip"), resource.getrlimit(resource.RLIMIT_FSIZE)
    with serve(tmp_path) as (address, _):
        download = Download(f"{address}/a.zip", None, "x")
        resource.setrlimit(resource.RLIMIT_FSIZE, (300_000, before[1]))
        try:
            with pytest.raises(DataError, match="File too large"):
                download.fetch()
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)
        assert kept() == []
        assert download.fetch().read_bytes() == path.read_bytes()


def test_a_killed_download_leaves_no_file_and_no_lock(tmp_path):
    content, killed = archive(tmp_path, "zip").read_bytes(), threading.Event()
    with cutting_server(content, True, lambda: killed.wait(30)) as address:
        download = Download(f"{address}/a.zip", None, "x")
        if (child := os.fork()) == 0:
            try:
                download.fetch()
            finally:
                os._exit(1)
        partial, deadline = cache_folder() / "downloads/x/.partial-a.zip", time.monotonic() + 30
        while not (partial.exists() and partial.stat().st_size) and time.monotonic() < deadline:
            time.sleep(0.01)
        os.kill(child, signal.SIGKILL)
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == -signal.SIGKILL
        killed.set()
        assert kept() == [partial.name]
        assert download.fetch().read_bytes() == content
    assert kept() == ["a.zip"]
