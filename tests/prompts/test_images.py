import io
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from opencompass_fastvllm import VLLMFastChat
from opencompass_fastvllm.errors import ConfigError
from opencompass_fastvllm.pool.scheduler import MAX_QUEUED_IMAGES
from opencompass_fastvllm.prompts import images
from tests.plugin.test_inferencers import RAW
from tests.support.pictures import ask, data_url, picture, png
from tests.support.runs import column, dataset, model, opencompass, predictions_path, report


def pictures(prompts):
    """Return a dataset whose prompts have the form that VLMEvalKitDataset gives."""
    rows = [dict(question=prompt, answer="red") for prompt in prompts]
    return dataset("data", rows, dict(type=RAW, messages=[dict(expand_column="question")]))


def test_every_form_of_block_and_location(vision, engine, tmp_path):
    web = ThreadingHTTPServer(
        ("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)
    )
    threading.Thread(target=web.serve_forever, args=[0.01], daemon=True).start()
    file, site = picture("red"), f"http://127.0.0.1:{web.server_port}"
    Path("红 car.png").write_bytes(png("red"))
    blocks = [
        dict(type="image", image_url=file),
        dict(type="image", image="red.png"),
        dict(type="image_url", image_url=dict(url=f"file://{file}")),
        dict(type="image_url", image_url=dict(url=data_url("red"))),
        dict(type="image_url", image_url=f"{site}/红 car.png"),
    ]
    prompts = [[dict(role="user", content=[*blocks, "say 4"])], "say 5", ask(f"{site}/gone.png")]
    answers = VLLMFastChat(vision).generate(prompts, 9)
    web.shutdown()
    assert answers == [engine.text(4), engine.text(5), "(unanswered)"]
    with_images, plain = engine.requests
    assert [image.read() for image in with_images.media.images] == [png("red")] * 5
    assert engine.tokenizer.decode(list(with_images.tokens)).startswith("<filename>" * 5 + "say")
    assert plain.media is None


def test_bad_images_fail_only_their_rows(vision, engine, monkeypatch, logged):
    monkeypatch.setattr(images, "MAX_BYTES", 50_000)
    Path("text.png").write_text("not a picture")
    Path("heavy.png").write_bytes(png("red") + bytes(50_000))
    Image.new("1", (9000, 9000)).save("wide.png")
    names = [picture("red"), "~missing.png", "text.png", "heavy.png", "wide.png", "data:,x"]
    opencompass([model(vision)], [pictures(map(ask, names))], "--dump-res-length")
    assert column("data", "finish_reason") == ["stop"] + ["bad_input"] * 5
    assert all(text.strip() for text in column("data"))  # VLMEvalKitEvaluator refuses blanks
    reasons = ["No such file", "not an image", "is larger than", "64,000,000 pixels", "data URL"]
    warnings = [line for line in logged if "bad_input" in line and "row" in line]
    assert all(reason in line for reason, line in zip(reasons, warnings, strict=True))


def test_an_image_for_a_text_model_is_an_error(path, engine):
    with pytest.raises(ConfigError, match=r"Row 1 of data holds an image.* reads only text"):
        opencompass([model(path)], [pictures([ask(), ask(picture("red"))])])
    assert not engine.replicas


def test_the_journal_knows_an_image_by_its_content(vision, engine):
    data = pictures([ask(picture("red")), ask(picture("blue"))])
    opencompass([model(vision)], [data])
    predictions_path("data").unlink()
    Path("red.png").write_bytes(png("red"))
    Path("blue.png").write_bytes(png("green"))
    opencompass([model(vision)], [data])
    assert (report()["resumed_samples"], report()["generated_samples"]) == (1, 1)


def test_image_tokens_count_toward_the_context_length(vision, engine):
    engine.options["window"] = 250
    red = picture("red")
    opencompass([model(vision)], [pictures(ask(*[red] * n, question="say 60") for n in (1, 2, 3))])
    assert column("data", "finish_reason") == ["stop", "length", "prompt_too_long"]
    assert column("data", "output_tokens")[1] == 250 - 200 - len(engine.requests[1].tokens)


def test_images_are_sent_only_a_bounded_distance_ahead(vision, engine):
    engine.options.update(
        max_sequences=1000, gate=lambda replica: len(replica.requests) >= MAX_QUEUED_IMAGES
    )
    VLLMFastChat(vision).generate([ask(picture("red"))] * 500, 9)
    assert engine.replicas[0].most_active == MAX_QUEUED_IMAGES


def test_chatml_rows_with_images(vision, engine):
    row = dict(question=ask(picture("red"), question="say 7"), answer=["red"])
    reader = dict(input_columns=["question"], output_column="answer")
    data = dataset("data", [row], reader=reader, inferencer=dict(type="ChatMLInferencer"))
    opencompass([model(vision)], [data | dict(type="opencompass.datasets.ChatMLDataset")])
    assert column("data") == [engine.text(7)] and column("data", "gold") == ["red"]
    assert engine.requests[0].media.images[0].read() == png("red")


@pytest.mark.filterwarnings("ignore::UserWarning")
@settings(max_examples=1500)
@given(st.integers(0, 119), st.integers(0, 255))
def test_a_damaged_image_decodes_or_is_bad_and_raises_nothing_else(place, value):
    exif, file = Image.Exif(), io.BytesIO()
    exif.update({0x0112: 6, 0x010F: "maker", 0x011A: 72.0})
    Image.new("RGB", (8, 4)).save(file, "JPEG", exif=exif)
    content = bytearray(file.getvalue())
    content[place] = value
    try:
        assert images.decode("it", bytes(content)).mode == "RGB"
    except images.BadImage as problem:
        assert str(problem).startswith("it ")
