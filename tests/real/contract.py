"""What every kind of replica must do. Each subclass gives a `model` on a real vision engine."""

import json
from pathlib import Path
from queue import SimpleQueue

import pytest
import torch
from PIL import Image
from transformers import AutoModelForImageTextToText, AutoProcessor

from opencompass_fastvllm.replicas.protocol import Ready, Request, Streamed
from tests.real.conftest import SMALL_CACHE
from tests.support.pictures import ask, data_url, picture, png

WINDOW = 512
VISION_ENGINE = dict(
    dtype="float32",
    enforce_eager=True,
    max_model_len=WINDOW,
    max_num_batched_tokens=WINDOW,
    max_num_seqs=16,
    gpu_memory_utilization=0.2,
    long_prefill_token_threshold=WINDOW,
    limit_mm_per_prompt=dict(image=2),
    # At the default size no image fits this window, and at 512 vLLM counts no tiles and dies.
    mm_processor_kwargs=dict(size=dict(longest_edge=1024)),
    skip_mm_profiling=True,
    **SMALL_CACHE,
)
STORY = "Count from 1 to 100: 1, 2, 3,"


class Contract:
    lasting_tokens = 200  # enough to outlast a cancellation on its way

    @pytest.fixture(scope="class")
    @classmethod
    def reference(cls, model):
        """Greedy tokens and log-probabilities from transformers."""
        return AutoModelForImageTextToText.from_pretrained(model.path).float()

    def test_greedy_text_equals_transformers(self, model, reference):
        prompt = torch.tensor([list(model.chat_model.encoder.encode(STORY))])
        made = reference.generate(prompt, max_new_tokens=12, do_sample=False)[0, prompt.shape[1] :]
        expected = model.tokenizer.decode(made, skip_special_tokens=True)
        assert model.generate([STORY], 12) == [expected]
        stop = expected[len(expected) // 2]
        assert model.generate([STORY], 12, [stop]) == [expected.partition(stop)[0]]

    def test_a_score_equals_transformers(self, model, reference):
        ids = torch.tensor([model.tokenizer.encode(STORY)])
        loss = torch.nn.functional.cross_entropy(reference(ids).logits[0, :-1], ids[0, 1:])
        assert model.get_ppl([STORY])[0] == pytest.approx(loss.item(), abs=5e-3)

    def test_seeds_differ_and_a_long_prompt_spoils_only_itself(self, model):
        prompts = ["Write a poem."] * 2 + ["word " * WINDOW]
        first, second, too_long = model.generate(prompts, 10, temperature=1.5, min_tokens=8)
        assert first != second and too_long == ""

    def test_a_cancelled_request_frees_the_engine(self, model):
        """Left running, it would still be sending tokens when a later request ends."""
        lane = model.chat_model.pool.opened._coordinator.fleet.ready[0]
        replica, events = lane.replica, SimpleQueue()
        coordinator = model.chat_model.pool.opened._coordinator
        handle, coordinator._handle = coordinator._handle, lambda *event: events.put(event[-1])
        try:
            sampling = dict(temperature=0, ignore_eos=True, max_tokens=400)
            replica.submit([Request(-1, [5, 6, 7], sampling)])
            while not isinstance(events.get(timeout=120), Streamed):
                pass
            replica.cancel([-1])
            replica.submit(
                [Request(-2, [5, 6, 7], sampling | dict(max_tokens=self.lasting_tokens))]
            )
            chunks = []
            while not any(ending for _, _, ending in chunks):
                chunks += getattr(events.get(timeout=120), "chunks", [])
        finally:
            coordinator._handle = handle
        assert sum(len(tokens) for key, tokens, _ in chunks if key == -2) == self.lasting_tokens
        assert sum(len(tokens) for key, tokens, _ in chunks if key == -1) < self.lasting_tokens / 2
        assert lane.capacity == Ready(WINDOW, lane.capacity.kv_tokens, lane.capacity.max_sequences)

    def check_what_it_saw(self, model, reference, red, blue):
        processor = AutoProcessor.from_pretrained(
            model.path, **VISION_ENGINE["mm_processor_kwargs"]
        )

        def expected(*colours):
            text = processor.apply_chat_template(ask(*colours), add_generation_prompt=True)
            images = [Image.open(picture(colour)) for colour in colours]
            inputs = processor(text=text, images=images, return_tensors="pt")
            made = reference.generate(**inputs, max_new_tokens=8, do_sample=False)
            return processor.decode(made[0, inputs.input_ids.shape[1] :], skip_special_tokens=True)

        assert (red, blue) == (expected("red"), expected("blue", "blue"))
        assert red != expected("blue")

    def test_it_sees_pictures_and_a_bad_one_spoils_only_itself(self, model, reference, logged):
        Path("torn.png").write_bytes(png("red", (600, 600))[:-200])
        prompts = [
            ask(picture("red")),
            ask(data_url("blue"), data_url("blue")),
            ask("torn.png"),
            # It fits as text, and not with the image's tokens.
            ask(picture("red"), question="word " * (WINDOW - 50)),
        ]
        red, blue, *unanswered = model.generate(prompts, 8)
        self.check_what_it_saw(model, reference, red, blue)
        assert unanswered == ["(unanswered)"] * 2
        assert "torn.png is corrupt" in json.dumps(logged) and "prompt_too_long" in str(logged)
