"""The data directory, the cache and downloads, against a local server with made-up data."""

import gzip
import hashlib
import io
import re
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from mvdgp_tf.data import datasets
from mvdgp_tf.data.datasets import sources

ENERGY = b"1 2 3 4 5 6 7 8 9\n" * 768

pytestmark = pytest.mark.filterwarnings("ignore:.*differs from the copy")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.body is None:
            self.send_error(404)
            return
        self.send_response(200)
        self.send_header("Content-Length", str(len(self.server.body) + self.server.withheld_bytes))
        self.end_headers()
        self.wfile.write(self.server.body)

    def log_message(self, *args):
        """Keep the test output clean."""


@pytest.fixture
def upstream(monkeypatch, tmp_path):
    """A server that stands in for every upstream host, and answers each request with its `body`."""
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.body, server.withheld_bytes, server.requests = None, 0, []
    for folder, url in sources.UPSTREAM.items():
        monkeypatch.setitem(sources.UPSTREAM, folder, f"http://127.0.0.1:{server.server_port}/{url.split('/', 3)[3]}")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("MVDGP_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("MVDGP_DATA_DIR", raising=False)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    yield server
    server.shutdown()
    server.server_close()


def zipped(members):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def tarred(members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for name, content in members.items():
            info = tarfile.TarInfo(name)
            info.size = len(content)
            archive.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def test_a_file_is_downloaded_once(upstream):
    upstream.body = ENERGY
    for _ in range(2):
        views, y = datasets.load_regression("energy")
        assert views["x"][0].tolist() == [1, 2, 3, 4, 5, 6, 7, 8]
        assert set(y) == {9}
    assert len(upstream.requests) == 1
    assert upstream.requests[0].endswith("/energy/data/data.txt")


def test_a_download_is_held_to_its_checksum(upstream, tmp_path, monkeypatch):
    monkeypatch.setitem(sources._checksums(), "uci_regression/energy.txt", hashlib.sha256(ENERGY).hexdigest())
    upstream.body = ENERGY.replace(b"9", b"0")
    with monkeypatch.context() as patch, pytest.raises(OSError, match=r"Could not download.*SHA256"):
        patch.setattr(sources, "_AT_FIXED_COMMIT", re.compile("http://127"))
        datasets.load_regression("energy")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    with pytest.warns(UserWarning, match=r"energy\.txt in .* differs"):
        datasets.load_regression("energy")


def test_one_tar_archive_serves_all_its_files(upstream):
    words = "\t".join(["0"] * 1703)
    pages = f"a\t{words}\tstudent\nb\t{words}\tcourse\nc\t{words}\tstaff\n"
    upstream.body = tarred({"WebKB/texas.content": pages.encode(), "WebKB/texas.cites": b"a c\nc a\nb a\n"})
    views, y = datasets.load_webkb("texas")
    assert views["links"].tolist() == [[0, 1, 1], [1, 0, 0], [1, 0, 0]]
    assert y.tolist() == [1, 0, 0]
    assert len(upstream.requests) == 1


def test_a_gzip_inside_a_zip_is_read(upstream):
    row = ",".join(["-173"] * 10 + ["1"] * 44 + ["7"])
    upstream.body = zipped({"covtype.info": "notes", "covtype.data.gz": gzip.compress(row.encode())})
    views, y = datasets.load_covertype()
    assert (views["real"].sum(), views["binary"].sum(), y.tolist()) == (-1730, 44, [7])


def test_mocap_needs_no_index_and_wraps_angles(upstream):
    upstream.body = b"1\nroot 1 2 3 4 5 6\nrclavicle 0 0\nlclavicle 0 0\nrthumb 1890 -190\n"
    clips = datasets.load_mocap("test")
    assert clips["127_06"].to_dict("records") == [{"rthumb_0": 90, "rthumb_1": 170}]
    assert "/subjects/02/02_09.amc" in upstream.requests


@pytest.mark.parametrize(
    ("body", "withheld_bytes"),
    [(None, 0), (ENERGY, 1), (ENERGY[:1800], 0), (b"<html>Sign in</html>", 0)],
    ids=["not found", "connection lost", "rows lost", "error page"],
)
def test_a_failed_download_says_what_to_do_and_caches_nothing(upstream, tmp_path, body, withheld_bytes):
    upstream.body, upstream.withheld_bytes = body, withheld_bytes
    with pytest.raises(OSError, match=r"http://127.*uci_regression/energy\.txt.*MVDGP_DATA_DIR"):
        datasets.load_regression("energy")
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]
    upstream.body, upstream.withheld_bytes = ENERGY, 0
    assert len(datasets.load_regression("energy").y) == 768


@pytest.mark.parametrize("body", [zipped({"ad.data": "1,2"})[:-10], zipped({"other": ""})], ids=["cut", "wrong"])
def test_a_bad_archive_is_not_cached(upstream, tmp_path, body):
    upstream.body = body
    with pytest.raises(OSError, match="Could not download"):
        datasets.load_ads()
    assert not list(tmp_path.rglob("*.zip"))


@pytest.mark.parametrize("name", ["energy.txt", "energy.txt.gz"])
def test_the_data_directory_comes_first(upstream, tmp_path, monkeypatch, name):
    monkeypatch.setenv("MVDGP_DATA_DIR", str(tmp_path))
    path = tmp_path / "uci_regression" / name
    path.parent.mkdir()
    path.write_bytes(gzip.compress(ENERGY) if name.endswith(".gz") else ENERGY)
    np.testing.assert_array_equal(datasets.load_regression("energy").y, np.full(768, 9))

    path.write_bytes(path.read_bytes()[:-20])
    with pytest.raises(ValueError, match=f"{name} is damaged"):
        datasets.load_regression("energy")
    assert upstream.requests == []
