import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from opencompass_fastvllm.prompts import image_sources, images
from tests.support.pictures import png


class Site(BaseHTTPRequestHandler):
    """Gives the server's `replies` in turn, and then an image."""

    def log_message(self, *args):
        pass

    def do_GET(self):
        self.server.requests += 1
        reply = self.server.replies.pop(0) if self.server.replies else 200
        self.send_response(reply if isinstance(reply, int) else 200)
        self.send_header("Location", "/moved.png")
        self.send_header("Content-Length", len(png("red")) + (reply == "truncated"))
        self.end_headers()
        self.wfile.write(png("red"))


@pytest.fixture
def site(monkeypatch):
    monkeypatch.setattr(image_sources._fetch.retry, "sleep", lambda seconds: None)
    with ThreadingHTTPServer(("127.0.0.1", 0), Site) as server:
        server.requests, server.replies = 0, []
        server.url = f"http://127.0.0.1:{server.server_port}/a.png?token=secret"
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize("replies", [[302], [503, 429], ["truncated"]])
def test_redirects_are_followed_and_temporary_failures_are_retried(site, replies):
    site.replies += replies
    assert image_sources.resolve_all([site.url])[site.url].read() == png("red")
    assert site.requests == len(replies) + 1


@pytest.mark.parametrize(
    ("reply", "requests", "cause"),
    [(404, 1, "(HTTP Error 404: Not Found)"), (503, 3, "503"), ("truncated", 3, "Protocol")],
)
def test_a_failed_download_names_its_cause_but_not_its_token(site, reply, requests, cause):
    site.replies += [reply] * 9
    problem = str(image_sources.resolve_all([site.url])[site.url])
    assert cause in problem and "secret" not in problem and site.requests == requests


def test_a_download_stops_at_the_size_limit(site, monkeypatch):
    for module in (image_sources, images):
        monkeypatch.setattr(module, "MAX_BYTES", 10)
    site.replies.append("truncated")  # reading to the end would fail, and be retried
    assert "is larger than" in str(image_sources.resolve_all([site.url])[site.url])
    assert site.requests == 1


def test_only_data_urls_are_opened_directly(site):
    with pytest.raises(images.BadImage):
        images.refer_to("the image", site.url)
    assert not site.requests


def test_the_first_downloads_share_one_folder(monkeypatch):
    make = tempfile.TemporaryDirectory
    monkeypatch.setattr(tempfile, "TemporaryDirectory", lambda **kw: time.sleep(0.1) or make(**kw))
    monkeypatch.setattr(image_sources, "_fetch", str.encode)
    image_sources._download_folder.cache_clear()
    with ThreadPoolExecutor(4) as threads:
        files = list(threads.map(image_sources._download, "abcd", "abcd"))
    assert [file.read_text() for file in files] == list("abcd")
    assert len({file.parent for file in files}) == 1
