import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

from opencompass_fastvllm.prompts import image_sources


def test_the_first_downloads_share_one_folder(monkeypatch):
    make = tempfile.TemporaryDirectory
    monkeypatch.setattr(tempfile, "TemporaryDirectory", lambda **kw: time.sleep(0.1) or make(**kw))
    monkeypatch.setattr(image_sources, "_fetch", str.encode)
    image_sources._download_folder.cache_clear()
    with ThreadPoolExecutor(4) as threads:
        files = list(threads.map(image_sources._download, "abcd", "abcd"))
    assert [file.read_text() for file in files] == list("abcd")
    assert len({file.parent for file in files}) == 1
