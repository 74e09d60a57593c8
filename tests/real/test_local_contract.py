import pytest

from opencompass_fastvllm import VLLMFastChat
from tests.real.contract import VISION_ENGINE, Contract


class TestLocal(Contract):
    @pytest.fixture(scope="class")
    @classmethod
    def model(cls, vision_path):
        model = VLLMFastChat(vision_path, model_kwargs=VISION_ENGINE)
        model.generate(["Hi"], 1)
        yield model
        model.close()
