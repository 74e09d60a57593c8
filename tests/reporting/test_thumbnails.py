import base64
import io
import select
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

from PIL import Image

from opencompass_fastvllm.reporting.viewer import thumbnails as module
from opencompass_fastvllm.reporting.viewer.thumbnails import thumbnails
from tests.support.pictures import data_url, picture, png


def test_files_and_data_urls_are_embedded_once_and_small():
    Path("large.png").write_bytes(png("blue", (3000, 1500)))
    locations = ["large.png", data_url("red"), Path(picture("green")).as_uri()]
    pictures, jpegs = thumbnails(locations * 2)
    sizes = [Image.open(io.BytesIO(base64.b64decode(jpeg))).size for jpeg in jpegs]
    assert sizes == [(640, 320), (64, 32), (64, 32)]
    assert [pictures[location].number for location in locations] == [0, 1, 2]


def test_a_location_that_is_not_a_local_image_is_only_named():
    Path("notes.txt").write_text("not for the page")
    pictures, jpegs = thumbnails(["notes.txt", "gone.png", ".", "x" * 5000, "data:,"])
    assert not jpegs and all(entry.number is None and entry.problem for entry in pictures.values())


def test_images_beyond_the_size_limit_are_left_out(monkeypatch):
    [jpeg] = thumbnails([data_url("red")])[1]
    monkeypatch.setattr(module, "TOTAL_BYTES", len(jpeg))
    pictures, jpegs = thumbnails([data_url("red"), data_url("blue")])
    assert jpegs == [jpeg] and "at most" in pictures[data_url("blue")].problem


def test_a_url_is_not_fetched_and_loses_its_query():
    with HTTPServer(("127.0.0.1", 0), BaseHTTPRequestHandler) as server:
        url = f"http://127.0.0.1:{server.server_port}/a.png"
        [found] = thumbnails([f"{url}?token=1"])[0].values()
        assert found == (url, None, "the page does not download images")
        assert not select.select([server], [], [], 0)[0]
